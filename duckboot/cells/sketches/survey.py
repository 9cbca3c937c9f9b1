"""Looks over the sketches that a request picks: whether they belong together, and where each keeps its numbers.

SQL gathers a survey, and `places` judges it. Python runs that as a query of its own, and the macros call a UDF.
"""

import json
from dataclasses import dataclass, fields, replace

import duckdb
import pyarrow as pa

from duckboot.cells.clauses import cte, grouped, joined, select, statement, text_of
from duckboot.cells.logs.clock import TIME
from duckboot.cells.population import named, rows
from duckboot.cells.sketches import definitions, repeats
from duckboot.cells.sketches.contents import COLUMNS, POINTS, Contents
from duckboot.cells.sketches.hashing import BUCKETS
from duckboot.cells.sketches.header import DAMAGED, Header, agreed
from duckboot.cells.sketches.refusals import checked
from duckboot.metrics.layout import Layout
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.quoting import literal
from duckboot.support.stopping import failure, recoverable, value_of

# The most parts, and about the most of their rows, that are searched for repeats.
_PARTS, _ROWS = 2_000, 100_000
_FAULTS = {
    "_part IS NULL": "The source holds rows that are not sketches. Leave [[sketched]] out, or sketch them first.",
    "copies > 1": f"The same rows {repeats.TWICE} For windows that overlap, give the window as [[by]].",
    "found IS DISTINCT FROM length": "Some rows of a sketch are missing or repeated. Filter sketches only on their "
    "[[by]] and [[variant]] columns.",
    "NOT in_range": DAMAGED,
}


@dataclass(frozen=True, kw_only=True)
class Surveyed(Source):
    """Sketches that have been judged already, so that the statement needs no UDF."""

    headers: tuple[str, ...]
    places: tuple[int, ...]


def surveyed(spec: Spec, source: Source, connection: duckdb.DuckDBPyConnection) -> Source:
    contents = checked(spec)
    survey = _taken(contents, source, connection)
    own = {each.name: getattr(source, each.name) for each in fields(Source)}
    return Surveyed(**own, headers=tuple(survey["headers"].as_py() or ()), places=tuple(places(contents, survey)))


def check_together(source: Source, connection: duckdb.DuckDBPyConnection) -> None:
    """Refuses sketches that no request could read as one."""
    survey = _taken(Contents(Spec("ci", ("count(*)",)).changed(sketched=True)), source, connection)
    if headers := survey["headers"].as_py():
        _check_repeats(agreed(headers)[0], survey)


def places(contents: Contents, survey: pa.StructScalar) -> list[int]:
    if not (headers := survey["headers"].as_py()):
        return []
    header, macros = agreed(headers)
    found = contents.places(header)
    definitions.check(contents.spec.metrics, macros, survey["macros"].as_py())
    _check_repeats(header, survey)
    return found


def placed(contents: Contents, source: Source) -> list[str]:
    """CTEs that end in duckboot_placed: the chosen rows, once checked, each with the list `_places`."""
    spec, ctes = contents.spec, _parts(contents, source)
    if isinstance(source, Surveyed):
        known = f"_header IS NULL OR list_contains([{', '.join(map(literal, source.headers))}], _header)"
        changed = failure("The sketches changed after they were checked. Ask again.")
        items = ["*", f"{list(source.places)}::INTEGER[] AS _places"]
        body = select(items, "FROM duckboot_rows", f"WHERE CASE WHEN {known} THEN true ELSE {changed} END")
        return [*ctes, cte("duckboot_placed", body, False)]
    shaping = {name: spec.option(name) for name in ("unit", "weight", "variant")}
    request = {"metrics": spec.metrics, "assignments": spec.population.assignments is not None or None, **shaping}
    found = value_of(f"duckboot_sketch_places({literal(json.dumps(request))}, (FROM duckboot_survey))")
    return [
        *ctes,
        *_survey(spec),
        cte("duckboot_places", f"SELECT {_if_whole(found)} AS _places\nFROM duckboot_parts", True),
        cte("duckboot_placed", "FROM duckboot_rows, duckboot_places", False),
    ]


def _taken(contents: Contents, source: Source, connection: duckdb.DuckDBPyConnection) -> pa.StructScalar:
    ctes = [*_parts(contents, source), *_survey(contents.spec)]
    query = statement(ctes, f"SELECT {_if_whole('(FROM duckboot_survey)')} FROM duckboot_parts")
    return connection.sql(recoverable(query)).to_arrow_table()[0][0]


def _check_repeats(header: Header, survey: pa.StructScalar) -> None:
    if survey["buckets"].is_valid:
        repeats.check(header, survey["parts"].as_py(), survey["buckets"].values)


def _table(spec: Spec) -> str:
    return "duckboot_all" if spec.population.heterogeneity else "duckboot_rows"


def _apart(spec: Spec) -> list[str]:
    """The columns whose values are never added together. A join may put one part under several, as windows do."""
    return ([] if spec.population.heterogeneity else named("by", spec.population.by)) + ["_arm"] * bool(
        spec.population.variant
    )


