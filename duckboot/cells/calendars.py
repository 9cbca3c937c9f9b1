"""SQL for the dates of the units, and for the periods in which a group has no rows."""

import re

from duckboot.cells.clauses import cte, grouped, joined, select

_SPARSEST = 1000  # periods for each that a group has, beyond which the others' times are taken to be irregular
_DATE_WORDS = {"date", "day", "dt", "ds", "hour", "week", "month", "quarter", "year", "period"}


def is_named_date(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return bool(words) and words[-1].lower() in _DATE_WORDS


def moment(column: str, any_type: bool) -> str:
    """A date as seconds, and NULL for anything else. With `any_type`, months are dates too, and numbers count days."""
    timestamp, number = f"epoch(TRY_CAST({column} AS TIMESTAMP))", f"TRY_CAST({column} AS DOUBLE)"
    cases = [f"WHEN regexp_matches(typeof({column}), '^(DATE|TIMESTAMP)') THEN {timestamp}"]
    if any_type:
        spelt = f"epoch(try_strptime({column}::VARCHAR, ['%Y-%m', '%Y%m%d']))"
        cases += [
            f"WHEN {number} NOT BETWEEN 19000101 AND 21001231 THEN {number} * 86400",
            f"ELSE coalesce({spelt}, {timestamp}, {number} * 86400)",
        ]
    else:
        cases.append(f"WHEN typeof({column}) = 'VARCHAR' AND {column}::VARCHAR LIKE '____-__-__%' THEN {timestamp}")
    return f"CASE {' '.join(cases)} END"


def calendars(by: list[str], arms: list[str], segmented: bool) -> list[str]:
    """CTEs that end in duckboot_calendars: for each group's arm, its first moment and all that the data has.

    A column that follows from the date, such as the month, cuts the calendar into sections. Any other leaves it whole.
    """
    periods = select(
        ["_group", *(f"duckboot_units.{each}" for each in by), *arms, "_moment"],
        "FROM duckboot_units",
        joined("duckboot_units", "duckboot_groups", by + ["_overall"] * segmented),
        "WHERE _moment IS NOT NULL" + " AND NOT (duckboot_units._overall OR _rest)" * segmented,
    )
    follows = [f"count(DISTINCT (_moment, {each})) = count(DISTINCT _moment) AS {each}_follows" for each in by]
    section = ", ".join([*(f"CASE WHEN {each}_follows THEN {each} END" for each in by), *arms])
    sections = ["_group", *arms, "_moment", f"hash({section}) AS _section"]
    keys = ["_group", *arms, "_section"]
    firsts = select([*keys, "min(_moment) AS _moment", "count(*) AS _own"], "FROM duckboot_sections", grouped(keys))
    lists = "SELECT _section, list(DISTINCT _moment) AS _calendar FROM duckboot_sections GROUP BY _section"
    return [
        cte("duckboot_periods", periods, True),
        cte("duckboot_follows", select(follows, "FROM duckboot_periods")),
        cte("duckboot_sections", select(sections, "FROM duckboot_periods, duckboot_follows"), True),
        cte(
            "duckboot_calendars",
            select(
                ["_group", *arms, "_moment", "_calendar"],
                f"FROM ({firsts}) JOIN ({lists}) USING (_section)",
                f"WHERE len(_calendar) BETWEEN _own + 1 AND {_SPARSEST} * _own",
            ),
        ),
    ]
