"""Figures that are worked out from several groups' aggregates, as a share of the total or a growth rate is.

`inputs` draws the aggregates jointly. Some function, in practice SQL, turns each draw of them into the figures.
`outputs` runs it on the resamples, on the jackknife and on one change of each input, and `rows` gives the intervals.
"""
