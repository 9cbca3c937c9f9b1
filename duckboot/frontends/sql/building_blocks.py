"""Small SQL functions for people who write their own queries: aggregates, weights, resamples and intervals."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.analysis.driver import analyse
from duckboot.analysis.job import Answer, Job
from duckboot.analysis.rows.answers import Answers
from duckboot.analysis.rows.intervals import AggregateFacts, Draws, build_interval
from duckboot.cells.clauses import cte, select, statement, text_of
from duckboot.cells.reduction import reduction
from duckboot.engine.decoding import decoded
from duckboot.frontends.sql.macros import table_macro
from duckboot.frontends.sql.running import until_interrupted
from duckboot.frontends.sql.udf import Udf
from duckboot.inference.distribution import Distribution
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.request.options import checked, option
from duckboot.request.reading import keys_among
from duckboot.request.spec import Spec, build
from duckboot.results.rows import Interval
from duckboot.sources import Source, access, resolve
from duckboot.sql import portable
from duckboot.support import private
from duckboot.support.quoting import identifier
from duckboot.support.stopping import value_of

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


@dataclass(frozen=True)
class _Resampling:
    resamples: int | None = option("integer", "Number of resamples.", least=1, most=limits.RESAMPLES)
    scheme: str = option("choice", "How resamples are drawn.", "multinomial", choices=("multinomial", "poisson"))
    unit: tuple[str, ...] = option("names", "Column whose rows are resampled together.")
    seed: int = option("integer", "Seed of the random draws.", 0, least=0, most=2**63 - 1)


def aggregate(requests: pa.Array, lists: pa.Array) -> pa.Array:
    """What ungrouped `boot_ci` gives for each list of rows."""
    results: list[Interval | None] = []
    advance = until_interrupted()
    for request, same in groupby(requests.to_pylist()):
        options = json.loads(request)
        metric = _AGGREGATES[options.pop("aggregate")][1].format(share=json.dumps(options.pop("share", None)))
        spec = build("ci", metric, options)
        job = Job(spec, plan(spec), Evaluator(), advance)
        with np.errstate(all="ignore"):
            for cells in _cells(spec, lists.slice(len(results), len(list(same)))):
                results.append(None if cells is None else analyse(job, decoded({0: [cells]}))[0].answers[0].row)
    return _structs(results)


def _cells(spec: Spec, lists: pa.Array) -> Iterator[pa.StructArray | None]:
    """Each list's cells. Where a cell is a row, one query serves several lists; a long list is pooled on its own."""
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    for start in range(0, len(lists), _AT_A_TIME):
        batch = lists.slice(start, _AT_A_TIME)
        sizes = batch.value_lengths().fill_null(0).to_numpy()
        pooled = (sizes > spec.tuning.pooled_past) & (not spec.inference.exact)
        short = batch.filter(~pooled) if pooled.any() else batch
        singles, done = _reduced(spec.changed(exact=True), short.flatten(), "batch"), 0
        for place, size in enumerate(sizes):
            if pooled[place]:
                # A list's order changes from run to run, and buckets go by position.
                yield _reduced(spec, batch[place].values, "(FROM batch ORDER BY ALL ASC NULLS LAST)")
            else:
                yield singles[done : done + size] if size else None
                done += size


def _reduced(spec: Spec, rows: pa.StructArray, source: str) -> pa.StructArray:
    ctes = reduction(spec, plan(spec), Source(source, rows=len(rows)), None).ctes
    with private.cursor() as cursor:
        cursor.register("batch", pa.table(rows.flatten(), [field.name for field in rows.type]))
        table = cursor.sql(statement(ctes, "FROM duckboot_cells")).to_arrow_table()
    return pa.concat_arrays(table.to_struct_array().chunks or [pa.array([], pa.struct(table.schema))])


def interval(requests: pa.Array, estimates: pa.Array, replicates: pa.Array) -> pa.Array:
    """Intervals from replicates that the user's own query worked out."""
    with np.errstate(all="ignore"):
        given = zip(requests.to_pylist(), estimates.to_pylist(), replicates, strict=True)
        return _structs([_interval(json.loads(request), estimate, each.values) for request, estimate, each in given])


