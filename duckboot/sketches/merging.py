"""Reads sketches as the engine's cells: each bucket of each group's arm is one cell."""

import json
from dataclasses import replace

from duckboot.compiler.cells import LABEL, Reduction, group_keys, groups_cte
from duckboot.compiler.clauses import cte, grouped, joined, select
from duckboot.compiler.rows import failure, rows
from duckboot.errors import UsageError
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.layout import Layout
from duckboot.metrics.plan import Plan
from duckboot.metrics.terms import columns_of
from duckboot.quoting import literal
from duckboot.sketches import units
from duckboot.sketches.assigned import assigned, guard, with_assigned
from duckboot.sketches.buckets import merged, rank_of
from duckboot.sketches.contents import COLUMNS, Contents, counts_units
from duckboot.sketches.hashing import BUCKETS
from duckboot.sources import Source
from duckboot.spec import Spec

_NEED_ROWS = {
    "frequency": "A counted row stands for separate units, which cannot be spread over buckets.",
    "strata": "A sketch cannot tell how many units each stratum has, or whether some lie in several.",
    "time": "Buckets have no order in time.",
    "exact": "A sketch has already pooled its units into buckets.",
    "future": "A sketch has buckets, and no single units to draw.",
    "test": "A permutation test relabels single units, and a sketch has only buckets.",
}


def checked(spec: Spec) -> Contents:
    """Refuses what sketches cannot answer rightly."""
    for name in spec.given():
        if name in _NEED_ROWS:
            raise UsageError(f"{name} cannot be used with sketches. {_NEED_ROWS[name]} Leave it out, or use the rows.")
    contents = Contents(spec)
    if spec.assignments is not None:
        return contents
    if spec.covariates:
        raise UsageError("With sketches, covariates needs assignments: the table that holds them, a row for each unit.")
    for metric in contents.plan.metrics:
        if counts_units(metric):
            raise UsageError(
                f"metric {metric.name!r} cannot be merged from sketches alone: units recur from one to the next, so "
                "their counts do not add up. Give compare the assignments, and it counts the units there."
            )
        if spec.scheme in ("multinomial", "bayesian") and metric.grows(Evaluator()):
            raise UsageError(
                f"scheme={spec.scheme} holds the number of units in the total {metric.name!r} fixed, and sketches "
                "do not know that number exactly. Leave scheme out, or give compare the assignments."
            )
    return contents


def reduction(spec: Spec, plan: Plan, source: Source, assignments: Source | None) -> Reduction:
    contents, groups = checked(spec), group_keys(spec)
    arms = ["_arm"] * bool(spec.variant) + ["_rest"] * spec.heterogeneity
    ctes = [*_unpacked(contents, source), *merged(contents, "duckboot_unpacked", groups + arms, [])]
    table, rank = "duckboot_buckets", rank_of(plan.rows)
    if assignments:
        ctes += assigned(contents, source, assignments)
        ctes.append(cte("duckboot_joined", with_assigned(contents, groups + arms), True))
        table = "duckboot_joined"
    if groups:
        ctes.append(groups_cte(spec, table, []))

    arm = "PARTITION BY " + ", ".join(f"{table}.{key}" for key in groups + arms) if groups + arms else ""
    values = ({"_group": "_group"} if groups else {}) | {key: f"{table}.{key}" for key in arms}
    values |= {"_key": "_key::UBIGINT", "_buckets": f"{BUCKETS}::UBIGINT"}
    values |= _counts(contents, arm) | {name: name for name in contents.summed}
    clauses = [f"FROM {table}", joined(table, "duckboot_groups", groups) if groups else ""]
    if spec.variant and assignments:
        values["_shared"] = "0"
    elif spec.variant:
        ctes.append(cte("duckboot_shared", _shared(contents, groups)))
        clauses.append(joined(table, "duckboot_shared", groups))
        values |= {"_shared": "_shared", "_estimated": f"{rank} IS NOT NULL"}
    items = [sql if sql == name else f"{sql} AS {name}" for name, sql in values.items()]
    ctes.append(cte("duckboot_cells", select(items, *clauses)))
    arm_units = _arm_units(contents) if spec.variant and groups and not assignments else "NULL"
    return Reduction(ctes, list(values), groups, arm_units, guard(contents) if assignments else "")


