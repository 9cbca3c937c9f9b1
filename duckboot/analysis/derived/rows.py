"""From an output's draws to its interval and its flags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from duckboot.analysis.derived.inputs import UNBOUNDED, Input
from duckboot.analysis.derived.outputs import Outputs
from duckboot.analysis.job import Answer
from duckboot.analysis.rows.answers import Answers
from duckboot.inference import methods
from duckboot.inference.curves import Curve, open_one_side
from duckboot.inference.distribution import Distribution
from duckboot.inference.flag_rules import biases
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.results.rows import Interval, Row
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

_MATERIAL = 0.1  # the share of an output's variance from which its inputs' flags are its own
_FEW = 1_000  # resamples
_READ_AT_ONCE = 1 << 19  # values
_COPIED = ("low", "high", "std_error", "bias", "n", "units", "method", "scheme", "resamples", "block_length")


@dataclass
class Figure:
    """One output."""

    outputs: Outputs
    place: int
    draws: Floats

    @property
    def replicates(self) -> Floats:
        return self.draws[: self.outputs.inputs.resamples]

    @property
    def estimate(self) -> float:
        return float(self.draws[-1])

    @cached_property
    def distribution(self) -> Distribution:
        estimate = np.array([self.estimate])
        return Distribution(estimate=estimate, values=self.replicates[None], magnitude=100 * abs(estimate))

    @property
    def leading(self) -> Input | None:
        """The input that moves it most."""
        place = self.outputs.whole.inputs[self.place]
        return None if place < 0 else self.outputs.inputs.each[place]

    @property
    def same(self) -> Interval | None:
        """The row of the input that it equals in every resample, if there is one."""
        inputs, place = self.outputs.inputs, int(self.outputs.whole.inputs[self.place])
        if (
            not self.leading
            or not self.leading.place
            or not np.isclose(inputs.estimates[place], self.estimate, 1e-12, 0)
        ):
            return None
        known = np.isfinite(self.draws)
        others = inputs.draws.read_rows(slice(place, place + 1))[0]
        return self.leading.row if np.allclose(others[known], self.draws[known], 1e-9, 0) else None

    @property
    def is_cheap(self) -> bool:
        """Whether a costly aggregate could afford only a few resamples."""
        return self.outputs.inputs.resamples < min(self.outputs.inputs.asked, _FEW)

    def curve(self) -> tuple[str, Curve]:
        outputs, own = self.outputs, slice(self.place, self.place + 1)
        if self.is_cheap:
            return "cheap", methods.derived_cheap_curve(
                self.distribution, outputs.shortfall[own], outputs.degrees_of_freedom[own]
            )
        deleted = self.draws[outputs.inputs.resamples : -1]
        return methods.derived_curve(
            self.distribution, deleted, outputs.shortfall[own], outputs.degrees_of_freedom[own]
        )

    def is_usable(self, answer: Answer, tail: float, is_whole: bool = False) -> bool:
        """Gives the row its flags, and says whether it can have an interval. A whole of shares is meant to be fixed."""
        row, d = answer.row, self.distribution
        row.resamples = d.resamples
        if not self._inherit(row) or not Answers([answer]).usable(d, 0.5 if self.is_cheap else tail):
            return False
        if d.constant:
            reason = "as a share of the whole or a clear first place would be, so its interval has no width."
            if not is_whole:
                row.add(Note("no_variation", subject="figure", reason=reason))
            return True
        below, above = (float(np.mean(each)) for each in (d.replicates < d.estimate, d.replicates > d.estimate))
        if min(below, above) == 0 and max(below, above) > 0.9:
            reason = "No resample comes near the estimate, as with a count of groups, so the bootstrap cannot bound it."
            row.add(Note("invalid_bootstrap", reason=f"{reason} Use larger groups, or make the group the unit."))
            return False
        for _, note in biases(d):
            row.add(note)
        return True

    def _inherit(self, row: Row) -> bool:
        outputs, bounded = self.outputs, True
        for flag, reliance in outputs.by_flag.items():
            share = reliance.squares[self.place] / (outputs.whole.squares[self.place] or 1)
            if share > (0 if flag in UNBOUNDED else _MATERIAL):
                source = outputs.inputs.each[reliance.inputs[self.place]]
                for note in source.row.notes_of(flag) if source else ():
                    row.add(note)
                bounded &= flag not in UNBOUNDED and not (flag == "single_unit" and share > 0.5)
        return bounded


def figures(outputs: Outputs, places: range) -> Iterator[Figure]:
    step = max(_READ_AT_ONCE // outputs.draws.columns, 1)
    for start in places[::step]:
        block = outputs.draws.read_rows(slice(start, min(start + step, places.stop)))
        yield from (Figure(outputs, start + offset, draws) for offset, draws in enumerate(block))


def fill(answer: Answer[Interval], figure: Figure, spec: Spec, is_whole: bool = False) -> None:
    row = answer.row
    if not figure.is_usable(answer, spec.inference.tail, is_whole):
        return
    d, (row.method, curve) = figure.distribution, figure.curve()
    row.low, row.high = open_one_side(curve.bounds(spec.inference.tail), spec.inference.alternative)[:, 0].tolist()
    row.std_error, row.bias = (0.0, 0.0) if d.constant else (float(d.spread[0]), float(d.bias[0]))


def copy(row: Interval, source: Interval, columns: Sequence[str] = _COPIED) -> None:
    """Gives a row the interval of the aggregate that it is."""
    for name in columns:
        setattr(row, name, source[name])
    for note in source.notes:
        row.add(note)
