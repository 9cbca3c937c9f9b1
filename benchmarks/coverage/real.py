"""These parts take real data sets as populations, and draw samples from their rows with replacement.

The truth is then the metric on the whole data set. The files are no part of the project: they are looked for in
`../shared/data`, and the parts are skipped without them. README.md, in this folder, says who collected each.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks.coverage.designs import WARNINGS, missed
from benchmarks.coverage.simulation import Data, Misses, Target, analysed, bounds, generator, numbers, percent, within

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "data"
_MOST_MISSES = 8  # percent

# Each population is a file, and the columns that its metrics read as x and y.
POPULATIONS = {
    "game rounds": ("cookie_cats.parquet", "sum_gamerounds AS x"),
    "rounds by return": ("cookie_cats.parquet", "sum_gamerounds AS x, 1 + retention_1::INT + retention_7::INT AS y"),
    "past spend": ("hillstrom.parquet", "history AS x"),
    "spend": ("hillstrom.parquet", "spend AS x"),
    "spend by visit": ("hillstrom.parquet", "spend AS x, visit AS y"),
    "conversion": ("hillstrom.parquet", "conversion AS x"),
    "repair times": ("verizon.csv", "time AS x"),
    "weighted cholesterol": ("nhanes.csv", "weight * high_cholesterol AS x, weight AS y"),
}
MEAN, RATIO, MEDIAN = "avg(x)", "sum(x) / sum(y)", "median(x)"


@dataclass(frozen=True)
class RealCase:
    """A case has one size for a single sample, or two for the arms of an A/A test."""

    population: str
    metric: str
    sizes: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"`{self.metric}` | {self.population} | {' and '.join(f'{size:,}' for size in self.sizes)}"

    def draw(self, folder: Path, samples: int) -> tuple[Data, float]:
        """Return so many samples from the population's complete rows, and the true value or difference."""
        file, columns = POPULATIONS[self.population]
        with duckdb.connect() as connection:
            rows = connection.sql(f"SELECT {columns} FROM '{folder / file}'").filter("x IS NOT NULL")
            [(truth,)] = rows.aggregate(self.metric).fetchall()
            population = {name: np.asarray(values, float) for name, values in rows.fetchnumpy().items()}
        drawn = generator(self.name).integers(len(population["x"]), size=(samples, sum(self.sizes)))
        data = {name: values[drawn] for name, values in population.items()}
        if len(self.sizes) == 1:
            return data, float(truth)
        return data | {"arm": np.repeat([1, 0], self.sizes)}, 0


CASES = [
    RealCase("past spend", MEAN, (30,)),
    RealCase("repair times", MEAN, (23,)),
    RealCase("repair times", MEAN, (200,)),
    RealCase("game rounds", MEAN, (100,)),
    RealCase("game rounds", MEAN, (1000,)),
    RealCase("spend", MEAN, (500,)),
    RealCase("spend", MEAN, (3000,)),
    RealCase("conversion", MEAN, (1000,)),
    RealCase("rounds by return", RATIO, (200,)),
    RealCase("spend by visit", RATIO, (3000,)),
    RealCase("weighted cholesterol", RATIO, (200,)),
    RealCase("past spend", MEDIAN, (50,)),
    RealCase("game rounds", MEDIAN, (200,)),
    RealCase("repair times", "quantile_cont(x, 0.9)", (100,)),
    RealCase("past spend", "quantile_cont(x, 0.99)", (1000,)),
    RealCase("game rounds", MEAN, (500, 500)),
    RealCase("game rounds", MEAN, (50, 500)),
    RealCase("repair times", MEAN, (23, 1664)),
    RealCase("spend", MEAN, (1500, 1500)),
    RealCase("spend", MEAN, (500, 4500)),
    RealCase("conversion", MEAN, (1500, 1500)),
    RealCase("rounds by return", RATIO, (200, 200)),
    RealCase("past spend", MEDIAN, (200, 200)),
    RealCase("game rounds", "quantile_cont(x, 0.9)", (200, 200)),
]
FAR_TAIL_CASES = [
    RealCase("game rounds", MEAN, (200, 200)),
    RealCase("repair times", MEAN, (23, 400)),
    RealCase("spend", MEAN, (1500, 1500)),
    RealCase("rounds by return", RATIO, (200, 200)),
]


def real(scale: float, folder: Path = FOLDER) -> Iterator[Target]:
    """Print each case's misses, and yield the number of cases that miss too often without a flag."""
    if not folder.is_dir():
        print(f"Skipped, since there is no real data in {folder}.\n")
        return
    print("| Metric | Population | Rows | Below | Above | Misses with no flag |")
    print("|---" * 6 + "|")
    unflagged_misses = []
    for case in CASES:
        data, truth = case.draw(folder, round(2000 * scale))
        result = analysed(data, case.metric)
        misses = Misses.of(bounds(result), truth)
        unflagged_misses.append(percent(missed(bounds(result), truth) & ~_is_flagged(result)))
        print(f"| {case.name} | {misses.below:.1f} | {misses.above:.1f} | {unflagged_misses[-1]:.1f} |", flush=True)
    print()
    failing = sum(rate > _MOST_MISSES for rate in unflagged_misses)
    yield within(f"Of {len(CASES)} cases, those that miss over {_MOST_MISSES}% with no flag", failing, None, 0, "{}")


def real_far_tails(scale: float, folder: Path = FOLDER) -> Iterator[Target]:
    """Yield the shares of A/A tests with very small p-values, at the default number of resamples.

    Corrections for many rows rest on such p-values, and fewer resamples could not show them. Each share may pass its
    level by three standard errors of the simulation.
    """
    if not folder.is_dir():
        print(f"Skipped, since there is no real data in {folder}.\n")
        return
    samples = round(5000 * scale)
    for case in FAR_TAIL_CASES:
        p_values = numbers(analysed(case.draw(folder, samples)[0], case.metric, resamples=None), "p_value")
        for level in (0.01, 0.001):
            most = 100 * (level + 3 * np.sqrt(level * (1 - level) / samples))
            name = f"p < {level}: {case.name.replace(' |', ',')}"
            yield within(name, percent(p_values < level), None, most, "{:.2f}%")


def _is_flagged(result: pa.Table) -> np.ndarray:
    return np.array([bool(WARNINGS & set(flags)) for flags in result["flags"].to_pylist()])
