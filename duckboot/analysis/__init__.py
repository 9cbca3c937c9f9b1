"""The analysis turns each group's cells into its result rows, and all the groups' rows into a readout.

- `job.py` holds what every step shares, and the `Answer` that carries a row between the steps.
- `driver.py` takes a batch of groups from cells to rows.
- `design/` settles what a resample draws, and draws it.
- `rows/` turns the draws into intervals, p-values and flags.
- `derived/` draws the figures that are worked out from several groups' aggregates.
- `experiment/` checks a comparison's validity, and gives its verdicts and decisions.
- `forecast/` draws the coming periods of a series.
- `shrinkage.py` lets the rows of a finished table inform one another.
"""
