"""What it takes to be an aggregate. Each file in `aggregates/` lists some, as AGGREGATES."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from duckboot.metrics import syntax
from duckboot.metrics.estimators.histograms import HistogramMethod
from duckboot.metrics.estimators.models import Link
from duckboot.metrics.estimators.points import PointsMethod, variables_and_shares
from duckboot.metrics.estimators.sums import Formula, Sums
from duckboot.metrics.estimators.terms import Term
from duckboot.metrics.syntax import Node
from duckboot.support.arrays import Floats

Range = tuple[float, float]

ANY: Range = (-math.inf, math.inf)
UNSIGNED: Range = (0, math.inf)
SHARE: Range = (0, 1)


def always(limits: Range) -> Callable[[Range], Range]:
    """Return a rule for `Aggregate.limits` that gives this range, whatever the range of the argument."""
    return lambda values: limits


def within_values(values: Range) -> Range:
    """Return the argument's own range, as `Aggregate.limits` does for an aggregate that lies among its values."""
    return values


class AggregateCall(Protocol):
    """One call in a metric, and the ways to make its term. Each asks the cells for the columns that it needs.

    They all see to FILTER, NULLs, survey weights and aggregates of each unit.
    """

    @property
    def name(self) -> str: ...

    @property
    def node(self) -> Node: ...

    def summed(self, formula: Formula, estimator: type[Sums] = Sums) -> Term:
        """Return a term that is worked out from sums of products of the arguments."""

    def of_points(self, arguments: list[Node], method: PointsMethod) -> Term:
        """Return a term that reads each row's value, which is the last argument. One before it is a label."""

    def of_histogram(self, argument: Node, method: HistogramMethod) -> Term:
        """Return a term that reads the distinct values of the argument, and their weights."""

    def fitted(self, link: Link) -> Term:
        """Return a term that fits a regression of the first argument on the others, which may be factors."""

    def general(self) -> Term:
        """Return a term that DuckDB itself evaluates on each resample's rows."""

    def fixed(self, name: str) -> Term:
        """Return a term that has DuckDB's value and no interval. `name` is what the flag calls it."""


@dataclass(frozen=True, kw_only=True)
class Aggregate:
    """One entry of the registry: an aggregate's names, how a call of it becomes a term, and what is known of it."""

    name: str
    term: Callable[[AggregateCall], Term]
    aliases: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()  # if its arguments may be given by name
    limits: Callable[[Range], Range] = always(ANY)  # its range, given that of its first argument
    growth: float = 0  # the power of the sample size that its value grows with
    numeric: bool = True  # True if it takes its arguments as numbers
    in_duckdb: bool = True  # True if DuckDB has it too, so that it can be the inner aggregate of two
    outputs: Callable[[Node], tuple[str, ...]] | None = None  # names its values, if it has several
    listed: Callable[[Node], str] | None = None  # if its last argument may be a list, names each element's row
    known_as: tuple[str, ...] = ()  # in other tools; the error for such a name suggests this one
    contested: bool = False  # True if users are apt to have a macro of the same name


def from_sums(formula: Formula, estimator: type[Sums] = Sums) -> Callable[[AggregateCall], Term]:
    """Return the `term` of an aggregate that a formula works out from sums."""
    return lambda call: call.summed(formula, estimator)


def of_histogram(
    name: str,
    function: Callable[..., Floats],
    *,
    shares: tuple[str, ...] = (),
    limits: Callable[[Range], Range] = always(ANY),  # noqa: B008
    growth: float = 0,
    in_duckdb: bool = False,
    **details: Any,
) -> Aggregate:
    """Return the aggregate `name(x, *shares)`, whose `function` of a `Histogram` gives each resample's value.

    `shares` names its constant arguments, which lie from 0 to 1 and are passed on to the function. `details` are fields
    of `HistogramMethod`. `limits`, `growth` and `in_duckdb` are fields of `Aggregate`. A call of DuckDB's own aggregate
    that has an ORDER BY is left to DuckDB.
    """

    def term(call: AggregateCall) -> Term:
        if in_duckdb and syntax.orders(call.node):
            return call.general()
        [argument], constants = variables_and_shares(call.node, name, ("x",), shares)
        return call.of_histogram(argument, HistogramMethod(function, constants, **details))

    return Aggregate(
        name=name,
        term=term,
        parameters=("x", *shares),
        limits=limits,
        growth=growth,
        numeric="fields" not in details,
        in_duckdb=in_duckdb,
    )
