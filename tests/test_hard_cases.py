"""Faults that users have met in other tools."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import duckboot
from duckboot import DuckbootError
from duckboot.inference.distribution import Distribution


def one(values, metric="avg(x)", **options):
    [row] = duckboot.ci(values if isinstance(values, dict) else {"x": values}, metric, **options)
    return row


def arms(control, variant):
    return {"x": [*control, *variant], "arm": ["control"] * len(control) + ["b"] * len(variant)}


def two(control, variant, metric="avg(x)", **options):
    [row] = duckboot.compare(arms(control, variant), metric, variant="arm", **options)
    return row


@pytest.fixture
def accelerations(monkeypatch):
    seen, original = [], Distribution.acceleration.func
    monkeypatch.setattr(
        Distribution, "acceleration", property(lambda d: seen.append(original(d).item()) or original(d))
    )
    return seen


@pytest.mark.parametrize("value", [7, 0.1, -3e12])
def test_constant_group_beside_a_healthy_one(value):
    flat, healthy = duckboot.ci({"x": [value] * 20 + list(range(30)), "g": [0] * 20 + [1] * 30}, "avg(x)", by="g")
    assert (flat.estimate, flat.low, flat.high) == pytest.approx((value,) * 3, rel=1e-15)
    assert "no_variation" in flat.flags and healthy.low < 14.5 < healthy.high and not healthy.flags


def test_one_unit():
    row = one({"x": [1, 2, 6], "u": [5, 5, 5]}, unit="u")
    assert (row.estimate, row.low, row.high, row.flags) == (3, None, None, ["single_unit"])
    row = two([1, 2, 3], [9])
    assert (row.difference, row.difference_low, row.p_value, row.flags) == (7, None, None, ["single_unit"])


@pytest.mark.parametrize("by", [None, "x"])
def test_no_rows(by):
    with pytest.raises(DuckbootError, match="No rows meet where 'x > 5'"):
        one([1, 2], where="x > 5", by=by)
    with pytest.raises(DuckbootError, match="no rows"):
        one(pa.array([], pa.int64()), by=by)


@pytest.mark.parametrize(
    "metric", ["avg(x)", "count_if(x) / count(*)", "sum(x) / count(x)", "count(*) FILTER (WHERE x) / count(*)"]
)
@pytest.mark.parametrize("kind", [bool, int])
def test_no_conversions(metric, kind):
    row = one([kind(0)] * 40, metric)
    assert row.low == 0 and 0.06 < row.high < 0.10
    row = one([kind(1)] * 40, metric)
    assert row.high == 1 and 0.90 < row.low < 0.94


def test_no_conversions_in_units_counts_and_pools():
    assert 0.06 < one({"x": [0] * 120, "u": np.arange(120) // 3}, unit="u").high < 0.10
    assert 0.06 < one({"x": [0], "n": [40]}, frequency="n").high < 0.10
    assert one(np.zeros(200_000)).high == pytest.approx(3.69 / 200_000, rel=0.2)
    assert one(np.arange(200_000) < 2).low > 0
    assert one([False] * 40, "count_if(x)").high == pytest.approx(3.69, rel=0.2)


def test_none_against_three_conversions():
    row = two([0] * 40, [1] * 3 + [0] * 37)
    assert -0.1 < row.difference_low < 0 < row.difference_high < 0.3
    assert (row.lift, row.lift_low) == (None, None) and "zero_control" in row.flags


def test_bca_of_a_median_whose_jackknife_stands_still():
    row = one([1, 2, 3, 5, 5, 5, 8, 9, 12], "median(x)", method="bca")
    assert 1 <= row.low <= 5 <= row.high <= 12


def test_bca_mirrors():
    plain, negated = (one([sign] * 2 + [0] * 18, method="bca") for sign in (1, -1))
    assert (plain.low, plain.high) == pytest.approx((-negated.high, -negated.low))


def test_undefined_resamples_are_reported():
    row = one({"c": [3, 0, 0, 0, 1], "v": [5, 0, 0, 0, 2]}, "sum(c) / sum(v)")
    assert row.estimate == pytest.approx(4 / 7) and 0 <= row.low < row.high <= 1
    assert "undefined_resamples" in row.flags
    assert float(row.note.split("undefined in ")[1].split("%")[0]) == pytest.approx(100 * 0.6**5, abs=0.8)


def test_zero_denominator():
    row = one({"c": [1, 2], "v": [0, 0]}, "sum(c) / sum(v)")
    assert (row.estimate, row.low, row.flags) == (None, None, ["undefined"])


@pytest.mark.parametrize("seed", range(8))
def test_intervals_stay_in_range(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=8)
    data = {"x": x, "y": x + rng.normal(size=8) / 4, "rate": 1 - rng.beta(0.3, 20, 8), "z": rng.lognormal(0, 2, 8)}
    corr, rate, variance, ratio = duckboot.ci(
        data, ["corr(x, y)", "avg(rate)", "var_samp(z)", "sum(rate * z) / sum(z)"]
    )
    assert -1 <= corr.low < corr.high <= 1 and 0 <= variance.low < variance.high < math.inf
    assert 0 <= rate.low < rate.high <= 1 and 0 <= ratio.low < ratio.high <= 1


@pytest.mark.parametrize("unit", [None, "u"])
def test_the_bootstrap_is_refused_where_it_is_invalid(unit):
    data = {"x": np.arange(40) % 7, "u": np.arange(40) // 2}
    rows = duckboot.ci(data, ["max(x)", "min(x) + avg(x)", "count(DISTINCT x)", "quantile_cont(x, 1)"], unit=unit)
    assert [row.estimate for row in rows] == [6, data["x"].mean(), 7, 6]
    assert all(row.low is None and row.flags == ["invalid_bootstrap"] and row.note for row in rows)


def test_nulls_are_left_out():
    holed, whole = one([10, 20, None, 30]), one([10, 20, 30])
    assert holed.note == f"Skipped for having no value: 1 of 4 rows. {whole.note}"
    assert replace(holed, notes=whole.notes) == whole
    assert holed.n == 3


def test_parts_that_use_different_rows():
    row = one({"x": [1, None, 3, 4], "w": [1, 2, 3, 4]}, "sum(x * w) / sum(w)")
    assert row.estimate == 2.6 and "mixed_rows" in row.flags


@pytest.mark.parametrize("options", [{}, {"unit": "u"}, {"method": "percentile"}, {"method": "bca"}, {"time": "u"}])
def test_two_denominators_among_a_thousand(options):
    c, v = np.zeros(1000), np.zeros(1000)
    c[[5, 700]], v[[5, 700]] = [0.3, 1.7], [1.1, 2.3]
    row = one({"c": c, "v": v, "u": np.arange(1000)}, "sum(c) / sum(v)", **options)
    assert 0.3 / 1.1 - 1e-12 <= row.low < row.high <= 1.7 / 2.3 + 1e-12


@pytest.mark.parametrize(
    ("metric", "mean", "truth"),
    [
        ("abs(avg(x))", 0, 0),
        ("abs(avg(x))", -0.15, 0.15),
        ("pow(avg(x), 2)", 0.1, 0.01),
        ("avg(x) * avg(x)", 0, 0),
        ("greatest(avg(x), 0)", 0.1, 0.1),
        ("1 / avg(x)", 0.6, 1 / 0.6),
    ],
)
def test_a_metric_that_bends_at_zero_covers_a_truth_near_it(metric, mean, truth, rng):
    data = {"sample": np.arange(30_000) // 100, "x": rng.normal(mean, size=30_000)}
    rows = duckboot.ci(data, metric, by="sample", resamples=1000)
    assert np.mean([row.low <= truth <= row.high for row in rows]) > 0.92


@pytest.mark.parametrize("metric", ["1 / avg(x)", "sum(y) / sum(x)", "avg(y) / (avg(x + y) - avg(y))", "1 / median(x)"])
def test_a_metric_whose_denominator_may_be_zero_has_no_bounds(metric, rng):
    noise = rng.normal(size=100)
    noise = np.tile(np.concatenate([noise, -noise]) / noise.std(), 2)
    errors_from_zero = np.repeat([0.5, 5], 200)
    data = {"g": errors_from_zero, "x": noise + errors_from_zero / 200**0.5, "y": rng.exponential(size=400)}
    near, far = duckboot.ci(data, metric, by="g", resamples=1000)
    assert (near.low, near.flags) == (None, ["invalid_bootstrap"]) and "may be zero" in near.note
    assert 0 < far.low < far.estimate < far.high
    [row] = duckboot.compare(data, metric, variant="g", control=5, resamples=1000)
    assert row.p_value is None and "invalid_bootstrap" in row.flags


def test_an_inverse_near_its_pole_keeps_its_sign_or_has_no_bounds(rng):
    noise = rng.normal(size=200)
    errors_from_zero = np.repeat(np.linspace(1.7, 3.2, 40), 200)
    data = {"g": errors_from_zero, "x": np.tile((noise - noise.mean()) / noise.std(), 40) + errors_from_zero / 200**0.5}
    lows = [row.low for row in duckboot.ci(data, "1 / avg(x)", by="g", resamples=2000) if row.low is not None]
    assert len(lows) > 20 and min(lows) > 0


def test_a_column_of_nulls():
    good, bad = duckboot.ci({"x": [1, 2, 3], "y": pa.nulls(3)}, ["avg(x)", "avg(y)"])
    assert good.low is not None and (bad.estimate, bad.n, bad.flags) == (None, 0, ["no_data"])


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("metric", ["avg(x)", "stddev(x)", "median(x)", "sum(x)", "mad(x)"])
def test_nan_and_infinity(bad, metric):
    spoilt, healthy = duckboot.ci({"x": pa.array([1, bad, 2, 3, 4, 8]), "g": [0, 0, 0, 1, 1, 1]}, metric, by="g")
    assert (spoilt.low, spoilt.flags) == (None, ["not_finite"]) and healthy.low is not None


@pytest.mark.parametrize("kind", ["INTEGER", "DECIMAL(9, 2)", "HUGEINT", "UINTEGER", "FLOAT"])
def test_number_types(kind):
    assert duckboot.ci(f"SELECT unnest([50000, 60000, 70000])::{kind} AS x", "stddev(x)")[0].estimate == 10000


@pytest.mark.parametrize("unit", [None, "u"])
@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-12), (0, 1e12)])
def test_shift_and_scale(shift, scale, unit, rng):
    x = rng.lognormal(size=300)
    data = {"x": x, "y": x + rng.normal(size=300), "u": rng.integers(0, 70, 300)}
    powers = {"avg(x)": 1, "sum(x) / count(*)": 1, "median(x)": 1, "var_samp(x)": 2, "corr(x, y)": 0, "skewness(x)": 0}
    plain = duckboot.ci(data, list(powers), unit=unit)
    moved = duckboot.ci(data | {"x": x * scale + shift}, list(powers), unit=unit)
    for before, after, power in zip(plain, moved, powers.values(), strict=True):
        back = [(each - shift * (power == 1)) / scale**power for each in (after.low, after.high)]
        assert back == pytest.approx([before.low, before.high], abs=2e-3 * before.std_error), before.metric
        assert after.flags == before.flags


def test_lift_from_a_negative_control():
    row = two([-9, -7], [-7, -5])
    assert (row.difference, row.lift) == (2, 0.25)


def test_null_in_by_unit_and_variant():
    rows = duckboot.ci({"x": [1, 2, 3, 4], "g": [None, "a", None, "a"]}, "avg(x)", by="g")
    assert [(row.g, row.estimate) for row in rows] == [("a", 3), (None, 2)]
    row = one({"x": list(range(30)), "u": [None] * 20 + [1] * 5 + [2] * 5}, unit="u")
    assert row.units == 22 and "null_unit" in row.flags
    [row] = duckboot.compare(
        {"x": [1, 2, 3, 4, 99], "arm": ["control", "control", "b", "b", None]}, "avg(x)", variant="arm"
    )
    assert row.difference == 2 and "1 row" in row.note


def test_null_units_among_pooled_ones(rng):
    x = rng.exponential(size=150_000)
    data = {"x": x, "u": pa.array(np.arange(150_000), mask=np.arange(150_000) < 30_000)}
    mean, total = duckboot.ci(data, ["avg(x)", "sum(x)"], unit="u")
    assert (mean.std_error, total.std_error) == pytest.approx((x.std() / 150_000**0.5, np.linalg.norm(x)), rel=0.04)
    assert mean.units == 150_000


def test_units_are_resampled_whole():
    data = {"x": np.arange(1000) // 25, "user_id": np.arange(1000) // 25}
    assert one(data, unit="user_id").std_error == pytest.approx(1.825, rel=0.03)
    assert one(data).std_error == pytest.approx(1.825, rel=0.05)
    assert one(data, independent=True).std_error == pytest.approx(0.365, rel=0.03)


def test_a_unit_drawn_twice_counts_twice(rng):
    user = rng.integers(0, 200, 900)
    data = {"user_id": user, "revenue": rng.exponential(size=900), "bought": rng.random(900) < 0.1}
    users = "count(DISTINCT user_id)"
    for same in (
        ["avg(sum(revenue))", f"sum(revenue) / {users}"],
        [
            "avg(max(bought))",
            f"{users} FILTER (WHERE bought) / {users}",
            f"count(DISTINCT CASE WHEN bought THEN user_id END) / {users}",
        ],
    ):
        first, *others = duckboot.ci(data, same, unit="user_id")
        for row in others:
            assert (row.estimate, row.low, row.high) == pytest.approx((first.estimate, first.low, first.high))


@pytest.mark.parametrize("metric", ["avg(x)", "stddev(x)", "median(x)", "sum(x)", "trimmed_mean(x, 0.2)", "entropy(x)"])
def test_frequency_stands_for_rows(metric):
    for values, counts in (([0, 1], [170, 30]), ([1, 2, 3, 5, 8, 13], [40, 0, 30, 10, 5, 1])):
        counted, rows = one({"x": values, "n": counts}, metric, frequency="n"), one(np.repeat(values, counts), metric)
        assert (counted.estimate, counted.low, counted.high, counted.n) == pytest.approx(
            (rows.estimate, rows.low, rows.high, rows.n)
        )


def test_a_count_of_zero_is_no_row():
    assert one({"x": [1, 2, 99], "n": [3, 4, 0]}, "max(x)", frequency="n", where="x > 0 OR x < 0").estimate == 2


def test_a_group_that_python_cannot_hold():
    result = duckboot.ci("SELECT 'infinity'::DATE AS g, range AS x FROM range(20)", "avg(x)", by="g")
    assert result[0].n == 20 and "9.5" in repr(result)


def test_frequency_of_billions(rng):
    x, counts = rng.exponential(size=3000), rng.integers(1, 10**7, 3000)
    spread = math.sqrt(np.cov(x, fweights=counts) / counts.sum())
    assert one({"x": x, "n": counts}, frequency="n").std_error == pytest.approx(spread, rel=0.04)


@pytest.mark.parametrize("overlap", [400, 200])
def test_pairing_narrows_the_interval(overlap, rng):
    ids = np.concatenate([np.arange(400), np.arange(400) + 400 - overlap])
    data = arms([0] * 400, [0] * 400) | {"id": ids, "x": rng.normal(size=800)[ids] + rng.normal(size=800) / 10}
    [row] = duckboot.compare(data, "avg(x)", variant="arm", unit="id")
    assert row.std_error == pytest.approx(math.sqrt(2 * (400 - overlap) + 8) / 400, rel=0.15)
    assert "shared_units" in row.flags and f"{overlap} units" in row.note


@pytest.mark.parametrize("n", [60_000, 99_000, 101_000])
def test_totals(n, rng):
    x = rng.exponential(size=n) + 1
    total, count = duckboot.ci({"x": x}, ["sum(x)", "count(*)"])
    assert (total.std_error, count.std_error) == pytest.approx((np.linalg.norm(x), n**0.5), rel=0.04)
    total, count = duckboot.ci({"x": x}, ["sum(x)", "count(*)"], scheme="multinomial")
    assert (total.std_error, count.std_error) == pytest.approx((n**0.5 * x.std(), 0), rel=0.04)


@pytest.mark.parametrize("metric", ["sum(x)", "count(*)"])
def test_totals_of_unequal_arms(metric):
    assert "unequal_totals" in two(range(100), range(150), metric).flags
    assert "unequal_totals" not in two(range(100), range(100), metric).flags


@pytest.mark.parametrize("shape", ["sorted", "periodic", "zeros", "outlier"])
def test_a_million_awkward_rows(shape, rng):
    x = rng.exponential(size=1_000_000).round(1)
    x = {
        "sorted": np.sort(x),
        "periodic": np.arange(1_000_000) % 8192 // 64.0,
        "zeros": x * (rng.random(1_000_000) < 0.01),
        "outlier": np.append(x[1:], 1e9),
    }[shape]
    fast, exact = (one(x, exact=each, method="percentile") for each in (False, True))
    assert (fast.low, fast.high) == pytest.approx((exact.low, exact.high), abs=0.15 * exact.std_error)


def test_acceleration_of_unequal_arms(accelerations):
    a, b = [3, 5, 4, 9, 6, 7, 30, 2], [4, 8, 15]
    [forth] = duckboot.compare(arms(b, a), "avg(x)", variant="arm", method="bca")
    assert accelerations[0] == pytest.approx(0.0415059, abs=1e-7)
    [back] = duckboot.compare(arms(b, a), "avg(x)", variant="arm", control="b", method="bca")
    assert (back.difference_low, back.difference_high) == pytest.approx((-forth.difference_high, -forth.difference_low))


def test_acceleration_owes_nothing_to_chance(accelerations):
    for seed, resamples in ((0, 100), (5, 20_000)):
        one([1, 2, 3, 4, 20], method="bca", seed=seed, resamples=resamples)
    assert accelerations == pytest.approx([0.1062525] * 2, abs=1e-7)


def test_a_quantile_beyond_the_data():
    row = one(list(range(30)), "quantile_cont(x, 0.99)")
    assert 0 <= row.low <= row.estimate <= row.high <= 29 and "thin_tail" in row.flags


def test_overlapping_intervals_are_no_test():
    data = {"arm": ["A", "A", "B", "B"], "x": [1, 0, 1, 0], "n": [350, 2150, 440, 2250]}
    a, b = duckboot.ci(data, "avg(x)", by="arm", frequency="n")
    [row] = duckboot.compare(data, "avg(x)", variant="arm", control="A", frequency="n")
    assert b.low < a.high and row.difference_low > 0 and row.verdict == "higher"


def test_permutation_p_is_never_zero_or_above_one():
    assert 0 < two(range(1, 11), range(101, 111), test="permutation").p_value < 0.001
    assert two(range(1, 11), range(101, 111), test="permutation", resamples=200_000).p_value == 2 / math.comb(20, 10)
    assert two(range(1, 11), range(1, 11), test="permutation").p_value == 1


def test_rounding_hides_no_ties():
    assert two([0.3, 0.2, 0.1], [0.1, 0.2, 0.3], test="permutation", alternative="greater").p_value == 0.7


def test_seeds_and_groups_are_unrelated(rng):
    x = rng.normal(size=200)
    data = {"x": np.tile(x, 2), "g": np.repeat([0, 1], 200)}
    runs = [
        duckboot.ci(data, "avg(x)", by="g", seed=seed).replicates()["estimate"] for seed in (0, 1, 2**31, 2**63 - 1)
    ]
    correlations = np.corrcoef(np.concatenate(runs).reshape(8, -1))
    assert abs(correlations - np.eye(8)).max() < 0.04


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resamples": 0}, "resamples must be .* nearest is 2"),
        ({"level": 95}, "level .* Did you mean 0.95"),
        ({"method": "bcaa"}, "method .* Did you mean 'bca'"),
        ({"by": "contry"}, "by .*'contry'.* Did you mean 'country'"),
        ({"metric": "avg(revenu)"}, "'revenu'.* Did you mean 'revenue'"),
        ({"metric": "avgg(revenue)"}, "avgg.*avg"),
        ({"metric": "revenue"}, r"as in avg\(revenue\)"),
        ({"metric": "abs(revenue)"}, "one number"),
        ({"metric": "avg(country)"}, "need numbers"),
        ({"metric": "avg(sum(revenue))"}, "needs unit"),
        ({"units": "id"}, "no option 'units'. Did you mean 'unit'"),
        ({"resamples": 100, "level": 0.999, "method": "percentile"}, "needs at least 2,000"),
        ({"frequency": "revenue"}, "whole number .* 1.5"),
    ],
)
def test_short_errors(options, message):
    with pytest.raises(DuckbootError, match=message) as raised:
        one({"revenue": [1.5, 2, 3], "country": ["a", "b", "c"]}, **{"metric": "avg(revenue)"} | options)
    assert len(str(raised.value)) < 220 and "\n" not in str(raised.value)


def test_too_few_resamples_for_the_correction(rng):
    data = {"x": rng.normal(size=1200), "g": np.arange(1200) // 40, "arm": ["control", "b"] * 600}
    rows = duckboot.compare(data, "avg(x)", variant="arm", by="g", resamples=1000)
    assert all("too_few_resamples" in row.flags and "1,200" in row.note for row in rows)


def test_awkward_names():
    data = {
        'my "x"': [1, 2, 3, 4],
        "select": ["it's", "it's", "控制", "控制"],
        "n": [1] * 4,
        "_x0": [9] * 4,
        "_arm": [0] * 4,
    }
    [row] = duckboot.compare(data, 'avg("my ""x""") + avg(_x0) AS "a\'b"', variant="select", control="控制", by="_arm")
    assert (row.metric, row.variant, row.difference, row["_arm"]) == ("a'b", "it's", -2, 0)
    assert duckboot.ci(data, "avg(n)", by="n")[0].by_n == 1
    assert one({"x": [1, 2], "s": ["a\n b", "c"]}, where="s = 'a\n b' -- a comment").n == 1


