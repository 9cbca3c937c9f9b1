"""Figures and labels as text."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from duckboot.request.errors import counted

MISSING = "n/a"

# Control characters, the marks that reorder text, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Figures beside right-to-left letters would be drawn into their run, and reversed. A left-to-right mark ends the run.
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_QUOTED = re.compile(r"(?<!\w)'[^']*'")
LEFT_TO_RIGHT = "\u200e"


def visible(text: str, keep: str = "") -> str:
    """Text with each character that a terminal would obey, but for those in `keep`, spelt as its escape."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def isolate_name(name: str) -> str:
    """A user's name for something, fit to stand among our words and figures."""
    text = visible(name)
    return f"{LEFT_TO_RIGHT}{text}{LEFT_TO_RIGHT}" if _RIGHT_TO_LEFT.search(text) else text


def prose(text: str) -> str:
    """Sentences that hold users' names in quotes."""
    return _QUOTED.sub(lambda found: isolate_name(found[0]), visible(text))


def label(value: object) -> str:
    """A group's or an arm's value. Text is quoted if it would read as NULL, or if its ends cannot be seen."""
    if value is None:
        return "NULL"
    if getattr(value, "months", None) == 0 == getattr(value, "nanoseconds", None):  # an INTERVAL, as Arrow gives it
        return counted(value.days, "day")  # type: ignore[attr-defined]
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return isolate_name(f"'{text}'" if text in ("", "NULL") or text != text.strip() else text)


def list_names(names: Sequence[str], most: int = 4) -> str:
    """The first few of a list. Names may hold commas."""
    more = f"; and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(names[:most]) + more


def decimal_places(point: float | None, low: float | None, high: float | None) -> int | None:
    """The decimal places that show two digits of the margin of error. None if there is no margin."""
    if point is None:
        return None
    margins = [abs(end - point) for end in (low, high) if end is not None]
    margin = max((each for each in margins if 1e-13 * abs(point) < each < math.inf), default=None)
    return None if margin is None else 1 - math.floor(math.log10(margin))


def figure(value: float | None, decimals: int | None = None, sign: str = "") -> str:
    """A number to `decimals` places, or to six digits without them. `sign` is "+" to mark a positive one."""
    if value is None:
        return MISSING
    if not math.isfinite(value):
        return f"{value:{sign}}"
    if value == 0:
        return f"{0:.{decimals if decimals and 0 < decimals <= 8 else 0}f}"
    if decimals is None:
        return f"{value:{sign},.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:{sign},.6g}"
    exponent = math.floor(math.log10(abs(value)))
    if exponent >= 15 or (decimals > 8 and exponent < -4):
        return f"{value:{sign}.{min(max(exponent + decimals, 1), 16)}e}"
    # Which side of zero a bound lies on is the point of a comparison, so it gets up to two more places to show it.
    decimals = max(decimals, 0)
    if sign and round(value, decimals) == 0:
        decimals = min(-exponent, decimals + 2)
    return f"{value:{sign},.{decimals}f}"


def percent(value: float | None, decimals: int | None, sign: str = "+") -> str:
    """A fraction in percent. `decimals` counts places of the fraction."""
    return MISSING if value is None else figure(100 * value, 1 if decimals is None else decimals - 2, sign) + "%"


def probability(p: float | None) -> str:
    if p is None:
        return MISSING
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def with_relation(p: str) -> str:
    """A probability as it follows its name."""
    return p if p.startswith("<") else f"= {p}"


def chance(share: float | None) -> str:
    """Resamples cannot show a certainty."""
    return MISSING if share is None else "<1%" if share < 0.01 else ">99%" if share > 0.99 else f"{share:.0%}"


# An estimate with its bounds: which one a comparison shows, and how a column of them is written.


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


def divide_span(span: Span, divisor: float) -> Span:
    point, low, high = (None if each is None else each / divisor for each in span)
    return point, low, high


def column_decimals(spans: Sequence[Span]) -> list[int | None]:
    """Decimal places for a column: the same throughout, but for an interval so narrow that it needs more."""
    own = [decimal_places(*span) for span in spans]
    known = sorted(each for each in own if each is not None)
    if not known:
        return own
    usual = known[len(known) // 2]
    return [usual if each is None else max(usual, each - 1) for each in own]


def interval_text(span: Span, show: Callable[[float | None], str]) -> str:
    _, low, high = span
    if low is None or high is None:
        return MISSING
    if math.isinf(low):
        return "unbounded" if math.isinf(high) else f"at most {show(high)}"
    return f"at least {show(low)}" if math.isinf(high) else f"{show(low)} to {show(high)}"


def extent(spans: Sequence[Span]) -> tuple[float, float]:
    """The range to draw. An interval far wider than the rest runs off the edge, and so leaves them readable."""
    known = [ends for span in spans if (ends := _finite_ends(span))]
    if not known:
        return 0, 0
    widths = sorted(max(ends) - min(ends) for ends in known)
    reach = 5 * widths[len(widths) * 3 // 4] or math.inf
    return (
        min(max(min(ends), ends[0] - reach) for ends in known),
        max(min(max(ends), ends[0] + reach) for ends in known),
    )


def _finite_ends(span: Span) -> list[float]:
    """The estimate and its bounds, with an open one placed as far out as the other."""
    ends = [end for end in span if end is not None and math.isfinite(end)]
    return [*ends, 2 * ends[0] - ends[1]] if len(ends) == 2 else ends


# One thing that a report says.


TONES_BY_URGENCY = ("bad", "caution", "good", "clear", "unclear")  # the tones, from the one that most needs a reader


@dataclass(frozen=True)
class Sentence:
    claim: str
    detail: str = ""
    tone: str = "caution"
    action: str = ""  # what a decision asks its reader to do

    def __str__(self) -> str:
        return f"{self.claim} {self.detail}".rstrip()
