"""An estimate with its bounds: which one a comparison shows, and how a column of them is written."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from duckboot.report.wording import MISSING, places

Span = tuple[float | None, float | None, float | None]  # an estimate and its bounds
NO_SPAN: Span = (None, None, None)


def difference_of(row: Any) -> Span:
    return row.difference, row.difference_low, row.difference_high


def lift_of(row: Any) -> Span:
    """The lift, unless it lacks a bound that the difference has, as when the control may be zero."""
    lift = row.lift, row.lift_low, row.lift_high
    known = [[end is not None and math.isfinite(end) for end in span] for span in (lift, difference_of(row))]
    return lift if known[0] == known[1] else NO_SPAN


def reads_as_lifts(rows: Sequence[Any]) -> bool:
    """A share of the control means something only for a positive quantity, and most rows must have one."""
    compared = [row for row in rows if row.difference is not None]
    if any(row.signed or row.control_estimate <= 0 for row in compared):
        return False
    return 2 * sum(lift_of(row) != NO_SPAN for row in compared) > len(compared)


def divided(span: Span, divisor: float) -> Span:
    point, low, high = (None if each is None else each / divisor for each in span)
    return point, low, high


def aligned(spans: Sequence[Span]) -> list[int | None]:
    """Decimal places for a column: the same throughout, but for an interval so narrow that it needs more."""
    own = [places(*span) for span in spans]
    known = sorted(each for each in own if each is not None)
    if not known:
        return own
    usual = known[len(known) // 2]
    return [usual if each is None else max(usual, each - 1) for each in own]


def between(span: Span, show: Callable[[float | None], str]) -> str:
    _, low, high = span
    if low is None or high is None:
        return MISSING
    if math.isinf(low):
        return "unbounded" if math.isinf(high) else f"at most {show(high)}"
    return f"at least {show(low)}" if math.isinf(high) else f"{show(low)} to {show(high)}"


def extent(spans: Sequence[Span]) -> tuple[float, float]:
    """The range to draw. An interval far wider than the rest runs off the edge, and so leaves them readable."""
    known = [ends for span in spans if (ends := _finite(span))]
    if not known:
        return 0, 0
    widths = sorted(max(ends) - min(ends) for ends in known)
    reach = 5 * widths[len(widths) * 3 // 4] or math.inf
    return (
        min(max(min(ends), ends[0] - reach) for ends in known),
        max(min(max(ends), ends[0] + reach) for ends in known),
    )


def _finite(span: Span) -> list[float]:
    """The estimate and its bounds, with an open one placed as far out as the other."""
    ends = [end for end in span if end is not None and math.isfinite(end)]
    return [*ends, 2 * ends[0] - ends[1]] if len(ends) == 2 else ends
