"""A group's rows are the same whichever groups are worked out beside it."""

import numpy as np
import pyarrow as pa
import pytest

import duckboot
from duckboot.analysis import driver
from duckboot.request.tuning import Tuning
from duckboot.resampling.batch import GroupsDiffer, uniform_or_split

METRICS = [
    "avg(x)",
    "sum(x) / sum(y)",
    "sum(x)",
    "avg(x) - avg(y)",
    "avg(x > 1)",
    "stddev(x)",
    "corr(x, y)",
    "quantile_cont(x, 0.8)",
    "count(*)",
]


def awkward(rng, groups=18):
    """Groups of every kind side by side: tiny, tied, two-valued, constant, mostly zero, with NULLs and with NaN."""
    shapes = [
        lambda n: rng.lognormal(size=n),
        lambda n: rng.normal(size=n),
        lambda n: rng.poisson(2, n) * 1.0,
        lambda n: (rng.random(n) < 0.3) * 1.0,
        lambda n: rng.lognormal(size=n) * (rng.random(n) < 0.1),
        lambda n: np.full(n, rng.choice([0, 1, 2.5])),
    ]
    sizes = [*rng.integers(1, 12, 4), *rng.integers(30, 160, groups - 4)]
    x = np.concatenate([shapes[rng.choice(6, p=[0.3, 0.14, 0.14, 0.14, 0.14, 0.14])](n) for n in sizes])
    g, n = np.repeat(np.arange(groups), sizes), sum(sizes)
    x[np.flatnonzero(g == 7)[0]] = np.nan
    return pa.table(
        {
            "g": g,
            "x": pa.array(x, mask=((g % 3 == 0) & (rng.random(n) < 0.2)) | (g == 8)),
            "y": rng.poisson(np.where(g % 5, 2, 0.05)) * 1.0,
            "pre": pa.array(rng.normal(size=n), mask=(g % 4 == 0) & (rng.random(n) < 0.1)),
            "u": (u := rng.integers(0, 60, n)),
            "f": rng.integers(1, 30, n),
            "w": rng.lognormal(size=n),
            "arm": np.array(["control", "b", "c"])[np.where(g == 9, rng.integers(0, 2, n), u % np.where(g % 6, 2, 3))],
        }
    )


@pytest.mark.parametrize("variant", [None, "arm"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unit": "u"},
        {"weight": "w", "method": "bca"},
        {"frequency": "f", "alternative": "greater"},
        {"scheme": "bayesian"},
        {"method": "studentized", "covariates": "pre"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_batch_gives_what_each_group_gives_alone(variant, options, rng):
    data = awkward(np.random.default_rng([len(str(options)), bool(variant)]))
    options = {name: value for name, value in options.items() if variant or name != "covariates"}
    verb, options = (duckboot.compare, options | {"variant": variant}) if variant else (duckboot.ci, options)
    together = verb(data, METRICS, by="g", resamples=300, **options).to_arrow().to_pylist()
    alone = verb(data, METRICS, by="g", resamples=300, tuning=Tuning(batch_groups=1), **options).to_arrow().to_pylist()
    assert sum(row["std_error"] is not None for row in alone) > len(alone) / 3
    for row, expected in zip(together, alone, strict=True):
        figures = [name for name, value in expected.items() if isinstance(value, float)]
        assert [row.pop(name) for name in figures] == pytest.approx(list(map(expected.pop, figures)), 1e-8, 1e-10)
        assert row == expected


@pytest.mark.parametrize(
    ("metric", "options"),
    [("avg(x)", {}), ("sum(x) / sum(y)", {"unit": "u"}), ("median(x)", {}), ("avg(x)", {"variant": "arm"})],
)
def test_plain_groups_stay_in_one_batch(metric, options, rng, monkeypatch):
    n, calls, answers = 20_000, [], driver.MetricAnalysis.answers
    monkeypatch.setattr(driver.MetricAnalysis, "answers", lambda *given: calls.append(1) or answers(*given))
    data = {"g": rng.integers(0, 200, n), "x": rng.lognormal(size=n), "y": rng.lognormal(size=n)}
    data |= {"u": rng.integers(0, 50, n), "arm": rng.choice(["control", "b"], n)}
    rows = (duckboot.compare if "variant" in options else duckboot.ci)(data, metric, by="g", resamples=500, **options)
    assert len(rows) == 200 and len(calls) <= 40


def test_groups_that_answer_alike_stay_together():
    assert uniform_or_split(np.array([True, True])) is True
    with pytest.raises(GroupsDiffer) as raised:
        uniform_or_split(np.array([[1, 1, 1, 2], [5, 6, 5, 5]]))
    assert sorted(each.tolist() for each in raised.value.parts()) == [[0, 2], [1], [3]]
