"""The choices in a cell plan, and the SQL that is printed from it."""

import duckdb
import pytest

from duckboot import DuckbootError, ci
from duckboot.cells.plan import Pooling, cell_plan
from duckboot.engine.preparation import count_rows
from duckboot.engine.statement import Statement
from duckboot.metrics.plan import plan
from duckboot.request.spec import build_spec
from duckboot.request.tuning import Tuning
from duckboot.sources import Source


def planned(source, metric="avg(x)", **options):
    spec = build_spec("ci", metric, options)
    return cell_plan(spec, plan(spec), source, False)


@pytest.mark.parametrize(
    ("known", "options", "pooling"),
    [
        (100_000, {}, Pooling.NONE),
        (100_001, {}, Pooling.ALL),
        (100_001, {"by": "g"}, Pooling.LARGE),
        (100_001, {"unit": "u"}, Pooling.LARGE),
        (100_001, {"exact": True}, Pooling.NONE),
        (None, {}, Pooling.LARGE),
    ],
)
def test_pooling_follows_what_is_known_of_the_size(known, options, pooling):
    assert planned(Source("t", rows=known), **options).pooling is pooling


def test_rows_are_kept_only_if_a_costly_source_is_read_again():
    assert planned(Source("t", rescan=False), by="g").keeps_rows
    assert not planned(Source("t", rescan=False), unit="u").keeps_rows
    assert not planned(Source("t", rows=10**6), by="g").keeps_rows


@pytest.mark.parametrize(("options", "cure"), [({"time": "i"}, "leave out time"), ({"strata": "i"}, "coarser strata")])
def test_too_many_cells_are_refused_before_they_are_made(options, cure):
    """The statement refuses even where no run reads it."""
    spec = build_spec("ci", "avg(i)", options | {"tuning": Tuning(memory_floor=0, cell_bytes=20_000)})
    statement = Statement(spec, Source("(FROM range(100000) AS t(i))"))
    connection = duckdb.connect(config={"memory_limit": "1GB"})
    refusal = rf"A group of \d\d,\d+ or more units, .* 1,000 MB\. .*{cure}"
    with pytest.raises(duckdb.Error, match=refusal):
        connection.execute(statement.cells_sql()).fetchall()
    with pytest.raises(DuckbootError, match=refusal):
        ci("FROM range(100000) AS t(i)", "avg(i)", connection=connection, tuning=spec.tuning, **options)


def test_a_tables_rows_are_counted_and_a_views_are_not():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE t AS FROM range(9) AS r(x); CREATE VIEW v AS FROM t")

    def found(name):
        source = count_rows(connection, Statement(build_spec("ci", "median(x)", {}), Source(name))) or Source(name)
        return source.rows, source.position

    assert (found("t"), found("v")) == ((9, "rowid"), (None, None))
    connection.execute("DELETE FROM t WHERE x = 3")
    assert found("t") == (8, None)
