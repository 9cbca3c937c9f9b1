"""A warehouse gives the estimates that DuckDB gives on the same simulated rows, and errors within Monte Carlo noise."""

import duckdb
import pytest
from click.testing import CliRunner
from engines import engine  # noqa: F401  (a fixture)

import duckboot
from duckboot.frontends.commands import cli
from duckboot.request.errors import DuckbootError
from duckboot.request.tuning import Tuning

# ruff: noqa: F811
UNIFORM = "CREATE MACRO u(i, k) AS ((hash(hash(i, k)) >> 11) + 0.5) / 2 ** 53"
TABLES = {
    # 1,500 users, of whom 1,200 are assigned and some have no events. Region 'tiny' has a dozen.
    "wh_events": """
        SELECT floor(u(i, 0) * 1500)::BIGINT + 100 AS user_id, 'u-' || user_id AS "Login Name",
            if(u(user_id, 1) < 0.5, 'control', 'B') AS arm, if(u(i, 9) < 0.5, 'control', 'B') AS coin,
            CASE WHEN user_id < 112 THEN 'tiny' WHEN user_id % 5 = 0 THEN NULL WHEN user_id % 2 = 0 THEN 'a' ELSE 'A'
            END AS "Region",
            CASE WHEN u(i, 2) > 0.1 THEN -ln(u(i, 3)) * 10 * (1 + 3 * u(user_id, 4)) END AS "Revenue",
            floor(u(i, 5) * 9)::INTEGER AS items, 1 + floor(u(i, 6) * 3)::INTEGER AS visits, u(i, 7) < 0.2 AS bought,
            CASE WHEN u(i, 10) > 0.3 THEN (u(i, 7) < 0.2)::INTEGER END AS clicked, 1e12 + u(i, 8) AS stamp,
            CASE WHEN u(i, 11) > 0.02 THEN user_id END AS known, DATE '2026-01-01' + (i % 30)::INTEGER AS day,
            CASE WHEN user_id % 7 > 0 THEN u(user_id, 4) END AS before
        FROM range(5000) AS t(i) WHERE NOT ("Region" = 'a' AND day = '2026-01-09') OR "Region" IS NULL""",
    "wh_logged": """SELECT user_id, "Revenue", items, bought, day FROM wh_events""",
    "wh_users": """
        SELECT i AS user_id, if(u(i, 1) < 0.5, 'control', 'B') AS arm, i % 2 AS plan,
            CASE WHEN i % 7 > 0 THEN u(i, 4) END AS before
        FROM range(1200) AS t(i)""",
    # Past the size at which units are pooled and values rounded, beside a group of 15 rows.
    "wh_large": """
        SELECT i % 101000 AS person, if(u(person, 1) < 0.5, 'control', 'B') AS arm,
            if(i < 15, 'small', 'large') AS size, -ln(u(i, 2)) * (1 + u(person, 3)) AS x
        FROM range(110000) AS t(i)""",
}
EXACT = ("metric", "n", "units", "variant", "control", "variant_units", "control_units", "scheme", "method", "flags")
ESTIMATES = ("estimate", "variant_estimate", "control_estimate", "difference", "gap")


@pytest.fixture(scope="module")
def local():
    with duckdb.connect() as connection:
        connection.execute(UNIFORM)
        for name, sql in TABLES.items():
            connection.execute(f"CREATE TABLE {name} AS {sql}")
        yield connection


@pytest.fixture(scope="module")
def loaded(engine, local):
    for name in TABLES:
        engine.load(name, local.table(name))
    return engine


@pytest.fixture(scope="module")
def truths():
    """The local results, which serve every engine."""
    return {}


@pytest.fixture
def both(loaded, local, truths):
    def check(source, metrics, noise=0.06, **options):
        verb = duckboot.compare if "variant" in options else duckboot.ci
        found = verb(source, metrics, warehouse=loaded.connection, **options)
        if (request := repr((source, metrics, options))) not in truths:
            truths[request] = verb(source, metrics, connection=local, **options)
        agree(found, truths[request], noise)
        return found

    return check


