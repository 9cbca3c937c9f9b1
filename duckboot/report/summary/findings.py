"""These sentences say what the comparisons or the forecasts show, a metric at a time."""

from collections import Counter
from dataclasses import replace

from duckboot.notes.flags import name_of
from duckboot.report.readout import Readout
from duckboot.report.sections import Line, Section, doubtful_flags
from duckboot.report.summary.decisions import bears_on_decision
from duckboot.report.summary.doubts import cause_of
from duckboot.report.wording import TONES_BY_URGENCY, Sentence, label, list_names
from duckboot.request.errors import count_noun

MOST_SEPARATE_ROWS = 3  # a metric with more rows than this gets one sentence for them all
MOST_FINDINGS = 5


def findings(readout: Readout) -> list[Sentence]:
    """Return a few sentences on what the forecasts, or the comparisons that are not exploratory, show.

    A metric with many rows gets one tally. Plain estimates get no sentence, since it would only repeat the figure.
    """
    if readout.is_forecast:
        return _most_pressing(
            [sentence for section in readout.sections for sentence in _forecast_findings(readout, section)]
        )
    if not readout.compares:
        return []
    sentences = []
    for section in readout.weighed:
        current = readout.current(section)
        for lines in ([line for line in current if line.is_total], [line for line in current if not line.is_total]):
            if len(lines) > MOST_SEPARATE_ROWS:
                sentences.append(_tally(readout, section, lines))
            else:
                sentences += [_comparison(readout, section, line) for line in lines]
    return _most_pressing(sentences)


def _most_pressing(sentences: list[Sentence]) -> list[Sentence]:
    """Return the sentences if they are few, or else the most urgent and a count of the rest."""
    if len(sentences) <= MOST_FINDINGS:
        return sentences
    ordered = sorted(sentences, key=lambda sentence: TONES_BY_URGENCY.index(sentence.tone))
    rest = f"{count_noun(len(sentences) - MOST_FINDINGS + 1, 'more finding')} can be read from the plots below."
    return [*ordered[: MOST_FINDINGS - 1], Sentence(rest, tone="unclear")]


def leaders(readout: Readout) -> list[Sentence]:
    """Return a sentence on the arm that is likeliest to be best, for each primary metric and group of all pairs.

    There are none if they would be more than MOST_SEPARATE_ROWS, or if any comparison is invalid. There are also none
    in any other comparison, whose lines have no `standings` (a group's arms in rank).
    """
    lines = [
        (section, line)
        for section in readout.sections
        if section.role == "primary"
        for line in readout.current(section)
    ]
    opening = [(section, line) for section, line in lines if line.standings and line.standings[0].chance is not None]
    if not 0 < len(opening) <= MOST_SEPARATE_ROWS or any(line.invalid for _, line in lines):
        return []
    decisions = {
        (line.cells["group"], label(line.row.variant)): line.row.decision
        for _, line in lines
        if bears_on_decision(readout, line)
    }
    sentences = []
    for section, line in opening:
        first, second = (standing.cells for standing in line.standings[:2])
        subject, leads = _subject(readout, section, line), "leads" if section.goal else "is highest"
        action = f"“{first['arm']}” {leads} on {subject}: {first['best']} likely to be {section.top}"
        detail = f"Next is “{second['arm']}”, with {second['best']}."
        if decisions.get((first["group"], first["arm"])) not in (None, "ship"):
            detail += " Leading is not enough to ship it: see its decision."
        claim = f"On {subject}, {first['arm']} {leads} in {first['best']} of resamples."
        sentences.append(Sentence(claim, detail, "clear", action))
    return sentences


def _subject(readout: Readout, section: Section, line: Line) -> str:
    group = readout.segment(line.row)
    return f"{section.metric} ({group})" if group else section.metric


def _describe_interval(readout: Readout, line: Line) -> str:
    interval = line.cells["interval"]
    return f"The {readout.interval} is {interval}." if line.has_interval else "The data supports no interval."


def _forecast_findings(readout: Readout, section: Section) -> list[Sentence]:
    """Return a sentence for each group on its forecast for the last period, or one count if the groups are many."""
    # A later line replaces an earlier one of its group, which leaves each group's last period.
    last_lines = list({str(line.row.group): line for line in section.lines}.values())
    if len(last_lines) > MOST_SEPARATE_ROWS:
        count = sum(line.row.period is not None for line in last_lines)
        return [Sentence(f"{section.metric} is forecast for {count:,} of {len(last_lines):,} groups.", "", "clear")]
    sentences = []
    for line in last_lines:
        subject = " in ".join(filter(None, [section.metric, readout.series(line.row)]))
        if line.row.estimate is None:
            sentences.append(Sentence(f"{subject} has no forecast for the last period.", "See the notes.", "unclear"))
        else:
            claim = f"{subject} is expected to be {line.cells['estimate']} for {readout.period(line.row)}."
            sentences.append(Sentence(claim, _describe_interval(readout, line), "clear"))
    return sentences


