"""What a result's rows take from joint resamples: their ranks for a band or for max_t, and `prob_best`."""

from collections.abc import Iterator
from dataclasses import replace

from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.job import Group, Job
from duckboot.analysis.rows.leaders import add_prob_best
from duckboot.inference.multiplicity import tail_ranks
from duckboot.request.spec import Spec
from duckboot.resampling.seeds import Stream


def are_ranked(spec: Spec) -> bool:
    return spec.inference.simultaneous or spec.decision.correction == "max_t"


def needs_joint(spec: Spec) -> bool:
    return are_ranked(spec) or spec.decision.against == "all"


def drawn_together(job: Job, groups: dict[int, Group]) -> Iterator[dict[int, Group]]:
    """Each set of rows that share resamples. A costly metric has fewer, and only max_t must hold the others to them."""
    apart = job.spec.decision.correction != "max_t"
    sets = [each.name if each.costly and apart else None for each in job.plan.metrics]
    for name in dict.fromkeys(sets):
        own = {
            number: replace(group, answers=[each for each in group.answers if sets[each.metric] == name])
            for number, group in groups.items()
        }
        if any(each.resampled for group in own.values() for each in group.answers):
            yield own


def draw_together(joint: JointResamples, group: int) -> None:
    """Completes one group's answers in place."""
    job, answers = joint.job, joint.groups[group].answers
    drawn = [(answer, row.replicates) for answer, row in zip(answers, joint.of_group(group), strict=True) if row]
    if are_ranked(job.spec):
        for place, (answer, replicates) in enumerate(drawn):
            rng = job.seeds((group,)).named(answer.row.metric).numbered(place).generator(Stream.TIES)
            values = replicates[0] - replicates[1] if job.spec.population.variant else replicates[0]
            answer.depths = tail_ranks(values, job.spec.inference.alternative, rng)
    if job.spec.decision.against == "all":
        add_prob_best(job, group, [pair for pair in drawn if pair[0].row.p_value is not None])
