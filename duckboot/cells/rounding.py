"""SQL that lists a large group's points in bounded memory, by rounding those that are far from every quantile.

Inside a window a value is kept as it is. Out to where a resample's quantile can stray, it is rounded by a small part of
its distance from the window. Beyond that only its side matters. Points of a cell that are then alike are merged.
"""

from dataclasses import dataclass

from duckboot.cells.plan import Rounding

_BELOW_ZERO = -1e-300
BITS = 5  # a rounded value moves by at most 1 / 64 of its distance from the window


@dataclass(frozen=True)
class RoundedValue:
    """Expressions over a row and its arm's windows. With no windows, whose edges are then NULL, nothing is rounded."""

    rounding: Rounding

    def sql(self, rounded: str | None = None) -> str:
        """The commonest cases come first. Values that are not finite stay, and so does the sign of the least.

        `rounded` is the value of one near a window, where that is worked out apart.
        """
        x, last = self.rounding.value, len(self.rounding.windows)
        # A cap may spare zeros, and a count of the other values tells whether events are few.
        cases = {f"{x} = 0": x} if self.rounding.summed else {}
        cases[f"{x} < _floor1 AND {x} >= 0"] = "_floor1"
        cases[f"{x} > _ceiling{last} AND {x} < 'inf'"] = f"_ceiling{last}"
        for place in range(1, last):
            ceiling, floor = f"_ceiling{place}", f"_floor{place + 1}"
            cases[f"{x} > {ceiling} AND {x} < {floor}"] = (
                f"CASE WHEN {x} - {ceiling} < {floor} - {x} THEN {ceiling} ELSE {floor} END"
            )
        cases[f"NOT isfinite({x})"] = x
        cases[f"{x} < _floor1"] = f"least(_floor1, {_BELOW_ZERO})"
        cases[self.is_exact(x)] = x
        # A power of two divides exactly, and leaves ratings and small counts as they are.
        step = f"2 ** greatest(floor(log2({self.scale()})) - {BITS}, -1074)"
        whens = [f"WHEN {when} THEN {then}" for when, then in cases.items()]
        return "\n        ".join(["CASE", *whens, f"ELSE {rounded or f'round({x} / {step}) * {step}'} END"])

    def scale(self) -> str:
        """The distance of which a value near a window may move a small part. It is above 0."""
        return f"least({self._distance(self.rounding.value)}, nullif(abs({self.rounding.value}), 0))"

    def is_exact(self, value: str) -> str:
        inside = [f"{value} BETWEEN _low{place} AND _high{place}" for place in self._places]
        return f"coalesce({' OR '.join(inside)}, true)"

    @property
    def _places(self) -> range:
        return range(1, len(self.rounding.windows) + 1)

    def _distance(self, value: str) -> str:
        return ", ".join(f"greatest(_low{place} - {value}, {value} - _high{place})" for place in self._places)
