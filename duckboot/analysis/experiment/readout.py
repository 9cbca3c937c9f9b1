"""The readout is the step that sees every group: it gives missing arms their rows, and checks the test's validity."""

import math
from collections import defaultdict
from operator import itemgetter

from duckboot.analysis.design import labels
from duckboot.analysis.design.designs import choose_scheme
from duckboot.analysis.job import Answer, Balance, Group, Job, answers_of, by_look
from duckboot.analysis.rows.answers import first_columns
from duckboot.ids.judging import AssignedId
from duckboot.inference import diagnostics
from duckboot.inference.diagnostics import UNLIKELY
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, quote_names
from duckboot.request.spec import Decision, Spec
from duckboot.results.rows import Comparison


def read_out(
    job: Job, groups: dict[int, Group], arm_units: dict[int, dict[str, int]], assigned: AssignedId | None
) -> None:
    """Complete and check the groups' rows in place, or raise an error if the request as a whole gave nothing.

    `arm_units` has each arm's size at each look, where units recur among the groups and so cannot be added up.
    `assigned` is the id by which the rows may have been dealt to the arms, if there is one.
    """
    spec = job.spec
    if not any(group.answers or group.units or group.unlabelled for group in groups.values()):
        if spec.population.where:
            raise DuckbootError(f"No rows meet [[where]] {spec.population.where!r}. Loosen the filter.")
        raise DuckbootError("The source has no rows.")
    if spec.verb == "compare":
        control = _find_control(spec, labels.sort_labels({name for group in groups.values() for name in group.units}))
        for look, look_groups in by_look(groups).items():
            _check_comparisons(job, look_groups, control, arm_units.get(look), assigned)
    if job.failures and all("undefined" in answer.row.flags for answer in answers_of(groups.values())):
        error = job.failures[0]
        raise DuckbootError(f"The metric function raised {type(error).__name__}: {error}") from error


def complete_merged_group(job: Job, group: Group) -> None:
    """Put in order a group's rows that came from several sources.

    Each pair of arms gets a row for every metric, even if that metric's source lacks one of the arms.
    """
    if job.spec.verb == "compare":
        held = {(answer.metric, answer.row.variant, answer.row.control) for answer in group.answers}
        pairs = dict.fromkeys((answer.row.variant, answer.row.control) for answer in group.answers)
        wanted = [(place, *pair) for place in job.plan.shown for pair in pairs]
        group.answers += [_empty_comparison(job, group, *key) for key in wanted if key not in held]
    group.answers.sort(key=lambda answer: answer.metric)


def _check_comparisons(
    job: Job, groups: dict[int, Group], control: str | None, units: dict[str, int] | None, assigned: AssignedId | None
) -> None:
    """Complete and check the comparisons of one look, which knows only the arms that had units by then.

    `units` has each arm's size, if that is not the sum over the groups.

    A look is one day's analysis in a sequential test, or the only one in any other.
    """
    spec = job.spec
    # With heterogeneity, group 0 is the overall row, and already holds the units of all the segments.
    distinct = [groups[0]] if spec.population.heterogeneity else list(groups.values())
    seen = {name for group in distinct for name in group.units}
    names = labels.sort_labels(seen if control is None else seen | {control})
    if len(names) < 2:
        return
    _add_missing_arms(job, groups, names)
    units = units or {name: sum(group.units.get(name, 0) for group in distinct) for name in names}
    sizes_add_up = sum(units.values()) == sum(sum(group.units.values()) for group in distinct)
    disjoint = sizes_add_up and not (spec.population.heterogeneity or spec.sampling.time)
    _check_validity(spec, list(groups.values()), {name: units.get(name, 0) for name in names}, disjoint, assigned)
    if unlabelled := sum(group.unlabelled for group in distinct):
        for answer in answers_of(groups.values()):
            answer.row.add(Note("null_in_rows", rows=unlabelled, column=spec.population.variant))
    if spec.population.heterogeneity:
        for answer in groups[0].answers:
            answer.row.add(Note("overall"))


def _find_control(spec: Spec, names: list[str]) -> str | None:
    """Return the label that every other arm is compared with, or None if `against` pairs the arms in another way.

    Raise an error if there are not two arms, or if a control is needed and none is among them.
    """
    labels.check_labels(spec, names)
    if len(names) < 2:
        held = f"only {quote_names(names)}" if names else "only NULL"
        raise DuckbootError(
            f"[[variant]] column {spec.population.variant!r} holds {held}, and a comparison needs two arms."
        )
    control = labels.find_control(spec.decision, names)
    if control is None and (spec.decision.against == "control" or spec.decision.control is not None):
        problem = (
            f"control {spec.decision.control!r} is not in" if spec.decision.control else "No arm reads 'control' in"
        )
        request = "Add one of its labels to" if spec.population.experiment else "Give one of its labels as"
        raise DuckbootError(
            f"{problem} column {spec.population.variant!r}. {request} [[control]]: {quote_names(names)}."
        )
    return control if spec.decision.against == "control" else None


