"""A look every day: the boundary against theory, each look against pandas, and what must not move."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from logs import DAY, START, Known, simulated, totals
from scipy.special import ndtr, ndtri

import duckboot
from duckboot import DuckbootError, UsageError
from duckboot.inference import sequential
from duckboot.request.tuning import Tuning

DESIGN = {"unit": "user_id", "variant": "arm", "exposed_at": "seen_at", "event_time": "at", "resamples": 400}
DAYS = np.arange(1.0, 29)
REVENUE = "avg(sum(amount)) AS revenue"


@pytest.fixture(scope="module")
def logs():
    return simulated(2, users=600, days=10, lift=1)


def looked(logs, metrics=REVENUE, **options):
    options = DESIGN | {"sequential": "6 days", "history": True, "where": "experiment = 'checkout'"} | options
    return duckboot.compare(logs[0], metrics, assignments=logs[1], **options)


def daily(rng, shift, days=12, each=200):
    """A row for each user."""
    arm = np.tile(["control", "new"], days * each // 2)
    day = np.datetime64("2026-03-01") + np.arange(days * each) // each
    return pd.DataFrame({"arm": arm, "day": day, "x": 10 + rng.normal(size=len(arm)) + shift * (arm == "new")})


@pytest.mark.parametrize("habit", [0, 5])
def test_the_boundary_spends_the_error_rate_as_planned(rng, habit):
    """`habit` is a part of each day's value that stays the same, so that the looks are no Brownian motion."""
    covariance = np.minimum.outer(DAYS, DAYS) + habit * np.outer(DAYS, DAYS)
    correlation = covariance / np.sqrt(np.outer(*[np.diag(covariance)] * 2))
    boundary = sequential.Boundary.of(correlation, sequential.spent_share(DAYS, 28), 0.05, 2)
    p_values = 2 * ndtr(-abs(np.linalg.cholesky(correlation) @ rng.normal(size=(28, 60_000))))
    for alpha in (0.01, 0.05, 0.2):
        crossed = np.logical_or.accumulate(p_values < boundary.at(alpha)[:, None]).mean(axis=1)
        assert crossed[[20, 27]] == pytest.approx(alpha * np.array([0.75**3, 1]), rel=0.1, abs=0.001)
    assert boundary.rates_crossed(boundary.at(0.05)) == pytest.approx(0.05)


def test_looks_that_are_the_same_cost_nothing_and_independent_ones_all():
    shares = sequential.spent_share(DAYS, 28)
    same, apart = (sequential.Boundary.of(each, shares, 0.05, 2).at(0.05) for each in (np.ones((28, 28)), np.eye(28)))
    assert same == pytest.approx(0.05 * shares, rel=0.01)
    assert apart[1:] == pytest.approx(0.05 * np.diff(shares), rel=0.08)
    assert sequential.equivalent_tail(28, 28, 0.025, 0.8) == pytest.approx(0.025)


@pytest.mark.parametrize("windows", [{}, {"a": 2, "b": 4, "c": 2}, {"a": 2}], ids=["open", "settled", "mixed"])
def test_each_look_has_what_was_known_on_its_day(logs, windows):
    metrics = {
        "a": ("avg(sum(amount))", lambda e, u: totals(e, u).mean()),
        "b": ("sum(amount)", lambda e, u: e.amount.sum()),
        "c": ("avg(coalesce(max(amount), 0))", lambda e, u: e.groupby("user_id").amount.max().sum() / len(u)),
    }
    given = {name: f"{days} days" for name, days in windows.items()}
    result = looked(logs, [f"{sql} AS {name}" for name, (sql, _) in metrics.items()], metric_window=given)
    assert ("duckboot_settled" in result.sql) == (len(windows) == 3)
    assert [row.look for row in result[::3]] == [date(2026, 3, day) for day in range(1, 7)]
    for row in (row for row in result if row.look.day in (1, 5, 6)):
        known, end = Known(*logs, pd.Timestamp(row.look) + DAY - pd.Timedelta(1, "us")), windows.get(row.metric)
        assert f"Of {known.exposed} units" in row.note and f" {len(known.mature(end or 0))} analysed" in row.note
        if end and row.look.day == 1:
            assert row.flags == ["no_data"] and row.variant_units == 0
            continue
        estimates, units = known.arms(metrics[row.metric][1], 0, end)
        assert [row.variant_estimate, row.control_estimate] == pytest.approx(estimates)
        assert [row.variant_units, row.control_units] == units


