"""This widens a finished row to the interval that resampling by a repeating id would give.

The id is judged on a sample once the cells have been read, and SQL cannot read them again. So the row's own interval
is scaled by the root of the design effect, on the ids' degrees of freedom, as survey packages do (Kish, 1965).
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from duckboot.analysis.experiment.looks import far_tail
from duckboot.analysis.job import Answer
from duckboot.ids.columns import reads_units
from duckboot.ids.judging import IdEffect
from duckboot.inference import effects
from duckboot.inference.curves import StudentCurve, open_one_side, p_value
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request.spec import Inference, Spec
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats

_KEEP = (
    "Keep it if those values were sampled or assigned; if they are all that you care about, give [[independent=true]]."
)


def widen_for_id(answer: Answer[Any], effect: IdEffect, spec: Spec) -> None:
    """Give a row that has an interval the id's wider one, with its p-value, and a note that gives the narrower."""
    row, inference = answer.row, spec.inference
    is_compared = isinstance(row, Comparison)
    estimate, low, high = (
        (row.difference, row.difference_low, row.difference_high) if is_compared else (row.estimate, row.low, row.high)
    )
    if None in (estimate, low, high):
        return
    narrower = ""
    if not (spec.population.sequential or inference.simultaneous):  # which have yet to widen it
        narrower = f" ({'a difference of ' if is_compared else ''}{_in_words(low, high)})"
    row.add(_note(effect, narrower, spec))

    curve = _widened_curve(estimate, low, high, effect, inference.tail)
    row.method, row.std_error = "student", row.std_error * effect.factor
    answer.stretch = effect.factor
    if is_compared:
        _widen_comparison(answer, curve, effect, inference)
    else:
        bounds = np.clip(curve.bounds(inference.tail), *answer.limits)
        row.low, row.high = open_one_side(bounds, inference.alternative)[:, 0].tolist()
    if answer.replicates is not None:
        answer.replicates = stretch_replicates(answer, answer.replicates)


def _note(effect: IdEffect, narrower: str, spec: Spec) -> Note:
    """Return the note on a widened row. It advises the id as `unit` only if that would allow for all that was found.

    It would not for crossed ids, nor where the metrics or the assignments need the unit that they have.
    """
    column, *crossing = effect.columns
    cure = (
        f"Give {column!r} alone as [[unit]] if its values were sampled or assigned. Give [[independent=true]] only if "
        "the result need not hold beyond these very values."
    )
    if crossing or reads_units(plan(spec).metrics) or spec.population.assignments is not None:
        cure = _KEEP
    names = " or of ".join(map(repr, effect.columns))
    values = {"columns": effect.columns, "names": names}
    return Note("repeated_id", **values, factor=effect.factor, narrower=narrower, reason=cure)


def stretch_replicates(answer: Answer[Any], replicates: Floats) -> Floats:
    """Return a row's replicates[estimate or arm, resample], spread out as far as an id has widened its interval."""
    if answer.stretch == 1:
        return replicates
    row = answer.row
    estimates = [row.variant_estimate, row.control_estimate] if isinstance(row, Comparison) else [row.estimate]
    centres = np.array(estimates)[:, None]
    return np.clip(centres + answer.stretch * (replicates - centres), *answer.limits)


def _widened_curve(estimate: float, low: float, high: float, effect: IdEffect, tail: float) -> StudentCurve:
    """Return the id's t curve, whose error on each side is the one that the row's bound implies, times the factor.

    An open side takes the other's error. A bound that ties have left at the estimate takes the id's own error.
    """
    margins = np.array([estimate - low, high - estimate])
    margins = np.where(np.isfinite(margins), margins, margins[::-1])
    implied = effect.factor * margins / -ndtri(tail)
    errors = np.where((implied > 0) & (tail < 0.5), implied, max(effect.error, math.ulp(estimate)))
    return StudentCurve(np.array([estimate]), (errors[:1], errors[1:]), effect.degrees_of_freedom)


def _widen_comparison(answer: Answer[Comparison], curve: StudentCurve, effect: IdEffect, inference: Inference) -> None:
    """Give a comparison the curve's bounds and p-value, and widen all else that the row's verdict may rest on."""
    row, bounds, tails = answer.row, curve.bounds(inference.tail), curve.tails()
    row.difference_low, row.difference_high = open_one_side(bounds, inference.alternative)[:, 0].tolist()
    row.p_value, answer.simulated = float(p_value(tails, inference.alternative)[0]), False
    if row.lift_low is not None:
        estimates = np.array([[row.variant_estimate], [row.control_estimate]])
        lift = effects.fieller_lift(estimates, effect.covariance[..., None], bounds)
        lift = np.maximum(lift, -math.inf if row.signed else -1)
        row.lift_low, row.lift_high = open_one_side(lift, inference.alternative)[:, 0].tolist()
    if row.prob_greater is not None:
        row.prob_greater = float(tails[1, 0])
    for gap in ("gap", "lift_gap"):
        if row[gap] is not None:
            _widen_gap(row, gap, effect, (1 - inference.level) / 2)
    if answer.interim:
        far_bounds = curve.bounds(far_tail(inference, row.resamples))[:, 0].tolist()
        answer.interim = replace(answer.interim, far_bounds=far_bounds)
    answer.balance = ()  # those tests took the rows to be independent


def _widen_gap(row: Comparison, column: str, effect: IdEffect, tail: float) -> None:
    """Widen the two-sided bounds and the p-value of a segment's gap, by the same factor as its difference."""
    curve = _widened_curve(row[column], row[f"{column}_low"], row[f"{column}_high"], effect, tail)
    figures = [*curve.bounds(tail)[:, 0], *p_value(curve.tails(), "two-sided")]
    for ending, figure in zip(("low", "high", "p_value"), figures, strict=True):
        setattr(row, f"{column}_{ending}", float(figure))


def _in_words(low: float, high: float) -> str:
    """Return bounds as text, with enough decimals to show two digits of their distance apart."""
    sizes = [size for size in (high - low, abs(low) / 10, abs(high) / 10) if 0 < size < math.inf]
    decimals = max(1 - math.floor(math.log10(sizes[0])), 0) if sizes else 0
    if math.isinf(high - low):
        return f"at least {low:,.{decimals}f}" if math.isinf(high) else f"at most {high:,.{decimals}f}"
    return f"{low:z,.{decimals}f} to {high:z,.{decimals}f}"
