"""A/B tests: false winners, coverage of a true effect, and the error rates of a readout."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from benchmarks.coverage.cases import METRICS, Case, two_arms
from benchmarks.coverage.populations import EXPONENTIAL, LOGNORMAL, NORMAL, REVENUE, Population
from benchmarks.coverage.simulation import (
    Target,
    analysed,
    arms,
    bounds,
    coverage,
    generator,
    numbers,
    percent,
    within,
)
from duckboot.inference.multiplicity import correct_p_values

RARE_REVENUE = Population("revenue, 1% buyers", stats.lognorm(1), 0.01)


def _label(case: Case) -> str:
    return f"{case.metric}, {case.population}, {case.design}"


def false_winners(case: Case, samples: int, batch: int | str = "") -> float:
    result = analysed(case.draw(generator(f"A/A {case.name}{batch}"), samples), METRICS[case.metric].sql)
    return percent(numbers(result, "p_value") < 0.05)


def null(scale: float) -> Iterator[Target]:
    for case, least in (
        (two_arms(REVENUE, 1000, 1000), 4),
        (two_arms(RARE_REVENUE, 1000, 1000), 4),
        (two_arms(LOGNORMAL, 1000, 1000, name="ratio"), 4),
        (two_arms(Population("1% conversion", stats.bernoulli(0.01)), 1000, 1000), None),
        (two_arms(EXPONENTIAL, 20, 2000), None),
    ):
        yield within(f"A/A: {_label(case)}", false_winners(case, round(8000 * scale)), least, 6)
    # Past the pooling limit, where the two arms' buckets differ in size.
    holdout = two_arms(REVENUE, 1000, 101_000)
    rate = np.mean([false_winners(holdout, max(round(100 * scale), 1), batch) for batch in range(10)])
    yield within(f"A/A: {_label(holdout)}", float(rate), None, 6)


def effects(scale: float) -> Iterator[Target]:
    for case in (
        two_arms(NORMAL, 20, 200, 3),
        two_arms(NORMAL, 20, 200, 10),
        two_arms(NORMAL, 10, 10, 5),
        two_arms(EXPONENTIAL, 50, 50, 2),
        two_arms(EXPONENTIAL, 20, 200, 0.5),
        two_arms(LOGNORMAL, 100, 100, 2),
        two_arms(REVENUE, 1000, 1000, 2),
        two_arms(REVENUE, 1000, 1000, 10),
        two_arms(REVENUE, 200, 2000, 10),
        two_arms(RARE_REVENUE, 1000, 1000, 3),
        two_arms(RARE_REVENUE, 1000, 1000, 10),
        two_arms(EXPONENTIAL, 100, 100, 2, "ratio"),
        two_arms(EXPONENTIAL, 50, 50, 2, "variance"),
    ):
        data = case.draw(generator(f"effect {case.name}"), round(1000 * scale))
        auto, studentized = (
            coverage(bounds(analysed(data, METRICS[case.metric].sql, method=method)), case.truth)
            for method in ("auto", "studentized")
        )
        yield within(f"{_label(case)} (bootstrap-t {studentized:.1f}%)", auto, studentized - 1, None)


def cuped(samples: int) -> tuple[float, float]:
    """Coverage of an effect of 0.1, and the width over the unadjusted one, with a covariate of correlation 0.8."""
    rng = generator("CUPED")
    before, noise = EXPONENTIAL.draw(rng, 2, samples, 600)
    data = arms(*np.split(0.8 * before + 0.6 * noise + np.repeat([0.1, 0], 300), 2, axis=1)) | {"before": before}
    adjusted = bounds(analysed(data, "avg(x)", covariates="before"))
    plain = bounds(analysed({**data, "x": data["x"][:200], "before": 0}, "avg(x)"))
    return coverage(adjusted, 0.1), float(np.median(np.diff(adjusted[:, :200], axis=0) / np.diff(plain, axis=0)))


def holm(samples: int) -> float:
    """Experiments with any false winner among two variants × three metrics. Each is corrected by itself."""
    rng = generator("Holm")
    data = {
        "x": REVENUE.draw(rng, samples, 1500),
        "y": EXPONENTIAL.draw(rng, samples, 1500),
        "arm": np.arange(1500) % 3,
    }
    p_values = numbers(analysed(data, ["avg(x)", "avg(x > 0)", "avg(y)"]), "p_value").reshape(samples, 6)
    return percent([correct_p_values(each, "holm").min() < 0.05 for each in p_values])


def guardrail(samples: int) -> float:
    """Experiments that pass although the harm is exactly the margin."""
    variant, control = EXPONENTIAL.draw(generator("guardrail"), 2, samples, 300)
    result = analysed(arms(0.9 * variant, control), "avg(x) AS m", goals={"m": "higher"}, margins={"m": 0.1})
    return percent([each in ("non_inferior", "better") for each in result["verdict"].to_pylist()])


def segment_gap(samples: int) -> float:
    """False gaps among four segments of different sizes and spreads that have the same effect."""
    rng, segment = generator("gap"), np.repeat([1, 2, 3, 4], [100, 200, 300, 400])
    arm, found = np.arange(1000) % 2, []
    for seed in range(samples):
        data = {"x": EXPONENTIAL.draw(rng, 1, 1000) * segment + 0.5 * arm, "arm": arm, "segment": segment}
        p_values = numbers(analysed(data, "avg(x)", by="segment", heterogeneity=True, seed=seed), "gap_p_value")
        found.append(p_values[~np.isnan(p_values)] < 0.05)
    return percent(found)


def mixed_strata(samples: int, **options: str) -> float:
    """False winners when the arms mix two strata 80/20 and 20/80, and one stratum's mean is three times the other's."""
    stratum = np.repeat([1, 3, 1, 3], [400, 100, 100, 400])
    x = EXPONENTIAL.draw(generator("strata"), samples, 1000) * stratum
    result = analysed(arms(x[:, :500], x[:, 500:]) | {"stratum": stratum}, "avg(x)", **options)
    return percent(numbers(result, "p_value") < 0.05)


def readout(scale: float) -> Iterator[Target]:
    """Each error rate may pass its nominal level by about two standard errors of the simulation."""
    covered, width = cuped(round(2000 * scale))
    yield within("CUPED, correlation 0.8: coverage", covered, 94, None)
    yield within("CUPED, correlation 0.8: width ÷ unadjusted", width, 0.58, 0.62, "{:.2f}")
    yield within("Holm, 6 rows: any false winner", holm(round(1200 * scale)), None, 6.2)
    yield within("Guardrail passed with harm at the margin", guardrail(round(3000 * scale)), None, 3.1)
    yield within("False gap between segments", segment_gap(round(300 * scale)), None, 6.2)
    yield within(
        "False winner, strata mixed 80/20 and 20/80", mixed_strata(round(2000 * scale), strata="stratum"), None, 6
    )
