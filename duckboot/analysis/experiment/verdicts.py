"""This takes all the rows' p-values to their corrected values, their verdicts and each variant's decision."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from duckboot.analysis.experiment.looks import allow_for_looks
from duckboot.analysis.job import Answer, Group, Job, answers_of, by_look
from duckboot.inference import multiplicity
from duckboot.inference.diagnostics import UNLIKELY, two_sided_p
from duckboot.metrics.plan import check_metric_names, option_for_metric
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.spec import Decision, Inference, Spec
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats

# A verdict is flagged if it lies within `_UNSAFE` Monte Carlo standard errors of changing. The note advises enough
# resamples to put it `_SAFE` errors away, taking it to be at least `_LEAST_CLEARANCE` away now.
_UNSAFE, _SAFE, _LEAST_CLEARANCE = 2, 3, 0.25
_NOISE_MARGIN = 1.1  # allows for a p-value that is a little noisier than a plain share of the resamples
_LEAST_ADVISED = 2_000  # resamples, where the cheap bootstrap left a verdict in doubt
_LEAST_Z = 0.1  # keeps a bound that lies at the estimate, as at a one-sided level of 50%, from dividing by zero
_FAVOURABLE = ("better", "non_inferior")  # the verdicts that speak for a variant

Path = list[tuple[int, Answer[Comparison]]]  # one comparison's answers, each with its day, in order


class _CorrectedTest(NamedTuple):
    """This is the p-value that a row's verdict goes by, with the number of rows that were corrected together."""

    p: float
    family: int


def conclude(job: Job, groups: Mapping[int, Group]) -> None:
    """Give a comparison's rows their roles, corrected p-values, verdicts and decisions, in place.

    In a sequential test each day's look is judged on its own interval, whatever the other days' verdicts.
    """
    spec, looks = job.spec, by_look(groups)
    answers = answers_of(groups.values())
    names = [*(answer.row.metric for answer in answers), *(metric.name for metric in job.plan.metrics)]
    check_metric_names(spec, list(dict.fromkeys(names)))
    for answer in answers:
        assign_role(spec.decision, answer.row, job.plan.metrics[answer.metric].name)
    paths = _paths(looks) if spec.population.sequential else []
    for path in paths:
        job.advance(0)
        allow_for_looks(spec.inference, spec.population.planned_days, path)
    for day, look_groups in looks.items():
        for family in _families(spec, look_groups):
            _judge_together(job, family, spec.population.planned_days - day)
    for path in paths:
        _wait_for_min_days(path, min(spec.decision.min_days, spec.population.planned_days))
    for answer in answers:
        _heed_faults_in_logs(answer)
    for path in paths:
        _date_verdicts([answer.row for _, answer in path])
    if spec.decision.goals:
        for group in groups.values():
            deciding = [answer for answer in group.answers if answer.row.metric_role != "secondary"]
            has_ended = all(answer.is_complete for answer in deciding)
            days_left = spec.population.planned_days - group.look
            decide(spec.decision, [answer.row for answer in group.answers], days_left, has_ended)
        for path in paths:
            _recall_first_decision([answer.row for _, answer in path])


def _families(spec: Spec, groups: Mapping[int, Group]) -> list[list[Answer[Comparison]]]:
    """Return the sets of one look's rows that are corrected together.

    With `heterogeneity` the overall rows, in group 0, are a set of their own. Asking for segments then cannot change
    the decision.
    """
    if not spec.population.heterogeneity:
        return [answers_of(groups.values())]
    segments = answers_of(group for number, group in groups.items() if number != 0)
    return [groups[0].answers, segments]


def assign_role(decision: Decision, row: Comparison, metric: str) -> None:
    """Give a row of the named metric its goal, margin and role. Verdicts and reports both read them from the row."""
    row.metric_goal = option_for_metric(decision.goals, row.metric, metric)
    row.metric_margin = option_for_metric(decision.margins, row.metric, metric)
    if row.metric_margin:
        row.metric_role = "guardrail"
    elif not decision.primary or row.metric in decision.primary or metric in decision.primary:
        row.metric_role = "primary"
    else:
        row.metric_role = "secondary"


