"""Two logs, as files that were saved apart, are joined alike in every interface."""

from pathlib import Path

import duckdb
import pytest

import duckboot
from duckboot import DuckbootError

DESIGN = {"assignments": "seen.csv", "unit": "user_id", "variant": "arm"}
TIMES = {"exposed_at": "seen_at", "event_time": "ordered_at"}
CONVERSION = "avg(count(*) > 0)"


@pytest.fixture(autouse=True)
def exposures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{i},{'control' if i % 2 else 'new'},2026-10-20 10:00:00\n" for i in range(200))
    Path("seen.csv").write_text("user_id,arm,seen_at\n" + rows)


def write_orders(ids, times=("2026-10-20 11:00:00",), header="user_id"):
    rows = "".join(f"{each},{times[i // 2 % len(times)]}\n" for i, each in enumerate(ids))
    Path("orders.csv").write_text(f"{header},ordered_at\n{rows}")


def in_sql(con, source="orders.csv", before="", **options):
    given = ", ".join(f"{name} := '{value}'" for name, value in options.items())
    call = f"boot_compare('{source}', '{CONVERSION}', resamples := 200, {given})"
    return con.sql(f"{before} SELECT control_estimate, difference_low FROM {call}").fetchall()[0]


def in_python(con, source="orders.csv", **options):
    [row] = duckboot.compare(source, CONVERSION, connection=con, resamples=200, **options)
    return row.control_estimate, row.difference_low


@pytest.mark.parametrize("times", [{}, TIMES], ids=["a list", "a log"])
@pytest.mark.parametrize("read", [in_python, in_sql])
def test_a_word_among_the_events_ids_is_no_unit(con, read, times):
    write_orders(range(80))
    clean = read(con, **DESIGN, **times)
    write_orders([*range(80), "guest", "guest"])
    assert read(con, **DESIGN, **times) == clean and clean[0] == 0.4


def test_a_word_still_matches_a_cte_that_has_a_tables_name(con):
    write_orders(f"u{i}" for i in range(80))
    con.execute("CREATE TABLE seen AS FROM 'seen.csv'")
    renamed = "WITH seen AS (SELECT * REPLACE ('u' || user_id AS user_id) FROM 'seen.csv')"
    assert in_sql(con, before=renamed, **DESIGN | {"assignments": "seen"})[0] == 0.4


@pytest.mark.parametrize("times", [{}, TIMES], ids=["a list", "a log"])
def test_a_word_among_the_assignments_ids_names_its_cure(con, times):
    write_orders(range(80))
    Path("seen.csv").write_text(Path("seen.csv").read_text() + "tester,new,2026-10-20 10:00:00\n")
    with pytest.raises(DuckbootError, match="holds 'tester'.*casts it to VARCHAR"):
        in_python(con, **DESIGN, **times)
    cured = "SELECT * REPLACE (user_id::VARCHAR AS user_id) FROM 'orders.csv'"
    assert in_python(con, cured, **DESIGN, **times)[0] == 0.4


@pytest.mark.parametrize(("unit", "lacking"), [("user_id", "events"), ("customer", "assignments")])
def test_a_unit_that_one_table_lacks_names_that_table(con, unit, lacking):
    write_orders(range(80), header="customer")
    with pytest.raises(DuckbootError, match=f"the {lacking} have .* one name in both"):
        in_python(con, **DESIGN | {"unit": unit})


@pytest.mark.parametrize("read", [in_python, in_sql])
def test_a_bare_time_among_zoned_ones_is_on_the_requests_clock(read):
    """Each order is an hour after its exposure in New York. Read in UTC, a bare one would come before it."""
    write_orders(range(80), times=("2026-10-20T15:00:00Z", "2026-10-20 11:00:00"))
    con = duckboot.register(duckdb.connect().execute("SET TimeZone = 'UTC'"))
    assert read(con, **DESIGN, **TIMES, timezone="America/New_York")[0] == 0.4


def test_sketches_beside_assignments_ask_for_sketched(con):
    write_orders(range(80))
    sketches = duckboot.sketch("orders.csv", "count(*)", unit="user_id")
    with pytest.raises(DuckbootError, match="Give sketched"):
        in_python(con, sketches, **DESIGN)


def test_the_sql_of_several_tests_outlives_the_copies_of_their_logs(con):
    write_orders([*range(80), "guest"])
    log = "FROM 'seen.csv', (VALUES ('a'), ('b')) AS tests(test)"
    options = DESIGN | TIMES | {"assignments": log, "experiment": "test"}
    result = duckboot.compare("orders.csv", CONVERSION, connection=con, resamples=200, **options)
    tables = [con.sql(each.query).to_arrow_table() for each in duckdb.extract_statements(result.sql)]
    assert [table["control_estimate"].to_pylist() for table in tables] == [[0.4], [0.4]]
