"""The statistics of rows that share an id. Ids, arms and groups are arrays of [row], in codes from 0."""

from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

FEWEST_IDS = 5  # in an arm; with fewer, the column is a label, such as a kind of device
FEWEST_ASSIGNED_IDS = 3  # in an arm, if each keeps to one arm, since the arms may then have been assigned by them
STRAYING = 0.1  # the share of the units with several rows that may lie in several ids, as users who moved do
GROUPS = 30  # the largest groups stand for the rest
MATERIAL = 1.1  # below this widening, a 95% interval still covers 92.5%
CHANCE = 0.005  # of a false alarm, over all the tests of one column
_MATERIAL_EXCESS = MATERIAL**2 - 1
_SUSPECT_DEVIATIONS = 2.3  # fewer than CHANCE asks for, so that resampling gets to judge the borderline cases
_FEWEST_PAIRS = 1_000  # of rows that share an id, to clear the id by a part of the ids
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


def strays(units: NDArray[Any], ids: NDArray[Any]) -> bool:
    """Return True if the units do not keep to one id each, so that the id is finer than they are or cuts across."""
    if not repeats(units):
        return False
    units = codes(units)
    return bool((count_distinct(units, codes(ids)) > 1).sum() > STRAYING * (np.bincount(units) > 1).sum())


def holds_several(ids: NDArray[Any], units: NDArray[Any]) -> bool:
    """Return True if some id has rows of more than one unit."""
    return repeats(ids) and repeats(ids[np.unique(units, return_index=True)[1]])


def lies_within(finer: Mapping[str, NDArray[Any]], coarser: Mapping[str, NDArray[Any]]) -> bool:
    """Return True if one id's values each keep to one value of another, as a user's sessions keep to the user.

    Each id has a sample of its own, with the id's hash as `_id` and the row's or unit's as `_draw`. The rows of a
    nested id are either all in the other sample, under one value, or all outside it. Samples that share too little to
    tell give False.
    """
    is_kept = finer["_draw"] <= coarser["_draw"].max()  # the other sample may be thinner
    ids, draws = finer["_id"][is_kept], finer["_draw"][is_kept]
    other_draws, firsts = np.unique(coarser["_draw"], return_index=True)
    places = np.searchsorted(other_draws, draws)
    is_shared = other_draws[places] == draws
    others = np.where(is_shared, coarser["_id"][firsts][places], 0)
    touches = np.isin(ids, ids[is_shared])
    return repeats(ids[touches]) and not strays(ids[touches], others[touches])


def has_enough_ids(ids: Integers, arms: Integers, is_compared: bool) -> bool:
    """Return True if there are enough ids to resample, in each of two arms if the arms are compared."""
    is_assigned = is_compared and count_distinct(ids, arms).max() == 1
    has_enough = count_distinct(arms, ids) >= (FEWEST_ASSIGNED_IDS if is_assigned else FEWEST_IDS)
    return bool(has_enough.sum() >= (2 if is_compared else 1))


