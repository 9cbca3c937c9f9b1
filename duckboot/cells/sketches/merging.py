"""Reads sketches as the engine's cells: each bucket of each group's arm is one cell."""

import itertools
import math
from collections import Counter
from dataclasses import replace

from duckboot.cells.clauses import Query, cte, equal, grouped, joined, select, statement, where
from duckboot.cells.logs import looks
from duckboot.cells.logs.account import account_of_totals
from duckboot.cells.logs.clock import UNTIL, clock_ctes
from duckboot.cells.logs.column_ownership import by_reads, conjuncts
from duckboot.cells.logs.duckdb_binder import account_json
from duckboot.cells.logs.exposures import EXPOSED
from duckboot.cells.plan import arm_columns
from duckboot.cells.population import group_columns, named, rows
from duckboot.cells.printing import groups_cte, over_rows
from duckboot.cells.reduction import LABEL, Reduction, group_keys, look_of, units_by_look
from duckboot.cells.sketches import hashing
from duckboot.cells.sketches.building import unit_hashes
from duckboot.cells.sketches.compatibility import checked_row_ctes
from duckboot.cells.sketches.contents import DAMAGED, Contents, counts_units, rank_of, readable_contents
from duckboot.cells.sketches.hashing import BUCKET, BUCKETS, RANK
from duckboot.metrics import syntax
from duckboot.metrics.arguments import reads_assignments
from duckboot.metrics.estimators.sums import Product, SumsTerm
from duckboot.metrics.layout import ColumnLayout
from duckboot.metrics.numbers import checked_covariate
from duckboot.metrics.plan import Plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.sql_text import failure, identifier, literal, unless


def reduction(spec: Spec, plan: Plan, source: Source, assignments: Source | None) -> Reduction:
    """Return the SQL that merges the chosen sketches into cells, one for each bucket of each group's arm.

    A sketch stores sums for buckets of hashed units, and the engine resamples those buckets. Assignments give each
    bucket's exact number of units. Without them it is estimated from each bucket's least rank, which is the smallest
    hash among its units.
    """
    contents, groups = readable_contents(spec), group_keys(spec.population)
    arms = arm_columns(bool(spec.population.variant), spec.population.heterogeneity)
    points = [f"flatten(list({name})) AS {name}" for name in contents.lists]
    ctes = checked_row_ctes(contents, source)
    if spec.population.exposed_at and not spec.population.event_time:  # the units need a clock, if the sums do not
        ctes += clock_ctes(spec.population, event_times="")
    if spec.population.sequential and not spec.population.exposed_at:
        ctes += looks.look_ctes(spec, "_time", "duckboot_rows")
    if assignments:
        ctes += _assigned_unit_ctes(contents, source, assignments)
    ctes += [_unpack_cte(contents), *merge_buckets(contents, "duckboot_unpacked", groups + arms, points)]
    table, rank = "duckboot_buckets", rank_of(plan.rows)
    if assignments:
        ctes.append(cte("duckboot_joined", _buckets_with_assigned(contents, groups + arms), kept=True))
        table = "duckboot_joined"
    if groups:
        ctes.append(groups_cte(group_columns(spec.population), spec.population.heterogeneity, table, []))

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
    ctes.append(cte("duckboot_cells", Query(values, *clauses).sql))
    arm_units = _arm_units(contents) if spec.population.variant and spec.population.by and not assignments else "NULL"
    checks = _assignments_guard(contents, source) if assignments else ""
    if spec.population.exposed_at:
        overall = " AND _overall" if spec.population.heterogeneity else ""
        ctes.append(account_of_totals(spec, f"duckboot_enrolled WHERE _exposed < {UNTIL}{overall}"))
    elif spec.population.event_time:
        ctes.append(account_of_totals(spec))
    return Reduction(ctes, list(values), groups, arm_units, checks, account_json(spec, source, None))


