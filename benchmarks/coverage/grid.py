"""`auto` beside SciPy's default, BCa, on the same samples."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from benchmarks.coverage.cases import METRICS, Case, cases
from benchmarks.coverage.populations import HELD_OUT, TUNING, Population
from benchmarks.coverage.simulation import RESAMPLES, Data, Misses, Target, analysed, bounds, generator, within
from duckboot.support.arrays import Floats


@dataclass(frozen=True)
class Outcome:
    case: Case
    auto: Misses
    scipy: Misses | None

    @property
    def widening(self) -> float:
        assert self.scipy
        return 1 if self.auto.width == self.scipy.width else self.auto.width / (self.scipy.width or 1e-300)

    def __str__(self) -> str:
        own = f"{self.auto.below:.1f} | {self.auto.above:.1f} | {self.auto.width:.3g}"
        peer = f"{self.scipy.below:.1f} | {self.scipy.above:.1f} | {self.widening:.2f}" if self.scipy else " | | "
        return f"| {self.case.name} | {own} | {peer} |"


def measured(case: Case, samples: int) -> Outcome:
    rng = generator(case.name)
    data = case.draw(rng, samples)
    auto = Misses.of(bounds(analysed(data, METRICS[case.metric].sql, **case.options)), case.truth)
    return Outcome(case, auto, Misses.of(_scipy(case, data, rng), case.truth) if case.peer else None)


def _scipy(case: Case, data: Data, rng: np.random.Generator) -> Floats:
    """Where ties leave BCa undefined, SciPy is given the percentile interval rather than a miss."""
    assert case.peer
    columns, statistic, paired = case.peer(data)
    found = []
    for start in range(0, len(columns[0]), 10):
        with warnings.catch_warnings(action="ignore"):
            batch = [each[start : start + 10] for each in columns]
            result = stats.bootstrap(batch, statistic, n_resamples=RESAMPLES, paired=paired, axis=-1, random_state=rng)
        interval = np.array(result.confidence_interval)
        if (undefined := np.isnan(interval).any(axis=0)).any():
            interval[:, undefined] = np.nanquantile(result.bootstrap_distribution[undefined], [0.025, 0.975], axis=1)
        found.append(interval)
    return np.hstack(found)


def excess_ratio(outcomes: list[Outcome]) -> float:
    return sum(each.auto.excess for each in outcomes) / sum(each.scipy.excess for each in outcomes if each.scipy)


def _study(populations: tuple[Population, ...], samples: int) -> Iterator[Target]:
    print("| Metric | Design | Population | Below | Above | Width | SciPy below | SciPy above | Width ÷ SciPy's |")
    print("|---" * 9 + "|")
    compared = []
    for case in sorted((each for p in populations for each in cases(p)), key=lambda c: list(METRICS).index(c.metric)):
        print(outcome := measured(case, samples), flush=True)
        compared += [outcome] * bool(outcome.scipy)
    print()
    means = [each for each in compared if each.case.metric == "mean"]
    yield within(f"Excess misses ÷ SciPy's, {len(means)} cases of means", excess_ratio(means), None, 0.5, "{:.2f}")
    yield within(f"Excess misses ÷ SciPy's, all {len(compared)} cases", excess_ratio(compared), None, 0.65, "{:.2f}")
    worse = [each for each in compared if each.scipy and each.auto.excess > each.scipy.excess + 3 * each.auto.noise]
    yield within("Cases worse than SciPy by over 3 standard errors", len(worse), None, 0, "{}")
    yield within("Largest median width ÷ SciPy's", max(each.widening for each in compared), None, 1.7, "{:.2f}")


def tuning(scale: float) -> Iterator[Target]:
    return _study(TUNING, round(600 * scale))


def held_out(scale: float) -> Iterator[Target]:
    return _study(HELD_OUT, round(600 * scale))
