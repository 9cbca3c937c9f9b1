"""Assignments beside sketches. Hashed into the same buckets, they count each bucket's units exactly."""

from dataclasses import replace

from duckboot.cells.clauses import cte, equal, grouped, select, statement
from duckboot.cells.logs import looks
from duckboot.cells.logs.clock import UNTIL
from duckboot.cells.logs.exposures import EXPOSED
from duckboot.cells.logs.homes import by_reads, conjuncts
from duckboot.cells.population import named, rows
from duckboot.cells.printing import over_rows
from duckboot.cells.reduction import group_keys
from duckboot.cells.sketches.building import unit_hashes
from duckboot.cells.sketches.contents import Contents, rank_of
from duckboot.cells.sketches.hashing import BUCKET, RANK
from duckboot.metrics import syntax
from duckboot.metrics.calls import ASSIGNED, reads_assignments
from duckboot.metrics.layout import Layout
from duckboot.metrics.numbers import covariate
from duckboot.sources import Source
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import failure


def assigned(contents: Contents, sketches: Source, assignments: Source) -> list[str]:
    """Return CTEs that end in duckboot_listed: a row for each assigned unit that `where` picks, with its bucket.

    Hashed into the same buckets as the sketches, the assignments count each bucket's units exactly. They are compiled
    as units without events, so that `where` treats them as it does beside raw rows.
    """
    spec, layout = contents.spec, contents.plan.layout
    inputs = Layout({(sql := covariate(name)): layout.inputs[sql] for name in spec.inference.covariates})
    ids = ", ".join(f"a.{identifier(name)}" for name in spec.sampling.unit)
    no_events = Source(f"(SELECT {ids}, s.* FROM {assignments.sql} AS a, {sketches.sql} AS s LIMIT 0)")
    # The sketches' own clock and looks apply to these units afterwards.
    timeless = spec.changed(as_of="9999-01-01", sequential=None)
    read = Layout(inputs.inputs | ({EXPOSED: "_exposed"} if spec.population.exposed_at else {}))
    ctes = rows(timeless, replace(contents.plan, layout=read), no_events, assignments, numbered=False, kept=False)
    ctes += unit_hashes("duckboot_rows", named("unit", spec.sampling.unit))
    # A unit has one row here, which is its own average.
    means = [f"{name} AS {layout.unit_inputs[f'avg({name})']}" for name in inputs.inputs.values()]
    listed = select(["*", f"{BUCKET} AS _key", f"{RANK} AS _rank", *means], "FROM duckboot_hashed")
    columns = f"SELECT list(lower(column_name)) AS _names FROM (DESCRIBE FROM {assignments.sql})"
    ctes = [cte("duckboot_assigned_columns", columns), cte("duckboot_enrolled", statement(ctes, listed), True)]

    known = "FROM duckboot_enrolled"
    if spec.population.sequential:
        first_look = "1"
        if spec.population.exposed_at:
            first_look = looks.look_at("_exposed")
            ctes.append(looks.looks(spec, "_exposed", "duckboot_enrolled"))
        known = select(["*", f"{looks.every_look(first_look)} AS _look"], known)
    elif spec.population.exposed_at:
        known += f" WHERE _exposed < {UNTIL}"
    return [*ctes, cte("duckboot_listed", known, False)]


def with_assigned(contents: Contents, keys: list[str]) -> str:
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


def guard(contents: Contents, sketches: Source) -> str:
    """Return a condition that stops the statement if the assignments do not fit the sketches.

    They may lack a column, or lack units, or make `where` ambiguous. A sketch names only one unit in each bucket, by
    its least rank, so those units stand for the rest.
    """
    spec = contents.spec
    cases = {}
    for name in (*by_reads(spec), spec.population.variant or "", *spec.inference.covariates):
        cases[f"(SELECT NOT list_contains(_names, {literal(name.lower())}) FROM duckboot_assigned_columns)"] = (
            f"[[assignments]] has no column {name!r}. Beside sketches, it must hold [[variant]], [[covariates]] and "
            "every [[by]] column, since each group's units are counted there."
        )
    keys = [*group_keys(spec), "_arm", "_key"]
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
        listed = reads_assignments(part).replace(ASSIGNED, "(SELECT _names FROM duckboot_assigned_columns)")
        cases[f"{listed} AND EXISTS ({picked})"] = (
            f"[[where]] {sql} could pick units or their events: [[assignments]] has its columns too, with other "
            "values than the sketches. Give [[assignments]] as a query that picks the units and leaves those columns "
            "out."
        )
    whens = [f"WHEN {fault} THEN {failure(message)}" for fault, message in cases.items()]
    return "\n    ".join(["CASE", *whens, "ELSE true END"])