@pytest.mark.parametrize(
    "text", ["avg(x); DROP TABLE t", "avg(x) FROM t", "1) FROM t; DROP TABLE t; --", "1 UNION SELECT 2"]
)
def test_a_second_statement_never_runs(con, text):
    con.execute("CREATE TABLE t AS SELECT 1 AS x")
    for metric, where in ((text, None), ("avg(x)", text)):
        with pytest.raises(DuckbootError, match="one .*expression"):
            duckboot.ci("t", metric, where=where, connection=con)
    assert con.sql("FROM t").fetchall() == [(1,)]


def test_arms_that_differ_only_in_spelling():
    with pytest.raises(DuckbootError, match="(?=.*'Control')(?=.*'control ')"):
        duckboot.compare({"x": [1, 2, 3], "arm": ["Control", "control ", "b"]}, "avg(x)", variant="arm")


def test_ids_stay_distinct():
    assert one({"x": [1, 2], "u": ["007", "7"]}, unit="u").units == 2
    assert one({"x": [1, 2], "u": [2**53, 2**53 + 1]}, unit="u").units == 2


@pytest.mark.parametrize("rows", [5_000, 500_000])
def test_an_id_given_as_variant_or_by(rows):
    data = {"x": np.ones(rows), "id": np.arange(rows)}
    with pytest.raises(DuckbootError, match="give it as unit"):
        duckboot.compare(data, "avg(x)", variant="id", control=0)
    with pytest.raises(DuckbootError, match="give it as unit"):
        duckboot.ci("SELECT range AS id FROM range(200000)", "avg(id)", by="id")


def test_a_forecast_of_too_many_groups_is_not_told_to_give_a_unit():
    with pytest.raises(DuckbootError, match="100,000 groups. Use coarser groups"):
        duckboot.forecast("SELECT range AS id, 1 AS t FROM range(100001)", "avg(id)", by="id", time="t", periods=1)
