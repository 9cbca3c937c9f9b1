"""Factors, logistic regression, survival and the classifier metrics, against plain NumPy and published answers."""

import re

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import optimize, special, stats

import duckboot
from benchmarks.coverage import models
from duckboot.request.tuning import Tuning
from duckboot.resampling.points import Points
from duckboot.resampling.thresholds import AveragePrecision, ProductLimit, Thresholds

LOGISTIC, OLS = "logistic(label, x, factor(f)) AS fit", "ols(y, x, factor(f)) AS fit"


def simulated(rows=300, seed=5):
    rng = np.random.default_rng(seed)
    x, f = rng.normal(size=rows), rng.choice(["b", "a", "c"], rows)
    log_odds = x + 0.5 * (f == "b") - 0.5
    label = rng.random(rows) < special.expit(log_odds)
    return {
        "x": x,
        "f": f,
        "y": log_odds + rng.normal(size=rows),
        "label": label,
        "guess": x > 0.2,
        "p": special.expit(x).round(1),  # tied, and sometimes 0 or 1
        "t": np.ceil(rng.exponential(40, rows)),
        "w": rng.uniform(0.5, 3, rows),
        "k": rng.integers(1, 4, rows),
        "u": rng.integers(0, rows // 3, rows),
        "arm": rng.choice(["control", "b"], rows),
    }


def part(data, rows):
    return {name: values[rows] for name, values in data.items()}


def ci(data, metrics, **options):
    return duckboot.ci(data, metrics, **{"resamples": 199, **options})


def figures(rows, *names):
    return np.array([[row[name] for name in names or ["estimate"]] for row in rows], float).squeeze()


def matrix(d):
    return np.column_stack([np.ones(len(d["x"])), d["x"], d["f"] == "b", d["f"] == "c"])


def logit(x, y, w):
    return optimize.root(lambda b: x.T @ (w * (y - special.expit(x @ b))), np.zeros(x.shape[1]), tol=1e-12).x


def kaplan_meier(time, event, at, w):
    ends = np.unique(time[event & (time <= at)])
    return np.prod([1 - w[event & (time == each)].sum() / w[time >= each].sum() for each in ends])


def average_precision(label, score, w):
    precisions = [np.average(label[score >= each], weights=w[score >= each]) for each in score[label & (w > 0)]]
    return np.average(precisions, weights=w[label & (w > 0)])


def log_loss(d, w):
    chances = np.clip(np.where(d["label"], d["p"], 1 - d["p"]), np.finfo(float).eps, 1 - np.finfo(float).eps)
    return np.average(-np.log(chances), weights=w)


PLAIN = {
    OLS: lambda d, w: np.linalg.lstsq(matrix(d) * np.sqrt(w)[:, None], d["y"] * np.sqrt(w))[0],
    LOGISTIC: lambda d, w: logit(matrix(d), d["label"], w),
    "survival(t, label, 50)": lambda d, w: kaplan_meier(d["t"], d["label"], 50, w),
    "precision_score(label, guess)": lambda d, w: w @ (d["label"] & d["guess"]) / (w @ d["guess"]),
    "recall_score(label, guess)": lambda d, w: w @ (d["label"] & d["guess"]) / (w @ d["label"]),
    "f1_score(label, guess)": lambda d, w: 2 * w @ (d["label"] & d["guess"]) / (w @ d["guess"] + w @ d["label"]),
    "log_loss(label, p)": log_loss,
    "average_precision(label, p)": lambda d, w: average_precision(d["label"], d["p"], w),
    "average_precision(label, x)": lambda d, w: average_precision(d["label"], d["x"], w),
}


@pytest.mark.parametrize("metric", PLAIN)
def test_estimates_under_each_option(metric):
    data = simulated()
    plain, ones = PLAIN[metric], np.ones(300)
    for options, weights in [
        ({}, ones),
        ({"weight": "w", "unit": "u"}, data["w"]),
        ({"frequency": "k"}, data["k"] * 1.0),
        ({"strata": "arm", "method": "bca"}, ones),
        ({"time": "u"}, ones),
    ]:
        rows = ci(data, metric, **options)
        np.testing.assert_allclose(figures(rows), plain(data, weights), rtol=1e-8)
        assert all(row.low < row.estimate < row.high for row in rows), options

    arms = [part(data, data["arm"] == each) for each in ("b", "control")]
    expected = np.array([plain(each, each["w"]) for each in arms])
    np.testing.assert_allclose(figures(ci(data, metric, by="arm", weight="w")), expected.ravel(), rtol=1e-8)
    for options in ({}, {"unit": "u"}, {"test": "permutation"}):
        rows = duckboot.compare(data, metric, variant="arm", weight="w", resamples=199, **options)
        np.testing.assert_allclose(figures(rows, "variant_estimate", "control_estimate").T, expected, rtol=1e-8)
        assert all(row.difference_low < row.difference < row.difference_high and row.p_value > 0 for row in rows)


def test_arms_of_a_series_may_lack_some_periods():
    data = simulated()
    rows = duckboot.compare(data, ["survival(t, label, 50)", "median(x)"], variant="arm", time="u", resamples=199)
    assert all(row.difference_low < row.difference < row.difference_high for row in rows)


def test_rows_in_any_order_and_with_gaps_give_the_same_result(rng):
    data = simulated()
    metrics = [LOGISTIC, "survival(t, label, 50)", "f1_score(label, guess)", "average_precision(label, x)"]
    whole = pa.table(data)
    gaps = whole.slice(0, 20).set_column(3, "label", pa.nulls(20, pa.bool_()))
    mixed = ci(pa.concat_tables([whole, gaps]).take(rng.permutation(320)), metrics)
    columns = ("estimate", "low", "high", "std_error", "n")
    np.testing.assert_allclose(figures(mixed, *columns), figures(ci(whole, metrics), *columns), rtol=1e-9)
    assert all("20 of 320 rows" in row.note for row in mixed)


@pytest.mark.parametrize("options", [{}, {"unit": "u"}, {"unit": "u", "by": "arm"}])
def test_the_rows_of_a_pooled_group_all_arrive_in_their_parts(options):
    data, metrics = simulated(3000), [OLS, "survival(t, label, 50)"]
    rows = ci(data, metrics, tuning=Tuning(pooled_past=100), **options)
    groups = [part(data, data["arm"] == arm) for arm in ("b", "control")] if "by" in options else [data]
    expected = [PLAIN[metric](group, np.ones(len(group["x"]))) for group in groups for metric in metrics]
    np.testing.assert_allclose(figures(rows), np.hstack(expected), rtol=1e-8)


def test_more_rows_than_memory_could_hold_are_refused():
    rows = "SELECT i % 50 AS u, i % 2 AS event, i AS t FROM range(600_000) r(i)"
    limited = duckdb.connect(config={"memory_limit": "36MB", "threads": 1})
    with limited, pytest.raises(duckboot.DuckbootError, match="holds every value, in a group of .* rows, would pass"):
        ci(rows, "survival(t, event, 9)", unit="u", connection=limited, tuning=Tuning(memory_floor=0))


def test_a_large_group_is_pooled_and_keeps_its_errors():
    data = simulated(101_000)
    rows = ci(data, [LOGISTIC, "survival(t, label, 50)"], resamples=999)
    x = matrix(data)
    fitted = logit(x, data["label"], 1 / len(x))
    np.testing.assert_allclose(figures(rows[:4]), fitted, rtol=1e-7)
    slopes = special.expit(x @ fitted) * special.expit(-x @ fitted)
    np.testing.assert_allclose(figures(rows[:4], "std_error"), np.diag(np.linalg.inv(x.T * slopes @ x)) ** 0.5, 0.1)
    assert rows[4].estimate == pytest.approx(kaplan_meier(data["t"], data["label"], 50, np.ones(len(x))))


def test_scikit_learn_agrees():
    scores, data = pytest.importorskip("sklearn.metrics"), simulated()
    pairs = [(name, "guess") for name in ("precision_score", "recall_score", "f1_score")]
    pairs += [("log_loss", "p"), ("average_precision", "p"), ("average_precision", "x"), ("average_precision", "k")]
    for weight in (None, "w"):
        rows = ci(data, [f"{name}(label, {column})" for name, column in pairs], weight=weight)
        for row, (name, column) in zip(rows, pairs, strict=True):
            theirs = getattr(scores, name, scores.average_precision_score)
            assert row.estimate == pytest.approx(
                theirs(data["label"], data[column], sample_weight=data.get(weight)), 1e-12
            )


def test_published_answers(real):
    lung = duckboot.ci(real / "lung.csv", "survival(days, died, [180, 365, 730]) AS s")
    assert [row.metric for row in lung] == ["s.180", "s.365", "s.730"]
    np.testing.assert_allclose(figures(lung), [0.7216707, 0.4092416, 0.1156931], atol=1e-7)
    np.testing.assert_allclose(figures(lung, "std_error"), [0.0298, 0.0358, 0.0283], rtol=0.05)
    fit = duckboot.ci(real / "hillstrom.parquet", "logistic(visit, recency, history, factor(channel)) AS fit")
    assert [row.metric for row in fit[3:]] == ["fit.channel=Phone", "fit.channel=Web"]
    np.testing.assert_allclose(figures(fit), [-1.586154, -0.052246, 0.000464, -0.145958, 0.119098], atol=1e-6)
    np.testing.assert_allclose(figures(fit, "std_error"), [0.04333, 0.00343, 0.000042, 0.03802, 0.03716], rtol=0.05)


@pytest.mark.parametrize("unit", [None, "u"])
def test_factors_give_the_intervals_of_dummies(unit):
    data = simulated()
    factors = ci(data, "ols(y, factor(f), x, factor(k))", unit=unit, weight="w")
    dummies = ci(data, "ols(y, f = 'b', f = 'c', x, k = 2, k = 3)", unit=unit, weight="w")
    columns = ("estimate", "low", "high")
    np.testing.assert_allclose(figures(factors, *columns), figures(dummies, *columns), rtol=1e-7)


def test_levels_go_in_their_own_order_from_the_baseline(con):
    con.register("d", pa.table(simulated()))
    con.execute("CREATE TYPE size AS ENUM ('c', 'a', 'b')")
    for factor, names, baseline in [
        ("factor(5 * k)", ["(5 * k)=10", "(5 * k)=15"], "(5 * k)=5"),
        ("factor(e)", ["e=a", "e=b"], "e=c"),
        ("factor(f, 'b')", ["f=a", "f=c"], "f=b"),
        ("factor(k, 3)", ["k=1", "k=2"], "k=3"),
        ("guess.factor()", ["guess=true"], "guess=false"),
    ]:
        _, *rows = ci("SELECT *, f::size AS e FROM d", f"ols(y, {factor}) AS fit", connection=con)
        assert [row.metric for row in rows] == [f"fit.{name}" for name in names]
        assert all(row.note == f"The baseline is {baseline!r}." for row in rows)


def test_an_arm_that_lacks_a_level_never_changes_the_baseline():
    data = simulated()
    options = {"variant": "arm", "resamples": 199, "goals": {"fit.f=b": "higher"}}
    rows = duckboot.compare(part(data, (data["arm"] == "control") | (data["f"] != "a")), OLS, **options)
    assert [row.difference is None for row in rows] == [True, False, True, True]
    assert "no row has 'f=a'" in rows[2].note and rows[1].p_value is not None
    rows = duckboot.compare(part(data, (data["arm"] == "b") | (data["f"] != "c")), LOGISTIC, **options)
    assert [row.p_value is None for row in rows] == [False, False, False, True]


def test_segments_get_gaps_and_units_their_own_values():
    data = simulated(600)
    rows = duckboot.compare(data, LOGISTIC, variant="arm", by="k", heterogeneity=True, resamples=199)
    inside, rest = (part(data, (data["k"] == 1) == side) for side in (True, False))
    gaps = [
        figures(duckboot.compare(each, LOGISTIC, variant="arm", resamples=199), "difference") for each in (inside, rest)
    ]
    np.testing.assert_allclose(figures(rows[4:8], "gap"), gaps[0] - gaps[1], rtol=1e-7)

    table = pa.table(data).group_by("u").aggregate([("label", "any"), ("x", "mean"), ("f", "min")])
    nested = ci(data, "logistic(bool_or(label), avg(x), factor(min(f)))", unit="u")
    plain = ci(table, "logistic(label_any, x_mean, factor(f_min))")
    np.testing.assert_allclose(figures(nested, "estimate", "low"), figures(plain, "estimate", "low"), rtol=1e-6)


def test_separation_costs_only_the_infinite_coefficients():
    data = simulated()
    for level, lost in {"c": [False, False, False, True], "a": [True, False, True, True]}.items():
        rows = ci(data | {"label": data["label"] & (data["f"] != level)}, LOGISTIC)
        assert ["separation" in row.flags for row in rows] == [row.estimate is None for row in rows] == lost
        others = part(data, data["f"] != level)
        assert rows[1].estimate == pytest.approx(
            logit(matrix(others)[:, :3], others["label"], 1)[1]
            if level == "c"
            else logit(matrix(others)[:, [0, 1, 3]], others["label"], 1)[1]
        )
        assert rows[1].low < rows[1].estimate < rows[1].high
    for outcome in ("x > 0.3", "x > 99", "true"):
        assert all(row.flags == ["separation"] and row.estimate is None for row in ci(data, f"logistic({outcome}, x)"))


@pytest.mark.parametrize("seed", range(8))
def test_separation_is_found_just_where_a_linear_programme_finds_it(seed):
    data = simulated(14, seed)
    x = np.column_stack([np.ones(14), data["x"], data["y"], data["guess"]])
    margins = x * np.where(data["label"], 1, -1)[:, None]
    best = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(14), bounds=(-1, 1))
    rows = ci(data, "logistic(label, 1e6 + x, y / 1e6, guess)")
    assert any("separation" in row.flags for row in rows) == (-best.fun > 1e-7)


