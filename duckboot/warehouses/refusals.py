"""What a request cannot ask of a warehouse."""

from dataclasses import replace

from duckboot.cells.plan import CellPlan, Rounding, cell_plan, condensing_of
from duckboot.metrics.estimators.points import PointsTerm
from duckboot.metrics.estimators.sums import SumsTerm
from duckboot.metrics.estimators.terms import FixedTerm
from duckboot.metrics.plan import plan
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.options import options_declared_by
from duckboot.request.spec import Spec
from duckboot.sources import Source

# A new option is refused until it is listed here.
_OPTIONS = """by where unit independent level method scheme resamples seed alternative simultaneous wide variant control
    against assignments covariates split correction primary goals margins""".split()
_CURE = "extract the rows and leave [[warehouse]] out"


def check_options(spec: Spec, reading: FileOptions) -> None:
    """Raise an error that names the first option which a warehouse cannot honour."""
    for name in (each for each in spec.given() if each not in _OPTIONS):
        raise UsageError(f"[[{name}]] cannot be used in a warehouse. Leave it out, or {_CURE}.")
    for name in (
        name for name, each in options_declared_by(FileOptions).items() if getattr(reading, name) != each.default
    ):
        raise UsageError(f"[[{name}]] is for reading a file, so it cannot be used in a warehouse. Leave it out.")


def warehouse_plan(spec: Spec) -> CellPlan:
    """Return the cell plan for a warehouse, and refuse a metric that needs more than sums and quantiles.

    Every quantile's list is rounded, since the source's size is unknown and a large list could not be sent whole.
    """
    planned = plan(spec)
    for metric in planned.metrics:
        ordered = [term for term in metric.terms if not isinstance(term, SumsTerm | FixedTerm)]
        if metric.calls_macros or not all(isinstance(term, PointsTerm) and term.method.windows for term in ordered):
            raise UsageError(
                f"metric {metric.name!r} cannot be worked out in a warehouse, which gives only sums and quantiles. "
                f"Leave it out, or {_CURE}."
            )
    cells = cell_plan(spec, planned, Source(""), spec.population.assignments is not None)
    lists = {name: condensing_of(planned, name) for name, column in cells.columns.items() if column.kind == "list"}
    rounded = {name: each for name, each in lists.items() if isinstance(each, Rounding)}
    if len(rounded) < len(lists):
        raise UsageError("A warehouse takes up to 24 quantiles of one column. Ask for fewer at a time.")
    return replace(cells, rounded=rounded, carrier=None)
