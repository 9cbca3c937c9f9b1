"""The decorator `@record`, which makes a frozen dataclass in under half the time of `@dataclass(frozen=True)`.

Python compiles six methods for each frozen dataclass whenever it is imported, and a small job from the shell imports
over 200. A record compiles only `__init__`, and shares the others. That its fields are never assigned is checked by
mypy, and not as the program runs. So a class that users hold, such as the request, is a frozen dataclass.
"""

from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """Make a class a dataclass that is compared, hashed and shown by its fields."""
    for name, method in (("__eq__", _equals), ("__hash__", _hash), ("__repr__", _shown)):
        if name not in vars(cls):
            setattr(cls, name, method)
    return dataclass(cls, eq=False, repr=False)


@cache
def _compared_names(cls: type) -> tuple[str, ...]:
    return tuple(each.name for each in fields(cls) if each.compare)


def _compared_values(instance: Any) -> list[Any]:
    return [getattr(instance, name) for name in _compared_names(instance.__class__)]


def _equals(instance: Any, other: Any) -> Any:
    if other.__class__ is not instance.__class__:
        return NotImplemented
    return _compared_values(instance) == _compared_values(other)


def _hash(instance: Any) -> int:
    return hash(tuple(_compared_values(instance)))


def _shown(instance: Any) -> str:
    values = ", ".join(f"{each.name}={getattr(instance, each.name)!r}" for each in fields(instance) if each.repr)
    return f"{type(instance).__qualname__}({values})"
