"""How the arms were dealt: labels that were assigned as a whole, and ids that turn up in several arms."""

import math

from duckboot.cells.population import named
from duckboot.request.errors import count_noun
from duckboot.support.records import record
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject, is_date

_BEYOND_CHANCE = 10  # repeats that all keep to an arm
_ENOUGH_VALUES = 100  # from which a widening would have shown
_DEVIATIONS = 3  # standard deviations within which the number of crossing values is put down to chance
_CLEARLY_FEWER = 0.9  # the share of the expected crossings below which a shortfall is material


@record
class ArmSpread:
    """How a column's values lie over the arms."""

    column: str
    arms: int
    units: int  # that the request resamples, among the rows that have a value
    values: int
    crossing: int  # values in several arms
    keeping: int  # values that repeat within one arm
    expected: float  # the number that would cross if each row's arm were drawn alone
    variance: float  # of that number

    @property
    def fixes_arm(self) -> bool:
        """True if values repeat, and each keeps to one arm. A column with one value an arm only names the arm."""
        return not self.crossing and 1 < self.arms < self.values <= self.units - _BEYOND_CHANCE

    @property
    def leaks(self) -> bool:
        """True if some values cross arms though they seem meant not to.

        That is so if far fewer cross than chance would give, or if a minority cross and chance does not explain it.
        Segments cross by chance, and paired units all do, so neither counts.
        """
        noise = _DEVIATIONS * math.sqrt(self.variance)
        if self.crossing < min(self.expected - noise, _CLEARLY_FEWER * self.expected):
            return self.crossing > 0
        by_chance = self.crossing < self.expected + noise and self.keeping >= _BEYOND_CHANCE
        return 0 < self.crossing <= self.values / 2 and not by_chance


def measure_spreads(subject: Subject, ids: list[str]) -> list[ArmSpread]:
    """Return how each suspect column's values are spread over the arms, or nothing if the request has no arms.

    The suspects are the `ids`, and any other column whose values each keep to one arm in the first rows. The counts
    show whether the arms were assigned by a column, and whether an id turns up in several arms.
    """
    if not subject.spec.population.variant:
        return []
    return [_measure_spread(subject, name) for name in dict.fromkeys([*ids, *_labels_within_arms(subject)])]


def check_assigned_together(spread: ArmSpread, was_tried: bool) -> list[Finding]:
    """Return a finding if the arms seem to have been assigned by the column, which should then be the unit.

    `was_tried` says that resampling by the column widened no interval. That clears it only if it has many values.
    """
    if not spread.fixes_arm or (was_tried and spread.values >= _ENOUGH_VALUES):
        return []
    note = (
        f"Each of the {spread.values:,} values of {spread.column!r} lies in one arm. If the arms were assigned by it, "
        f"the interval is likely too narrow. Give {spread.column!r} as [[unit]]."
    )
    return [Finding(check="repeated_id", column=spread.column, count=spread.values, note=note)]


def check_crossing(subject: Subject, spread: ArmSpread) -> list[Finding]:
    """Return a finding if some ids are in several arms by mistake. Where the arms are periods, that is no mistake."""
    spec = subject.spec
    kinds = {name.lower(): kind for name, kind in subject.types.items()}
    arm_type = kinds.get((spec.population.variant or "").lower(), "")
    if spec.decision.against == "previous" or is_date(arm_type) or not spread.leaks:
        return []
    note = (
        f"More than one arm has {count_noun(spread.crossing, 'value')} of {spread.column!r}, out of {spread.values:,}. "
        "A unit that saw two arms blurs their difference. Check the assignment, or leave those units out."
    )
    return [Finding(check="crossed_arms", column=spread.column, count=spread.crossing, note=note)]


def _labels_within_arms(subject: Subject) -> list[str]:
    """Return the columns of labels, whatever their name, whose values each keep to one arm in the first rows.

    The arms may have been assigned by such a column, as by store, and it should then be the unit.
    """
    names = list(subject.other_labels)
    if not names or subject.spec.sampling.frequency:
        return []
    tests = [
        f"count(DISTINCT v{i}) = count(DISTINCT (v{i}, _arm)) FILTER (v{i} IS NOT NULL)" for i in range(len(names))
    ]
    head = f"(FROM {subject.columns(names)} WHERE _arm IS NOT NULL LIMIT {subject.spec.tuning.head_rows})"
    return [name for name, keeps in zip(names, subject.fetch_row(tests, head), strict=True) if keeps]


def _measure_spread(subject: Subject, name: str) -> ArmSpread:
    """Return how many of a column's values lie in several arms, and how many would by chance.

    If each row's arm were drawn alone, a value with n rows would keep to one arm with the chance sum(share ** n).
    """
    clusters = named("unit", subject.spec.clusters)
    units = f"count(DISTINCT ({', '.join([*clusters, '_arm'])}))" if clusters else "count(*)"
    [row] = subject.fetch_all(f"""
        WITH labelled AS (FROM {subject.columns([name])} WHERE v0 IS NOT NULL AND _arm IS NOT NULL),
        shares AS (SELECT list(share) AS shares FROM (
            SELECT count(*) / sum(count(*)) OVER () AS share FROM labelled GROUP BY _arm
        )),
        counts AS (SELECT count(*) AS n, count(DISTINCT _arm) AS arms FROM labelled GROUP BY v0),
        chances AS (SELECT *, greatest(1 - list_sum([share ** n FOR share IN shares]), 0) AS chance FROM counts, shares)
        SELECT
            coalesce(any_value(len(shares)), 0), (SELECT {units} FROM labelled), count(*),
            count(*) FILTER (arms > 1), count(*) FILTER (arms = 1 AND n > 1),
            coalesce(sum(chance), 0), coalesce(sum(chance * (1 - chance)), 0)
        FROM chances
    """)
    return ArmSpread(name, *row)
