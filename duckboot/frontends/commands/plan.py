"""A TOML file of named analyses."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

from duckboot.frontends.commands.analysis import Analysis
from duckboot.request.errors import DuckbootError, UsageError, suggestion
from duckboot.request.options import Option, declared
from duckboot.request.reading import Reading
from duckboot.request.spec import Spec

_TEXT = Option("text", "")


@dataclass(frozen=True)
class SavedAnalyses:
    title: str | None
    db: str | None
    jobs: dict[str, Analysis]


def parse(text: str) -> SavedAnalyses:
    """Checks every analysis as far as can be done without its data."""
    import tomllib

    try:
        top = tomllib.loads(text)
    except ValueError as error:
        raise UsageError(f"The file is not valid TOML: {error}.") from None
    except RecursionError:
        raise UsageError("The file's values are nested too deeply. No option takes more than one level.") from None
    _table("the file", top, ["title", "db", "defaults", "analyses"])
    keys = ["title", "source", "metrics", *declared(Spec), *declared(Reading)]
    defaults = _table("[defaults]", top.get("defaults", {}), keys[1:])
    analyses = top.get("analyses")
    if not isinstance(analyses, dict) or not analyses:
        raise UsageError("The file has no analysis. Add a table such as [analyses.revenue], with source and metrics.")
    jobs = {}
    for name, given in analyses.items():
        if not re.fullmatch(r"[\w-]+", name):
            raise UsageError(f"The name {name!r} may become a file's. Use only letters, digits, _ and -.")
        _table(f"[analyses.{name}]", given, keys)
        with blamed(name):
            jobs[name] = _job(name, given, defaults)
    return SavedAnalyses(_text(top, "title"), _text(top, "db"), jobs)


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Says which analysis an error comes from."""
    try:
        yield
    except DuckbootError as error:
        raise (UsageError if isinstance(error, UsageError) else DuckbootError)(f"[analyses.{name}] {error}") from None


def _job(name: str, given: dict[str, Any], defaults: dict[str, Any]) -> Analysis:
    verb = "compare" if "variant" in defaults | given else "ci"
    other = declared(Spec).keys() - declared(Spec, verb).keys()
    options = {key: value for key, value in defaults.items() if key not in other} | given
    source, title = _text(options, "source"), _text(options, "title")
    if source is None or "metrics" not in options:
        raise UsageError("source and metrics are both needed, here or under [defaults].")
    if "-" in (source, _text(options, "assignments")):
        raise UsageError("A saved analysis cannot read standard input. Name a file.")
    options |= {key: _composed(value) for key, value in options.items() if key != "assignments"}
    rest = {key: value for key, value in options.items() if key not in ("source", "title", "metrics")}
    job = Analysis(verb, source, options["metrics"], rest, name, title)
    job.spec()
    return job


def _composed(value: Any) -> Any:
    """Some editors save ö as o and a separate accent, which would match no label. A path must stay as it is."""
    if isinstance(value, list):
        return list(map(_composed, value))
    if isinstance(value, dict):
        return {_composed(key): each for key, each in value.items()}
    return normalize("NFC", value) if isinstance(value, str) else value


def _table(place: str, table: Any, keys: list[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{place} must be a table of keys and values, not {table!r}.")
    for key in table:
        if key not in keys:
            raise UsageError(f"Unknown key {key!r} in {place}. {suggestion(key, keys)}")
    return table


def _text(table: Mapping[str, Any], key: str) -> str | None:
    return _TEXT.checked(key, table[key]) if key in table else None
