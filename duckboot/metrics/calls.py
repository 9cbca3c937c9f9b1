"""Turns an aggregate call into a term, asking the layout for the columns that it needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.histograms import HistogramMethod, HistogramTerm
from duckboot.metrics.layout import InputInfo, Layout
from duckboot.metrics.models import Link, ModelTerm
from duckboot.metrics.moments import COUNT, SUM, Formula
from duckboot.metrics.numbers import (
    as_number,
    checked_amount,
    checked_number,
    decimal_scale,
    decimal_type,
    exact_hash,
    without_rounding_error,
)
from duckboot.metrics.points import PointsMethod, PointsTerm
from duckboot.metrics.predictors import written
from duckboot.metrics.spelling import canonical, columns_read, has_aggregate, has_column, is_aggregate
from duckboot.metrics.sums import Sums, SumsTerm
from duckboot.metrics.syntax import Node
from duckboot.metrics.terms import FixedTerm, Term
from duckboot.metrics.whole_rows import RowsTerm
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.support.quoting import literal

EVENT = "duckboot_event"  # with assignments: true on an event, NULL on the row that stands for a unit with none
ASSIGNED = "(SELECT list(lower(column_name)) FROM (DESCRIBE duckboot_assigned))"
_ASKS_ABOUT_NULLS = {"OPERATOR_COALESCE", "OPERATOR_IS_NULL", "ifnull"}
_SKIP_NULLS = {"count", "count_if", "sum", "avg", "min", "max", "bool_or", "bool_and"}
_SMOOTH = {"+", "-", "*", "OPERATOR_COALESCE"}  # operations that a rounding error in their arguments barely moves
_NEVER_NULL = {"count", "count_if", "sum", "bool_or", "regr_count"}  # as a unit's aggregates


def reads_assignments(node: Node) -> str:
    """SQL for whether the expression reads only columns of the assignments, which is not known until it is bound."""
    paths = (syntax.column_path(each) or syntax.receiver(each) for each in syntax.walk(node))
    names = [literal(path[0].lower()) for path in paths if path and not path[0].startswith("duckboot_")]
    return f"list_has_all({ASSIGNED}, [{', '.join(names)}])"


@dataclass
class Calls:
    spec: Spec
    layout: Layout

    def term(self, node: Node, metric: Node) -> Term:
        name = canonical(node)
        per_unit = any(map(has_aggregate, syntax.children(node)))
        if per_unit and (not self.spec.clusters or self.spec.sampling.frequency):
            raise UsageError(
                f"{syntax.render(node)} has an aggregate inside an aggregate. That is worked out for each unit, so it "
                "needs [[unit]], the column that says whose rows they are, and rows that [[frequency]] does not count."
            )
        if name == "count" and syntax.is_distinct(node) and not per_unit:
            return self._distinct(node)
        if syntax.is_distinct(node):
            return self.fixed(node, per_unit, f"{name}(DISTINCT)")
        return REGISTRY[name].term(_Call(self, name, node, per_unit, metric))

    def general(self, node: Node, per_unit: bool = False) -> RowsTerm:
        fields: dict[str, str] = {}

        def field(each: Node) -> Node:
            return syntax.column(fields.setdefault(self._value(each, per_unit), f"a{len(fields)}"))

        if not any(map(has_column, syntax.children(node))):
            node = syntax.undotted(node)
        sql = syntax.render(_with_arguments(node, field))
        if not fields:
            raise UsageError(f"{sql} reads no column. Give it one.")
        row = "struct_pack(" + ", ".join(f"{name} := {value}" for value, name in fields.items()) + ")"
        present = _unless(" OR ".join(f"{value} IS NOT NULL" for value in fields), "1") if is_aggregate(node) else "1"
        kept = self._kept(node, present, per_unit) if is_aggregate(node) and not syntax.filter_of(node) else None
        return replace(self.rows(row, per_unit), sql=sql, present=present, kept=kept)

    def rows(self, row: str, per_unit: bool = False) -> RowsTerm:
        """A term that is handed whole rows. Their hash puts them in an order that the source's does not affect."""
        point = f"struct_pack(value := ({exact_hash(row)} >> 12)::DOUBLE, whole := {row})"
        return RowsTerm(present="1", per_unit=per_unit, points=self.layout.column("list", point, per_unit))

    def constant(self, node: Node) -> FixedTerm:
        value = self.layout.column("arm_constant", f"any_value({self._value(node, False, 'DOUBLE')})")
        return FixedTerm(present=None, value=value, invalid=None)

    def unit_value(self, node: Node) -> str:
        """SQL for a number that is worked out from one unit's aggregates."""
        return self._value(node, True, "DOUBLE")

    def summed(self, formula: Formula, variables: list[str], present: str, per_unit: bool) -> SumsTerm:
        column, weight = self.layout.column, self._weight(per_unit)
        centres = (
            tuple(column("arm_constant", f"avg({each})", per_unit) for each in variables) if formula.centred else ()
        )
        if centres:
            variables = [f"({each} - {centre})" for each, centre in zip(variables, centres, strict=True)]
        rows = column("count", present, per_unit)
        mass = column("sum", _unless(f"{present} IS NOT NULL", weight[0]), per_unit) if weight else rows
        sums = {
            product: column("sum", " * ".join([*(variables[i] for i in product), *weight]), per_unit)
            if product
            else mass
            for product in formula.products
        }
        if self.spec.sampling.frequency and weight:
            rows = mass
        return SumsTerm(
            present=present,
            per_unit=per_unit,
            family=formula.family,
            formula=formula,
            kind=Sums,
            sums=sums,
            rows=rows,
            centres=centres,
        )

    def of_formula(self, node: Node, formula: Formula, per_unit: bool, metric: Node) -> SumsTerm:
        name, arguments = canonical(node), [each for each in syntax.arguments(node) if syntax.kind(each) != "STAR"]
        if len(arguments) != formula.arity and (name != "count" or arguments):
            raise UsageError(f"{name} takes {formula.arity} argument(s), not {len(arguments)}: {syntax.render(node)}.")
        if name == "count":
            arguments = [] if self._counts_events(node) else arguments
            every = self.layout.input(EVENT) if self.spec.population.assignments is not None and not per_unit else "1"
            values = [self._value(each, per_unit) for each in arguments] or [every]
        else:
            values = [self._value(each, per_unit, "DOUBLE") for each in arguments]
        variables = self._masked(node, values, per_unit)
        present = variables[0]
        if formula.variables:
            variables = [f"({each.format(*variables)})" for each in formula.variables]
        skips = _divides_a_sum(node, metric) if name == "count" else not formula.null_is_zero
        return replace(
            self.summed(formula, variables, present, per_unit),
            kept=self._kept(node, _complete(values), per_unit) if skips else None,
            null_when_empty=name == "sum" and self.spec.population.assignments is None,
            valued=None if name == "count" and arguments else self._valued(node, present, per_unit),
        )

    def _distinct(self, node: Node) -> SumsTerm:
        """Each unit's own count of distinct values, summed, so that a unit drawn twice counts twice."""
        if len(syntax.arguments(node)) != 1:
            raise UsageError("count(DISTINCT ...) takes one argument. Write several as a row: count(DISTINCT (a, b)).")
        [argument] = syntax.arguments(node)
        [value] = self._masked(node, [self._value(argument, False)], False)
        if self._is_unit(argument):
            present = f"nullif({self.layout.unit_input(f'count({value})')}, 0)"
            return self.summed(COUNT, [], present, True)
        distinct = self.layout.column("arm_constant", f"count(DISTINCT {value})::DOUBLE")
        if not self.spec.clusters:
            return replace(self.summed(COUNT, [], value, False), distinct=distinct)
        own = f"nullif({self.layout.unit_input(f'count(DISTINCT {value})::DOUBLE')}, 0)"
        term = self.summed(SUM, [own], own, True)
        return replace(term, distinct=distinct, rows=self.layout.column("sum", own, True))

    def of_points(self, node: Node, arguments: list[Node], method: PointsMethod, per_unit: bool) -> PointsTerm:
        unmasked = [self._value(each, per_unit, "DOUBLE") for each in arguments]
        values = self._masked(node, unmasked, per_unit)
        fields = [f"label := {each}" for each in values[:-1]] + [f"weight := {each}" for each in self._weight(per_unit)]
        point = f"struct_pack(value := {values[-1]}, {', '.join(fields)})" if fields else values[-1]
        points = self.layout.column("list", point, per_unit)
        return PointsTerm(
            present=values[-1],
            per_unit=per_unit,
            valued=self._valued(node, values[-1], per_unit),
            kept=self._kept(node, _complete(unmasked), per_unit),
            family=method.family,
            name=canonical(node),
            points=points,
            label=values[0] if values[1:] else None,
            method=method,
            type_columns=self._type_columns(arguments[-1]) if method.keeps_type and not per_unit else None,
        )

    def _type_columns(self, argument: Node) -> tuple[str, str] | None:
        """Return the columns that tell an estimator its argument's type, which is not known until DuckDB binds it."""
        # Sketches and warehouses do not keep the type, and a permutation test must treat all its labellings alike.
        if (
            self.spec.population.sketched
            or self.spec.population.in_warehouse
            or self.spec.inference.test == "permutation"
        ):
            return None
        kind = self.layout.input(decimal_type(f"({syntax.render(argument)})"))
        return self.layout.column("sum", kind), self.layout.column("count", "1")

    def of_histogram(self, node: Node, argument: Node, method: HistogramMethod, per_unit: bool) -> HistogramTerm:
        unmasked = self._value(argument, per_unit, "" if method.fields else "DOUBLE")
        fields = method.fields(unmasked, syntax.render(argument)) if method.fields else {"value": unmasked}
        [fields["value"]] = self._masked(node, [fields["value"]], per_unit)
        if weight := self._weight(per_unit):
            fields["weight"] = weight[0]
        point = f"struct_pack({', '.join(f'{name} := {sql}' for name, sql in fields.items())})"
        [present] = self._masked(node, [_unless(f"{unmasked} IS NOT NULL", "1")], per_unit)
        return HistogramTerm(
            present=present,
            per_unit=per_unit,
            valued=self._valued(node, present, per_unit),
            kept=self._kept(node, unmasked, per_unit),
            family=method.family,
            points=self.layout.column("list", point, per_unit),
            method=method,
        )

    def fitted(self, node: Node, link: Link, per_unit: bool) -> ModelTerm:
        """The rows' hash puts them in an order that the source's does not affect."""
        arguments, predictors = written(node)
        are_factors = [False, *(each.is_factor for each in predictors)]
        casts = ("" if is_factor else "DOUBLE" for is_factor in are_factors)
        values = [self._value(each, per_unit, cast) for each, cast in zip(arguments, casts, strict=True)]
        present, weight = self._masked(node, values, per_unit)[0], self._weight(per_unit)
        fields = [f"weight := {each}" for each in weight]
        for place, (value, is_factor) in enumerate(zip(values, are_factors, strict=True)):
            level = f"struct_pack(level := {value}::VARCHAR, rank := create_sort_key({value}, 'ASC NULLS LAST'))"
            fields.append(f"v{place} := {level if is_factor else value}")
        keys = [exact_hash(each) if is_factor else each for each, is_factor in zip(values, are_factors, strict=True)]
        # Hashing several values at once would let some of them cancel out.
        hashed = reduce(lambda earlier, each: f"hash(hash({earlier}), {each})", [*keys, *weight])
        key = _unless(f"{present} IS NOT NULL", f"({hashed} >> 12)::DOUBLE")
        point = f"struct_pack(value := {key}, whole := struct_pack({', '.join(fields)}))"
        return ModelTerm(
            present=present,
            per_unit=per_unit,
            kept=self._kept(node, _complete(values), per_unit),
            family="regression",
            points=self.layout.column("list", point, per_unit),
            predictors=predictors,
            link=link,
        )

    def _valued(self, node: Node, present: str, per_unit: bool) -> str | None:
        return (
            None if syntax.filter_of(node) or _makes_nulls(node) or per_unit else self.layout.column("count", present)
        )

    def _kept(self, node: Node, present: str, per_unit: bool) -> str | None:
        """The column that counts every row but those that pass the FILTER and are then skipped for a NULL."""
        arguments = [*syntax.arguments(node), *(each.expression for each in syntax.orders(node))]
        if any(map(_makes_nulls, arguments)) or (
            self.spec.population.sketched and (syntax.filter_of(node) or per_unit)
        ):
            return None
        if condition := syntax.filter_of(node):
            passes = self._value(condition, per_unit, "BOOLEAN")
            present = _unless(f"{present} IS NOT NULL OR {passes} IS NOT TRUE", "1")
        if not per_unit:
            return self.layout.column("count", present)
        inner = {canonical(each) for argument in arguments for each in syntax.walk(argument) if is_aggregate(each)}
        if inner <= _NEVER_NULL and not any(syntax.function(each) == "/" for each in syntax.walk(node)):
            return None
        size = self.layout.unit_input("count(*)::DOUBLE")
        return self.layout.column("sum", f"CASE WHEN {present} IS NOT NULL THEN {size} ELSE 0 END", True)

    def fixed(self, node: Node, per_unit: bool, name: str) -> FixedTerm:
        call = syntax.render(_with_arguments(node, lambda each: syntax.column(self._value(each, per_unit))))
        first = [self._value(each, per_unit) for each in syntax.arguments(node)[:1]] or ["1"]
        value = self.layout.column("arm_constant", as_number(call), per_unit)
        return FixedTerm(present=self._masked(node, first, per_unit)[0], per_unit=per_unit, value=value, invalid=name)

    def _value(self, node: Node, per_unit: bool, cast: str = "") -> str:
        """SQL for an argument, over a row's inputs or over a unit's."""
        if any(syntax.kind(each) == "STAR" for each in syntax.walk(node)):
            raise UsageError("A metric cannot hold * or COLUMNS, except in count(*). Give a metric for each column.")
        sql = written_sql = f"({syntax.render(self._over_unit(node) if per_unit else node)})"
        if cast == "DOUBLE" and not syntax.is_condition(node):
            sql = checked_number(sql)
        elif cast:
            sql = f"{sql}::{cast}"
        if per_unit:
            return sql
        if self.spec.population.assignments is not None and not self.spec.population.sketched and _invents_values(node):
            sql = _unless(f"{EVENT} OR {reads_assignments(node)}" if has_column(node) else EVENT, sql)
            return self.layout.input(sql, InputInfo(columns=columns_read(node)))
        plain_cast = None
        if cast == "DOUBLE" and len(path := syntax.column_path(node)) == 1:
            plain_cast = path[0].lower(), f"CAST({written_sql} AS DOUBLE)"
        return self.layout.input(sql, InputInfo(cast or None, columns_read(node), plain_cast))  # type: ignore[arg-type]

    def amount(self, option: str, column: str) -> str:
        return self.layout.input(checked_amount(option, column), InputInfo(columns=frozenset([column])))

    def _over_unit(self, node: Node, filled: bool = True, within: frozenset[str] = frozenset()) -> Node:
        """The expression over a unit's aggregates, which stands `within` those operations.

        A sum of no values is `filled` with 0, unless it is tested for NULL.
        """
        if syntax.is_column(node):
            name = syntax.render(node)
            raise UsageError(f"{name} stands beside an aggregate of each unit. Aggregate it too, as in max({name}).")
        if is_aggregate(node):
            return self._inner(node, filled, within)
        if syntax.operation(node) in (*_ASKS_ABOUT_NULLS, "OPERATOR_IS_NOT_NULL"):
            filled = False
        ratio = filled and "/" not in within and syntax.function(node) == "/"
        changed = syntax.mapped(node, partial(self._over_unit, filled=filled, within=within | {syntax.operation(node)}))
        if not ratio:
            return changed
        # A unit with nothing to divide by has no ratio, where the zeros would make it NaN or infinite.
        guard = "coalesce(plain, CASE WHEN isfinite(TRY_CAST(filled AS DOUBLE)) IS NOT FALSE THEN filled END)"
        forms = {"plain": self._over_unit(node, False, within), "filled": changed}
        return syntax.substituted(syntax.parse(guard, "metric"), forms)

    def _inner(self, node: Node, filled: bool, within: frozenset[str]) -> Node:
        if any(map(has_aggregate, syntax.children(node))):
            raise UsageError("Aggregates nest two deep at most: one for each unit, and one over the units.")
        name = canonical(node)
        if not REGISTRY[name].in_duckdb:
            raise UsageError(f"{name} cannot be the inner aggregate of two. Work it out for each unit in a view.")
        as_typed = name in ("count", "count_if") or (name == "sum" and "//" in within)
        numbers = syntax.arguments(node) if REGISTRY[name].numeric and not as_typed else []
        call = _with_arguments(
            node, lambda each: syntax.column(self._value(each, False, "DOUBLE" if each in numbers else ""))
        )
        if self._counts_events(node):
            events = syntax.parse(f"count({self.layout.input(EVENT)})", "metric")
            call = syntax.with_filter(events, syntax.filter_of(call))
        sql = syntax.render(_unfiltered(call))
        if name in ("sum", "avg") and len(numbers) == 1 and not within <= _SMOOTH:
            scales = self.layout.input(decimal_scale(f"({syntax.render(numbers[0])})"))
            least = syntax.with_filter(syntax.parse(f"min({scales})", "metric"), syntax.filter_of(call))
            sql = without_rounding_error(sql, syntax.render(_unfiltered(least)))
        value = self.layout.unit_input(sql)
        if not filled or name not in ("sum", "count_if", "max", "bool_or"):
            return syntax.column(value)
        fills = f"typeof({value}) <> 'VARCHAR'"
        if name == "max" and self.spec.population.assignments is None:
            # A user who never converted has converted 0 times, but one who was never scored has no best score.
            binary = self.layout.unit_input(f"bool_and(TRY_CAST({syntax.render(call)} AS DOUBLE) IN (0, 1)) OVER ()")
            fills = f"typeof({value}) = 'BOOLEAN' OR ({fills} AND {binary})"
        zero = _unless(fills, f"TRY(cast_to_type('0', {value}))")
        return syntax.parse(f"coalesce({value}, {zero})", "metric")

    def _counts_events(self, node: Node) -> bool:
        """Whether it is count(*) in any spelling, which must not count the row that stands for an idle unit."""
        plain = (
            canonical(node) == "count" and not syntax.is_distinct(node) and self.spec.population.assignments is not None
        )
        given = syntax.arguments(node)
        return plain and all(
            syntax.number(each) is not None or (syntax.is_column(each) and self._is_unit(each)) for each in given
        )

    def _masked(self, node: Node, values: list[str], per_unit: bool) -> list[str]:
        """The values, NULL unless the row passes the FILTER and has all of them."""
        conditions = [f"{each} IS NOT NULL" for each in values] if len(values) > 1 else []
        if condition := syntax.filter_of(node):
            conditions.append(self._value(condition, per_unit, "BOOLEAN"))
        return [_unless(" AND ".join(conditions), each) if conditions else each for each in values]

    def _weight(self, per_unit: bool) -> list[str]:
        """The factor on a row, if any. A counted row is a cell of its own unless it shares a period with others."""
        if self.spec.sampling.weight:
            weight = self.amount("weight", self.spec.sampling.weight)
        elif self.spec.sampling.frequency and self.spec.sampling.time and not per_unit:
            weight = self.amount("frequency", self.spec.sampling.frequency)
        else:
            return []
        return [self.layout.unit_input(f"avg({weight})") if per_unit else weight]

    def _is_unit(self, node: Node) -> bool:
        """Whether the expression is the unit column, or NULL."""
        if syntax.kind(node) == "CASE":
            return all(self._is_unit(each) or syntax.is_null(each) for each in syntax.outcomes(node))
        names = [each.lower() for each in syntax.column_path(node)]
        return bool(names) and names == [each.lower() for each in self.spec.clusters] and len(names) == 1


