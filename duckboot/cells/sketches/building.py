"""Makes a sketch: SQL from rows to buckets, and from buckets to the stored format."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from duckboot.cells.clauses import cte, grouped, joined, select, statement
from duckboot.cells.population import named, rows
from duckboot.cells.printing import over_rows
from duckboot.cells.sketches import macro_versions
from duckboot.cells.sketches.contents import COLUMNS, Contents, check_no_wait, key_names, rank_of
from duckboot.cells.sketches.hashing import BUCKET, BUCKETS, RANK, collations_sql, hash_ctes
from duckboot.metrics.arguments import EVENT
from duckboot.metrics.layout import ColumnLayout
from duckboot.metrics.plan import SOURCE
from duckboot.request import limits
from duckboot.request.errors import UsageError, quote_names, suggestion, too_many_groups
from duckboot.request.options import options_declared_by
from duckboot.request.spec import SKETCH_OPTIONS, Population, Spec, build_spec
from duckboot.sources import Source
from duckboot.support.sql_text import failure, identifier, literal, unless

FEWEST_TELLING_ROWS = 20  # rows, from which two parts with the same contents are taken for the same rows
NULL_UNITS = (
    "Some rows have a NULL unit, and a sketch cannot tell whose they are. Leave them out with [[where]], or give each "
    "an id of its own."
)
_ROW_OVERHEAD = 40  # bytes in a stored row, besides its sums and ranks


def sketch_request(metrics: Any, options: Mapping[str, Any], with_points: bool = False) -> Spec:
    """Return the request for a sketch of these metrics. Raise an error, before any data is read, if it is invalid.

    `with_points` allows quantiles, whose values a cluster gathers beside the sketch for one request.
    """
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - SKETCH_OPTIONS:
        is_known = name in options_declared_by(Spec)
        cure = f"It takes {quote_names(SKETCH_OPTIONS)}." if is_known else suggestion(name, SKETCH_OPTIONS)
        raise UsageError(f"sketch has no option {name!r}. {cure}")
    if "assignments" in given and "variant" not in given:
        raise UsageError("[[assignments]] needs [[variant]]: the column of theirs that holds each unit's arm.")
    if "event_time" in given and "exposed_at" not in given:
        raise UsageError(
            "A sketch takes [[event_time]] only beside [[exposed_at]], to leave out the events before exposure."
        )
    spec = build_spec("compare" if "variant" in given else "ci", metrics, given)
    spec = spec.changed(with_points=with_points)
    if taken := [name for name in key_names(spec) if name.lower() in COLUMNS]:
        raise UsageError(f"A sketch has a column {taken[0]!r} of its own. Rename yours in a query.")
    check_no_wait(spec)
    contents_of(spec)  # which refuses the metrics that cannot be merged
    return spec


def contents_of(spec: Spec) -> Contents:
    """Return what a new sketch holds. Assignments only give its rows their arms; units are counted on reading."""
    return Contents(spec.changed(assignments=None))


def keys_of(population: Population) -> list[str]:
    """Return the generated columns that tell a sketch's parts apart: its groups and its arm."""
    keys = named("by", population.by)
    return [*keys, "_arm"] if population.variant else keys


def sketch_statement(spec: Spec, source: Source, assignments: Source | None, room: int | None = None) -> str:
    """Return the statement that sketches the source. `room` is the most bytes that its result may take."""
    return stored_format(spec, bucket_ctes(spec, source, assignments), room)


def bucket_ctes(spec: Spec, source: Source, assignments: Source | None, first_row: int = 0) -> list[str]:
    """Return CTEs that end in duckboot_buckets, with the sums and least ranks of each bucket in each group's arm.

    `_print` adds up a hash of each row: a fingerprint, by which a repeated batch is recognised. `first_row` is the
    position of the source's first row, if the source is one of several files. A bucket's least rank is the smallest
    hash among its units, from which the number of units is later estimated.
    """
    contents, keys, units = contents_of(spec), keys_of(spec.population), named("unit", spec.sampling.unit)
    columns = {name: column for column, name in contents.plan.layout.columns.items() if name in contents.summed}
    centres = [f"{column.sql} AS {name}" for name, column in columns.items() if column.kind == "arm_constant"]
    layout = ColumnLayout(dict(contents.plan.layout.inputs))
    identity = ", ".join(["_hash", *layout.inputs.values()]) if units else layout.input(SOURCE)
    kept = bool(centres) and (not source.rescan or assignments is not None)
    ctes = hashed_row_ctes(spec, source, assignments, first_row, layout.inputs, kept=kept)
    if centres:
        ctes.append(cte("duckboot_part_centres", select(keys + centres, "FROM duckboot_used", grouped(keys))))
    qualified_keys = [f"duckboot_hashed.{key}" for key in keys]
    items = [*qualified_keys, f"{BUCKET} AS _key", f"sum(hash(hash({identity})) >> 32) AS _print"]
    items.append(f"any_value({collations_sql(units) if units else 'NULL::VARCHAR[]'}) AS _collation")
    items += [f"{over_rows(column, name)} AS {name}" for name, column in columns.items()]
    for name in contents.ranked:
        least = f"coalesce(min(CASE WHEN {columns[name].sql} IS NOT NULL THEN {RANK} END), 1)"
        items.append(f"{least if units else 'NULL::DOUBLE'} AS {rank_of(name)}")
    join = joined("duckboot_hashed", "duckboot_part_centres", keys) if centres else ""
    return [
        *ctes,
        cte(
            "duckboot_buckets",
            select(items, "FROM duckboot_hashed", join, grouped([*qualified_keys, "_key"])),
            kept=True,
        ),
    ]


