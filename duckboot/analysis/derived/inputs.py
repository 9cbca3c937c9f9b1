"""Aggregates of many groups under the same draws: the resamples, then the jackknife's deletions, then the sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from duckboot.analysis.derived.tiles import Tiled
from duckboot.analysis.design.contrasts import Contrast
from duckboot.analysis.design.joint import JointResamples
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.resampling.batch import only_group
from duckboot.resampling.design import Design
from duckboot.resampling.linearisation import Jackknife
from duckboot.resampling.seeds import Stream, generator
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats, Integers

DELETIONS = 400  # the jackknife deals the units into so many sets at random
UNBOUNDED = ("invalid_bootstrap", "invalid_design", "not_finite")  # flags of an input whose error is not known
_SURE = 30  # units, with which a group is missing from one resample in 10¹³
_BATCH = 1 << 20  # values that the function is given at once
_MOST_DEALT = 4_000_000  # units

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Any]


@dataclass
class Input:
    """One aggregate in one group."""

    row: Interval  # as `ci` gives it
    place: tuple[int, int, str | None] | None = None  # its group, metric and arm; None if it has no units
    is_whole: bool = False  # whether it is a whole number
    is_read: bool = True  # if not, it is a count of rows that tells only whether its group is there
    error: float = 0  # about its standard error, once it is drawn


@dataclass(frozen=True)
class Inputs:
    """Each group has `slots` inputs, one after another. None stands where a group has no such aggregate."""

    each: list[Input | None]
    slots: int
    resamples: int
    asked: int  # the resamples that were asked for, which may be more
    draws: Tiled  # [input, draw]
    estimates: Floats


def check_size(values: int, resamples: int) -> None:
    if values * resamples > limits.DERIVED:
        raise DuckbootError(
            f"{values:,} figures × {resamples:,} resamples is past the limit of {limits.DERIVED:,}. "
            "Ask for fewer groups, columns or resamples."
        )


def drawn(
    joint: JointResamples, asked: int, each: list[Input | None], slots: int, rows_out: int, in_parallel: Map
) -> Inputs:
    """`rows_out` is how many values the function makes of one draw, which with theirs sets the batches."""
    resamples = joint.job.spec.inference.resamples
    check_size(max(len(each), rows_out), resamples)
    draws = Tiled(len(each), resamples + DELETIONS + 1, max(_BATCH // max(len(each), rows_out), 1))
    estimates = np.full(len(each), np.nan)
    dealt = lru_cache(1024)(partial(_dealt, joint.job.spec.inference.seed))
    step = max(min(_BATCH // 2 // draws.columns, len(each) // 8), 1)

    def work(start: int) -> None:
        rows = slice(start, min(start + step, len(each)))
        values = np.full((rows.stop - start, draws.columns), np.nan)
        for own, into in zip(each[rows], values, strict=True):
            if own:
                _draw(joint, own, into, dealt)
        estimates[rows] = values[:, -1]
        draws.write_rows(rows, values)

    in_parallel(work, range(0, len(each), step))
    return Inputs(each, slots, resamples, asked, draws, estimates)


def _draw(joint: JointResamples, own: Input, into: Floats, dealt: Callable[[int, int], Integers]) -> None:
    row, spec = own.row, joint.job.spec
    into[:] = np.nan if row.estimate is None else row.estimate
    if row.estimate is None or (not own.is_read and row.units >= _SURE):
        return
    if own.place and not set(row.flags) & set(UNBOUNDED):
        group, position, label = own.place
        arm = joint.arm(group, position, label)
        design = joint.design(group, Contrast([arm], []))
        replicates = joint.replicates(design)[0, 0]
        into[:] = design.estimate[0, 0]
        into[: spec.inference.resamples] = (
            replicates.round() if own.is_whole and not (spec.sampling.strata or spec.sampling.time) else replicates
        )
        if design.linear and not design.series and arm.metric.smooth and design.units[0] <= _MOST_DEALT:
            into[spec.inference.resamples : -1] -= _influences(design, dealt)
        known = replicates[np.isfinite(replicates)]
        own.error = float(known.std()) if len(known) else 0
    # With no events or one unit the resamples show no error, though there is one.
    width = row.high - row.low if row.high is not None and row.low is not None else 0
    least = 1e-10 * abs(row.estimate)
    own.error = own.error if own.error > least else width / 4 if width > least else abs(row.estimate) or 1
    if own.place and row.low is not None and width <= least:
        own.error = 0


def _influences(design: Design, dealt: Callable[[int, int], Integers]) -> Floats:
    """What each set of units adds to the error. A unit is in the same set in every design."""
    centred, frequencies = Jackknife(design).centred
    values, counts, sums = only_group(centred)[0], only_group(frequencies).astype(int), np.zeros(DELETIONS)
    for stratum in design.strata:
        of_units = np.repeat(values[stratum.rows], counts[stratum.rows])
        sums += np.bincount(dealt(stratum.number, len(of_units)), of_units, DELETIONS)
    return sums - sums.mean()


def _dealt(seed: int, stratum: int, units: int) -> Integers:
    return generator(seed, Stream.JACKKNIFE, stratum).integers(DELETIONS, size=units)
