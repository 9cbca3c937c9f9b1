"""The group axis: many groups are worked out at once, and this module keeps each one's result its own.

Arrays are laid out as [value, group, cell] or [value, group, resample]. A group with fewer cells than others is padded
with repeats of one of its cells, at a frequency of 0, so sums, minima and maxima all ignore the padding.

Code that branches on the data calls `uniform_or_split`. Code that is written for a single group calls
`only_group`. If the batch cannot answer as one, the driver splits it and starts each part again. So no result depends
on its batch.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from duckboot.support.arrays import Floats, Integers


class GroupsDiffer(Exception):
    """A signal to the driver that it must split a batch of groups, and start each part again.

    `kinds` has a number for each group of the batch. Groups with the same number can stay together.
    """

    def __init__(self, kinds: Integers) -> None:
        self.kinds = kinds

    def parts(self) -> list[Integers]:
        """Return the positions of the groups in each part of the split batch."""
        order = np.argsort(self.kinds, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.kinds[order])) + 1)


def uniform_or_split(answers: ArrayLike) -> Any:
    """Return the answer that every group gives, or raise GroupsDiffer so that the batch is split by answer.

    Groups run along the last axis of `answers`. This lets a plain `if` serve a whole batch of groups.
    """
    answers = np.atleast_1d(answers)
    if answers.shape[-1] > 1 and (answers != answers[..., :1]).any():
        raise GroupsDiffer(np.unique(answers, axis=-1, return_inverse=True)[1].ravel())
    return answers[0].item() if answers.ndim == 1 else answers[..., 0]


def require_one_group(groups: int) -> None:
    """Raise GroupsDiffer if the batch has several groups, so that each starts again alone."""
    if groups > 1:
        raise GroupsDiffer(np.arange(groups))


def only_group(values: NDArray[Any]) -> NDArray[Any]:
    """Return an array without its group axis, which is the last but one. A batch of several groups is split."""
    require_one_group(values.shape[-2])
    return values[..., 0, :]


def linear_combinations(coefficients: Floats, values: Floats) -> Floats:
    """Return linear combinations of values[k, group, :], as [combination, group, :].

    Each group has its own coefficients, given as [combination, k, group].
    """
    if len(values) == 1:
        return coefficients[:, 0, :, None] * values
    return (np.ascontiguousarray(coefficients.transpose(2, 0, 1)) @ values.transpose(1, 0, 2)).transpose(1, 0, 2)


def cross_products(these: Floats, those: Floats, frequencies: Floats) -> Floats:
    """Return the sum over the cells of each row of `these` times each row of `those`, as [this, that, group]."""
    return ((these * frequencies).transpose(1, 0, 2) @ those.transpose(1, 2, 0)).transpose(1, 2, 0)
