"""Bands and corrections that hold over many rows at once."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import duckboot
from duckboot.inference import multiplicity
from duckboot.request import limits

RESAMPLES = 20_000


def normal_depths(rows, correlation, alternative="two-sided", seed=0):
    rng = np.random.default_rng(seed)
    own, shared = rng.normal(size=(rows, RESAMPLES)), rng.normal(size=RESAMPLES)
    values = np.sqrt(1 - correlation) * own + np.sqrt(correlation) * shared
    return [multiplicity.tail_ranks(row, alternative, rng) for row in values]


def chance_within(level, rows, correlation, sides):
    """That equally correlated normal rows all stay within their pointwise bounds, by quadrature."""
    z = stats.norm.isf((1 - level) / sides)
    shared, weights = np.polynomial.hermite_e.hermegauss(80)
    upper, lower = (stats.norm.cdf(end, np.sqrt(correlation) * shared, np.sqrt(1 - correlation)) for end in (z, -z))
    return weights @ (upper - lower * (sides == 2)) ** rows / weights.sum()


@pytest.mark.parametrize(("alternative", "sides"), [("two-sided", 2), ("greater", 1), ("less", 1)])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_levels_and_corrections_agree_with_normal_theory(correlation, alternative, sides):
    rows = normal_depths(10, correlation, alternative)
    level = multiplicity.pointwise_level(iter(rows), 0.95)
    assert chance_within(level, 10, correlation, sides) == pytest.approx(0.95, abs=0.003)
    p = np.array([0.9, 0.012, 0.004, *[0.5] * 7])
    adjusted = multiplicity.step_down(p, rows)
    expected = [1 - chance_within(1 - p[place], left, correlation, sides) for place, left in ((1, 9), (2, 10))]
    assert adjusted[1:3] == pytest.approx(expected, rel=0.08)


def test_copies_cost_nothing_and_constant_rows_count_in_full():
    rng = np.random.default_rng(1)
    values = rng.exponential(size=RESAMPLES)
    copies = [multiplicity.tail_ranks(each, "two-sided", rng) for each in (values, 1e6 - values, np.log(values))]
    assert multiplicity.pointwise_level(copies, 0.95) == pytest.approx(0.95, abs=0.002)
    constant = [multiplicity.tail_ranks(np.full(RESAMPLES, each), "two-sided", rng) for each in (0, 0, 7, np.nan)]
    assert multiplicity.pointwise_level(constant, 0.95) == pytest.approx(0.95**0.25, abs=0.0005)
    assert multiplicity.pointwise_level(copies[:1], 0.9) == multiplicity.pointwise_level([], 0.9) == 0.9


@pytest.mark.parametrize("seed", range(5))
def test_step_down_lies_between_the_rows_own_and_holm(seed):
    rng = np.random.default_rng(seed)
    p = np.array([*rng.random(6) ** 6, 1e-300, 1])
    adjusted = multiplicity.step_down(p, normal_depths(8, rng.random(), seed=seed))
    assert (p <= adjusted).all()
    assert (adjusted <= multiplicity.correct_p_values(p, "holm")).all()
    assert (np.diff(adjusted[np.argsort(p)]) >= 0).all()


@pytest.fixture
def curve(rng):
    """Eight days of the same 60 users. `same` repeats a user's one value, and `own` is new each day."""
    day, user = np.repeat(np.arange(8), 60), np.tile(np.arange(60), 8)
    values = {
        "same": rng.lognormal(size=60)[user] + day,
        "own": rng.lognormal(size=480),
        "rare": rng.random(480) < 0.03,
    }
    return pa.table({"day": day, "user": user, "arm": user % 2, **values})


def figures(result, *names):
    return np.array([[row[name] for name in names] for row in result])


@pytest.mark.parametrize(
    ("metric", "options"),
    [("avg(own)", {}), ("avg(rare)", {}), ("median(own)", {}), ("sum(own)", {"alternative": "greater"})],
)
def test_a_band_over_independent_rows_has_their_own_intervals_at_sidaks_level(curve, metric, options):
    options = {"by": "day", "independent": True, **options}
    band = duckboot.ci(curve, metric, simultaneous=True, **options)
    single = duckboot.ci(curve, metric, level=0.95 ** (1 / 8), **options)
    assert figures(band, "estimate", "low", "high") == pytest.approx(figures(single, "estimate", "low", "high"), 0.02)
    assert [(row.method, row.level) for row in band] == [(row.method, 0.95) for row in single]
    assert "each of the 8 intervals is a 99.3" in band[0].note


