"""Rows that were probably loaded or joined twice."""

from duckboot.cells.ids import is_named_id
from duckboot.support.quoting import identifier
from duckboot.tools.check.columns import is_date
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject


def duplicates(subject: Subject) -> list[Finding]:
    """Rows of a few coarse columns repeat by nature. Copies count only where a column otherwise tells rows apart."""
    types = subject.types
    keys = [name for name, kind in types.items() if is_named_id(name, kind) or (is_date(kind) and kind != "DATE")]
    measures = [name for name, kind in types.items() if kind in ("DOUBLE", "FLOAT") and name not in keys]
    if subject.spec.sampling.frequency or subject.spec.population.sketched or not (keys or measures):
        return []
    rows = subject.rows([identifier(name) for name in types])
    values = {name: f"v{i}" for i, name in enumerate(types)}
    whole = f"hash(hash({', '.join(f'hash({each}, {i})' for i, each in enumerate(values.values()))}))"
    [suspects] = subject.one([f"count(*) - count(DISTINCT {whole})"], rows)
    if not suspects:
        return []
    items = ["count(*)", "sum(copies)::BIGINT", "count_if(copies > 1)"]
    items += [f"count(DISTINCT {each})" for each in values.values()]
    counted = f"(SELECT {', '.join(values.values())}, count(*) AS copies FROM {rows} GROUP BY ALL)"
    different, total, copied, *counts = subject.one(items, counted)
    distinct = dict(zip(types, counts, strict=True))
    telling = [name for name in keys if distinct[name] >= 0.95 * different]
    # Chance ties in a measure would sometimes differ in another column, and these never do.
    if copied >= 10 and total < 3 * different and sum(count > 1 for count in counts) > 2:
        telling += [name for name in measures if distinct[name] == different]
    if not telling or total == different:
        return []
    note = (
        f"{total - different:,} of the {total:,} rows are exact copies of another, down to {telling[0]!r}. Copies "
        "count twice and make the interval too narrow. Check the load and the joins, or use SELECT DISTINCT."
    )
    return [Finding(check="duplicate_rows", column=telling[0], count=total - different, note=note)]
