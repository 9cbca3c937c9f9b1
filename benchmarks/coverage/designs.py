"""Each kind of metric under each design, beside the best textbook rival on the same samples."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, stats

from benchmarks.coverage import rivals
from benchmarks.coverage.sampling import HELD_OUT, TUNING, Sampling
from benchmarks.coverage.simulation import Data, Target, analysed_each, bounds, generator, percent, within
from duckboot.support.arrays import Floats

WARNINGS = {"few_units", "few_events", "thin_tail", "heavy_tails"}
MOST_MISSES, MOST_WIDTH = 7, 1.5
_RARE = 1.9  # about 3% of a standard normal lies above


@dataclass(frozen=True)
class Metric:
    """`columns` makes x, and any y, from z. `truth` takes the levels and the spread of z."""

    sql: str
    columns: Callable[[Floats, np.random.Generator], Data]
    truth: Callable[[Floats, float], float]
    rivals: Callable[[Data, Floats], rivals.Intervals]
    rare: bool = False


def _rate(levels: Floats, spread: float, threshold: float = _RARE) -> float:
    return float(stats.norm.sf(threshold, levels, spread).mean())


def _quantile(share: float) -> Metric:
    return Metric(
        f"quantile_cont(x, {share})",
        lambda z, rng: {"x": z},
        lambda levels, spread: optimize.brentq(lambda x: _rate(levels, spread, x) - 1 + share, -20, 20),
        lambda data, w: rivals.quantile(data, data["x"], w, share),
    )


def _mean(data: Data, weights: Floats) -> rivals.Intervals:
    return rivals.regression(data, data["x"], weights)


def _slope(data: Data, weights: Floats) -> rivals.Intervals:
    """With covariates among its predictors, the rival would estimate another slope than the one asked for."""
    plain = {name: each for name, each in data.items() if not name.startswith("c")}
    return rivals.regression(plain, data["x"], weights, data["y"])


METRICS = {
    "mean": Metric("avg(x)", lambda z, rng: {"x": z}, lambda levels, spread: levels.mean(), _mean),
    "ratio": Metric(
        "sum(x * y) / sum(y)",
        lambda z, rng: {"x": np.exp(z / 3), "y": rng.geometric(0.4, len(z)) * 1.0},
        lambda levels, spread: np.exp(levels / 3 + spread**2 / 18).mean(),
        lambda data, w: _mean(data, w * data["y"]),
    ),
    "rare share": Metric(
        "avg(x)", lambda z, rng: {"x": (z > _RARE) * 1.0}, _rate, lambda data, w: rivals.share(data, data["x"], w), True
    ),
    "revenue": Metric(
        "avg(x)",
        lambda z, rng: {"x": (z > 1.5) * rng.lognormal(0, 0.7, len(z))},
        lambda levels, spread: _rate(levels, spread, 1.5) * math.exp(0.7**2 / 2),
        _mean,
        True,
    ),
    "median": _quantile(0.5),
    "0.9 quantile": _quantile(0.9),
    "ols": Metric(
        "ols(x, y)",
        lambda z, rng: {"y": (y := rng.exponential(size=len(z))), "x": z + y / 2},
        lambda levels, spread: 0.5,
        _slope,
    ),
}


@dataclass(frozen=True)
class Record:
    """The percentage of samples whose interval missed, or that had none, and the median width."""

    misses: float
    width: float

    @classmethod
    def of(cls, intervals: Floats, truth: float) -> "Record":
        return cls(percent(missed(intervals, truth)), float(np.nanmedian(intervals[1] - intervals[0])))


def missed(intervals: Floats, truth: float) -> np.ndarray:
    return ~((intervals[0] <= truth) & (truth <= intervals[1]))


@dataclass(frozen=True)
class Cell:
    name: str
    samples: int
    auto: Record
    flagged: float  # the percentage of the misses that carry a warning
    others: dict[str, Record]

    @property
    def holds(self) -> bool:
        """Allowing two standard errors."""
        return self.auto.misses <= MOST_MISSES + 2 * math.sqrt(MOST_MISSES * (100 - MOST_MISSES) / self.samples)

    @property
    def rival(self) -> str:
        """The narrowest that holds its level or, if none does, the nearest to it."""
        return min(self.others, key=lambda name: (max(self.others[name].misses, MOST_MISSES), self.others[name].width))

    @property
    def widening(self) -> float:
        return self.auto.width / (self.others[self.rival].width or math.nan)

    def __str__(self) -> str:
        own = f"{self.auto.misses:.1f} | {self.flagged:.0f}"
        return f"| {self.name} | {own} | {self.rival} | {self.others[self.rival].misses:.1f} | {self.widening:.2f} |"


def measured(design: Sampling, name: str, count: int) -> Cell:
    metric, rng = METRICS[name], generator(f"{name}, {design.name}")
    drawn = (design.draw(rng, design.for_rare if metric.rare else 1) for _ in range(count))
    samples = [each | metric.columns(each["z"], rng) for each in drawn]
    truth = metric.truth(design.levels, design.spread) - metric.truth(design.levels, 1) * ("arm" in samples[0])
    result = analysed_each(samples, metric.sql, **design.options)
    result = result.take(np.arange(1, 2 * count, 2)) if name == "ols" else result
    warned = np.array([bool(WARNINGS & set(each)) for each in result["flags"].to_pylist()])
    misses = missed(bounds(result), truth)
    with np.errstate(all="ignore"):
        theirs = [metric.rivals(each, each.get("w", np.ones(len(each["x"])))) for each in samples]
    others = {rival: Record.of(np.array([each[rival] for each in theirs]).T, truth) for rival in theirs[0]}
    flagged = percent(warned[misses]) if misses.any() else 0
    return Cell(f"{design.name} | {name}", count, Record.of(bounds(result), truth), flagged, others)


def _study(chosen: tuple[Sampling, ...], scale: float) -> Iterator[Target]:
    print("| Design | Metric | Misses | Of those, flagged | Best rival | Its misses | Width ÷ rival's |")
    print("|---" * 7 + "|")
    cells = []
    for design in chosen:
        for name in METRICS:
            cells.append(measured(design, name, round(800 * scale)))
            print(cells[-1], flush=True)
    print()
    failing = [each for each in cells if not each.holds]
    count = partial(within, low=None, form="{}")
    yield count(f"Of {len(cells)} cells, those that miss too often", len(failing), high=len(cells) // 10)
    yield count("Those with under 90% of their misses flagged", sum(each.flagged < 90 for each in failing), high=0)
    widest = max(each.widening for each in cells if each.others[each.rival].misses <= MOST_MISSES)
    yield within("Largest width ÷ that of a rival that holds its level", widest, None, MOST_WIDTH, "{:.2f}")


def designs(scale: float) -> Iterator[Target]:
    return _study(TUNING, scale)


def held_out_designs(scale: float) -> Iterator[Target]:
    return _study(HELD_OUT, scale)
