"""Finds out what the names in a query stand for. It knows nothing of how the query will be resampled.

In reading order:

- `parsing.py`: parses a query, and words the refusal of a part of it.
- `catalog.py`: asks the database about columns, types, views and macros.
- `calls.py`: finds aggregates and windows, and expands scalar macros and the aggregates that DuckDB lacks.
- `tables.py`: resolves each table and its unit, expands views and table macros, and lists a PIVOT's columns.

The route by halves needs the whole query resolved at once:

- `expansion.py`: writes out its CTEs, views and macros, so that every table is in plain sight.
- `sample.py`: finds which tables are samples, and each row's unit.
- `values.py`: describes labels and figures, and what an aggregate makes of them.
- `scope.py`: says what the clauses of one SELECT can see.
- `outlines.py`: finds how an expression grows with the sample, and whether it has a cut-off.
- `lineage.py`: follows the rows and columns from the tables to the result.
"""
