"""Planning, against the textbook formulas and against simulated experiments."""

import json
import math
import subprocess
import sys

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from logs import simulated
from scipy import stats

import duckboot
from duckboot.frontends.commands.tools import power_command
from duckboot.tools.power import splits

N = 4000
Z = stats.norm.ppf(0.975) + stats.norm.ppf(0.8)
rng = np.random.default_rng(0)
before = rng.normal(size=N)
PAST = {
    "x": 2 + 0.8 * before + 0.6 * rng.normal(size=N),
    "before": before,
    "bought": np.arange(N) % 5 == 0,
    "user": np.arange(N) // 4,
    "g": np.arange(N) % 2,
}


def planned(metric="avg(x)", data=PAST, **options):
    [row] = duckboot.power(data, metric, **{"splits": 0} | options)
    return row


def test_a_mean_needs_the_textbook_units_in_total():
    row = planned(lift=0.05)
    assert row.units == pytest.approx(4 * (Z * PAST["x"].std() / row.difference) ** 2, rel=0.03)
    assert (row.baseline, row.past_units, row.power) == (pytest.approx(PAST["x"].mean()), N, 0.8)
    assert row.control_units == row.variant_units == row.units / 2


@pytest.mark.parametrize("lift", [0.3, -0.3])
def test_a_rate_has_the_binomial_variance_of_each_arm(lift):
    p, q = 0.2, 0.2 * (1 + lift)
    assert planned("avg(bought)", lift=lift).variant_units == pytest.approx(
        Z**2 * (p * (1 - p) + q * (1 - q)) / (p - q) ** 2, rel=0.03
    )


def test_units_lift_and_power_answer_one_another():
    units = planned("avg(bought)", lift=0.1, power=0.9).units
    assert planned("avg(bought)", units=units, power=0.9).lift == pytest.approx(0.1, rel=1e-3)
    assert planned("avg(bought)", units=units, lift=0.1).power == pytest.approx(0.9, abs=1e-3)
    assert planned().units == N
    assert planned(alternative="less").lift < 0


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ({"covariates": "before"}, 1 - 0.8**2),
        ({"unit": "user"}, PAST["x"].reshape(-1, 4).mean(axis=1).var() / PAST["x"].var()),
        ({"split": {"new": 0.1, "control": 0.9}}, 0.25 / 0.09),
        ({"split": {"a": 1, "b": 1, "c": 1}}, 1.5 * ((stats.norm.ppf(0.9875) + stats.norm.ppf(0.8)) / Z) ** 2),
        ({"alternative": "greater"}, ((stats.norm.ppf(0.95) + stats.norm.ppf(0.8)) / Z) ** 2),
    ],
)
def test_the_design_scales_the_units(options, factor):
    assert planned(lift=0.02, **options).units / planned(lift=0.02).units == pytest.approx(factor, rel=0.08)


def test_units_that_a_metric_skips_still_count():
    among_buyers, buyers = planned("avg(x) FILTER (bought)", lift=0.02), planned(where="bought", lift=0.02)
    assert among_buyers.units == pytest.approx(5 * buyers.units, rel=0.05)


def test_a_total_also_varies_with_the_size_of_its_arm():
    x = PAST["x"]
    assert planned("sum(x)", lift=0.02).units == pytest.approx(4 * (Z / 0.02 / x.mean()) ** 2 * (x**2).mean(), rel=0.04)
    assert planned("sum(x)", lift=0.02, split={"a": 9, "b": 1}, independent=True).flags == ["unequal_totals"]


def test_each_group_and_metric_is_planned_on_its_own():
    plans = duckboot.power(PAST | {"units": PAST["g"]}, ["avg(x)", "max(x)"], by="units", lift=0.05, splits=0)
    assert [(row.by_units, row.metric, row.past_units) for row in plans] == [
        (g, metric, N / 2) for g in (0, 1) for metric in ("avg(x)", "max(x)")
    ]
    assert (plans[1].units, plans[1].flags) == (None, ["invalid_bootstrap"])
    assert plans[2].units == pytest.approx(planned(where="g = 1", lift=0.05).units, rel=0.04)
    assert plans.to_arrow().column_names[:2] == ["by_units", "metric"]


def test_a_python_metric_is_planned_and_skips_the_slow_splits():
    row = planned(
        lambda rows: rows["x"].to_numpy().mean(), {"x": PAST["x"][:300]}, lift=0.05, resamples=400, splits=None
    )
    assert row.units == pytest.approx(planned(data={"x": PAST["x"][:300]}, lift=0.05).units, rel=0.2)
    assert row.splits == 0 and "Give splits" in row.note