def _paths(looks: Mapping[int, Mapping[int, Group]]) -> list[Path]:
    """Return the path of each comparison, which is one metric and pair of arms in one group, through the looks.

    A look is one day's analysis in a sequential test, and a path lists each day with its result row. The p-values and
    verdicts along a path must allow for the earlier days.
    """
    paths: dict[tuple[int, str, str, str], Path] = {}
    for day, groups in looks.items():
        for group in groups.values():
            for answer in group.answers:
                row = answer.row
                paths.setdefault((group.series, row.metric, row.variant, row.control), []).append((day, answer))
    return list(paths.values())


def _wait_for_min_days(path: Path, min_days: int) -> None:
    """Hold back a comparison's favourable verdicts until it has `min_days` of data, as a few may be unlike a week."""
    for _, answer in path:
        if answer.days_of_data < min_days and answer.row.verdict in _FAVOURABLE:
            answer.row.verdict = "inconclusive"
            answer.row.add(Note("before_min_days", needed=min_days, days=answer.days_of_data))


def _heed_faults_in_logs(answer: Answer[Comparison]) -> None:
    """Take back a clear verdict that a fault in the logs could have made, for good or until later looks rule it out."""
    row = answer.row
    if row.verdict in (None, "inconclusive", "invalid"):
        return
    if answer.is_in_doubt:
        row.verdict = "invalid"
    elif answer.waits_for_ids:
        row.verdict = "inconclusive"
        row.add(Note("waits_for_ids"))


def _date_verdicts(looks: list[Comparison]) -> None:
    """Give each of a comparison's looks that has a clear verdict the first day of that verdict's unbroken run."""
    for verdict, run in groupby(looks, key=lambda row: row.verdict):
        rows = list(run)
        if verdict not in ("inconclusive", "invalid"):
            for row in rows:
                row.decided_on = rows[0].look


def _recall_first_decision(looks: list[Comparison]) -> None:
    """Add the first `ship` or `reject` to the reason of each later look that decides otherwise.

    The error rate covers stopping there. An invalid look recalls nothing, since its fault may reach back to that day.
    """
    first = None
    for row in looks:
        if first is None and row.decision in ("ship", "reject"):
            first = row
        elif first and row.decision and row.decision not in (first.decision, "invalid"):
            recalled = Note("earlier_decision", look=first.look, decision=first.decision)
            row.set_decision(row.decision, [*row.reason_notes, recalled])


def _judge_together(job: Job, answers: list[Answer[Comparison]], days_left: int) -> None:
    """Correct the p-values of a family's primary metrics for each other, and give all its rows their verdicts.

    A family is the rows that are corrected together, all from one look: one day's analysis of a sequential test, or
    the only analysis of any other. `days_left` is how many more days are planned.
    """
    spec = job.spec
    is_sequential = bool(spec.population.sequential)
    # A row with no p-value yet may get one at a later look, so it counts towards the correction from the start.
    family = [answer for answer in answers if answer.row.metric_role == "primary"]
    family = [answer for answer in family if is_sequential or answer.row.p_value is not None]
    for answer, p in zip(family, _corrected_p_values(family, spec.decision.correction), strict=True):
        answer.row.p_adjusted = None if answer.row.p_value is None else float(p)
    tests_of_harm = _guardrail_tests(spec, answers)
    for answer in answers:
        if answer.row.p_value is None or answer.row.verdict == "invalid":
            continue
        if answer.row.p_adjusted is None:
            test = tests_of_harm.get(id(answer), _CorrectedTest(answer.row.p_value, 1))
        else:
            test = _CorrectedTest(answer.row.p_adjusted, len(family))
        margin = _margin_to_clear(job, answer)
        is_significant = _judge(spec.inference, answer, margin, test, days_left)
        if answer.at_stop:
            _heed_reading_at_stop(answer.row, answer.at_stop, margin, spec.inference.alpha)
        if not is_sequential:
            _flag_noise(spec.inference, spec.decision, answer, margin, test, is_significant)


def _margin_to_clear(job: Job, answer: Answer[Comparison]) -> float | None:
    """Return the harm that a guardrail's interval must rule out, or None if it has no margin or can clear none.

    The margin shrinks by the share of an effect that faults in the logs may hide. An interval of no width would clear
    any margin, and is evidence only if it is a quantile's, from ties.
    """
    row = answer.row
    has_no_width = row.std_error == 0 and "no_variation" in row.flags
    if row.metric_margin is None or (has_no_width and not job.plan.metrics[answer.metric].quantile_shares):
        return None
    return row.metric_margin * (1 - answer.dilution)


