"""Small tools that any layer may use. They know nothing of statistics or of requests.

- `arrays.py` names the NumPy array types, and has a few operations on them.
- `caching.py` has a `cached_property` that takes no lock.
- `records.py` has `@record`, a frozen dataclass that is quick to import.
- `sql_text.py` quotes a user's text for SQL, and writes SQL that raises one of our messages.
- `messages.py` spells the options in a message as its reader types them, and keeps passwords out of it.
- `private.py` has an in-memory database for our own work.
- `versions.py` hides the differences between DuckDB 1.5 and 2.
"""
