"""An experiment's simulated logs give the same readout in a warehouse as in DuckDB, in a session that is not in UTC."""

import json
from dataclasses import replace

import duckdb
import pyarrow as pa
import pytest
from click.testing import CliRunner
from engines import engine  # noqa: F401  (a fixture)
from logs import simulated

import duckboot
from benchmarks.company import FAULTS, HEALTHY, REVENUE, moment
from duckboot import DuckbootError
from duckboot.api.verbs import Call
from duckboot.frontends.commands import cli
from duckboot.request.tuning import Tuning
from duckboot.warehouses.dialects import POSTGRES

# ruff: noqa: F811
SET_ZONE = {
    "postgres": "SET TIME ZONE '{}'",
    "clickhouse": "SET session_timezone = '{}'",
    "spark": "SET TIME ZONE '{}'",
    "trino": "SET TIME ZONE '{}'",
}
ZONE = "Australia/Sydney"
EXACT = ("group", "metric", "variant", "control", "variant_units", "control_units", "verdict", "decision")
LOG = {
    "unit": "user_id",
    "variant": "arm",
    "exposed_at": "seen_at",
    "event_time": "at",
    "where": "experiment = 'checkout'",
}


def remarks(row):
    """A row's flags, and its notes but for those that quote the draws or the buckets, which each engine deals anew."""
    notes = [str(note) for note in row.notes if note.code not in ("seed_sensitive", "adjusted", "heavy_tails")]
    return set(row.flags) - {"seed_sensitive"}, notes


def assert_same_readout(found, truth):
    for own, expected in zip(found, truth, strict=True):
        for name in ("variant_estimate", "control_estimate", "difference", "lift"):
            assert own[name] == (expected[name] and pytest.approx(expected[name], rel=1e-9, abs=1e-12)), name
        assert remarks(own) == remarks(expected)
        for name in EXACT:
            assert getattr(own, name) == getattr(expected, name), name


def in_zone(table):
    """The table with each timestamp made the instant at which the clocks in ZONE showed it."""
    times = [each.name for each in table.schema if pa.types.is_timestamp(each.type)]
    instants = ", ".join(f"timezone('{ZONE}', {name}) AS {name}" for name in times)
    return duckdb.from_arrow(table).project(f"* REPLACE ({instants})").to_arrow_table()


@pytest.fixture(scope="module")
def local():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield connection


@pytest.fixture(scope="module")
def load(engine, local):
    """A function that stores tables, or DuckDB's queries, in both engines."""
    run = engine.connection.sql if engine.name == "spark" else lambda sql: engine.connection.cursor().execute(sql)

    def store(**tables):
        for name, table in tables.items():
            local.register("given", local.sql(table).to_arrow_table() if isinstance(table, str) else table)
            local.execute(f"CREATE OR REPLACE TABLE {name} AS FROM given")
            run(SET_ZONE[engine.name].format("UTC"))  # ClickHouse makes instants of the times as it loads them
            engine.load(name, local.table(name))
        run(SET_ZONE[engine.name].format("America/St_Johns"))

    yield store
    run(SET_ZONE[engine.name].format("UTC"))


@pytest.fixture(scope="module")
def truths():
    """DuckDB's results, which serve every engine."""
    return {}


@pytest.fixture
def both(engine, local, truths, request):
    """A function that reads a test in both engines, checks that they agree, and gives the warehouse's rows."""

    def read(source, metrics, **options):
        options = {"resamples": 400} | options
        found = duckboot.compare(source, metrics, warehouse=engine.connection, **options)
        key = repr((request.node.name.replace(engine.name, ""), source, metrics, options))
        if key not in truths:
            truths[key] = duckboot.compare(source, metrics, connection=local, **options)
        assert_same_readout(found, truths[key])
        return found

    return read


@pytest.fixture
def company(load):
    """A function that stores a company's logs as instants, and gives the options that read them on Sydney's clock."""

    def store(described, users=1500):
        logs = replace(described, users=users).simulate(3)
        load(log_orders=in_zone(logs.orders), log_seen=in_zone(logs.exposures))
        return logs.options | {"assignments": "log_seen", "timezone": ZONE}

    return store


@pytest.fixture(scope="module")
def messy(load):
    """The options for logs with NULLs, ties between arms, and events on the edges of windows."""
    events, exposures = simulated(2)
    load(messy_events=events.astype({"at": "M8[us]"}), messy_log=exposures.astype({"seen_at": "M8[us]"}))
    load(
        messy_seen="""FROM messy_log UNION ALL
            SELECT * REPLACE (if(arm = 'new', 'control', 'new') AS arm) FROM messy_log WHERE user_id < 12"""
    )
    return LOG | {"assignments": "messy_seen"}


