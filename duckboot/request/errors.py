"""The errors that a user can cause, and the phrases that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

from duckboot.request import limits
from duckboot.support.messages import spell_marks, without_passwords


class DuckbootError(Exception):
    """The data, a file or the request is at fault. The message names the cause and the cure."""

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(spell_marks(message)))  # a message may quote a URL given in the wrong place


class UsageError(DuckbootError):
    """The request is wrong whatever the data holds."""


class TooEarlyError(DuckbootError):
    """Nothing is wrong with a test, but it has no units to compare yet."""


def suggestion(given: object, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid name nearest to the given one, or lists them if none is near."""
    names = list(valid)
    near = get_close_matches(str(given).lower(), names, n=1, cutoff=0.5)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from {quote_names(names)}."


def quote_names(names: Iterable[str], most: int = 12) -> str:
    """Return the first `most` names and a count of the rest. Their quotes keep control characters out of a terminal."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def count_noun(number: int, noun: str) -> str:
    """Return a number with its noun, as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def too_many_groups(is_series: bool = False, has_looks: bool = False) -> str:
    """Return the message for passing the limit on groups, with the cure that suits the request.

    `is_series` says that the rows are resampled along `time`, and `has_looks` that the test is sequential.
    """
    if has_looks:
        return (
            f"With [[sequential]], each day's look at each [[by]] group counts as a group, and together they pass the "
            f"limit of {limits.GROUPS:,}. Use coarser groups, or pick some with [[where]]."
        )
    # A series takes no unit.
    cure = "Use coarser groups, or pick some with [[where]]." if is_series else "If it is an id, give it as [[unit]]."
    return f"[[by]] has more than the limit of {limits.GROUPS:,} groups. {cure}"


def too_many_arms(variant: str | None) -> str:
    """Return the message for passing the limit on arms."""
    return (
        f"[[variant]] column {variant!r} has more than the limit of {limits.ARMS:,} values. "
        "It should hold each row's arm; if it is an id, give it as [[unit]]."
    )
