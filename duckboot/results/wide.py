"""The shape that `wide` gives: a row for each group, with every metric's estimate and bounds side by side."""

from collections.abc import Hashable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from duckboot.notes import distinct_sentences
from duckboot.request.errors import UsageError
from duckboot.results.listing import python_value
from duckboot.results.rows import Interval
from duckboot.support.records import record

ENDINGS = ("", "_low", "_high")
_TAIL = ("flags", "note")


@record
class WideRow:
    """A wide row joins one group's long rows, of which there is one for each metric."""

    first: int  # the position of its first long row
    figures: list[float | None]  # for each metric in turn, the estimate and its bounds
    flags: list[str]
    note: str | None


class Record(SimpleNamespace):
    """A record is a row of a wide result in Python. Columns read as `row.share_low` or `row["share_low"]`."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def records(table: pa.Table) -> list[Any]:
    """Return a `Record` for each row of a wide table."""
    names, columns = table.column_names, [list(map(python_value, column)) for column in table.columns]
    return [Record(**dict(zip(names, values, strict=True))) for values in zip(*columns, strict=True)]


def wide_columns(by: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """Return all the columns' names, in order. SQL ignores case, so two that differ only in that are refused."""
    names = [f"by_{name}" if name.lower() in _TAIL else name for name in by]
    names += [*(metric + ending for metric in metrics for ending in ENDINGS), *_TAIL]
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise UsageError(f"[[wide]] would give two columns named {name!r}. Rename the metric with AS.")
        seen.add(name.lower())
    return names


def wide_rows(rows: Sequence[Interval], keys: Iterable[Hashable], metrics: Sequence[str]) -> list[WideRow]:
    """Return a wide row for each group, in the order in which the groups first come.

    `keys` names each long row's group. A metric that a group lacks gets NULL figures.
    """
    positions_by_group: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        positions_by_group.setdefault(key, []).append(position)
    joined = []
    for positions in positions_by_group.values():
        by_metric = {rows[position].metric: rows[position] for position in positions}
        figures: list[float | None] = []
        for row in map(by_metric.get, metrics):
            figures += [row.estimate, row.low, row.high] if row else [None] * len(ENDINGS)
        flags = list(dict.fromkeys(flag for row in by_metric.values() for flag in row.flags))
        joined.append(WideRow(positions[0], figures, flags, _joined_note(list(by_metric.values()))))
    return joined


def wide_table(labels: pa.Table, rows: Sequence[Interval], keys: Iterable[Hashable]) -> pa.Table:
    """Return long rows as a wide table. `labels` has each long row's `by` columns, and `keys` names its group."""
    metrics = list(dict.fromkeys(row.metric for row in rows))
    names, joined = wide_columns(labels.column_names, metrics), wide_rows(rows, keys, metrics)
    firsts = pa.array([row.first for row in joined], pa.int64())
    columns = [column.take(firsts) for column in labels.columns]
    for position in range(len(ENDINGS) * len(metrics)):
        columns.append(pa.array([row.figures[position] for row in joined], pa.float64(), from_pandas=True))
    columns.append(pa.array([row.flags for row in joined], pa.list_(pa.field("l", pa.string()))))
    columns.append(pa.array([row.note for row in joined], pa.string()))
    return pa.table(columns, names)


def _joined_note(rows: list[Interval]) -> str | None:
    """Return one note for a group's long rows, with each sentence once.

    Sentences about all the metrics come first. Any other follows the names of the metrics that it is about.
    """
    metrics_by_sentence: dict[str, list[str]] = {}
    for row in rows:
        for sentence in distinct_sentences(row.notes):
            metrics_by_sentence.setdefault(sentence, []).append(row.metric)
    by_opening: dict[str, list[str]] = {"": []}
    for sentence, metrics in metrics_by_sentence.items():
        opening = "" if len(metrics) == len(rows) else f"On {', '.join(metrics)}: "
        by_opening.setdefault(opening, []).append(sentence)
    return " ".join(opening + " ".join(sentences) for opening, sentences in by_opening.items() if sentences) or None
