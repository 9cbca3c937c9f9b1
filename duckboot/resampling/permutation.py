"""The permutation distribution of a difference: units change arms within their stratum, and paired units swap."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from duckboot.resampling.batch import only_group
from duckboot.resampling.bootstrap import Progress
from duckboot.resampling.design import Statistic, restore_zeros, rounding_bound
from duckboot.resampling.draws import batches
from duckboot.resampling.shifts import shifted_sums
from duckboot.support.arrays import Floats, Integers


@dataclass
class Shuffle:
    """Cells of either arm, `chosen` of whose units go to the variant."""

    cells: Integers
    frequencies: Floats
    chosen: int

    def ways(self, most: int) -> int:
        units = int(self.frequencies.sum())
        return math.comb(units, self.chosen) if min(self.chosen, units - self.chosen) < 40 else most + 1

    def every(self, ways: Integers) -> Floats:
        owners = np.repeat(np.arange(len(self.cells)), self.frequencies.astype(int))
        fewer = min(self.chosen, len(owners) - self.chosen)
        picks = np.array(list(combinations(owners.tolist(), fewer)), dtype=int)[ways]
        weights = np.zeros((len(ways), len(self.cells)))
        np.add.at(weights, (np.arange(len(ways))[:, None], picks), 1)
        return weights if fewer == self.chosen else self.frequencies - weights

    def weights(self, rng: np.random.Generator, count: int) -> Floats:
        if self.frequencies.sum() > len(self.cells):
            return rng.multivariate_hypergeometric(self.frequencies.astype(int), self.chosen, count).astype(float)
        return _subsets(rng, len(self.cells), self.chosen, count)

    def sums(self, rng: np.random.Generator, columns: Floats, count: int) -> Floats:
        units, columns = int(self.frequencies.sum()), columns.take(self.cells, axis=1)
        if len(self.cells) < 8 or units > max(1 << 22, len(self.cells)):
            return np.hstack([columns @ self.weights(rng, each).T for each in batches(count, len(self.cells))])
        means = (columns @ self.frequencies / units)[:, None]
        order = rng.permutation(np.repeat(np.arange(len(self.cells)), self.frequencies.astype(int)))
        centred, sums = columns - means, np.repeat(means * self.chosen, count, axis=1)
        varying = centred.any(axis=1)
        shuffled = centred[varying].take(order, axis=1)
        sums[varying] += shifted_sums(shuffled, count, partial(_subsets, rng, units, self.chosen))
        return sums


@dataclass
class Swap:
    """Units seen in both arms: `cells` lists the variant's cells, then the control's in the same order."""

    cells: Integers

    def ways(self, most: int) -> int:
        return 1 << min(len(self.cells) // 2, 62)

    def every(self, ways: Integers) -> Floats:
        return self._both(ways[:, None] >> np.arange(len(self.cells) // 2) & 1)

    def weights(self, rng: np.random.Generator, count: int) -> Floats:
        return self._both(rng.integers(2, size=(count, len(self.cells) // 2)))

    def sums(self, rng: np.random.Generator, columns: Floats, count: int) -> Floats:
        first, second = np.split(columns[:, self.cells], 2, axis=1)
        pairs = first.shape[1]
        # Shifts of a draw share its count of swaps. Random signs on the differences make that count irrelevant.
        halves = (first - second)[:, rng.permutation(pairs)] * rng.choice([-0.5, 0.5], pairs)
        signed = shifted_sums(halves, count, lambda draws: rng.choice([-1.0, 1.0], (draws, pairs)))
        return (first + second).sum(axis=1, keepdims=True) / 2 + signed

    @staticmethod
    def _both(kept: Integers) -> Floats:
        return np.hstack([kept, 1 - kept]).astype(float)


@dataclass
class Exchange:
    """A set of cells that trade places, and the factor that standardises its stratum in each arm."""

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
    """In one group, variant minus control under relabelling, and whether that is every relabelling there is."""
    ways = [each.trade.ways(count) for each in exchanges]
    complete = math.prod(ways) <= count
    count = math.prod(ways) if complete else count
    fast = statistic.linear and not (complete or exact)
    columns = only_group(statistic.columns) if fast else np.zeros((0, len(frequencies)))
    noise = rounding_bound(columns[:, None], frequencies)
    differences, done = [], 0
    for batch in batches(count, len(columns) if fast else max(len(frequencies), statistic.width)):
        arms = np.zeros((2, len(columns), batch) if fast else (2, batch, len(frequencies)))
        for position, each in enumerate(exchanges):
            cells, (first, second) = each.trade.cells, each.factors
            if fast:
                chosen = each.trade.sums(rng, columns, batch)
                arms[0] += chosen * first
                arms[1] += ((columns[:, cells] @ frequencies[cells])[:, None] - chosen) * second
                continue
            if complete:
                chosen = each.trade.every(np.arange(done, done + batch) // math.prod(ways[:position]) % ways[position])
            else:
                chosen = each.trade.weights(rng, batch)
            arms[0][:, cells], arms[1][:, cells] = chosen * first, (frequencies[cells] - chosen) * second
        variant, control = (
            statistic.value(restore_zeros(arm[:, None], noise) if fast else statistic.reduced(arm, None))
            for arm in arms
        )
        differences.append(only_group(variant - control))
        done += batch
        progress(batch / count)
    return np.hstack(differences), complete


def _subsets(rng: np.random.Generator, units: int, chosen: int, count: int) -> Floats:
    keys = rng.random((count, units))
    return (
        (keys < np.partition(keys, chosen, axis=1)[:, chosen, None]).astype(float) if chosen < units else keys * 0 + 1
    )