@pytest.mark.parametrize("sketched", [False, True])
def test_each_metric_has_a_band_of_its_own(curve, sketched):
    metrics, options = ["avg(same)", "avg(own)"], {"by": "day", "unit": "user", "resamples": 4000}
    source = duckboot.sketch(curve, metrics, by="day", unit="user") if sketched else curve
    band, single = (
        np.diff(figures(duckboot.ci(source, metrics, simultaneous=each, sketched=sketched, **options), "low", "high"))
        for each in (True, False)
    )
    assert band[::2] == pytest.approx(single[::2], rel=0.02)
    assert (band[1::2] > 1.25 * single[1::2]).all()


def test_a_band_covers_all_of_a_metrics_values_and_draws_enough_resamples(curve):
    band = duckboot.ci(
        curve, "quantile_cont(own, [0.25, 0.75])", by="day", unit="user", simultaneous=True, resamples=400
    )
    assert all("16 intervals" in row.note and row.resamples > 1200 for row in band)


def test_a_band_of_comparisons_keeps_their_tests(curve, con):
    options = {"by": "day", "unit": "user", "variant": "arm", "control": 0, "resamples": 4000, "correction": "max_t"}
    band, single = (duckboot.compare(curve, "avg(own)", simultaneous=each, **options) for each in (True, False))
    assert (figures(band, "p_value", "p_adjusted") == figures(single, "p_value", "p_adjusted")).all()
    assert (figures(band, "difference_low", "lift_low") < figures(single, "difference_low", "lift_low")).all()
    con.register("curve", curve)
    given = ", ".join(f'"{name}" := {value!r}' for name, value in options.items())
    sql = f"SELECT difference_low, p_adjusted FROM boot_compare('curve', 'avg(own)', simultaneous := true, {given})"
    assert np.array(con.sql(sql).fetchall()) == pytest.approx(figures(band, "difference_low", "p_adjusted"))


def test_a_band_past_the_limit_is_refused():
    with pytest.raises(duckboot.DuckbootError, match="Use coarser groups"):
        duckboot.ci(
            f"SELECT range // 2 AS g, range AS x FROM range({2 * limits.BAND + 2})", "avg(x)", by="g", simultaneous=True
        )


@pytest.mark.parametrize("options", [{}, {"alternative": "greater"}, {"test": "permutation"}])
def test_max_t_counts_copies_of_a_metric_once(rng, options):
    arm = np.repeat([0, 1], 150)
    data = {
        "arm": arm,
        "x": stats.norm.ppf(np.tile(np.arange(1, 151) / 151, 2)) + 0.26 * arm,
        "y": rng.normal(size=300),
    }
    metrics = ["avg(x) AS a", "avg(3 * x) AS b", "avg(x + 1) AS c", "avg(y) AS other", "avg(y + 9) AS guard"]
    options = {"variant": "arm", "control": 0, "goals": {"guard": "higher"}, "margins": {"guard": 0.1}, **options}
    rows = duckboot.compare(data, metrics, correction="max_t", primary=["a", "b", "c"], **options)
    assert [row.verdict for row in rows[:3]] == ["higher"] * 3
    assert all(row.p_value <= row.p_adjusted < 1.15 * max(each.p_value for each in rows[:3]) for row in rows[:3])
    assert [row.p_adjusted for row in rows[3:]] == [None, None]


def test_max_t_is_sidaks_for_independent_rows_of_any_kind(curve):
    metrics = ["avg(rare)", "median(own + 0.9 * arm)"]
    options = {"by": "day", "variant": "arm", "control": 0, "independent": True, "resamples": 4000}
    own, adjusted = figures(duckboot.compare(curve, metrics, correction="max_t", **options), "p_value", "p_adjusted").T
    assert (own <= adjusted).all()
    assert adjusted.min() == pytest.approx(1 - (1 - own.min()) ** 16, rel=0.1)
