"""The columns that a request's text reads, from which a binder tells whether the events or the assignments own them."""

from collections.abc import Iterable
from functools import lru_cache

from duckboot.metrics import syntax
from duckboot.metrics.groups import grouping
from duckboot.metrics.maturity import ASSIGNMENTS, SINCE
from duckboot.metrics.syntax import Node
from duckboot.metrics.windows import groups_by_time
from duckboot.request.spec import Spec
from duckboot.support.sql_text import literal


def conjuncts(where: str | None) -> list[Node]:
    """Return the conditions that `where` joins with AND. Each one picks either units or events."""
    return syntax.conjuncts(syntax.parse(where, "where")) if where else []


def paths(node: Node) -> list[list[str]]:
    """Return each column that an expression reads, in lower case, after the name of its table if that is written."""
    columns = (syntax.column_path(part) or syntax.receiver(part) for part in syntax.walk(node))
    return [[name.lower() for name in path] for path in columns if path]


def request_paths(spec: Spec) -> list[list[str]]:
    """Return the `paths` of a request's metrics and of its `where`."""
    texts = [(metric, "metric") for metric in spec.metrics if isinstance(metric, str)]
    if spec.population.where:
        texts.append((spec.population.where, "where"))
    return [list(path) for text, role in texts for path in _paths_of_text(text, role)]


@lru_cache(maxsize=1024)
def _paths_of_text(text: str, role: str) -> list[list[str]]:
    """Return the `paths` of an expression's text. They are cached, since one statement asks for them many times."""
    return paths(syntax.parse(text, role))


def arm(spec: Spec) -> list[str]:
    """Return the column that holds the arm, in a list that is empty if the past data of a plan has no such column."""
    name = spec.population.past_variant or spec.population.variant
    return [name] if name else []


def reads_of(spec: Spec, by: str) -> list[str]:
    """Return the columns that an entry of `by` reads."""
    group = grouping(spec, by)
    return [group.name] if group.expression is None else [path[0] for path in paths(group.expression)]


def by_reads(spec: Spec) -> list[str]:
    """Return the columns that the groups follow from, besides the time since exposure."""
    entries = [by for by in spec.population.by if not groups_by_time(spec, by)]
    return list(dict.fromkeys(name for by in entries for name in reads_of(spec, by)))


def strata_reads(spec: Spec) -> list[str]:
    """Return the columns that the strata follow from."""
    return [name for entry in spec.sampling.strata for name in reads_of(spec, entry)]


def assigned_names(condition: Node) -> set[str]:
    """Return the names of the columns that a condition reads, supposing that they are all the assignments'."""
    return {path[1] if path[0] == ASSIGNMENTS and len(path) > 1 else path[0] for path in paths(condition)}


def reads_any(condition: Node, columns: Iterable[str]) -> bool:
    """Return True if a condition reads any of these columns of the assignments."""
    return any(name.lower() in assigned_names(condition) for name in columns)


def picks_by(spec: Spec, columns: list[str]) -> bool:
    """Return True if `where` reads any of these columns of the assignments."""
    return any(reads_any(condition, columns) for condition in conjuncts(spec.population.where))


def reads_since(node: Node) -> bool:
    """Return True if an expression reads the time since exposure."""
    return [SINCE] in paths(node)


def listed(names: Iterable[str]) -> str:
    """Return DuckDB's SQL for a list of these names, in lower case."""
    return f"[{', '.join(literal(name.lower()) for name in names)}]::VARCHAR[]"
