"""Simulated figures on which a plain bootstrap fails: gaps of small segments, near ties, whole numbers and skew."""

import numpy as np
import pytest
from scipy import stats

import duckboot

ARMS = {"variant": "arm", "control": 0}


def revenue(rng, buying):
    return (rng.random(len(buying)) < buying) * rng.lognormal(4, 0.9, len(buying))


@pytest.mark.parametrize("variant_share", [0.1, 0.5, 0.9])
def test_small_segments_of_rare_revenue_show_no_false_gaps(variant_share):
    rng = np.random.default_rng(5)
    arm = (rng.random(100_000) < variant_share).astype(int)
    data = {"arm": arm, "x": revenue(rng, 0.006 * (1 + arm)), "g": rng.integers(100, size=len(arm))}
    rows = duckboot.compare(data, "avg(x)", by="g", heterogeneity=True, split="any", resamples=300, **ARMS)[1:]
    assert sum(row.gap_p_value is not None for row in rows) > 90
    for name in ("gap", "lift_gap"):
        tested = [row for row in rows if row[f"{name}_p_value"] is not None]
        assert all(row[f"{name}_p_value"] > 0.001 for row in tested)
        assert max(sum(row[f"{name}_low"] > 0 for row in tested), sum(row[f"{name}_high"] < 0 for row in tested)) <= 4
        for row in tested:
            assert (row[f"{name}_p_value"] < 0.05) == (not row[f"{name}_low"] <= 0 <= row[f"{name}_high"])


def test_a_segment_that_happens_to_lack_events_has_the_gap_of_a_score_test():
    converted = np.concatenate([np.arange(n) < k for n, k in ((150, 1), (1000, 30), (3000, 90), (20_000, 600))])
    data = {"x": converted, "arm": np.repeat([1, 0, 1, 0], [150, 1000, 3000, 20_000]), "g": np.arange(24_150) >= 1150}
    row = duckboot.compare(data, "avg(x)", by="g", heterogeneity=True, split="any", resamples=300, **ARMS)[1]
    error = (0.03 * 0.97 * (1 / 150 + 1 / 1000 + 1 / 3000 + 1 / 20_000)) ** 0.5
    assert row.gap_p_value == pytest.approx(2 * stats.norm.cdf(row.gap / error), abs=0.02)


def test_the_gaps_of_normal_segments_are_the_textbook_ones_whatever_their_spreads():
    rng = np.random.default_rng(6)
    means, spreads = np.array([4.4, 4, 20, 20]), np.array([1, 1, 8, 8])
    x = rng.normal(means, spreads, (500, 4))
    data = {"x": x.ravel(), "arm": np.tile([1, 0, 1, 0], len(x)), "g": np.tile([0, 0, 1, 1], len(x))}
    _, first, second = duckboot.compare(data, "avg(x)", by="g", heterogeneity=True, resamples=300, **ARMS)
    means, errors, z = x.mean(axis=0), stats.sem(x), stats.norm.isf(0.025)
    assert first.gap_high - first.gap == pytest.approx(z * np.linalg.norm(errors), rel=0.01)
    lift_error = np.linalg.norm(errors / means * np.repeat(means[::2] / means[1::2], 2))
    assert first.lift_gap_high - first.lift_gap_low == pytest.approx(2 * z * lift_error, rel=0.01)
    assert (first.lift_gap_low, first.lift_gap_p_value) == pytest.approx(
        (-second.lift_gap_high, second.lift_gap_p_value), rel=0.01
    )


