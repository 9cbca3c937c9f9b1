"""From rows to buckets, and from buckets to the stored format."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from duckboot.cells.clauses import cte, grouped, joined, select, statement
from duckboot.cells.population import named, rows
from duckboot.cells.printing import over_rows
from duckboot.cells.sketches import definitions
from duckboot.cells.sketches.buckets import rank_of
from duckboot.cells.sketches.contents import COLUMNS, Contents
from duckboot.cells.sketches.hashing import BUCKET, BUCKETS, RANK, collations, hashed
from duckboot.cells.sketches.refusals import check_no_wait
from duckboot.cells.sketches.settings import OPTIONS
from duckboot.metrics.calls import EVENT
from duckboot.metrics.groups import group_names
from duckboot.metrics.layout import Layout
from duckboot.metrics.plan import SOURCE
from duckboot.request import limits
from duckboot.request.errors import UsageError, listing, suggestion, too_many_groups
from duckboot.request.options import declared
from duckboot.request.spec import Spec, build
from duckboot.sources import Source
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import failure

TELLING = 20  # rows, from which two parts with the same contents are taken for the same rows
NULL_UNITS = (
    "Some rows have a NULL unit, and a sketch cannot tell whose they are. Leave them out with [[where]], or give each "
    "an id of its own."
)
_ROW = 40  # bytes in a stored row, besides its sums and ranks


def requested(metrics: Any, options: Mapping[str, Any], with_points: bool = False) -> Spec:
    """A request for a sketch, checked without reading any data."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - OPTIONS:
        cure = f"It takes {listing(OPTIONS)}." if name in declared(Spec) else suggestion(name, OPTIONS)
        raise UsageError(f"sketch has no option {name!r}. {cure}")
    if "assignments" in given and "variant" not in given:
        raise UsageError("[[assignments]] needs [[variant]]: the column of theirs that holds each unit's arm.")
    if "event_time" in given and "exposed_at" not in given:
        raise UsageError(
            "A sketch takes [[event_time]] only beside [[exposed_at]], to leave out the events before exposure."
        )
    spec = build("compare" if "variant" in given else "ci", metrics, given)
    spec = spec.changed(with_points=with_points)
    if taken := [name for name in (*group_names(spec), spec.population.variant or "") if name.lower() in COLUMNS]:
        raise UsageError(f"A sketch has a column {taken[0]!r} of its own. Rename yours in a query.")
    check_no_wait(spec)
    contents_of(spec)
    return spec


def contents_of(spec: Spec) -> Contents:
    """Assignments only give the rows their arms here. Units without rows are counted when the sketch is read."""
    return Contents(spec.changed(assignments=None))


def keys_of(spec: Spec) -> list[str]:
    return named("by", spec.population.by) + ["_arm"] * bool(spec.population.variant)


def compiled(spec: Spec, source: Source, assignments: Source | None = None, room: int | None = None) -> str:
    return stored(spec, bucketed(spec, source, assignments), room)


def bucketed(spec: Spec, source: Source, assignments: Source | None, first_row: int = 0) -> list[str]:
    """CTEs that end in duckboot_buckets. `_print` sums a hash of each row, by which a repeated batch is known."""
    contents, keys, units = contents_of(spec), keys_of(spec), named("unit", spec.sampling.unit)
    columns = {name: column for column, name in contents.plan.layout.columns.items() if name in contents.summed}
    facts = [f"{column.sql} AS {name}" for name, column in columns.items() if column.kind == "arm_constant"]
    layout = Layout(dict(contents.plan.layout.inputs))
    identity = ", ".join(["_hash", *layout.inputs.values()]) if units else layout.input(SOURCE)
    kept = bool(facts) and (not source.rescan or assignments is not None)
    ctes = hashed_rows(spec, source, assignments, first_row, layout.inputs, kept=kept)
    if facts:
        ctes.append(cte("duckboot_facts", select(keys + facts, "FROM duckboot_used", grouped(keys))))
    own = [f"duckboot_hashed.{key}" for key in keys]
    items = [*own, f"{BUCKET} AS _key", f"sum(hash(hash({identity})) >> 32) AS _print"]
    items.append(f"any_value({collations(units) if units else 'NULL::VARCHAR[]'}) AS _collation")
    items += [f"{over_rows(column, name)} AS {name}" for name, column in columns.items()]
    for name in contents.ranked:
        least = f"coalesce(min(CASE WHEN {columns[name].sql} IS NOT NULL THEN {RANK} END), 1)"
        items.append(f"{least if units else 'NULL::DOUBLE'} AS {rank_of(name)}")
    join = joined("duckboot_hashed", "duckboot_facts", keys) if facts else ""
    return [*ctes, cte("duckboot_buckets", select(items, "FROM duckboot_hashed", join, grouped([*own, "_key"])), True)]


