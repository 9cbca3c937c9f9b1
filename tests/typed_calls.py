"""Calls for mypy to check. It reports an `ignore` that is not needed, so each one marks a mistake that it catches."""

from typing import assert_type

import duckboot


def right_calls() -> None:
    goals = {"avg(x)": "higher"}
    assert_type(duckboot.ci("t", "avg(x)", by=["a", "b"], method="bca", level=0.9, unit=None)[0].low, float | None)
    assert_type(duckboot.compare("t", "avg(x)", variant="arm", control=0, goals=goals, split="equal")[0].verdict, str)
    duckboot.check("t.csv", "avg(x)", variant="arm", delimiter=";")
    duckboot.power("t", "avg(x)", lift=0.05, split={"a": 1, "b": 2})
    duckboot.sketch("t", "avg(x)", unit="user_id")


def wrong_calls() -> None:
    duckboot.ci("t", "avg(x)", resample=1000)  # type: ignore[call-arg]
    duckboot.ci("t", "avg(x)", variant="arm")  # type: ignore[call-arg]
    duckboot.ci("t", "avg(x)", method="BCa")  # type: ignore[arg-type]
    duckboot.compare("t", "avg(x)", variant="arm", level="95%")  # type: ignore[arg-type]
    duckboot.check("t", "avg(x)", units="user_id")  # type: ignore[call-arg]
    duckboot.power("t", "avg(x)", units="user_id")  # type: ignore[arg-type]
    duckboot.sketch("t", "avg(x)", seed=1)  # type: ignore[call-arg]
    duckboot.comapre("t", "avg(x)")  # type: ignore[attr-defined]
