"""These sentences give each variant's decision with its reason, and the objections that an overall win can hide.

An objection is a guardrail that failed or is not cleared, or a segment that is harmed or unlike the rest.
"""

from typing import Any

from duckboot.notes import Note
from duckboot.notes.flags import name_of
from duckboot.report.readout import Readout
from duckboot.report.sections import Line, Section, doubtful_flags
from duckboot.report.wording import Sentence, label, list_names, prose, with_relation
from duckboot.request.errors import count_noun
from duckboot.request.times import calendar_time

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
RUNNER_UP = ("clear", "Also ahead of the control: {}")


def bears_on_decision(readout: Readout, line: Line) -> bool:
    """Return whether the line is one that the decision on its variant can rest on.

    In a sequential test it must be from the last look. Where all pairs of arms are compared, it must be a comparison
    with the first arm.
    """
    row = line.row
    return readout.is_current(row) and (not readout.ranks or row.control == readout.rows[0].control)


def harmed_segments(readout: Readout) -> set[int]:
    """Return the positions of the result's rows in which a segment is worse, which an overall win can hide."""
    if not readout.is_grouped:
        return set()
    lines = (line for section in readout.sections for line in section.lines if bears_on_decision(readout, line))
    return {
        line.position for line in lines if line.row.verdict == "worse" and not (line.is_total or line.is_exploratory)
    }


def decisions(readout: Readout, in_doubt: bool) -> list[Sentence]:
    """Return a sentence for each variant's decision, such as ship or reject, from the most urgent.

    If there are more than MOST_SEPARATE_DECISIONS, variants with the same decision get one sentence together.
    `in_doubt` says that a check outside the result has failed. Without goals there are no decisions.
    """
    decided = decide_each(readout, in_doubt)
    sentences = []
    for decision in DECISIONS:
        for is_runner_up in (False, True):
            cases = [(row, sentence) for row, sentence in decided if row.decision == decision]
            cases = [case for case in cases if (decision == "ship" and case[1].tone == "clear") == is_runner_up]
            rows, separate = [row for row, _ in cases], [sentence for _, sentence in cases]
            if len(decided) > MOST_SEPARATE_DECISIONS and len(cases) > 1:
                sentences.append(_shared_decision(readout, rows, separate, is_runner_up))
            else:
                sentences += separate
    return sentences


def decide_each(readout: Readout, in_doubt: bool) -> list[tuple[Any, Sentence]]:
    """Return each of the result's decisions, as a row that holds it and a sentence that states it."""
    if not readout.has_goals:
        return []
    evidence: dict[tuple[str, str, str], list[Line]] = {}
    for section in readout.sections:
        for line in section.lines:
            if line.row.decision and bears_on_decision(readout, line):
                key = (_decided_group(readout, line.row), line.row.variant, line.row.control)
                evidence.setdefault(key, []).append(line)
    for lines in evidence.values():
        lines.sort(key=lambda line: not line.is_total)  # an overall row goes first, so its decision is the one used
    harmed = harmed_segments(readout)
    return [(lines[0].row, _decision(readout, lines, harmed, in_doubt)) for lines in evidence.values()]


def _decided_group(readout: Readout, row: Any) -> str:
    """Return the group that the row's decision is about, or "" if one decision covers all the segments."""
    return "" if readout.tests_segments else readout.segment(row)


def _subject(readout: Readout, row: Any, spelling: str = "{}") -> str:
    """Return what a decision is about, as in "B in France". `spelling` is a format for the arm's name."""
    group = _decided_group(readout, row)
    return " in ".join(filter(None, [spelling.format(label(row.variant)), group]))