def _heed_reading_at_stop(row: Comparison, at_stop: Comparison, margin: float | None, alpha: float) -> None:
    """Take back a row's verdict if the reading as at the last exposure does not bear it out.

    A guardrail must clear its margin in both readings. It is not enough that the earlier one fails to show harm, since
    that has fewer events, and the later events alone would clear any guardrail in time.
    """
    if _hides_earlier_result(row, at_stop, alpha):
        row.invalidate(Note("hidden_by_later_events", difference=at_stop.difference))
    elif margin is not None and row.verdict in _FAVOURABLE:
        worst, _ = _gains(at_stop, row.metric_goal)
        if worst is None or worst <= -margin:
            row.verdict = "inconclusive"
            row.add(Note("not_cleared_at_stop"))


def _hides_earlier_result(row: Comparison, at_stop: Comparison, alpha: float) -> bool:
    """Return True if the reading as at the last exposure clearly shows what a row's verdict does not.

    That is harm, past any margin, or the opposite of the row's own clear difference. Events from after a test has ended
    dilute its effect, or add a rebound. Against a favourable verdict, it is enough to be clear at the test's own
    `alpha`.
    """
    if not (at_stop.difference and at_stop.std_error and row.difference):
        return False
    threshold = alpha if row.verdict in _FAVOURABLE else UNLIKELY
    if two_sided_p(at_stop.difference / at_stop.std_error, math.inf) >= threshold:
        return False
    is_reversed = row.verdict in ("better", "worse", "higher", "lower") and row.difference * at_stop.difference < 0
    is_harm = row.metric_goal == ("lower" if at_stop.difference > 0 else "higher")
    is_past_margin = at_stop.lift is None or abs(at_stop.lift) > (row.metric_margin or 0)
    return is_reversed or (is_harm and is_past_margin and row.verdict != "worse")


def _corrected_p_values(family: list[Answer[Comparison]], correction: str) -> Floats:
    """Return the family's p-values, corrected for their number. A row that has none yet counts with a p-value of 1."""
    p_values = np.array([1.0 if answer.row.p_value is None else answer.row.p_value for answer in family])
    if correction == "max_t":
        ranks = [answer.tail_ranks for answer in family if answer.tail_ranks is not None]
        return multiplicity.step_down(p_values, ranks)
    return multiplicity.correct_p_values(p_values, correction)


def _guardrail_tests(spec: Spec, answers: list[Answer[Comparison]]) -> dict[int, _CorrectedTest]:
    """Return the test of each guardrail that leans towards harm, corrected for all the guardrails, by its answer's id.

    Any one guardrail can reject a variant, so many untouched ones would often do so by chance. Clearing a margin needs
    no correction, since all of them must clear theirs. Guardrails have no joint ranks, so Holm stands in for max_t.
    """
    guardrails = [answer for answer in answers if answer.row.metric_role == "guardrail"]
    correction = "holm" if spec.decision.correction == "max_t" else spec.decision.correction
    return {
        id(answer): _CorrectedTest(float(p), len(guardrails))
        for answer, p in zip(guardrails, _corrected_p_values(guardrails, correction), strict=True)
        if ((answer.row.difference or 0) < 0) == (answer.row.metric_goal == "higher")
    }


def _judge(
    inference: Inference, answer: Answer[Comparison], margin: float | None, test: _CorrectedTest, days_left: int
) -> bool:
    """Give a row its verdict, and return whether its difference is significant.

    `margin` is the harm that a guardrail tolerates. While a test has days left, harm that may yet prove to be within
    the margin is not called worse.
    """
    row, goal = answer.row, answer.row.metric_goal
    assert row.p_value is not None and row.difference is not None
    side = {"greater": 1, "less": -1}.get(inference.alternative, row.difference)
    direction = side if test.p < inference.alpha else 0
    worst, best = _gains(row, goal)
    row.verdict = _verdict_word(direction, goal, margin is not None and worst is not None and worst > -margin)
    if days_left and row.verdict == "worse" and margin is not None and (best is None or best >= -margin):
        row.verdict = "inconclusive"
        row.add(Note("harm_within_margin"))
    elif row.verdict == "inconclusive" and ((row.difference_low or 0) > 0 or (row.difference_high or 0) < 0):
        cause = f"allowing for the {test.family:,} comparisons made" if row.p_value < inference.alpha else "by the test"
        row.add(Note("could_be_chance", cause=cause))
    return bool(direction)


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


