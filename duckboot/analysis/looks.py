"""Makes one comparison's intervals and p-values allow for a look every day."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.analysis.job import Answer, Outlook
from duckboot.inference import sequential
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats

Knots = dict[float, float]  # a bound, by the number of normal deviates that leave its tail


def far_tail(spec: Spec) -> float:
    """The smallest tail at which a look's own method gives bounds. It leaves some ten resamples beyond them."""
    return min(max(10 / (spec.resamples + 1), spec.tail / 50), spec.tail)


def allow_for_looks(spec: Spec, looks: Sequence[tuple[int, Answer[Comparison]]]) -> None:
    """`looks` has each day's answer, in order, as that of one final test."""
    tested = [(day, answer, answer.outlook) for day, answer in looks if answer.outlook]
    if not tested:
        return
    days, answers, outlooks = zip(*tested, strict=True)
    shares = sequential.spent(np.array(days, float), spec.planned_days)
    boundary = sequential.Boundary.of(_correlation(answers, outlooks), shares, spec.alpha, spec.sides)
    deviates = [_deviates_to_zero(spec, answer, outlook) for answer, outlook in zip(answers, outlooks, strict=True)]
    rates = boundary.rates_crossed(np.minimum(spec.sides * ndtr(-np.array(deviates)), 1))
    critical = -ndtri(boundary.at(spec.alpha) / spec.sides)

    least, direction = math.inf, 0.0
    for place, (answer, outlook) in enumerate(zip(answers, outlooks, strict=True)):
        if rates[place] <= least:
            least, direction = float(rates[place]), _side(spec, answer.row)
        _widen(spec, answer.row, outlook, deviates[place], float(critical[place]))
        answer.row.p_value, answer.direction, answer.outlook = least, direction, None


def _correlation(answers: Sequence[Answer[Comparison]], outlooks: Sequence[Outlook]) -> Floats:
    """Where each row is a unit, a look adds independent rows to the sums of the one before."""
    if outlooks[0].replicates is not None:
        return sequential.correlation_of(np.array([each.replicates for each in outlooks]))
    units = np.array([each.row.variant_units + each.row.control_units for each in answers], float)
    errors = np.array([each.error for each in outlooks]) * (1 if answers[0].follows_size else units)
    return sequential.correlation_of_sums(units if np.isnan(errors).any() else errors**2)


def _side(spec: Spec, row: Comparison) -> float:
    """1 if it is the lower bound that may leave out zero, and -1 if it is the upper."""
    return {"greater": 1, "less": -1}.get(spec.alternative, math.copysign(1, row.difference or 0))


def _deviates_to_zero(spec: Spec, answer: Answer[Comparison], outlook: Outlook) -> float:
    """The look's own p-value as a normal deviate. Where resamples run out, the bound goes on at its pace so far."""
    row, far = answer.row, far_tail(spec)
    assert row.p_value is not None and row.difference is not None
    side = _side(spec, row)
    estimate, bound = side * row.difference, side * outlook.difference[side < 0]
    if answer.simulated and 0 < bound < estimate:
        return float(-ndtri(far) * estimate / (estimate - bound))
    return float(-ndtri(min(row.p_value / spec.sides, 1 - 1e-9)))


def _widen(spec: Spec, row: Comparison, outlook: Outlook, to_zero: float, critical: float) -> None:
    """Each bound is read off between those that are known, so it leaves out zero exactly when the look crosses."""
    near, far = float(-ndtri(spec.tail)), float(-ndtri(far_tail(spec)))
    tested = "low" if _side(spec, row) > 0 else "high"
    for scale, far_bounds in (("difference", outlook.difference), ("lift", outlook.lift)):
        for end, far_bound in zip(("low", "high"), far_bounds, strict=True):
            bound = getattr(row, f"{scale}_{end}")
            if bound is None or math.isinf(bound):
                continue
            knots = {0: getattr(row, scale), near: bound}
            knots |= {far: far_bound} if far > near and not math.isnan(far_bound) else {}
            knots |= {to_zero: 0} if end == tested and to_zero > 0 else {}
            setattr(row, f"{scale}_{end}", _bound_at(knots, critical))


def _bound_at(knots: Knots, deviates: float) -> float:
    below = max((each for each in knots if each <= deviates), default=0)
    above = min((each for each in knots if each > deviates), default=None)
    start, stop = (0, below) if above is None else (below, above)
    if math.isinf(knots[stop]):
        return knots[stop]
    return float(knots[start] + (knots[stop] - knots[start]) * (deviates - start) / (stop - start))
