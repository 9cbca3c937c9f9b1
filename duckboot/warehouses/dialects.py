"""How each warehouse spells what DuckDB means. A dialect lists only where it departs from `STANDARD`.

A spelling is a template over SQL that is already bracketed. One named `name:KIND` is for arguments of that kind.
"""

from collections.abc import Mapping
from dataclasses import field

from sqlglot import exp

from duckboot.request.errors import UsageError, suggestion
from duckboot.support.records import record

# Hashes are seeded, so that arms which were drawn with the engine's plain hash do not line up with the buckets.
_SEED = 7_238_801_457
LARGEST = (1 << 63) - 1

STANDARD = {
    # Types and constants.
    "DOUBLE": "CAST({0} AS DOUBLE PRECISION)",
    "FLOAT": "CAST({0} AS REAL)",
    "INTEGER": "CAST({0} AS BIGINT)",
    "DECIMAL": "CAST({0} AS DECIMAL(38, {1}))",
    "BOOLEAN": "CAST({0} AS BOOLEAN)",
    "DATE": "CAST({0} AS DATE)",
    "TIMESTAMP": "CAST({0} AS TIMESTAMP)",
    "VARCHAR": "CAST({0} AS VARCHAR)",  # which must compare and sort byte by byte
    "VARCHAR:BOOLEAN": "CASE WHEN {0} THEN 'true' WHEN NOT {0} THEN 'false' END",
    "INTEGER:DECIMAL": "CAST(round({0}) AS BIGINT)",
    "decimal": "{0}",
    "widened": "CAST({0} AS BIGINT)",  # a whole number, before arithmetic
    "widened:DECIMAL": "{0}",  # before arithmetic or a choice among values, which has {1} places
    "declared": "CAST({0} AS {1})",  # to a type as the warehouse writes it
    "nullable": "{0}",  # a column that an outer join must fill with NULL
    "instant": "CAST({0} AS TIMESTAMP)",  # from text with an offset
    "in_session_zone": "{0}",  # a column of timestamps with a zone
    "if_finite": "{1}",  # what is worked out from the time {0}, or NULL if that time is infinite
    # Functions.
    "=": "({0} = {1})",
    ">": "({0} > {1})",
    ">=": "({0} >= {1})",
    "/": "CASE WHEN {1} = 0 THEN {0} * {inf} ELSE {0} / {1} END",
    "//": "({0} / {1})",
    "%": "({0} % {1})",
    "ln": "CASE WHEN {0} > 0 THEN ln({0}) WHEN {0} = 0 THEN -{inf} ELSE {0} * {nan} END",
    "sqrt": "CASE WHEN {0} < 0 THEN {nan} ELSE sqrt({0}) END",
    "exp": "exp({0})",
    "power": "power({0}, {1})",
    "floor": "floor({0})",
    **{name: f"{name}({{0}})" for name in ("abs", "coalesce", "greatest", "least")},  # from a list of arguments
    **{f"{name}:UNKNOWN": f"{name}({{0}})" for name in ("greatest", "least")},  # whose types may differ
    "isnan": "({0} = {nan})",
    "isfinite": "(abs({0}) < {inf})",
    "lower": "lower({0})",
    "upper": "upper({0})",
    "trim": "trim({0})",
    "length": "char_length({0})",
    "strpos": "position({1} IN {0})",
    "substring": "substring({0}, {1}, {2})",
    "like": "({0} LIKE {1})",
    "date_trunc": "date_trunc({1}, {0})",
    "date_part": "extract({1} FROM {0})",
    "isodow": "extract(ISODOW FROM {0})",
    "days": "({0} - {1})",
    "days_after": "({0} + CAST({1} AS INTEGER))",
    "md5": "md5({0})",  # in lower-case hexadecimal
    # Aggregates.
    "stddev_samp": "stddev_samp({0})",
    "stddev_pop": "stddev_pop({0})",
    "var_samp": "var_samp({0})",
    "var_pop": "var_pop({0})",
    # The parts of a statement.
    "inlined": "",  # marks a CTE that is read again in place of being stored
    "stored": "",  # marks one that is worked out once
    "fence": "",  # ends a query whose expressions must not be copied into those that read it
    "shared_fence": "",  # does so too, but lets several workers share the scan
    "values": "(VALUES {0}) AS given({1})",
    "and_bits": "({0} & {1})",
    "whole_text": "regexp_replace({0}, '[.]0+$', '')",
}


