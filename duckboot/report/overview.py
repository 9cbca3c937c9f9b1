"""An overview opens a report of several experiments, with a row for each variant's decision, the worst first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from duckboot.analysis.shrinkage import LIFT_INPUTS, Shrinkage
from duckboot.notes.flags import name_of
from duckboot.report.footnotes import MOST_NAMED
from duckboot.report.pictures.scales import number_scale
from duckboot.report.pictures.shapes import Block, Forest, Mark, SideFigure
from duckboot.report.readout import Readout
from duckboot.report.sections import DisplayColumn, Line, doubtful_flags
from duckboot.report.sheet import Part
from duckboot.report.summary.decisions import bears_on_decision, decide_each
from duckboot.report.summary.doubts import has_failed_check
from duckboot.report.wording import NO_SPAN, Span, decimal_places, extent, label, list_names, percent
from duckboot.support.records import record

FAILED, HEALTHY, ENDED = "no result", "ok", "ended"
IN_DOUBT, RUNNER_UP = "ship, in doubt", "runner-up"
_SHIP_BY_TONE = {"good": "ship", "caution": IN_DOUBT, "clear": RUNNER_UP}
# The outcomes from the worst. Without goals there is no decision, and the primary metric's verdict stands in for it.
_WORST_FIRST = (FAILED, "invalid", "reject", "worse", IN_DOUBT, "inconclusive", "continue", RUNNER_UP, "ship")


@record
class OverviewRow:
    """An OverviewRow says how one variant of one experiment stands. `part` is the position of its detail."""

    part: int
    name: str
    decision: str
    tone: str
    health: str
    day: str = ""
    metric: str = ""
    line: Line | None = None  # of its first primary metric, unless that has a line for each group
    why: str = ""  # the verdicts that bear on the decision, and that `line` does not show
    shrunk: float | None = None  # its lift, pulled towards those of the other experiments

    @property
    def lift(self) -> Span:
        """The lift to draw. An invalid one is not drawn, and a difference has no place on an axis of lifts."""
        return self.line.span if self.line and self.line.shows_lift and not self.line.invalid else NO_SPAN

    def cells(self) -> dict[str, str]:
        cells = {"name": self.name, "verdict": self.decision, "day": self.day, "metric": self.metric}
        if self.line and not self.line.invalid:
            cells |= {"change": self.line.cells["change"], "interval": self.line.cells["interval"]}
        if self.shrunk is not None:
            cells["shrunk"] = percent(self.shrunk, decimal_places(*self.lift))
        return cells | {"why": self.why, "health": self.health}


@record
class Overview:
    """An Overview has the rows, the worst first, and the name of their intervals, such as "95% interval"."""

    rows: Sequence[OverviewRow]
    interval: str

    def headline(self, space: str = " ") -> str:
        """Return a sentence that counts the experiments and their decisions, with `space` after each tally's count."""
        counts = Counter(row.decision for row in self.rows)
        tally = "; ".join(f"{count:,}{space}{decision}" for decision, count in counts.items())
        experiments = len({row.part for row in self.rows})
        total = f", {len(self.rows):,} decisions" if len(self.rows) > experiments else ""
        return f"{experiments:,} experiments{total}: {tally}."

    @property
    def _only_metric(self) -> str:
        """The primary metric if all the rows have the same one, which then needs no column, or else ""."""
        metrics = {row.metric for row in self.rows} - {""}
        return metrics.pop() if len(metrics) == 1 else ""

    @property
    def _quantity(self) -> str:
        return "lift" if all(row.line.shows_lift for row in self.rows if row.line and row.line.span[0]) else "change"

    def remark(self, is_drawn: bool = False) -> str:
        """Return the sentences that say how to read the overview, as a table or, if it `is_drawn`, as a forest plot."""
        remark = f"The {self._quantity} is that of {self._only_metric or 'the first primary metric'}."
        if any(row.shrunk is not None for row in self.rows):
            remark += " The shrunk lift takes out the luck that these tests together suggest, so plan on that one."
            if is_drawn:
                remark += " The arrow under each interval ends at it."
        return remark

    def columns(self) -> list[DisplayColumn]:
        """Return the columns of the overview as a table, without any that no row fills."""
        columns = [
            DisplayColumn("name", "experiment", numeric=False),
            DisplayColumn("verdict", "decision", numeric=False),
            DisplayColumn("day", "day"),
            DisplayColumn("metric", "metric", numeric=False, spare=1),
            DisplayColumn("change", self._quantity),
            DisplayColumn("interval", self.interval, spare=2),
            DisplayColumn("shrunk", "shrunk"),
            DisplayColumn("why", "why", numeric=False),
            DisplayColumn("health", "health", numeric=False),
        ]
        filled = {key for row in self.rows for key, text in row.cells().items() if text}
        if self._only_metric:
            filled.remove("metric")
        return [column for column in columns if column.key in filled]

    def forest(self) -> Forest:
        """Return the overview as a forest plot, whose names lead to the experiments' details."""
        levels = [column.key for column in self.columns() if column.key in ("day", "shrunk")]
        marks = []
        for row in self.rows:
            cells = row.cells()
            troubles = [row.why, "" if row.health == HEALTHY else row.health]
            marks.append(
                Mark(
                    row.name,
                    row.lift,
                    cells.get("change", ""),
                    cells.get("interval", ""),
                    row.tone,
                    row.decision,
                    tests="healthy data" if row.health == HEALTHY else "",
                    aim="" if self._only_metric else row.metric,
                    doubts="; ".join(filter(None, troubles)),
                    levels=[_side_figure(key, cells.get(key, "")) for key in levels],
                    part=row.part,
                    shrunk=row.shrunk,
                )
            )
        low, high = extent([row.lift for row in self.rows], about_zero=True)
        scale = number_scale(min(low, 0), max(high, 0), f"Lift with {self.interval}", percent=True, signed=True)
        quantity = self._quantity.capitalize()
        blocks = [Block("", marks)]
        return Forest("", scale, blocks, "experiment", levels, quantity, has_zero=True, verdict_name="decision")


