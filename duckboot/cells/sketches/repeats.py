"""Finds rows that were sketched and appended twice, which would otherwise count double.

A part is one group's arm within one batch. Two parts with the same keys are compared bucket by bucket. The evidence
that one part's rows are among the other's is given in bits: minus log2 of the chance that new rows would agree so well.
The same units may return in every batch, so their presence is no evidence. Their values and counts of rows are.

The measures of evidence are our own, and each function says how its measure is derived.
"""

import math
import re
from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import bdtr

from duckboot.cells.sketches.contents import DAMAGED, Header
from duckboot.request.errors import DuckbootError
from duckboot.support.arrays import Floats, Integers, spans
from duckboot.support.caching import cached_property
from duckboot.support.records import record

APPENDED_TWICE = (
    "were sketched and appended twice, as when a day is sketched again after late rows. Keep only the newer sketch. "
    "If two batches really are alike, sketch them with a [[by]] column that tells them apart, such as the day or the "
    "hour."
)
_CERTAIN_BITS = 20  # one chance in a million, for all the comparisons together
_FEWEST_IDENTICAL_ROWS = 3  # from this many rows, a date whose parts are all identical is no accident
_MOST_PAIRS = 2_000  # pairs of parts that are compared in all, so that reading stays quick
_GLANCE_BUCKETS = 32  # enough to tell most parts apart
_SUM_TOLERANCE = 1e-11  # the rounding error allowed in a sum, as a share of its column's largest value
_SIGNIFICANT_BITS = 36  # values that agree to this many binary digits count as the same value
# Two sketches of one date may differ by corrected rows too: this many buckets, for each that agrees unexpectedly.
_CORRECTED_SHARE = 0.5
# Without a unit or a date, data with fewer distinct values than this may agree because it is sorted or periodic.
_FEWEST_VALUES = 5
# Units that report on a schedule vary less than rows that arrive at random, and never lose a row either. So counts
# of rows are evidence only if they vary by at least this share of the binomial variance.
_LEAST_VARIANCE_SHARE = 0.7

_DATE_NAME = re.compile(r"(?:.*[\W_])?(?:day|date|dt|ds)", re.I)
_DATE_TEXT = re.compile(r"\d{4}-W?\d\d(?:-\d\d(?:[ T].*)?)?|(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d")

_Labels = tuple[tuple[str, str | None], ...]  # columns' names, each with its value as text


def is_date(column: str, text: str | None) -> bool:
    """Return whether a sketch's key says when its rows happened, judging by the column's name or a value's text."""
    return bool(_DATE_NAME.fullmatch(column) or _DATE_TEXT.fullmatch(text or ""))


@record
class _PartKey:
    """What two parts must share before one can be suspected of repeating the other."""

    labels: _Labels  # the sketch's own by and variant columns
    group: str  # the group and arm that the request puts the part in

    @property
    def date(self) -> _Labels:
        return tuple(label for label in self.labels if is_date(*label))


@record
class _SketchPart:
    """The stored numbers of one part, with an entry for each of its buckets."""

    buckets: Integers  # in order; without a unit, as they were before the part's id was added to them
    rows: Floats
    ranks: Floats | None  # each bucket's least rank; None if the sketch has no unit
    sums: Floats  # [bucket, count or plain sum]

    @cached_property
    def tolerances(self) -> Floats:
        """The difference in each column of sums that rounding alone could cause."""
        return _SUM_TOLERANCE * abs(self.sums).max(axis=0)

    @cached_property
    def first_buckets(self) -> "_SketchPart":
        head = slice(_GLANCE_BUCKETS)
        ranks = None if self.ranks is None else self.ranks[head]
        return _SketchPart(self.buckets[head], self.rows[head], ranks, self.sums[head])

    @cached_property
    def unique_values(self) -> tuple[Floats, float]:
        """The values that occur once among the buckets of one row, and the chance that a new row repeats a value."""
        values, counts = np.unique(_fingerprints(self.sums[self.rows == 1]), return_counts=True)
        return values[counts == 1], (counts[counts > 1].sum() + 1) / (counts.sum() + 1)


