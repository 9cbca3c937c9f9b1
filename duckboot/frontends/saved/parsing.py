"""Reads a TOML file of saved analyses: the analyses, the saved metrics, the named sources, and each table's checks."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, TypeVar
from unicodedata import normalize

from duckboot.frontends.commands.analysis import Analysis
from duckboot.frontends.commands.output import read_text
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, UsageError, suggestion
from duckboot.request.file_options import FileOptions
from duckboot.request.options import Option, options_declared_by
from duckboot.request.spec import MetricSource, Spec, verb_for
from duckboot.support.records import record
from duckboot.support.sql_text import identifier


@record
class NamedSource:
    """A named source is one [sources.NAME] table: a file, a table or a query, and the column that dates its events."""

    source: str
    event_time: str | None = None


@record
class SavedMetric:
    """A saved metric is one [metrics.NAME] table of the file, which analyses use by its name."""

    sql: str
    source: str | None = None
    event_time: str | None = None
    metric_window: str | None = None
    goal: str | None = None
    margin: float | None = None
    title: str | None = None


@record
class Catalogue:
    """A catalogue holds what a file defines once, or includes, for its analyses to use by name."""

    metrics: dict[str, SavedMetric]
    sources: dict[str, NamedSource]  # in order, the included ones first


@record
class SavedAnalyses:
    """These are the contents of a TOML file. The sources' paths start from `folder`, and the others are absolute."""

    title: str | None
    db: str | None
    analyses: dict[str, Analysis]
    sources: dict[str, NamedSource]
    folder: str
    files: list[str]  # the file itself, and those that it includes


def read_saved_analyses(path: str) -> SavedAnalyses:
    """Return the analyses in a TOML file, each checked as far as it can be without its data."""
    file = os.path.abspath(path)
    folder = os.path.dirname(file)
    sections = ["title", "db", "include", "sources", "metrics", "defaults", "analyses"]
    top = _check_keys("the file", _parse_toml(read_text(path)), sections)
    catalogue, included = _read_catalogue(top, folder)
    keys = ["title", "source", "metrics", *options_declared_by(Spec), *options_declared_by(FileOptions)]
    defaults = _check_keys("[defaults]", top.get("defaults", {}), keys[1:])
    tables = top.get("analyses")
    if not isinstance(tables, dict) or not tables:
        raise UsageError("The file has no analysis. Add a table such as [analyses.revenue], with source and metrics.")
    analyses = {}
    for name, given in tables.items():
        if not re.fullmatch(r"[\w-]+", name):
            raise UsageError(f"The name {name!r} may become a file's. Use only letters, digits, _ and -.")
        _check_keys(f"[analyses.{name}]", given, keys)
        with _errors_located_in(f"[analyses.{name}]"):
            analyses[name] = _parse_analysis(name, given, defaults, catalogue)
    db = _text_at(top, "db")
    return SavedAnalyses(
        _text_at(top, "title"), db and os.path.join(folder, db), analyses, catalogue.sources, folder, [file, *included]
    )


def _parse_analysis(name: str, given: dict[str, Any], defaults: dict[str, Any], catalogue: Catalogue) -> Analysis:
    """Return the analysis that one [analyses.NAME] table describes, having checked its request.

    It takes from [defaults] only the options that its verb has, so one file can mix intervals and comparisons.
    """
    verb = verb_for(defaults | given)
    of_other_verbs = options_declared_by(Spec).keys() - options_declared_by(Spec, verb).keys()
    options = {key: value for key, value in defaults.items() if key not in of_other_verbs} | given
    source, title = _text_at(options, "source"), _text_at(options, "title")
    if not options.get("metrics") or (source is None and not catalogue.metrics):
        raise UsageError("source and metrics are both needed, here or under [defaults].")
    if "-" in (source, _text_at(options, "assignments")):
        raise UsageError("A saved analysis cannot read standard input. Name a file.")
    # This call only raises if the value is not text.
    _text_at(options, "event_time")
    options |= {key: _compose_accents(value) for key, value in options.items() if key != "assignments"}
    rest = {key: value for key, value in options.items() if key not in ("source", "title", "metrics")}
    expanded = expand_saved_metrics(catalogue, options["metrics"], source, rest, verb)
    feeds = expanded.feeds if len(expanded.feeds) > 1 else ()
    notes = _replaced_filter(_text_at(defaults, "where"), _text_at(given, "where"))
    analysis = Analysis(
        verb, expanded.feeds[0].source, expanded.metrics, expanded.options, name, title, feeds, expanded.titles, notes
    )
    analysis.spec()  # raises if the request is wrong
    return analysis


def _replaced_filter(default: str | None, own: str | None) -> tuple[Note, ...]:
    """Return a note if an analysis's `where` takes the place of the default one, and does not repeat it.

    A filter for bots or staff is meant for every analysis, and would otherwise be lost without a word.
    """
    if default and own and default not in own:
        return (Note("default_where_replaced", where=default),)
    return ()


# Metrics and sources that a TOML file defines once, for its analyses to use by name.


