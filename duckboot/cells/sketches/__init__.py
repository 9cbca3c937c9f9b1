"""Sketches: sums by bucket of the unit's hash, which merge by appending rows. docs/sketch-format.md is the format.

In reading order:

- hashing: a unit's bucket and rank, and the estimate of the number of units.
- contents: the numbers that a sketch holds, its header, and the requests that it cannot answer.
- building: makes a sketch from rows.
- macro_versions: records the macros that a sketch was made with.
- compatibility: checks that sketches belong together.
- repeats: finds rows that were sketched twice.
- merging: adds up the rows of each bucket, and reads sketches as cells.
- appending: checks a batch before it joins a table of sketches.
- cluster_quantiles: gathers the points of quantiles on a cluster.
"""
