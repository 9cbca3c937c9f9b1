"""How long a unit must wait for the conditions that a metric or `where` puts on the time since exposure.

A unit that is three days old would fail `since_exposure >= INTERVAL 7 DAY` whatever it went on to do. So it waits until
each such condition has changed for the last time, which is found by trying times, whatever the condition's form.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import duckdb

from duckboot.metrics import syntax
from duckboot.metrics.estimators.models import is_factor
from duckboot.metrics.evaluation import is_built_in
from duckboot.metrics.spelling import canonical_name, is_aggregate
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.request.times import DAY, HOUR, LONGEST, MINUTE, SECOND
from duckboot.support import private
from duckboot.support.records import record

SINCE = "since_exposure"
EVENTS, ASSIGNMENTS = "events", "assignments"  # the names that tell two columns of one name apart

# This ends the refusal of a condition on the time since some other moment of a unit's own.
OWN_START = (
    "would count as lost the units whose time has not yet come. Give [[assignments]] as a query whose [[exposed_at]] "
    "is that moment, and use since_exposure or [[metric_window]]."
)

_LOGIC = ("CONJUNCTION_AND", "CONJUNCTION_OR", "OPERATOR_NOT")
_PICKING = ("min", "max", "first", "last", "any_value")  # aggregates whose value is one event's
_LATEST = 366 * DAY  # a condition that still changes after this is taken to go on changing
# Each stretch of the times that are tried, as its start, stop and step. The last shows a condition that recurs.
_TRIED = (
    (0, HOUR, SECOND),
    (HOUR, 14 * DAY, MINUTE),
    (14 * DAY, _LATEST + 2 * DAY, HOUR),
    (_LATEST + 2 * DAY, LONGEST, DAY + MINUTE + SECOND),
)
# The first moment of a week, of a long month and of a leap year, so that none of those ends later after any other.
_EXPOSURE = "TIMESTAMP '2024-01-01'"
_STAND_INS = {
    "since": f"({_EXPOSURE} + to_microseconds(duckboot_offset) - {_EXPOSURE})",
    "event": f"({_EXPOSURE} + to_microseconds(duckboot_offset))",
    "exposure": _EXPOSURE,
}


@record
class TimeColumns:
    """The two time columns of a raw log. Their difference is the time since exposure, which also has a name."""

    exposed_at: str
    event_time: str

    def role(self, node: Node) -> str | None:
        """Return "event", "exposure" or "since" for the time that a column holds, or None for any other node."""
        path = [name.lower() for name in syntax.column_path(node)]
        for role, table, name in (("event", EVENTS, self.event_time), ("exposure", ASSIGNMENTS, self.exposed_at)):
            if path in ([name.lower()], [table, name.lower()]):
                return role
        return "since" if path == [SINCE] else None

    def are_read(self, nodes: list[Node]) -> bool:
        """Return True if these expressions between them give the time since exposure."""
        roles = set(map(self.role, nodes))
        return "since" in roles or roles >= {"event", "exposure"}


@lru_cache(maxsize=1024)
def wait_for(text: str, role: str, columns: TimeColumns) -> int:
    """Return the microseconds after exposure at which the last condition on the time since exposure is settled.

    `text` is a metric or `where`, and `role` says which, for errors. A macro or a subquery may hide a condition.
    """
    waits = [0]
    for node in syntax.walk(_without_receivers(syntax.parse(text, role))):
        if _measures_from_an_event(node, columns):
            raise UsageError(
                f"In {role}, {syntax.render(node)} measures time from a unit's own event, so it {OWN_START}"
            )
        if not columns.are_read(list(_operands(node))):
            continue
        is_macro = not (is_factor(node) or is_built_in(syntax.function(node) or ""))
        if syntax.is_condition(node) or syntax.kind(node) == "SUBQUERY" or is_macro:
            waits.append(_last_change(node, role, columns))
    return max(waits)


def _measures_from_an_event(node: Node, columns: TimeColumns) -> bool:
    """Return True for a condition that sets the times of two of a unit's events against a length of time."""
    if not syntax.is_condition(node):
        return False
    operands = list(_operands(node))
    picks = [operand for operand in operands if is_aggregate(operand)]
    timed = [pick for pick in picks if any(columns.role(part) in ("event", "since") for part in _operands(pick))]
    return len(timed) > 1 and any(syntax.kind(operand) == "CONSTANT" for operand in operands)


