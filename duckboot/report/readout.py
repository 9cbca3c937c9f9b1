"""A Readout arranges a result for reading. Every output for people starts from one."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from datetime import date, datetime, time
from functools import partial
from typing import Any

from duckboot.metrics.groups import group_names
from duckboot.report.footnotes import Footnotes, Marks, NotedRow, gather_footnotes, mark_text
from duckboot.report.pictures.scales import reading_order
from duckboot.report.sections import (
    ALL,
    DisplayColumn,
    Line,
    Section,
    fill_in_comparisons,
    pair_name,
    rank_arms,
)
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
from duckboot.request.errors import count_noun
from duckboot.request.times import time_zone
from duckboot.results.result_rows import ResultRows
from duckboot.results.rows import by_columns
from duckboot.results.wide import ENDINGS
from duckboot.support.caching import cached_property
from duckboot.support.messages import spell_marks

ROLES = ("primary", "guardrail", "secondary")
_HIGHEST = "P(highest) is how often an arm is above all the others. Where less is better, say so in [[goals]]."


class Readout:
    """A Readout has a result as text: a section for each metric, a line for each row, and a table's columns.

    `left_out` counts the lines that are not shown, and `interval` names the intervals, as in "95% range".
    """

    def __init__(self, result: ResultRows[Any], most: int | None = None, marks: Marks | None = None) -> None:
        """Arrange the first `most` rows of the result, or with `wide` its first `most` groups. None means all.

        `marks` are the numbers of each row's footnotes, if those are shared with other results.
        """
        self.original = result
        self.spec = spec = result.spec
        self.result = result.long

        # What the request means for a report is worked out here, so that the renderers need not read options.
        self.wide = spec.wide
        self.compares = spec.verb == "compare"
        self.ranks = spec.decision.against == "all"
        self.has_goals = bool(spec.decision.goals)
        self.has_planned_split = bool(spec.decision.split)
        self.is_grouped = bool(spec.population.by)
        self.tests_segments = bool(spec.population.heterogeneity)  # the groups are segments, beside an overall row
        self.is_history = bool(spec.decision.history)  # a sequential test, with rows for every daily look
        self.is_forecast = bool(spec.inference.periods)
        self.looks_ahead = self.is_forecast or bool(spec.inference.future)
        self.alpha = spec.inference.alpha
        self.last_look = max(row.look for row in self.result) if spec.population.sequential else None
        # The day of the test, counted from 1, or 0 if it is neither sequential nor from logs.
        self.day = max((row.test_day for row in self.result), default=0) if self.compares else 0
        self.is_past_plan = 0 < spec.population.planned_days <= self.day
        self.is_past_end = self.compares and any(row.is_past_end for row in self.result)  # the end is `ended_at`
        self._latest = set(map(id, self.result.latest() if self.is_history else ()))  # each experiment has its own
        look = ["look"] if self.is_history else []
        self.by = by_columns(spec) + look
        self.by_names = group_names(spec) + look
        noun = "band" if spec.inference.simultaneous else "interval"
        self.interval = f"{100 * spec.inference.level:.10g}% {'range' if self.looks_ahead else noun}"
        self.units_name = "units"
        if spec.inference.future:  # the count is of the data, and could be taken for that of the range
            self.units_name = "past periods" if spec.sampling.time else "past units"

        self.wide_places: list[int] = []  # with `wide`, the number of the line that each row belongs to
        if self.wide:
            line_numbers = {group: number for number, group in enumerate(dict.fromkeys(result.groups))}
            if most:
                # `most` counted groups, and now counts the rows of those groups.
                most = sum(line_numbers[group] < most for group in result.groups)
            self.rows = self.result[:most]
            self.wide_places = [line_numbers[group] for group in result.groups[: len(self.rows)]]
            self.left_out = len(line_numbers) - len(set(self.wide_places))
        else:
            self.rows = self.result[:most]
            self.left_out = len(self.result) - len(self.rows)

        self._totals = {id(self.result[position]): summed for position, summed in self.result.subtotals.items()}
        self._arms = len({row.variant for row in self.rows}) if self.compares else 0
        # A query's rows keep the order that it gave them.
        self.order = range(len(self.rows)) if self.result.query else reading_order(self.rows)
        self._ranks = {id(self.rows[position]): rank for rank, position in enumerate(self.order)}
        self.marks = self.notes.marks() if marks is None else marks
        metrics: dict[str, list[int]] = {}
        for position in self.order:
            metrics.setdefault(self.rows[position].metric, []).append(position)
        self.sections = sorted(map(self._section, metrics.values()), key=lambda section: ROLES.index(section.role))
        self.columns = list(self._columns())

    @cached_property
    def notes(self) -> Footnotes:
        return gather_footnotes(self.noted_rows())

    def noted_rows(self) -> list[NotedRow]:
        return [self.noted(row, self.is_history) for row in self.rows]

    def noted(self, row: Any, dated: bool = False) -> NotedRow:
        """Return the row's notes, with its name for a sentence. With `dated`, that includes the day of its look."""
        decides = not self.is_exploratory(row)
        rank = self._ranks.get(id(row), len(self.rows))
        series = self.series(row) if self.is_forecast else None
        title, name = self.title(row.metric), self.phrase(row, dated)
        return NotedRow(row.notes, title, name, decides, self.is_current(row), rank, series=series)

    def whole(self) -> "Readout":
        """Return the readout of all the result's rows, for sentences that must not miss one that is not shown."""
        return Readout(self.result, marks={}) if self.left_out else self

    def is_current(self, row: Any) -> bool:
        """Return whether the row is from the last look. Outside a sequential test, every row is current."""
        return not self.is_history or id(row) in self._latest

    def is_exploratory(self, row: Any) -> bool:
        return self.compares and row.metric_role == "secondary"

    @property
    def weighed(self) -> list[Section]:
        """The sections of the primary metrics and the guardrails, which are those that a decision rests on."""
        return [section for section in self.sections if section.role != "secondary"]

    def current(self, section: Section) -> list[Line]:
        return [line for line in section.lines if self.is_current(line.row)]

    def title(self, metric: str) -> str:
        """Return the metric's title, or else its name, on one line."""
        return isolate_name(" ".join(self.result.titles.get(metric, metric).split()))

    def labels(self, row: Any) -> list[str]:
        """Return the row's value of each `by` column as text, with "(all)" for a column that it sums over."""
        summed = self._totals.get(id(row), ())
        return [ALL if column in summed else label(value) for column, value in enumerate(row.group.values())]

    def period(self, row: Any) -> str:
        """Return the period of a forecast's row, on the forecast's clock. A day is named without its time."""
        period, zone = row.period, self.spec.population.timezone
        if isinstance(period, datetime):
            if zone and period.tzinfo:
                period = period.astimezone(time_zone(zone))
            if period.time() == time.min and self._forecasts_whole_days:
                period = period.date()
        return MISSING if period is None else label(period)

    @cached_property
    def _forecasts_whole_days(self) -> bool:
        return all((fan.past == fan.past.astype("datetime64[D]")).all() for fan in self.result.fans.values())

    def group(self, row: Any) -> str:
        """Return the name of the row's group: its labels, and in a forecast its period too."""
        if self.is_forecast:
            return ", ".join([*self.labels(row), self.period(row)])
        if self._is_grand_total(row):
            return ALL
        return "overall" if "overall" in row.flags else ", ".join(self.labels(row))

    def segment(self, row: Any) -> str:
        """Return the name of the row's group for a sentence, where a label such as 0 needs its column: "womens = 0"."""
        if self.is_forecast:
            return ", ".join(filter(None, [self.series(row), self.period(row)]))
        return self.group(row) if self._is_grand_total(row) or "overall" in row.flags else self.series(row)

    def series(self, row: Any) -> str:
        """Return the row's labels as `segment` writes them. In a forecast they name a series, of many periods."""
        named = zip(self.by_names, row.group.values(), self.labels(row), strict=False)
        return ", ".join(
            text if _speaks_for_itself(value) else f"{isolate_name(column)} = {text}" for column, value, text in named
        )

    def phrase(self, row: Any, dated: bool = False) -> str:
        """Return the row's `name` for a sentence, with its group written as by `segment`."""
        look = label(row.look) if dated and self.is_history else ""
        return ", ".join(filter(None, (self.segment(row), look, self._telling_arm(row))))

    def _telling_arm(self, row: Any) -> str:
        return self.arm(row) if self.compares and (self._arms > 1 or not self.is_grouped) else ""

    def _is_grand_total(self, row: Any) -> bool:
        return bool(row.group) and len(self._totals.get(id(row), ())) == len(row.group)

    def _dated_group(self, row: Any) -> str:
        """Return the name of the row's group and, in a history, of its day."""
        return ", ".join([*self.labels(row), label(row.look)]) if self.is_history else self.group(row)

    def name(self, row: Any, dated: bool) -> str:
        """Return what tells a row from the others of its metric: its group and, in a comparison, its arm.

        The arm is left out if there are groups and only one variant. With `dated`, a row of a sequential test's history
        is named by its day too.
        """
        return ", ".join(filter(None, (self._dated_group(row) if dated else self.group(row), self._telling_arm(row))))

    def arm(self, row: Any) -> str:
        return pair_name(row) if self.ranks else label(row.variant)

    @property
    def filter(self) -> str:
        return describe_filter(self.spec.population.where)

    def subject(self) -> str:
        """Return one line that says what was compared or estimated, and on which rows."""
        return ", ".join(filter(None, [self.topic(), self.filter]))

    def topic(self) -> str:
        """Return the report's title, which says what was asked for, as in "B against A by country"."""
        spec, names = self.spec, group_names(self.spec)
        by = f" by {', '.join(map(isolate_name, names))}" if names else ""
        if spec.inference.periods:
            return f"Forecast for {count_noun(spec.inference.periods, 'period')}{by}"
        if spec.inference.future:
            noun = "new period" if spec.sampling.time else "new unit"
            return f"Ranges for {count_noun(spec.inference.future, noun)}{by}"
        if not self.compares:
            return f"Estimates{by}"
        if self.ranks:
            return f"Each {label(spec.population.variant)} against every other{by}"
        variants, controls = ({label(row[side]) for row in self.rows} for side in ("variant", "control"))
        arms = variants.pop() if len(variants) == 1 else f"Each {label(spec.population.variant)}"
        daily = ", day by day" if self.is_history else ""
        several = "the one before" if spec.decision.against == "previous" else "its control"
        return f"{arms} against {controls.pop() if len(controls) == 1 else several}{by}{daily}"

    def method(self, with_sizes: bool = False) -> Iterator[str]:
        """Yield the sentences under a table that say how its figures were made.

        `with_sizes` adds the arms' sizes, for a table that has no room for a column of units.
        """
        spec = self.spec
        sizes: dict[tuple[Any, int], None] = {}
        if with_sizes and self.compares and not self.by:
            sides = ("control", "variant")
            sizes = dict.fromkeys((row[side], row[f"{side}_units"]) for side in sides for row in self.rows)
        # The sizes are stated only if the arms are few, and each has the same size for every metric.
        if 0 < len(sizes) == len({arm for arm, _ in sizes}) <= 4:
            yield f"Units: {', '.join(f'{units:,} in {label(arm)}' for arm, units in sizes)}."
        if self.compares and any(row.p_adjusted not in (None, row.p_value) for row in self.rows):
            yield f"Verdicts and p are corrected for the number of tests ({spec.decision.correction})."
        if any(section.role == "secondary" for section in self.sections):
            yield "Exploratory metrics are not corrected, so some will differ by chance."
        if self.ranks:
            by_goal = "P(best) is how often an arm leads all the others: by the metric's goal, or else as the highest."
            yield by_goal if spec.decision.goals else spell_marks(_HIGHEST)
        if spec.inference.simultaneous:
            yield "A band's intervals hold together over all of a metric's rows."
        if spec.population.sequential:
            days = spec.population.planned_days
            yield f"As of the end of {self.last_look}, day {self.day}. Intervals and p allow for {days} daily looks."
        if self.compares and spec.population.heterogeneity:
            scales = {"lift" if section.relative else "difference" for section in self.sections}
            effect = scales.pop() if len(scales) == 1 else "change, as shown,"
            yield f"A small gap p says that a segment's {effect} is unlike the other segments'."
        units = ", ".join(map(isolate_name, spec.clusters)) or "row"
        units = "the sketch's unit" if spec.population.sketched and not spec.sampling.unit else units
        counts = sorted({row.resamples for row in self.rows} or {spec.inference.resamples})
        fewest = f"{counts[0]:,} to " if len(counts) > 1 else ""
        yield f"{fewest}{count_noun(counts[-1], 'resample')} by {units}, seed {spec.inference.seed}."

    def _columns(self) -> Iterator[DisplayColumn]:
        """Yield the columns of the table for people, from left to right, without any that the result cannot fill."""
        naming = [*self.by_names, *self.spec.clusters] if self.is_forecast else self.by_names
        if naming:
            yield DisplayColumn("group", ", ".join(map(isolate_name, naming)), numeric=False)
        if self.compares:
            yield DisplayColumn("arm", label(self.spec.population.variant), numeric=False)
        if not self.is_forecast:
            yield DisplayColumn("units", self.units_name, spare=3)
        yield DisplayColumn("estimate", "estimate")
        if self.ranks:
            yield DisplayColumn("best", "P(best)" if self.has_goals else "P(highest)")
        if self.compares:
            lines = (line for section in self.sections for line in section.lines)
            lifts = [line.shows_lift for line in lines if line.row.difference is not None] or [False]
            if any(lifts):
                yield DisplayColumn("difference", "difference", spare=4)
            yield DisplayColumn("change", "lift" if all(lifts) else "change" if any(lifts) else "difference")
        yield DisplayColumn("interval", self.interval)
        if self.compares:
            yield DisplayColumn("p", "p", spare=2)
            if self.spec.inference.scheme == "bayesian":
                yield DisplayColumn("chance", "P(higher)")
            if self.tests_segments:
                yield DisplayColumn("gap", "gap p")
            yield DisplayColumn("verdict", "verdict", numeric=False)
        if self.marks:
            yield DisplayColumn("marks", "", numeric=False)

    def _section(self, positions: list[int]) -> Section:
        """Return the section of one metric, with a line of text for each of the rows at these positions.

        A section is the part of a table or a plot that is about one metric. `positions` are indexes into `self.rows`.
        """
        rows = [self.rows[position] for position in positions]
        section = self._empty_section(rows)
        spans = [difference_of(row) if self.compares else (row.estimate, row.low, row.high) for row in rows]
        decimals = column_decimals(spans)
        for position, row, span, places in zip(positions, rows, spans, decimals, strict=True):
            cells = {"group": self._dated_group(row), "marks": mark_text(self.marks.get(position, ()))}
            if not self.compares:
                show = partial(figure, decimals=places)
                cells |= {"estimate": show(row.estimate), "interval": interval_text(span, show)}
                if not self.is_forecast:
                    cells["units"] = f"{row.units:,}"
                if self.wide:
                    cells |= {"low": show(row.low), "high": show(row.high)}
            place = row.group | ({"look": row.look} if self.is_history else {})
            is_total = "overall" in row.flags or id(row) in self._totals
            line = Line(row, position, place, cells, span, is_total, self._is_grand_total(row), section.role)
            line.is_intercept = self.result.outputs.get(row.metric, ("", ""))[1] == "intercept"
            section.lines.append(line)
        if self.compares:
            fill_in_comparisons(section, decimals)
        if self.ranks:
            rank_arms(section)
        return section

    def _empty_section(self, rows: list[Any]) -> Section:
        """Return a section without lines for the rows' metric, with the metric's title, role, goal and margin.

        The role is primary, guardrail or secondary, and outside a comparison always primary. The margin becomes the
        lift that a guardrail must not pass, so it is negative if higher is better.
        """
        title = self.title(rows[0].metric)
        # The rows of an experiment that could not be read have no role.
        row = next((row for row in rows if row.metric_role), None) if self.compares else None
        if row is None:
            return Section(title, "primary", relative=self.result.reads_as_lift(rows[0].metric))
        margin = row.metric_margin
        if margin and row.metric_goal == "higher":
            margin = -margin
        return Section(title, row.metric_role, row.metric_goal, margin, self.result.reads_as_lift(row.metric))


