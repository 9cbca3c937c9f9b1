"""From all rows' p-values to their corrected values, their verdicts and each variant's decision."""

import math
from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from duckboot.analysis.experiment.decisions import decide
from duckboot.analysis.experiment.looks import allow_for_looks
from duckboot.analysis.job import Answer, Group, Job, by_look
from duckboot.inference import multiplicity
from duckboot.inference.multiplicity import step_down
from duckboot.metrics.plan import by_metric, check_named
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats


def conclude(job: Job, groups: Mapping[int, Group]) -> None:
    """Completes the rows of a comparison in place. A look's verdicts rest on no later look."""
    spec, looks = job.spec, by_look(groups)
    answers = [answer for group in groups.values() for answer in group.answers]
    names = [*(each.row.metric for each in answers), *(each.name for each in job.plan.metrics)]
    check_named(spec, list(dict.fromkeys(names)))
    for answer in answers:
        assign_role(spec, answer.row, job.plan.metrics[answer.metric].name)
    paths = _paths(looks) if spec.population.sequential else []
    for path in paths:
        job.advance(0)
        allow_for_looks(spec, path)
    for day, own in looks.items():
        _judge_together(
            job, [answer for group in own.values() for answer in group.answers], spec.population.planned_days - day
        )
    for path in paths:
        _let_stand([answer for _, answer in path])
    for group in groups.values() if spec.decision.goals else ():
        decide(spec, [answer.row for answer in group.answers], spec.population.planned_days - group.look)


def assign_role(spec: Spec, row: Comparison, metric: str) -> None:
    """Give a row of the named metric its goal, margin and role. Verdicts and reports both read them from the row."""
    row.metric_goal = by_metric(spec.decision.goals, row.metric, metric)
    row.metric_margin = by_metric(spec.decision.margins, row.metric, metric)
    if row.metric_margin:
        row.metric_role = "guardrail"
    elif not spec.decision.primary or row.metric in spec.decision.primary or metric in spec.decision.primary:
        row.metric_role = "primary"
    else:
        row.metric_role = "secondary"


def _paths(looks: Mapping[int, Mapping[int, Group]]) -> list[list[tuple[int, Answer[Comparison]]]]:
    """Each comparison's answers, day by day."""
    paths: dict[tuple[int, str, str, str], list[tuple[int, Answer[Comparison]]]] = {}
    for day, groups in looks.items():
        for group in groups.values():
            for answer in group.answers:
                row = answer.row
                paths.setdefault((group.series, row.metric, row.variant, row.control), []).append((day, answer))
    return list(paths.values())


def _let_stand(path: list[Answer[Comparison]]) -> None:
    """An effect may change during a test, so a favourable verdict stands only until a later look shows harm."""
    goal, margin = path[0].row.metric_goal, path[0].row.metric_margin
    decided: Comparison | None = None
    for row in (each.row for each in path if each.row.verdict != "invalid"):
        favourable = (decided or row).verdict in ("better", "non_inferior")
        if favourable and (verdict := _verdict_of_harm(row, goal, margin)):
            row.verdict, decided = verdict, None
            row.add(Note("verdict_overturned"))
        if decided is None and row.verdict != "inconclusive":
            decided = row
        if decided:
            row.verdict, row.decided_on = decided.verdict, decided.look
            if row is not decided:
                row.add(Note("verdict_stands", day=decided.look))


def _verdict_of_harm(row: Comparison, goal: str | None, margin: float | None) -> str | None:
    """The verdict of a look whose own figures contradict a favourable one, or None if they do not."""
    if margin is None:
        harmed = (row.difference_high or 0) < 0 if goal == "higher" else (row.difference_low or 0) > 0
        return "worse" if harmed else None
    if row.lift is None or (row.lift if goal == "higher" else -row.lift) >= -margin:
        return None
    best = _gains(row, goal)[1]
    return "worse" if row.verdict == "worse" or (best is not None and best < -margin) else "inconclusive"


def _judge_together(job: Job, answers: list[Answer[Comparison]], days_left: int) -> None:
    spec = job.spec
    # A row with no p-value yet may get one at a later look, so it counts towards the correction from the start.
    family = [each for each in answers if each.row.metric_role == "primary"]
    family = [each for each in family if spec.population.sequential or each.row.p_value is not None]
    for answer, p in zip(family, _corrected(spec, family), strict=True):
        answer.row.p_adjusted = None if answer.row.p_value is None else float(p)
    for answer in (each for each in answers if each.row.p_value is not None and each.row.verdict != "invalid"):
        # An interval of no width clears any margin. Only a quantile's, from ties, is evidence.
        flat = answer.row.std_error == 0 and "no_variation" in answer.row.flags
        blind = flat and not job.plan.metrics[answer.metric].quantile_shares
        margin = None if blind else answer.row.metric_margin
        _judge(spec, answer, answer.row.metric_goal, margin, len(family), days_left)


