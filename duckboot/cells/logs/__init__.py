"""The stage from an experiment's logs to its rows: who is in the test, since when, and which of their events count.

The stage is written once, over generated names, with joins, GROUP BY, CASE and `row_number`, so that any engine can
run it. A binder supplies what belongs to the engine.

- `column_ownership.py` finds which columns the user's text reads.
- `binder.py` says what an engine must supply, and names the generated columns.
- `clock.py` finds the moment up to which the logs are read.
- `exposures.py` finds each unit's first exposure, and whether the unit is in the test.
- `time_groups.py` makes the groups by time since exposure.
- `looks.py` makes a group of each day of a sequential test, and `closed_windows.py` is its shortcut.
- `events.py` puts each event that counts beside its unit, and gives a unit without events a row.
- `account.py` counts every exposure, unit and event once, under the reason that kept or dropped it.
- `refusals.py` words the requests that could be read in two ways.
- `duckdb_binder.py` is DuckDB's binder. A warehouse's is in `warehouses/binder.py`.
"""
