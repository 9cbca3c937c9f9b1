"""The shape that `wide` gives: a row for each group, with every metric's estimate and bounds side by side."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from duckboot.notes import distinct_sentences
from duckboot.request.errors import UsageError
from duckboot.results.listing import plain
from duckboot.results.rows import Interval

ENDINGS = ("", "_low", "_high")
_TAIL = ("flags", "note")


@dataclass(frozen=True)
class WideRow:
    first: int  # the position of its first long row
    figures: list[float | None]  # for each metric in turn, the estimate and its bounds
    flags: list[str]
    note: str | None


class Record(SimpleNamespace):
    """A row of a wide result. Columns read as `row.share_low` or `row["share_low"]`."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def records(table: pa.Table) -> list[Any]:
    names, columns = table.column_names, [list(map(plain, column)) for column in table.columns]
    return [Record(**dict(zip(names, values, strict=True))) for values in zip(*columns, strict=True)]


def wide_columns(by: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """All the columns' names, in order. SQL takes no heed of case, so two that differ only in that are refused."""
    names = [f"by_{name}" if name.lower() in _TAIL else name for name in by]
    names += [*(metric + ending for metric in metrics for ending in ENDINGS), *_TAIL]
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise UsageError(f"[[wide]] would give two columns named {name!r}. Rename the metric with AS.")
        seen.add(name.lower())
    return names


def wide_rows(rows: Sequence[Interval], keys: Iterable[Hashable], metrics: Sequence[str]) -> list[WideRow]:
    """`keys` has a value for each long row. Rows with the same one are joined, in the order in which they come."""
    places: dict[Hashable, list[int]] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, []).append(place)
    found = []
    for own in places.values():
        named = {rows[place].metric: rows[place] for place in own}
        figures: list[float | None] = []
        for row in map(named.get, metrics):
            figures += [row.estimate, row.low, row.high] if row else [None] * len(ENDINGS)
        flags = list(dict.fromkeys(flag for row in named.values() for flag in row.flags))
        found.append(WideRow(own[0], figures, flags, _note(list(named.values()))))
    return found


def wide_table(labels: pa.Table, rows: Sequence[Interval], keys: Iterable[Hashable]) -> pa.Table:
    """`labels` has the `by` columns of each long row."""
    metrics = list(dict.fromkeys(row.metric for row in rows))
    names, joined = wide_columns(labels.column_names, metrics), wide_rows(rows, keys, metrics)
    firsts = pa.array([row.first for row in joined], pa.int64())
    columns = [column.take(firsts) for column in labels.columns]
    for place in range(len(ENDINGS) * len(metrics)):
        columns.append(pa.array([row.figures[place] for row in joined], pa.float64(), from_pandas=True))
    columns.append(pa.array([row.flags for row in joined], pa.list_(pa.field("l", pa.string()))))
    columns.append(pa.array([row.note for row in joined], pa.string()))
    return pa.table(columns, names)


def _note(rows: list[Interval]) -> str | None:
    """Each sentence once. One that is not about all the metrics follows the names of those that it is about."""
    metrics: dict[str, list[str]] = {}
    for row in rows:
        for sentence in distinct_sentences(row.notes):
            metrics.setdefault(sentence, []).append(row.metric)
    parts: dict[str, list[str]] = {"": []}
    for sentence, names in metrics.items():
        parts.setdefault("" if len(names) == len(rows) else f"On {', '.join(names)}: ", []).append(sentence)
    return " ".join(opening + " ".join(own) for opening, own in parts.items() if own) or None
