"""Comparisons: assignments, decisions, segments, strata, covariates, permutations and the sample ratio."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import duckboot
from duckboot import DuckbootError


def experiment(rng, shifts, n=600):
    arm = np.repeat(list(shifts), n)
    return {
        "arm": arm,
        "x": 10 + np.repeat(list(shifts.values()), n) + rng.normal(size=len(arm)),
        "g": np.arange(len(arm)) % 3,
    }


def test_rows_are_ordered_by_group_metric_and_variant(rng):
    data = experiment(rng, {"z": 0, "Control": 0, "a": 0})
    rows = duckboot.compare(data, ["median(x)", "avg(x)"], variant="arm", by="g", resamples=500)
    assert [(row.g, row.metric, row.variant) for row in rows] == [
        (g, m, v) for g in range(3) for m in ("median(x)", "avg(x)") for v in "az"
    ]
    assert (
        rows.to_arrow().column_names
        == (
            "g metric variant control variant_estimate control_estimate difference difference_low difference_high "
            "std_error lift lift_low lift_high p_value p_adjusted verdict variant_units control_units "
            "method scheme level resamples seed flags note"
        ).split()
    )


def test_the_control_must_be_clear(rng):
    data = experiment(rng, {"A": 0, "B": 0})
    for control in (None, "C"):
        with pytest.raises(DuckbootError, match="'A', 'B'"):
            duckboot.compare(data, "avg(x)", variant="arm", control=control)
    for arm, control in ((data["arm"] == "B", False), (data["arm"] == "B", 0), ((data["arm"] == "B") * 1.0, 0)):
        assert duckboot.compare(data | {"arm": arm}, "avg(x)", variant="arm", control=control)[0].control in (
            "false",
            "0.0",
        )


def test_a_group_without_an_arm_keeps_its_row(rng):
    rows = duckboot.compare(
        experiment(rng, {"control": 0, "b": 0}), "avg(x)", variant="arm", by="g", where="g = 0 OR (g = 1) = (arm = 'b')"
    )
    assert [(row.difference is None, "no_data" in row.flags) for row in rows] == [
        (False, False),
        (True, True),
        (True, True),
    ]


@pytest.mark.parametrize("method", ["percentile", "bca", "expanded", "basic", "normal", "studentized"])
@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_large_samples_agree_with_welch(method, alternative, rng):
    data = experiment(rng, {"control": 0, "b": 0.05}, 2000)
    [row] = duckboot.compare(data, "avg(x)", variant="arm", method=method, alternative=alternative)
    welch = stats.ttest_ind(data["x"][2000:], data["x"][:2000], equal_var=False, alternative=alternative)
    assert (row.difference_low, row.difference_high) == pytest.approx(
        welch.confidence_interval(), abs=0.12 * row.std_error
    )
    assert (row.lift_low, row.lift_high) == pytest.approx(
        np.array(welch.confidence_interval()) / 10, abs=0.02 * row.std_error
    )
    assert row.p_value == pytest.approx(welch.pvalue, abs=0.025)


def test_corrections(rng):
    data = experiment(rng, {"control": 0, "a": 0.1, "b": 0.15, "c": 0})
    metrics = ["avg(x) AS mean", "median(x) AS median"]
    bh = duckboot.compare(data, metrics, variant="arm", correction="bh")
    assert [row.p_adjusted for row in bh] == pytest.approx(stats.false_discovery_control([row.p_value for row in bh]))
    holm = duckboot.compare(data, metrics, variant="arm", primary="mean")
    p = sorted(row.p_value for row in holm[:3])
    assert sorted(row.p_adjusted for row in holm[:3]) == pytest.approx(
        np.minimum(np.maximum.accumulate(np.array(p) * [3, 2, 1]), 1)
    )
    assert [row.p_adjusted for row in holm[3:]] == [None] * 3
    with pytest.raises(DuckbootError, match="Did you mean 'mean'"):
        duckboot.compare(data, metrics, variant="arm", primary="maen")


def test_a_note_explains_what_the_correction_takes_away():
    x = stats.norm.ppf(np.linspace(0.001, 0.999, 400))
    data = {"x": np.concatenate([x, x + 0.16, x, x, x]), "arm": np.repeat(["control", *"abcd"], 400)}
    row = duckboot.compare(data, "avg(x)", variant="arm")[0]
    assert row.difference_low > 0 and row.verdict == "inconclusive" and "4 comparisons" in row.note


@pytest.mark.parametrize(
    ("shift", "goal", "margin", "verdict"),
    [
        (1, None, None, "higher"),
        (-1, None, None, "lower"),
        (1, "higher", None, "better"),
        (1, "lower", None, "worse"),
        (-0.3, "higher", 0.05, "non_inferior"),
        (0.3, "lower", 0.05, "non_inferior"),
        (-1, "higher", 0.05, "worse"),
        (-1, "lower", 0.05, "better"),
        (0, "higher", 0.001, "inconclusive"),
    ],
)
def test_verdicts(shift, goal, margin, verdict, rng):
    options = {"goals": goal and {"m": goal}, "margins": margin and {"m": margin}}
    [row] = duckboot.compare(experiment(rng, {"control": 0, "b": shift}), "avg(x) AS m", variant="arm", **options)
    assert row.verdict == verdict and (row.p_adjusted is None) == bool(margin)


@pytest.mark.parametrize("unit", [None, "id"])
def test_heterogeneity(unit, rng):
    data = experiment(rng, {"control": 0, "b": 0}, 3000) | {"id": np.arange(6000)}
    data["x"] += (data["arm"] == "b") * (data["g"] == 0)
    overall, *segments = duckboot.compare(data, "avg(x)", variant="arm", by="g", heterogeneity=True, unit=unit)
    [plain] = duckboot.compare(data, "avg(x)", variant="arm", unit=unit)
    assert (overall.g, overall.gap, overall.flags) == (None, None, ["overall"])
    assert overall.difference_low == pytest.approx(plain.difference_low)
    for segment, alone in zip(
        segments, duckboot.compare(data, "avg(x)", variant="arm", by="g", unit=unit), strict=True
    ):
        [rest] = duckboot.compare(data, "avg(x)", variant="arm", where=f"g <> {segment.g}")
        assert segment.difference_low == pytest.approx(alone.difference_low)
        assert segment.gap == pytest.approx(segment.difference - rest.difference)
        assert segment.gap_high - segment.gap_low == pytest.approx(
            3.92 * np.hypot(segment.std_error, rest.std_error), rel=0.05
        )
    assert segments[0].gap_p_value < 0.001


@pytest.mark.parametrize("metric", ["avg(x)", "median(x)", "sum(x) / sum(w)", "stddev(x)"])
@pytest.mark.parametrize("options", [{}, {"test": "permutation"}, {"weight": "w"}])
def test_a_traffic_ramp_fakes_no_lift(metric, options, rng):
    late = np.arange(4000) >= 2000
    data = {
        "late": late,
        "arm": np.where(rng.random(4000) < np.where(late, 0.8, 0.2), "b", "control"),
        "w": rng.integers(1, 3, 4000),
    }
    data["x"] = rng.gamma(4, np.where(late, 2, 1))
    [naive], [adjusted] = (
        duckboot.compare(data, metric, variant="arm", strata=each, resamples=2000, **options) for each in (None, "late")
    )
    assert naive.verdict == "higher" and abs(adjusted.difference) < 3 * adjusted.std_error and adjusted.p_value > 0.005


def test_strata_combine_by_mantel_and_haenszels_weights():
    data = {"s": [0] * 6 + [1] * 4 + [2], "arm": [*"aaaabb", *"aabb", "a"], "x": [1, 2, 3, 4, 5, 7, 10, 20, 10, 40, 99]}
    [row] = duckboot.compare(data, "avg(x)", variant="arm", control="a", strata="s")
    assert row.difference == pytest.approx(np.average([3.5, 10], weights=[4 * 2 / 6, 2 * 2 / 4]))
    assert "dropped_strata" in row.flags
    [row] = duckboot.compare(data | {"w": [3] * 11}, "avg(x)", variant="arm", control="a", strata="s", weight="w")
    assert row.difference == pytest.approx(0.6 * 3.5 + 0.4 * 10)


def test_units_must_not_straddle_strata():
    [row] = duckboot.ci({"x": [1, 2, 3, 4], "u": [1, 2, 1, 2], "s": [0, 0, 1, 1]}, "avg(x)", unit="u", strata="s")
    assert (row.low, row.flags) == (None, ["invalid_design"])


def test_against_previous_follows_the_columns_own_order(con):
    con.execute(
        "CREATE TYPE month AS ENUM ('Jan', 'Feb', 'Mar');"
        "CREATE TABLE t AS SELECT range % 3 + 9 AS k, enum_range(NULL::month)[k - 8]::month AS m, "
        "range AS x FROM range(90)"
    )
    for variant, pairs in (("k", [("10", "9"), ("11", "10")]), ("m", [("Feb", "Jan"), ("Mar", "Feb")])):
        rows = duckboot.compare("t", "avg(x)", variant=variant, against="previous", connection=con)
        assert [(row.variant, row.control, row.difference) for row in rows] == [(*pair, 1) for pair in pairs]


@pytest.mark.parametrize(
    ("sizes", "split", "flagged"),
    [
        ((5000, 5400), None, True),
        ((5000, 5050), None, False),
        ((5000, 8000), None, True),
        ((5000, 8000), "any", False),
        ((5000, 8000), "equal", True),
        ((9000, 1000), {"control": 0.9, "b": 0.1}, False),
        ((9000, 1200), {"control": 9, "b": 1}, True),
    ],
)
def test_sample_ratio(sizes, split, flagged):
    data = {"arm": np.repeat(["control", "b"], sizes), "x": np.arange(sum(sizes)) % 7}
    assert ("sample_ratio" in duckboot.compare(data, "avg(x)", variant="arm", split=split)[0].flags) == flagged


def test_sample_ratio_counts_units_overall_and_in_groups():
    ids = np.tile(np.arange(2060), 30)
    data = {"id": ids, "arm": np.where(ids < 1000, "control", "b"), "x": ids % 7, "day": np.repeat(np.arange(30), 2060)}
    options = {"variant": "arm", "unit": "id", "by": "day", "split": "equal", "resamples": 200}
    assert not any("sample_ratio" in row.flags for row in duckboot.compare(data, "avg(x)", **options))
    rows = duckboot.compare(data, "avg(x)", where="day > 0 OR id > 400", **options)
    assert ["sample_ratio" in row.flags for row in rows] == [True] + [False] * 29


@pytest.mark.parametrize("metric", ["avg(x)", "sum(x) / sum(w)", "median(x)"])
@pytest.mark.parametrize("n", [3000, 120_000])
def test_covariates_narrow_the_interval(metric, n, rng):
    before = rng.normal(size=n)
    data = {
        "arm": ["control", "b"] * (n // 2),
        "before": before,
        "x": 9 + 0.8 * before + 0.6 * rng.normal(size=n),
        "w": np.ones(n),
    }
    [plain], [cuped] = (duckboot.compare(data, metric, variant="arm", covariates=each) for each in (None, "before"))
    ratio = (cuped.difference_high - cuped.difference_low) / (plain.difference_high - plain.difference_low)
    assert ratio == pytest.approx(0.77 if "median" in metric else 0.6, abs=0.12 if "median" in metric else 0.04)


def test_a_covariates_offset_changes_nothing(rng):
    z = rng.normal(size=2000)
    data = {"arm": ["control", "b"] * 1000, "x": 3 * z + rng.normal(size=2000)}
    near, far = (
        duckboot.compare(
            data | {"z": pa.array(z + offset, mask=np.arange(2000) % 5 == 0)}, "avg(x)", variant="arm", covariates="z"
        )[0]
        for offset in (0, 1e6)
    )
    assert (far.difference, far.std_error) == pytest.approx((near.difference, near.std_error), rel=1e-4)


def test_no_winner_from_noise_in_degenerate_arms(rng):
    i = np.arange(400)
    data = {"arm": ["control", "b"] * 200, "i": i, "rare": (i == 0) | ((i % 2 == 1) & (i < 40))}
    data |= {name: rng.normal(size=400) for name in "xy"}
    slope = duckboot.compare(data, "ols(y, x, rare)", variant="arm")[1]
    assert slope.p_value == pytest.approx(2 * stats.norm.sf(abs(slope.difference) / slope.std_error), abs=0.05)
    [row] = duckboot.compare(data, "avg(y) FILTER (WHERE i < 2)", variant="arm", covariates="x")
    assert row.p_value is None and "single_unit" in row.flags


@pytest.mark.parametrize("periods", [["W9", "W10", "W11"], ["January", "February", "March"], [0.25, 0.5, 1.5]])
def test_periods_follow_the_calendar(periods, con):
    con.execute("SET default_order = 'desc'")
    rows = duckboot.compare(
        {"p": periods * 9, "x": range(27)}, "avg(x)", variant="p", against="previous", connection=con
    )
    assert [(row.variant, row.difference) for row in rows] == [(str(each), 1) for each in periods[1:]]


def test_missing_covariates_lose_no_rows(rng):
    data = experiment(rng, {"control": 0, "b": 0})
    data["before"] = [
        None if new else x for new, x in zip(data["g"] == 0, data["x"] + rng.normal(size=1200) / 9, strict=True)
    ]
    [row] = duckboot.compare(data, "avg(x)", variant="arm", covariates="before")
    assert row.variant_units == 600 and row.std_error == pytest.approx((2 / 600 / 3) ** 0.5, rel=0.15)


@pytest.mark.parametrize("covariate", [None, "history"])
def test_hillstrom_agrees_with_tea_tasting(real, covariate):
    tt = pytest.importorskip("tea_tasting")
    import pyarrow.parquet as pq

    table = pq.read_table(real / "hillstrom.parquet")
    metrics = {
        "avg(visit)": tt.Mean("visit", covariate),
        "sum(visit) / sum(recency)": tt.RatioOfMeans("visit", "recency", covariate),
    }
    theirs = tt.Experiment(metrics, variant="segment").analyze(table, control="No E-Mail", all_variants=True)
    for row in duckboot.compare(table, list(metrics), variant="segment", control="No E-Mail", covariates=covariate):
        other = theirs["No E-Mail", row.variant][row.metric]
        assert row.difference == pytest.approx(other.effect_size, abs=0.02 * row.std_error)
        assert (row.difference_low, row.difference_high) == pytest.approx(
            (other.effect_size_ci_lower, other.effect_size_ci_upper), abs=0.12 * row.std_error
        )
        assert (row.lift_low, row.lift_high) == pytest.approx(
            (other.rel_effect_size_ci_lower, other.rel_effect_size_ci_upper), abs=0.01
        )


@pytest.fixture
def shop(con):
    con.execute("""
        CREATE TABLE users AS
            SELECT range AS id, if(id % 2, 'b', 'control') AS arm, if(id < 40, 'US', 'DE') AS country FROM range(100);
        CREATE TABLE events AS
            SELECT range % 20 AS id, 'stale' AS arm, if(range < 30, 'buy', 'view') AS kind, 2 AS amount
            FROM range(60);
    """)
    return lambda metric, **options: duckboot.compare(
        "events", metric, assignments="users", unit="id", variant="arm", connection=con, **options
    )[0]


def test_units_without_events_count(shop):
    for metric, expected in {
        "avg(sum(amount))": 1.2,
        "sum(amount) / count(DISTINCT id)": 1.2,
        "avg(count(*))": 0.6,
        "avg(max(kind = 'buy'))": 0.2,
        "count(*)": 30,
    }.items():
        row = shop(metric)
        assert (row.control_estimate, row.control_units) == (pytest.approx(expected), 50), metric
    assert shop("avg(amount)").control_estimate == 2


def test_where_picks_events_or_units_by_the_columns_it_reads(shop):
    for where, expected in {
        "kind = 'buy'": (0.6, 50),
        "amount IS NOT NULL": (1.2, 50),
        "country = 'US'": (3, 20),
        "country = 'US' AND kind = 'buy'": (1.5, 20),
    }.items():
        row = shop("avg(sum(amount))", where=where)
        assert (row.control_estimate, row.control_units) == pytest.approx(expected), where


def test_an_idle_unit_is_no_event(shop):
    for metric, expected in {
        "avg(CASE WHEN kind = 'buy' THEN 1 ELSE 0 END)": 0.5,
        "count(1) + sum(1) + count(id)": 90,
        "avg(count(1))": 0.6,
        "avg(max(CASE WHEN country = 'US' THEN 1 ELSE 0 END))": 0.4,
        "avg(max(kind) IS NOT NULL)": 0.2,
        "count(max(DATE '2026-01-01' + amount))": 10,
    }.items():
        assert shop(metric).control_estimate == pytest.approx(expected), metric
    with pytest.raises(DuckbootError, match="would count a unit without events as one event"):
        shop("avg(coalesce(amount, 0))")


def test_segments_and_covariates_must_come_from_the_assignments(shop):
    for options in ({"by": "kind"}, {"covariates": "amount"}):
        with pytest.raises(DuckbootError, match="must be in the assignments"):
            shop("avg(sum(amount))", **options)


def test_events_without_an_assignment(con, shop):
    con.execute("DELETE FROM users WHERE id < 2")
    assert "6 of 60 events" in shop("avg(sum(amount))").note
    con.execute("DELETE FROM users WHERE id < 20")
    with pytest.raises(DuckbootError, match="No event's unit"):
        shop("avg(sum(amount))")


def test_a_unit_assigned_twice_is_refused(con, shop):
    con.execute("INSERT INTO users VALUES (3, 'control', 'US')")
    with pytest.raises(DuckbootError, match="several rows for one id"):
        shop("avg(sum(amount))")


@pytest.mark.parametrize(
    ("metric", "function"), [("avg(x)", np.mean), ("median(x)", np.median), ("mad(x)", stats.median_abs_deviation)]
)
@pytest.mark.parametrize(("n", "paired"), [(6, False), (9, True), (40, False), (40, True)])
def test_permutations_agree_with_scipy(metric, function, n, paired, rng):
    control = rng.lognormal(size=n).round(1)
    variant = (control if paired else rng.lognormal(size=n)).round(1) + rng.normal(0.2, 1, n).round(1)
    data = {"x": [*control, *variant], "arm": ["control"] * n + ["b"] * n, "id": list(range(n)) * 2}
    [row] = duckboot.compare(
        data, metric, variant="arm", unit="id" if paired else None, test="permutation", alternative="greater"
    )
    expected = stats.permutation_test(
        (variant, control),
        lambda a, b, axis: (function(a, axis=axis) - function(b, axis=axis)).round(9),
        permutation_type="samples" if paired else "independent",
        alternative="greater",
        rng=1,
    ).pvalue
    assert row.p_value == pytest.approx(expected, abs=1e-12 if n < 10 else 0.025)


def test_bayesian_probability(rng):
    [row] = duckboot.compare(experiment(rng, {"control": 0, "b": 0.05}), "avg(x)", variant="arm", scheme="bayesian")
    assert row.prob_greater == pytest.approx(stats.norm.cdf(row.difference / row.std_error), abs=0.02)


@pytest.mark.parametrize("options", [{}, {"unit": "id", "by": "g"}])
@pytest.mark.parametrize("rows", [300, 300_000])
def test_negative_zero_is_the_same_arm_as_zero(rows, options, rng):
    data = {
        "x": rng.normal(size=rows),
        "arm": np.resize([-0.0, 0.0, 1.0], rows),
        "id": np.arange(rows),
        "g": [1] * rows,
    }
    [row] = duckboot.compare(data, "avg(x)", variant="arm", control="0", resamples=200, **options)
    assert (row.control, row.control_units) == ("0.0", rows * 2 // 3)


@pytest.mark.parametrize("options", [{}, {"method": "bca"}, {"covariates": "before"}, {"strata": "s"}, {"unit": "id"}])
def test_a_further_arm_moves_no_other_interval(options, rng):
    data = {"arm": np.repeat(["a", "b", "control"], 200), "s": np.arange(600) % 2, "id": np.arange(600) // 2}
    data |= {"before": (before := rng.exponential(size=600)), "x": before + rng.normal(size=600)}
    asked = {"metrics": ["avg(x)", "median(x)"], "variant": "arm", "resamples": 300, **options}
    among = [row for row in duckboot.compare(data, **asked) if row.variant == "b"]
    for one, other in zip(among, duckboot.compare(data, where="arm <> 'a'", **asked), strict=True):
        assert (one.difference_low, one.lift_high) == pytest.approx((other.difference_low, other.lift_high), rel=1e-9)


@pytest.mark.parametrize("sizes", [(2, 30), (3, 30), (3, 3), (7, 5)])
def test_tiny_arms_of_unlike_spreads_get_about_welchs_interval(sizes, rng):
    variant, control = rng.normal(100, 10, sizes[0]), rng.normal(10, 1, sizes[1])
    data = {"x": np.concatenate([variant, control]), "arm": np.repeat(["b", "control"], sizes)}
    [row] = duckboot.compare(data, "avg(x)", variant="arm")
    low, high = stats.ttest_ind(variant, control, equal_var=False).confidence_interval()
    assert 0.98 < (row.difference_high - row.difference_low) / (high - low) < 1.5
