"""Strata, weights, leverage, calendars and caps: each against theory, a formula or a plain loop."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import duckboot
from benchmarks.coverage import designs, sampling
from benchmarks.coverage.simulation import analysed, arms, bounds, coverage, numbers

START = np.datetime64("2026-03-02")  # a Monday

IN_BLOCKS = {"time": "on", "scheme": "stationary"}  # `future` then takes the past average for the coming one


def compare(data, metric="avg(x)", **options):
    [row] = duckboot.compare(data, metric, variant="arm", control=options.pop("control", 0), **options)
    return row


def width(row):
    return row.high - row.low if hasattr(row, "low") else row.difference_high - row.difference_low


@pytest.mark.parametrize(
    ("design", "metric"),
    [
        (sampling.phases("ramp", (10, 990), (500, 500)), "rare share"),
        (sampling.phases("lopsided", (1, 199), (30, 30), drift=50), "mean"),
        (sampling.matched(20, 1, 0.9, 1), "mean"),
        (sampling.survey(15, 2, 10, 0.2, 0.5), "median"),
        (sampling.weighted(1, 100), "rare share"),
        (sampling.uneven(1, 0.3, 8, 50, spread=2), "mean"),
        (sampling.adjusted(5, 0.5, 10, 10, for_rare=1), "mean"),
        (sampling.paired(100, 0.9, 1), "rare share"),
        (sampling.series(28, 0.5), "mean"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
@pytest.mark.slow
def test_a_slice_of_the_design_study(design, metric):
    cell = designs.measured(design, metric, 150)
    assert cell.holds
    assert cell.others[cell.rival].misses > designs.MOST_MISSES or cell.widening < designs.MOST_WIDTH


def test_matched_pairs_as_strata_get_the_paired_t(rng):
    x = rng.normal(size=(2, 40)) + 100 * rng.normal(size=40)
    row = compare({"x": x.ravel(), "arm": np.repeat([1, 0], 40), "pair": np.tile(np.arange(40), 2)}, strata="pair")
    assert row.std_error == pytest.approx(stats.sem(x[0] - x[1]), rel=0.03)
    expected = stats.ttest_rel(*x).confidence_interval()
    assert (row.difference_low, row.difference_high) == pytest.approx(expected, abs=0.12 * row.std_error)


@pytest.mark.parametrize("metric", ["avg(x)", "median(x)", "sum(x * y) / sum(y)", "winsorized_mean(x, 0, 0.99)"])
@pytest.mark.parametrize("options", [{}, {"unit": "id"}, {"scheme": "bayesian"}, {"covariates": "y"}])
def test_a_stratum_with_one_treated_unit_adds_little(metric, options, rng):
    late, arm = np.repeat([0, 1], [200, 400]), np.concatenate([[1], np.zeros(199), np.arange(400) % 2])
    data = {"x": rng.normal(size=600) + 3 * (1 - late), "y": np.ones(600), "arm": arm, "late": late, "id": range(600)}
    every, only_late = (compare(data, metric, strata="late", where=each, **options) for each in (None, "late = 1"))
    assert every.difference == pytest.approx(only_late.difference, abs=0.3 * only_late.std_error)
    assert width(every) == pytest.approx(width(only_late), rel=0.15)


def survey_error(values, strata, clusters):
    """The with-replacement formula for a total. `values` is zero outside the domain."""
    totals = np.bincount(clusters, values)
    own = np.bincount(clusters, strata) / np.bincount(clusters)
    return np.sqrt(sum((own == each).sum() * totals[own == each].var(ddof=1) for each in np.unique(own)))


@pytest.mark.parametrize("method", ["auto", "percentile"])
@pytest.mark.parametrize("per_stratum", [2, 3])
def test_a_group_is_a_domain_of_the_whole_survey(per_stratum, method, rng):
    unit = rng.integers(0, 12 * per_stratum, 900)
    data = {"unit": unit, "s": unit // per_stratum, "w": rng.uniform(1, 9, 900), "x": rng.exponential(size=900)}
    data["g"] = (rng.random(900) < 0.7) * (unit % 3 > 0) * 1  # a third of the clusters lack group 1
    options = {"unit": "unit", "strata": "s", "weight": "w", "method": method}
    inside = data["w"] * data["g"]
    mean = np.average(data["x"], weights=inside)
    linearised = [inside * data["x"], inside, inside * (data["x"] - mean) / inside.sum()]
    expected = [survey_error(each, data["s"], unit) for each in linearised]
    # The formula for a mean is a linearisation, which only the default follows closely.
    metrics = ["sum(x)", "count(*)", "avg(x)"][: 3 if method == "auto" else 2]
    for rows in (
        duckboot.ci(data, metrics, by="g", **options)[len(metrics) :],
        duckboot.ci(data, metrics, where="g = 1", **options),
    ):
        assert [row.std_error for row in rows] == pytest.approx(expected[: len(metrics)], rel=0.03)


@pytest.mark.parametrize("n", [3000, 400_000])
def test_a_stratified_total_has_a_fixed_count_and_its_groups_do_not(n, rng):
    data = {"x": rng.normal(100, 1, n), "s": np.arange(n) % 3, "g": rng.random(n) < 0.3}
    [whole] = duckboot.ci(data, "sum(x)", strata="s")
    assert whole.std_error == pytest.approx(n**0.5, rel=0.05)
    for group in duckboot.ci(data, "sum(x)", strata="s", by="g"):
        assert group.std_error == pytest.approx(100 * (n * 0.3 * 0.7) ** 0.5, rel=0.05)


def test_nhanes_agrees_with_r_survey(real):
    options = {"weight": "weight", "strata": "stratum", "unit": ["stratum", "psu"]}
    metrics, path = ["avg(high_cholesterol)", "sum(high_cholesterol)"], real / "nhanes.csv"
    mean, total = duckboot.ci(path, metrics, **options)
    assert (mean.estimate, total.estimate) == pytest.approx((0.11214296, 28_635_245))
    assert (mean.std_error, total.std_error) == pytest.approx((0.00545, 2_020_711), rel=0.03)
    errors = [row.std_error for row in duckboot.ci(path, metrics, by="race", **options)]
    assert errors[::2] == pytest.approx([0.00625, 0.00660, 0.01038, 0.02467], rel=0.03)
    assert errors[1::2] == pytest.approx([759_982, 2_289_582, 384_484, 454_779], rel=0.03)


@pytest.mark.parametrize(("lone", "named"), [(["far"], "Stratum 'far' has"), (["far", "near"], "'far', 'near' each")])
def test_a_stratum_of_one_cluster_is_merged_and_named(lone, named, rng):
    strata = [*np.repeat(list("abcde"), 6), *lone]
    x = np.concatenate([rng.normal(size=30), [60, 0][: len(lone)]])
    [row] = duckboot.ci({"x": x, "s": strata, "u": range(len(x))}, "sum(x)", strata="s", unit="u")
    assert "merged_strata" in row.flags and named in row.note
    assert row.std_error == pytest.approx(60, rel=0.05)


def days(values, rows=4):
    """Orders that add up to each day's value. A day of NaN has none."""
    kept = np.flatnonzero(~np.isnan(values))
    return {"on": pa.array(START + kept.repeat(rows)), "x": (values[kept] / rows).repeat(rows), "i": kept.repeat(rows)}


