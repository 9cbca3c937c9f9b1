"""Units, lift and power: any two give the third, by the normal approximation to the difference between two arms."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.inference.formulas import find_roots


@dataclass(frozen=True)
class Sizing:
    """With m units in an arm, the metric's variance over its squared value is `noise` / m.

    A lift changes the variant's variance too. Where values cannot be negative, it `scales` with the metric, as it does
    when more units have an event. For a 0/1 outcome with mean `rate`, it is binomial.
    """

    noise: float
    shares: tuple[float, float]
    tail: float
    scales: bool = False
    rate: float | None = None
    guards: bool = False  # whether the lift is a harm to rule out, when nothing has really changed

    def units(self, lift: float, power: float) -> float:
        return float((ndtri(power) - ndtri(self.tail)) ** 2 * self._variance(lift) / lift**2 + self._lost)

    def power(self, lift: float, units: float) -> float:
        """The chance of a verdict in the right direction."""
        return float(ndtr(abs(lift) * math.sqrt(max(units - self._lost, 0) / self._variance(lift)) + ndtri(self.tail)))

    def lift(self, units: float, power: float, sign: int) -> float | None:
        """The smallest rise or fall that can be detected; None if no possible one can."""
        if self.power(sign * self.reach(sign), units) < power:
            return None
        falling = np.vectorize(lambda size: -self.power(sign * size, units))
        return sign * find_roots(falling, np.array([-power]), 0, self.reach(sign)).item()

    def reach(self, sign: float) -> float:
        """The size of the largest possible rise or fall."""
        if self.guards:
            return 1
        if sign < 0:
            return 1 if self.scales else 1e9
        return 1 / self.rate - 1 if self.rate else 1e9

    def _variance(self, lift: float) -> float:
        if self.guards:
            return self.noise * ((1 + lift) ** 2 / self.shares[0] + 1 / self.shares[1])
        growth = 1 + lift if self.scales else 1
        if self.rate:
            growth *= (1 - self.rate * (1 + lift)) / (1 - self.rate)
        return self.noise * (1 / self.shares[0] + max(growth, 0) / self.shares[1])

    @property
    def _lost(self) -> float:
        """The units that estimating the variance costs, by Guenther's (1981) correction from z to t."""
        return float(ndtri(self.tail)) ** 2 / 2
