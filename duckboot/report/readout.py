"""A result arranged for reading: a section a metric, a line a row. Every human-readable output starts from this."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from duckboot.metrics.groups import group_names
from duckboot.report.notes import gathered
from duckboot.report.wording import MISSING, figure, label, percent, places, probability, visible
from duckboot.request.errors import counted
from duckboot.results.result_rows import ResultRows
from duckboot.results.rows import by_columns

Span = tuple[float | None, float | None, float | None]  # an estimate and its bounds
NO_SPAN: Span = (None, None, None)
TONES = {
    "better": "good",
    "non_inferior": "good",
    "worse": "bad",
    "higher": "clear",
    "lower": "clear",
    "invalid": "caution",
}


@dataclass(frozen=True)
class DisplayColumn:
    key: str
    heading: str
    numeric: bool = True
    spare: int = 0  # where room is short, the column with the highest goes first; 0 always stays


@dataclass
class Line:
    """A row as text. In a comparison, `baseline` holds the cells of a line for its control, if that is not above."""

    row: Any
    name: str
    place: dict[str, Any]
    cells: dict[str, str]
    span: Span  # on the section's scale
    baseline: dict[str, str] | None = None
    standings: list[dict[str, str]] = field(default_factory=list)  # if it opens a group of all pairs, the arms in rank

    @property
    def invalid(self) -> bool:
        return self.cells.get("verdict") == "invalid"

    @property
    def tone(self) -> str:
        return TONES.get(self.row.verdict, "unclear") if "verdict" in self.cells else "clear"


@dataclass
class Section:
    metric: str
    role: str | None = None  # if it is not a primary metric
    relative: bool = False  # whether the spans are lifts
    lines: list[Line] = field(default_factory=list)

    @property
    def heading(self) -> str:
        return f"{self.metric} ({self.role})" if self.role else self.metric

    def extent(self) -> tuple[float, float]:
        """The range to draw. An interval far wider than the rest runs off the edge, and so leaves them readable."""
        spans = [ends for line in self.lines if (ends := _finite(line.span))]
        if not spans:
            return 0, 0
        widths = sorted(max(span) - min(span) for span in spans)
        reach = 5 * widths[len(widths) * 3 // 4] or math.inf
        return (
            min(max(min(span), span[0] - reach) for span in spans),
            max(min(max(span), span[0] + reach) for span in spans),
        )


class Readout:
    def __init__(self, result: ResultRows[Any], most: int | None = None) -> None:
        """Arranges the first `most` rows."""
        self.wide, groups, result = result.spec.wide, result.groups, result.long
        places = {group: place for place, group in enumerate(dict.fromkeys(groups))} if self.wide else {}
        if self.wide and most:
            most = sum(places[group] < most for group in groups)
        self.spec, self._result = result.spec, result
        self.rows = result[:most]
        # With `wide`, the line that each row belongs to.
        self.wide_places = {id(row): places[group] for row, group in zip(self.rows, groups, strict=False) if self.wide}
        self.left_out = len(places) - len(set(self.wide_places.values())) if self.wide else len(result) - len(self.rows)
        self.ranks = self.spec.against == "all"
        self.compares = self.spec.verb == "compare"
        self.by = by_columns(self.spec) + ["look"] * self.spec.history
        self.by_names = group_names(self.spec) + ["look"] * self.spec.history
        self.looks_ahead = bool(self.spec.future or self.spec.periods)
        self.interval = f"{100 * self.spec.level:.10g}% {'range' if self.looks_ahead else 'interval'}"
        self.interval = self.interval.replace("interval", "band") if self.spec.simultaneous else self.interval
        self.fans = {id(self.rows[place]): fan for place, fan in result.fans.items() if place < len(self.rows)}
        self.notes = gathered([row.note for row in self.rows])
        self._marks: dict[int, list[str]] = {}
        for note in self.notes:
            for index in note.rows if note.number else ():
                self._marks.setdefault(id(self.rows[index]), []).append(str(note.number))
        self._arms = len({row.variant for row in self.rows}) if self.compares else 0
        metrics: dict[str, list[Any]] = {}
        for row in self.rows:
            metrics.setdefault(row.metric, []).append(row)
        self.sections = [self._section(rows) for rows in metrics.values()]
        self.columns = list(self._columns())

    def deciding(self) -> list[Any]:
        """A row for each decision. Beside an overall one, the segments' are left to the column."""
        rows = [row for row in self._result.latest() if row.decision] if self.spec.goals else []
        rows = [row for row in rows if "overall" in row.flags or not self.spec.heterogeneity]
        return list({(self.group(row), row.variant, row.control): row for row in rows}.values())

    def group(self, row: Any) -> str:
        if self.spec.periods:
            return ", ".join([*map(label, row.group.values()), MISSING if row.period is None else label(row.period)])
        return "overall" if "overall" in row.flags else ", ".join(map(label, row.group.values()))

    def place(self, row: Any) -> dict[str, Any]:
        """A row's group and, in a history, its day."""
        return dict(row.group | ({"look": row.look} if self.spec.history else {}))

    def _placed(self, row: Any) -> str:
        return ", ".join(map(label, self.place(row).values())) if self.spec.history else self.group(row)

    def name(self, row: Any) -> str:
        """What tells a row from the others of its metric."""
        arm = self.arm(row) if self.compares and (self._arms > 1 or not self.by) else ""
        return ", ".join(filter(None, (self._placed(row), arm)))

    def arm(self, row: Any) -> str:
        return f"{label(row.variant)} vs {label(row.control)}" if self.ranks else label(row.variant)

    def subject(self) -> str:
        """What was compared or estimated, in a line."""
        by = f" by {', '.join(map(visible, self.by_names))}" if self.by else ""
        where = f", where {visible(' '.join(self.spec.where.split()))}" if self.spec.where else ""
        if self.spec.periods:
            return f"Forecast for {counted(self.spec.periods, 'period')}{by}{where}"
        if self.spec.future:
            return f"Ranges for {counted(self.spec.future, 'new period' if self.spec.time else 'new unit')}{by}{where}"
        if not self.compares:
            return f"Estimates{by}{where}"
        if self.ranks:
            return f"Each {label(self.spec.variant)} against every other{by}{where}"
        variants, controls = ({label(row[side]) for row in self.rows} for side in ("variant", "control"))
        arms = variants.pop() if len(variants) == 1 else f"Each {label(self.spec.variant)}"
        return f"{arms} against {controls.pop() if len(controls) == 1 else 'the one before'}{by}{where}"

    def method(self, with_sizes: bool = False) -> Iterator[str]:
        """How the figures were made, in a few sentences."""
        spec = self.spec
        sides = ("control", "variant") if with_sizes and self.compares and not self.by else ()
        sizes = dict.fromkeys((row[side], row[f"{side}_units"]) for side in sides for row in self.rows)
        if 0 < len(sizes) == len({arm for arm, _ in sizes}) <= 4:
            yield f"Units: {', '.join(f'{units:,} in {label(arm)}' for arm, units in sizes)}."
        if self.compares and any(row.p_adjusted not in (None, row.p_value) for row in self.rows):
            yield f"Verdicts and p are corrected for the number of tests ({spec.correction})."
        if self.ranks:
            yield "P(best) is how often an arm leads all the others: by the metric's goal, or else as the highest."
        if spec.simultaneous:
            yield "A band's intervals hold together over all of a metric's rows."
        if spec.sequential and self.rows:
            last = self._result.latest()[0].look
            yield f"As of the end of {last}. Intervals and p allow for a look on each of {spec.planned_days} days."
        if self.compares and spec.heterogeneity:
            scales = {"lift" if section.relative else "difference" for section in self.sections}
            effect = scales.pop() if len(scales) == 1 else "change, as shown,"
            yield f"A small gap p says that a segment's {effect} is unlike the other segments'."
        units = ", ".join(map(visible, spec.clusters)) or "row"
        units = "the sketch's unit" if spec.sketched and not spec.unit else units
        counts = sorted({row.resamples for row in self.rows} or {spec.resamples})
        fewest = f"{counts[0]:,} to " if counts[1:] else ""
        yield f"{fewest}{counted(counts[-1], 'resample')} by {units}, seed {spec.seed}."

    def _columns(self) -> Iterator[DisplayColumn]:
        if naming := [*self.by_names, *self.spec.clusters * bool(self.spec.periods)]:
            yield DisplayColumn("group", ", ".join(map(visible, naming)), numeric=False)
        if self.compares:
            yield DisplayColumn("arm", label(self.spec.variant), numeric=False)
        if not self.spec.periods:
            yield DisplayColumn("units", "units", spare=3)
        yield DisplayColumn("estimate", "estimate")
        if self.ranks:
            yield DisplayColumn("best", "P(best)")
        if self.compares:
            lifts = [line.cells["change"].endswith("%") for section in self.sections for line in section.lines]
            if any(lifts):
                yield DisplayColumn("difference", "difference", spare=4)
            yield DisplayColumn("change", "lift" if all(lifts) else "change" if any(lifts) else "difference")
        yield DisplayColumn("interval", self.interval)
        if self.compares:
            yield DisplayColumn("p", "p", spare=2)
            if self.spec.scheme == "bayesian":
                yield DisplayColumn("chance", "P(higher)")
            if self.spec.heterogeneity:
                yield DisplayColumn("gap", "gap p")
            yield DisplayColumn("verdict", "verdict", numeric=False)
        if self._marks:
            yield DisplayColumn("marks", "", numeric=False)

    def _section(self, rows: list[Any]) -> Section:
        title = " ".join(self._result.titles.get(rows[0].metric, rows[0].metric).split())
        role = getattr(rows[0], "metric_role", None)
        section = Section(visible(title), role if role != "primary" else None)
        spans = [_difference(row) if self.compares else (row.estimate, row.low, row.high) for row in rows]
        decimals = _aligned(spans)
        for row, span, each in zip(rows, spans, decimals, strict=True):
            marks = self._marks.get(id(row))
            cells = {"group": self._placed(row), "marks": f"[{','.join(marks)}]" if marks else ""}
            if not self.compares:
                show = partial(figure, decimals=each)
                cells |= {"estimate": show(row.estimate), "interval": _between(span, show)}
                cells |= {} if self.spec.periods else {"units": f"{row.units:,}"}
                cells |= {"low": show(row.low), "high": show(row.high)} if self.wide else {}
            section.lines.append(Line(row, self.name(row), self.place(row), cells, span))
        if self.compares:
            _compare(section, decimals)
        if self.ranks:
            self._rank(section)
        return section

    def _rank(self, section: Section) -> None:
        """Lists each group's arms first, from the likeliest to be best. Its lines then show only the pairs."""
        for _, own in groupby(section.lines, lambda line: line.cells["group"]):
            lines, arms, chances = list(own), dict[str, dict[str, str]](), dict[str, float | None]()
            for line in lines:
                row, variant = line.row, {key: line.cells.pop(key) for key in ("arm", "units", "estimate")}
                for cells, chance in ((line.baseline, row.control_prob_best), (variant, row.prob_best)):
                    if cells and chances.get(cells["arm"]) is None:
                        arms[cells["arm"]], chances[cells["arm"]] = cells, chance
                line.baseline, line.cells["arm"] = None, self.arm(row)
            for arm in sorted(arms, key=lambda arm: (chances[arm] is None, -(chances[arm] or 0))):
                lines[0].standings.append(arms[arm] | {"group": lines[0].cells["group"], "best": _chance(chances[arm])})


