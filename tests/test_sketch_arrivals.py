"""Daily sketches as they really arrive: late, twice, reloaded, or under other settings. All data is simulated."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import duckboot
from duckboot import DuckbootError
from duckboot.cells.sketches.compatibility import check_sketches
from duckboot.engine.statement import SketchStatement
from duckboot.request.spec import build_spec
from duckboot.sources import Source

DAY = np.datetime64("2026-11-29")


def events(rows, users=None, rate=None, day=0, seed=0):
    """With `users`, a panel that has the same users every day; otherwise visitors at random. `rate` makes x 0 or 1."""
    rng = np.random.default_rng([seed, day])
    who = np.arange(rows) % users if users else rng.integers(rows, size=rows)
    x = (rng.random(rows) < rate) * 1.0 if rate else (rng.lognormal(who % 5 / 2) * 10).round(2)
    return pa.table({"day": np.full(rows, DAY + day), "u": who, "arm": np.where(who % 2, "b", "control"), "x": x})


def rows_read(*batches, metrics="avg(x)", **options):
    sketches = pa.concat_tables(duckboot.sketch(each, metrics, **options) for each in batches)
    return duckboot.ci(sketches, "count(*)", sketched=True, resamples=50)[0].estimate


def assert_refused(*batches, **options):
    with pytest.raises(DuckbootError, match="appended twice"):
        rows_read(*batches, **options)


@pytest.mark.parametrize("unit", ["u", None])
@pytest.mark.parametrize("by", ["day", None])
@pytest.mark.parametrize("size", [40, 50_000])
def test_a_day_sketched_again_after_one_late_row(size, by, unit):
    day = events(size)
    assert_refused(day[:-1], events(size, day=1), day, metrics=["stddev(x)", "avg(x)"], by=by, unit=unit, variant="arm")


@pytest.mark.parametrize("metric, rate", [("avg(x)", 0.005), ("avg(x)", None), ("count(*)", None)])
@pytest.mark.parametrize("early", [99_999, 90_000, 50_000])
def test_a_day_sketched_before_it_ended(early, metric, rate):
    day = events(100_000, rate=rate)
    assert_refused(day[:early], day, metrics=metric, by="day", unit="u")


def test_a_day_sketched_again_after_corrections_or_in_another_order(rng):
    day = events(2_000)
    refunded = day.set_column(3, "x", [np.where(rng.random(2_000) < 0.05, 0, day["x"])])
    assert_refused(day, refunded, by="day", unit="u")
    assert_refused(day[:-5], day.take(rng.permutation(2_000)), by="day")


@pytest.mark.parametrize("size, rate", [(10, None), (3_000, 0.1), (50_000, None)])
def test_a_reload_with_a_load_id_or_other_column_order(size, rate, rng):
    day = events(size, rate=rate)
    assert_refused(day, day.append_column("load", [np.full(size, 2)]), by="day")
    assert_refused(day, day.select([3, 2, 1, 0]), by="day")
    if not rate:
        assert_refused(day, day.select([3, 2, 1, 0]).take(rng.permutation(size)), by="day")


@pytest.mark.parametrize("rate", [None, 0.01])
def test_an_identical_day_of_ten_rows_in_two_batches(rate):
    days = [events(10, rate=rate, day=day) for day in range(3)]
    assert_refused(pa.concat_tables(days[:2]), pa.concat_tables(days[1:]), by="day", unit="u", variant="arm")


@pytest.mark.parametrize("day", ["to_timestamp(epoch(at_)::BIGINT // 86400 * 86400)", "at_::DATE"])
@pytest.mark.parametrize("unit", ["u", None])
def test_the_same_rows_under_another_time_zone(con, day, unit):
    con.register("rows", events(3_000))
    con.execute("CREATE TABLE t AS SELECT u, x, to_timestamp(1800057600 + hash(x) % 86400) AS at_ FROM rows")
    made = f"FROM boot_sketch('SELECT u, x, {day} AS day FROM t', 'avg(x)', by := 'day', unit := ?)"
    con.execute("SET TimeZone = 'UTC'").execute(f"CREATE TABLE s AS {made}", [unit])
    con.execute("SET TimeZone = 'America/New_York'").execute(f"INSERT INTO s {made}", [unit])
    with pytest.raises(duckdb.Error, match="appended twice"):
        con.execute("FROM boot_ci('s', 'avg(x)', sketched := true)").fetchall()


@pytest.mark.parametrize("unit", ["u", None])
@pytest.mark.parametrize("users", [300, 50_000])
def test_days_of_the_same_users_at_a_low_rate_merge(users, unit):
    days = [events(users, users, rate=0.005 if users > 300 else 0.02, day=day) for day in range(4)]
    assert rows_read(*days, unit=unit) == 4 * users
    same_date = [each.set_column(0, "day", days[0]["day"]) for each in days]
    assert rows_read(*same_date, unit=unit, by="day") == 4 * users


@pytest.mark.parametrize("users", [None, 200])
@pytest.mark.parametrize("metric", ["avg(x)", "count(*)"])
def test_separate_batches_of_one_date_merge(users, metric):
    """A short batch and a long one, from visitors or from the same users, some of whom always spend more."""
    day = events(20_000, users)
    assert rows_read(day[:4_000], day[4_000:], metrics=metric, by="day", unit="u", variant="arm") == 20_000


def test_rolling_windows_by_a_join(con):
    con.register("rows", pa.concat_tables(events(300, day=day) for day in range(6)))
    con.execute("CREATE TABLE ends AS SELECT DISTINCT day AS until FROM rows")
    windows = "FROM {} JOIN ends ON day BETWEEN until - 2 AND until"
    for unit in ("u", None):
        con.register("s", duckboot.sketch("rows", "avg(x)", by="day", unit=unit, variant="arm", connection=con))
        options = {"by": "until", "variant": "arm", "connection": con, "resamples": 2_000}
        sketched = duckboot.compare(windows.format("s"), "avg(x)", sketched=True, **options)
        raw = duckboot.compare(windows.format("rows"), "avg(x)", unit=unit, independent=not unit, **options)
        assert [row.difference for row in sketched] == pytest.approx([row.difference for row in raw])
        assert [row.std_error for row in sketched] == pytest.approx([row.std_error for row in raw], rel=0.1)
    with pytest.raises(DuckbootError, match="give the window as by"):
        duckboot.ci(windows.format("s"), "avg(x)", sketched=True, connection=con)


def test_overlapping_windows_count_each_row_once_for_the_split(con):
    rows = "SELECT 1 AS day, if(range < 520, 'control', 'b') AS arm, range % 7 AS x FROM range(1000)"
    con.register("s", duckboot.sketch(rows, "avg(x)", by="day", variant="arm"))
    options = {"variant": "arm", "split": "equal", "sketched": True, "resamples": 100, "connection": con}
    found = duckboot.compare("FROM s, range(20) AS windows(w)", "avg(x)", by="w", **options)
    assert not any("sample_ratio" in row.flags for row in found)


def test_sketches_from_before_and_after_a_macro_changed(con):
    con.register("rows", pa.concat_tables(events(100, day=day) for day in range(3)))
    con.execute("CREATE MACRO fee(v) AS v * 0.1; CREATE MACRO net(v) AS v - fee(v); CREATE MACRO pct(v) AS 100 * v")
    metrics = ["pct(avg(net(x)))", "avg(x)"]

    def sketch(day):
        return duckboot.sketch("rows", metrics, by="day", where=f"day = '{DAY + day}'", connection=con)

    def read(metric, *sketches, connection=con):
        return duckboot.ci(pa.concat_tables(sketches), metric, sketched=True, connection=connection)[0].n

    first = sketch(0)
    con.execute("CREATE OR REPLACE MACRO pct(v) AS v * 100; CREATE OR REPLACE MACRO fee(v) AS (v*0.1)")
    assert read(metrics[0], first, second := sketch(1)) == 200
    con.execute("CREATE OR REPLACE MACRO fee(v) AS v * 0.2")
    with pytest.raises(DuckbootError, match="macro 'net' changed between"):
        read(metrics[0], first, sketch(2))
    with pytest.raises(DuckbootError, match="'net' has changed since"):
        read(metrics[0], first, second)
    assert read("avg(x)", first, sketch(2)) == read("avg(net(x))", first, second, connection=None) == 200


@pytest.mark.parametrize("kind, metric", [("", "avg(net(x))"), ("TEMP", "avg(fee(x))")])
def test_sketches_from_before_and_after_a_macros_default_changed(con, kind, metric):
    con.register("rows", pa.concat_tables(events(100, day=day) for day in range(3)))
    sketches = []
    for day, rate in enumerate([0.1, 0.1, 0.2]):
        con.execute(f"CREATE OR REPLACE {kind} MACRO fee(v DOUBLE, rate := {rate}) AS v * rate")
        con.execute("CREATE OR REPLACE MACRO net(v) AS v - fee(v)")
        where = f"day = '{DAY + day}'"
        sketches.append(duckboot.sketch("rows", metric, by="day", where=where, connection=con))
    in_sql = con.sql(f"FROM boot_sketch('rows', '{metric}', by := 'day', \"where\" := $${where}$$)").to_arrow_table()
    assert in_sql["duckboot_header"] == sketches[2]["duckboot_header"]
    assert duckboot.ci(pa.concat_tables(sketches[:2]), metric, sketched=True)[0].n == 200
    with pytest.raises(DuckbootError, match="changed between"):
        duckboot.ci(pa.concat_tables(sketches), metric, sketched=True)
    with pytest.raises(DuckbootError, match="has changed since"):
        duckboot.ci(sketches[0], metric, sketched=True, connection=con)


@pytest.mark.parametrize("collation, other", [("NOCASE", "upper(id)"), ("NOACCENT.NOCASE", "replace(id, 'e', 'É')")])
def test_a_collated_unit_is_as_from_rows(con, collation, other):
    con.execute(f"""
        CREATE TABLE t(day INTEGER, id VARCHAR COLLATE {collation}, x DOUBLE);
        INSERT INTO t SELECT day, if(day = 0, id, {other}), n % 10
        FROM (SELECT 'user' || range AS id, range AS n FROM range(400)), range(2) AS days(day)""")
    sketches = duckboot.sketch("t", "avg(x)", by="day", unit="id", connection=con)
    [sketched], [raw] = (
        duckboot.ci(sketches, "avg(x)", sketched=True),
        duckboot.ci("t", "avg(x)", unit="id", connection=con),
    )
    assert (sketched.units, sketched.std_error) == pytest.approx((raw.units, raw.std_error), rel=0.04)
    plain = duckboot.sketch(
        {"day": pa.array([2], pa.int32()), "id": ["USER1"], "x": [1]}, "avg(x)", by="day", unit="id"
    )
    with pytest.raises(DuckbootError, match="one has collation"):
        duckboot.ci(pa.concat_tables([sketches, plain]), "avg(x)", sketched=True)


@pytest.mark.parametrize(
    "change",
    [
        "NULL::DOUBLE[] AS duckboot_sums",
        "if(duckboot_bucket < 99, NULL, duckboot_sums) AS duckboot_sums",
        "duckboot_sums[:2] AS duckboot_sums",
        "[duckboot_sums[1], NULL] || duckboot_sums[3:] AS duckboot_sums",
        "['nan'::DOUBLE FOR each IN duckboot_sums] AS duckboot_sums",
        "['inf'::DOUBLE FOR each IN duckboot_sums] AS duckboot_sums",
        "[-each FOR each IN duckboot_sums] AS duckboot_sums",
        "NULL::DOUBLE[] AS duckboot_ranks",
        "nullif(duckboot_bucket // 99, 0) AS duckboot_bucket",
        """replace(duckboot_header, '"metrics"', '"m"') AS duckboot_header""",
        "left(duckboot_header, 9) AS duckboot_header",
    ],
)
@pytest.mark.parametrize("by", ["day", None])
def test_a_damaged_sketch_is_refused(con, change, by):
    days = (duckboot.sketch(events(500, day=day), "stddev(x)", unit="u", by=by) for day in range(2))
    con.register("s", pa.concat_tables(days))
    with pytest.raises(DuckbootError, match="damaged"):
        duckboot.ci(f"SELECT * REPLACE ({change}) FROM s", "stddev(x)", sketched=True, connection=con)


@pytest.mark.parametrize("metric", ["avg(x)", "count(*)"])
def test_sketches_read_as_rows_ask_for_sketched(con, metric):
    sketches = duckboot.sketch(events(50), metric, unit="u")
    con.from_arrow(sketches).create("stored")
    for source in (sketches, "stored"):
        with pytest.raises(DuckbootError, match="Give sketched"):
            duckboot.ci(source, metric, independent=True, connection=con)
    with pytest.raises(duckdb.Error, match="Give sketched"):
        con.sql(f"FROM boot_ci('stored', '{metric}')").fetchall()


def test_a_column_that_was_not_sketched_is_not_taken_for_a_misspelling():
    with pytest.raises(DuckbootError, match="Sketches keep only the columns"):
        duckboot.ci(duckboot.sketch(events(50), "avg(x)", unit="u"), "avg(x)", by="x", sketched=True)


def test_named_arguments_are_stored_in_their_order(con):
    metric, rows = "weighted_avg(weight := u, value := x) AS w", events(50)
    con.register("s", sketches := duckboot.sketch(rows, metric))
    assert duckboot.ci(sketches, metric, sketched=True)[0].estimate == pytest.approx(
        np.average(rows["x"], weights=rows["u"])
    )
    header = json.dumps(json.loads(sketches["duckboot_header"].drop_null()[0].as_py()) | {"metrics": [metric]})
    swapped = f"SELECT * REPLACE (CASE WHEN duckboot_length > 0 THEN '{header}' END AS duckboot_header) FROM s"
    with pytest.raises(DuckbootError, match="by position"):
        duckboot.ci(swapped, metric, sketched=True, connection=con)


def test_sketches_that_change_after_their_survey_are_refused(con):
    con.register("s", duckboot.sketch(events(50), "avg(x)", unit="u"))
    spec = build_spec("ci", "avg(x)", {"sketched": True})
    statement = SketchStatement(spec, check_sketches(spec, Source("s"), con)).sql()
    assert con.execute(f"SELECT n FROM ({statement})").fetchall() == [(50,)]
    con.register("s", duckboot.sketch(events(50), ["sum(u)", "avg(x)"], unit="u"))
    with pytest.raises(duckdb.Error, match="changed after they were checked"):
        con.execute(statement).fetchall()


def test_a_refusal_leaves_the_callers_transaction_alone(con):
    con.execute("CREATE TABLE t(u INTEGER, x INTEGER); BEGIN; INSERT INTO t VALUES (NULL, 1)")
    with pytest.raises(DuckbootError, match="NULL unit"):
        duckboot.sketch("t", "avg(x)", unit="u", connection=con)
    assert con.execute("COMMIT").execute("FROM t").fetchall() == [(None, 1)]
