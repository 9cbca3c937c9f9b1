"""The columns of `compare` for a figure that is derived in each arm."""

from collections.abc import Sequence

import numpy as np

from duckboot.analysis.derived.outputs import Function
from duckboot.analysis.derived.rows import Figure
from duckboot.analysis.job import Answer
from duckboot.analysis.rows.answers import Answers
from duckboot.inference.curves import RankCurve, open_one_side, p_value
from duckboot.inference.effects import lifts
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats, Integers

OUTPUTS = ("variant_estimate", "control_estimate", "difference", "lift")


def compared(function: Function, pairs: Integers, values: Floats) -> Floats:
    """`pairs` has the places of each variant and its control among the function's outputs. Each gets the OUTPUTS."""
    variant, control = function(values)[pairs.T]
    return np.stack([variant, control, variant - control, lifts(variant, control)], axis=1).reshape(
        -1, values.shape[-1]
    )


def fill(answer: Answer[Comparison], figures: Sequence[Figure], spec: Spec) -> None:
    row, (variant, control, difference, lift) = answer.row, figures
    Answers([answer]).set_figures(
        **{name: np.array([each.estimate]) for name, each in zip(OUTPUTS, figures, strict=True)}
    )
    row.signed = bool((variant.draws < 0).any() or (control.draws < 0).any())
    if row.difference is None:
        row.add(Note("undefined", reason="its window gives none for this group."))
        return
    if not difference.is_usable(answer, spec.inference.tail):
        return
    d, (row.method, curve) = difference.distribution, difference.curve()
    row.difference_low, row.difference_high = open_one_side(
        curve.bounds(spec.inference.tail), spec.inference.alternative
    )[:, 0].tolist()
    row.std_error = 0.0 if d.constant else float(d.spread[0])
    row.p_value, answer.simulated = float(p_value(curve.tails(), spec.inference.alternative)[0]), not d.constant
    if "repeated_id" in row.flags:
        row.verdict = "invalid"
    if row.lift is None:
        row.add(Note("zero_control", state="is", missing="value"))
    elif np.mean(control.replicates * control.estimate <= 0) >= spec.inference.tail:
        row.lift_low, row.lift_high = -np.inf, np.inf
        row.add(Note("zero_control", state="may be", missing="bound"))
    else:
        # At the difference's own levels, so that the two intervals agree about zero.
        own = lift.distribution
        ranked = RankCurve(own.ordered, own.defined, curve.levels) if isinstance(curve, RankCurve) else lift.curve()[1]
        row.lift_low, row.lift_high = open_one_side(ranked.bounds(spec.inference.tail), spec.inference.alternative)[
            :, 0
        ].tolist()
