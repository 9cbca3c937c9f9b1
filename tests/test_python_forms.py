"""Arrays and Series as sources, functions of whatever frame they like, and plots on the caller's axes."""

from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch

import duckboot

X, Y = np.random.default_rng(3).lognormal(size=(2, 16))
DATA = {"x": X, "y": Y, "arm": np.tile(["control", "b"], 8)}


def ci(source, metrics, **options):
    return duckboot.ci(source, metrics, resamples=40, method="percentile", **options)


def figures(row):
    return pytest.approx([row.estimate, row.low, row.high])


@pytest.mark.parametrize("source", [X, list(X), pa.chunked_array([X]), pd.Series(X), pl.Series(X)], ids=type)
def test_bare_values_serve_sql_and_functions_of_either_kind(source):
    sql, bare, of_table = ci(source, ["avg(value)", lambda data: data.mean(), lambda t: t["value"].to_numpy().mean()])
    assert sql.estimate == pytest.approx(X.mean()) == bare.estimate
    assert [bare.estimate, bare.low, bare.high] == figures(of_table) and bare.low < bare.high


def test_a_function_gets_what_was_given():
    def second_largest(data):
        data.sort()
        return data[-2]

    assert ci(X, second_largest)[0].estimate == np.sort(X)[-2]
    assert ci(np.column_stack([X, Y]), lambda d: np.corrcoef(d.T)[0, 1])[0].estimate == pytest.approx(
        np.corrcoef(X, Y)[0, 1]
    )
    assert ci(np.column_stack([X, Y]), "avg(x1)")[0].estimate == pytest.approx(Y.mean())
    assert ci(np.rec.fromarrays([X, Y], names="a,b"), "avg(b)")[0].estimate == pytest.approx(Y.mean())
    series = pd.DataFrame(DATA).set_index("arm")["x"]
    rows = ci(series, lambda s: s.std(), by="arm")
    assert [row.estimate for row in rows] == pytest.approx(list(series.groupby("arm").std()))
    with pytest.raises(duckboot.UsageError, match="one dimension or two"):
        ci(np.ones((2, 2, 2)), np.mean)


def test_every_way_to_ask_for_a_frame_gives_the_same_interval():
    def of_pandas(frame: pd.DataFrame):
        return frame.eval("x / y").mean()

    def of_polars(frame: "pl.DataFrame"):
        return frame.select(pl.col("x") / pl.col("y")).mean().item()

    def of_arrow(table: pa.Table):
        return np.mean(table.column("x").to_numpy() / table.column("y").to_numpy())

    expected, *rows = ci(DATA, [of_arrow, of_pandas, of_polars, lambda df: (df.x / df.y).mean()], frame="pandas")
    for frame in (pd.DataFrame(DATA), pl.DataFrame(DATA)):
        rows += ci(frame, [lambda df: (df["x"] / df["y"]).mean(), lambda t: of_arrow(t)])
    assert all([row.estimate, row.low, row.high] == figures(expected) for row in rows)


@pytest.mark.parametrize(
    ("shaped", "names"),
    [
        (lambda a, b: np.array([a, b]), ["0", "1"]),
        (lambda a, b: (a, b), ["0", "1"]),
        (lambda a, b: np.array([[a], [b]]), ["0.0", "1.0"]),
        (namedtuple("Means", "a b"), ["a", "b"]),
        (lambda a, b: pd.Series([a, b], ["const", "z"]), ["const", "z"]),
        (lambda a, b: pd.DataFrame({"m": [a, b]}, ["x", "y"]), ["x.m", "y.m"]),
        (lambda a, b: pl.DataFrame({"a": [a], "b": [b]}), ["a", "b"]),
        (lambda a, b: np.array([a]), [""]),
    ],
)
def test_several_values_get_a_row_each(shaped, names):
    def means(table):
        return shaped(*(table[name].to_numpy().mean() for name in "xy"))

    rows = ci(DATA, means)
    assert [row.metric for row in rows] == [f"means.{name}".rstrip(".") for name in names]
    assert [row.estimate for row in rows] == pytest.approx([X.mean(), Y.mean()][: len(names)])


@pytest.mark.parametrize(
    ("source", "function", "options", "message"),
    [
        (pd.DataFrame(DATA), lambda df: df["x"].mean() + df["z"].mean(), {}, r"given a pandas DataFrame, KeyError\('z"),
        (np.arange(600.0), lambda data: data * 2, {}, "600 values"),
        (X, lambda data: pd.Series([1, 2], ["a", "a"]), {}, "same label"),
        (X, lambda data: ["a", "b"], {}, "must return a number"),
        (X, np.mean, {"frame": "panda"}, "Did you mean 'pandas'"),
        (X, "avg(value)", {"frame": "pandas"}, "Python functions"),
    ],
)
def test_mistakes_are_named(source, function, options, message):
    with pytest.raises(duckboot.DuckbootError, match=message):
        ci(source, function, **options)


def test_plots_go_on_the_callers_axes(rng):
    data = dict(zip("xy", rng.normal(size=(2, 200)), strict=True))
    result, figure = duckboot.ci(data, "ols(y, x) AS fit", resamples=999), Figure()
    together, *apart = figure.subplots(3)
    assert result.plot(ax=together) is figure
    assert [each.get_text() for each in together.get_yticklabels()] == ["fit.intercept", "fit.x"]
    np.testing.assert_allclose(together.collections[1].get_offsets()[:, 0], [row.estimate for row in result])

    result.plot(kind="distribution", ax=apart)
    for row, axes in zip(result, apart, strict=True):
        whole, inside = (each.get_data().edges for each in axes.patches if isinstance(each, StepPatch))
        assert whole[0] < row.low == inside[0] and whole[-1] > row.high == inside[-1]
    with pytest.raises(duckboot.UsageError, match="one for each of the 2 metrics"):
        result.plot(ax=figure.axes)
    with pytest.raises(duckboot.UsageError, match="Did you mean 'distribution'"):
        result.plot(kind="distributions")
