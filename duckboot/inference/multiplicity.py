"""Many rows give many chances to be wrong. This file corrects p-values and levels for that, and finds the leading arm.

Holm's and Benjamini and Hochberg's corrections need only the p-values. The others also read joint replicates, but only
for how far the rows move as one. Each replicate is replaced by its rank within its row (Beran, 1988), so rows of any
scale and shape count alike, and each row's bounds and p-value still come from the method that suits it.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from duckboot.support.arrays import Floats, Integers

_JITTER = 1e-4  # of a row's spread: more than rounding, and less than the gaps between its outermost replicates
_SIZE_ROUNDING = 1e-12  # values that differ by this share of their size differ only by rounding in double precision
_SPREAD_ROUNDING = 1e-6  # the same as a share of their spread, for replicates that were summed in single precision


def correct_p_values(p_values: Floats, correction: str) -> Floats:
    """Return m p-values corrected by "holm" or "bh", in the order given. Any other correction leaves them as they are.

    Holm (1979) multiplies the k-th smallest by m − k + 1, and lets none fall below an earlier one. Benjamini and
    Hochberg (1995) multiply it by m / k, and let none rise above a later one.
    """
    order, count = np.argsort(p_values, kind="stable"), len(p_values)
    ranks, corrected = np.arange(count), p_values.copy()
    if correction == "holm":
        corrected[order] = np.maximum.accumulate(p_values[order] * (count - ranks))
    elif correction == "bh":
        corrected[order] = np.minimum.accumulate((p_values[order] * count / (ranks + 1))[::-1])[::-1]
    return np.minimum(corrected, 1)


def tail_ranks(replicates: Floats, alternative: str, rng: np.random.Generator) -> Integers:
    """Return the rank of each of a result row's replicates from the nearest end that is tested. The most extreme has 1.

    Ties are broken at random, and an undefined replicate takes a random one's value. So a row with no events yet, whose
    replicates are all equal, counts as an independent chance to miss.

    Ranks put rows of any scale on one footing, so that bands and the max_t correction can see how often several are
    extreme in the same resample.
    """
    count, defined = len(replicates), np.isfinite(replicates)
    known = replicates[defined] if defined.any() else np.zeros(1)
    values = replicates.astype(float)
    values[~defined] = rng.choice(known, count - np.count_nonzero(defined))
    jitter = _JITTER * known.std() + _SIZE_ROUNDING * abs(known).max()
    if jitter == 0:  # the replicates are all zero, so noise of any size breaks their ties
        jitter = 1
    values += jitter * rng.random(count)
    from_below = np.empty(count, np.int32)
    from_below[np.argsort(values)] = np.arange(1, count + 1)
    from_above = count + 1 - from_below
    return {"less": from_below, "greater": from_above}.get(alternative, np.minimum(from_below, from_above))


def pointwise_level(rows: Iterable[Integers], level: float) -> float:
    """Return the level that each row's interval needs, if all are to cover at once with chance `level`.

    `rows` has each row's `tail_ranks`, and is read once. Take the rank that some row reaches in the share 1 − `level`
    of the resamples, and the number m of independent rows that would reach it as often. The answer is Šidák's
    level^(1/m), and never more than Bonferroni's.
    """
    remaining = iter(rows)
    if (first := next(remaining, None)) is None:
        return level
    least_ranks, count = first.copy(), 1
    for row in remaining:
        np.minimum(least_ranks, row, out=least_ranks)
        count += 1
    if count == 1:
        return level
    rank = int(np.quantile(least_ranks, 1 - level, method="lower"))
    sidak = level ** (1 / _independent_rows(least_ranks, first, rank))
    bonferroni = 1 - (1 - level) / count
    return min(float(sidak), bonferroni)


def step_down(p_values: Floats, rows: Sequence[Integers]) -> Floats:
    """Return p-values corrected by Romano and Wolf's (2005) step-down, on the scale of p (Westfall and Young, 1993).

    `rows` has each test's `tail_ranks`. A p-value is corrected for its own test and those with larger p-values. If they
    are worth m independent tests, it becomes Šidák's 1 − (1 − p)^m, kept between itself and Holm's value. None then
    falls below that of a smaller p-value.
    """
    order, corrected = np.argsort(p_values, kind="stable"), p_values.copy()
    least_ranks = None
    for tests, position in enumerate(order[::-1], 1):
        row, p = rows[position], float(p_values[position])
        least_ranks = row if least_ranks is None else np.minimum(least_ranks, row)
        if tests > 1 and p < 1:
            rank = max(round(p * int(row.max())), 1)  # which the share p of the row's own resamples reach
            sidak = -math.expm1(_independent_rows(least_ranks, row, rank) * math.log1p(-p)) if p else 0
            corrected[position] = max(min(sidak, tests * p), p)
    corrected[order] = np.maximum.accumulate(corrected[order])
    return np.minimum(corrected, 1)


def _independent_rows(least_ranks: Integers, one_row: Integers, rank: int) -> float:
    """Return how many independent rows would have one at this tail rank or beyond as often as the real rows do.

    `least_ranks` has each resample's most extreme rank over the rows, and `one_row` the ranks of any single row. The
    number m solves 1 − (the chance for some row) = (1 − the chance for one row)^m.
    """
    one_chance, some_chance = float(np.mean(one_row <= rank)), float(np.mean(least_ranks <= rank))
    return math.inf if some_chance == 1 else math.log1p(-some_chance) / math.log1p(-one_chance)


def leading_shares(scores: Floats, size: float) -> Floats:
    """Return the share of resamples in which each arm has the highest of scores[arm, resample].

    Only resamples in which every score is finite count, and arms that tie up to rounding split a resample. `size` is
    that of the values which the scores were worked out from, and so sets their rounding.

    This is each arm's `prob_best`.
    """
    known = scores[:, np.isfinite(scores).all(axis=0)]
    if not known.size:
        return np.full(len(scores), np.nan)
    rounding = _SPREAD_ROUNDING * np.median(np.ptp(known, axis=0)) + _SIZE_ROUNDING * size * len(known)
    leads = known >= known.max(axis=0) - rounding
    return np.where(leads, 1 / np.count_nonzero(leads, axis=0), 0).mean(axis=1)
