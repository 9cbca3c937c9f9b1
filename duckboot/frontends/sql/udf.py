"""How a Python function is offered to DuckDB."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Udf:
    """Without `parameters` it takes arguments of any type. One that is not `pure` runs exactly once for each row."""

    function: Callable[..., Any]
    returns: str
    parameters: list[Any] | None = None
    arrow: bool = True
    pure: bool = False