def _decision(readout: Readout, lines: list[Line], harmed_positions: set[int], in_doubt: bool) -> Sentence:
    """Return the sentence for one variant's decision, from the lines that it rests on, of which the first states it.

    Its action, such as "Ship B", becomes a caution if a win harms a segment (the rows at `harmed_positions`), or is in
    doubt from flags or a failed check (`in_doubt`). So does an inconclusive decision in which a guardrail may be past
    its margin. A win whose reason names a better arm is told as a runner-up's.
    """
    row = lines[0].row
    (tone, action), reason = DECISIONS[row.decision], _reason(readout, row)
    subject = _subject(readout, row, "“{}”")  # an arm is often called by an everyday word, such as new
    action = action.format(subject)
    weighed = [line for line in lines if not line.is_exploratory]
    deciding = [line for line in weighed if line.is_total or not readout.tests_segments]
    harmed = list(dict.fromkeys(readout.segment(line.row) for line in weighed if line.position in harmed_positions))
    # A metric that could not be tested might have spoken against the variant, so its flags count too.
    telling = (line for line in deciding if line.is_clear or (line.is_untested and row.decision == "ship"))
    flags = dict.fromkeys(flag for line in telling for flag in doubtful_flags(line.row))
    if row.decision in ("ship", "reject") and flags:
        reason += f" But the evidence is in doubt: {', '.join(map(name_of, flags))}."
    if row.decision == "ship" and harmed:
        where = harmed[0] if len(harmed) == 1 else count_noun(len(harmed), "segment")
        tone, action = "caution", f"{subject} wins overall, but does harm in {where}"
    elif any(note.code == "runner_up" for note in row.reason_notes):
        tone, action = RUNNER_UP[0], RUNNER_UP[1].format(subject)
    elif row.decision == "ship" and (flags or in_doubt):
        tone, action = "caution", f"Settle the doubts before you ship {subject}"
    elif row.decision == "inconclusive" and any(line.is_uncleared for line in deciding):
        tone, action = "caution", f"Hold {subject}: a guardrail is not cleared"
    timing = " ".join(filter(None, [_progress(readout, row, may_stop=tone != "caution"), _since(readout, deciding)]))
    return Sentence(f"Decision on {_subject(readout, row)}: {row.decision}.", reason, tone, action, timing)


def _progress(readout: Readout, row: Any, may_stop: bool) -> str:
    """Return how far a test has come and, with `may_stop`, whether the row's decision lets a sequential one end."""
    planned = readout.spec.population.planned_days
    lines = (line for section in readout.weighed for line in section.lines if bears_on_decision(readout, line))
    sentences = []
    if readout.is_past_end:
        sentences.append(f"The test ended on {calendar_time((readout.spec.population.end or 0) - 1).date()}.")
    if readout.is_past_plan:
        is_stale = any("stale_source" in line.row.flags for line in lines)
        final = "" if is_stale or row.decision == "invalid" else ", so this is final"  # mended logs may change those
        sentences.append(f"The plan's {count_noun(planned, 'day')} ended on {readout.last_look}{final}.")
    elif planned and readout.is_past_end:
        if row.decision == "inconclusive":
            sentences.append(
                f"A verdict may still come by day {planned:,}, since the plan's later looks are less strict."
            )
    elif planned:
        sentences.append(f"Day {readout.day:,} of {planned:,}.")
        if may_stop and row.decision in ("ship", "reject"):
            others_go_on = any(line.row.decision == "continue" for line in lines)
            what = f" testing {_subject(readout, row, '“{}”')}" if others_go_on else ""
            sentences.append(f"You can stop{what} today.")
    return " ".join(sentences)


def _since(readout: Readout, lines: list[Line]) -> str:
    """Return a sentence on the longest-standing verdict behind a decision to ship or reject, or else ""."""
    verdict = {"ship": "better", "reject": "worse"}.get(lines[0].row.decision) if lines else None
    dated = [line.row for line in lines if line.row.verdict == verdict and line.row.decided_on]
    if not dated:
        return ""
    row = min(dated, key=lambda row: row.decided_on)
    return f"{readout.title(row.metric)} has been {verdict} since {row.decided_on}."


def _reason(readout: Readout, row: Any) -> str:
    """Return the reason for a row's decision, with each metric called by its title, as the rest of the report does."""
    titles, sentences = readout.result.titles, []
    for note in row.reason_notes:
        lists = {key: names for key, names in note.values.items() if key in ("metrics", "others")}
        titled = {key: [titles.get(name, name) for name in names] for key, names in lists.items()}
        sentences.append(str(Note(note.code, **note.values | titled)))
    return prose(" ".join(sentences))


