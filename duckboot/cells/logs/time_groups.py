"""Groups by time since exposure. Each covers a span of time, and a unit counts in it once that span has ended."""

from duckboot.cells.clauses import cte, grouped_by_first, select
from duckboot.cells.logs.binder import Binder
from duckboot.cells.logs.clock import numbers_below, whole
from duckboot.cells.logs.column_ownership import paths
from duckboot.metrics import syntax
from duckboot.metrics.maturity import SINCE
from duckboot.metrics.windows import groups_by_time, windows
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, LONGEST, MINUTE, WEEK

SPANS = "duckboot_spans"
SPAN_END = "duckboot_span_end"  # the time from exposure at which a group's span ends


def labels(spec: Spec) -> dict[str, str]:
    """Return, for each entry of `by` that reads the time since exposure, the column that holds its value."""
    return {by: f"duckboot_span{i}" for i, by in enumerate(spec.population.by) if groups_by_time(spec, by)}


def label_at(binder: Binder, by: str, offset: str) -> str:
    """Return SQL for the group of a moment `offset` microseconds after exposure. The bare name groups by whole days."""
    node = syntax.parse(by, "by")
    if any(path != [SINCE] for path in paths(node)):
        raise UsageError(
            f"[[by]] {by!r} may read {SINCE} and no other column. Give the others as a [[by]] of their own."
        )
    step = DAY if syntax.is_column(node) else MINUTE
    return binder.time_label(node, f"({whole(step, offset)} * {step})")


def spans_cte(binder: Binder, oldest: str) -> str:
    """Return the CTE duckboot_spans, with each group's labels and SPAN_END, which are found by trying every minute.

    `oldest` is SQL for the age of the oldest unit. With no window to end them, the minutes run well past that age, so
    that no unit seems to have lived through a group that goes on or recurs.
    """
    spec = binder.spec
    if spec.population.heterogeneity:
        raise UsageError(
            f"[[heterogeneity]] compares segments of units, and groups by {SINCE} share theirs. Leave it out."
        )
    if not spec.population.event_time:
        raise UsageError(f"{SINCE} needs [[event_time]]: the column that says when each event happened.")
    start = min(window.start for window in windows(spec))
    ends = [window.end for window in windows(spec)]
    latest_end = max(ends) if all(ends) else 2 * LONGEST
    end = str(latest_end) if all(ends) else f"least(2 * {oldest} + {WEEK}, {latest_end})"
    counted = numbers_below(f"({end} - {start}) / {MINUTE}e0", latest_end // MINUTE + 1)
    minutes = select([f"{start} + _number * {MINUTE} AS duckboot_offset"], f"FROM ({counted}) AS counted")
    items = [f"{label_at(binder, by, 'duckboot_offset')} AS {name}" for by, name in labels(spec).items()]
    keys = grouped_by_first(len(items))
    items.append(f"max(duckboot_offset) + {MINUTE} AS {SPAN_END}")
    return cte(SPANS, select(items, f"FROM ({minutes}) AS minutes", keys), kept=True)
