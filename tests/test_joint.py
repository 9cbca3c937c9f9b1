"""One resample number is one set of weights, in every metric, group and arm."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy.signal import lfilter

import duckboot


def matrix(result, column="estimate"):
    """[row, resample]"""
    return result.replicates()[column].to_numpy().reshape(len(result), -1)


def panel(rng, units, rows):
    """Users who come back on several days, and are alike on them all."""
    u = rng.integers(0, units, rows)
    level = rng.normal(size=units)
    return {
        "u": u,
        "day": rng.integers(0, 3, rows),
        "arm": np.array(["control", "b", "c"])[u % 3],
        "s": u % 4 // 2,
        "pre": level[u] + rng.normal(size=units)[u],
        "x": 5 + level[u] + 3 * (u % 4 // 2) + rng.normal(size=rows),
        "y": rng.exponential(size=rows),
    }


@pytest.mark.parametrize("last", ["corr(x, y)", "product(1 + x / 100)"])
def test_each_resample_is_a_draw_of_units_on_which_every_row_is_recomputed(last, rng):
    units, data = 12, panel(rng, 12, 90)
    # Every unit is in the last group once, so that these metrics read its weight there.
    data = {name: np.concatenate([column, column[:units]]) for name, column in data.items()}
    data["u"][-units:], data["day"][-units:] = np.arange(units), 3
    metrics = ["avg(x)", "median(y)", last]
    result = duckboot.ci(data, [*metrics, *(f"avg(u = {k})" for k in range(units))], by="day", unit="u", resamples=50)
    values = matrix(result).reshape(4, -1, 50)
    weights = (values[3, len(metrics) :] * units).round().astype(int)
    assert (weights.sum(axis=0) == units).all() and weights.std() > 0.8
    for resample in (0, 13, 49):
        drawn = pa.table(data).take(np.repeat(np.arange(len(data["u"])), weights[data["u"], resample]))  # noqa: F841
        expected = duckdb.sql(f"SELECT {', '.join(metrics)} FROM drawn GROUP BY day ORDER BY day").fetchall()
        np.testing.assert_allclose(values[:, : len(metrics), resample], expected, rtol=1e-9)


@pytest.mark.parametrize(("units", "rows"), [(300, 1500), (40_000, 90_000), (150_000, 600_000)])
def test_replicates_covary_as_those_of_a_plain_loop(units, rows, rng):
    data = panel(rng, units, rows)
    data["day"] = np.minimum(data["day"], np.where(rng.random(rows) < 0.9, 1, 2))
    values = matrix(duckboot.ci(data, ["avg(x)", "avg(y)", "sum(x)"], by="day", unit="u", resamples=4000))
    inside = data["day"] == np.arange(3)[:, None]
    sums = np.array(
        [[np.bincount(data["u"], each * own, units) for each in (1, data["x"], data["y"])] for own in inside]
    )
    if units < 1000:
        n, x, y = (sums @ rng.poisson(1, (units, 4000))).transpose(1, 0, 2)
        expected = np.cov(np.stack([x / n, y / n, x], axis=1).reshape(9, -1))
    else:  # what that loop comes to with this many units
        n, x, y = sums.transpose(1, 0, 2)
        means = [(each - n * (each.sum(1) / n.sum(1))[:, None]) / n.sum(1)[:, None] for each in (x, y)]
        influence = np.stack([*means, x], axis=1).reshape(9, -1)
        expected = influence @ influence.T
    errors = np.sqrt(np.diag(expected))
    np.testing.assert_allclose(values.std(axis=1), errors, rtol=0.06)
    np.testing.assert_allclose(np.corrcoef(values), expected / errors / errors[:, None], atol=0.08)


@pytest.mark.parametrize("options", [{}, {"frequency": "f"}, {"scheme": "bayesian"}, {"exact": True}, {"future": 500}])
def test_rows_without_a_unit_are_shared_by_metrics_and_not_by_groups(options, rng):
    x, y = rng.normal(size=(2, 1200))
    data = {"x": x, "y": y, "g": np.arange(1200) % 2, "f": rng.integers(1, 9, 1200)}
    values = matrix(duckboot.ci(data, ["avg(x)", "avg(y)", "avg(x - y)"], by="g", resamples=3000, **options))
    np.testing.assert_allclose(values[0] - values[1], values[2], atol=1e-12)
    assert abs(np.corrcoef(values)[0, [1, 3, 4]]).max() < 0.15


@pytest.mark.parametrize("units", [600, 120_000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strata": "s"},
        {"strata": "s", "where": "y < 1"},
        {"weight": "y"},
        {"variant": "arm"},
        {"variant": "arm", "strata": "s"},
        {"variant": "arm", "covariates": "pre"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_joint_replicates_have_each_rows_own_error(options, units, rng):
    verb, column = (duckboot.compare, "difference") if "variant" in options else (duckboot.ci, "estimate")
    metrics = ["avg(x)", "avg(sum(x))", *(["sum(x)"] if "strata" in options else [])]
    result = verb(panel(rng, units, 3 * units), metrics, by="day", unit="u", resamples=3000, **options)
    values, errors = matrix(result, column), np.array([row.std_error for row in result])
    np.testing.assert_allclose(values.std(axis=1), errors, rtol=0.09)
    assert (abs(values.mean(axis=1) - [row[column] for row in result]) < 0.15 * errors).all()


@pytest.mark.parametrize("options", [{}, {"unit": "u"}], ids=str)
def test_bayesian_totals_of_buckets_have_a_poisson_count(options):
    """One arm is pooled and the other is not."""
    u = np.arange(110_000)
    rows = {"u": u, "arm": np.where(u % 40, "control", "b")}
    settings = {"variant": "arm", "split": "any", "scheme": "bayesian", "resamples": 1000}
    result = duckboot.compare(rows, ["count(*)", "sum(2)"], **settings, **options)
    for column, count in [("control_estimate", 107_250), ("variant_estimate", 2_750)]:
        counts, _ = matrix(result, column)
        assert counts.std() == pytest.approx(count**0.5, rel=0.1)
        assert counts.mean() == pytest.approx(count, abs=0.2 * count**0.5)


@pytest.mark.parametrize("metric", ["avg(x)", "winsorized_mean(x, 0, 0.9)", "median(x)"])
def test_variants_meet_the_same_control(metric, rng):
    result = duckboot.compare(panel(rng, 900, 900), metric, variant="arm", resamples=2000)
    controls, variants = matrix(result, "control_estimate"), matrix(result, "variant_estimate")
    np.testing.assert_allclose(controls[0], controls[1], rtol=1e-9)
    assert abs(np.corrcoef(variants)[0, 1]) < 0.2
    np.testing.assert_allclose(matrix(result, "difference").std(axis=1), [row.std_error for row in result], rtol=0.1)


def test_matched_pairs_stay_matched(rng):
    data = {"s": np.arange(200) // 2, "arm": np.tile(["control", "b"], 100), "y": rng.normal(size=200)}
    data["x"] = 50 * rng.normal(size=100)[data["s"]] + rng.normal(size=200)
    result = duckboot.compare(data, ["avg(x)", "avg(y)"], variant="arm", strata="s", resamples=3000)
    np.testing.assert_allclose(matrix(result, "difference").std(axis=1), [row.std_error for row in result], rtol=0.08)


def test_series_share_their_blocks_even_if_one_starts_later(rng):
    level = lfilter([1], [1, -0.6], rng.normal(size=400))
    t = np.concatenate([np.arange(400), np.arange(20, 400)])
    data = {"t": t, "g": np.repeat([0, 1], [400, 380]), "x": level[t] + rng.normal(size=780) / 10}
    result = duckboot.ci(data, "avg(x)", by="g", time="t", resamples=3000)
    values = matrix(result)
    np.testing.assert_allclose(values.std(axis=1), [row.std_error for row in result], rtol=0.1)
    assert np.corrcoef(values)[0, 1] > 0.9


def test_sql_gives_the_same_joint_replicates_and_python_needs_no_connection_for_them(rng):
    options = {"by": "day", "unit": "u", "resamples": 100}
    with duckboot.register(duckdb.connect()) as con:
        con.register("t", pa.table(panel(rng, 50, 300)))
        result = duckboot.ci("t", ["avg(x)", "sum(y)"], connection=con, **options)
        call = "boot_replicates('t', ['avg(x)', 'sum(y)'], by := 'day', unit := 'u', resamples := 100)"
        in_sql = con.sql(f"SELECT estimate FROM {call}").fetchnumpy()["estimate"]
    np.testing.assert_allclose(matrix(result).ravel(), in_sql, rtol=1e-9)


def test_a_periods_total_in_each_group_has_the_error_of_its_own_row(rng):
    # Groups share their days, and each fortnight must count only its own as empty.
    days = rng.choice([day for day in range(42) if day not in (5, 13, 14, 30)], 1500)
    data = {"day": np.datetime64("2026-01-05") + days, "fortnight": days // 14, "g": rng.integers(3, size=1500)}
    table = pa.table(data | {"x": rng.lognormal(size=1500)})
    options = {"variant": "fortnight", "against": "previous", "by": "g", "unit": "day", "resamples": 4000}
    result = duckboot.compare(table, "sum(x)", scheme="multinomial", **options)
    assert matrix(result, "difference").std(axis=1) == pytest.approx([row.std_error for row in result], rel=0.07)