def _shared_decision(readout: Readout, rows: list[Any], separate: list[Sentence], are_runners_up: bool) -> Sentence:
    """Return one sentence for several rows that have the same decision, so that a report does not open with dozens.

    `separate` has each row's own sentence. Rows with the same reason are named together, and those with a caution come
    first.
    """
    decision = rows[0].decision
    tone, action = RUNNER_UP if are_runners_up else DECISIONS[decision]
    arms = list(dict.fromkeys(label(row.variant) for row in rows))
    groups = {_decided_group(readout, row) for row in rows}
    where = count_noun(len(groups), "group") if len(groups) > 1 else groups.pop()
    if len(arms) == 1:
        names = [readout.segment(row) for row in rows]
        plain, quoted = (f"{spelling.format(arms[0])} in {where}" for spelling in ("{}", "“{}”"))
    else:
        names = [_subject(readout, row) for row in rows]
        plain = quoted = count_noun(len(rows), "case" if where else "arm")
        if not where and len(arms) <= MOST_NAMED:
            plain = _join_names(arms, "and")
            quoted = _join_names(
                [f"“{arm}”" for arm in arms], "and" if decision == "continue" or are_runners_up else "or"
            )
    reasons: dict[str, list[str]] = {}
    for name, sentence in sorted(zip(names, separate, strict=True), key=lambda pair: pair[1].tone == tone):
        reasons.setdefault(sentence.detail, []).append(name)
    details = [
        f"For {list_names(subjects, 2 * MOST_NAMED if len(reasons) == 1 else MOST_NAMED)}: {why}"
        for why, subjects in reasons.items()
    ]
    if len(reasons) == 1 and not where and len(arms) <= MOST_NAMED:
        details = list(reasons)
    if len(details) > MOST_NAMED:
        details[MOST_NAMED:] = [
            f"The column decision_reason has {count_noun(len(details) - MOST_NAMED, 'more reason')}."
        ]
    if any(sentence.tone != tone for sentence in separate):
        tone, action = "caution", f"{action}, but read on first" if decision == "ship" else action
    timing = _progress(readout, rows[0], may_stop=False)
    return Sentence(f"Decision on {plain}: {decision}.", " ".join(details), tone, action.format(quoted), timing)


