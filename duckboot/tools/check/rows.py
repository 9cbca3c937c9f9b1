"""Faults of single rows and units: copies that were loaded or joined twice, and units that sway a metric alone."""

from typing import Any

from duckboot.api.result import Result
from duckboot.cells.population import named
from duckboot.ids.columns import is_named_id
from duckboot.report.wording import figure, label
from duckboot.results.rows import Interval
from duckboot.support.sql_text import identifier
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject, is_date

_NEARLY_UNIQUE = 0.95  # a key with this many values for each distinct row is meant to tell the rows apart
_FEWEST_COPIED = 10  # rows that must have a copy, before a measure alone is believed
_MOST_SUSPECTS = 5  # extreme units, since each costs a run
_FEWEST_UNITS = 20  # among fewer units, any one has a strong pull
_EXTREME_SHARE = 0.1  # of a variable's variance, past which a unit is a suspect
# The pull at which a unit is reported. A skewed sample's largest value often has a fair pull, so the lower bar holds
# only where the tails look heavy too.
_STRONG_PULL, _STRONG_PULL_IN_HEAVY_TAILS = 0.8, 0.33
_MOST_SHOWN = 6  # columns that describe a unit in a note


def find_duplicates(subject: Subject) -> list[Finding]:
    """Return a finding if some rows are exact copies of others, and were probably loaded or joined twice.

    Rows of a few coarse columns repeat by nature. Copies count only where a column otherwise tells rows apart: a key
    (an id or a timestamp), or a measure (a floating-point number).
    """
    types = subject.types
    keys = [name for name, kind in types.items() if is_named_id(name, kind) or (is_date(kind) and kind != "DATE")]
    measures = [name for name, kind in types.items() if kind in ("DOUBLE", "FLOAT") and name not in keys]
    if subject.spec.sampling.frequency or not (keys or measures):
        return []
    rows, columns = subject.columns(types), [f"v{i}" for i in range(len(types))]
    row_hash = f"hash(hash({', '.join(f'hash({column}, {i})' for i, column in enumerate(columns))}))"
    [repeated_hashes] = subject.fetch_row([f"count(*) - count(DISTINCT {row_hash})"], rows)
    if not repeated_hashes:  # which spares grouping by every column
        return []
    items = ["count(*)", "sum(copies)::BIGINT", "count_if(copies > 1)"]
    items += [f"count(DISTINCT {column})" for column in columns]
    grouped = f"(SELECT {', '.join(columns)}, count(*) AS copies FROM {rows} GROUP BY ALL)"
    distinct_rows, total, copied, *counts = subject.fetch_row(items, grouped)
    distinct_values = dict(zip(types, counts, strict=True))
    telling = [name for name in keys if distinct_values[name] >= _NEARLY_UNIQUE * distinct_rows]
    # Chance ties in a measure would sometimes differ in another column. That shows only if most values are not tied,
    # and if at least two other columns vary.
    varying_columns = sum(count > 1 for count in counts)
    if copied >= _FEWEST_COPIED and total < 3 * distinct_rows and varying_columns > 2:
        telling += [name for name in measures if distinct_values[name] == distinct_rows]
    surplus = total - distinct_rows
    if not (telling and surplus):
        return []
    note = (
        f"{surplus:,} of the {total:,} rows are exact copies of another, down to {telling[0]!r}. Copies "
        "count twice and make the interval too narrow. Check the load and the joins, or use SELECT DISTINCT."
    )
    return [Finding(check="duplicate_rows", column=telling[0], count=surplus, note=note)]


def find_influential_units(subject: Subject, result: Result[Any]) -> list[Finding]:
    """Return a finding for each unit that moves a row of `result` far on its own.

    SQL finds the extreme units, and a run without each measures its pull: the row's shift in standard errors, whose
    square is about the unit's share of the variance. A unit is reported at a pull above `_STRONG_PULL`, or a lower one
    where the row is flagged for heavy tails.
    """
    spec, findings = subject.spec, []
    if spec.sampling.frequency or spec.inference.future:
        return []
    key_sql = f"hash({', '.join(map(identifier, spec.clusters or subject.types))})"
    for key, unit in _extreme_units(subject, key_sql):
        # Only the estimates are wanted, so the run has as few resamples as a level allows.
        without = subject.run(where=subject.where_also(f"{key_sql} <> {key}::UBIGINT"), resamples=50, level=0.8)
        estimates_without = {_row_name(row): _estimate(row) for row in without}
        pulls = []
        for row in result:
            before, after = _estimate(row), estimates_without.get(_row_name(row))
            if row.std_error and after is not None and "few_units" not in row.flags:
                pull = abs(after - before) / row.std_error
                if pull > (_STRONG_PULL_IN_HEAVY_TAILS if "heavy_tails" in row.flags else _STRONG_PULL):
                    pulls.append((pull, row, before, after))
        if pulls:
            pull, row, before, after = max(pulls, key=lambda entry: entry[0])
            note = (
                f"Without {unit}, {_row_name(row)} goes from {figure(before)} to {figure(after)}, a move of {pull:.1f} "
                "standard errors. Check it for errors, or use winsorized_mean or a median."
            )
            column = ", ".join(spec.clusters) or None
            findings.append(
                Finding(check="influential_unit", column=column, metric=row.metric, shift=after - before, note=note)
            )
    return findings


