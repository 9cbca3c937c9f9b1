"""Quantiles, and the trimmed mean."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from duckboot.metrics import syntax
from duckboot.metrics.aggregate import Aggregate, AggregateCall, within_values
from duckboot.metrics.estimators.points import PointsEstimator, PointsMethod, descends, variables_and_shares
from duckboot.metrics.estimators.terms import Term
from duckboot.metrics.layout import QuantileWindow
from duckboot.metrics.numbers import WIDTHS_CUT_DOWN
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.resampling.quantiles import Ecdfs, OneEcdf, OrderStatistic, SortedGroups, quantile
from duckboot.resampling.seeds import Stream
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

_SMALL_GROUP = 1 << 16  # values up to which a group's are written out one by one, beside those of other groups


class SortedValuesEstimator(PointsEstimator):
    """The estimator of a trimmed mean, and the base of the quantiles. `definition` names the statistic."""

    kernel: OrderStatistic
    definition = "trimmed_mean"

    def new_kernel(self) -> OrderStatistic:
        """Return the object that works out this group's quantile or trimmed mean in each resample.

        `reach` bounds how many ranks a resample can move a quantile, and is known only for unweighted, independent
        units. `jitter` draws the noise of the smoothed bootstrap, if that was asked for.
        """
        options, sample = self.setting.options, self.sample
        smoothed = options.smooth and self.term.family == "quantile"
        jitter = self.setting.seeds.generator(Stream.SMOOTHING) if smoothed else None
        reach = math.inf
        if self.points.weights is None and options.draws_units_independently:
            # Six standard deviations, even if all of a cell's values fell on one side together.
            reach = 3 * math.sqrt(np.vdot(sample.numbers(self.setting.rows) ** 2, sample.frequencies)) + 10
        kernel = OrderStatistic(
            self.definition, self.term.method.shares, self.points, options.exact, jitter, reach=reach
        )
        kernel.check_windows()
        return kernel

    def lowest(self) -> Floats:
        return self.points.values.reshape(len(self.sample.groups), -1).min(axis=-1)


class Quantile(SortedValuesEstimator):
    """The estimator of a quantile that interpolates between neighbouring values, as quantile_cont does."""

    definition = "quantile_cont"

    @property
    def share(self) -> float:
        return self.term.method.shares[0]

    @cached_property
    def ecdfs(self) -> Ecdfs:
        """Each group's empirical distribution, from which a value can be read at any rank.

        Several small groups with one plain value in each cell are sorted together. Any other sample is one group's.
        """
        sample, points = self.sample, self.points
        several_small = len(sample.groups) > 1 and sample.units.max() <= _SMALL_GROUP
        if (
            several_small
            and not self.setting.options.smooth
            and points.counts is None
            and np.array_equal(points.owners, np.arange(sample.index.size))
        ):
            return SortedGroups(points.values.reshape(sample.index.shape), sample.frequencies)
        return OneEcdf(self.kernel.ecdf, self.kernel.smoothed if self.kernel.jitter else None)

    def estimate(self) -> Floats:
        """Return each group's quantile as [1, group], just as DuckDB gives it."""
        return self.read(self.ecdfs.totals.round(6)[:, None], self.ecdfs.at).T

    def read(self, totals: Floats, at: Callable[[Floats], Floats]) -> Floats:
        """Return the quantile of sets of `totals` values, where `at` gives each set's value at a position.

        This gives the estimate, which must equal DuckDB's. DuckDB cuts a quantile of DECIMALs to their places, rounding
        down for the widths in WIDTHS_CUT_DOWN and towards zero for the others. A quantile that survey weights or
        reweighted strata adjust has no such counterpart, and is not cut. Replicates are made elsewhere, uncut.
        """
        is_adjusted = self.setting.options.has_survey_weights or self.sample.factors is not None
        if is_adjusted or not (decimal := self.term.decimal_type(self.sample)):
            return quantile(self.definition, self.share, totals, at)
        width, scale = decimal
        rank = self.share * (totals - 1)
        lower, upper = (np.round(at(end + 0.5) * 10.0**scale) for end in (np.floor(rank), np.ceil(rank)))
        rise = (upper - lower) * (rank % 1)
        return (lower + np.floor(rise) if width in WIDTHS_CUT_DOWN else np.trunc(lower + rise)) / 10.0**scale


class DiscreteQuantile(Quantile):
    """The estimator of a quantile that is always one of the values, as quantile_disc is."""

    definition = "quantile_disc"


def _median(call: AggregateCall) -> Term:
    arguments, _ = variables_and_shares(call.node, call.name, ("x",), ())
    method = PointsMethod(Quantile, "quantile", (0.5,), windows=(QuantileWindow(0.5),), keeps_type=True)
    return call.of_points(arguments, method)


def _quantile(call: AggregateCall) -> Term:
    """Return the term of quantile_cont or quantile_disc. A share of 0 or 1 is an extreme, and has no interval.

    A descending order mirrors the share. That is not exact for quantile_disc, which DuckDB then evaluates itself.
    """
    arguments, (share,) = variables_and_shares(call.node, call.name, ("x",), ("share",))
    discrete = call.name == "quantile_disc"
    if descends(call.node):
        if discrete:
            return call.general()
        share = 1 - share
    if share in (0, 1):
        return call.fixed("max" if share else "min")
    estimator = DiscreteQuantile if discrete else Quantile
    method = PointsMethod(estimator, "quantile", (share,), windows=(QuantileWindow(share),), keeps_type=not discrete)
    return call.of_points(arguments, method)


def _trimmed_mean(call: AggregateCall) -> Term:
    """Return the term of trimmed_mean, which needs the values exactly near each of its two cuts."""
    arguments, (share,) = variables_and_shares(call.node, call.name, ("x",), ("share",))
    if share >= 0.5:
        raise UsageError(f"trimmed_mean cuts its share from each end, so it must be below 0.5, not {share}.")
    windows = (QuantileWindow(share), QuantileWindow(1 - share))
    return call.of_points(arguments, PointsMethod(SortedValuesEstimator, "trimmed", (share,), windows=windows))


def _row_name(share: Node) -> str:
    return f"p{100 * (syntax.constant(share) or 0):.10g}"


_at_share = partial(Aggregate, term=_quantile, parameters=("x", "quantile"), limits=within_values, listed=_row_name)
AGGREGATES = [
    Aggregate(name="median", term=_median, limits=within_values),
    _at_share(name="quantile_cont", aliases=("approx_quantile",)),
    _at_share(name="quantile_disc", aliases=("quantile",)),
    Aggregate(
        name="trimmed_mean", term=_trimmed_mean, parameters=("x", "share"), limits=within_values, in_duckdb=False
    ),
]
