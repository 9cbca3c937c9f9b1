"""What must hold of `auto` on every sample, whichever method it picks."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage.simulation import analysed, arms, bounds, numbers

SAMPLES = 24


def two_arms(kind, n=12, m=17):
    """Effects run from strongly negative to strongly positive, so that many p-values lie near any threshold."""
    rng, shape = np.random.default_rng(1), (SAMPLES, n + m)
    effect = np.linspace(-1, 1, SAMPLES)[:, None] * (np.arange(n + m) < n)
    x = {
        "skewed": rng.lognormal(size=shape) * np.exp(1.5 * effect),
        "signed": rng.normal(-0.3, size=shape) + 1.3 * effect,
        "sparse": rng.exponential(size=shape) * np.exp(effect) * (rng.random(shape) < 0.25 + effect / 4),
        "binary": 1.0 * (rng.random(shape) < 0.3 + effect / 2),
        "tied": 1.0 * rng.poisson(2 + 1.9 * effect),
    }[kind]
    others = {"y": rng.exponential(size=shape) + x / 2, "id": np.concatenate([np.arange(n), np.arange(m)])}
    return arms(x[:, :n], x[:, n:]) | others


DESIGNS = [
    *((kind, "avg(x)", {}) for kind in ("skewed", "signed", "sparse", "binary", "tied")),
    ("skewed", "sum(x) / sum(y)", {}),
    ("signed", "var_samp(x)", {}),
    ("signed", "corr(x, y)", {}),
    ("tied", "median(x)", {}),
    ("signed", "median(x)", {}),
    ("sparse", "sum(x)", {}),
    ("signed", "avg(x)", {"unit": "id"}),
    ("binary", "avg(x)", {"unit": "id"}),
    ("signed", "avg(x)", {"time": "id"}),
    ("skewed", "avg(x)", {"covariates": "y"}),
    ("binary", "avg(x)", {"scheme": "bayesian"}),
]


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize(("kind", "metric", "options"), DESIGNS)
@pytest.mark.slow
def test_p_value_difference_and_lift_agree_about_zero(kind, metric, options, alternative):
    result = analysed(two_arms(kind), metric, alternative=alternative, level=0.8, resamples=199, **options)
    p, low, high, lift_low, lift_high = numbers(
        result, "p_value", "difference_low", "difference_high", "lift_low", "lift_high"
    )
    significant, has_lift = p < 0.2, ~np.isnan(lift_low)
    assert significant.any() and not significant.all()
    assert (significant == ((low > 0) | (high < 0))).all()
    assert ((low > 0) == (lift_low > 0))[has_lift].all()
    assert ((high < 0) == (lift_high < 0))[has_lift].all()
    assert (lift_low <= lift_high)[has_lift].all()


@pytest.mark.parametrize(("kind", "metric", "options"), DESIGNS)
@pytest.mark.slow
def test_swapping_arms_mirrors_the_result(kind, metric, options):
    data = two_arms(kind)
    one, other = (analysed(data, metric, control=each, resamples=199, **options) for each in ("0", "1"))
    np.testing.assert_allclose(bounds(one), -bounds(other)[::-1], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(numbers(one, "p_value"), numbers(other, "p_value"), rtol=1e-6)


@pytest.mark.parametrize(
    ("metric", "offset", "shift", "power"),
    [
        ("avg(x)", 100, 100, 1),
        ("median(x)", 100, 100, 1),
        ("var_samp(x)", 100, 0, 2),
        ("corr(x, y)", 100, 0, 0),
        ("sum(x) / sum(y)", 0, 0, 1),
    ],
)
@pytest.mark.parametrize("compared", [False, True])
def test_intervals_shift_and_scale_with_the_data(metric, offset, shift, power, compared):
    data = {name: each for name, each in two_arms("skewed").items() if compared or name != "arm"}
    plain = bounds(analysed(data, metric, resamples=199))
    moved = bounds(analysed(data | {"x": (data["x"] + offset) * 1e-6}, metric, resamples=199)) / 1e-6**power
    kept = plain[0] != 0  # a mean of positive values stops at 0, which does not shift
    np.testing.assert_allclose(moved[:, kept] - shift * (not compared), plain[:, kept], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("metric", "least", "most"),
    [
        ("avg(x)", 0, 1),
        ("100 * avg(x)", 0, 100),
        ("sum(x * y) / sum(y)", 0, 1),
        ("stddev(x)", 0, np.inf),
        ("stddev(x) / avg(x)", 0, np.inf),
        ("corr(x, y)", -1, 1),
        ("quantile_cont(x, 0.9)", 0, 1),
    ],
)
def test_intervals_hold_the_estimate_and_stay_in_range(metric, least, most):
    x, y = np.random.default_rng(2).beta(0.3, 0.3, (2, SAMPLES, 5))
    low, estimate, high = numbers(analysed({"x": x, "y": y}, metric, resamples=199), "low", "estimate", "high")
    assert ((least <= low) & (low <= estimate) & (estimate <= high) & (high <= most)).all()


def test_a_shift_of_mostly_zero_data_leaves_the_difference_alone():
    data = two_arms("sparse", 30, 40)
    plain, moved = (bounds(analysed(data | {"x": data["x"] + each}, "avg(x)", resamples=199)) for each in (0, 5))
    np.testing.assert_allclose(moved, plain, rtol=1e-6, atol=1e-8)


def test_effects_stay_in_range():
    x = np.random.default_rng(3).beta(0.2, 0.2, (SAMPLES, 6))
    result = analysed(arms(x[:, :3], x[:, 3:]), "avg(x)", resamples=199)
    assert abs(bounds(result)).max() == 1
    assert numbers(result, "lift_low").min() == -1


def test_a_capped_bound_does_not_move_with_the_number_of_resamples():
    x = np.concatenate([np.zeros(48), [1.5, 20]])[None]
    few, many = (bounds(analysed({"x": x}, "avg(x)", resamples=each))[1, 0] for each in (2000, 100_000))
    assert few == pytest.approx(many, rel=0.05)
    assert many == pytest.approx(x.mean() + 3 * 1.96 * x.std() / np.sqrt(50), rel=0.02)


@pytest.mark.parametrize(("n", "share"), [(10, 0.5), (60, 0.9), (1000, 0.25)])
def test_a_quantile_lies_just_inside_the_exact_binomial_interval(n, share):
    x = np.arange(1.0, n + 1)
    [low], [high] = bounds(analysed({"x": x[None]}, f"quantile_cont(x, {share})"))
    assert (np.floor(low), np.ceil(high)) == stats.quantile_test(x, p=share).confidence_interval()


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_the_ranks_of_a_quantile_solve_hutsons_equation(share):
    ranks = bounds(analysed({"x": np.arange(1.0, 60)[None]}, f"quantile_cont(x, {share})"))[:, 0]
    np.testing.assert_allclose(stats.beta.cdf(share, ranks, 60 - ranks), [0.975, 0.025], atol=1e-6)


def test_rare_events_get_the_published_score_interval():
    """The usual worked example of Miettinen and Nurminen's interval: 56 of 70 against 48 of 80."""
    data = arms(1.0 * (np.arange(70) < 56)[None], 1.0 * (np.arange(80) < 48)[None])
    np.testing.assert_allclose(bounds(analysed(data, "avg(x)"))[:, 0], [0.0528, 0.3382], atol=1e-4)


