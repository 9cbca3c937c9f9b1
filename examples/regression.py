"""Intervals for regression coefficients, on the simulated experiment: in SQL, and from a model fitted in Python."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import stats

import duckboot

EXPERIMENT = Path(__file__).with_name("experiment.csv")


def rank_slope(table: pa.Table) -> float:
    """The slope of revenue's rank, from 0 to 1, against sessions."""
    ranks = stats.rankdata(table["revenue"].to_numpy()) / len(table)
    return np.polyfit(table["sessions"].to_numpy(), ranks, 1)[0]


print(duckboot.ci(EXPERIMENT, "ols(revenue, sessions, previous_revenue) AS revenue"))
print(duckboot.ci(EXPERIMENT, "logistic(converted, sessions, factor(country)) AS conversion"))
print(duckboot.ci(EXPERIMENT, rank_slope, where="country = 'FR'", resamples=1000))
