"""The mode and the entropy, which take values of any type."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from duckboot.metrics.aggregate import UNSIGNED, always, of_histogram
from duckboot.metrics.histograms import OfHistogram, as_category
from duckboot.metrics.numbers import as_number
from duckboot.metrics.terms import NOT_FINITE, Fault
from duckboot.resampling.histogram import Histogram
from duckboot.support.arrays import Floats

_STANDS_OUT = 5  # units that must have a value for it to stand out among values that seldom repeat
_FEW_LONE = 10  # values seen once that any sample may hold


def mode(histogram: Histogram) -> Floats:
    """Of values that tie, the least. DuckDB takes whichever it meets first."""
    return histogram.values.take(histogram.weights.argmax(axis=-1))


def entropy(histogram: Histogram) -> Floats:
    return np.asarray(entr(histogram.shares).sum(axis=-1) / math.log(2))


class Mode(OfHistogram):
    def estimate(self) -> Floats:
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
        """Whether it is the commonest value, or the next."""
        return [(np.arange(len(self.values)) == each).astype(float) for each in np.argsort(-self.weights)[:2]]

    def faults(self) -> Iterator[Fault]:
        if np.isinf(self.values).any():
            yield NOT_FINITE
        if self.lone_share > 0.25 and self.holders[self.weights.argmax()] < _STANDS_OUT and self.sample.units[0] > 1:
            yield Fault(
                "invalid_bootstrap",
                "The values seldom repeat, so which is commonest is chance, and the bootstrap cannot bound it. "
                "Round them into bins, or use a median.",
            )


class Entropy(OfHistogram):
    def scores(self) -> list[Floats]:
        """Its surprise, of which the entropy is the mean."""
        return [-np.log(np.where(self.weights > 0, self.weights / self.weights.sum(), 1))]

    def faults(self) -> Iterator[Fault]:
        """Values that the sample lacks add to the true entropy, and no resample shows them.

        They add about their share, in nats. That must not be more than the error of the mean surprise.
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


def _of_mode(sql: str, written: str) -> dict[str, str]:
    return {"value": as_category(sql), "label": as_number(sql), "whole": sql}


def _of_entropy(sql: str, written: str) -> dict[str, str]:
    return {"value": as_category(sql)}


AGGREGATES = [
    of_histogram("mode", mode, family="steps", estimator=Mode, fields=_of_mode, in_duckdb=True),
    of_histogram(
        "entropy",
        entropy,
        limits=always(UNSIGNED),
        family="biased",
        estimator=Entropy,
        fields=_of_entropy,
        empty=0,
        in_duckdb=True,
    ),
]
