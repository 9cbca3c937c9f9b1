"""One group's multinomial, Poisson and Bayesian weights: drawn afresh, or as a few draws to be shifted."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from duckboot.resampling.draws import tallies
from duckboot.resampling.shifts import Shifts, balanced, draws_and_shifts, with_spares
from duckboot.support.arrays import Floats, Integers


def fresh_weights(frequencies: Floats, scheme: str, rng: np.random.Generator, size: int, count: int) -> Any:
    """A row for each resample of `size` units, from cells that each stand for `frequencies` identical ones."""
    cells, units = len(frequencies), int(frequencies.sum())
    if scheme == "poisson":
        return rng.poisson(frequencies, (count, cells))
    if scheme == "bayesian":
        gammas = rng.standard_gamma(frequencies, (count, cells))
        return gammas * (size / gammas.sum(axis=1, keepdims=True))
    if counts_by_cell(cells, units, size):
        if cells == 1:
            return np.full((count, 1), size)
        firsts = _binomials(rng, size, float(frequencies[0]) / units, count)
        others = (
            size - firsts if cells == 2 else rng.multinomial(size - firsts, frequencies[1:] / frequencies[1:].sum())
        )
        return np.column_stack([firsts, others])
    picks = rng.integers(units, size=(count, size))
    if cells < units:
        picks = np.repeat(np.arange(cells), frequencies.astype(int))[picks]
    return tallies(picks, cells)


def counts_by_cell(cells: int, units: int, size: int) -> bool:
    """Whether it is quicker to draw each cell's count than to pick units one by one."""
    return 8 * cells < max(size, units)


def _binomials(rng: np.random.Generator, trials: int, share: float, count: int) -> Integers:
    """Where the outcomes are few, drawing how often each comes up is several times as fast as drawing them in turn."""
    reach = 8 * math.sqrt(trials * share * (1 - share)) + 20
    if 6 * reach > count or trials > 10**8:
        return rng.binomial(trials, share, count)
    outcomes = np.arange(max(int(trials * share - reach), 0), min(int(trials * share + reach), trials) + 1)
    logs = outcomes * math.log(share / (1 - share)) - gammaln(outcomes + 1) - gammaln(trials - outcomes + 1)
    chances = np.exp(logs - logs.max())
    return rng.permutation(np.repeat(outcomes, rng.multinomial(count, chances / chances.sum())))


def multinomial_shifts(rng: np.random.Generator, length: int, size: int, count: int, single: bool) -> Shifts:
    return _balanced_shifts("multinomial", _squares(size, length), rng, length, size, count, single)


def bayesian_shifts(rng: np.random.Generator, length: int, size: int, count: int, single: bool) -> Shifts:
    return _balanced_shifts("bayesian", 2 * size**2 / (length + 1), rng, length, size, count, single)


def _balanced_shifts(
    scheme: str, squares: float, rng: np.random.Generator, length: int, size: int, count: int, single: bool
) -> Shifts:
    draws, _ = draws_and_shifts(length, count)
    drawn = fresh_weights(np.ones(length), scheme, rng, size, len(with_spares(draws, length, count)))
    drawn = drawn.astype(np.float32 if single else float)
    swapped = balanced(drawn, squares, draws)
    drawn[swapped] = drawn[draws + swapped]
    return Shifts(drawn[:draws], count, single)


@dataclass(frozen=True)
class PoissonShifts:
    """Shifts of a draw share its total, so resamples of about one size share a draw, and scaling does the rest."""

    shifts: Shifts  # of weights that add up to 1, from the smallest resample to the largest
    order: Integers  # which of those each resample is
    sizes: Floats

    def sums(self, centred: Floats) -> Floats:
        """For each unit drawn."""
        return self.shifts.sums(centred).take(self.order, axis=1)


def poisson_shifts(rng: np.random.Generator, length: int, size: int, count: int, single: bool) -> PoissonShifts:
    """`length` is less than `size` where each place on the circle stands for several units."""
    sizes, order = np.sort(rng.poisson(size, count)), rng.permutation(count)
    draws, shifts = draws_and_shifts(length, count)
    firsts = with_spares(draws, length, count) * shifts
    middles = sizes[(firsts + np.minimum(firsts + shifts, count)) // 2]
    totals = np.maximum(middles * (length / size), 1).round().astype(int)
    picks = np.repeat(np.arange(len(totals)) * length, totals) + rng.integers(length, size=totals.sum())
    drawn = np.bincount(picks, minlength=len(totals) * length).reshape(-1, length)
    kept = np.arange(draws)
    kept[balanced(drawn, _squares(totals, length), draws)] += draws
    weights = drawn[kept] * (length / size / totals[kept][:, None])
    return PoissonShifts(Shifts(weights, count, single), order, sizes[order].astype(np.float32 if single else float))


def _squares(size: Any, cells: int) -> Any:
    """The expected sum of a multinomial draw's squared weights."""
    return size + size * (size - 1) / cells
