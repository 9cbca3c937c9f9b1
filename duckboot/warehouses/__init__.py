"""Has a warehouse make a request's cells, so that only those leave it. This needs the extra `warehouse`.

reduction.py     what a request may ask, and the queries that it takes, in order
dialects.py      how each warehouse spells what DuckDB means
sessions.py      connections, whichever driver made them
values.py        typed expressions, and the steps and statements that are made of them
functions.py     a rule for each function and aggregate that can be translated
translation.py   from a parsed expression of DuckDB's to the warehouse's SQL
tables.py        the source, its columns, and the rows that a request counts
stage.py         the stage from an experiment's logs to its rows, respelt
binder.py        what that stage needs of a warehouse, and the rows and the account that it gives
server_check.py  tries the translated operations on the server, against DuckDB
printing.py      the statement that adds the rows up to cells
reading.py       from the rows that come back to the engine's cells
ids.py           the sample that shows whether ids repeat
sketching.py     a query, for any client to run, whose result is a sketch
"""

from importlib.util import find_spec

from duckboot.request.errors import DuckbootError

INSTALL = "In duckboot's clone, run: pip install '.[warehouse]'"

if find_spec("sqlglot") is None:
    raise DuckbootError(f"Working in a warehouse needs sqlglot. {INSTALL}")
