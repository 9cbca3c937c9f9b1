"""The statistics of rows that share an id. Ids, arms and blocks are arrays of [row], in codes from 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from duckboot.support.arrays import Floats, Integers

FEWEST_IDS = 5  # in an arm; with fewer, the column is a label for the arm
MATERIAL = 1.1  # below this widening, a 95% interval still covers 92.5%
CHANCE = 0.002  # of a false alarm, over all the tests of one column
_FEWEST_PAIRS = 1_000  # of rows that share an id, to clear the id by
_NO_VARIANCE = 1e-10  # a combination of variables with less than this share of the largest variance is a constant


def codes(*columns: NDArray[Any]) -> Integers:
    """Return a code from 0 for each row, the same for rows that agree in every column, in the values' order."""
    combined = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        if (column != column[:1]).any():
            other = np.unique(column, return_inverse=True)[1]
            combined = np.unique(combined * (other.max() + 1) + other, return_inverse=True)[1]
    return combined


def repeats(values: NDArray[Any]) -> bool:
    """Return True if any value occurs twice."""
    ordered = np.sort(values)
    return bool((ordered[1:] == ordered[:-1]).any())


def count_distinct(labels: Integers, ids: Integers) -> Integers:
    """Return the number of distinct ids that each label has, as [label]."""
    span = ids.max() + 1
    return np.bincount(np.unique(labels * span + ids) // span)


def shares_an_arm(ids: Integers, arms: Integers, blocks: Integers, *, chance: float = CHANCE) -> bool:
    """Return True if an id's rows tend to keep to one arm, as they do when the arms were assigned by the id.

    This is Pearson's chi-square test of id against arm, summed over the blocks, with `chance` as its level.
    """
    units, samples = codes(ids, blocks), codes(arms, blocks)
    cells = codes(units, arms)
    arm_share = np.bincount(samples)[samples] / np.bincount(blocks)[blocks]
    own_share = np.bincount(cells)[cells] / np.bincount(units)[units]
    statistic = (own_share / arm_share).sum() - len(ids)
    degrees = (count_distinct(blocks, units) - 1) @ (count_distinct(blocks, arms) - 1)
    return bool(degrees > 0 and special.chdtrc(degrees, max(statistic, 0)) < chance)


def degrees_of_freedom(ids: Integers, arms: Integers) -> float:
    """Return the degrees of freedom of a variance that is worked out from the ids' sums.

    Each arm has Kish's effective number of ids, which is less if their sizes differ.
    Satterthwaite's rule combines the arms.
    """
    cells = codes(ids, arms)
    rows = np.bincount(arms)
    squares = np.bincount(arms, np.bincount(cells)[cells])
    present = rows > 0
    effective, weights = rows[present] ** 2 / squares[present], 1 / rows[present]
    return float(weights.sum() ** 2 / (weights**2 / np.maximum(effective - 1, 1)).sum())


def spread_ratio(by_row: Floats, by_id: Floats) -> float:
    """Return how many times as far the replicates by id spread as those by row.

    A quantile of tied values seldom leaves one value, and its standard error swings with how seldom. There, the
    spread is that of a normal value which passes a step as often.
    """
    values, counts = np.unique(by_row, return_counts=True)
    if counts.max() < len(by_row) / 3:
        return float(by_id.std() / by_row.std())
    moved = [np.clip(np.mean(draws != values[counts.argmax()]), 0.01, 0.99) for draws in (by_row, by_id)]
    return float(special.ndtri(moved[0] / 2) / special.ndtri(moved[1] / 2))


def significant_ratios(ratios: Floats, degrees: Floats, resamples: int, tests: int) -> tuple[NDArray[np.bool_], bool]:
    """Return which independent ratios of standard errors are material and beyond chance, and whether all together are.

    By chance, a squared ratio is a chi-square over its degrees of freedom. Its cube root is then near normal (Wilson
    and Hilferty, 1931), and each of the two bootstraps adds its own noise. The chance of a false alarm is shared among
    `tests` tests.
    """
    roots = ratios ** (2 / 3)
    spread = 2 / (9 * degrees)
    weights = 1 / (spread + 4 / (9 * resamples))
    excess = roots - (1 - spread)
    critical = -special.ndtri(CHANCE / tests)
    alone = (excess * np.sqrt(weights) > critical) & (ratios >= MATERIAL)
    together = excess @ weights > critical * np.sqrt(weights.sum()) and np.median(ratios) >= MATERIAL
    return alone, bool(together)


def is_harmless(ids: Integers, samples: Integers, values: Floats, share_read: float) -> bool:
    """Return True if a part of the rows shows that no mean or ratio of `values` widens much when resampled by id.

    `values` is [variable, row], `samples` codes each row's group and arm, and `share_read` is the share of each id's
    rows that the part holds. The test is our own. The design effect is 1 plus the summed products of an id's pairs of
    residuals, over the summed squares, and the largest eigenvalue bounds it for every combination of the variables.
    Its excess over 1 must be within three times its noise, and immaterial even with twice the noise added.
    """
    sizes = np.bincount(ids)
    pairs = sizes @ (sizes - 1) / 2
    residuals = np.array([_residuals(variable, samples) for variable in values])
    if pairs < _FEWEST_PAIRS or not np.isfinite(residuals).all():
        return False
    variances, axes = np.linalg.eigh(residuals @ residuals.T)
    varies = variances > _NO_VARIANCE * max(variances.max(), 1e-300)
    if not varies.any():
        return False
    whitened = (axes[:, varies] / np.sqrt(variances[varies])).T @ residuals
    sums = np.array([np.bincount(ids, direction) for direction in whitened])
    excess = np.linalg.eigvalsh(sums @ sums.T).max() - 1
    noise = 2 * np.sqrt(pairs) / len(ids)
    return bool(excess < 3 * noise * np.sqrt(varies.sum()) and (excess + 2 * noise) / share_read < MATERIAL**2 - 1)


def _residuals(values: Floats, samples: Integers) -> Floats:
    """Return each value's distance from its sample's mean, scaled to a norm of 1. A missing value's is 0."""
    valid = ~np.isnan(values)
    means = np.bincount(samples, np.where(valid, values, 0)) / np.maximum(np.bincount(samples, valid), 1)
    residuals = np.where(valid, values - means[samples], 0)
    return residuals / (np.linalg.norm(residuals) or 1)
