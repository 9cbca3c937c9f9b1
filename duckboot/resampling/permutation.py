"""The permutation distribution of a difference: units change arms within their stratum, and paired units swap."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from duckboot.resampling.batch import only_group
from duckboot.resampling.bootstrap import Progress
from duckboot.resampling.design import Statistic, restore_zeros, rounding_bound
from duckboot.resampling.draws import batch_sizes
from duckboot.resampling.shifts import shifted_sums
from duckboot.support.arrays import Floats, Integers

_MOST_COUNTED = 40  # with so many units in the smaller arm, the relabellings are far too many to list
_FEWEST_SHIFTED_CELLS = 8  # fewer cells are quicker to relabel one resample at a time
_MOST_EXPANDED_UNITS = 1 << 22  # the most units that tied cells are written out to


@dataclass
class Shuffle:
    """The cells of one stratum from both arms, `chosen` of whose units go to the variant in each relabelling."""

    cells: Integers
    frequencies: Floats
    chosen: int

    def ways(self, most: int) -> int:
        """Return the number of relabellings, or just `most + 1` where they are far too many to list."""
        units = int(self.frequencies.sum())
        return math.comb(units, self.chosen) if min(self.chosen, units - self.chosen) < _MOST_COUNTED else most + 1

    def every(self, ways: Integers) -> Floats:
        """Return the variant's weights[relabelling, cell] in the relabellings that have these numbers among them all.

        An exact test goes through every one. Combinations are listed for the smaller arm, whose lists are shorter.
        """
        owners = np.repeat(np.arange(len(self.cells)), self.frequencies.astype(int))
        fewer = min(self.chosen, len(owners) - self.chosen)
        picks = np.array(list(combinations(owners.tolist(), fewer)), dtype=int)[ways]
        weights = np.zeros((len(ways), len(self.cells)))
        np.add.at(weights, (np.arange(len(ways))[:, None], picks), 1)
        return weights if fewer == self.chosen else self.frequencies - weights

    def weights(self, rng: np.random.Generator, count: int) -> Floats:
        """Return how many of each cell's units go to the variant in `count` random relabellings, a row for each."""
        if self.frequencies.sum() > len(self.cells):
            return rng.multivariate_hypergeometric(self.frequencies.astype(int), self.chosen, count).astype(float)
        return _random_subsets(rng, len(self.cells), self.chosen, count)

    def sums(self, rng: np.random.Generator, columns: Floats, count: int) -> Floats:
        """Return the variant's sums of the columns in `count` random relabellings, as [column, relabelling].

        A relabelling that is shifted round a circle of shuffled units is another, so the FFT kernel finds many at once.
        Cells that are very few, or that stand for very many units, get explicit weights.
        """
        units, columns = int(self.frequencies.sum()), columns.take(self.cells, axis=1)
        if len(self.cells) < _FEWEST_SHIFTED_CELLS or units > max(_MOST_EXPANDED_UNITS, len(self.cells)):
            return np.hstack([columns @ self.weights(rng, batch).T for batch in batch_sizes(count, len(self.cells))])
        means = (columns @ self.frequencies / units)[:, None]
        order = rng.permutation(np.repeat(np.arange(len(self.cells)), self.frequencies.astype(int)))
        centred, sums = columns - means, np.repeat(means * self.chosen, count, axis=1)
        varying = centred.any(axis=1)
        shuffled = centred[varying].take(order, axis=1)
        sums[varying] += shifted_sums(shuffled, count, partial(_random_subsets, rng, units, self.chosen))
        return sums