@pytest.mark.parametrize("options", [{"metric_window": "1 day"}, {"strata": "country"}])
def test_yesterdays_look_does_not_change(logs, options):
    events, exposures = logs[0].dropna(subset="at"), logs[1].dropna(subset=["user_id", "arm", "seen_at"])
    metrics = [REVENUE, "winsorized_mean(sum(amount), 0, 0.9) AS capped"]
    options = options | {"pre_period": "5 days", "goals": {"revenue": "higher"}}
    midnight = START + 3 * DAY
    early = events[events["at"] < midnight], exposures[exposures.seen_at < midnight]
    unpooled = looked(early, metrics, as_of=midnight, **options)
    options["tuning"] = Tuning(pooled_past=150)  # which the third look is the first to pass
    then, now = looked(early, metrics, as_of=midnight, **options), looked((events, exposures), metrics, **options)
    # Buckets get other weights than their units would, so pooling shows in the standard error.
    pooled = [row.std_error != pytest.approx(own.std_error) for row, own in zip(then[::2], unpooled[::2], strict=True)]
    assert pooled == [False, False, True]
    table = now.to_pandas()
    pd.testing.assert_frame_equal(then.to_pandas(), table[table.look < midnight.date()].reset_index(drop=True))


def test_each_days_verdict_is_that_of_its_own_interval(rng):
    data = daily(rng, 0.0)
    data.loc[(data.arm == "new") & (data.day < "2026-03-04"), "x"] += 0.6
    data.loc[(data.arm == "new") & (data.day > "2026-03-06"), "x"] -= 0.45
    options = {"variant": "arm", "event_time": "day", "goals": {"avg(x)": "higher"}, "sequential": "10 days"}
    path = duckboot.compare(data, "avg(x)", history=True, min_days=1, **options)
    first = next(row for row in path if row.difference_low > 0)
    for row in path:
        crossed = row.difference_low > 0
        assert (row.p_value < 0.05, row.verdict == "better", row.decision == "ship") == (crossed,) * 3
        assert row.decided_on == (first.look if crossed else None) and (row.lift_low > 0) == crossed
    result = duckboot.compare(data, "avg(x)", min_days=1, **options)
    assert list(result) == [path[-1]] and path[-1].look == date(2026, 3, 10)
    assert path.decisions == {"new": "inconclusive"} and "2026-03-04" in repr(path) and path.plot()
    assert f"On {first.look} the decision was ship, and acting on it then was valid." in " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("shift", "options", "first"),
    [(1, {}, 7), (1, {"min_days": 3}, 3), (1, {"sequential": "5 days"}, 5), (-1, {}, 1)],
)
def test_a_gain_waits_for_min_days_and_harm_does_not(rng, shift, options, first):
    options = {"goals": {"x": "higher"}, "sequential": "8 days", "resamples": 400} | options
    path = duckboot.compare(daily(rng, shift), "avg(x) AS x", variant="arm", event_time="day", history=True, **options)
    assert [row.look.day for row in path if row.decision == "continue"] == list(range(1, first))
    assert path[-1].decided_on == date(2026, 3, first) and ("days of data" in (path[0].note or "")) == (shift > 0)


