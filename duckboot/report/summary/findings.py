"""What the comparisons or the forecasts show, a metric at a time."""

from collections import Counter
from dataclasses import replace

from duckboot.notes.flags import name_of
from duckboot.report.readout import Readout
from duckboot.report.sections import NOT_CLEARED, Line, Section, doubtful_flags
from duckboot.report.summary.doubts import cause_of
from duckboot.report.wording import MISSING, TONES_BY_URGENCY, Sentence, label, list_names
from duckboot.request.errors import counted

MOST_SEPARATE_ROWS = 3  # a metric with more rows than this gets one sentence for them all
MOST_FINDINGS = 5


def findings(readout: Readout) -> list[Sentence]:
    """Estimates get none, since a sentence would only repeat the figure."""
    if readout.spec.inference.periods:
        return _most_pressing([each for section in readout.sections for each in _forecast_findings(readout, section)])
    if not readout.compares:
        return []
    said = []
    for section in (each for each in readout.sections if each.role != "secondary"):
        current = readout.current(section)
        for lines in ([line for line in current if line.is_total], [line for line in current if not line.is_total]):
            said += _leaders(readout, section, lines)
            if len(lines) > MOST_SEPARATE_ROWS:
                said.append(_tally(readout, section, lines))
            else:
                said += [_comparison(readout, section, line) for line in lines]
    return _most_pressing(said)


def _most_pressing(said: list[Sentence]) -> list[Sentence]:
    if len(said) <= MOST_FINDINGS:
        return said
    ordered = sorted(said, key=lambda each: TONES_BY_URGENCY.index(each.tone))
    rest = f"{counted(len(said) - MOST_FINDINGS + 1, 'more finding')} can be read from the plots below."
    return [*ordered[: MOST_FINDINGS - 1], Sentence(rest, tone="unclear")]


def _leaders(readout: Readout, section: Section, lines: list[Line]) -> list[Sentence]:
    """Among all pairs, the arm that is likeliest to be best in each group, if the groups are few."""
    opening = [line for line in lines if line.standings and line.standings[0].chance is not None]
    if len(opening) > MOST_SEPARATE_ROWS or any(line.invalid for line in lines):
        return []
    said = []
    for line in opening:
        first, second = (each.cells for each in line.standings[:2])
        leads = "leads" if section.goal else "is highest"
        claim = f"On {_subject(readout, section, line)}, {first['arm']} {leads} in {first['best']} of resamples."
        said.append(Sentence(claim, f"Next is {second['arm']}, with {second['best']}.", "clear"))
    return said


def _subject(readout: Readout, section: Section, line: Line) -> str:
    group = readout.group(line.row)
    return f"{section.metric} ({group})" if group else section.metric


def _describe_interval(readout: Readout, line: Line) -> str:
    interval = line.cells["interval"]
    return "The data supports no interval." if interval == MISSING else f"The {readout.interval} is {interval}."


def _forecast_findings(readout: Readout, section: Section) -> list[Sentence]:
    """Where each series is expected to end."""
    lasts = list({str(line.row.group): line for line in section.lines}.values())
    if len(lasts) > MOST_SEPARATE_ROWS:
        count = sum(line.row.period is not None for line in lasts)
        return [Sentence(f"{section.metric} is forecast for {count:,} of {len(lasts):,} groups.", "", "clear")]
    said = []
    for line in lasts:
        subject = " in ".join(filter(None, [section.metric, ", ".join(readout.labels(line.row))]))
        if line.row.estimate is None:
            said.append(Sentence(f"{subject} has no forecast for the last period.", "See the notes.", "unclear"))
        else:
            claim = f"{subject} is expected to be {line.cells['estimate']} for {label(line.row.period)}."
            said.append(Sentence(claim, _describe_interval(readout, line), "clear"))
    return said


def _is_compared(line: Line) -> bool:
    return line.row.difference is not None and line.cells["verdict"] != "not compared"


