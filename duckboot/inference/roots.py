"""Solves one equation in one unknown, for each group."""

from collections.abc import Callable

import numpy as np

from duckboot.support.arrays import Floats

_SECTIONS, _ROUNDS = 16, 9


def roots(falling: Callable[[Floats], Floats], targets: Floats, low: float, high: float) -> Floats:
    """Where `falling` passes each of targets[..., group]. It is called with a further axis in front.

    The search cuts the range into many sections at a time, since a call costs much the same for more points. Importing
    scipy.optimize would take longer than a whole small job.
    """
    start, width = np.full(targets.shape, float(low)), float(high - low)
    inner = np.arange(1, _SECTIONS).reshape(-1, *[1] * targets.ndim)
    for _ in range(_ROUNDS):
        width /= _SECTIONS
        start = start + width * np.count_nonzero(falling(start + width * inner) > targets, axis=0)
    first, last = falling(np.array([start, start + width]))
    return start + width * np.clip(np.nan_to_num((first - targets) / (first - last)), 0, 1)