@pytest.mark.parametrize("labels", [("A", "B"), ("last week", "this week")])
@pytest.mark.parametrize("column", ["on", "day"])
def test_a_halving_of_weekly_revenue_is_clear(column, labels, rng):
    data = days(np.repeat([10_000, 5_000], 7) + rng.normal(0, 100, 14))
    data |= {"arm": np.repeat(labels, 28), "day": data["i"]}
    row = compare(data, "sum(x)", unit=column, control=labels[0])
    assert row.verdict == "lower" and -0.53 < row.lift_low < row.lift_high < -0.47


def test_days_dealt_by_a_coin_have_a_random_count(rng):
    data = days(rng.normal(10_000, 100, 40))
    row = compare(data | {"arm": (rng.random(40) < 0.5).repeat(4)}, "sum(x)", unit="on")
    assert row.scheme == "poisson" and row.std_error == pytest.approx(10_000 * 40**0.5, rel=0.05)
    assert "number of units" in row.note


def test_a_total_says_when_its_count_is_most_of_its_error(rng):
    steady, varied, count = duckboot.ci(
        {"x": rng.normal(100, 1, 500), "y": rng.normal(size=500)}, ["sum(x)", "sum(y)", "count(*)"]
    )
    assert "number of rows" in steady.note and varied.note is count.note is None