def _extreme_units(subject: Subject, key_sql: str) -> list[tuple[int, str]]:
    """Return the key and a description of each unit that holds much of a variable's variance in its group and arm.

    A unit is extreme by its total, or by that total's distance from what as many rows would give on average. These are
    the few that are worth a run without them. `key_sql` is SQL for the hash that identifies a unit.
    """
    spec, variables = subject.spec, subject.variables()
    if not variables:
        return []
    ids = [name for name, kind in subject.types.items() if is_named_id(name, kind)]
    shown = (spec.clusters or list(dict.fromkeys([*ids[:1], *subject.metric_columns()])))[:_MOST_SHOWN]
    texts = f"[{', '.join(f'{identifier(name)}::VARCHAR' for name in shown)}]"
    rows = subject.rows([*(f"({sql})::DOUBLE" for sql in variables), key_sql, texts])
    count, sample_keys = len(variables), named("by", spec.population.by)
    if spec.population.variant:
        sample_keys.append("_arm")
    # For variable i, s is a unit's total and n its number of values. In a sample, m is the mean value and t the mean
    # total, and each q sums one kind of squared distance.
    units = f"SELECT hash({', '.join([*sample_keys, '1'])}) AS sample, v{count} AS key, v{count + 1} AS texts, "
    if spec.clusters:
        units += ", ".join(f"sum(v{i}) AS s{i}, count(v{i}) AS n{i}" for i in range(count))
        units += f" FROM {rows} GROUP BY ALL"
    else:
        units += ", ".join(f"v{i} AS s{i}, (v{i} IS NOT NULL)::INTEGER AS n{i}" for i in range(count))
        units += f" FROM {rows}"
    means = ", ".join(f"sum(s{i}) / sum(n{i}) AS m{i}, avg(s{i}) AS t{i}" for i in range(count))
    squares = [square for i in range(count) for square in (f"(s{i} - n{i} * m{i}) ** 2", f"(s{i} - t{i}) ** 2")]
    totals = ", ".join(f"nullif(sum({square}), 0) AS q{i}" for i, square in enumerate(squares))
    shares = ", ".join(f"nullif({square} / q{i}, 'nan')" for i, square in enumerate(squares))
    extremes = subject.fetch_all(f"""
        WITH units AS {"" if spec.clusters else "NOT"} MATERIALIZED ({units}),
        means AS MATERIALIZED (SELECT sample, {means} FROM units GROUP BY sample HAVING count(*) >= {_FEWEST_UNITS}),
        totals AS (SELECT sample, {totals} FROM units JOIN means USING (sample) GROUP BY sample)
        SELECT key, any_value(texts)
        FROM units JOIN means USING (sample) JOIN totals USING (sample)
        WHERE greatest({shares}) > {_EXTREME_SHARE}
        GROUP BY key
        ORDER BY round(max(greatest({shares})), 6) DESC, key
        LIMIT {_MOST_SUSPECTS}
    """)
    noun = "the unit" if spec.clusters else "the row"
    return [
        (key, f"{noun} with " + ", ".join(f"{name} = {label(text)}" for name, text in zip(shown, values, strict=True)))
        for key, values in extremes
    ]


def _estimate(row: Any) -> Any:
    """Return the figure that a row's standard error is of: its estimate, or a comparison's difference."""
    return row.estimate if isinstance(row, Interval) else row.difference


def _row_name(row: Any) -> str:
    """Return how a note refers to a result row: by its metric, and by any variant and group."""
    name = row.metric if isinstance(row, Interval) else f"the difference in {row.metric} for {row.variant!r}"
    group = ", ".join(f"{column} = {label(value)}" for column, value in row.group.items())
    return f"{name} ({group})" if group and "overall" not in row.flags else name
