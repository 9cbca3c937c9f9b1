"""What a result says, in sentences."""

from collections import Counter
from dataclasses import dataclass

from duckboot.report.readout import Line, Readout, Section
from duckboot.report.wording import MISSING, label, visible
from duckboot.request.errors import counted
from duckboot.request.spec import Spec

SPELT_OUT = 3  # a metric with more rows than this gets one sentence for them all
NAMED = 4
MOST_DECISIONS = 12
DECISION_TONES = {"ship": "good", "reject": "bad", "invalid": "caution", "continue": "clear", "inconclusive": "unclear"}
# The flags that can leave a comparison without a verdict.
CAUSES = {
    "sample_ratio": "the arms' sizes do not match the planned split",
    "unequal_totals": "a total is compared across arms of unequal size",
    "repeated_id": "an id repeats, and no unit is given",
    "covariate_imbalance": "a covariate differs between the arms",
    "erased_by_cap": "the cap erased the data",
}


@dataclass(frozen=True)
class Sentence:
    claim: str
    detail: str
    tone: str


def sentences(readout: Readout) -> list[Sentence]:
    """The decisions, what puts the result in doubt, and then what it says."""
    said = decisions(readout)
    said += [Sentence(claim, "The notes say what to do.", "caution") for claim in withheld(readout)]
    if any("sample_ratio" in row.flags and row.verdict != "invalid" for row in readout.rows):
        said.append(_uneven_arms(readout.spec))
    if readout.spec.periods:
        return [each for section in readout.sections for each in _outlook(readout, section)]
    last = max(row.look for row in readout.rows) if readout.spec.history else None
    for section in readout.sections:
        current = [line for line in section.lines if not last or line.row.look == last]
        overall = [line for line in current if "overall" in line.row.flags]
        rest = [line for line in current if "overall" not in line.row.flags]
        for lines in (overall, rest):
            said += leaders(section, lines)
            if len(lines) > SPELT_OUT:
                said.append(_tally(section, lines) if readout.compares else _spread(readout, section, lines))
            else:
                said += [(_comparison if readout.compares else _estimate)(readout, section, line) for line in lines]
    return said


def leaders(section: Section, lines: list[Line]) -> list[Sentence]:
    """Among all pairs, the arm that is likeliest to be best in each group, if the groups are few."""
    opening = [line for line in lines if line.standings and line.standings[0]["best"] != MISSING]
    if len(opening) > SPELT_OUT or any(line.invalid for line in lines):
        return []
    said = []
    for line in opening:
        first, second = line.standings[:2]
        claim = f"On {_subject(section, line)}, {first['arm']} leads in {first['best']} of resamples."
        said.append(Sentence(claim, f"Next is {second['arm']}, with {second['best']}.", "clear"))
    return said


def decisions(readout: Readout) -> list[Sentence]:
    """Each variant's decision and its reason or, for many, how often each was reached. Every output opens with them."""
    rows = readout.deciding()
    if len(rows) > MOST_DECISIONS:
        tally = Counter(row.decision for row in rows).most_common()
        counts = ", ".join(f"{decision} in {number:,}" for decision, number in tally)
        return [Sentence(f"Decisions: {counts}.", "The column decision_reason says why.", "clear")]
    return [
        Sentence(
            f"Decision on {', '.join(filter(None, (readout.arm(row), readout.group(row))))}: {row.decision}.",
            visible(row.decision_reason),
            DECISION_TONES[row.decision],
        )
        for row in rows
    ]


def withheld(readout: Readout) -> list[str]:
    """A sentence for each reason why rows have no verdict. Every output puts these before its figures."""
    affected: dict[str, list[str]] = {}
    for section in readout.sections:
        for line in section.lines:
            if line.invalid:
                affected.setdefault(_cause(readout.spec, line), []).append(section.metric)
    return [f"No verdict{_scope(readout, metrics)}: {cause}." for cause, metrics in affected.items()]


def _cause(spec: Spec, line: Line) -> str:
    flags = set(line.row.flags) if spec.split else set(line.row.flags) - {"sample_ratio"}
    return "; ".join(cause for flag, cause in CAUSES.items() if flag in flags) or "the comparison cannot be trusted"


def _scope(readout: Readout, metrics: list[str]) -> str:
    """Which rows a cause affects, from the metric of each."""
    if len(metrics) == len(readout.rows):
        return ""
    names = set(metrics)
    subject = metrics[0] if len(names) == 1 else counted(len(names), "metric")
    rows = sum(len(section.lines) for section in readout.sections if section.metric in names)
    return f" on {subject}" + (f" in {len(metrics):,} of {rows:,} comparisons" if len(metrics) < rows else "")


def _uneven_arms(spec: Spec) -> Sentence:
    if spec.split:
        detail = "The assignment or the logging may be broken. Find out why before acting on what follows."
        return Sentence(f"{CAUSES['sample_ratio'].capitalize()}.", detail, "bad")
    detail = "If they were meant to be equal, find out why before acting on what follows. If not, say so with split."
    return Sentence("The arms differ in size by more than chance.", detail, "caution")


def _subject(section: Section, line: Line) -> str:
    return f"{section.metric} ({line.cells['group']})" if line.cells["group"] else section.metric


