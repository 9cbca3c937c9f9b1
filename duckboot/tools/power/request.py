"""The options of `power`, and the comparison that they plan."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

from duckboot.request.errors import UsageError
from duckboot.request.options import check_given, option, options_declared_by
from duckboot.request.spec import Spec, build_spec
from duckboot.support.records import record

ARM = "duckboot_arm"  # the column that an A/A split adds to the past data
MOST_UNITS = 10**15  # a double still counts this many exactly
_SMALLEST_LIFT = 1e-9  # a smaller lift is taken as none
_USUAL_POWER = 0.8
# The options that go on, unchanged, to the planned comparison.
_SHARED = "by where unit independent weight strata covariates level alternative resamples seed".split()
_SHARED += "assignments exposed_at event_time metric_window pre_period as_of goals margins".split()


def _as_in_compare(name: str) -> Any:
    """Return a field that declares the option `name` just as `compare` does."""
    declaration = options_declared_by(Spec)[name]
    return field(default=declaration.default, metadata={"option": replace(declaration, verbs=())})


@record
class Planning:
    """The checked options of a call to `power`."""

    units: int | None = option("integer", "Units in the experiment, all arms together.", least=4, most=MOST_UNITS)
    lift: float | None = option("number", "Relative change to detect: 0.05 is 5%.", least=-1, most=1_000)
    power: float | None = option(
        "number", "Chance of detecting the lift; 0.8 if left out.", least=0, most=1, least_percentage=50
    )
    split: dict[str, float] | str | None = option(
        "mapping", "Planned share of each arm, the control first, or 'equal' for two.", least=0, words=("equal",)
    )
    splits: int | None = option(
        "integer", "Random A/A splits to try; 0 for none. Up to 500 if left out.", least=0, most=100_000
    )
    units_per_day: float | None = option(
        "number", "New units each day, all arms together; as in the past log if left out.", least=0
    )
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
    def wanted_power(self) -> float:
        """The power to plan for, where the power is not what the user wants to know."""
        return self.power or _USUAL_POWER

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
        """The one-sided error rate of each variant's test: that of Holm's first step, which a lone winner must pass."""
        variants = len(self.split) - 1 if isinstance(self.split, dict) else 1
        return self.uncorrected_tail / variants

    @property
    def uncorrected_tail(self) -> float:
        """The one-sided error rate with no correction for several variants, as a guardrail is tested."""
        return (1 - self.level) / (2 if self.alternative == "two-sided" else 1)


def read_request(metrics: Any, options: Mapping[str, Any]) -> tuple[Planning, Spec]:
    """Return the checked options of `power`, and the request for the comparison that is being planned.

    Raise UsageError if the options ask for a plan that cannot exist.
    """
    planning = Planning(**check_given(Planning, "power", options))
    if None not in (planning.units, planning.lift, planning.power):
        raise UsageError(
            "Any two of [[units]], [[lift]] and [[power]] fix the third. Leave out the one that you want to know."
        )
    if planning.lift is not None and abs(planning.lift) < _SMALLEST_LIFT:
        raise UsageError("No experiment can detect a lift of 0. Give the smallest change that matters, such as 0.02.")
    if planning.lift and planning.alternative == ("less" if planning.lift > 0 else "greater"):
        raise UsageError(
            f"[[alternative={planning.alternative}]] cannot detect a lift of {planning.lift:g}. Change its sign."
        )
    if isinstance(planning.split, dict) and len(planning.split) < 2:
        raise UsageError("[[split]] needs a share for the control and for each variant.")
    if planning.power is not None and planning.power <= 1 - planning.level:
        raise UsageError(f"[[power]] must be above {1 - planning.level:g}, which chance alone gives. Try 0.8.")
    if planning.variant and not planning.exposed_at:
        raise UsageError("power deals the arms itself, and reads [[variant]] only beside [[exposed_at]]. Leave it out.")
    shared = {name: getattr(planning, name) for name in _SHARED} | {"variant": ARM, "correction": "none"}
    shared["resamples"] = options.get("resamples")  # a costly metric goes by whether it was given
    # A guardrail's plan hardly depends on its goal.
    shared["goals"] = dict.fromkeys(planning.margins or (), "higher") | (planning.goals or {})
    if planning.sequential:
        # Daily looks only change the plan's arithmetic. This request is built just so that conflicts are refused.
        build_spec(
            "compare", metrics, shared | {"sequential": planning.sequential, "event_time": planning.event_time or ARM}
        )
        shared["event_time"] = planning.event_time if planning.exposed_at or planning.as_of else None
    return planning, build_spec("compare", metrics, shared)
