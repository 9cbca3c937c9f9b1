"""The options of `sketch`. The command line imports this for `--help`, so it stays light."""

from dataclasses import field, fields, make_dataclass

from duckboot.request.spec import Spec

OPTIONS = ("by", "where", "unit", "weight", "variant", "assignments", "exposed_at", "event_time")

# Those fields of Spec alone, for whatever reads declared options.
SketchOptions = make_dataclass(
    "SketchOptions",
    [
        (each.name, each.type, field(default=each.default, metadata=each.metadata))
        for each in fields(Spec)
        if each.name in OPTIONS
    ],
)
