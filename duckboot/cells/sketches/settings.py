"""The options of `sketch`. The command line imports this for `--help`, so it stays light."""

from dataclasses import field, make_dataclass, replace
from typing import Any

from duckboot.request.options import declared
from duckboot.request.spec import Spec

OPTIONS = ("by", "where", "unit", "weight", "variant", "assignments", "exposed_at", "event_time")

# Those fields of Spec alone, for whatever reads declared options.


def _as_in_compare(name: str) -> tuple[str, Any, Any]:
    option = declared(Spec)[name]
    return name, Any, field(default=option.default, metadata={"option": replace(option, verbs=())})


SketchOptions = make_dataclass("SketchOptions", [_as_in_compare(name) for name in OPTIONS])
