"""Linear and logistic regressions, fitted to rows, and moved from there to a resample by its sums."""

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from duckboot.resampling.effective import redundant_predictors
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


_MOST_STEPS, _MOST_HALVINGS = 100, 30
_CONVERGED = 1e-12  # the gain in log likelihood, for each row, that is not worth another step
_CERTAIN = -logit(1e-8)  # log odds at which a row no longer bears on the fit
_DRIFTING = 0.1  # a change in a row's log odds that a converged fit cannot make in one step
_RIDGE = 1e-10
_LOST = 1e6  # the factor on a coefficient's variance that shows it to rest on the ridge alone


@dataclass(frozen=True)
class RegressionFit:
    """The last four have a value for each row, which is zero for a row that separation has taken out."""

    columns: Integers  # those that have a coefficient
    coefficients: Floats  # for every column, with 0 for the others
    separated: NDArray[np.bool_]
    residuals: Floats
    slopes: Floats  # the derivative of the fitted mean with respect to X b
    curvatures: Floats | None  # the second derivative, unless the model is linear


def independent_columns(gram: Floats, columns: Integers) -> Integers:
    """The columns that add something to those before them."""
    return columns[~redundant_predictors(gram[np.ix_(columns, columns)])]


def fit_least_squares(x: ModelMatrix, y: Floats, masses: Floats, columns: Integers) -> RegressionFit:
    gram, coefficients = x.gram(masses), np.zeros(x.width)
    columns = independent_columns(gram, columns)
    for _ in range(2):  # the second pass wins back the digits that an offset in y costs the first
        score = x.totals(masses * (y - x.times(coefficients)))
        coefficients[columns] += np.linalg.solve(gram[np.ix_(columns, columns)], score[columns])
    return RegressionFit(
        columns, coefficients, np.zeros(len(y), bool), y - x.times(coefficients), np.ones(len(y)), None
    )


def fit_logistic(x: ModelMatrix, y: Floats, masses: Floats, columns: Integers) -> RegressionFit:
    """Maximum likelihood. Under separation some coefficients go to infinity, and the others tend to their values on
    the rows whose outcome stays in doubt. So those rows are then fitted alone.
    """
    signs, separated = 2 * y - 1, np.zeros(len(y), bool)
    columns = independent_columns(x.gram(masses), columns)
    coefficients: Floats = np.zeros(x.width)
    while len(columns):
        coefficients, certain = _newton(x, signs, masses * ~separated, columns)
        left = independent_columns(x.gram(masses * ~(separated | certain)), columns) if certain.any() else columns
        if len(left) == len(columns):
            break
        separated, columns, coefficients = separated | certain, left, np.zeros(x.width)
    misses = expit(-signs * x.times(coefficients)) * ~separated
    slopes = misses * (1 - misses)
    return RegressionFit(columns, coefficients, separated, signs * misses, slopes, slopes * signs * (2 * misses - 1))


def _newton(x: ModelMatrix, signs: Floats, masses: Floats, columns: Integers) -> tuple[Floats, NDArray[np.bool_]]:
    """The coefficients, and which rows they predict with certainty or are still moving towards it."""
    masses = masses / masses.sum()
    block, scale = np.ix_(columns, columns), np.sqrt(np.diag(x.gram(masses))[columns])
    coefficients, step = np.zeros((2, x.width))
    coefficients[0] = logit(np.clip(masses @ (signs > 0), 1e-9, 1 - 1e-9))
    margins = signs * coefficients[0]
    loss = _loss(margins, masses)
    for _ in range(_MOST_STEPS):
        misses = expit(-margins)
        score = x.totals(masses * signs * misses)[columns]
        information = x.gram(masses * misses * (1 - misses))[block] / np.outer(scale, scale)
        step[columns] = np.linalg.lstsq(information, score / scale, rcond=1e-15)[0] / scale
        moves = signs * x.times(step)
        if score @ step[columns] < _CONVERGED:
            coefficients += step
            break
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            if (lower := _loss(margins + length * moves, masses)) <= loss:
                break
        coefficients, margins, loss = coefficients + length * step, margins + length * moves, lower
    return coefficients, (moves > _DRIFTING) | (margins > _CERTAIN)


def _loss(margins: Floats, masses: Floats) -> float:
    """Minus the log likelihood. A margin is the log odds of the outcome that the row has."""
    return float(masses @ (np.log1p(np.exp(-abs(margins))) + np.maximum(-margins, 0)))


def invert_information(part: Floats, whole: Floats, contrasts: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """For the information in `part` of the rows, [..., column, column]: its inverse, and which contrasts it settles."""
    inverse = np.linalg.inv(part + _RIDGE * whole)
    variances = np.vecdot(contrasts @ inverse, contrasts)
    return inverse, abs(variances) < _LOST * np.vecdot(contrasts @ np.linalg.inv(whole), contrasts)


def contrast_changes(
    scores: Floats, information: Floats, whole: Floats, bends: Floats | None, contrasts: Floats
) -> Floats:
    """How far each resample's contrasts lie from the sample's, as [resample, contrast]; NaN for any that it loses.

    Its `scores` and `information` are taken at the sample's fit, whose own information is `whole`. One Newton step is
    exact for least squares. Given `bends`, the derivatives of `whole`, it becomes Halley's, which is right to second
    order.
    """
    sizes = information[:, :1, :1] / whole[0, 0]
    sizes = np.where(sizes > 0, sizes, np.inf)
    scores, information = scores[..., None] / sizes, information / sizes
    inverse, settled = invert_information(information, whole, contrasts)
    steps: Floats = inverse @ scores
    if bends is not None:
        halfway = information + np.tensordot(steps[..., 0], bends, 1) / 2
        steps = np.linalg.solve(halfway + _RIDGE * whole, scores)
    return np.where(settled, steps[..., 0] @ contrasts.T, np.nan)
