"""A segment's rest may be pooled, or added up from other segments' cells. Its gap must be that of the rows."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import duckboot
from duckboot.engine.statement import Statement
from duckboot.request.spec import build_spec
from duckboot.request.tuning import Tuning
from duckboot.sources import Source

ROWS = 12_000
OPTIONS = {"variant": "arm", "control": "0", "heterogeneity": True}


@pytest.fixture(scope="module")
def table():
    """Simulated. A unit has one country, and several devices."""
    rng = np.random.default_rng(2)
    unit = rng.integers(0, 6000, ROWS)
    country, arm, before = (
        rng.choice(3, 6000, p=[0.1, 0.15, 0.75])[unit],
        rng.integers(0, 2, 6000)[unit],
        rng.normal(size=6000)[unit],
    )
    columns = {"unit": unit, "arm": arm, "before": before, "stratum": unit % 2, "device": rng.integers(0, 3, ROWS)}
    x = 10 + 2 * country + arm * country / 4 + before + rng.normal(size=ROWS)
    return pa.table(columns | {"country": pa.array(country, mask=country == 1), "x": x})


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("avg(x)", {"strata": "stratum"}),
        ("avg(sum(x))", {"unit": "unit", "covariates": "before"}),
        ("stddev(x)", {}),
        ("median(x)", {"unit": "unit"}),
    ],
)
def test_a_pooled_rest_gives_the_gap_of_its_rows(table, metric, options):
    pooled = duckboot.compare(table, metric, by="country", resamples=2000, **OPTIONS, **options)
    unpooled = Tuning(units_in_rest_bucket=1000)
    single = duckboot.compare(table, metric, by="country", resamples=2000, tuning=unpooled, **OPTIONS, **options)
    assert pooled[1].gap_low != single[1].gap_low
    for one, other in zip(pooled[1:], single[1:], strict=True):
        assert (one.difference_low, one.variant_units) == pytest.approx((other.difference_low, other.variant_units))
        width = other.gap_high - other.gap_low
        # Buckets estimate a covariate's slope with a little noise of their own.
        assert one.gap == pytest.approx(other.gap, abs=width * (0.05 if "covariates" in options else 1e-9))
        assert one.gap_high - one.gap_low == pytest.approx(width, rel=0.1)


@pytest.mark.parametrize(("by", "pools"), [("country", True), ("device", False)])
def test_a_rest_is_pooled_only_if_no_unit_spans_segments(table, by, pools):
    connection = duckdb.connect()
    connection.register("rows", table)
    spec = build_spec("compare", "avg(x)", OPTIONS | {"by": by, "unit": "unit"})
    cells = connection.sql(Statement(spec, Source("rows", rows=ROWS)).cells_sql())
    [(buckets, rows)] = cells.filter("_rest").aggregate("max(_buckets), sum(_c0)").fetchall()
    assert (buckets > 0, rows) == (pools, 2 * ROWS)


@pytest.mark.parametrize("rows", [600, ROWS])
def test_the_wholes_replicates_are_made_of_its_segments(table, rows):
    result = duckboot.compare(table[:rows], "sum(x)", by="device", resamples=100, **OPTIONS)
    whole, *parts = result.replicates()["difference"].to_numpy().reshape(4, 100)
    np.testing.assert_allclose(whole, np.sum(parts, axis=0), atol=1e-6)


def test_a_gap_does_not_depend_on_the_segments_that_are_analysed_with_it(table):
    one_thread = duckdb.connect(config={"threads": 1})  # so that the groups are not spread over threads

    def gaps(**tuning):
        result = duckboot.compare(
            table,
            ["avg(x)", "avg(x > 18)"],
            by="device",
            resamples=200,
            connection=one_thread,
            tuning=Tuning(**tuning),
            **OPTIONS,
        )
        return np.array([(row.gap_low, row.gap_p_value, row.lift_gap_high) for row in result], float)

    together = gaps(batch_cells=10**9)
    np.testing.assert_allclose(gaps(batch_groups=1), together, rtol=1e-9)
    assert np.isfinite(together[2:, 0]).all()


def test_segments_leave_the_overall_row_and_the_decision_as_they_were():
    rows = "SELECT if(i % 2 = 0, 'control', 'new') AS arm, i // 2 % 10 AS country, i // 20 % 10 + i % 2 * 0.3 AS x"
    data = f"{rows} FROM range(2000) AS t(i)"
    options = {"variant": "arm", "goals": {"avg(x)": "higher"}, "resamples": 2000}
    alone = duckboot.compare(data, "avg(x)", **options)
    segmented = duckboot.compare(data, "avg(x)", by="country", heterogeneity=True, **options)
    assert 0.05 / 11 < alone[0].p_adjusted == segmented[0].p_adjusted < 0.05
    assert alone.decisions == segmented.decisions == {"new": "ship"}
