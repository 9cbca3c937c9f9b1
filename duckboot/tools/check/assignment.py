"""How the arms were dealt: labels that were assigned as a whole, and ids that turn up in several arms."""

import math
from dataclasses import dataclass

from duckboot.cells.population import named
from duckboot.request.errors import counted
from duckboot.support.quoting import identifier
from duckboot.tools.check import columns
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject

_BEYOND_CHANCE = 10  # repeats that all keep to an arm
_ENOUGH = 100  # values from which a widening would have shown


@dataclass(frozen=True)
class Spread:
    """How a column's values lie over the arms."""

    column: str
    arms: int
    units: int  # that the request resamples, among the rows that have a value
    values: int
    crossing: int  # values in several arms
    keeping: int  # values that repeat within one arm
    expected: float  # the number that would cross if each row's arm were drawn alone
    variance: float

    @property
    def fixes_arm(self) -> bool:
        """With one value an arm, it is only another name for the arm."""
        return not self.crossing and 1 < self.arms < self.values <= self.units - _BEYOND_CHANCE

    @property
    def leaks(self) -> bool:
        """Whether values cross arms though they seem meant not to. Segments cross by chance, and pairs all do."""
        noise = 3 * math.sqrt(self.variance)
        if self.crossing < min(self.expected - noise, 0.9 * self.expected):
            return self.crossing > 0
        by_chance = self.crossing < self.expected + noise and self.keeping >= _BEYOND_CHANCE
        return 0 < self.crossing <= self.values / 2 and not by_chance


def spreads(subject: Subject, names: list[str]) -> list[Spread]:
    return [_spread(subject, name) for name in names] if subject.spec.population.variant else []


def assigned_together(spread: Spread, measured: bool) -> list[Finding]:
    """`measured` says that resampling by the column did not widen the intervals beyond chance."""
    if not spread.fixes_arm or (measured and spread.values >= _ENOUGH):
        return []
    note = (
        f"Each of the {spread.values:,} values of {spread.column!r} lies in one arm. If the arms were assigned by it, "
        f"the interval is likely too narrow. Give {spread.column!r} as [[unit]]."
    )
    return [Finding(check="repeated_id", column=spread.column, count=spread.values, note=note)]


def crossed(subject: Subject, spread: Spread) -> list[Finding]:
    spec = subject.spec
    kinds = {name.lower(): kind for name, kind in subject.types.items()}
    periods = spec.decision.against == "previous" or columns.is_date(
        kinds.get((spec.population.variant or "").lower(), "")
    )
    if periods or not spread.leaks:
        return []
    note = (
        f"More than one arm has {counted(spread.crossing, 'value')} of {spread.column!r}, out of {spread.values:,}. "
        "A unit that saw two arms blurs their difference. Check the assignment, or leave those units out."
    )
    return [Finding(check="crossed_arms", column=spread.column, count=spread.crossing, note=note)]


def _spread(subject: Subject, name: str) -> Spread:
    clusters = named("unit", subject.spec.clusters)
    units = f"count(DISTINCT ({', '.join([*clusters, '_arm'])}))" if clusters else "count(*)"
    [row] = subject.fetched(f"""
        WITH labelled AS (FROM {subject.rows([identifier(name)])} WHERE v0 IS NOT NULL AND _arm IS NOT NULL),
        shares AS (SELECT list(share) AS shares FROM (
            SELECT count(*) / sum(count(*)) OVER () AS share FROM labelled GROUP BY _arm
        )),
        each AS (SELECT count(*) AS n, count(DISTINCT _arm) AS arms FROM labelled GROUP BY v0),
        chances AS (SELECT *, greatest(1 - list_sum([share ** n FOR share IN shares]), 0) AS chance FROM each, shares)
        SELECT
            coalesce(any_value(len(shares)), 0), (SELECT {units} FROM labelled), count(*),
            count(*) FILTER (arms > 1), count(*) FILTER (arms = 1 AND n > 1),
            coalesce(sum(chance), 0), coalesce(sum(chance * (1 - chance)), 0)
        FROM chances
    """)
    return Spread(name, *row)
