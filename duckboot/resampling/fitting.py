"""Linear and logistic regressions, fitted to rows, and moved from that fit to a resample's by the resample's sums."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from duckboot.resampling.leverage import redundant_predictors
from duckboot.support.arrays import Floats, Integers, sums_by
from duckboot.support.records import record

_BLOCK_ROWS = 1 << 16  # that are worked on at once, so that no step needs another array as long as the data


@record
class ModelMatrix:
    """A regression's predictors X. A factor is held as each row's level, so it costs one array however many it has.

    X has the `numbers` first, starting with the constant 1, and then a column of 0s and 1s for every level.
    """

    numbers: Floats  # [column, row]
    levels: Integers  # [factor, row]: the column in which the row has its 1
    width: int

    def blocks(self) -> Iterator[tuple[slice, "ModelMatrix"]]:
        """Yield the rows a block at a time, as their positions and their part of the matrix."""
        for start in range(0, self.numbers.shape[1], _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            yield rows, replace(self, numbers=self.numbers[:, rows], levels=self.levels[:, rows])

    def times(self, coefficients: Floats) -> Floats:
        """Return X b, the linear predictor of each row."""
        return coefficients[: len(self.numbers)] @ self.numbers + coefficients[self.levels].sum(axis=0)

    def column(self, place: int) -> Floats:
        return self.times(np.eye(self.width)[place])

    def totals(self, values: Floats) -> Floats:
        """Return X' v: the sum over the rows of each column times the values."""
        totals = np.zeros(self.width)
        totals[: len(self.numbers)] = self.numbers @ values
        for factor in self.levels:
            totals += sums_by(factor, values, self.width)
        return totals

    def gram(self, weights: Floats) -> Floats:
        """Return X' W X as [column, column], for these weights of the rows, without writing out the factors."""
        count, width = len(self.numbers), self.width
        gram = np.zeros((width, width))
        for rows, block in self.blocks():
            weighted = block.numbers * weights[rows]
            gram[:count, :count] += weighted @ block.numbers.T
            for factor in block.levels:
                gram[:count] += [sums_by(factor, column, width) for column in weighted]
            for one, other in combinations_with_replacement(block.levels, 2):
                gram += sums_by(one * width + other, weights[rows], width**2).reshape(width, width)
        return np.triu(gram) + np.triu(gram, 1).T

    def add_totals_by_cell(self, totals: Floats, values: Floats, owners: Integers) -> None:
        """Add X' v over each cell's rows to totals[column, cell]. `owners` has the cell of each row."""
        cells = totals.shape[1]
        for position, column in enumerate(self.numbers):
            totals[position] += sums_by(owners, column * values, cells)
        for factor in self.levels:
            np.add.at(totals.ravel(), factor * cells + owners, values)

    def places(self) -> Integers:
        """Return, for each entry of X' W X, the row of `add_gram_by_cell` that holds it, as [column, column].

        Only distinct entries get a row. The matrix is symmetric, a level's square equals its product with the constant,
        and entries that must be zero, such as those of two levels of one factor, share row 0.
        """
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

    def add_gram_by_cell(self, entries: Floats, places: Integers, weights: Floats, owners: Integers) -> None:
        """Add the distinct entries of X' W X over each cell's rows to entries[entry, cell], at their `places`.

        `owners` has the cell of each row. A resample's X' W X is then a weighted sum over the cells.
        """
        cells = entries.shape[1]
        for i, number in enumerate(self.numbers):
            weighted = number * weights
            for j in range(i, len(self.numbers)):
                entries[places[i, j]] += sums_by(owners, weighted * self.numbers[j], cells)
            for factor in self.levels:
                np.add.at(entries.ravel(), places[i, factor] * cells + owners, weighted)
        for one, other in combinations(self.levels, 2):
            np.add.at(entries.ravel(), places[one, other] * cells + owners, weights)


