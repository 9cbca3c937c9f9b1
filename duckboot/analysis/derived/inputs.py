"""The inputs of derived figures are aggregates of many groups, all under the same draws.

Each input has a row of draws: its resamples, then the jackknife's deletions, and last its value on the sample.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from duckboot.analysis.derived.tiles import TiledMatrix
from duckboot.analysis.design.contrasts import Contrast
from duckboot.analysis.design.joint import JointResamples
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Inference
from duckboot.resampling.batch import only_group
from duckboot.resampling.bootstrap import replicate_moments
from duckboot.resampling.design import Design
from duckboot.resampling.linearisation import Jackknife
from duckboot.resampling.seeds import Stream, generator
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property
from duckboot.support.records import record

DELETIONS = 400  # the jackknife deals the units into so many sets at random, and deletes each set in turn
BLOCKING_FLAGS = ("invalid_bootstrap", "invalid_design", "not_finite")  # those of an input whose error is unknown
_ALWAYS_PRESENT = 30  # units, with which a group is missing from only one resample in 10¹³
_MOST_DEALT = 4_000_000  # units, past which dealing them into sets takes too much memory
_ROUNDING = 1e-10  # an error or a width under this share of the estimate is no more than rounding
_ERRORS_PER_WIDTH = 4  # a 95% interval is about so many standard errors wide
_LEAST_TASKS = 8  # the inputs are drawn in at least so many tasks, to keep the threads busy

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Any]  # calls a function on each item, on several threads
_Dealer = Callable[[int, int], Integers]  # from a stratum's number and its count of units to each unit's set


class Address(NamedTuple):
    """An address says where an aggregate's cells are among those of the joint resamples."""

    group: int
    metric: int  # its position among the plan's metrics
    arm: str | None


@record
class Input:
    """An input is one aggregate in one group and arm."""

    row: Interval  # as `ci` gives it
    address: Address | None = None  # None if it has no units
    is_integer: bool = False
    is_read: bool = True  # if not, it is a count of rows that tells only whether its group is there