def test_a_far_outlier_is_no_separation():
    data = simulated()
    data["x"][0], data["label"][0] = 1e4, True
    rest = part(data, slice(1, None))
    np.testing.assert_allclose(figures(ci(data, LOGISTIC)), logit(matrix(rest), rest["label"], 1), rtol=1e-6)


def test_a_step_from_the_fit_is_near_a_new_fit():
    """A function beside it makes every metric take the same explicit weights."""

    def refitted(table):
        d = {name: table[name].to_numpy() for name in ("x", "f", "label")}
        return logit(matrix(d), d["label"], 1)[1]

    for exact, tolerance in {False: 0.03, True: 1e-8}.items():
        result = ci(simulated(), [LOGISTIC, refitted], method="percentile", resamples=60, exact=exact)
        _, ours, _, _, theirs = result.replicates()["estimate"].to_numpy().reshape(5, -1)
        assert np.std(ours - theirs) < tolerance * theirs.std()


@pytest.mark.parametrize("kind", ["survival", "average_precision"])
def test_bins_of_thresholds_lose_little(kind, rng):
    data = simulated(1000)
    values, label = data["x"], data["label"]
    statistic, is_event = (ProductLimit(), label & (values <= 1)) if kind == "survival" else (AveragePrecision(), label)
    points = Points(values, np.arange(1000), np.ones(1000))
    binned, exact = (Thresholds(statistic, points, is_event, each) for each in (False, True))
    weights = rng.poisson(1, (200, 1000)).astype(float)
    truth = exact.value(exact.reduced(weights), True)
    plain = (
        kaplan_meier(values, label, 1, weights[0])
        if kind == "survival"
        else average_precision(label, values, weights[0])
    )
    assert truth[0] == pytest.approx(plain) and binned.count < 30 < exact.count
    assert np.std(binned.value(binned.columns() @ weights.T, True) - truth) < 0.05 * truth.std()


