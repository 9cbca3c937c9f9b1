"""How a Python function is offered to DuckDB, and a table macro that has such a function write its statement."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any

import pyarrow as pa

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.sources.access import CALLER
from duckboot.support.messages import speaking
from duckboot.support.sql_text import identifier, value_of


@dataclass(frozen=True)
class Udf:
    """A Python function that DuckDB calls, with its SQL types.

    DuckDB wraps a UDF's exception in a preamble and a traceback. So SQL gets an outcome in its place: a struct with the
    function's value or the message of its failure, which `sql_text.value_of` raises as it is.
    """

    function: Callable[..., Any]
    returns: str
    parameters: list[Any] | None = None  # None takes arguments of any type
    arrow: bool = True  # takes and returns Arrow arrays, and not single values
    pure: bool = False  # DuckDB may cache or repeat a pure function; any other runs exactly once for each row

    @property
    def outcome_type(self) -> str:
        return f'STRUCT("value" {self.returns}, failure VARCHAR)'

    @cached_property
    def outcome(self) -> Callable[..., Any]:
        """The function that DuckDB is given, which returns a user's error as data and does not raise it."""

        @wraps(self.function)  # DuckDB reads the signature
        def outcome(*arguments: Any) -> Any:
            """Call the function, and return a struct of its `value` and its `failure`, one of which is NULL."""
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


def table_macro(
    name: str,
    required: list[str],
    options: list[str],
    compiler: str = "duckboot_compile",
    extras: dict[str, str] | None = None,
) -> str:
    """Return the statement that creates the table macro boot_NAME.

    The macro passes its arguments as JSON to the UDF `compiler`, and runs the statement that comes back. `options` are
    its optional parameters, and `extras` has SQL for anything else that the compiler must be told.
    """
    parameters = ", ".join([*required, *(f"{identifier(parameter)} := NULL" for parameter in options)])
    values = {parameter: identifier(parameter) for parameter in [*required, *options]} | (extras or {})
    fields = ", ".join(f"'{name}': {sql}" for name, sql in values.items())
    call = f"{compiler}('{name}', to_json({{{fields}, 'caller': {CALLER}}})::VARCHAR)"
    return f"CREATE OR REPLACE TEMP MACRO boot_{name}({parameters}) AS TABLE FROM query({value_of(call)})"
