"""The options of `sketch`. The command line imports this for `--help`, so it stays light."""

from dataclasses import field, make_dataclass, replace
from typing import Any

from duckboot.request.options import options_declared_by
from duckboot.request.spec import Spec

OPTIONS = ("by", "where", "unit", "weight", "variant", "assignments", "exposed_at", "event_time")


def _option_field(name: str) -> tuple[str, Any, Any]:
    """Return a dataclass field that declares this option as Spec does, but for any verb."""
    option = options_declared_by(Spec)[name]
    return name, Any, field(default=option.default, metadata={"option": replace(option, verbs=())})


# A dataclass with only those options, for whatever reads declared options.
SketchOptions = make_dataclass("SketchOptions", [_option_field(name) for name in OPTIONS])
