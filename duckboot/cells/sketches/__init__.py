"""Sketches: sums by bucket of the unit's hash, which merge by appending rows. docs/sketch-format.md is the format.

In reading order:

- settings: the options of `sketch`.
- hashing: a unit's bucket and rank, and the estimate of the number of units.
- contents: the numbers that a sketch holds, and its header.
- refusals: what a request cannot ask of sketches.
- building: makes a sketch from rows.
- definitions: records the macros that a sketch was made with.
- survey: checks that sketches belong together.
- repeats: finds rows that were sketched twice.
- buckets: adds up the rows of each bucket.
- merging: reads sketches as cells.
- appending: checks a batch before it joins a table of sketches.
- points: gathers the points of quantiles on a cluster.
"""