def _side_figure(name: str, text: str) -> SideFigure:
    """Return a figure for a forest plot. A phone puts its name before it, which would make "day ended" of an end."""
    return SideFigure("" if text == ENDED else name, text)


def overview_of(parts: Sequence[Part]) -> Overview | None:
    """Return the overview of a report's comparisons and failed analyses, or None unless there are several."""
    rows: list[OverviewRow] = []
    for position, part in enumerate(parts):
        if part.is_early:
            rows.append(OverviewRow(position, part.title, "too early", "caution", "not read"))
        elif part.failure:
            rows.append(OverviewRow(position, part.title, FAILED, "bad", "not read"))
        elif part.readout and part.readout.compares:
            rows += _variant_rows(position, part, part.readout)
    intervals = {part.readout.interval for part in parts if part.readout and part.readout.compares}
    if not intervals or len({row.part for row in rows}) < 2:
        return None
    rows = _with_shrunk_lifts(rows)
    rows.sort(key=lambda row: (_rank(row.decision), row.health == HEALTHY, row.lift[0] or 0))
    return Overview(rows, intervals.pop() if len(intervals) == 1 else "interval")


def _with_shrunk_lifts(rows: list[OverviewRow]) -> list[OverviewRow]:
    """Return the rows, with a shrunk lift for each whose primary metric enough of the experiments share."""
    records = {
        position: {"experiment": row.part} | {name: getattr(row.line.row, name) for name in LIFT_INPUTS}
        for position, row in enumerate(rows)
        if row.line and row.lift != NO_SPAN
    }
    if not records:
        return rows
    lifts = Shrinkage(pa.Table.from_pylist(list(records.values()))).table["shrunk"].to_pylist()
    shrunk = dict(zip(records, lifts, strict=True))
    return [replace(row, shrunk=shrunk.get(position)) for position, row in enumerate(rows)]


