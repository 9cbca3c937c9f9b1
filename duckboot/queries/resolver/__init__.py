"""Finds out what the names in a query stand for. It knows nothing of how the query will be resampled.

In reading order:

- `parsing.py`: parses a query, and words the refusal of a part of it.
- `catalog.py`: asks the database about columns, types, views and macros.
- `calls.py`: finds aggregates and windows, and expands scalar macros and the aggregates that DuckDB lacks.
- `tables.py`: resolves each table and its unit, expands views and table macros, and lists a PIVOT's columns.
"""