@pytest.mark.parametrize(
    "name, flag",
    [
        ("dealt again on a second device", "crossover"),
        ("a ramp that moves the control", "crossover"),
        ("a placeholder arm", "crossover"),
        ("a ramp", None),
        ("stalled orders", "stale_source"),
        ("exposures stopped", "exposures_stopped"),
        ("an outage", "stale_source"),
        ("a few late orders", "stale_source"),
        ("a trickle", "stale_source"),
        ("ids that the variant fills in", "unmatched_events"),
        ("filled ids, with a placeholder", "unmatched_events"),
        ("filled ids, with no history", "unmatched_events"),
        ("a slow clock", "early_difference"),
        ("a novelty that nets to nothing", None),
        ("harm diluted past the end", None),
        ("a declared ramp", None),
        ("a window from activation", None),
        ("lost Android users", "sample_ratio"),
    ],
)
def test_a_hard_case_has_the_same_readout(both, company, name, flag):
    """Each engine draws its own resamples, so the sizes are such that no verdict is near enough to turn on those."""
    users = 8000 if flag in ("unmatched_events", "sample_ratio") else 1800
    [row] = both("log_orders", REVENUE, **company((FAULTS | HEALTHY)[name], users))
    assert "seed_sensitive" not in row.flags and (flag is None or flag in row.flags)


def test_two_tests_in_one_log_are_told_apart_by_experiment(both, company):
    options = company(FAULTS["two tests in one log"])
    assert {row.decision for row in both("log_orders", REVENUE, **options)} == {"invalid"}
    rows = both("log_orders", REVENUE, **options | {"by": None, "experiment": "test_name"})
    assert [row.test_name for row in rows] == ["banner", "checkout"]


def test_the_account_has_the_same_entries(engine, local, messy):
    options = messy | {"where": "experiment = 'checkout' AND kind = 'buy'", "metric_window": "3 days", "split": "any"}
    options |= {"as_of": "2026-03-30", "started_at": "2026-03-02", "ended_at": "2026-03-17", "resamples": 100}
    own, expected = (
        Call.of("compare", "messy_events", "avg(sum(amount))", options, **place).execute().run.context.account
        for place in ({"connection": None, "warehouse": engine.connection}, {"connection": local})
    )
    assert replace(own, entries=()) == replace(expected, entries=()) and own.until < own.asked
    assert {entry[:4]: entry[4:] for entry in own.entries} == {
        entry[:4]: pytest.approx(entry[4:]) for entry in expected.entries
    }


def test_windows_and_a_pre_period(both, messy):
    metrics = ["avg(sum(amount)) AS revenue", "avg(max(country = 'US')) AS american", "median(amount) AS typical"]
    metrics += [
        "avg(count_if(since_exposure < INTERVAL 2 DAY)) AS soon",
        "avg(sum(1))",
        "avg(count_if(amount IS NULL))",
    ]
    windows = {"revenue": "1 day to 3 days", "american": "5 days"}
    both("messy_events", metrics, **messy, metric_window=windows, started_at="2026-03-02", ended_at="2026-03-17")
    where = "experiment = 'checkout' AND kind = 'buy' AND seen_at >= '2026-03-03 01:00:00+00'"
    both("messy_events", metrics[0], **messy | {"where": where}, pre_period="7 days", by="country", heterogeneity=True)


@pytest.mark.parametrize(
    "metric, options",
    [
        ("avg(sum(amount))", {"sequential": "6 days", "history": True, "metric_window": "2 days", "by": "country"}),
        ("median(amount)", {"sequential": "4 days", "history": True}),
        ("avg(count_if(date_part('day', since_exposure) = 1))", {"by": "since_exposure", "as_of": "2026-03-05"}),
    ],
)
def test_daily_looks_and_days_since_exposure(both, messy, metric, options):
    assert len(both("messy_events", metric, **messy | options)) > 3


def test_daily_looks_at_events_that_hold_their_arm(both, messy, load):
    load(armed_events="SELECT *, user_id % 2 = 0 AS arm FROM messy_events")
    options = {
        "variant": "arm",
        "event_time": "at",
        "sequential": "4 days",
        "history": True,
        "started_at": "2026-03-03",
    }
    rows = both("armed_events", "avg(amount)", unit="user_id", control=False, **options)
    assert len(rows) == 4


def test_times_with_zones_and_dates(both, messy, load):
    """The clocks in New York go forward during the test."""
    load(
        zoned_events="""SELECT * REPLACE (timezone('UTC', "at") AS "at"), "at"::DATE AS dated FROM messy_events""",
        zoned_seen="SELECT * REPLACE (timezone('UTC', seen_at) AS seen_at, arm = 'new' AS arm) FROM messy_seen",
    )
    options = messy | {"assignments": "zoned_seen", "metric_window": "3 days", "timezone": "America/New_York"}
    options["control"] = False
    both("zoned_events", "avg(sum(amount))", **options, as_of="2026-03-15")
    both("zoned_events", "avg(sum(amount))", **options | {"event_time": "dated"})


def test_an_infinite_time_is_no_time(engine, both, messy):
    if engine.name != "postgres":
        pytest.skip("Only Postgres has infinite times")
    source = """SELECT user_id, amount, CASE WHEN user_id = 5 THEN TIMESTAMP 'infinity' ELSE "at" END AS "at"
        FROM messy_events"""
    [row] = both(source, "avg(sum(amount))", **messy)
    assert "with a NULL 'at'" in row.note