def _parts(contents: Contents, source: Source) -> list[str]:
    """CTEs that give the chosen rows, and end in duckboot_parts, with a row for each part in each group."""
    spec = contents.spec
    # Rows that are no sketch then bind, and get a better error than that of a missing column.
    blank = ", ".join(f"NULL{'' if kind.endswith('[]') else f'::{kind}'} AS {name}" for name, kind in COLUMNS.items())
    padded = Source(f"(FROM {source.sql} UNION ALL BY NAME (SELECT {blank} LIMIT 0))")
    inputs = {_as_stored(name): name.removeprefix("duckboot") for name in COLUMNS}
    points = {f"{POINTS}{number}": name for number, name in enumerate(contents.lists)}
    bulky = ", ".join(["duckboot_sums", "duckboot_ranks", "duckboot_header", *points])
    inputs |= points | {f"struct_pack(*COLUMNS(* EXCLUDE ({bulky})))": "_columns"}
    inputs |= {TIME: "_time"} if spec.population.event_time else {}
    bare = spec.changed(unit=(), sketched=False, sequential=None)
    ctes = rows(bare, replace(contents.plan, layout=Layout(inputs)), padded, None, False, not source.rescan)
    keys = [*_apart(spec), "_part"]
    about = [
        "count(*) AS found",
        "count(_header) AS copies",
        "max(_length) AS length",
        "any_value(_header) AS header",
        "any_value(_columns) FILTER (WHERE _header IS NOT NULL) AS columns",
        f"count(_bucket) = count(*) AND min(_bucket) >= 0 AND max(_bucket) < {BUCKETS} AS in_range",
    ]
    return [*ctes, cte("duckboot_parts", select([*keys, *about], f"FROM {_table(spec)}", grouped(keys)), True)]


def _as_stored(name: str) -> str:
    """A warehouse's client may have written a list as text, which Postgres puts in braces."""
    if not COLUMNS[name].endswith("[]"):
        return name
    parsed = f"TRY_CAST(translate({name}::VARCHAR, '{{}}', '[]') AS DOUBLE[])"
    return f"CASE WHEN typeof({name}) = 'VARCHAR' THEN {parsed} ELSE TRY_CAST({name} AS DOUBLE[]) END"


def _if_whole(value: str) -> str:
    cases = "".join(f"\n    WHEN bool_or({fault}) THEN {failure(message)}" for fault, message in _FAULTS.items())
    return f"CASE{cases}\n    ELSE {value}\nEND"


def _survey(spec: Spec) -> list[str]:
    """CTEs that end in duckboot_survey: the headers, the macros, and the parts that share their keys with others."""
    apart, table = _apart(spec), _table(spec)
    own = "TRY(list_append(header ->> '$.by[*]', header ->> 'variant'))"
    entries = "map_entries(to_json(columns)::MAP(VARCHAR, VARCHAR))"
    keys = f"list_sort([[lower(e.key), e.value] FOR e IN {entries} IF list_contains(own, lower(e.key))]) AS keys"
    reading = f"coalesce({text_of(apart)}, '')" if apart else "''"
    keyed = select(
        [*apart, "_part", "length", keys, f"{reading} AS reading"],
        "FROM duckboot_parts",
        f"JOIN (SELECT header, {own} AS own FROM (SELECT DISTINCT header FROM duckboot_parts)) USING (header)",
    )
    repeated = select(
        ["*", "count(*) OVER alike AS batches", "max(length) OVER alike AS longest"],
        "FROM duckboot_keyed",
        "WINDOW alike AS (PARTITION BY keys, reading)",
        # A part that stands under several keys was given them by a query, so they say nothing of its rows.
        "QUALIFY batches > 1 AND count(DISTINCT keys) OVER (PARTITION BY _part) = 1",
        f"ORDER BY batches ASC, longest DESC, keys, reading, _part LIMIT {_PARTS}",
    )
    reach = f"{BUCKETS * _ROWS} / count(*) OVER () / longest AS reach"
    suspects = select(
        ["*", "row_number() OVER (ORDER BY keys, reading, _part) AS number", reach], "FROM duckboot_repeated"
    )
    turn = f"CASE WHEN len(_ranks) = 0 THEN duckboot_suspects._part % {BUCKETS} ELSE 0 END"
    bucket = f"(_bucket - {turn} + {BUCKETS}) % {BUCKETS}"
    buckets = select(
        [f"list(struct_pack(number, bucket := {bucket}, sums := _sums, ranks := _ranks))"],
        f"FROM {table}",
        joined(table, "duckboot_suspects", [*apart, "_part"]),
        f"WHERE {bucket} < reach",
    )
    found = [
        "headers := (SELECT list(DISTINCT header) FROM duckboot_parts)",
        f"macros := {definitions.lookup(spec.metrics) or 'NULL'}::VARCHAR",
        "parts := (SELECT list(struct_pack(number, keys, reading) ORDER BY number) FROM duckboot_suspects)",
        f"buckets := (\n{buckets}\n)",
    ]
    return [
        cte("duckboot_keyed", keyed),
        cte("duckboot_repeated", repeated),
        cte("duckboot_suspects", suspects, True),
        cte("duckboot_survey", "SELECT struct_pack(\n    " + ",\n    ".join(found) + "\n)"),
    ]