def _speaks_for_itself(value: object) -> bool:
    """Return whether a label can be understood without its column's name, as France or a date can, but 0 cannot."""
    if isinstance(value, str):
        return any(map(str.isalpha, value)) and value.lower() not in ("yes", "no", "true", "false", "null")
    return isinstance(value, date)


def describe_filter(where: str | None) -> str:
    """Return the request's filter on one line, as in "where x > 0", or "" if it has none."""
    return f"where {prose(' '.join(where.split()))}" if where else ""


# A wide result for reading: a line for each group, with the metrics side by side.


def side_by_side(readout: Readout) -> Readout:
    """Return a copy of the readout for a wide table: a line for each group, with the metrics side by side.

    The copy has one section, without a heading. Each line stands for one row of every metric, and shows the footnote
    numbers of all those rows.
    """
    lines: dict[int, Line] = {}
    marks: dict[int, set[int]] = {}
    figures = []
    for number, section in enumerate(readout.sections):
        keys = [f"metric{number}{ending}" for ending in ENDINGS]
        figures += [DisplayColumn(key, section.metric + ending) for key, ending in zip(keys, ENDINGS, strict=True)]
        for line in section.lines:
            group = readout.wide_places[line.position]
            joined = lines.setdefault(group, replace(line, cells={"group": line.cells["group"]}))
            joined.cells |= {key: line.cells[name] for key, name in zip(keys, ("estimate", "low", "high"), strict=True)}
    for position, numbers in readout.marks.items():
        marks.setdefault(readout.wide_places[position], set()).update(numbers)
    for group, shared in marks.items():
        lines[group].cells["marks"] = mark_text(shared)
    wide = copy(readout)
    group_column = [column for column in readout.columns if column.key == "group"]
    marks_column = [column for column in readout.columns if column.key == "marks"]
    wide.columns = [*group_column, *figures, *marks_column]
    groups_in_order = dict.fromkeys(readout.wide_places[position] for position in readout.order)
    wide.sections = [Section("", lines=[lines[group] for group in groups_in_order])]
    return wide
