"""A `cached_property` that takes no lock.

Python 3.11's has one lock that all instances share, so threads that analyse different groups would run one at a time.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property:
        """This property is computed on first use and stored on the instance, as in Python 3.12."""

        def __init__(self, func: Callable[[Any], Any]) -> None:
            self.func = func

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.func.__name__] = self.func(instance)
            return value
