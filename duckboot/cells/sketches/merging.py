"""Reads sketches as the engine's cells: each bucket of each group's arm is one cell."""

from duckboot.cells.clauses import cte, grouped, joined, select
from duckboot.cells.logs import looks
from duckboot.cells.logs.account import account
from duckboot.cells.population import group_columns
from duckboot.cells.printing import groups_cte
from duckboot.cells.reduction import LABEL, Reduction, by_look, group_keys, look_of
from duckboot.cells.sketches import units
from duckboot.cells.sketches.assigned import assigned, guard, with_assigned
from duckboot.cells.sketches.buckets import merged
from duckboot.cells.sketches.contents import DAMAGED, Contents, counts_units, rank_of
from duckboot.cells.sketches.hashing import BUCKETS
from duckboot.cells.sketches.refusals import checked
from duckboot.cells.sketches.survey import placed
from duckboot.metrics.plan import Plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.stopping import failure


def reduction(spec: Spec, plan: Plan, source: Source, assignments: Source | None) -> Reduction:
    contents, groups = checked(spec), group_keys(spec)
    arms = ["_arm"] * bool(spec.population.variant) + ["_rest"] * spec.population.heterogeneity
    points = [f"flatten(list({name})) AS {name}" for name in contents.lists]
    ctes = placed(contents, source)
    if spec.population.sequential and not spec.population.exposed_at:
        ctes.append(looks.looks(spec, "_time", "duckboot_rows"))
    ctes += assigned(contents, source, assignments) if assignments else []
    ctes += [_unpacked(contents), *merged(contents, "duckboot_unpacked", groups + arms, points)]
    table, rank = "duckboot_buckets", rank_of(plan.rows)
    if assignments:
        ctes.append(cte("duckboot_joined", with_assigned(contents, groups + arms), True))
        table = "duckboot_joined"
    if groups:
        ctes.append(groups_cte(group_columns(spec), spec.population.heterogeneity, table, []))

    arm = "PARTITION BY " + ", ".join(f"{table}.{key}" for key in groups + arms) if groups + arms else ""
    values = ({"_group": "_group"} if groups else {}) | {key: f"{table}.{key}" for key in arms}
    values |= {"_key": "_key::UBIGINT", "_buckets": f"{BUCKETS}::UBIGINT"}
    values |= _counts(contents, arm) | {name: name for name in contents.summed + contents.lists}
    clauses = [f"FROM {table}", joined(table, "duckboot_groups", groups) if groups else ""]
    if spec.population.variant and assignments:
        values["_shared"] = "0"
    elif spec.population.variant:
        ctes.append(cte("duckboot_shared", _shared(contents, groups)))
        clauses.append(joined(table, "duckboot_shared", groups))
        values |= {"_shared": "_shared", "_estimated": f"{rank} IS NOT NULL"}
    items = [sql if sql == name else f"{sql} AS {name}" for name, sql in values.items()]
    ctes.append(cte("duckboot_cells", select(items, *clauses)))
    arm_units = _arm_units(contents) if spec.population.variant and spec.population.by and not assignments else "NULL"
    checks = guard(contents, source) if assignments else ""
    return Reduction(ctes, list(values), groups, arm_units, checks, account(spec, source, None))


def _unpacked(contents: Contents) -> str:
    """duckboot_unpacked has the chosen rows of the sketches under the plan's names, once for each of their looks."""
    sums = {name: f"_sums[_places[{i}]]" for i, name in enumerate(contents.summed, 1)}
    places = {rank_of(name): f"_places[{i}]" for i, name in enumerate(contents.ranked, len(sums) + 1)}
    ranks = {name: f"_ranks[{place}]" for name, place in places.items()}
    # A centre is NULL where its aggregate has no rows, and a rank where the sketch has no unit.
    needed = {name: sums[term.rows] for term in contents.terms for name in term.centres} | places
    items = ["* EXCLUDE (_sums, _ranks, _header, _columns)", "_bucket AS _key"]
    for name, sql in (sums | ranks).items():
        missing = f"{sql} IS NULL" + (f" AND {needed[name]} > 0" if name in needed else "")
        if name == contents.plan.rows:
            missing += f" OR NOT ({sql} >= 1 AND isfinite({sql}))"
        items.append(f"CASE WHEN {missing} THEN {failure(DAMAGED)} ELSE {sql} END AS {name}")
    unpacked = select(items, "FROM duckboot_placed")
    if contents.spec.population.sequential:
        unpacked = f"FROM {looks.since(f'({unpacked})', '_time', '_look')}"
    return cte("duckboot_unpacked", unpacked, False)


def _counts(contents: Contents, arm: str) -> dict[str, str]:
    """The columns that count units, and the others that only assignments can fill."""
    plan, known = contents.plan, contents.spec.population.assignments is not None
    values = {"_size": "_assigned" if known else units.apportioned(rank_of(plan.rows), plan.rows, arm, False)}
    for metric in plan.metrics:
        if counts_units(metric):
            own = [name for term in metric.terms if term.per_unit for name in term.columns]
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
    inside = "_arm IS NOT NULL" + " AND NOT _rest" * contents.spec.population.heterogeneity
    own = f"CASE WHEN {inside} THEN nullif({rank}, 1) END"
    items = [f"{own} AS _rank", f"sum({rows}) AS _rows", f"count({own}) AS _arms"]
    ranks = select([*groups, "_key", *items], "FROM duckboot_buckets", grouped([*groups, "_key", "_rank"]))
    items = ["min(_rank) AS _least", "sum(_rows) AS _rows", "(arg_min(_arms, _rank) > 1)::INTEGER AS _repeats"]
    buckets = select([*groups, *items], f"FROM ({ranks})", grouped([*groups, "_key"]))
    count = f"coalesce(round({units.estimate('_least', '_rows')} * avg(_repeats)), 0) AS _shared"
    return select([*groups, count], f"FROM ({buckets})", grouped(groups))


def _arm_units(contents: Contents) -> str:
    """Each arm's units over all the groups, among which they recur."""
    rank, rows = rank_of(contents.plan.rows), contents.plan.rows
    chosen = "WHERE _arm IS NOT NULL" + " AND _overall" * contents.spec.population.heterogeneity
    look = f"{look_of(contents.spec)} AS look"
    items = [look, "_arm", f"min({rank}) AS _least", f"sum({rows}) AS _rows"]
    buckets = select(items, "FROM duckboot_buckets", chosen, "GROUP BY 1, _arm, _key")
    # A join may have put one part in several groups, and its rows count once.
    uses = "SELECT _arm, _part, count(*) AS _uses FROM duckboot_parts GROUP BY ALL HAVING _uses > 1"
    repeats = select(
        [look, "_arm", f"sum({rows} - {rows} / _uses) AS _repeats"],
        f"FROM duckboot_unpacked JOIN ({uses}) USING (_arm, _part)",
        "GROUP BY 1, _arm",
    )
    once = "round(sum(_rows) - coalesce(any_value(_repeats), 0))"
    items = ["look", f"{LABEL} AS arm", f"least({units.estimate('_least', '_rows')}, {once})::BIGINT AS units"]
    arms = select(items, f"FROM ({buckets})", f"LEFT JOIN ({repeats}) USING (look, _arm)", "GROUP BY 1, 2")
    return by_look(arms)