def _gains(row: Comparison, goal: str | None) -> tuple[float | None, float | None]:
    """Return the least and the most that the variant may gain: the lift's bounds, negated unless higher is better."""
    if goal == "higher" or row.lift_low is None or row.lift_high is None:
        return row.lift_low, row.lift_high
    return -row.lift_high, -row.lift_low


# Whether another seed could change a verdict


def _flag_noise(
    inference: Inference,
    decision: Decision,
    answer: Answer[Comparison],
    margin: float | None,
    test: _CorrectedTest,
    is_significant: bool,
) -> None:
    """Flag a verdict that more resamples could change, and say how many to use.

    Either the resamples are too few for any corrected p-value to be significant, or this one lies near the threshold.

    `margin` is the harm that a guardrail tolerates, and `test` has the corrected p-value that the verdict went by.
    """
    row = answer.row
    assert row.p_value is not None
    p, family = test
    if not answer.simulated:
        if row.method == "cheap" and row.std_error and _is_borderline(inference, p, row.resamples):
            row.add(Note("seed_sensitive", needed=min(max(10 * row.resamples, _LEAST_ADVISED), limits.RESAMPLES)))
        return
    # Holm multiplies the least p-value by the family's size, and max_t by the number of independent rows it is worth.
    rows = {"holm": family, "max_t": round(p / row.p_value)}.get(decision.correction, 1)
    least_p = inference.sides * rows / (row.resamples + 1)
    if least_p >= inference.alpha and not is_significant:
        needed = math.ceil(inference.sides * rows / inference.alpha)
        row.add(Note("too_few_resamples", rows=rows, resamples=row.resamples, needed=needed))
    elif (clearance := _clearance(inference, row, p, margin)) < _UNSAFE:
        enough = row.resamples * (_SAFE / max(clearance, _LEAST_CLEARANCE)) ** 2
        row.add(Note("seed_sensitive", needed=min(int(float(f"{enough:.1g}")), limits.RESAMPLES)))


def _clearance(inference: Inference, row: Comparison, p: float, margin: float | None) -> float:
    """Return how many Monte Carlo standard errors a row's verdict is from changing.

    The verdict hangs on the corrected p-value `p` and, for a guardrail, on whether the lift's bound clears the margin.
    """
    assert row.p_value is not None
    # The p-value is `sides` times a binomial share, and the correction multiplies its noise along with it.
    share, goal = row.p_value / inference.sides, row.metric_goal
    noise = _NOISE_MARGIN * inference.sides * math.sqrt(share * (1 - share) / row.resamples) * p / row.p_value
    clearance = abs(p - inference.alpha) / noise if p < 1 else math.inf
    worst, _ = _gains(row, goal)
    if margin is not None and worst is not None and row.lift is not None and row.verdict != "better":
        reach = (row.lift if goal == "higher" else -row.lift) - worst
        if 0 < reach < math.inf:
            return min(clearance, abs(worst + margin) / (reach * _bound_noise(inference.tail, row.resamples)))
    return clearance


def _is_borderline(inference: Inference, p: float, resamples: int) -> bool:
    """Return whether the cheap bootstrap's p-value is so near the threshold that another seed could cross it.

    Its standard error, and so its t, has a relative Monte Carlo error of 1 / √(2 × resamples).
    """
    z, critical = (NormalDist().inv_cdf(min(chance / inference.sides, 0.5)) for chance in (p, inference.alpha))
    return abs(z - critical) < _UNSAFE * abs(critical) / math.sqrt(2 * resamples)


def _bound_noise(tail: float, resamples: int) -> float:
    """Return the Monte Carlo error of a bound over its distance from the estimate, if the replicates are normal.

    A sample quantile's standard error is that of its share, √(tail (1 − tail) / resamples), over the density there.
    """
    z = NormalDist().inv_cdf(tail)
    return math.sqrt(tail * (1 - tail) / resamples) / NormalDist().pdf(z) / max(abs(z), _LEAST_Z)


# The verdicts on a variant's metrics come to one decision about it, which is given with its reason.


