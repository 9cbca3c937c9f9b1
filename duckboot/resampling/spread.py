"""The mean and variance of replicates, some of which may be undefined."""

from typing import NamedTuple

import numpy as np

from duckboot.support.arrays import Floats, Integers


class Spread(NamedTuple):
    """The number of finite replicates in each group, with their mean and variance."""

    defined: Integers
    mean: Floats
    variance: Floats


def spread_of(replicates: Floats) -> Spread:
    """Return the count, mean and variance of the finite values in each row of replicates[group, resample].

    A metric can be undefined in some resamples. NumPy's `nanmean` and `nanvar` take several times as long as this.
    """
    count, total = np.full(len(replicates), replicates.shape[1]), replicates.sum(axis=-1)
    if np.isfinite(total).all():
        mean = total / count
        centred = replicates - mean[:, None]
    else:
        defined = np.isfinite(replicates)
        count = np.count_nonzero(defined, axis=-1)
        mean = np.where(defined, replicates, 0).sum(axis=-1) / count
        centred = np.where(defined, replicates - mean[:, None], 0)
    return Spread(count, mean, np.where(count > 1, np.vecdot(centred, centred) / (count - 1), np.nan))
