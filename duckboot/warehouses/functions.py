"""The functions that a warehouse may be asked for. Each rule gives SQL that means what DuckDB's function does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from duckboot.request.errors import UsageError
from duckboot.support.records import record
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.values import CURE, NUMBERS, TIMES, UNKNOWN, Value, ask_duckdb, cast, double, kind_of, scale_of

_PERIODS = ("year", "quarter", "month", "week", "day", "hour", "minute")
_PARTS = ("year", "quarter", "month", "day", "hour", "minute")


@record
class FunctionCall:
    """A call of one of DuckDB's functions or operators, whose arguments (`values`) are already translated."""

    dialect: Dialect
    name: str
    values: Sequence[Value]
    type: str  # of its result

    @property
    def kind(self) -> str:
        return kind_of(self.type)

    def spell(self, name: str, *arguments: object, kind: str = "") -> str:
        return self.dialect.spell(name, *arguments, kind=kind)

    def each_as(self, type_name: str, values: Sequence[Value] | None = None) -> list[str]:
        """Return each argument's SQL in one type. Exact numbers are widened, to overflow no sooner than in DuckDB.

        `values` are the arguments to cast, and by default all the call's. If the type is unknown, nothing is cast.
        """
        given = self.values if values is None else values
        if type_name == UNKNOWN:
            return [each.sql for each in given]
        cast_values = [self._cast_argument(each, type_name) for each in given]
        if kind_of(type_name) == "DECIMAL":
            # The places of a product's factors add up. Anything else gives its arguments the places of its result.
            places = [scale_of(each.type if self.name == "*" else type_name) for each in cast_values]
            return [
                self.spell("widened", each.sql, own, kind="DECIMAL")
                for each, own in zip(cast_values, places, strict=True)
            ]
        if kind_of(type_name) != "INTEGER":
            return [each.sql for each in cast_values]
        return [each.sql if each.constant else self.spell("widened", each.sql) for each in cast_values]

    def _cast_argument(self, value: Value, type_name: str) -> Value:
        """Return the value cast to the type, except that among DECIMALs each number keeps its own places."""
        if (value.kind, kind_of(type_name)) == ("INTEGER", "DECIMAL"):
            return cast(value, "DECIMAL(38,0)", self.dialect)
        return value if value.kind == kind_of(type_name) == "DECIMAL" else cast(value, type_name, self.dialect)

    def text(self, place: int) -> str:
        """Return the text of the argument at this position, and refuse an argument that is not constant."""
        if (sql := self.values[place].constant) is None:
            raise self.refusal(" with a column as that argument")
        return ask_duckdb(f"SELECT ({sql})::VARCHAR")[0] or ""

    def refusal(self, form: str = " in this form") -> UsageError:
        if any(each.type == UNKNOWN for each in self.values):
            return UsageError(f"What {self.name} means depends on its arguments' types. Cast them, as in x::BIGINT.")
        return UsageError(f"{self.name} cannot be used in a warehouse{form}. {CURE}")


def comparison_sql(dialect: Dialect, sign: str, left: Value, right: Value) -> str:
    """Return SQL that compares two values by `sign` (=, > or >=), in the type that DuckDB would compare them in.

    A column keeps its type where it can, so that the warehouse can use its indexes and partitions.
    """
    pair = [left, right]
    kinds = {each.kind for each in pair}
    if UNKNOWN in kinds or (len(kinds) == 1 and kinds != {"DOUBLE"} and kinds != {"FLOAT"}):
        return dialect.spell(sign, left.sql, right.sql)
    has_zone = any(each.is_zoned or each.kind == "TIMESTAMPTZ" for each in pair)
    if not dialect.has("TIMESTAMPTZ") and has_zone and any(each.constant and each.is_instant for each in pair):
        # Its instants are read without their zone, and a cast to that type would lose the constant's offset.
        return dialect.spell(sign, *(_instant(each, dialect) for each in pair))
    common = _common_type(left, right)
    if "NULL" in common:
        return dialect.spell("BOOLEAN", "NULL")
    kind = "DOUBLE" if common == "FLOAT" else kind_of(common)
    return dialect.spell(sign, *(each.sql for each in in_one_type(dialect, left, right)), kind=kind)


def _common_type(*pair: Value) -> str:
    """Return the type in which DuckDB would compare two values. Text is read as the other value's type."""
    if any(each.kind == "VARCHAR" for each in pair):
        return next((each.type for each in pair if each.kind != "VARCHAR"), "VARCHAR")
    columns = ", ".join(f"NULL::{each.type} AS v{place}" for place, each in enumerate(pair) if not each.constant)
    parts = ", ".join(each.constant or f"v{place}" for place, each in enumerate(pair))
    return ask_duckdb(f"SELECT typeof(coalesce({parts})) FROM (SELECT {columns or 1})")[0] or ""


