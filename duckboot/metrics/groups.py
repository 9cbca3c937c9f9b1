"""What `by` groups by: columns, and expressions over one row.

A column may have any name, so text alone is an expression only if it ends in `AS name`. Where the source's columns are
known, `resolved` rewrites each entry so that this rule reads it as it was meant.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from duckboot.metrics import syntax
from duckboot.metrics.spelling import canonical, has_column, is_aggregate
from duckboot.metrics.syntax import Node
from duckboot.metrics.windows import groups_by_time
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.support.quoting import identifier

_NAMED = re.compile(r"""\bAS\s*(\w+|("[^"]*")+|('[^']*')+)\s*$""", re.IGNORECASE)
# Functions that give a row another value each time that it is read, or several values.
UNSTEADY = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval", "unnest", "unlist"}


@dataclass(frozen=True)
class Grouping:
    """One entry of `by`: the name of its column in the result, and its expression unless it is a plain column."""

    name: str
    expression: Node | None = None

    @property
    def sql(self) -> str:
        return identifier(self.name) if self.expression is None else f"({syntax.render(self.expression)})"


def grouping(spec: Spec, text: str) -> Grouping:
    """Return what an entry of `by` groups by. It is an expression if it ends in AS name or reads since_exposure."""
    if groups_by_time(spec, text):
        node = syntax.parse(text, "by")
        return Grouping(syntax.alias(node) or text.strip(), node)
    if _NAMED.search(text):
        with suppress(UsageError):
            node = syntax.parse(text, "by")
            if syntax.alias(node):
                return Grouping(syntax.alias(node), node)
    return Grouping(text)


def group_names(spec: Spec) -> list[str]:
    return [grouping(spec, each).name for each in spec.population.by]


def as_column(name: str) -> str:
    """Return the entry of `by` that reads the column of this name, even if the name looks like `x AS y`."""
    return f"{identifier(name)} AS {identifier(name)}" if _NAMED.search(name) else name


def is_in_doubt(text: str) -> bool:
    """Return True if only the source's columns can tell whether an entry of `by` is a column or an expression."""
    return not text.isidentifier()


def resolved(spec: Spec, columns: Collection[str]) -> Spec:
    """Return the request with each entry of `by` rewritten so that `grouping` reads it as it was meant.

    A column wins over the expression that its name spells. `columns` are the source's, in lower case.
    """
    return spec.changed(
        by=tuple(
            as_column(entry) if entry.lower() in columns else _with_name(spec, entry) for entry in spec.population.by
        )
    )


def check_groups(spec: Spec) -> None:
    """Raise UsageError if an expression in `by` repeats a name, or does not give each row one fixed group."""
    groupings = [grouping(spec, entry) for entry in spec.population.by]
    taken = [name.lower() for name in (*(group.name for group in groupings), spec.population.variant or "")]
    for group in groupings:
        if group.expression is None:
            continue
        if taken.count(group.name.lower()) > 1:
            raise UsageError(f"[[by]] would give two columns named {group.name!r}. Give each its own name with AS.")
        for node in syntax.walk(group.expression):
            if is_aggregate(node) or syntax.kind(node) in ("WINDOW", "SUBQUERY"):
                raise UsageError(
                    f"[[by]] {group.name!r} holds an aggregate, a window or a subquery, so a row's group could change "
                    "with the sample. Use fixed cut points, or work the groups out in a query and give that as the "
                    "source."
                )
            if canonical(node) in UNSTEADY or syntax.kind(node) == "STAR":
                raise UsageError(
                    f"[[by]] {group.name!r} must give each row one fixed value. Work it out in a table, and group by "
                    "that."
                )


def _with_name(spec: Spec, text: str) -> str:
    """Return an entry of `by` that is no column, with `AS` and its own text added if it is an unnamed expression.

    Mere words stay as they are, to be reported as a missing column.
    """
    if groups_by_time(spec, text) or not is_in_doubt(text):
        return text
    try:
        node = syntax.parse(text, "by")
    except UsageError:
        if _NAMED.search(text):
            raise
        return text
    if _NAMED.search(text) or syntax.alias(node) or not has_column(node):
        return text
    path = syntax.column_path(node)
    return f"{syntax.render(node)} AS {identifier(path[0] if len(path) == 1 else text.strip())}"
