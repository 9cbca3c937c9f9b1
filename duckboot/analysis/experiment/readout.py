"""The readout is the step that sees every group: it gives missing arms their rows, and checks the test's validity."""

from duckboot.analysis.design import labels
from duckboot.analysis.design.designs import scheme_for
from duckboot.analysis.experiment import validity
from duckboot.analysis.job import Answer, Group, Job, by_look
from duckboot.analysis.rows.answers import first_columns
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, listing
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison


def read_out(job: Job, groups: dict[int, Group], arm_units: dict[int, dict[str, int]]) -> None:
    """Complete and check the groups' rows in place, or raise an error if the request as a whole gave nothing.

    `arm_units` has each arm's size at each look, where units recur among the groups and so cannot be added up.
    """
    spec = job.spec
    if not any(group.answers or group.units or group.unlabelled for group in groups.values()):
        cause = (
            f"No rows meet [[where]] {spec.population.where!r}. Loosen the filter."
            if spec.population.where
            else "The source has no rows."
        )
        raise DuckbootError(cause)
    if spec.verb == "compare":
        control = _find_control(spec, labels.in_order({name for group in groups.values() for name in group.units}))
        for look, look_groups in by_look(groups).items():
            _check_comparisons(job, look_groups, control, arm_units.get(look))
    rows = [answer.row for group in groups.values() for answer in group.answers]
    if job.failures and all("undefined" in row.flags for row in rows):
        error = job.failures[0]
        raise DuckbootError(f"The metric function raised {type(error).__name__}: {error}") from error


def with_every_metric(job: Job, group: Group) -> None:
    """Put in order a group's rows that came from several sources.

    Each pair of arms gets a row for every metric, even if that metric's source lacks one of the arms.
    """
    if job.spec.verb == "compare":
        held = {(answer.metric, answer.row.variant, answer.row.control) for answer in group.answers}
        pairs = dict.fromkeys((answer.row.variant, answer.row.control) for answer in group.answers)
        wanted = [(place, *pair) for place in job.plan.shown for pair in pairs]
        group.answers += [_empty_comparison(job, group, *key) for key in wanted if key not in held]
    group.answers.sort(key=lambda answer: answer.metric)


def _check_comparisons(job: Job, groups: dict[int, Group], control: str | None, units: dict[str, int] | None) -> None:
    """Complete and check the comparisons of one look, which knows only the arms that had units by then.

    `units` has each arm's size, if that is not the sum over the groups.
    """
    spec = job.spec
    # With heterogeneity, group 0 is the overall row, and already holds the units of all the segments.
    distinct = [groups[0]] if spec.population.heterogeneity else list(groups.values())
    seen = {name for group in distinct for name in group.units}
    names = labels.in_order(seen if control is None else seen | {control})
    if len(names) < 2:
        return
    _add_missing_arms(job, groups, names)
    units = units or {name: sum(group.units.get(name, 0) for group in distinct) for name in names}
    sizes_add_up = sum(units.values()) == sum(sum(group.units.values()) for group in distinct)
    disjoint = sizes_add_up and not (spec.population.heterogeneity or spec.sampling.time)
    validity.check(spec, list(groups.values()), {name: units.get(name, 0) for name in names}, disjoint)
    if unlabelled := sum(group.unlabelled for group in distinct):
        for answer in (answer for group in groups.values() for answer in group.answers):
            answer.row.add(Note("null_in_rows", rows=unlabelled, column=spec.population.variant))
    if spec.population.heterogeneity:
        for answer in groups[0].answers:
            answer.row.add(Note("overall"))


def _find_control(spec: Spec, names: list[str]) -> str | None:
    """Return the label that every other arm is compared with, or None if `against` pairs the arms in another way.

    Raise an error if there are not two arms, or if a control is needed and none is among them.
    """
    labels.check(spec, names)
    if len(names) < 2:
        held = f"only {listing(names)}" if names else "only NULL"
        raise DuckbootError(
            f"[[variant]] column {spec.population.variant!r} holds {held}, and a comparison needs two arms."
        )
    control = labels.control_among(spec, names)
    if control is None and (spec.decision.against == "control" or spec.decision.control is not None):
        problem = (
            f"control {spec.decision.control!r} is not in" if spec.decision.control else "No arm reads 'control' in"
        )
        raise DuckbootError(
            f"{problem} column {spec.population.variant!r}. Give one of its labels as [[control]]: {listing(names)}."
        )
    return control if spec.decision.against == "control" else None


def _add_missing_arms(job: Job, groups: dict[int, Group], names: list[str]) -> None:
    """Give each group empty rows for the comparisons whose arm it lacks, and sort its rows by metric and by pair."""
    spec = job.spec
    for group in groups.values():
        if spec.decision.against != "previous":
            pairs = labels.pairs(spec, names)
        else:
            pairs = [] if group.answers else [(names[-1], names[-2])]
        for variant, baseline in pairs:
            if variant not in group.units or baseline not in group.units:
                group.answers += [_empty_comparison(job, group, place, variant, baseline) for place in job.plan.shown]
        rank = {pair: place for place, pair in enumerate(pairs)}
        first = {answer.row.metric: place for place, answer in reversed(list(enumerate(group.answers)))}
        group.answers.sort(
            key=lambda answer: (
                answer.metric,
                first[answer.row.metric],
                rank.get((answer.row.variant, answer.row.control), 0),
            )
        )


def _empty_comparison(job: Job, group: Group, position: int, variant: str, control: str) -> Answer[Comparison]:
    """Return the row of a comparison that a group cannot make, with a note that names the arm that it lacks."""
    metric = job.plan.metrics[position]
    output = metric.outputs[0] if len(metric.outputs) == 1 else ""
    row = Comparison(
        **first_columns(job.spec.inference, metric, output, scheme_for(job, [])), variant=variant, control=control
    )
    row.variant_units, row.control_units = (group.units.get(name, 0) for name in (variant, control))
    row.add(Note("no_data", arm=control if variant in group.units else variant))
    return Answer(row, position)
