"""A regression's predictors. A factor is held as each row's level, so it costs one column however many it has."""

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement

import numpy as np

from duckboot.support.arrays import Floats, Integers, sums_by


@dataclass(frozen=True)
class ModelMatrix:
    """X has the `numbers` first, starting with the constant 1, and then a column of 0s and 1s for every level."""

    numbers: Floats  # [column, row]
    levels: Integers  # [factor, row]: the column in which the row has its 1
    width: int

    def times(self, coefficients: Floats) -> Floats:
        """X b"""
        return coefficients[: len(self.numbers)] @ self.numbers + coefficients[self.levels].sum(axis=0)

    def column(self, place: int) -> Floats:
        return self.times(np.eye(self.width)[place])

    def totals(self, values: Floats) -> Floats:
        """X' v"""
        totals = np.zeros(self.width)
        totals[: len(self.numbers)] = self.numbers @ values
        for own in self.levels:
            totals += sums_by(own, values, self.width)
        return totals

    def gram(self, weights: Floats) -> Floats:
        """X' W X"""
        count, width = len(self.numbers), self.width
        gram, weighted = np.zeros((width, width)), self.numbers * weights
        gram[:count, :count] = weighted @ self.numbers.T
        for own in self.levels:
            gram[:count] += [sums_by(own, each, width) for each in weighted]
        for one, other in combinations_with_replacement(self.levels, 2):
            gram += sums_by(one * width + other, weights, width**2).reshape(width, width)
        return np.triu(gram) + np.triu(gram, 1).T

    def totals_by_cell(self, values: Floats, owners: Integers, cells: int) -> Floats:
        """X' v over each cell's rows, as [column, cell]."""
        totals = np.zeros((self.width, cells))
        totals[: len(self.numbers)] = [sums_by(owners, each * values, cells) for each in self.numbers]
        for own in self.levels:
            totals += sums_by(own * cells + owners, values, totals.size).reshape(totals.shape)
        return totals

    def places(self) -> Integers:
        """For each entry of X' W X, its row in `gram_by_cell`. Those that must be zero share row 0."""
        count = len(self.numbers)
        possible = np.zeros((self.width, self.width), bool)
        possible[:count] = True
        for one, other in combinations(self.levels, 2):
            possible[one, other] = True
        possible = np.triu(possible)
        places = np.where(possible, np.cumsum(possible).reshape(possible.shape), 0)
        dummies = np.arange(count, self.width)
        places[dummies, dummies] = places[0, dummies]
        return np.maximum(places, places.T)

    def gram_by_cell(self, weights: Floats, owners: Integers, cells: int) -> Floats:
        """The distinct entries of X' W X over each cell's rows, as [entry, cell]."""
        places = self.places()
        entries = np.zeros((places.max() + 1, cells))
        for i, number in enumerate(self.numbers):
            weighted = number * weights
            for j in range(i, len(self.numbers)):
                entries[places[i, j]] = sums_by(owners, weighted * self.numbers[j], cells)
            for own in self.levels:
                np.add.at(entries.ravel(), places[i, own] * cells + owners, weighted)
        for one, other in combinations(self.levels, 2):
            np.add.at(entries.ravel(), places[one, other] * cells + owners, weights)
        return entries
