"""The model of a series against dense linear algebra, and its ranges against simulated futures."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz

import duckboot
from benchmarks.coverage import forecasts
from benchmarks.coverage.simulation import generator
from duckboot.inference.backtest import predictor
from duckboot.inference.series_model import FADING, LASTING, PRIOR, RATE, Regressors, fit_series
from duckboot.resampling.seeds import Seeds
from duckboot.resampling.shocks import Shocks

PAST, AHEAD = 40, 6
KNOWN, COMING = np.arange(PAST), np.arange(PAST, PAST + AHEAD)


def kriged(y, model):
    """Return the restricted log likelihood, and the mean and covariance of what comes, from the whole covariance."""
    past, steps = len(y), np.arange(len(y) + AHEAD)
    response = np.tril(toeplitz(np.where(steps, LASTING[model] + FADING[model] * RATE[model] ** steps, 1)))
    covariance = response @ response.T
    x = np.column_stack([np.ones(len(steps)), steps / (PAST - 1)])[:, : 2 if model else 1]
    inverse, across = np.linalg.inv(covariance[:past, :past]), covariance[past:, :past]
    gram = x[:past].T @ inverse @ x[:past]
    beta = np.linalg.solve(gram, x[:past].T @ inverse @ y)
    left = y - x[:past] @ beta
    squares = left @ inverse @ left
    likelihood = (np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(gram)[1] - (past - 2) * np.log(squares)) / 2
    unexplained = x[past:] - across @ inverse @ x[:past]
    spread = covariance[past:, past:] - across @ inverse @ across.T + unexplained @ np.linalg.solve(gram, unexplained.T)
    return likelihood, x[past:] @ beta + across @ inverse @ left, spread * squares / (past - 2)


@pytest.fixture
def fitted(rng):
    """Return a drifting series on the model's scale, its fit, and the predictions and errors of what comes."""
    y = rng.normal(size=PAST) + rng.normal(0, 0.5, PAST).cumsum()
    [fit] = fit_series(y - y.mean(), Regressors.of(PAST + AHEAD, KNOWN, {}))
    normal = stats.norm.ppf((KNOWN + 0.5) / PAST)
    return (
        fit.scale.apply(y - y.mean()),
        fit,
        *fit.forecast(COMING, Shocks.of(normal, KNOWN, AHEAD, 60_000, Seeds((0,)))),
    )


def test_the_weights_estimates_and_paths_are_those_of_generalised_least_squares(fitted):
    y, fit, predictions, errors = fitted
    likelihoods, means, spreads = map(np.array, zip(*(kriged(y, model) for model in range(len(RATE))), strict=True))
    posteriors = np.exp(likelihoods) * [60, *PRIOR[1:]]
    assert fit.weights == pytest.approx(posteriors / posteriors.sum(), rel=1e-3)
    assert predictions == pytest.approx(fit.weights @ means, abs=1e-5)
    errors = np.array(list(errors))
    within = np.tensordot(fit.weights, spreads, 1) * (PAST - 2) / (PAST - 4)
    assert np.cov(errors) == pytest.approx(within + np.cov(means.T, aweights=fit.weights, ddof=0), rel=0.04)
    assert errors.mean(axis=1) == pytest.approx([0] * AHEAD, abs=0.005)


@pytest.mark.parametrize("model", [0, 20, len(RATE) - 1])
def test_past_errors_are_those_of_a_fit_that_stops_at_each_origin(fitted, model):
    y, fit, *_ = fitted
    targets = np.array([[15], [30]]) + np.arange(AHEAD)
    expected = [y[each] - kriged(y[: each[0]], model)[1] for each in targets]
    assert replace(fit, best=model).past_errors(targets) == pytest.approx(np.array(expected), abs=1e-3)


def test_a_backtest_never_shows_the_model_its_outcomes():
    values = np.arange(90.0) ** 2
    values[[50, 51, 70]] = np.nan
    seen = []

    def naive(past, periods):
        seen.append(past.copy())
        past[:] = -1
        return np.full(periods, seen[-1][-1])

    predict = predictor(naive, values, 3, lambda _: None)
    assert [predict(origin)[0] for origin in (40, 53, 40, 90)] == [39**2, 52**2, 39**2, 89**2]
    assert [len(each) for each in seen] == [40, 53, 90]
    seen.clear()
    forecasts.each_day(np.append(values, [0] * 3)[None], 3, model=naive)
    assert len(seen) > 50 and all(each[-1] == (len(each) - 1) ** 2 for each in seen if each[-1])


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


def test_the_shortest_series_can_be_forecast_without_its_spike():
    days = np.datetime64("2026-01-05") + np.arange(8)
    sales = {"day": days, "x": [10, 12, 11, 900, 13, 9, 12, 10.5]}
    [row] = duckboot.forecast(sales, "sum(x)", time="day", periods=1, resamples=2000)
    assert "1 spike" in row.note and 0 < row.low < 11 < row.high < 30
