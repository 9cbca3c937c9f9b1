"""What `by` and `strata` group by: columns, and expressions over one row.

A column may have any name, so text alone is an expression only if it ends in `AS name`. Where the source's columns are
known, `resolve_groups` rewrites each entry so that this rule reads it as it was meant.
"""

import re
from collections.abc import Collection
from contextlib import suppress

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.degree_and_range import degree
from duckboot.metrics.spelling import (
    canonical_name,
    has_aggregate,
    has_column,
    is_aggregate,
    output_namer,
    outside_aggregates,
    strip_rounding,
)
from duckboot.metrics.syntax import Node
from duckboot.metrics.windows import groups_by_time
from duckboot.request.errors import UsageError, suggestion
from duckboot.request.spec import Spec
from duckboot.support.records import record
from duckboot.support.sql_text import identifier

_NAMED = re.compile(r"""\bAS\s*(\w+|("[^"]*")+|('[^']*')+)\s*$""", re.IGNORECASE)
# Functions that give a row another value each time that it is read, or several values.
UNSTEADY = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval", "unnest", "unlist"}


@record
class Grouping:
    """One entry of `by`: the name of its column in the result, and its expression unless it is a plain column."""

    name: str
    expression: Node | None = None

    @property
    def sql(self) -> str:
        return identifier(self.name) if self.expression is None else f"({syntax.render(self.expression)})"


def grouping(spec: Spec, text: str) -> Grouping:
    """Return what an entry of `by` groups by. It is an expression if it ends in AS name or reads since_exposure."""
    if groups_by_time(spec, text):
        node = syntax.parse(text, "by")
        return Grouping(syntax.alias(node) or text.strip(), node)
    if _NAMED.search(text):
        with suppress(UsageError):
            node = syntax.parse(text, "by")
            if syntax.alias(node):
                return Grouping(syntax.alias(node), node)
    return Grouping(text)


def group_names(spec: Spec) -> list[str]:
    return [grouping(spec, each).name for each in spec.population.by]


def as_column(name: str) -> str:
    """Return the entry of `by` that reads the column of this name, even if the name looks like `x AS y`."""
    return f"{identifier(name)} AS {identifier(name)}" if _NAMED.search(name) else name


def needs_schema(text: str) -> bool:
    """Return True if only the source's columns can tell whether an entry of `by` is a column or an expression."""
    return not text.isidentifier()


def has_unresolved_groups(spec: Spec) -> bool:
    """Return True if `resolve_groups` could change the request, so that the sources' columns are worth looking up."""
    return any(map(needs_schema, (*spec.population.by, *spec.sampling.strata)))


def resolve_groups(spec: Spec, columns: Collection[str]) -> Spec:
    """Return the request with each entry of `by` and `strata` rewritten so that `grouping` reads it as it was meant.

    A column wins over the expression that its name spells. `columns` are the source's, in lower case.
    """

    def resolve(option: str) -> tuple[str, ...]:
        entries = spec.option(option)
        return tuple(as_column(text) if text.lower() in columns else _with_name(spec, text, option) for text in entries)

    return spec.changed(by=resolve("by"), strata=resolve("strata"))


def strata_sql(spec: Spec) -> tuple[str, ...]:
    """Return the SQL of each entry of `strata`, over a row of the source."""
    return tuple(grouping(spec, entry).sql for entry in spec.sampling.strata)


def check_groups(spec: Spec) -> None:
    """Raise UsageError if an expression in `by` repeats a name, or one in `by` or `strata` is not fixed for a row."""
    taken = [name.lower() for name in (*group_names(spec), spec.population.variant or "")]
    for option in ("by", "strata"):
        for group in (grouping(spec, entry) for entry in spec.option(option)):
            if group.expression is None:
                continue
            if option == "by" and taken.count(group.name.lower()) > 1:
                raise UsageError(f"[[by]] would give two columns named {group.name!r}. Give each its own name with AS.")
            _check_fixed(f"[[{option}]] {group.name!r}", group.expression)


def _check_fixed(subject: str, expression: Node) -> None:
    """Raise UsageError unless the expression gives each row one value, whatever the sample. `subject` names it."""
    for node in syntax.walk(expression):
        if is_aggregate(node) or syntax.kind(node) in ("WINDOW", "SUBQUERY"):
            raise UsageError(
                f"{subject} holds an aggregate, a window or a subquery, so a row's group could change with the sample. "
                "Give the whole SELECT to [[query()]], which works the groups out again in each resample."
            )
        if canonical_name(node) in UNSTEADY or syntax.kind(node) == "STAR":
            raise UsageError(
                f"{subject} must give each row one fixed value. Work it out in a table, and group by that."
            )


