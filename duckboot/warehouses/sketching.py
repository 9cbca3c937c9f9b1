"""A query, for any client to run, whose result is a sketch. docs/sketch-format.md says what it must hold.

There is no connection, so no column's type is known.
"""

import re
from dataclasses import replace
from typing import Any

from duckboot.cells.clauses import select
from duckboot.cells.printing import over_rows, over_units
from duckboot.cells.sketches.building import FEWEST_TELLING_ROWS, NULL_UNITS, contents_of
from duckboot.cells.sketches.contents import COLUMNS, Contents
from duckboot.cells.sketches.hashing import BUCKETS, RANKS, ROUNDS, SEED
from duckboot.metrics.groups import group_names
from duckboot.metrics.plan import SOURCE
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import Spec
from duckboot.support.messages import spell_marks
from duckboot.warehouses.dialects import LARGEST, Dialect, find_dialect
from duckboot.warehouses.printing import WarehousePrinter
from duckboot.warehouses.reduction import LOG_OPTIONS, check_options, population_of, warehouse_plan
from duckboot.warehouses.translation import Translator
from duckboot.warehouses.values import (
    CURE,
    Relation,
    Value,
    by_values,
    double,
    hash_values,
    integer,
    number,
    text_of,
    with_steps,
)

_CLOCK = re.compile(r"\b(current_date|current_timestamp|(now|today)\s*\(\s*\))", re.I)


def sketch_query(spec: Spec, source: Any, reading: FileOptions, name: str) -> str:
    """Return a query, in the named dialect, whose result is a sketch of the source for this request."""
    dialect = find_dialect(name)
    check_options(spec.given(), reading)
    if spec.population.assignments is not None:
        raise UsageError("A warehouse's sketch takes no [[assignments]]. Give them to [[compare()]], which reads it.")
    for option in spec.given():
        if option in LOG_OPTIONS:
            raise UsageError(f"[[{option}]] cannot be used in a warehouse's sketch. Leave it out.")
    if clock := _CLOCK.search(" ".join([*map(str, spec.metrics), *spec.population.by, spec.population.where or ""])):
        raise UsageError(f"{clock[0]} would stay as it is today, whenever the query is run. {CURE}")
    population = population_of(spec, source, dialect, None)
    contents, cells = contents_of(population.spec), warehouse_plan(population.spec)
    columns = {name: column for column, name in contents.plan.layout.columns.items() if name in contents.summed}
    whole = {} if spec.sampling.unit else {"_row": Value(dialect.spell("row", SOURCE), "VARCHAR")}
    printer = WarehousePrinter(
        replace(cells, columns=columns), dialect, population.rows(contents.plan.layout.inputs, whole)
    )
    steps = _buckets(printer, contents)
    return with_steps(dialect, steps, _sketch_select(printer, contents, steps[-1]))


def _buckets(printer: WarehousePrinter, contents: Contents) -> list[Relation]:
    """Return the CTEs that hash each unit once and add the units up to a row for each bucket of the sketch.

    The hash is the stored format's, so that the result merges with sketches that DuckDB made. Without a unit, each row
    has a hash of its position. `_print` is a fingerprint of the rows, by which a repeated batch is recognised.
    """
    plan, dialect, rows = printer.plan, printer.dialect, printer.level(per_unit=False)
    labels, over = printer.labels(rows.columns), printer.over(rows)
    identity = printer.rows.only([*plan.units, *contents.plan.layout.inputs.values()] if plan.units else ["_row"])
    print_of_row = integer(f"({hash_values(identity, dialect).sql} % {1 << 32})")
    if plan.units:
        ids = printer.rows.only(plan.units)
        sums = {name: over(over_rows(column, name)) for name, column in plan.columns.items()}
        words = {f"_word{place}": _word(each, dialect) for place, each in enumerate(ids.values())}
        columns = labels | sums | words | {"_print": integer(f"sum({print_of_row.sql})"), "_hash": integer(SEED)}
        steps = [Relation("duckboot_units", columns, [*rows.clauses, by_values(labels | ids)])]
        for word in words:
            steps += _mixing_steps(steps[-1], word, dialect)
        bucket = dialect.spell("shifted", steps[-1]["_hash"], 51, BUCKETS - 1)
        add = over_units
    else:
        columns = labels | rows.columns | {"_print": print_of_row, "_hash": rows.columns["_draw"]}
        steps = [Relation("duckboot_hashed", columns, rows.clauses)]
        bucket = f"({steps[-1]['_hash']} % {BUCKETS})"
        add = over_rows

    last = steps[-1]
    keys = printer.labels(last.columns) | {"_key": integer(bucket)}
    over = Translator.over(dialect, last.columns)
    values = keys | {name: over(add(column, name)) for name, column in plan.columns.items()}
    values["_print"] = integer(dialect.spell("INTEGER", f"sum({last['_print']})"))
    rank = f"{dialect.spell('DOUBLE', dialect.spell('and_bits', last['_hash'], RANKS - 1))} / {double(RANKS, dialect)}"
    if plan.units:
        for name in contents.ranked:
            values[f"_rank{name}"] = number(f"coalesce(min(CASE WHEN {last[name]} > 0 THEN {rank} END), 1)")
    buckets = Relation("duckboot_buckets", values, [f"FROM {last.name}", by_values(keys)])
    return [*rows.steps, *steps, buckets, _parts(printer, contents, buckets)]


