"""Reads sketches as the engine's cells: each bucket of each group's arm is one cell."""

from duckboot.cells.clauses import cte, grouped, joined, select, where
from duckboot.cells.logs import looks
from duckboot.cells.logs.account import account
from duckboot.cells.plan import arm_columns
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
    """Return the SQL that merges the chosen sketches into cells, one for each bucket of each group's arm.

    Assignments give each bucket's exact number of units. Without them, the units are estimated from the least ranks.
    """
    contents, groups = checked(spec), group_keys(spec)
    arms = arm_columns(bool(spec.population.variant), spec.population.heterogeneity)
    points = [f"flatten(list({name})) AS {name}" for name in contents.lists]
    ctes = placed(contents, source)
    if spec.population.sequential and not spec.population.exposed_at:
        ctes.append(looks.looks(spec, "_time", "duckboot_rows"))
    if assignments:
        ctes += assigned(contents, source, assignments)
    ctes += [_unpack_cte(contents), *merged(contents, "duckboot_unpacked", groups + arms, points)]
    table, rank = "duckboot_buckets", rank_of(plan.rows)
    if assignments:
        ctes.append(cte("duckboot_joined", with_assigned(contents, groups + arms), True))
        table = "duckboot_joined"
    if groups:
        ctes.append(groups_cte(group_columns(spec), spec.population.heterogeneity, table, []))

    arm = "PARTITION BY " + ", ".join(f"{table}.{key}" for key in groups + arms) if groups + arms else ""
    values = ({"_group": "_group"} if groups else {}) | {key: f"{table}.{key}" for key in arms}
    values |= {"_key": "_key::UBIGINT", "_buckets": f"{BUCKETS}::UBIGINT"}
    values |= _unit_counts(contents, arm) | {name: name for name in contents.summed + contents.lists}
    clauses = [f"FROM {table}", joined(table, "duckboot_groups", groups) if groups else ""]
    if spec.population.variant and assignments:
        values["_shared"] = "0"
    elif spec.population.variant:
        ctes.append(cte("duckboot_shared", _shared_units(contents, groups)))
        clauses.append(joined(table, "duckboot_shared", groups))
        values |= {"_shared": "_shared", "_estimated": f"{rank} IS NOT NULL"}
    items = [sql if sql == name else f"{sql} AS {name}" for name, sql in values.items()]
    ctes.append(cte("duckboot_cells", select(items, *clauses)))
    arm_units = _arm_units(contents) if spec.population.variant and spec.population.by and not assignments else "NULL"
    checks = guard(contents, source) if assignments else ""
    return Reduction(ctes, list(values), groups, arm_units, checks, account(spec, source, None))


def _unpack_cte(contents: Contents) -> str:
    """Return the CTE duckboot_unpacked: the sketches' chosen rows, with their lists spread into the plan's columns.

    A missing number stops the statement. With daily looks, each row comes once for every look that knows of it.
    """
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


def _unit_counts(contents: Contents, arm: str) -> dict[str, str]:
    """Return SQL for each cell column that counts units, and for the covariates' columns, which sketches lack.

    Assignments give exact counts. Otherwise an arm's estimate is shared out among its buckets, and `arm` is the
    PARTITION BY clause for that.
    """
    plan, has_assignments = contents.plan, contents.spec.population.assignments is not None
    values = {
        "_size": "_assigned"
        if has_assignments
        else units.apportioned(rank_of(plan.rows), plan.rows, arm, prefers_rows=False)
    }
    for metric in plan.metrics:
        if counts_units(metric):
            unit_columns = [name for term in metric.terms if term.per_unit for name in term.columns]
            values |= dict.fromkeys([*unit_columns, metric.rows, metric.units], "_assigned")
        else:
            most_units = f"least({metric.rows}, _assigned)" if has_assignments else metric.rows
            values[metric.units] = units.apportioned(rank_of(metric.rows), most_units, arm, prefers_rows=True)
    for metric in plan.covariates:
        values |= {metric.rows: "_assigned", metric.units: "_assigned"} | {name: name for name in metric.columns}
    return values


def _shared_units(contents: Contents, groups: list[str]) -> str:
    """Return a query that estimates each group's number of units that are in several arms.

    Each bucket's least rank names one unit, so those units are a random sample. One of them is shared if its rank is
    the least in more than one arm.
    """
    rank, rows = rank_of(contents.plan.rows), contents.plan.rows
    inside = "_arm IS NOT NULL"
    if contents.spec.population.heterogeneity:
        inside += " AND NOT _rest"
    arm_rank = f"CASE WHEN {inside} THEN nullif({rank}, 1) END"
    items = [f"{arm_rank} AS _rank", f"sum({rows}) AS _rows", f"count({arm_rank}) AS _arms"]
    ranks = select([*groups, "_key", *items], "FROM duckboot_buckets", grouped([*groups, "_key", "_rank"]))
    items = ["min(_rank) AS _least", "sum(_rows) AS _rows", "(arg_min(_arms, _rank) > 1)::INTEGER AS _repeats"]
    buckets = select([*groups, *items], f"FROM ({ranks})", grouped([*groups, "_key"]))
    count = f"coalesce(round({units.estimate('_least', '_rows')} * avg(_repeats)), 0) AS _shared"
    return select([*groups, count], f"FROM ({buckets})", grouped(groups))


def _arm_units(contents: Contents) -> str:
    """Return SQL for each arm's estimated units over all the groups, as JSON, for the sample-ratio check.

    Units recur among the groups, so the ranks are merged first. The estimate is capped at the number of rows.
    """
    rank, rows = rank_of(contents.plan.rows), contents.plan.rows
    conditions = ["_arm IS NOT NULL"]
    if contents.spec.population.heterogeneity:
        conditions.append("_overall")
    look = f"{look_of(contents.spec)} AS look"
    items = [look, "_arm", f"min({rank}) AS _least", f"sum({rows}) AS _rows"]
    buckets = select(items, "FROM duckboot_buckets", where(conditions), "GROUP BY 1, _arm, _key")
    # A join may have put one part in several groups, and its rows count once.
    uses = "SELECT _arm, _part, count(*) AS _uses FROM duckboot_parts GROUP BY ALL HAVING _uses > 1"
    repeats = select(
        [look, "_arm", f"sum({rows} - {rows} / _uses) AS _repeats"],
        f"FROM duckboot_unpacked JOIN ({uses}) USING (_arm, _part)",
        "GROUP BY 1, _arm",
    )
    distinct_rows = "round(sum(_rows) - coalesce(any_value(_repeats), 0))"
    items = ["look", f"{LABEL} AS arm", f"least({units.estimate('_least', '_rows')}, {distinct_rows})::BIGINT AS units"]
    arms = select(items, f"FROM ({buckets})", f"LEFT JOIN ({repeats}) USING (look, _arm)", "GROUP BY 1, 2")
    return by_look(arms)
