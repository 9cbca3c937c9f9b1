"""`boot_sketch`, and the function that finds a request's numbers in a sketch."""

import json

import pyarrow as pa

from duckboot.cells.sketches import building, survey
from duckboot.cells.sketches.contents import Contents
from duckboot.cells.sketches.settings import OPTIONS
from duckboot.engine.grouping import with_visible_groups
from duckboot.frontends.sql.macros import table_macro
from duckboot.frontends.sql.streams import Kept
from duckboot.frontends.sql.udf import Udf
from duckboot.request.reading import keys_among
from duckboot.request.spec import build
from duckboot.sources import access, resolve


def compile_call(verb: str, call: str) -> str:
    """Return the statement that a call of boot_sketch stands for. `call` has the macro's arguments as JSON."""
    options = json.loads(call)
    source, metrics, caller = options.pop("source"), options.pop("metrics"), access.caller(options.pop("caller"))
    spec, keys = building.requested(metrics, options), keys_among(options)
    assignments = None if spec.population.assignments is None else resolve(spec.population.assignments, caller, keys)
    rows = resolve(source, caller, keys)
    spec, kept = with_visible_groups(caller, spec, rows, assignments), Kept(caller)
    return kept.around(building.compiled(spec, kept.source(rows), assignments and kept.source(assignments)))


def places(requests: pa.Array, surveys: pa.Array) -> pa.Array:
    """Return, as one list, the position in a stored sketch of each sum that a request needs.

    `requests` holds the request as JSON, and `surveys` what the statement found the sketch to contain.
    """
    options = json.loads(requests[0].as_py())
    metrics, given = options.pop("metrics"), {name: value for name, value in options.items() if value}
    spec = build("compare" if "variant" in given else "ci", metrics, given)
    return pa.array([survey.places(Contents(spec), surveys[0])], pa.list_(pa.int32()))


UDFS = {
    "duckboot_compile_sketch": Udf(compile_call, "VARCHAR", ["VARCHAR", "VARCHAR"], arrow=False, pure=True),
    "duckboot_sketch_places": Udf(places, "INTEGER[]"),
}


def macros() -> list[str]:
    return [table_macro("sketch", ["source", "metrics"], list(OPTIONS), "duckboot_compile_sketch")]