def _compare(section: Section, decimals: list[int | None]) -> None:
    """Fills in the lines of a comparison."""
    lifts = [_lift(line.row) for line in section.lines]
    section.relative = _reads_as_lifts([line.row for line in section.lines])
    group_decimals: dict[str, int] = {}
    for line, each in zip(section.lines, decimals, strict=True):
        if each is not None:
            group_decimals[line.cells["group"]] = max(each, group_decimals.get(line.cells["group"], each))
    above = set()
    for line, lift, lift_decimals in zip(section.lines, lifts, _aligned(lifts), strict=True):
        row, group = line.row, line.cells["group"]
        plain = partial(figure, decimals=group_decimals.get(group))
        span, show = line.span, partial(plain, sign="+")
        if section.relative:
            line.span = lift
            if lift != NO_SPAN:
                span, show = lift, partial(percent, decimals=lift_decimals)
        control, variant = (
            {"arm": label(row[side]), "units": f"{row[f'{side}_units']:,}", "estimate": plain(row[f"{side}_estimate"])}
            for side in ("control", "variant")
        )
        if (group, *control.values()) not in above:
            line.baseline = {"group": group, **control}
        above |= {(group, *control.values()), (group, *variant.values())}
        gap_p = row.lift_gap_p_value if section.relative else row.gap_p_value
        line.cells |= variant | {
            "difference": plain(row.difference, sign="+"),
            "change": show(span[0]),
            "interval": _between(span, show),
            "p": probability(row.p_value if row.p_adjusted is None else row.p_adjusted),
            "chance": probability(row.prob_greater),
            "gap": "" if gap_p is None else probability(gap_p),
            "verdict": row.verdict.replace("_", "-"),
        }