def hashed_rows(
    spec: Spec,
    source: Source,
    assignments: Source | None,
    first_row: int,
    inputs: dict[str, str],
    kept: bool = False,
    numbered: bool = False,
) -> list[str]:
    """CTEs that end in duckboot_hashed: the rows of duckboot_used, each with its unit's hash."""
    layout, units = Layout(dict(inputs)), named("unit", spec.sampling.unit)
    events = f"WHERE {layout.input(EVENT)}" if assignments else ""
    plan = replace(contents_of(spec).plan, layout=layout)
    return [
        *rows(spec.changed(sketched=bool(assignments)), plan, source, assignments, numbered or not units, kept),
        cte("duckboot_used", select(["*"], "FROM duckboot_rows", events), False),
        *unit_hashes("duckboot_used", units or [f"(_position + {first_row})"]),
    ]


def first_bucket(spec: Spec) -> str:
    """Over a stored row, the bucket that its units were hashed into, before `stored` turned it."""
    return "duckboot_bucket" if spec.sampling.unit else f"(duckboot_bucket - duckboot_part) & {BUCKETS - 1}"


def unit_hashes(table: str, ids: list[str]) -> list[str]:
    return hashed(table, ids, failure(NULL_UNITS))


def _header(contents: Contents) -> str:
    """SQL for the header, with the keys that only the connection knows, where they apply."""
    known = {"collation": "to_json(_collation)", "macros": definitions.lookup(contents.spec.metrics)}
    optional = [f"""', "{key}": ' || {sql}""" for key, sql in known.items() if sql]
    return f"concat({literal(contents.header().removesuffix('}'))}, {', '.join(optional)}, '}}')"


def _past(room: int, contents: Contents) -> str:
    """The case of a sketch that would take more than `room` bytes."""
    most = room // (_ROW + 8 * (len(contents.summed) + len(contents.ranked)))
    message = (
        f"A sketch of over {most:,} buckets would pass the limit of {room / 1e6:,.0f} MB. Sketch fewer days, groups or "
        "metrics at a time, write a table from boot_sketch in SQL, or raise DuckDB's memory_limit."
    )
    return f"WHEN sum(count(*)) OVER () > {most} THEN {failure(message)} "


def stored(spec: Spec, ctes: list[str], room: int | None = None) -> str:
    """The statement that gives duckboot_buckets the stored format. A part is one group's arm in one batch.

    `room` is the bytes that the sketch may take, if it is to be held in memory.
    """
    contents, keys = contents_of(spec), keys_of(spec)
    # Small parts of different batches are often alike by chance, so those carry their whole batch's print too.
    batch = f"CASE WHEN sum({contents.plan.rows}) < {TELLING} THEN sum(sum(_print)) OVER () END"
    text = f"to_json([{', '.join(f'({each})::VARCHAR' for each in [*keys, 'sum(_print)', batch])}])::VARCHAR"
    many = failure(too_many_groups())
    large = _past(room, contents) if room else ""
    few = f"QUALIFY CASE WHEN count(*) OVER () > {limits.GROUPS} THEN {many} {large}ELSE true END"
    about = [f"(md5_number_upper({text}) >> 11)::BIGINT AS _part", "count(*) AS _length", "min(_key) AS _first"]
    parts = cte("duckboot_parts", select([*keys, *about], "FROM duckboot_buckets", grouped(keys), few))
    values = [
        "_part",
        # Positions start again in each batch, so without a turn every batch's first rows would share their buckets.
        "_key" if spec.sampling.unit else f"(_key + _part) % {BUCKETS}",
        f"[{', '.join(contents.summed)}]",
        f"[{', '.join(map(rank_of, contents.ranked if spec.sampling.unit else []))}]",
        "CASE WHEN _key = _first THEN _length END",
        f"CASE WHEN _key = _first THEN {_header(contents)} END",
    ]
    names = [*group_names(spec), *filter(None, [spec.population.variant])]
    items = [f"duckboot_buckets.{key} AS {identifier(name)}" for key, name in zip(keys, names, strict=True)]
    items += [f"({sql})::{kind} AS {name}" for sql, (name, kind) in zip(values, COLUMNS.items(), strict=True)]
    order = f"ORDER BY {', '.join(str(i + 1) for i in range(len(keys) + 2))}"
    join = joined("duckboot_buckets", "duckboot_parts", keys)
    return statement([*ctes, parts], select(items, "FROM duckboot_buckets", join, order))
