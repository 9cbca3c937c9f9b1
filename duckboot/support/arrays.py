"""Names for the NumPy array types, and a few operations on arrays that several layers need."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


def concatenate_parts(parts: Sequence[Floats], axis: int = 0) -> Floats:
    """Return the parts concatenated along an axis. Unlike `np.concatenate`, this does not copy a lone part."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def spans(lengths: Iterable[int]) -> list[slice]:
    """Return the slice that each part takes up, when parts of these lengths are laid end to end."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def sums_by(indices: Integers, values: Floats, length: int) -> Floats:
    """Return an array of this length, whose element i is the sum of the values that have the index i."""
    return np.bincount(indices, values, length).astype(float, copy=False)


def count_true(mask: NDArray[np.bool_]) -> Integers:
    """Return the number of true values along the last axis. `np.count_nonzero` takes several times as long."""
    return np.bitwise_count(np.packbits(mask, axis=-1)).sum(axis=-1, dtype=int)
