"""Daily looks over 28 days: false winners, power beside two rivals, false alarms, and plans in days.

Each simulated test is one `by` group, with its own units.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from scipy.special import lambertw

import duckboot
from benchmarks.coverage.simulation import Target, generator, percent, within
from duckboot.support.arrays import Floats, Integers

DAYS, USERS = 28, 448
START = np.datetime64("2026-11-02")
RESAMPLES = 1_000
_AT_A_TIME = 100

Events = tuple[Integers, Integers, dict[str, Floats]]  # each one's user and day, and its values
Behaviour = Callable[[np.random.Generator, Integers, Floats], Events]  # from each user's first day and true lift


def one_value(draw: Callable[[np.random.Generator, Floats], dict[str, Floats]]) -> Behaviour:
    return lambda rng, first, lift: (np.arange(len(first)), first, draw(rng, lift))


def returning(rng: np.random.Generator, first: Integers, lift: Floats) -> Events:
    """Each user comes back at a rate of their own, and spends by a habit of their own."""
    rates, habits = rng.beta(2, 10, len(first)), rng.gamma(4, 0.25, len(first))
    users, days = np.nonzero((rng.random((len(first), DAYS)) < rates[:, None]) & (np.arange(DAYS) >= first[:, None]))
    return users, days, {"x": rng.gamma(4, 0.25, len(users)) * habits[users] * (1 + lift[users])}


def _spend(rng: np.random.Generator, lift: Floats) -> dict[str, Floats]:
    return {"x": rng.gamma(4, 1 + lift)}


def _rare(rng: np.random.Generator, lift: Floats) -> dict[str, Floats]:
    return {"x": (rng.random(len(lift)) < 0.05 * (1 + lift)) * rng.lognormal(0, 0.8, len(lift))}


def _clicks(rng: np.random.Generator, lift: Floats) -> dict[str, Floats]:
    views = 1 + rng.poisson(rng.gamma(2, 3, len(lift)))
    return {"x": rng.binomial(views, rng.beta(4, 12, len(lift)) * (1 + lift)), "y": views}


@dataclass(frozen=True)
class Case:
    metric: str
    behaviour: Behaviour
    users: int = USERS
    tests: int = 1_000
    at_once: bool = False
    window: str | None = None
    slow_days: int = 0  # at first, only three users come each day
    lift: float = 0  # at which one final test has about 80% power


PER_USER = "avg(sum(x))"
CASES = {
    "new users daily": Case(PER_USER, one_value(_spend), lift=0.143),
    "returning users": Case(PER_USER, returning, lift=0.435),
    "all enrolled at once": Case(PER_USER, returning, at_once=True),
    "5% buyers": Case(PER_USER, one_value(_rare), users=1_120),
    "a ratio": Case("sum(x) / sum(y)", one_value(_clicks)),
    "a 0.9 quantile": Case("quantile_cont(x, 0.9)", one_value(_spend), users=560, tests=500),
    "a 7-day window": Case(PER_USER, returning, window="7 days"),
}
SLOW_CASES = {
    "a mean": Case(PER_USER, one_value(_spend), users=600, slow_days=10),
    "a ratio": Case("sum(x) / sum(y)", one_value(_clicks), users=600, slow_days=10),
    "a median": Case("median(x)", one_value(_spend), users=600, slow_days=10),
}


@dataclass(frozen=True)
class Logs:
    events: pa.Table
    exposures: pa.Table

    @classmethod
    def of(cls, case: Case, rng: np.random.Generator, tests: int, lift: float, days: int = DAYS) -> "Logs":
        ids = np.arange(tests * case.users)
        slow = np.repeat(np.arange(case.slow_days), 3)
        steady = np.linspace(case.slow_days, days, case.users - len(slow), endpoint=False).astype(int)
        first = np.zeros(len(ids), int) if case.at_once else np.tile(np.concatenate([slow, steady]), tests)
        # A coin deals each user. Arms that were balanced day by day would be a stratified design, with less noise.
        treated = rng.random(len(ids)) < 0.5
        users, day, values = case.behaviour(rng, first, lift * treated)
        exposures = {"user": ids, "trial": ids // case.users, "arm": treated.astype(int), "seen": START + first}
        return cls(pa.table({"user": users, "day": START + day, **values}), pa.table(exposures))

    def compared(self, metrics: Any, days: int = DAYS, **options: Any) -> pa.Table:
        design = {"unit": "user", "variant": "arm", "control": "0", "exposed_at": "seen", "event_time": "day"}
        defaults = {"by": "trial", "correction": "none", "split": "equal", "resamples": RESAMPLES}
        with duckdb.connect(config={"threads": 1}) as connection:
            options = design | defaults | {"as_of": str(START + days - 1), "connection": connection} | options
            return duckboot.compare(self.events, metrics, assignments=self.exposures, **options).to_arrow()

    def confidence_sequence_wins(self) -> Floats:
        """Waudby-Smith and others' asymptotic confidence sequence for a mean per user, tuned to the planned size."""
        trial, arm, seen = (self.exposures[name].to_numpy() for name in ("trial", "arm", "seen"))
        users, day, x = (self.events[name].to_numpy() for name in ("user", "day", "x"))
        totals = np.zeros((len(trial), DAYS))
        np.add.at(totals, (users, (day - START).astype(int)), x)
        totals = totals.cumsum(axis=1).reshape(trial[-1] + 1, -1, DAYS)
        exposed = ((seen - START).astype(int)[:, None] <= np.arange(DAYS)).reshape(totals.shape)
        sides = np.array([exposed & (arm == each).reshape(*totals.shape[:2], 1) for each in (1, 0)])
        n = sides.sum(axis=2)
        with np.errstate(all="ignore"):
            means = (sides * totals).sum(axis=2) / n
            variances = ((sides * totals**2).sum(axis=2) / n - means**2) / (n - 1)
            z = (means[0] - means[1]) / np.sqrt(variances.sum(axis=0))
        best = -lambertw(-(0.05**2) / np.e, -1).real - 1
        t = best * n.sum(axis=0) / totals.shape[1]
        return (z > np.sqrt((t + 1) / t * np.log((t + 1) / 0.05**2))).any(axis=1)


