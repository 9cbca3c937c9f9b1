"""Welch's t for two independent arms, resampled from their residuals.

The residuals of a ratio or any other smooth metric are its influence values.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from duckboot.inference import methods
from duckboot.inference.curves import PivotCurve
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.inference.rule import FEW_TO_STUDENTIZE
from duckboot.resampling.batch import agreed
from duckboot.resampling.draws import batches
from duckboot.resampling.iid import IidSampler
from duckboot.resampling.means import SINGLE_FLOOR
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.support.arrays import Floats, Integers, count_true, joined

# Two arms' spreads count as alike above the first of these p-values, as unlike below the second, and partly between.
_ALIKE, _UNLIKE = 0.3, 0.1
_SPARSE = 20  # that test has no power in an arm with fewer events


def pooled_t(d: Distribution, error: Floats, summaries: list[MetricSummary]) -> PivotCurve:
    """As far as the arms' spreads may differ, each bound also reaches that of their own, skewed, t.

    A tiny arm's own t is often infinite, so Student's stands in for it.
    """
    arms, exact = _arms(d, summaries), d.parts[0].design.exact
    tiny, sparse = np.minimum(arms[0].cells, arms[1].cells) < FEW_TO_STUDENTIZE, arms[0].sparse | arms[1].sparse
    draws, farthest = _Draws(d.resamples, exact), methods.farthest_t(d).astype(np.float32)
    pivots, chance = draws.precisely_enough(_Draws.pooled, arms, tiny | sparse)
    np.clip(pivots, -farthest, farthest, out=pivots)
    if summaries[0].family == "spread" and d.error is not None:
        own = np.sort(np.clip(methods.pivots(d), -farthest, farthest) * (d.error / error)[:, None])
        ranks = np.arange(d.resamples) * d.defined[:, None] // d.resamples
        pivots = _reaching(pivots, np.take_along_axis(own, ranks, axis=-1), np.ones(len(pivots)))
    else:
        weights = np.where(sparse | tiny, 1, np.clip((_ALIKE - chance) / (_ALIKE - _UNLIKE), 0, 1))
        if len(groups := np.flatnonzero(tiny)):
            students = np.array([_students(each, d.resamples) for each in d.degrees_of_freedom[groups]])
            pivots[groups] = _reaching(
                pivots[groups], np.clip(students, -farthest[groups], farthest[groups]), weights[groups]
            )
        if len(groups := np.flatnonzero(weights * ~tiny)):
            apart, _ = draws.precisely_enough(_Draws.apart, [arm.of_groups(groups) for arm in arms], sparse[groups])
            np.clip(apart, -farthest[groups], farthest[groups], out=apart).sort()
            pivots[groups] = _reaching(pivots[groups], apart, weights[groups])
    return PivotCurve(d.estimate, error, pivots, np.full(len(pivots), d.resamples))


def _reaching(pivots: Floats, ordered: Floats, weights: Floats) -> Floats:
    """Moves each pivot part of the way out to the one of the same rank in `ordered`. It overwrites them both."""
    pivots.sort()
    half = pivots.shape[1] // 2
    ordered -= pivots
    np.minimum(ordered[:, :half], 0, out=ordered[:, :half])
    ordered[:, half:-half] = 0
    np.maximum(ordered[:, -half:], 0, out=ordered[:, -half:])
    ordered *= weights.astype(ordered.dtype)[:, None]
    pivots += ordered
    return pivots


def _students(degrees_of_freedom: float, count: int) -> Floats:
    """Student's t at evenly spaced levels. It is slow to invert, so the middle ones are interpolated."""
    knots = np.unique(np.geomspace(1, (count + 1) / 2, 200).round())
    knots = np.union1d(knots, count + 1 - knots)
    return np.interp(np.arange(1, count + 1), knots, stdtrit(degrees_of_freedom, knots / (count + 1)))


@dataclass(frozen=True)
class _Arm:
    residuals: Floats  # [group, cell]
    frequencies: Floats
    sparse: NDArray[np.bool_]  # whether most units add nothing or, what a shift makes of that, share one value
    seeds: Seeds
    sign: int
    cell_size: float
    moves: bool

    @property
    def cells(self) -> Floats:
        return self.frequencies.sum(axis=-1).round()

    @property
    def variance(self) -> Floats:
        """Of one unit."""
        return np.vecdot(self.residuals**2, self.frequencies) / self.cells * self.cell_size

    def of_groups(self, groups: Integers) -> "_Arm":
        own = replace(self, residuals=self.residuals[groups], frequencies=self.frequencies[groups])
        return replace(own, sparse=self.sparse[groups], seeds=self.seeds.of_groups(groups))