@record
class Dialect:
    """A warehouse's SQL: its templates in `own` override or add to those of `STANDARD`."""

    name: str  # also sqlglot's
    own: Mapping[str, str]
    # What keeps a session to reading, and to the spellings above, until its transaction is rolled back.
    settings: tuple[str, ...] = ()
    escapes: Mapping[str, str] = field(default_factory=dict)  # within a string, besides sqlglot's

    def has(self, name: str) -> bool:
        return name in self.own or name in STANDARD

    def spell(self, name: str, *arguments: object, kind: str = "") -> str:
        """Return the SQL of the named template, filled with the arguments. A template for their `kind` is preferred.

        So spell('floor', 'x', kind='DOUBLE') uses 'floor:DOUBLE' if there is one, and else 'floor'. The dialect's own
        template wins over the standard one.
        """
        names = (f"{name}:{kind}", name)
        template = next(table[each] for each in names for table in (self.own, STANDARD) if each in table)
        numbers = {"inf": "'Infinity'", "nan": "'NaN'"}
        double = self.own.get("DOUBLE", STANDARD["DOUBLE"])
        return template.format(*arguments, **{name: double.format(sql) for name, sql in numbers.items()})

    def identifier(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def string(self, text: str) -> str:
        sql = exp.Literal.string(text).sql(self.name)
        for plain, escaped in self.escapes.items():
            sql = sql.replace(plain, escaped)
        return sql

    def hashed(self, texts: list[str]) -> str:
        """Return SQL for a hash of the texts, from 0 to `LARGEST`. A NULL is hashed like any other text."""
        hashed = str(_SEED)
        for text in texts:
            hashed = self.spell("hash", f"coalesce('=' || {text}, '')", hashed)
        return self.spell("unsigned", hashed) if texts else "0"


# The product of two 64-bit numbers, wrapped round, where whole numbers overflow. No term passes 30 digits.
_WRAPPED = (
    "CAST((CAST({0} AS DECIMAL(20, 0)) * {2} + CAST({0} & 4294967295 AS DECIMAL(10, 0)) * {3} "
    f"+ {(1 << 97) + (1 << 63)}) % {1 << 64} - {1 << 63} AS BIGINT)"
)
_NUMBER = r"^\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)\s*$"

POSTGRES = Dialect(
    "postgres",
    {
        "VARCHAR": '(CAST({0} AS TEXT) COLLATE "C")',
        "DOUBLE:BOOLEAN": "CAST(CAST({0} AS INTEGER) AS DOUBLE PRECISION)",
        "INTEGER:BOOLEAN": "CAST({0} AS INTEGER)",
        "VARCHAR:DECIMAL": "CAST(trim_scale({0}) AS TEXT)",
        "DECIMAL": "round(CAST({0} AS NUMERIC), {1})",
        "TIMESTAMPTZ": "CAST({0} AS TIMESTAMPTZ)",
        "instant": "CAST({0} AS TIMESTAMPTZ)",
        "UUID": '(CAST(CAST({0} AS UUID) AS TEXT) COLLATE "C")',
        "money": "CAST({0} AS NUMERIC)",
        "DOUBLE:UNKNOWN": "CAST(replace(replace(CAST({0} AS TEXT), 'true', '1'), 'false', '0') AS DOUBLE PRECISION)",
        "try_double": f"CASE WHEN {{0}} ~* '{_NUMBER}' THEN CAST({{0}} AS DOUBLE PRECISION) END",
        "%:DOUBLE": "({0} - {1} * trunc({0} / nullif({1}, 0)))",
        "lower": '(lower({0} COLLATE "und-x-icu") COLLATE "C")',
        "upper": '(upper({0} COLLATE "und-x-icu") COLLATE "C")',
        "epoch": "date_part('epoch', {0})",  # extract would make a numeric first, which is slow
        "epoch_in_zone": "date_part('epoch', {0} AT TIME ZONE {1})",
        "if_finite": "CASE WHEN isfinite({0}) THEN {1} END",
        # It expects the stage to leave a row or two, and would sort all the events, or read them again for each row.
        "hash_joins": "SELECT set_config(name, 'off', true) "
        "FROM unnest(ARRAY['enable_nestloop', 'enable_mergejoin', 'enable_sort']) AS name",
        "median": "percentile_cont(0.5) WITHIN GROUP (ORDER BY {0})",
        # The coalesce sees through a domain.
        "typeof": "(SELECT CASE WHEN typtype = 'e' THEN 'enum' ELSE format_type(oid, NULL) END FROM pg_type "
        "WHERE oid = pg_typeof(coalesce({0}, NULL)))",
        "readable_columns": "SELECT CAST(attname AS TEXT), format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = to_regclass({0}) "
        "AND attnum > 0 AND NOT attisdropped AND has_column_privilege(attrelid, attnum, 'SELECT') ORDER BY attnum",
        "inlined": "NOT MATERIALIZED ",
        "stored": "MATERIALIZED ",
        "fence": "OFFSET 0",
        "hash": "hashtextextended({0}, {1})",
        "unsigned": f"({{0}} & {LARGEST})",
        "draw": f"(hashint8extended(row_number() OVER (), {_SEED}) & {LARGEST})",
        # A stored table's rows have addresses, whose hashes are the same in every scan, and in a parallel one.
        "is_stored": "SELECT bool_and(relkind IN ('p', 'm') OR relkind = 'r' AND NOT relhassubclass) "
        "AND has_table_privilege(to_regclass({0}), 'SELECT') FROM pg_class "  # a grant of columns hides the addresses
        "WHERE oid = to_regclass({0}) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass({0})))",
        "stored_draw": f"(hashtidextended({{0}}.ctid, CAST({{0}}.tableoid AS BIGINT)) & {LARGEST})",
        # An unquoted 0 is cast too late for the planner to see that it can share the scan among workers.
        "shared_fence": "OFFSET '0'",
        "row": "CAST({0} AS TEXT)",
        "array": "CAST(ARRAY[{0}] AS DOUBLE PRECISION[])",
        "is_fractional": "pg_typeof({0}) = CAST('numeric' AS REGTYPE)",
        "failure": "CAST(CASE WHEN {0} THEN {1} ELSE '0' END AS BIGINT)",
        "matches": "({0} ~ {1})",
        "md5_word": "CAST(CAST('x' || left(md5({0}), 16) AS BIT(64)) AS BIGINT)",
        "xor": "({0} # {1})",
        "shifted": "(({0} >> {1}) & {2})",
        "wrapped": _WRAPPED,
    },
    settings=(
        "SET LOCAL transaction_read_only = on",
        "SET LOCAL standard_conforming_strings = on",
        "SET LOCAL extra_float_digits = 3",
        "SET LOCAL datestyle = ISO",
        "SET LOCAL jit = off",  # it takes longer to compile these statements than it saves
        # A driver gives bytes in place of text if the database names no encoding.
        "SELECT set_config('client_encoding', 'UTF8', true) WHERE current_setting('client_encoding') = 'SQL_ASCII'",
    ),
)


def _strictly(conversion: str, filler: str) -> str:
    """Return a conversion for ClickHouse that stops at unreadable text. Given nullable text, it would yield NULL."""
    converted = conversion.format(f"trimBoth(coalesce({{0}}, '{filler}'))")
    return f"CASE WHEN {{0}} IS NOT NULL THEN {converted} END"


CLICKHOUSE = Dialect(
    "clickhouse",
    {
        "DOUBLE": "CAST({0} AS Nullable(Float64))",
        "DOUBLE:VARCHAR": _strictly("toFloat64({})", "0"),
        "FLOAT": "CAST({0} AS Nullable(Float32))",
        "INTEGER": "CAST({0} AS Nullable(Int64))",
        "INTEGER:DOUBLE": "accurateCast(round({0}), 'Nullable(Int64)')",
        "INTEGER:UNKNOWN": "accurateCast(round({0}), 'Nullable(Int64)')",
        # A UInt64's value would wrap round in an Int64.
        "INTEGER:DECIMAL": "toInt128(round({0}))",
        "INTEGER:VARCHAR": _strictly("toInt128({})", "0"),
        "UUID": _strictly("toString(toUUID({}))", "0" * 32),
        "DATE:VARCHAR": _strictly("CAST({} AS Date32)", "1970-01-01"),
        "TIMESTAMP:VARCHAR": _strictly("toDateTime64({}, 6)", "1970-01-01"),
        "DECIMAL:DOUBLE": "toDecimal128(toString({0}), {1})",  # a cast would cut 1.9 to 1.8
        "DECIMAL": "CAST({0} AS Nullable(Decimal(38, {1})))",
        "BOOLEAN": "CAST({0} AS Nullable(Bool))",
        "DATE": "CAST({0} AS Nullable(Date32))",
        "TIMESTAMP": "toDateTime64({0}, 6)",
        "instant": "parseDateTime64BestEffort({0}, 6)",
        "zone": "SELECT timezone()",
        "in_zone": "toTimeZone({0}, {1})",
        "VARCHAR": "toString(toNullable({0}))",
        "decimal": "toDecimal128('{0}', {1})",
        "widened": "toInt128({0})",  # its whole numbers wrap round in silence
        "widened:DECIMAL": "CAST({0} AS Nullable(Decimal(76, {1})))",  # and so do its DECIMALs
        "declared": "CAST({0} AS Nullable({1}))",
        "nullable": "toNullable({0})",
        "try_double": "toFloat64OrNull(trimBoth({0}))",
        # To DuckDB, NaN is the largest number.
        "=:DOUBLE": "({0} = {1} OR isNaN({0}) AND isNaN({1}))",
        ">:DOUBLE": "({0} > {1} OR isNaN({0}) AND NOT isNaN({1}))",
        ">=:DOUBLE": "({0} >= {1} OR isNaN({0}) AND {1} = {1} OR isNaN({0}) AND isNaN({1}))",
        "/": "({0} / {1})",
        "//": "intDiv({0}, {1})",
        "ln": "(log2({0}) * 0.6931471805599453)",  # its own ln and exp are good to 9 digits
        "exp": "power(e(), {0})",
        "greatest": "arrayReduce('max', [{0}])",  # its own greatest and least skip NULLs only in later versions
        "least": "arrayReduce('min', [{0}])",
        "isnan": "isNaN({0})",
        "lower": "lowerUTF8({0})",
        "upper": "upperUTF8({0})",
        "strpos": "positionUTF8({0}, {1})",
        "substring": "substringUTF8({0}, {1}, {2})",
        "date_trunc": "toDateTime64(date_trunc({1}, {0}), 6)",
        "isodow": "toDayOfWeek({0})",
        "days": "dateDiff('day', {1}, {0})",
        "epoch": "(toUnixTimestamp64Micro(toDateTime64({0}, 6)) / 1e6)",
        "epoch:TIMESTAMP": "(toUnixTimestamp64Micro(toDateTime64(toString({0}), 6, 'UTC')) / 1e6)",
        "epoch:DATE": "(toInt64(toInt32({0})) * 86400e0)",
        "epoch_in_zone": "(toUnixTimestamp64Micro(toDateTime64({0}, 6)) / 1e6 + timeZoneOffset(toTimeZone({0}, {1})))",
        "md5": "lower(hex(MD5({0})))",
        "days_after": "addDays({0}, {1})",
        "median": "quantileExactInclusive(0.5)({0})",
        "stddev_samp": "CASE WHEN count({0}) > 1 THEN stddevSampStable({0}) END",
        "stddev_pop": "stddevPopStable({0})",
        "var_samp": "CASE WHEN count({0}) > 1 THEN varSampStable({0}) END",
        "var_pop": "varPopStable({0})",
        "describe": "DESCRIBE ({0})",
        "describe:TABLE": "DESCRIBE TABLE {1}",  # a star leaves out MATERIALIZED and ALIAS columns
        "bare_plan": "EXPLAIN SELECT 1",  # the catalogue shows a limit or an offset as 0, but each adds a step here
        "partial_settings": "SELECT arrayStringConcat(groupArray(name || ' = ' || value), ', ') FROM system.settings "
        "WHERE name = 'skip_unavailable_shards' AND value != '0' "
        "OR position(name, 'overflow_mode') > 0 AND value != 'throw' "
        "OR name = 'join_default_strictness' AND value != 'ALL' "
        "OR name = 'count_distinct_implementation' AND value != 'uniqExact'",
        # These engines keep a row's older versions until they merge, which they do at no set time.
        "unmerged_engine": "SELECT engine FROM system.tables WHERE NOT getSetting('final') "
        "AND database = coalesce(nullif({0}, ''), currentDatabase()) AND name = {1} "
        "AND match(engine, '(Replacing|Collapsing|Summing|Aggregating|Coalescing|Graphite)MergeTree')",
        "hash": "cityHash64({1}, {0})",
        "unsigned": "toInt64(bitShiftRight({0}, 1))",
        "draw": "toInt64(bitShiftRight(intHash64(rowNumberInAllBlocks()), 1))",
        "row": "toString(tuple({0}.*))",
        "array": "CAST([{0}] AS Array(Nullable(Float64)))",
        "is_fractional": "false",  # it writes no such zeros
        "failure": "toInt64(throwIf({0}, {1}))",
        "matches": "match({0}, {1})",
        "md5_word": "toInt64(halfMD5({0}))",
        "values": "values({0}) AS given",  # whose columns are c1, c2 and so on
        "and_bits": "bitAnd({0}, {1})",
        "xor": "bitXor({0}, {1})",
        "shifted": "toInt64(bitShiftRight(toUInt64({0}), {1}))",
        "wrapped": "toInt64(toUInt64({0}) * {1})",
    },
)


def _or_stop(type_name: str, value: str = "{0}") -> str:
    """Return a cast for Spark that stops at a value which does not fit. Without ANSI mode, its own cast goes on."""
    stop = f"raise_error(concat({{0}}, ' cannot be read as {type_name}'))"
    return f"CASE WHEN {{0}} IS NOT NULL THEN coalesce(try_cast({value} AS {type_name}), {stop}) END"


SPARK = Dialect(
    "spark",
    {
        "DOUBLE": "CAST({0} AS DOUBLE)",
        "DOUBLE:VARCHAR": _or_stop("DOUBLE"),
        "INTEGER:VARCHAR": _or_stop("BIGINT"),
        "DATE:VARCHAR": _or_stop("DATE"),
        "TIMESTAMP:VARCHAR": _or_stop("TIMESTAMP"),
        "widened": "CAST({0} AS DECIMAL(38, 0))",  # without ANSI mode, a BIGINT wraps round in silence
        "DECIMAL": "CAST({0} AS DECIMAL(26, {1}))",  # at 38 digits, it would drop the places of a number beside it
        "INTEGER:DOUBLE": _or_stop("BIGINT", "rint({0})"),
        "INTEGER:UNKNOWN": "CAST(bround({0}) AS BIGINT)",
        "VARCHAR": "CAST({0} AS STRING)",
        "try_double": "try_cast({0} AS DOUBLE)",
        "//": "({0} DIV {1})",
        "floor:DOUBLE": "CASE WHEN abs({0}) < 4e15 THEN CAST(floor({0}) AS DOUBLE) ELSE {0} END",
        "isodow": "extract(DAYOFWEEK_ISO FROM {0})",
        "days": "datediff({0}, {1})",
        "epoch": "(unix_micros(CAST({0} AS TIMESTAMP)) / 1e6)",
        "epoch:TIMESTAMP": "(timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', CAST({0} AS TIMESTAMP_NTZ)) / 1e6)",
        "epoch:DATE": "(unix_date({0}) * 86400e0)",
        "epoch_in_zone": "(unix_micros(from_utc_timestamp({0}, {1})) / 1e6)",
        "median": "percentile({0}, 0.5)",
        "describe": "DESCRIBE QUERY {0}",
        "hash": "xxhash64({1}, {0})",
        "unsigned": f"({{0}} & {LARGEST})",
        "draw": f"(xxhash64(monotonically_increasing_id()) & {LARGEST})",
        "row": "to_json(struct({0}.*))",
        "array": "CAST(array({0}) AS ARRAY<DOUBLE>)",
        "is_fractional": "(typeof({0}) RLIKE '^(decimal|double|float)')",
        "whole_text": "CASE WHEN try_cast({0} AS DECIMAL(38, 10)) % 1 = 0 "
        "THEN CAST(try_cast({0} AS DECIMAL(38, 0)) AS STRING) ELSE {0} END",
        "failure": "CASE WHEN {0} THEN raise_error({1}) ELSE 0 END",
        "matches": "({0} RLIKE {1})",
        "md5_word": "CAST(conv(left(md5({0}), 16), 16, -10) AS BIGINT)",
        "xor": "({0} ^ {1})",
        "shifted": "shiftrightunsigned({0}, {1})",
        "wrapped": _WRAPPED,
    },
    escapes={"${": "$\\u007B"},  # or it would put a setting's value there
)

TRINO = Dialect(
    "trino",
    {
        "DOUBLE": "CAST({0} AS DOUBLE)",
        "INTEGER:DOUBLE": "CAST(CASE WHEN abs({0} % 1) = 0.5 THEN 2 * round({0} / 2) ELSE {0} END AS BIGINT)",
        "INTEGER:VARCHAR": "CAST(trim({0}) AS BIGINT)",
        "TIMESTAMP": "CAST({0} AS TIMESTAMP(6))",
        # An instant keeps the zone that it was written in, so it is first moved to the session's.
        "TIMESTAMPTZ": "at_timezone(CAST({0} AS TIMESTAMP(6) WITH TIME ZONE), current_timezone())",
        "instant": "at_timezone(CAST({0} AS TIMESTAMP(6) WITH TIME ZONE), current_timezone())",
        "in_session_zone": "at_timezone({0}, current_timezone())",
        "DATE:VARCHAR": "CAST(CAST({0} AS TIMESTAMP(6)) AS DATE)",
        "UUID": "CAST(CAST({0} AS UUID) AS VARCHAR)",
        "try_double": "try_cast({0} AS DOUBLE)",
        "=:DOUBLE": "({0} = {1} OR is_nan({0}) AND is_nan({1}))",
        ">:DOUBLE": "({0} > {1} OR is_nan({0}) AND NOT is_nan({1}))",
        ">=:DOUBLE": "({0} >= {1} OR is_nan({0}) AND {1} = {1} OR is_nan({0}) AND is_nan({1}))",
        "/": "({0} / {1})",
        "ln": "ln({0})",
        "sqrt": "sqrt({0})",
        # Its own greatest and least are NULL if any argument is.
        "greatest": "element_at(array_sort(filter(ARRAY[{0}], given -> given IS NOT NULL)), -1)",
        "least": "element_at(array_sort(ARRAY[{0}]), 1)",
        "greatest:UNKNOWN": "element_at(array_sort(filter(ARRAY[{0}], given -> given IS NOT NULL)), -1)",
        "least:UNKNOWN": "element_at(array_sort(ARRAY[{0}]), 1)",
        "isnan": "is_nan({0})",
        "trim": "trim(BOTH ' ' FROM {0})",
        "length": "length({0})",
        "like": "({0} LIKE {1} ESCAPE '\\')",
        "isodow": "day_of_week({0})",
        "days": "date_diff('day', {1}, {0})",
        "epoch": "to_unixtime({0})",
        "epoch:TIMESTAMP": "to_unixtime(with_timezone({0}, 'UTC'))",
        "epoch:DATE": "(date_diff('day', DATE '1970-01-01', {0}) * 86400e0)",
        "epoch_in_zone": "to_unixtime(with_timezone(CAST(at_timezone({0}, {1}) AS TIMESTAMP(6)), 'UTC'))",
        "days_after": "date_add('day', {1}, {0})",
        "md5": "lower(to_hex(md5(to_utf8({0}))))",
        # It has no exact median, so this takes the mean of the middle one or two of the sorted values.
        "median": "((element_at(array_sort(array_agg({0})), CAST(greatest((count({0}) + 1) / 2, 1) AS INTEGER)) "
        "+ element_at(array_sort(array_agg({0})), CAST(count({0}) / 2 + 1 AS INTEGER))) / 2)",
        "typeof": "typeof({0})",
        "readable_columns": "SELECT NULL, NULL WHERE false",  # a star gives those that may be read, with their types
        "hash": "from_big_endian_64(xxhash64(to_utf8(CAST({1} AS VARCHAR) || {0})))",
        "unsigned": f"bitwise_and({{0}}, {LARGEST})",
        "draw": f"bitwise_and(from_big_endian_64(xxhash64(to_big_endian_64(row_number() OVER ()))), {LARGEST})",
        "row": "json_format(CAST((SELECT {0}.*) AS JSON))",
        "array": "CAST(ARRAY[{0}] AS ARRAY(DOUBLE))",
        "is_fractional": "regexp_like(typeof({0}), '^decimal')",
        "failure": "CASE WHEN {0} THEN CAST(fail({1}) AS BIGINT) ELSE 0 END",
        "matches": "regexp_like({0}, {1})",
        "md5_word": "from_big_endian_64(substr(md5(to_utf8({0})), 1, 8))",
        "and_bits": "bitwise_and({0}, {1})",
        "xor": "bitwise_xor({0}, {1})",
        "shifted": "bitwise_right_shift({0}, {1})",
        "wrapped": "CAST((CAST({0} AS DECIMAL(20, 0)) * DECIMAL '{2}' "  # `_WRAPPED`, with its long numbers typed
        "+ CAST(bitwise_and({0}, 4294967295) AS DECIMAL(10, 0)) * DECIMAL '{3}' "
        f"+ DECIMAL '{(1 << 97) + (1 << 63)}') % DECIMAL '{1 << 64}' - DECIMAL '{1 << 63}' AS BIGINT)",
    },
)

DIALECTS = {each.name: each for each in (POSTGRES, CLICKHOUSE, SPARK, TRINO)}


def find_dialect(name: object) -> Dialect:
    """Return the dialect of this name. The error does not repeat the name, which may be a misplaced URL."""
    if not isinstance(name, str) or name.lower() not in DIALECTS:
        raise UsageError(f"That [[dialect]] is not known. {suggestion(name, DIALECTS)}")
    return DIALECTS[name.lower()]
