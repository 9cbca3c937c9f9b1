"""Runs a file's analyses on one connection. One that fails costs the others nothing."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import duckdb

from duckboot.api.result import Result
from duckboot.frontends.commands.analysis import Analysis
from duckboot.frontends.commands.connections import Database, WarehouseOptions
from duckboot.frontends.saved.parsing import SavedAnalyses, read_saved_analyses
from duckboot.frontends.saved.sources import SharedSources, definition_of, with_full_paths
from duckboot.report.document import Exhibit
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.file_options import split_file_options
from duckboot.support.messages import speaking

Outcomes = dict[str, Exhibit | DuckbootError]  # by the analyses' names, in the file's order


class SavedResults(dict[str, Result[Any]]):
    """This maps each analysis that ran to its result. `failures` maps the others to their errors."""

    def __init__(self, results: dict[str, Result[Any]], failures: dict[str, DuckbootError]) -> None:
        super().__init__(results)
        self.failures = failures

    def __missing__(self, name: str) -> Result[Any]:
        raise self.failures[name]


@speaking("toml")
def run(
    path: str | os.PathLike[str],
    *,
    connection: duckdb.DuckDBPyConnection | None = None,
    warehouse: Any = None,
    dialect: str | None = None,
) -> SavedResults:
    """Run the analyses that are saved in a TOML file, and return a mapping from each one's name to its result.

    An analysis that fails gives a warning, and looking its name up raises its error. Tables are those of `connection`,
    or else of the file's `db`. Paths in the sources and in `where` start from the file's folder. With a
    `warehouse`, which is a connection or a URL, the sources are its tables or queries, as in `compare`.
    """
    saved = read_saved_analyses(os.fspath(path))
    with ExitStack() as resources:
        connection = connection or resources.enter_context(Database(saved.db).connect())
        if remote := WarehouseOptions(warehouse, dialect):
            analyses = {name: replace(analysis, remote=remote) for name, analysis in saved.analyses.items()}
            saved = replace(saved, analyses=analyses)
        else:
            saved = with_full_paths(saved, connection)
        outcomes = resources.enter_context(run_analyses(saved, connection, checks=False))
    results: dict[str, Any] = {name: each.rows for name, each in outcomes.items() if isinstance(each, Exhibit)}
    failures = {name: each for name, each in outcomes.items() if isinstance(each, DuckbootError)}
    remarks = [f"[analyses.{name}] {note}" for name in results for note in saved.analyses[name].notes]
    for message in [*remarks, *map(str, failures.values())]:
        warnings.warn(message, stacklevel=3)  # past the decorator
    return SavedResults(results, failures)


@contextmanager
def run_analyses(saved: SavedAnalyses, connection: duckdb.DuckDBPyConnection, checks: bool) -> Iterator[Outcomes]:
    """Yield a mapping from each analysis's name to its result, ready for a report, or to the error that it raised.

    The sources stay open within the block, since a report may draw the replicates again. `checks` adds the quick check
    for autocorrelation.
    """
    reads = [text for analysis in saved.analyses.values() for text in analysis.sources()]
    for analysis in saved.analyses.values():
        if analysis.options.get("experiment"):  # which reads its sources again for each further test
            reads += analysis.sources()
    with ExitStack() as resources:
        shared = SharedSources(connection, saved.sources, reads, resources)
        outcomes: Outcomes = {}
        for name, analysis in saved.analyses.items():
            try:
                outcomes[name] = _with_sources(analysis, saved, shared).run(connection, checks)
            except DuckbootError as error:
                outcomes[name] = DuckbootError(f"[analyses.{name}] {error}")
        yield outcomes


def _with_sources(analysis: Analysis, saved: SavedAnalyses, shared: SharedSources) -> Analysis:
    """Return the analysis with its sources opened or, in a warehouse, with their names replaced by their text."""
    reading = split_file_options(analysis.options)[0]

    def resolve(text: str) -> Any:
        """Return the source that has this text or name: opened, or as text if a warehouse is to read it."""
        if not analysis.remote:
            return shared.open(text, reading)
        definition, read_names = definition_of(text, saved.sources)
        if read_names:  # which the warehouse would take for tables of its own
            raise UsageError(f"In a warehouse, a query cannot read [sources.{read_names[0]}]. Write it into the query.")
        return definition

    return analysis.with_sources(resolve)
