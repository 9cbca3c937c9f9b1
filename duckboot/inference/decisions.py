"""What is decided over all rows at once: corrected p-values, verdicts and the sample-ratio check."""

import numpy as np
from scipy.special import chdtrc

from duckboot.support.arrays import Floats


def corrected(p_values: Floats, correction: str) -> Floats:
    """Holm (1979), or Benjamini and Hochberg (1995)."""
    order, count = np.argsort(p_values, kind="stable"), len(p_values)
    ranks, adjusted = np.arange(count), p_values.copy()
    if correction == "holm":
        adjusted[order] = np.maximum.accumulate(p_values[order] * (count - ranks))
    elif correction == "bh":
        adjusted[order] = np.minimum.accumulate((p_values[order] * count / (ranks + 1))[::-1])[::-1]
    return np.minimum(adjusted, 1)


def verdict(direction: float, goal: str | None, within_margin: bool) -> str:
    """`direction` is the sign of a significant difference, and 0 otherwise."""
    if goal is None:
        return "inconclusive" if not direction else "higher" if direction > 0 else "lower"
    gain = direction if goal == "higher" else -direction
    return "better" if gain > 0 else "non_inferior" if within_margin else "worse" if gain < 0 else "inconclusive"


def sample_ratio_p(units: dict[str, int], shares: dict[str, float], buckets: int = 0) -> float:
    """Pearson's chi-squared test of the arms' sizes against their planned shares.

    With `buckets`, the sizes are a sketch's estimates, and one's variance is size² / filled buckets, not size.
    """
    seen, planned = np.array([units.get(arm, 0) for arm in shares]), np.array(list(shares.values()))
    if not seen.any():
        return 1
    expected = planned / planned.sum() * seen.sum()
    precision = -np.expm1(-expected / buckets) * buckets / expected**2 if buckets else 1 / expected
    expected *= (precision * expected) @ seen / (precision @ expected**2)
    return float(chdtrc(len(seen) - 1, precision @ (seen - expected) ** 2))