@record
class _Evidence:
    """How strongly two parts' agreement suggests that one holds the other's rows."""

    bits: float
    identical: bool = False  # true if the same units have the same sums


def check_no_repeats(header: Header, descriptions: list[dict[str, Any]], buckets: pa.StructArray) -> None:
    """Raise an error if some parts agree so well that they must have been made from the same rows.

    A part is the sketch of one group's arm in one batch, and a repeated one would count its rows twice. `descriptions`
    has each part's `number`, `keys` and `reading` (its group and arm in the request). `buckets` has the parts' stored
    rows, each with its part's `number`.
    """
    parts = _read_parts(header, buckets)
    parts_by_key: dict[_PartKey, list[_SketchPart]] = defaultdict(list)
    for described in descriptions:
        if described["number"] in parts:
            key = _PartKey(tuple(map(tuple, described["keys"])), described["reading"])
            parts_by_key[key].append(parts[described["number"]])

    pairs = _likeliest_pairs(parts_by_key)
    needed_bits = _CERTAIN_BITS + math.log2(max(len(pairs), 1))  # Bonferroni's correction
    by_date: dict[_Labels, dict[_PartKey, list[_Evidence | None]]] = defaultdict(lambda: defaultdict(list))
    for key, small, large in pairs:
        evidence = _compare_parts(small, large, bool(key.date))
        if evidence and evidence.bits >= needed_bits:
            raise _repeat_error(key.labels)
        by_date[key.date][key].append(evidence)

    for date, by_key in by_date.items():
        rows = sum(parts_by_key[key][0].rows.sum() for key in by_key)
        if _is_date_repeated(list(by_key.values()), rows, len(by_date)):
            raise _repeat_error(date)


def _is_date_repeated(comparisons: list[list[_Evidence | None]], rows: float, date_count: int) -> bool:
    """Return whether all the comparisons for one date together show that its rows were sketched twice.

    A single group's sketch may be too small to prove that. `comparisons` has, for each group and arm of the date, the
    evidence from each pair of its sketches, and a None rules a repeat out. `rows` is the date's number of rows.
    `date_count` is the number of dates examined, which raises the evidence needed.
    """
    agreeing = [[evidence for evidence in of_key if evidence] for of_key in comparisons]
    if agreeing != comparisons:  # some pair gave None
        return False
    if rows >= _FEWEST_IDENTICAL_ROWS and all(evidence.identical for of_key in agreeing for evidence in of_key):
        return True
    bits = sum(min(evidence.bits for evidence in of_key) for of_key in agreeing)
    return bits >= _CERTAIN_BITS + math.log2(date_count)


def _repeat_error(labels: _Labels) -> DuckbootError:
    named = ", ".join(f"{name} = {value!r}" for name, value in labels)
    subject = f"The same rows ({named})" if named else "The same rows"
    return DuckbootError(f"{subject} {APPENDED_TWICE}")


def _likeliest_pairs(
    parts_by_key: dict[_PartKey, list[_SketchPart]],
) -> list[tuple[_PartKey, _SketchPart, _SketchPart]]:
    """Return a limited number of pairs of parts that share a key, each with the part of fewer rows first.

    A part is the sketch of one group's arm in one batch. Each pair is then tested for holding the same rows, and
    testing every pair could be slow. Parts with the nearest totals are the likeliest to be repeats, so they come first.
    """
    by_total = {key: sorted(parts, key=lambda part: part.sums[:, -1].sum()) for key, parts in parts_by_key.items()}
    nearest_first = (
        (key, one, other) if one.rows.sum() <= other.rows.sum() else (key, other, one)
        for distance in range(1, max(map(len, by_total.values()), default=0))
        for key, parts in by_total.items()
        for one, other in zip(parts, parts[distance:], strict=False)
    )
    return list(islice(nearest_first, _MOST_PAIRS))


# The evidence from one pair of parts


def _compare_parts(small: _SketchPart, large: _SketchPart, same_date: bool) -> _Evidence | None:
    """Return the evidence that `large` holds the rows of `small`, or None if their sums show that it does not.

    Each is the sketch of one group's arm in one batch. `same_date` is True if their keys hold a date, and a few rows
    may then have been corrected between the two.
    """
    by_bucket = _compare_buckets(small, large, same_date)
    if small.ranks is not None:
        return by_bucket
    # Without a unit a row's bucket follows from its position, which a reload or a late row may change.
    bits = max(_bits_from_totals(small, large), _bits_from_values(small, large), by_bucket.bits if by_bucket else 0)
    return _Evidence(bits) if by_bucket or bits else None


