"""Ways in which logs, or a natural call on them, would give a wrong number without a word."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from logs import DAY, START, Known, simulated, totals

import duckboot
from duckboot import DuckbootError, UsageError
from duckboot.cells.clauses import statement
from duckboot.cells.logs.duckdb_binder import EventClock
from duckboot.frontends.commands import cli
from duckboot.metrics.maturity import TimeColumns, wait_for
from duckboot.request import times
from duckboot.request.spec import Spec
from duckboot.sources import Source

DESIGN = {"unit": "user_id", "variant": "arm", "exposed_at": "seen_at", "event_time": "at", "resamples": 100}
CHECKOUT = "experiment = 'checkout'"
DAY_7 = "since_exposure >= INTERVAL 7 DAY AND since_exposure < INTERVAL 8 DAY"
REVENUE = "avg(sum(amount))"


@pytest.fixture(scope="module")
def logs():
    return simulated(4)


def compared(logs, metrics=REVENUE, where="true", **options):
    return duckboot.compare(logs[0], metrics, assignments=logs[1], where=f"{CHECKOUT} AND {where}", **DESIGN | options)


def figures(row):
    return pytest.approx([row.variant_estimate, row.control_estimate]), [row.variant_units, row.control_units]


def revenue(events, units):
    return totals(events, units).mean()


@pytest.mark.parametrize(
    ("metric", "days", "reached"),
    [
        (f"avg(count(*) FILTER ({DAY_7}) > 0)", 8, False),
        ("avg(max(CASE date_part('day', since_exposure) WHEN 7 THEN x END))", 8, False),
        ("avg(max(kind = 'buy' AND since_exposure = INTERVAL 7 DAY))", 7, True),
        ("avg(max(since_exposure) >= INTERVAL 20 DAY)", 20, True),
        ("avg(min(since_exposure) FILTER (kind = 'buy') < INTERVAL 90 MINUTE)", 1 / 16, False),
        ("sum(x) FILTER (epoch(since_exposure) / 3600 < 36) / sum(x)", 1.5, False),
        ("sum(if(date_diff('day', seen_at, events.ts) IN (1, 3), x, 0))", 4, False),
        ("sum(x) FILTER (NOT ts > seen_at + INTERVAL 2 DAY)", 2 + 1 / times.DAY, True),
        ("sum(x) FILTER (ts >= seen_at AND ts < '2026-03-09' AND seen_at > '2026-03-02')", 0, False),
        ("avg(min(since_exposure))", 0, False),
        ("avg(count(DISTINCT date_part('day', since_exposure)) >= 3)", 0, False),
    ],
)
def test_a_condition_shows_how_long_a_unit_must_wait(metric, days, reached):
    assert wait_for(metric, "a metric", TimeColumns("seen_at", "ts")) == round(days * times.DAY) + reached


@pytest.mark.parametrize(
    "condition",
    [
        "date_part('day', since_exposure) % 7 = 0",
        "since_exposure < trial",
        "early(since_exposure)",
        "since_exposure < getvariable('week')",
    ],
)
def test_a_condition_that_does_not_show_it_is_refused(condition):
    with pytest.raises(UsageError, match="Give metric_window"):
        wait_for(f"sum(x) FILTER ({condition})", "a metric", TimeColumns("seen_at", "ts"))


def test_a_window_written_by_hand_waits_as_metric_window_does(logs):
    known = Known(*logs, logs[0]["at"].max())
    by_hand, whole = compared(logs, [f"avg(sum(amount) FILTER ({DAY_7}))", REVENUE])
    assert figures(by_hand) == known.arms(revenue, 7, 8) == figures(compared(logs, where=DAY_7)[0])
    assert figures(whole) == known.arms(revenue)
    assert f"{len(known.units) - len(known.mature(8))} with the window still open" in by_hand.note
    [look] = compared(logs, f"avg(sum(amount) FILTER ({DAY_7}))", sequential="10 days")
    assert figures(look) == Known(*logs, START + 10 * DAY - pd.Timedelta(1, "us")).arms(revenue, 7, 8)
    with pytest.raises(UsageError, match="Plan a longer test"):
        compared(logs, where=DAY_7, sequential="7 days")
    with pytest.raises(UsageError, match="cannot be used with sketches"):
        duckboot.sketch(logs[0], "sum(amount)", assignments=logs[1], where=DAY_7, **DESIGN | {"resamples": None})


def test_where_on_the_arm_or_the_time_picks_whole_units(logs):
    exposures = logs[1].copy()
    is_late = exposures.seen_at > exposures.groupby(["user_id", "experiment"]).seen_at.transform("min")
    exposures.loc[(exposures.user_id % 5 == 0) | ((exposures.user_id % 7 == 0) & is_late), "arm"] = "third"
    exposures.loc[(exposures.user_id % 10 == 0) & is_late, "arm"] = "new"
    known = Known(logs[0], exposures, logs[0]["at"].max())
    known.units = known.units[known.units.seen_at.between(START + 3 * DAY, START + 15 * DAY)]
    where = "arm IN ('control', 'new') AND assignments.seen_at BETWEEN '2026-03-04' AND '2026-03-16'"
    [row] = compared((logs[0], exposures), where=where)
    assert (
        figures(row) == known.arms(revenue) and "whose first exposure does not meet the condition in where" in row.note
    )


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("arm LIKE 'checkout%'", "If the arm or the time tells experiments apart"),
        (f"({CHECKOUT} AND arm = 'checkout new') OR arm = 'checkout control'", "Join the two with AND"),
    ],
)
def test_an_arm_that_picks_the_experiment_is_refused(logs, where, words):
    exposures = logs[1].assign(arm=logs[1].experiment + " " + logs[1].arm)
    with pytest.raises(DuckbootError, match=words):
        duckboot.compare(logs[0], REVENUE, assignments=exposures, where=where, control="checkout control", **DESIGN)


def with_tester(logs, day):
    tester = {"user_id": [9_999], "experiment": "checkout", "arm": "new", "seen_at": pd.Timestamp(day)}
    return logs[0], pd.concat([logs[1], pd.DataFrame(tester)])


def test_a_stray_exposure_does_not_start_the_plan(logs):
    early = with_tester(logs, "1970-01-01")
    with pytest.raises(DuckbootError, match="as early as 1970-01-01 .* Give '2026-03-01' as started_at"):
        compared(early, sequential="2 days")
    assert list(compared(early, where="seen_at >= '2026-03-01'", sequential="2 days")) == list(
        compared(logs, sequential="2 days")
    )


@pytest.mark.parametrize(
    ("daily", "launch"),
    [
        ([1, *[0] * 20, 30, 30], "2026-03-22"),
        ([2, 0, 0, 0, 5, 0, 1, 0, 0, 10, 200, 200], "2026-03-10"),
        ([*[1] * 9, 300], "2026-03-10"),
        ([4, 0, 0, 100, 100], None),  # late on a Friday
        ([*[5] * 10, *[2_000] * 3], None),  # a ramp-up
        ([100, *[0] * 6, 1_000], None),  # a weekly mailing
    ],
)
def test_what_is_taken_for_a_launch(daily, launch):
    days = np.repeat(pd.date_range(START, periods=len(daily)), daily)
    rows = pd.DataFrame({"day": days, "x": np.arange(len(days)) % 3, "arm": np.resize(["control", "new"], len(days))})
    options = {"variant": "arm", "event_time": "day", "sequential": "1 day", "resamples": 100}
    if launch:
        with pytest.raises(DuckbootError, match=f"Give '{launch}' as started_at"):
            duckboot.compare(rows, "avg(x)", **options)
    else:
        assert duckboot.compare(rows, "avg(x)", **options)[0].look == START.date()


@pytest.mark.parametrize("year", [2001, 2150])
@pytest.mark.parametrize(
    ("daily", "days_read"),
    [
        ([*[200] * 9, 80, 0, 1, 1, 0, 0, 2, *[0] * 40, 1], 10),
        ([*[200] * 9, 2, *[0] * 900, 15], 10),  # a day that has only begun, and a date that stands for "never"
        ([*[4] * 30, *[0] * 60, 1], 30),
        ([900, 300, 100, 35, 12, 4, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1], 18),  # events that thin out
        ([*[50, 50, 50, 50, 50, 0, 0] * 30, 50], 211),  # a Monday
        ([*[200] * 9, *[0] * 40, 200], 50),  # an outage
    ],
)
def test_the_data_alone_shows_where_a_log_ends(con, year, daily, days_read):
    first = pd.Timestamp(year, 1, 1, 12)
    con.register("log", pd.DataFrame({"at": np.repeat(pd.date_range(first, periods=len(daily)), daily)}))
    sql = statement(
        EventClock(Spec("compare", ()).changed(event_time="at"), Source("log")).ctes(), "FROM duckboot_clock"
    )
    [(as_of, strays)] = con.sql(sql).select("_until - 1, _misdated").fetchall()
    assert (times.calendar_time(as_of), strays) == (first + (days_read - 1) * DAY, sum(daily[days_read:]))


def test_sql_and_the_shell_are_as_careful(logs, con, tmp_path):
    events, exposures = str(tmp_path / "events.parquet"), str(tmp_path / "exposures.parquet")
    logs[0].to_parquet(events)
    with_tester(logs, "2026-02-01")[1].to_parquet(exposures)
    metric = f"avg(sum(amount) FILTER ({DAY_7}))"

    def asked(**options):
        options |= DESIGN | {"assignments": exposures}
        given = ", ".join(
            f'"{name}" := {value if name == "resamples" else f"$${value}$$"}' for name, value in options.items()
        )
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        shell = CliRunner().invoke(cli, ["compare", events, "-m", metric, *flags, "--format=json"])
        return f"SELECT variant_estimate, variant_units FROM boot_compare('{events}', '{metric}', {given})", shell

    sql, shell = asked(where=CHECKOUT, sequential="9 days")
    assert "Give '2026-03-01' as --started-at" in shell.stderr
    with pytest.raises(Exception, match="Give '2026-03-01' as started_at"):
        con.execute(sql).fetchall()
    known = Known(*logs, logs[0]["at"].max())
    known.units = known.units[known.units.seen_at >= START + 2 * DAY]
    (estimate, _), (units, _) = known.arms(revenue, 7, 8)
    sql, shell = asked(where=f"{CHECKOUT} AND seen_at >= '2026-03-03'")
    printed = [(row["variant_estimate"], row["variant_units"]) for row in json.loads(shell.stdout)]
    assert con.execute(sql).fetchall() == printed == [(pytest.approx(estimate), units)]


def test_a_plan_accounts_for_its_units_as_compare_does(logs):
    metrics = [
        f"avg(sum(amount) FILTER ({DAY_7})) AS day_7",
        "avg(sum(amount) FILTER (since_exposure < to_days(age::INTEGER))) AS early",
    ]
    options = DESIGN | {"assignments": logs[1], "where": CHECKOUT, "metric_window": {"early": "3 days"}}
    plans = duckboot.power(logs[0], metrics, units=1_000, units_per_day=100, splits=0, **options)
    for plan, row, days in zip(plans, duckboot.compare(logs[0], metrics, **options), (18, 13), strict=True):
        assert row.note[row.note.index("Of ") :] in plan.note and "seen in several" in plan.note
        assert (plan.past_units, plan.days) == (row.variant_units + row.control_units, days)
