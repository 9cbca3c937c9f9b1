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
_SPLIT_MIX_STEP = 0x9E3779B97F4A7C15  # what SplitMix64 adds to its state for each output
_CACHED_RESAMPLES = 3_000_000  # over all the draws that a run keeps for other groups of the same size


class Stream(IntEnum):
    """The purpose of a stream of random numbers. Each purpose has its own, so that none moves another's draws."""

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


class _HashedSeed(ISeedSequence):
    """A seed sequence made by one hash. NumPy's own SeedSequence takes as long as a small group's resamples do."""

    def __init__(self, seed: tuple[int, ...]) -> None:
        self._digest = hashlib.blake2b(struct.pack(f"<{len(seed)}Q", *seed)).digest()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(self._digest, np.dtype(dtype).newbyteorder("<"), n_words).astype(dtype)


def generator(*seed: int) -> np.random.Generator:
    """Return a new random generator whose draws depend only on these integers."""
    return np.random.Generator(np.random.SFC64(_HashedSeed(seed)))  # type: ignore[arg-type]


class Generators(Protocol):
    """A random generator for each group of a batch, looked up by the group's position."""

    def __getitem__(self, group: int, /) -> np.random.Generator: ...


@dataclass
class _LazyGenerators:
    """Each group's generator, made when it is first asked for, since most groups never need theirs."""

    seed: tuple[int, ...]
    groups: tuple[int, ...]
    _made: dict[int, np.random.Generator] = field(default_factory=dict)

    def __getitem__(self, group: int) -> np.random.Generator:
        if group not in self._made:
            self._made[group] = generator(*self.seed, self.groups[group])
        return self._made[group]


def _split_mix(words: Integers) -> Integers:
    """Return 64-bit words scrambled by SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


def _draw_seeded(draw: Callable[..., T], seed: tuple[int, ...], sizes: tuple[int, ...], *options: Any) -> T:
    """Return the result of `draw` on a generator that is seeded by `seed` and `sizes`, so that it can be cached."""
    return draw(generator(*seed, *sizes), *sizes, *options)


def draw_cache(resamples: int) -> Callable[..., Any]:
    """Return a caching function for `Seeds.drawn`, so that groups of one size do not repeat their shared draws."""
    return lru_cache(_CACHED_RESAMPLES // resamples)(_draw_seeded)


@dataclass(frozen=True, order=True)
class Seeds:
    """The seeds of one arm, in a batch of groups.

    `shared` is the part of the seed that all the groups have in common, and `groups` has one more number for each
    group. `drawn` makes the draws that groups share, and may cache them.
    """

    shared: tuple[int, ...]
    groups: tuple[int, ...] = (0,)
    drawn: Callable[..., Any] = field(default=_draw_seeded, compare=False)

    def named(self, label: str | None) -> "Seeds":
        """Return independent seeds for the part of the work that has this label, such as an arm."""
        number = int.from_bytes(hashlib.blake2b((label or "").encode(), digest_size=8).digest())
        return self.numbered(number)

    def numbered(self, number: int) -> "Seeds":
        """Return independent seeds for the part of the work that has this number, such as a stratum."""
        return Seeds((*self.shared, number), self.groups, self.drawn)

    def of_groups(self, positions: Integers) -> "Seeds":
        """Return the seeds of only the groups at these positions in the batch."""
        return replace(self, groups=tuple(self.groups[position] for position in positions.tolist()))

    def generators(self, stream: Stream) -> Generators:
        return _LazyGenerators((*self.shared, stream), self.groups)

    def generator(self, stream: Stream) -> np.random.Generator:
        """Return a new generator for the batch's one group. A batch of several groups is split."""
        require_one_group(len(self.groups))
        return self.generators(stream)[0]

    def shuffles(self, lengths: Integers) -> Integers:
        """Return a row for each group that starts with a random order of range(length). The rest is padding.

        Sorting hashed keys shuffles all the groups at once, with no generator for each.
        """
        places = np.arange(lengths.max(), dtype=np.uint64)
        starts = _split_mix(np.array(self.groups, np.uint64) ^ _HashedSeed(self.shared).generate_state(1, np.uint64))
        keys = _split_mix(np.add.outer(starts, places * np.uint64(_SPLIT_MIX_STEP)))
        keys[places >= lengths[:, None]] = np.iinfo(np.uint64).max
        return keys.argsort(axis=-1)

    def common(self, draw: Callable[..., T], sizes: tuple[int, ...], *options: Any) -> T:
        """Return `draw(generator, *sizes, *options)`, which is the same for every group that asks with these sizes."""
        result: T = self.drawn(draw, self.shared, sizes, *options)
        return result
