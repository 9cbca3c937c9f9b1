"""SQL that counts what became of every unit and row of the logs. `engine/account.py` puts it into words."""

from duckboot.cells.logs import looks
from duckboot.cells.logs.clock import UNTIL, day_of
from duckboot.cells.logs.exposures import CROSSED, EXPOSED, MEETS, is_complete
from duckboot.metrics.windows import windows
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.sql_text import identifier, literal


def account(spec: Spec, events: Source, assignments: Source | None) -> str:
    """A JSON object, or NULL where there is nothing to account for."""
    counts: dict[str, str] = {}
    if spec.population.event_time or spec.population.exposed_at:
        counts |= {name: f"(SELECT _{name} FROM duckboot_clock)" for name in ("until", "untimed", "misdated", "by_day")}
    if spec.population.sequential:
        counts["start"] = looks.START
    if assignments:
        counts |= _of_log(spec, events) if spec.population.exposed_at else _of_list(spec, events, assignments)
    if not counts:
        return "NULL"
    return f"json_object({', '.join(f'{literal(name)}, {sql}' for name, sql in counts.items())})::VARCHAR"


def _of_list(spec: Spec, events: Source, assignments: Source) -> dict[str, str]:
    units = ", ".join(map(identifier, spec.sampling.unit))
    listed = f"(SELECT DISTINCT {units}, true AS duckboot_listed FROM {assignments.sql})"
    both = f"FROM {events.sql} AS e LEFT JOIN {listed} AS a USING ({units})"
    return {"events": f"(SELECT [count(*), count(duckboot_listed)] {both})"}


def _of_log(spec: Spec, events: Source) -> dict[str, str]:
    """Most of a raw log's events are other people's, so it is enough to find one that is not."""
    units = ", ".join(map(identifier, spec.sampling.unit))
    complete = f"FROM duckboot_exposures WHERE {is_complete(spec)} AND {MEETS}"
    again = f"SEMI JOIN (SELECT {units} {complete} AND duckboot_seen < {UNTIL}) USING ({units})"
    later = f"FROM (SELECT DISTINCT {units} {complete} AND duckboot_seen >= {UNTIL}) ANTI JOIN duckboot_first"
    return {
        "tallies": _tallies(spec),
        "later": f"(SELECT count(*) {later} USING ({units}))",
        "passed_over": f"(SELECT count(*) FROM (FROM duckboot_first WHERE NOT {MEETS}) {again})",
        "incomplete": f"(SELECT count(*) FROM duckboot_exposures WHERE NOT ({is_complete(spec)}))",
        "matched": (
            f"EXISTS (FROM {events.sql} AS e JOIN duckboot_assigned AS a USING ({units})) "
            f"OR NOT EXISTS (FROM {events.sql})"
        ),
        "one_zone": "(SELECT bool_or(duckboot_zoned) FROM duckboot_exposures) <> (SELECT _zoned FROM duckboot_clock)",
    }


def _tallies(spec: Spec) -> str:
    """At each look, the units exposed, those that have crossed over, and those that wait for each window."""
    moments = f"SELECT {looks.until(looks.every_look('1')) if spec.population.sequential else UNTIL} AS _until"
    # Looks are at midnight, so the days of these moments tell all that they need.
    moment = day_of if spec.population.sequential else str
    times = {"_exposed": EXPOSED, "_crossed": CROSSED}
    times |= {f"_closing{i}": f"({EXPOSED} + {each.closes} - 1)" for i, each in enumerate(windows(spec))}
    items = [f"{moment(sql)} AS {name}" for name, sql in times.items()]
    counted = "count(*) AS _units FROM duckboot_assigned GROUP BY ALL"
    units = (
        f"SELECT {', '.join(items)}, {counted if spec.population.sequential else '1 AS _units FROM duckboot_assigned'}"
    )
    crossed = "coalesce(_crossed < _until, false)"
    exposed, gone, *waiting = (
        f"coalesce(sum(CASE WHEN _exposed < _until AND {test} THEN _units END), 0)::BIGINT"
        for test in ["true", crossed, *(f"NOT {crossed} AND {name} >= _until" for name in list(times)[2:])]
    )
    tally = f"json_array(_until, {exposed}, {gone}, [{', '.join(waiting)}]) AS _tally"
    each = f"SELECT _until, {tally} FROM ({moments}) LEFT JOIN ({units}) ON true GROUP BY _until"
    return f"(SELECT list(_tally ORDER BY _until ASC) FROM ({each}))"