def decide(options: Decision, rows: Sequence[Comparison], days_left: int = 0, has_ended: bool = False) -> None:
    """Give one group's rows, which have their verdicts and roles, the decision about their variant and its reason.

    An open question waits while the plan has `days_left`, unless the test `has_ended` and all its data is in.
    """
    variants: dict[tuple[str, str], list[Comparison]] = {}
    for row in rows:
        variants.setdefault((row.variant, row.control), []).append(row)
    for variant_rows in variants.values():
        decision, cause = _decision(options, variant_rows)
        reason = [cause]
        if decision == "inconclusive" and days_left and has_ended:
            reason.append(Note("no_more_data"))
        elif decision == "inconclusive" and days_left:
            decision = "continue"
            reason.append(Note("days_left", days=days_left))
        for row in variant_rows:
            row.set_decision(decision, reason)
    for control in dict.fromkeys(control for _, control in variants):
        _name_runners_up([row for row in rows if row.control == control and row.decision == "ship"])


def _name_runners_up(winners: list[Comparison]) -> None:
    """Add to the reason of each variant that could ship that another is likelier to be best, if one is.

    `winners` are those variants' rows against one control. The leader must have the greatest `prob_best` on every
    primary metric, so only a comparison of all pairs has one. The greater gain breaks a tie.
    """
    rivals: dict[str, list[tuple[float, float, str]]] = {}
    for row in winners:
        if (
            row.metric_role == "primary"
            and row.metric_goal
            and row.prob_best is not None
            and row.difference is not None
        ):
            gain = row.difference if row.metric_goal == "higher" else -row.difference
            rivals.setdefault(row.metric, []).append((row.prob_best, gain, row.variant))
    leaders = {max(standings)[-1] for standings in rivals.values()}
    if len(leaders) != 1:
        return
    [leader] = leaders
    for row in winners:
        if row.variant != leader:
            row.set_decision("ship", [*row.reason_notes, Note("runner_up", leader=leader)])


def _decision(options: Decision, rows: list[Comparison]) -> tuple[str, Note]:
    """Return the decision about one variant, and the reason, from its rows.

    A fault makes the test invalid, and harm rejects the variant. It ships if a primary metric is better and every
    guardrail holds. Otherwise the test is inconclusive so far. Secondary metrics have no say.
    """
    primary, guardrails = ([row for row in rows if row.metric_role == role] for role in ("primary", "guardrail"))
    if any("sample_ratio" in row.flags for row in rows):
        if options.split == "any":
            return "invalid", Note("because_shares_changed")
        if options.split or any(row.verdict == "invalid" for row in rows):
            return "invalid", Note("because_off_split")
        return "invalid", Note("because_uneven_arms")
    if invalid := _with_verdict(primary + guardrails, "invalid"):
        return "invalid", Note("because_invalid", metrics=_names(invalid))
    if worse := _with_verdict(primary + guardrails, "worse"):
        return "reject", Note("because_worse", metrics=_names(worse))

    better = _with_verdict(primary, "better")
    unproven = [row for row in guardrails if row.verdict not in _FAVOURABLE]
    stale = _with_note(primary + guardrails, "stale_source")
    if better and not (unproven or stale):
        return "ship", Note("because_better_and_safe" if guardrails else "because_better", metrics=_names(better))
    if better and stale:
        reason = Note("because_stale", metrics=_names(better), others=_names(stale))
    elif better and _with_note(unproven, "before_min_days") == unproven:
        needed = _days_needed(unproven)
        reason = Note("because_guardrails_young", metrics=_names(better), others=_names(unproven), needed=needed)
    elif better:
        reason = Note("because_uncleared", metrics=_names(better), others=_names(unproven))
    elif waiting := _with_note(primary, "before_min_days"):
        reason = Note("because_young", metrics=_names(waiting), needed=_days_needed(waiting))
    elif unsettled := _with_note(primary, "waits_for_ids"):
        reason = Note("because_ids_unsettled", metrics=_names(unsettled))
    elif without_goal := _with_verdict(primary, "higher") + _with_verdict(primary, "lower"):
        reason = Note("because_no_goal", metrics=_names(without_goal))
    elif not primary:
        reason = Note("because_all_guardrails")
    else:
        reason = Note("because_unclear")
    return "inconclusive", reason


def _with_verdict(rows: list[Comparison], verdict: str) -> list[Comparison]:
    return [row for row in rows if row.verdict == verdict]


def _with_note(rows: list[Comparison], code: str) -> list[Comparison]:
    return [row for row in rows if any(note.code == code for note in row.notes)]


def _days_needed(waiting: list[Comparison]) -> int:
    """Return the days of data that a favourable verdict needs, from rows whose verdicts were held back for them."""
    return next(int(note.values["needed"]) for note in waiting[0].notes if note.code == "before_min_days")


def _names(rows: list[Comparison]) -> list[str]:
    return [row.metric for row in rows]
