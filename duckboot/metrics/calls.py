"""Turns one aggregate call of a metric into a term, asking the layout for the cell columns that the term needs."""

from dataclasses import replace
from functools import reduce

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.arguments import EVENT, ArgumentWriter, map_arguments, only_if
from duckboot.metrics.estimators.histograms import HistogramMethod, HistogramTerm
from duckboot.metrics.estimators.models import Link, ModelTerm, read_model_call
from duckboot.metrics.estimators.points import PointsMethod, PointsTerm
from duckboot.metrics.estimators.sums import COUNT, SUM, Formula, Sums, SumsTerm
from duckboot.metrics.estimators.terms import FixedTerm, Term
from duckboot.metrics.estimators.whole_rows import HASH_BITS, RowsTerm
from duckboot.metrics.layout import ColumnLayout
from duckboot.metrics.numbers import as_number, decimal_type, exact_hash
from duckboot.metrics.spelling import canonical_name, has_column, is_aggregate, is_nested
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.support.records import record
from duckboot.support.sql_text import struct_of

_NEVER_NULL = {"count", "count_if", "sum", "bool_or", "regr_count"}  # inner aggregates that give every unit a value
# Inner aggregates that we work out on DOUBLEs, and to which DuckDB gives the places of a DECIMAL argument.
_KEEP_PLACES = {"sum", "median", "quantile_cont", "quantile_disc"}


def aggregate_term(writer: ArgumentWriter, node: Node, metric: Node) -> Term:
    """Return the term for `node`, which is one of the outermost aggregate calls in `metric`.

    A term names the columns that SQL must compute for one call, and says how its value follows from them. DISTINCT gets
    no interval, except in a count over rows.
    """
    per_unit = is_nested(node)
    if per_unit and (not writer.facts.clusters or writer.facts.frequency):
        raise UsageError(
            f"{syntax.render(node)} has an aggregate inside an aggregate. That is worked out for each unit, so it "
            "needs [[unit]], the column that says whose rows they are, and rows that [[frequency]] does not count."
        )
    call = TermBuilder(writer, node, metric, per_unit)
    if not syntax.is_distinct(node):
        return REGISTRY[call.name].term(call)
    if call.name == "count" and not per_unit:
        return call.distinct_count()
    return call.fixed(f"{call.name}(DISTINCT)")


def constant_term(writer: ArgumentWriter, node: Node) -> FixedTerm:
    """Return the term for a subquery or a variable, whose value is the same in every resample."""
    value = writer.layout.column("arm_constant", f"any_value({writer.value(node, per_unit=False, cast='DOUBLE')})")
    return FixedTerm(present=None, value=value, invalid=None)


def whole_rows_term(layout: ColumnLayout, row: str, per_unit: bool = False) -> RowsTerm:
    """Return a term that collects the struct `row` from every row, with a hash by which the rows are put in order.

    That order does not depend on the source's, so neither do seeded results.
    """
    point = struct_of({"value": _hash_as_double(exact_hash(row)), "whole": row})
    return RowsTerm(present="1", per_unit=per_unit, points=layout.column("list", point, per_unit))


def sums_term(writer: ArgumentWriter, formula: Formula, variables: list[str], present: str, per_unit: bool) -> SumsTerm:
    """Return a term whose cells hold the weighted sum of each product of variables that the formula needs.

    `variables` are SQL, and `present` is SQL that is NULL on the rows that the term skips. Where variables are
    multiplied together, each is first centred on its arm's mean, so that a variance loses no digits. With `per_unit`,
    the sums run over units in place of rows.
    """
    column, weight = writer.layout.column, writer.weight(per_unit)
    centres: tuple[str, ...] = ()
    if formula.centred:
        centres = tuple(column("arm_constant", f"avg({variable})", per_unit) for variable in variables)
        variables = [f"({variable} - {centre})" for variable, centre in zip(variables, centres, strict=True)]
    rows = column("count", present, per_unit)
    total_weight = column("sum", only_if(f"{present} IS NOT NULL", weight), per_unit) if weight else rows
    sums = {}
    for product in formula.products:
        factors = [variables[position] for position in product]
        if weight:
            factors.append(weight)
        sums[product] = column("sum", " * ".join(factors), per_unit) if product else total_weight
    return SumsTerm(
        present=present,
        per_unit=per_unit,
        family=formula.family,
        formula=formula,
        estimator_type=Sums,
        sums=sums,
        rows=total_weight if writer.facts.frequency else rows,
        centres=centres,
    )


