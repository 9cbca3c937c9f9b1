"""Where random numbers come from. A group's draws depend on the seed, its label and its arm, and on nothing else."""

import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.random.bit_generator import ISeedSequence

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
    TIES = 20
    PROBES = 21


class _Hashed(ISeedSequence):
    """NumPy's own SeedSequence takes as long as a small group's resamples do."""

    def __init__(self, seed: tuple[int, ...]) -> None:
        self._digest = hashlib.blake2b(struct.pack(f"<{len(seed)}Q", *seed)).digest()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(self._digest, np.dtype(dtype).newbyteorder("<"), n_words).astype(dtype)


def generator(*seed: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(_Hashed(seed)))  # type: ignore[arg-type]


class Generators(Protocol):
    """One for each group."""

    def __getitem__(self, group: int, /) -> np.random.Generator: ...


@dataclass
class _LazyGenerators:
    """Most groups never need theirs."""

    seed: tuple[int, ...]
    groups: tuple[int, ...]
    _made: dict[int, np.random.Generator] = field(default_factory=dict)

    def __getitem__(self, group: int) -> np.random.Generator:
        if group not in self._made:
            self._made[group] = generator(*self.seed, self.groups[group])
        return self._made[group]


def _mixed(words: Integers) -> Integers:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


def _drawn(draw: Callable[..., T], seed: tuple[int, ...], sizes: tuple[int, ...], *options: Any) -> T:
    return draw(generator(*seed, *sizes), *sizes, *options)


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

    def generators(self, stream: Stream) -> Generators:
        return _LazyGenerators((*self.shared, stream), self.groups)

    def generator(self, stream: Stream) -> np.random.Generator:
        require_one_group(len(self.groups))
        return self.generators(stream)[0]

    def shuffles(self, lengths: Integers) -> Integers:
        """For each group, a row that starts with a random order of its places. The rest of the row is padding."""
        places = np.arange(lengths.max(), dtype=np.uint64)
        starts = _mixed(np.array(self.groups, np.uint64) ^ _Hashed(self.shared).generate_state(1, np.uint64))
        keys = _mixed(np.add.outer(starts, places * np.uint64(0x9E3779B97F4A7C15)))
        keys[places >= lengths[:, None]] = np.iinfo(np.uint64).max
        return keys.argsort(axis=-1)

    def common(self, draw: Callable[..., T], sizes: tuple[int, ...], *options: Any) -> T:
        """`draw(generator, *sizes, *options)`, which is the same for every group that asks with these sizes."""
        found: T = self.drawn(draw, self.shared, sizes, *options)
        return found