def test_the_planned_size_gives_the_planned_power_for_a_median():
    draw = np.random.default_rng(1)
    arm = planned("median(x)", {"x": draw.lognormal(0, 0.5, 100_000)}, lift=0.12).control_units
    treated = np.arange(800 * arm) % 2
    trials = {"trial": np.arange(800 * arm) // (2 * arm), "arm": treated}
    trials["x"] = draw.lognormal(0, 0.5, 800 * arm) * (1 + 0.12 * treated)
    result = duckboot.compare(
        trials, "median(x)", variant="arm", control=0, by="trial", correction="none", resamples=999
    )
    assert np.mean([row.verdict == "higher" for row in result]) == pytest.approx(0.8, abs=0.08)


def test_the_plan_for_a_median_is_steady_and_agrees_with_theory():
    """A normal median's variance is pi / 2 times the mean's."""
    samples = (np.random.default_rng(seed).normal(2, 1, 60_000) for seed in range(6))
    units = np.array([planned("median(x)", {"x": x}, lift=0.05, resamples=2000).units for x in samples])
    assert np.sqrt(np.mean((units / (2 * np.pi * (Z / 0.1) ** 2) - 1) ** 2)) < 0.07


def test_a_median_of_tied_values_is_flagged():
    assert "rough_plan" in planned("median(x)", {"x": [2] * 499 + [3] * 501}, lift=0.1).flags


def test_splits_are_of_whole_units_at_the_planned_size():
    data = {"user": PAST["user"], "x": PAST["x"][PAST["user"]]}
    row = planned(data=data, unit="user", units=300, splits=300, level=0.8)
    assert (row.splits, row.flags) == (300, [])
    assert row.split_units == pytest.approx(300, rel=0.15)
    assert row.false_positive_rate == pytest.approx(0.2, abs=0.07)
    assert row.false_positive_low < row.false_positive_rate < row.false_positive_high


def test_a_test_that_errs_too_often_is_flagged(monkeypatch):
    compare = splits.verbs.compare

    def overconfident(*given, **options):
        result = compare(*given, **options)
        for row in result:
            row.p_value /= 6
        return result

    monkeypatch.setattr(splits.verbs, "compare", overconfident)
    assert planned(units=200, splits=100).flags == ["false_positives"]


@pytest.mark.parametrize(
    ("data", "options", "flag"),
    [
        ([7] * 50, {}, "no_variation"),
        ([1, 2, 3], {}, "few_units"),
        ([-1, 1] * 50, {}, "zero_control"),
        ([0, 1] * 50, {"lift": 5}, "out_of_reach"),
        ([0, 1] * 50, {"lift": 1e-8}, "out_of_reach"),
        ([0, 1] * 50, {"units": 4}, "out_of_reach"),
    ],
)
def test_what_cannot_be_planned_is_flagged(data, options, flag):
    plans = duckboot.power({"x": data}, "avg(x)", **options)
    assert (plans[0].lift, flag in plans[0].flags) == (None, True)
    assert "n/a" in repr(plans)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": 100, "lift": 0.1, "power": 0.9}, "Any two"),
        ({"lift": 0}, "lift of 0"),
        ({"lift": 0.1, "alternative": "less"}, "sign"),
        ({"power": 80}, "Did you mean 0.8"),
        ({"power": 0.01}, "chance alone"),
        ({"split": {"a": 1}}, "each variant"),
        ({"lifts": 0.1}, "Did you mean 'lift'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(duckboot.UsageError, match=message):
        planned(**options)


def test_the_command_gives_the_numbers_of_python(tmp_path):
    path = str(tmp_path / "past.parquet")
    duckdb.from_arrow(pa.table(PAST)).to_parquet(path)
    arguments = [path, "-m", "avg(x)", "--lift", "0.3", "--splits", "20"]
    row = planned(data=path, lift=0.3, splits=20)
    assert f"{row.units:,} in all" in CliRunner().invoke(power_command, arguments).stdout
    [printed] = json.loads(CliRunner().invoke(power_command, [*arguments, "--format", "json"]).stdout)
    assert (printed["units"], printed["false_positive_rate"]) == (row.units, row.false_positive_rate)


def test_the_options_load_no_heavy_library():
    program = "import sys, duckboot.frontends.commands.tools\n"
    program += "sys.exit(bool({'numpy', 'duckdb', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_plan_from_logs_sees_the_units_of_compare_and_answers_in_days():
    events, exposures = simulated(4, users=800)
    metrics = ["avg(sum(amount)) AS revenue", "avg(count(*)) AS visits"]
    logs = {"assignments": exposures, "unit": "user_id", "variant": "arm", "exposed_at": "seen_at", "event_time": "at"}
    logs |= {"where": "experiment = 'checkout'", "pre_period": "10 days", "resamples": 4000}
    logs |= {"metric_window": {"revenue": "7 days", "visits": "2 days"}}
    asked = {"lift": 0.1, "units_per_day": 100, "margins": {"visits": 0.05}}
    fixed = duckboot.power(events, metrics, splits=4, **logs, **asked)
    for plan, row, wait, lift in zip(
        fixed, duckboot.compare(events, metrics, **logs), (7, 2), (0.1, -0.05), strict=True
    ):
        assert plan.past_units == row.variant_units + row.control_units and plan.splits == 4
        assert plan.lift == lift and plan.days == math.ceil(plan.units / 100) + wait
        needed = plan.past_units * (2.8 * row.std_error / (lift * plan.baseline)) ** 2
        assert plan.units == pytest.approx(needed, rel=0.15)
    watched = duckboot.power(events, metrics, splits=0, sequential="28 days", **logs, **asked)
    assert all(1.02 < daily.units / once.units < 1.12 for daily, once in zip(watched, fixed, strict=True))
    assert f"sequential of {watched[0].days} days" in watched[0].note


@pytest.mark.parametrize(
    ("asked", "words"), [({"lift": 0.01}, "366 days at most"), ({"units_per_day": 0.1}, "Plan a longer test")]
)
def test_a_plan_in_days_that_cannot_be_run_is_out_of_reach(asked, words):
    options = {"sequential": "5 days", "units_per_day": 10, "splits": 0, "resamples": 200}
    [plan] = duckboot.power(pa.table({"x": PAST["x"]}), "avg(x)", **options | asked)
    assert "out_of_reach" in plan.flags and words in plan.note


def test_a_metric_whose_name_extends_anothers_does_not_change_its_plan(rng):
    data = {"x": rng.exponential(size=6000), "mobile": np.arange(6000) < 300}
    plans = [
        duckboot.power(data, ["median(x) AS load", f"avg(x) FILTER (mobile) AS {name}"], lift=0.1, splits=0)[0]
        for name in ("mobile_load", '"load.mobile"')
    ]
    assert plans[0].units == plans[1].units


def test_the_days_follow_the_past_logs_enrolment():
    """Each of ten days brings 100 fewer new users than the one before, from 1,000. One came a month early."""
    days = np.repeat(np.arange(10), np.arange(1000, 0, -100))
    seen_at = np.datetime64("2026-03-01") + np.append(days, -30)
    users = np.arange(len(seen_at))
    exposures = pa.table(
        {"user": np.tile(users, 2), "seen_at": np.append(seen_at, seen_at + 1), "half": np.tile(users % 2, 2)}
    )
    events = pa.table({"user": users, "at": seen_at, "x": users % 7})
    logs = {"assignments": exposures, "unit": "user", "exposed_at": "seen_at", "event_time": "at", "splits": 0}

    def plans(**options):
        return duckboot.power(events, "avg(sum(x))", **logs, **options)

    assert [plans(units=units)[0].days for units in (2700, 2701)] == [3, 4]
    assert [row.days for row in plans(units=1351, by="half")] == [4, 4]
    assert plans(units=2700, metric_window="2 days")[0].days == 5
    assert plans(units=2700, units_per_day=100)[0].days == 27
    assert plans(sequential="4 days")[0].units == 3400
    [long] = plans(units=6100)
    assert long.days == 12 and "counts on 300 new units a day" in long.note


def test_a_plan_keeps_the_noise_that_lies_between_days_of_exposure():
    users = np.arange(2000)
    table = pa.table({"user": users, "at": np.datetime64("2026-03-01") + users // 200, "x": users // 200 + users % 2})
    logs = {"assignments": table.select(["user", "at"]).rename_columns(["user", "seen"]), "exposed_at": "seen"}
    options = {"unit": "user", "lift": 0.1, "splits": 0}
    [from_logs] = duckboot.power(table, "avg(sum(x))", event_time="at", **logs, **options)
    assert from_logs.units == pytest.approx(duckboot.power(table, "avg(sum(x))", **options)[0].units, rel=0.05)