@dataclass(frozen=True)
class _Call:
    """What an aggregate is handed."""

    calls: Calls
    name: str
    node: Node
    per_unit: bool
    metric: Node

    def summed(self, formula: Formula, estimator: type[Sums] = Sums) -> Term:
        return replace(self.calls.of_formula(self.node, formula, self.per_unit, self.metric), kind=estimator)

    def of_points(self, arguments: list[Node], method: PointsMethod) -> Term:
        return self.calls.of_points(self.node, arguments, method, self.per_unit)

    def of_histogram(self, argument: Node, method: HistogramMethod) -> Term:
        return self.calls.of_histogram(self.node, argument, method, self.per_unit)

    def fitted(self, link: Link) -> Term:
        return self.calls.fitted(self.node, link, self.per_unit)

    def general(self) -> Term:
        return self.calls.general(self.node, self.per_unit)

    def fixed(self, name: str) -> Term:
        return self.calls.fixed(self.node, self.per_unit, name)


def _divides_a_sum(count: Node, metric: Node) -> bool:
    """Alone, count(x) asks about NULLs. Beside sum(x) it makes an average, which skips them."""
    counted = syntax.arguments(count)
    sums = (each for each in syntax.walk(metric) if canonical(each) == "sum")
    return bool(counted) and any(syntax.alike(counted, syntax.arguments(each)) for each in sums)