def agree(found, truth, noise, exact=EXACT):
    """Each error has a Monte Carlo noise of 0.6%, and buckets add 0.8%. A quantile's is several times that."""
    for own, expected in zip(found, truth, strict=True):
        assert own.group == expected.group
        for name in (each for each in exact if hasattr(expected, each)):
            assert own[name] == expected[name], (name, own, expected)
        for name in (each for each in ESTIMATES if hasattr(expected, each)):
            wanted = expected[name] and pytest.approx(expected[name], rel=1e-9, abs=1e-12)
            assert own[name] == wanted, (name, own, expected)
        assert (own.std_error or 0) == pytest.approx(expected.std_error or 0, rel=noise), (own, expected)


SUMS = [
    "avg(revenue)",
    "sum(items) / sum(visits)",
    "avg(items / visits)",
    "avg(items // visits)",
    "avg(bought)",
    "count(REVENUE) / count(*)",
    "sum(revenue) FILTER (WHERE items > 6)",
    "corr(items, revenue)",
    "geomean(revenue)",
]


def test_small_groups_of_rows_get_the_same_resamples(both):
    metrics = [*SUMS, "median(revenue)", "quantile_disc(items, [0.25, 0.9])", "max(revenue)"]
    options = {"by": "region", "where": "visits < 3 OR bought", "resamples": 500}
    both("wh_events", metrics, noise=1e-6, independent=True, **options)


@pytest.mark.parametrize("unit", ["user_id", "login name", "known"], ids=["integer", "text", "with NULLs"])
def test_units(both, unit):
    metrics = ["avg(sum(revenue) / 2)", "quantile_cont(revenue, 0.9)"] if unit == "known" else SUMS[:2]
    found = both("wh_events", metrics, noise=0.1, unit=unit, variant="arm", by="Region")
    assert {row.Region for row in found} == {"tiny", "a", "A", None}


@pytest.mark.parametrize("kind", ["DECIMAL(9, 2)", "DECIMAL(30, 2)"])
def test_quantiles_of_decimals_are_cut_to_their_places(loaded, local, kind):
    rows = f"SELECT i % 40 AS person, (u(i, 1) * 90 - 50)::{kind} AS price FROM range(160) AS t(i)"
    loaded.load("wh_prices", local.sql(rows))
    if loaded.name == "postgres":  # whose loader declares no places
        loaded.connection.execute(f"ALTER TABLE wh_prices ALTER price TYPE {kind}")
    inner = "median(price) AS middle, max(price) AS most, sum(price) AS spent"
    outer = "avg(middle), quantile_cont(most, 0.33), quantile_cont(spent, 0.33)"
    expected = local.sql(f"SELECT quantile_cont(price, 0.33) FROM ({rows})").fetchall()[0]
    expected += local.sql(f"SELECT {outer} FROM (SELECT {inner} FROM ({rows}) GROUP BY person)").fetchall()[0]
    metrics = ["quantile_cont(price, 0.33)", "avg(median(price))"]
    metrics += ["quantile_cont(max(price), 0.33)", "quantile_cont(sum(price), 0.33)"]
    found = duckboot.ci("wh_prices", metrics, unit="person", resamples=100, warehouse=loaded.connection)
    assert [row.estimate for row in found] == pytest.approx(list(map(float, expected)), rel=1e-9)


def test_metrics_of_each_unit(both):
    metrics = [
        "avg(sum(revenue) / count(revenue))",
        "avg(max(bought))",
        "avg(max(clicked))",
        "avg(max(revenue))",
        "avg(count(*) FILTER (WHERE bought) > 1)",
        "avg(count(DISTINCT day) + (max(day) - min(day)))",
        "avg(median(revenue)) + avg(stddev(items))",
        "stddev(sum(items))",
        "median(sum(revenue))",
        "avg(round(sum(revenue), 1)) + avg(sum(items) // 2)",
        "sum(revenue) / count(DISTINCT user_id)",
    ]
    both("wh_events", metrics, unit="user_id")


def test_a_large_offset_cancels_no_digits(loaded, local):
    [row] = duckboot.ci("wh_events", "var_pop(stamp)", warehouse=loaded.connection, unit="user_id")
    assert row.estimate == pytest.approx(
        local.sql("SELECT var_pop(stamp - 1e12) FROM wh_events").fetchall()[0][0], 1e-9
    )


