"""The ways into duckboot other than a call of one verb in Python.

- `commands/` is the command line.
- `saved/` reads and runs a TOML file of saved analyses.
- `sql/` has the `boot_` functions that `register` gives to a DuckDB connection.
"""
