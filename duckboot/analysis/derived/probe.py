"""This finds out which inputs each figure rests on. The function cannot be inspected, so it is probed.

Each input is raised by its standard error, and the figures' moves tell whose variance, flags and degrees of freedom
each figure takes on. This is the delta method, by finite differences.

To raise G inputs one by one takes G draws of them all. So many inputs are first raised in sets, as in group testing,
which takes about 8 √G draws. That is enough if every figure has a leading input, as a share or a growth rate has.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from duckboot.analysis.derived.inputs import DrawnInputs
from duckboot.resampling.seeds import Stream, generator
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats, Integers, spans
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_LEADING_SHARE = 0.2  # of a figure's variance: an input that holds less does not stand for the figure
_DEALINGS = 4  # the sets that each input is in: its row, its column and its two diagonals in a square
_MANY_INPUTS = 500  # with fewer, sets would take nearly as many draws
_KIND_WIDTH = 0.01  # in 1 / degrees of freedom, within which a set's inputs agree; it moves Student's t by about 1%
_ROUNDING = 1e-12  # a move under this share of the figure is none


@record
class BlackBox:
    """A black box is the function from inputs to figures, which can only be run, with its values on the sample."""

    source: DrawnInputs
    function: Callable[[Floats], Floats]  # from [input, draw] to [figure, draw], for at most a tile of draws
    estimates: Floats  # [figure]

    def figures(self, *inputs: Floats) -> list[Floats]:
        """Return the figures for each array of [input, draw]. Small arrays share a call, since each plans a query."""
        widths = [draws.shape[1] for draws in inputs]
        if len(inputs) == 1 or sum(widths) > self.source.draws.width:
            return list(map(self.function, inputs))
        figures = self.function(np.hstack(inputs))
        return [figures[:, span] for span in spans(widths)]

    def moves(self, *inputs: Floats) -> list[Floats]:
        """Return how far each array of `inputs` moves the figures. A move that is not finite, or is rounding, is 0."""
        start = self.estimates[:, None]
        moves = (figures - start for figures in self.figures(*inputs))
        return [np.where(np.isfinite(move) & (abs(move) > _ROUNDING * abs(start)), move, 0) for move in moves]

    def with_each_alone(self, positions: Integers, values: Floats) -> Floats:
        """Return the inputs as [input, draw], with a draw for each of these in which it alone takes its new value."""
        inputs = self.source.at_estimates(len(positions))
        inputs[positions, range(len(positions))] = values
        return inputs


@record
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


@record
class Sensitivity:
    """A sensitivity holds all that probing has shown of the figures. Each array has a value for each figure.

    An input with ν degrees of freedom that moves a figure by m adds m² to the figure's variance V.
    """

    overall: Reliance
    by_flag: dict[str, Reliance]  # on the inputs that have each flag
    missed: Floats  # Σ m² / ν, which is the variance that resamples of a small sample miss
    noise: Floats  # Σ m⁴ / ν
    is_contrast: np.ndarray  # whether some inputs move the figure up and others move it down
    compares_periods: np.ndarray  # whether it is a contrast, and one input's dates all come before another's
    rows_and_units: Floats  # [rows or units, figure]: added up over the groups that move it, if `is_diffuse`

    @cached_property
    def shortfall(self) -> Floats:
        """Return the share of each figure's variance that resamples of a small sample miss."""
        return np.where(self.overall.variance > 0, self.missed / self.overall.variance, 0)

    @cached_property
    def degrees_of_freedom(self) -> Floats:
        """Return V² / Σ(m⁴ / ν) for each figure, by Satterthwaite's (1946) rule."""
        return np.where(self.noise > 0, self.overall.variance**2 / self.noise, np.inf)

    @cached_property
    def is_diffuse(self) -> np.ndarray:
        """Return whether each figure rests on many inputs, of which none leads."""
        return self.overall.largest < _LEADING_SHARE * self.overall.variance


