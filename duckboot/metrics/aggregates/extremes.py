"""Aggregates that hang on one row, or on which values occur at all. No resample can pass the sample's own."""

from duckboot.metrics.aggregate import ANY, SHARE, Aggregate, AggregateCall, Range, always, within_values
from duckboot.metrics.estimators.terms import Term

EXTREMES = """
    any_value approx_count_distinct approx_top_k arbitrary arg_max arg_max_null arg_max_nulls_last arg_min arg_min_null
    arg_min_nulls_last argmax argmin bit_and bit_or bitstring_agg bool_and bool_or first last max max_by min min_by
""".split()


def _term(call: AggregateCall) -> Term:
    return call.fixed(call.name)


def _limits_of_max(values: Range) -> Range:
    """Return the values' range widened to hold 0, since a unit with no values may count as 0."""
    return min(values[0], 0), max(values[1], 0)


_LIMITS = {"min": within_values, "max": _limits_of_max, "bool_and": always(SHARE), "bool_or": always(SHARE)}
AGGREGATES = [
    Aggregate(name=name, term=_term, limits=_LIMITS.get(name, always(ANY)), numeric=False) for name in EXTREMES
]
