"""Runs simulated samples through duckboot, each as one `by` group, and tallies the results."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

import duckboot
from duckboot.support.arrays import Floats

RESAMPLES = 2000
TAIL = 2.5  # percent

# Columns with a sample along the first axis. They are broadcast to the shape of x, and a NaN in x drops its row.
Data = dict[str, Any]


@dataclass(frozen=True)
class Target:
    name: str
    figure: str
    goal: str
    met: bool


def within(name: str, value: float, low: float | None, high: float | None, form: str = "{:.1f}%") -> Target:
    least, most = (None if each is None else form.format(each) for each in (low, high))
    goal = f"{least} to {most}" if least and most else f"at least {least}" if least else f"at most {most}"
    return Target(name, form.format(value), goal, (low is None or value >= low) and (high is None or value <= high))


def generator(name: str) -> np.random.Generator:
    """Seeded by name, so that a case gets the same samples whatever else is run."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def arms(variant: Floats, control: Floats) -> Data:
    sizes = [variant.shape[1], control.shape[1]]
    return {"x": np.hstack([variant, control]), "arm": np.repeat([1, 0], sizes)}


def analysed(data: Data, metrics: str | list[str], **options: Any) -> pa.Table:
    """`compare` if the data has an arm, and otherwise `ci`."""
    x = data["x"]
    columns = {**data, "trial": np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))}
    kept = ~np.isnan(x)
    table = pa.table({name: np.broadcast_to(each, x.shape)[kept] for name, each in columns.items()})
    return _by_trial(table, metrics, options)


def analysed_each(samples: list[Data], metrics: str | list[str], **options: Any) -> pa.Table:
    """The same for samples of any size, each with its own columns. No two share a stratum."""
    columns = {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}
    columns["trial"] = np.repeat(np.arange(len(samples)), [len(each["x"]) for each in samples])
    if "strata" in options:
        options["strata"] = [options["strata"], "trial"]
    return _by_trial(pa.table(columns), metrics, options)


def _by_trial(table: pa.Table, metrics: str | list[str], options: dict[str, Any]) -> pa.Table:
    compared = "arm" in table.column_names
    verb: Callable[..., Any] = duckboot.compare if compared else duckboot.ci
    defaults = {"variant": "arm", "control": "0", "correction": "none", "split": "any"} if compared else {}
    with duckdb.connect(config={"threads": 1}) as connection:
        options = {"by": "trial", "resamples": RESAMPLES, **defaults, **options}
        return verb(table, metrics, connection=connection, **options).to_arrow()


def numbers(result: pa.Table, *names: str) -> Floats:
    return np.array([result[name].to_numpy() for name in names], dtype=float)


def bounds(result: pa.Table) -> Floats:
    prefix = "difference_" if "difference" in result.column_names else ""
    return numbers(result, f"{prefix}low", f"{prefix}high")


def percent(happened: Any) -> float:
    return 100 * float(np.mean(happened))


def coverage(intervals: Floats, truth: Any) -> float:
    return percent((intervals[0] <= truth) & (truth <= intervals[1]))


@dataclass(frozen=True)
class Misses:
    """The percentage of samples whose truth lay below the interval, and above it. No interval is half of each."""

    below: float
    above: float
    width: float
    samples: int

    @classmethod
    def of(cls, intervals: Floats, truth: Any) -> "Misses":
        low, high = intervals
        absent = percent(np.isnan(high - low)) / 2
        return cls(percent(truth < low) + absent, percent(truth > high) + absent, np.nanmedian(high - low), len(low))

    @property
    def excess(self) -> float:
        return max(self.below - TAIL, 0) + max(self.above - TAIL, 0)

    @property
    def noise(self) -> float:
        """The standard error of one tail's rate, were it as promised."""
        return math.sqrt(TAIL * (100 - TAIL) / self.samples)
