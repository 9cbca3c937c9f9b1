"""The registry of aggregates. It takes in the AGGREGATES of every file in this folder, so a new one is one new file.

formulas.py      the aggregates that are made of sums: count, sum, avg, variances, correlation
quantiles.py     quantiles, and the trimmed mean
winsorized.py    the mean of capped values
mad.py           the median absolute deviation
categories.py    the mode and the entropy
regression.py    least squares and logistic regression
auc.py           the area under the ROC curve
classifiers.py   a classifier's other scores
survival.py      the Kaplan-Meier share
extremes.py      max, min and the like, which get no interval
general.py       DuckDB's other aggregates, which it evaluates on each resample's rows
"""

import pkgutil
from importlib import import_module

from duckboot.metrics.aggregate import Aggregate


def _registry() -> dict[str, Aggregate]:
    """Return every aggregate that a file in this folder lists, by its name and by each alias."""
    registry: dict[str, Aggregate] = {}
    for module in pkgutil.iter_modules(__path__):
        for aggregate in import_module(f"{__name__}.{module.name}").AGGREGATES:
            for name in (aggregate.name, *aggregate.aliases):
                if registry.setdefault(name, aggregate) is not aggregate:
                    raise ImportError(f"The aggregate {name!r} is defined twice. Take it out of one file.")
    return registry


REGISTRY = _registry()  # by name and by alias