def _compare_buckets(small: _SketchPart, large: _SketchPart, same_date: bool) -> _Evidence | None:
    """Return the evidence from unchanged buckets that `large` holds the rows of `small`, or None if it cannot.

    If it does, each bucket has gained rows or is unchanged. With `same_date`, a few may differ because rows were
    corrected. The evidence is in bits: minus log2 of the chance that new rows would agree so well. It is the entropy of
    the unchanged buckets' means, so that common values count for little, less the bits that it takes to say which
    buckets were corrected.
    """
    is_worth_a_glance = not same_date and len(small.buckets) > _GLANCE_BUCKETS
    if is_worth_a_glance and not _compare_buckets(small.first_buckets, large, same_date):
        return None
    in_large = np.minimum(np.searchsorted(large.buckets, small.buckets), len(large.buckets) - 1)
    rows_gained = large.rows[in_large] - small.rows
    if small.ranks is None or large.ranks is None:
        rank_drop = np.zeros(len(in_large))
    else:
        rank_drop = small.ranks - large.ranks[in_large]  # more units can only lower a bucket's least rank
    is_held = (large.buckets[in_large] == small.buckets) & (rank_drop >= 0)
    has_same_sums = (abs(large.sums[in_large] - small.sums) <= small.tolerances).all(axis=1)
    is_unchanged = is_held & (rows_gained == 0) & (rank_drop == 0) & has_same_sums
    has_grown = is_held & (rows_gained > 0)
    unchanged, conflicting = int(is_unchanged.sum()), int((~is_unchanged & ~has_grown).sum())

    allowed_share = _CORRECTED_SHARE if same_date else 0.0
    if conflicting > allowed_share * unchanged:
        return None
    means = small.sums[is_unchanged] / small.rows[is_unchanged, None]
    _, counts = np.unique(_fingerprints(means), return_counts=True)
    if conflicting > allowed_share * (unchanged - counts.max(initial=0)):
        return None

    bits = float(counts @ np.log2(unchanged / counts)) - math.log2(math.comb(unchanged + conflicting, conflicting))
    if small.ranks is None:
        return _Evidence(bits if same_date or len(counts) >= _FEWEST_VALUES else 0)
    if same_date and not conflicting:
        bits = max(bits, _bits_from_counts(small.rows, large.rows[in_large], small.rows.sum() / large.rows.sum()))
    return _Evidence(bits, identical=unchanged == len(large.buckets) == len(small.buckets))


