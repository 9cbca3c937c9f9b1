"""Where random numbers come from. A group's draws depend on the seed, its label and its arm, and on nothing else."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from duckboot.resampling.batch import require_one_group
from duckboot.support.arrays import Integers

T = TypeVar("T")
_REMEMBERED = 3_000_000  # resamples, over all the draws that a run keeps for other groups of the same size


class Stream(IntEnum):
    """What a random stream is for. Each purpose has its own, so that none moves another's draws."""

    RESAMPLES = 0
    FUTURE = 1
    JACKKNIFE = 2
    POOLED_RESIDUALS = 3
    SMOOTHING = 4
    PERMUTATIONS = 5
    PRIOR = 6
    JOINT = 7


def generator(*seed: int) -> np.random.Generator:
    """Each part takes two words, so that no two seeds run together into the same stream."""
    words = np.array([word for part in seed for word in divmod(part, 1 << 32)], np.uint32)
    return np.random.Generator(np.random.SFC64(words))


def _drawn(draw: Callable[..., T], seed: tuple[int, ...], *sizes: int) -> T:
    return draw(generator(*seed, *sizes), *sizes)


def remembering(resamples: int) -> Callable[..., Any]:
    """For `Seeds.drawn`, in a run with many groups."""
    return lru_cache(_REMEMBERED // resamples)(_drawn)


@dataclass(frozen=True, order=True)
class Seeds:
    """The seeds of one arm, in a batch of groups."""

    shared: tuple[int, ...]
    groups: tuple[int, ...] = (0,)
    drawn: Callable[..., Any] = field(default=_drawn, compare=False)

    def named(self, label: str | None) -> "Seeds":
        number = int.from_bytes(hashlib.blake2b((label or "").encode(), digest_size=8).digest())
        return self.numbered(number)

    def numbered(self, number: int) -> "Seeds":
        return Seeds((*self.shared, number), self.groups, self.drawn)

    def of_groups(self, positions: Integers) -> "Seeds":
        return replace(self, groups=tuple(self.groups[each] for each in positions.tolist()))

    def generators(self, stream: Stream) -> list[np.random.Generator]:
        return [generator(*self.shared, stream, group) for group in self.groups]

    def generator(self, stream: Stream) -> np.random.Generator:
        require_one_group(len(self.groups))
        return self.generators(stream)[0]

    def common(self, draw: Callable[..., T], *sizes: int) -> T:
        """`draw(generator, *sizes)`, which is the same for every group that asks with these sizes."""
        found: T = self.drawn(draw, self.shared, *sizes)
        return found
