"""These rules say which columns may be ids. Every interface, the warehouses and `check` go by them."""

import re
from collections.abc import Callable, Iterable, Mapping

import duckdb

from duckboot.metrics import syntax
from duckboot.metrics.groups import grouping
from duckboot.metrics.plan import Metric, plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.sql_text import can_fail, identifier, literal

_KEYS = "id uid uuid guid key userid customerid sessionid clientid visitorid".split()
_ENTITIES = """account annotator buyer classroom client clinic cluster company cookie customer device doc document
    driver email employee hospital household member participant passage patient person player prompt rater respondent
    school seller session shop store student subject user username visitor""".split()
_MEASURES = """age amount cents cost count day days hour level minute month n num per percent price qty quantity rank
    score second seconds time total week year""".split()

# Python and DuckDB both read these patterns. A name is matched in lower case, with camelCase parted by underscores.
_HUMP = "([a-z])([A-Z])"
_ID_NAME = f"(^|[^a-z])({'|'.join(_KEYS)}|({'|'.join(_ENTITIES)})([^a-z]+(no|number|code|name|hash))?)[^a-z]*$"


def leaves_ids_open(spec: Spec) -> bool:
    """Return True if the request leaves open whether the rows, or the units, that it resamples are independent."""
    sampling = spec.sampling
    if sampling.independent or sampling.time or spec.inference.future or spec.population.sketched:
        return False
    return bool(with_judged_metrics(spec).metrics)


def checks_ids(spec: Spec) -> bool:
    """Return True if the source's own columns are checked as ids. With `assignments`, only that table's are."""
    return spec.population.assignments is None and leaves_ids_open(spec)


def with_judged_metrics(spec: Spec) -> Spec:
    """Return the request with only the metrics by which an id can be judged, and no goals. With no `unit`, all can.

    Beside a unit, a total is judged with its number of units held fixed, or any id at all would widen it. That can be
    done only for a function of sums, and a Python function does not say whether it is a total.
    """
    spec = spec.changed(primary=(), goals=None, margins=None)
    if not spec.sampling.unit:
        return spec
    return with_metrics_that(spec, lambda metric: metric.smooth or not metric.degree)


def with_metrics_that(spec: Spec, passes: Callable[[Metric], bool]) -> Spec:
    """Return a request that has no goals with only those of its SQL metrics whose every aggregate passes a test.

    Metrics that have windows of their own stay or go as one.
    """
    if isinstance(spec.population.metric_window, dict):
        is_kept = all(isinstance(metric, str) for metric in spec.metrics) and all(map(passes, plan(spec).metrics))
        return spec if is_kept else spec.changed(metrics=())
    texts = [text for text in spec.metrics if isinstance(text, str)]
    kept = tuple(text for text in texts if all(map(passes, plan(spec.changed(metrics=(text,))).metrics)))
    return spec.changed(metrics=kept)


def reads_units(metrics: Iterable[Metric]) -> bool:
    """Return True if any of the metrics runs over each unit's own aggregates, or counts the units."""
    return any(term.per_unit for metric in metrics for term in metric.terms)


def unit_parts(spec: Spec) -> list[str]:
    """Return the columns, in lower case, of a `unit` that has several. Each is checked as an id, whatever its name.

    A list makes each combination a unit. But ['doc_id', 'question'] may well be meant as questions within documents.
    """
    return [name.lower() for name in spec.sampling.unit] if len(spec.sampling.unit) > 1 else []


def is_id(spec: Spec, name: str, kind: str) -> bool:
    """Return True if a column with this name and DuckDB type is named like an id, or is a part of the unit."""
    return (is_named_id(name, kind) or name.lower() in unit_parts(spec)) and not name.startswith("duckboot_")


def candidates(spec: Spec, types: Mapping[str, str]) -> list[str]:
    """Return the columns that may be ids, and have no other part in the request. `types` are DuckDB's."""
    ids = [name for name, kind in types.items() if is_id(spec, name, kind)]
    taken = _no_candidates(spec) if ids else set()
    return [name for name in ids if name.lower() not in taken]


def _no_candidates(spec: Spec) -> set[str]:
    """Return the columns, in lower case, that are in use or are the whole unit."""
    return columns_in_use(spec) | ({name.lower() for name in spec.sampling.unit} - set(unit_parts(spec)))