def _parts(printer: WarehousePrinter, contents: Contents, buckets: Relation) -> Relation:
    """Return the CTE that gives each bucket the id, length and first key of its part (one group's arm).

    The id is a hash of the part's contents, so that a part which is stored twice can be recognised.
    """
    labels, dialect = printer.labels(buckets.columns), printer.dialect
    part = f"OVER (PARTITION BY {', '.join(each.sql for each in labels.values())})" if labels else "OVER ()"
    # Small parts of different batches are often alike by chance, so those carry their whole batch's print too.
    is_small = f"sum({buckets[contents.plan.rows]}) {part} < {FEWEST_TELLING_ROWS}"
    batch = f"CASE WHEN {is_small} THEN sum({buckets['_print']}) OVER () END"
    identity = hash_values(
        labels | {"own": integer(f"sum({buckets['_print']}) {part}"), "batch": integer(batch)}, dialect
    )
    about = {"_part": f"({identity.sql} % {1 << 53})", "_length": f"count(*) {part}"}
    about["_first"] = f"min({buckets['_key']}) {part}"
    values = buckets.columns | {name: integer(sql) for name, sql in about.items()}
    return Relation("duckboot_parts", values, [f"FROM {buckets.name}"])


def _sketch_select(printer: WarehousePrinter, contents: Contents, parts: Relation) -> str:
    """Return the final SELECT, with the sketch format's columns. Only a part's first row has its length and header."""
    spec, dialect = contents.spec, printer.dialect
    first = f"CASE WHEN {parts['_key']} = {parts['_first']} THEN"
    ranks = [parts[f"_rank{name}"] for name in contents.ranked]
    labels = printer.labels(parts.columns).values()
    values = [
        # Arithmetic may have widened a whole number past what Parquet holds.
        *(dialect.spell("INTEGER", each.sql) if each.kind == "INTEGER" else each.sql for each in labels),
        parts["_part"],
        dialect.spell(
            "INTEGER", parts["_key"] if spec.sampling.unit else f"({parts['_key']} + {parts['_part']}) % {BUCKETS}"
        ),
        dialect.spell("array", ", ".join(parts[name] for name in contents.summed)),
        dialect.spell("array", ", ".join(ranks) if spec.sampling.unit else ""),
        f"{first} {dialect.spell('INTEGER', parts['_length'])} END",
        f"{first} {dialect.string(contents.header())} END",
    ]
    names = [*group_names(spec), *filter(None, [spec.population.variant]), *COLUMNS]
    items = (f"{sql} AS {dialect.identifier(name)}" for sql, name in zip(values, names, strict=True))
    return select(items, f"FROM {parts.name}")


def _word(unit: Value, dialect: Dialect) -> Value:
    """Return the 64-bit word that a sketch hashes for a unit: a whole number itself, or the start of an MD5.

    A NULL unit stops the statement, since a sketch could not tell whose rows those are.
    """
    text = text_of(unit, dialect)
    # A whole number in a DOUBLE or a DECIMAL may be written with zeros after a point, which the format drops.
    text = (
        f"CASE WHEN {dialect.spell('is_fractional', unit.sql)} THEN {dialect.spell('whole_text', text)} ELSE {text} END"
    )
    digits = f"CASE WHEN {dialect.spell('matches', text, dialect.string('^(0|-?[1-9][0-9]{0,18})$'))} THEN {text} END"
    fits = f"CASE WHEN {dialect.spell('DECIMAL', digits, 0)} BETWEEN {-LARGEST - 1} AND {LARGEST} THEN {text} END"
    word = f"coalesce({dialect.spell('INTEGER', fits)}, {dialect.spell('md5_word', text)})"
    stop = dialect.spell("failure", f"{unit.sql} IS NULL", dialect.string(spell_marks(NULL_UNITS)))
    # `stop` raises for a NULL unit and is otherwise 0, so the XOR has it evaluated and leaves the word as it is.
    return integer(dialect.spell("xor", stop, word))


def _mixing_steps(table: Relation, word: str, dialect: Dialect) -> list[Relation]:
    """Return the CTEs that mix the column `word` into `_hash` by the finaliser of SplitMix64, in signed numbers.

    They give the same bits as `cells/sketches/hashing.py`, so that a unit has the same bucket in any sketch. Each round
    is a CTE of its own, because it reads the last round's result several times.
    """
    steps = [table]

    def then(sql: str) -> str:
        """Add a CTE in which `_hash` becomes this SQL, and return the new column."""
        last = steps[-1]
        clauses = [f"FROM {last.name}", dialect.spell("fence")]
        steps.append(Relation(f"duckboot{word}_{len(steps)}", last.columns | {"_hash": integer(sql)}, clauses))
        return steps[-1]["_hash"]

    def folded(z: str, shift: int) -> str:
        """Return SQL for z XOR (z >> shift), with zeros shifted in."""
        return dialect.spell("xor", z, dialect.spell("shifted", z, shift, (1 << 64 - shift) - 1))

    z = then(dialect.spell("xor", table["_hash"], table[word]))
    for shift, factor in ROUNDS:
        low = factor % (1 << 32)
        z = then(dialect.spell("wrapped", folded(z, shift), factor, low, factor - low))
    then(folded(z, 31))
    return steps[1:]
