"""The median absolute deviation from the median."""

import numpy as np
import pyarrow as pa

from duckboot.metrics.aggregate import UNSIGNED, always, of_histogram
from duckboot.metrics.estimators.histograms import HistogramEstimator
from duckboot.metrics.numbers import WIDTHS_CUT_DOWN, checked_number
from duckboot.resampling.histogram import Histogram
from duckboot.resampling.quantiles import quantile
from duckboot.support.arrays import Floats

_INSIDE = 1e-6  # keeps a position just short of the total weight, so that it still falls on the last value


def mad(histogram: Histogram, centre: Floats | None = None) -> Floats:
    """Return each resample's median distance from its median, or from `centre` if that is given."""
    median = histogram.quantile(0.5) if centre is None else centre
    return quantile("quantile_cont", 0.5, histogram.total.round(6), lambda at: _sorted_distance(histogram, median, at))


def _sorted_distance(histogram: Histogram, centre: Floats, position: Floats) -> Floats:
    """Return each resample's value at a position among its sorted distances from the centre.

    The distances are never sorted. The k values nearest the centre are neighbours, so a window of k values is moved up,
    by bisection, until its top is the farther end. The distance to that end is the answer. `position` counts weight
    from the nearest value, so half the total weight gives the median absolute deviation.
    """
    last = np.maximum(histogram.total - _INSIDE, 0)
    span = np.maximum(position - 0.5, 0)

    def distances_to_ends(start: Floats) -> tuple[Floats, Floats]:
        bottom, top = (histogram.at(np.minimum(start + offset + 0.5, last)) for offset in (0, span))
        return centre - bottom, top - centre

    low, high = np.zeros(len(last)), np.maximum(np.round(last - span - 1), 0)
    while (high - low > 1).any():
        middle = (low + high) // 2
        down, up = distances_to_ends(middle)
        low, high = np.where(up < down, middle, low), np.where(up < down, high, middle)
    return abs(np.minimum(np.maximum(*distances_to_ends(low)), np.maximum(*distances_to_ends(high))))


class MadInOwnType(HistogramEstimator):
    """The estimator of DuckDB's mad, which works in the argument's own type.

    So the middle of two DECIMALs loses its last half, and FLOATs are rounded.
    """

    def evaluate(self, histogram: Histogram) -> Floats:
        """Return each resample's mad, rounded at each step as DuckDB rounds a FLOAT or cuts a DECIMAL.

        The estimate then equals what DuckDB's own mad gives. A DECIMAL is worked in whole units of its last place, and
        DuckDB cuts its median downwards for the widths in WIDTHS_CUT_DOWN, and otherwise towards zero.
        """
        kind = self.elements.type.field("whole").type
        if pa.types.is_float32(kind):
            return _as_float32(mad(histogram, _as_float32(histogram.quantile(0.5))))
        if not pa.types.is_decimal(kind):
            return mad(histogram)
        steps = Histogram(np.round(histogram.values * 10.0**kind.scale), histogram.weights)
        cut = np.floor if kind.precision in WIDTHS_CUT_DOWN else np.trunc
        return np.floor(mad(steps, cut(steps.quantile(0.5).round(3))).round(3)) / 10.0**kind.scale


def _as_float32(values: Floats) -> Floats:
    return values.astype(np.float32).astype(float)


def _fields(sql: str, written: str) -> dict[str, str]:
    """Return SQL for a point's fields: the value as a number, and in its own type.

    Dates and times are taken in seconds, as the INTERVAL that DuckDB gives for them would be.
    """
    kinds = {"TIME": "TIME", "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ", "DATE|TIMESTAMP.*": "TIMESTAMP"}
    cases = " ".join(
        f"WHEN regexp_full_match(typeof({sql}), '{pattern}') THEN epoch(TRY_CAST({sql} AS {kind}))"
        for pattern, kind in kinds.items()
    )
    return {"value": f"CASE {cases} ELSE {checked_number(sql, written=written)} END", "whole": sql}


AGGREGATES = [
    of_histogram(
        "mad", mad, limits=always(UNSIGNED), family="steps", estimator=MadInOwnType, fields=_fields, in_duckdb=True
    )
]
