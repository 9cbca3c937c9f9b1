"""Checks that the sketches which a request picks belong together, and finds where they keep each number.

SQL gathers a survey of their headers and of the parts that might be repeats, and `find_places` judges it. Python runs
the survey as a query of its own, and the SQL macros hand it to a UDF.
"""

import json
from dataclasses import KW_ONLY, fields, replace

import duckdb
import pyarrow as pa

from duckboot.cells.clauses import cte, grouped, joined, select, statement, text_of
from duckboot.cells.logs.binder import TIME
from duckboot.cells.population import named, rows
from duckboot.cells.sketches import macro_versions, repeats
from duckboot.cells.sketches.contents import (
    COLUMNS,
    DAMAGED,
    POINTS,
    Contents,
    Header,
    check_made_after_exposure,
    common_header,
    readable_contents,
)
from duckboot.cells.sketches.hashing import BUCKETS
from duckboot.metrics.layout import ColumnLayout
from duckboot.request.spec import Population, Spec
from duckboot.sources import Source
from duckboot.support.records import record
from duckboot.support.sql_text import failure, literal, recoverable, value_of

# The most parts, and about the most of their rows, that are searched for repeats.
_MOST_PARTS, _MOST_ROWS = 2_000, 100_000
# Conditions on a row of duckboot_parts that show a fault, each with its message.
_FAULTS = {
    "_part IS NULL": "The source holds rows that are not sketches. Leave [[sketched]] out, or sketch them first.",
    "copies > 1": f"The same rows {repeats.APPENDED_TWICE} For windows that overlap, give the window as [[by]].",
    "found IS DISTINCT FROM length": "Some rows of a sketch are missing or repeated. Filter sketches only on their "
    "[[by]] and [[variant]] columns.",
    "NOT in_range": DAMAGED,
}


@record
class CheckedSketches(Source):
    """A source of sketches that have been checked already, so that the statement needs no UDF."""

    _: KW_ONLY
    headers: tuple[str, ...]
    places: tuple[int, ...]


def check_sketches(spec: Spec, source: Source, connection: duckdb.DuckDBPyConnection) -> Source:
    """Check the sketches now, and return their source with the headers and the places of the request's numbers.

    A place is a number's position in a sketch's stored lists. The statement that reads the returned source need not
    check the sketches again, and so needs no UDF.
    """
    contents = readable_contents(spec)
    survey = _fetch_survey(contents, source, connection)
    source_fields = {field.name: getattr(source, field.name) for field in fields(Source)}
    return CheckedSketches(
        **source_fields, headers=tuple(survey["headers"].as_py() or ()), places=tuple(find_places(contents, survey))
    )


def check_together(source: Source, connection: duckdb.DuckDBPyConnection) -> None:
    """Raise an error if no request could read these sketches as one, as when their headers differ or rows repeat."""
    survey = _fetch_survey(Contents(Spec("ci", ("count(*)",)).changed(sketched=True)), source, connection)
    if headers := survey["headers"].as_py():
        _check_repeats(common_header(headers)[0], survey)


def find_places(contents: Contents, survey: pa.StructScalar) -> list[int]:
    """Return the position of each of the request's numbers in the sketches' stored lists; [] if there are none.

    `survey` is the struct that SQL gathered about the sketches: their headers, the connection's macros, and some
    buckets that may be repeats. Raise an error if the headers or macros differ, or if the same rows were sketched
    twice.
    """
    if not (headers := survey["headers"].as_py()):
        return []
    header, macros = common_header(headers)
    column_places = contents.places(header)
    if contents.spec.population.exposed_at:
        check_made_after_exposure(headers)
    macro_versions.check_unchanged(contents.spec.metrics, macros, survey["macros"].as_py())
    _check_repeats(header, survey)
    return column_places


