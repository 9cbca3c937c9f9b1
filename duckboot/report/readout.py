"""A result arranged for reading: a section a metric, a line a row. Every human-readable output starts from this."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from duckboot.metrics.groups import group_names
from duckboot.report import sections
from duckboot.report.pictures.scales import in_order_of_time
from duckboot.report.sections import ALL, DisplayColumn, Line, Section, footnote_marks, gather_footnotes
from duckboot.report.wording import (
    MISSING,
    column_decimals,
    difference_of,
    figure,
    interval_text,
    isolate_name,
    label,
    prose,
)
from duckboot.request.errors import counted
from duckboot.results.result_rows import ResultRows
from duckboot.results.rows import by_columns
from duckboot.results.wide import ENDINGS
from duckboot.support.interfaces import spelt

ROLES = ("primary", "guardrail", "secondary")
_HIGHEST = "P(highest) is how often an arm is above all the others. Where less is better, say so in [[goals]]."


class Readout:
    def __init__(self, result: ResultRows[Any], most: int | None = None) -> None:
        """Arranges the first `most` rows."""
        self.wide, groups, result = result.spec.wide, result.groups, result.long
        places = {group: place for place, group in enumerate(dict.fromkeys(groups))} if self.wide else {}
        if self.wide and most:
            most = sum(places[group] < most for group in groups)
        self.spec, self.result = result.spec, result
        self.rows = result[:most]
        # With `wide`, the line that each row belongs to.
        self.wide_places = [places[group] for group in groups[: len(self.rows)]] if self.wide else []
        self.left_out = len(places) - len(set(self.wide_places)) if self.wide else len(result) - len(self.rows)
        self.ranks = self.spec.decision.against == "all"
        self.compares = self.spec.verb == "compare"
        self.by = by_columns(self.spec) + ["look"] * self.spec.decision.history
        self.by_names = group_names(self.spec) + ["look"] * self.spec.decision.history
        self.looks_ahead = bool(self.spec.inference.future or self.spec.inference.periods)
        self.interval = f"{100 * self.spec.inference.level:.10g}% {'range' if self.looks_ahead else 'interval'}"
        self.interval = self.interval.replace("interval", "band") if self.spec.inference.simultaneous else self.interval
        self.last_look = max(row.look for row in result) if self.spec.population.sequential else None
        self.notes = gather_footnotes([row.notes for row in self.rows])
        self._marks = footnote_marks(self.notes)
        self._totals = {id(result[position]): places for position, places in result.subtotals.items()}
        self._arms = len({row.variant for row in self.rows}) if self.compares else 0
        metrics: dict[str, list[int]] = {}
        # A query's rows keep the order that it gave them.
        self.order = range(len(self.rows)) if result.query else in_order_of_time(self.rows)
        for position in self.order:
            metrics.setdefault(self.rows[position].metric, []).append(position)
        self.sections = sorted(map(self._section, metrics.values()), key=lambda section: ROLES.index(section.role))
        self.columns = list(self._columns())

    def is_current(self, row: Any) -> bool:
        """In a history, only the last look is."""
        return not self.last_look or row.look == self.last_look

    def current(self, section: Section) -> list[Line]:
        return [line for line in section.lines if self.is_current(line.row)]

    def title(self, metric: str) -> str:
        return isolate_name(" ".join(self.result.titles.get(metric, metric).split()))

    def labels(self, row: Any) -> list[str]:
        """Of its `by` columns."""
        summed = self._totals.get(id(row), ())
        return [ALL if place in summed else label(value) for place, value in enumerate(row.group.values())]

    def group(self, row: Any) -> str:
        if self.spec.inference.periods:
            return ", ".join([*self.labels(row), MISSING if row.period is None else label(row.period)])
        if row.group and len(self._totals.get(id(row), ())) == len(row.group):
            return ALL
        return "overall" if "overall" in row.flags else ", ".join(self.labels(row))

    def _placed(self, row: Any) -> str:
        """A row's group and, in a history, its day."""
        return ", ".join([*self.labels(row), label(row.look)]) if self.spec.decision.history else self.group(row)

    def name(self, row: Any, dated: bool = True) -> str:
        """What tells a row from the others of its metric or, if not `dated`, from those of its look."""
        arm = self.arm(row) if self.compares and (self._arms > 1 or not self.spec.population.by) else ""
        return ", ".join(filter(None, (self._placed(row) if dated else self.group(row), arm)))

    def arm(self, row: Any) -> str:
        return sections.pair_name(row) if self.ranks else label(row.variant)

    @property
    def filter(self) -> str:
        return describe_filter(self.spec.population.where)

    def subject(self) -> str:
        """What was compared or estimated, and on which rows, in a line."""
        return ", ".join(filter(None, [self.topic(), self.filter]))

    def topic(self) -> str:
        spec, names = self.spec, group_names(self.spec)
        by = f" by {', '.join(map(isolate_name, names))}" if names else ""
        if spec.inference.periods:
            return f"Forecast for {counted(spec.inference.periods, 'period')}{by}"
        if spec.inference.future:
            return (
                f"Ranges for {counted(spec.inference.future, 'new period' if spec.sampling.time else 'new unit')}{by}"
            )
        if not self.compares:
            return f"Estimates{by}"
        if self.ranks:
            return f"Each {label(spec.population.variant)} against every other{by}"
        variants, controls = ({label(row[side]) for row in self.rows} for side in ("variant", "control"))
        arms = variants.pop() if len(variants) == 1 else f"Each {label(spec.population.variant)}"
        daily = ", day by day" * spec.decision.history
        return f"{arms} against {controls.pop() if len(controls) == 1 else 'the one before'}{by}{daily}"

    def method(self, with_sizes: bool = False) -> Iterator[str]:
        """How the figures were made, in a few sentences."""
        spec = self.spec
        sides = ("control", "variant") if with_sizes and self.compares and not self.by else ()
        sizes = dict.fromkeys((row[side], row[f"{side}_units"]) for side in sides for row in self.rows)
        if 0 < len(sizes) == len({arm for arm, _ in sizes}) <= 4:
            yield f"Units: {', '.join(f'{units:,} in {label(arm)}' for arm, units in sizes)}."
        if self.compares and any(row.p_adjusted not in (None, row.p_value) for row in self.rows):
            yield f"Verdicts and p are corrected for the number of tests ({spec.decision.correction})."
        if any(section.role == "secondary" for section in self.sections):
            yield "Exploratory metrics are not corrected, so some will differ by chance."
        if self.ranks:
            by_goal = "P(best) is how often an arm leads all the others: by the metric's goal, or else as the highest."
            yield by_goal if spec.decision.goals else spelt(_HIGHEST)
        if spec.inference.simultaneous:
            yield "A band's intervals hold together over all of a metric's rows."
        if spec.population.sequential:
            days = spec.population.planned_days
            yield f"As of the end of {self.last_look}. Intervals and p allow for a look on each of {days} days."
        if self.compares and spec.population.heterogeneity:
            scales = {"lift" if section.relative else "difference" for section in self.sections}
            effect = scales.pop() if len(scales) == 1 else "change, as shown,"
            yield f"A small gap p says that a segment's {effect} is unlike the other segments'."
        units = ", ".join(map(isolate_name, spec.clusters)) or "row"
        units = "the sketch's unit" if spec.population.sketched and not spec.sampling.unit else units
        counts = sorted({row.resamples for row in self.rows} or {spec.inference.resamples})
        fewest = f"{counts[0]:,} to " if counts[1:] else ""
        yield f"{fewest}{counted(counts[-1], 'resample')} by {units}, seed {spec.inference.seed}."

    def _columns(self) -> Iterator[DisplayColumn]:
        if naming := [*self.by_names, *self.spec.clusters * bool(self.spec.inference.periods)]:
            yield DisplayColumn("group", ", ".join(map(isolate_name, naming)), numeric=False)
        if self.compares:
            yield DisplayColumn("arm", label(self.spec.population.variant), numeric=False)
        if not self.spec.inference.periods:
            yield DisplayColumn("units", "units", spare=3)
        yield DisplayColumn("estimate", "estimate")
        if self.ranks:
            yield DisplayColumn("best", "P(best)" if self.spec.decision.goals else "P(highest)")
        if self.compares:
            lifts = [line.cells["change"].endswith("%") for section in self.sections for line in section.lines]
            if any(lifts):
                yield DisplayColumn("difference", "difference", spare=4)
            yield DisplayColumn("change", "lift" if all(lifts) else "change" if any(lifts) else "difference")
        yield DisplayColumn("interval", self.interval)
        if self.compares:
            yield DisplayColumn("p", "p", spare=2)
            if self.spec.inference.scheme == "bayesian":
                yield DisplayColumn("chance", "P(higher)")
            if self.spec.population.heterogeneity:
                yield DisplayColumn("gap", "gap p")
            yield DisplayColumn("verdict", "verdict", numeric=False)
        if self._marks:
            yield DisplayColumn("marks", "", numeric=False)

    def _section(self, positions: list[int]) -> Section:
        rows = [self.rows[position] for position in positions]
        section = self._empty_section(rows[0])
        spans = [difference_of(row) if self.compares else (row.estimate, row.low, row.high) for row in rows]
        decimals = column_decimals(spans)
        for position, row, span, each in zip(positions, rows, spans, decimals, strict=True):
            cells = {"group": self._placed(row), "marks": self._marks.get(position, "")}
            if not self.compares:
                show = partial(figure, decimals=each)
                cells |= {"estimate": show(row.estimate), "interval": interval_text(span, show)}
                cells |= {} if self.spec.inference.periods else {"units": f"{row.units:,}"}
                cells |= {"low": show(row.low), "high": show(row.high)} if self.wide else {}
            place = row.group | ({"look": row.look} if self.spec.decision.history else {})
            is_total = "overall" in row.flags or id(row) in self._totals
            line = Line(row, position, self.name(row), place, cells, span, is_total, section.role == "secondary")
            section.lines.append(line)
        if self.compares:
            sections.fill_in_comparisons(section, decimals)
        if self.ranks:
            sections.rank_arms(section)
        return section

    def _empty_section(self, row: Any) -> Section:
        """Return a section without lines for the row's metric, in the role that its verdict was given in."""
        title = self.title(row.metric)
        if not self.compares:
            return Section(title, "primary")
        margin = row.metric_margin
        if margin and row.metric_goal == "higher":
            margin = -margin
        return Section(title, row.metric_role, row.metric_goal, margin)


