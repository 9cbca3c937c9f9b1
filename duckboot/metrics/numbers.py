"""SQL that takes a value as a number, and says so where it is none.

The source's types are not known when this SQL is written, so it tests them with typeof, which DuckDB settles as it
binds the query.
"""

from duckboot.support.sql_text import failure_with, identifier
from duckboot.support.versions import DUCKDB_1

_CURE = "Aggregates need numbers: clean it, convert it with TRY_CAST or epoch, or give a predictor as factor(column)"
# DuckDB cuts a quantile of DECIMALs downwards if they have so many digits, and otherwise towards zero.
WIDTHS_CUT_DOWN = range(1, 19) if DUCKDB_1 else range(19, 39)


def as_number(sql: str, otherwise: str = "") -> str:
    """Return SQL for a value as a DOUBLE, with an INTERVAL in seconds.

    A value that is no number becomes NULL, or the SQL `otherwise` if that is given.
    """
    number, seconds = f"TRY_CAST({sql} AS DOUBLE)", f"epoch(TRY_CAST({sql} AS INTERVAL))"
    cases = f"WHEN typeof({sql}) = 'INTERVAL' THEN {seconds}"
    if otherwise:
        numeric = f"regexp_matches(typeof({sql}), '^([A-Z]*INT|INTEGER|UINTEGER|DOUBLE|FLOAT|BOOLEAN|DECIMAL.*[)])$')"
        cases += f" WHEN NOT {numeric} AND {sql} IS NOT NULL AND {number} IS NULL THEN {otherwise}"
    return f"CASE {cases} ELSE {number} END::DOUBLE"


def checked_number(sql: str, cure: str = _CURE, written: str = "") -> str:
    """Return SQL like `as_number`, which stops the statement with an error at a value that is no number.

    A plain cast that failed would abort the user's transaction. The message calls the value as it was `written`, if the
    SQL has only a generated name for it.
    """
    subject = (written or sql).lower()
    return as_number(sql, failure_with(f"{subject} holds '", f"left({sql}::VARCHAR, 40)", f"'. {cure}."))


def decimal_scale(sql: str) -> str:
    """Return SQL for the power of ten that gives a DECIMAL 12 digits before the point; NULL for other types.

    `without_rounding_error` multiplies a sum by it, to round away the error of adding DECIMALs as DOUBLEs. It is NULL
    for a zero too.
    """
    size = f"abs({as_number(sql)})"
    scale = f"10 ** greatest(12 - ceil(ln({size}) / ln(10)), 0)"
    return f"CASE WHEN typeof({sql}) LIKE 'DECIMAL%' AND {size} > 0 THEN {scale} END"


def decimal_type(sql: str) -> str:
    """Return SQL for a DECIMAL's width and scale as one number, 1202 for DECIMAL(12, 2), and NULL for other types."""
    width, scale = (rf"regexp_extract(typeof({sql}), '^DECIMAL\((\d+),(\d+)\)$', {part})" for part in (1, 2))
    return f"(100 * TRY_CAST({width} AS DOUBLE) + TRY_CAST({scale} AS DOUBLE))"


def cut_like_decimal(quantile: str, type_code: str) -> str:
    """Return SQL that cuts a quantile of DECIMALs taken as DOUBLEs to their places, as DuckDB would have cut it.

    `type_code` is the values' `decimal_type`. Where that is NULL, the quantile is left as it is.
    """
    width = f"floor({type_code} / 100)"
    step = f"10 ** ({type_code} - 100 * {width})"
    is_cut_down = f"{quantile} >= 0 OR {width} BETWEEN {WIDTHS_CUT_DOWN[0]} AND {WIDTHS_CUT_DOWN[-1]}"
    # The small margin keeps a value that is already whole from being cut for its rounding error.
    down, up = f"floor({quantile} * {step} + 1e-4)", f"ceil({quantile} * {step} - 1e-4)"
    return f"coalesce(CASE WHEN {is_cut_down} THEN {down} ELSE {up} END / {step}, {quantile})"


def without_rounding_error(total: str, scale: str) -> str:
    """Return SQL that rounds a sum or mean of DECIMALs taken as DOUBLEs, so that 0.1 + 0.2 - 0.3 is 0.

    `scale` is the values' least `decimal_scale`. Where that is NULL, the total is left as it is.
    """
    return f"coalesce(floor({total} * {scale} + 0.5) / {scale}, {total})"


def checked_covariate(name: str) -> str:
    """Return SQL for the covariate column of this name, as a checked number."""
    return checked_number(identifier(name), "Covariates need numbers; a category goes in [[strata]]")


def checked_amount(option: str, name: str) -> str:
    """Return SQL for the column `name` as the option `weight` or `frequency` needs it: finite, and 0 or more.

    A bad weight becomes NaN, which costs only its own group's results. A frequency must also be whole, and a bad one
    stops the statement.
    """
    value = f"TRY_CAST({identifier(name)} AS DOUBLE)"
    valid = f"{value} >= 0 AND isfinite({value})"
    if option == "weight":
        return f"CASE WHEN {valid} THEN {value} ELSE 'nan' END"
    failure = failure_with(
        f"[[{option}]] column {name!r} must hold a whole number of 0 or more in every row, but holds ",
        f"coalesce({identifier(name)}::VARCHAR, 'NULL')",
        ". Mend those rows or leave them out.",
    )
    return f"CASE WHEN {valid} AND {value} = floor({value}) THEN {value} ELSE {failure} END"


def exact_hash(sql: str) -> str:
    """Return SQL for a hash of any value. A plain hash follows a collation, and is one for 0 and -1 as HUGEINT."""
    return f"hash(create_sort_key({sql}, 'ASC NULLS LAST'))"