# The option of `compare` that each of these keys of a [metrics.NAME] table sets.
_OPTION_OF_KEY = {"metric_window": "metric_window", "goal": "goals", "margin": "margins"}
Definition = TypeVar("Definition", SavedMetric, NamedSource)


def _read_catalogue(top: Mapping[str, Any], folder: str) -> tuple[Catalogue, list[str]]:
    """Return the metrics and sources that a file defines or includes, and the paths of the files that it includes.

    `top` is the parsed file, and `folder` is where the included files are looked for.
    """
    metrics, own_sources = _defined_metrics(top), _defined_sources(top)
    sources: dict[str, NamedSource] = {}
    files = []
    for name in _NAMES.checked("include", top.get("include", [])):
        files.append(path := os.path.join(folder, name))
        with _errors_located_in(f"{name}:"):
            included = _check_keys("an included file", _parse_toml(read_text(path)), ["metrics", "sources"])
            new_metrics, new_sources = _defined_metrics(included), _defined_sources(included)
        repeats = {"metric": new_metrics.keys() & metrics, "source": new_sources.keys() & {*sources, *own_sources}}
        for noun, twice in repeats.items():
            if twice:
                raise UsageError(
                    f"The {noun} {min(twice)!r} is defined twice, once in {name!r}. Rename one, or drop it."
                )
        metrics |= {key: _relative_to(metric, os.path.dirname(name)) for key, metric in new_metrics.items()}
        sources |= {key: _relative_to(source, os.path.dirname(name)) for key, source in new_sources.items()}
    return Catalogue(metrics, sources | own_sources), files


def _defined_sources(top: Mapping[str, Any]) -> dict[str, NamedSource]:
    """Return the sources that one parsed file defines in its [sources.NAME] tables, by name."""
    defined = top.get("sources", {})
    if not isinstance(defined, dict):
        raise UsageError("sources holds tables such as [sources.orders].")
    sources = {}
    for name, given in defined.items():
        _check_keys(f"[sources.{name}]", given, [each.name for each in fields(NamedSource)])
        with _errors_located_in(f"[sources.{name}]"):
            if not re.fullmatch(r"\w+", name):
                raise UsageError("A query may use the name as a table's. Use only letters, digits and _.")
            source = _text_at(given, "source")
            if source is None or source == "-":
                raise UsageError("It needs source: a file, a table or a query. It cannot read standard input.")
            sources[name] = NamedSource(source, _compose_accents(_text_at(given, "event_time")))
    return sources


@record
class ExpandedMetrics:
    """An analysis's metrics and options, once each saved metric's name has been replaced by its definition."""

    metrics: list[Any]
    options: dict[str, Any]
    feeds: tuple[MetricSource, ...]
    titles: dict[str, str]


def expand_saved_metrics(
    catalogue: Catalogue, listed: Any, source: str | None, options: Mapping[str, Any], verb: str
) -> ExpandedMetrics:
    """Return an analysis with each saved metric that it lists written out, and its metrics grouped by source.

    A saved metric's own source and settings win over those that the analysis gives for all of its metrics. A setting
    that the analysis gives for that metric by name wins over both. A named source's `event_time` wins over the
    analysis's.
    """
    listed = listed if isinstance(listed, list) else [listed]
    saved = {name: catalogue.metrics[name] for name in listed if isinstance(name, str) and name in catalogue.metrics}
    uses_event_time = verb == "compare" and any(name in options for name in ("exposed_at", "as_of", "sequential"))
    metrics = []
    by_source: dict[tuple[str, str | None], list[Any]] = {}
    for given in listed:
        metric, metric_source, own_time = given, source, None
        if isinstance(given, str) and given in saved:
            definition = saved[given]
            metric = f"{definition.sql}\nAS {identifier(given)}"
            metric_source, own_time = definition.source or source, definition.event_time
        elif catalogue.metrics and isinstance(given, str) and "(" not in given:
            raise UsageError(f"No metric is named {given!r}. {suggestion(given, catalogue.metrics)}")
        if not metric_source:
            raise UsageError(f"{given!r} has no source. Give one here, under [defaults], or where it is defined.")
        if not own_time and metric_source in catalogue.sources:
            own_time = catalogue.sources[metric_source].event_time
        event_time = own_time if uses_event_time and own_time else options.get("event_time")
        metrics.append(metric)
        by_source.setdefault((metric_source, event_time), []).append(metric)
    feeds = tuple(MetricSource(name, tuple(held), event_time) for (name, event_time), held in by_source.items())
    if verb == "compare":
        options = {**options, **_per_metric_options(saved, metrics, options), "event_time": feeds[0].event_time}
    elif windowed := [name for name, definition in saved.items() if definition.metric_window]:
        raise UsageError(f"{windowed[0]!r} has a metric_window, which only a comparison with exposed_at can apply.")
    titles = {name: definition.title for name, definition in saved.items() if definition.title}
    return ExpandedMetrics(metrics, dict(options), feeds, titles)