_MOST_STEPS, _MOST_HALVINGS = 100, 30
_CONVERGED = 1e-12  # the gain in log likelihood, for each row, that is not worth another step
_CERTAIN = -logit(1e-8)  # log odds at which a row no longer bears on the fit
_DRIFTING = 0.1  # a change in a row's log odds that a converged fit cannot make in one step
_RIDGE = 1e-10  # the share of the sample's information that is added to a resample's, so that it has an inverse
_LOST = 1e6  # the factor on a coefficient's variance that shows it to rest on the ridge alone


@record
class FittedRows:
    """What a fit says of each of a block of rows. A separated row has zeros."""

    residuals: Floats
    slopes: Floats  # the derivative of the fitted mean with respect to X b
    curvatures: Floats  # the second derivative


@record
class RegressionFit:
    """A fitted regression. Rows whose outcome a logistic fit predicts with certainty are `separated`."""

    columns: Integers  # those that have a coefficient
    coefficients: Floats  # for every column, with 0 for the others
    separated: NDArray[np.bool_]
    is_logistic: bool

    def blocks(self, x: ModelMatrix, y: Floats) -> Iterator[tuple[slice, ModelMatrix, FittedRows]]:
        """Yield each of the blocks of x, with what the fit says of its rows."""
        for rows, block in x.blocks():
            predictions = block.times(self.coefficients)
            if self.is_logistic:
                signs = 2 * y[rows] - 1
                misses = np.where(self.separated[rows], 0, expit(-signs * predictions))
                slopes = misses * (1 - misses)
                fitted = FittedRows(signs * misses, slopes, slopes * signs * (2 * misses - 1))
            else:
                fitted = FittedRows(y[rows] - predictions, np.ones_like(predictions), np.zeros_like(predictions))
            yield rows, block, fitted


def independent_columns(gram: Floats, columns: Integers) -> Integers:
    """Return those of the `columns` that are no linear combination of earlier ones, given X' W X."""
    return columns[~redundant_predictors(gram[np.ix_(columns, columns)])]


def fit_least_squares(x: ModelMatrix, y: Floats, masses: Floats, columns: Integers) -> RegressionFit:
    """Return the least-squares fit of y on these columns of x, with rows weighted by `masses`.

    Columns that repeat earlier ones are dropped.
    """
    gram, coefficients = x.gram(masses), np.zeros(x.width)
    columns = independent_columns(gram, columns)
    for _ in range(2):  # the second pass wins back the digits that an offset in y costs the first
        score = np.zeros(x.width)
        for rows, block in x.blocks():
            score += block.totals(masses[rows] * (y[rows] - block.times(coefficients)))
        coefficients[columns] += np.linalg.solve(gram[np.ix_(columns, columns)], score[columns])
    return RegressionFit(columns, coefficients, np.zeros(len(y), bool), is_logistic=False)


def fit_logistic(x: ModelMatrix, y: Floats, masses: Floats, columns: Integers) -> RegressionFit:
    """Return the maximum-likelihood logistic fit of y, which is 0 or 1, on these columns of x, with weighted rows.

    Under separation some coefficients go to infinity, and the others tend to their values on the rows whose outcome
    stays in doubt. So the separated rows are dropped, with the columns that only they decide, and the rest is fitted
    again.
    """
    separated = np.zeros(len(y), bool)
    columns = independent_columns(x.gram(masses), columns)
    coefficients: Floats = np.zeros(x.width)
    while len(columns):
        coefficients, certain = _newton_logistic(x, y, masses, columns)
        if not certain.any():
            break
        masses = np.where(certain, 0, masses)
        remaining = independent_columns(x.gram(masses), columns)
        if len(remaining) == len(columns):
            break
        separated, columns, coefficients = separated | certain, remaining, np.zeros(x.width)
    return RegressionFit(columns, coefficients, separated, is_logistic=True)


