"""Units that sway a metric on their own. SQL finds the extreme ones, and a run without each measures its pull."""

from typing import Any

from duckboot.api.result import Result
from duckboot.cells.ids import is_named_id
from duckboot.cells.population import named
from duckboot.report.wording import figure, label
from duckboot.results.rows import Interval
from duckboot.support.quoting import identifier
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject

_MOST = 5
_FEWEST = 20  # among fewer units, any one has a strong pull


def influential(subject: Subject, result: Result[Any]) -> list[Finding]:
    """A unit's pull is the shift in standard errors; its square is about the unit's share of the variance."""
    spec, found = subject.spec, []
    if spec.sampling.frequency or spec.population.sketched or spec.inference.future:
        return []
    key = f"hash({', '.join(map(identifier, spec.clusters)) or ', '.join(map(identifier, subject.types))})"
    for value, name in _extremes(subject, key):
        without = subject.result(where=subject.narrowed(f"{key} <> {value}::UBIGINT"), resamples=50, level=0.8)
        after = {_name(row): _point(row) for row in without}
        pulls = []
        for row in result:
            point, other = _point(row), after.get(_name(row))
            if row.std_error and other is not None and "few_units" not in row.flags:
                pull = abs(other - point) / row.std_error
                # A skewed sample's largest value often has a fair pull, so the tails must look heavy too.
                if pull > (0.33 if "heavy_tails" in row.flags else 0.8):
                    pulls.append((pull, row, point, other))
        if pulls:
            pull, row, point, other = max(pulls, key=lambda each: each[0])
            note = (
                f"Without {name}, {_name(row)} goes from {figure(point)} to {figure(other)}, a move of {pull:.1f} "
                "standard errors. Check it for errors, or use winsorized_mean or a median."
            )
            column = ", ".join(spec.clusters) or None
            found.append(
                Finding(check="influential_unit", column=column, metric=row.metric, shift=other - point, note=note)
            )
    return found


def _extremes(subject: Subject, key: str) -> list[tuple[int, str]]:
    """The key and a description of each unit that holds much of a variable's variance in its group and arm."""
    spec, variables = subject.spec, subject.variables()
    if not variables:
        return []
    ids = [name for name, kind in subject.types.items() if is_named_id(name, kind)]
    shown = spec.clusters or list(dict.fromkeys([*ids[:1], *subject.read_columns()]))
    texts = f"[{', '.join(f'{identifier(name)}::VARCHAR' for name in shown[:6])}]"
    rows = subject.rows([*(f"({each})::DOUBLE" for each in variables), key, texts])
    count, groups = len(variables), [*named("by", spec.population.by), *["_arm"] * bool(spec.population.variant)]
    # A unit is extreme by its total or by its total's distance from what its rows would give on average.
    sums = ", ".join(f"sum(v{i}) AS s{i}, count(v{i}) AS n{i}" for i in range(count))
    singles = ", ".join(f"v{i} AS s{i}, (v{i} IS NOT NULL)::INTEGER AS n{i}" for i in range(count))
    units = f"SELECT hash({', '.join([*groups, '1'])}) AS sample, v{count} AS key, v{count + 1} AS texts, "
    units += f"{sums} FROM {rows} GROUP BY ALL" if spec.clusters else f"{singles} FROM {rows}"
    means = ", ".join(f"sum(s{i}) / sum(n{i}) AS m{i}, avg(s{i}) AS t{i}" for i in range(count))
    squares = [each for i in range(count) for each in (f"(s{i} - n{i} * m{i}) ** 2", f"(s{i} - t{i}) ** 2")]
    totals = ", ".join(f"nullif(sum({each}), 0) AS q{i}" for i, each in enumerate(squares))
    shares = ", ".join(f"nullif({each} / q{i}, 'nan')" for i, each in enumerate(squares))
    extremes = subject.fetched(f"""
        WITH units AS {"" if spec.clusters else "NOT"} MATERIALIZED ({units}),
        means AS MATERIALIZED (SELECT sample, {means} FROM units GROUP BY sample HAVING count(*) >= {_FEWEST}),
        totals AS (SELECT sample, {totals} FROM units JOIN means USING (sample) GROUP BY sample)
        SELECT key, any_value(texts)
        FROM units JOIN means USING (sample) JOIN totals USING (sample)
        WHERE greatest({shares}) > 0.1
        GROUP BY key
        ORDER BY round(max(greatest({shares})), 6) DESC, key
        LIMIT {_MOST}
    """)
    kind = "the unit" if spec.clusters else "the row"
    return [
        (value, f"{kind} with " + ", ".join(f"{name} = {label(text)}" for name, text in zip(shown, own, strict=False)))
        for value, own in extremes
    ]


def _point(row: Any) -> Any:
    return row.estimate if isinstance(row, Interval) else row.difference


def _name(row: Any) -> str:
    name = row.metric if isinstance(row, Interval) else f"the difference in {row.metric} for {row.variant!r}"
    group = ", ".join(f"{column} = {label(value)}" for column, value in row.group.items())
    return f"{name} ({group})" if group and "overall" not in row.flags else name