def count_distinct(labels: Integers, ids: Integers) -> Integers:
    """Return the number of distinct ids that each label has, as [label]."""
    span = ids.max() + 1
    return np.bincount(np.unique(labels * span + ids) // span)


def ids_worth(ids: Integers, arms: Integers) -> tuple[float, float]:
    """Return the degrees of freedom of a variance from the ids' sums, and the factor by which that falls short.

    The variance is that of a mean, or of the difference of two arms' means, in which a row weighs as one over its
    arm's size. Its terms count as Kish's effective number. Centring an arm of k effective ids takes 1 / k off both
    the variance and that number. So k ids in each of two arms have 2 (k − 1), and k ids that span both have k − 1.
    """
    rows = np.bincount(arms)
    variances = np.bincount(ids, 1 / rows[arms] ** 2)
    cells = codes(ids, arms)
    ids_in_arm = rows[rows > 0] ** 2 / np.bincount(arms, np.bincount(cells)[cells])[rows > 0]
    kept = 1 - np.average(1 / np.maximum(ids_in_arm, 2), weights=1 / rows[rows > 0])
    return max(float(kept * variances.sum() ** 2 / (variances @ variances)), 1), float(1 / kept)


def follows_numbering(ids: Integers, numbers: Floats, samples: Integers, values: Floats) -> bool:
    """Return True if the ids' means of some variable rise or fall with the ids' own `numbers`, beyond chance.

    Real ids are numbered arbitrarily, so such a column measures something, as years of schooling do. `values` is
    [variable, row]. This is the t test of a correlation over the ids, each weighted by its rows.
    """
    sizes = np.bincount(ids)
    places = np.bincount(ids, _residuals(numbers, samples)) / np.sqrt(sizes)
    for variable in values:
        means = np.bincount(ids, _residuals(variable, samples)) / np.sqrt(sizes)
        explained = (places @ means) ** 2 / ((places @ places) * (means @ means) or 1)
        if special.betainc((len(sizes) - 2) / 2, 0.5, max(1 - explained, 0)) < CHANCE:
            return True
    return False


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


@record
class ExcessVariance:
    """This says how much more variance the ids' sums show than single rows do, as a share of the rows' variance."""

    excess: float  # in the combination of the variables that has most
    noise: float  # the standard deviation that chance alone gives to one variable's excess
    directions: int  # the number of independent variables
    pairs: float  # of rows that share an id

    @property
    def is_suspect(self) -> bool:
        """True if resampling the same rows by id might show a widening that is material and beyond chance."""
        return not self.excess < max(_SUSPECT_DEVIATIONS * self.noise, _MATERIAL_EXCESS / 2)

    def clears(self, share_read: float) -> bool:
        """Return True if these ids, of whose rows `share_read` were read, show that no others could widen much.

        The excess must be within three times its noise, and immaterial even with twice the noise added.
        """
        is_chance = self.excess < 3 * self.noise * np.sqrt(self.directions)
        is_immaterial = (self.excess + 2 * self.noise) / share_read < _MATERIAL_EXCESS
        return bool(self.pairs >= _FEWEST_PAIRS and is_chance and is_immaterial)


def error_terms(values: Floats, samples: Integers, is_linear: bool, has_totals: bool) -> Floats:
    """Return terms[term, row] whose combinations stand in for what each row adds to the metrics' errors.

    `values` is [variable, row], and `samples` codes each row's group and arm. The error of a mean or a ratio is linear
    in the residuals, and that of a total in the values and the count. Any other metric, such as a quantile, a spread or
    a correlation, is approximated by the values' ranks and their products.
    """
    terms = [_residuals(variable, samples) for variable in values]
    if not is_linear:
        ranks = [_residuals(np.where(np.isnan(term), np.nan, codes(term)), samples) for term in values]
        terms += [*ranks, *(_residuals(a * b, samples) for a, b in combinations_with_replacement(ranks, 2))]
    if has_totals:
        terms += map(_normalised, (*np.nan_to_num(values, posinf=0, neginf=0), np.ones(len(samples))))
    return np.reshape(terms, (len(terms), len(samples)))


def unit_terms(values: Floats, units: Integers, samples: Integers, is_linear: bool) -> Floats:
    """Return terms[term, row] that stand in for what each unit adds to a total, or to a metric of its own aggregates.

    They are the `error_terms` of each unit's size, and of its sum and mean of values[variable, row]. A unit's term is
    shared out among its rows.
    """
    units = codes(units, samples)
    sizes, samples = np.bincount(units), samples[np.unique(units, return_index=True)[1]]
    finite = np.where(np.isfinite(values), values, 0)
    sums = np.array([np.bincount(units, row) for row in finite], float).reshape(-1, len(sizes))
    others = error_terms(np.vstack([sizes, sums / sizes]), samples, is_linear=True, has_totals=False)
    return (np.vstack([error_terms(sums, samples, is_linear, has_totals=False), others]) / sizes)[:, units]


def excess_variances(
    ids: Integers, arms: Integers, groups: Integers, terms: Floats, units: Integers | None = None
) -> list[ExcessVariance]:
    """Return the excess variance of all the groups together and then, if there are several, of the largest ones alone.

    An id counts anew in each group. The excess is over the variance of the `units`, or with None of single rows.
    """
    ids, sizes = codes(ids, groups), np.bincount(groups)
    largest: list[int] = np.argsort(-sizes)[:GROUPS].tolist() if len(sizes) > 1 else []
    alone = [
        _excess_variance(codes(ids[rows]), arms[rows], terms[:, rows], None if units is None else units[rows])
        for rows in (groups == g for g in largest)
    ]
    return [_excess_variance(ids, arms, terms, units), *alone]


def _excess_variance(ids: Integers, arms: Integers, terms: Floats, units: Integers | None) -> ExcessVariance:
    """Return the most that any combination of terms[term, row] gains in variance when it is summed by id.

    With several arms it is their differences that count, so what an id adds to every arm alike cancels. The test is
    our own. The design effect is the ids' squared sums over the rows' squares, and the largest eigenvalue bounds it
    for every combination. Its excess over 1 is a sum over the pairs of rows that share an id, which gives its noise.
    """
    rows, sizes = np.bincount(arms), np.bincount(ids)
    weights, pairs = 1 / rows[arms], float(sizes @ (sizes - 1) / 2)
    first, *others = np.flatnonzero(rows)
    if others:
        signs = [np.where(arms == other, 1.0, np.where(arms == first, -1.0, 0)) for other in others]
        terms = np.concatenate([terms * (sign * weights) for sign in signs])
    if units is not None:  # each unit's sum takes the place of its rows
        units = codes(units, ids)
        ids, weights = ids[np.unique(units, return_index=True)[1]], np.sqrt(np.bincount(units, weights**2))
        terms = np.reshape([np.bincount(units, term) for term in terms], (len(terms), len(ids)))
    products = terms @ terms.T
    if not np.isfinite(products).all():
        return ExcessVariance(np.nan, np.nan, 0, pairs)
    if not products.any():
        return ExcessVariance(0, np.inf, 1, pairs)  # constants raise no suspicion, and say nothing of other rows
    variances, axes = np.linalg.eigh(products)
    varies = variances > _NO_VARIANCE * variances.max()
    whitened = (axes[:, varies] / np.sqrt(variances[varies])).T @ terms
    sums = np.array([np.bincount(ids, term) for term in whitened])
    effects, combinations = np.linalg.eigh(sums @ sums.T)
    noise = max(_pair_noise(ids, weights), _pair_noise(ids, combinations[:, -1] @ whitened))
    return ExcessVariance(float(effects[-1] - 1), noise, len(whitened), pairs)


def _pair_noise(ids: Integers, sizes: Floats) -> float:
    """Return the standard deviation of a design effect, if the rows' terms have these sizes and independent signs.

    Given the terms' own sizes, this keeps two outliers that chance has put in one id from passing for a likeness.
    """
    shares = sizes**2 / (sizes @ sizes)
    return float(np.sqrt(2 * max((np.bincount(ids, shares) ** 2).sum() - shares @ shares, 0)))


def _residuals(values: Floats, samples: Integers) -> Floats:
    """Return each value's distance from its sample's mean, scaled to a norm of 1. One that is not finite gets 0."""
    valid = np.isfinite(values)
    values = _below_one(np.where(valid, values, 0))
    means = np.bincount(samples, values) / np.maximum(np.bincount(samples, valid), 1)
    residuals = np.where(valid, values - means[samples], 0)
    return _normalised(residuals)


def _normalised(values: Floats) -> Floats:
    """Return finite values scaled to a norm of 1, even if they are too large to square."""
    values = _below_one(values)
    return values / (np.linalg.norm(values) or 1)


def _below_one(values: Floats) -> Floats:
    """Return finite values scaled to less than 1 in size. The scale is a power of two, so no digit is lost."""
    return np.ldexp(values, -np.frexp(np.abs(values).max(initial=0))[1])