def _add_missing_arms(job: Job, groups: dict[int, Group], names: list[str]) -> None:
    """Give each group empty rows for the comparisons whose arm it lacks, and sort its rows by metric and by pair.

    `names` has the labels of all the arms in any group. A missing arm then shows as a row with a note, and is not
    silently left out.
    """
    spec = job.spec
    for group in groups.values():
        if spec.decision.against != "previous":
            pairs = labels.variant_control_pairs(spec.decision, names)
        else:
            pairs = [] if group.answers else [(names[-1], names[-2])]
        for variant, baseline in pairs:
            if variant not in group.units or baseline not in group.units:
                group.answers += [_empty_comparison(job, group, place, variant, baseline) for place in job.plan.shown]
        _sort_comparisons(group.answers, pairs)


def _sort_comparisons(answers: list[Answer[Comparison]], pairs: list[tuple[str, str]]) -> None:
    """Sort a group's rows in place: by metric, then by output as each first occurs, and then in the `pairs`' order."""
    output_ranks = {name: rank for rank, name in enumerate(dict.fromkeys(answer.row.metric for answer in answers))}
    pair_ranks = {pair: rank for rank, pair in enumerate(pairs)}

    def sort_key(answer: Answer[Comparison]) -> tuple[int, int, int]:
        row = answer.row
        return answer.metric, output_ranks[row.metric], pair_ranks.get((row.variant, row.control), 0)

    answers.sort(key=sort_key)


def _empty_comparison(job: Job, group: Group, position: int, variant: str, control: str) -> Answer[Comparison]:
    """Return the row of a comparison that a group cannot make, with a note that names the arm that it lacks."""
    metric = job.plan.metrics[position]
    output = metric.outputs[0] if len(metric.outputs) == 1 else ""
    row = Comparison(
        **first_columns(job.spec.inference, metric, output, choose_scheme(job, [])), variant=variant, control=control
    )
    row.variant_units, row.control_units = (group.units.get(name, 0) for name in (variant, control))
    row.add(Note("no_data", arm=control if variant in group.units else variant))
    return Answer(row, position)


# These checks need every group: the arms' sizes, and the covariates' balance. A failure may cost a row its verdict.

_SUSPECT = 0.0027  # three standard errors: enough to flag a total, though not to take its verdict
_SAME_SHARE = 0.01  # planned shares that differ by less, as 0.333 and 0.334 do, are meant to be equal
_LEAST_P = 1e-300  # is shown in place of a p-value that has underflowed to zero
_ARMS_LISTED = 6  # the most arms whose sizes a note gives


def _check_validity(
    spec: Spec, groups: list[Group], units: dict[str, int], disjoint: bool, assigned: AssignedId | None
) -> None:
    """Flag the rows of one look that fail a check. Arms that were not randomised are spared the checks that assume so.

    `units` has each arm's size. The groups are `disjoint` if no unit is in two of them.
    """
    stated = spec.decision.has_planned_split
    periods = not stated and all(group.periods for group in groups)
    randomised = spec.decision.split != "any" and not periods
    if any(group.rows for group in groups):
        if stated:
            for answer in answers_of(groups):
                answer.row.add(Note("split_not_checked"))
    elif randomised and not (spec.sampling.time or spec.population.ramp):  # a ramp is checked phase by phase
        _check_ratios(spec, groups, units, assigned)
    if not periods:
        _check_totals(spec, groups, units, randomised, assigned)
    # The overall row comes first, and is checked just as it would be without the segments.
    for family in (groups[:1], groups[1:]) if spec.population.heterogeneity else (groups,):
        _check_covariates(family, disjoint, randomised, UNLIKELY / _looks(spec))


def _looks(spec: Spec) -> int:
    """Return how often each check is made, which its threshold must allow for."""
    return spec.population.planned_days or 1


def _flag(row: Comparison, note: Note, invalid: bool) -> None:
    """Give a row the note and, if the fault makes it `invalid`, take its verdict away."""
    if invalid:
        row.invalidate(note)
    else:
        row.add(note)


def _planned_shares(decision: Decision, units: dict[str, int]) -> dict[str, float]:
    """Return each arm's planned share, by its label: those of `split`, or equal ones. They need not add up to 1."""
    if not isinstance(decision.split, dict):
        return dict.fromkeys(units, 1.0)
    shares = labels.shares_by_label(decision.split, units)
    if missing := [name for name in units if name not in shares]:
        raise DuckbootError(f"[[split]] has no share for {quote_names(missing)}. Give one for every arm.")
    return shares


