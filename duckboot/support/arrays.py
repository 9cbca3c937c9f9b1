"""Names for the NumPy array types, and arrays laid end to end."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


def joined(parts: Sequence[Floats], axis: int = 0) -> Floats:
    """`np.concatenate`, but a lone part is not copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def spans(lengths: Iterable[int]) -> list[slice]:
    """Where parts of these lengths lie once joined."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def sums_by(places: Integers, values: Floats, length: int) -> Floats:
    """The sum of the values at each place, from 0 up to the length."""
    return np.bincount(places, values, length).astype(float, copy=False)


def count_true(mask: NDArray[np.bool_]) -> Integers:
    """In each row. `np.count_nonzero` along an axis takes several times as long."""
    return np.bitwise_count(np.packbits(mask, axis=-1)).sum(axis=-1, dtype=int)