@pytest.mark.parametrize(("shift", "least", "most"), [(0, 0.015, 0.06), (2, 0.33, 0.5)])
def test_a_median_of_whole_numbers_keeps_its_level_and_its_power(shift, least, most):
    rng = np.random.default_rng(7)
    arm = np.tile([0, 1], 400 * 500)
    x = rng.lognormal(2.7, 1, len(arm)).round() + shift * arm
    data = {"arm": arm, "x": x, "g": np.arange(len(arm)) // 1000}
    rows = duckboot.compare(data, "median(x)", by="g", correction="none", resamples=1000, **ARMS)
    assert least < np.mean([row.p_value < 0.05 for row in rows]) < most
    for row in rows:
        assert (row.p_value < 0.05) == (row.difference_low > 0 or row.difference_high < 0)
        assert (row.p_value < 0.05) == (row.lift_low > 0 or row.lift_high < 0)


def test_survival_has_no_value_where_times_are_negative():
    data = {"days": np.arange(-10, 90), "died": np.arange(100) % 3 > 0}
    for row in duckboot.ci(data, "survival(days, died, [0, 30])"):
        assert (row.estimate, row.low, row.flags) == (None, None, ["undefined"])
        assert "times are negative" in row.note


def groups_of_100(means, seed):
    x = np.random.default_rng(seed).normal(means, 1, (100, len(means)))
    return {"x": x.ravel(), "g": np.tile(np.arange(len(means)), 100)}


def test_ranks_and_extremes_hold_at_near_ties():
    means, misses = np.arange(10) / 100, np.zeros(2)
    metrics = ["rank() OVER (ORDER BY avg(x) DESC)", "max(avg(x)) OVER ()"]
    for seed in range(10):
        rows = duckboot.ci(groups_of_100(means, seed), metrics, by="g", resamples=1000)
        leader, top = min(rows[::2], key=lambda row: row.estimate), rows[1]
        misses += [not leader.low <= 10 - leader["g"] <= leader.high, not top.low <= means[-1] <= top.high]
    assert misses.max() <= 1
    assert (top.method, top.flags) == ("projection", []) and "nearly tied" in top.note


def test_a_clear_order_keeps_its_narrow_intervals():
    data = groups_of_100([0, 0, 3], 0)
    rows = duckboot.ci(data, ["rank() OVER (ORDER BY avg(x) DESC)", "max(avg(x)) OVER ()", "avg(x)"], by="g")
    assert [(row.low, row.high) for row in rows[::3]] == [(2, 3), (2, 3), (1, 1)]
    assert (rows[1].low, rows[1].high) == (rows[-1].low, rows[-1].high)


def test_a_difference_in_an_extreme_of_near_ties_gets_no_interval():
    data = groups_of_100(np.zeros(10), 0) | {"arm": np.arange(1000) // 500}
    row = duckboot.compare(data, "max(avg(x)) OVER ()", by="g", resamples=1000, **ARMS)[0]
    assert (row.difference_low, row.p_value, row.flags) == (None, None, ["invalid_bootstrap"])


@pytest.mark.parametrize("figure", ["max(m) - min(m)", "max(m) / min(m)", "max(m) - avg(m)"])
def test_a_range_of_near_ties_gets_no_interval(figure):
    text = f"WITH means AS (SELECT g, avg(x) AS m FROM t GROUP BY g) SELECT {figure} AS spread FROM means"
    samples = (groups_of_100(10 + step * np.arange(10), 0) for step in (0.01, 1))
    tied, apart = (duckboot.query(text, tables={"t": data}, independent=True, resamples=1000)[0] for data in samples)
    assert (tied.low, tied.flags) == (None, ["invalid_bootstrap"]) and "turns sharply" in tied.note
    assert apart.low < apart.estimate < apart.high and not apart.flags


def test_guardrails_are_tested_for_harm_together():
    noise = np.repeat(np.random.default_rng(8).normal(10, 1, 1000), 2)
    arm, error = np.tile([0, 1], 1000), noise.std() * (2 / 1000) ** 0.5

    def decision(errors_of_harm, guardrails):
        data = {"arm": arm, "gain": noise + arm, "harm": noise - arm * errors_of_harm * error, "same": noise}
        names = [f"g{number}" for number in range(guardrails)]
        metrics = ["avg(gain) AS gain", "avg(harm) AS g0", *(f"avg(same) AS {name}" for name in names[1:])]
        goals, margins = dict.fromkeys(["gain", *names], "higher"), dict.fromkeys(names, 0.001)
        return duckboot.compare(data, metrics, goals=goals, margins=margins, resamples=2000, **ARMS)[0].decision

    assert [decision(2.3, 1), decision(2.3, 10), decision(3.5, 10)] == ["reject", "inconclusive", "reject"]


@pytest.mark.parametrize(("values", "flagged"), [(stats.lognorm(1), (0.95, 1)), (stats.norm(), (0, 0.06))])
def test_a_spread_of_skewed_values_is_flagged(values, flagged):
    data = {"x": values.rvs(20_000, random_state=9), "g": np.arange(20_000) // 100}
    rows = duckboot.ci(data, "stddev(x)", by="g", resamples=1000)
    assert flagged[0] <= np.mean(["skewed" in row.flags for row in rows]) <= flagged[1]
    assert np.mean([not (row.flags or row.low <= values.std() <= row.high) for row in rows]) <= 0.07


@pytest.mark.parametrize("size", [30, 200])
@pytest.mark.parametrize(("values", "flagged"), [(stats.lognorm(1), True), (stats.norm(), False)])
def test_a_band_of_skewed_means_is_flagged_whole(values, flagged, size):
    data = {"x": values.rvs(30 * size, random_state=10), "g": np.arange(30 * size) // size}
    rows = duckboot.ci(data, "avg(x)", by="g", simultaneous=True)
    assert {"skewed" in row.flags for row in rows} == {flagged}


def test_a_heavy_tail_costs_precision_and_casts_no_doubt():
    rng = np.random.default_rng(11)
    arm = np.tile([0, 1], 1000)
    x = np.append(rng.normal(10, 1, 1999) + 2 * arm[:-1], 60)
    result = duckboot.compare({"arm": arm, "x": x}, "avg(x) AS x", goals={"x": "higher"}, **ARMS)
    assert (result[0].flags, result[0].decision) == (["heavy_tails"], "ship")
    assert "precision" in result[0].note
    assert "doubt" not in str(result)


def test_a_coefficient_of_variation_of_skewed_values_seldom_misses_without_a_flag(rng):
    data = {"sample": np.arange(20_000) // 100, "x": rng.lognormal(size=20_000)}
    rows = duckboot.ci(data, "stddev(x) / avg(x)", by="sample", resamples=500)
    assert np.mean([not row.flags and not row.low <= np.sqrt(np.e - 1) <= row.high for row in rows]) < 0.03
