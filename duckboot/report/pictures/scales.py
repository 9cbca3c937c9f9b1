"""An axis: its range, its ticks and their text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

MOST_TICKS = 6
ROOM = 35  # characters along a horizontal axis, where it is narrowest
_MULTIPLES = (("T", 12), ("B", 9), ("M", 6), ("k", 3))


@dataclass(frozen=True)
class Tick:
    value: float
    text: str


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Sequence[Tick]
    caption: str = ""

    def share(self, value: float) -> float:
        """How far along a value lies. One beyond an end lies on it."""
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)


def numbers(
    least: float,
    most: float,
    caption: str = "",
    *,
    percent: bool = False,
    signed: bool = False,
    padding: float = 0.08,
    upright: bool = False,
    finest: float = 0,
) -> Scale:
    """Ticks have all their digits, with no offset to overlook. They lie at least `finest` apart."""
    if most - least <= 1e-11 * abs(most):
        least, most = least - (0.05 * abs(least) or 1), most + (0.05 * abs(most) or 1)
    room = padding * (most - least)
    low, high, factor = least - room, most + room, 100 if percent else 1
    ticks: list[Tick] = []
    exponent = math.floor(math.log10(max((high - low) / MOST_TICKS, finest) * factor))
    for power, digit in ((power, digit) for power in range(exponent, exponent + 3) for digit in (1, 2, 5)):
        step = digit * 10.0**power
        counts = range(math.ceil(low * factor / step - 1e-9), math.floor(high * factor / step + 1e-9) + 1)
        if len(counts) > MOST_TICKS or step < finest * factor:
            continue
        if len(counts) < 2 and ticks:
            break
        texts = _texts([count * step for count in counts], power, "+" * signed, "%" * percent)
        ticks = [Tick(count * step / factor, text) for count, text in zip(counts, texts, strict=True)]
        if upright or not ticks or (max(map(len, texts)) + 2) * (high - low) * factor / step <= ROOM:
            break
    return Scale(low, high, ticks, caption)


def _texts(values: list[float], power: int, sign: str, unit: str) -> list[str]:
    """The values are multiples of ten to the `power`."""
    size = math.floor(math.log10(max(map(abs, values), default=0) or 1))
    if size >= 15 or size < -6:
        return [f"{value:{sign}.{max(size - power, 0)}e}{unit}" if value else "0" for value in values]
    fitting = ((name, zeros) for name, zeros in _MULTIPLES if size >= max(zeros, 4) and power >= zeros - 1)
    suffix, zeros = next(fitting, ("", 0))
    spelling = f"{sign},.{max(zeros - power, 0)}f"
    return [f"{value / 10**zeros:{spelling}}{suffix}{unit}" if value else "0" for value in values]
