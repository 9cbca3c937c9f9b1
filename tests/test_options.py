"""Every pair of options, and random requests: a result or a DuckbootError, and no option ignored."""

import itertools
import math
import random

import numpy as np
import pyarrow as pa
import pytest

import duckboot
from duckboot.request.options import options_declared_by
from duckboot.request.spec import METHODS, SCHEMES, Spec

METRICS = ["avg(x) AS mean", "median(x) AS middle", "sum(x * gappy) / count(gappy) AS noise", "avg(w)"]
VALUES = {
    "by": "g",
    "where": "x < 6",
    "unit": "who",
    "frequency": "count",
    "weight": "w",
    "strata": "s",
    "time": "day",
    "level": 0.8,
    "method": "basic",
    "scheme": "bayesian",
    "block_length": 4,
    "resamples": 300,
    "seed": 7,
    "alternative": "greater",
    "exact": True,
    "smooth": True,
    "sketched": True,
    "future": 25,
    "periods": 2,
    "control": "b",
    "against": "previous",
    "assignments": {
        "who": np.arange(130) + 12,
        "arm": np.where(np.arange(130) % 2, "b", "control"),
        "g": np.arange(130) // 2 % 2,
        "s": np.arange(130) % 3 // 2,
    },
    "covariates": "w",
    "split": {"control": 0.9, "b": 0.1},
    "test": "permutation",
    "correction": "none",
    "primary": "mean",
    "goals": {"middle": "lower"},
    "margins": {"middle": 0.9},
    "heterogeneity": True,
}
OF_LOGS = ("exposed_at", "event_time", "metric_window", "pre_period", "as_of", "sequential", "min_days", "history")
OF_LOGS += ("experiment", "started_at", "ended_at", "ramp", "timezone")
NEEDS = {"block_length": "time", "assignments": "unit", "heterogeneity": "by", "margins": "goals"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    ids = np.arange(360) % 120
    return pa.table(
        {
            "x": rng.lognormal(size=360) + 1.5 * (ids % 2),
            "who": ids,
            "arm": np.where(ids % 2, "b", "control"),
            "g": ids // 2 % 2,
            "s": ids % 3 // 2,
            "day": np.arange(360) // 6,
            "count": rng.integers(1, 4, 360),
            "w": rng.uniform(1, 3, 360),
            "flag": rng.random(360) < 0.1,
            "gappy": pa.array(rng.normal(size=360), mask=rng.random(360) < 0.7),
            "zero": np.zeros(360),
            "word": rng.choice(["a", "b"], 360),
        }
    )


def checked(result):
    rows = result.to_arrow().to_pylist()
    for row in rows:
        assert not any(isinstance(value, float) and math.isnan(value) for value in row.values()), row
        low, high = (row[name] for name in row if name in ("low", "high", "difference_low", "difference_high"))
        assert (row["flags"] and row["note"]) if low is None else low <= high, row
        assert "auto" not in (row["method"], row["scheme"])
    return rows


def test_every_option_is_tried():
    """`independent` counts only where an id's rows are alike, so test_repeated_ids.py tries it.

    The options for logs need times, which test_logs.py and test_sequential.py have.
    """
    assert set(VALUES) == set(options_declared_by(Spec)) - {"variant", "independent", "simultaneous", "wide", *OF_LOGS}


@pytest.mark.parametrize("verb", ["ci", "compare"])
@pytest.mark.slow
def test_rows_hold_together_with_each_other_option(verb, table):
    """These options count only where a metric has several rows."""
    joint = {"wide": True} if verb == "ci" else {"variant": "arm", "against": "all", "correction": "max_t"}
    for name in sorted((set(VALUES) & set(options_declared_by(Spec, verb))) - {"sketched", *joint}):
        options = {each: VALUES[each] for each in ("by", name, NEEDS.get(name, name))}
        result = getattr(duckboot, verb)(table, METRICS[:2], simultaneous=True, **{"resamples": 500} | options | joint)
        for row in checked(result.long):
            assert "To hold together" in row["note"], (name, row)
            assert verb == "ci" or row["prob_best"] + row["control_prob_best"] == pytest.approx(1), (name, row)


@pytest.mark.parametrize("verb", ["ci", "compare"])
@pytest.mark.slow
def test_each_pair_of_options_counts_or_is_refused(verb, table):
    seen = {}

    def outcome(*names):
        names = frozenset([*names, *(NEEDS[name] for name in names if name in NEEDS)])
        if names not in seen:
            options = {"resamples": 500, "variant": "arm" if verb == "compare" else None} | {
                name: VALUES[name] for name in names
            }
            try:
                seen[names] = checked(
                    getattr(duckboot, verb)(table, METRICS, **{k: v for k, v in options.items() if v is not None})
                )
            except duckboot.DuckbootError:
                seen[names] = None
        return seen[names]

    names = [name for name in VALUES if name in options_declared_by(Spec, verb)]
    ignored = [
        (one, other)
        for one, other in itertools.permutations(names, 2)
        if NEEDS.get(other) != one and outcome(one, other) is not None and outcome(one, other) == outcome(other)
    ]
    # One p-value needs no correction.
    assert set(ignored) <= {("correction", "primary")}, ignored


def random_metric(pick, depth=0):
    column = pick.choice(["x", "w", "flag", "gappy", "zero", "who"] * 3 + ["word", "nope", "x * 1e300", "NULL", "1"])
    other = pick.choice(["x", "w", "zero", "gappy"])
    if depth < 2 and pick.random() < 0.3:
        form = pick.choice(
            ["{} / {}", "{} - {}", "ln({}) * {}", "({} > {})", "greatest({}, {})", "avg({}) + {}", "round({}) || {}"]
        )
        return form.format(random_metric(pick, depth + 1), random_metric(pick, depth + 1))
    call = pick.choice(
        [
            f"{name}({column})"
            for name in "avg sum count median stddev max mad geomean kurtosis count_if mode list".split()
        ]
        + [f"{name}({column}, {other})" for name in "corr auc ols weighted_avg regr_slope quantile_cont".split()]
        + [f"{name}({column}, 0.2)" for name in "trimmed_mean quantile_disc winsorized_mean".split()]
        + ["count(*)", f"count(DISTINCT {column})", f"winsorized_mean({column}, 0, 0.8)", "sum()", "sum(*)", column]
    )
    return call + pick.choice([""] * 20 + [" FILTER (WHERE flag)"] * 3 + [" FILTER (WHERE false)", " OVER ()"])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_fuzz(seed, table):
    pick, answered = random.Random(seed), 0
    odd = [
        0,
        -1,
        2.5,
        math.nan,
        math.inf,
        "",
        "x",
        "flag",
        "gappy",
        "word",
        "zero",
        "'",
        [],
        ["x", "g"],
        {},
        {"a": 1},
        True,
        b"x",
    ]
    for _ in range(120):
        verb = pick.choice(["ci", "compare"])
        options = {"resamples": 60} | ({"variant": "arm"} if verb == "compare" else {})
        for name in pick.sample(
            [name for name in VALUES if name in options_declared_by(Spec, verb)], pick.randrange(4)
        ):
            options |= {NEEDS[name]: VALUES[NEEDS[name]]} if name in NEEDS else {}
            usual = {"method": pick.choice(METHODS), "scheme": pick.choice(SCHEMES)}.get(name, VALUES[name])
            options[name] = pick.choice(odd) if pick.random() < 0.1 else usual
        metric, rows = random_metric(pick), table[: pick.choice([1, 2, 5, 12, 360, 360])]
        rows = rows.append_column("user_id", rows["who"]) if seed == 0 else rows
        try:
            checked(getattr(duckboot, verb)(rows, metric, **options))
            answered += 1
        except duckboot.DuckbootError as error:
            assert "Python exception" not in str(error) and "_c0" not in str(error), (verb, metric, options)
        except Exception as error:
            raise AssertionError((verb, metric, len(rows), options)) from error
    assert answered > 30


@pytest.mark.parametrize(("level", "hint"), [(2, ""), (5, ""), (90, " Did you mean 0.9?")])
def test_a_level_is_taken_for_a_percentage_only_if_it_could_be_meant_as_one(level, hint):
    with pytest.raises(duckboot.DuckbootError) as error:
        duckboot.ci([1, 2, 3], "avg(value)", level=level)
    assert str(error.value) == f"level must be above 0 and below 1, not {level}.{hint}"