def _interval(options: dict[str, Any], estimate: float | None, replicates: pa.Array | None) -> Interval | None:
    spec = Spec("ci", ()).changed(**checked(Spec, "ci", options))
    if spec.inference.method not in ("percentile", "basic", "normal"):
        raise UsageError(
            f"method {spec.inference.method!r} needs the data as well as the replicates. "
            "Use boot_ci, or choose 'percentile', 'basic' or 'normal'."
        )
    if estimate is None or replicates is None:
        return None
    values = replicates.to_numpy(zero_copy_only=False)
    spec.inference.check_enough(len(values), f"{len(values):,} replicates are")
    d = Distribution(estimate=np.array([estimate]), values=values[None], magnitude=np.array([abs(estimate)]))
    row = Interval(metric="", method=spec.inference.method, level=spec.inference.level, resamples=d.resamples, seed=0)
    answers = Answers([Answer(row, 0)])
    answers.set_figures(estimate=d.estimate)
    answers.set(n=d.defined)
    if build_interval(answers, Draws(d, AggregateFacts()), spec.inference):
        answers.add_notes(
            [Note("no_variation", subject="metric", reason="so check that the query uses its weights.")], d.constant
        )
    return row


def _structs(rows: list[Interval | None]) -> pa.Array:
    return pa.array([row and {name: row[name] for name in _FIELDS} for row in rows])


def resample(verb: str, call: str) -> str:
    """The statement that boot_resample stands for. Units are numbered by their values, so row order does not matter."""
    options = json.loads(call)
    source = resolve(str(options.pop("source") or ""), access.caller(options.pop("caller")), keys_among(options))
    asked = _Resampling(**checked(_Resampling, "boot_resample", options))
    if asked.resamples is None:
        raise UsageError("boot_resample needs resamples: how many to draw.")
    units = [identifier(each) for each in asked.unit]
    own = "'row ' || row_number() OVER (ORDER BY duckboot_source::VARCHAR ASC)"
    named = " AND ".join(f"{each} IS NOT NULL" for each in units)
    key = f"CASE WHEN {named} THEN {text_of(units)} ELSE {own} END" if units else own
    rows = select(["*", f"{key} AS duckboot_unit"], f"FROM {source.sql} AS duckboot_source")
    numbered = select(
        ["duckboot_unit", "row_number() OVER (ORDER BY duckboot_unit ASC) - 1 AS place", "count(*) OVER () AS units"],
        "FROM (SELECT DISTINCT duckboot_unit FROM duckboot_rows)",
    )
    each = f"FROM duckboot_units, range(1, {asked.resamples + 1}) AS resamples(resample)"
    if asked.scheme == "poisson":
        weight = f"boot_weight(duckboot_unit, resample, seed := {asked.seed})"
        weights = select(["duckboot_unit", "resample", f"{weight} AS weight"], each)
    else:
        pick = f"(hash(hash(place, resample, {asked.seed}::BIGINT)) % units::UBIGINT)::BIGINT AS place"
        picks = select(["resample", pick, "count(*)::INTEGER AS weight"], each, "GROUP BY 1, 2")
        weights = f"SELECT duckboot_unit, resample, weight\nFROM ({picks})\nJOIN duckboot_units USING (place)"
    return statement(
        [cte("duckboot_rows", rows, True), cte("duckboot_units", numbered, True), cte("duckboot_weights", weights)],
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
    "duckboot_resample": Udf(resample, "VARCHAR", ["VARCHAR", "VARCHAR"], arrow=False, pure=True),
}


def macros() -> list[str]:
    # The first two statements of portable.sql are the Poisson weights.
    weights = [
        each.replace("portable_", "boot_").replace("REPLACE MACRO", "REPLACE TEMP MACRO") for each in portable()[:2]
    ]
    bodies = {}
    for name, (required, _, fields) in _AGGREGATES.items():
        request = _request([*_OPTIONS, *(["share"] if "share" in required else [])], f"'aggregate': '{name}'")
        bodies[_signature(name, required, _OPTIONS)] = value_of(f"duckboot_aggregate({request}, list({{{fields}}}))")
    bodies["boot_interval(estimate, replicates, level := NULL, method := 'percentile', alternative := NULL)"] = (
        value_of(
            f"duckboot_interval({_request(['level', 'method', 'alternative'])}, estimate::DOUBLE, replicates::DOUBLE[])"
        )
    )
    resampled = table_macro("resample", ["source", "resamples"], ["scheme", "unit", "seed"], "duckboot_resample")
    return [*weights, resampled, *(f"CREATE OR REPLACE TEMP MACRO {head} AS {body}" for head, body in bodies.items())]


def _signature(name: str, required: list[str], options: tuple[str, ...]) -> str:
    return f"boot_{name}({', '.join([*required, *(f'{identifier(each)} := NULL' for each in options)])})"


def _request(parameters: list[str], *fixed: str) -> str:
    fields = ", ".join([*fixed, *(f"'{each}': {identifier(each)}" for each in parameters)])
    return f"to_json({{{fields}}})::VARCHAR"
