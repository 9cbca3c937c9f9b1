"""The median absolute deviation from the median."""

import numpy as np
import pyarrow as pa

from duckboot.metrics.aggregate import UNSIGNED, always, of_histogram
from duckboot.metrics.histograms import OfHistogram
from duckboot.metrics.numbers import checked_number
from duckboot.resampling.histogram import Histogram
from duckboot.resampling.quantiles import quantile
from duckboot.support.arrays import Floats


def mad(histogram: Histogram, centre: Floats | None = None) -> Floats:
    median = histogram.quantile(0.5) if centre is None else centre
    return quantile("quantile_cont", 0.5, histogram.total.round(6), lambda at: _deviation(histogram, median, at))


def _deviation(histogram: Histogram, centre: Floats, position: Floats) -> Floats:
    """Each resample's value at a position among its sorted distances from the centre, without sorting those.

    The nearest values are neighbours. So a window that holds as many slides up until its top is the farther end.
    """
    last = np.maximum(histogram.total - 1e-6, 0)
    span = np.maximum(position - 0.5, 0)

    def reaches(start: Floats) -> tuple[Floats, Floats]:
        bottom, top = (histogram.at(np.minimum(start + each + 0.5, last)) for each in (0, span))
        return centre - bottom, top - centre

    low, high = np.zeros(len(last)), np.maximum(np.round(last - span - 1), 0)
    while (high - low > 1).any():
        middle = (low + high) // 2
        down, up = reaches(middle)
        low, high = np.where(up < down, middle, low), np.where(up < down, high, middle)
    return abs(np.minimum(np.maximum(*reaches(low)), np.maximum(*reaches(high))))


class InOwnType(OfHistogram):
    """DuckDB works in the argument's type. So the middle of two DECIMALs loses its last half, and FLOATs round."""

    def evaluated(self, histogram: Histogram) -> Floats:
        kind = self.elements.type.field("whole").type
        if pa.types.is_float32(kind):
            return _single(mad(histogram, _single(histogram.quantile(0.5))))
        if not pa.types.is_decimal(kind):
            return mad(histogram)
        steps = Histogram(np.round(histogram.values * 10.0**kind.scale), histogram.weights)
        cut = np.floor if kind.precision > 18 else np.trunc
        return np.floor(mad(steps, cut(steps.quantile(0.5).round(3))).round(3)) / 10.0**kind.scale


def _single(values: Floats) -> Floats:
    return values.astype(np.float32).astype(float)


def _fields(sql: str, written: str) -> dict[str, str]:
    """Dates and times are taken in seconds, as the INTERVAL that DuckDB gives for them would be."""
    kinds = {"TIME": "TIME", "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ", "DATE|TIMESTAMP.*": "TIMESTAMP"}
    cases = " ".join(
        f"WHEN regexp_full_match(typeof({sql}), '{pattern}') THEN epoch(TRY_CAST({sql} AS {kind}))"
        for pattern, kind in kinds.items()
    )
    return {"value": f"CASE {cases} ELSE {checked_number(sql, written=written)} END", "whole": sql}


AGGREGATES = [
    of_histogram(
        "mad", mad, limits=always(UNSIGNED), family="steps", estimator=InOwnType, fields=_fields, in_duckdb=True
    )
]
