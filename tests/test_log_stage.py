"""The stage from logs to rows gives Python and SQL the same readout, and its account reconciles."""

from dataclasses import replace

import duckdb
import pandas as pd
import pytest
from logs import DAY, START, Known, simulated

import duckboot
from benchmarks.company import FAULTS, REVENUE, Company
from duckboot.api.calls import Call

METRICS = ["avg(sum(amount)) AS revenue", "avg(max(country = 'US')) AS american"]
DESIGN = {"unit": "user_id", "variant": "arm", "exposed_at": "seen_at", "event_time": "at", "resamples": 100}
DESIGN |= {
    "where": "experiment = 'checkout' AND kind = 'buy'",
    "metric_window": {"revenue": "3 days", "american": "5 days"},
}


@pytest.fixture(scope="module")
def logs():
    """The logs have events without a unit, and units whose first moment is in both arms."""
    events, exposures = simulated(2)
    events["user_id"] = events.user_id.astype("Int64").mask(events.index % 50 == 0)
    tied = exposures[exposures.user_id < 12].dropna(subset="arm")
    return events, pd.concat([exposures, tied.assign(arm=tied.arm.map({"new": "control", "control": "new"}))])


def account_of(logs, **options):
    call = Call.of("compare", logs[0], METRICS, DESIGN | options | {"assignments": logs[1]}, connection=None)
    return call.execute().run.context.account


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"as_of": "2026-03-30", "started_at": "2026-03-02", "ended_at": "2026-03-17"},  # the events are stale by then
    ],
)
def test_python_and_sql_agree(logs, con, options):
    names = ["control_estimate", "control_units", "variant_estimate", "variant_units"]
    in_python = duckboot.compare(logs[0], METRICS, assignments=logs[1], **DESIGN | options)
    con.register("orders", logs[0])
    con.register("exposures", logs[1])
    given = ", ".join(f'"{name}" := {value!r}' for name, value in (DESIGN | options).items() if name != "where")
    in_sql = con.sql(f"""
        SELECT {", ".join(names)} FROM boot_compare(
            'orders', [{", ".join(f"$${metric}$$" for metric in METRICS)}], assignments := 'exposures',
            "where" := $${DESIGN["where"]}$$, {given})
    """).fetchall()
    assert [tuple(row[name] for name in names) for row in in_python] == in_sql


def test_the_account_counts_everything_once(logs):
    events, exposures = logs
    as_of = START + 14 * DAY
    account, known = account_of(logs, as_of=as_of, started_at=START + DAY), Known(*logs, as_of)
    log = exposures[exposures.experiment == "checkout"]
    complete = log.dropna(subset=["user_id", "arm", "seen_at"])
    counts = [account.count("exposures", reason) for reason in ("incomplete", "later", "read")]
    assert counts == [len(log) - len(complete), (complete.seen_at > as_of).sum(), (complete.seen_at <= as_of).sum()]
    assert account.count("exposures") == len(log)

    units = known.units[known.units.seen_at >= START + DAY]
    assert (account.count("enrolled"), account.count("left_out", "before_start")) == (
        len(units),
        len(known.units) - len(units),
    )
    assert account.count("enrolled") + account.count("left_out") == complete.user_id.nunique()

    since = events["at"] - events.user_id.map(units.seen_at)
    is_waiting = ~events.user_id.isin(known.mature(3).index)
    first_reason_that_fits = {
        "no_time": events["at"].isna(),
        "later": events["at"] > as_of,
        "no_unit": events.user_id.isna(),
        "other_units": since.isna(),
        "before_exposure": since < 0 * DAY,
        "filtered": events.kind != "buy",
        "outside_windows": (since >= 5 * DAY) | is_waiting,
        "counted": events.kind == "buy",
    }
    fates = pd.DataFrame(first_reason_that_fits).astype(bool).idxmax(axis=1).value_counts().to_dict()
    assert account.event_fates() == fates and sum(fates.values()) == len(events)