def _makes_nulls(node: Node) -> bool:
    """Whether its NULLs may be the user's own way of leaving rows out."""
    for each in syntax.walk(node):
        name = syntax.function(each) or syntax.kind(each)
        if name == "nullif" or (name in ("CASE", "if") and any(map(syntax.is_null, syntax.outcomes(each)))):
            return True
    return False


def _complete(values: list[str]) -> str:
    """SQL that is NULL where any of the values is."""
    return values[0] if len(values) == 1 else _unless(" AND ".join(f"{each} IS NOT NULL" for each in values), values[0])


def _invents_values(node: Node) -> bool:
    """Whether it has a value on a row of NULLs, as a constant or an ELSE has, without having asked about NULLs."""
    parts = {syntax.operation(each) for each in syntax.walk(node)}
    asks = parts & _ASKS_ABOUT_NULLS
    return not asks and (
        not has_column(node) or bool(parts & {"CASE_EXPR", "if", "greatest", "least", "OPERATOR_IS_NOT_NULL"})
    )


def _unfiltered(call: Node) -> Node:
    """An aggregate that skips NULLs, with its FILTER as a CASE. With many groups, DuckDB runs that far faster."""
    condition, arguments = syntax.filter_of(call), syntax.arguments(call)
    if not condition or arguments[1:] or canonical(call) not in _SKIP_NULLS:
        return call
    [value] = arguments or [syntax.parse("1", "metric")]
    masked = syntax.substituted(syntax.parse(_unless("kept", "x"), "metric"), {"kept": condition, "x": value})
    plain = call if arguments else syntax.parse("count(x)", "metric")
    return syntax.with_filter(syntax.called_with(plain, [masked]), None)


def _unless(condition: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN {value} END"


def _with_arguments(node: Node, change: Callable[[Node], Node]) -> Node:
    """Changes whole arguments of the aggregates that we know, and the columns elsewhere. Constants stay."""
    if syntax.kind(node) in ("COLUMN_REF", "SUBQUERY"):
        return change(node)
    if is_aggregate(node):
        return syntax.mapped(node, lambda each: change(each) if has_column(each) or has_aggregate(each) else each)
    return syntax.mapped(node, partial(_with_arguments, change=change))