def hashed_row_ctes(
    spec: Spec,
    source: Source,
    assignments: Source | None,
    first_row: int,
    inputs: dict[str, str],
    kept: bool = False,
    numbered: bool = False,
) -> list[str]:
    """Return CTEs that end in duckboot_hashed: the rows to sketch, each with its `inputs` and its unit's `_hash`.

    Without a unit, the row's position is hashed, counting from `first_row`. With `kept` the rows are stored for a
    second reading, and with `numbered` they have a `_position` even if there is a unit.
    """
    layout, units = ColumnLayout(dict(inputs)), named("unit", spec.sampling.unit)
    events = f"WHERE {layout.input(EVENT)}" if assignments else ""
    plan = replace(contents_of(spec).plan, layout=layout)
    return [
        *rows(spec.changed(sketched=bool(assignments)), plan, source, assignments, numbered or not units, kept),
        cte("duckboot_used", select(["*"], "FROM duckboot_rows", events), kept=False),
        *unit_hashes("duckboot_used", units or [f"(_position + {first_row})"]),
    ]


def original_bucket(spec: Spec) -> str:
    """Return SQL over a stored row for the bucket that it was hashed into, before the part's id was added."""
    return "duckboot_bucket" if spec.sampling.unit else f"(duckboot_bucket - duckboot_part) & {BUCKETS - 1}"


def unit_hashes(table: str, ids: list[str]) -> list[str]:
    """Return CTEs that end in duckboot_hashed: the table with each id's `_hash`. A NULL id stops the statement."""
    return hash_ctes(table, ids, failure(NULL_UNITS))


def _header_sql(contents: Contents) -> str:
    """Return SQL for the header, with the collations and macros that only the connection knows, where they apply."""
    known = {"collation": "to_json(_collation)", "macros": macro_versions.definitions_sql(contents.spec.metrics)}
    optional = [f"""', "{key}": ' || {sql}""" for key, sql in known.items() if sql]
    return f"concat({literal(contents.header().removesuffix('}'))}, {', '.join(optional)}, '}}')"


def _size_limits(contents: Contents, room: int | None) -> str:
    """Return a clause that stops the query of the parts if they are too many, or would take more than `room` bytes.

    A stored row takes `_ROW_OVERHEAD` bytes, and 8 for each of its numbers.
    """
    faults = {f"count(*) OVER () > {limits.GROUPS}": failure(too_many_groups())}
    if room:
        most = room // (_ROW_OVERHEAD + 8 * (len(contents.summed) + len(contents.ranked)))
        faults[f"sum(count(*)) OVER () > {most}"] = failure(
            f"A sketch of over {most:,} buckets would pass the limit of {room / 1e6:,.0f} MB. Sketch fewer days, "
            "groups or metrics at a time, write a table from boot_sketch in SQL, or raise DuckDB's memory_limit."
        )
    return f"QUALIFY {unless(faults)}"


def stored_format(spec: Spec, ctes: list[str], room: int | None = None) -> str:
    """Return the statement that gives the stored format to duckboot_buckets, in which the `ctes` end.

    A part is one group's arm in one batch. Its id is a fingerprint of its rows, and its first bucket carries the header
    and the number of buckets. `room` is the bytes that the sketch may take, if it is to be held in memory.
    """
    contents, keys = contents_of(spec), keys_of(spec.population)
    # Small parts of different batches are often alike by chance, so those carry their whole batch's print too.
    batch_print = f"CASE WHEN sum({contents.plan.rows}) < {FEWEST_TELLING_ROWS} THEN sum(sum(_print)) OVER () END"
    identity = f"to_json([{', '.join(f'({each})::VARCHAR' for each in [*keys, 'sum(_print)', batch_print])}])::VARCHAR"
    within_limits = _size_limits(contents, room)
    part_columns = [
        f"(md5_number_upper({identity}) >> 11)::BIGINT AS _part",
        "count(*) AS _length",
        "min(_key) AS _first",
    ]
    parts = cte("duckboot_parts", select([*keys, *part_columns], "FROM duckboot_buckets", grouped(keys), within_limits))
    values = [
        "_part",
        # Positions start again in each batch, so every batch's first rows would share buckets but for the part's id.
        "_key" if spec.sampling.unit else f"(_key + _part) % {BUCKETS}",
        f"[{', '.join(contents.summed)}]",
        f"[{', '.join(map(rank_of, contents.ranked if spec.sampling.unit else []))}]",
        "CASE WHEN _key = _first THEN _length END",
        f"CASE WHEN _key = _first THEN {_header_sql(contents)} END",
    ]
    names = key_names(spec)
    items = [f"duckboot_buckets.{key} AS {identifier(name)}" for key, name in zip(keys, names, strict=True)]
    items += [f"({sql})::{kind} AS {name}" for sql, (name, kind) in zip(values, COLUMNS.items(), strict=True)]
    order = f"ORDER BY {', '.join(str(i + 1) for i in range(len(keys) + 2))}"
    join = joined("duckboot_buckets", "duckboot_parts", keys)
    return statement([*ctes, parts], select(items, "FROM duckboot_buckets", join, order))