SQL_DESIGN = "unit := 'user_id', variant := 'arm', exposed_at := 'seen_at', event_time := 'ordered_at'"


def test_sql_gives_no_verdict_that_a_reading_at_the_last_exposure_could_overturn(con):
    logs = replace(FAULTS["exposures stopped"], users=3_000).simulate(3)
    con.register("orders", logs.orders).register("log", logs.exposures)
    call = f"boot_compare('orders', '{REVENUE}', assignments := 'log', {SQL_DESIGN}, goals := {{'revenue': 'higher'}})"
    [(decision, note)] = con.sql(f"SELECT decision, note FROM {call}").fetchall()
    assert decision == "invalid" and "as at its last exposure" in note


def test_experiments_in_a_csv_file_keep_their_labels(tmp_path):
    rows = [f"{test},{arm},{x}" for test in ("1.1", "1.10") for arm in ("control", "new") for x in range(30)]
    (path := tmp_path / "tests.csv").write_text("\n".join(["test,arm,x", *rows]))
    result = duckboot.compare(path, "avg(x)", variant="arm", experiment="test", resamples=200)
    assert [(row.test, row.control_units) for row in result] == [("1.1", 30), ("1.10", 30)]


def test_a_sketch_made_without_exposed_at_cannot_be_read_with_it(con):
    logs = Company(users=300).simulate(3)
    con.register("orders", logs.orders).register("log", logs.exposures)
    arms = "SELECT user_id, arg_min(arm, seen_at) AS arm FROM log GROUP BY 1"
    made = f"boot_sketch('orders', 'sum(amount)', unit := 'user_id', variant := 'arm', assignments := '{arms}')"
    con.execute(f"CREATE TABLE sketches AS FROM {made}")
    options = {"unit": "user_id", "variant": "arm", "assignments": "log", "exposed_at": "seen_at"}
    with pytest.raises(duckboot.DuckbootError, match="made without exposed_at"):
        duckboot.compare("sketches", "sum(amount)", sketched=True, connection=con, **options)
    in_sql = ", ".join(f"{name} := '{value}'" for name, value in options.items())
    with pytest.raises(duckdb.Error, match="made without exposed_at"):
        con.sql(f"FROM boot_compare('sketches', 'sum(amount)', sketched := true, {in_sql})").fetchall()
    timed = duckboot.sketch("orders", "sum(amount)", event_time="ordered_at", connection=con, **options)
    [row] = duckboot.compare(timed, "sum(amount)", sketched=True, connection=con, **options)
    [raw] = duckboot.compare("orders", "sum(amount)", event_time="ordered_at", connection=con, **options)
    assert row.difference == pytest.approx(raw.difference)


def nearly(rows):
    return [
        {name: pytest.approx(value) if isinstance(value, float) else value for name, value in row.items()}
        for row in rows
    ]


def many_tests():
    """Return events, and a log of two tests whose arms have different labels and a third with only one arm."""
    events, log = simulated(2)
    log = log.assign(arm=log.arm.where(log.experiment == "checkout", log.arm.map({"control": "off", "new": "on"})))
    return events, pd.concat([log, log[log.arm == "off"][:20].assign(experiment="half built")])


MANY = {"unit": "user_id", "variant": "arm", "exposed_at": "seen_at", "event_time": "at", "resamples": 200}
MANY |= {"goals": {"revenue": "higher"}, "metric_window": "3 days"}
SHARED = {"experiment": "experiment", "control": ["control", "off"]}
SHARED |= {"split": {"control": 1, "new": 1, "off": 1, "on": 1}}


