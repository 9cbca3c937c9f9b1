"""The id check: whether rows that share an id are so alike that an interval from single rows is too narrow.

- `columns`: which columns are candidates, by their names and types.
- `screening`: clears candidates cheaply where it can, so that most requests need no sample.
- `sampling`: which ids and rows are drawn, and how many, with the SQL that draws them in DuckDB.
- `clustering`: the statistics of rows that share an id, as functions of arrays.
- `judging`: from the sample to the rows whose intervals widen, and by how much.

`warehouses/ids.py` spells the same sample in a warehouse's SQL, and `engine/repeated_ids.py` widens the result's rows.
"""
