"""A FROM clause. A join's rows are within a unit if either side's are, and then must never mix two."""

from dataclasses import replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Join, Node
from duckboot.queries import tables
from duckboot.queries.binder import QueryBinder
from duckboot.queries.expressions import Binder
from duckboot.queries.pivots import pivoted
from duckboot.queries.relations import Dependence, Level
from duckboot.queries.rows import Equality, Pairing, Rows, check_paired, connects, equal_pairs, equalities
from duckboot.queries.scopes import Listed, Scope
from duckboot.queries.units import Kind

FEEDBACK = (
    "sets a unit's rows against a figure from the whole sample, which each resample would change. "
    "Write the figure as a number, or use it after the GROUP BY."
)
_TESTS = ("SEMI", "ANTI")


def rows_of(reading: QueryBinder, table: Node, scope: Scope) -> Rows:
    if syntax.kind(table) == "PIVOT":
        return pivoted(reading, table, scope)
    if syntax.kind(table) != "JOIN":
        return tables.rows_of(reading, table, scope)
    join = syntax.join(table)
    left = rows_of(reading, join.left, scope)
    right = rows_of(reading, join.right, scope.inside(left.bindings, left.listed))
    name = f"The join of {_names(left)} and {_names(right)}"
    if join.form == "POSITIONAL" or syntax.is_ranked_join(table) or syntax.is_sampled(table):
        reading.refuse(name, None, "pairs rows by their place among all the others. Join on a key.")
    using = _shared_names(left, right) if join.form == "NATURAL" else join.using
    visible = scope.inside(left.bindings + right.bindings, left.listed + right.listed)
    condition = join.condition and Binder(reading, visible).bound(join.condition)
    shared = [[_listed(side, each).node for side in (left, right)] for each in using]
    joined = Rows(
        table=syntax.changed_join(table, left.table, right.table, condition, using),
        level=next(each for each in (Level.WITHIN, Level.ABOVE, Level.FIXED) if each in (left.level, right.level)),
        bindings=left.bindings + (() if join.side in _TESTS else right.bindings),
        listed=left.listed if join.side in _TESTS else _merged(join, left, right, using),
        dependence=left.dependence | right.dependence,
        nullable=left.nullable | right.nullable | _nullable(join, left, right),
    )
    known = equalities(reading, [*shared[: len(shared) - (join.form == "ASOF")], *equal_pairs(condition)])
    measures = reading.measures(condition, *(each for pair in shared for each in pair))
    if joined.level is not Level.WITHIN:
        joined = replace(joined, dependence=joined.dependence | Dependence(deciding=measures))
        if condition and reading.reads_above([condition]):
            joined = replace(joined, level=Level.ABOVE)
        return _above(table, join, left, right, joined, using, condition)
    if measures or joined.dependence.deciding:
        reading.refuse(name, None, FEEDBACK)
    if left.padded or right.padded:
        _check_after_padding(reading, name, join, left, right, [*filter(None, [condition]), *sum(shared, [])])
    joined = replace(joined, pairings=left.pairings + right.pairings, equalities=left.equalities + right.equalities)
    if left.level is right.level:
        return _of_two_samples(reading, name, join, left, right, joined, known)
    return _of_one_sample(reading, name, join, left, right, joined)


def _above(
    table: Node, join: Join, left: Rows, right: Rows, joined: Rows, using: list[str], condition: Node | None
) -> Rows:
    """A side's picks can be left out only if they do no more than drop rows of the join."""
    is_plain = join.form != "ASOF"
    first = left.unpicked if join.side in ("INNER", "LEFT", *_TESTS) else None
    second = right.unpicked if is_plain and join.side in ("INNER", "RIGHT") else None
    if not (first or second):
        return joined
    unpicked = syntax.changed_join(table, first or left.table, second or right.table, condition, using)
    return replace(joined, unpicked=unpicked)


