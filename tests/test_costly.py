"""Metrics that are not made of sums: histograms, the cheap bootstrap, and how many resamples each size gets."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from versions import only_duckdb_2

import duckboot
from duckboot.metrics import aggregates
from duckboot.metrics.aggregates.mad import mad
from duckboot.request.tuning import Tuning
from duckboot.resampling.histogram import Histogram

LARGE = Tuning(costly_work=1000)  # makes a few hundred rows cost as much as a million do


def mean(table):
    return table["x"].to_numpy().mean()


def counted(calls):
    return lambda table: calls.append(len(table)) or mean(table)


@pytest.fixture
def shop(rng):
    u = rng.integers(150, size=600)
    pre = rng.normal(size=150)[u]
    x = np.exp(pre / 2 + rng.normal(size=600) / 2)
    columns = {"u": u, "pre": pre, "x": x, "k": x.round(), "s": u % 3, "t": np.arange(600) // 2, "n": u % 4}
    return pa.table(columns | {"arm": np.where(u % 2, "b", "control")})


def test_mad_of_a_histogram_is_that_of_its_rows(rng):
    for size in (1, 2, 3, 4, 7, 40):
        values = np.unique(rng.normal(size=size).round(1))
        weights = rng.poisson(rng.choice([0.5, 3]), (60, len(values))) + np.eye(len(values))[rng.integers(len(values))]
        expected = [stats.median_abs_deviation(values.repeat(each.astype(int))) for each in weights]
        np.testing.assert_allclose(mad(Histogram(values, weights)), expected, atol=1e-12)


NUMBERS = ["x", "k::INT", "(k - 1)::HUGEINT", "x::FLOAT", "(x - 1)::DECIMAL(9, 1)", "(x - 1)::DECIMAL(30, 1)"]
TIMES = ["DATE '2026-01-01' + (9 * x)::INT", "TIME '01:00' + to_seconds((9 * x)::INT)", "to_timestamp(round(x * 99))"]
OTHERS = ["arm", "if(x > 1, arm, upper(arm)) COLLATE NOCASE", "[k, NULL]", "x > 1", "to_days(k::INT)", "nullif(k, 1)"]


@pytest.mark.parametrize("width", [4, 10, 30])
def test_mad_of_negative_decimals_is_duckdbs_in_either_version(width):
    rows = f"SELECT unnest([-0.1, -0.3, -0.6, -0.7, -0.7, -0.9])::DECIMAL({width}, 1) AS x"
    [(expected,)] = duckdb.sql(f"SELECT mad(x)::DOUBLE FROM ({rows})").fetchall()
    assert duckboot.ci(rows, "mad(x)", resamples=20)[0].estimate == pytest.approx(expected)


@only_duckdb_2
def test_estimates_are_duckdbs(shop):
    metrics = [f"mad({each})" for each in NUMBERS + TIMES] + [f"entropy({each})" for each in NUMBERS + OTHERS]
    metrics += ["mad(x) FILTER (k > 1)", "entropy(k) FILTER (false)", "mode(least(k, 1)::VARCHAR)", "mode(x < 3)"]
    table = shop.slice(0, 60)
    seconds = [f"epoch({each})" if any(time in each for time in TIMES) else f"{each}::DOUBLE" for each in metrics]
    expected = duckdb.from_arrow(table).aggregate(", ".join(["s", *seconds]), "s").order("s").fetchall()
    rows = duckboot.ci(table, metrics, by="s", resamples=20)
    np.testing.assert_allclose([row.estimate for row in rows], np.array(expected)[:, 1:].ravel(), rtol=1e-9, atol=1e-12)


def test_weights_and_counts_stand_for_rows(shop):
    rows = shop.take(np.repeat(np.arange(600), shop["n"]))
    metrics = ["mad(x)", "mode(k)", "entropy(k)"]
    expected = [row.estimate for row in duckboot.ci(rows, metrics, resamples=20)]
    assert [row.estimate for row in duckboot.ci(shop, metrics, frequency="n", resamples=20)] == pytest.approx(expected)
    weighted = duckboot.ci(shop, metrics, weight="n", resamples=20)
    assert [row.estimate for row in weighted] == pytest.approx(expected, rel=0.01)


def test_the_manuals_file_adds_an_aggregate(shop, con, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    (tmp_path / "gini.py").write_text(re.search(r'```python\n("""The Gini.*?)```', page, re.S)[1])
    monkeypatch.setattr(aggregates, "__path__", [*aggregates.__path__, str(tmp_path)])
    monkeypatch.setitem(aggregates.REGISTRY, "gini", aggregates._registry()["gini"])

    def gini(table):
        x = table["x"].to_numpy()
        return abs(x - x[:, None]).mean() / (2 * x.mean())

    con.register("t", table := shop.slice(0, 200))
    result = duckboot.ci(table, ["gini(x)", gini], unit="u", resamples=20)
    np.testing.assert_allclose(*result.replicates()["estimate"].to_numpy().reshape(2, -1))
    [(estimate, low, high)] = con.sql("SELECT estimate, low, high FROM boot_ci('t', 'gini(x)')").fetchall()
    assert low < estimate == pytest.approx(gini(table)) and estimate < high


def test_what_a_mode_and_an_entropy_cannot_say(shop):
    metrics = ["mode(x)", "entropy(x)", "mode(arm)", "mode(if(x < 1, 0, x))"]
    distinct, spread, text, zero = duckboot.ci(shop, metrics, resamples=100)
    assert distinct.flags == spread.flags == ["invalid_bootstrap"] and spread.estimate == pytest.approx(np.log2(600))
    assert text.estimate is None and repr(max("b", "control", key=shop["arm"].to_pylist().count)) in text.note
    assert (zero.low, zero.high) == (0, 0)
    assert duckboot.ci(shop, "entropy(u)", unit="u", resamples=100)[0].flags == ["invalid_bootstrap"]


@pytest.mark.parametrize("resamples", [30, 2000])
def test_a_close_runner_up_is_within_the_modes_interval(resamples):
    [row] = duckboot.ci({"x": [1, 4, 9], "n": [300, 1000, 960]}, "mode(x)", frequency="n", resamples=resamples)
    assert (row.estimate, row.high) == (4, pytest.approx(9)) and row.low <= 4


def test_the_entropy_of_even_categories_is_covered_though_no_sample_reaches_it(rng):
    data = {"k": rng.integers(20, size=20_000), "g": np.arange(20_000) % 40}
    assert all(row.estimate < np.log2(20) < row.high for row in duckboot.ci(data, "entropy(k)", by="g", resamples=200))


def test_the_cheap_interval_is_lams(rng):
    data = {"x": rng.normal(size=4000) + np.arange(4000) % 2 * 0.1, "arm": ["control", "b"] * 2000}
    result = duckboot.compare(data, mean, variant="arm", resamples=30)
    [row], moves = result, result.replicates()["difference"].to_numpy() - result[0].difference
    error = np.sqrt(np.mean(moves**2))
    assert (row.method, row.resamples, len(moves)) == ("cheap", 30, 30)
    assert row.difference_high - row.difference == pytest.approx(stats.t.ppf(0.975, 30) * error, rel=0.002)
    assert row.p_value == pytest.approx(2 * stats.t.sf(abs(row.difference) / error, 30), rel=0.05)
    assert (row.lift_low > 0) == (row.difference_low > 0) == (row.p_value < 0.05)


def test_few_resamples_cover_and_keep_the_error_rate(rng):
    data = {"x": rng.exponential(size=100_000), "g": np.arange(100_000) // 100, "arm": ["control", "b"] * 50_000}
    assert 0.93 < np.mean([row.low < 1 < row.high for row in duckboot.ci(data, "avg(x)", by="g", resamples=20)]) < 0.975
    rows = duckboot.compare(data, "avg(x)", by="g", variant="arm", resamples=20)
    assert 0.025 < np.mean([row.p_value < 0.05 for row in rows]) < 0.07


def test_too_few_are_refused(shop):
    with pytest.raises(duckboot.UsageError, match="at least 20"):
        duckboot.ci(shop, "avg(x)", resamples=19)
    with pytest.raises(duckboot.UsageError, match="method='bca', resamples=30 is too few"):
        duckboot.ci(shop, "avg(x)", resamples=30, method="bca")


def test_a_difference_that_never_varies_is_found():
    data = {"x": [4] * 50 + [5] * 50, "arm": ["control"] * 50 + ["b"] * 50}
    differs, same = duckboot.compare(data, [mean, "mad(x)"], variant="arm", resamples=30)
    assert (differs.verdict, differs.difference_low, same.p_value) == ("higher", 1, 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unit": "u"},
        {"strata": "s"},
        {"time": "t"},
        {"frequency": "n"},
        {"future": 100},
        {"variant": "arm", "unit": "u", "covariates": "pre"},
        {"variant": "arm", "by": "s", "heterogeneity": True},
    ],
    ids=str,
)
def test_a_large_group_takes_few_calls_in_every_design(shop, options):
    verb, calls = duckboot.compare if "variant" in options else duckboot.ci, []
    rows = verb(shop, [counted(calls), "list_avg(list(x))", "mad(x)", "entropy(k)", "avg(x)"], **options, tuning=LARGE)
    count = 90 if "covariates" in options else 30
    assert {row.resamples for row in rows[:3]} == {count} and rows[4].resamples == 15_000
    assert {row.method for row in rows[:4]} == {"cheap"}
    samples = 20 if "by" in options else 2 if options.keys() & {"variant", "future"} else 1
    assert len(calls) <= samples * (count + 5)
    assert [row.std_error for row in rows[:2]] == pytest.approx([rows[4].std_error] * 2, rel=0.45)


def test_the_count_goes_by_size_and_by_the_number_of_groups(rng):
    tuning = Tuning(costly_work=200_000)

    def counts(rows, groups):
        data = {"x": rng.normal(size=rows * groups), "g": np.arange(rows * groups) % groups}
        return {(row.resamples, row.method) for row in duckboot.ci(data, "mad(x)", by="g", tuning=tuning)}

    assert counts(10, 1) == {(15_000, "expanded")} and counts(200, 2) == {(2_000, "expanded")}
    assert counts(200, 20) == {(90, "cheap")} and counts(10_000, 1) == {(30, "cheap")}


def test_what_is_asked_for_is_obeyed(shop):
    for options, count in [({}, 90), ({"resamples": 15_000}, 15_000), ({"exact": True}, 15_000)]:
        assert duckboot.ci(shop.slice(0, 20), "mad(k)", **options, tuning=LARGE)[0].resamples == count
    assert duckboot.ci(shop, "mad(k)", resamples=15_000, tuning=LARGE)[0].resamples == 15_000
    [named] = duckboot.ci(shop, "mad(x)", method="percentile", tuning=LARGE)
    [permuted] = duckboot.compare(shop, "mad(x)", variant="arm", test="permutation", tuning=LARGE)
    assert (named.method, named.resamples, permuted.resamples) == ("percentile", 200, 200)


def test_the_default_count_is_obeyed_when_sql_asks_for_it(con):
    # At daily looks a costly metric gets fewer resamples however small the data is.
    con.sql(
        "CREATE TABLE a AS SELECT range u, if(u % 2, 'b', 'control') arm, TIMESTAMP '2026-01-01' seen FROM range(20)"
    )
    con.sql("CREATE TABLE e AS SELECT u, seen + INTERVAL 30 HOUR AS happened, u % 7 AS x FROM a")
    call = (
        "boot_compare('e', 'mad(x)', variant := 'arm', unit := 'u', assignments := 'a', exposed_at := 'seen', "
        "event_time := 'happened', sequential := '2 days', as_of := '2026-01-03'"
    )
    for options, count in {"": 500, ", resamples := 15000": 15_000}.items():
        assert con.sql(f"SELECT resamples FROM {call}{options})").fetchall() == [(count,)]


def test_a_costly_metric_moves_no_other_and_keeps_joint_replicates_few(shop):
    calls = []
    metrics = [counted(calls), "avg(x)", "mad(x)"]
    result = duckboot.ci(shop, metrics, unit="u", tuning=LARGE)
    assert list(result) == [duckboot.ci(shop, each, unit="u", tuning=LARGE)[0] for each in metrics]
    calls.clear()
    function, sql, _ = result.replicates()["estimate"].to_numpy().reshape(3, 30)
    np.testing.assert_allclose(function, sql)
    assert len(calls) < 35 and "30 to 15,000 resamples" in repr(result)


def test_nor_does_it_move_anothers_band(shop):
    both, alone = (
        duckboot.ci(shop, each, by="s", simultaneous=True, tuning=LARGE) for each in (["avg(x)", "mad(x)"], "avg(x)")
    )
    assert both[::2] == list(alone) and 200 <= both[1].resamples < 1000


@pytest.mark.parametrize("options", [{}, {"unit": "u"}, {"time": "t"}], ids=str)
def test_hidden_extremes_are_caught_from_few_resamples(shop, options):
    def hidden(table):
        x = table["x"].to_numpy()
        return {"max": x.max(), "range": np.ptp(x), "distinct": len(np.unique(x.round(1))), "mean": x.mean()}

    rows = duckboot.ci(shop, hidden, **options, tuning=LARGE)
    assert [("invalid_bootstrap" in row.flags, row.resamples) for row in rows] == [(True, 30)] * 3 + [(False, 30)]


def test_a_median_of_ties_that_moves_one_way_is_no_extreme():
    data = {"x": np.tile([1, 2, 3], 20), "n": np.tile([2000, 3030, 4970], 20), "g": np.arange(60) // 3}
    rows = duckboot.ci(data, lambda table: np.median(table["x"]), frequency="n", by="g", tuning=LARGE)
    assert all(row.low is not None for row in rows) and sum(row.high >= 3 for row in rows) > 15


def test_large_cells_are_copied_whole(shop):
    table = shop.append_column("id", [np.arange(600) % 6]).append_column("kind", shop["arm"].dictionary_encode())
    metrics = [
        lambda rows: np.mean(rows["x"].to_numpy() * (np.array(rows["kind"]) == "b")),
        "avg(x * (arm = 'b')::INT)",
    ]
    function, sql = (
        duckboot.ci(table, metrics, unit="id", resamples=20).replicates()["estimate"].to_numpy().reshape(2, -1)
    )
    np.testing.assert_allclose(function, sql)


def test_rows_that_a_plain_hash_confuses_stay_apart():
    rows = "SELECT if(range % 2, 'a', 'A') COLLATE NOCASE AS s FROM range(40)"
    assert duckboot.ci(rows, lambda table: table["s"].to_pylist().count("a") / 40, resamples=20)[0].estimate == 0.5
    rows = "SELECT -(range % 2)::HUGEINT AS x FROM range(40)"
    assert duckboot.ci(rows, "list_avg(list(x))", resamples=20)[0].estimate == -0.5


def test_power_and_check_take_costly_metrics(shop):
    function, sql = duckboot.power(shop, [mean, "avg(x)"], lift=0.1, splits=0)
    assert function.units == pytest.approx(sql.units, rel=0.25)
    found = {
        (each.check, each.column) for each in duckboot.check(shop.rename_columns({"u": "user_id"}), mean, tuning=LARGE)
    }
    assert ("repeated_id", "user_id") in found
