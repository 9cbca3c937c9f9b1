"""Which columns look like ids, and which like dates."""

import math
import re

from duckboot.cells.ids import candidates, is_label, is_named_id, is_named_measure, spoken_for
from duckboot.inference.clustering import FEWEST_IDS
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.support.quoting import identifier
from duckboot.tools.check.subject import Subject

HEAD = 100_000  # rows that are enough to judge a column by
_MOST = 8  # candidates of each kind, since each costs a run


def ids(subject: Subject) -> list[str]:
    """Columns whose name or values are those of an id."""
    if subject.spec.sampling.frequency or subject.spec.inference.future:
        return []
    return [*candidates(subject.spec, subject.types), *_shaped_like_ids(subject)][:_MOST]


def repeating(subject: Subject, names: list[str]) -> list[str]:
    if not names:
        return []
    tests = [f"count(DISTINCT v{i}) BETWEEN {FEWEST_IDS} AND count(v{i}) - 1" for i in range(len(names))]
    repeats = subject.one(tests, subject.rows([identifier(name) for name in names]))
    return [name for name, repeated in zip(names, repeats, strict=True) if repeated]


def fixing_arm(subject: Subject) -> list[str]:
    """Columns of labels, whatever their name, whose values each keep to one arm in the first rows."""
    names = (
        list(_other_labels(subject)) if subject.spec.population.variant and not subject.spec.sampling.frequency else []
    )
    if not names:
        return []
    pairs = [f"count(DISTINCT (v{i}, _arm)) FILTER (v{i} IS NOT NULL)" for i in range(len(names))]
    tests = [f"count(DISTINCT v{i}) = {each}" for i, each in enumerate(pairs)]
    head = f"(FROM {subject.rows([identifier(name) for name in names])} WHERE _arm IS NOT NULL LIMIT {HEAD})"
    return [name for name, fixes in zip(names, subject.one(tests, head), strict=True) if fixes]


def dates(subject: Subject) -> list[str]:
    """Date columns that the request could take as `time`."""
    if not could_take_time(subject.spec):
        return []
    names = (name for name, kind in _unassigned(subject).items() if is_date(kind))
    return [name for name in names if not re.search("birth|born|^dob$", name, re.I)][:_MOST]


def could_take_time(spec: Spec) -> bool:
    """A metric worked out for each unit could not."""
    per_unit = any(term.per_unit for metric in plan(spec).metrics for term in metric.terms)
    settled = (
        spec.sampling.time
        or spec.sampling.independent
        or spec.inference.future
        or spec.population.sketched
        or spec.population.assignments is not None
    )
    return not (settled or per_unit)


def is_date(kind: str) -> bool:
    return bool(re.fullmatch(r"DATE|TIMESTAMP[A-Z_ ]*", kind))


def _shaped_like_ids(subject: Subject) -> list[str]:
    """Many codes such as u17, or a numbering from 0 or 1 that is used about evenly and runs past a month's days."""
    kinds = {
        name: kind
        for name, kind in _other_labels(subject).items()
        if kind == "VARCHAR" or kind.endswith(("INT", "INTEGER"))
    }
    if not kinds:
        return []
    items = []
    for i, kind in enumerate(kinds.values()):
        coded = rf"bool_and(regexp_full_match(v{i}, '[A-Za-z_-]+\d[\w-]*|[0-9a-f-]{{16,}}'))"
        numbered = f"min(v{i}) IN (0, 1) AND max(v{i}) < 1.1 * count(DISTINCT v{i})"
        items.append(f"(count(DISTINCT v{i}), entropy(v{i}), {coded if kind == 'VARCHAR' else numbered})")
    profiles = subject.one(items, f"(FROM {subject.rows([identifier(name) for name in kinds])} LIMIT {HEAD})")
    return [
        name
        for name, (distinct, entropy, shaped) in zip(kinds, profiles, strict=True)
        if shaped and distinct > 32 and (kinds[name] == "VARCHAR" or entropy > 0.9 * math.log2(distinct))
    ]


def _other_labels(subject: Subject) -> dict[str, str]:
    """Columns of labels that are named like neither an id nor a measure, and that no metric reads."""
    read = subject.read_columns()
    return {
        name: kind
        for name, kind in _unassigned(subject).items()
        if is_label(kind) and not (is_named_id(name, kind) or is_named_measure(name) or name in read)
    }


def _unassigned(subject: Subject) -> dict[str, str]:
    taken = spoken_for(subject.spec)
    return {name: kind for name, kind in subject.types.items() if name.lower() not in taken}