def _arms(difference: Distribution, summaries: list[MetricSummary]) -> list[_Arm]:
    """In an order of their own, so that swapping the arms mirrors every draw."""
    arms = []
    for (influence, frequencies), sign, summary in zip(
        difference.corrected_influence, (1, -1), summaries, strict=False
    ):
        n = frequencies.sum(axis=-1).round()
        centred = influence - (np.vecdot(influence, frequencies) / n)[:, None]
        residuals = centred * (sign * n / difference.spread)[:, None]
        sparse = np.minimum(summary.nonzero, n - frequencies.max(axis=-1)) < np.minimum(_SPARSE, summary.units / 2)
        moves = bool((abs(centred).max(axis=-1) > difference.tolerance).any())
        arms.append(_Arm(residuals, frequencies, sparse, summary.seeds, sign, agreed(summary.cell_size), moves))
    return sorted(arms, key=lambda arm: arm.seeds)


class _Drawn(NamedTuple):
    pivots: Floats  # minus the t of every resample
    chance: Floats  # that the arms' spreads differ as much as in the sample
    least_variance: Floats  # of any resample's difference, where the sample's is about 1


@dataclass(frozen=True)
class _Draws:
    count: int
    exact: bool
    single: bool = False  # whether the sums are in single precision

    def precisely_enough(
        self, method: Callable[["_Draws", list[_Arm]], _Drawn], arms: list[_Arm], rough: NDArray[np.bool_]
    ) -> tuple[Floats, Floats]:
        """Single precision is twice as fast. It serves unless a resample has next to no spread, as in `rough`."""
        rough = rough | self.exact
        if rough.all():
            drawn = method(self, arms)
            return drawn.pivots.astype(np.float32), drawn.chance
        pivots, chance, least_variance = method(replace(self, single=True), arms)
        if len(groups := np.flatnonzero(rough | ~(least_variance > SINGLE_FLOOR))):
            pivots[groups], chance[groups], _ = method(self, [arm.of_groups(groups) for arm in arms])
        return pivots, chance

    def pooled(self, arms: list[_Arm]) -> _Drawn:
        """Both arms are drawn from all the residuals.

        Resampling each arm alone mistakes a chance difference in skew for a real one, and finds false winners in
        mostly-zero data.

        Buckets of unlike sizes have residuals of unlike shapes. Then the larger buckets alone are drawn, as many as
        would hold each arm's units, but enough that t keeps its degrees of freedom.
        """
        largest = max(arm.cell_size for arm in [arm for arm in arms if arm.moves] or arms)
        scales = [arm.cell_size / largest for arm in arms]
        pool = [arm for arm, scale in zip(arms, scales, strict=True) if 2 / 3 < scale < 3 / 2]
        sizes = [
            arm.cells if scale > 2 / 3 else np.minimum(arm.cells, np.maximum((arm.cells * scale).round(), 30))
            for arm, scale in zip(arms, scales, strict=True)
        ]
        return self._drawn(arms, [pool, pool], sizes, Stream.POOLED_RESIDUALS)

    def apart(self, arms: list[_Arm]) -> _Drawn:
        """Each arm is drawn from its own residuals, with the draws that its own bootstrap has already made."""
        return self._drawn(arms, [[arm] for arm in arms], [arm.cells for arm in arms], Stream.RESAMPLES)

    def _drawn(self, arms: list[_Arm], pools: list[list[_Arm]], sizes: list[Floats], stream: Stream) -> _Drawn:
        kind = np.float32 if self.single else np.float64
        drawing = [self._means(*each, stream) for each in zip(arms, pools, sizes, strict=True)]
        # These turn the variances of the two means into a unit's, each times the other's in the sample.
        seen = [arm.variance for arm in arms]
        scales = [
            (other * size / sum(seen) ** 2)[:, None].astype(kind) for other, size in zip(seen[::-1], sizes, strict=True)
        ]
        slack = 1e-6 if self.single else 1e-9
        pivots, beyond, least = [], np.zeros((2, len(seen[0]))), np.full(len(seen[0]), np.inf)
        for (t, first), (moves, second) in zip(*drawing, strict=True):
            noise = first + second
            least = np.minimum(least, noise.min(axis=-1))
            if least.min() < 1e-30:
                np.maximum(noise, 1e-30, out=noise)
            t += moves
            pivots.append(t / np.sqrt(noise, out=noise))
            if stream == Stream.POOLED_RESIDUALS:
                first *= scales[0]
                second *= scales[1]
                first -= second
                beyond += [count_true(first > -slack), count_true(first < slack)]
        return _Drawn(joined(pivots, -1), 2 * beyond.min(axis=0) / self.count, least)

    def _means(self, arm: _Arm, pool: list[_Arm], size: Floats, stream: Stream) -> Iterator[tuple[Floats, Floats]]:
        """In batches, what an arm's mean takes from each resample's difference, and that mean's variance."""
        residuals, frequencies = (
            joined([each.residuals for each in pool], -1),
            joined([each.frequencies for each in pool], -1),
        )
        sampler = IidSampler.seeded(frequencies, "multinomial", arm.seeds.numbered(0), stream, self.exact, size)
        n = size[:, None]
        columns = np.array([residuals * (-arm.sign / n), residuals**2 / (n * (n - 1))])
        for count in batches(self.count, 2):
            mean, variance = sampler.plain_sums(columns, count, self.single)
            squared = mean**2
            squared *= (1 / (n - 1)).astype(squared.dtype)
            variance -= squared
            yield mean, variance