def _unpack_cte(contents: Contents) -> str:
    """Return the CTE duckboot_unpacked: the sketches' chosen rows, with their lists spread into the plan's columns.

    A missing number stops the statement. With daily looks, each row comes once for every look that knows of it. The
    stored lists are read at `_places`, which says where each of the request's numbers lies in them.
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
        unpacked = looks.at_every_look(f"({unpacked})", looks.look_at("_time"), "_look")
    return cte("duckboot_unpacked", unpacked, kept=False)


def _unit_counts(contents: Contents, arm: str) -> dict[str, str]:
    """Return SQL for each cell column that counts units, and for the covariates' columns, which sketches lack.

    A unit may recur in several sketches, so such counts cannot be stored and added up. Assignments give them exactly.
    Otherwise an arm's estimated units are shared out among its buckets, and `arm` is the PARTITION BY clause for that.
    """
    plan, has_assignments = contents.plan, contents.spec.population.assignments is not None
    if has_assignments:
        values = {"_size": "_assigned"}
    else:
        values = {"_size": hashing.apportion_units(rank_of(plan.rows), plan.rows, arm, prefers_rows=False)}
    for metric in plan.metrics:
        if counts_units(metric):
            unit_columns = [name for term in metric.terms if term.per_unit for name in term.columns]
            values |= dict.fromkeys([*unit_columns, metric.rows, metric.units], "_assigned")
        else:
            most_units = f"least({metric.rows}, _assigned)" if has_assignments else metric.rows
            values[metric.units] = hashing.apportion_units(rank_of(metric.rows), most_units, arm, prefers_rows=True)
    for metric in plan.covariates:
        values |= {metric.rows: "_assigned", metric.units: "_assigned"} | {name: name for name in metric.columns}
    return values


def _shared_units(contents: Contents, groups: list[str]) -> str:
    """Return a query that estimates each group's number of units that are in several arms.

    Such units make the arms dependent, and a sketch does not list them. But each bucket keeps the least of its units'
    hashes (ranks), which picks one unit at random. That unit is in several arms if they have the same least rank. The
    share of such buckets is multiplied by the estimated number of units.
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
    count = f"coalesce(round({hashing.estimate_units('_least', '_rows')} * avg(_repeats)), 0) AS _shared"
    return select([*groups, count], f"FROM ({buckets})", grouped(groups))


def _arm_units(contents: Contents) -> str:
    """Return SQL for each arm's estimated units over all the groups, as JSON, for the sample-ratio check.

    A unit may recur in several groups, so the groups' counts cannot be added. The estimate is made afresh from each
    bucket's least hash (rank) over all the groups, and is capped at the number of rows.
    """
    rank, rows = rank_of(contents.plan.rows), contents.plan.rows
    conditions = ["_arm IS NOT NULL"]
    if contents.spec.population.heterogeneity:
        conditions.append("_overall")
    look = f"{look_of(contents.spec.population)} AS look"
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
    items = [
        "look",
        f"{LABEL} AS arm",
        f"least({hashing.estimate_units('_least', '_rows')}, {distinct_rows})::BIGINT AS units",
    ]
    arms = select(items, f"FROM ({buckets})", f"LEFT JOIN ({repeats}) USING (look, _arm)", "GROUP BY 1, 2")
    return units_by_look(arms)


# Assignments beside sketches


