"""Joint resamples show what no single row can: its ranks for a band or for max_t, and its chance of being best."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.job import Answer, Group, Job
from duckboot.inference.multiplicity import leading_shares, tail_ranks
from duckboot.metrics.plan import option_for_metric
from duckboot.request.spec import Spec
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats

DrawnPair = tuple[Answer[Comparison], Floats]  # a row, with its joint replicates as [variant or control, resample]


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
        if any(answer.resampled for group in subset.values() for answer in group.answers):
            yield subset


def draw_together(joint: JointResamples, group: int) -> None:
    """Draw one group's rows jointly, and give them their ranks and their `prob_best`, where those are asked for.

    Jointly means that one resample gives a unit the same weight in every row. The ranks say how extreme each resample
    is in a row, and serve simultaneous intervals and the max_t correction.
    """
    job, answers = joint.job, joint.groups[group].answers
    drawn = [
        (answer, row.replicates) for answer, row in zip(answers, joint.group_replicates(group), strict=True) if row
    ]
    if are_ranked(job.spec):
        for position, (answer, replicates) in enumerate(drawn):
            tie_breaker = job.seeds((group,)).named(answer.row.metric).numbered(position).generator(Stream.TIES)
            values = replicates[0] - replicates[1] if job.spec.population.variant else replicates[0]
            answer.tail_ranks = tail_ranks(values, job.spec.inference.alternative, tie_breaker)
    if job.spec.decision.against == "all":
        _add_prob_best(job, group, [(answer, values) for answer, values in drawn if answer.row.p_value is not None])


def _add_prob_best(job: Job, group: int, pairs: Sequence[DrawnPair]) -> None:
    """Give one group's comparisons each arm's chance of being the best, metric by metric, in the goal's direction."""
    by_output: dict[str, list[DrawnPair]] = {}
    for answer, replicates in pairs:
        by_output.setdefault(answer.row.metric, []).append((answer, replicates))
    for name, output_pairs in by_output.items():
        first_answer, _ = output_pairs[0]
        goal = option_for_metric(job.spec.decision.goals, name, job.plan.metrics[first_answer.metric].name)
        _set_leading_shares(job.seeds((group,)), _fully_compared(output_pairs), -1 if goal == "lower" else 1)


def _fully_compared(pairs: list[DrawnPair]) -> list[DrawnPair]:
    """Return the pairs among arms that have all met each other, by dropping the arms with the fewest comparisons.

    An arm's `prob_best` comes from its total lead over the others, which is fair only if every arm has the same
    opponents.
    """
    while True:
        labels = [(answer.row.variant, answer.row.control) for answer, _ in pairs]
        arms, comparisons = np.unique(labels, return_counts=True)
        if not pairs or comparisons.min() == len(arms) - 1:
            return pairs
        dropped = arms[comparisons.argmin()]
        pairs = [pair for pair, pair_labels in zip(pairs, labels, strict=True) if dropped not in pair_labels]


def _set_leading_shares(seeds: Seeds, pairs: list[DrawnPair], sign: int) -> None:
    """Set `prob_best` to the share of resamples in which each arm leads. `sign` is −1 if lower is better.

    An arm's score is its total lead over the others, and not its value, since covariates adjust each pair on its own.
    """
    scores: dict[str, Floats | float] = {}
    magnitude = 0.0  # of the estimates, which tells a lead from a rounding error
    for answer, replicates in pairs:
        row = answer.row
        variant, control = (_arm_draws(seeds, answer, replicates, side) for side in range(2))
        lead = sign * (variant - control)
        scores[row.variant] = scores.get(row.variant, 0) + lead
        scores[row.control] = scores.get(row.control, 0) - lead
        magnitude = max(magnitude, abs(row.variant_estimate or 0), abs(row.control_estimate or 0))
    if not scores:
        return
    shares = dict(zip(scores, leading_shares(np.array(list(scores.values())), magnitude).tolist(), strict=True))
    for answer, _ in pairs:
        answer.row.prob_best, answer.row.control_prob_best = shares[answer.row.variant], shares[answer.row.control]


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
