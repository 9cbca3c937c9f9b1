"""This runs a function of the inputs on all their draws, and hands its figures to the builder of intervals."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from duckboot.analysis.derived.inputs import BLOCKING_FLAGS, DrawnInputs, Input, ParallelMap
from duckboot.analysis.derived.probe import BlackBox, Reliance, Sensitivity, probe
from duckboot.analysis.derived.ties import bounds_at_near_ties
from duckboot.analysis.derived.tiles import TiledMatrix
from duckboot.analysis.design.batches import run_in_agreeing_parts
from duckboot.analysis.design.periods import COMPARED_IN_FIGURE
from duckboot.analysis.job import Answer
from duckboot.analysis.rows import intervals
from duckboot.analysis.rows.answers import Answers
from duckboot.analysis.rows.intervals import DerivedFacts, Draws
from duckboot.inference.distribution import DerivedSummary, Distribution
from duckboot.inference.estimates import Estimates
from duckboot.inference.flag_rules import GroupNote
from duckboot.request.spec import Inference
from duckboot.resampling.batch import uniform_or_split
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

FigureFunction = Callable[[Floats], Floats]  # from [group, slot, draw] to [figure, draw], with NaN for no value

_MATERIAL_SHARE = 0.1  # of a figure's variance: flagged inputs that hold more pass their flag on to it
_MOST_FROM_SINGLE_UNITS = 0.5  # of a figure's variance: if lone units hold more, its error is unknown
_ENOUGH_TO_RANK = 1_000  # resamples; a costly aggregate that affords fewer gives its figures the cheap bootstrap
_ROUNDING = 1e-12  # two values that differ by this share differ only by rounding
_DRAW_ROUNDING = 1e-9  # the same for resamples, whose sums are rougher
_MAGNITUDE = 100  # SQL's arithmetic is taken to involve figures of up to so many times its result


@record
class DrawnFigures:
    """These are a function's figures on every draw of its inputs. A figure is known by its position among them."""

    source: DrawnInputs
    draws: TiledMatrix  # [figure, draw]: its resamples, then the jackknife's deletions, and last its estimate
    estimates: Floats  # [figure]
    sensitivity: Sensitivity
    equals_leader: np.ndarray  # [figure]: whether it is just its leading input
    tie_bounds: Floats  # [lower or upper, figure]: from a band round the inputs, and NaN unless it hangs on near ties

    def replicates(self, figure: int) -> Floats:
        return self.draws.read_rows(slice(figure, figure + 1))[0, : self.source.resamples]

    def leading_input(self, figure: int) -> Input | None:
        """Return the input that moves a figure most, or None if none moves it."""
        leader = self.sensitivity.overall.leader[figure]
        return None if leader < 0 else self.source.inputs[leader]

    def equal_input(self, figure: int) -> Input | None:
        """Return the input that a figure equals in every draw, if any, so that it can take `ci`'s own interval."""
        aggregate = self.leading_input(figure)
        return aggregate if self.equals_leader[figure] and aggregate and aggregate.address else None

    def build(
        self,
        answers: Sequence[Answer[Any]],
        figures: Integers,
        inference: Inference,
        in_parallel: ParallelMap,
        wholes: Sequence[int] = (),
    ) -> None:
        """Give each answer's row the interval and flags of its figure, many rows at a time.

        `figures` is [answer, 1], in rising order. For differences it is [answer, 3], and the variant's figure and the
        control's follow each. The `wholes` are figures that add up some shares, and so are meant never to vary.
        """

        def build_block(block: Integers) -> None:
            first, last = figures[block].min(), figures[block].max()
            draws = self.draws.read_rows(slice(first, last + 1))

            def build_part(part: tuple[int, ...]) -> None:
                chosen = block[list(part)]
                batch, positions = Answers([answers[index] for index in chosen]), figures[chosen].T
                self._build_batch(batch, positions, draws[positions - first], inference, np.isin(positions[0], wholes))

            # A part that starts again sets its columns again, and a row takes no note twice.
            run_in_agreeing_parts(build_part, len(block))

        if len(answers):
            starts = np.flatnonzero(np.diff(figures[:, 0] // self.draws.block_rows)) + 1
            in_parallel(build_block, np.split(np.arange(len(answers)), starts))

    def _build_batch(
        self, answers: Answers[Any], positions: Integers, values: Floats, inference: Inference, is_whole: np.ndarray
    ) -> None:
        """Hand a batch of figures to the builder, given their positions[1 or 3, figure] and the draws at those."""
        figures, resamples, sensitivity = positions[0], self.source.resamples, self.sensitivity
        is_compared = len(positions) > 1
        sides = slice(1, None) if is_compared else slice(1)  # the two arms, or else the figure itself
        estimates, replicates = values[..., -1], values[..., :resamples]
        distribution = Distribution(
            estimate=estimates[0], values=replicates[0], magnitude=_MAGNITUDE * abs(estimates[0])
        )
        summary = DerivedSummary(
            deleted=values[0, :, resamples:-1],
            shortfall=sensitivity.shortfall[figures],
            degrees_of_freedom=sensitivity.degrees_of_freedom[figures],
            contrast=sensitivity.is_contrast[figures],
            costly=resamples < min(self.source.resamples_asked, _ENOUGH_TO_RANK),
            signed=np.asarray((values[sides] < 0).any(axis=(0, 2))),
        )
        tie_bounds = self.tie_bounds[:, positions[sides]]
        has_ties = uniform_or_split(~np.isnan(tie_bounds).all(axis=(0, 1)))
        is_blocked = uniform_or_split(self._is_blocked(figures))
        notes = list(self._inherited_notes(figures, is_blocked))
        facts = DerivedFacts(summary, notes, is_blocked, is_whole, tie_bounds if has_ties else None)
        answers.set(resamples=resamples)
        arms = None
        if is_compared:
            arms = Estimates.of_replicates(estimates[1:], replicates[1:])
            answers.set(signed=summary.signed)
        draws = Draws(distribution, facts, arms)
        if intervals.build_interval(answers, draws, inference):
            intervals.add_flags(answers, draws, inference)

    def _share_of_variance(self, flag: str, figures: Integers) -> Floats:
        """Return the share of each figure's variance that the inputs with a flag hold, or 0 if nothing moves it."""
        if flag not in self.sensitivity.by_flag:
            return np.zeros(len(figures))
        variance = self.sensitivity.overall.variance[figures]
        return np.where(variance > 0, self.sensitivity.by_flag[flag].variance[figures] / variance, 0)

    def _is_blocked(self, figures: Integers) -> np.ndarray:
        """Return whether each figure rests on an input whose error is unknown, or mostly on groups of one unit."""
        is_blocked = self._share_of_variance("single_unit", figures) > _MOST_FROM_SINGLE_UNITS
        for flag in BLOCKING_FLAGS:
            is_blocked |= self._share_of_variance(flag, figures) > 0
        return is_blocked

    def _inherited_notes(self, figures: Integers, is_blocked: bool) -> Iterator[GroupNote]:
        """Yield the notes that the figures take from their flagged inputs, each with its figure's place in the batch.

        A flag passes on if its inputs hold a material share of the variance, and a blocking flag if they hold any.
        A figure that sets one run of dates against another is flagged too, since its dates were drawn one by one.
        """
        for flag, reliance in self.sensitivity.by_flag.items():
            passes_on = self._share_of_variance(flag, figures) > (0 if flag in BLOCKING_FLAGS else _MATERIAL_SHARE)
            for place in np.flatnonzero(passes_on).tolist():
                if aggregate := self.source.inputs[reliance.leader[figures[place]]]:
                    yield from ((place, note) for note in aggregate.row.notes_of(flag))
        if not is_blocked:
            for place in np.flatnonzero(self.sensitivity.compares_periods[figures]).tolist():
                yield place, COMPARED_IN_FIGURE


def draw_figures(
    source: DrawnInputs, function: FigureFunction, count: int, advance: Callable[[float], None]
) -> DrawnFigures:
    """Return the function's `count` figures on every draw of the inputs. `advance` is told of each share done.

    The function is a window, or the part of a query after its aggregates, and a figure is one number that it gives.
    It is then probed, to find which of the inputs each figure depends on.
    """

    def evaluate(inputs: Floats) -> Floats:
        advance(0)  # lets the user stop the run
        return function(inputs.reshape(-1, source.slots, inputs.shape[-1]))

    draws = source.draws.with_shape(count, source.draws.columns)
    for tile in draws.tiles:
        values = evaluate(source.read(tile))
        draws.write(slice(None), tile, values)
        advance(1 / len(draws.tiles))
    box = BlackBox(source, evaluate, values[:, -1].copy())  # the last draw is the sample
    sensitivity = probe(box)
    equals_leader = _equals_leader(box, draws, sensitivity.overall)
    return DrawnFigures(source, draws, box.estimates, sensitivity, equals_leader, bounds_at_near_ties(box, draws))


def _equals_leader(box: BlackBox, draws: TiledMatrix, reliance: Reliance) -> np.ndarray:
    """Return whether each figure equals its leading input in all those of its `draws` in which it has a value.

    A count of no events is zero in every draw, and so is its share of a total. So where the draws are all zero, the
    figure must also have moved just as far as the input did when it was probed.
    """
    source, leaders = box.source, reliance.leader
    is_equal = (leaders >= 0) & np.isclose(source.estimates[leaders], box.estimates, rtol=_ROUNDING, atol=0)
    is_telling = np.isclose(reliance.largest, source.errors[leaders] ** 2, atol=0)
    for tile in draws.tiles:
        if not is_equal.any():
            break
        figures = np.flatnonzero(is_equal)
        own, inputs = draws.read(slice(None), tile)[figures], source.read(tile)[leaders[figures]]
        has_value = np.isfinite(own)
        is_equal[figures] = np.all(abs(inputs - own) <= _DRAW_ROUNDING * abs(own), axis=1, where=has_value)
        is_telling[figures] |= np.any(own != 0, axis=1, where=has_value)
    return is_equal & is_telling
