"""Adds up the rows of each bucket. Reading sketches and merging them on a cluster both come down to this.

A table of buckets has key columns, _key (the bucket), the plan's columns, and for some of those a least rank.
"""

import math
from collections import Counter
from itertools import product as combinations

from duckboot.cells.clauses import cte, grouped, joined, select
from duckboot.cells.sketches.contents import Contents
from duckboot.metrics.moments import Product
from duckboot.metrics.sums import SumsTerm


def rank_of(column: str) -> str:
    return f"{column}_rank"


def merged(contents: Contents, table: str, keys: list[str], extra: list[str]) -> list[str]:
    """CTEs that end in duckboot_buckets, with one row for each bucket of each of the `keys`' values.

    Moments are moved to the mean of all their rows first, so that no power of a large mean is ever formed.
    """
    centred = [term for term in contents.terms if term.centres]
    centres = {
        name: f"sum({name} * {term.rows}) / sum({term.rows}) AS {name}_all" for term in centred for name in term.centres
    }
    values = {name: f"sum({name})" for name in contents.summed}
    values |= {name: f"sum({_moved(term, product)})" for term in centred for product, name in term.sums.items()}
    values |= {name: f"any_value({name}_all)" for name in centres}
    values |= {rank_of(name): f"min({rank_of(name)})" for name in contents.ranked}
    own = [f"{table}.{key}" for key in [*keys, "_key"]]
    items = [*own, *(f"{sql} AS {name}" for name, sql in values.items()), *extra]
    body = select(items, f"FROM {table}", joined(table, "duckboot_centres", keys) if centres else "", grouped(own))
    first = [cte("duckboot_centres", select([*keys, *centres.values()], f"FROM {table}", grouped(keys)))]
    return [*(first if centres else []), cte("duckboot_buckets", body, True)]


def _moved(term: SumsTerm, product: Product) -> str:
    """The sum of a product about the common centres, by the binomial theorem."""
    powers, parts = Counter(product), []
    for kept in combinations(*(range(power + 1) for power in powers.values())):
        lower = tuple(sorted(variable for variable, k in zip(powers, kept, strict=True) for _ in range(k)))
        factors = [term.sums[lower]]
        for (variable, power), k in zip(powers.items(), kept, strict=True):
            shift = f"coalesce({term.centres[variable]} - {term.centres[variable]}_all, 0)"
            factors += [shift] * (power - k) + [str(math.comb(power, k))] * (0 < k < power)
        parts.append(" * ".join(factors))
    return " + ".join(parts)
