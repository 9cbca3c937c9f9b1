"""Which aggregate a call names, and one spelling for the several that DuckDB allows."""

from collections.abc import Callable, Iterator

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.syntax import Node
from duckboot.request import limits
from duckboot.request.errors import UsageError

_MOST_DECIMALS = 30  # rounding to more places than this, either way, is left to DuckDB as part of the metric


def canonical(node: Node) -> str:
    """Return the name of the function that a node calls, with an aggregate's main name for an alias; "" if none."""
    name = syntax.function(node) or ""
    return REGISTRY[name].name if name in REGISTRY else name


def is_aggregate(node: Node) -> bool:
    """Return True if the node calls an aggregate in the registry, and not a user's macro of the same name."""
    aggregate = REGISTRY.get(syntax.function(node) or "")
    return aggregate is not None and not (aggregate.contested and syntax.is_macro(node))


def outputs_of(node: Node) -> Callable[[Node], tuple[str, ...]] | None:
    """Return the function that names the values of an aggregate that has several, or None for any other node."""
    return REGISTRY[canonical(node)].outputs if is_aggregate(node) else None


def has_aggregate(node: Node) -> bool:
    return any(map(is_aggregate, syntax.walk(node)))


def outside_aggregates(node: Node) -> Iterator[Node]:
    """Yield the expression and its subexpressions, without aggregate calls or anything inside them."""
    if not is_aggregate(node):
        yield node
        for child in syntax.children(node):
            yield from outside_aggregates(child)


def has_column(node: Node) -> bool:
    """Return True if the expression reads data: a column, a subquery, or the `x` of `x.abs()`."""
    return any(syntax.kind(each) in ("COLUMN_REF", "SUBQUERY") or syntax.receiver(each) for each in syntax.walk(node))


def columns_read(node: Node) -> frozenset[str]:
    """Return the names that may be columns in an expression and its subqueries.

    Every part of a dotted name counts, since only the schema tells `table.column` from `column.field`.
    """
    expressions = filter(syntax.is_expression, syntax.walk_parts(node))
    return frozenset(name for part in expressions for name in syntax.column_path(part) or syntax.receiver(part))


def normalised(node: Node) -> Node:
    """Return the expression with one spelling for each aggregate call, so that later steps see no others.

    `x.sum()` becomes `sum(x)`, named arguments go by position, and `epoch(avg(x))` becomes `avg(x)`. A call that has a
    name of ours but cannot be ours is marked as the user's macro.
    """
    if _is_contested(node) and len(syntax.arguments(syntax.undotted(node))) == 1:
        node = syntax.as_macro(node)  # each contested aggregate of ours takes two or more arguments
    node = syntax.mapped(syntax.mapped(node, _contested_as_macros) if is_aggregate(node) else node, normalised)
    if is_aggregate(node):
        return _by_position(syntax.undotted(node))
    if (duration := _epoch_argument(node)) and is_aggregate(duration) and REGISTRY[canonical(duration)].numeric:
        # These aggregates already take an INTERVAL as seconds.
        return syntax.aliased(duration, syntax.alias(node))
    return node


def expand_list(node: Node) -> dict[str, Node]:
    """Return a call for each element of an aggregate's list argument, by its row's name; {} if there is no such list.

    `quantile_cont(x, [0.5, 0.9])` gives the rows p50 and p90.
    """
    row_name = is_aggregate(node) and REGISTRY[canonical(node)].listed
    if not row_name or not syntax.arguments(node):
        return {}
    *others, last = syntax.arguments(node)
    if syntax.function(last) != "list_value" and syntax.operation(last) != "ARRAY_CONSTRUCTOR":
        return {}
    elements = syntax.children(last)
    if len(elements) > limits.METRICS:
        raise UsageError(f"A list of {len(elements):,} is past the limit of {limits.METRICS}. Ask for fewer.")
    return {row_name(element): syntax.called_with(node, [*others, element]) for element in elements}


def reorders(node: Node) -> bool:
    """Return True if some aggregate in the expression is given named arguments out of their usual order."""
    calls = (call for call in syntax.walk(node) if is_aggregate(call) and any(syntax.argument_names(call)))
    return any(not syntax.alike(syntax.arguments(call), syntax.arguments(_by_position(call))) for call in calls)


def _is_contested(node: Node) -> bool:
    return is_aggregate(node) and REGISTRY[canonical(node)].contested


def _contested_as_macros(node: Node) -> Node:
    """Return an aggregate's argument with each contested name marked as a macro, since ours cannot nest."""
    node = syntax.mapped(node, _contested_as_macros)
    return syntax.as_macro(node) if _is_contested(node) else node


def _epoch_argument(node: Node) -> Node | None:
    """Return the `x` of `epoch(x)` or `date_part('epoch', x)`, or None if the node is neither."""
    name = syntax.function(node)
    arguments = syntax.arguments(node) if name else []
    if name == "epoch" and len(arguments) == 1:
        return arguments[0]
    if name in ("date_part", "datepart") and len(arguments) == 2 and syntax.text(arguments[0]).lower() == "epoch":
        return arguments[1]
    return None


def _by_position(call: Node) -> Node:
    """Return an aggregate call with its named arguments put in order and unnamed. Raise UsageError if one is wrong."""
    name, arguments = canonical(call), syntax.arguments(call)
    names = syntax.argument_names(call)
    if not any(names) or not REGISTRY[name].numeric:
        return call
    if len(arguments) == 1:
        return syntax.called_with(call, arguments)
    if not (parameters := REGISTRY[name].parameters):
        raise UsageError(f"{name} takes its arguments by position. Leave their names out.")
    wanted = parameters[: len(arguments)]
    given = {
        given_name or parameter: argument
        for given_name, parameter, argument in zip(names, wanted, arguments, strict=False)
    }
    if len(given) < len(arguments) or set(given) != set(wanted):
        raise UsageError(f"{syntax.render(call)} should read {name}({', '.join(parameters)}).")
    return syntax.called_with(call, [given[parameter] for parameter in wanted])


def unrounded(root: Node, any_value: bool = False) -> tuple[Node, int | None]:
    """Return the metric inside a final `round` or cast to DECIMAL, and the places that it is rounded to, or None.

    Rounding is for show. Resampled, it would turn a smooth metric into one with steps. With `any_value`, what is
    rounded need hold no aggregate.
    """
    decimals: float | None
    if syntax.function(root) == "round" and len(syntax.arguments(root)) in (1, 2):
        inner, *places = syntax.arguments(root)
        decimals = syntax.constant(places[0]) if places else 0
    elif syntax.is_cast(root, "DECIMAL", "NUMERIC"):
        [inner], decimals = syntax.children(root), syntax.decimal_places(root)
    else:
        return root, None
    if decimals is None or not abs(decimals) <= _MOST_DECIMALS:
        return root, None
    if outputs_of(inner) or not (any_value or has_aggregate(inner)):
        return root, None
    return syntax.aliased(inner, syntax.alias(root)), int(decimals)
