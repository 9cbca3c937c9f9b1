"""This folder plans the columns that a metric's text needs, and works out the metric's value from them.

From text to plan:
    syntax/              DuckDB's syntax trees
    spelling.py          which aggregate a call names, in one spelling, and advice for names that are not ours
    plan.py              `plan(spec)`: each metric as an expression of terms, one for each aggregate call
    calls.py             one call to its term
    arguments.py         SQL for a call's arguments, over a row or over a unit's aggregates
    numbers.py           SQL that takes a value as a number
    layout.py            the inputs and cell columns that the terms ask for
    python_functions.py  a metric that is a Python function: what it is handed, and how its answer is read
    degree_and_range.py  how a metric grows with the sample, and the range that it keeps
    groups.py            what `by` groups by, and window functions over those groups
    windows.py           for raw logs, each metric's window of time from exposure
    maturity.py          for raw logs, how long a unit must wait before it counts

The aggregates:
    aggregate.py         what an aggregate declares
    aggregates/          the registry, with a file for each kind
    plain_sql.py         our own aggregates as plain SQL, for queries

From cells to values:
    estimators/          each kind of term, and the estimator that binds it to a sample's cells
    evaluation.py        the expression that combines the terms, and the user's macros
"""
