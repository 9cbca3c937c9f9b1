"""Each variant's decision, its reason, and what the reader should do."""

from typing import Any

from duckboot.notes.flags import name_of
from duckboot.report.readout import Readout
from duckboot.report.sections import NOT_CLEARED, Line, Section, doubtful_flags, gap_p_value
from duckboot.report.wording import MISSING, Sentence, label, list_names, prose, with_relation
from duckboot.request.errors import counted

MOST_SEPARATE_DECISIONS = 3  # with more decisions than this, those that agree share a sentence
MOST_NAMED = 4  # subjects of a reason, and reasons in a sentence
# From the most pressing: each decision's tone, and its action.
DECISIONS = {
    "invalid": ("caution", "Do not act on the results for {}"),
    "reject": ("bad", "Do not ship {}"),
    "ship": ("good", "Ship {}"),
    "continue": ("clear", "Too early to call: keep testing {}"),
    "inconclusive": ("unclear", "No clear answer on {}"),
}


def bears_on_decision(readout: Readout, line: Line) -> bool:
    """Whether a decision rests on the line's comparison. Among all pairs, only those against the first arm do."""
    row = line.row
    return readout.is_current(row) and (not readout.ranks or row.control == readout.rows[0].control)


def harmed_segments(readout: Readout) -> set[int]:
    """The positions of the segments that are worse.

    A guardrail's verdicts are not corrected, so beside an overall row Bonferroni's rule keeps out the chance ones.
    """
    segments = [
        line
        for section in readout.sections
        for line in section.lines
        if readout.spec.population.by
        and bears_on_decision(readout, line)
        and not (line.is_total or line.is_exploratory)
    ]
    uncorrected = sum(line.row.p_adjusted is None for line in segments) if readout.spec.population.heterogeneity else 0
    level = readout.spec.inference.alpha / uncorrected if uncorrected else 1
    worse = (line for line in segments if line.row.verdict == "worse")
    return {line.position for line in worse if line.row.p_adjusted is not None or (line.row.p_value or 0) <= level}


def decisions(readout: Readout, in_doubt: bool) -> list[Sentence]:
    """`in_doubt` says that a check outside the result has failed."""
    spec = readout.spec
    bases: dict[tuple[str, str, str], list[Line]] = {}
    for section in readout.sections if spec.decision.goals else ():
        for line in (line for line in section.lines if line.row.decision and bears_on_decision(readout, line)):
            group = "" if spec.population.heterogeneity else readout.group(line.row)
            bases.setdefault((group, line.row.variant, line.row.control), []).append(line)
    by_decision: dict[str, list[list[Line]]] = {decision: [] for decision in DECISIONS}
    for lines in bases.values():
        lines.sort(key=lambda line: not line.is_total)  # beside an overall decision, the segments' do not count
        by_decision[lines[0].row.decision].append(lines)
    said, harmed = [], harmed_segments(readout) if bases else set()
    beaten = _outdone_arms(readout, [lines[0].row for lines in by_decision["ship"]])
    for own in by_decision.values():
        each = [_decision(readout, lines, harmed, in_doubt, beaten) for lines in own]
        is_shared = len(bases) > MOST_SEPARATE_DECISIONS and len(each) > 1
        said += [_shared_decision(readout, [lines[0].row for lines in own], each)] if is_shared else each
    return said


def _outdone_arms(readout: Readout, shipped: list[Any]) -> dict[tuple[str, str], str]:
    """Among all pairs, by group and arm, why an arm that could ship should give way to another that could."""
    winners = {(readout.group(row), row.variant) for row in shipped}
    primary = [section for section in readout.sections if readout.ranks and section.role == "primary"]
    found = {}
    for section in primary:
        for row in (line.row for line in readout.current(section) if line.row.verdict in ("better", "worse")):
            ahead, behind = (row.variant, row.control) if row.verdict == "better" else (row.control, row.variant)
            group = readout.group(row)
            if {(group, ahead), (group, behind)} <= winners:
                found[group, behind] = f"But “{label(ahead)}” is clearly better still on {section.metric}."
    return found


def _subject(readout: Readout, row: Any, spelling: str = "{}") -> str:
    group = "" if readout.spec.population.heterogeneity else readout.group(row)
    return " in ".join(filter(None, [spelling.format(label(row.variant)), group]))


