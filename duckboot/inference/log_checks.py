"""The tests behind the health checks of an experiment's logs. Each reads a small table of counts."""

from collections.abc import Iterable

import numpy as np
from scipy.special import chdtrc

from duckboot.inference.diagnostics import two_sided_p
from duckboot.support.arrays import Floats

# The χ² and normal tails are far too thin at the tiny p-values that we ask for, unless we expect counts this big.
_EXPECTED_UNITS = 20
_EXPECTED_ACTIVE = 10


def expects_enough(units: int, shares: Iterable[float]) -> bool:
    """Return True if so many units, dealt in these shares, give every arm enough for a χ² test."""
    return units * min(shares) >= _EXPECTED_UNITS


def shares_differ_p(counts: Floats) -> float:
    """Return the p-value of Pearson's χ² test that the rows of `counts[row, arm]` have the same shares of the arms.

    It is 1 if there is nothing to compare, or if some cell expects too few units for the test.
    """
    expected = _expected(counts)
    if min(counts.shape) < 2 or expected.min() < _EXPECTED_UNITS:
        return 1.0
    rows, arms = counts.shape
    return float(chdtrc((rows - 1) * (arms - 1), _chi_squared(counts)))


def _chi_squared(counts: Floats) -> float:
    expected = _expected(counts)
    return float(((counts - expected) ** 2 / expected).sum())


def _expected(counts: Floats) -> Floats:
    return np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)


def shares_change(counts: Floats) -> tuple[float, int]:
    """Return the p-value that the arms' shares stay the same over `counts[day, arm]`, and the day when they change.

    For the test, neighbouring days are pooled until every arm expects enough units. The day is the one that best parts
    the earlier days' shares from the later ones', by Pearson's χ².
    """
    smallest_arm = _expected(counts).min(axis=1)
    starts, held = [0], 0.0
    for day, units in enumerate(smallest_arm):
        if held >= _EXPECTED_UNITS and smallest_arm[day:].sum() >= _EXPECTED_UNITS:
            starts.append(day)
            held = 0.0
        held += units
    day = max(range(1, len(counts)), key=lambda cut: _chi_squared(np.add.reduceat(counts, [0, cut])), default=0)
    return shares_differ_p(np.add.reduceat(counts, starts)), day


def share_jumps(counts: Floats) -> tuple[float, int]:
    """Return the least p-value that the shares before and after a cut of `counts[hour, arm]` are the same.

    The second value is the hour that follows that cut. The p-value is corrected for the number of cuts.
    """
    counts = counts[:, counts.sum(axis=0) > 0]
    before = np.cumsum(counts, axis=0)
    p_values = [shares_differ_p(np.array([part, before[-1] - part])) for part in before[:-1]]
    if not p_values:
        return 1.0, 0
    return min(p_values) * len(p_values), int(np.argmin(p_values)) + 1


def stratified_difference(units: Floats, active: Floats, totals: Floats, squares: Floats) -> tuple[float, float]:
    """Return how far the first of two arms' total exceeds its share, within strata, and that excess as a z score.

    Each array is [stratum, arm]: the units, those whose value is not zero, and the sums of the values and of their
    squares. The variance is that of dealing each stratum's units again (Mantel, 1963). The z score is 0 if the smaller
    arm expects too few active units.
    """
    has_both = units.min(axis=1) > 0
    units, active, totals, squares = (array[has_both] for array in (units, active, totals, squares))
    size, total = units.sum(axis=1), totals.sum(axis=1)
    excess = float((totals[:, 0] - total * units[:, 0] / size).sum())
    variance = (units.prod(axis=1) / (size * (size - 1)) * (squares.sum(axis=1) - total**2 / size)).sum()
    expected_active = (active.sum(axis=1) * units.min(axis=1) / size).sum()
    has_spread = variance > np.finfo(float).eps ** 0.5 * squares.sum()  # and not just rounding error
    return excess, float(excess / np.sqrt(variance)) if expected_active >= _EXPECTED_ACTIVE and has_spread else 0.0


def share_steps_p(before: Floats, after: Floats) -> float:
    """Return the p-value that a daily share is the same in two runs of days. Each is [day, (part, whole)].

    Events come in clusters, so the binomial variance is scaled up by how much the days of each run vary about their own
    share, as in a quasi-binomial model (Wedderburn, 1974).
    """
    runs = (before, after)
    parts, wholes = np.array([run.sum(axis=0) for run in runs]).T
    share, degrees = parts.sum() / wholes.sum(), len(before) + len(after) - 2
    if degrees < 1 or min(share, 1 - share) * wholes.min() < _EXPECTED_ACTIVE:
        return 1.0
    shares, variance = parts / wholes, share * (1 - share)
    scatter = sum(((run[:, 0] - own * run[:, 1]) ** 2 / run[:, 1]).sum() for run, own in zip(runs, shares, strict=True))
    variance = max(variance, scatter / degrees)
    return float(two_sided_p((shares[1] - shares[0]) / np.sqrt(variance * (1 / wholes).sum()), degrees))