def test_survival_without_censoring_is_a_share():
    data = simulated(80)
    for at in (0, 20, 10_000):
        curve, share = ci(data, [f"survival(t, true, {at})", f"avg(t > {at})"])
        np.testing.assert_allclose(*figures([curve, share], "estimate", "low", "high"), atol=0.004)
    [none] = ci(data, "survival(t, false, 20)")
    assert none.low == pytest.approx(stats.binomtest(n := int((data["t"] >= 20).sum()), n).proportion_ci().low)


def test_survival_takes_intervals_and_stops_with_the_data():
    data = simulated()
    rows = ci(data, "survival(to_days(t::INT), label AND t < 99, [INTERVAL 50 DAY, INTERVAL 5000 DAY]) AS s")
    assert [row.metric for row in rows] == ["s.50 days", "s.5000 days"]
    assert rows[0].estimate == pytest.approx(kaplan_meier(data["t"], data["label"], 50, np.ones(300)))
    assert rows[1].estimate is None and "ends too soon" in rows[1].note


@pytest.mark.parametrize(
    ("metric", "cure"),
    [
        ("logistic(k, x)", "0 or 1"),
        ("logistic(label, x / 0)", "isfinite"),
        ("survival(t, k, 5)", "0 or 1"),
        ("f1_score(label, p)", "score > 0.5"),
        ("precision_score(label, x > 99)", "denominator is zero"),
        ("log_loss(label, x)", "probability"),
        ("average_precision(k, x)", "0 or 1"),
        ("average_precision(x > 99, x)", "no label is true"),
        ("logistic(label, factor(f)) FILTER (WHERE x > 99)", "No row"),
        ("ols(y, factor(f, 'A'))", "another baseline"),
    ],
)
def test_bad_data_costs_only_its_own_rows(metric, cure):
    *rows, mean = ci(simulated(), [metric, "avg(x)"])
    assert rows and all(row.low is None and cure in row.note for row in rows) and mean.low < mean.high


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("f1(label, guess)", "Did you mean f1_score(label, predicted)?"),
        ("precision(label, guess)", "Did you mean precision_score("),
        ("kaplan_meier(t, label, 5)", "Did you mean survival(time, event, at)?"),
        ("average_precision_score(label, x)", "Did you mean average_precision("),
        ("ols(y, C(f))", "factor(channel)"),
        ("ols(y, f)", "factor(column)"),
        ("ols(y, factor(x))", "300 levels, which take the model past the limit"),
        ("ols(y, factor(f, k))", "should read factor(column)"),
        ("logistic(factor(f), x)", "cannot be a factor"),
        ("2 * logistic(label, factor(f))", "whole metric"),
        ("survival(t, label, k)", "should read survival(time, event, at)"),
        ("1 - survival(t, label, [1, 2])", "whole metric"),
        ("avg(log_loss(label, p))", "You have no macro 'log_loss'"),
    ],
)
def test_mistakes_name_their_cure(metric, message):
    with pytest.raises(duckboot.DuckbootError, match=re.escape(message)):
        ci(simulated(), metric)


