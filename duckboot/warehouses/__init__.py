"""Has a warehouse make a request's cells, so that only those leave it. This needs the extra `warehouse`."""

from importlib.util import find_spec

from duckboot.request.errors import DuckbootError

INSTALL = "In duckboot's clone, run: pip install '.[warehouse]'"

if find_spec("sqlglot") is None:
    raise DuckbootError(f"Working in a warehouse needs sqlglot. {INSTALL}")