@record
class DrawnInputs:
    """These are all the inputs with their draws. Each group has `slots` of them, one after another."""

    inputs: list[Input | None]  # None stands where a group has no such aggregate
    slots: int
    resamples: int
    resamples_asked: int  # more than `resamples`, if a costly aggregate could not afford them all
    resampled: Integers  # the positions of the inputs that are drawn. Any other has its estimate in every draw.
    draws: TiledMatrix  # [resampled input, draw]
    estimates: Floats  # [input]
    errors: Floats  # [input]: about its standard error, and 0 if it is not to be probed
    spans: Floats  # [input, first or last]: its dates, if they are its units and are drawn one by one, or else NaN
    tail: float  # the chance that one bound of the request's intervals may miss

    @cached_property
    def probed(self) -> Integers:
        """Return the positions of the inputs that the figures read, and that have an error by which to move them."""
        is_read = [bool(aggregate and aggregate.is_read) for aggregate in self.inputs]
        return np.flatnonzero(np.logical_and(is_read, self.errors))

    def at_estimates(self, draws: int) -> Floats:
        """Return a new array of [input, draw], in which every input has its estimate in every draw."""
        return np.repeat(self.estimates[:, None], draws, axis=1)

    def read(self, tile: slice) -> Floats:
        """Return all the inputs in one tile of draws, as [input, draw]."""
        values = self.at_estimates(tile.stop - tile.start)
        values[self.resampled] = self.draws.read(slice(None), tile)
        return values

    def batches(self, count: int, draws_each: int = 1) -> list[slice]:
        """Return slices that cut `count` items, which take so many draws each, into runs that fit in a tile."""
        step = max(self.draws.width // draws_each, 1)
        return [slice(start, start + step) for start in range(0, count, step)]


def blank_row(inference: Inference, metric: str = "") -> Interval:
    """Return a row that has only the request's settings, for a figure that `ci` has not worked out."""
    return Interval(metric=metric, level=inference.level, resamples=inference.resamples, seed=inference.seed)


def check_size(values: int, resamples: int) -> None:
    """Raise an error if so many values in each of so many resamples would be past the limit."""
    if values * resamples > limits.DERIVED:
        raise DuckbootError(
            f"{values:,} figures × {resamples:,} resamples is past the limit of {limits.DERIVED:,}. "
            "Ask for fewer groups, columns or resamples."
        )


def draw_inputs(
    joint: JointResamples,
    resamples_asked: int,
    inputs: list[Input | None],
    slots: int,
    figures: int,
    in_parallel: ParallelMap,
) -> DrawnInputs:
    """Return the inputs with their joint draws.

    `figures` is how many values the function will make of one draw. It is given one tile of draws at a time, so a tile
    is as wide as keeps both its inputs and its figures within a batch.

    An input is one aggregate in one group, and each group has `slots` of them. The draws are joint: a unit has the same
    weight in every input, so any function of them can be worked out on each draw.
    """
    inference, tuning = joint.job.spec.inference, joint.job.spec.tuning
    values_per_draw = max(len(inputs), figures)
    check_size(values_per_draw, inference.resamples)
    width = max(tuning.derived_batch // values_per_draw, 1)
    estimates, errors = np.full(len(inputs), np.nan), np.zeros(len(inputs))
    spans = np.full((len(inputs), 2), np.nan)
    resampled: list[tuple[int, Input, Address]] = []
    for position, aggregate in enumerate(inputs):
        if aggregate and aggregate.address and aggregate.is_read and joint.job.spec.sampling.unit:
            spans[position] = joint.span_of_dates(*aggregate.address)
        if aggregate is None or aggregate.row.estimate is None:
            continue
        estimates[position] = aggregate.row.estimate
        if not aggregate.is_read and aggregate.row.units >= _ALWAYS_PRESENT:
            continue
        if aggregate.address and not set(aggregate.row.flags) & set(BLOCKING_FLAGS):
            resampled.append((position, aggregate, aggregate.address))
        else:
            errors[position] = _probing_step(aggregate, spread=0)
    draws = TiledMatrix(len(resampled), inference.resamples + DELETIONS + 1, width, tuning.derived_in_memory)
    deal = lru_cache(1024)(partial(_deal_units, inference.seed))

    def draw_block(block: slice) -> None:
        positions, aggregates, addresses = map(list, zip(*resampled[block], strict=True))
        values = _draw_block(joint, aggregates, addresses, deal)
        defined, _, variance = replicate_moments(values[:, : inference.resamples])
        spreads = np.sqrt(variance * (1 - 1 / defined))
        errors[positions] = list(map(_probing_step, aggregates, spreads.tolist()))
        estimates[positions] = values[:, -1]
        draws.write_rows(block, values)

    step = max(min(draws.block_rows, len(resampled) // _LEAST_TASKS), 1)
    in_parallel(draw_block, [slice(start, start + step) for start in range(0, len(resampled), step)])
    positions = np.array([position for position, _, _ in resampled], int)
    return DrawnInputs(
        inputs, slots, inference.resamples, resamples_asked, positions, draws, estimates, errors, spans, inference.tail
    )


def _draw_block(joint: JointResamples, inputs: list[Input], addresses: list[Address], deal: _Dealer) -> Floats:
    """Return the draws of some inputs, whose cells are at these addresses, as [input, draw].

    A deletion is the input's value without one random set of units, for the jackknife, and `deal` assigns the units to
    those sets. It is the linear approximation from the units' influence values, or the estimate where there is none.
    """
    spec = joint.job.spec
    resamples, has_whole_weights = spec.inference.resamples, not (spec.sampling.strata or spec.sampling.time)
    draws = np.empty((len(inputs), resamples + DELETIONS + 1))
    designs = (joint.design(address.group, Contrast([joint.arm(*address)], [])) for address in addresses)
    drawn = joint.replicates_of_each(designs)
    for own, aggregate, address, (design, values) in zip(draws, inputs, addresses, drawn, strict=True):
        own[:resamples] = values[0, 0].round() if aggregate.is_integer and has_whole_weights else values[0, 0]
        own[resamples:] = design.estimate[0, 0]
        is_smooth = joint.job.plan.metrics[address.metric].smooth
        if design.linear and not design.series and is_smooth and design.units[0] <= _MOST_DEALT:
            own[resamples:-1] -= _influence_of_sets(design, deal)
    return draws


def _probing_step(aggregate: Input, spread: float) -> float:
    """Return about one standard error of an input, given its replicates' `spread`, or 0 if it is known exactly.

    With no events, or one unit, the replicates show no error although there is one. The width of the input's own
    interval then stands in or, failing that, its size.

    The input is an aggregate that a derived figure is worked out from. It is raised by this much to see how far each
    figure depends on it.
    """
    row, estimate = aggregate.row, aggregate.row.estimate or 0
    rounding = _ROUNDING * abs(estimate)
    width = row.high - row.low if row.high is not None and row.low is not None else 0
    if aggregate.address and row.low is not None and width <= rounding:
        return 0
    if spread > rounding:
        return spread
    if width > rounding:
        return width / _ERRORS_PER_WIDTH
    return abs(estimate) if estimate != 0 else 1  # an estimate of zero gives no scale


def _influence_of_sets(design: Design, deal: _Dealer) -> Floats:
    """Return what each of the jackknife's sets of units adds to the estimate's error, as [deletion].

    A unit is dealt into the same set in every design, so that a deletion means the same for all the inputs.

    Taken from the estimate, these give its value without each set, from which a derived figure gets BCa's acceleration.
    `deal` gives the set of each of a stratum's units.
    """
    centred, frequencies = Jackknife(design).centred
    values, counts, sums = only_group(centred)[0], only_group(frequencies).astype(int), np.zeros(DELETIONS)
    for stratum in design.strata:
        by_unit = np.repeat(values[stratum.rows], counts[stratum.rows])
        sums += np.bincount(deal(stratum.number, len(by_unit)), by_unit, DELETIONS)
    return sums - sums.mean()


def _deal_units(seed: int, stratum: int, units: int) -> Integers:
    return generator(seed, Stream.JACKKNIFE, stratum).integers(DELETIONS, size=units)
