"""The Python interface, which the tools and the command line also call. The files, in reading order:

- `verbs`: `ci`, `compare` and `forecast`.
- `calls`: the way from their arguments to a result.
- `result`: what they return, which can print and plot itself.
- `query`: intervals for a whole query.
- `feeds`: one result for metrics from several sources.
- `experiments`: one result for a log that holds several experiments.
- `warehouse`: a warehouse as a source of cells.
- `dask`: sketches that a cluster makes, which are then read like any others.
"""
