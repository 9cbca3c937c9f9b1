"""What a resample draws: each arm's cells, their layout and their design. The files, in reading order:

- labels.py: the arms' order, and which one is the control.
- periods.py: whether units are dates or arms are periods, and a total's empty periods.
- batches.py: groups that are worked out at once, and how many resamples a costly metric gets.
- statistics.py: a metric bound to one sample.
- arms.py: one arm's data, and what would block its interval.
- contrasts.py: the arms of one result row, made comparable.
- layouts.py: the rows that a resample draws, for a result row's own resamples and for joint ones.
- designs.py: the scheme, and the `Design` on a layout.
- outcomes.py: each unit's own value of a mean, and whether those values are only two.
- summaries.py: what an arm's data says of its metric, which replicates cannot show.
- resampled.py: drawing a result row's own resamples.
- permutations.py: the permutation test.
- look_correlation.py: resamples that show how daily looks correlate.
- joint.py: resamples that all the rows share.
"""
