"""A TOML file of named analyses."""

import re
from dataclasses import dataclass
from typing import Any

from duckboot.frontends.commands import toml
from duckboot.frontends.commands.analysis import Analysis
from duckboot.frontends.commands.catalogue import Catalogue, catalogue_of, resolved
from duckboot.request.errors import UsageError
from duckboot.request.options import declared
from duckboot.request.reading import FileOptions
from duckboot.request.spec import Spec, verb_for


@dataclass(frozen=True)
class SavedAnalyses:
    title: str | None
    db: str | None
    jobs: dict[str, Analysis]
    included: list[str]


def parse(text: str, folder: str = "") -> SavedAnalyses:
    """Checks every analysis as far as can be done without its data. Included files are looked for from `folder`."""
    top = toml.table("the file", toml.parsed(text), ["title", "db", "include", "metrics", "defaults", "analyses"])
    catalogue, included = catalogue_of(top, folder)
    keys = ["title", "source", "metrics", *declared(Spec), *declared(FileOptions)]
    defaults = toml.table("[defaults]", top.get("defaults", {}), keys[1:])
    analyses = top.get("analyses")
    if not isinstance(analyses, dict) or not analyses:
        raise UsageError("The file has no analysis. Add a table such as [analyses.revenue], with source and metrics.")
    jobs = {}
    for name, given in analyses.items():
        if not re.fullmatch(r"[\w-]+", name):
            raise UsageError(f"The name {name!r} may become a file's. Use only letters, digits, _ and -.")
        toml.table(f"[analyses.{name}]", given, keys)
        with toml.blamed(f"[analyses.{name}]"):
            jobs[name] = _job(name, given, defaults, catalogue)
    return SavedAnalyses(toml.text(top, "title"), toml.text(top, "db"), jobs, included)


def _job(name: str, given: dict[str, Any], defaults: dict[str, Any], catalogue: Catalogue) -> Analysis:
    verb = verb_for(defaults | given)
    other = declared(Spec).keys() - declared(Spec, verb).keys()
    options = {key: value for key, value in defaults.items() if key not in other} | given
    source, title = toml.text(options, "source"), toml.text(options, "title")
    if not options.get("metrics") or (source is None and not catalogue):
        raise UsageError("source and metrics are both needed, here or under [defaults].")
    if "-" in (source, toml.text(options, "assignments")):
        raise UsageError("A saved analysis cannot read standard input. Name a file.")
    toml.text(options, "event_time")
    options |= {key: toml.composed(value) for key, value in options.items() if key != "assignments"}
    rest = {key: value for key, value in options.items() if key not in ("source", "title", "metrics")}
    whole = resolved(catalogue, options["metrics"], source, rest, verb)
    feeds = whole.feeds if whole.feeds[1:] else ()
    job = Analysis(verb, whole.feeds[0].source, whole.metrics, whole.options, name, title, feeds, whole.titles)
    job.spec()
    return job
