"""Each flag fires on its cause, stays quiet just short of it, and says what to do."""

import numpy as np
import pytest

import duckboot
from benchmarks.coverage.cases import one_sample, two_arms
from benchmarks.coverage.flags import CAUCHY, flag_rates
from benchmarks.coverage.populations import EXPONENTIAL, NORMAL
from duckboot.notes.flags import FLAGS
from duckboot.notes.remarks import REMARKS


def normal(n, seed=0):
    return np.random.default_rng(seed).normal(10, 1, n)


def ci(x, metric="avg(x)", **options):
    return duckboot.ci({"x": x, "t": np.arange(len(x))}, metric, resamples=1000, **options)[0]


def compare(variant, control, labels=("b", "a"), **options):
    x, arm = [*variant, *control], [labels[0]] * len(variant) + [labels[1]] * len(control)
    data = {"x": x, "arm": arm, "id": np.arange(len(x))}
    return duckboot.compare(data, "avg(x)", variant="arm", control=labels[1], **options)[0]


def test_few_units():
    assert ci(normal(19)).flags == ["few_units"]
    assert "Only 19 units" in ci(normal(19)).note
    assert ci(normal(20)).flags == []
    assert "in arm 'b'" in compare(normal(5), normal(50)).note


def test_few_blocks():
    assert "Only 5 blocks" in ci(normal(100), time="t", block_length=20).note
    assert ci(normal(100), time="t", block_length=10).flags == []


@pytest.mark.parametrize("values", [np.ones(10), normal(10)], ids=["conversions", "revenue"])
def test_few_events(values):
    assert ci(np.concatenate([values[:9], np.zeros(200)])).flags == ["few_events"]
    assert ci(np.concatenate([values, np.zeros(200)])).flags == []


def test_few_failures_are_few_events():
    assert "Only 3 units" in ci(1.0 * (np.arange(200) >= 3)).note


def test_no_variation():
    assert ci(np.full(30, 7.5)).flags == ["no_variation"]


def test_one_dominant_unit():
    x = np.append(normal(999), 500)
    assert ci(x).flags == ["heavy_tails"]
    assert "100% of the variance" in ci(x).note
    assert ci(x, "median(x)").flags == ci(x, "winsorized_mean(x, 0.01, 0.99)").flags == []


def test_small_counts_are_no_heavy_tail_until_one_is_huge():
    counts = np.repeat([0.0, 1, 2, 4], [75, 21, 3, 1])
    assert ci(counts).flags == []
    assert ci(np.append(counts, 60)).flags == ["heavy_tails"]


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_thin_tail(share):
    thin = ci(normal(35), f"quantile_cont(x, {share})")
    assert thin.flags == ["thin_tail"]
    assert "at least 36 values" in thin.note
    assert ci(normal(36), f"quantile_cont(x, {share})").flags == []


def test_undefined_resamples():
    row = ci(normal(50), "sum(x) / count(*) FILTER (WHERE t < 2)")
    assert "undefined_resamples" in row.flags
    share = float(row.note.split("undefined in ")[1].split("%")[0]) / 100
    assert share == pytest.approx((48 / 50) ** 50, abs=0.04)


def test_the_resamples_that_a_note_names_settle_the_verdict():
    variant, control = normal(100, 1), normal(100, 2)
    error = np.sqrt(variant.var(ddof=1) / 100 + control.var(ddof=1) / 100)
    variant += control.mean() - variant.mean() + 2.03 * error  # p is about 0.044
    rough = [compare(variant, control, resamples=500, seed=seed) for seed in range(10)]
    assert {row.verdict for row in rough} == {"higher", "inconclusive"}
    flagged = [row for row in rough if "seed_sensitive" in row.flags]
    assert len(flagged) >= 8
    needed = max(int(row.note.split("About ")[1].split()[0].replace(",", "")) for row in flagged)
    assert {compare(variant, control, resamples=needed, seed=seed).verdict for seed in range(5)} == {"higher"}
    assert compare(variant + error, control).flags == []


def test_a_guardrail_bound_near_its_margin_is_seed_sensitive():
    variant, control = normal(100, 1) + 20, normal(100, 2) + 20
    guarded = {"goals": {"avg(x)": "higher"}, "resamples": 2000}
    margin = -compare(variant, control, resamples=200_000).lift_low
    near = [compare(variant, control, margins={"avg(x)": margin}, seed=seed, **guarded) for seed in range(20)]
    assert {row.verdict for row in near} == {"non_inferior", "inconclusive"}
    assert sum("seed_sensitive" in row.flags for row in near) >= 17
    assert compare(variant, control, margins={"avg(x)": 1.5 * margin}, **guarded).flags == []


def test_date_variant():
    dates = ("2026-02-01", "2026-01-01")
    assert compare(normal(50), normal(50), dates).flags == ["date_variant"]
    assert compare(normal(50), normal(50), dates, unit="id").flags == ["date_variant"]


def test_uneven_nulls():
    holed = [*normal(150), *[None] * 50]
    assert "25.0% of the variant's rows are NULL against 0.0%" in compare(holed, normal(200)).note
    assert compare(holed, holed).flags == []


@pytest.mark.parametrize("population", [NORMAL, EXPONENTIAL], ids=lambda each: each.name)
def test_healthy_data_is_seldom_flagged(population):
    for case in (one_sample(population, "mean", 100), two_arms(population, 100, 100)):
        rates = flag_rates(case, 200, resamples=200)
        del rates["seed_sensitive"]  # with so few resamples it should fire
        assert max(rates.values(), default=0) < 2


def test_a_cauchy_mean_is_flagged():
    assert flag_rates(one_sample(CAUCHY, "mean", 100), 300, resamples=200)["heavy_tails"] >= 95


def test_every_note_is_a_sentence():
    for wording in (*FLAGS.values(), *REMARKS.values()):
        for template in wording.templates:
            assert template.endswith((".", "{reason}", "{text}"))


def test_a_log_of_two_tests_is_told_its_real_cure_alone(rng):
    users, start = np.tile(np.arange(600), 2), np.datetime64("2026-01-05T00", "s")
    arms = np.where(rng.random(1200) < 0.5, "control", np.repeat(["red", "short"], 600))
    exposures = {"user_id": users, "arm": arms, "seen_at": start + rng.integers(7 * 86400, size=1200)}
    orders = {"user_id": users, "paid_at": start + rng.integers(7 * 86400, size=1200), "x": rng.random(1200)}
    logs = {"assignments": exposures, "unit": "user_id", "exposed_at": "seen_at", "event_time": "paid_at"}
    result = duckboot.compare(orders, "avg(sum(x))", variant="arm", split="equal", resamples=500, **logs)
    assert all(row.verdict == "invalid" and "names them as experiment" in row.note for row in result)
    assert "several tests" in str(result).splitlines()[1] and "planned split" not in str(result)


@pytest.mark.parametrize("metric", ["count(DISTINCT u)", "max(u)"])
def test_a_future_sample_without_a_range_has_no_estimate(metric):
    [row] = duckboot.ci({"u": np.arange(900) % 200}, metric, future=30, resamples=500)
    assert (row.estimate, row.low, row.flags) == (None, None, ["invalid_bootstrap"])
