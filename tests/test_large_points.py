"""A large group's values are rounded away from its quantiles, and its scores placed. The results must not show it."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import mannwhitneyu

import duckboot
from duckboot.cells import plan as cell_plans
from duckboot.engine.statement import Statement
from duckboot.request.spec import build_spec
from duckboot.request.tuning import Tuning
from duckboot.sources import Source

ROWS = 120_000
QUICK = {"resamples": 200, "tuning": Tuning(buckets=256)}  # Both routes pool alike, so few buckets only save time.
AB = {"variant": "arm", "control": "0"}


@pytest.fixture(scope="module")
def table():
    """Simulated. Arm 1 has more than its share of stratum 1, whose values are higher."""
    rng = np.random.default_rng(5)
    unit = rng.integers(0, 20_000, ROWS)
    stratum = unit % 2
    arm = (rng.random(20_000)[unit] < 0.35 + 0.3 * stratum) + 2 * (unit % 41 == 0)
    x = rng.lognormal(stratum + 0.3 * rng.normal(size=20_000)[unit])
    columns = {
        "unit": unit,
        "store": unit % 30,
        "visitor": pa.array(unit, mask=rng.random(ROWS) < 0.002),
        "stratum": stratum,
        "arm": np.minimum(arm, 2),
        "small": np.arange(ROWS) % 60 == 0,
        "x": pa.array(x, mask=rng.random(ROWS) < 0.05),
        "sorted": np.sort(x) - 2,
        "rating": rng.choice(5, ROWS, p=[0.1, 0.1, 0.3, 0.3, 0.2]) + 1,
        "spend": x * (rng.random(ROWS) < 0.1),
        "w": rng.lognormal(size=ROWS),
        "label": rng.random(ROWS) < x / (20 + x),
    }
    return pa.table(columns)


def both_ways(monkeypatch, source, metrics, **options):
    """The result's rows, and those from whole lists of values."""
    verb = duckboot.compare if "variant" in options else duckboot.ci
    condensed = verb(source, metrics, **QUICK, **options).to_arrow().to_pylist()
    with monkeypatch.context() as patch:
        patch.setattr(cell_plans, "condensing_of", lambda plan, name: None)
        return condensed, verb(source, metrics, **QUICK, **options).to_arrow().to_pylist()


def assert_alike(condensed, whole, errors):
    """Estimates are the same. Other figures are within this part of the standard error."""
    for one, other in zip(condensed, whole, strict=True):
        assert one["flags"] == other["flags"]
        for name in one.keys() & {"estimate", "variant_estimate", "control_estimate"}:
            assert one[name] == pytest.approx(other[name], rel=1e-9)
        for name in one.keys() & {"low", "high", "difference_low", "difference_high", "std_error"}:
            assert one[name] == pytest.approx(other[name], rel=1e-7, abs=errors * (other["std_error"] or 0))


def test_estimates_are_duckdbs(table):
    metrics = [
        "quantile_cont(sorted, 0.999)",
        "quantile_disc(sorted, 0.0001)",
        "quantile_cont(sorted, 0.75) - quantile_cont(sorted, 0.25)",
        "median(rating)",
        "quantile_cont(x, 0.9) FILTER (WHERE small)",
    ]
    [expected] = duckdb.from_arrow(table).aggregate(", ".join(metrics)).fetchall()
    assert [row.estimate for row in duckboot.ci(table, metrics, **QUICK)] == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("metrics", "options"),
    [
        (["trimmed_mean(sorted, 0.1)", "stddev(x)"], {"by": "small"}),
        (["quantile_cont(x, 0.9)"], {"unit": "visitor", "by": "small"}),
        (["winsorized_mean(spend, 0, 0.99, true)"], AB),
        (["median(x)"], AB | {"unit": "unit", "strata": "stratum"}),
        (["median(x)"], AB | {"weight": "w", "strata": "stratum"}),
    ],
)
@pytest.mark.slow
def test_rounding_moves_nothing_while_resamples_stay_in_the_window(monkeypatch, table, metrics, options):
    assert_alike(*both_ways(monkeypatch, table, metrics, **options), errors=1e-3)


def test_few_units_stray_beyond_the_window_and_lose_little(monkeypatch, table):
    metrics = ["median(x)", "winsorized_mean(x, 0.05, 0.95)"]
    assert_alike(*both_ways(monkeypatch, table, metrics, unit="store"), errors=0.05)


def test_few_points_leave_the_statement(table):
    spec, connection = build_spec("ci", "quantile_cont(x, 0.99)", dict(QUICK)), duckdb.connect()
    connection.register("rows", table)
    cells = connection.sql(Statement(spec, Source("rows", rows=ROWS), ids=()).cells_sql())
    [name] = [each for each in cells.columns if each.endswith("_condensed")]
    [(points, values)] = cells.aggregate(f"sum(len({name})), sum(list_sum([p.point.count FOR p IN {name}]))").fetchall()
    assert values == ROWS - table["x"].null_count
    assert points < ROWS / 8


def test_a_window_that_misses_is_an_error_and_no_estimate(table):
    with pytest.raises(duckboot.DuckbootError, match="outside the window"):
        duckboot.ci(table, "median(x)", resamples=200, tuning=Tuning(bracket_deviations=0, bracket_rows=0))


@pytest.mark.parametrize("value", ["'nan'", "'-inf'"])
def test_one_value_that_is_not_finite_is_still_seen(value):
    source = f"SELECT CASE WHEN i = 7 THEN {value}::DOUBLE ELSE i END AS x FROM range({ROWS}) AS t(i)"
    assert "not_finite" in duckboot.ci(source, "median(x)", resamples=200)[0].flags


def test_a_volatile_view_is_read_once():
    connection = duckboot.register(duckdb.connect())
    # Every scan goes on from where the last one ended.
    connection.execute(f"CREATE SEQUENCE s; CREATE VIEW v AS SELECT nextval('s') AS x FROM range({ROWS})")
    found = connection.sql("SELECT estimate FROM boot_ci('v', 'median(x)', resamples := 200)").fetchall()
    assert found == [((ROWS + 1) / 2,)]


def test_auc_is_mann_and_whitneys_with_ties(monkeypatch, table):
    condensed, whole = both_ways(monkeypatch, table, "auc(label, round(x))")
    scores, labels = np.floor(table["x"].to_numpy() + 0.5), table["label"].to_numpy()
    positives, negatives = (scores[(labels == each) & ~np.isnan(scores)] for each in (True, False))
    expected = mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives)
    assert condensed[0]["estimate"] == pytest.approx(expected, rel=1e-12)
    assert_alike(condensed, whole, errors=0.05)


@pytest.mark.parametrize("options", [AB | {"unit": "unit", "weight": "w"}, {"unit": "visitor"}])
def test_auc_by_placements_matches_whole_scores(monkeypatch, table, options):
    assert_alike(*both_ways(monkeypatch, table, "auc(label, x)", **options), errors=0.1)