def _comparison(readout: Readout, section: Section, line: Line) -> Sentence:
    row, change, subject = line.row, line.cells["change"], _subject(readout, section, line)
    variant, control = label(row.variant), label(row.control)
    if not _is_compared(line):
        return Sentence(f"{subject} cannot be compared between {variant} and {control}.", "See the notes.", "unclear")
    detail = f"The estimated change is {change}. {_describe_interval(readout, line)}"
    if line.invalid:
        claim = f"{subject} has no verdict between {variant} and {control}."
        detail = f"The change of {change} cannot be trusted, because {cause_of(readout.spec, row)}."
    elif line.cells["verdict"] == NOT_CLEARED:
        claim = f"{subject} in {variant} has not cleared its margin of {section.tolerance}."
    elif row.verdict == "inconclusive":
        claim = f"{subject} shows no clear difference between {variant} and {control}."
    elif row.verdict == "non_inferior":
        claim = f"{subject} in {variant} has cleared its margin of {section.tolerance}."
    elif row.decided_on and row.decided_on != row.look:
        claim = f"{subject} has been {row.verdict} in {variant} than in {control} since {row.decided_on}."
    else:
        way = "higher" if row.difference > 0 else "lower"
        judged = "" if row.verdict == way else f", which is {row.verdict}"
        claim = f"{subject} is {change.lstrip('+-')} {way} in {variant} than in {control}{judged}."
        detail = _describe_interval(readout, line)
    if doubtful_flags(row) and not line.invalid:
        claim = f"With {' and '.join(map(name_of, doubtful_flags(row)))}, {claim}"
    return Sentence(claim, detail, line.tone)


def _tally(readout: Readout, section: Section, lines: list[Line]) -> Sentence:
    """Rows that have no verdict, or nothing to compare, are counted apart."""
    invalid = sum(line.invalid for line in lines)
    compared = [line for line in lines if _is_compared(line) and not line.invalid]
    apart = {"has no verdict": invalid, "cannot be compared": len(lines) - invalid - len(compared)}
    apart = {words: count for words, count in apart.items() if count}
    if not compared:
        tone = "caution" if invalid else "unclear"
        return Sentence(f"{section.metric} {' or '.join(apart)} in any of {len(lines):,} comparisons.", "", tone)
    tally = _verdicts(readout, section, compared)
    rest = "".join(f", and {words} in {count:,} more" for words, count in apart.items())
    tone = "caution" if invalid and tally.tone != "bad" else tally.tone
    return replace(tally, claim=f"{tally.claim}{rest}.", tone=tone)


def _verdicts(readout: Readout, section: Section, lines: list[Line]) -> Sentence:
    """Each verdict gets its own list of names, harm and then the rarest first, so that an exception is seen."""
    comparisons = counted(len(lines), "comparison")
    kinds: dict[str, list[Line]] = {}
    for line in sorted(lines, key=lambda line: line.row.p_value or 0):
        kinds.setdefault(line.cells["verdict"], []).append(line)
    unclear = kinds.pop("inconclusive", None)
    if not kinds:
        scope = f"any of {comparisons}" if lines[1:] else comparisons
        return Sentence(f"{section.metric} shows no clear difference in {scope}", "", "unclear")
    order = sorted(kinds, key=lambda verdict: (verdict != "worse", len(kinds[verdict])))
    counts = " and ".join(f"{verdict} in {len(kinds[verdict]):,}{_count_flags(kinds[verdict])}" for verdict in order)
    lists = []
    for verdict in order:
        names = [f"{readout.name(line.row, dated=False)} ({line.cells['change']})" for line in kinds[verdict]]
        lists.append(f"{verdict.capitalize()}: {list_names(names)}.")
    detail = " ".join(lists + ["The rest are inconclusive."] * bool(unclear))
    tone = min((line.tone for own in kinds.values() for line in own), key=TONES_BY_URGENCY.index)
    return Sentence(f"{section.metric} is {counts} of {comparisons}", detail, tone)


def _count_flags(lines: list[Line]) -> str:
    counts = Counter(flag for line in lines for flag in doubtful_flags(line.row))
    return f" ({', '.join(f'{count:,} with {name_of(flag)}' for flag, count in counts.items())})" if counts else ""
