"""Intervals and tests that hold together, and the arm that leads, from joint replicates.

The replicates tell only how far the rows move as one. Each is replaced by its rank within its row (Beran, 1988), so
rows of any scale and shape count alike, and each row's bounds and p-value still come from the method that suits it.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from duckboot.support.arrays import Floats, Integers

_JITTER = 1e-4  # of a row's spread: more than rounding, and less than the gaps between its outermost replicates


def tail_ranks(replicates: Floats, alternative: str, rng: np.random.Generator) -> Integers:
    """Of one row, each resample's rank from the nearest end that is bounded or tested. The most extreme has 1.

    Ties and undefined resamples fall at random. A row with no events yet then counts as a chance of its own to miss.
    """
    count, defined = len(replicates), np.isfinite(replicates)
    known = replicates[defined] if defined.any() else np.zeros(1)
    values = replicates.astype(float)
    values[~defined] = rng.choice(known, count - np.count_nonzero(defined))
    jitter = _JITTER * known.std() + 1e-12 * abs(known).max()
    values += (jitter or 1) * rng.random(count)
    from_below = np.empty(count, np.int32)
    from_below[np.argsort(values)] = np.arange(1, count + 1)
    from_above = count + 1 - from_below
    return {"less": from_below, "greater": from_above}.get(alternative, np.minimum(from_below, from_above))


def pointwise_level(rows: Iterable[Integers], level: float) -> float:
    """The level that each row's interval needs, if all are to cover at once with chance `level`.

    `rows` has each one's `tail_ranks`, and is read once. The result lies between `level` and Bonferroni's.
    """
    each = iter(rows)
    if (first := next(each, None)) is None:
        return level
    least, count = first.copy(), 1
    for row in each:
        np.minimum(least, row, out=least)
        count += 1
    if count == 1:
        return level
    depth = int(np.quantile(least, 1 - level, method="lower"))
    sidak = level ** (1 / _independent_rows(least, first, depth))
    return min(float(sidak), 1 - (1 - level) / count)


def step_down(p_values: Floats, rows: Sequence[Integers]) -> Floats:
    """Romano and Wolf's (2005) step-down, on the scale of p-values as in Westfall and Young (1993).

    `rows` has each test's `tail_ranks`. A corrected value lies between the row's own and Holm's.
    """
    order, adjusted = np.argsort(p_values, kind="stable"), p_values.copy()
    least = None
    for count, place in enumerate(order[::-1], 1):
        row, p = rows[place], float(p_values[place])
        least = row if least is None else np.minimum(least, row)
        if count > 1 and p < 1:
            depth = max(round(p * int(row.max())), 1)
            sidak = -math.expm1(_independent_rows(least, row, depth) * math.log1p(-p)) if p else 0
            adjusted[place] = max(min(sidak, count * p), p)
    adjusted[order] = np.maximum.accumulate(adjusted[order])
    return np.minimum(adjusted, 1)


def _independent_rows(least: Integers, one: Integers, depth: int) -> float:
    """How many independent rows would reach this depth as often as some row does. `one` is any single row's depths."""
    alone, some = float(np.mean(one <= depth)), float(np.mean(least <= depth))
    return math.inf if some == 1 else math.log1p(-some) / math.log1p(-alone)


def leading_shares(scores: Floats, size: float) -> Floats:
    """How often each of scores[arm, resample] is the highest, where all are defined. Tied arms split a resample.

    `size` is that of the values which the scores were worked out from, and so sets their rounding.
    """
    known = scores[:, np.isfinite(scores).all(axis=0)]
    if not known.size:
        return np.full(len(scores), np.nan)
    rounding = 1e-6 * np.median(np.ptp(known, axis=0)) + 1e-12 * size * len(known)
    leading = known >= known.max(axis=0) - rounding
    return (leading / leading.sum(axis=0)).mean(axis=1)


# What is decided over all rows at once: corrected p-values, verdicts and the sample-ratio check.


def correct_p_values(p_values: Floats, correction: str) -> Floats:
    """Holm (1979), or Benjamini and Hochberg (1995)."""
    order, count = np.argsort(p_values, kind="stable"), len(p_values)
    ranks, adjusted = np.arange(count), p_values.copy()
    if correction == "holm":
        adjusted[order] = np.maximum.accumulate(p_values[order] * (count - ranks))
    elif correction == "bh":
        adjusted[order] = np.minimum.accumulate((p_values[order] * count / (ranks + 1))[::-1])[::-1]
    return np.minimum(adjusted, 1)