def describe_filter(where: str | None) -> str:
    return f"where {prose(' '.join(where.split()))}" if where else ""


# A wide result for reading: a line for each group, with the metrics side by side.


def side_by_side(readout: Readout) -> Readout:
    """The same readout with one section, which has no heading."""
    lines: dict[int, Line] = {}
    marks: dict[int, set[int]] = {}
    figures = []
    for place, section in enumerate(readout.sections):
        keys = [f"metric{place}{ending}" for ending in ENDINGS]
        figures += [DisplayColumn(key, section.metric + ending) for key, ending in zip(keys, ENDINGS, strict=True)]
        for line in section.lines:
            group = readout.wide_places[line.position]
            joined = lines.setdefault(group, replace(line, cells={"group": line.cells["group"]}))
            joined.cells |= {key: line.cells[name] for key, name in zip(keys, ("estimate", "low", "high"), strict=True)}
    for note in readout.notes:
        for index in note.rows if note.number else ():
            marks.setdefault(readout.wide_places[index], set()).add(note.number or 0)
    for group, numbers in marks.items():
        lines[group].cells["marks"] = f"[{','.join(map(str, sorted(numbers)))}]"
    wide = copy(readout)
    before, after = ([each for each in readout.columns if each.key == key] for key in ("group", "marks"))
    wide.columns, wide.sections = (
        [*before, *figures, *after],
        [Section("", lines=[lines[each] for each in dict.fromkeys(readout.wide_places[at] for at in readout.order)])],
    )
    return wide