def _corrected(spec: Spec, family: list[Answer[Comparison]]) -> Floats:
    p_values = np.array([1.0 if each.row.p_value is None else each.row.p_value for each in family])
    if spec.decision.correction == "max_t":
        return step_down(p_values, [each.depths for each in family if each.depths is not None])
    return multiplicity.correct_p_values(p_values, spec.decision.correction)


def _judge(
    spec: Spec, answer: Answer[Comparison], goal: str | None, margin: float | None, family: int, days_left: int
) -> None:
    row = answer.row
    assert row.p_value is not None and row.difference is not None
    p = row.p_value if row.p_adjusted is None else row.p_adjusted
    side = answer.direction or {"greater": 1, "less": -1}.get(spec.inference.alternative, row.difference)
    direction = side if p < spec.inference.alpha else 0
    worst, best = _gains(row, goal)
    row.verdict = _verdict_word(direction, goal, margin is not None and worst is not None and worst > -margin)
    if days_left and row.verdict == "worse" and margin is not None and (best is None or best >= -margin):
        row.verdict = "inconclusive"
        row.add(Note("harm_within_margin"))
    elif row.verdict == "inconclusive" and ((row.difference_low or 0) > 0 or (row.difference_high or 0) < 0):
        cause = f"allowing for the {family:,} comparisons made" if row.p_value < spec.inference.alpha else "by the test"
        row.add(Note("could_be_chance", cause=cause))
    if answer.simulated and not spec.population.sequential:
        _flag_noise(spec, row, goal, margin, family, bool(direction))
    elif (
        row.method == "cheap"
        and row.std_error
        and not spec.population.sequential
        and _is_borderline(spec, p, row.resamples)
    ):
        row.add(Note("seed_sensitive", needed=min(max(10 * row.resamples, 2_000), limits.RESAMPLES)))


def _gains(row: Comparison, goal: str | None) -> tuple[float | None, float | None]:
    """The least and the most that the lift may gain."""
    if goal == "higher" or row.lift_low is None or row.lift_high is None:
        return row.lift_low, row.lift_high
    return -row.lift_high, -row.lift_low


def _flag_noise(spec: Spec, row: Comparison, goal: str | None, margin: float | None, family: int, clear: bool) -> None:
    """Flags a verdict that more resamples could change."""
    assert row.p_value is not None
    alpha, sides = spec.inference.alpha, spec.inference.sides
    p = row.p_value if row.p_adjusted is None else row.p_adjusted
    worst = _gains(row, goal)[0]
    # max_t multiplies a p-value by the number of independent rows that the family is worth.
    rows = {"holm": family, "max_t": round(p / row.p_value)}.get(spec.decision.correction, 1) if row.p_adjusted else 1
    if sides * rows / (row.resamples + 1) >= alpha and not clear:
        row.add(Note("too_few_resamples", rows=rows, resamples=row.resamples, needed=math.ceil(sides * rows / alpha)))
        return
    # The p-value is `sides` times a binomial share, and the correction multiplies its noise along with it.
    share = row.p_value / sides
    noise = 1.1 * sides * math.sqrt(share * (1 - share) / row.resamples) * p / row.p_value
    # How far each figure that the verdict hangs on lies from its threshold, in Monte Carlo standard errors.
    clearances = [abs(p - alpha) / noise if p < 1 else math.inf]
    if margin is not None and worst is not None and row.lift is not None and row.verdict != "better":
        reach = (row.lift if goal == "higher" else -row.lift) - worst
        clearances += (
            [abs(worst + margin) / (reach * _bound_noise(spec.inference.tail, row.resamples))]
            if 0 < reach < math.inf
            else []
        )
    if min(clearances) < 2:
        enough = row.resamples * (3 / max(min(clearances), 0.25)) ** 2
        row.add(Note("seed_sensitive", needed=min(int(float(f"{enough:.1g}")), limits.RESAMPLES)))


def _is_borderline(spec: Spec, p: float, resamples: int) -> bool:
    """For a t whose standard error, and so itself, has a relative Monte Carlo error of 1 / sqrt(2 resamples)."""
    z, critical = (NormalDist().inv_cdf(min(each / spec.inference.sides, 0.5)) for each in (p, spec.inference.alpha))
    return abs(z - critical) < 2 * abs(critical) / math.sqrt(2 * resamples)


def _bound_noise(tail: float, resamples: int) -> float:
    """The Monte Carlo error of a bound, over its distance from the estimate, if the replicates are normal."""
    z = NormalDist().inv_cdf(tail)
    return math.sqrt(tail * (1 - tail) / resamples) / NormalDist().pdf(z) / max(abs(z), 0.1)


def _verdict_word(direction: float, goal: str | None, within_margin: bool) -> str:
    """Return a row's verdict. `direction` is the sign of a significant difference, and 0 if there is none."""
    if goal is None:
        if not direction:
            return "inconclusive"
        return "higher" if direction > 0 else "lower"
    gain = direction if goal == "higher" else -direction
    if gain > 0:
        return "better"
    if within_margin:
        return "non_inferior"
    return "worse" if gain < 0 else "inconclusive"
