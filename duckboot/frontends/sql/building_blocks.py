"""Small SQL functions for people who write their own queries: aggregates, weights, resamples and intervals."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.analysis.driver import analyse
from duckboot.analysis.job import Answer, Job
from duckboot.analysis.rows.answers import Answers
from duckboot.analysis.rows.intervals import AggregateFacts, Draws, build_interval
from duckboot.cells.clauses import cte, none_null, select, statement, text_of
from duckboot.cells.reduction import reduction
from duckboot.engine.cell_source import decode_cells
from duckboot.frontends.sql.definitions import Udf, as_json, checked_source, compiler_udf, macro, table_macro
from duckboot.frontends.sql.running import until_interrupted
from duckboot.inference.distribution import Distribution
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.request.options import check_given, option
from duckboot.request.spec import Inference, Spec, build_spec
from duckboot.results.rows import Interval
from duckboot.sources import Source, access
from duckboot.sql import portable
from duckboot.support import private
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal, value_of

# Each aggregate's parameters, its metric, and what it adds to a list for each row.
_AGGREGATES = {
    "mean": (["x"], "avg(x)", "'x': x::DOUBLE"),
    "median": (["x"], "median(x)", "'x': x::DOUBLE"),
    "quantile": (["x", "share"], "quantile_cont(x, {share})", "'x': x::DOUBLE"),
    "ratio": (["x", "y"], "sum(x) / sum(y)", "'x': x::DOUBLE, 'y': y::DOUBLE"),
}
_OPTIONS = ("level", "method", "scheme", "resamples", "seed", "alternative", "exact", "smooth")
_FIELDS = {
    **dict.fromkeys(("estimate", "low", "high", "std_error", "bias"), "DOUBLE"),
    **{"n": "BIGINT", "method": "VARCHAR", "flags": "VARCHAR[]", "note": "VARCHAR"},
}
_AT_A_TIME = 64  # groups whose cells are worked out in one query


@record
class _ResampleOptions:
    """These are the options of boot_resample."""

    resamples: int | None = option("integer", "Number of resamples.", least=1, most=limits.RESAMPLES)
    scheme: str = option("choice", "How resamples are drawn.", "multinomial", choices=("multinomial", "poisson"))
    unit: tuple[str, ...] = option("names", "Column whose rows are resampled together.")
    seed: int = option("integer", "Seed of the random draws.", 0, least=0, most=2**63 - 1)


def aggregate(requests: pa.Array, lists: pa.Array) -> pa.Array:
    """Return a struct with the interval of each list of rows, as `boot_ci` would give it for those rows alone.

    This is the UDF behind boot_mean and its like. Each list is one group of the user's GROUP BY, and `requests` has its
    aggregate and options as JSON.
    """
    results: list[Interval | None] = []
    advance = until_interrupted()
    for request, same in groupby(requests.to_pylist()):
        options = json.loads(request)
        metric = _AGGREGATES[options.pop("aggregate")][1].format(share=json.dumps(options.pop("share", None)))
        spec = build_spec("ci", metric, options)
        job = Job(spec, plan(spec), Evaluator(), advance)
        with np.errstate(all="ignore"):
            for cells in _cells(spec, lists.slice(len(results), len(list(same)))):
                results.append(None if cells is None else analyse(job, decode_cells({0: [cells]}))[0].answers[0].row)
    return _structs(results)


def _cells(spec: Spec, lists: pa.Array) -> Iterator[pa.StructArray | None]:
    """Yield the cells of each list of rows, or None for an empty list. Cells are what the bootstrap resamples.

    Each list is one group of the user's GROUP BY. In a short list each row is a cell, so one query serves many lists. A
    list of more than `pooled_past` rows gets a query of its own, which pools its rows into buckets, unless the request
    is `exact`.
    """
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    for start in range(0, len(lists), _AT_A_TIME):
        batch = lists.slice(start, _AT_A_TIME)
        sizes = batch.value_lengths().fill_null(0).to_numpy()
        pooled = (sizes > spec.tuning.pooled_past) & (not spec.inference.exact)
        short = batch.filter(~pooled) if pooled.any() else batch
        singles, done = _reduce_to_cells(spec.changed(exact=True), short.flatten(), "batch"), 0
        for index, size in enumerate(sizes):
            if pooled[index]:
                # A list's order changes from run to run, and buckets go by position.
                yield _reduce_to_cells(spec, batch[index].values, "(FROM batch ORDER BY ALL ASC NULLS LAST)")
            else:
                yield singles[done : done + size] if size else None
                done += size


def _reduce_to_cells(spec: Spec, rows: pa.StructArray, source: str) -> pa.StructArray:
    """Return the cells that these rows reduce to. `source` is SQL that reads them under the name `batch`."""
    ctes = reduction(spec, plan(spec), Source(source, rows=len(rows)), None).ctes
    with private.cursor() as cursor:
        cursor.register("batch", pa.table(rows.flatten(), [field.name for field in rows.type]))
        table = cursor.sql(statement(ctes, "FROM duckboot_cells")).to_arrow_table()
    return pa.concat_arrays(table.to_struct_array().chunks or [pa.array([], pa.struct(table.schema))])


def interval(requests: pa.Array, estimates: pa.Array, replicates: pa.Array) -> pa.Array:
    """Return a struct with the interval for each estimate and its list of replicates. This is boot_interval's UDF."""
    with np.errstate(all="ignore"):
        given = zip(requests.to_pylist(), estimates.to_pylist(), replicates, strict=True)
        return _structs(
            [_interval(json.loads(request), estimate, values.values) for request, estimate, values in given]
        )