def _of_two_samples(
    reading: QueryBinder, name: str, join: Join, left: Rows, right: Rows, joined: Rows, known: tuple[Equality, ...]
) -> Rows:
    assert left.unit and right.unit
    pairing = Pairing((left.sampled, right.sampled), (left.unit, right.unit), name)
    joined = replace(joined, unit=right.unit if join.side == "RIGHT" else left.unit, padded=left.padded)
    if reading.units.kind is Kind.ENTERING and _origins(left) & _origins(right):
        reading.refuse(name, None, "brings together rows of one table. Give [[unit]]: the column that they share.")
    if join.form == "ASOF" and reading.units.kind is not Kind.ENTERING and not connects(reading, known, *pairing.sides):
        reading.refuse(name, None, "looks for the nearest row of any unit. Add an equality on the unit.")
    if join.side == "INNER":
        return replace(joined, pairings=(*joined.pairings, pairing), equalities=joined.equalities + known)
    check_paired(reading, pairing, known, syntax.as_inner_join(joined.table))
    # The inner joins on a side that may be dropped or padded cannot wait for WHERE.
    for side in {"RIGHT": [left], "FULL": [left, right]}.get(join.side, [right]):
        for each in side.pairings:
            check_paired(reading, each, side.equalities, side.table)
    kept = {"RIGHT": right.pairings, "FULL": ()}.get(join.side, left.pairings)
    if join.side == "FULL":
        joined = replace(joined, unit=syntax.filled("coalesce(one, other)", one=left.unit, other=right.unit))
    return replace(joined, pairings=kept)


def _of_one_sample(reading: QueryBinder, name: str, join: Join, left: Rows, right: Rows, joined: Rows) -> Rows:
    sampled = left if left.level is Level.WITHIN else right
    if sampled is right and (join.side in _TESTS or join.form == "ASOF"):
        reading.refuse(
            name,
            None,
            "picks fixed rows by which units are in the sample. Join on the unit; or, if the second table is not a "
            "sample, map it to NULL in [[unit]].",
        )
    keeps_fixed = join.side in ("FULL", "LEFT" if sampled is right else "RIGHT")
    if not keeps_fixed:
        return replace(joined, unit=sampled.unit, padded=sampled.padded)
    for each in sampled.pairings:
        check_paired(reading, each, sampled.equalities, sampled.table)
    return replace(joined, unit=sampled.unit, padded=True, pairings=())


def _check_after_padding(
    reading: QueryBinder, name: str, join: Join, left: Rows, right: Rows, keys: list[Node]
) -> None:
    """A later join must not drop, or multiply, a fixed row according to whether some unit matched it."""
    reads_sample = any(binding.alias in left.sampled for each in keys for binding, _ in reading.references(each))
    is_harmless = join.side == "LEFT" or (join.side == "INNER" and not reads_sample and right.level is Level.FIXED)
    if right.padded or not is_harmless:
        reason = "follows an outer join that keeps rows without a unit. Aggregate the sample first, then join."
        reading.refuse(name, None, reason)


def _nullable(join: Join, left: Rows, right: Rows) -> frozenset[str]:
    sides = {"LEFT": [right], "RIGHT": [left], "FULL": [left, right]}.get(join.side, [])
    return frozenset(binding.alias for side in sides for binding in side.bindings)


def _merged(join: Join, left: Rows, right: Rows, using: list[str]) -> tuple[Listed, ...]:
    """The columns of *, in which each that USING names comes once, in the left side's place."""
    listed, others = list(left.listed), list(right.listed)
    for name in using:
        one, other = _listed(left, name), _listed(right, name)
        either = syntax.filled("coalesce(one, other)", one=one.node, other=other.node)
        node = {"RIGHT": other.node, "FULL": either}.get(join.side, one.node)
        listed[listed.index(one)] = Listed(one.name, node, one.tables | other.tables)
        others.remove(other)
    return (*listed, *others)


def _listed(rows: Rows, name: str) -> Listed:
    return next(each for each in rows.listed if each.name.lower() == name.lower())


def _shared_names(left: Rows, right: Rows) -> list[str]:
    others = {each.name.lower() for each in right.listed}
    return [each.name for each in left.listed if each.name.lower() in others]


def _origins(rows: Rows) -> set[str]:
    return {column.origin[0] for each in rows.bindings for column in each.relation.columns if column.origin}


def _names(rows: Rows) -> str:
    return ", ".join(repr(each.name) if each.name else "a subquery" for each in rows.bindings)
