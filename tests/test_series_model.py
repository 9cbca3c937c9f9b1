"""The model of a series against dense linear algebra, and its ranges against simulated futures."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz

from benchmarks.coverage import forecasts
from benchmarks.coverage.simulation import generator
from duckboot.inference.backtest import Backtest
from duckboot.inference.series_model import ALPHA, PHI, Fit, Regressors, innovations
from duckboot.resampling.seeds import Seeds
from duckboot.resampling.shocks import Shocks

PAST, AHEAD = 40, 6
KNOWN, COMING = np.arange(PAST), np.arange(PAST, PAST + AHEAD)


def kriged(y, alpha, phi):
    """The restricted log likelihood, and the mean and covariance of what comes, from the series' whole covariance."""
    steps = np.arange(PAST + AHEAD)
    response = np.tril(toeplitz(alpha + (1 - alpha) * phi**steps))
    earlier = (1 - alpha) * phi ** (steps + 1) / np.sqrt(1 - phi**2)
    covariance = response @ response.T + np.outer(earlier, earlier)
    x = np.column_stack([np.ones(len(steps)), steps])
    inverse, across = np.linalg.inv(covariance[:PAST, :PAST]), covariance[PAST:, :PAST]
    gram = x[:PAST].T @ inverse @ x[:PAST]
    beta = np.linalg.solve(gram, x[:PAST].T @ inverse @ y)
    left = y - x[:PAST] @ beta
    squares = left @ inverse @ left
    likelihood = (np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(gram)[1] - (PAST - 2) * np.log(squares)) / 2
    unexplained = x[PAST:] - across @ inverse @ x[:PAST]
    spread = covariance[PAST:, PAST:] - across @ inverse @ across.T + unexplained @ np.linalg.solve(gram, unexplained.T)
    return likelihood, x[PAST:] @ beta + across @ inverse @ left, spread * squares / (PAST - 2)


@pytest.fixture
def series(rng):
    y = rng.normal(size=PAST) + rng.normal(0, 0.5, PAST).cumsum()
    return y - y.mean()


def test_the_weights_and_the_estimates_are_those_of_generalised_least_squares(series):
    regressors = Regressors.of(PAST + AHEAD, KNOWN, {})
    likelihoods, means, _ = map(
        np.array, zip(*(kriged(series, *each) for each in zip(ALPHA, PHI, strict=True)), strict=True)
    )
    other = series[::-1].copy()
    others = np.array([kriged(other, *each)[0] for each in zip(ALPHA, PHI, strict=True)])
    ours = [regressors.regression(innovations(y[None])[:, 0], []).log_posteriors for y in (series, other)]
    assert ours[0] - ours[1] == pytest.approx(likelihoods - others, abs=1e-4)
    [fit] = Fit.of(series, regressors)
    assert fit.expected(COMING) == pytest.approx(fit.weights @ means, abs=1e-5)


def test_paths_have_the_mixtures_covariance(series):
    [fit] = Fit.of(series, Regressors.of(PAST + AHEAD, KNOWN, {}))
    _, means, spreads = map(
        np.array, zip(*(kriged(series, *each) for each in zip(ALPHA, PHI, strict=True)), strict=True)
    )
    normal = stats.norm.ppf((KNOWN + 0.5) / PAST)
    paths = np.array(list(fit.paths(COMING, Shocks.of(normal, KNOWN, AHEAD, 60_000, Seeds((0,)), False))))
    within = np.tensordot(fit.weights, spreads, 1) * (PAST - 2) / (PAST - 4)
    assert np.cov(paths) == pytest.approx(within + np.cov(means.T, aweights=fit.weights, ddof=0), rel=0.04)
    assert paths.mean(axis=1) == pytest.approx(fit.expected(COMING), abs=0.03)


def test_a_backtest_never_shows_the_model_its_outcomes():
    values = np.arange(90.0) ** 2
    values[[50, 51, 70]] = np.nan
    seen = []

    def naive(past, periods):
        seen.append(past.copy())
        past[:] = -1
        return np.full(periods, seen[-1][-1])

    backtest = Backtest.of(naive, values, 3, lambda: None)
    origins = np.array([len(each) for each in seen[1:]])
    assert all(each[-1] == (len(each) - 1) ** 2 for each in seen)
    expected = np.append(values, [np.nan] * 3)[origins[:, None] + np.arange(3)] - (origins[:, None] - 1) ** 2
    assert np.array_equal(backtest.errors, expected, equal_nan=True)


@pytest.mark.parametrize("name", forecasts.SERIES)
def test_the_next_month_and_its_days_are_covered(name):
    x = forecasts.SERIES[name](generator(name), 25, 60)
    assert forecasts.next_month(x, resamples=500)[0] >= 80
    assert 88 < forecasts.each_day(x[:12]) < 99.5


def test_a_trend_no_longer_passes_for_noise():
    x = forecasts.trending(generator("narrower"), 4, 180)
    assert forecasts.next_month(x)[1] < 0.6 * forecasts.next_month(x, scheme="stationary")[1]


def test_any_models_range_covers():
    x = forecasts.drifting(generator("model"), 8, 120)
    assert 88 < forecasts.each_day(x, model=forecasts.last_week) < 99.5