def test_a_macro_with_one_of_our_names_keeps_its_meaning_or_is_refused(con):
    data = simulated()
    con.register("d", pa.table(data))
    con.execute("CREATE MACRO logistic(v) AS 1 / (1 + exp(-v)); CREATE MACRO log_loss(a, b) AS a - b")
    con.execute("CREATE MACRO f1_score(a, b) AS avg(a - b); CREATE MACRO factor(v) AS 2 * v")
    x, gap = data["x"], np.mean(data["y"] - data["x"])
    theirs = ["avg(logistic(x))", "logistic(avg(x))", "avg(log_loss(y, x))", "main.f1_score(y, x)"]
    rows = ci("d", [*theirs, "ols(x, main.factor(x))"], connection=con)
    np.testing.assert_allclose(
        figures(rows), [special.expit(x).mean(), special.expit(x.mean()), gap, gap, 0, 0.5], atol=1e-12
    )
    query = "SELECT avg(logistic(x)) AS p, f1_score(y, x) AS gap FROM d"
    rows = duckboot.query(query, connection=con, resamples=199)
    np.testing.assert_allclose(figures(rows), con.sql(query).fetchall()[0])
    with pytest.raises(duckboot.UsageError, match=r"factor is both .* main\.factor"):
        ci("d", "ols(y, factor(k))", connection=con)
    with pytest.raises(Exception, match=r"f1_score is both .* main\.f1_score"):
        con.sql("FROM boot_ci('d', 'f1_score(label, guess)')").fetchall()


def test_sql_gives_pythons_rows(con):
    con.register("d", pa.table(simulated()))
    metrics = [LOGISTIC, "survival(t, label, [20, 50]) AS s", "average_precision(label, x)", "f1_score(label, guess)"]
    ours = ci("d", metrics, by="arm", unit="u", connection=con).to_arrow()
    call = f"FROM boot_ci('d', {metrics}, \"by\" := 'arm', unit := 'u', resamples := 199)"
    assert con.sql(call).to_arrow_table().to_pylist() == ours.to_pylist()


def test_the_coverage_study_has_the_right_truths(rng):
    for case in models.cases():
        rows = ci(case.columns(lambda: rng.normal(size=20_000)), case.metrics)
        assert all(abs(row.estimate - truth) < 4 * row.std_error for row, truth in zip(rows, case.truths, strict=True))