@record
class TermBuilder:
    """One call in a metric, with the ways to make its term. Aggregates see it as an `aggregate.AggregateCall`."""

    writer: ArgumentWriter
    node: Node
    metric: Node  # the whole metric that holds the call
    per_unit: bool = False  # True if its arguments hold aggregates, so that it runs over units in place of rows

    @property
    def name(self) -> str:
        return canonical_name(self.node)

    def summed(self, formula: Formula, estimator: type[Sums] = Sums) -> SumsTerm:
        """Return the term of an aggregate that the formula works out from sums of products of its arguments."""
        writer, node, name, per_unit = self.writer, self.node, self.name, self.per_unit
        arguments = [argument for argument in syntax.arguments(node) if syntax.kind(argument) != "STAR"]
        if len(arguments) != formula.arity and (name != "count" or arguments):
            raise UsageError(f"{name} takes {formula.arity} argument(s), not {len(arguments)}: {syntax.render(node)}.")
        if name == "count":
            arguments = [] if writer.counts_events(node) else arguments
            every_row = writer.layout.input(EVENT) if writer.facts.has_assignments and not per_unit else "1"
            values = [writer.value(argument, per_unit) for argument in arguments] or [every_row]
        else:
            values = [writer.value(argument, per_unit, "DOUBLE") for argument in arguments]
        variables = self._mask(values)
        present = variables[0]
        nulls_matter = _divides_a_sum(node, self.metric) if name == "count" else not formula.null_is_zero
        if per_unit and arguments and all(map(_is_never_null, arguments)):
            # Only a FILTER can then leave a unit out, so metrics with one window, or none, share their counts of units.
            [present], nulls_matter = self._mask(["1"]), False
        if formula.variables:
            variables = [f"({template.format(*variables)})" for template in formula.variables]
        return replace(
            sums_term(writer, formula, variables, present, per_unit),
            estimator_type=estimator,
            kept=self._kept_column(_null_if_any_null(values)) if nulls_matter else None,
            null_when_empty=name == "sum" and not writer.facts.has_assignments,
            valued=None if name == "count" and arguments else self._valued_column(present),
        )

    def distinct_count(self) -> SumsTerm:
        """Return the term of count(DISTINCT x): each unit's own count of distinct values, summed.

        A unit that is drawn twice then counts twice. The sum is right only if no value occurs in two units, so the
        term also carries the true count, for the estimator to check that.
        """
        writer, layout = self.writer, self.writer.layout
        if len(syntax.arguments(self.node)) != 1:
            raise UsageError("count(DISTINCT ...) takes one argument. Write several as a row: count(DISTINCT (a, b)).")
        [argument] = syntax.arguments(self.node)
        [value] = self._mask([writer.value(argument, per_unit=False)])
        if writer.is_unit(argument):
            present = f"nullif({layout.unit_input(f'count({value})')}, 0)"
            is_plain = syntax.is_column(argument) and not syntax.filter_of(self.node)
            return replace(sums_term(writer, COUNT, [], present, per_unit=True), counts_every_unit=is_plain)
        distinct = layout.column("arm_constant", f"count(DISTINCT {value})::DOUBLE")
        if not writer.facts.clusters:
            return replace(sums_term(writer, COUNT, [], value, per_unit=False), distinct=distinct)
        in_unit = f"nullif({layout.unit_input(f'count(DISTINCT {value})::DOUBLE')}, 0)"
        term = sums_term(writer, SUM, [in_unit], in_unit, per_unit=True)
        return replace(term, distinct=distinct, rows=layout.column("sum", in_unit, per_unit=True))

    def of_points(self, arguments: list[Node], method: PointsMethod) -> PointsTerm:
        """Return a term whose cells list each row's value, which is the last argument, with any label and weight."""
        unmasked = [self.writer.value(argument, self.per_unit, "DOUBLE") for argument in arguments]
        *labels, value = self._mask(unmasked)
        fields = {"value": value, "label": labels[0]} if labels else {"value": value}
        if weight := self.writer.weight(self.per_unit):
            fields["weight"] = weight
        points = self._list_column(struct_of(fields) if len(fields) > 1 else value)
        needs_type = method.keeps_type and self.writer.facts.keeps_decimals
        return PointsTerm(
            present=value,
            per_unit=self.per_unit,
            valued=self._valued_column(value),
            kept=self._kept_column(_null_if_any_null(unmasked)),
            family=method.family,
            name=self.name,
            points=points,
            label=fields.get("label"),
            method=method,
            type_columns=self._type_columns(arguments[-1]) if needs_type else None,
        )

    def of_histogram(self, argument: Node, method: HistogramMethod) -> HistogramTerm:
        """Return a term whose cells list each row's value and any weight, for the estimator to tally by value."""
        unmasked = self.writer.value(argument, self.per_unit, None if method.fields else "DOUBLE")
        fields = method.fields(unmasked, syntax.render(argument)) if method.fields else {"value": unmasked}
        [fields["value"]] = self._mask([fields["value"]])
        if weight := self.writer.weight(self.per_unit):
            fields["weight"] = weight
        [present] = self._mask([only_if(f"{unmasked} IS NOT NULL", "1")])
        return HistogramTerm(
            present=present,
            per_unit=self.per_unit,
            valued=self._valued_column(present),
            kept=self._kept_column(unmasked),
            family=method.family,
            points=self._list_column(struct_of(fields)),
            method=method,
        )

    def fitted(self, link: Link) -> ModelTerm:
        """Return the term of a regression that is fitted in NumPy. Its cells list each row's outcome and predictors.

        Each row comes with a hash of its values, which puts the rows in an order that the source's does not affect.
        """
        arguments, predictors = read_model_call(self.node)
        are_factors = [False, *(predictor.is_factor for predictor in predictors)]
        values = [
            self.writer.value(argument, self.per_unit, None if is_factor else "DOUBLE")
            for argument, is_factor in zip(arguments, are_factors, strict=True)
        ]
        present, weight = self._mask(values)[0], self.writer.weight(self.per_unit)
        fields = {"weight": weight} if weight else {}
        hash_keys = []
        for position, (value, is_factor) in enumerate(zip(values, are_factors, strict=True)):
            level = struct_of({"level": f"{value}::VARCHAR", "rank": f"create_sort_key({value}, 'ASC NULLS LAST')"})
            fields[f"v{position}"] = level if is_factor else value
            hash_keys.append(exact_hash(value) if is_factor else value)
        if weight:
            hash_keys.append(weight)
        # Hashing several values at once would let some of them cancel out.
        row_hash = reduce(lambda earlier, key: f"hash(hash({earlier}), {key})", hash_keys)
        sort_key = only_if(f"{present} IS NOT NULL", _hash_as_double(row_hash))
        return ModelTerm(
            present=present,
            per_unit=self.per_unit,
            kept=self._kept_column(_null_if_any_null(values)),
            family="regression",
            points=self._list_column(struct_of({"value": sort_key, "whole": struct_of(fields)})),
            predictors=predictors,
            link=link,
        )

    def general(self) -> RowsTerm:
        """Return the term of a call that only DuckDB can evaluate, which it then does on each resample's rows.

        The cells list all that the call reads, as fields a0, a1, ..., and the call is rewritten to read those. It
        serves the aggregates that have no estimator of ours, and the user's macros.
        """
        node = self.node
        fields: dict[str, str] = {}  # SQL for a value, to the name of its field

        def as_field(argument: Node) -> Node:
            return syntax.column(fields.setdefault(self.writer.value(argument, self.per_unit), f"a{len(fields)}"))

        if not any(map(has_column, syntax.children(node))):
            node = syntax.without_receiver(node)
        sql = syntax.render(map_arguments(node, as_field))
        if not fields:
            raise UsageError(f"{sql} reads no column. Give it one.")
        row = struct_of({name: value for value, name in fields.items()})
        present, kept = "1", None  # a macro may have its own use for NULLs
        if is_aggregate(node):
            present = only_if(" OR ".join(f"{value} IS NOT NULL" for value in fields), "1")
            kept = None if syntax.filter_of(node) else self._kept_column(present)
        return replace(whole_rows_term(self.writer.layout, row, self.per_unit), sql=sql, present=present, kept=kept)

    def fixed(self, name: str) -> FixedTerm:
        """Return a term that has DuckDB's value and no interval. `name` is what the flag calls the aggregate."""
        value_of = self.writer.value
        call = syntax.render(map_arguments(self.node, lambda part: syntax.column(value_of(part, self.per_unit))))
        arguments = syntax.arguments(self.node)
        first = value_of(arguments[0], self.per_unit) if arguments else "1"
        value = self.writer.layout.column("arm_constant", as_number(call), self.per_unit)
        return FixedTerm(present=self._mask([first])[0], per_unit=self.per_unit, value=value, invalid=name)

    def _mask(self, values: list[str]) -> list[str]:
        return self.writer.mask(self.node, values, self.per_unit)

    def _list_column(self, point: str) -> str:
        return self.writer.layout.column("list", point, self.per_unit)

    def _type_columns(self, argument: Node) -> tuple[str, str]:
        """Return the columns that tell an estimator its argument's type, which is not known until DuckDB binds it."""
        writer, inner, per_unit = self.writer, canonical_name(argument), False
        if not self.per_unit:
            type_code = writer.type_code(argument)
        elif inner in _KEEP_PLACES and syntax.arguments(argument):
            type_code = writer.type_code(syntax.arguments(argument)[0])
            if inner == "sum":  # which has 38 digits
                type_code = f"(3800 + {type_code} - 100 * floor({type_code} / 100))"
        else:
            type_code, per_unit = decimal_type(writer.value(argument, per_unit=True)), True
        return writer.layout.column("sum", type_code, per_unit), writer.layout.column("count", "1", per_unit)

    def _valued_column(self, present: str) -> str | None:
        """Return the column that counts the rows where `present` is not NULL, which are those that the call uses.

        If two terms of a metric differ in this count, NULLs have made them use different rows. Return None if the user
        chose the rows, by FILTER or by making NULLs, or if the call runs over units.
        """
        if syntax.filter_of(self.node) or _makes_nulls(self.node) or self.per_unit:
            return None
        return self.writer.layout.column("count", present)

    def _kept_column(self, present: str) -> str | None:
        """Return the column that counts every row but those that pass the FILTER and are then skipped for a NULL.

        The result uses it to say how many rows were lost to NULLs. None comes back where no row can be lost, where the
        NULLs are the user's own doing, and where a sketch does not hold the count.
        """
        writer, node, per_unit = self.writer, self.node, self.per_unit
        arguments = [*syntax.arguments(node), *(key.expression for key in syntax.orders(node))]
        condition = syntax.filter_of(node)
        if any(map(_makes_nulls, arguments)) or (writer.facts.sketched and (condition or per_unit)):
            return None
        if condition:
            passes = writer.value(condition, per_unit, "BOOLEAN")
            present = only_if(f"{present} IS NOT NULL OR {passes} IS NOT TRUE", "1")
        if not per_unit:
            return writer.layout.column("count", present)
        inner = {canonical_name(part) for argument in arguments for part in syntax.walk(argument) if is_aggregate(part)}
        if inner <= _NEVER_NULL and not any(syntax.function(part) == "/" for part in syntax.walk(node)):
            return None
        unit_size = writer.layout.unit_input("count(*)::DOUBLE")
        return writer.layout.column(
            "sum", f"CASE WHEN {present} IS NOT NULL THEN {unit_size} ELSE 0 END", per_unit=True
        )


