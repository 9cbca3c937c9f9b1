"""The engine takes a request from its cells to its result table. Its files, in reading order:

- `execution`: `execute`, the one way from a source of cells to a checked run, and the connection that it works on.
- `cell_source`: what a source of cells must give, the schema of a cell, and how cells are fetched and decoded.
- `statement`: the sources of cells that lie in DuckDB, which are rows and sketches, and the SQL that the macros run.
- `preparation`: what is looked up and checked before a statement runs.
- `matching`: sees that the events and the assignments can be joined on the unit.
- `experiments`: several tests in one log, each as a request of its own.
- `context`: what a source tells its run once, besides the cells.
- `account`: what became of every unit and event of an experiment's logs.
- `health`: the checks that read that account, and say whether the logs can bear a decision.
- `runs`: gathers cells into groups, and analyses those in batches on threads.
- `budget`: refuses work that would not fit in memory.
- `readout`: checks an analysed run, draws joint resamples and reaches verdicts.
- `tables`: a finished run as Arrow.
- `failures`: DuckDB's errors in plain words.

`repeated_ids` applies the id check to a request, and `arm_days` sees whether its arms are runs of days. `over_groups`,
`lateral` and `queries/` serve windows and whole queries.
"""