def test_a_look_too_thin_to_judge_passes_its_share_on(rng):
    """The first day's two users in each arm lie far apart, and close to each other."""
    slow = pd.DataFrame({"arm": ["control", "new"] * 2, "day": pd.Timestamp("2026-02-28"), "x": [9, 12, 9.1, 12.1]})
    data = pd.concat([slow, daily(rng, 0.0, days=1)])
    options = {"variant": "arm", "event_time": "day", "sequential": "2 days", "history": True}
    thin, last = duckboot.compare(data, "median(x)", **options)
    assert (thin.verdict, thin.p_value, thin.difference_low) == ("inconclusive", None, None)
    assert thin.difference == pytest.approx(3) and "too little data" in thin.note
    [once] = duckboot.compare(data, "median(x)", variant="arm")
    assert last.p_value == pytest.approx(once.p_value, abs=0.02)
    assert last.difference_low == pytest.approx(once.difference_low, abs=0.05 * once.std_error)


def test_a_verdict_that_comes_back_is_dated_from_its_return():
    data = pd.DataFrame({"arm": ["control", "new"] * 800, "x": np.tile([9.0, 9, 11, 11], 400)})
    data["day"] = np.repeat(pd.date_range("2026-03-01", periods=4), 400)
    data["x"] += (data.arm == "new") * np.repeat([2, -2, 2, 2], 400)
    path = duckboot.compare(data, "avg(x)", variant="arm", event_time="day", sequential="4 days", history=True)
    assert [row.decided_on and row.decided_on.day for row in path] == [1, None, 3, 3]


def test_the_last_interval_is_that_of_the_boundary_whatever_the_unit(rng):
    data = daily(rng, 0.0).assign(user=lambda rows: rows.index)
    options = {"variant": "arm", "event_time": "day", "sequential": "12 days", "method": "normal", "resamples": 1000}
    days = DAYS[:12]
    boundary = sequential.Boundary.of(sequential.correlation_of_sums(days), sequential.spent_share(days, 12), 0.05, 2)
    for unit in (None, "user"):
        [row] = duckboot.compare(data, "avg(x)", unit=unit, **options)
        reach = (row.difference_high - row.difference_low) / 2 / row.std_error
        assert reach == pytest.approx(-ndtri(boundary.at(0.05)[-1] / 2), rel=0.02)


def test_a_guardrail_is_worse_early_only_beyond_its_margin(rng):
    def path(shift):
        options = {"goals": {"x": "higher"}, "margins": {"x": 0.03}, "sequential": "12 days", "resamples": 1000}
        data = daily(rng, shift)
        return duckboot.compare(data, "avg(x) AS x", variant="arm", event_time="day", history=True, **options)

    slight, grave = path(-0.3), path(-2)
    assert slight[-2].p_value < 0.05 and [row.decision for row in slight] == ["continue"] * 11 + ["reject"]
    assert grave[-1].decided_on == date(2026, 3, 1)


@pytest.mark.parametrize(
    ("early", "late", "margin", "verdicts"),
    [
        (0, -3, 0.1, ["non_inferior", "worse"]),
        (0, -2.05, 0.1, ["non_inferior", "inconclusive"]),
        (3, -9, 0.1, ["better", "worse"]),
        (3, -6, None, ["better", "worse"]),
    ],
)
@pytest.mark.parametrize("goal", ["higher", "lower"])
def test_a_favourable_verdict_does_not_outlast_later_harm(early, late, margin, verdicts, goal):
    data = pd.DataFrame({"arm": ["control", "new"] * 400, "x": np.tile([9.0, 9, 11, 11], 200)})
    data["day"] = np.repeat(pd.date_range("2026-03-01", periods=2), 400)
    data["x"] += (data.arm == "new") * np.repeat([early, late], 400) * (1 if goal == "higher" else -1)
    options = {"goals": {"x": goal}, "margins": margin and {"x": margin}, "sequential": "3 days", "resamples": 200}
    path = duckboot.compare(data, "avg(x) AS x", variant="arm", event_time="day", history=True, min_days=1, **options)
    assert [row.verdict for row in path] == verdicts
    assert path[1].decided_on == (path[1].look if verdicts[1] == "worse" else None)
    assert path[1].decision == ("reject" if verdicts[1] == "worse" else "continue")


