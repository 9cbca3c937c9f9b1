"""Python functions as metrics."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import duckboot


def mean(table):
    return table["x"].to_numpy().mean()


def line(table):
    slope, intercept = np.polyfit(table["x"].to_numpy(), table["y"].to_numpy(), 1)
    return {"intercept": intercept, "slope": slope}


@pytest.fixture
def data(rng):
    x = rng.exponential(size=120)
    return {
        "x": x,
        "y": x + rng.normal(size=120),
        "u": np.arange(120) // 3,
        "arm": ["control", "b"] * 60,
        "n": np.arange(120) % 4,
    }


@pytest.mark.parametrize(
    "options",
    [{}, {"unit": "u"}, {"strata": "n"}, {"time": "u", "block_length": 3}, {"frequency": "n"}, {"scheme": "poisson"}],
)
def test_a_function_matches_the_same_metric_in_sql(data, options):
    function, sql = duckboot.ci(data, [mean, "avg(x)"], method="bca", resamples=3000, **options)
    assert (function.metric, function.estimate, function.n) == ("mean", pytest.approx(sql.estimate), sql.n)
    assert (function.low, function.high) == pytest.approx((sql.low, sql.high), abs=0.35 * sql.std_error)


def test_a_dict_gives_a_row_for_each_key(data):
    options = {"resamples": 2000, "scheme": "multinomial", "goals": {"line.slope": "higher"}}
    rows = duckboot.compare(data, [line, "ols(y, x)"], variant="arm", **options)
    assert [row.metric for row in rows] == ["line.intercept", "line.slope", "ols(y, x).intercept", "ols(y, x).x"]
    for function, sql in zip(rows[:2], rows[2:], strict=True):
        assert function.difference == pytest.approx(sql.difference)
        assert function.std_error == pytest.approx(sql.std_error, rel=0.1)


def test_grouped_jackknife_bounds_the_calls(rng):
    calls = []
    data = {"x": rng.lognormal(size=5000)}
    function, sql = duckboot.ci(data, [lambda t: calls.append(1) or mean(t), "avg(x)"], method="bca", resamples=2000)
    assert len(calls) < 2600
    assert (function.low, function.high) == pytest.approx((sql.low, sql.high), abs=0.35 * sql.std_error)


def test_executors_change_nothing(data):
    alone = list(duckboot.ci(data, line, unit="u", resamples=200))
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(2, get_context("spawn"))):
        with executor:
            assert list(duckboot.ci(data, line, unit="u", resamples=200, executor=executor)) == alone


@pytest.mark.parametrize("kind", [int, str])
def test_a_unit_drawn_twice_is_two_units(data, kind):
    [row] = duckboot.ci(
        data | {"u": [kind(each) for each in data["u"]]}, lambda t: len(t["u"].unique()) == 40, unit="u", resamples=100
    )
    assert (row.low, row.high) == (1, 1)


def test_a_series_arrives_in_block_order(rng):
    def runs_on(table):
        return (np.diff(table["t"].to_numpy()) == 1).mean()

    result = duckboot.ci(
        {"t": rng.permutation(200)}, runs_on, time="t", scheme="moving", block_length=10, resamples=200
    )
    assert result[0].estimate == 1 and np.mean(result.replicates()["estimate"]) == pytest.approx(0.9, abs=0.01)


def test_a_total_gets_poisson_weights(data):
    assert [row.scheme for row in duckboot.ci(data, [len, mean], resamples=100)] == ["poisson", "multinomial"]


@pytest.mark.parametrize("nothing", [None, float("nan")])
def test_a_function_that_returns_nothing_is_told_so(nothing, data):
    [row] = duckboot.ci(data, lambda table: nothing, resamples=20)
    assert row.flags == ["undefined"] and f"the function returned {nothing}." in row.note


def test_failures(data):
    with pytest.raises(duckboot.DuckbootError, match="KeyError") as raised:
        duckboot.ci(data, lambda table: table["missing"])
    assert isinstance(raised.value.__cause__, KeyError)
    with pytest.raises(duckboot.DuckbootError, match="must return a number"):
        duckboot.ci(data, lambda table: "high")
    broken, whole = duckboot.ci(
        data, lambda t: mean(t) * (1 // len(t["arm"][0].as_py()[1:]) + 1), by="arm", resamples=100
    )
    assert "ZeroDivisionError" in broken.note and whole.low is not None