def in_one_type(dialect: Dialect, *pair: Value) -> list[Value]:
    """Return two values cast to the type in which DuckDB would compare them. A DECIMAL keeps its own places."""
    common = _common_type(*pair)
    return [each if each.kind == kind_of(common) == "DECIMAL" else cast(each, common, dialect) for each in pair]


def _instant(value: Value, dialect: Dialect) -> str:
    """Return SQL for the value as an instant. A date or a time with no zone is taken to be in the warehouse's."""
    keeps_zone = dialect.has("TIMESTAMPTZ") or (value.is_instant and not value.is_zoned)
    return cast(value, "TIMESTAMP WITH TIME ZONE" if keeps_zone else "TIMESTAMP", dialect).sql


def _seconds(dialect: Dialect, *times: Value) -> list[str]:
    """Return SQL for each time's seconds since 1970. If any of them is an instant, all are, as in DuckDB."""
    if any(each.is_instant for each in times):
        return [dialect.spell("epoch", _instant(each, dialect)) for each in times]
    return [dialect.spell("epoch", each.sql, kind=each.kind) for each in times]


def _comparison(sign: str, call: FunctionCall, swapped: bool = False) -> str:
    """Return SQL that compares the two arguments by `sign`. `swapped` reverses them, which makes < of >."""
    return comparison_sql(call.dialect, sign, *(call.values[::-1] if swapped else call.values))


def _negated(rule: Callable[[FunctionCall], str], call: FunctionCall) -> str:
    return f"(NOT {rule(call)})"


def _not_distinct(call: FunctionCall) -> str:
    left, right = call.values
    return f"coalesce({comparison_sql(call.dialect, '=', left, right)}, {left.sql} IS NULL AND {right.sql} IS NULL)"


def _in_list(call: FunctionCall) -> str:
    """Return SQL for IN as a list of equalities, since some warehouses' IN is never NULL."""
    first, *others = call.values
    return f"({' OR '.join(comparison_sql(call.dialect, '=', first, each) for each in others)})"


def _between(call: FunctionCall) -> str:
    value, low, high = call.values
    return f"({comparison_sql(call.dialect, '>=', value, low)} AND {comparison_sql(call.dialect, '>=', high, value)})"


def _conjunction(word: str, decisive: str, call: FunctionCall) -> str | Value:
    """Return SQL that joins the arguments with `word`, AND or OR, or just the constant `decisive` if one is that."""
    parts = [cast(each, "BOOLEAN", call.dialect) for each in call.values]
    return next((each for each in parts if each.sql == decisive), f"({f' {word} '.join(each.sql for each in parts)})")


def _case(call: FunctionCall) -> str:
    """Return SQL for CASE, without the branches that a constant condition rules out.

    The call's values are each condition and its outcome in turn, and then the ELSE.
    """
    *pairs, otherwise = call.values
    conditions, outcomes = call.each_as("BOOLEAN", pairs[::2]), call.each_as(call.type, [*pairs[1::2], otherwise])
    whens = ""
    for condition, outcome in zip([*conditions, "true"], outcomes, strict=True):
        if condition == "true":
            return f"CASE{whens} ELSE {outcome} END" if whens else outcome
        if condition != "false":
            whens += f" WHEN {condition} THEN {outcome}"
    raise AssertionError


def _nullif(call: FunctionCall) -> str:
    return f"CASE WHEN {_comparison('=', call)} THEN NULL ELSE {call.values[0].sql} END"


def _of_one_type(name: str, call: FunctionCall) -> str:
    parts = call.each_as(call.type)
    return call.spell(name, ", ".join(parts), kind=call.kind) if len(parts) > 1 or name == "abs" else parts[0]


def _narrow_to_float(call: FunctionCall, sql: str) -> str:
    return cast(Value(sql, "DOUBLE"), "FLOAT", call.dialect).sql if call.kind == "FLOAT" else sql


def _arithmetic(call: FunctionCall) -> str:
    """Return SQL for +, - or *. Two dates differ by days and two times by seconds, and a date cannot be moved."""
    kinds = [each.kind for each in call.values]
    if call.name == "-" and kinds == ["DATE", "DATE"]:
        return call.spell("days", *(each.sql for each in call.values))
    if call.name == "-" and all(each in TIMES for each in kinds):
        return f"({' - '.join(_seconds(call.dialect, *call.values))})"
    if call.kind not in (*NUMBERS, UNKNOWN):
        raise call.refusal(" to move a date")
    parts = call.each_as(call.type)
    return _narrow_to_float(
        call, f"({f' {call.name} '.join(parts)})" if len(parts) > 1 else f"({call.name} {parts[0]})"
    )


