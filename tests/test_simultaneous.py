"""Bands and corrections that hold over many rows at once."""

import numpy as np
import pytest
from scipy import stats

from duckboot.inference import decisions, simultaneous

RESAMPLES = 20_000


def normal_depths(rows, correlation, alternative="two-sided", seed=0):
    rng = np.random.default_rng(seed)
    own, shared = rng.normal(size=(rows, RESAMPLES)), rng.normal(size=RESAMPLES)
    values = np.sqrt(1 - correlation) * own + np.sqrt(correlation) * shared
    return [simultaneous.depths(row, alternative, rng) for row in values]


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
    level = simultaneous.pointwise_level(iter(rows), 0.95)
    assert chance_within(level, 10, correlation, sides) == pytest.approx(0.95, abs=0.003)
    p = np.array([0.9, 0.012, 0.004, *[0.5] * 7])
    adjusted = simultaneous.step_down(p, rows)
    expected = [1 - chance_within(1 - p[place], left, correlation, sides) for place, left in ((1, 9), (2, 10))]
    assert adjusted[1:3] == pytest.approx(expected, rel=0.08)


def test_copies_cost_nothing_and_constant_rows_count_in_full():
    rng = np.random.default_rng(1)
    values = rng.exponential(size=RESAMPLES)
    copies = [simultaneous.depths(each, "two-sided", rng) for each in (values, 1e6 - values, np.log(values))]
    assert simultaneous.pointwise_level(copies, 0.95) == pytest.approx(0.95, abs=0.002)
    constant = [simultaneous.depths(np.full(RESAMPLES, each), "two-sided", rng) for each in (0, 0, 7, np.nan)]
    assert simultaneous.pointwise_level(constant, 0.95) == pytest.approx(0.95**0.25, abs=0.0005)
    assert simultaneous.pointwise_level(copies[:1], 0.9) == simultaneous.pointwise_level([], 0.9) == 0.9


@pytest.mark.parametrize("seed", range(5))
def test_step_down_lies_between_the_rows_own_and_holm(seed):
    rng = np.random.default_rng(seed)
    p = np.array([*rng.random(6) ** 6, 1e-300, 1])
    adjusted = simultaneous.step_down(p, normal_depths(8, rng.random(), seed=seed))
    assert (p <= adjusted).all()
    assert (adjusted <= decisions.corrected(p, "holm")).all()
    assert (np.diff(adjusted[np.argsort(p)]) >= 0).all()