def _divides_a_sum(count: Node, metric: Node) -> bool:
    """Return True if `count` is count(x) and the metric also holds sum(x).

    The two then make an average that skips NULLs, and the skipped rows are reported. A count(x) alone is taken to be a
    deliberate count of the values that are not NULL.
    """
    counted = syntax.arguments(count)
    sums = (part for part in syntax.walk(metric) if canonical_name(part) == "sum")
    return bool(counted) and any(syntax.same_sql(counted, syntax.arguments(total)) for total in sums)


def _makes_nulls(node: Node) -> bool:
    """Return True if the expression makes NULLs itself, which is the user's own way of leaving rows out."""
    for part in syntax.walk(node):
        name = syntax.function(part) or syntax.kind(part)
        if name == "nullif" or (name in ("CASE", "if") and any(map(syntax.is_null, syntax.outcomes(part)))):
            return True
    return False


def _is_never_null(node: Node) -> bool:
    """Return True for an inner aggregate that gives every unit a value, since it is 0 or false over no rows."""
    if not is_aggregate(node):
        return False
    if canonical_name(node) == "max":
        return all(map(syntax.is_condition, syntax.arguments(node)))
    return canonical_name(node) in _NEVER_NULL


def _null_if_any_null(values: list[str]) -> str:
    """Return SQL that is NULL where any of the values is NULL."""
    if len(values) == 1:
        return values[0]
    return only_if(" AND ".join(f"{value} IS NOT NULL" for value in values), values[0])


def _hash_as_double(sql: str) -> str:
    """Return SQL for as many of the top bits of a 64-bit hash as a DOUBLE holds exactly."""
    return f"({sql} >> {64 - HASH_BITS})::DOUBLE"