def _division(call: FunctionCall) -> str:
    """Return SQL for /, // or %. As in DuckDB, / gives infinity or NaN where the divisor is 0."""
    if call.kind in ("INTERVAL", "DECIMAL") or (call.name != "/" and call.type == UNKNOWN):
        raise call.refusal(f" on {call.kind}")
    if call.kind == "INTEGER" or call.name == "%":
        return call.spell(call.name, *call.each_as(call.type), kind="DOUBLE" if call.kind == "FLOAT" else call.kind)
    above, below = call.each_as("FLOAT" if call.kind == "FLOAT" else "DOUBLE")
    is_safe = call.values[1].constant is not None and float(call.text(1) or 0) != 0
    return _narrow_to_float(call, f"({above} / {below})" if is_safe else call.spell("/", above, below))


def _of_doubles(name: str, call: FunctionCall) -> str:
    return call.spell(name, *call.each_as("DOUBLE"))


def _logarithm(base: float, call: FunctionCall) -> str:
    """Return SQL for a logarithm, made exact at the base's powers, where dividing could fall just short."""
    if len(call.values) > 1:
        raise call.refusal(" with a base")
    [x] = call.each_as("DOUBLE")
    rough = f"({call.spell('ln', x)} / {double(math.log(base), call.dialect)})"
    whole = call.spell("floor", f"({rough} + 0.5e0)", kind="DOUBLE")
    return f"CASE WHEN {call.spell('power', double(base, call.dialect), whole)} = {x} THEN {whole} ELSE {rough} END"


def _floor_or_ceiling(call: FunctionCall) -> str:
    """Return SQL for floor, ceil or trunc. All are written with floor, so that a dialect need spell only that."""
    kind = "DECIMAL" if call.kind == "DECIMAL" else "DOUBLE"
    if len(call.values) > 1:
        raise call.refusal(" with places")
    if call.kind == "INTEGER":
        return call.values[0].sql
    [x] = [call.values[0].sql] if kind == "DECIMAL" else call.each_as(kind)
    down, up = call.spell("floor", x, kind=kind), f"(- {call.spell('floor', f'(- {x})', kind=kind)})"
    return {"floor": down, "trunc": f"CASE WHEN {x} < 0 THEN {up} ELSE {down} END"}.get(call.name, up)


def _round(call: FunctionCall) -> str:
    """Return SQL that rounds halves away from zero, as DuckDB does. Warehouses would round a DOUBLE's to even."""
    value, places = call.values[0], int(call.text(1)) if len(call.values) > 1 else 0
    if value.kind == "DECIMAL" or (value.kind == "INTEGER" and places >= 0):
        return f"round({value.sql}, {places})"
    [x], scale = call.each_as("DOUBLE", [value]), double(10.0 ** abs(places), call.dialect)
    there, back = "", ""
    if places > 0:
        there, back = f" * {scale}", f" / {scale}"
    elif places < 0:
        there, back = f" / {scale}", f" * {scale}"
    size = call.spell("floor", f"(abs({x}){there} + 0.5e0)", kind="DOUBLE")
    sql = f"(CASE WHEN {x} < 0 THEN -1 ELSE 1 END * {size}{back})"
    return call.spell("INTEGER", sql) if value.kind == "INTEGER" else _narrow_to_float(call, sql)


def _sign(call: FunctionCall) -> str:
    x = call.values[0].sql
    return f"CASE WHEN {x} < 0 THEN -1 WHEN {x} = 0 THEN 0 WHEN {x} > 0 THEN 1 END"


def _of_texts(name: str, count: int, call: FunctionCall) -> str:
    if len(call.values) != count:
        raise call.refusal()
    return call.spell(name, *call.each_as("VARCHAR"))


def _like(call: FunctionCall) -> str:
    """Return SQL for LIKE or ILIKE. Backslashes are doubled, because DuckDB's patterns have no escape character."""
    text, pattern = call.each_as("VARCHAR")
    if call.name.endswith("*"):
        text = call.spell("lower", text)
    pattern = call.text(1).lower() if call.name.endswith("*") else call.text(1)
    return call.spell("like", text, call.dialect.string(pattern.replace("\\", "\\\\")))


def _contains(before: str, after: str, call: FunctionCall) -> str:
    """Return SQL that looks for a constant text with LIKE, between the wildcards `before` and `after`."""
    part = call.text(1).replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")
    return call.spell("like", call.each_as("VARCHAR")[0], call.dialect.string(before + part + after))


