"""A row's replicates, in bins."""

import math

import numpy as np

from duckboot.report.lines import Line, Section
from duckboot.report.pictures.shapes import Histogram
from duckboot.report.readout import Readout
from duckboot.support.arrays import Floats

BINS = 40


def histogram_of(readout: Readout, section: Section, line: Line) -> Histogram | None:
    """On the section's scale. There is none if the replicates are all alike, or were too many to keep."""
    column = "lift" if section.relative else "difference" if readout.compares else "estimate"
    values = readout.result.distribution(line.position)[column]
    values = values[np.isfinite(values)]
    least, most = np.quantile(values, [0.001, 0.999]) if len(values) else (0, 0)
    if line.lacks_lift or not most - least > 1e-12 * abs(most):
        return None
    counts, edges = np.histogram(values, _edges(values, least, most))
    return Histogram(edges, counts / counts.max())


def _edges(values: Floats, least: float, most: float) -> Floats:
    """The bins for a rate, whose replicates lie on a lattice, each span the same number of its steps."""
    distinct = np.unique(np.round((values[(values >= least) & (values <= most)] - least) / (most - least), 9))
    step = max(float(np.diff(distinct).min()) if len(distinct) > 1 else 1, 1e-3)
    size = step * math.ceil(1 / BINS / step)
    return least + (most - least) * np.arange(-step / 2, 1 + size, size)