def _check_ratios(spec: Spec, groups: list[Group], units: dict[str, int], assigned: AssignedId | None) -> None:
    """Flag a sample-ratio mismatch: arms whose sizes are too far from the plan, overall or else within some groups.

    The rows lose their verdict only if the user stated the plan, since an equal split is otherwise just our guess.

    If an id was `assigned`, it is the numbers of its values that must match. Its rows are still tested, since only some
    of the values may have been sampled. But a treatment can change how many rows each has, so that takes no verdict.
    """
    shares, buckets = _planned_shares(spec.decision, units), max(group.estimated_from for group in groups)
    stated = spec.decision.has_planned_split
    if stated:
        plan = "the planned split"
        cure = "Find out why units are missing before trusting the result."
    else:
        plan = "an equal split"
        cure = "Find out why or, if they are meant to differ, give [[split]]: the shares, or 'any'."
    unlikely = UNLIKELY / _looks(spec)
    design_effect = assigned.design_effect if assigned else 1

    def flag_mismatch(scope: str, sizes: dict[str, int], p: float, among: list[Group], is_of_rows: bool) -> None:
        listed = ", ".join(f"{name!r} {sizes.get(name, 0):,}" for name in list(shares)[:_ARMS_LISTED])
        reason = cure
        if assigned and is_of_rows:
            reason = f"Those are not counts of {assigned.column!r}. Give that as [[unit]], to see if any are missing."
        note = Note("sample_ratio", scope=scope, sizes=listed, plan=plan, p=max(p, _LEAST_P), reason=reason)
        for answer in answers_of(among):
            _flag(answer.row, note, stated and not is_of_rows)

    # A mismatch overall says all that there is to say.
    if assigned and (p := diagnostics.sample_ratio_p(assigned.counts, shares)) < unlikely:
        flag_mismatch(f" in the sampled values of {assigned.column!r}", assigned.counts, p, groups, is_of_rows=False)
    elif (p := diagnostics.sample_ratio_p(units, shares, buckets, design_effect)) < unlikely:
        flag_mismatch(" overall" if spec.population.by else "", units, p, groups, is_of_rows=bool(assigned))
    elif spec.population.by:
        for group in groups:
            if (p := diagnostics.sample_ratio_p(group.units, shares, buckets, design_effect)) < unlikely / len(groups):
                flag_mismatch(" in this group", group.units, p, [group], is_of_rows=bool(assigned))


def _check_totals(
    spec: Spec, groups: list[Group], units: dict[str, int], randomised: bool, assigned: AssignedId | None
) -> None:
    """Flag the totals of arms that differ in size, since those differ even if the treatment does nothing.

    In a randomised test they lose their verdict if the sizes were planned to differ, or clearly do. Arms that share
    their periods have only their rows to go by. Those may be events, which prove nothing, so they only raise the flag.

    `units` has each arm's size over all the groups. If an id was `assigned`, the numbers of its values stand in.
    """
    shares = dict.fromkeys(units, 1.0) if spec.population.ramp else _planned_shares(spec.decision, units)
    buckets = max(group.estimated_from for group in groups)
    for group in groups:
        for row in (answer.row for answer in group.answers if answer.follows_size):
            noun = "rows" if group.rows else "units"
            if "dropped_strata" in row.flags:
                counts = [{row.variant: row.variant_units, row.control: row.control_units}]
            elif assigned:
                # A small arm may have none of its values in the sample.
                counts = [{arm: assigned.counts.get(arm, 0) for arm in (row.variant, row.control)}]
                noun = f"sampled values of {assigned.column!r}"
            else:
                counts = [group.rows] if group.rows else [group.units, units]
            equal = {row.variant: 1.0, row.control: 1.0}
            p, sizes = min(
                ((diagnostics.sample_ratio_p(sizes, equal, buckets), sizes) for sizes in counts), key=itemgetter(0)
            )
            planned_unequal = not math.isclose(shares[row.variant], shares[row.control], rel_tol=_SAME_SHARE)
            p *= _looks(spec)
            if planned_unequal or p < _SUSPECT:
                note = Note("unequal_totals", variant=sizes[row.variant], control=sizes[row.control], noun=noun)
                _flag(row, note, randomised and (planned_unequal or (p < UNLIKELY and not group.rows)))


def _check_covariates(groups: list[Group], disjoint: bool, randomised: bool, unlikely: float) -> None:
    """Flag the rows in which the arms differ in a covariate, which points to a faulty assignment or a late covariate.

    Each covariate is tested in each group and, where the groups are `disjoint`, over them all, by the sum of their t's
    over the root of their number (Stouffer's method). The chance `unlikely` is shared out among the distinct tests.
    """
    checks: dict[tuple[str, str, str, str, bool], list[tuple[Answer[Comparison], Balance]]] = defaultdict(list)
    for answer in answers_of(groups):
        row = answer.row
        for test in answer.balance:
            checks[row.metric, row.variant, row.control, test.name, test.of_nulls].append((answer, test))
    # Metrics that use the same units make the same test, so the metric is left out of the key.
    distinct = len({(key[1:], round(test.t, 6)) for key, by_group in checks.items() for _, test in by_group})
    for by_group in checks.values():
        tests = [test for _, test in by_group]
        overall_p = 1.0
        if disjoint and len(tests) > 1:
            t = sum(test.t for test in tests) / math.sqrt(len(tests))
            overall_p = float(diagnostics.two_sided_p(t, sum(test.degrees_of_freedom for test in tests)))
        for answer, test in by_group:
            p = min(float(diagnostics.two_sided_p(test.t, test.degrees_of_freedom)), overall_p)
            if p < unlikely / distinct:
                subject = f"{test.name!r}, in its share of NULLs," if test.of_nulls else repr(test.name)
                _flag(answer.row, Note("covariate_imbalance", name=subject, p=max(p, _LEAST_P)), randomised)