@lru_cache(maxsize=1024)
def set_against_event_time(text: str, role: str, columns: TimeColumns) -> frozenset[str]:
    """Return the other columns that some condition in a metric or `where` sets against the event's time and a length.

    If such a column is a time of the assignments, the condition counts from a start that no wait allows for.
    """
    names = set()
    for condition in filter(syntax.is_condition, syntax.walk(syntax.parse(text, role))):
        operands = list(_operands(condition))
        has_length = any(syntax.kind(operand) == "CONSTANT" for operand in operands)
        if has_length and "event" in map(columns.role, operands):
            paths = [syntax.column_path(operand) for operand in operands if not columns.role(operand)]
            names |= {path[-1].lower() for path in paths if path and path[0].lower() != EVENTS}
    return frozenset(names)


def _without_receivers(node: Node) -> Node:
    return syntax.map_children(syntax.without_receiver(node), _without_receivers)


def _operands(node: Node) -> Iterator[Node]:
    """Yield the expressions that one event's values pass through to reach the node, short of any other condition."""
    if is_aggregate(node):
        inner = syntax.arguments(node)[:1] if canonical_name(node) in _PICKING else []
    else:
        inner = [] if syntax.operation(node) in _LOGIC else syntax.children(node)
    for operand in inner:
        if not syntax.is_condition(operand):
            yield operand
            yield from _operands(operand)


def _at_offset(node: Node, columns: TimeColumns) -> Node:
    """Return the expression as it is for a unit with one event, `duckboot_offset` microseconds after exposure."""
    if is_aggregate(node) and canonical_name(node) in _PICKING:
        return _at_offset(syntax.arguments(node)[0], columns)
    if role := columns.role(node):
        return syntax.from_template(_STAND_INS[role])
    return syntax.map_children(node, lambda each: _at_offset(each, columns))


def _last_change(condition: Node, role: str, columns: TimeColumns) -> int:
    """Return the microseconds after exposure at which a condition changes for the last time.

    Raise UsageError if the condition needs more than the time to be evaluated, or is still changing after a year.
    """
    tried = _at_offset(condition, columns)
    # The caller's variables would be NULL here.
    if not any(is_aggregate(each) or syntax.function(each) == "getvariable" for each in syntax.walk(tried)):
        with private.cursor(sealed=True) as cursor, suppress(duckdb.Error):
            if (wait := _search_last_change(cursor, syntax.render(tried))) <= _LATEST:
                return wait
    raise UsageError(
        f"In {role}, {syntax.render(condition)} depends on the time since exposure, and does not show how long a unit "
        f"must wait to have had its chance. Give [[metric_window]], or compare {SINCE} with a fixed INTERVAL."
    )


def _search_last_change(cursor: duckdb.DuckDBPyConnection, condition: str) -> int:
    """Return the offset from which a condition in SQL keeps its final value, or 0 if it never changes.

    A coarse grid of offsets brackets the last change, and finer grids narrow it to a microsecond. If the final value is
    true, one more microsecond is added, since a unit must also have reached that time.
    """
    stretches: tuple[tuple[int, int, int], ...] = _TRIED
    for step in (SECOND, SECOND // 1_000, 1, 1):
        offsets = " UNION ALL ".join(f"FROM range{stretch} AS tried(duckboot_offset)" for stretch in stretches)
        [(start, stop, holds)] = cursor.execute(f"""
            WITH tried AS (SELECT duckboot_offset AS time, ({condition}) IS TRUE AS holds FROM ({offsets})),
                ending AS (SELECT arg_max(holds, time) AS final FROM tried),
                change AS (SELECT max(time) AS start FROM tried, ending WHERE holds <> final)
            SELECT start, (SELECT min(time) FROM tried WHERE time > start), final FROM change, ending
        """).fetchall()
        if start is None:
            return 0
        if stop > _LATEST:
            break
        stretches = ((start, stop, step), (stop, stop + 1, 1))
    return int(stop + 1 if holds else stop)