def _bounds(readout: Readout, line: Line) -> str:
    interval = line.cells["interval"]
    bounds = "The data supports no interval." if interval == MISSING else f"The {readout.interval} is {interval}."
    return bounds + (" See the notes." if set(line.row.flags) - {"overall"} else "")


def _estimate(readout: Readout, section: Section, line: Line) -> Sentence:
    if line.row.estimate is None:
        return Sentence(f"{_subject(section, line)} has no value.", "See the notes.", "unclear")
    return Sentence(f"{_subject(section, line)} is {line.cells['estimate']}.", _bounds(readout, line), "clear")


def _outlook(readout: Readout, section: Section) -> list[Sentence]:
    """Where each series is expected to end."""
    lasts = list({str(line.row.group): line for line in section.lines}.values())
    if len(lasts) > SPELT_OUT:
        count = sum(line.row.period is not None for line in lasts)
        return [Sentence(f"{section.metric} is forecast for {count:,} of {len(lasts):,} groups.", "", "clear")]
    said = []
    for line in lasts:
        subject = " in ".join(filter(None, [section.metric, ", ".join(map(label, line.row.group.values()))]))
        if line.row.estimate is None:
            said.append(Sentence(f"{subject} has no forecast for the last period.", "See the notes.", "unclear"))
        else:
            claim = f"{subject} is expected to be {line.cells['estimate']} for {label(line.row.period)}."
            said.append(Sentence(claim, _bounds(readout, line), "clear"))
    return said


def _comparison(readout: Readout, section: Section, line: Line) -> Sentence:
    row, subject, change = line.row, _subject(section, line), line.cells["change"]
    variant, control = label(row.variant), label(row.control)
    if row.difference is None:
        return Sentence(f"{subject} cannot be compared between {variant} and {control}.", "See the notes.", "unclear")
    detail = f"The estimated change is {change}. {_bounds(readout, line)}"
    if line.invalid:
        claim = f"{subject} has no verdict between {variant} and {control}."
        detail = f"The change of {change} cannot be trusted, because {_cause(readout.spec, line)}."
    elif row.verdict == "inconclusive":
        claim = f"{subject} shows no clear difference between {variant} and {control}."
    elif row.verdict == "non_inferior":
        claim = f"{subject} in {variant} is within the tolerated margin of {control}."
    elif row.decided_on and row.decided_on != row.look:
        claim = f"{subject} has been {row.verdict} in {variant} than in {control} since {row.decided_on}."
    else:
        way = "higher" if row.difference > 0 else "lower"
        judged = "" if row.verdict == way else f", which is {row.verdict}"
        claim = f"{subject} is {change.lstrip('+-')} {way} in {variant} than in {control}{judged}."
        detail = _bounds(readout, line)
    return Sentence(claim, detail, line.tone)


def _tally(section: Section, lines: list[Line]) -> Sentence:
    """Rows without a verdict are counted apart."""
    valid = [line for line in lines if not line.invalid]
    if not valid:
        return Sentence(f"{section.metric} has no verdict in any of {len(lines):,} comparisons.", "", "caution")
    tally = _valid_tally(section, valid)
    if len(valid) == len(lines):
        return tally
    claim = f"{tally.claim[:-1]}, and has no verdict in {len(lines) - len(valid):,} more."
    return Sentence(claim, tally.detail, "bad" if tally.tone == "bad" else "caution")


def _valid_tally(section: Section, lines: list[Line]) -> Sentence:
    clear = sorted((line for line in lines if line.tone != "unclear"), key=lambda line: line.row.p_value or 0)
    comparisons = counted(len(lines), "comparison")
    if not clear:
        scope = f"any of {comparisons}" if len(lines) > 1 else comparisons
        return Sentence(f"{section.metric} shows no clear difference in {scope}.", "", "unclear")
    verdicts = Counter(line.cells["verdict"] for line in clear).most_common()
    counts = " and ".join(f"{verdict} in {number:,}" for verdict, number in verdicts)
    named = "; ".join(f"{line.name}: {line.cells['change']}" for line in clear[:NAMED])
    more = f"; and {len(clear) - NAMED:,} more" if len(clear) > NAMED else ""
    rest = " The rest are inconclusive." if len(clear) < len(lines) else ""
    tones = {line.tone for line in clear}
    tone = "bad" if "bad" in tones else tones.pop()
    return Sentence(f"{section.metric} is {counts} of {comparisons}.", f"{named}{more}.{rest}", tone)


def _spread(readout: Readout, section: Section, lines: list[Line]) -> Sentence:
    known = sorted((line for line in lines if line.row.estimate is not None), key=lambda line: line.row.estimate)
    if not known:
        return Sentence(f"{section.metric} has no value in any group.", "See the notes.", "unclear")
    by = ", ".join(map(label, readout.by_names))
    least, most = (f"{line.cells['estimate']} ({by} {line.name})" for line in (known[0], known[-1]))
    detail = "Chance alone spreads estimates apart. Whether two groups really differ takes a comparison."
    return Sentence(
        f"{section.metric} runs from {least} to {most} over {counted(len(known), 'group')}.", detail, "clear"
    )
