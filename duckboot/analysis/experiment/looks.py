"""A sequential test looks at its result every day, so each look's interval and p-value must allow for the others.

Each look is first analysed as if it were the only one. The error rate is then spent over the days (Lan and DeMets,
1983), which gives each look a critical value. Its bounds are moved out to that, by a method of our own.
"""

import math
from bisect import bisect
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.analysis.job import Answer, InterimEstimate
from duckboot.inference import sequential
from duckboot.notes import Note
from duckboot.request.spec import Inference
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats

Knots = dict[float, float]  # the known points of a function that rises or falls steadily

_BEYOND_FAR_BOUND = 10  # resamples
_FARTHEST = 50  # the far tail is at most so many times smaller than the requested one
_ALMOST_ONE = 1 - 1e-9  # keeps the normal deviate of a p-value of 1 finite


def far_tail(inference: Inference, resamples: int) -> float:
    """Return the smallest tail at which a look's own method is trusted to give bounds, with resamples still beyond."""
    return min(max(_BEYOND_FAR_BOUND / (resamples + 1), inference.tail / _FARTHEST), inference.tail)


def allow_for_looks(inference: Inference, planned_days: int, looks: Sequence[tuple[int, Answer[Comparison]]]) -> None:
    """Widen one comparison's intervals, and raise its p-values, to allow for all its looks.

    `looks` has each day with its answer, in order. A look's p-value becomes the least error rate at which it would
    cross the boundary. A look that is too thin to judge loses its interval, and passes its share of the error rate on.
    The last look has none to pass it to, so it is judged as a single test would be, flags and all.
    """
    tested = []
    for day, answer in looks:
        if answer.interim and day < planned_days and _is_thin(answer.row):
            _withhold_interval(answer.row)
        elif answer.interim:
            tested.append((day, answer, answer.interim))
        answer.interim = None
    if not tested:
        return
    days, answers, interims = zip(*tested, strict=True)
    shares = sequential.spent_share(np.array(days, float), planned_days)
    boundary = sequential.Boundary.of(_correlation(answers, interims), shares, inference.alpha, inference.sides)
    deviates = [
        _deviates_to_zero(inference, answer, interim) for answer, interim in zip(answers, interims, strict=True)
    ]
    rates = boundary.rates_crossed(np.minimum(inference.sides * ndtr(-np.array(deviates)), 1))
    critical = -ndtri(boundary.at(inference.alpha) / inference.sides)
    for look, (answer, interim) in enumerate(zip(answers, interims, strict=True)):
        _widen(inference, answer.row, interim, deviates[look], float(critical[look]))
        answer.row.p_value = float(rates[look])


def _is_thin(row: Comparison) -> bool:
    """Return True if a look has too few units or values for its resamples to say anything of the far tails."""
    return "few_units" in row.flags or "thin_tail" in row.flags


def _withhold_interval(row: Comparison) -> None:
    row.difference_low = row.difference_high = row.lift_low = row.lift_high = row.p_value = None
    row.add(Note("look_too_thin"))


def _correlation(answers: Sequence[Answer[Comparison]], interims: Sequence[InterimEstimate]) -> Floats:
    """Return the correlation between the looks' differences, as [look, look].

    Where units span days it is read from joint replicates. Where each row is a unit, a look adds independent rows to
    the sums of the one before, so it follows from the sums' variances or, failing those, from the numbers of units.

    A look is one day's analysis in a sequential test. The more alike the looks are, the less each one's threshold must
    be raised.
    """
    if interims[0].replicates is not None:
        return sequential.look_correlation(np.array([interim.replicates for interim in interims]))
    units = np.array([answer.row.variant_units + answer.row.control_units for answer in answers], float)
    errors = np.array([interim.error for interim in interims]) * (1 if answers[0].follows_size else units)
    return sequential.correlation_of_sums(units if np.isnan(errors).any() else errors**2)


def _side(inference: Inference, row: Comparison) -> float:
    """Return 1 if it is the row's lower bound that may leave out zero, and −1 if it is the upper."""
    # Tied quantiles may differ by exactly zero while their smoothed interval lies to one side.
    leaning = row.difference or (row.difference_low or 0) + (row.difference_high or 0)
    return {"greater": 1, "less": -1}.get(inference.alternative, math.copysign(1, leaning))


