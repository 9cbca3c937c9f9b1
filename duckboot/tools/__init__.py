"""The verbs that are built on the engine, each of which can be read alone.

- `sketch`: reduces a source to a small table of sums, which `ci` and `compare` can read in its place.
- `check/`: tests the assumptions that a result cannot see, by running the request again with changes.
- `shrink`: takes the luck out of the best and worst of many results.
- `power/`: plans an experiment from past data.
"""
