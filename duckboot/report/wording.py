"""Numbers, intervals and labels are written as text here, the same way for every output."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from duckboot.request.errors import count_noun
from duckboot.support.records import record

MISSING = "n/a"
_LEAST_PROBABILITY = 0.001  # the least that three decimal places show
_ROUNDING_NOISE = 1e-13  # a margin of error below this share of the estimate is only floating-point error
_NOISY = 6  # an interval that is this many times as wide as the usual one may run off the scale

# Control characters, the marks that reorder text, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A name with right-to-left letters is put between Unicode's isolates (FSI and PDI). It then reads as it was typed, and
# draws no figure beside it into its run.
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_QUOTED = re.compile(r"(?<!\w)'[^']*'")
ISOLATES = "\u2068\u2069"


def visible(text: str, keep: str = "") -> str:
    """Return the text with control characters spelt as escapes, so that no terminal obeys them.

    Those in `keep` stay.
    """
    return _UNPRINTABLE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def isolate_name(name: str) -> str:
    """Return a user's name for something, made safe to print among our own words and figures."""
    text = visible(name)
    return text.join(ISOLATES) if _RIGHT_TO_LEFT.search(text) else text


def prose(text: str) -> str:
    """Return sentences made safe to print, with each quoted name in them isolated as by `isolate_name`."""
    return _QUOTED.sub(lambda match: isolate_name(match[0]), visible(text))


def label(value: object) -> str:
    """Return a group's or an arm's value as text.

    Text is quoted if it would read as NULL, or if spaces at its ends could not be seen.
    """
    if value is None:
        return "NULL"
    if getattr(value, "months", None) == 0 == getattr(value, "nanoseconds", None):  # an INTERVAL, as Arrow gives it
        return count_noun(value.days, "day")  # type: ignore[attr-defined]
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return isolate_name(f"'{text}'" if text in ("", "NULL") or text != text.strip() else text)


def list_names(names: Sequence[str], most: int = 4) -> str:
    """Return the first `most` names and a count of the rest, parted by semicolons since names may hold commas."""
    more = f"; and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(names[:most]) + more


def decimal_places(point: float | None, low: float | None, high: float | None) -> int | None:
    """Return the decimal places that show two digits of an estimate's margin of error, or None if it has none."""
    if point is None:
        return None
    margins = [abs(end - point) for end in (low, high) if end is not None]
    margin = max((distance for distance in margins if _ROUNDING_NOISE * abs(point) < distance < math.inf), default=None)
    return None if margin is None else 1 - math.floor(math.log10(margin))


def figure(value: float | None, decimals: int | None = None, sign: str = "") -> str:
    """Return a number as text, to `decimals` places, or to six significant digits if that is None.

    Very large and very small numbers get an exponent. `sign` is "+" to mark a positive number. With `sign`, a number
    that would round to zero gets up to two more places.
    """
    if value is None:
        return MISSING
    if not math.isfinite(value):
        return f"{value:{sign}}"
    if value == 0:
        # Zero gets no sign, and the places of its column unless those are more than 8.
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
    """Return a fraction as a percentage. `decimals` counts the places of the fraction, not of the percentage."""
    return MISSING if value is None else figure(100 * value, 1 if decimals is None else decimals - 2, sign) + "%"


def probability(p: float | None) -> str:
    """Return a probability as text, with a third decimal place only if it is small."""
    if p is None:
        return MISSING
    if p < _LEAST_PROBABILITY:
        return f"<{_LEAST_PROBABILITY}"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def with_relation(p: float) -> str:
    """Return a probability as it follows its name in a sentence: "= 0.03" or "<0.001"."""
    return probability(p) if p < _LEAST_PROBABILITY else f"= {probability(p)}"


def chance(share: float | None) -> str:
    """Return a share of resamples in percent. It never reads 0% or 100%, since resamples cannot show a certainty."""
    return MISSING if share is None else "<1%" if share < 0.01 else ">99%" if share > 0.99 else f"{share:.0%}"


# An estimate with its bounds: which one a comparison shows, and how a column of them is written.


Span = tuple[float | None, float | None, float | None]  # an estimate and its bounds
NO_SPAN: Span = (None, None, None)


def difference_of(row: Any) -> Span:
    return row.difference, row.difference_low, row.difference_high


def lift_of(row: Any) -> Span:
    """Return a comparison's lift with its bounds, or NO_SPAN if the lift lacks a bound that the difference has."""
    return (row.lift, row.lift_low, row.lift_high) if row.has_whole_lift else NO_SPAN


def divide_span(span: Span, divisor: float) -> Span:
    point, low, high = (None if end is None else end / divisor for end in span)
    return point, low, high


def column_decimals(spans: Sequence[Span]) -> list[int | None]:
    """Return the decimal places for each span in a column.

    All get the column's median, so that their digits line up, except that a much narrower interval gets more. A span is
    an estimate with its two bounds. If no span has a margin of error, each gets None.
    """
    needed = [decimal_places(*span) for span in spans]
    known = sorted(places for places in needed if places is not None)
    if not known:
        return needed
    usual = known[len(known) // 2]
    return [usual if places is None else max(usual, places - 1) for places in needed]


def interval_text(span: Span, show: Callable[[float | None], str]) -> str:
    """Return a span's bounds in words, as in "1.2 to 3.4" or "at least 1.2". `show` writes one number."""
    _, low, high = span
    if low is None or high is None:
        return MISSING
    if math.isinf(low):
        return "unbounded" if math.isinf(high) else f"at most {show(high)}"
    return f"at least {show(low)}" if math.isinf(high) else f"{show(low)} to {show(high)}"


def extent(spans: Sequence[Span], about_zero: bool = False) -> tuple[float, float]:
    """Return the least and greatest values of an axis for the spans, each of which is an estimate and its bounds.

    An interval far wider than the others is left to run off the edge, so that they stay readable. Its estimate still
    counts if it stands clear of the others and, with `about_zero`, of zero. With no finite value, both ends are 0.
    """
    drawable = [ends for span in spans if (ends := _finite_ends(span))]
    if not drawable:
        return 0, 0
    widths = sorted(filter(None, (max(ends) - min(ends) for ends in drawable)))
    widest = _NOISY * widths[(len(widths) - 1) // 2] if widths else 0
    values = [end for ends in drawable if max(ends) - min(ends) <= widest for end in ends]
    least, most = min(values), max(values)
    if about_zero:
        least, most = min(least, 0), max(most, 0)
    for ends in drawable:
        if min(ends) > most or max(ends) < least:
            values += [max(min(ends), ends[0] - widest), min(max(ends), ends[0] + widest)]
    return min(values), max(values)


def _finite_ends(span: Span) -> list[float]:
    """Return the span's finite values, with an open bound placed as far from the estimate as the other bound."""
    ends = [end for end in span if end is not None and math.isfinite(end)]
    return [*ends, 2 * ends[0] - ends[1]] if len(ends) == 2 else ends


# One thing that a report says.


TONES_BY_URGENCY = ("bad", "caution", "good", "clear", "unclear")  # the tones, from the one that most needs a reader


@record
class Sentence:
    """A report says one thing in a Sentence: a `claim` in bold, then its `detail`, coloured by its `tone`."""

    claim: str
    detail: str = ""
    tone: str = "caution"
    action: str = ""  # what a decision asks its reader to do
    timing: str = ""  # how far the sequential test behind a decision has come

    def __str__(self) -> str:
        return " ".join(filter(None, [self.claim, self.detail, self.timing]))