def test_covariates_and_groups_by_expression(both):
    by, early = ["date_trunc('week', day) AS week", "items > 4"], "day < '2026-01-12'"
    both("wh_events", "avg(revenue)", unit="user_id", variant="arm", covariates="before", by=by, where=early)


QUICK = {"resamples": 2000, "noise": 0.15}
SMALL_BUCKETS = Tuning(pooled_past=300, buckets=1024)


def test_strata(both):
    metrics, strata = ["avg(revenue)", "sum(items)", "median(revenue)"], ["region", "user_id % 2 = 0 AS even"]
    both("wh_events", metrics, strata=strata, where="items > 2", by="bought", unit="known", **QUICK)
    both("wh_events", metrics[::2], strata=strata, unit="user_id", variant="arm", tuning=SMALL_BUCKETS, **QUICK)
    [straddling] = both("wh_events", "avg(revenue)", strata="bought", unit="user_id")
    [widened] = both("wh_events", "avg(before)", strata="region", variant="arm", **QUICK)
    assert straddling.low is None and "repeated_id" in widened.flags


def test_weights(both):
    metrics = ["avg(revenue)", "sum(items)", "median(revenue)", "trimmed_mean(revenue, 0.1)"]
    both("wh_events", metrics, weight="visits", by="bought", independent=True, **QUICK)
    options = {"weight": "visits", "variant": "arm", "strata": "region"}
    both("wh_events", [*metrics[::2], "median(sum(revenue))"], unit="known", **options | QUICK)
    [unknown] = both("wh_events", "avg(items)", weight="revenue", independent=True)
    assert unknown.low is None


def test_frequencies(both, loaded):
    metrics = ["avg(revenue)", "count(*)", "median(revenue)"]
    both("wh_events", metrics, frequency="items", variant="coin", independent=True, **QUICK)
    both("wh_events", metrics[:2], frequency="items", strata="region", where="bought", independent=True, **QUICK)
    for column, value in (("before", r"(0\.\d+|NULL)"), ("clicked", "NULL")):
        with pytest.raises(
            DuckbootError, match=f"must hold a whole number of 0 or more in every row, but holds {value}"
        ):
            duckboot.ci("wh_events", "avg(items)", frequency=column, warehouse=loaded.connection)


@pytest.mark.parametrize(
    "options",
    [
        {"by": "region", "unit": "user_id", "tuning": Tuning(units_in_rest_bucket=2)},
        {"by": ["bought", "visits > 1"], "unit": "user_id"},  # whose units are in several segments
        {"by": "visits", "independent": True, "strata": "bought"},
    ],
)
def test_heterogeneity(both, options):
    metrics = ["avg(revenue)", "stddev(items)"]
    found = both("wh_events", metrics, variant="arm", heterogeneity=True, **options | QUICK)
    assert "overall" in found[0].flags and found[-1].gap is not None


def test_assignments_count_the_idle(both):
    metrics = ["avg(sum(revenue))", "avg(count(*))", "avg(revenue)", "avg(max(bought))", "median(revenue)"]
    metrics += ["sum(CASE WHEN bought THEN 0 ELSE 1 END)", "avg(sum(revenue) * max(plan + 1))"]
    options = {"unit": "user_id", "variant": "arm", "assignments": "wh_users"}
    found = both("wh_logged", metrics, by="plan", where="items > 2 AND user_id % 10 > 0", **options)
    assert "events, whose unit has no assignment" in found[0].note
    both("wh_logged", metrics[:2], covariates="before", where="assignments.plan = 0 OR bought", **options)


def test_assignments_with_a_unit_twice_are_refused(loaded):
    twice = "SELECT user_id, arm FROM wh_events"
    with pytest.raises(DuckbootError, match="several rows for one user_id"):
        duckboot.compare(
            "wh_logged", "avg(items)", variant="arm", unit="user_id", assignments=twice, warehouse=loaded.connection
        )


def test_days_as_units_keep_their_calendar(both):
    both("wh_events", ["sum(revenue)", "avg(revenue)"], unit="day", by="region", where="region <> 'tiny'")
    both("wh_events", "avg(revenue)", unit="day", variant="arm")


