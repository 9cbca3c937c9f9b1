"""How a kind of note is put into words."""

from collections.abc import Mapping
from string import Formatter
from typing import Any, Literal

from duckboot.request.errors import count_noun, quote_names

# What a note is about, which decides where a report puts it.
Topic = Literal[
    "caution",  # something to weigh before believing the row
    "left_out",  # units or rows that do not count
    "not_checked",  # a check that was not made
    "routine",  # how the row was worked out
]
# The values that a note has unless it gives its own, as a plan from `power` does for the flags of its past data.
_USUAL_VALUES = {"result": "interval", "too_little": "narrow", "arm": None}
_MOST_METRICS = 4  # that one sentence names


class Wording:
    """The sentences of one kind of note, as format strings. A report may show a later sentence without the first.

    Besides Python's own formats, `{rows:count row}` gives "1 row" or "2 rows", and `{names:list}` gives names in
    quotes. `{arm:in}` gives " in arm 'B'", or nothing if the note is about no arm. `{names:metrics}` gives "'a' and
    'b'", and `{names:subject}` adds "is" or "are". A sentence that comes out empty is left out.
    `[[unit]]` marks an option, as `support/messages.py` describes.
    """

    def __init__(self, *templates: str, topic: Topic = "caution") -> None:
        self.templates, self.topic = templates, topic

    def filled_in(self, values: Mapping[str, Any]) -> list[str]:
        """Return the sentences with a note's values written into them, and their options still marked."""
        values = {**_USUAL_VALUES, **values}
        sentences = (_FORMATTER.vformat(template, (), values) for template in self.templates)
        return [sentence for sentence in sentences if sentence]


class _NoteFormatter(Formatter):
    """Adds the formats that `Wording` describes to those of `str.format`."""

    def format_field(self, value: Any, format_spec: str) -> str:
        """Return one value of a note as text, in the format that follows the colon in its template."""
        if format_spec.startswith("count "):
            return count_noun(value, format_spec.removeprefix("count "))
        if format_spec == "list":
            return quote_names(value)
        if format_spec == "metrics":
            are_few = 1 < len(value) <= _MOST_METRICS
            return f"{quote_names(value[:-1])} and {value[-1]!r}" if are_few else quote_names(value, _MOST_METRICS)
        if format_spec == "subject":
            return f"{self.format_field(value, 'metrics')} {'is' if len(value) == 1 else 'are'}"
        if format_spec == "in":
            return "" if value is None else f" in arm {value!r}"
        return format(value, format_spec)


_FORMATTER = _NoteFormatter()
