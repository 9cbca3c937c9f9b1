"""A quick slice of the coverage study. Its few samples call for wider margins than the study's own targets."""

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.coverage import dependence, experiments, exponential
from benchmarks.coverage.__main__ import main
from benchmarks.coverage.cases import METRICS, cases, one_sample, two_arms
from benchmarks.coverage.grid import excess_ratio, measured
from benchmarks.coverage.populations import EXPONENTIAL, HELD_OUT, LOGNORMAL, REVENUE, TUNING
from benchmarks.coverage.real import RealCase
from benchmarks.coverage.real import real as real_part
from benchmarks.coverage.simulation import Misses, analysed, arms, bounds, coverage, generator, numbers, within


@pytest.mark.parametrize("population", TUNING + HELD_OUT, ids=lambda each: each.name)
def test_the_stated_truths_are_those_of_a_huge_sample(population):
    for name in {case.metric for case in cases(population)}:
        case = one_sample(population, name, 400_000)
        columns = case.draw(generator(name), 1).values()
        assert METRICS[name].statistic(*columns, axis=-1)[0] == pytest.approx(case.truth, rel=0.06)


def test_a_missing_interval_counts_as_a_miss():
    misses = Misses.of(np.array([[1, -2, -1, np.nan], [2, -1, 1, np.nan]]), 0)
    assert (misses.below, misses.above, misses.excess, misses.width) == (37.5, 37.5, 70, 1)


def test_auto_misses_far_less_than_scipy_at_a_modest_width():
    chosen = [(EXPONENTIAL, "mean", 10), (EXPONENTIAL, "variance", 10), (LOGNORMAL, "correlation", 30)]
    outcomes = [measured(one_sample(*each), 250) for each in chosen]
    assert excess_ratio(outcomes) < 0.65
    assert all(each.auto.excess < each.scipy.excess and each.widening < 1.7 for each in outcomes)


@pytest.mark.parametrize("case", [two_arms(REVENUE, 200, 200), two_arms(LOGNORMAL, 20, 200)], ids=["sparse", "uneven"])
def test_false_winners(case):
    assert 2 < experiments.false_winners(case, 300) < 8.5


def test_a_large_effect_on_mostly_zero_data_is_covered():
    case = two_arms(experiments.RARE_REVENUE, 1000, 1000, 10)
    # Pooled residuals alone cover 81%.
    assert coverage(bounds(analysed(case.draw(generator("large"), 300), "avg(x)")), case.truth) > 89


def test_dependent_rows_need_their_design_and_are_covered_with_it():
    assert dependence.series_mean(100) < 80 < 88 < dependence.series_mean(100, time="t")
    assert dependence.clustered_quantile(100) < 88 < dependence.clustered_quantile(100, unit="unit")


def test_strata_remove_a_false_lift():
    assert experiments.mixed_strata(20) == 100
    assert experiments.mixed_strata(100, strata="stratum") < 11


@pytest.mark.parametrize(("rate", "status"), [(2.5, 0), (3.5, 1)])
def test_the_study_fails_when_a_target_is_missed(monkeypatch, rate, status):
    monkeypatch.setattr(exponential, "exponential", lambda scale: [within("rate", rate, 2.2, 2.9)])
    result = CliRunner().invoke(main, ["exponential"])
    assert (result.exit_code, "missed" in result.output) == (status, bool(status))


def test_a_difference_of_trimmed_means_is_as_wide_as_its_noise(rng):
    """Deleting one of 100 values trims nine at each end and not ten, which throws the jackknife off."""
    result = analysed(arms(*LOGNORMAL.draw(rng, 2, 60, 100)), "trimmed_mean(x, 0.1)", resamples=400)
    low, high = bounds(result)
    assert np.median((high - low) / numbers(result, "std_error")) == pytest.approx(2 * 1.97, rel=0.08)


def test_the_mean_of_five_normal_values_holds_its_level(rng):
    """Its bounds must be free to pass the sample's least and greatest values."""
    result = analysed({"x": rng.normal(10, 3, (4000, 5))}, "avg(x)", resamples=500)
    assert coverage(bounds(result), 10) == pytest.approx(95, abs=0.9)


def test_real_populations_are_sampled_or_skipped(real, tmp_path):
    data, truth = RealCase("repair times", "avg(x)", (200,)).draw(real, 300)
    assert data["x"].mean() == pytest.approx(truth, rel=0.03)
    assert coverage(bounds(analysed(data, "avg(x)")), truth) > 91
    assert not list(real_part(1, tmp_path / "absent"))


@pytest.mark.parametrize("factor", [1, 4])
def test_the_pooled_t_follows_the_steps_in_the_docs(factor, rng):
    """The variant is the start of the control, so the spreads are alike until it is multiplied."""
    control = EXPONENTIAL.law.ppf(np.tile(np.arange(0.5, 25) / 25, 4))
    variant, resamples = factor * control[:25], 40_000
    residuals = [(x - x.mean()) * np.sqrt(len(x) / (len(x) - 1)) for x in (variant, control)]

    def sorted_t(*pools):
        draws = [rng.choice(pool, (resamples, len(own))) for pool, own in zip(pools, residuals, strict=True)]
        variance = sum(each.var(axis=1, ddof=1) / each.shape[1] for each in draws)
        return np.sort((draws[0].mean(axis=1) - draws[1].mean(axis=1)) / np.sqrt(variance))

    pool = np.hstack(residuals)
    sets = np.array([sorted_t(pool, pool), sorted_t(*residuals)] if factor > 1 else [sorted_t(pool, pool)])
    error = np.sqrt(sum((each**2).sum() / len(each) ** 2 for each in residuals))
    result = analysed(arms(variant[None], control[None]), "avg(x)", resamples=resamples)
    critical_values = (variant.mean() - control.mean() - bounds(result)[:, 0]) / error
    assert critical_values == pytest.approx([sets[:, -1000].max(), sets[:, 999].min()], rel=0.04)
