"""The options of `power`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from duckboot.request.errors import UsageError
from duckboot.request.options import checked, declared, option
from duckboot.request.spec import Spec, build

ARM = "duckboot_arm"
MOST_UNITS = 10**15
_SHARED = "by where unit independent weight strata covariates level alternative resamples seed".split()
_SHARED += "assignments exposed_at event_time metric_window pre_period as_of goals margins".split()


def _as_in_compare(name: str) -> Any:
    each = declared(Spec)[name]
    return field(default=each.default, metadata={"option": replace(each, verbs=())})


@dataclass(frozen=True)
class Planning:
    units: int | None = option("integer", "Units in the experiment, all arms together.", least=4, most=MOST_UNITS)
    lift: float | None = option("number", "Relative change to detect: 0.05 is 5%.", least=-1, most=1_000)
    power: float | None = option("number", "Chance of detecting the lift; 0.8 if left out.", least=0, most=1)
    split: dict[str, float] | str | None = option(
        "mapping", "Planned share of each arm, the control first, or 'equal' for two.", least=0, words=("equal",)
    )
    splits: int | None = option(
        "integer", "Random A/A splits to try; 0 for none. Up to 500 if left out.", least=0, most=100_000
    )
    units_per_day: float | None = option("number", "New units each day, all arms together; gives the days.", least=0)
    by: tuple[str, ...] = _as_in_compare("by")
    where: str | None = _as_in_compare("where")
    unit: tuple[str, ...] = _as_in_compare("unit")
    independent: bool = _as_in_compare("independent")
    weight: str | None = _as_in_compare("weight")
    strata: tuple[str, ...] = _as_in_compare("strata")
    covariates: tuple[str, ...] = _as_in_compare("covariates")
    assignments: Any = _as_in_compare("assignments")
    variant: str | None = option("text", "Arm column of a past test's log, to leave out the units seen in several.")
    exposed_at: str | None = _as_in_compare("exposed_at")
    event_time: str | None = _as_in_compare("event_time")
    metric_window: dict[str, str] | str | None = _as_in_compare("metric_window")
    pre_period: str | None = _as_in_compare("pre_period")
    as_of: str | None = _as_in_compare("as_of")
    sequential: str | None = _as_in_compare("sequential")
    goals: dict[str, str] | None = _as_in_compare("goals")
    margins: dict[str, float] | None = _as_in_compare("margins")
    level: float = _as_in_compare("level")
    alternative: str = _as_in_compare("alternative")
    resamples: int = _as_in_compare("resamples")
    seed: int = _as_in_compare("seed")

    @property
    def shares(self) -> tuple[float, float]:
        """The control's share of the units, and the smallest variant's."""
        if not isinstance(self.split, dict):
            return 0.5, 0.5
        control, *variants = sorted(self.split, key=lambda name: name.strip().lower() != "control")
        total = sum(self.split.values())
        return self.split[control] / total, min(self.split[name] for name in variants) / total

    @property
    def tail(self) -> float:
        """With several variants, that of Holm's first step, which a lone winner has to pass."""
        variants = len(self.split) - 1 if isinstance(self.split, dict) else 1
        return self.own_tail / variants

    @property
    def own_tail(self) -> float:
        """With no correction, as for a guardrail."""
        return (1 - self.level) / (2 if self.alternative == "two-sided" else 1)


def request(metrics: Any, options: Mapping[str, Any]) -> tuple[Planning, Spec]:
    """The checked options, and the comparison that is being planned."""
    asked = Planning(**checked(Planning, "power", options))
    if None not in (asked.units, asked.lift, asked.power):
        raise UsageError(
            "Any two of [[units]], [[lift]] and [[power]] fix the third. Leave out the one that you want to know."
        )
    if asked.lift is not None and abs(asked.lift) < 1e-9:
        raise UsageError("No experiment can detect a lift of 0. Give the smallest change that matters, such as 0.02.")
    if asked.lift and asked.alternative == ("less" if asked.lift > 0 else "greater"):
        raise UsageError(
            f"[[alternative={asked.alternative}]] cannot detect a lift of {asked.lift:g}. Change its sign."
        )
    if isinstance(asked.split, dict) and len(asked.split) < 2:
        raise UsageError("[[split]] needs a share for the control and for each variant.")
    if asked.power is not None and asked.power <= 1 - asked.level:
        raise UsageError(f"[[power]] must be above {1 - asked.level:g}, which chance alone gives. Try 0.8.")
    if asked.variant and not asked.exposed_at:
        raise UsageError("power deals the arms itself, and reads [[variant]] only beside [[exposed_at]]. Leave it out.")
    shared = {name: getattr(asked, name) for name in _SHARED} | {"variant": ARM, "correction": "none"}
    shared["resamples"] = options.get("resamples")  # a costly metric goes by whether it was given
    # A guardrail's plan hardly depends on its goal.
    shared["goals"] = dict.fromkeys(asked.margins or (), "higher") | (asked.goals or {})
    if asked.sequential:
        build("compare", metrics, shared | {"sequential": asked.sequential, "event_time": asked.event_time or ARM})
        shared["event_time"] = asked.event_time if asked.exposed_at or asked.as_of else None
    return asked, build("compare", metrics, shared)