def _substring(call: FunctionCall) -> str:
    """Return SQL for left or substring. The positions must be constant, and count from the start.

    A substring with no length is given one of 2^30, which reaches the end.
    """
    numbers = [int(call.text(place)) for place in range(1, len(call.values))]
    start, length = [1, *numbers] if call.name == "left" else [*numbers, 1 << 30][:2]
    if start < 1 or length < 0:
        raise call.refusal(" to count from the end")
    return call.spell("substring", call.each_as("VARCHAR", call.values[:1])[0], start, length)


def _concatenation(call: FunctionCall) -> str:
    parts = call.each_as("VARCHAR")
    if call.name == "concat":
        parts = [f"coalesce({each}, '')" for each in parts]
    return f"({' || '.join(parts)})"


def _moment(call: FunctionCall) -> str:
    """Return SQL for the call's last argument as a timestamp, so that it has a time of day."""
    value = call.values[-1]
    if value.kind not in (*TIMES, UNKNOWN):
        raise call.refusal(f" on {value.kind}")
    return value.sql if value.kind.startswith("TIMESTAMP") else call.spell("TIMESTAMP", value.sql)


def _date_trunc(call: FunctionCall) -> Value:
    if (period := call.text(0).lower()) not in _PERIODS:
        raise call.refusal(f" by {period}")
    moment = Value(call.spell("date_trunc", _moment(call), f"'{period}'"), "TIMESTAMP")
    return cast(moment, "DATE", call.dialect) if call.kind == "DATE" else replace(moment, type=call.type)


def _date_part(call: FunctionCall) -> str:
    """Return SQL for one part of a date or time, such as its year, its day of the week or its seconds since 1970."""
    part = call.text(0).lower() if len(call.values) > 1 else call.name
    if part == "epoch":
        if (value := call.values[-1]).kind == "TIME":
            raise call.refusal(" on TIME")
        return value.sql if value.kind == "INTERVAL" else _seconds(call.dialect, value)[0]
    if part == "day" and call.values[-1].counts_days:
        days = Value(f"({call.values[-1].sql} / 86400e0)", "DOUBLE")
        return call.spell("INTEGER", _floor_or_ceiling(FunctionCall(call.dialect, "trunc", [days], "DOUBLE")))
    if part in ("isodow", "dow", "dayofweek"):
        day = call.spell("INTEGER", call.spell("isodow", _moment(call)))
        return day if part == "isodow" else f"({day} % 7)"
    if part not in _PARTS:
        raise call.refusal(f" for the {part}")
    return call.spell("INTEGER", call.spell("date_part", _moment(call), part.upper()))


def _days(call: FunctionCall) -> str:
    """Return SQL for date_diff('day', start, end). Any other period is refused."""
    if call.text(0).lower() != "day":
        raise call.refusal(" for other periods than days")
    end_then_start = call.values[:0:-1]
    return call.spell("days", *call.each_as("DATE", end_then_start))


