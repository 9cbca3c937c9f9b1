"""The interval for a figure that is known only by its replicates and its jackknife."""

import numpy as np

from duckboot.inference import methods
from duckboot.inference.curves import Levels, Ranked, Student
from duckboot.inference.distribution import Distribution
from duckboot.support.arrays import Floats


def curve(d: Distribution, deleted: Floats, shortfall: Floats, degrees_of_freedom: Floats) -> tuple[str, Ranked]:
    """For one figure: BCa, expanded for a small sample. `deleted` has its value without each random set of units.

    A jackknife that is far from the resamples' spread means steps, as in a rank or a quantile. There BCa has nothing to
    go on, and the percentiles are only expanded.
    """
    if d.constant:
        return "percentile", methods.constant(d)
    influence = (d.estimate - deleted) / d.spread
    influence -= influence.mean()
    variance = float(influence @ influence)
    if not 0.5 < variance < 2:
        return "expanded", Ranked(d.ordered, d.defined, Levels(0, 0, 1 + shortfall, degrees_of_freedom))
    squares = influence**2
    acceleration = float(squares @ influence) / (6 * variance**1.5)
    # Of the noise in the squares, 2 / sets comes of dealing the units at random, and the rest of their heavy tails.
    noise = float(squares @ squares) / variance**2 - 3 / len(squares)
    fewer = np.minimum(degrees_of_freedom, max(2 / noise, 2) if noise > 0 else np.inf)
    levels = Levels(methods.bias_correction(d), acceleration, 1 + shortfall, fewer)
    return "expanded_bca", Ranked(d.ordered, d.defined, levels)


def cheap_curve(d: Distribution, shortfall: Floats, degrees_of_freedom: Floats) -> Student:
    """From a few resamples, as in `cheap`."""
    error = np.sqrt(np.nanmean((d.replicates - d.estimate[:, None]) ** 2, axis=-1) * (1 + shortfall))
    return Student(d.estimate, (error, error), 1 / (1 / d.defined + 1 / degrees_of_freedom))