def _assigned_unit_ctes(contents: Contents, sketches: Source, assignments: Source) -> list[str]:
    """Return CTEs that end in duckboot_listed: a row for each assigned unit that `where` picks, with its bucket.

    Hashed into the same buckets as the sketches, the assignments count each bucket's units exactly. They are compiled
    as units without events, so that `where` treats them as it does beside raw rows.
    """
    spec, layout = contents.spec, contents.plan.layout
    inputs = ColumnLayout({(sql := checked_covariate(name)): layout.inputs[sql] for name in spec.inference.covariates})
    ids = ", ".join(f"a.{identifier(name)}" for name in spec.sampling.unit)
    no_events = Source(f"(SELECT {ids}, s.* FROM {assignments.sql} AS a, {sketches.sql} AS s LIMIT 0)")
    # The sketches' own clock and looks apply to these units afterwards.
    timeless = spec.changed(as_of="9999-01-01", sequential=None)
    read = ColumnLayout(inputs.inputs | ({EXPOSED: "_exposed"} if spec.population.exposed_at else {}))
    ctes = rows(timeless, replace(contents.plan, layout=read), no_events, assignments, numbered=False, kept=False)
    ctes += unit_hashes("duckboot_rows", named("unit", spec.sampling.unit))
    # A unit has one row here, which is its own average.
    means = [f"{name} AS {layout.unit_inputs[f'avg({name})']}" for name in inputs.inputs.values()]
    listed = select(["*", f"{BUCKET} AS _key", f"{RANK} AS _rank", *means], "FROM duckboot_hashed")
    columns = f"SELECT list(lower(column_name)) AS _names FROM (DESCRIBE FROM {assignments.sql})"
    ctes = [cte("duckboot_assigned_columns", columns), cte("duckboot_enrolled", statement(ctes, listed), kept=True)]

    known = "FROM duckboot_enrolled"
    if spec.population.sequential:
        first_look = "1"
        if spec.population.exposed_at:
            first_look = looks.look_at("_exposed")
            ctes += looks.look_ctes(spec, "_exposed", "duckboot_enrolled")
        known = looks.at_every_look("duckboot_enrolled", first_look, "_look")
    elif spec.population.exposed_at:
        known += f" WHERE _exposed < {UNTIL}"
    return [*ctes, cte("duckboot_listed", known, kept=False)]


def _buckets_with_assigned(contents: Contents, keys: list[str]) -> str:
    """Return a query for the sketches' buckets, each with its count of `_assigned` units and their covariates' sums.

    A bucket whose units have no rows is missing from the sketches, and comes here with sums of 0.
    """
    plan = contents.plan
    covariate_columns = {name for metric in plan.covariates for name in metric.columns}
    covariate_sums = {
        name: over_rows(column, name) for column, name in plan.layout.columns.items() if name in covariate_columns
    }
    items = [
        *keys,
        "_key",
        "count(*)::DOUBLE AS _assigned",
        *(f"{sql} AS {name}" for name, sql in covariate_sums.items()),
    ]
    counted = select(items, "FROM duckboot_listed", grouped([*keys, "_key"]))
    centres = {name for term in contents.terms for name in term.centres}
    items = [f"a.{key}" for key in [*keys, "_key", "_assigned", *covariate_sums]]
    items += [
        f"any_value({name}) OVER (PARTITION BY {', '.join(f'a.{key}' for key in keys)}) AS {name}"
        if name in centres
        else f"coalesce({name}, 0) AS {name}"
        for name in contents.summed
    ]
    items += [f"coalesce({rank_of(name)}, 1) AS {rank_of(name)}" for name in contents.ranked]
    items += contents.lists
    return select(
        items, f"FROM ({counted}) AS a", f"LEFT JOIN duckboot_buckets AS b ON {equal('a', 'b', [*keys, '_key'])}"
    )


