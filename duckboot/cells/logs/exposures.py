"""A unit's first exposure settles whether it is in the test, in which arm, and since when."""

from duckboot.cells.clauses import cte, grouped, none_null, select
from duckboot.cells.logs.binder import ARM, MEETS, SEEN, Binder, unit_ids
from duckboot.cells.logs.clock import BY_DAY, UNTIL, day_of, whole
from duckboot.metrics.plan import plan
from duckboot.request.errors import UsageError
from duckboot.request.spec import Population, Spec
from duckboot.request.times import DAY, calendar_time

# The tables.
EXPOSURES = "duckboot_exposures"  # the rows of the log that `where` picks
STARTS = "duckboot_starts"  # a summary of each unit's exposures
FIRST = "duckboot_first"  # each unit's first exposure, with its FATE
ASSIGNED = "duckboot_assigned"  # the units that are in the test

# Their columns.
EXPOSED = "duckboot_exposed"  # the moment from which a unit's events count
FATE = "duckboot_fate"  # 'enrolled', or the reason why the unit is left out
PERIOD = "duckboot_period"  # the phase of the ramp in which the unit was exposed, or else the day


def with_periods(spec: Spec) -> Spec:
    """Return the request with PERIOD among its strata, if the arms' shares may have changed during the test.

    Arms that come from different days differ by any trend. So a ramp's phases are strata, and so are the days of an
    unknown split that has no strata of its own. Sketches, and metrics that cannot be reweighted, pool the days.
    """
    population, strata = spec.population, spec.sampling.strata
    is_unknown = population.exposed_at and spec.decision.split == "any" and not (strata or population.sketched)
    if PERIOD in strata or not (population.ramp or is_unknown):
        return spec
    unweighted = [metric.name for metric in plan(spec).metrics if metric.whole_rows or metric.over_groups]
    if unweighted and population.ramp:
        raise UsageError(
            f"{unweighted[0]!r} cannot be compared within each phase of [[ramp]], as sums and quantiles can. "
            "Read one phase at a time, with [[started_at]] and [[as_of]]."
        )
    return spec if unweighted else spec.changed(strata=(*strata, PERIOD))


def unit_ctes(binder: Binder) -> list[str]:
    """Return CTEs that end in duckboot_assigned: a row for each unit in the test, with the assignments' columns."""
    spec = binder.spec
    if not spec.population.exposed_at:
        return [*binder.preparation(), cte(ASSIGNED, binder.assignments(), kept=True)]
    # Against events that have only a date, an exposure has only its date too. Else that day's events would precede it.
    items = ["*", f"CASE WHEN {BY_DAY} THEN {day_of(SEEN)} ELSE {SEEN} END AS {EXPOSED}"]
    if PERIOD in spec.sampling.strata:
        items.append(f"{_period(spec.population)} AS {PERIOD}")
    return [
        *binder.preparation(),
        cte(EXPOSURES, binder.assignments(), kept=True),
        cte(STARTS, _starts(spec), kept=True),
        cte(FIRST, _first_exposures(binder), kept=True),
        cte(ASSIGNED, select(items, f"FROM {FIRST}", f"WHERE {FATE} = 'enrolled'"), kept=True),
    ]


def is_complete(spec: Spec) -> str:
    """Return a condition that an exposure says who saw what, and when."""
    return none_null([*unit_ids(spec), ARM, SEEN])


def exposures_until(population: Population) -> str:
    """Return SQL for the first moment whose exposures are not read."""
    return UNTIL if population.end is None else f"least({UNTIL}, {population.end})"


def same_unit(spec: Spec, left: str, right: str) -> str:
    """Return a condition that rows of two tables, which both come from the assignments, are of one unit."""
    return " AND ".join(f"{left}.{name} = {right}.{name}" for name in unit_ids(spec))


def phase_of(population: Population, moment: str) -> str:
    """Return SQL for the moment at which the ramp's phase began that holds this moment."""
    cases = [f"WHEN {moment} >= {start} THEN {start}" for start in reversed(population.phases)]
    return f"CASE {' '.join(cases)} END"


def _period(population: Population) -> str:
    """Return SQL for a unit's PERIOD, as a note would name it."""
    if not population.ramp:
        return f"DATE '1970-01-01' + CAST({whole(DAY, SEEN)} AS INTEGER)"
    cases = [f"WHEN {SEEN} >= {start} THEN '{calendar_time(start)}'" for start in reversed(population.phases)]
    return f"CASE {' '.join(cases)} END"


def _starts(spec: Spec) -> str:
    """Return a query for each unit's first moment, the first that meets `where`, and whether it has several arms."""
    label = f"CAST({ARM} AS VARCHAR)"
    items = [
        *unit_ids(spec),
        f"min({SEEN}) AS duckboot_start",
        f"min(CASE WHEN {MEETS} THEN {SEEN} END) AS duckboot_first_met",
        f"min({label}) <> max({label}) AS duckboot_several_arms",
    ]
    return select(items, f"FROM {EXPOSURES}", f"WHERE {is_complete(spec)}", grouped(unit_ids(spec)))


def _first_exposures(binder: Binder) -> str:
    """Return a query for each unit's first exposure, with the unit's FATE.

    A unit that is seen in several arms counts in its first, since leaving it out would take a larger share of the
    most active units from a small arm than from a large one. A tie between arms, as in a log of dates, goes by a hash
    of the unit and the arm. Going by label would send all those units to one arm.
    """
    spec, population = binder.spec, binder.spec.population
    ids = [f"exposure.{name}" for name in unit_ids(spec)]
    unit_and_arm = " || '/' || ".join(f"CAST({column} AS VARCHAR)" for column in [*ids, ARM])
    order = [f"CASE WHEN duckboot_several_arms THEN md5({unit_and_arm}) ELSE '' END ASC", *binder.tie_breakers()]
    rank = f"row_number() OVER (PARTITION BY {', '.join(ids)} ORDER BY {', '.join(order)})"

    fates = {
        "passed_over": f"NOT {MEETS} AND duckboot_first_met < {exposures_until(population)}",
        "not_picked": f"NOT {MEETS}",
        "after_end": None if population.end is None else f"{SEEN} >= {population.end}",
        "after_as_of": f"{SEEN} >= {UNTIL}",
        "before_start": None if population.start is None else f"{SEEN} < {population.start}",
    }
    fate = " ".join(f"WHEN {condition} THEN '{name}'" for name, condition in fates.items() if condition)
    earliest = select(
        ["exposure.*", f"CASE {fate} ELSE 'enrolled' END AS {FATE}", f"{rank} AS duckboot_rank"],
        f"FROM {EXPOSURES} AS exposure",
        f"JOIN {STARTS} ON {same_unit(spec, 'exposure', STARTS)} AND {SEEN} = duckboot_start",
        f"WHERE {ARM} IS NOT NULL",
    )
    return select(["*"], f"FROM ({earliest}) AS earliest", "WHERE duckboot_rank = 1")
