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