def _batches(name: str, tests: float) -> Iterator[tuple[np.random.Generator, int]]:
    rng, count = generator(name), round(tests)
    for start in range(0, count, _AT_A_TIME):
        yield rng, min(_AT_A_TIME, count - start)


def _are(result: pa.Table, *verdicts: str) -> Floats:
    return np.isin(result["verdict"].to_pylist(), verdicts)


def _first_decisions(logs: Logs, metric: str, days: int = DAYS, **options: Any) -> list[tuple[str, int]]:
    """Return the first decision of each test that is looked at daily, with its day. A higher metric is better."""
    looked = {"sequential": f"{days} days", "history": True, "goals": {"m": "higher"}}
    first: dict[int, tuple[str, int]] = {}
    for row in logs.compared(f"{metric} AS m", days, **looked, **options).sort_by("look").to_pylist():
        if row["decision"] != "continue":
            first.setdefault(row["trial"], (row["decision"], (row["look"] - START.item()).days + 1))
    return list(first.values())


def looks(scale: float, cases: Sequence[str] = ()) -> Iterator[Target]:
    """Yield each case's share of A/A tests that ever get a verdict."""
    return _false_winners(CASES, cases, scale)


def slow_looks(scale: float, cases: Sequence[str] = ()) -> Iterator[Target]:
    """Yield the same for tests that start slowly, at the default resamples, whose far tails thin looks would abuse."""
    return _false_winners(SLOW_CASES, cases, scale, resamples=None)


