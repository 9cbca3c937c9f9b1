"""Ranges for the coming days of a simulated series of orders, which grows and is lower at weekends."""

import numpy as np
import pyarrow as pa

import duckboot

days = np.datetime64("2026-01-05") + np.arange(182)
expected = np.linspace(200, 280, len(days)) * np.where(np.is_busday(days), 1, 0.7)
series = pa.table({"day": days, "orders": np.random.default_rng(1).poisson(expected)})


def mean_of_four_weeks(past: np.ndarray, periods: int) -> np.ndarray:
    """It lags behind the growth, and its range allows for that."""
    return np.resize(past[-28:].reshape(4, 7).mean(axis=0), periods)


print(duckboot.forecast(series, "sum(orders)", time="day", periods=7))
print(duckboot.forecast(series, "sum(orders)", time="day", periods=7, model=mean_of_four_weeks))
print(duckboot.ci(series, "sum(orders) AS orders_next_month", time="day", future=30))
