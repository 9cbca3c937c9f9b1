"""DuckDB's other aggregates, which it evaluates itself on each resample's rows."""

from duckboot.metrics.aggregate import Aggregate, AggregateCall
from duckboot.metrics.estimators.terms import Term

_NAMES = """
    array_agg bit_xor combine_aggr decimal_average group_concat histogram histogram_exact list listagg lttb
    product reservoir_quantile string_agg sum_no_overflow variant_group_object
""".split()


def _term(call: AggregateCall) -> Term:
    return call.general()


AGGREGATES = [Aggregate(name=name, term=_term, numeric=False) for name in _NAMES]