@pytest.mark.parametrize(("metric", "step"), [("avg(x)", 1 / 200), ("sum(x)", 1)])
def test_future_rare_events_are_covered(metric, step):
    """Exactly, over every likely count of events among 100 trials at a rate of 3%."""
    events = np.arange(15)
    low, high = bounds(analysed({"x": 1.0 * (np.arange(100) < events[:, None])}, metric, future=200)) / step
    future = stats.binom(200, 0.03)
    covered = stats.binom.pmf(events, 100, 0.03) @ (future.cdf(high.round()) - future.cdf(low.round() - 1))
    assert low[0] == 0 < high[0]
    assert 0.94 < covered < 0.98


@pytest.mark.parametrize(("n", "m", "spread"), [(20, 200, 0.1), (20, 2000, 0), (20, 120_000, 0), (300, 120_000, 1)])
def test_normal_arms_get_welchs_width_however_unlike_they_are(n, m, spread):
    rng = np.random.default_rng(4)
    variant, control = rng.normal(3, 1, (1, n)), rng.normal(3.3, spread, (1, m))
    [low], [high] = bounds(analysed(arms(variant, control), "avg(x)", resamples=15_000))
    welch = 2 * stats.t.ppf(0.975, n - 1) * np.sqrt(variant.var(ddof=1) / n + control.var(ddof=1) / m)
    assert 0.97 < (high - low) / welch < 1.1


def test_a_small_holdout_takes_its_skew_from_the_large_arm():
    """The holdout's few purchases are all alike, but the other arm shows that it could have had large ones."""
    rng = np.random.default_rng(5)
    holdout, rest = 1.5 * (np.arange(500) < 25), rng.lognormal(size=120_000) * (rng.random(120_000) < 0.05)
    result = analysed(arms(holdout[None], rest[None]), "avg(x)")
    low, difference, high = numbers(result, "difference_low", "difference", "difference_high")[:, 0]
    assert high - difference > 1.3 * (difference - low)
