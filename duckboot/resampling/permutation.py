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
from duckboot.support.arrays import Floats, Integers, spans

_MOST_COUNTED = 40  # with so many units in the smaller arm, the relabellings are far too many to list
_COUNTLESS = 1 << 62  # stands for a number of relabellings that is far too many to list
_FEWEST_SHIFTED_CELLS = 8  # fewer cells are quicker to relabel one resample at a time
_MOST_EXPANDED_UNITS = 1 << 22  # the most units that tied cells are written out to


@dataclass
class Shuffle:
    """The cells of one stratum from both arms, `chosen` of whose units go to the variant in each relabelling."""

    cells: Integers
    frequencies: Floats
    chosen: int

    def ways(self) -> int:
        """Return the number of relabellings, or just `_COUNTLESS` where they are far too many to list."""
        units = int(self.frequencies.sum())
        return math.comb(units, self.chosen) if min(self.chosen, units - self.chosen) < _MOST_COUNTED else _COUNTLESS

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

    def ways(self) -> int:
        """Return the number of relabellings, which is 2 to the power of the pairs, but at most `_COUNTLESS`."""
        return min(2 ** (len(self.cells) // 2), _COUNTLESS)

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
    ways = math.prod(exchange.trade.ways() for exchange in exchanges)
    complete, count = ways <= count, min(ways, count)
    by_sums = statistic.linear and not (complete or exact)
    width = len(statistic.columns) if by_sums else max(len(frequencies), statistic.width)
    differences = []
    for batch in spans(batch_sizes(count, width)):
        numbers = np.arange(batch.start, batch.stop)
        if by_sums:
            variant, control = _sums_of_arms(statistic.columns, frequencies, exchanges, len(numbers), rng)
        else:
            weights = _weights_of_arms(frequencies, exchanges, numbers, None if complete else rng)
            variant, control = (statistic.reduced(arm_weights, None) for arm_weights in weights)
        differences.append(only_group(statistic.value(variant) - statistic.value(control)))
        progress(len(numbers) / count)
    return np.hstack(differences), complete


def _sums_of_arms(
    columns: Floats, frequencies: Floats, exchanges: list[Exchange], count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the variant's and the control's sums in `count` random relabellings, each as [sum, 1, relabelling].

    `columns` is [sum, 1, cell], and `frequencies` says how many units each cell stands for.
    """
    noise, columns = rounding_bound(columns, frequencies), only_group(columns)
    variant, control = np.zeros((2, len(columns), count))
    for exchange in exchanges:
        cells, (variant_factor, control_factor) = exchange.trade.cells, exchange.factors
        chosen = exchange.trade.sums(rng, columns, count)
        variant += chosen * variant_factor
        control += ((columns[:, cells] @ frequencies[cells])[:, None] - chosen) * control_factor
    return restore_zeros(variant[:, None], noise), restore_zeros(control[:, None], noise)


def _weights_of_arms(
    frequencies: Floats, exchanges: list[Exchange], numbers: Integers, rng: np.random.Generator | None
) -> tuple[Floats, Floats]:
    """Return the variant's and the control's weights[relabelling, cell], with a relabelling for each of the `numbers`.

    Given `rng`, the relabellings are random. Otherwise they are those that have these numbers among all that there are:
    a number is read as digits, one for each exchange, in the base of that exchange's `ways`.
    """
    variant, control = np.zeros((2, len(numbers), len(frequencies)))
    for exchange in exchanges:
        trade, (variant_factor, control_factor) = exchange.trade, exchange.factors
        if rng is None:
            numbers, digits = np.divmod(numbers, trade.ways())
            chosen = trade.every(digits)
        else:
            chosen = trade.weights(rng, len(numbers))
        variant[:, trade.cells] = chosen * variant_factor
        control[:, trade.cells] = (frequencies[trade.cells] - chosen) * control_factor
    return variant, control


def _random_subsets(rng: np.random.Generator, units: int, chosen: int, count: int) -> Floats:
    """Return `count` rows of 0s and 1s, each of which marks `chosen` of the units at random."""
    keys = rng.random((count, units))
    if chosen >= units:
        return np.ones(keys.shape)
    return (keys < np.partition(keys, chosen, axis=1)[:, chosen, None]).astype(float)
