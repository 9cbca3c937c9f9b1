"""With `against='all'`: how often each arm leads all the others."""

from collections.abc import Sequence

import numpy as np

from duckboot.analysis.job import Answer, Job
from duckboot.inference.multiplicity import leading_shares
from duckboot.metrics.plan import by_metric
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats

Pair = tuple[Answer[Comparison], Floats]  # a row, with its variant's and its control's joint replicates


def add_prob_best(job: Job, group: int, pairs: Sequence[Pair]) -> None:
    """For the rows of one group that have an interval."""
    outputs: dict[str, list[Pair]] = {}
    for pair in pairs:
        outputs.setdefault(pair[0].row.metric, []).append(pair)
    for name, own in outputs.items():
        goal = by_metric(job.spec.decision.goals, name, job.plan.metrics[own[0][0].metric].name)
        _add(job.seeds((group,)), _among_all(own), -1 if goal == "lower" else 1)


def _among_all(pairs: list[Pair]) -> list[Pair]:
    """Leaves out arms, those with the fewest comparisons first, until each has met every other."""
    while True:
        arms, counts = np.unique([(each.row.variant, each.row.control) for each, _ in pairs], return_counts=True)
        if not pairs or counts.min() == len(arms) - 1:
            return pairs
        pairs = [pair for pair in pairs if arms[counts.argmin()] not in (pair[0].row.variant, pair[0].row.control)]


def _add(seeds: Seeds, pairs: list[Pair], sign: int) -> None:
    """An arm's score is its total lead over the others, since covariates adjust each pair on its own."""
    scores: dict[str, Floats | float] = {}
    size = 0.0
    for answer, replicates in pairs:
        row = answer.row
        variant, control = (_draws(seeds, answer, replicates, side) for side in range(2))
        lead = sign * (variant - control)
        scores[row.variant] = scores.get(row.variant, 0) + lead
        scores[row.control] = scores.get(row.control, 0) - lead
        size = max(size, abs(row.variant_estimate or 0), abs(row.control_estimate or 0))
    if not scores:
        return
    shares = dict(zip(scores, leading_shares(np.array(list(scores.values())), size).tolist(), strict=True))
    for answer, _ in pairs:
        answer.row.prob_best, answer.row.control_prob_best = shares[answer.row.variant], shares[answer.row.control]


def _draws(seeds: Seeds, answer: Answer[Comparison], replicates: Floats, side: int) -> Floats:
    """No resample shows an event that the sample lacks, so an arm with few is drawn from Jeffreys' posterior."""
    row, events = answer.row, answer.rare[side]
    if events is None:
        return replicates[side]
    label, estimate = (row.control, row.control_estimate) if side else (row.variant, row.variant_estimate)
    draws = events.posterior(seeds.named(label).generator(Stream.PRIOR), replicates.shape[1])
    return draws + ((estimate or 0) - events.estimate)