def _is_compared(line: Line) -> bool:
    return line.row.difference is not None and not line.is_untested


def _comparison(readout: Readout, section: Section, line: Line) -> Sentence:
    """Return one comparison's verdict as a sentence, led by any flags that cast doubt on it."""
    row, change, subject = line.row, line.cells["change"], _subject(readout, section, line)
    variant, control = label(row.variant), label(row.control)
    if not _is_compared(line):
        return Sentence(f"{subject} cannot be compared between {variant} and {control}.", "See the notes.", "unclear")
    detail = f"The estimated change is {change}. {_describe_interval(readout, line)}"
    if line.invalid:
        claim = f"{subject} has no verdict between {variant} and {control}."
        detail = f"The change of {change} cannot be trusted, because {cause_of(row, readout.has_planned_split)}."
    elif line.is_uncleared:
        claim = f"{subject} in {variant} has not cleared its margin of {section.tolerance}."
    elif row.verdict == "inconclusive":
        claim = f"{subject} shows no clear difference between {variant} and {control}."
    elif row.verdict == "non_inferior":
        claim = f"{subject} in {variant} has cleared its margin of {section.tolerance}."
    else:
        way = "higher" if row.difference > 0 else "lower"
        judged = "" if row.verdict == way else f", which is {row.verdict}"
        claim = f"{subject} is {change.lstrip('+-')} {way} in {variant} than in {control}{judged}."
        detail = _describe_interval(readout, line)
        if row.decided_on and row.decided_on != row.look:
            detail += f" It has been {row.verdict} since {row.decided_on}."
    if doubtful_flags(row) and not line.invalid:
        claim = f"With {' and '.join(map(name_of, doubtful_flags(row)))}, {claim}"
    return Sentence(claim, detail, line.tone)


def _tally(readout: Readout, section: Section, lines: list[Line]) -> Sentence:
    """Return one sentence that counts a metric's many comparisons by verdict.

    Rows that have no verdict, or nothing to compare, are counted apart.
    """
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
    """Return a sentence that counts one metric's comparisons by verdict, and names them in its detail.

    An example is "revenue is worse in 1 and better in 4 of 9 comparisons". It has no full stop, so that the caller can
    add to it. "Worse" comes first and then the rarest verdict, so that an exception is seen.
    """
    comparisons = count_noun(len(lines), "comparison")
    by_verdict: dict[str, list[Line]] = {}
    for line in sorted(lines, key=lambda line: line.row.p_value or 0):
        if line.row.verdict != "inconclusive" or line.is_uncleared:
            by_verdict.setdefault(line.cells["verdict"], []).append(line)
    if not by_verdict:
        scope = f"any of {comparisons}" if len(lines) > 1 else comparisons
        return Sentence(f"{section.metric} shows no clear difference in {scope}", "", "unclear")
    order = sorted(
        by_verdict, key=lambda verdict: (by_verdict[verdict][0].row.verdict != "worse", len(by_verdict[verdict]))
    )
    counts = " and ".join(
        f"{verdict} in {len(by_verdict[verdict]):,}{_count_flags(by_verdict[verdict])}" for verdict in order
    )
    lists = []
    for verdict in order:
        names = [f"{readout.phrase(line.row)} ({line.cells['change']})" for line in by_verdict[verdict]]
        lists.append(f"{verdict.capitalize()}: {list_names(names)}.")
    if sum(map(len, by_verdict.values())) < len(lines):
        lists.append("The rest are inconclusive.")
    detail = " ".join(lists)
    tone = min(
        (line.tone for verdict_lines in by_verdict.values() for line in verdict_lines), key=TONES_BY_URGENCY.index
    )
    return Sentence(f"{section.metric} is {counts} of {comparisons}", detail, tone)


def _count_flags(lines: list[Line]) -> str:
    """Return the lines' doubtful flags with their counts, as in " (2 with few events)", or "" if they have none."""
    counts = Counter(flag for line in lines for flag in doubtful_flags(line.row))
    return f" ({', '.join(f'{count:,} with {name_of(flag)}' for flag, count in counts.items())})" if counts else ""
