"""These files turn draws into the columns of result rows.

- `answers.py` holds the rows of a batch of groups, which are filled in a column at a time.
- `intervals.py` is the one builder of intervals. Every kind of figure hands it a `Draws`.
- `aggregates.py` makes the rows of a metric that is resampled within its group, for `ci` and for `compare`.
- `id_widening.py` widens a built interval to the one that an id which repeats would give.
- `cautions.py` has the notes and checks that concern the data, whatever the interval.
- `joint_columns.py` takes from joint resamples what no single row can show: ranks, and each arm's chance of being best.
- `bands.py` widens a family of rows so that their intervals hold together.
"""
