"""The registry of aggregates. It takes in the AGGREGATES of every file in this folder."""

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
