"""DuckDB's other aggregates, which it evaluates itself on each resample's rows."""

from duckboot.metrics.aggregate import Aggregate

_NAMES = """
    array_agg bit_xor combine_aggr decimal_average group_concat histogram histogram_exact list listagg lttb
    product reservoir_quantile string_agg sum_no_overflow variant_group_object
""".split()


AGGREGATES = [Aggregate(name=name, term=lambda call: call.general(), numeric=False) for name in _NAMES]
