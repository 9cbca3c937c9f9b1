"""Which aggregate a call names, and one spelling for the several that DuckDB allows."""

from collections.abc import Callable, Iterator

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError


def canonical(node: Node) -> str:
    name = syntax.function(node) or ""
    return REGISTRY[name].name if name in REGISTRY else name


def is_aggregate(node: Node) -> bool:
    aggregate = REGISTRY.get(syntax.function(node) or "")
    return aggregate is not None and not (aggregate.contested and syntax.is_macro(node))


def outputs_of(node: Node) -> Callable[[Node], tuple[str, ...]] | None:
    """What names the values of an aggregate that has several."""
    return REGISTRY[canonical(node)].outputs if is_aggregate(node) else None


def has_aggregate(node: Node) -> bool:
    return any(map(is_aggregate, syntax.walk(node)))


def outside_aggregates(node: Node) -> Iterator[Node]:
    if not is_aggregate(node):
        yield node
        for child in syntax.children(node):
            yield from outside_aggregates(child)


def has_column(node: Node) -> bool:
    return any(syntax.kind(each) in ("COLUMN_REF", "SUBQUERY") or syntax.receiver(each) for each in syntax.walk(node))


def columns_read(node: Node) -> frozenset[str]:
    """Return the names that may be columns in an expression and its subqueries.

    Every part of a dotted name counts, since only the schema tells `table.column` from `column.field`.
    """
    expressions = filter(syntax.is_expression, syntax.walk_parts(node))
    return frozenset(name for part in expressions for name in syntax.column_path(part) or syntax.receiver(part))


def normalised(node: Node) -> Node:
    """The same expression, with each aggregate's arguments in its brackets and in order."""
    if _is_contested(node) and len(syntax.arguments(syntax.undotted(node))) == 1:
        node = syntax.as_macro(node)  # ours all take more
    node = syntax.mapped(syntax.mapped(node, _inside_aggregate) if is_aggregate(node) else node, normalised)
    if is_aggregate(node):
        return _by_position(syntax.undotted(node))
    if (duration := _epoch_of(node)) and is_aggregate(duration) and REGISTRY[canonical(duration)].numeric:
        # These aggregates already take an INTERVAL as seconds.
        return syntax.aliased(duration, syntax.alias(node))
    return node


def reorders(node: Node) -> bool:
    """Whether some aggregate names its arguments out of their order."""
    calls = (each for each in syntax.walk(node) if is_aggregate(each) and any(syntax.argument_names(each)))
    return any(not syntax.alike(syntax.arguments(each), syntax.arguments(_by_position(each))) for each in calls)


def _is_contested(node: Node) -> bool:
    return is_aggregate(node) and REGISTRY[canonical(node)].contested


def _inside_aggregate(node: Node) -> Node:
    """Ours cannot stand there, so a contested name is the user's macro."""
    node = syntax.mapped(node, _inside_aggregate)
    return syntax.as_macro(node) if _is_contested(node) else node


def _epoch_of(node: Node) -> Node | None:
    name = syntax.function(node)
    arguments = syntax.arguments(node) if name else []
    if name == "epoch" and len(arguments) == 1:
        return arguments[0]
    if name in ("date_part", "datepart") and len(arguments) == 2 and syntax.text(arguments[0]).lower() == "epoch":
        return arguments[1]
    return None


def _by_position(call: Node) -> Node:
    name, arguments = canonical(call), syntax.arguments(call)
    names = syntax.argument_names(call)
    if not any(names) or not REGISTRY[name].numeric:
        return call
    if len(arguments) == 1:
        return syntax.called_with(call, arguments)
    if not (parameters := REGISTRY[name].parameters):
        raise UsageError(f"{name} takes its arguments by position. Leave their names out.")
    wanted = parameters[: len(arguments)]
    given = {own or usual: each for own, usual, each in zip(names, wanted, arguments, strict=False)}
    if len(given) < len(arguments) or set(given) != set(wanted):
        raise UsageError(f"{syntax.render(call)} should read {name}({', '.join(parameters)}).")
    return syntax.called_with(call, [given[each] for each in wanted])


def unrounded(root: Node, any_value: bool = False) -> tuple[Node, int | None]:
    """The metric inside a final `round` or cast to DECIMAL, and the decimal places that it is rounded to.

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
    if decimals is None or not abs(decimals) <= 30 or outputs_of(inner) or not (any_value or has_aggregate(inner)):
        return root, None
    return syntax.aliased(inner, syntax.alias(root)), int(decimals)
