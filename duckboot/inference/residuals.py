"""Welch's t for two independent arms, resampled from their residuals.

The residuals of a ratio or any other smooth metric are its influence values.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from duckboot.inference import methods
from duckboot.inference.distribution import Distribution
from duckboot.inference.methods import Ranked
from duckboot.inference.rule import FEW_TO_STUDENTIZE
from duckboot.inference.summary import MetricSummary
from duckboot.resampling.design import Stream, generator
from duckboot.resampling.draws import batches
from duckboot.resampling.iid import IidSampler
from duckboot.support.arrays import Floats, joined

# Two arms' spreads count as alike above the first of these p-values, as unlike below the second, and partly between.
_ALIKE, _UNLIKE = 0.3, 0.1
_SPARSE = 20  # that test has no power in an arm with fewer events


def pooled_t(d: Distribution, error: float, summaries: list[MetricSummary]) -> Ranked:
    """As far as the arms' spreads may differ, each bound also reaches that of their own, skewed, t.

    A tiny arm's own t is often infinite, so Student's stands in for it.
    """
    residuals = Residuals(d, summaries)
    pivots, chance = residuals.pooled()
    values, half, weight = methods.finitely_inverted(pivots, error, d), len(pivots) // 2, 1.0
    if summaries[0].family == "spread" and d.error:
        own = methods.finitely_inverted(methods.pivots(d), d.error, d)
    elif min(arm.cells for arm in residuals.arms) < FEW_TO_STUDENTIZE:
        levels = np.arange(1, len(values) + 1) / (len(values) + 1)
        own = methods.finitely_inverted(stdtrit(d.degrees_of_freedom, levels), error, d)
    elif any(arm.sparse for arm in residuals.arms):
        own = methods.finitely_inverted(residuals.apart(), error, d)
    elif chance < _ALIKE:
        own = methods.finitely_inverted(residuals.apart(), error, d)
        weight = min((_ALIKE - chance) / (_ALIKE - _UNLIKE), 1)
    else:
        return Ranked(values)
    values[:half] += weight * np.minimum(own[:half] - values[:half], 0)
    values[-half:] += weight * np.maximum(own[-half:] - values[-half:], 0)
    return Ranked(values)


@dataclass
class _Arm:
    summary: MetricSummary
    residuals: Floats
    frequencies: Floats
    sign: int
    cells: int
    moves: bool

    @property
    def variance(self) -> float:
        """Of one unit."""
        return float(self.residuals**2 @ self.frequencies) / self.cells * self.summary.cell_size

    @property
    def sparse(self) -> bool:
        """Whether most units add nothing or, what a shift of the data makes of that, share one value."""
        return bool(
            min(self.summary.nonzero, self.cells - self.frequencies.max()) < min(_SPARSE, self.summary.units / 2)
        )


class Residuals:
    def __init__(self, difference: Distribution, summaries: list[MetricSummary]) -> None:
        self.count, self.exact = len(difference.replicates), difference.parts[0].design.exact
        self.arms = []
        for (influence, frequencies), sign, summary in zip(
            difference.corrected_influence, (1, -1), summaries, strict=False
        ):
            n = round(frequencies.sum())
            centred = influence - influence @ frequencies / n
            moves = abs(centred).max() > difference.tolerance
            self.arms.append(_Arm(summary, centred * (sign * n / difference.spread), frequencies, sign, n, moves))
        # In an order of their own, so that swapping the arms mirrors every draw.
        self.arms.sort(key=lambda arm: arm.summary.seed)

    def pooled(self) -> tuple[Floats, float]:
        """Each t when both arms are drawn from all the residuals, and how often their spreads then differ as much.

        Resampling each arm alone mistakes a chance difference in skew for a real one, and finds false winners in
        mostly-zero data.

        Buckets of unlike sizes have residuals of unlike shapes. Then the larger buckets alone are drawn, as many as
        would hold each arm's units, but enough that t keeps its degrees of freedom.
        """
        largest = max(arm.summary.cell_size for arm in [arm for arm in self.arms if arm.moves] or self.arms)
        shares = [arm.summary.cell_size / largest for arm in self.arms]
        pool = [arm for arm, share in zip(self.arms, shares, strict=True) if 2 / 3 < share < 3 / 2]
        sizes = [
            arm.cells if share > 2 / 3 else min(arm.cells, max(round(arm.cells * share), 30))
            for arm, share in zip(self.arms, shares, strict=True)
        ]
        seen, other = (arm.variance for arm in self.arms)
        pivots, above, below, slack = [], 0, 0, 1e-9 * (seen + other) ** 2
        for t, (first, second) in self._drawn([pool, pool], sizes, Stream.POOLED_RESIDUALS):
            excess = first * other - second * seen
            above, below = above + int((excess > -slack).sum()), below + int((excess < slack).sum())
            pivots.append(t)
        return joined(pivots), 2 * min(above, below) / self.count

    def apart(self) -> Floats:
        """Each t when each arm is drawn from its own residuals."""
        pools, sizes = [[arm] for arm in self.arms], [arm.cells for arm in self.arms]
        return joined([t for t, _ in self._drawn(pools, sizes, Stream.OWN_RESIDUALS)])

    def _drawn(
        self, pools: list[list[_Arm]], sizes: list[int], stream: Stream
    ) -> Iterator[tuple[Floats, list[Floats]]]:
        """In batches, the t of each resample, and each arm's variance in it."""
        rng, draws = generator(*self.arms[0].summary.seed, stream), []
        for pool, n in zip(pools, sizes, strict=True):
            residuals, frequencies = joined([arm.residuals for arm in pool]), joined([arm.frequencies for arm in pool])
            sampler = IidSampler(frequencies, "multinomial", rng, self.exact, n)
            draws.append((sampler, np.array([residuals, residuals**2]) / n))
        for count in batches(self.count, 2):
            moves, noise, variances = np.zeros(count), np.zeros(count), []
            for arm, (sampler, columns) in zip(self.arms, draws, strict=True):
                means, squares = sampler.sums(columns, count, None)[0]
                variances.append((squares - means**2) * (sampler.size / (sampler.size - 1)))
                moves += arm.sign * means
                noise += variances[-1] * (1 / sampler.size)
            yield moves / np.sqrt(np.maximum(noise, 1e-30)), variances
