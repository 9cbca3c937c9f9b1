"""Shrinkage agrees with theory and another sampler, keeps its invariances, and refuses rows that would mislead."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import duckboot
from benchmarks.coverage import shrinkage as study
from duckboot import DuckbootError

GROUPS = 10


def groups(estimates, errors, **labels):
    size = len(estimates)
    columns = {"shop": np.arange(size), **labels, "metric": ["m"] * size, "estimate": estimates}
    return pa.table(columns | {"std_error": np.broadcast_to(errors, size), "units": [10**6] * size})


def shrunk(source, **options):
    table = duckboot.shrink(source, **options).to_arrow()
    return np.array([table[name].to_numpy() for name in ("shrunk", "shrunk_low", "shrunk_high")])


def stored_tests(seed=0, tests=12, lifts=None):
    rng = np.random.default_rng(seed)
    return study.quarter(rng, rng.normal(0, 0.02, tests) if lifts is None else lifts, np.full(study.DAYS, 3.0))


@pytest.fixture(scope="module")
def users():
    rng = np.random.default_rng(0)
    size = 6_000
    arm = rng.choice(["control", "b", "c"], size)
    columns = {"user_id": np.arange(size), "shop": rng.integers(0, GROUPS, size), "arm": arm}
    return pa.table(columns | {"x": rng.gamma(4, 10, size), "bought": rng.random(size) < 0.2})


def compared(users, metrics="avg(x)", **options):
    return duckboot.compare(users, metrics, variant="arm", resamples=1_000, **options)


def test_many_normal_groups_get_the_textbook_posterior():
    rng = np.random.default_rng(0)
    errors = rng.uniform(1, 3, 1_500)
    estimates = rng.normal(50, 2, 1_500) + errors * rng.normal(size=1_500)
    kept = 4 / (4 + errors**2)
    mean, low, high = shrunk(groups(estimates, errors))
    assert mean == pytest.approx(50 + kept * (estimates - 50), abs=0.4)
    assert np.mean((high - low) / (2 * 1.96 * errors * np.sqrt(kept))) == pytest.approx(1, abs=0.04)


def test_eight_schools_agree_with_importance_sampling_of_the_normal_model():
    """The data is Rubin's (1981). The long-tailed shape, which this sampler lacks, hardly matters on it."""
    effects, errors = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    rng = np.random.default_rng(0)
    centres, spreads = rng.uniform(-20, 40, (200_000, 1)), 11 * abs(rng.standard_cauchy((200_000, 1)))
    variances = spreads**2 + errors**2
    weights = (np.exp(-((effects - centres) ** 2) / variances / 2) / np.sqrt(variances)).prod(axis=1)
    expected = weights @ (centres + spreads**2 / variances * (effects - centres)) / weights.sum()
    assert shrunk(groups(effects, errors))[0] == pytest.approx(expected, abs=0.4)


def test_units_of_measure_and_the_order_of_rows_do_not_matter():
    rng = np.random.default_rng(1)
    estimates, errors, order = rng.normal(size=20), rng.uniform(0.5, 1, 20), rng.permutation(20)
    plain = shrunk(groups(estimates, errors))
    assert shrunk(groups(1e9 + 1e4 * estimates, 1e4 * errors)) == pytest.approx(1e9 + 1e4 * plain, abs=10)
    assert shrunk(groups(estimates[order], errors[order])) == pytest.approx(plain[:, order])


def test_precise_rows_and_a_clear_outlier_keep_their_values():
    estimates = np.append(np.random.default_rng(2).normal(size=30), 40)
    assert shrunk(groups(estimates, 1e-4))[0] == pytest.approx(estimates, abs=1e-5)
    assert shrunk(groups(estimates, 1.0))[0, -1] > 37


def test_the_winners_total_is_near_the_truth_where_their_raw_lifts_are_not():
    rng, sums, covered = np.random.default_rng(3), np.zeros(3), []
    for seed in range(40):
        truths = rng.normal(0, 0.02, 30)
        stored = stored_tests(seed, lifts=truths)
        won = stored["verdict"].to_numpy() == "better"
        total = duckboot.shrink(stored).total(won)
        sums += truths[won].sum(), stored["lift"].to_numpy()[won].sum(), total.estimate
        covered.append(total.low <= truths[won].sum() <= total.high)
    assert sums[1] / sums[0] > 1.5 and 0.8 < sums[2] / sums[0] < 1.25 and np.mean(covered) >= 0.85


def test_a_small_shop_with_no_sales_is_not_taken_for_certain():
    visits = (
        "SELECT i // 500 AS shop, i % 10 = 0 AS sold FROM range(5000) t(i) UNION ALL SELECT 99, false FROM range(6)"
    )
    row = duckboot.shrink(duckboot.ci(visits, "avg(sold)", by="shop"))[-1]
    assert row.estimate == 0 and row["shrunk"] == pytest.approx(0.1, abs=0.01)


def test_stored_rows_give_what_their_result_gives(users, tmp_path):
    result = compared(users, ["avg(x)", "avg(bought)"], experiment="shop")
    with duckdb.connect() as connection:
        connection.from_arrow(result.to_arrow()).create("results")
        connection.table("results").to_csv(str(tmp_path / "results.csv"))
        assert shrunk("results", connection=connection) == pytest.approx(shrunk(result))
    assert shrunk(tmp_path / "results.csv") == pytest.approx(shrunk(result))
    assert shrunk(result.to_pandas()) == pytest.approx(shrunk(result))


