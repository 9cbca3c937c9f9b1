"""Makes one comparison's intervals and p-values allow for a look every day."""

import math
from bisect import bisect
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.analysis.job import Answer, Outlook
from duckboot.inference import sequential
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats

Knots = dict[float, float]  # the known points of a function that rises or falls steadily


def far_tail(spec: Spec, resamples: int) -> float:
    """The smallest tail at which a look's own method gives bounds. It leaves some ten resamples beyond them."""
    return min(max(10 / (resamples + 1), spec.inference.tail / 50), spec.inference.tail)


def allow_for_looks(spec: Spec, looks: Sequence[tuple[int, Answer[Comparison]]]) -> None:
    """`looks` has each day's answer, in order, as that of one final test."""
    tested = [(day, answer, answer.outlook) for day, answer in looks if answer.outlook]
    if not tested:
        return
    days, answers, outlooks = zip(*tested, strict=True)
    shares = sequential.spent_share(np.array(days, float), spec.population.planned_days)
    boundary = sequential.Boundary.of(
        _correlation(answers, outlooks), shares, spec.inference.alpha, spec.inference.sides
    )
    deviates = [_deviates_to_zero(spec, answer, outlook) for answer, outlook in zip(answers, outlooks, strict=True)]
    rates = boundary.rates_crossed(np.minimum(spec.inference.sides * ndtr(-np.array(deviates)), 1))
    critical = -ndtri(boundary.at(spec.inference.alpha) / spec.inference.sides)

    least, direction = math.inf, 0.0
    for place, (answer, outlook) in enumerate(zip(answers, outlooks, strict=True)):
        if rates[place] <= least:
            least, direction = float(rates[place]), _side(spec, answer.row)
        _widen(spec, answer.row, outlook, deviates[place], float(critical[place]))
        answer.row.p_value, answer.direction, answer.outlook = least, direction, None


def _correlation(answers: Sequence[Answer[Comparison]], outlooks: Sequence[Outlook]) -> Floats:
    """Where each row is a unit, a look adds independent rows to the sums of the one before."""
    if outlooks[0].replicates is not None:
        return sequential.look_correlation(np.array([each.replicates for each in outlooks]))
    units = np.array([each.row.variant_units + each.row.control_units for each in answers], float)
    errors = np.array([each.error for each in outlooks]) * (1 if answers[0].follows_size else units)
    return sequential.correlation_of_sums(units if np.isnan(errors).any() else errors**2)


def _side(spec: Spec, row: Comparison) -> float:
    """1 if it is the lower bound that may leave out zero, and -1 if it is the upper."""
    return {"greater": 1, "less": -1}.get(spec.inference.alternative, math.copysign(1, row.difference or 0))


def _deviates_to_zero(spec: Spec, answer: Answer[Comparison], outlook: Outlook) -> float:
    """The look's own p-value as a normal deviate. Where resamples run out, the bound goes on at its pace so far."""
    row, far = answer.row, far_tail(spec, answer.row.resamples)
    assert row.p_value is not None and row.difference is not None
    side = _side(spec, row)
    estimate, bound = side * row.difference, side * outlook.far_bounds[side < 0]
    if answer.simulated and 0 < bound < estimate:
        return float(-ndtri(far) * estimate / (estimate - bound))
    return float(-ndtri(min(row.p_value / spec.inference.sides, 1 - 1e-9)))


def _widen(spec: Spec, row: Comparison, outlook: Outlook, to_zero: float, critical: float) -> None:
    """Each bound is read off between those that are known, so it leaves out zero exactly when the look crosses."""
    near, far = float(-ndtri(spec.inference.tail)), float(-ndtri(far_tail(spec, row.resamples)))
    assert row.difference is not None and row.difference_low is not None and row.difference_high is not None
    bounds = []
    for side, bound, far_bound in zip(
        (1, -1), (row.difference_low, row.difference_high), outlook.far_bounds, strict=True
    ):
        knots = {0: row.difference, near: bound}
        knots |= {far: far_bound} if far > near else {}
        knots |= {to_zero: 0} if side == _side(spec, row) and to_zero > 0 else {}
        # Past the last knot, the line from the estimate is steadier than that from the knot before.
        knots = knots if critical < max(knots) else {0: row.difference, max(knots): knots[max(knots)]}
        bounds.append(bound if math.isinf(bound) else _read_off(knots, critical))
    row.lift_low, row.lift_high = _lift_bounds(row, bounds)
    row.difference_low, row.difference_high = bounds


def _lift_bounds(row: Comparison, bounds: list[float]) -> list[float | None]:
    """The lifts that go with these bounds on the difference, given those that go with the row's own and with zero.

    Where the arms are positive they are read off in logarithms, since a ratio's bounds are nearly symmetric there.
    """
    pairs = [(row.difference_low, row.lift_low), (row.difference_high, row.lift_high), (row.difference, row.lift)]
    knots = {x: y for x, y in pairs if x is not None and y is not None and math.isfinite(x + y)} | {0.0: 0.0}
    positive = min(knots.values()) > -1
    knots = {x: math.log1p(y) if positive else y for x, y in knots.items()}
    found: list[float | None] = []
    for bound, (_, own) in zip(bounds, pairs, strict=False):
        if own is None or math.isinf(own) or len(knots) == 1:
            found.append(own)
        elif math.isinf(bound):
            found.append(bound)
        else:
            lift = _read_off(knots, bound)
            found.append(float(np.expm1(lift)) if positive else lift)
    return found


def _read_off(knots: Knots, place: float) -> float:
    """On the line through the two knots round the place, or else through the two nearest."""
    places = sorted(knots)
    stop = min(max(bisect(places, place), 1), len(places) - 1)
    (x0, y0), (x1, y1) = ((each, knots[each]) for each in places[stop - 1 : stop + 1])
    if math.isinf(y0 + y1):
        return y0 + y1
    return y0 + (y1 - y0) * (place - x0) / (x1 - x0)
