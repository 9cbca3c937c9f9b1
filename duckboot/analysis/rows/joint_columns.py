"""Joint resamples show what no single row can: its ranks for a band or for max_t, and its chance of being best."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.job import Answer, Group, Job, answers_of
from duckboot.inference.multiplicity import leading_shares, tail_ranks
from duckboot.metrics.plan import option_for_metric
from duckboot.request.spec import Spec
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats

Pair = Answer[Comparison]


def are_ranked(spec: Spec) -> bool:
    """Return whether each row needs its ranks among the joint resamples."""
    return spec.inference.simultaneous or spec.decision.correction == "max_t"


def needs_joint(spec: Spec) -> bool:
    """Return whether the request has an option that takes joint resamples."""
    return are_ranked(spec) or spec.decision.against == "all"


def joint_subsets(job: Job, groups: dict[int, Group]) -> Iterator[dict[int, Group]]:
    """Yield the groups once for each set of metrics that share their resamples, with only those metrics' rows.

    A costly metric affords fewer resamples. It is drawn apart, so as not to hold the others to its number, unless
    max_t must rank all the metrics together.
    """
    may_part = job.spec.decision.correction != "max_t"
    set_of_metric = [metric.name if metric.costly and may_part else None for metric in job.plan.metrics]
    for name in dict.fromkeys(set_of_metric):
        subset = {
            number: replace(group, answers=[answer for answer in group.answers if set_of_metric[answer.metric] == name])
            for number, group in groups.items()
        }
        if any(answer.resampled for answer in answers_of(subset.values())):
            yield subset


def draw_together(joint: JointResamples, group: int) -> None:
    """Draw one group's rows jointly, and give them their ranks and their `prob_best`, where those are asked for.

    Jointly means that one resample gives a unit the same weight in every row. The ranks say how extreme each resample
    is in a row, and serve simultaneous intervals and the max_t correction.
    """
    job, seeds = joint.job, joint.job.seeds((group,))
    answers = [answer for answer in joint.groups[group].answers if answer.resampled]
    positions = {id(answer): position for position, answer in enumerate(answers)}
    contests = _contests(answers) if job.spec.decision.against == "all" else []
    contenders = {id(pair) for pairs in contests for pair in pairs}
    # An arm's score is its total lead over the others, and not its value, since covariates adjust each pair on its own.
    scores: dict[str, dict[str, Floats | float]] = defaultdict(lambda: defaultdict(float))  # by metric, then by arm
    for answer, drawn in joint.row_by_row(group):
        row, replicates = answer.row, drawn.replicates
        if are_ranked(job.spec):
            tie_breaker = seeds.named(row.metric).numbered(positions[id(answer)]).generator(Stream.TIES)
            values = replicates[0] - replicates[1] if job.spec.population.variant else replicates[0]
            answer.tail_ranks = tail_ranks(values, job.spec.inference.alternative, tie_breaker)
        if id(answer) in contenders:
            lead = _arm_draws(seeds, answer, replicates, 0) - _arm_draws(seeds, answer, replicates, 1)
            scores[row.metric][row.variant] += lead
            scores[row.metric][row.control] -= lead
    for pairs in contests:
        _set_prob_best(job, pairs, scores[pairs[0].row.metric])


def _contests(answers: list[Pair]) -> list[list[Pair]]:
    """Return, for each metric's output that has any, the comparisons from which the best arm is found."""
    by_output: dict[str, list[Pair]] = defaultdict(list)
    for answer in answers:
        if answer.row.p_value is not None:
            by_output[answer.row.metric].append(answer)
    return [pairs for pairs in map(_fully_compared, by_output.values()) if pairs]


def _fully_compared(pairs: list[Pair]) -> list[Pair]:
    """Return the pairs among arms that have all met each other, by dropping the arms with the fewest comparisons.

    An arm's `prob_best` comes from its total lead over the others, which is fair only if every arm has the same
    opponents.
    """
    while True:
        labels = [(pair.row.variant, pair.row.control) for pair in pairs]
        arms, comparisons = np.unique(labels, return_counts=True)
        if not pairs or comparisons.min() == len(arms) - 1:
            return pairs
        dropped = arms[comparisons.argmin()]
        pairs = [pair for pair, pair_labels in zip(pairs, labels, strict=True) if dropped not in pair_labels]


def _set_prob_best(job: Job, pairs: list[Pair], scores: dict[str, Floats | float]) -> None:
    """Set one output's `prob_best` to the share of resamples in which each arm leads, in the direction of its goal.

    `scores` has each arm's total lead over the others, in each resample.
    """
    rows = [pair.row for pair in pairs]
    goal = option_for_metric(job.spec.decision.goals, rows[0].metric, job.plan.metrics[pairs[0].metric].name)
    leads = np.array(list(scores.values()))
    # The estimates' size tells a lead from a rounding error.
    magnitude = max(abs(estimate or 0) for row in rows for estimate in (row.variant_estimate, row.control_estimate))
    shares = dict(zip(scores, leading_shares(-leads if goal == "lower" else leads, magnitude).tolist(), strict=True))
    for row in rows:
        row.prob_best, row.control_prob_best = shares[row.variant], shares[row.control]


def _arm_draws(seeds: Seeds, answer: Answer[Comparison], replicates: Floats, side: int) -> Floats:
    """Return the draws of the variant (side 0) or the control (side 1), which are usually its replicates.

    No resample shows an event that the sample lacks, so an arm with few is drawn from Jeffreys' posterior instead.
    """
    row, events = answer.row, answer.rare[side]
    if events is None:
        return replicates[side]
    label, estimate = (row.control, row.control_estimate) if side else (row.variant, row.variant_estimate)
    draws = events.posterior(seeds.named(label).generator(Stream.PRIOR), replicates.shape[1])
    return draws + ((estimate or 0) - events.estimate)