def _join_names(names: list[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


# What an overall win can hide: a guardrail that is not cleared, and a segment that is harmed or unlike the rest.


MOST_OBJECTIONS = 4  # of each kind


def objections(readout: Readout) -> list[Sentence]:
    """Return sentences on what an overall win can hide: harmed or uneven segments, and failed or uncleared guardrails.

    Exploratory metrics raise no objection, since some would by chance.
    """
    if not readout.compares:
        return []
    weighed = [
        (section, [line for line in section.lines if bears_on_decision(readout, line) and not line.invalid])
        for section in readout.weighed
    ]
    uneven = {id(row): p for p, row in readout.result.uneven_segments()}
    harmed = harmed_segments(readout)
    kinds = {
        "Harmed": [_harm_objection(readout, section, lines, harmed) for section, lines in weighed],
        "Failed": [_failure_objection(readout, section, lines) for section, lines in weighed],
        "Not cleared": [_uncleared_objection(readout, section, lines) for section, lines in weighed],
        "Uneven": [_gap_objection(readout, section, lines, uneven) for section, lines in weighed],
    }
    sentences = []
    for kind, by_section in kinds.items():
        paired = zip(weighed, by_section, strict=True)
        raised = [(section.metric, sentence) for (section, _), sentence in paired if sentence]
        sentences += [sentence for _, sentence in raised[:MOST_OBJECTIONS]]
        if rest := raised[MOST_OBJECTIONS:]:
            sentences.append(
                Sentence(f"{kind} too: {list_names([metric for metric, _ in rest], 8)}.", tone=rest[0][1].tone)
            )
    return sentences


def _harm_objection(readout: Readout, section: Section, lines: list[Line], positions: set[int]) -> Sentence | None:
    """Return a sentence that names the metric's harmed segments, which are the rows at `positions`, or None."""
    harmed = [line for line in lines if line.position in positions]
    if not harmed:
        return None
    harmed.sort(key=lambda line: line.row.p_value or 0)
    names = [readout.phrase(line.row) for line in harmed]
    if len(harmed) > 1:
        detail = list_names([f"{name}: {line.cells['change']}" for name, line in zip(names, harmed, strict=True)], 8)
        return Sentence(f"Harmed: {section.metric} is worse in {len(harmed):,} segments.", f"{detail}.", "bad")
    return Sentence(f"Harmed: {section.metric} is worse in {names[0]}.", _describe_change(readout, harmed[0]), "bad")


def _failure_objection(readout: Readout, section: Section, lines: list[Line]) -> Sentence | None:
    """Return a sentence that says that a guardrail metric is worse, or None if it is not worse or is no guardrail.

    It states the margin, which a decision's reason lacks. Only overall rows count here, or the rows of a result without
    groups. Segments are left to `_harm_objection`.
    """
    overall = [line for line in lines if line.is_total or not readout.is_grouped]
    worse = [line for line in overall if line.row.verdict == "worse"]
    if section.role != "guardrail" or not worse:
        return None
    scope = f" ({list_names([readout.arm(line.row) for line in worse])})" if len(overall) > 1 else ""
    claim = f"Failed: {section.metric}{scope} is worse, and has not cleared its margin of {section.tolerance}."
    return Sentence(claim, "" if len(worse) > 1 else _describe_change(readout, worse[0]), "bad")


def _uncleared_objection(readout: Readout, section: Section, lines: list[Line]) -> Sentence | None:
    """Return a sentence on a guardrail that may be past its margin, or None.

    Segments are left out, since one is seldom large enough to clear a margin, and no decision waits for it.
    """
    lines = [line for line in lines if line.is_total or not readout.tests_segments]
    uncleared = [line for line in lines if line.is_uncleared]
    if not uncleared:
        return None
    names = [readout.phrase(line.row) for line in uncleared]
    scope = f" ({list_names(names)})" if len(lines) > 1 else ""
    yet = " yet" if uncleared[0].row.decision == "continue" else ""
    claim = f"Not cleared{yet}: {section.metric}{scope} may be past its margin of {section.tolerance}."
    return Sentence(claim, "" if len(uncleared) > 1 else _describe_change(readout, uncleared[0]))


def _gap_objection(readout: Readout, section: Section, lines: list[Line], uneven: dict[int, float]) -> Sentence | None:
    """Return a sentence on the segments whose change in a metric is unlike the other segments', or None.

    That difference between changes is a gap, and `uneven` has the p-value of each clear one by its row's id. One odd
    segment can give the others a gap too, so the sentence is about the one with the least p-value.
    """
    gaps = [(uneven[id(line.row)], line) for line in lines if id(line.row) in uneven]
    if not gaps:
        return None
    gap_p, line = min(gaps, key=lambda gap: (gap[0], -_gap_size(section, gap[1])))
    row = line.row
    overall = next((other for other in lines if other.is_total and other.row.variant == row.variant), None)
    against = f", against {overall.cells['change']} overall" if overall else ""
    others = [readout.phrase(other.row) for _, other in gaps if other is not line]
    more = f" There is also a gap in {list_names(others)}." if others else ""
    return Sentence(
        f"Uneven: the change in {section.metric} in {readout.phrase(row)} is unlike that in the other segments.",
        f"It is {line.cells['change']}{against} (gap p {with_relation(gap_p)}).{more}",
    )


def _gap_size(section: Section, line: Line) -> float:
    """Return the size of a segment's gap. It breaks ties between p-values that are the least that resamples show."""
    return abs((line.row.lift_gap if section.relative else line.row.gap) or 0)


def _describe_change(readout: Readout, line: Line) -> str:
    if not line.has_interval:
        return "The data supports no interval."
    return f"The change is {line.cells['change']}, and its {readout.interval} is {line.cells['interval']}."