def test_lost_units_and_repeated_ids_turn_a_look_invalid(rng):
    data, options = daily(rng, 1.0), {"variant": "arm", "event_time": "day", "sequential": "12 days", "resamples": 400}
    lossy = data[(data.arm == "control") | (data.day < "2026-03-07")]
    path = duckboot.compare(lossy, "avg(x)", split="equal", history=True, **options)
    assert [row.verdict for row in path][5::6] == ["higher", "invalid"] and path[-1].decided_on is None
    repeated = data.assign(user_id=data.index % 200, x=np.tile(rng.normal(size=200), 12))
    assert "repeated_id" in duckboot.compare(repeated, "avg(x)", **options)[0].flags


def test_daily_sketches_give_the_looks_of_their_rows(logs, con):
    known = Known(*logs, START + 30 * DAY)
    users = known.units.reset_index()[["user_id", "arm", "seen_at"]]
    events = logs[0].dropna(subset="at").assign(day=lambda rows: rows["at"].dt.date)
    metrics = ["sum(amount) / count(DISTINCT user_id) AS revenue", "avg(amount)"]
    design = {"unit": "user_id", "variant": "arm", "assignments": users, "exposed_at": "seen_at", "event_time": "day"}
    sketches = duckboot.sketch(events, metrics, by="day", **design)
    options = design | {"sequential": "12 days", "history": True, "resamples": 1000, "as_of": "2026-03-07"}
    rows, merged = (
        duckboot.compare(events, metrics, **options),
        duckboot.compare(sketches, metrics, sketched=True, **options),
    )
    assert len(rows) == 14 and [(row.look, pytest.approx(row.difference)) for row in rows] == [
        (row.look, row.difference) for row in merged
    ]
    assert merged[-2].variant_units == rows[-2].variant_units and merged[-2].verdict == rows[-2].verdict == "higher"
    assert merged[-2].difference_low == pytest.approx(rows[-2].difference_low, abs=0.5 * rows[-2].std_error)
    con.register("sketches", sketches)
    alone = "FROM boot_compare('sketches', 'avg(amount)', variant := 'arm', sketched := true, event_time := 'day'"
    given = "sequential := '7 days', min_days := 3, resamples := 400"
    found = con.sql(f"SELECT look, difference {alone}, {given})").fetchall()
    assert found == [(rows[-1].look, pytest.approx(rows[-1].difference))]


def test_sql_gives_the_same_history_and_replicates(logs, con):
    con.register("events", logs[0])
    con.register("exposures", logs[1])
    expected = looked(logs, by="country", goals={"revenue": "higher"}, sequential="3 days")
    given = ", ".join(f"{name} := {value!r}" for name, value in DESIGN.items())
    found = con.sql(f"""
        FROM boot_compare('events', '{REVENUE}', assignments := 'exposures', {given}, by := 'country', history := true,
            "where" := $$experiment = 'checkout'$$, sequential := INTERVAL 3 DAY, goals := {{'revenue': 'higher'}})
    """)
    pd.testing.assert_frame_equal(found.to_arrow_table().to_pandas(), expected.to_pandas())
    assert len(set(expected.replicates()["look"].to_pylist())) == 3


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"sequential": "36 hours"}, UsageError, "whole days"),
        ({"sequential": "400 days"}, UsageError, "up to 366"),
        ({"metric_window": "10 days"}, UsageError, "Plan a longer test"),
        ({"sequential": None}, UsageError, "history needs sequential"),
        ({"by": "country", "heterogeneity": True}, UsageError, "gaps do not allow"),
        ({"as_of": "2026-03-01 12:00"}, DuckbootError, "first day has not ended"),
        ({"where": "experiment = 'none'"}, DuckbootError, "No rows meet"),
    ],
)
def test_mistakes_name_their_cure(logs, options, error, words):
    with pytest.raises(error, match=words):
        looked(logs, **options)
