"""When a comparison gets no verdict, and what a row says of the data behind it."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import duckboot
from duckboot.frontends.commands import cli


def sized(rng, control, variant, labels=("control", "b"), effect=0.5):
    arm = np.repeat(labels, [control, variant])
    return {"arm": arm, "x": 10 + rng.normal(size=len(arm)) + effect * (arm == labels[1])}


def compare(data, metric="avg(x)", **options):
    return duckboot.compare(data, metric, **{"variant": "arm", "resamples": 500} | options)


@pytest.mark.parametrize("kept", [0.92, 0.8, 0.5, 0.02])
def test_any_loss_is_flagged_and_only_a_stated_split_costs_the_verdict(kept, rng):
    data = sized(rng, 5000, round(5000 * kept))
    [unstated], [stated], [unequal] = (compare(data, split=each) for each in (None, "equal", "any"))
    assert (unstated.verdict, unstated.flags) == ("higher", ["sample_ratio"]) and "'any'" in unstated.note
    assert (stated.verdict, stated.flags) == ("invalid", ["sample_ratio"]) and stated.difference_low > 0
    assert (unequal.verdict, unequal.flags) == ("higher", [])


@pytest.mark.parametrize(
    "labels", [("2026-01", "2026-02"), ("before", "after"), ("last_week", "this_week"), ("W9", "W10")]
)
def test_periods_may_differ_in_size(labels, rng):
    for row in compare(sized(rng, 1800, 1200, labels), ["avg(x)", "sum(x)"], control=labels[0]):
        assert not {"sample_ratio", "unequal_totals"} & set(row.flags)
    assert row.verdict in (("invalid",) if labels[0].startswith("20") else ("higher", "lower"))


def test_a_total_over_unequal_arms_is_invalid(rng):
    data = sized(rng, 1800, 1200, effect=0)
    for split in (None, {"control": 0.6, "b": 0.4}):
        total, mean = compare(data, ["sum(x)", "avg(x)"], split=split)
        assert total.verdict == "invalid" and "unequal_totals" in total.flags and mean.verdict != "invalid"
    [natural] = compare(data, "sum(x)", split="any")
    assert natural.verdict == "lower" and "unequal_totals" in natural.flags
    # No group is large enough to show the mismatch by itself.
    assert {row.verdict for row in compare(data | {"g": np.arange(3000) % 50}, "sum(x)", by="g")} == {"invalid"}
    assert compare(sized(rng, 1510, 1490), "sum(x)")[0].verdict != "invalid"


def test_verizon_keeps_its_verdict(real):
    [row] = compare(real / "verizon.csv", "median(time)", variant="carrier", control="ILEC")
    assert row.verdict == "higher" and "sample_ratio" in row.flags


def overlapping(rng, n=4000, leak=0.2):
    arm, before = np.arange(n) % 2, rng.normal(size=n)
    return {"arm": np.where(arm, "b", "control"), "x": 10 + before + arm + rng.normal(size=n), "c": before + leak * arm}


@pytest.mark.parametrize("metric", ["avg(x)", "median(x)"])
def test_a_covariate_that_differs_between_the_arms_is_invalid(metric, rng):
    data = overlapping(rng, leak=0.3)
    [row], [observed] = (compare(data, metric, covariates="c", split=each) for each in (None, "any"))
    assert (row.verdict, row.flags) == ("invalid", ["covariate_imbalance"]) and "'c' differs" in row.note
    assert (observed.verdict, observed.flags) == ("higher", ["covariate_imbalance"])
    # No group is large enough to show it by itself.
    rows = compare(data | {"g": np.arange(4000) // 100}, metric, covariates="c", by="g", resamples=99)
    assert {row.verdict for row in rows} == {"invalid"}


def test_a_covariate_that_is_missing_more_often_in_one_arm_is_invalid(rng):
    data = overlapping(rng, leak=0)
    data["c"] = pa.array(data["c"], mask=rng.random(4000) < np.where(data["arm"] == "b", 0.3, 0.1))
    [row] = compare(data, covariates="c")
    assert row.verdict == "invalid" and "share of NULLs" in row.note


def test_balance_is_tested_within_strata_and_the_saving_is_stated(rng):
    late = np.arange(6000) >= 3000
    before = rng.normal(size=6000) + late
    data = {"arm": np.where(rng.random(6000) < np.where(late, 0.7, 0.3), "b", "control"), "late": late, "c": before}
    data["x"] = 0.8 * before + 0.6 * rng.normal(size=6000)
    assert compare(data, covariates="c")[0].verdict == "invalid"
    [row] = compare(data, covariates="c", strata="late", resamples=5000)
    saved = int(row.note.split("(CUPED), which cut the standard error by ")[1][:2])
    assert row.verdict != "invalid" and saved == pytest.approx(40, abs=3)


def test_a_slope_is_not_adjusted(rng):
    data = overlapping(rng, 400, 0) | {"z": rng.normal(size=400)}
    plain, (intercept, slope) = (compare(data, "ols(x, z)", covariates=each) for each in (None, "c"))
    assert intercept.std_error < 0.8 * plain[0].std_error
    assert slope.difference == pytest.approx(plain[1].difference) and "as predictors" in slope.note


@pytest.mark.parametrize("metric", ["avg(x)", "median(x)", "sum(x)"])
def test_the_same_lift_in_segments_of_unlike_levels_is_no_lift_gap(metric, rng):
    level, arm = np.repeat([4, 20], 20_000), np.arange(40_000) % 2
    data = {"g": level, "arm": arm, "x": level * (1 + 0.1 * arm) * rng.gamma(25, 0.04, 40_000)}
    options = {"control": 0, "by": "g", "heterogeneity": True, "resamples": 3000}
    overall, low, high = compare(data, metric, **options)
    assert overall.lift_gap is None and low.lift_gap == pytest.approx(low.lift - high.lift)
    assert low.lift_gap_low < 0 < low.lift_gap_high and low.lift_gap_p_value > 0.05
    assert low.gap is None if metric == "sum(x)" else low.gap_p_value < 0.001
    margin = np.hypot(low.lift_high - low.lift_low, high.lift_high - high.lift_low)
    assert low.lift_gap_high - low.lift_gap_low == pytest.approx(margin, rel=0.12)
    data["x"] *= 1 + 0.2 * arm * (level == 4)
    assert compare(data, metric, **options)[1].lift_gap_p_value < 0.001


@pytest.mark.parametrize(
    ("metric", "signed"),
    [
        ("avg(after - before)", True),
        ("avg(after) - avg(before)", True),
        ("median(after - before)", True),
        ("sum(after - before) / sum(before)", True),
        ("avg(after)", False),
        ("sum(after) / sum(before)", False),
        ("median(after)", False),
    ],
)
def test_the_difference_leads_where_a_metric_can_be_negative(metric, signed, rng):
    before, arm = rng.gamma(9, 10, 4000), np.arange(4000) % 2
    result = compare(
        {"arm": arm, "before": before, "after": before * rng.lognormal(0.03 + 0.05 * arm, 0.2)}, metric, control=0
    )
    assert ("lift" not in repr(result)) == signed


def test_skipped_nulls_are_counted_and_flagged_where_they_matter(rng):
    user = np.repeat(np.arange(6000), rng.integers(1, 4, 6000))
    bought = (rng.random(6000) < np.where(np.arange(6000) % 2, 0.3, 0.2))[user]
    data = {"user_id": user, "arm": user % 2, "revenue": pa.array(rng.exponential(size=len(user)), mask=~bought)}
    metrics = ["avg(revenue)", "sum(revenue) / count(DISTINCT user_id)", "avg(sum(revenue))"]
    per_purchase, *per_user = result = compare(data, metrics, unit="user_id", control=0)
    said = f"{(~bought).sum():,} of {len(user):,} rows and {6000 - len(set(user[bought])):,} of 6,000 units"
    assert per_purchase.flags == ["uneven_nulls"] and said in " ".join(repr(result).split())
    assert [(row.flags, row.note) for row in per_user] == [([], None)] * 2


@pytest.mark.parametrize("users", [400, 40_000])
def test_a_unit_in_many_arms_is_counted_once(users, rng):
    data = {"id": np.tile(np.arange(users), 4), "arm": np.repeat(range(4), users), "x": rng.normal(size=4 * users)}
    row = compare(data, unit="id", control=0)[0]
    assert row.note.startswith(f"{users:,} units appeared") and "assignment" not in row.note
    crossed = compare(data, unit="id", control=0, where="(arm = id % 2) OR (arm = 1 AND id < 20)")[0]
    assert "10 units appeared" in crossed.note and "check the assignment" in crossed.note


def test_a_bad_weight_is_named(rng):
    spoilt, healthy = duckboot.ci(
        {"x": [1, 2, 3, 4], "w": [1, -1, 1, 2], "g": [0, 0, 1, 1]}, "avg(x)", weight="w", by="g"
    )
    assert spoilt.flags == ["not_finite"] and "weight column 'w'" in spoilt.note and healthy.low is not None


def test_every_interface_gives_the_same_verdict(rng, con, tmp_path):
    path = str(tmp_path / "test.parquet")
    pq.write_table(pa.table(overlapping(rng, leak=0.3)), path)
    [expected] = duckboot.compare(path, "avg(x)", variant="arm", covariates="c").to_arrow().to_pylist()
    sql = con.sql(f"FROM boot_compare('{path}', 'avg(x)', variant := 'arm', covariates := 'c')").to_arrow_table()
    command = ["compare", path, "-m", "avg(x)", "--variant", "arm", "--covariates", "c", "--format", "json"]
    shell = CliRunner().invoke(cli, [*command, "--fail-on", "invalid"])
    assert shell.exit_code == 3 and expected["verdict"] == "invalid"
    for [row] in (sql.to_pylist(), json.loads(shell.stdout)):
        assert (row["verdict"], row["note"]) == (expected["verdict"], expected["note"])


@pytest.mark.parametrize("option", ["unit", "time"])
def test_arms_that_share_their_days_are_sized_by_their_rows(option, rng):
    data = sized(rng, 7000, 3000, effect=0) | {"day": np.datetime64("2026-01-01") + rng.integers(28, size=10_000)}
    total, mean = compare(data, ["sum(x)", "avg(x)"], **{option: "day"})
    assert "3,000 and 7,000 rows" in total.note and not {"unequal_totals", "sample_ratio"} & set(mean.flags)
    total, mean = compare(data, ["sum(x)", "avg(x)"], unit="day", split={"control": 0.7, "b": 0.3})
    assert total.verdict == "invalid" != mean.verdict and "Not checked: split" in mean.note


def test_an_arm_that_joined_late_is_sized_within_its_strata(rng):
    data = sized(rng, 2500, 1000) | {"phase": np.arange(3500) >= 1500}
    [row] = compare(data, "sum(x)", strata="phase")
    assert row.verdict != "invalid" and "unequal_totals" not in row.flags


def test_a_constant_clears_no_margin():
    data = {"arm": ["control", "b"] * 50, "x": [5] * 100}
    [row] = compare(data, "avg(x) AS m", goals={"m": "higher"}, margins={"m": 0.01})
    assert (row.verdict, row.flags) == ("inconclusive", ["no_variation"])
