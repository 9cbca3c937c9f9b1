"""Runs a function of the inputs on all their draws, and finds out which inputs each of its outputs rests on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from duckboot.analysis.derived.inputs import Inputs
from duckboot.analysis.derived.tiles import Tiled
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats, Integers

Function = Callable[[Floats], Floats]  # from [group, slot, draw] to [output, draw], with NaN for no value


@dataclass
class Reliance:
    """Of each output, on some inputs. A move is how far it goes when one input changes by its standard error."""

    squares: Floats  # the sum of the squared moves
    largest: Floats  # the greatest of them
    inputs: Integers  # and whose that is

    @classmethod
    def none(cls, outputs: int) -> "Reliance":
        return cls(np.zeros(outputs), np.zeros(outputs), np.full(outputs, -1))

    def add(self, squares: Floats, inputs: Integers) -> None:
        """`squares` is [output, input]."""
        if len(inputs):
            self.squares += squares.sum(axis=1)
            greatest = squares.max(axis=1)
            self.inputs = np.where(greatest > self.largest, inputs[squares.argmax(axis=1)], self.inputs)
            self.largest = np.maximum(greatest, self.largest)


@dataclass
class Outputs:
    inputs: Inputs
    draws: Tiled  # [output, draw]
    whole: Reliance
    by_flag: dict[str, Reliance] = field(default_factory=dict)  # on the inputs that have each flag
    shortfall: Floats = field(default_factory=lambda: np.zeros(0))  # the share of the variance that resamples miss
    degrees_of_freedom: Floats = field(default_factory=lambda: np.zeros(0))


def evaluated(inputs: Inputs, function: Function, count: int, advance: Callable[[float], None]) -> Outputs:
    """`count` is the number of outputs."""
    first = inputs.draws.tiles[0]
    draws, everything = Tiled(count, inputs.draws.columns, first.stop), slice(None)
    for tile in draws.tiles:
        values = function(_by_group(inputs, inputs.draws.read(everything, tile)))
        draws.write(everything, tile, values)
        advance(1 / len(draws.tiles))
    outputs = Outputs(inputs, draws, Reliance.none(count))
    _probe(outputs, function, values[:, -1], first.stop, advance)
    return outputs


def _probe(outputs: Outputs, function: Function, centre: Floats, width: int, advance: Callable[[float], None]) -> None:
    """Satterthwaite's degrees of freedom follow from the moves."""
    inputs, count = outputs.inputs, len(centre)
    moving = [(place, each) for place, each in enumerate(inputs.each) if each and each.error and each.is_read]
    missed, noise = np.zeros((2, count))
    for start in range(0, len(moving), width):
        places, batch = zip(*moving[start : start + width], strict=True)
        values = np.repeat(inputs.estimates[:, None], len(batch), axis=1)
        values[places, range(len(batch))] += [each.error for each in batch]
        moves = np.nan_to_num(function(_by_group(inputs, values)) - centre[:, None], nan=0, posinf=0, neginf=0)
        squares = np.where(abs(moves) > 1e-12 * abs(centre[:, None]), moves**2, 0)
        outputs.whole.add(squares, np.array(places))
        for flag in dict.fromkeys(flag for each in batch for flag in each.row.flags):
            flagged = np.array([flag in each.row.flags for each in batch])
            outputs.by_flag.setdefault(flag, Reliance.none(count)).add(squares[:, flagged], np.array(places)[flagged])
        degrees = np.array([_degrees_of_freedom(each.row) for each in batch])
        missed += squares @ (1 / degrees)
        noise += squares**2 @ (1 / degrees)
        advance(0)
    total = outputs.whole.squares
    outputs.shortfall = np.where(total > 0, missed / total, 0)
    outputs.degrees_of_freedom = np.where(noise > 0, total**2 / noise, np.inf)


def _degrees_of_freedom(row: Interval) -> float:
    """A Poisson count's variance follows from the count itself, so none are spent on it."""
    return np.inf if (row.method, row.scheme) == ("jeffreys", "poisson") else max(row.units - 1, 1)


def _by_group(inputs: Inputs, values: Floats) -> Floats:
    return values.reshape(-1, inputs.slots, values.shape[-1])