def is_candidate_sql(spec: Spec, name: str) -> str:
    """Return a SQL condition that the text `name` is a candidate's name, for a statement that must find them itself.

    It cannot see a column's type, so `is_id` has the last word on what it picks.
    """
    parts, taken = (", ".join(map(literal, sorted(names))) for names in (unit_parts(spec), _no_candidates(spec)))
    is_named = f"regexp_matches({snake_case_sql(name)}, '{_ID_NAME}') OR list_contains([{parts}], lower({name}))"
    return f"(({is_named}) AND NOT list_contains([{taken}], lower({name})))"


def columns_in_use(spec: Spec) -> set[str]:
    """Return the columns, in lower case, that an option names, and the ids that a metric takes as numbers."""
    names = [*spec.sampling.strata, *spec.inference.covariates, spec.population.variant, spec.sampling.weight]
    names.append(spec.sampling.frequency)
    # An id that an expression reads, as `user_id % 2` does, may still repeat within a group.
    for group in (grouping(spec, entry) for entry in spec.population.by):
        names += [group.name] if group.expression is None else syntax.column_path(group.expression)[:1]
    names += [name for name in plan(spec).layout.source_columns("DOUBLE") if re.search(_ID_NAME, _snake_case(name))]
    return {name.lower() for name in names if name}


def is_named_id(name: str, kind: str) -> bool:
    """Return True if a column's name and DuckDB type are those of an id.

    A name that ends in a key, as `user_id` does, is believed even of a column that was read as floating-point numbers.
    One that ends in an entity must be of labels, and must not be a measure such as `orders_per_user`.
    """
    if not re.search(_ID_NAME, _snake_case(name)):
        return False
    if _words(name)[-1] in _KEYS:
        return is_label(kind) or bool(re.fullmatch(r"DOUBLE|BLOB|DECIMAL\(\d+,\s*0\)", kind))
    return is_label(kind) and not is_named_measure(name)


def is_named_key(name: str) -> bool:
    """Return True if a name can only be an id's, as `school_id` can. A bare `school` may hold years of schooling."""
    return not any(word in _ENTITIES for word in _words(name)[-1:])


def is_named_measure(name: str) -> bool:
    """Return True if a column's name has a word such as `count` or `price`, and so holds amounts."""
    return any(word in _MEASURES for word in _words(name))


def is_label(kind: str) -> bool:
    """Return True if a DuckDB type is text or whole numbers, and so can label things."""
    return bool(re.fullmatch(r"VARCHAR.*|ENUM.*|UUID|U?(INTEGER|[A-Z]+INT)", kind))


def has_id_values_sql(column: str, kind: str) -> str:
    """Return a SQL aggregate that is true if a column's values look like ids, whatever its name. Only `check` asks.

    There must be more of them than a month has days. Text must be codes such as u17, or long hashes. Whole numbers must
    count from 0 or 1 with under a tenth missing, and be used about evenly, which counts of things are not.
    """
    distinct = f"count(DISTINCT {column})"
    if kind == "VARCHAR":
        shape = rf"bool_and(regexp_full_match({column}, '[A-Za-z_-]+\d[\w-]*|[0-9a-f-]{{16,}}'))"
    elif kind.endswith(("INT", "INTEGER")):
        is_even = f"entropy({column}) > 0.9 * log2(greatest({distinct}, 1))"
        shape = f"min({column}) IN (0, 1) AND max({column}) < 1.1 * {distinct} AND {is_even}"
    else:
        shape = "false"
    return f"{distinct} > 32 AND {shape}"


def unreadable_columns(connection: duckdb.DuckDBPyConnection, source: Source, names: list[str]) -> list[str]:
    """Return those of a file's columns that stop any statement which reads them, since a value does not fit the type.

    A check must leave them alone, or it would cost the user a result that does not need them.
    """
    if not can_fail(source.sql):
        return []
    unreadable = []
    for name in names:
        try:
            with connection.cursor() as cursor:
                cursor.execute(f"SELECT max(hash({identifier(name)})) FROM {source.sql}").fetchall()
        except duckdb.Error:
            unreadable.append(name)
    return unreadable


def snake_case_sql(name: str) -> str:
    """Return SQL for the text `name` in lower case, with camelCase parted by underscores."""
    return rf"lower(regexp_replace({name}, '{_HUMP}', '\1_\2', 'g'))"


def _snake_case(name: str) -> str:
    return re.sub(_HUMP, r"\1_\2", name).lower()


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", _snake_case(name))