def probe(box: BlackBox) -> Sensitivity:
    """Return how the figures respond to a rise in each input.

    Sets cannot show exactly which inputs move a figure. That is needed to add up the sizes of many groups that move it
    alike, and to see whether it sets one run of dates against another. The inputs are then raised one by one.
    """
    source = box.source
    if len(source.probed) > _MANY_INPUTS and np.isnan(source.spans).all():
        sets = _deal_into_sets(source)
        if 2 * len(sets.members) < len(source.probed):
            sensitivity = _probe_in_sets(box, sets)
            if not sensitivity.is_diffuse.any():
                return sensitivity
    return _probe_one_by_one(box)


def _probe_one_by_one(box: BlackBox) -> Sensitivity:
    """Return the figures' sensitivity, from a draw for each input in which it alone is raised."""
    source, count = box.source, len(box.estimates)
    overall, by_flag = Reliance.on_nothing(count), dict[str, Reliance]()
    missed, noise = np.zeros((2, count))
    rises, falls = np.zeros((2, count), bool)
    latest_start, earliest_end = np.full((2, count), np.nan)
    sizes = np.zeros((source.slots, 2, count))  # by slot, so that a group with several inputs counts once
    for batch in source.batches(len(source.probed)):
        positions = source.probed[batch]
        rows = [aggregate.row for position in positions if (aggregate := source.inputs[position])]
        raised = source.estimates[positions] + source.errors[positions]
        [moves] = box.moves(box.with_each_alone(positions, raised))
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
    is_contrast = rises & falls
    compares_periods = is_contrast & (earliest_end < latest_start)
    return Sensitivity(overall, by_flag, missed, noise, is_contrast, compares_periods, sizes.max(axis=0))


def _degrees_of_freedom(row: Interval) -> float:
    """Return an input's units less one, or infinity for a Poisson count, whose variance follows from the count."""
    return np.inf if (row.method, row.scheme) == ("jeffreys", "poisson") else max(row.units - 1, 1)


# Many inputs at once


@record
class _Sets:
    """These are the sets that the probed inputs are dealt into. Inputs are numbered by their place among `probed`."""

    of_input: Integers  # [dealing, input]: the set that it is in
    members: Integers  # [set, member]: its inputs, repeated as often as fills the row
    rows: list[list[Interval]]  # [set, member]: the row that `ci` gave for each

    @cached_property
    def _in_dealing(self) -> Floats:
        """Return 1 where a set belongs to a dealing and 0 elsewhere, as [set, dealing]."""
        return np.array([np.isin(np.arange(len(self.members)), sets) for sets in self.of_input], float).T

    def total(self, values: Floats, weights: np.ndarray) -> Floats:
        """Return each figure's weighted sum over all the inputs, from their sets' values[figure, set].

        Each dealing gives one. The median leaves out a dealing in which two inputs that matter fell in the same set.
        """
        return np.median(values @ (self._in_dealing * weights[:, None]), axis=1)

    def reliance(self, squares: Floats, chosen: np.ndarray, positions: Integers) -> tuple[Floats, Floats, Integers]:
        """Return the fields of the `Reliance` on the `chosen` sets' inputs, given squared moves as [figure, set].

        The leader is sought in the sets that move the figure most. An input that moves it does so in all its sets,
        though another input may cancel that in one of them. So an input is judged by its second weakest set.
        """
        figures = np.arange(len(squares))
        strongest = np.flatnonzero(chosen)[np.argsort(squares[:, chosen])[:, -_DEALINGS:]]
        candidates = self.members[strongest].reshape(len(squares), -1)
        first, second, third, fourth = squares[figures[:, None], self.of_input[:, candidates]]
        # Sorting so many rows of four would take ten times as long.
        larger_of_weak = np.maximum(np.minimum(first, second), np.minimum(third, fourth))
        second_weakest = np.minimum(larger_of_weak, np.minimum(np.maximum(first, second), np.maximum(third, fourth)))
        best, variance = second_weakest.argmax(axis=1), self.total(squares, chosen)
        leader = np.where(variance > 0, positions[candidates[figures, best]], -1)
        return variance, second_weakest[figures, best], leader


