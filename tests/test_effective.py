"""The estimators behind effective sizes, against dense matrices, other libraries and a leading axis of groups."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from duckboot.inference import diagnostics, formulas, rule
from duckboot.resampling import leverage
from duckboot.resampling.calendars import unlikely_gaps
from duckboot.resampling.time_series import cosine_terms, measure_persistence

GROUPS, UNITS = 3, 12


def test_the_leverage_correction_is_unbiased_and_has_satterthwaites_degrees_of_freedom(rng):
    masses, variances = rng.lognormal(size=(2, UNITS))
    leverages, variances = masses / masses.sum(), variances / variances.sum()
    factors, inflation, freedom = leverage.leverage_correction(leverages, variances, np.ones(UNITS))
    residuals = np.eye(UNITS) - leverages[:, None]
    covariance = residuals * variances @ residuals.T
    corrected = covariance * np.sqrt(factors * factors[:, None])
    np.testing.assert_allclose(np.diag(corrected), variances)
    assert (inflation, freedom) == pytest.approx((1 / np.trace(covariance), 1 / np.trace(corrected @ corrected)))


def test_equal_units_get_the_textbook_figures():
    share, counts = np.full(2, 0.1), np.array([4.0, 6])
    factors, inflation, freedom = leverage.leverage_correction(share, share, counts)
    assert (*factors, inflation, freedom, leverage.kish_size(share, counts)) == pytest.approx((*[10 / 9] * 3, 9, 10))


@pytest.mark.parametrize("correlation", [0, 1])
def test_the_working_model_follows_the_residuals(correlation, rng):
    sizes = rng.lognormal(size=3000)
    truth = sizes**2 if correlation else sizes
    found = leverage.working_variances(sizes, sizes**2, rng.normal(size=3000) * truth**0.5, np.ones(3000))
    # The two models differ twentyfold here.
    assert 2 / 3 < found[sizes.argmax()] / (truth.max() / truth.sum()) < 3 / 2


def summed(x, y):
    """The arguments of `coefficients` for rows x[..., unit, row, predictor]."""
    count, ones = x.shape[-1], np.ones(y.shape[:-1])
    products = np.einsum("...uri,...urj->...iju", x, x).reshape(*y.shape[:-2], count**2, -1)
    return (
        products,
        np.arange(count**2).reshape(count, count),
        np.einsum("...uri,...ur->...iu", x, y),
        np.eye(count),
        ones,
        ones,
    )


def predictors(rng, *shape):
    return np.concatenate([np.ones((*shape, 1)), rng.exponential(size=(*shape, 2))], axis=-1)


@pytest.mark.parametrize("units", [UNITS, 700])
def test_single_rows_get_hc2_and_bell_and_mccaffreys_degrees_of_freedom(units, rng):
    x, y = predictors(rng, units, 1), rng.normal(size=(units, 1))
    fit = leverage.coefficient_influence(*summed(x, y))
    loadings = np.linalg.pinv(x[:, 0])
    residuals = np.eye(units) - x[:, 0] @ loadings
    adjusted = loadings / np.sqrt(np.diag(residuals))
    np.testing.assert_allclose(fit.influence, adjusted * (residuals @ y[:, 0]), atol=1e-12)
    for freedom, each in zip(fit.degrees_of_freedom, adjusted, strict=True):
        covariance = each[:, None] * residuals * each
        assert freedom == pytest.approx(np.trace(covariance) ** 2 / (covariance**2).sum(), rel=0.01)


def test_clusters_get_about_cr2(rng):
    x, y = predictors(rng, UNITS, 5), rng.normal(size=(UNITS, 5))
    loadings = np.linalg.pinv(x.reshape(-1, 3))
    residuals, variance = np.eye(5 * UNITS) - x.reshape(-1, 3) @ loadings, 0
    for rows in np.arange(5 * UNITS).reshape(UNITS, 5):
        values, axes = np.linalg.eigh(residuals[np.ix_(rows, rows)])
        variance += (loadings[:, rows] @ axes / np.sqrt(values) @ axes.T @ (residuals @ y.ravel())[rows]) ** 2
    np.testing.assert_allclose(
        (leverage.coefficient_influence(*summed(x, y)).influence ** 2).sum(axis=1), variance, rtol=0.05
    )


def test_redundant_predictors_are_the_later_ones(rng):
    a, b = rng.normal(size=(2, 50))
    assert leverage.redundant_predictors(np.cov([a, 0 * a, b, a - 3 * b, b + a**2])).tolist() == [
        False,
        True,
        False,
        True,
        False,
    ]


def test_cosine_terms_give_the_variance_of_a_sum(rng):
    series = lfilter([1], [1, -0.5], rng.normal(size=(3000, 400)))
    slow = measure_persistence(series)
    assert np.median(slow.periods) == pytest.approx(400 / 3, rel=0.2)
    assert (cosine_terms(series, 10) ** 2).sum(axis=1).mean() == pytest.approx(4 * 400, rel=0.05)


def test_jeffreys_and_the_pooled_test_agree_with_scipy():
    assert formulas.jeffreys(3, 40, 0.025) == pytest.approx(stats.beta.ppf([0.025, 0.975], 3.5, 37.5))
    expected = stats.chi2_contingency([[30, 70], [30, 170]], correction=False).pvalue
    assert diagnostics.shares_p(np.array([0.3, 0.15]), np.array([100, 200])) == pytest.approx(expected)


def test_each_estimator_takes_a_leading_axis_of_groups(rng):
    def positive(*shape):
        return rng.uniform(0.1, 0.9, (GROUPS, *shape))

    counts, strata = rng.integers(1, 4, (GROUPS, UNITS)) * 1.0, (np.array([0, 5]), np.ones(2))
    x, y = predictors(rng, GROUPS, UNITS, 2), rng.normal(size=(GROUPS, UNITS, 2))
    calls = [
        (leverage.kish_size, positive(UNITS), counts),
        (leverage.working_variances, positive(UNITS), positive(UNITS), positive(UNITS), counts),
        (leverage.leverage_correction, positive(UNITS) / 20, positive(UNITS), counts),
        (lambda *given: leverage.within_strata(*given, *strata), positive(UNITS), counts),
        (lambda *given: leverage.centring_noise(*given, *strata), positive(UNITS), counts),
        (leverage.satterthwaite, positive(2), 10 * positive(2)),
        (lambda x, y: tuple(vars(leverage.coefficient_influence(*summed(x, y))).values()), x, y),
        (lambda series: tuple(vars(measure_persistence(series)).values()), positive(60).cumsum(axis=1)),
        (unlikely_gaps, rng.geometric(0.3, (GROUPS, 30)) ** 2),
        (formulas.effective_trials, 99 * positive(), positive() / 50, 9 * positive(), 1 + positive()),
        (lambda *given: formulas.jeffreys(*given, 0.025), 5 * positive(), 99 * positive()),
        (formulas.bonett_price, positive(2), positive(2, 2), 99 * positive(2)),
        (
            lambda *given: tuple(formulas.newcombe(*given, 0.025)),
            positive(),
            30 * positive(),
            99 * positive(),
            positive() / 99,
        ),
        (lambda *given: tuple(formulas.quantile_ranks(*given, 0.025)), positive(), 99 * positive(), 100 + positive()),
        (formulas.skew_factors, positive() - 0.5, 20 * positive()),
        (formulas.overfit, 99 * positive(), 5 * positive(), positive()),
        (diagnostics.spreads_beyond_bulk, rng.standard_cauchy((GROUPS, UNITS)), counts),
        (diagnostics.balance_t, positive(2), positive(2, 2) * np.eye(2), 99 * positive(2)),
        (diagnostics.spreads_differ, positive(2), 1 + positive(2), 999 * positive(2)),
    ]
    for function, *arguments in calls:
        together = function(*arguments)
        for group in range(GROUPS):
            alone = function(*(each[group] for each in arguments))
            for whole, own in zip(
                *((each if isinstance(each, tuple) else [each]) for each in (together, alone)), strict=True
            ):
                np.testing.assert_allclose(whole[group], own, atol=1e-12)


def test_the_rule_chooses_for_many_groups_at_once():
    plain = dict.fromkeys(("compared", "independent", "adjusted", "bayesian", "constant", "by_rank"), False)
    case = rule.MethodCase(
        **plain,
        family="mean",
        events=[3, np.inf, np.inf, np.inf],
        labels=np.inf,
        per_stratum=[50, 50, 2, 50],
        has_errors=[True, True, True, False],
    )
    assert rule.choose_methods(case).tolist() == ["jeffreys", "studentized", "student", "expanded_bca"]
