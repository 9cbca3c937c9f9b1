"""The sentences that a report picks out of a note. A note is plain text, so each kind is known by how it opens."""

import re

from duckboot.request.errors import counted

LEFT_OUT = "Left out"
SKIPPED = "Skipped"
NOT_CHECKED = "Not checked"
ADJUSTED = "Adjusted for"
STANDING = "The verdict stands"
_EXPOSED = "Of {} exposed"
_COUNTS = re.compile("|".join([LEFT_OUT, SKIPPED, _EXPOSED.format(r"[\d,]+ units?")]))


def of_exposed(units: int) -> str:
    """The opening of the account of a log's units."""
    return _EXPOSED.format(counted(units, "unit"))


def says_what_counts(sentence: str) -> bool:
    return bool(_COUNTS.match(sentence))


def is_skipped_check(sentence: str) -> bool:
    return sentence.startswith(NOT_CHECKED)


def is_routine(sentence: str) -> bool:
    return sentence.startswith((ADJUSTED, STANDING))