def _interval(options: dict[str, Any], estimate: float | None, replicates: pa.Array | None) -> Interval | None:
    """Return the interval that the user's own replicates give, or None if they or the estimate are NULL.

    Only the methods that need nothing but the replicates are allowed.
    """
    inference = Inference(**check_given(Inference, "ci", options))
    if inference.method not in ("percentile", "basic", "normal"):
        raise UsageError(
            f"method {inference.method!r} needs the data as well as the replicates. "
            "Use boot_ci, or choose 'percentile', 'basic' or 'normal'."
        )
    if estimate is None or replicates is None:
        return None
    values = replicates.to_numpy(zero_copy_only=False)
    inference.check_enough(len(values), f"{len(values):,} replicates are")
    distribution = Distribution(estimate=np.array([estimate]), values=values[None], magnitude=np.array([abs(estimate)]))
    row = Interval(metric="", method=inference.method, level=inference.level, resamples=distribution.resamples, seed=0)
    answers = Answers([Answer(row, 0)])
    answers.set_figures(estimate=distribution.estimate)
    answers.set(n=distribution.defined)
    # This call writes the bounds into `row`, through `answers`.
    if build_interval(answers, Draws(distribution, AggregateFacts()), inference):
        answers.add_notes(
            [Note("no_variation", subject="metric", reason="Check that the query uses its weights.")],
            distribution.constant,
        )
    return row


def _structs(rows: list[Interval | None]) -> pa.Array:
    return pa.array([row and {name: row[name] for name in _FIELDS} for row in rows])


def resample(call: str) -> str:
    """Return the statement that boot_resample stands for, which gives each row's weight in each resample.

    Units are numbered by their values, so the order of the rows does not matter. A row with no unit is a unit of its
    own. A multinomial resample makes as many picks as there are units, each by a hash. `call` has the macro's arguments
    as JSON.
    """
    options = json.loads(call)
    source = checked_source(str(options.pop("source") or ""), access.caller(options.pop("caller")), options)
    asked = _ResampleOptions(**check_given(_ResampleOptions, "boot_resample", options))
    if asked.resamples is None:
        raise UsageError("boot_resample needs resamples: how many to draw.")
    units = [identifier(each) for each in asked.unit]
    row_key = "'row ' || row_number() OVER (ORDER BY duckboot_source::VARCHAR ASC)"
    key = f"CASE WHEN {none_null(units)} THEN {text_of(units)} ELSE {row_key} END" if units else row_key
    rows = select(["*", f"{key} AS duckboot_unit"], f"FROM {source.sql} AS duckboot_source")
    numbered = select(
        ["duckboot_unit", "row_number() OVER (ORDER BY duckboot_unit ASC) - 1 AS place", "count(*) OVER () AS units"],
        "FROM (SELECT DISTINCT duckboot_unit FROM duckboot_rows)",
    )
    every_pair = f"FROM duckboot_units, range(1, {asked.resamples + 1}) AS resamples(resample)"
    if asked.scheme == "poisson":
        weight = f"boot_weight(duckboot_unit, resample, seed := {asked.seed})"
        weights = select(["duckboot_unit", "resample", f"{weight} AS weight"], every_pair)
    else:
        pick = f"(hash(hash(place, resample, {asked.seed}::BIGINT)) % units::UBIGINT)::BIGINT AS place"
        picks = select(["resample", pick, "count(*)::INTEGER AS weight"], every_pair, "GROUP BY 1, 2")
        weights = f"SELECT duckboot_unit, resample, weight\nFROM ({picks})\nJOIN duckboot_units USING (place)"
    return statement(
        [
            cte("duckboot_rows", rows, kept=True),
            cte("duckboot_units", numbered, kept=True),
            cte("duckboot_weights", weights),
        ],
        select(
            ["w.resample", "w.weight AS boot_weight", "r.* EXCLUDE (duckboot_unit)"],
            "FROM duckboot_weights AS w JOIN duckboot_rows AS r USING (duckboot_unit)",
            "WHERE w.weight > 0",
        ),
    )


_RESULT = "STRUCT(" + ", ".join(f"{name} {kind}" for name, kind in _FIELDS.items()) + ")"
UDFS = {
    "duckboot_aggregate": Udf(aggregate, _RESULT, pure=True),
    "duckboot_interval": Udf(interval, _RESULT, ["VARCHAR", "DOUBLE", "DOUBLE[]"], pure=True),
    "duckboot_resample": compiler_udf(resample),
}


def macros() -> list[str]:
    """Return the statements that create boot_weight, boot_resample, boot_interval and the aggregates."""
    # The first two statements of portable.sql are the Poisson weights.
    weights = [
        each.replace("portable_", "boot_").replace("REPLACE MACRO", "REPLACE TEMP MACRO") for each in portable()[:2]
    ]
    statements = [
        *weights,
        table_macro("resample", ["source", "resamples"], ["scheme", "unit", "seed"], "duckboot_resample"),
    ]
    for name, (required, _, fields) in _AGGREGATES.items():
        request = as_json([*_OPTIONS, "share"] if "share" in required else _OPTIONS, aggregate=literal(name))
        statements.append(
            macro(name, required, _OPTIONS, value_of(f"duckboot_aggregate({request}, list({{{fields}}}))"))
        )
    parameters = ["estimate", "replicates", "level := NULL", "method := 'percentile'", "alternative := NULL"]
    request = as_json(["level", "method", "alternative"])
    body = value_of(f"duckboot_interval({request}, estimate::DOUBLE, replicates::DOUBLE[])")
    return [*statements, macro("interval", parameters, [], body)]