@pytest.mark.parametrize("option", ["unit", "time"])
def test_a_day_without_a_groups_rows_is_a_zero(option, rng):
    steady, late = rng.normal(100, 5, (2, 56))
    late[rng.random(56) < 0.5] = late[:10] = np.nan
    data = pa.concat_tables(
        pa.table(each | {"g": [g] * len(each["x"])}) for g, each in enumerate([days(steady), days(late)])
    )
    options = {option: "on"} | ({"block_length": 1} if option == "time" else {})
    row = duckboot.ci(data, "sum(x)", by="g", **options)[1]
    assert (row.units, row.std_error) == pytest.approx((56, np.nan_to_num(late).std() * 56**0.5), rel=0.03)


@pytest.mark.parametrize("by", ["week", "weekend", ["week", "shop"]])
def test_groups_that_follow_from_the_date_keep_their_own_days(by, rng):
    data = days(rng.normal(10_000, 100, 28))
    data |= {"week": data["i"] // 7, "weekend": data["i"] % 7 > 4, "shop": np.arange(112) % 2}
    assert all(width(row) < 0.04 * row.estimate for row in duckboot.ci(data, "sum(x)", by=by, unit="on"))


@pytest.mark.parametrize("options", [{"unit": "on"}, IN_BLOCKS])
def test_next_months_cost_counts_the_days_without_orders(options, rng):
    cost = np.where(rng.random(364) < 0.25, rng.exponential(100, 364), np.nan)
    cost[[0, -1]] = 100
    total, daily = duckboot.ci(days(cost), ["sum(x)", "avg(sum(x))"], future=30, **options)
    assert total.estimate == pytest.approx(30 * np.nansum(cost) / 364) and "without rows as empty" in total.note
    assert daily.estimate == pytest.approx(np.nanmean(cost)) and "empty" not in (daily.note or "")


def test_closed_weekends_and_outages_are_not_empty_days(rng):
    cost = np.where(np.arange(140) % 7 < 5, rng.normal(100, 5, 140), np.nan)
    [closed] = duckboot.ci(days(cost), "sum(x)", future=20, **IN_BLOCKS)
    assert closed.estimate == pytest.approx(20 * np.nanmean(cost)) and "calendar_gap" not in closed.flags
    cost[50:70] = np.nan
    [broken] = duckboot.ci(days(cost), "sum(x)", future=20, **IN_BLOCKS)
    assert broken.estimate == pytest.approx(20 * np.nanmean(cost)) and "calendar_gap" in broken.flags


@pytest.mark.parametrize(
    "period",
    [
        lambda i: dt.date(2020 + i // 12, i % 12 + 1, 1),
        lambda i: f"{2020 + i // 12}-{i % 12 + 1:02}",
        lambda i: dt.datetime(2026, 1, 1) + dt.timedelta(hours=int(i)),
        lambda i: int((dt.date(2026, 1, 20) + dt.timedelta(int(i))).strftime("%Y%m%d")),
        lambda i: 1950 + 5 * i,
    ],
    ids=["months", "months as text", "hours", "dates as numbers", "every fifth year"],
)
def test_any_regular_calendar_is_filled(period):
    kept = [i for i in range(60) if i not in (3, 8, 9, 20, 31, 40, 53, 58)]
    [row] = duckboot.ci(
        {"t": list(map(period, kept)), "x": np.arange(52.0)}, "sum(x)", time="t", future=60, scheme="stationary"
    )
    assert (row.units, row.estimate) == (60, pytest.approx(np.arange(52).sum()))


def test_irregular_times_are_no_calendar(rng):
    moments = np.datetime64("2026-01-01", "s") + rng.choice(30 * 86_400, 200, replace=False)
    [row] = duckboot.ci({"t": moments, "x": rng.normal(size=200)}, "sum(x)", time="t")
    assert row.units == 200


def hc_error(x, y, power):
    inverse = np.linalg.pinv(x)
    residuals, leverages = y - x @ inverse @ y, np.diag(x @ inverse)
    return np.sqrt(inverse**2 @ (residuals**2 / (1 - leverages) ** power))


@pytest.mark.parametrize("treated", [2, 3, 10])
def test_a_dummy_on_few_rows_gets_hc2_and_its_few_degrees_of_freedom(treated, rng):
    x, y = np.arange(100) < treated, rng.normal(size=100)
    intercept, slope = duckboot.ci({"x": x, "y": y}, "ols(y, x)")
    assert [intercept.std_error, slope.std_error] == pytest.approx(hc_error(np.vander(x * 1, 2, True), y, 1), rel=0.03)
    # Imbens and Kolesár's closed form for two groups.
    n1, n0 = treated, 100 - treated
    freedom = 100**2 * (n1 - 1) * (n0 - 1) / (n1**2 * (n1 - 1) + n0**2 * (n0 - 1))
    shorter = min(slope.high - slope.estimate, slope.estimate - slope.low)
    assert shorter == pytest.approx(stats.t.ppf(0.975, freedom) * slope.std_error, rel=0.03)


@pytest.mark.parametrize("options", [{}, {"method": "bca"}])
def test_a_coefficient_that_rests_on_one_unit_has_no_interval(options, rng):
    data = {"y": rng.normal(size=300), "z": rng.normal(size=300), "u": np.arange(300) // 10}
    intercept, lone, other = duckboot.ci(data | {"x": np.arange(300) == 0}, "ols(y, x, z)", **options)
    [cluster] = duckboot.ci(data | {"x": data["u"] == 0}, "regr_slope(y, x)", unit="u", **options)
    for row in (lone, cluster):
        assert row.estimate is not None and row.low is None and "single_unit" in row.flags
    assert intercept.low is not None and other.low is not None


def test_nearly_collinear_predictors_are_steady_and_of_hc3s_size(rng):
    x = rng.normal(size=(16, 1)) + rng.normal(size=(16, 6)) / 100
    y = x.sum(axis=1) + rng.normal(size=16)
    data = {"y": y} | {f"x{i}": each for i, each in enumerate(x.T)}
    runs = [duckboot.ci(data, "ols(y, x0, x1, x2, x3, x4, x5)", seed=seed) for seed in range(3)]
    widths = np.array([[width(row) for row in rows] for rows in runs])
    np.testing.assert_allclose(widths, widths[[0, 0, 0]])
    ratios = widths[0] / (2 * stats.t.ppf(0.975, 9) * hc_error(np.column_stack([np.ones(16), x]), y, 2))
    assert ((ratios > 0.6) & (ratios < 1.5)).all()


@pytest.mark.parametrize("options", [{}, {"method": "percentile"}, {"weight": "w"}, {"unit": "u"}])
def test_a_dummy_for_every_level_names_the_redundant_one(options, rng):
    level = rng.integers(3, size=300)
    data = {"y": level + rng.normal(size=300), "w": rng.uniform(1, 2, 300), "u": np.arange(300) // 2}
    data |= {name: level == i for i, name in enumerate("abc")}
    *kept, redundant = duckboot.ci(data, "ols(y, a, b, c)", **options)
    assert (redundant.estimate, redundant.low) == (None, None) and "c is constant, or follows from" in redundant.note
    for row, alone in zip(kept, duckboot.ci(data, "ols(y, a, b)", **options), strict=True):
        assert (row.estimate, row.low) == pytest.approx((alone.estimate, alone.low), abs=0.1 * alone.std_error)


def test_an_expression_of_a_slope_keeps_its_protection(rng):
    data = {"x": np.arange(100) < 3, "y": rng.normal(size=100)}
    plain, scaled = duckboot.ci(data, ["regr_slope(y, x)", "1 - 100 * regr_slope(y, x)"])
    assert (scaled.low, scaled.high) == pytest.approx((1 - 100 * plain.high, 1 - 100 * plain.low))


@pytest.mark.parametrize(
    "metric",
    [
        "regr_slope(x, b)",
        "avg(x) FILTER (b = 1) - avg(x) FILTER (b = 0)",
        "sum(x) FILTER (b = 1) - sum(x) FILTER (b = 0)",
        "avg(x * (2 * b - 1))",
    ],
)
def test_an_ab_test_written_as_one_metric_finds_few_false_winners(metric, rng):
    x = rng.lognormal(size=(400, 600)) * (rng.random((400, 600)) < 0.05)
    assert coverage(bounds(analysed({"x": x, "b": np.arange(600) % 2}, metric, resamples=500)), 0) > 93


def test_a_weighted_share_of_no_events_has_the_width_of_kishs_size(rng):
    w = rng.lognormal(size=100)
    [row] = duckboot.ci({"x": np.zeros(100), "w": w}, "avg(x)", weight="w")
    assert (row.low, row.high) == pytest.approx((0, 1 - 0.025 ** ((w**2).sum() / w.sum() ** 2)))


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (2, 0), (1, 3), (12, 5)])
@pytest.mark.parametrize("option", ["unit", "strata"])
def test_paired_outcomes_get_bonett_and_prices_interval(option, gained, lost):
    control = np.arange(100) < 50
    variant = (np.arange(100) >= lost) & (np.arange(100) < 50 + gained)
    data = {"x": np.concatenate([variant, control]), "arm": np.repeat([1, 0], 100), "id": np.tile(np.arange(100), 2)}
    row = compare(data, **{option: "id"})
    up, down = (gained + 1) / 102, (lost + 1) / 102
    margin = 1.96 * np.sqrt((up + down - (up - down) ** 2) / 102)
    assert row.method == "bonett_price" and "assignment" not in (row.note or "")
    assert (row.difference_low, row.difference_high) == pytest.approx(
        (up - down - margin, up - down + margin), abs=0.002
    )


def test_an_auc_of_few_positives_is_covered(rng):
    label = np.arange(108) < 8
    result = analysed({"x": rng.normal(size=(300, 108)) + label * 1.812, "label": label}, "auc(label, x)", resamples=99)
    assert 93 < coverage(bounds(result), 0.9) < 99.5
    [perfect] = duckboot.ci({"x": label * 1.0, "label": label}, "auc(label, x)")
    assert 0.7 < perfect.low < 0.95 and perfect.high == 1


def test_a_tail_is_thin_by_its_effective_units(rng):
    unit = np.repeat(np.arange(100), np.ceil(8 * rng.lognormal(size=100)).astype(int))
    data = {"x": rng.normal(size=100)[unit] + rng.normal(size=len(unit)), "unit": unit}
    tail, middle = duckboot.ci(data, ["quantile_cont(x, 0.95)", "median(x)"], unit="unit")
    assert "thin_tail" in tail.flags and "thin_tail" not in middle.flags


def test_a_persistent_series_has_few_effective_periods(rng):
    design = sampling.series(100, 0.9)
    x = np.array([design.draw(rng, 1)["z"] for _ in range(30)])
    flags = analysed({"x": x, "t": np.arange(100)}, "avg(x)", time="t", resamples=99)["flags"].to_pylist()
    assert all("few_units" in each for each in flags)


def buyers(*counts):
    return {
        "x": np.concatenate([50.0 * (np.arange(2000) < each) for each in counts]),
        "arm": np.repeat(range(len(counts)), 2000),
    }


@pytest.mark.parametrize("options", [{}, {"exact": True, "resamples": 500}, {"test": "permutation"}])
def test_arms_share_one_cap(options):
    row = compare(buyers(18, 24), "winsorized_mean(x, 0, 0.99)", **options)
    assert (row.control_estimate, row.variant_estimate) == pytest.approx((0.45, 0.6))
    assert row.verdict == "inconclusive"


@pytest.mark.parametrize("nonzero", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_cap_comes_from_all_arms_in_every_resample(weighted, nonzero, rng):
    x = rng.lognormal(size=(3, 300)) * (rng.random((3, 300)) < 0.7) * [[1], [4], [2]]

    def difference(x):
        floor, cap = np.quantile(x[x != 0] if nonzero else x, [0.05, 0.8])
        return np.diff(np.where(nonzero & (x == 0), 0, x.clip(floor, cap)).mean(axis=1))[0]

    loop = [difference(np.take_along_axis(x, rng.integers(300, size=x.shape), 1)) for _ in range(2000)]
    data = {"x": x.ravel(), "arm": np.arange(900) // 300, "w": np.full(900, 7)}
    metric = f"winsorized_mean(x, 0.05, 0.8, nonzero := {nonzero})"
    row = duckboot.compare(data, metric, variant="arm", control=0, weight="w" if weighted else None)[0]
    assert row.difference == pytest.approx(difference(x))
    assert row.std_error == pytest.approx(np.std(loop), rel=0.05)
    assert width(row) == pytest.approx(3.92 * np.std(loop), rel=0.15)


def test_a_cap_that_erases_the_data_gives_no_verdict():
    row = compare(buyers(14, 14), "winsorized_mean(x, 0, 0.99)")
    assert (row.verdict, row.p_value) == ("invalid", None) and "nonzero := true" in row.note
    assert compare(buyers(14, 14), "winsorized_mean(x, 0, 0.99, nonzero := true)").control_estimate == pytest.approx(
        0.35
    )
    assert duckboot.ci(buyers(14), "winsorized_mean(x, 0, 0.99)")[0].flags == ["erased_by_cap"]
    assert compare(buyers(0, 30), "winsorized_mean(x, 0, 0.9, nonzero := true)").verdict == "higher"


def test_capped_revenue_finds_few_false_winners(rng):
    x = rng.lognormal(size=(2, 300, 300)) * (rng.random((2, 300, 300)) < 0.05)
    assert coverage(bounds(analysed(arms(*x), "winsorized_mean(x, 0, 0.995)", resamples=200)), 0) > 92


@pytest.mark.parametrize(("variant", "control"), [(0, 0), (2, 0), (0, 9), (3, 1)])
@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"unit": "id"}])
def test_a_bayesian_chance_from_few_events_has_jeffreys_prior(options, variant, control, rng):
    data = arms(*((np.arange(200) < each)[None] * 1.0 for each in (variant, control))) | {"w": 2, "id": np.arange(400)}
    [[chance]] = numbers(analysed(data, "avg(x)", scheme="bayesian", resamples=15_000, **options), "prob_greater")
    draws = [rng.beta(each + 0.5, 200.5 - each, 100_000) for each in (variant, control)]
    assert 0 < chance < 1 and chance == pytest.approx((draws[0] > draws[1]).mean(), abs=0.015)


def test_a_bayesian_chance_from_few_purchases_is_no_certainty():
    data = {"x": [12, 40, 31] + [0] * 397, "arm": np.repeat([1, 0], 200)}
    assert 0.8 < compare(data, scheme="bayesian").prob_greater < 0.99


@pytest.mark.parametrize("metric", ["avg(x)", "median(x)"])
def test_a_permutation_test_of_unlike_arms_is_flagged(metric, rng):
    def flagged(n, m, spread):
        data = arms(rng.normal(0, spread, (40, n)), rng.normal(size=(40, m)))
        flags = analysed(data, metric, test="permutation", resamples=99)["flags"].to_pylist()
        return sum("unequal_spreads" in each for each in flags)

    assert flagged(20, 200, 3) == 40
    assert flagged(20, 200, 1) == flagged(100, 100, 3) == 0


@pytest.mark.parametrize("metric", ["avg(x)", "sum(x) / count(*)"])
@pytest.mark.parametrize(("low", "high"), [(0, -1), (1, 2), (0, 49.99), (-5, 5)])
@pytest.mark.parametrize(("n", "options"), [(20, {}), (20, {"weight": "w"}), (150_000, {})])
def test_any_two_values_are_binary(n, options, low, high, metric):
    x, w = 1.0 * (np.arange(n) < 2), np.arange(n) % 3 + 1
    plain, moved = (duckboot.ci({"x": each, "w": w}, metric, **options)[0] for each in (x, low + (high - low) * x))
    assert moved.method == "jeffreys"
    assert [moved.low, moved.high] == pytest.approx(sorted(low + (high - low) * np.array([plain.low, plain.high])))


@pytest.mark.parametrize("factor", [-1, 30])
def test_two_valued_arms_scale(factor):
    x, arm = 1.0 * np.isin(np.arange(200), [0, 1, 2, 3, 4, 5, 6, 100, 101]), np.repeat([1, 0], 100)
    plain, scaled = (compare({"x": each, "arm": arm}) for each in (x, factor * x))
    assert scaled.p_value == pytest.approx(plain.p_value)
    assert [scaled.difference_low, scaled.difference_high] == pytest.approx(
        sorted(factor * np.array([plain.difference_low, plain.difference_high]))
    )
    assert [scaled.lift_low, scaled.lift_high] == pytest.approx(
        sorted(np.sign(factor) * np.array([plain.lift_low, plain.lift_high]))
    )


def test_two_values_against_two_get_welchs_interval():
    row = compare({"x": [-9, -7, -7, -5], "arm": [0, 0, 1, 1]})
    welch = stats.ttest_ind([-7, -5], [-9, -7], equal_var=False).confidence_interval()
    assert (row.difference_low, row.difference_high) == pytest.approx(welch, abs=0.02)


def test_a_sum_of_absolute_gaps_is_flagged_as_biased(rng):
    p = rng.random((20, 1000))
    gaps = " + ".join(f"abs(sum(x - p) FILTER (floor(p * 10) = {i}))" for i in range(10))
    data = {"x": 1.0 * (rng.random(p.shape) < p), "p": p}
    result = analysed(data, [f"({gaps}) / count(*) AS error", "avg(x - p)", "stddev(p)", "corr(x, p)"], resamples=500)
    flagged = np.reshape(["biased" in each for each in result["flags"].to_pylist()], (20, 4))
    assert flagged[:, 0].sum() >= 18 and not flagged[:, 1:].any()


@pytest.mark.parametrize("options", [{"unit": "on"}, IN_BLOCKS])
def test_a_group_that_began_late_is_foretold_from_its_own_days(options, rng):
    old, new = rng.normal(100, 5, (2, 200))
    new[:140] = np.nan
    data = pa.concat_tables(
        pa.table(each | {"g": [g] * len(each["x"])}) for g, each in enumerate([days(old), days(new)])
    )
    steady, late = duckboot.ci(data, "sum(x)", by="g", future=30, **options)
    assert late.estimate == pytest.approx(30 * np.nanmean(new)) and "calendar_gap" in late.flags
    assert "calendar_gap" not in steady.flags


@pytest.mark.parametrize("empty", [3, 6, 7, 10])
def test_an_empty_day_in_one_of_two_weeks_is_a_zero(empty, rng):
    revenue = rng.normal(100, 5, 14)
    revenue[empty] = np.nan
    data = days(revenue)
    row = compare(data | {"arm": data["i"] // 7}, "sum(x)", unit="on")
    assert row.verdict == "inconclusive" and "1 period without rows" in row.note


def test_periods_of_unequal_length_are_said_to_be(rng):
    data = days(rng.normal(100, 5, 59))
    data |= {"arm": (data["i"] >= 31) * 1, "d": data["on"].cast("string")}
    row = compare(data, "sum(x)", unit="d")
    assert row.scheme == "stationary" and "The totals are over 28 and 31 periods." in row.note
    assert "date_variant" not in row.flags
    assert (
        compare(data, "sum(x)", unit="d", scheme="multinomial").note
        == "The totals are over 28 and 31 periods. Compare equal stretches of time, or an average."
    )


def test_months_and_weeks_written_as_numbers_have_no_gap_at_new_year(rng):
    for parts in (12, 52):
        codes = [100 * year + part + 1 for year in range(2020, 2024) for part in range(parts)]
        [row] = duckboot.ci({"t": codes, "x": rng.normal(size=len(codes))}, "sum(x)", time="t")
        assert row.units == len(codes) and "calendar_gap" not in row.flags


@pytest.mark.parametrize("form", ["round({}, 3)", "({})::DECIMAL(9, 3)", "({})::DECIMAL", "round({}, 3) AS m"])
@pytest.mark.parametrize("metric", ["100 * avg(x > 9)", "avg(x)", "100 * avg(x > 99)", "regr_slope(x, i < 3)"])
def test_rounding_is_for_show(metric, form, rng):
    data = {"x": rng.lognormal(size=400), "i": np.arange(400), "arm": np.arange(400) // 2 % 2}
    plain, rounded = duckboot.ci(data, [metric, form.format(metric)], resamples=500)
    assert (rounded.method, rounded.flags) == (plain.method, plain.flags)
    outwards = [np.floor(1000 * plain.low) / 1000, np.ceil(1000 * plain.high) / 1000]
    assert [rounded.estimate, rounded.low, rounded.high] == [np.round(plain.estimate, 3), *outwards]
    plain, rounded = (compare(data, each, resamples=500) for each in (metric, form.format(metric)))
    assert (rounded.p_value, rounded.control_estimate) == (plain.p_value, round(plain.control_estimate, 3))


def test_a_guarded_division_is_still_a_share():
    [row] = duckboot.ci({"x": np.zeros(400)}, "CASE WHEN count(*) > 0 THEN sum(x) / count(*) END")
    assert (row.low, row.high) == pytest.approx((0, 0.0092), abs=1e-4)


@pytest.mark.parametrize("n", [500, 150_000])
def test_a_bayesian_total_has_a_random_count(n, rng):
    x = rng.normal(10, 1, n)
    assert duckboot.ci({"x": x}, "sum(x)", scheme="bayesian")[0].std_error == pytest.approx(np.linalg.norm(x), rel=0.03)


def test_a_bayesian_total_of_buckets_and_of_rows_without_a_unit():
    users = np.arange(125_000.0)
    users[::8] = np.nan
    rows = {"user": pa.array(users, from_pandas=True)}
    [row] = duckboot.ci(pa.table(rows), "count(*)", unit="user", scheme="bayesian", resamples=1000)
    assert row.std_error == pytest.approx(len(users) ** 0.5, rel=0.1)


def test_bayesian_weights_are_refused_in_small_strata(rng):
    data = {"x": rng.normal(size=200), "arm": np.arange(200) % 2, "block": np.arange(200) // 4}
    row = compare(data, strata="block", scheme="bayesian")
    assert (row.difference_low, row.flags) == (None, ["invalid_design"])


def test_strata_of_two_keep_the_skew(rng):
    [row] = duckboot.ci({"x": rng.lognormal(size=60), "s": np.arange(60) // 2}, "avg(x)", strata="s")
    assert row.high - row.estimate > 1.15 * (row.estimate - row.low)


def test_events_among_light_units_are_few(rng):
    w = np.repeat([1, 10], 100)
    x = rng.lognormal(size=200) * (np.arange(200) < 40)
    assert "few_events" in duckboot.ci({"x": x, "w": w}, "avg(x)", weight="w")[0].flags
