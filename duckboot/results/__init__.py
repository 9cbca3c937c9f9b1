"""A result's rows and columns. The files, in reading order:

- `rows`: a row of each verb, and which of its columns a request returns.
- `listing`: a sequence of typed rows over an Arrow table, and how such a table is fetched from DuckDB.
- `wide`: the shape with one row for each group.
- `result_rows`: a result's rows with their request, their SQL and their replicates.
"""
