"""What a request cannot ask of sketches."""

from duckboot.cells.sketches.contents import Contents, counts_units
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.maturity import SINCE
from duckboot.metrics.windows import groups_by_time, windows
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec

# The options that sketches cannot serve, each with the reason.
_NEED_ROWS = {
    "frequency": "A counted row stands for separate units, which cannot be spread over buckets.",
    "strata": "A sketch cannot tell how many units each stratum has, or whether some lie in several.",
    "time": "Buckets have no order in time.",
    "exact": "A sketch has already pooled its units into buckets.",
    "future": "A sketch has buckets, and no single units to draw.",
    "metric_window": "A sketch cannot tell how long after its unit's exposure an event came.",
    "pre_period": "A sketch cannot tell which events came before their unit's exposure.",
    "test": "A permutation test relabels single units, and a sketch has only buckets.",
}


def check_no_wait(spec: Spec) -> None:
    """Raise an error if the request reads the time since exposure, which a sketch does not keep."""
    if any(groups_by_time(spec, each) for each in spec.population.by) or any(each.wait for each in windows(spec)):
        raise UsageError(f"{SINCE} cannot be used with sketches, which have no single events. Use the rows.")


def checked(spec: Spec) -> Contents:
    """Return what the request needs of sketches. Raise an error if sketches cannot answer it rightly."""
    for name in spec.given():
        if name in _NEED_ROWS:
            raise UsageError(
                f"[[{name}]] cannot be used with sketches. {_NEED_ROWS[name]} Leave it out, or use the rows."
            )
    check_no_wait(spec)
    contents = Contents(spec)
    if spec.population.assignments is not None:
        return contents
    if spec.inference.covariates:
        raise UsageError(
            "With sketches, [[covariates]] needs [[assignments]]: the table that holds them, a row for each unit."
        )
    for metric in contents.plan.metrics:
        if counts_units(metric):
            raise UsageError(
                f"metric {metric.name!r} cannot be merged from sketches alone: units recur from one to the next, so "
                "their counts do not add up. Give compare the assignments, and it counts the units there."
            )
        if spec.inference.scheme in ("multinomial", "bayesian") and metric.grows(Evaluator()):
            raise UsageError(
                f"[[scheme={spec.inference.scheme}]] holds the number of units in the total {metric.name!r} "
                "fixed, and sketches do not know that number exactly. Leave [[scheme]] out, or give compare the "
                "assignments."
            )
    return contents