@pytest.mark.parametrize(
    "options", [{"sequential": "10 days", "history": True}, {"by": "country", "heterogeneity": True}]
)
def test_many_tests_are_read_alike_in_python_and_sql_from_one_scan(con, options):
    events, log = many_tests()
    scanned = []
    con.register("events", events).register("log", log)
    con.create_function(
        "is_scanned",
        lambda unit: scanned.append(unit) or True,
        ["BIGINT"],
        "BOOLEAN",
        side_effects=True,
        null_handling="special",
    )
    counted = "FROM events WHERE is_scanned(user_id::BIGINT)"
    options = MANY | options
    result = duckboot.compare(counted, METRICS[0], assignments="log", connection=con, **options | SHARED)
    assert len(scanned) == len(events)
    table = result.to_arrow().to_pylist()
    for name, control, variant in [("checkout", "control", "new"), ("search", "off", "on")]:
        own = {"where": f"experiment = '{name}'", "control": control, "split": {control: 1, variant: 1}}
        alone = duckboot.compare(events, METRICS[0], assignments=log, **options | own)
        expected = [{"experiment": name} | row for row in alone.to_arrow().to_pylist()]
        assert [row for row in table if row["experiment"] == name] == nearly(expected)
        assert result.decisions[name, variant] == alone.decisions[variant]
    assert result.decisions["half built", ""] == "invalid" and "needs two arms" in result._repr_html_()
    assert "duckboot_copied_from" not in result.sql

    given = ", ".join(f'"{name}" := {value!r}' for name, value in (options | SHARED).items())
    call = f"FROM boot_compare('{counted}', '{METRICS[0]}', assignments := 'log', {given})"
    in_sql = con.sql(call).to_arrow_table().to_pylist()
    assert len(scanned) == 2 * len(events)
    unworded = {"note": None, "decision_reason": None}  # each interface spells options in its own way
    assert [row | unworded for row in in_sql] == nearly(row | unworded for row in table)


def test_many_tests_without_a_log_in_sql_and_in_a_transaction(con):
    rows = "SELECT i, nullif(i % 3, 0) AS test, if(i % 2, 'new', 'control') AS arm, sin(i) AS x FROM range(300) t(i)"
    con.execute(f"BEGIN; CREATE TABLE units AS {rows}")
    options = {"variant": "arm", "experiment": "test", "resamples": 200, "connection": con}
    result = duckboot.compare("FROM units", "avg(x)", **options)
    assert "100 rows with a NULL 'test'" in result[0].note
    call = "boot_compare('units', 'avg(x)', variant := 'arm', experiment := 'test', resamples := 200"
    expected = [(row.test, pytest.approx(row.difference_low)) for row in result]
    assert con.sql(f"SELECT test, difference_low FROM {call})").fetchall() == expected
    con.execute("COMMIT")
    with pytest.raises(duckdb.Error, match="No row names an experiment"):
        con.sql(f"""FROM {call}, "where" := 'test > 2')""").fetchall()


def test_check_examines_each_test_alone():
    events, log = many_tests()
    log = log.drop_duplicates(["experiment", "user_id"])  # arms that are mixed get no flag for their sizes
    log = log[(log.arm != "on") | (log.user_id % 2 == 0)]
    findings = duckboot.check(events, METRICS[0], assignments=log, **MANY | SHARED)
    found = {(finding.experiment, finding.check) for finding in findings}
    assert {("search", "sample_ratio"), ("half built", "invalid_design")} <= found
    assert ("checkout", "sample_ratio") not in found and "In 'search'" in repr(findings)


def test_a_bad_value_in_a_file_costs_only_its_own_test(con, tmp_path):
    rows = [f"{test},{arm},{x % 7}" for test in "ab" for arm in ("control", "new") for x in range(15_000)]
    rows[-5_000] = "b,new,oops"
    (path := tmp_path / "tests.csv").write_text("\n".join(["test,arm,x", *rows]))
    con.execute("BEGIN")
    first, second = duckboot.compare(path, "avg(x)", variant="arm", experiment="test", resamples=200, connection=con)
    assert first.control_units == 15_000 and second.verdict == "invalid" and "oops" in second.note
    assert con.sql("FROM duckdb_tables()").fetchall() == []
