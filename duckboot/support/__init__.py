"""Small tools that any layer may use. They know nothing of statistics or of requests.

- `arrays.py` names the NumPy array types, and has a few operations on them.
- `caching.py` has a `cached_property` that takes no lock.
- `quoting.py` turns a user's text into SQL's names and strings.
- `stopping.py` writes SQL that stops a statement with one of our messages.
- `interfaces.py` spells the options in a message as its reader types them.
- `credentials.py` keeps passwords out of what is shown.
- `private.py` has an in-memory database for our own work.
- `versions.py` hides the differences between DuckDB 1.5 and 2.
"""
