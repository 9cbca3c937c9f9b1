"""Finds rows that were sketched twice, among parts that have the same keys and different ids."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.cells.sketches.dates import is_date
from duckboot.cells.sketches.evidence import Match, Part, match
from duckboot.cells.sketches.header import DAMAGED, Header
from duckboot.request.errors import DuckbootError
from duckboot.support.arrays import Floats, spans

TWICE = (
    "were sketched and appended twice, as when a day is sketched again after late rows. Keep only the newer sketch. "
    "If two batches really are alike, sketch them with a [[by]] column that tells them apart, such as the day or the "
    "hour."
)
_CERTAIN = 20  # bits: one chance in a million, for all the comparisons together
_FEWEST = 3  # rows, from which a date whose parts are all identical is no accident
_PAIRS = 2_000  # compared in all, so that reading stays quick


@dataclass(frozen=True)
class _Key:
    values: tuple[tuple[str, str | None], ...]  # of the sketch's own by and variant columns
    group: str  # the group and arm that the reading puts it in

    @property
    def date(self) -> tuple[tuple[str, str | None], ...]:
        return tuple(each for each in self.values if is_date(*each))


def check(header: Header, about: list[dict[str, Any]], buckets: pa.StructArray) -> None:
    """`about` has a row for each part, and `buckets` the rows that belong to them, by `number`."""
    parts = _parts(header, buckets)
    batches: dict[_Key, list[Part]] = defaultdict(list)
    for each in (each for each in about if each["number"] in parts):
        batches[_Key(tuple(map(tuple, each["keys"])), each["reading"])].append(parts[each["number"]])
    pairs = _pairs(batches)
    needed = _CERTAIN + math.log2(max(len(pairs), 1))
    dates: dict[Any, dict[_Key, list[Match | None]]] = defaultdict(lambda: defaultdict(list))
    for key, small, large in pairs:
        found = match(small, large, bool(key.date))
        if found and found.bits >= needed:
            raise _refusal(key.values)
        dates[key.date][key].append(found)
    for date, matches in dates.items():
        if _repeated_whole(list(matches.values()), sum(batches[key][0].rows.sum() for key in matches), len(dates)):
            raise _refusal(date)


def _repeated_whole(matches: list[list[Match | None]], rows: float, dates: int) -> bool:
    """Small parts prove little alone. Those of one date add up, so long as none of them speaks against it."""
    found = [[each for each in own if each] for own in matches]
    if found != matches:
        return False
    if rows >= _FEWEST and all(each.identical for own in found for each in own):
        return True
    return sum(min(each.bits for each in own) for own in found) >= _CERTAIN + math.log2(dates)


def _refusal(values: tuple[tuple[str, str | None], ...]) -> DuckbootError:
    named = ", ".join(f"{name} = {value!r}" for name, value in values)
    return DuckbootError(f"The same rows{f' ({named})' if named else ''} {TWICE}")


def _pairs(batches: dict[_Key, list[Part]]) -> list[tuple[_Key, Part, Part]]:
    """Pairs of parts with one key, the smaller first. Those with the nearest totals are the likeliest, so they lead."""
    ordered = {key: sorted(parts, key=lambda part: part.sums[:, -1].sum()) for key, parts in batches.items()}
    nearest = (
        (key, one, other) if one.rows.sum() <= other.rows.sum() else (key, other, one)
        for distance in range(1, max(map(len, ordered.values()), default=0))
        for key, parts in ordered.items()
        for one, other in zip(parts, parts[distance:], strict=False)
    )
    return list(islice(nearest, _PAIRS))


def _parts(header: Header, buckets: pa.StructArray) -> dict[int, Part]:
    numbers, places = (buckets.field(name).to_numpy(zero_copy_only=False) for name in ("number", "bucket"))
    order = np.lexsort([places, numbers])
    stored = _matrix(buckets.field("sums"), max(header.sums.values()))[order]
    rows, sums = stored[:, header.sums["rows"] - 1], _plain_sums(header, stored)
    if not ((rows >= 1) & np.isfinite(rows)).all():
        raise DuckbootError(DAMAGED)
    ranks = None
    if header.ranks:
        ranks = _matrix(buckets.field("ranks"), max(header.ranks.values()))[order, header.ranks["rows"] - 1]
    found, sizes = np.unique(numbers, return_counts=True)
    places = places[order]
    return {
        number: Part(places[span], rows[span], None if ranks is None else ranks[span], sums[span])
        for number, span in zip(found.tolist(), spans(sizes.tolist()), strict=True)
    }


def _matrix(lists: pa.Array, width: int) -> Floats:
    if lists.null_count or (lists.value_lengths().to_numpy() != width).any():
        raise DuckbootError(DAMAGED)
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)


def _plain_sums(header: Header, stored: Floats) -> Floats:
    """The counts, and the sums of single variables. Centres are put back, since one late row moves them."""
    columns = {}
    for role, place in header.sums.items():
        if not re.fullmatch(r"(.*\.)?(rows|sum\(\d*\))", role):
            continue
        columns[place] = stored[:, place - 1]
        if "(" in role and (centre := header.sums.get(role.replace("sum", "centre"))):
            weight = header.sums[re.sub(r"\(.*", "()", role)]
            columns[place] = columns[place] + stored[:, centre - 1] * stored[:, weight - 1]
    return np.nan_to_num(np.column_stack([columns[place] for place in sorted(columns)]), posinf=0, neginf=0)
