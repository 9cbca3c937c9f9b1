"""From all rows' p-values to their corrected values and verdicts."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import TypeVar

import numpy as np

from duckboot.analysis.job import Answer, Job
from duckboot.inference import decisions
from duckboot.inference.flags import noted
from duckboot.metrics.plan import check_named
from duckboot.request import limits
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison

T = TypeVar("T")


def decide(job: Job, answers: list[Answer[Comparison]]) -> None:
    spec, metrics = job.spec, job.plan.metrics
    check_named(spec, list(dict.fromkeys([*(each.row.metric for each in answers), *(each.name for each in metrics)])))

    def setting(answer: Answer[Comparison], settings: Mapping[str, T] | None) -> T | None:
        """What is set for a metric holds for each of its outputs, unless one has its own."""
        return settings.get(answer.row.metric, settings.get(metrics[answer.metric].name)) if settings else None

    tested, primary = [each for each in answers if each.row.p_value is not None], dict.fromkeys(spec.primary, True)
    family = [
        each.row for each in tested if not setting(each, spec.margins) and (setting(each, primary) or not primary)
    ]
    for row, p in zip(family, decisions.corrected(np.array([r.p_value for r in family]), spec.correction), strict=True):
        row.p_adjusted = float(p)
    for answer in (each for each in tested if each.row.verdict != "invalid"):
        # An interval of no width clears any margin. Only a quantile's, from ties, is evidence.
        blind = (
            answer.row.std_error == 0
            and "no_variation" in answer.row.flags
            and not metrics[answer.metric].quantile_shares
        )
        _judge(spec, answer, setting(answer, spec.goals), None if blind else setting(answer, spec.margins), len(family))


def _judge(spec: Spec, answer: Answer[Comparison], goal: str | None, margin: float | None, family: int) -> None:
    row = answer.row
    assert row.p_value is not None and row.difference is not None
    alpha, sides = round(1 - spec.level, 15), 2 if spec.alternative == "two-sided" else 1
    p = row.p_value if row.p_adjusted is None else row.p_adjusted
    direction = {"greater": 1, "less": -1}.get(spec.alternative, row.difference) if p < alpha else 0
    worst = row.lift_low if goal == "higher" else None if row.lift_high is None else -row.lift_high
    row.verdict = decisions.verdict(direction, goal, margin is not None and worst is not None and worst > -margin)
    excludes_zero = (row.difference_low or 0) > 0 or (row.difference_high or 0) < 0
    if excludes_zero and row.verdict == "inconclusive":
        cause = f"allowing for the {family:,} comparisons made" if row.p_value < alpha else "by the test"
        row.remark(f"The interval leaves out zero, but {cause}, the difference could still be chance.")
    if not answer.simulated:
        return
    rows = family if row.p_adjusted is not None and spec.correction == "holm" else 1
    if sides * rows / (spec.resamples + 1) >= alpha and not direction:
        row.flag(
            *noted("too_few_resamples", rows=rows, resamples=spec.resamples, needed=math.ceil(sides * rows / alpha))
        )
        return
    # The p-value is `sides` times a binomial share, and the correction multiplies its noise along with it.
    share = row.p_value / sides
    noise = 1.1 * sides * math.sqrt(share * (1 - share) / spec.resamples) * p / row.p_value
    # How far each figure that the verdict hangs on lies from its threshold, in Monte Carlo standard errors.
    clearances = [abs(p - alpha) / noise if p < 1 else math.inf]
    if margin is not None and worst is not None and row.lift is not None and row.verdict != "better":
        reach = (row.lift if goal == "higher" else -row.lift) - worst
        clearances += [abs(worst + margin) / (reach * _bound_noise(spec))] if 0 < reach < math.inf else []
    if min(clearances) < 2:
        enough = spec.resamples * (3 / max(min(clearances), 0.25)) ** 2
        row.flag(*noted("seed_sensitive", needed=min(int(float(f"{enough:.1g}")), limits.RESAMPLES)))


def _bound_noise(spec: Spec) -> float:
    """The Monte Carlo error of a bound, over its distance from the estimate, if the replicates are normal."""
    z = NormalDist().inv_cdf(spec.tail)
    return math.sqrt(spec.tail * (1 - spec.tail) / spec.resamples) / NormalDist().pdf(z) / max(abs(z), 0.1)
