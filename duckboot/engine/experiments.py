"""Several experiments in one log. Each is a request of its own, whose `where` picks its rows.

Such a request keeps its `experiment`, which tells a run that other tests share its options. Python runs a statement for
each test, and `statement_for_all` does the same within one statement, for the SQL functions.
"""

from dataclasses import replace

from duckboot.analysis.design.labels import find_label
from duckboot.analysis.job import Answer
from duckboot.cells.clauses import cte, select, statement, where
from duckboot.cells.logs.column_ownership import conjuncts, paths
from duckboot.engine.statement import Statement
from duckboot.metrics import syntax
from duckboot.metrics.groups import as_column
from duckboot.metrics.maturity import ASSIGNMENTS
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, TooEarlyError
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison, by_columns
from duckboot.sources import Source
from duckboot.support.sql_text import failure, identifier, unless

NO_REPLICATES = "Experiments are not resampled together. Pick one with [[where]], and ask for its replicates."
_IS_PICKED = "duckboot_in_experiment"


def conditions_on_name(spec: Spec) -> list[syntax.Node]:
    """Return the parts of `where` that read only the column `experiment`, and so rule whole experiments out."""
    name = (spec.population.experiment or "").lower()
    return [
        conjunct
        for conjunct in conjuncts(spec.population.where)
        if paths(conjunct) and all(path in ([name], [ASSIGNMENTS, name]) for path in paths(conjunct))
    ]


def listing_sql(spec: Spec, log: Source) -> str:
    """Return a query for each experiment that `where` does not rule out by name, in order, with any NULL last.

    The columns are its `label`, that label's `text`, and the `size` of its part of the log. The query fails if there
    are no experiments, or too many.
    """
    name = spec.population.experiment or ""
    conditions = map(syntax.render, conditions_on_name(spec))
    items = [f"{identifier(name)} AS label", "count(*) AS size"]
    sizes = select(items, f"FROM {log.sql} AS {ASSIGNMENTS}", where(conditions), "GROUP BY 1")
    none = failure(f"No row names an experiment in {name!r}. Check that column, and [[where]].")
    too_many = failure(
        f"[[experiment]] column {name!r} has over {limits.EXPERIMENTS:,} values. Pick some of them with [[where]]."
    )
    named = "count(label) OVER ()"
    return select(
        ["label", "label::VARCHAR AS text", "size"],
        f"FROM (SELECT 1) LEFT JOIN ({sizes}) ON true",  # so that an empty log has a row to fail on
        "QUALIFY " + unless({f"{named} = 0": none, f"{named} > {limits.EXPERIMENTS}": too_many}),
        "ORDER BY 1 ASC NULLS LAST",
    )


def request_of_one(spec: Spec, condition: str) -> Spec:
    """Return the request for the one experiment whose rows meet a condition."""
    return spec.changed(where=" AND ".join([condition, *map(syntax.render, conjuncts(spec.population.where))]))


def with_experiment_as_group(spec: Spec) -> Spec:
    """Return the request as the result of all its experiments shows it, with their column first among `by`."""
    return spec.changed(by=(as_column(spec.population.experiment or ""), *spec.population.by))


def with_own_split(spec: Spec, arms: set[str]) -> Spec:
    """Return one experiment's request without the shares in `split` of arms that it lacks, which are other tests'."""
    split = spec.decision.split
    if not isinstance(split, dict):
        return spec
    return spec.changed(split={name: share for name, share in split.items() if find_label(name, arms) is not None})


def unread_rows(spec: Spec, error: DuckbootError) -> list[Answer[Comparison]]:
    """Return an empty row for each metric of an experiment that could not be read, with the error as its note.

    The rows are invalid, unless the test is only too young.
    """
    planned, inference, answers = plan(spec), spec.inference, []
    for position in planned.shown:
        row = Comparison(
            metric=planned.metrics[position].name,
            variant="",
            control="",
            level=inference.level,
            resamples=inference.resamples,
            seed=inference.seed,
        )
        if isinstance(error, TooEarlyError):
            row.add(Note("too_early", reason=str(error)))
            decision = "continue" if spec.population.sequential else "inconclusive"
        else:
            row.invalidate(Note("unreadable_experiment", reason=str(error)))
            decision = "invalid"
        if spec.decision.goals:
            row.set_decision(decision, row.notes.copy())
        if spec.population.heterogeneity:  # where only the overall row's decision counts
            row.add(Note("overall"))
        answers.append(Answer(row, position))
    return answers


def statement_for_all(each: Statement) -> str:
    """Return one statement that runs `each` for every experiment, and gives all their rows.

    A macro is compiled before the experiments are known. So a recursive CTE takes the next one at each of its steps.
    The sources should be CTEs that store their rows, since every step reads them.
    """
    log = each.assignments or each.source
    number = "row_number() OVER (ORDER BY label ASC NULLS LAST) AS number"
    numbered = select(["*", number], f"FROM ({listing_sql(each.spec, log)})")
    latest = "(SELECT max(duckboot_number) FROM duckboot_tests)"
    count = "(SELECT count(label) FROM duckboot_experiments)"
    first, following = (_rows_of_experiment(each, position) for position in ("1", f"{latest} + 1"))
    steps = f"({first})\nUNION ALL\nFROM ({following})\nWHERE {latest} < {count}"
    name = identifier(by_columns(with_experiment_as_group(each.spec))[0])
    rows = select(
        [f"listed.label AS {name}", "duckboot_tests.* EXCLUDE (duckboot_number, duckboot_row)"],
        "FROM duckboot_tests LEFT JOIN duckboot_experiments AS listed ON listed.number = duckboot_number",
        "ORDER BY duckboot_number ASC, duckboot_row ASC",
    )
    return statement([f"RECURSIVE {cte('duckboot_experiments', numbered, True)}", cte("duckboot_tests", steps)], rows)


def _rows_of_experiment(each: Statement, number: str) -> str:
    """Return a query for one experiment's result rows, each numbered. `number` is SQL for the experiment's position."""
    log, column = each.assignments or each.source, identifier(each.spec.population.experiment or "")
    is_picked = f"{column}::VARCHAR = (SELECT text FROM duckboot_experiments WHERE number = {number})"
    marked = replace(log, sql=f"(SELECT *, {is_picked} AS {_IS_PICKED} FROM {log.sql})")
    one = replace(each, assignments=marked) if each.assignments else replace(each, source=marked)
    one = replace(one, spec=request_of_one(each.spec, _IS_PICKED))
    return select([f"{number} AS duckboot_number", "row_number() OVER () AS duckboot_row", "*"], f"FROM ({one.sql()})")
