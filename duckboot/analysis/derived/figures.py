"""This runs a function of the inputs on all their draws, and finds out what each of its figures rests on.

The function is a black box. So it is probed: each input in turn is raised by its standard error, and the figures' moves
tell whose variance, flags and degrees of freedom each figure takes on. This is the delta method, by finite differences.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckboot.analysis.derived.inputs import BLOCKING_FLAGS, DrawnInputs, Input
from duckboot.analysis.derived.ties import Evaluate, bounds_at_near_ties, moves_of_figures
from duckboot.analysis.derived.tiles import TiledMatrix
from duckboot.analysis.design.periods import COMPARED_IN_FIGURE
from duckboot.analysis.job import Answer
from duckboot.analysis.rows import intervals
from duckboot.analysis.rows.answers import Answers
from duckboot.analysis.rows.intervals import DerivedFacts, Draws
from duckboot.inference.distribution import DerivedSummary, Distribution, Origin
from duckboot.inference.estimates import Estimates
from duckboot.notes import Note
from duckboot.request.spec import Inference
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

FigureFunction = Callable[[Floats], Floats]  # from [group, slot, draw] to [figure, draw], with NaN for no value

_MATERIAL_SHARE = 0.1  # of a figure's variance: flagged inputs that hold more pass their flag on to it
_MOST_FROM_SINGLE_UNITS = 0.5  # of a figure's variance: if lone units hold more, its error is unknown
_LEADING_SHARE = 0.2  # of a figure's variance: an input that holds less does not stand for the figure
_ENOUGH_TO_RANK = 1_000  # resamples; a costly aggregate that affords fewer gives its figures the cheap bootstrap
_READ_AT_ONCE = 1 << 19  # values, which is 4 MB
_ROUNDING = 1e-12  # two values that differ by this share differ only by rounding
_DRAW_ROUNDING = 1e-9  # the same for resamples, whose sums are rougher
_MAGNITUDE = 100  # SQL's arithmetic is taken to involve figures of up to so many times its result


# Running the function


@dataclass(frozen=True)
class Reliance:
    """A reliance says how far each figure moves when each of some inputs is raised by its standard error."""

    variance: Floats  # [figure]: the sum of the squared moves
    largest: Floats  # [figure]: the greatest of them
    leader: Integers  # [figure]: the position of the input that made it, or −1 if none moved the figure

    @classmethod
    def on_nothing(cls, figures: int) -> "Reliance":
        return cls(np.zeros(figures), np.zeros(figures), np.full(figures, -1))

    def including(self, squares: Floats, positions: Integers) -> "Reliance":
        """Return the reliance on the inputs at these positions too, given their squared moves as [figure, input]."""
        largest = squares.max(axis=1)
        leader = np.where(largest > self.largest, positions[squares.argmax(axis=1)], self.leader)
        return Reliance(self.variance + squares.sum(axis=1), np.maximum(largest, self.largest), leader)


@dataclass(frozen=True)
class Sensitivity:
    """A sensitivity holds all that probing has shown of the figures. Each array has a value for each figure."""

    overall: Reliance
    by_flag: dict[str, Reliance]  # on the inputs that have each flag
    shortfall: Floats  # the share of the variance that resamples of a small sample miss
    degrees_of_freedom: Floats
    is_contrast: np.ndarray  # whether some inputs move the figure up and others move it down
    compares_periods: np.ndarray  # whether it is a contrast, and one input's dates all come before another's
    rows_and_units: Floats  # [rows or units, figure]: added up over the groups that move it

    @cached_property
    def is_diffuse(self) -> np.ndarray:
        """Return whether each figure rests on many inputs, of which none leads."""
        return self.overall.largest < _LEADING_SHARE * self.overall.variance


@dataclass(frozen=True)
class DrawnFigures:
    """These are a function's figures on every draw of its inputs."""

    source: DrawnInputs
    draws: TiledMatrix  # [figure, draw]
    sensitivity: Sensitivity
    tie_bounds: Floats  # [lower or upper, figure]: from a band round the inputs, and NaN unless it hangs on near ties

    def read(self, positions: range) -> Iterator["DerivedFigure"]:
        """Yield the figures at these positions. Their draws may be on disk, so they are read a block at a time."""
        step = max(_READ_AT_ONCE // self.draws.columns, 1)
        for start in positions[::step]:
            block = self.draws.read_rows(slice(start, min(start + step, positions.stop)))
            yield from (DerivedFigure(self, start + offset, draws) for offset, draws in enumerate(block))


def draw_figures(
    source: DrawnInputs, function: FigureFunction, count: int, advance: Callable[[float], None]
) -> DrawnFigures:
    """Return the function's `count` figures on every draw of the inputs. `advance` is told of each share done.

    The function is a window, or the part of a query after its aggregates, and a figure is one number that it gives.
    Each input is then raised in turn, to find which of them each figure depends on.
    """

    def evaluate(inputs: Floats) -> Floats:
        advance(0)  # lets the user stop the run
        return function(inputs.reshape(-1, source.slots, inputs.shape[-1]))

    draws, all_rows = source.draws.with_rows(count), slice(None)
    for tile in draws.tiles:
        values = evaluate(source.draws.read(all_rows, tile))
        draws.write(all_rows, tile, values)
        advance(1 / len(draws.tiles))
    estimates = values[:, -1]  # the last draw is the sample
    sensitivity = _probe(source, evaluate, estimates)
    return DrawnFigures(source, draws, sensitivity, bounds_at_near_ties(source, evaluate, estimates))


def _probe(source: DrawnInputs, evaluate: Evaluate, estimates: Floats) -> Sensitivity:
    """Return how the figures, whose values on the sample are `estimates`, respond to a rise in each input.

    An input with ν degrees of freedom that moves a figure by m adds m² to its variance V, of which resamples miss
    m² / ν. Satterthwaite's (1946) rule then gives the figure V² / Σ(m⁴ / ν) degrees of freedom.

    The inputs are the aggregates that the figures are worked out from. The function cannot be inspected, so this is how
    a figure gets its degrees of freedom, and the flags of the aggregates that it depends on.
    """
    count = len(estimates)
    overall, by_flag = Reliance.on_nothing(count), dict[str, Reliance]()
    missed, noise = np.zeros((2, count))
    rises, falls = np.zeros((2, count), bool)
    latest_start, earliest_end = np.full((2, count), np.nan)
    sizes = np.zeros((source.slots, 2, count))  # by slot, so that a group with several inputs counts once
    for batch in source.batches(len(source.probed)):
        positions = source.probed[batch]
        rows = [aggregate.row for position in positions if (aggregate := source.inputs[position])]
        raised = source.estimates[positions] + source.errors[positions]
        moves = moves_of_figures(source, evaluate, estimates, positions, raised)
        squares = moves**2
        rises |= (moves > 0).any(axis=1)
        falls |= (moves < 0).any(axis=1)
        if not np.isnan(source.spans[positions]).all():
            starts, ends = (np.where(moves != 0, dates, np.nan) for dates in source.spans[positions].T)
            latest_start = np.fmax(latest_start, np.fmax.reduce(starts, axis=1))
            earliest_end = np.fmin(earliest_end, np.fmin.reduce(ends, axis=1))
        overall = overall.including(squares, positions)
        for flag in dict.fromkeys(flag for row in rows for flag in row.flags):
            flagged = np.array([flag in row.flags for row in rows])
            so_far = by_flag.get(flag) or Reliance.on_nothing(count)
            by_flag[flag] = so_far.including(squares[:, flagged], positions[flagged])
        own_sizes = np.array([(row.n, row.units) for row in rows], float)
        for slot in np.unique(positions % source.slots):
            in_slot = positions % source.slots == slot
            sizes[slot] += own_sizes[in_slot].T @ (moves[:, in_slot] != 0).T
        degrees = np.array([_degrees_of_freedom(row) for row in rows])
        missed += squares @ (1 / degrees)
        noise += squares**2 @ (1 / degrees)
    shortfall = np.where(overall.variance > 0, missed / overall.variance, 0)
    degrees_of_freedom = np.where(noise > 0, overall.variance**2 / noise, np.inf)
    is_contrast = rises & falls
    compares_periods = is_contrast & (earliest_end < latest_start)
    return Sensitivity(
        overall, by_flag, shortfall, degrees_of_freedom, is_contrast, compares_periods, sizes.max(axis=0)
    )


def _degrees_of_freedom(row: Interval) -> float:
    """Return an input's units less one, or infinity for a Poisson count, whose variance follows from the count."""
    return np.inf if (row.method, row.scheme) == ("jeffreys", "poisson") else max(row.units - 1, 1)


# One figure


@dataclass(frozen=True)
class DerivedFigure:
    """A derived figure is one of a function's values, with its draws and what probing has shown of it."""

    family: DrawnFigures
    position: int
    draws: Floats  # its resamples, then the jackknife's deletions, and last its value on the sample

    @property
    def replicates(self) -> Floats:
        return self.draws[: self.family.source.resamples]

    @property
    def estimate(self) -> float:
        return float(self.draws[-1])

    @property
    def leading_input(self) -> Input | None:
        """Return the input that moves the figure most, or None if none moves it."""
        leader = self.family.sensitivity.overall.leader[self.position]
        return None if leader < 0 else self.family.source.inputs[leader]

    @property
    def equal_input(self) -> Input | None:
        """Return the input that the figure equals in every draw, if there is one: the figure is then that aggregate.

        A count of no events is zero in every draw, and so is its share of a total. So where the draws do not vary, the
        figure must also have moved just as far as the input did when it was probed.

        Such a figure takes the aggregate's own interval, so that a query and `ci` give the same answer.
        """
        source, reliance, aggregate = self.family.source, self.family.sensitivity.overall, self.leading_input
        if not aggregate or not aggregate.address:
            return None
        leader = int(reliance.leader[self.position])
        if not np.isclose(source.estimates[leader], self.estimate, rtol=_ROUNDING, atol=0):
            return None
        finite = np.isfinite(self.draws)
        input_draws = source.draws.read_rows(slice(leader, leader + 1))[0]
        if not np.allclose(input_draws[finite], self.draws[finite], rtol=_DRAW_ROUNDING, atol=0):
            return None
        moves_alike = np.isclose(reliance.largest[self.position], source.errors[leader] ** 2, atol=0)
        return aggregate if moves_alike or self.draws[finite].any() else None

    def build(
        self,
        answer: Answer[Any],
        inference: Inference,
        arms: tuple["DerivedFigure", "DerivedFigure"] | None = None,
        is_whole: bool = False,
    ) -> None:
        """Hand the figure to the builder, which gives the answer's row its interval and flags.

        If the figure is a difference, `arms` has the variant's figure and the control's. `is_whole` says that it is the
        whole of some shares, and so is meant to be the same in every resample.
        """
        answers, estimate = Answers([answer]), np.array([self.estimate])
        distribution = Distribution(
            estimate=estimate, values=self.replicates[None], magnitude=_MAGNITUDE * abs(estimate)
        )
        signed = any((figure.draws < 0).any() for figure in arms or [self])
        tie_bounds = self.family.tie_bounds[:, [figure.position for figure in arms or [self]]]
        has_ties = not np.isnan(tie_bounds).all()
        facts = DerivedFacts(
            self._summary(signed), *self._inherited_notes(), is_whole, tie_bounds if has_ties else None
        )
        draws = Draws(distribution, facts, _as_estimates(arms) if arms else None)
        answers.set(resamples=distribution.resamples)
        if arms:
            answers.set(signed=signed)
        if intervals.build_interval(answers, draws, inference):
            intervals.add_flags(answers, draws, inference)

    def _summary(self, signed: bool) -> DerivedSummary:
        """Return what the choice of a method needs to know of the figure, besides its replicates."""
        resamples, sensitivity = self.family.source.resamples, self.family.sensitivity
        own_row = slice(self.position, self.position + 1)
        return DerivedSummary(
            deleted=self.draws[resamples:-1],
            shortfall=sensitivity.shortfall[own_row],
            degrees_of_freedom=sensitivity.degrees_of_freedom[own_row],
            contrast=bool(sensitivity.is_contrast[self.position]),
            costly=resamples < min(self.family.source.resamples_asked, _ENOUGH_TO_RANK),
            signed=np.array([signed]),
        )

    def _inherited_notes(self) -> tuple[list[Note], bool]:
        """Return the notes that the figure takes from its flagged inputs, and whether those deny it an interval.

        A flag passes on if its inputs hold a material share of the variance, and a blocking flag if they hold any.
        A figure that sets one run of dates against another is flagged too, since its dates were drawn one by one.
        """
        sensitivity = self.family.sensitivity
        notes, is_blocked = list[Note](), False
        for flag, reliance in sensitivity.by_flag.items():
            # A figure that no input moves has no variance, and dividing by 1 then gives every flag a share of 0.
            share = reliance.variance[self.position] / (sensitivity.overall.variance[self.position] or 1)
            if share > (0 if flag in BLOCKING_FLAGS else _MATERIAL_SHARE):
                if aggregate := self.family.source.inputs[reliance.leader[self.position]]:
                    notes += aggregate.row.notes_of(flag)
                if flag in BLOCKING_FLAGS or (flag == "single_unit" and share > _MOST_FROM_SINGLE_UNITS):
                    is_blocked = True
        if sensitivity.compares_periods[self.position] and not is_blocked:
            notes.append(COMPARED_IN_FIGURE)
        return notes, is_blocked


def _as_estimates(figures: tuple[DerivedFigure, ...]) -> Estimates:
    """Return the figures as joint estimates of one group, which are known only by their replicates."""
    estimates = np.array([[figure.estimate] for figure in figures])
    replicates = np.array([[figure.replicates] for figure in figures])
    return Estimates(estimates, replicates, Origin(), np.zeros((len(figures), 0, 1)), None, None)
