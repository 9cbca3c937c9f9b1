"""The cells of a comparison's lines."""

from functools import partial
from itertools import groupby
from typing import Any

from duckboot.report.lines import NOT_CLEARED, Section, Standing
from duckboot.report.spans import NO_SPAN, aligned, between, divided, lift_of, reads_as_lifts
from duckboot.report.wording import chance, figure, label, percent, probability


def fill_in(section: Section, decimals: list[int | None]) -> None:
    """The lines come with their differences as spans, and `decimals` suits those."""
    lifts = [lift_of(line.row) for line in section.lines]
    section.relative = reads_as_lifts([line.row for line in section.lines])
    group_decimals: dict[str, int] = {}
    for line, each in zip(section.lines, decimals, strict=True):
        if each is not None:
            group_decimals[line.cells["group"]] = max(each, group_decimals.get(line.cells["group"], each))
    above = set()
    for line, lift, lift_decimals in zip(section.lines, lifts, aligned(lifts), strict=True):
        row, group = line.row, line.cells["group"]
        plain = partial(figure, decimals=group_decimals.get(group))
        span, show = line.span, partial(plain, sign="+")
        if section.relative and lift != NO_SPAN:
            span, show = lift, partial(percent, decimals=lift_decimals)
            line.span = lift
        elif section.relative and row.difference is not None:
            line.span, line.lacks_lift = divided(span, row.control_estimate), True
        if section.margin is not None and (section.relative or row.control_estimate):
            line.margin = section.margin * (1 if section.relative else abs(row.control_estimate))
        line.control, variant = (
            {"arm": label(row[side]), "units": f"{row[f'{side}_units']:,}", "estimate": plain(row[f"{side}_estimate"])}
            for side in ("control", "variant")
        )
        if (group, *line.control.values()) not in above:
            line.baseline = {"group": group, **line.control}
        above |= {(group, *line.control.values()), (group, *variant.values())}
        gap_p = gap_p_of(section, row)
        line.cells |= variant | {
            "difference": plain(row.difference, sign="+"),
            "change": show(span[0]),
            "interval": between(span, show),
            "p": probability(row.p_value if row.p_adjusted is None else row.p_adjusted),
            "chance": probability(row.prob_greater),
            "gap": "" if gap_p is None else probability(gap_p),
            "verdict": _verdict(section, row),
        }


def gap_p_of(section: Section, row: Any) -> float | None:
    """For the scale that is shown."""
    return row.lift_gap_p_value if section.relative else row.gap_p_value


def _verdict(section: Section, row: Any) -> str:
    """The column's inconclusive covers three cases that call for different actions."""
    if row.verdict != "inconclusive":
        return "cleared" if row.verdict == "non_inferior" else row.verdict
    if section.role == "guardrail":
        return NOT_CLEARED
    return "not compared" if row.difference_low is None and row.p_value is None else "inconclusive"


def pair_of(row: Any) -> str:
    return f"{label(row.variant)} vs {label(row.control)}"


def rank(section: Section) -> None:
    """Lists each group's arms first, from the likeliest to be best. Its lines then show only the pairs."""
    for group, own in groupby(section.lines, lambda line: line.cells["group"]):
        lines, arms, merits = list(own), dict[str, Standing](), dict[str, float]()
        for line in lines:
            row, variant = line.row, {key: line.cells.pop(key) for key in ("arm", "units", "estimate")}
            for cells, share, estimate in (
                (line.control, row.control_prob_best, row.control_estimate),
                (variant, row.prob_best, row.variant_estimate),
            ):
                if cells["arm"] not in arms or arms[cells["arm"]].chance is None:
                    arms[cells["arm"]] = Standing(share, cells | {"group": group, "best": chance(share)})
                    merits[cells["arm"]] = (-1 if section.goal == "lower" else 1) * (estimate or 0)
            line.baseline, line.cells["arm"] = None, pair_of(row)
        # Arms that never lead tie at a chance of 0.
        by_merit = [arms[arm] for arm in sorted(arms, key=merits.__getitem__, reverse=True)]
        lines[0].standings = sorted(by_merit, key=lambda each: (each.chance is None, -(each.chance or 0)))
