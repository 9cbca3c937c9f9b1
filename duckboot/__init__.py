"""Bootstrap confidence intervals and A/B results for any SQL metric, computed inside DuckDB."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from duckboot.request.errors import DuckbootError, UsageError

if TYPE_CHECKING:
    from duckboot.api.query import query
    from duckboot.api.result import Result
    from duckboot.api.verbs import ci, compare, forecast
    from duckboot.frontends.saved.running import run
    from duckboot.frontends.sql.registry import register
    from duckboot.tools.check import check
    from duckboot.tools.power import power
    from duckboot.tools.shrink import shrink
    from duckboot.tools.sketch import sketch

__version__ = "0.4.0"
__all__ = [
    "DuckbootError",
    "Result",
    "UsageError",
    "check",
    "ci",
    "compare",
    "forecast",
    "power",
    "query",
    "register",
    "run",
    "shrink",
    "sketch",
]

# Loaded on first use, so that `duckboot --help` does not wait for DuckDB, NumPy and Arrow.
_MODULE_OF = {
    "Result": "api.result",
    "check": "tools.check",
    "ci": "api.verbs",
    "compare": "api.verbs",
    "forecast": "api.verbs",
    "power": "tools.power",
    "query": "api.query",
    "register": "frontends.sql.registry",
    "run": "frontends.saved.running",
    "shrink": "tools.shrink",
    "sketch": "tools.sketch",
}


def _import_public_name(name: str) -> Any:
    """Return one of the package's public names, importing its module on first use."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'duckboot' has no attribute {name!r}")
    return getattr(import_module(f"duckboot.{_MODULE_OF[name]}"), name)


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _import_public_name


def __dir__() -> list[str]:
    return __all__