_equal = partial(_comparison, "=")
FUNCTIONS: dict[str, Callable[[FunctionCall], str | Value]] = {
    "COMPARE_EQUAL": _equal,
    "COMPARE_NOTEQUAL": partial(_negated, _equal),
    "COMPARE_GREATERTHAN": partial(_comparison, ">"),
    "COMPARE_LESSTHAN": partial(_comparison, ">", swapped=True),
    "COMPARE_GREATERTHANOREQUALTO": partial(_comparison, ">="),
    "COMPARE_LESSTHANOREQUALTO": partial(_comparison, ">=", swapped=True),
    "COMPARE_NOT_DISTINCT_FROM": _not_distinct,
    "COMPARE_DISTINCT_FROM": partial(_negated, _not_distinct),
    "COMPARE_IN": _in_list,
    "COMPARE_NOT_IN": partial(_negated, _in_list),
    "COMPARE_BETWEEN": _between,
    "CONJUNCTION_AND": partial(_conjunction, "AND", "false"),
    "CONJUNCTION_OR": partial(_conjunction, "OR", "true"),
    "OPERATOR_NOT": lambda call: f"(NOT {call.each_as('BOOLEAN')[0]})",
    "OPERATOR_IS_NULL": lambda call: f"({call.values[0].sql} IS NULL)",
    "OPERATOR_IS_NOT_NULL": lambda call: f"({call.values[0].sql} IS NOT NULL)",
    "OPERATOR_COALESCE": partial(_of_one_type, "coalesce"),
    **dict.fromkeys(["CASE_EXPR", "if"], _case),
    "nullif": _nullif,
    **{name: partial(_of_one_type, name) for name in ("greatest", "least", "abs")},
    **dict.fromkeys(["+", "-", "*"], _arithmetic),
    **dict.fromkeys(["/", "//", "%"], _division),
    **{name: partial(_of_doubles, name) for name in ("ln", "sqrt", "exp", "isnan", "isfinite")},
    **dict.fromkeys(["**", "^", "pow", "power"], partial(_of_doubles, "power")),
    "log2": partial(_logarithm, 2.0),
    **dict.fromkeys(["log", "log10"], partial(_logarithm, 10.0)),
    **dict.fromkeys(["floor", "ceil", "ceiling", "trunc"], _floor_or_ceiling),
    "round": _round,
    "sign": _sign,
    **{name: partial(_of_texts, name, 1) for name in ("lower", "upper", "trim", "length")},
    "strpos": partial(_of_texts, "strpos", 2),
    **dict.fromkeys(["~~", "~~*"], _like),
    **dict.fromkeys(["!~~", "!~~*"], partial(_negated, _like)),
    "contains": partial(_contains, "%", "%"),
    "starts_with": partial(_contains, "", "%"),
    "ends_with": partial(_contains, "%", ""),
    **dict.fromkeys(["left", "substr", "substring"], _substring),
    **dict.fromkeys(["||", "concat"], _concatenation),
    "date_trunc": _date_trunc,
    **dict.fromkeys(["date_part", "epoch", "isodow", "dayofweek", *_PARTS], _date_part),
    **dict.fromkeys(["date_diff", "datediff"], _days),
}
# Those whose result has no known type unless all their arguments have.
FOLLOW_THEIR_ARGUMENTS = "OPERATOR_COALESCE CASE_EXPR if nullif greatest least abs + - * // %".split()
# Those that put their arguments in order.
ORDERING = """COMPARE_GREATERTHAN COMPARE_LESSTHAN COMPARE_GREATERTHANOREQUALTO COMPARE_LESSTHANOREQUALTO
    COMPARE_BETWEEN greatest least min max""".split()


def _count(dialect: Dialect, name: str, value: Value, distinct: str, over: str) -> Value:
    counted = "*" if value.sql == "1" and not distinct else distinct + value.sql
    return Value(dialect.spell("INTEGER", f"count({counted})"), "BIGINT")


def _total(dialect: Dialect, name: str, value: Value, distinct: str, over: str) -> Value:
    """Return the sum, avg or count_if of a unit's rows. Whole numbers are added exactly, and others as DOUBLEs."""
    if name == "count_if" or (name == "sum" and value.kind in ("INTEGER", "BOOLEAN")):
        whole = cast(cast(value, "BOOLEAN", dialect) if name == "count_if" else value, "BIGINT", dialect)
        if name == "sum" and value.kind == "INTEGER":
            return Value(dialect.spell("widened", f"sum({distinct}{dialect.spell('widened', whole.sql)})"), "BIGINT")
        return Value(dialect.spell("INTEGER", f"sum({distinct}{whole.sql})"), "BIGINT")
    return Value(f"{name}({distinct}{cast(value, 'DOUBLE', dialect).sql})", "DOUBLE")


def _extreme(dialect: Dialect, name: str, value: Value, distinct: str, over: str) -> Value:
    """Return the least or greatest value. Booleans are taken as 0 and 1, which also gives bool_and and bool_or.

    any_value takes the greatest. `over` is a window clause, or is empty.
    """
    function = "min" if name in ("min", "bool_and") else "max"
    if value.kind != "BOOLEAN" and not name.startswith("bool"):
        return Value(f"{function}({value.sql})", value.type)
    whole = cast(cast(value, "BOOLEAN", dialect), "INTEGER", dialect)
    return Value(f"({function}({whole.sql}){over} = 1)", "BOOLEAN")


def _summary(dialect: Dialect, name: str, value: Value, distinct: str, over: str) -> Value:
    if distinct:
        raise UsageError(f"{name}(DISTINCT) cannot be used in a warehouse. {CURE}")
    return Value(dialect.spell(name, cast(value, "DOUBLE", dialect).sql), "DOUBLE")


# What may be worked out over a unit's rows.
AGGREGATES: dict[str, Callable[[Dialect, str, Value, str, str], Value]] = {
    "count": _count,
    **dict.fromkeys(["sum", "avg", "count_if"], _total),
    **dict.fromkeys(["min", "max", "any_value", "bool_and", "bool_or"], _extreme),
    **dict.fromkeys(["median", "stddev_samp", "stddev_pop", "var_samp", "var_pop"], _summary),
}
