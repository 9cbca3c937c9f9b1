"""The table macros. Each hands its arguments to the compiler, and expands to the statement that comes back."""

from duckboot.request.options import declared
from duckboot.request.spec import Spec
from duckboot.sources.access import CALLER
from duckboot.support.quoting import identifier
from duckboot.support.stopping import value_of


def table_macros() -> list[str]:
    """Return the statements that create boot_ci, boot_compare, boot_forecast and boot_replicates."""
    verbs = {"ci": "ci", "compare": "compare", "forecast": "forecast", "replicates": None}
    return [table_macro(name, ["source", "metrics"], list(declared(Spec, verb))) for name, verb in verbs.items()]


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
