"""The ways into duckboot other than its Python functions.

- `commands/` is the command line.
- `sql/` has the `boot_` functions that `register` gives to a DuckDB connection.
"""
