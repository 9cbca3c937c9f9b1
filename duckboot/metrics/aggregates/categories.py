"""The mode and the entropy, which take values of any type."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from duckboot.metrics.aggregate import UNSIGNED, always, of_histogram
from duckboot.metrics.estimators.histograms import HistogramEstimator, as_category
from duckboot.metrics.estimators.terms import NOT_FINITE, Fault
from duckboot.metrics.numbers import as_number
from duckboot.resampling.histogram import Histogram
from duckboot.support.arrays import Floats

_STANDS_OUT = 5  # units that must have a value for it to stand out among values that seldom repeat
_SELDOM_REPEAT = 0.25  # values seldom repeat if more than this share of the weight is on values that one unit has
_FEW_LONE = 10  # values seen once that any sample may hold


def mode(histogram: Histogram) -> Floats:
    """Return each resample's commonest value. A tie goes to the least, where DuckDB takes whichever it meets first."""
    return histogram.values.take(histogram.weights.argmax(axis=-1))


def entropy(histogram: Histogram) -> Floats:
    """Return each resample's Shannon entropy, in bits."""
    return np.asarray(entr(histogram.shares).sum(axis=-1) / math.log(2))


class Mode(HistogramEstimator):
    """The estimator of the commonest value, which knows when that value is no number or is mere chance."""

    def estimate(self) -> Floats:
        """Return the mode as [1, 1]. If it is no number, it is NaN, and `failure` names the value."""
        estimate = super().estimate()
        if np.isnan(estimate).all():
            top = int(self.weights.argmax())
            value = str(self.elements.field("whole")[self.order[self.starts[top]]])
            self.failure = (
                f"the commonest value, {value[:40]!r} ({self.weights[top] / self.weights.sum():.1%}), is not a "
                "number. For a category, ask for a share: avg(column = 'value')."
            )
        return estimate

    def scores(self) -> list[Floats]:
        """Return two indicators over the distinct values: of the commonest, and of the next commonest.

        In a time series, their autocorrelation stands for that of the mode.
        """
        return [(np.arange(len(self.values)) == position).astype(float) for position in np.argsort(-self.weights)[:2]]

    def faults(self) -> Iterator[Fault]:
        """Yield a fault if a value is infinite, or if values repeat so seldom that the commonest is chance.

        That is so if much of the weight is on values that only one unit has, and few units have the commonest value. A
        sample of one unit is not judged.
        """
        if np.isinf(self.values).any():
            yield NOT_FINITE
        stands_out = self.units_by_value[self.weights.argmax()] >= _STANDS_OUT
        if self.lone_share > _SELDOM_REPEAT and not stands_out and self.sample.units[0] > 1:
            yield Fault(
                "invalid_bootstrap",
                "The values seldom repeat, so which is commonest is chance, and the bootstrap cannot bound it. "
                "Round them into bins, or use a median.",
            )


class Entropy(HistogramEstimator):
    """The estimator of the entropy, which knows when too many categories are still unseen."""

    def scores(self) -> list[Floats]:
        """Return each distinct value's surprise, -ln(share), of which the entropy is the mean."""
        return [-np.log(np.where(self.weights > 0, self.weights / self.weights.sum(), 1))]

    def faults(self) -> Iterator[Fault]:
        """Yield a fault if values that the sample lacks would add more to the entropy than its standard error.

        No resample shows those values. By our own rule of thumb they add about their share, in nats. That share is
        estimated by `lone_share`, the share of the weight on values that only one unit has. A few such values are
        normal, and give no fault.
        """
        units, lone = float(self.sample.units[0]), self.lone_share
        if units < 2 or lone * units <= min(_FEW_LONE, units / 2):
            return
        shares = self.weights[self.weights > 0] / self.weights.sum()
        surprise = -np.log(shares)
        if lone > math.sqrt(shares @ (surprise - shares @ surprise) ** 2 / units):
            yield Fault(
                "invalid_bootstrap",
                f"{lone:.1%} of the values occur in one unit only, so many others are yet unseen. The true entropy is "
                "higher, and the bootstrap cannot say by how much. Use coarser categories.",
            )


def _mode_fields(sql: str, written: str) -> dict[str, str]:
    return {"value": as_category(sql), "label": as_number(sql), "whole": sql}


def _entropy_fields(sql: str, written: str) -> dict[str, str]:
    return {"value": as_category(sql)}


AGGREGATES = [
    of_histogram("mode", mode, family="steps", estimator=Mode, fields=_mode_fields, in_duckdb=True),
    of_histogram(
        "entropy",
        entropy,
        limits=always(UNSIGNED),
        family="biased",
        estimator=Entropy,
        fields=_entropy_fields,
        empty=0,
        in_duckdb=True,
    ),
]
