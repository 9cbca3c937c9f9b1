"""Which table a column comes from. A table macro's compiler cannot see the schemas, so the statement finds out."""

from collections.abc import Iterable

from duckboot.cells.clauses import cte, select
from duckboot.metrics import syntax
from duckboot.metrics.groups import grouping
from duckboot.metrics.maturity import ASSIGNMENTS, SINCE
from duckboot.metrics.syntax import Node
from duckboot.metrics.windows import groups_by_time
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.sql_text import failure, failure_with, identifier, literal

CHECKED = "(SELECT _sound FROM duckboot_checks)"


def conjuncts(where: str | None) -> list[Node]:
    return syntax.conjuncts(syntax.parse(where, "where")) if where else []


def paths(node: Node) -> list[list[str]]:
    """Each column that the expression reads, in lower case, with any table before it."""
    found = (syntax.column_path(each) or syntax.receiver(each) for each in syntax.walk(node))
    return [[name.lower() for name in path] for path in found if path]


def arm(spec: Spec) -> list[str]:
    """The column that holds the arm. The past data of a plan may have none."""
    return [name] if (name := spec.population.past_variant or spec.population.variant) else []


def names(spec: Spec) -> list[str]:
    """The columns that the metrics and `where` read."""
    return sorted({path[0] for path in _read(spec)})


def reads_of(spec: Spec, by: str) -> list[str]:
    """The columns that an entry of `by` reads."""
    own = grouping(spec, by)
    return [own.name] if own.expression is None else [path[0] for path in paths(own.expression)]


def by_reads(spec: Spec) -> list[str]:
    """The columns that the groups follow from, besides the time since exposure."""
    return list(
        dict.fromkeys(name for by in spec.population.by if not groups_by_time(spec, by) for name in reads_of(spec, by))
    )


def picks_units(part: Node) -> str:
    """SQL for whether a condition reads the assignments alone."""
    read = [path[0] for path in paths(part) if path[0] != ASSIGNMENTS or not path[1:]]
    return f"(SELECT list_has_all(_assigned, {listed(read)}) FROM duckboot_columns)"


def assigned_names(part: Node) -> set[str]:
    """The columns that a condition reads, if they are all the assignments'."""
    return {path[1] if path[0] == ASSIGNMENTS and path[1:] else path[0] for path in paths(part)}


def qualified(spec: Spec, table: str, alias: str) -> list[str]:
    """A struct under the table's name, if the user's text writes `table.column`."""
    read = dict.fromkeys(identifier(path[1]) for path in _read(spec) if path[0] == table and path[1:])
    fields = ", ".join(f"{name} := {alias}.{name}" for name in read)
    return [f"struct_pack({fields}) AS {table}"] if read else []


def checks(spec: Spec, events: Source, assignments: Source) -> list[str]:
    """CTEs that end in duckboot_checks, which stops the statement where the request could be read in two ways."""
    settled = {name.lower() for name in (*spec.sampling.unit, *arm(spec))} | (
        {SINCE} if spec.population.exposed_at else set()
    )
    loose = [name for name in names(spec) if name not in settled]
    items = [
        f"(SELECT list(lower(column_name)) FROM (DESCRIBE FROM {assignments.sql})) AS _assigned",
        "list(lower(column_name)) AS _logged",
        "min(column_name) FILTER (WHERE regexp_matches(column_type, '^(DATE|TIMESTAMP)[^[]*$')) AS _dated",
    ]
    schemas = select(items, f"FROM (DESCRIBE FROM {events.sql})")
    shared = f"list_intersect(list_intersect(_assigned, _logged), {listed(loose)}) AS _shared"
    columns = cte("duckboot_columns", select(["*", shared], f"FROM ({schemas})"), True)
    cases = []
    if spec.population.exposed_at and not spec.population.event_time:
        ask = failure_with(
            "The events have a time, in '{}', and those before exposure must not count. Give it as [[event_time]]. If "
            "it is not when they happened, leave it out with a query.",
            "_dated",
        )
        cases.append(f"WHEN _dated IS NOT NULL THEN {ask}")
    if loose:
        ambiguous = failure_with(
            "The events and the assignments both have '{}', with different values. Put events. or assignments. before "
            "the name, or leave one of the two columns out with a query.",
            "array_to_string(list_sort(_shared), ''' and ''')",
        )
        cases.append(f"WHEN EXISTS ({_disagreeing(spec, events, assignments, loose)}) THEN {ambiguous}")
    sound = "\n    ".join(["CASE", *cases, "ELSE true END"]) if cases else "true"
    return [columns, cte("duckboot_checks", select([f"{sound} AS _sound"], "FROM duckboot_columns"), True)]


def placement(spec: Spec) -> str:
    """A condition that stops the statement if a column that every unit needs is in the events alone."""
    needed = {
        "variant": arm(spec),
        "by": by_reads(spec),
        "strata": spec.sampling.strata,
        "covariates": spec.inference.covariates,
    }
    faults = []
    for option, names in needed.items():
        for name in names:
            cure = " To pick events by it, use [[where]] or FILTER." * (option == "by")
            misplaced = (
                f"[[{option}]] column {name!r} must be in the assignments, or units with no events lack it.{cure}"
            )
            held = f"(SELECT list_contains(_assigned, {literal(name.lower())}) FROM duckboot_columns)"
            faults.append(f"WHEN NOT {held} THEN {failure(misplaced)}")
    return "\n    ".join(["CASE", *faults, "ELSE true END"]) if faults else ""


def _disagreeing(spec: Spec, events: Source, assignments: Source, names: list[str]) -> str:
    """The events of assigned units that no row of the assignments matches in the shared columns.

    A natural join finds those columns by itself. With none shared, DuckDB scans neither table.
    """
    ids = [f"{identifier(name)} AS duckboot_id{i}" for i, name in enumerate(spec.sampling.unit)]
    # COLUMNS must find at least one. Values meet as text, since their types may not compare. 1, 1.0 and true agree.
    chosen = f"COLUMNS(lambda name: list_contains({listed([*names, 'duckboot_one'])}, lower(name)))"
    text = f"list_transform([{chosen}], lambda v: coalesce(TRY_CAST(v AS DOUBLE)::VARCHAR, v::VARCHAR, chr(0)))[1]"
    shared = "WHERE (SELECT len(_shared) > 0 FROM duckboot_columns)"
    logged, assigned = (
        f"SELECT {', '.join(ids)}, {text} FROM (SELECT *, 1 AS duckboot_one FROM {each.sql}) {shared}"
        for each in (events, assignments)
    )
    using = ", ".join(f"duckboot_id{i}" for i in range(len(ids)))
    return f"WITH a AS ({assigned}) FROM ({logged}) AS e SEMI JOIN a USING ({using}) NATURAL ANTI JOIN a AS b"


def _read(spec: Spec) -> list[list[str]]:
    metrics = [syntax.parse(each, "metric") for each in spec.metrics if isinstance(each, str)]
    return [path for node in (*metrics, *conjuncts(spec.population.where)) for path in paths(node)]


def listed(names: Iterable[str]) -> str:
    return f"[{', '.join(literal(name.lower()) for name in names)}]::VARCHAR[]"
