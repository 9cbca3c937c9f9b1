"""Evidence that one part's rows are among another's, in bits: minus log2 of the chance that new rows would agree so.

The same units may return in every batch, so their presence is no evidence. Their values and counts of rows are.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

_ROUNDING = 1e-11  # of a column's largest value
# Two sketches of one date may differ by corrected rows too: this many buckets, for each that agrees unexpectedly.
_CORRECTED = 0.5
# Without a unit or a date, data with fewer values than this may agree because it is sorted or periodic.
_VARIED = 5
_GLANCE = 32  # buckets, which are enough to tell most parts apart


@dataclass(frozen=True)
class Part:
    buckets: Integers  # in order; without a unit, as they were before the part's id turned them
    rows: Floats
    ranks: Floats | None
    sums: Floats  # a row for each bucket, and a column for each count and plain sum

    @cached_property
    def slack(self) -> Floats:
        return _ROUNDING * abs(self.sums).max(axis=0)

    @cached_property
    def first(self) -> "Part":
        ranks = None if self.ranks is None else self.ranks[:_GLANCE]
        return Part(self.buckets[:_GLANCE], self.rows[:_GLANCE], ranks, self.sums[:_GLANCE])

    @cached_property
    def singles(self) -> tuple[Floats, float]:
        """The values that one lone row has and no other, and the chance that a new row repeats a value."""
        values, counts = np.unique(_codes(self.sums[self.rows == 1]), return_counts=True)
        return values[counts == 1], (counts[counts > 1].sum() + 1) / (counts.sum() + 1)


@dataclass(frozen=True)
class Match:
    bits: float
    identical: bool = False  # whether the same units have the same sums


def match(small: Part, large: Part, dated: bool) -> Match | None:
    """None if the sums show that `large` does not hold the rows of `small`. `dated` parts are of one date."""
    found = _by_bucket(small, large, dated)
    if small.ranks is not None:
        return found
    # Without a unit a row's bucket follows from its position, which a reload or a late row may change.
    bits = max(_by_totals(small, large), _by_lone_rows(small, large), found.bits if found else 0)
    return Match(bits) if found or bits else None


def _by_bucket(small: Part, large: Part, dated: bool) -> Match | None:
    """Each bucket must have gained rows, or else be unchanged."""
    if not dated and len(small.buckets) > _GLANCE and not _by_bucket(small.first, large, dated):
        return None
    at = np.minimum(np.searchsorted(large.buckets, small.buckets), len(large.buckets) - 1)
    gained = large.rows[at] - small.rows
    lower = np.zeros(len(at)) if small.ranks is None or large.ranks is None else small.ranks - large.ranks[at]
    held = (large.buckets[at] == small.buckets) & (lower >= 0)
    same = held & (gained == 0) & (lower == 0) & (abs(large.sums[at] - small.sums) <= small.slack).all(axis=1)
    agreeing, faults = int(same.sum()), int((~same & ~(held & (gained > 0))).sum())
    allowed = _CORRECTED * dated
    if faults > allowed * agreeing:
        return None
    _, counts = np.unique(_codes(small.sums[same] / small.rows[same, None]), return_counts=True)
    if faults > allowed * (agreeing - counts.max(initial=0)):
        return None
    bits = float(counts @ np.log2(agreeing / counts)) - math.log2(math.comb(agreeing + faults, faults))
    if small.ranks is None:
        return Match(bits if dated or len(counts) >= _VARIED else 0)
    if dated and not faults:
        bits = max(bits, _by_counts(small.rows, large.rows[at], small.rows.sum() / large.rows.sum()))
    return Match(bits, agreeing == len(large.buckets) == len(small.buckets))


def _by_counts(few: Floats, many: Floats, ratio: float) -> float:
    """No bucket lost a row. Had each unit's rows fallen at random into two separate batches, some would have."""
    # Units that report on a schedule vary less than rows that arrive at random, and never lose a row either.
    if ratio >= 1 or ((few - ratio * many) ** 2).sum() < 0.7 * ratio * (1 - ratio) * many.sum():
        return 0
    both = (few + many).astype(int)
    return float(-np.log2(bdtr(both // 2, both, ratio / (1 + ratio))).sum())


def _by_totals(one: Part, other: Part) -> float:
    """Totals that are the same to the last step of the values, where chance moves them by many steps."""
    size = one.rows.sum()
    gaps = abs(one.sums.sum(axis=0) - other.sums.sum(axis=0))
    if size != other.rows.sum() or (gaps > one.slack * math.sqrt(size)).any():
        return 0
    bits = 0.0
    for column, slack in zip(one.sums.T, one.slack, strict=True):
        steps = np.diff(np.sort(column))
        if len(steps := steps[steps > slack]) >= _VARIED:
            spread = np.linalg.norm(column - one.rows * column.sum() / size)
            bits = max(bits, math.log2(1 + spread / steps.min()))
    return bits


def _by_lone_rows(small: Part, large: Part) -> float:
    """Most of the values that are unique in one part are in the other too. By chance, at most 1 / e would be."""
    values, repeats = small.singles
    if len(values) < _VARIED:
        return 0
    shared = len(np.intersect1d(values, large.singles[0], assume_unique=True))
    if 2 * shared <= len(values):
        return 0
    return max(-shared * math.log2(min(repeats, 1 / math.e)) - math.log2(math.comb(len(values), shared)), 0)


def _codes(values: Floats) -> Floats:
    """One number for each row of values, which is the same for rows that differ only by rounding."""
    fractions, exponents = np.frexp(values)
    rounded = np.ldexp(np.round(fractions * 2**36), exponents)
    return (rounded * np.sqrt(np.arange(values.shape[1]) + np.pi)).sum(axis=1)
