"""The checks that every table of a TOML file gets."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unicodedata import normalize

from duckboot.request.errors import DuckbootError, UsageError, suggestion
from duckboot.request.options import Option

_TEXT = Option("text", "")


def parsed(source: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(source)
    except ValueError as error:
        raise UsageError(f"The file is not valid TOML: {error}.") from None
    except RecursionError:
        raise UsageError("The file's values are nested too deeply. No option takes more than one level.") from None


@contextmanager
def blamed(place: str) -> Iterator[None]:
    """Says where an error comes from."""
    try:
        yield
    except DuckbootError as error:
        raise (UsageError if isinstance(error, UsageError) else DuckbootError)(f"{place} {error}") from None


def composed(value: Any) -> Any:
    """Some editors save ö as o and a separate accent, which would match no label. A path must stay as it is."""
    if isinstance(value, list):
        return list(map(composed, value))
    if isinstance(value, dict):
        return {composed(key): each for key, each in value.items()}
    return normalize("NFC", value) if isinstance(value, str) else value


def table(place: str, given: Any, keys: list[str]) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise UsageError(f"{place} must be a table of keys and values, not {given!r}.")
    for key in given:
        if key not in keys:
            raise UsageError(f"Unknown key {key!r} in {place}. {suggestion(key, keys)}")
    return given


def text(given: Mapping[str, Any], key: str) -> str | None:
    return _TEXT.checked(key, given[key]) if key in given else None
