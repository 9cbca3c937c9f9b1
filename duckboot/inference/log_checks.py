"""The tests behind the health checks of an experiment's logs. Each reads a small table of counts."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.special import chdtrc

from duckboot.inference.diagnostics import two_sided_p
from duckboot.support.arrays import Floats, Integers

# The χ² and normal tails are far too thin at the tiny p-values that we ask for, unless we expect counts this big.
_EXPECTED_UNITS = 20
_EXPECTED_ACTIVE = 10


def expects_enough(units: int, shares: Iterable[float]) -> bool:
    """Return True if so many units, dealt in these shares, give every arm enough for a χ² test."""
    return units * min(shares) >= _EXPECTED_UNITS


def shares_differ_p(counts: Floats) -> float:
    """Return the p-value of Pearson's χ² test that the rows of `counts[row, arm]` have the same shares of the arms.

    It is 1 if there is nothing to compare, or if some cell expects too few units for the test.
    """
    expected = _expected(counts)
    if min(counts.shape) < 2 or expected.min() < _EXPECTED_UNITS:
        return 1.0
    rows, arms = counts.shape
    return float(chdtrc((rows - 1) * (arms - 1), _chi_squared(counts)))


def _chi_squared(counts: Floats) -> float:
    expected = _expected(counts)
    return float(((counts - expected) ** 2 / expected).sum())


def _expected(counts: Floats) -> Floats:
    return np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)


def shares_change(counts: Floats) -> tuple[float, int]:
    """Return the p-value that the arms' shares stay the same over `counts[day, arm]`, and the day when they change.

    For the test, neighbouring days are pooled until every arm expects enough units. The day is the one that best parts
    the earlier days' shares from the later ones', by Pearson's χ².
    """
    smallest_arm = _expected(counts).min(axis=1)
    starts, held = [0], 0.0
    for day, units in enumerate(smallest_arm):
        if held >= _EXPECTED_UNITS and smallest_arm[day:].sum() >= _EXPECTED_UNITS:
            starts.append(day)
            held = 0.0
        held += units
    day = max(range(1, len(counts)), key=lambda cut: _chi_squared(np.add.reduceat(counts, [0, cut])), default=0)
    return shares_differ_p(np.add.reduceat(counts, starts)), day


def share_jumps(counts: Floats) -> tuple[float, int]:
    """Return the least p-value that the shares before and after a cut of `counts[hour, arm]` are the same.

    The second value is the hour that follows that cut. The p-value is corrected for the number of cuts.
    """
    counts = counts[:, counts.sum(axis=0) > 0]
    before = np.cumsum(counts, axis=0)
    p_values = [shares_differ_p(np.array([part, before[-1] - part])) for part in before[:-1]]
    if not p_values:
        return 1.0, 0
    return min(p_values) * len(p_values), int(np.argmin(p_values)) + 1


def stratified_difference(units: Floats, active: Floats, totals: Floats, squares: Floats) -> tuple[float, float]:
    """Return how far the first of two arms' total exceeds its share, within strata, and that excess as a z score.

    Each array is [stratum, arm]: the units, those whose value is not zero, and the sums of the values and of their
    squares. The variance is that of dealing each stratum's units again (Mantel, 1963). The z score is 0 if the smaller
    arm expects too few active units.
    """
    has_both = units.min(axis=1) > 0
    units, active, totals, squares = (array[has_both] for array in (units, active, totals, squares))
    size, total = units.sum(axis=1), totals.sum(axis=1)
    excess = float((totals[:, 0] - total * units[:, 0] / size).sum())
    variance = (units.prod(axis=1) / (size * (size - 1)) * (squares.sum(axis=1) - total**2 / size)).sum()
    expected_active = (active.sum(axis=1) * units.min(axis=1) / size).sum()
    has_spread = variance > np.finfo(float).eps ** 0.5 * squares.sum()  # and not just rounding error
    return excess, float(excess / np.sqrt(variance)) if expected_active >= _EXPECTED_ACTIVE and has_spread else 0.0


def share_trend(parts: Floats, wholes: Floats, doses: Floats) -> tuple[float, float, float]:
    """Return the slope of the days' shares, `parts / wholes`, on their `doses`, its standard error and its p-value.

    This is Cochran and Armitage's test for a trend. Events come in clusters, so the binomial variance is scaled up by
    how much the days vary about the line, as in a quasi-binomial model (Wedderburn, 1974).
    """
    share, degrees = parts.sum() / wholes.sum(), len(wholes) - 2
    centred = doses - wholes @ doses / wholes.sum()
    information = wholes @ centred**2
    if degrees < 1 or min(share, 1 - share) * information < _EXPECTED_ACTIVE:
        return 0.0, math.inf, 1.0
    slope = parts @ centred / information
    scatter = wholes @ (parts / wholes - share - slope * centred) ** 2
    error = np.sqrt(max(share * (1 - share), scatter / degrees) / information)
    return float(slope), float(error), float(two_sided_p(slope / error, degrees))


# Days whose events are missing

WEEKS_COMPARED = 4
_BUSY = 20  # events or exposures in a day, from which their absence is no chance
_FALL = 5  # a day is short only if it has so many times fewer events than expected
_STEPS = 7  # the fall must also be so many median steps from day to day, which is about five standard deviations
_ASSUMED_STEPS = (0.5, 0.5)  # those of a bursty log, which a log's own must outnumber to show that it is steady
_RECENT_DAYS = 3  # these reach back over a weekend, or over a day that was partly lost
_LONG_WEEKEND = 4  # days for which traffic may stay away before it is seen to return


def short_days(
    events: Integers, exposures: Integers, first_weekday: int, launch: int, opening: int | None = None
) -> list[int]:
    """Return the days, from `launch` on, that have far fewer events than the rest of the logs predict.

    `events` and `exposures` have a count for each day. `first_weekday` is that of day 0, with 0 for Monday. The rule is
    our own. A day is expected to have the least of what these suggest, so that either can excuse it:

    - the busiest of the last three days, which excuses a lasting decline;
    - the same weekday in other weeks, which excuses a weekend, and the end of a mailing's burst.

    The fall must be large beside the log's own steps from day to day, which excuses a log that is bursty or fading. A
    passing dip in the exposures excuses it too, as a holiday. A day that fell is then taken to have had its usual
    events, so that a long gap does not become the standard.

    Some logs have everyone's events up to the launch, and then only those of exposed units. For such a log, `opening`
    is the usual daily events of the first day's units, and it takes the place of the recent days before the launch.
    """
    usual, short = events.tolist(), []
    first = next((day for day, count in enumerate(usual) if count >= _BUSY), len(usual))
    for day in range(max(launch, first + 1), len(usual)):
        recent_days = range(max(day - _RECENT_DAYS, 0), day)
        recent = max(opening if opening is not None and other < launch else usual[other] for other in recent_days)
        count = usual[day]
        if recent < max(_FALL * count, _BUSY):
            continue
        expected = min(recent, _same_weekday(usual, exposures, day, first, launch, (first_weekday + day) % 7 < 5))
        steps = [*_ASSUMED_STEPS, *np.abs(np.diff(np.log1p(usual[first:day])))]
        least_fall = max(math.log(_FALL), _STEPS * float(np.median(steps)))
        if expected < _BUSY or math.log1p(expected) - math.log1p(count) < least_fall:
            continue
        usual[day] = expected
        if not _is_holiday(exposures, day):
            short.append(day)
    return short


def _same_weekday(events: list[int], exposures: Integers, day: int, first: int, launch: int, is_weekday: bool) -> float:
    """Return how many events other weeks suggest for a day. `first` is the log's first day, and `launch` the test's.

    That is the least of the earlier weeks. In the log's first week, a weekday with traffic is like any other day, and
    the rest go by the next week. Once the exposures have stopped, so may the events that they prompt, and only the
    weeks before the launch or the next week can show what should remain.
    """
    earlier = range(first + (day - first) % 7, day, 7)
    next_week = events[day + 7] if day + 7 < len(events) else 0
    traffic = _usual_traffic(exposures, day)
    has_traffic, has_stopped = 2 * exposures[day] > traffic >= _BUSY, traffic >= max(2 * exposures[day], _BUSY)
    if not earlier:
        return math.inf if has_traffic and is_weekday else next_week
    least = min(events[other] for other in earlier[-WEEKS_COMPARED:])
    if not has_stopped:
        return least
    return min(least, max(next_week, min((events[other] for other in earlier if other < launch), default=0)))


def _usual_traffic(exposures: Integers, day: int) -> int:
    """Return the exposures of an ordinary day near this one. They are 0 where a mailing had a day or two of them."""
    nearby = np.sort(exposures[max(day - 14, 0) : day + 8])
    return int(nearby[-3]) if len(nearby) >= 3 else 0


def _is_holiday(exposures: Integers, day: int) -> bool:
    """Return True if the exposures fell by half on this day, and have since returned or may yet do so."""
    half = _usual_traffic(exposures, day) / 2
    may_return = len(exposures) - day <= _LONG_WEEKEND or exposures[day:].max() > half
    return bool(2 * half >= _BUSY and exposures[day] <= half and may_return)
