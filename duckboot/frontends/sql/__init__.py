"""The `boot_` functions of SQL. Each is a macro that calls Python functions (UDFs), which take and return Arrow.

- `definitions.py` says how Python functions and macros are offered to DuckDB.
- `running.py` keeps the runs that statements have in progress, and stops them.
- `verbs.py` has boot_ci, boot_compare, boot_forecast, boot_replicates and boot_sketch.
- `queries.py` has boot_query.
- `building_blocks.py` has the small functions for users' own queries, such as boot_mean and boot_resample.
- `registry.py` creates all of them on a connection.
"""