def _decision(
    readout: Readout, lines: list[Line], harms: set[int], in_doubt: bool, beaten: dict[tuple[str, str], str]
) -> Sentence:
    row = lines[0].row
    (tone, action), reason = DECISIONS[row.decision], _with_titles(readout, row.decision_reason)
    subject = _subject(readout, row, "“{}”")  # an arm is often called by an everyday word, such as new
    action = action.format(subject)
    weighed = [line for line in lines if not line.is_exploratory]
    whole = [line for line in weighed if line.is_total or not readout.spec.population.heterogeneity]
    harmed = list(dict.fromkeys(line.cells["group"] for line in weighed if line.position in harms))
    flags = dict.fromkeys(flag for line in whole if line.is_clear for flag in doubtful_flags(line.row))
    if row.decision in ("ship", "reject") and flags:
        reason += f" But the evidence is in doubt: {', '.join(map(name_of, flags))}."
    if row.decision == "ship" and harmed:
        where = harmed[0] if len(harmed) == 1 else counted(len(harmed), "segment")
        tone, action = "caution", f"{subject} wins overall, but does harm in {where}"
    elif why := beaten.get((readout.group(row), row.variant)):
        tone, action, reason = "caution", f"{subject} wins, but another arm does better", f"{reason} {why}"
    elif row.decision == "ship" and (flags or in_doubt):
        tone, action = "caution", f"Settle the doubts before you ship {subject}"
    elif row.decision == "inconclusive" and any(line.cells["verdict"] == NOT_CLEARED for line in whole):
        tone, action = "caution", f"Hold {subject}: a guardrail is not cleared"
    return Sentence(f"Decision on {_subject(readout, row)}: {row.decision}.", reason, tone, action)


def _with_titles(readout: Readout, reason: str) -> str:
    """The reason names metrics as the columns do, and the report by their titles."""
    for name, title in readout.result.titles.items():
        reason = reason.replace(repr(name), repr(title))
    return prose(reason)


def _shared_decision(readout: Readout, rows: list[Any], each: list[Sentence]) -> Sentence:
    """One sentence for the rows, which have the same decision. `each` has their own sentences."""
    decision = rows[0].decision
    tone, action = DECISIONS[decision]
    arms = list(dict.fromkeys(label(row.variant) for row in rows))
    groups = {"" if readout.spec.population.heterogeneity else readout.group(row) for row in rows}
    where = counted(len(groups), "group") if len(groups) > 1 else groups.pop()
    if len(arms) == 1:
        names = [readout.group(row) for row in rows]
        plain, quoted = (f"{spelling.format(arms[0])} in {where}" for spelling in ("{}", "“{}”"))
    else:
        names = [_subject(readout, row) for row in rows]
        plain = quoted = counted(len(rows), "case" if where else "arm")
        if not where and len(arms) <= MOST_NAMED:
            plain = _join_names(arms, "and")
            quoted = _join_names([f"“{arm}”" for arm in arms], "and" if decision == "continue" else "or")
    reasons: dict[str, list[str]] = {}
    for name, sentence in sorted(zip(names, each, strict=True), key=lambda pair: pair[1].tone == tone):
        reasons.setdefault(sentence.detail, []).append(name)
    said = [
        f"For {list_names(own, 2 * MOST_NAMED if len(reasons) == 1 else MOST_NAMED)}: {why}"
        for why, own in reasons.items()
    ]
    if len(reasons) == 1 and not where and len(arms) <= MOST_NAMED:
        said = list(reasons)
    if len(said) > MOST_NAMED:
        said[MOST_NAMED:] = [f"The column decision_reason has {counted(len(said) - MOST_NAMED, 'more reason')}."]
    if any(sentence.tone != tone for sentence in each):
        tone, action = "caution", f"{action}, but read on first" if decision == "ship" else action
    return Sentence(f"Decision on {plain}: {decision}.", " ".join(said), tone, action.format(quoted))