def checked_row_ctes(contents: Contents, source: Source) -> list[str]:
    """Return CTEs that end in duckboot_placed: the chosen rows of the sketches, once they have been checked.

    Each row has the list `_places`, which says where its lists keep the request's numbers. Sketches that were checked
    before are only tested for a new header. For any others, the statement gathers what must be checked and hands it to
    a UDF.
    """
    spec, ctes = contents.spec, _part_ctes(contents, source)
    if isinstance(source, CheckedSketches):
        known = f"_header IS NULL OR list_contains([{', '.join(map(literal, source.headers))}], _header)"
        changed = failure("The sketches changed after they were checked. Ask again.")
        items = ["*", f"{list(source.places)}::INTEGER[] AS _places"]
        body = select(items, "FROM duckboot_rows", f"WHERE CASE WHEN {known} THEN true ELSE {changed} END")
        return [*ctes, cte("duckboot_placed", body, kept=False)]
    options = {name: spec.option(name) for name in ("unit", "weight", "variant", "exposed_at")}
    has_assignments = None if spec.population.assignments is None else True  # None leaves the option unset
    request = {"metrics": spec.metrics, "assignments": has_assignments, **options}
    udf_places = value_of(f"duckboot_sketch_places({literal(json.dumps(request))}, (FROM duckboot_survey))")
    return [
        *ctes,
        *_survey_ctes(spec),
        cte("duckboot_places", f"SELECT {_unless_faulty(udf_places)} AS _places\nFROM duckboot_parts", kept=True),
        cte("duckboot_placed", "FROM duckboot_rows, duckboot_places", kept=False),
    ]


def _fetch_survey(contents: Contents, source: Source, connection: duckdb.DuckDBPyConnection) -> pa.StructScalar:
    """Run the query for all that is needed to check the sketches, and return its one struct.

    `_survey_ctes` says what the struct holds. The query fails if a sketch is incomplete, damaged or present twice.
    """
    ctes = [*_part_ctes(contents, source), *_survey_ctes(contents.spec)]
    query = statement(ctes, f"SELECT {_unless_faulty('(FROM duckboot_survey)')} FROM duckboot_parts")
    return connection.sql(recoverable(query)).to_arrow_table()[0][0]


def _check_repeats(header: Header, survey: pa.StructScalar) -> None:
    if survey["buckets"].is_valid:
        repeats.check_no_repeats(header, survey["parts"].as_py(), survey["buckets"].values)


def _chosen_table(population: Population) -> str:
    """Return the CTE that has each chosen row once, before any is copied for other segments."""
    return "duckboot_all" if population.heterogeneity else "duckboot_rows"


def _separate_columns(population: Population) -> list[str]:
    """Return the columns whose values the request reads apart: its arm and, without `heterogeneity`, its groups.

    Repeats are sought only within one value of these, since a join may rightly put the same sketch under several.
    """
    columns = [] if population.heterogeneity else named("by", population.by)
    return [*columns, "_arm"] if population.variant else columns


def _part_ctes(contents: Contents, source: Source) -> list[str]:
    """Return CTEs that pick the sketches' rows, and end in duckboot_parts, with a row for each part in each group.

    A part is the sketch of one group's arm in one batch. Its row here counts its stored rows and headers, which shows
    whether it is incomplete or was appended twice.
    """
    spec = contents.spec
    # Rows that are no sketch then bind, and get a better error than that of a missing column.
    blank = ", ".join(f"NULL{'' if kind.endswith('[]') else f'::{kind}'} AS {name}" for name, kind in COLUMNS.items())
    padded = Source(f"(FROM {source.sql} UNION ALL BY NAME (SELECT {blank} LIMIT 0))")
    inputs = {_read_column(name): name.removeprefix("duckboot") for name in COLUMNS}
    points = {f"{POINTS}{number}": name for number, name in enumerate(contents.lists)}
    bulky = ", ".join(["duckboot_sums", "duckboot_ranks", "duckboot_header", *points])
    inputs |= points | {f"struct_pack(*COLUMNS(* EXCLUDE ({bulky})))": "_columns"}
    inputs |= {TIME: "_time"} if spec.population.event_time else {}
    rows_only = spec.changed(unit=(), sketched=False, sequential=None, exposed_at=None)
    ctes = rows(
        rows_only,
        replace(contents.plan, layout=ColumnLayout(inputs)),
        padded,
        None,
        numbered=False,
        kept=not source.rescan,
    )
    keys = [*_separate_columns(spec.population), "_part"]
    summaries = [
        "count(*) AS found",
        "count(_header) AS copies",
        "max(_length) AS length",
        "any_value(_header) AS header",
        "any_value(_columns) FILTER (WHERE _header IS NOT NULL) AS columns",
        f"count(_bucket) = count(*) AND min(_bucket) >= 0 AND max(_bucket) < {BUCKETS} AS in_range",
    ]
    return [
        *ctes,
        cte(
            "duckboot_parts",
            select([*keys, *summaries], f"FROM {_chosen_table(spec.population)}", grouped(keys)),
            kept=True,
        ),
    ]


