"""Takes a query apart into what stays within a unit, what is aggregated across units, and what is done above that.

`resolver/` finds out what a query's names stand for. Most other files are the planner, which refuses whatever
it cannot prove to be one of those three, or fixed. Such a query goes to `halves.py`, and the user sees only the
refusals made there. `plans.plan_either_way` is the way in. In reading order:

- `relations.py`: the values that describe a query's rows, its columns and the names in scope.
- `binder.py`: `QueryBinder`, which holds all that one pass over a query has found.
- `plans.py`: binds a query until its unit is known, and decides the level of each SELECT and UNION.
- `from_clause.py`: binds the tables, joins and PIVOTs of a FROM clause.
- `expressions.py`: binds expressions, stars and the other clauses of a SELECT.
- `unit_checks.py`: proves that a join or a key stays within a unit, and that unmatched rows add nothing.
- `levels.py`: rewrites a SELECT that is fixed, within a unit, or above the aggregations.
- `aggregations.py`: splits a SELECT that aggregates across units into the part that is resampled and the rest.
- `sampling.py`: turns all the aggregations into one request to `ci`.
- `halves.py`: plans any other query, to be run whole on halves of the units.
"""