def _bits_from_counts(small_rows: Floats, large_rows: Floats, ratio: float) -> float:
    """Return the evidence of a repeat from the fact that no bucket has fewer rows in the larger of two parts.

    Had each unit's rows fallen at random into two separate batches, whose sizes are in this `ratio`, the smaller one's
    count in a bucket would be binomial, and would now and then be the higher. The evidence is minus log2 of the chance
    that this never happens. It is 0 if the counts vary too little to be random.
    """
    squared_gaps = ((small_rows - ratio * large_rows) ** 2).sum()
    if ratio >= 1 or squared_gaps < _LEAST_VARIANCE_SHARE * ratio * (1 - ratio) * large_rows.sum():
        return 0
    both = (small_rows + large_rows).astype(int)
    return float(-np.log2(bdtr(both // 2, both, ratio / (1 + ratio))).sum())


def _bits_from_totals(one: _SketchPart, other: _SketchPart) -> float:
    """Return the evidence of a repeat from two parts' having the same totals, or 0 if their totals differ.

    Chance moves a total by about its standard deviation. Counted in the smallest step between the values, that is the
    number of other totals that new rows might have had. The evidence is its log2, in bits. Each part is the sketch of
    one group's arm in one batch.
    """
    rows = one.rows.sum()
    gaps = abs(one.sums.sum(axis=0) - other.sums.sum(axis=0))
    if rows != other.rows.sum() or (gaps > one.tolerances * math.sqrt(rows)).any():
        return 0
    bits = 0.0
    for column, tolerance in zip(one.sums.T, one.tolerances, strict=True):
        steps = np.diff(np.sort(column))
        steps = steps[steps > tolerance]
        if len(steps) >= _FEWEST_VALUES:
            deviation = np.linalg.norm(column - one.rows * column.sum() / rows)
            bits = max(bits, math.log2(1 + deviation / steps.min()))
    return bits


def _bits_from_values(small: _SketchPart, large: _SketchPart) -> float:
    """Return the evidence of a repeat from most of one part's unique values being unique in the other part too.

    A value that new rows have exactly once is a Poisson event, so its chance is at most 1 / e. The evidence is minus
    log2 of the chance of so many matches. It is 0 if the values are few, or if no more than half match.
    """
    values, repeat_chance = small.unique_values
    if len(values) < _FEWEST_VALUES:
        return 0
    shared = len(np.intersect1d(values, large.unique_values[0], assume_unique=True))
    if 2 * shared <= len(values):
        return 0
    return max(-shared * math.log2(min(repeat_chance, 1 / math.e)) - math.log2(math.comb(len(values), shared)), 0)


def _fingerprints(values: Floats) -> Floats:
    """Return one number for each row of values, which is the same for rows that differ only by rounding.

    np.unique can then count equal rows. The columns are weighted by unrelated irrational numbers, so that different
    rows seldom have the same sum.
    """
    fractions, exponents = np.frexp(values)
    rounded = np.ldexp(np.round(fractions * 2**_SIGNIFICANT_BITS), exponents)
    return (rounded * np.sqrt(np.arange(values.shape[1]) + np.pi)).sum(axis=1)


# From stored rows to parts


def _read_parts(header: Header, buckets: pa.StructArray) -> dict[int, _SketchPart]:
    """Return the parts that these stored rows of sketches make up, by number. Raise an error if any is damaged.

    A part is the sketch of one group's arm in one batch. Here it becomes arrays in order of bucket, to be compared with
    other parts for repeated rows.
    """
    part_numbers = buckets.field("number").to_numpy(zero_copy_only=False)
    bucket_numbers = buckets.field("bucket").to_numpy(zero_copy_only=False)
    order = np.lexsort([bucket_numbers, part_numbers])
    bucket_numbers = bucket_numbers[order]
    stored = _as_matrix(buckets.field("sums"), max(header.sums.values()))[order]
    rows, sums = stored[:, header.sums["rows"] - 1], _plain_sums(header, stored)
    if not ((rows >= 1) & np.isfinite(rows)).all():
        raise DuckbootError(DAMAGED)
    ranks = None
    if header.ranks:
        ranks = _as_matrix(buckets.field("ranks"), max(header.ranks.values()))[order, header.ranks["rows"] - 1]
    numbers, sizes = np.unique(part_numbers, return_counts=True)
    return {
        number: _SketchPart(bucket_numbers[span], rows[span], None if ranks is None else ranks[span], sums[span])
        for number, span in zip(numbers.tolist(), spans(sizes.tolist()), strict=True)
    }


def _as_matrix(lists: pa.Array, width: int) -> Floats:
    if lists.null_count or (lists.value_lengths().to_numpy() != width).any():
        raise DuckbootError(DAMAGED)
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)


def _plain_sums(header: Header, stored: Floats) -> Floats:
    """Return a sketch's counts and its sums of single variables, as [bucket, column], for comparing parts.

    A sum that is stored about a centre has the centre added back, since one late row moves that in every bucket.
    """
    columns = {}
    for role, place in header.sums.items():
        if not re.fullmatch(r"(.*\.)?(rows|sum\(\d*\))", role):
            continue
        columns[place] = stored[:, place - 1]
        if "(" in role and (centre := header.sums.get(role.replace("sum", "centre"))):
            weight = header.sums[re.sub(r"\(.*", "()", role)]
            columns[place] = columns[place] + stored[:, centre - 1] * stored[:, weight - 1]
    return np.nan_to_num(np.column_stack([columns[place] for place in sorted(columns)]), posinf=0, neginf=0)