def test_a_small_group_beside_a_large_one(both, loaded, caplog):
    with caplog.at_level("INFO", "duckboot"):
        large, small = both("wh_large", "avg(x)", by="size", unit="person")
    buckets = 8_191 if loaded.name == "trino" else 8_192  # whose hash happens to leave one empty
    assert f"sent {buckets + 15} rows" in caplog.text  # a cell for each bucket, and one for each of the 15
    assert small.units == 15 and "few_units" in small.flags and not large.flags


def test_quantiles_of_large_groups_are_exact(both):
    both("wh_large", ["quantile_cont(x, 0.9)", "median(sum(x))"], noise=0.15, unit="person", variant="arm")
    both("wh_large", ["trimmed_mean(x, 0.1)", "avg(x)"], noise=0.15, by="size", independent=True)


def test_the_sample_ratio_counts_a_unit_once_over_its_groups(both):
    options = {"variant": "arm", "unit": "user_id", "by": "visits", "split": "equal"}
    found = both("wh_events", "avg(items)", where="arm = 'B' OR user_id % 3 > 0", **options)
    assert all("sample_ratio" in row.flags and row.verdict == "invalid" for row in found)


def test_units_in_two_arms_are_found(both):
    [paired] = both("wh_events", "avg(revenue)", variant="coin", unit="user_id")
    crossed = "SELECT person, x, CASE WHEN x < 1 THEN 'control' ELSE 'B' END AS arm FROM wh_large"
    [pooled] = both(crossed, "avg(x)", variant="arm", unit="person")
    assert "shared_units" in paired.flags and "shared_units" in pooled.flags


def test_repeated_ids_are_found(both):
    [row] = both("wh_events", "avg(before)", variant="arm")
    [by_id] = both("wh_events", "avg(before)", variant="arm", unit="user_id")
    assert "repeated_id" in row.flags and row.std_error == pytest.approx(by_id.std_error, rel=0.1)
    [within] = both("wh_events", "avg(before)", variant="arm", unit=["user_id", "day"])
    assert "repeated_id" in within.flags and within.std_error == pytest.approx(by_id.std_error, rel=0.1)
    assert all("repeated_id" in row.flags for row in both("wh_events", "avg(before)", by="bought"))
    [unique] = both("wh_users", "avg(before)", variant="arm")
    assert "repeated_id" not in unique.flags


def test_replicates_need_no_connection(loaded):
    result = duckboot.ci("wh_events", "avg(items)", by="bought", unit="user_id", warehouse=loaded.connection)
    assert len(result.replicates()) == 30_000 and "wh_events" in result.sql


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "items > 99"}, "No rows meet where"),
        ({"where": "items > 99", "unit": "user_id", "by": "day"}, "No rows meet where"),
        ({"variant": "user_id"}, "more than the limit of 1,000 values"),
        ({"variant": "arm", "by": "user_id", "heterogeneity": True}, "takes up to 100 segments"),
        ({}, "would send more than the limit of 2,000 rows"),
        ({"by": "Regoin"}, "Did you mean '[Rr]egion'"),  # Trino has all names in lower case
    ],
)
def test_mistakes_are_named(loaded, options, message):
    verb = duckboot.compare if "variant" in options else duckboot.ci
    with pytest.raises(DuckbootError, match=message):
        verb("wh_events", "avg(items)", warehouse=loaded.connection, tuning=Tuning(fetched_rows=2_000), **options)


def test_too_many_groups_are_refused(loaded):
    users = "(SELECT DISTINCT user_id FROM wh_events WHERE user_id < 500)"  # nearly 400, so some 150,000 pairs
    pairs = f"SELECT a.user_id * 1000 + b.user_id AS pair, 1 AS items FROM {users} AS a CROSS JOIN {users} AS b"
    with pytest.raises(DuckbootError, match="more than the limit of 100,000 groups"):
        duckboot.ci(pairs, "avg(items)", by="pair", warehouse=loaded.connection)


def test_text_that_is_no_number_stops_the_query(loaded):
    with pytest.raises(DuckbootError, match="The warehouse says: .{10,300}$"):
        duckboot.ci("wh_events", "avg(arm)", unit="user_id", warehouse=loaded.connection)