def _unpacked(contents: Contents, source: Source) -> list[str]:
    """CTEs that end in duckboot_unpacked: the chosen rows of the sketches, once checked, under the plan's names."""
    spec = contents.spec
    # Rows that are no sketch then bind, and get a better error than that of a missing column.
    blank = ", ".join(f"NULL::{kind} AS {name}" for name, kind in COLUMNS.items())
    padded = Source(f"(FROM {source.sql} UNION ALL BY NAME (SELECT {blank} LIMIT 0))")
    layout = Layout({name: name.removeprefix("duckboot") for name in COLUMNS})
    bare = replace(spec, unit=(), sketched=False)
    ctes = rows(bare, replace(contents.plan, layout=layout), padded, None, False, not source.rescan)
    counts = ["count(*) AS found", "count(_header) AS copies", "max(_length) AS length", "any_value(_header) AS header"]
    table = "duckboot_all" if spec.heterogeneity else "duckboot_rows"
    ctes.append(cte("duckboot_parts", select(["_part", *counts], f"FROM {table}", "GROUP BY _part")))
    faults = {
        "_part IS NULL": "The source holds rows that are not sketches. Leave sketched out, or sketch them first.",
        "copies > 1": "The same rows were sketched and appended twice. Keep one sketch of them; if two batches really "
        "are alike, tell them apart with a by column, such as the day.",
        "found IS DISTINCT FROM length": "Some rows of a sketch are missing or repeated. Filter sketches only on their "
        "by and variant columns.",
    }
    shaping = {name: getattr(spec, name) for name in ("unit", "weight", "variant")}
    request = {"metrics": spec.metrics, "assignments": spec.assignments is not None or None, **shaping}
    found = f"duckboot_sketch_places({literal(json.dumps(request))}, list(DISTINCT header))"
    cases = "".join(f"\n    WHEN bool_or({fault}) THEN {failure(message)}" for fault, message in faults.items())
    ctes.append(
        cte("duckboot_places", f"SELECT CASE{cases}\n    ELSE {found}\nEND AS _places\nFROM duckboot_parts", True)
    )
    picks = [("_sums", name) for name in contents.summed] + [("_ranks", rank_of(name)) for name in contents.ranked]
    items = ["* EXCLUDE (_sums, _ranks, _header)", "_bucket AS _key"]
    items += [f"{held}[_places[{i + 1}]] AS {name}" for i, (held, name) in enumerate(picks)]
    return [*ctes, cte("duckboot_unpacked", select(items, "FROM duckboot_rows, duckboot_places"), False)]


def _counts(contents: Contents, arm: str) -> dict[str, str]:
    """The columns that count units, and the others that only assignments can fill."""
    plan, known = contents.plan, contents.spec.assignments is not None
    values = {"_size": "_assigned" if known else units.apportioned(rank_of(plan.rows), plan.rows, arm, False)}
    for metric in plan.metrics:
        if counts_units(metric):
            own = [name for term in metric.terms if term.per_unit for name in columns_of(term)]
            values |= dict.fromkeys([*own, metric.rows, metric.units], "_assigned")
        else:
            most = f"least({metric.rows}, _assigned)" if known else metric.rows
            values[metric.units] = units.apportioned(rank_of(metric.rows), most, arm, True)
    for metric in plan.covariates:
        values |= {metric.rows: "_assigned", metric.units: "_assigned"} | {name: name for name in metric.columns}
    return values


def _shared(contents: Contents, groups: list[str]) -> str:
    """Units in several arms. Such a unit shows when it has a bucket's least rank in each, so they are a sample."""
    rank, rows = rank_of(contents.plan.rows), contents.plan.rows
    inside = "_arm IS NOT NULL" + " AND NOT _rest" * contents.spec.heterogeneity
    items = [
        f"CASE WHEN {inside} THEN nullif({rank}, 1) END AS _rank",
        f"sum({rows}) AS _rows",
        "count(_rank) AS _arms",
    ]
    ranks = select([*groups, "_key", *items], "FROM duckboot_buckets", grouped([*groups, "_key", "_rank"]))
    items = ["min(_rank) AS _least", "sum(_rows) AS _rows", "(arg_min(_arms, _rank) > 1)::INTEGER AS _repeats"]
    buckets = select([*groups, *items], f"FROM ({ranks})", grouped([*groups, "_key"]))
    count = f"coalesce(round({units.estimate('_least', '_rows')} * avg(_repeats)), 0) AS _shared"
    return select([*groups, count], f"FROM ({buckets})", grouped(groups))


def _arm_units(contents: Contents) -> str:
    """Each arm's units over all the groups, among which they recur."""
    rank, rows = rank_of(contents.plan.rows), contents.plan.rows
    chosen = "WHERE _arm IS NOT NULL" + " AND _overall" * contents.spec.heterogeneity
    buckets = (
        f"SELECT _arm, min({rank}) AS _least, sum({rows}) AS _rows FROM duckboot_buckets {chosen} GROUP BY _arm, _key"
    )
    arms = f"SELECT {LABEL} AS arm, {units.estimate('_least', '_rows')}::BIGINT AS units FROM ({buckets}) GROUP BY 1"
    return f"(SELECT json_group_object(arm, units) FROM ({arms}))"
