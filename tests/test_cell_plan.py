"""The choices in a cell plan, and the SQL that is printed from it."""

import duckdb
import pytest

from duckboot.cells.clauses import cte, statement
from duckboot.cells.dialects import Dialect
from duckboot.cells.plan import Pooling, cell_plan
from duckboot.cells.population import rows
from duckboot.cells.printing import Printer
from duckboot.metrics.plan import plan
from duckboot.request.spec import build
from duckboot.sources import Source


def planned(source, metric="avg(x)", **options):
    spec = build("ci", metric, options)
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


def test_another_dialect_changes_the_spelling_and_not_the_cells():
    class Standard(Dialect):
        def number(self, sql):
            return f"CAST({sql} AS DOUBLE PRECISION)"

        def key(self, sql):
            return f"CAST({sql} AS UBIGINT)"

        def bucket(self, key, buckets):
            return f"mod({key}, {buckets})"

    spec, source = build("ci", "avg(x)", {}), Source("(SELECT i AS x FROM range(120000) AS t(i))", rows=120_000)
    cells = cell_plan(spec, plan(spec), source, False)
    found = []
    for dialect in (Dialect(), Standard()):
        [(name, query)] = Printer(cells, dialect).cells().items()
        ctes = [*rows(spec, plan(spec), source, None, True, False), cte(name, query.sql)]
        found.append(duckdb.sql(statement(ctes, f"FROM {name} ORDER BY _key")).fetchall())
    assert "::" not in query.sql
    assert found[0] == found[1]
    assert len(found[0]) == cells.buckets