def _deviates_to_zero(inference: Inference, answer: Answer[Comparison], interim: InterimEstimate) -> float:
    """Return the look's own one-sided p-value as a normal deviate.

    Resamples cannot show a very small p-value. So if even the far bound leaves out zero, the bound is taken to go on
    at its pace so far, and the result is the deviate at which it would reach zero.

    A look is one day's analysis in a sequential test. Its far bound is the one at the smallest tail that the resamples
    can place.
    """
    row, far = answer.row, far_tail(inference, answer.row.resamples)
    assert row.p_value is not None and row.difference is not None
    side = _side(inference, row)
    estimate, bound = side * row.difference, side * interim.far_bounds[1 if side < 0 else 0]
    if answer.simulated and 0 < bound < estimate and not _is_thin(row):
        return float(-ndtri(far) * estimate / (estimate - bound))
    return float(-ndtri(min(row.p_value / inference.sides, _ALMOST_ONE)))


def _widen(inference: Inference, row: Comparison, interim: InterimEstimate, to_zero: float, critical: float) -> None:
    """Move a row's bounds out to the `critical` normal deviate of its look.

    A bound is known at up to four deviates: 0, where it is the estimate; the requested level; the far tail; and
    `to_zero`, where it is zero. It is interpolated between those, so it leaves out zero exactly when the look crosses.
    """
    near, far = float(-ndtri(inference.tail)), float(-ndtri(far_tail(inference, row.resamples)))
    assert row.difference is not None and row.difference_low is not None and row.difference_high is not None
    bounds = []
    for side, bound, far_bound in zip(
        (1, -1), (row.difference_low, row.difference_high), interim.far_bounds, strict=True
    ):
        knots = {0: row.difference, near: bound}
        if far > near:
            knots[far] = far_bound
        if side == _side(inference, row) and to_zero > 0:
            knots[to_zero] = 0
        # Past the last knot, the line from the estimate is steadier than that from the knot before.
        if not critical < max(knots):
            knots = {0: row.difference, max(knots): knots[max(knots)]}
        bounds.append(bound if math.isinf(bound) else _interpolate(knots, critical))
    row.lift_low, row.lift_high = _lift_bounds(row, bounds)
    row.difference_low, row.difference_high = bounds


def _lift_bounds(row: Comparison, bounds: list[float]) -> list[float | None]:
    """Return the lifts that go with these new bounds on the difference, from those that go with its old ones.

    Where the arms are positive the lifts are interpolated in logarithms, where a ratio's bounds are nearly symmetric.

    A sequential test widens the difference's interval to allow for its daily looks, and the lift's must widen to match.
    A knot is a difference whose lift is known.
    """
    pairs = [(row.difference_low, row.lift_low), (row.difference_high, row.lift_high), (row.difference, row.lift)]
    knots = {x: y for x, y in pairs if x is not None and y is not None and math.isfinite(x + y)} | {0.0: 0.0}
    positive = min(knots.values()) > -1
    knots = {x: math.log1p(y) if positive else y for x, y in knots.items()}
    lift_bounds: list[float | None] = []
    for bound, (_, old_lift) in zip(bounds, pairs, strict=False):
        if old_lift is None or math.isinf(old_lift) or len(knots) == 1:
            lift_bounds.append(old_lift)
        elif math.isinf(bound):
            lift_bounds.append(bound)
        else:
            lift = _interpolate(knots, bound)
            lift_bounds.append(float(np.expm1(lift)) if positive else lift)
    return lift_bounds


def _interpolate(knots: Knots, x: float) -> float:
    """Return the value at x on the line through the two knots round it or, beyond them all, through the nearest two."""
    places = sorted(knots)
    stop = min(max(bisect(places, x), 1), len(places) - 1)
    (x0, y0), (x1, y1) = ((place, knots[place]) for place in places[stop - 1 : stop + 1])
    if math.isinf(y0 + y1):
        return y0 + y1
    return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
