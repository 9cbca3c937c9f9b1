"""`wide`: every metric's estimate and bounds side by side."""

import pyarrow as pa
import pytest

from duckboot.request.errors import UsageError
from duckboot.results.rows import Interval
from duckboot.results.wide import wide_columns, wide_table


def long_row(metric, estimate, flags=(), note=None):
    figures = {"estimate": estimate, "low": estimate - 1, "high": estimate + 1}
    return Interval(metric=metric, flags=list(flags), note=note, level=0.95, resamples=99, seed=0, **figures)


def test_rows_join_by_their_keys_and_notes_name_their_metrics():
    rows = [long_row("a", 1, ["x"], "Both. Only a."), long_row("b", 2, ["y", "x"], "Both."), long_row("b", 3)]
    table = wide_table(pa.table({"note": ["same"] * 3}), rows, [7, 7, 5])
    assert table.column_names == ["by_note", "a", "a_low", "a_high", "b", "b_low", "b_high", "flags", "note"]
    assert [list(row.values()) for row in table.to_pylist()] == [
        ["same", 1, 0, 2, 2, 1, 3, ["x", "y"], "Both. On a: Only a."],
        ["same", None, None, None, 3, 2, 4, [], None],
    ]


@pytest.mark.parametrize(("by", "metrics"), [([], ["x", "X_low"]), (["x"], ["x"]), ([], ["flags"])])
def test_names_that_clash_are_refused(by, metrics):
    with pytest.raises(UsageError, match="two columns named"):
        wide_columns(by, metrics)
