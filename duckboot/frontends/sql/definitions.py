"""How a Python function is offered to DuckDB, and how a macro hands its arguments to such a function."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.engine.queries.keys import check_keys_of_source
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.file_options import split_file_options
from duckboot.sources import Source, resolve
from duckboot.sources.access import CALLER
from duckboot.support.messages import speaking
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, value_of


@record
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
    name: str, required: list[str], options: list[str], compiler: str, extras: Mapping[str, str] | None = None
) -> str:
    """Return the statement that creates the table macro boot_NAME.

    The macro passes its arguments as JSON to the UDF `compiler`, and runs the statement that comes back. `options` are
    its optional parameters, and `extras` has SQL for anything else that the compiler must be told.
    """
    arguments = as_json([*required, *options], **(extras or {}), caller=CALLER)
    body = f"TABLE FROM query({value_of(f'{compiler}({arguments})')})"
    return macro(name, required, options, body)


def compiler_udf(write_statement: Callable[[str], str]) -> Udf:
    """Return the UDF for a function that turns a table macro's arguments, as JSON, into its statement."""
    return Udf(write_statement, "VARCHAR", ["VARCHAR"], arrow=False, pure=True)


def macro(name: str, required: Sequence[str], options: Sequence[str], body: str) -> str:
    """Return the statement that creates the macro boot_NAME. An option that is left out is NULL."""
    parameters = [*required, *(f"{identifier(option)} := NULL" for option in options)]
    return f"CREATE OR REPLACE TEMP MACRO boot_{name}({', '.join(parameters)}) AS {body}"


def as_json(parameters: Sequence[str], **extras: str) -> str:
    """Return SQL that packs a macro's parameters as JSON for its UDF. `extras` has SQL for any further fields."""
    values = {parameter: identifier(parameter) for parameter in parameters} | extras
    fields = ", ".join(f"'{name}': {sql}" for name, sql in values.items())
    return f"to_json({{{fields}}})::VARCHAR"


def checked_source(text: str, caller: duckdb.DuckDBPyConnection, options: Mapping[str, Any]) -> Source:
    """Return the source that a macro's argument names. Raise if it is a query that would round the request's ids."""
    reading, _ = split_file_options(options)
    source = resolve(text, caller, reading)
    check_keys_of_source(source, reading.keys, caller)
    return source