def _newton_logistic(x: ModelMatrix, y: Floats, masses: Floats, columns: Integers) -> tuple[Floats, NDArray[np.bool_]]:
    """Return logistic coefficients by Newton's method with step halving, and a mask of rows that may be separated.

    Those are the rows that the fit predicts with certainty, or is still moving towards it.
    """
    total = masses.sum()
    scale = np.sqrt(np.diag(x.gram(masses))[columns] / total)
    coefficients, step = np.zeros((2, x.width))
    coefficients[0] = logit(np.clip(masses @ y / total, 1e-9, 1 - 1e-9))
    loss, score, information = _log_loss(x, y, masses, coefficients)
    for _ in range(_MOST_STEPS):
        scaled = information[np.ix_(columns, columns)] / np.outer(scale, scale)
        step[columns] = np.linalg.lstsq(scaled, score[columns] / scale, rcond=1e-15)[0] / scale
        if score @ step < _CONVERGED * total:
            coefficients += step
            break
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            new_loss, score, information = _log_loss(x, y, masses, coefficients + length * step)
            if new_loss <= loss:
                break
        coefficients, loss = coefficients + length * step, new_loss
    certain = np.empty(len(y), bool)
    for rows, block in x.blocks():
        signs = 2 * y[rows] - 1
        certain[rows] = (signs * block.times(step) > _DRIFTING) | (signs * block.times(coefficients) > _CERTAIN)
    return coefficients, certain


def _log_loss(x: ModelMatrix, y: Floats, masses: Floats, coefficients: Floats) -> tuple[float, Floats, Floats]:
    """Return minus a logistic model's log likelihood at these coefficients, with its score and its information."""
    loss, score, information = 0.0, np.zeros(x.width), np.zeros((x.width, x.width))
    for rows, block in x.blocks():
        signs = 2 * y[rows] - 1
        margins = signs * block.times(coefficients)  # the log odds of the outcome that each row has
        misses = expit(-margins)
        loss += float(masses[rows] @ (np.log1p(np.exp(-abs(margins))) + np.maximum(-margins, 0)))
        score += block.totals(masses[rows] * signs * misses)
        information += block.gram(masses[rows] * misses * (1 - misses))
    return loss, score, information


def invert_information(part: Floats, whole: Floats, contrasts: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the inverse of the information in `part` of the rows, and a mask of the contrasts that it can estimate.

    `part` is [..., column, column], and `whole` is the information in all the rows. A small ridge keeps the inverse
    finite. A contrast whose variance rests on that ridge, as when a level has no rows left, cannot be estimated.

    Information is X' W X, whose inverse gives the coefficients' variances. A contrast is a linear combination of
    coefficients that is reported.
    """
    inverse = np.linalg.inv(part + _RIDGE * whole)
    variances = np.vecdot(contrasts @ inverse, contrasts)
    return inverse, abs(variances) < _LOST * np.vecdot(contrasts @ np.linalg.inv(whole), contrasts)


def contrast_changes(
    scores: Floats, information: Floats, whole: Floats, bends: Floats | None, contrasts: Floats
) -> Floats:
    """Return how far each resample's contrasts lie from the sample's, as [resample, contrast], without fitting again.

    A resample's `scores` and `information` are taken at the sample's fit, whose own information is `whole`. One Newton
    step from there is exact for least squares. Given `bends`, the derivatives of `whole`, the step becomes Halley's,
    which is right to second order. A contrast that a resample cannot estimate is NaN.

    A contrast is a reported linear combination of the coefficients. Scores are the gradient of the log likelihood, and
    information is X' W X.
    """
    # Each resample is scaled to the sample's size. An empty one becomes all zeros, and so estimates nothing.
    sizes = information[:, :1, :1] / whole[0, 0]
    sizes = np.where(sizes > 0, sizes, np.inf)
    scores, information = scores[..., None] / sizes, information / sizes
    inverse, is_estimable = invert_information(information, whole, contrasts)
    steps: Floats = inverse @ scores
    if bends is not None:
        halfway = information + np.tensordot(steps[..., 0], bends, 1) / 2
        steps = np.linalg.solve(halfway + _RIDGE * whole, scores)
    return np.where(is_estimable, steps[..., 0] @ contrasts.T, np.nan)
