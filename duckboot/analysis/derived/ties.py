"""Resampling fails for a rank or an extreme of groups that are nearly tied. This file finds and bounds such figures.

The sample's leader leads partly by luck, and every resample starts from that luck. So the resamples rank it too high,
and overstate a maximum. Such a figure is instead bounded by its values at the corners of a band that holds all its
inputs at once, which is valid however they tie. That needs each input to move the figure one way. A range, which rises
whichever way a tied group moves, has its least value inside the band, and so gets no bounds. The tests that tell these
apart in a black box are our own.
"""

import numpy as np

from duckboot.analysis.derived.inputs import DrawnInputs
from duckboot.analysis.derived.probe import BlackBox
from duckboot.analysis.derived.tiles import TiledMatrix
from duckboot.support.arrays import Floats

_PATHS = 100  # resamples that are searched for a kink; a tie that none of them reaches does the bootstrap little harm
_KINK = 0.05  # standard errors, by which a smooth figure seldom departs from a parabola on the way to a resample
_TIED_SHARE = 0.1  # of all that the inputs can move a figure by: ties that make up less do not matter
_LOPSIDED_SHARE = 0.6  # of the moves past ties that is left when ups and downs cancel, if four in five go one way
_STOPS = 8  # on the way to a corner of the band, at each of which a figure must have gone further
_NUDGE = 1e-4  # of the way to a resample: enough to move a continuous figure, and seldom enough to reach a step
_ROUNDING = 1e-12  # a move under this share of the figure is none


def bounds_at_near_ties(box: BlackBox, draws: TiledMatrix) -> Floats:
    """Return each figure's least and greatest value over the inputs' band, as [2, figure], or NaN if no tie matters.

    They are −∞ and ∞ for a figure that turns back within the band, since its corners then say nothing. `draws` has
    the figures on every draw.

    1. A figure is a suspect if it has a kink or a step between the sample and some resamples. Most queries have none.
    2. Each input is then taken alone to its lowest and its highest replicate. One that moves a suspect in one
       direction, and not at all in the other, has passed a tie. So has one that moves it the same way in both.
    3. Ties matter if such moves are a fair part of all, and either the figure has steps, as a rank does, or they mostly
       go one way, as for a maximum. In a median of groups the luck on the two sides cancels.
    4. For such a figure, all the inputs go together to the ends of the band that lower it, then to those that raise it.
    5. The figure turns back if it does so for single inputs, by a fair part of all moves, or on the way to a corner.
    """
    source, positions = box.source, box.source.probed
    bounds = np.full((2, len(box.estimates)), np.nan)
    has_kink, has_steps = _kinks_and_steps(box, draws)
    suspects = np.flatnonzero(has_kink)
    if not (len(positions) and len(suspects)):
        return bounds
    least, low, high, most = _extremes_and_band(source)
    directions = np.zeros((len(suspects), len(positions)), np.int8)  # in which each input moves each suspect
    one_sided, turning, net, total = np.zeros((4, len(suspects)))
    for batch in source.batches(len(positions), 4):
        at_ends = (box.with_each_alone(positions[batch], ends[batch]) for ends in (least, low, high, most))
        down, down_in_band, up_in_band, up = (moves[suspects] for moves in box.moves(*at_ends))
        directions[:, batch] = np.sign(up - down)
        # A ratio seems to turn where its denominator passes zero, so a turn counts only if the band bears it out.
        turns = (down * up > 0) & (down_in_band * up_in_band >= 0)
        past_ties = np.where((down == 0) | (up == 0) | turns, down + up, 0)
        turning += abs(past_ties * turns).sum(axis=1)
        one_sided += abs(past_ties).sum(axis=1)
        net += past_ties.sum(axis=1)
        total += (abs(down) + abs(up)).sum(axis=1)
    is_tied = (one_sided > _TIED_SHARE * total) & (has_steps[suspects] | (abs(net) > _LOPSIDED_SHARE * one_sided))
    tied, directions = suspects[is_tied], directions[is_tied]
    turns_back = (turning > _TIED_SHARE * total)[is_tied]
    choices = [low[:, None], source.estimates[positions, None], high[:, None]]
    for batch in source.batches(len(tied), _STOPS + 1):
        figures = tied[batch]
        for side, sign in enumerate((-1, 1)):
            start = source.estimates[:, None]
            corners = source.at_estimates(len(figures))
            corners[positions] = np.choose(1 + sign * directions[batch].T, choices)
            stops = (corners - (corners - start) * left for left in np.linspace(1, 0, _STOPS + 1))
            path = np.array([values[figures, range(len(figures))] for values in box.figures(*stops)])
            bounds[side, figures] = path[-1]
            steps = sign * np.diff(path, axis=0)
            turns_back[batch] |= np.maximum(-steps, 0).sum(axis=0) > _TIED_SHARE * abs(steps).sum(axis=0)
    bounds[:, tied[turns_back]] = [[-np.inf], [np.inf]]
    return bounds


def _kinks_and_steps(box: BlackBox, draws: TiledMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each figure is rough on the straight path to some resample, and whether it moves only in steps.

    The third difference of four evenly spaced points is zero for a parabola, and so is small for any smooth figure. A
    figure that moves in steps stays where it is at the start of most paths.
    """
    source, estimates = box.source, box.estimates
    start, paths = source.estimates[:, None], min(_PATHS, source.resamples)
    sharpest, squares, still = np.zeros((3, len(estimates)))
    for tile in (tile for tile in source.draws.tiles if tile.start < paths):
        ends = source.read(tile)[:, : paths - tile.start]
        nudged, first, second = box.figures(*(start + (ends - start) * share for share in (_NUDGE, 1 / 3, 2 / 3)))
        moves = draws.read(slice(None), tile)[:, : paths - tile.start] - estimates[:, None]
        sharpest = np.fmax(sharpest, np.fmax.reduce(abs(moves - 3 * (second - first)), axis=1))
        squares += np.nansum(moves**2, axis=1)
        still += np.count_nonzero(nudged == estimates[:, None], axis=1)
    return sharpest > _KINK * np.sqrt(squares / paths) + _ROUNDING * abs(estimates), still > paths / 2


def _extremes_and_band(source: DrawnInputs) -> Floats:
    """Return each probed input's least replicate, its bounds in a Bonferroni band, and its greatest, as [4, input].

    A group's first input counts its rows. Zero would remove the group, which is no tie, so that count stays above it.
    """
    ends, tail = np.tile(source.estimates, (4, 1)), source.tail / len(source.probed)
    for block in source.draws.blocks:
        for position, draws in zip(source.resampled[block], source.draws.read_rows(block), strict=True):
            values = np.append(draws[: source.resamples], draws[-1])
            is_kept = np.isfinite(values) & ((values > 0) | (position % source.slots > 0) | (values == draws[-1]))
            ends[:, position] = np.quantile(values[is_kept], [0, tail, 1 - tail, 1])
    return ends[:, source.probed]