@dataclass
class Swap:
    """Units seen in both arms, each of which may swap its two cells in a relabelling.

    `cells` lists the variant's cells, and then the control's in the same order. The methods match those of `Shuffle`.
    """

    cells: Integers

    def ways(self, most: int) -> int:
        """Return the number of relabellings, 2 to the power of the pairs, capped to fit a 64-bit integer."""
        return 1 << min(len(self.cells) // 2, 62)

    def every(self, ways: Integers) -> Floats:
        """Return the variant's weights in the relabellings with these numbers, whose bits say which pairs stay put."""
        return self._pair_weights(ways[:, None] >> np.arange(len(self.cells) // 2) & 1)

    def weights(self, rng: np.random.Generator, count: int) -> Floats:
        return self._pair_weights(rng.integers(2, size=(count, len(self.cells) // 2)))

    def sums(self, rng: np.random.Generator, columns: Floats, count: int) -> Floats:
        """Return the variant's sums of the columns in `count` random swaps within pairs, as [column, relabelling].

        A sum is half that of both arms, plus half of each pair's difference with a random sign.
        """
        first, second = np.split(columns[:, self.cells], 2, axis=1)
        pairs = first.shape[1]
        # Shifts of a draw share its count of swaps. Random signs on the differences make that count irrelevant.
        halves = (first - second)[:, rng.permutation(pairs)] * rng.choice([-0.5, 0.5], pairs)
        signed = shifted_sums(halves, count, lambda draws: rng.choice([-1.0, 1.0], (draws, pairs)))
        return (first + second).sum(axis=1, keepdims=True) / 2 + signed

    @staticmethod
    def _pair_weights(kept: Integers) -> Floats:
        return np.hstack([kept, 1 - kept]).astype(float)


@dataclass
class Exchange:
    """A set of cells that trade arms, and the factors that standardise their stratum in the variant and the control."""

    trade: Shuffle | Swap
    factors: tuple[float, float] = (1, 1)


def permutation_differences(
    statistic: Statistic,
    frequencies: Floats,
    exchanges: list[Exchange],
    count: int,
    rng: np.random.Generator,
    exact: bool,
    progress: Progress,
) -> tuple[Floats, bool]:
    """Return one group's variant minus control under relabellings of its units, and whether those are all there are.

    The differences are [value, relabelling], and give a permutation test its p-value. If there are at most `count`
    relabellings, every one is listed. Otherwise `count` are drawn, by the FFT kernel unless `exact` is set or the
    statistic needs explicit weights.

    Each of the `exchanges` is a set of cells whose units may change arms among themselves: a stratum, or the units that
    are seen in both arms.
    """
    ways = [exchange.trade.ways(count) for exchange in exchanges]
    complete = math.prod(ways) <= count
    count = math.prod(ways) if complete else count
    by_sums = statistic.linear and not (complete or exact)
    columns = only_group(statistic.columns) if by_sums else np.zeros((0, len(frequencies)))
    noise = rounding_bound(columns[:, None], frequencies)
    differences, done = [], 0
    for batch in batch_sizes(count, len(columns) if by_sums else max(len(frequencies), statistic.width)):
        arms = np.zeros((2, len(columns), batch) if by_sums else (2, batch, len(frequencies)))
        for position, exchange in enumerate(exchanges):
            cells, (first, second) = exchange.trade.cells, exchange.factors
            if by_sums:
                chosen = exchange.trade.sums(rng, columns, batch)
                arms[0] += chosen * first
                arms[1] += ((columns[:, cells] @ frequencies[cells])[:, None] - chosen) * second
                continue
            if complete:
                # The relabelling's number is read as digits, one for each exchange, in the base of its `ways`.
                chosen = exchange.trade.every(
                    np.arange(done, done + batch) // math.prod(ways[:position]) % ways[position]
                )
            else:
                chosen = exchange.trade.weights(rng, batch)
            arms[0][:, cells], arms[1][:, cells] = chosen * first, (frequencies[cells] - chosen) * second
        variant, control = (
            statistic.value(restore_zeros(arm[:, None], noise) if by_sums else statistic.reduced(arm, None))
            for arm in arms
        )
        differences.append(only_group(variant - control))
        done += batch
        progress(batch / count)
    return np.hstack(differences), complete


def _random_subsets(rng: np.random.Generator, units: int, chosen: int, count: int) -> Floats:
    """Return `count` rows of 0s and 1s, each of which marks `chosen` of the units at random."""
    keys = rng.random((count, units))
    if chosen >= units:
        return np.ones(keys.shape)
    return (keys < np.partition(keys, chosen, axis=1)[:, chosen, None]).astype(float)