def _rank(decision: str) -> float:
    """Return how bad an outcome is, from 0 for the worst. A verdict that no goal judges ranks after no verdict."""
    return _WORST_FIRST.index(decision) if decision in _WORST_FIRST else _WORST_FIRST.index("inconclusive") + 0.5


def _variant_rows(position: int, part: Part, readout: Readout) -> Iterator[OverviewRow]:
    """Yield a row for each of an experiment's variants. One that is decided group by group shows its worst group."""
    has_failed = has_failed_check(part.checks)
    by_variant: dict[str, list[Line]] = {}
    for line in (line for section in readout.weighed or readout.sections for line in section.lines):
        if bears_on_decision(readout, line):
            by_variant.setdefault(line.row.variant, []).append(line)
    outcomes: dict[str, list[tuple[str, str]]] = {}
    for row, sentence in decide_each(readout, has_failed):
        outcome = _SHIP_BY_TONE[sentence.tone] if row.decision == "ship" else row.decision
        outcomes.setdefault(row.variant, []).append((outcome, sentence.tone))
    for variant, with_segments in by_variant.items():
        lines = [line for line in with_segments if line.is_total or not readout.tests_segments]
        if not lines:
            continue
        primary = [line for line in lines if line.row.metric == lines[0].row.metric]
        shown = primary[0] if len(primary) == 1 else None
        candidates = outcomes.get(variant) or [(line.cells["verdict"], line.tone) for line in primary]
        decision, tone = min(candidates, key=lambda outcome: _rank(outcome[0]))
        troubles = [name_of(flag) for line in lines for flag in doubtful_flags(line.row)]
        if has_failed:
            troubles.append("a failed check")
        metric = readout.title(primary[0].row.metric)
        yield OverviewRow(
            position,
            f"{part.title}: {label(variant)}" if len(by_variant) > 1 else part.title,
            decision,
            tone,
            ", ".join(dict.fromkeys(troubles)) or HEALTHY,
            _day(readout),
            metric if shown else f"{metric}, worst of {len(primary):,} groups",
            shown,
            _why(readout, with_segments, lines, shown),
        )


def _why(readout: Readout, lines: list[Line], deciding: list[Line], shown: Line | None) -> str:
    """Return words on the verdicts of one variant that explain its decision, beside that of the `shown` line.

    A good lift beside a decision not to ship would otherwise be a riddle, and so would an unclear one beside a decision
    to ship. `deciding` is the `lines` without segments. A running test may yet clear its guardrails.
    """
    telling = [line for line in deciding if line.row.verdict == "worse"]
    if not telling:
        telling = [line for line in lines if line.row.verdict == "worse"]
        telling += [line for line in deciding if line.is_uncleared and line.row.decision == "inconclusive"]
    if shown and shown.row.decision == "ship" and shown.row.verdict != "better":
        telling += [line for line in deciding if line.role == "primary" and line.row.verdict == "better"]
    return list_names([_verdict_in_words(readout, line) for line in telling if line is not shown], MOST_NAMED)


def _verdict_in_words(readout: Readout, line: Line) -> str:
    """Return a line's verdict as a clause, such as "guardrail delay is worse in France"."""
    role = "guardrail " if line.role == "guardrail" else ""
    segment = "" if line.is_total else readout.segment(line.row)
    return f"{role}{readout.title(line.row.metric)} is {line.cells['verdict']}{segment and f' in {segment}'}"


def _day(readout: Readout) -> str:
    """Return how far an experiment has come, as in "19 of 28", or "" if its data has no times."""
    planned = readout.spec.population.planned_days
    if readout.is_past_plan or readout.is_past_end:
        return ENDED
    if not readout.day:
        return ""
    return f"{readout.day:,} of {planned:,}" if planned else f"{readout.day:,}"