def _with_name(spec: Spec, text: str, option: str) -> str:
    """Return an entry of `option` that is no column, with `AS` and its own text added if it is an unnamed expression.

    The text comes back unchanged if it groups by time since exposure, has a name already or reads no column. So does a
    bare name, or text that neither parses nor ends in AS, which is later reported as a missing column.
    """
    if groups_by_time(spec, text) or not needs_schema(text):
        return text
    try:
        node = syntax.parse(text, option)
    except UsageError:
        if _NAMED.search(text):
            raise
        return text
    if _NAMED.search(text) or syntax.alias(node) or not has_column(node):
        return text
    path = syntax.column_path(node)
    return f"{syntax.render(node)} AS {identifier(path[0] if len(path) == 1 else text.strip())}"


# A metric with a window, which runs over the `by` groups. It is split into aggregates and an expression of them.


_PICKING = ("lag", "lead", "first_value", "last_value", "nth_value", "fill")  # windows that give one of their values
_UNSUPPORTED_OPTIONS = ("covariates", "pre_period", "sequential", "heterogeneity", "future")


@record
class OverGroups:
    """A metric with a window function, split into the aggregates that each group gives and what is made of them."""

    expression: Node  # over the `by` columns and `slot_name` of each aggregate
    aggregates: tuple[Node, ...]  # count(*) first, which tells whether a resample has the group
    counts_rows: bool  # True if the expression reads that count(*)
    degree: float
    decimals: int | None


def slot_name(slot: int) -> str:
    """Return the name of the column that holds the aggregate at this position."""
    return f"duckboot_slot{slot}"


def has_window(metric: Node) -> bool:
    """Return True if the metric has a window function outside its aggregates."""
    return any(syntax.kind(each) == "WINDOW" for each in outside_aggregates(metric))


def split_window_metric(metric: Node, text: str) -> OverGroups:
    """Return a metric with a window function as its distinct aggregates and an expression over them.

    Each group's aggregates can then be resampled as ordinary metrics. Errors quote the metric as `text`.
    """
    inner, decimals = strip_rounding(metric)
    aggregates = {"count_star()": syntax.from_template("count(*)")}

    def over_slots(node: Node) -> Node:
        """Return the expression with a column in place of each aggregate, and add new ones to `aggregates`."""
        if syntax.kind(node) == "SUBQUERY" or output_namer(node):
            raise UsageError(
                f"metric {text!r} has a window beside {syntax.render(node)}. Use [[query()]] for the whole."
            )
        if not is_aggregate(node):
            return syntax.map_children(node, over_slots)
        aggregates.setdefault(sql := syntax.render(node), syntax.with_alias(node, ""))
        return syntax.reference(slot_name(list(aggregates).index(sql)))

    expression = over_slots(inner)
    if not has_aggregate(inner):
        raise UsageError(
            f"The window in metric {text!r} runs over the [[by]] groups, so it needs an aggregate: sum(sum(x)) OVER ()."
        )
    counts_rows = any(syntax.column_path(each) == [slot_name(0)] for each in syntax.walk(expression))
    return OverGroups(expression, tuple(aggregates.values()), counts_rows, degree(_without_windows(inner)), decimals)


def check_window_metric(spec: Spec, name: str, over: OverGroups, groups: list[str]) -> None:
    """Raise UsageError if an option cannot go with a window function, or the window reads a column that is no group.

    `name` is the metric's, `over` is its split into aggregates and an expression of them, and `groups` are the names of
    the `by` columns.
    """
    cures = [f"Leave [[{option}]] out" for option in _UNSUPPORTED_OPTIONS if spec.option(option)]
    if spec.inference.test == "permutation":
        cures.append("Leave [[test]] out")
    if spec.inference.method != "auto":
        cures.append("Leave [[method]] out")
    if spec.sampling.strata and spec.population.variant:
        cures.append("Give the strata as [[by]]")
    if spec.verb not in ("ci", "compare"):
        cures.append("Use [[ci()]] or [[compare()]]")
    if cures:
        raise UsageError(f"metric {name!r} has a window, which is worked out from joint resamples. {cures[0]}.")
    known = {*map(str.lower, groups), *map(slot_name, range(len(over.aggregates)))}
    for path in map(syntax.column_path, syntax.walk(over.expression)):
        if path and path[0].lower() not in known:
            cure = suggestion(path[0], groups) if groups else "Give it as [[by]], or put it in an aggregate."
            raise UsageError(
                f"The window in metric {name!r} runs over the [[by]] groups, and {path[0]!r} is no [[by]]. {cure}"
            )


def _without_windows(node: Node) -> Node:
    """Return a stand-in for the expression, which has no window function but grows with the sample in the same way.

    `degree`, which tells a total from an average, knows only aggregates, so it is given the stand-in. A window that
    aggregates its argument's values, or picks one as lag does, is replaced by that argument. A rank or a count of
    groups does not grow, and becomes avg(1).
    """
    if syntax.kind(node) != "WINDOW":
        return syntax.map_children(node, _without_windows)
    window = syntax.window(node)
    keeps_scale = window.function in _PICKING or (window.function in REGISTRY and window.function != "count")
    return _without_windows(window.arguments[0]) if keeps_scale and window.arguments else syntax.from_template("avg(1)")
