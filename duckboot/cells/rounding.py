"""SQL that lists a large group's points in bounded memory, by rounding those that are far from every quantile."""

from dataclasses import dataclass

from duckboot.cells.plan import Rounding

_BELOW_ZERO = -1e-300  # a negative value stays negative, since some metrics refuse those
BITS = 5  # a rounded value moves by at most 1 / 64 of its distance from the bracket


@dataclass(frozen=True)
class RoundedValue:
    """Writes the SQL that rounds a row's value, given the edges of its arm's brackets.

    Inside a bracket a value is kept as it is. Out to where a resample's quantile can stray, it is rounded by a small
    part of its distance from the bracket. Beyond that only its side matters. A cell's points that are then alike can be
    merged. An arm without brackets has NULL edges, and nothing in it is rounded.
    """

    rounding: Rounding

    def sql(self, rounded: str | None = None) -> str:
        """Return SQL that keeps a value near a quantile exact, and rounds the others more the further off they lie.

        A value beyond every resample's reach moves onto the nearest floor or ceiling. Values that are not finite stay,
        and negative ones keep their sign. The commonest cases are tested first. `rounded` is other SQL for rounding a
        value that lies near a bracket, for a dialect that needs its own.
        """
        x, count = self.rounding.value, len(self.rounding.windows)
        # A cap may spare zeros, and a count of the other values tells whether events are few.
        cases = {f"{x} = 0": x} if self.rounding.summed else {}
        cases[f"{x} < _floor1 AND {x} >= 0"] = "_floor1"
        cases[f"{x} > _ceiling{count} AND {x} < 'inf'"] = f"_ceiling{count}"
        for place in range(1, count):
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
        """Return SQL for the distance, above 0, by a small part of which a value near a bracket may move."""
        return f"least({self._distance(self.rounding.value)}, nullif(abs({self.rounding.value}), 0))"

    def is_exact(self, value: str) -> str:
        """Return SQL for whether the value lies inside a bracket, and so is not rounded."""
        inside = [f"{value} BETWEEN _low{place} AND _high{place}" for place in self._places]
        return f"coalesce({' OR '.join(inside)}, true)"

    @property
    def _places(self) -> range:
        return range(1, len(self.rounding.windows) + 1)

    def _distance(self, value: str) -> str:
        return ", ".join(f"greatest(_low{place} - {value}, {value} - _high{place})" for place in self._places)
