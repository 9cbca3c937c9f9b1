"""Marks for tests of what only one version of DuckDB does. docs/sql.md lists the differences."""

import pytest

from duckboot.support.versions import DUCKDB_1

only_duckdb_2 = pytest.mark.skipif(DUCKDB_1, reason="DuckDB 1.5 differs")
only_duckdb_1 = pytest.mark.skipif(not DUCKDB_1, reason="DuckDB 2 differs")

# The shop's queries that DuckDB 1.5 runs on halves.
FAST_ONLY_IN_DUCKDB_2 = [
    "retention, with the sizes joined before",
    "correlated subquery above",
    "full join of two aggregations",
]