def _deal_into_sets(source: DrawnInputs) -> _Sets:
    """Return sets of inputs that have the same flags and about the same degrees of freedom.

    The inputs of each kind are laid out at random in a square with an odd side. Each row, column and wrapped diagonal
    is a set, so no two inputs share more than one.
    """
    rows = [aggregate.row for position in source.probed if (aggregate := source.inputs[position])]
    kinds = defaultdict(list)
    for number in generator(Stream.PROBES).permutation(len(rows)).tolist():
        kinds[frozenset(rows[number].flags), round(1 / _degrees_of_freedom(rows[number]) / _KIND_WIDTH)].append(number)
    of_input, members = np.empty((_DEALINGS, len(rows)), int), list[Integers]()
    for alike in map(np.array, kinds.values()):
        side = math.ceil(math.sqrt(len(alike))) // 2 * 2 + 1
        row, column = np.divmod(np.arange(len(alike)), side)
        for dealing, lines in enumerate([row, column, (row + column) % side, (row - column) % side]):
            for line in np.unique(lines):
                of_input[dealing, alike[lines == line]] = len(members)
                members.append(alike[lines == line])
    longest = max(map(len, members))
    padded = np.array([np.resize(numbers, longest) for numbers in members])
    return _Sets(of_input, padded, [[rows[number] for number in numbers] for numbers in members])


def _probe_in_sets(box: BlackBox, sets: _Sets) -> Sensitivity:
    """Return the figures' sensitivity, from a draw for each half of each set, in which all its inputs are raised.

    The halves are dealt at random. The square of the difference between their moves is then, on average, the sum of the
    inputs' squared moves, whatever their signs. Lowering an input would do as well, but could take a count below zero.
    """
    source, count, positions = box.source, len(box.estimates), box.source.probed
    halves = 2 * sets.of_input + generator(Stream.PROBES, 1).integers(2, size=sets.of_input.shape)
    moves = source.draws.with_shape(count, 2 * len(sets.members))
    for tile in moves.tiles:
        inputs = source.at_estimates(tile.stop - tile.start)
        dealings, raised = np.nonzero((tile.start <= halves) & (halves < tile.stop))
        inputs[positions[raised], halves[dealings, raised] - tile.start] += source.errors[positions[raised]]
        moves.write(slice(None), tile, *box.moves(inputs))

    flags = dict.fromkeys(flag for rows in sets.rows for flag in rows[0].flags)
    overall, by_flag = Reliance.on_nothing(count), {flag: Reliance.on_nothing(count) for flag in flags}
    reliances = [(overall, np.ones(len(sets.rows), bool))]
    reliances += [(by_flag[flag], np.array([flag in rows[0].flags for rows in sets.rows])) for flag in flags]
    weights = np.array([np.mean([1 / _degrees_of_freedom(row) for row in rows]) for rows in sets.rows])
    (missed, noise), is_contrast = np.zeros((2, count)), np.zeros(count, bool)
    for block in moves.blocks:
        own = moves.read_rows(block)
        squares = (own[:, ::2] - own[:, 1::2]) ** 2
        for reliance, chosen in reliances:
            found = sets.reliance(squares, chosen, positions)
            reliance.variance[block], reliance.largest[block], reliance.leader[block] = found
        missed[block], noise[block] = sets.total(squares, weights), sets.total(squares**2, weights)
        is_contrast[block] = (own > 0).any(axis=1) & (own < 0).any(axis=1)
    return Sensitivity(overall, by_flag, missed, noise, is_contrast, np.zeros(count, bool), np.zeros((2, count)))