def test_postgres_works_each_aggregate_out_once(engine, company):
    """It expects the stage to leave one unit, and so sees no harm in counting all the units again for each."""
    if engine.name != "postgres":
        pytest.skip("The plan is Postgres's")
    result = duckboot.compare("log_orders", REVENUE, **company(HEALTHY["plain"]), warehouse=engine.connection)
    with engine.connection.transaction(force_rollback=True):
        engine.connection.execute(POSTGRES.spell("hash_joins"))
        steps = engine.fetch(f"EXPLAIN ANALYZE {result.sql}")[0].to_pylist()
    assert {step.partition("loops=")[2] for step in steps if "Aggregate" in step} == {"1)"}


def test_a_large_test_sends_buckets(both, messy, caplog):
    with caplog.at_level("INFO", "duckboot"):
        both("messy_events", "avg(sum(amount))", **messy, tuning=Tuning(pooled_past=100, buckets=64))
    assert int([text for text in caplog.messages if " sent " in text][-1].split()[2]) <= 2 * 64


@pytest.mark.parametrize(
    "metric, options, words",
    [
        ("sum(amount) / sum(coalesce(amount, 1))", {}, "would count a unit without events as one event"),
        ("avg(count(*))", {"event_time": None}, "The events have a time, in 'at'"),
        ("avg(count(*))", {"where": "arm = 'new' OR country = 'US'"}, "Join the two with AND"),
        ("avg(count(*))", {"exposed_at": None, "event_time": None}, "several rows for one user_id"),
        ("avg(count(*))", {"by": "kind"}, "must be in the assignments"),
        ("avg(count(*))", {"event_time": "amount"}, "must hold dates or timestamps"),
        ("avg(count(*))", {"assignments": "other_ids"}, "No event's unit is in the assignments"),
        ('avg(count_if("at" >= began + INTERVAL 7 DAY))', {"assignments": "other_ids"}, "whose exposed_at is that"),
    ],
)
def test_what_duckdb_refuses_is_refused(engine, local, messy, load, metric, options, words):
    if "assignments" in options:
        load(other_ids="SELECT * REPLACE (user_id + 9000 AS user_id), seen_at AS began FROM messy_seen")
    for place in ({"connection": local}, {"warehouse": engine.connection}):
        with pytest.raises(DuckbootError, match=words):
            duckboot.compare("messy_events", metric, **messy | options | place)


def test_filling_in_nulls_keeps_its_meaning_on_one_row_a_unit(both, messy, load):
    load(one_each='SELECT user_id, max("at") AS "at", max(amount) AS amount FROM messy_events GROUP BY user_id')
    filled, summed = both("one_each", ["avg(coalesce(amount, 0))", "avg(sum(amount))"], **messy)
    assert filled.control_estimate == pytest.approx(summed.control_estimate)


def test_a_server_that_misreads_a_zone_is_refused(engine, messy, load):
    """Postgres takes CET for an abbreviation, which has no summer time."""
    if engine.name != "postgres":
        pytest.skip("Only Postgres does so")
    source = "SELECT user_id, at AT TIME ZONE 'UTC' AS at FROM messy_events"
    with pytest.raises(DuckbootError, match=r"does not work out .*'CET'.*2024-07-07"):
        duckboot.compare(source, "avg(count(*))", **messy, timezone="CET", warehouse=engine.connection)


def test_a_stale_exploratory_table_holds_back_no_other_source(engine, company, load, local, request, tmp_path):
    stale = FAULTS["a stale exploratory table"]
    company(replace(stale, lift=0.8))
    end = moment(stale.days - stale.stale_copy_days)
    load(log_stale=f"FROM log_orders WHERE timezone('{ZONE}', ordered_at) < '{end}'")
    path = tmp_path / "test.toml"
    path.write_text(f"""
        [metrics]
        revenue = {{ sql = "avg(sum(amount))", source = "log_orders", event_time = "ordered_at" }}
        extra = {{ sql = "avg(count(*))", source = "log_stale", event_time = "ordered_at" }}
        [analyses.checkout]
        metrics = ["revenue", "extra"]
        assignments = "log_seen"
        unit = "user_id"
        variant = "arm"
        exposed_at = "seen_at"
        metric_window = "7 days"
        timezone = "{ZONE}"
        experiment = "test_name"
        primary = "revenue"
        goals = {{ revenue = "higher" }}
        resamples = 400
    """)
    revenue, extra = found = duckboot.run(path, warehouse=engine.connection)["checkout"]
    assert_same_readout(found, duckboot.run(path, connection=local)["checkout"])
    assert (revenue.flags, extra.flags, revenue.decision) == ([], ["stale_source"], "ship")
    if engine.name == "postgres":  # the command needs a URL
        shell = CliRunner().invoke(
            cli, ["run", str(path), "--format=json", "--warehouse", request.getfixturevalue("postgres")]
        )
        assert [row["lift"] for row in json.loads(shell.stdout)] == pytest.approx([revenue.lift, extra.lift], rel=1e-9)
