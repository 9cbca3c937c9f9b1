"""The faults in an experiment's logs. They are those that `compare` flags, with where a sample-ratio fault lies."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from duckboot.analysis.design.labels import shares_by_label
from duckboot.api.result import Result
from duckboot.cells.clauses import select, statement
from duckboot.cells.logs.account import slot_of
from duckboot.cells.logs.binder import SEEN
from duckboot.cells.logs.duckdb_binder import DuckDBBinder
from duckboot.cells.logs.exposures import ASSIGNED, unit_ctes
from duckboot.ids.columns import is_label
from duckboot.inference.diagnostics import UNLIKELY, two_sided_p
from duckboot.inference.log_checks import stratified_difference
from duckboot.request.spec import Decision
from duckboot.support.arrays import Floats
from duckboot.support.sql_text import identifier, literal
from duckboot.tools.check.findings import HEALTH_CHECKS, Finding
from duckboot.tools.check.subject import Subject

_MOST_VALUES = 100  # of a column, the commonest of which are tried
_MOST_COLUMNS = 50


def flagged_faults(result: Result[Any]) -> list[Finding]:
    """Return a finding for each distinct fault that the health checks flagged in a result's rows."""
    notes = {(note.flag, str(note)): None for row in result for note in row.notes if note.flag in HEALTH_CHECKS}
    return [Finding(check=flag, note=text) for flag, text in notes]


def locate_sample_ratio(subject: Subject) -> list[Finding]:
    """Return a finding for each column of the assignments in which one value has unusual shares of the arms.

    A random split is blind to every such column. Values are compared within days, so that a ramp is no fault. A loss
    from one small segment can show here while the arms' totals still pass.
    """
    spec = subject.spec
    if spec.population.assignments is None or (spec.decision.split == "any" and not spec.population.ramp):
        return []
    tables = dict(_units_by_value(subject))
    tests = sum(len(values) * (len(arms) - 1) for values, arms, _ in tables.values())
    findings = []
    for column, (values, arms, units) in tables.items():
        p_values = [_differs_from_rest(units, position) for position in range(len(values))]
        failing = [position for position, p in enumerate(p_values) if p < UNLIKELY / tests]
        if not failing:
            continue
        # If one value has lost units then the others differ from their rest too, so the plan picks among them.
        sizes, plan = units.sum(axis=1), _planned_shares(spec.decision, arms)
        if spec.population.ramp:
            worst = min(failing, key=lambda position: (p_values[position], sizes[position].sum()))
        else:
            worst = max(failing, key=lambda position: _distance_from_plan(sizes[position], plan))
        segment = f"{column} IS NULL" if values[worst] is None else f"{column} = {literal(values[worst])}"
        inside, outside = (
            ", ".join(f"{arm!r} {size:,.0f}" for arm, size in zip(arms, counts, strict=True))
            for counts in (sizes[worst], sizes.sum(axis=0) - sizes[worst])
        )
        note = (
            f"The arms' sizes in {segment} ({inside}) are out of line with those elsewhere ({outside}). Find out why "
            "units are missing there, unless the arm itself changes that column."
        )
        findings.append(Finding(check="sample_ratio", column=column, count=int(sizes[worst].sum()), note=note))
    return findings


def _units_by_value(subject: Subject) -> Iterator[tuple[str, tuple[list[Any], list[str], Floats]]]:
    """Yield each column of labels in the assignments, with its values, the arms, and the units as [value, day, arm].

    A column is passed over if each of its values keeps to one arm, as an id does, or another name for the arm.
    """
    spec, population = subject.spec, subject.spec.population
    relation = subject.connection.sql(f"FROM {population.assignments.sql}")
    taken = {name.lower() for name in (*spec.sampling.unit, population.variant or "")}
    types = zip(relation.columns, map(str, relation.types), strict=True)
    columns = [name for name, kind in types if (is_label(kind) or kind == "BOOLEAN") and name.lower() not in taken]
    arm, day = identifier(population.variant or ""), slot_of(population, SEEN) if population.exposed_at else "0"
    ctes = unit_ctes(DuckDBBinder(spec, subject.source, population.assignments))
    for column in columns[:_MOST_COLUMNS]:
        counts = select(
            [
                f"{identifier(column)}::VARCHAR AS _value",
                f"{day} AS _day",
                f"{arm}::VARCHAR AS _arm",
                "count(*) AS _units",
            ],
            f"FROM {ASSIGNED} WHERE {arm} IS NOT NULL",
            "GROUP BY 1, 2, 3",
        )
        sized = f"SELECT *, sum(_units) OVER (PARTITION BY _value) AS _size FROM ({counts})"
        commonest = f"QUALIFY dense_rank() OVER (ORDER BY _size DESC, _value ASC) <= {_MOST_VALUES}"
        query = select(["_value", "_day", "_arm", "_units"], f"FROM ({sized})", commonest, "ORDER BY 3 ASC, 1 ASC")
        rows = subject.fetch_all(statement(ctes, query))
        values, days, arms = (list(dict.fromkeys(row[field] for row in rows)) for field in range(3))
        units = np.zeros((len(values), len(days), len(arms)))
        for value, moment, label, count in rows:
            units[values.index(value), days.index(moment), arms.index(label)] = count
        if (np.count_nonzero(units.sum(axis=1), axis=1) > 1).any():
            yield column, (values, arms, units)


def _differs_from_rest(units: Floats, value: int) -> float:
    """Return the least p-value, over the arms, that an arm has the same share of one value's units as of the others'.

    `units` is [value, day, arm]. Each test is Cochran, Mantel and Haenszel's, over the days.
    """
    everyone, inside, scores = units.sum(axis=0), units[value], []
    for arm in range(units.shape[2]):
        sizes, members = (
            np.column_stack([each[:, arm], each.sum(axis=1) - each[:, arm]]) for each in (everyone, inside)
        )
        scores.append(abs(stratified_difference(sizes, members, members, members)[1]))
    return float(two_sided_p(max(scores), np.inf))


def _planned_shares(decision: Decision, arms: list[str]) -> Floats:
    """Return each arm's planned share, which is an equal one unless `split` gives it."""
    given = shares_by_label(decision.split, arms) if isinstance(decision.split, dict) else {}
    shares = np.array([given.get(arm, 1.0) for arm in arms])
    return shares / shares.sum()


def _distance_from_plan(sizes: Floats, shares: Floats) -> float:
    """Return Pearson's χ² of the arms' sizes against their planned shares."""
    expected = sizes.sum() * shares
    return float(((sizes - expected) ** 2 / expected).sum())