def _assignments_guard(contents: Contents, sketches: Source) -> str:
    """Return a condition that stops the statement if the assignments do not fit the sketches.

    They may lack a column, or lack units that were sketched, or make `where` ambiguous. A sketch identifies only one
    unit in each bucket, the one with the least hash (rank), so only those units are looked up.
    """
    spec = contents.spec
    cases = {}
    for name in (*by_reads(spec), spec.population.variant or "", *spec.inference.covariates):
        cases[f"(SELECT NOT list_contains(_names, {literal(name.lower())}) FROM duckboot_assigned_columns)"] = (
            f"[[assignments]] has no column {name!r}. Beside sketches, it must hold [[variant]], [[covariates]] and "
            "every [[by]] column, since each group's units are counted there."
        )
    keys = [*group_keys(spec.population), "_arm", "_key"]
    if spec.population.heterogeneity:
        keys.append("_rest")
    options = "[[assignments]] and [[exposed_at]]" if spec.population.exposed_at else "[[assignments]]"
    same = f"{equal('a', 'b', keys)} AND a.{rank_of(contents.plan.rows)} = b._rank"
    cases[f"EXISTS (FROM duckboot_unpacked AS a ANTI JOIN duckboot_listed AS b ON {same})"] = (
        "The sketches hold units that [[assignments]] lacks, or gives another arm or group. Sketch the rows with "
        f"{options} too, and read them with the same."
    )
    for part in conjuncts(spec.population.where):
        sql = syntax.render(part)
        left_out = f"SELECT duckboot_bucket, duckboot_ranks[1] AS _least FROM {sketches.sql} WHERE ({sql}) IS NOT TRUE"
        picked = f"FROM ({left_out}) SEMI JOIN duckboot_listed ON duckboot_bucket = _key AND _least = _rank"
        listed = reads_assignments(part, "(SELECT _names FROM duckboot_assigned_columns)")
        cases[f"{listed} AND EXISTS ({picked})"] = (
            f"[[where]] {sql} could pick units or their events: [[assignments]] has its columns too, with other "
            "values than the sketches. Give [[assignments]] as a query that picks the units and leaves those columns "
            "out."
        )
    return unless({fault: failure(message) for fault, message in cases.items()})


# Adding up the rows of each bucket, which a cluster does too


def merge_buckets(contents: Contents, table: str, keys: list[str], extra: list[str]) -> list[str]:
    """Return CTEs that end in duckboot_buckets, which adds up the table's rows for each bucket and value of `keys`.

    This is how sketches of several days or files become one.

    Centred sums are first moved to the mean of all their rows, so that no power of a large mean is ever formed.
    The table has the `keys`, the bucket as `_key`, and the sums and least ranks. `extra` has further aggregates.
    """
    centred = [term for term in contents.terms if term.centres]
    centres = {
        name: f"sum({name} * {term.rows}) / sum({term.rows}) AS {name}_all" for term in centred for name in term.centres
    }
    values = {name: f"sum({name})" for name in contents.summed}
    values |= {name: f"sum({_recentred_sum(term, product)})" for term in centred for product, name in term.sums.items()}
    values |= {name: f"any_value({name}_all)" for name in centres}
    values |= {rank_of(name): f"min({rank_of(name)})" for name in contents.ranked}

    ctes, join = [], ""
    if centres:
        ctes.append(cte("duckboot_centres", select([*keys, *centres.values()], f"FROM {table}", grouped(keys))))
        join = joined(table, "duckboot_centres", keys)
    bucket_keys = [f"{table}.{key}" for key in [*keys, "_key"]]
    items = [*bucket_keys, *(f"{sql} AS {name}" for name, sql in values.items()), *extra]
    return [*ctes, cte("duckboot_buckets", select(items, f"FROM {table}", join, grouped(bucket_keys)), kept=True)]


def _recentred_sum(term: SumsTerm, product: Product) -> str:
    """Return SQL that moves a stored sum of a product of variables from its own centres to the common ones.

    With d the shift of a centre, the binomial theorem gives sum((x + d)^p) from the stored sums of lower powers of x.
    Each sketch took its sums about its own means (centres), so they can be added only after this.
    """
    powers, summands = Counter(product), []
    for kept_powers in itertools.product(*(range(power + 1) for power in powers.values())):
        lower = Counter(dict(zip(powers, kept_powers, strict=True)))
        factors = [term.sums[tuple(sorted(lower.elements()))]]
        for variable, power in powers.items():
            kept = lower[variable]
            shift = f"coalesce({term.centres[variable]} - {term.centres[variable]}_all, 0)"
            factors += [shift] * (power - kept)
            if 0 < kept < power:
                factors.append(str(math.comb(power, kept)))
        summands.append(" * ".join(factors))
    return " + ".join(summands)
