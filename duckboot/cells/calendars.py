"""SQL that reads units as dates, and finds the periods in which a group has no rows."""

import re

from duckboot.cells.clauses import cte, grouped, joined, select, where
from duckboot.support.sql_text import literal

_SPARSEST = 1000  # periods for each that a group has, beyond which the others' times are taken to be irregular
_DAY = 86_400  # seconds
DATE_WORDS = {"date", "day", "dt", "ds", "hour", "week", "month", "quarter", "year", "period"}


def is_named_date(name: str) -> bool:
    """Return whether a column's name ends in a word for a period, as order_date and signupWeek do."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return bool(words) and words[-1].lower() in DATE_WORDS


def date_seconds(column: str, any_type: bool) -> str:
    """Return SQL that reads a column as a date, in seconds since 1970, and gives NULL if it is no date.

    Dates, timestamps and text such as 2026-01-31 always count. With `any_type`, so do 2026-01 and 20260131, and any
    other number counts days.
    """
    timestamp, number = f"epoch(TRY_CAST({column} AS TIMESTAMP))", f"TRY_CAST({column} AS DOUBLE)"
    cases = [f"WHEN regexp_matches(typeof({column}), '^(DATE|TIMESTAMP)') THEN {timestamp}"]
    if any_type:
        from_digits = f"epoch(try_strptime({column}::VARCHAR, ['%Y-%m', '%Y%m%d']))"
        cases += [
            f"WHEN {number} NOT BETWEEN 19000101 AND 21001231 THEN {number} * {_DAY}",
            f"ELSE coalesce({from_digits}, {timestamp}, {number} * {_DAY})",
        ]
    else:
        cases.append(f"WHEN typeof({column}) = 'VARCHAR' AND {column}::VARCHAR LIKE '____-__-__%' THEN {timestamp}")
    return f"CASE {' '.join(cases)} END"


def period_columns(column: str, zone: str | None) -> dict[str, str]:
    """Return SQL for a forecast's `_moment`, in seconds, and its `_period`, as text.

    A time that has a zone is put on the clock of `zone`, or else of the session, and its text ends in that zone's name.
    """
    name = literal(zone) if zone else "current_setting('TimeZone')"
    if_zoned = f"CASE WHEN typeof({column}) = 'TIMESTAMP WITH TIME ZONE' THEN"
    clock = f"timezone({name}, TRY_CAST({column} AS TIMESTAMPTZ))"
    return {
        "_moment": f"{if_zoned} epoch({clock}) ELSE {date_seconds(column, any_type=True)} END",
        "_period": f"{if_zoned} {clock} || ' ' || {name} ELSE {column}::VARCHAR END",
    }


def calendar_ctes(by: list[str], arms: list[str], segmented: bool) -> list[str]:
    """Return CTEs that end in duckboot_calendars, which lists all the data's periods for each group that lacks some.

    A total must count such a period as zero. The list comes once for each group's arm, on the row of its first period.
    A `by` column that follows from the date, such as the month, cuts the calendar into sections, so that a group in
    March is not said to lack April's days. Any other column leaves the calendar whole. `segmented` is True with
    `heterogeneity`, whose extra copies of the rows are skipped. `_moment` is a period's date in seconds.
    """
    group_keys, conditions = list(by), ["_moment IS NOT NULL"]
    if segmented:
        group_keys.append("_overall")
        conditions.append("NOT (duckboot_units._overall OR _rest)")
    periods = select(
        ["_group", *(f"duckboot_units.{column}" for column in by), *arms, "_moment"],
        "FROM duckboot_units",
        joined("duckboot_units", "duckboot_groups", group_keys),
        where(conditions),
    )
    follows = [f"count(DISTINCT (_moment, {column})) = count(DISTINCT _moment) AS {column}_follows" for column in by]
    section = ", ".join([*(f"CASE WHEN {column}_follows THEN {column} END" for column in by), *arms])
    sections = ["_group", *arms, "_moment", f"hash({section}) AS _section"]
    keys = ["_group", *arms, "_section"]
    firsts = select([*keys, "min(_moment) AS _moment", "count(*) AS _own"], "FROM duckboot_sections", grouped(keys))
    lists = "SELECT _section, list(DISTINCT _moment) AS _calendar FROM duckboot_sections GROUP BY _section"
    return [
        cte("duckboot_periods", periods, kept=True),
        cte("duckboot_follows", select(follows, "FROM duckboot_periods")),
        cte("duckboot_sections", select(sections, "FROM duckboot_periods, duckboot_follows"), kept=True),
        cte(
            "duckboot_calendars",
            select(
                ["_group", *arms, "_moment", "_calendar"],
                f"FROM ({firsts}) JOIN ({lists}) USING (_section)",
                f"WHERE len(_calendar) BETWEEN _own + 1 AND {_SPARSEST} * _own",
            ),
        ),
    ]
