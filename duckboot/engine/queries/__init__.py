"""These files run a query that `duckboot.queries` has taken apart.

- `running.py` takes the steps in order, from the plan to the rows.
- `keys.py` finds the columns that tell rows apart, so that a file's long ids are not rounded.
- `groups.py` stores each aggregation's table, as it is on the sample.
- `shown.py` runs the user's own text, and matches its rows with those of the rewritten query.
- `rows.py` gives each figure its interval.
- `halves.py` is the other route: it runs a query that cannot be taken apart on halves of the units.
"""
