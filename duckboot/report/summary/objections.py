"""What an overall win can hide: a guardrail that is not cleared, and a segment that is harmed or unlike the rest."""

from duckboot.report.comparisons import gap_p_of
from duckboot.report.lines import NOT_CLEARED, Line, Section
from duckboot.report.readout import Readout
from duckboot.report.summary.decisions import deciding, harms
from duckboot.report.summary.sentence import Sentence
from duckboot.report.wording import MISSING, named, stated

MOST = 4  # of each kind


def objections(readout: Readout) -> list[Sentence]:
    """Exploratory metrics raise none, since some would by chance."""
    if not readout.compares:
        return []
    weighed = [
        (section, [line for line in section.lines if deciding(readout, line) and not line.invalid])
        for section in readout.sections
        if section.role != "secondary"
    ]
    gaps = sum(gap_p_of(section, line.row) is not None for section, lines in weighed for line in lines)
    unlikely = readout.spec.inference.alpha / max(gaps, 1)  # Bonferroni's, since the gaps' p-values are not corrected
    harmed = harms(readout)
    kinds = {
        "Harmed": [_harmed(readout, *each, harmed) for each in weighed],
        "Failed": [_failed(readout, *each) for each in weighed],
        "Not cleared": [_not_cleared(readout, *each) for each in weighed],
        "Uneven": [_uneven(readout, *each, unlikely) for each in weighed],
    }
    said = []
    for kind, each in kinds.items():
        found = [(section.metric, sentence) for (section, _), sentence in zip(weighed, each, strict=True) if sentence]
        said += [sentence for _, sentence in found[:MOST]]
        if rest := found[MOST:]:
            said.append(Sentence(f"{kind} too: {named([metric for metric, _ in rest], 8)}.", tone=rest[0][1].tone))
    return said


def _harmed(readout: Readout, section: Section, lines: list[Line], positions: set[int]) -> Sentence | None:
    harmed = [line for line in lines if line.position in positions]
    if not harmed:
        return None
    harmed.sort(key=lambda line: line.row.p_value or 0)
    names = [readout.name(line.row, dated=False) for line in harmed]
    if harmed[1:]:
        detail = named([f"{name}: {line.cells['change']}" for name, line in zip(names, harmed, strict=True)], 8)
        return Sentence(f"Harmed: {section.metric} is worse in {len(harmed):,} segments.", f"{detail}.", "bad")
    return Sentence(f"Harmed: {section.metric} is worse in {names[0]}.", _change(readout, harmed[0]), "bad")


def _failed(readout: Readout, section: Section, lines: list[Line]) -> Sentence | None:
    """A guardrail that is worse, with the margin that a decision's reason lacks. A segment counts as harmed."""
    whole = [line for line in lines if line.is_total or not readout.spec.population.by]
    worse = [line for line in whole if line.row.verdict == "worse"]
    if section.role != "guardrail" or not worse:
        return None
    scope = f" ({named([readout.arm(line.row) for line in worse])})" if whole[1:] else ""
    how = "is" if all(map(_is_past_margin, worse)) else "may be"
    claim = f"Failed: {section.metric}{scope} is worse, and {how} past its margin of {section.tolerance}."
    return Sentence(claim, "" if worse[1:] else _change(readout, worse[0]), "bad")


def _is_past_margin(line: Line) -> bool:
    """Whether its whole interval is."""
    return all(line.margin and end is not None and end / line.margin > 1 for end in line.span)


def _not_cleared(readout: Readout, section: Section, lines: list[Line]) -> Sentence | None:
    """A segment is seldom large enough to clear a margin, and no decision waits for it."""
    lines = [line for line in lines if line.is_total or not readout.spec.population.heterogeneity]
    open_lines = [line for line in lines if line.cells["verdict"] == NOT_CLEARED]
    if not open_lines:
        return None
    names = [readout.name(line.row, dated=False) for line in open_lines]
    scope = f" ({named(names)})" if lines[1:] else ""
    yet = " yet" * (open_lines[0].row.decision == "continue")
    claim = f"Not cleared{yet}: {section.metric}{scope} may be past its margin of {section.tolerance}."
    return Sentence(claim, "" if open_lines[1:] else _change(readout, open_lines[0]))


def _uneven(readout: Readout, section: Section, lines: list[Line], unlikely: float) -> Sentence | None:
    """One odd segment can give the others a gap too, so the clearest leads."""
    gaps = [(p, line) for line in lines if (p := gap_p_of(section, line.row)) is not None and p < unlikely]
    if not gaps:
        return None
    line = min(gaps, key=lambda each: (each[0], -_gap_size(section, each[1])))[1]
    row, shown = line.row, line.cells["gap"]
    overall = next((each for each in lines if each.is_total and each.row.variant == row.variant), None)
    against = f", against {overall.cells['change']} overall" if overall else ""
    others = [readout.name(each.row) for _, each in gaps if each is not line]
    more = f" There is also a gap in {named(others)}." if others else ""
    return Sentence(
        f"Uneven: the change in {section.metric} in {readout.name(row)} is unlike that in the other segments.",
        f"It is {line.cells['change']}{against} (gap p {stated(shown)}).{more}",
    )


def _gap_size(section: Section, line: Line) -> float:
    """Small p-values tie, at the least that the resamples can show."""
    return abs((line.row.lift_gap if section.relative else line.row.gap) or 0)


def _change(readout: Readout, line: Line) -> str:
    if line.cells["interval"] == MISSING:
        return "The data supports no interval."
    return f"The change is {line.cells['change']}, and its {readout.interval} is {line.cells['interval']}."
