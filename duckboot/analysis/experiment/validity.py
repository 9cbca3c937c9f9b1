"""The checks that need every group: the arms' sizes and the covariates' balance. A failure may cost a verdict."""

import math
from collections import defaultdict
from operator import itemgetter

from duckboot.analysis.design import labels
from duckboot.analysis.job import Answer, Balance, Group
from duckboot.inference import diagnostics
from duckboot.inference.diagnostics import UNLIKELY
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, listing
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison

_SUSPECT = 0.0027  # three standard errors: enough to flag a total, though not to take its verdict


def check(spec: Spec, groups: list[Group], units: dict[str, int], disjoint: bool) -> None:
    """`units` has each arm's size. The groups are `disjoint` if no unit is in two of them."""
    stated = spec.decision.split not in (None, "any")
    periods = not stated and all(group.periods for group in groups)
    randomised = spec.decision.split != "any" and not periods
    if any(group.rows for group in groups):
        for answer in (answer for group in groups for answer in group.answers if stated):
            answer.row.add(Note("split_not_checked"))
    elif randomised and not spec.sampling.time:
        _check_ratios(spec, groups, units, stated)
    if not periods:
        _check_totals(spec, groups, units, randomised)
    _check_covariates(groups, disjoint, randomised, UNLIKELY / _looks(spec))


def _looks(spec: Spec) -> int:
    """How often each check is made, which its threshold must allow for."""
    return spec.population.planned_days or 1


def _raise(row: Comparison, note: Note, invalid: bool) -> None:
    if invalid:
        row.invalidate(note)
    else:
        row.add(note)


def _shares(spec: Spec, units: dict[str, int]) -> dict[str, float]:
    if not isinstance(spec.decision.split, dict):
        return dict.fromkeys(units, 1.0)
    shares = {labels.matching(name, units) or name: share for name, share in spec.decision.split.items()}
    if missing := [name for name in units if name not in shares]:
        raise DuckbootError(f"[[split]] has no share for {listing(missing)}. Give one for every arm.")
    return shares


def _check_ratios(spec: Spec, groups: list[Group], units: dict[str, int], stated: bool) -> None:
    shares, buckets = _shares(spec, units), max(each.estimated_from for each in groups)
    if stated:
        plan, cure = "the planned split", "Find out why units are missing before trusting the result."
    else:
        plan, cure = (
            "an equal split",
            "Find out why or, if they are meant to differ, give [[split]]: the shares, or 'any'.",
        )
    unlikely = UNLIKELY / _looks(spec)
    scopes = [(" overall" if spec.population.by else "", units, groups, unlikely)]
    scopes += [
        (" in this group", group.units, [group], unlikely / len(groups)) for group in groups if spec.population.by
    ]
    for scope, sizes, affected, threshold in scopes:
        p = diagnostics.sample_ratio_p(sizes, shares, buckets)
        if p < threshold:
            listed = ", ".join(f"{name!r} {sizes.get(name, 0):,}" for name in list(shares)[:6])
            note = Note("sample_ratio", scope=scope, sizes=listed, plan=plan, p=max(p, 1e-300), reason=cure)
            for answer in (answer for group in affected for answer in group.answers):
                _raise(answer.row, note, stated)
            if sizes is units:
                return


def _check_totals(spec: Spec, groups: list[Group], units: dict[str, int], randomised: bool) -> None:
    """Arms that share their periods have only their rows to go by. Those may be events, which prove nothing."""
    shares, buckets = _shares(spec, units), max(each.estimated_from for each in groups)
    for group in groups:
        for row in (answer.row for answer in group.answers if answer.follows_size):
            if "dropped_strata" in row.flags:
                counts = [{row.variant: row.variant_units, row.control: row.control_units}]
            else:
                counts = [group.rows] if group.rows else [group.units, units]
            equal = {row.variant: 1.0, row.control: 1.0}
            p, sizes = min(
                ((diagnostics.sample_ratio_p(each, equal, buckets), each) for each in counts), key=itemgetter(0)
            )
            planned = not math.isclose(shares[row.variant], shares[row.control], rel_tol=0.01)
            p *= _looks(spec)
            if planned or p < _SUSPECT:
                noun = "rows" if group.rows else "units"
                note = Note("unequal_totals", variant=sizes[row.variant], control=sizes[row.control], noun=noun)
                _raise(row, note, randomised and (planned or (p < UNLIKELY and not group.rows)))


def _check_covariates(groups: list[Group], disjoint: bool, randomised: bool, unlikely: float) -> None:
    """Each covariate is tested in each group and, where the groups are independent, over them all."""
    checks: dict[tuple[str, str, str, str, bool], list[tuple[Answer[Comparison], Balance]]] = defaultdict(list)
    for answer in (answer for group in groups for answer in group.answers):
        for each in answer.balance:
            checks[answer.row.metric, answer.row.variant, answer.row.control, each.name, each.of_nulls].append(
                (answer, each)
            )
    # Metrics that use the same units make the same check.
    count = len({(key[1:], round(each.t, 6)) for key, found in checks.items() for _, each in found})
    for found in checks.values():
        segments = [each for _, each in found]
        overall = 1.0
        if disjoint and len(segments) > 1:
            t = sum(each.t for each in segments) / math.sqrt(len(segments))
            overall = float(diagnostics.two_sided_p(t, sum(each.degrees_of_freedom for each in segments)))
        for answer, each in found:
            p = min(float(diagnostics.two_sided_p(each.t, each.degrees_of_freedom)), overall)
            if p < unlikely / count:
                what = f"{each.name!r}{', in its share of NULLs,' * each.of_nulls}"
                _raise(answer.row, Note("covariate_imbalance", name=what, p=max(p, 1e-300)), randomised)
