"""`wide`: every metric's estimate and bounds side by side."""

import pyarrow as pa
import pytest
from reports import remarks

import duckboot
from duckboot.request.errors import UsageError
from duckboot.results.rows import Interval
from duckboot.results.wide import wide_columns, wide_table


def long_row(metric, estimate, flags=(), notes=()):
    figures = {"estimate": estimate, "low": estimate - 1, "high": estimate + 1}
    return Interval(
        metric=metric, flags=list(flags), notes=remarks(*notes), level=0.95, resamples=99, seed=0, **figures
    )


def test_rows_join_by_their_keys_and_notes_name_their_metrics():
    rows = [long_row("a", 1, ["x"], ["Both.", "Only a."]), long_row("b", 2, ["y", "x"], ["Both."]), long_row("b", 3)]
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


SALES = """SELECT ['a', '=b', NULL][range % 3 + 1] AS level, range % 17 AS x, if(range % 3 > 0, range, NULL) AS y
    FROM range(90)"""
METRICS = ["avg(x) AS mean", 'avg(y) AS "y ""; --"', "quantile_cont(x, [0.5, 0.9]) AS q"]


@pytest.mark.parametrize("by", [None, "level"])
def test_python_and_sql_give_the_long_results_figures(con, by):
    wide, long = (duckboot.ci(SALES, METRICS, by=by, wide=each, resamples=999) for each in (True, False))
    assert len(wide) == (3 if by else 1)
    for place, row in enumerate(long):
        own = wide[place // 4]
        assert [own[row.metric + end] for end in ("", "_low", "_high")] == [row.estimate, row.low, row.high]
        assert set(row.flags) <= set(own.flags)
    assert wide.long.to_arrow() == long.to_arrow()
    assert wide.replicates().column_names == long.replicates().column_names
    call = 'FROM boot_ci(?, ?, "by" := ?, wide := true, resamples := 999)'
    assert con.sql(call, params=[SALES, METRICS, by]).to_arrow_table().to_pylist() == wide.to_arrow().to_pylist()
    if by:
        assert [row.level for row in wide] == ["=b", "a", None]
