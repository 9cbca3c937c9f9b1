"""What an engine must supply to the shared stage, and the generated columns through which the two meet.

Every time is a whole number of microseconds since 1970, on the clock of the request's `timezone`.
"""

from abc import ABC, abstractmethod

from duckboot.metrics.arguments import EVENT
from duckboot.metrics.numbers import checked_covariate
from duckboot.metrics.plan import Plan
from duckboot.metrics.syntax import Node
from duckboot.request.spec import Spec
from duckboot.support.records import record
from duckboot.support.sql_text import identifier

# The columns that a binder adds to a row of the assignments, besides its `unit_ids`.
ARM = "duckboot_arm"
SEEN = "duckboot_seen"  # the time of an exposure
SEEN_ZONED = "duckboot_seen_zoned"  # whether that was written with a time zone
MEETS = "duckboot_meets"  # whether an exposure meets the conditions of `where` on its arm and its time
# The column that it adds to an event, besides its `event_ids`.
TIME = "duckboot_time"


def unit_ids(spec: Spec) -> list[str]:
    """Return the generated names of the columns that identify a unit in the assignments."""
    return [f"duckboot_id{i}" for i in range(len(spec.sampling.unit))]


def event_ids(spec: Spec) -> list[str]:
    """Return the generated names of the columns that identify an event's unit."""
    return [f"duckboot_event_id{i}" for i in range(len(spec.sampling.unit))]


def is_event_of_unit(spec: Spec, events: str = "e") -> str:
    """Return a condition that a row of the table `events` belongs to the unit in the table `a`."""
    pairs = zip(unit_ids(spec), event_ids(spec), strict=True)
    return " AND ".join(f"a.{unit} = {events}.{event}" for unit, event in pairs)


def input_conditions(spec: Spec, plan: Plan) -> list[str]:
    """Return DuckDB's conditions, one for each of the metrics' inputs, that a row gives that input a value.

    A unit's id and its covariates are left out, since they are the same in all of its rows.
    """
    ids = {f"({form})".lower() for name in spec.sampling.unit for form in (name, identifier(name))}
    harmless = {EVENT, *map(checked_covariate, spec.inference.covariates)}
    return [f"({sql}) IS NOT NULL" for sql in plan.layout.inputs if sql not in harmless and sql.lower() not in ids]


@record
class Binder(ABC):
    """A binder gives the stage what only the engine knows: the tables' columns, their times, and the user's text."""

    spec: Spec

    @abstractmethod
    def preparation(self) -> list[str]:
        """Return the CTEs that come first: the `clock_ctes` of logs that have times, and any of the binder's own."""

    @abstractmethod
    def events(self) -> str:
        """Return a query for the events, with their `event_ids` and, if they have times, TIME."""

    @abstractmethod
    def assignments(self) -> str:
        """Return a query for the rows of the assignments that `where` picks, with their `unit_ids`.

        A log's rows also have ARM, SEEN, SEEN_ZONED and MEETS. A condition on the arm or the time only sets MEETS,
        since dropping its rows would hide a crossover or a unit's first exposure.
        """

    @abstractmethod
    def tie_breakers(self) -> list[str]:
        """Return the ORDER BY items that choose among a unit's exposures of one moment and one arm."""

    @abstractmethod
    def joined_columns(self, offset: str | None) -> list[str]:
        """Return the select items that the user's text reads, from a unit `a` and its event `e`.

        `offset` is SQL for the event's time since exposure, if it has one.
        """

    @abstractmethod
    def condition(self, conjunct: Node) -> str:
        """Return one of the `conjuncts` of `where`, as SQL over the `joined_columns`."""

    @abstractmethod
    def time_label(self, entry: Node, microseconds: str) -> str:
        """Return SQL for an entry of `by` that reads only the time since exposure, given in microseconds."""

    @abstractmethod
    def stand_in_matters(self, plan: Plan) -> str:
        """Return a condition that a row without an event would give some metric a value, or 'false' if none can."""
