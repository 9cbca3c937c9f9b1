"""Metrics that a TOML file defines once, for its analyses to use by name."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from duckboot.frontends.commands import toml
from duckboot.frontends.commands.files import read_text
from duckboot.request.errors import UsageError, suggestion
from duckboot.request.feeds import Feed
from duckboot.request.options import declared
from duckboot.request.spec import Spec
from duckboot.support.quoting import identifier

_OPTIONS = {"metric_window": "metric_window", "goal": "goals", "margin": "margins"}  # what each key stands for


@dataclass(frozen=True)
class Entry:
    sql: str
    source: str | None = None
    event_time: str | None = None
    metric_window: str | None = None
    goal: str | None = None
    margin: float | None = None
    title: str | None = None


Catalogue = dict[str, Entry]


def catalogue_of(top: Mapping[str, Any], folder: str) -> tuple[Catalogue, list[str]]:
    """The metrics of a file in that folder, with those of the files that it includes; and those files."""
    entries, files = _entries(top), []
    for name in declared(Spec)["by"].checked("include", top.get("include", [])):
        files.append(path := os.path.join(folder, name))
        with toml.blamed(f"{name}:"):
            included = _entries(toml.table("an included file", toml.parsed(read_text(path)), ["metrics"]))
        if twice := sorted(included.keys() & entries.keys()):
            raise UsageError(f"The metric {twice[0]!r} is defined twice, once in {name!r}. Rename one, or drop it.")
        entries |= {key: _moved(each, os.path.dirname(name)) for key, each in included.items()}
    return entries, files


@dataclass(frozen=True)
class Resolved:
    """An analysis with its named metrics written out."""

    metrics: list[Any]
    options: dict[str, Any]
    feeds: tuple[Feed, ...]
    titles: dict[str, str]


def resolved(catalogue: Catalogue, listed: Any, source: str | None, options: Mapping[str, Any], verb: str) -> Resolved:
    """What an analysis says of a metric by name wins over the catalogue, and the catalogue over what it says of all."""
    listed = listed if isinstance(listed, list) else [listed]
    named = {each: catalogue[each] for each in listed if isinstance(each, str) and each in catalogue}
    timed = verb == "compare" and any(each in options for each in ("exposed_at", "as_of", "sequential"))
    metrics, homes = [], dict[tuple[str, str | None], list[Any]]()
    for given in listed:
        if catalogue and isinstance(given, str) and given not in catalogue and "(" not in given:
            raise UsageError(f"No metric is named {given!r}. {suggestion(given, catalogue)}")
        entry = named.get(given, Entry("")) if isinstance(given, str) else Entry("")
        metrics.append(f"{entry.sql}\nAS {identifier(given)}" if entry.sql else given)
        if not (own := entry.source or source):
            raise UsageError(f"{given!r} has no source. Give one here, under [defaults], or where it is defined.")
        event_time = entry.event_time if timed and entry.event_time else options.get("event_time")
        homes.setdefault((own, event_time), []).append(metrics[-1])
    feeds = tuple(Feed(own, tuple(each), event_time) for (own, event_time), each in homes.items())
    if verb == "compare":
        options = {**options, **_settings(named, metrics, options), "event_time": feeds[0].event_time}
    elif windowed := [name for name, entry in named.items() if entry.metric_window]:
        raise UsageError(f"{windowed[0]!r} has a metric_window, which only a comparison with exposed_at can apply.")
    return Resolved(metrics, dict(options), feeds, {name: each.title for name, each in named.items() if each.title})


def _settings(named: Catalogue, metrics: list[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that go by a metric's name."""
    primary = declared(Spec)["primary"].checked("primary", options.get("primary", []))
    settings = {}
    for key, option in _OPTIONS.items():
        own = {name: value for name, entry in named.items() if (value := getattr(entry, key)) is not None}
        # An analysis may rest on a metric that elsewhere is a guardrail.
        own = {name: value for name, value in own.items() if key != "margin" or name not in primary}
        given = options.get(option, {})
        if own and isinstance(given, dict):
            settings[option] = own | given
        elif own and key == "metric_window":
            from duckboot.metrics.plan import name_of

            settings[option] = dict.fromkeys(map(name_of, metrics), given) | own
    return settings


def _entries(top: Mapping[str, Any]) -> Catalogue:
    defined = top.get("metrics", {})
    if not isinstance(defined, dict):
        raise UsageError(
            "At the top of a file, metrics holds tables such as [metrics.revenue]. An analysis lists them."
        )
    entries = {}
    for name, given in toml.composed(defined).items():
        toml.table(f"[metrics.{name}]", given, [each.name for each in fields(Entry)])
        with toml.blamed(f"[metrics.{name}]"):
            entries[name] = _entry(name, given)
    return entries


def _entry(name: str, given: dict[str, Any]) -> Entry:
    from duckboot.metrics import syntax

    texts = {key: toml.text(given, key) for key in ("sql", "source", "event_time", "title")}
    if texts["sql"] is None or texts["source"] == "-":
        raise UsageError("It needs sql, such as 'avg(sum(revenue))', and cannot read standard input.")
    if syntax.alias(syntax.parse(texts["sql"], "sql")):
        raise UsageError("The table's name is the metric's. Leave AS out of sql.")
    options = declared(Spec)
    settings = {
        key: options[each].checked(key, {name: given[key]})[name] for key, each in _OPTIONS.items() if key in given
    }
    return Entry(**toml.composed(texts) | {"source": texts["source"]}, **settings)


def _moved(entry: Entry, folder: str) -> Entry:
    """An included file's paths start from its own folder."""
    from duckboot.sources import names, paths

    source = entry.source
    if not source or paths.is_url(source) or names.is_query(source) or not paths.looks_like_path(source):
        return entry
    return replace(entry, source=os.path.join(folder, os.path.expanduser(source)))
