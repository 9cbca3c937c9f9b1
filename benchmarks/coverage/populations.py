"""The simulated populations. `auto` was chosen on `TUNING`, and is only confirmed on `HELD_OUT`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from duckboot.support.arrays import Floats


@dataclass(frozen=True)
class Population:
    """A `share` of the values follow `law`, a frozen SciPy distribution, and the rest are zero."""

    name: str
    law: Any
    share: float = 1

    def draw(self, rng: np.random.Generator, *shape: int) -> Floats:
        values = self.law.rvs(shape, random_state=rng).astype(float)
        return values if self.share == 1 else values * (rng.random(shape) < self.share)

    @property
    def mean(self) -> float:
        return self.share * float(self.law.mean())

    @property
    def binary(self) -> bool:
        return self.law.dist.name == "bernoulli"

    @property
    def sparse(self) -> bool:
        return self.share < 1 or self.binary


NORMAL = Population("normal", stats.norm(10, 3))
EXPONENTIAL = Population("exponential", stats.expon())
LOGNORMAL = Population("lognormal", stats.lognorm(1))
COUNTS = Population("counts", stats.nbinom(2, 0.4))
REVENUE = Population("revenue, 5% buyers", stats.lognorm(1), 0.05)
BINARY = Population("5% conversion", stats.bernoulli(0.05))

TUNING = (NORMAL, EXPONENTIAL, LOGNORMAL, COUNTS, REVENUE, BINARY)
HELD_OUT = (
    Population("Student t(5)", stats.t(5, loc=10)),
    Population("gamma(0.5)", stats.gamma(0.5)),
    Population("beta(5, 1)", stats.beta(5, 1)),
    Population("Pareto(5)", stats.pareto(5)),
    Population("Weibull, 12% buyers", stats.weibull_min(0.8), 0.12),
    Population("8% conversion", stats.bernoulli(0.08)),
)