def _join_names(names: list[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


# What an overall win can hide: a guardrail that is not cleared, and a segment that is harmed or unlike the rest.


MOST_OBJECTIONS = 4  # of each kind


def objections(readout: Readout) -> list[Sentence]:
    """Exploratory metrics raise none, since some would by chance."""
    if not readout.compares:
        return []
    weighed = [
        (section, [line for line in section.lines if bears_on_decision(readout, line) and not line.invalid])
        for section in readout.sections
        if section.role != "secondary"
    ]
    gaps = sum(gap_p_value(section, line.row) is not None for section, lines in weighed for line in lines)
    unlikely = readout.spec.inference.alpha / max(gaps, 1)  # Bonferroni's, since the gaps' p-values are not corrected
    harmed = harmed_segments(readout)
    kinds = {
        "Harmed": [_harm_objection(readout, *each, harmed) for each in weighed],
        "Failed": [_failure_objection(readout, *each) for each in weighed],
        "Not cleared": [_uncleared_objection(readout, *each) for each in weighed],
        "Uneven": [_gap_objection(readout, *each, unlikely) for each in weighed],
    }
    said = []
    for kind, each in kinds.items():
        found = [(section.metric, sentence) for (section, _), sentence in zip(weighed, each, strict=True) if sentence]
        said += [sentence for _, sentence in found[:MOST_OBJECTIONS]]
        if rest := found[MOST_OBJECTIONS:]:
            said.append(Sentence(f"{kind} too: {list_names([metric for metric, _ in rest], 8)}.", tone=rest[0][1].tone))
    return said


def _harm_objection(readout: Readout, section: Section, lines: list[Line], positions: set[int]) -> Sentence | None:
    harmed = [line for line in lines if line.position in positions]
    if not harmed:
        return None
    harmed.sort(key=lambda line: line.row.p_value or 0)
    names = [readout.name(line.row, dated=False) for line in harmed]
    if harmed[1:]:
        detail = list_names([f"{name}: {line.cells['change']}" for name, line in zip(names, harmed, strict=True)], 8)
        return Sentence(f"Harmed: {section.metric} is worse in {len(harmed):,} segments.", f"{detail}.", "bad")
    return Sentence(f"Harmed: {section.metric} is worse in {names[0]}.", _describe_change(readout, harmed[0]), "bad")


def _failure_objection(readout: Readout, section: Section, lines: list[Line]) -> Sentence | None:
    """A guardrail that is worse, with the margin that a decision's reason lacks. A segment counts as harmed."""
    whole = [line for line in lines if line.is_total or not readout.spec.population.by]
    worse = [line for line in whole if line.row.verdict == "worse"]
    if section.role != "guardrail" or not worse:
        return None
    scope = f" ({list_names([readout.arm(line.row) for line in worse])})" if whole[1:] else ""
    how = "is" if all(map(_is_past_margin, worse)) else "may be"
    claim = f"Failed: {section.metric}{scope} is worse, and {how} past its margin of {section.tolerance}."
    return Sentence(claim, "" if worse[1:] else _describe_change(readout, worse[0]), "bad")


def _is_past_margin(line: Line) -> bool:
    """Whether its whole interval is."""
    return all(line.margin and end is not None and end / line.margin > 1 for end in line.span)


def _uncleared_objection(readout: Readout, section: Section, lines: list[Line]) -> Sentence | None:
    """A segment is seldom large enough to clear a margin, and no decision waits for it."""
    lines = [line for line in lines if line.is_total or not readout.spec.population.heterogeneity]
    open_lines = [line for line in lines if line.cells["verdict"] == NOT_CLEARED]
    if not open_lines:
        return None
    names = [readout.name(line.row, dated=False) for line in open_lines]
    scope = f" ({list_names(names)})" if lines[1:] else ""
    yet = " yet" * (open_lines[0].row.decision == "continue")
    claim = f"Not cleared{yet}: {section.metric}{scope} may be past its margin of {section.tolerance}."
    return Sentence(claim, "" if open_lines[1:] else _describe_change(readout, open_lines[0]))


def _gap_objection(readout: Readout, section: Section, lines: list[Line], unlikely: float) -> Sentence | None:
    """One odd segment can give the others a gap too, so the clearest leads."""
    gaps = [(p, line) for line in lines if (p := gap_p_value(section, line.row)) is not None and p < unlikely]
    if not gaps:
        return None
    line = min(gaps, key=lambda each: (each[0], -_gap_size(section, each[1])))[1]
    row, shown = line.row, line.cells["gap"]
    overall = next((each for each in lines if each.is_total and each.row.variant == row.variant), None)
    against = f", against {overall.cells['change']} overall" if overall else ""
    others = [readout.name(each.row) for _, each in gaps if each is not line]
    more = f" There is also a gap in {list_names(others)}." if others else ""
    return Sentence(
        f"Uneven: the change in {section.metric} in {readout.name(row)} is unlike that in the other segments.",
        f"It is {line.cells['change']}{against} (gap p {with_relation(shown)}).{more}",
    )


def _gap_size(section: Section, line: Line) -> float:
    """Small p-values tie, at the least that the resamples can show."""
    return abs((line.row.lift_gap if section.relative else line.row.gap) or 0)


def _describe_change(readout: Readout, line: Line) -> str:
    if line.cells["interval"] == MISSING:
        return "The data supports no interval."
    return f"The change is {line.cells['change']}, and its {readout.interval} is {line.cells['interval']}."