def test_the_types_of_clickhouse(loaded):
    if loaded.name != "clickhouse":
        pytest.skip("Only ClickHouse has them.")
    loaded.connection.cursor().execute(
        """CREATE TABLE wh_own (id UInt64, key UUID, moment DateTime('Pacific/Kiritimati'),
            twice UInt8 MATERIALIZED id % 2 * 2) ENGINE = MergeTree ORDER BY id
        AS SELECT 18446744073709551615 - number AS id, toUUID('c4ca4238-a0b9-2382-0dcc-509a6f75849b') AS key,
            toDateTime('2026-01-01 00:00:00') + number * 3600 AS moment FROM numbers(48)"""
    )
    conditions = ["twice = 2", "moment < '2026-01-02'", "moment::DATE = '2026-01-01'", "moment > now()"]
    conditions += ["key = 'C4CA4238-A0B9-2382-0DCC-509A6F75849B'"]
    rows = duckboot.ci("wh_own", [f"count_if({each})" for each in conditions], warehouse=loaded.connection)
    assert [row.estimate for row in rows] == [24, 24, 24, 0, 48]
    listed = "SELECT toString(own.id) AS id, own.id % 2 AS arm FROM wh_own AS own"
    options = {"assignments": listed, "variant": "arm", "control": 0, "unit": "id", "warehouse": loaded.connection}
    assert duckboot.compare("wh_own", "avg(count(*))", **options)[0].control_estimate == 1


def test_a_time_with_an_offset_is_that_instant(loaded):
    noon = {"postgres": "to_timestamp(43200)", "clickhouse": "toDateTime(43200)", "spark": "timestamp_seconds(43200)"}
    noon["trino"] = "from_unixtime(43200)"
    source = f"SELECT {noon[loaded.name]} AS noon FROM wh_users"
    moments = ["'1970-01-01 16:00:00+05'", "'1970-01-01T08:00:00-05:00'", "TIMESTAMPTZ '1970-01-01 16:00:00+05'"]
    rows = duckboot.ci(source, [f"avg(noon > {each})" for each in moments], warehouse=loaded.connection)
    assert [row.estimate for row in rows] == [1, 0, 1]


def test_a_printed_query_groups_by_arithmetic(loaded):
    sketch = loaded.fetch(printed(loaded, "wh_events", "-mcount(*)", "--by=items::BIGINT // 5 AS size"))
    assert [row.size for row in duckboot.ci(sketch, "count(*)", by="size", sketched=True)] == [0, 1]


def printed(engine, *arguments):
    done = CliRunner().invoke(cli, ["sketch", *arguments, "--dialect", engine.name, "--show-sql"])
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("unit", [["user_id"], ["Login Name", "visits"], []], ids=["integer", "two columns", "none"])
def test_a_printed_query_makes_a_sketch(loaded, local, unit):
    metrics = ['avg("Revenue")', "avg(bought)", "stddev(items / visits)"]
    flags = [f"-m{each}" for each in metrics] + [f"--unit={each}" for each in unit]
    theirs = loaded.fetch(printed(loaded, "wh_events", *flags, "--by=bought", "--variant=arm", "--where=items > 0"))
    ours = duckboot.sketch(
        "wh_events", metrics, by="bought", variant="arm", unit=unit, where="items > 0", connection=local
    )
    found, truth = (duckboot.compare(each, metrics[::2], variant="arm", sketched=True) for each in (theirs, ours))
    # Units fall into the same buckets, so even the resamples are the same.
    agree(found, truth, 1e-6 if unit else 0.08)


def test_sketches_from_a_warehouse_merge_with_local_ones(loaded, local):
    import pyarrow as pa

    first = loaded.fetch(printed(loaded, "wh_events", "-mavg(items)", "--unit=user_id", "--where=bought"))
    options = {"unit": "user_id", "connection": local}
    second = duckboot.sketch("wh_events", "avg(items)", where="NOT bought", **options)
    both = pa.concat_tables([first.cast(second.schema), second])
    whole = duckboot.sketch("wh_events", "avg(items)", **options)
    agree(*(duckboot.ci(each, "avg(items)", sketched=True) for each in (both, whole)), 1e-6)
    with pytest.raises(DuckbootError, match="twice"):
        duckboot.ci(pa.concat_tables([first, first]), "avg(items)", sketched=True)
    with pytest.raises(Exception, match="NULL unit"):
        loaded.fetch(printed(loaded, "wh_events", "-mavg(items)", "--unit=known"))
