"""How a Python function is offered to DuckDB."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any

import pyarrow as pa

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support.interfaces import speaking


@dataclass(frozen=True)
class Udf:
    """Without `parameters` it takes arguments of any type. One that is not `pure` runs exactly once for each row.

    DuckDB wraps a UDF's exception in a preamble and a traceback. So SQL gets an outcome, which holds the function's
    value or the message of its failure, and `stopping.value_of` raises that.
    """

    function: Callable[..., Any]
    returns: str
    parameters: list[Any] | None = None
    arrow: bool = True
    pure: bool = False

    @property
    def outcome_type(self) -> str:
        return f'STRUCT("value" {self.returns}, failure VARCHAR)'

    @cached_property
    def outcome(self) -> Callable[..., Any]:
        @wraps(self.function)  # DuckDB reads the signature
        def outcome(*arguments: Any) -> Any:
            try:
                with speaking("sql"):
                    value = self.function(*arguments)
            except DuckbootError as error:
                prefix = "duckboot usage" if isinstance(error, UsageError) else "duckboot"
                failed = {"value": None, "failure": f"{prefix}: {error}"}
                return pa.repeat(failed, len(arguments[0])) if self.arrow else failed
            if self.arrow:
                return pa.StructArray.from_arrays([value, pa.nulls(len(value), pa.string())], ["value", "failure"])
            return {"value": value, "failure": None}

        return outcome