def _chance(share: float | None) -> str:
    """Resamples cannot show a certainty."""
    return MISSING if share is None else "<1%" if share < 0.01 else ">99%" if share > 0.99 else f"{share:.0%}"


def _reads_as_lifts(rows: list[Any]) -> bool:
    """A share of the control means something only for a positive quantity, and most rows must have one."""
    compared = [row for row in rows if row.difference is not None]
    if any(row.signed or row.control_estimate <= 0 for row in compared):
        return False
    return 2 * sum(_lift(row) != NO_SPAN for row in compared) > len(compared)


def _finite(span: Span) -> list[float]:
    """The estimate and its bounds, with an open one placed as far out as the other."""
    ends = [end for end in span if end is not None and math.isfinite(end)]
    return [*ends, 2 * ends[0] - ends[1]] if len(ends) == 2 else ends


def _difference(row: Any) -> Span:
    return row.difference, row.difference_low, row.difference_high


def _lift(row: Any) -> Span:
    """The lift, unless it lacks a bound that the difference has, as when the control may be zero."""
    lift = row.lift, row.lift_low, row.lift_high
    known = [[end is not None and math.isfinite(end) for end in span] for span in (lift, _difference(row))]
    return lift if known[0] == known[1] else NO_SPAN


def _aligned(spans: Sequence[Span]) -> list[int | None]:
    """Decimal places for a column: the same throughout, but for an interval so narrow that it needs more."""
    own = [places(*span) for span in spans]
    known = sorted(each for each in own if each is not None)
    if not known:
        return own
    usual = known[len(known) // 2]
    return [usual if each is None else max(usual, each - 1) for each in own]


def _between(span: Span, show: Callable[[float | None], str]) -> str:
    _, low, high = span
    if low is None or high is None:
        return MISSING
    if math.isinf(low):
        return "unbounded" if math.isinf(high) else f"at most {show(high)}"
    return f"at least {show(low)}" if math.isinf(high) else f"{show(low)} to {show(high)}"


def grid(section: Section) -> Iterator[tuple[dict[str, str], Line | None]]:
    """A section's table, line by line. A control's cells come with no Line, and an arm under it with no group."""
    group = None
    for line in section.lines:
        for cells, owner in (*((each, None) for each in (*line.standings, line.baseline)), (line.cells, line)):
            if cells:
                yield cells | {"group": ""} if "arm" in cells and cells["group"] == group else cells, owner
                group = cells["group"]