def test_each_value_of_by_is_shrunk_alone():
    estimates = np.random.default_rng(4).normal(size=20) + np.repeat([0, 50], 10)
    together = shrunk(groups(estimates, 1.0, team=np.repeat(["a", "b"], 10)), by="team")
    assert together[:, 10:] == pytest.approx(shrunk(groups(estimates[10:], 1.0)))


def test_a_total_takes_weights_and_one_variant_of_each_test(users):
    result = duckboot.shrink(compared(users, ["avg(x)", "avg(bought)"], experiment="shop"))
    chosen = np.array([row.metric == "avg(x)" and row.variant == "b" for row in result])
    total, half = result.total(chosen), result.total(chosen / 2)
    assert total.estimate == pytest.approx(sum(row.shrunk for row, kept in zip(result, chosen, strict=True) if kept))
    assert (half.low, half.high) == pytest.approx((total.low / 2, total.high / 2))
    for mask, message in [
        ([row.metric == "avg(x)" for row in result], "one row of each experiment"),
        ([row.variant == "b" for row in result], "one metric"),
        ([True], "for each of the 40 rows"),
    ]:
        with pytest.raises(DuckbootError, match=message):
            result.total(mask)


def test_segments_are_shrunk_without_their_overall_row_and_do_not_add_up(users):
    result = duckboot.shrink(compared(users, by="shop", heterogeneity=True, where="arm <> 'c'", unit="user_id"))
    assert [row.shrunk is None for row in result] == [True] + [False] * GROUPS
    assert "shrunk_high" in repr(result)
    with pytest.raises(DuckbootError, match="segments do not add up"):
        result.total([row.shrunk is not None for row in result])


def test_groups_are_refused_only_if_they_share_their_units():
    months = "SELECT u AS user_id, m AS month, u % 7 + hash(u, m) % 3 AS x FROM range(200) a(u), range(9) b(m)"
    with pytest.raises(DuckbootError, match="share their units"):
        duckboot.shrink(duckboot.ci(months, "avg(x)", by="month", unit="user_id", resamples=1_000))
    assert (
        len(duckboot.shrink(duckboot.ci(months, "avg(x)", by="user_id % 9 AS g", unit="user_id", resamples=1_000))) == 9
    )


def test_rows_that_would_mislead_are_refused(users):
    twice = pa.concat_tables([stored_tests(), stored_tests(1)])
    for source, message in [
        (stored_tests(tests=7), "needs 8 experiments"),
        (stored_tests(lifts=np.full(12, 0.2)), "Include the tests that lost"),
        (twice, "stored twice"),
        (twice.append_column("look", [np.repeat([1, 2], 12)]), "daily looks"),
        (compared(users, by="shop", against="all"), "compared with one another"),
        (users, "lack 'metric'"),
    ]:
        with pytest.raises(DuckbootError, match=message):
            duckboot.shrink(source)


def test_an_invalid_row_and_a_metric_of_few_tests_cost_the_others_nothing():
    stored = stored_tests().to_pylist()
    extra = [stored[0] | {"test": 99, "lift": 5.0, "verdict": "invalid"}, stored[0] | {"metric": "rare"}]
    with pytest.warns(UserWarning, match="'rare' cannot be shrunk"):
        values = shrunk(pa.Table.from_pylist(stored + extra))
    assert values[:, :12] == pytest.approx(shrunk(stored_tests())) and np.isnan(values[:, 12:]).all()


def test_a_metric_with_no_interval_in_any_group_costs_the_others_nothing(users):
    with pytest.warns(UserWarning, match=r"'max\(x\)' cannot be shrunk.*there are 0"):
        rows = duckboot.shrink(duckboot.ci(users, ["avg(x)", "max(x)"], by="shop", resamples=200))
    assert [row.metric for row in rows if row.shrunk is not None] == ["avg(x)"] * GROUPS


@pytest.mark.parametrize("sign", [1, -1])
def test_shops_of_skewed_revenue_are_not_pulled_towards_the_unlucky(sign):
    rng = np.random.default_rng(5)
    revenue = sign * (rng.random(6_000) < 0.05) * rng.lognormal(3, 1, 6_000)
    shops = duckboot.ci({"shop": np.arange(6_000) % 60, "x": revenue}, "avg(x)", by="shop", resamples=400)
    mean, low, high = shrunk(shops)
    truth = sign * 0.05 * np.exp(3.5)
    assert mean.mean() == pytest.approx(revenue.mean(), rel=0.06)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9 and (sign * low >= 0).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_large_clear_lifts_keep_their_sign_and_their_own_width(sign):
    rng = np.random.default_rng(6)
    test, treated = np.arange(9_600) % 12, np.arange(9_600) // 12 % 2
    lifts = np.array([4, -0.7, 1, *np.zeros(9)])
    rows = {
        "test": test,
        "arm": np.where(treated, "b", "control"),
        "x": sign * rng.normal(10 + 10 * lifts[test] * treated, 5),
    }
    result = duckboot.shrink(compared(rows, experiment="test"))
    for row in result[:3]:
        assert row.shrunk == pytest.approx(row.lift, rel=0.05)
        assert row.shrunk_high - row.shrunk_low == pytest.approx(row.lift_high - row.lift_low, rel=0.2)
    assert all(row.shrunk_low < row.shrunk < row.shrunk_high for row in result)


def test_a_sorted_mask_and_rows_stored_twice_under_an_index_are_refused():
    result = duckboot.shrink(stored_tests())
    with pytest.raises(DuckbootError, match="sort_index"):
        result.total(result.to_pandas().sort_values("shrunk").lift > 0)
    with pytest.raises(DuckbootError, match="very same figures"):
        duckboot.shrink(pa.concat_tables([stored_tests()] * 2).add_column(0, "index", [np.arange(24)]))
