"""The mean of values that are capped at two quantiles."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics import syntax
from duckboot.metrics.aggregate import Aggregate, AggregateCall, within_values
from duckboot.metrics.estimators.points import PointsEstimator, PointsMethod, variables_and_shares
from duckboot.metrics.estimators.terms import EstimatorOptions, Fault, Term
from duckboot.metrics.layout import QuantileWindow
from duckboot.request.errors import UsageError
from duckboot.resampling.points import Points
from duckboot.resampling.winsorized import Caps, Winsorized
from duckboot.support.arrays import Floats
from duckboot.support.records import record


@record
class _CommonCaps:
    """The caps that all the arms of a comparison share, so that capping cannot itself make them differ."""

    caps: Caps
    scale: float  # on the survey weights of the values that the caps come from


def _common_caps(shares: tuple[float, ...], nonzero: bool, points: Points, options: EstimatorOptions) -> _CommonCaps:
    """Return the caps at these quantiles of the finite points, with survey weights scaled to an average of 1.

    The points are those of all the arms, so that every arm is capped alike. With `nonzero`, zeros are left out of the
    quantiles.
    """
    usable = np.isfinite(points.values if points.weights is None else points.values * points.weights)
    points = points if usable.all() else points.where(usable)
    scale = 1 / points.mean_weight if options.has_survey_weights else 1
    return _CommonCaps(Caps(shares, points.scaled(scale), nonzero, options.exact), scale)


class WinsorizedMean(PointsEstimator):
    """The estimator of a mean of capped values. Each resample places its caps anew, over all the arms."""

    kernel: Winsorized

    def new_kernel(self) -> Winsorized:
        """Return the kernel, with the caps that the arms share or, outside a comparison, its own."""
        term, options = self.term, self.setting.options
        assert term.method.common
        common = self.sample.common[term] if self.sample.common else term.method.common(self.given, options)
        assert isinstance(common, _CommonCaps)
        return Winsorized(self.points, common.caps, self.given.scaled(common.scale), options.exact)

    def shared(self, sums: Floats) -> dict[object, Floats]:
        return {self.kernel.caps: self.kernel.pool_masses(sums[:, 0])}

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        return self.kernel.value(sums[:, 0], resampled, shared.get(self.kernel.caps))[None, None]

    def faults(self) -> Iterator[Fault]:
        if self.kernel.caps.erases:
            yield Fault("erased_by_cap")

    def nonzero(self) -> NDArray[np.bool_]:
        return self.points.tally(self.points.values != 0, 2)[1:] > 0

    def lowest(self) -> Floats:
        return self.points.values.min(keepdims=True)


def _winsorized_mean(call: AggregateCall) -> Term:
    """Return the term of winsorized_mean(x, low, high), or of the same with a fourth argument, nonzero.

    Raise UsageError unless the shares are in order and nonzero is true or false.
    """
    node, nonzero = call.node, False
    if len(given := syntax.arguments(node)) == 4:
        if (switch := syntax.constant(given[3])) not in (0, 1):
            raise UsageError(f"nonzero must be true or false, not {syntax.render(given[3])}.")
        node, nonzero = syntax.with_arguments(node, given[:3]), bool(switch)
    arguments, shares = variables_and_shares(node, call.name, ("x",), ("low", "high"))
    if shares[0] >= shares[1]:
        raise UsageError("winsorized_mean caps at two quantiles, low then high: winsorized_mean(x, 0.01, 0.99).")
    windows = tuple(QuantileWindow(share, across_arms=True, nonzero=nonzero) for share in shares if 0 < share < 1)
    common = partial(_common_caps, shares, nonzero)
    return call.of_points(arguments, PointsMethod(WinsorizedMean, "trimmed", shares, common, windows))


AGGREGATES = [
    Aggregate(
        name="winsorized_mean",
        term=_winsorized_mean,
        parameters=("x", "low", "high", "nonzero"),
        limits=within_values,
        in_duckdb=False,
    )
]
