"""Adds up the rows of each bucket. Reading sketches and merging them on a cluster both come down to this.

A table of buckets has key columns, _key (the bucket), the plan's columns, and for some of those a least rank.
"""

import itertools
import math
from collections import Counter

from duckboot.cells.clauses import cte, grouped, joined, select
from duckboot.cells.sketches.contents import Contents, rank_of
from duckboot.metrics.estimators.sums import Product, SumsTerm


def merged(contents: Contents, table: str, keys: list[str], extra: list[str]) -> list[str]:
    """Return CTEs that end in duckboot_buckets, which adds up the table's rows for each bucket and value of `keys`.

    Centred sums are first moved to the mean of all their rows, so that no power of a large mean is ever formed.
    `extra` has further aggregates to select.
    """
    centred = [term for term in contents.terms if term.centres]
    centres = {
        name: f"sum({name} * {term.rows}) / sum({term.rows}) AS {name}_all" for term in centred for name in term.centres
    }
    values = {name: f"sum({name})" for name in contents.summed}
    values |= {name: f"sum({_recentred_sum(term, product)})" for term in centred for product, name in term.sums.items()}
    values |= {name: f"any_value({name}_all)" for name in centres}
    values |= {rank_of(name): f"min({rank_of(name)})" for name in contents.ranked}

    ctes, join = [], ""
    if centres:
        ctes.append(cte("duckboot_centres", select([*keys, *centres.values()], f"FROM {table}", grouped(keys))))
        join = joined(table, "duckboot_centres", keys)
    bucket_keys = [f"{table}.{key}" for key in [*keys, "_key"]]
    items = [*bucket_keys, *(f"{sql} AS {name}" for name, sql in values.items()), *extra]
    return [*ctes, cte("duckboot_buckets", select(items, f"FROM {table}", join, grouped(bucket_keys)), True)]


def _recentred_sum(term: SumsTerm, product: Product) -> str:
    """Return SQL that moves a stored sum of a product of variables from its own centres to the common ones.

    With d the shift of a centre, the binomial theorem gives sum((x + d)^p) from the stored sums of lower powers of x.
    """
    powers, summands = Counter(product), []
    for kept_powers in itertools.product(*(range(power + 1) for power in powers.values())):
        lower = Counter(dict(zip(powers, kept_powers, strict=True)))
        factors = [term.sums[tuple(sorted(lower.elements()))]]
        for variable, power in powers.items():
            kept = lower[variable]
            shift = f"coalesce({term.centres[variable]} - {term.centres[variable]}_all, 0)"
            factors += [shift] * (power - kept)
            if 0 < kept < power:
                factors.append(str(math.comb(power, kept)))
        summands.append(" * ".join(factors))
    return " + ".join(summands)
