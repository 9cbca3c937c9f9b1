"""A derived figure is worked out from several groups' aggregates, as a share of the total or a growth rate is.

- `tiles.py` stores a matrix of draws, in a file if it is large.
- `inputs.py` draws the aggregates jointly.
- `probe.py` finds out which of them each figure rests on.
- `ties.py` bounds the ranks and extremes of groups that are nearly tied, where resampling fails.
- `figures.py` runs a function, in practice SQL, on every draw of them, and hands its figures on.

They go to the builder of intervals, in `rows/intervals.py`.
"""