def _read_column(name: str) -> str:
    """Return SQL that reads a sketch's column. A warehouse's client may have written a list as text, in braces."""
    if not COLUMNS[name].endswith("[]"):
        return name
    parsed = f"TRY_CAST(translate({name}::VARCHAR, '{{}}', '[]') AS DOUBLE[])"
    return f"CASE WHEN typeof({name}) = 'VARCHAR' THEN {parsed} ELSE TRY_CAST({name} AS DOUBLE[]) END"


def _unless_faulty(value: str) -> str:
    """Return an aggregate over duckboot_parts that gives `value`, or stops the statement if a part has a fault."""
    cases = "".join(f"\n    WHEN bool_or({fault}) THEN {failure(message)}" for fault, message in _FAULTS.items())
    return f"CASE{cases}\n    ELSE {value}\nEND"


def _survey_ctes(spec: Spec) -> list[str]:
    """Return CTEs that end in duckboot_survey: one struct with all that is needed to check the sketches.

    It has their headers, the connection's macros, and some buckets of the parts that might hold the same rows as
    another. A part is the sketch of one group's arm in one batch, and it is suspect if another has the same `by` and
    `variant` values.
    """
    apart, table = _separate_columns(spec.population), _chosen_table(spec.population)
    key_names = "TRY(list_append(header ->> '$.by[*]', header ->> 'variant'))"
    entries = "map_entries(to_json(columns)::MAP(VARCHAR, VARCHAR))"
    keys = f"list_sort([[lower(e.key), e.value] FOR e IN {entries} IF list_contains(own, lower(e.key))]) AS keys"
    reading = f"coalesce({text_of(apart)}, '')" if apart else "''"
    keyed = select(
        [*apart, "_part", "length", keys, f"{reading} AS reading"],
        "FROM duckboot_parts",
        f"JOIN (SELECT header, {key_names} AS own FROM (SELECT DISTINCT header FROM duckboot_parts)) USING (header)",
    )
    repeated = select(
        ["*", "count(*) OVER alike AS batches", "max(length) OVER alike AS longest"],
        "FROM duckboot_keyed",
        "WINDOW alike AS (PARTITION BY keys, reading)",
        # A part that stands under several keys was given them by a query, so they say nothing of its rows.
        "QUALIFY batches > 1 AND count(DISTINCT keys) OVER (PARTITION BY _part) = 1",
        f"ORDER BY batches ASC, longest DESC, keys, reading, _part LIMIT {_MOST_PARTS}",
    )
    # Only the first buckets of each part are compared, so that about _MOST_ROWS are fetched in all.
    reach = f"{BUCKETS * _MOST_ROWS} / count(*) OVER () / longest AS reach"
    suspects = select(
        ["*", "row_number() OVER (ORDER BY keys, reading, _part) AS number", reach], "FROM duckboot_repeated"
    )
    offset = f"CASE WHEN len(_ranks) = 0 THEN duckboot_suspects._part % {BUCKETS} ELSE 0 END"
    bucket = f"(_bucket - {offset} + {BUCKETS}) % {BUCKETS}"
    buckets = select(
        [f"list(struct_pack(number, bucket := {bucket}, sums := _sums, ranks := _ranks))"],
        f"FROM {table}",
        joined(table, "duckboot_suspects", [*apart, "_part"]),
        f"WHERE {bucket} < reach",
    )
    survey_fields = [
        "headers := (SELECT list(DISTINCT header) FROM duckboot_parts)",
        f"macros := {macro_versions.definitions_sql(spec.metrics) or 'NULL'}::VARCHAR",
        "parts := (SELECT list(struct_pack(number, keys, reading) ORDER BY number) FROM duckboot_suspects)",
        f"buckets := (\n{buckets}\n)",
    ]
    return [
        cte("duckboot_keyed", keyed),
        cte("duckboot_repeated", repeated),
        cte("duckboot_suspects", suspects, kept=True),
        cte("duckboot_survey", "SELECT struct_pack(\n    " + ",\n    ".join(survey_fields) + "\n)"),
    ]
