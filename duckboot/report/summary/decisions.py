"""Each variant's decision, its reason, and what the reader should do."""

from typing import Any

from duckboot.notes.flags import name_of
from duckboot.report.lines import NOT_CLEARED, Line, doubts_on
from duckboot.report.readout import Readout
from duckboot.report.summary.sentence import Sentence
from duckboot.report.wording import label, named, prose
from duckboot.request.errors import counted

SPELT_OUT = 3  # with more decisions than this, those that agree share a sentence
NAMED = 4  # subjects of a reason, and reasons in a sentence
# From the most pressing: each decision's tone, and its action.
DECISIONS = {
    "invalid": ("caution", "Do not act on the results for {}"),
    "reject": ("bad", "Do not ship {}"),
    "ship": ("good", "Ship {}"),
    "continue": ("clear", "Too early to call: keep testing {}"),
    "inconclusive": ("unclear", "No clear answer on {}"),
}


def deciding(readout: Readout, line: Line) -> bool:
    """Whether a decision rests on the line's comparison. Among all pairs, only those against the first arm do."""
    row = line.row
    return readout.is_current(row) and (not readout.ranks or row.control == readout.rows[0].control)


def harms(readout: Readout) -> set[int]:
    """The positions of the segments that are worse.

    A guardrail's verdicts are not corrected, so beside an overall row Bonferroni's rule keeps out the chance ones.
    """
    segments = [
        line
        for section in readout.sections
        for line in section.lines
        if readout.spec.population.by and deciding(readout, line) and not (line.is_total or line.is_exploratory)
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
        for line in (line for line in section.lines if line.row.decision and deciding(readout, line)):
            group = "" if spec.population.heterogeneity else readout.group(line.row)
            bases.setdefault((group, line.row.variant, line.row.control), []).append(line)
    by_decision: dict[str, list[list[Line]]] = {decision: [] for decision in DECISIONS}
    for lines in bases.values():
        lines.sort(key=lambda line: not line.is_total)  # beside an overall decision, the segments' do not count
        by_decision[lines[0].row.decision].append(lines)
    said, harmed = [], harms(readout) if bases else set()
    beaten = _beaten(readout, [lines[0].row for lines in by_decision["ship"]])
    for own in by_decision.values():
        each = [_decision(readout, lines, harmed, in_doubt, beaten) for lines in own]
        is_shared = len(bases) > SPELT_OUT and len(each) > 1
        said += [_together(readout, [lines[0].row for lines in own], each)] if is_shared else each
    return said


def _beaten(readout: Readout, shipped: list[Any]) -> dict[tuple[str, str], str]:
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
    (tone, action), reason = DECISIONS[row.decision], _titled(readout, row.decision_reason)
    subject = _subject(readout, row, "“{}”")  # an arm is often called by an everyday word, such as new
    action = action.format(subject)
    weighed = [line for line in lines if not line.is_exploratory]
    whole = [line for line in weighed if line.is_total or not readout.spec.population.heterogeneity]
    harmed = list(dict.fromkeys(line.cells["group"] for line in weighed if line.position in harms))
    flags = dict.fromkeys(flag for line in whole if line.is_clear for flag in doubts_on(line.row))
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


def _titled(readout: Readout, reason: str) -> str:
    """The reason names metrics as the columns do, and the report by their titles."""
    for name, title in readout.result.titles.items():
        reason = reason.replace(repr(name), repr(title))
    return prose(reason)


def _together(readout: Readout, rows: list[Any], each: list[Sentence]) -> Sentence:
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
        if not where and len(arms) <= NAMED:
            plain = _joined(arms, "and")
            quoted = _joined([f"“{arm}”" for arm in arms], "and" if decision == "continue" else "or")
    reasons: dict[str, list[str]] = {}
    for name, sentence in sorted(zip(names, each, strict=True), key=lambda pair: pair[1].tone == tone):
        reasons.setdefault(sentence.detail, []).append(name)
    said = [f"For {named(own, 2 * NAMED if len(reasons) == 1 else NAMED)}: {why}" for why, own in reasons.items()]
    if len(reasons) == 1 and not where and len(arms) <= NAMED:
        said = list(reasons)
    if len(said) > NAMED:
        said[NAMED:] = [f"The column decision_reason has {counted(len(said) - NAMED, 'more reason')}."]
    if any(sentence.tone != tone for sentence in each):
        tone, action = "caution", f"{action}, but read on first" if decision == "ship" else action
    return Sentence(f"Decision on {plain}: {decision}.", " ".join(said), tone, action.format(quoted))


def _joined(names: list[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"
