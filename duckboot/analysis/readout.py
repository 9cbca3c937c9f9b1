"""The step that sees every group: missing arms, the checks of validity, the correction and the verdicts."""

from duckboot.analysis import labels, validity
from duckboot.analysis.answers import first_columns
from duckboot.analysis.designs import scheme_for
from duckboot.analysis.job import Answer, Group, Job
from duckboot.analysis.verdicts import decide
from duckboot.inference.flags import noted
from duckboot.request.errors import DuckbootError, counted, listing
from duckboot.results.rows import Comparison


def read_out(job: Job, groups: dict[int, Group], arm_units: dict[str, int] | None) -> None:
    """Completes the rows in place. `arm_units` is each arm's size, where units recur among the groups."""
    spec = job.spec
    if not any(group.answers or group.units or group.unlabelled for group in groups.values()):
        cause = f"No rows meet where {spec.where!r}. Loosen the filter." if spec.where else "The source has no rows."
        raise DuckbootError(cause)
    if spec.verb == "compare":
        distinct = [groups[0]] if spec.heterogeneity else list(groups.values())
        names = labels.in_order({name for group in distinct for name in group.units})
        _complete(job, groups, names)
        units = arm_units or {name: sum(group.units.get(name, 0) for group in distinct) for name in names}
        disjoint = not (spec.heterogeneity or spec.time) and sum(units.values()) == sum(
            sum(group.units.values()) for group in distinct
        )
        validity.check(spec, list(groups.values()), {name: units[name] for name in names}, disjoint)
        answers = [answer for group in groups.values() for answer in group.answers]
        decide(job, answers)
        if unlabelled := sum(group.unlabelled for group in distinct):
            for answer in answers:
                answer.row.remark(f"Left out: {counted(unlabelled, 'row')} with a NULL {spec.variant!r}.")
        for answer in groups[0].answers if spec.heterogeneity else ():
            answer.row.flags.append("overall")
    rows = [answer.row for group in groups.values() for answer in group.answers]
    if job.failures and all("undefined" in row.flags for row in rows):
        error = job.failures[0]
        raise DuckbootError(f"The metric function raised {type(error).__name__}: {error}") from error


def _complete(job: Job, groups: dict[int, Group], names: list[str]) -> None:
    """Checks the labels, and gives a group that lacks an arm its rows all the same."""
    spec = job.spec
    labels.check(spec, names)
    if len(names) < 2:
        held = f"only {listing(names)}" if names else "only NULL"
        raise DuckbootError(f"variant column {spec.variant!r} holds {held}, and a comparison needs two arms.")
    control = labels.control_among(spec, names)
    if spec.against == "control" and control is None:
        problem = f"control {spec.control!r} is not in" if spec.control else "No arm reads 'control' in"
        raise DuckbootError(f"{problem} column {spec.variant!r}. Give one of its labels as control: {listing(names)}.")
    for group in groups.values():
        if control is not None and spec.against == "control":
            pairs = [(name, control) for name in names if name != control]
        else:
            pairs = [] if group.answers else [(names[-1], names[-2])]
        for variant, baseline in pairs:
            if variant not in group.units or baseline not in group.units:
                group.answers += [
                    _absent(job, group, place, variant, baseline) for place in range(len(job.plan.metrics))
                ]
        rank = {name: place for place, name in enumerate(group.units if spec.against == "previous" else names)}
        first = {answer.row.metric: place for place, answer in reversed(list(enumerate(group.answers)))}
        group.answers.sort(key=lambda each: (each.metric, first[each.row.metric], rank.get(each.row["variant"], 0)))


def _absent(job: Job, group: Group, position: int, variant: str, control: str) -> Answer[Comparison]:
    metric = job.plan.metrics[position]
    output = metric.outputs[0] if len(metric.outputs) == 1 else ""
    row = Comparison(**first_columns(job, metric, output, scheme_for(job, [])), variant=variant, control=control)
    row.variant_units, row.control_units = (group.units.get(name, 0) for name in (variant, control))
    row.flag(*noted("no_data", control if variant in group.units else variant))
    return Answer(row, position)