def _false_winners(cases: dict[str, Case], words: Sequence[str], scale: float, **options: Any) -> Iterator[Target]:
    """Yield the share of A/A tests that ever ship or reject, for each case whose name holds one of the `words`."""
    for name, case in cases.items():
        if words and not any(word in name for word in words):
            continue
        found = []
        for rng, count in _batches(name, case.tests * scale):
            decisions = _first_decisions(
                Logs.of(case, rng, count, 0), case.metric, metric_window=case.window, **options
            )
            found += [decision in ("ship", "reject") for decision, _ in decisions]
        yield within(f"False winners, {name}, in {len(found):,} tests", percent(found), 3.5, 6)


def looks_power(scale: float) -> Iterator[Target]:
    for name, case in ((name, case) for name, case in CASES.items() if case.lift):
        daily, final, sequence, days = [], [], [], []
        for rng, count in _batches(f"power, {name}", 1_000 * scale):
            logs = Logs.of(case, rng, count, case.lift)
            decisions = _first_decisions(logs, case.metric)
            daily += [decision == "ship" for decision, _ in decisions]
            days += [day for decision, day in decisions if decision == "ship"]
            final += [*_are(logs.compared(case.metric), "higher")]
            sequence += [*logs.confidence_sequence_wins()]
        ours, once, rival = map(percent, (daily, final, sequence))
        about = f"{name}: {ours:.1f}% in {len(daily):,} tests, on day {np.mean(days):.0f} on average"
        yield within(f"Points of power below one final test's {once:.1f}%; {about}", once - ours, None, 4, "{:.1f}")
        yield within(f"Power over a confidence sequence's {rival:.1f}%; {name}", ours / rival, 1.4, None, "{:.2f}")


def looks_alarms(scale: float) -> Iterator[Target]:
    """Healthy tests with 20 metrics, a planned split and a pre-period. Each is a call of its own."""
    metrics = [f"avg(sum(x) FILTER (kind % 5 = {i % 5} OR kind = {i})) AS m{i}" for i in range(18)]
    metrics += ["sum(x) AS total", "avg(max(x > 2)) AS share"]
    options = {"by": None, "split": "equal", "sequential": "28 days", "history": True, "pre_period": "14 days"}
    rng, alarms = generator("alarms"), []
    for _ in range(round(120 * scale)):
        logs = Logs.of(CASES["returning users"], rng, 1, 0)
        earlier = logs.events.set_column(1, "day", pa.array(START - rng.integers(1, 15, len(logs.events))))
        events = pa.concat_tables([logs.events, earlier.filter(rng.random(len(earlier)) < 0.7)])
        events = events.append_column("kind", [rng.integers(0, 20, len(events))])
        result = Logs(events, logs.exposures).compared(metrics, **options | {"resamples": 200})
        alarms.append(_are(result, "invalid").any())
    yield within(f"Healthy tests ever invalid, of {len(alarms):,}", percent(alarms), None, 1)


def looks_plans(scale: float) -> Iterator[Target]:
    """`power` plans a test with a 3-day window from 50,000 past users, and the test runs for the days that it gives."""
    daily_users, lift, window = 30, 0.15, "3 days"
    past = Logs.of(Case(PER_USER, one_value(_spend), users=50_000), generator("past"), 1, 0)
    logs = {"unit": "user", "exposed_at": "seen", "event_time": "day", "metric_window": window}
    for name, watched in (("one final test", None), ("daily looks", "28 days")):
        asked = {"lift": lift, "units_per_day": daily_users, "sequential": watched, "splits": 0}
        [plan] = duckboot.power(past.events, PER_USER, assignments=past.exposures, **logs, **asked)
        assert plan.days
        case, won = Case(PER_USER, one_value(_spend), users=daily_users * plan.days), []
        for rng, count in _batches(f"plans, {name}", 1_000 * scale):
            tests = Logs.of(case, rng, count, lift, plan.days)
            if watched:
                decisions = _first_decisions(tests, PER_USER, plan.days, metric_window=window)
                won += [decision == "ship" for decision, _ in decisions]
            else:
                won += [*_are(tests.compared(PER_USER, plan.days, metric_window=window), "higher")]
        yield within(f"Power of a plan of {plan.days} days for {name}, in {len(won):,} tests", percent(won), 77, 83)