def _per_metric_options(
    saved: dict[str, SavedMetric], metrics: list[Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the windows, goals and margins of the saved metrics, merged with those that the analysis gives.

    They come as the options `metric_window`, `goals` and `margins` of `compare`. What the analysis gives for a metric
    by name wins, and a metric that it lists as `primary` loses its saved margin.
    """
    primary = _NAMES.checked("primary", options.get("primary", []))
    settings = {}
    for key, option in _OPTION_OF_KEY.items():
        by_metric = {name: value for name, metric in saved.items() if (value := getattr(metric, key)) is not None}
        # An analysis may rest on a metric that elsewhere is a guardrail.
        by_metric = {name: value for name, value in by_metric.items() if key != "margin" or name not in primary}
        given = options.get(option, {})
        if by_metric and isinstance(given, dict):
            settings[option] = by_metric | given
        elif by_metric and key == "metric_window":
            from duckboot.metrics.plan import metric_name

            names = [metric_name(metric) for metric in metrics if isinstance(metric, str)]
            settings[option] = dict.fromkeys(names, given) | by_metric
    return settings


def _defined_metrics(top: Mapping[str, Any]) -> dict[str, SavedMetric]:
    """Return the metrics that one parsed file defines in its [metrics.NAME] tables, by name."""
    defined = top.get("metrics", {})
    if not isinstance(defined, dict):
        raise UsageError(
            "At the top of a file, metrics holds tables such as [metrics.revenue]. An analysis lists them."
        )
    catalogue = {}
    for name, given in _compose_accents(defined).items():
        _check_keys(f"[metrics.{name}]", given, [each.name for each in fields(SavedMetric)])
        with _errors_located_in(f"[metrics.{name}]"):
            catalogue[name] = _parse_metric(name, given)
    return catalogue


def _parse_metric(name: str, given: dict[str, Any]) -> SavedMetric:
    """Return the metric that one [metrics.NAME] table defines, having checked each of its values."""
    from duckboot.metrics import syntax

    texts = {key: _text_at(given, key) for key in ("sql", "source", "event_time", "title")}
    if texts["sql"] is None or texts["source"] == "-":
        raise UsageError("It needs sql, such as 'avg(sum(revenue))', and cannot read standard input.")
    if syntax.alias(syntax.parse(texts["sql"], "sql")):
        raise UsageError("The table's name is the metric's. Leave AS out of sql.")
    options = options_declared_by(Spec)
    settings = {
        key: options[option].checked(key, {name: given[key]})[name]
        for key, option in _OPTION_OF_KEY.items()
        if key in given
    }
    return SavedMetric(**_compose_accents(texts) | {"source": texts["source"]}, **settings)


def _relative_to(definition: Definition, folder: str) -> Definition:
    """Return a metric or a source of an included file, with its path starting from that file's folder.

    A source that is a URL, a query or a table's name is left as it is.
    """
    from duckboot.sources import names, paths

    source = definition.source
    if not source or paths.is_url(source) or names.is_query(source) or not paths.looks_like_path(source):
        return definition
    return replace(definition, source=os.path.join(folder, os.path.expanduser(source)))


# The checks that every table of a TOML file gets.


_TEXT, _NAMES = Option("text", ""), Option("names", "")  # for their checks of one text, and of one or a list


def _parse_toml(source: str) -> dict[str, Any]:
    """Return the tables of a TOML file's text, or raise a UsageError that says what is wrong with it."""
    import tomllib

    try:
        return tomllib.loads(source)
    except ValueError as error:
        raise UsageError(f"The file is not valid TOML: {error}.") from None
    except RecursionError:
        raise UsageError("The file's values are nested too deeply. No option takes more than one level.") from None


@contextmanager
def _errors_located_in(place: str) -> Iterator[None]:
    """Put `place`, such as a table's name, before the message of any error that the block raises."""
    try:
        yield
    except DuckbootError as error:
        raise (UsageError if isinstance(error, UsageError) else DuckbootError)(f"{place} {error}") from None


def _compose_accents(value: Any) -> Any:
    """Return text, a list of texts or a table's keys with their accents composed (Unicode's NFC).

    Some editors save ö as o and a separate accent, which would match no label in the data. Do not pass a path, which
    must stay as it is.
    """
    if isinstance(value, list):
        return list(map(_compose_accents, value))
    if isinstance(value, dict):
        return {_compose_accents(key): inner for key, inner in value.items()}
    return normalize("NFC", value) if isinstance(value, str) else value


def _check_keys(place: str, given: Any, keys: list[str]) -> dict[str, Any]:
    """Return `given`, having checked that it is a TOML table with only these keys. `place` names it in errors."""
    if not isinstance(given, dict):
        raise UsageError(f"{place} must be a table of keys and values, not {given!r}.")
    for key in given:
        if key not in keys:
            raise UsageError(f"Unknown key {key!r} in {place}. {suggestion(key, keys)}")
    return given


def _text_at(given: Mapping[str, Any], key: str) -> str | None:
    """Return the text under a key of a TOML table, or None if the key is absent."""
    return _TEXT.checked(key, given[key]) if key in given else None
