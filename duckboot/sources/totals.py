"""Leaves out the rows of a hand-made table that are not data: blank ones, and those that add up the others."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import duckdb

from duckboot.errors import counted
from duckboot.quoting import identifier, literal

LABEL = re.compile(
    r"\W*((.* |sub-?)?totals?( .*)?|sum|all|overall|summe|(ins)?gesamt\w*|totale|totaal|totalt|somme|suma|soma|razem"
    r"|итого|всего|合計|合计|總計|总计|합계)\W*",
    re.IGNORECASE,
)
_SUBTOTAL = "(?i)(.* |sub-?)?totals?:?"
_ADDENDS = 10  # fewer values add up to their neighbour by chance, as 1 and 2 do to 3

Marks = dict[str, str]  # the decimal mark of each column of numbers


@dataclass(frozen=True)
class End:
    """The first or the last row of a file."""

    path: str
    reader: str  # SQL for that file alone
    names: tuple[str, ...]
    cells: list[str]
    neighbours: list[list[str]]

    def beside(self, place: int) -> Iterator[str]:
        return (row[place].strip() for row in self.neighbours)

    @property
    def labelled(self) -> bool:
        """A label that other rows share, such as All, is that of a group."""
        return any(LABEL.fullmatch(cell) and cell not in self.beside(place) for place, cell in enumerate(self.cells))

    @property
    def nameless(self) -> bool:
        return any(not cell and all(self.beside(place)) for place, cell in enumerate(self.cells))


def without_subtotals(rows: str, names: list[str], marks: Marks, cursor: duckdb.DuckDBPyConnection) -> tuple[str, int]:
    """The rows but for blank ones, and for those that are labelled Total and together add up the others.

    Also returns how many totals it left out.
    """
    first = "coalesce(" + ", ".join(f"nullif(trim({identifier(name)}), '')" for name in names) + ")"
    total = f"regexp_full_match({first}, '{_SUBTOTAL}')"
    counts = f"count(*) - count({first}), count(CASE WHEN {total} THEN 1 END)"
    [(blanks, totals)] = cursor.execute(f"SELECT {counts} FROM {rows}").fetchall()
    if totals:
        numbers = [_number_sql(name, mark) for name, mark in marks.items()]
        shares = [f"sum({each}) FILTER ({total}) / sum({each}) FILTER (NOT {total})" for each in numbers]
        [(found,)] = cursor.execute(f"SELECT [{', '.join(shares)}] FROM {rows}").fetchall()
        # Subtotals and a grand total count everything twice.
        if any(share and min(abs(share - 1), abs(share - 2) if totals > 2 else 1) < 2e-3 for share in found):
            return f"(FROM {rows} WHERE NOT {total})", totals
    return f"(FROM {rows} WHERE {first} IS NOT NULL)" if blanks else rows, 0


def without_ends(
    rows: str, ends: Iterable[End], marks: Marks, path: str, cursor: duckdb.DuckDBPyConnection
) -> tuple[str, int, list[str]]:
    """The rows but for the ends that are totals, their number, and notes. `path` is SQL for a row's file."""
    totals, notes = [], []
    for end in ends:
        cells = zip(end.names, end.cells, strict=True)
        values = {name: _number(cell, marks[name]) for name, cell in cells if name in marks}
        values = {name: value for name, value in values.items() if abs(value) > 0}
        if not values or not (end.labelled or end.nameless or _stands_out(end, values, marks)):
            continue
        if _is_total(end, values, marks, cursor):
            totals.append(end)
        elif end.labelled:
            label = next(filter(LABEL.fullmatch, end.cells))
            notes.append(f"The row labelled {label!r} was read as data, since it is not the sum of the others.")
    conditions = []
    for names in dict.fromkeys(end.names for end in totals):
        keys = (literal("\x1f".join([end.path, *end.cells])) for end in totals if end.names == names)
        conditions.append(f"{_key_sql(path, names)} NOT IN ({', '.join(keys)})")
    return f"(FROM {rows} WHERE {' AND '.join(conditions)})" if totals else rows, len(totals), notes[:1]


def note(count: int) -> str:
    return f"Left out {counted(count, 'row')} of totals."


def _stands_out(end: End, values: dict[str, float], marks: Marks) -> bool:
    """A test on the nearest rows that spares most files a pass."""
    for name, value in values.items():
        total = 0.0
        for cell in end.beside(end.names.index(name)):
            other = _number(cell, marks[name])
            if abs(other) >= abs(value):
                break
            total += 0 if math.isnan(other) else other
        else:
            if abs(value) > 0.9 * abs(total):
                return True
    return False


def _is_total(end: End, values: dict[str, float], marks: Marks, cursor: duckdb.DuckDBPyConnection) -> bool:
    own = f"{_key_sql(literal(''), end.names)} = {literal(chr(31).join(['', *end.cells]))}"
    numbers = [
        f"CASE WHEN NOT ({own}) THEN {_number_sql(name, marks[name])} END AS {identifier(name)}" for name in values
    ]
    summary = "[sum({0}), avg({0}), min({0}), max({0}), count(nullif({0}, 0))]"
    summaries = ", ".join(summary.format(identifier(name)) for name in values)
    [(copies, *found)] = cursor.execute(
        f"SELECT count_if(duckboot_own), {summaries} "
        f"FROM (SELECT {own} AS duckboot_own, {', '.join(numbers)} FROM {end.reader})"
    ).fetchall()
    sums, averages = [], []
    for (name, value), (total, mean, least, most, addends) in zip(values.items(), found, strict=True):
        if copies != 1 or not addends:
            continue
        place, largest = end.names.index(name), max(-least, most)
        step = _step(end.cells[place], marks[name])
        steps = (_step(cell, marks[name]) for cell in end.beside(place) if cell)
        # Each addend's rounding error is within half a step, so their sum's grows as the root of their number.
        rounding = min(max(step, min(steps, default=0)) * math.sqrt(addends), 0.02 * abs(total))
        exact = math.isclose(value, total)
        adds_up = exact or abs(value - total) <= rounding
        if end.labelled:
            sums.append(adds_up or abs(value) > 1.5 * largest)
            averages.append(addends > 1 and abs(value - mean) <= step / 2)
        else:
            # Gains and losses can add up to one of their own by chance, and 1, 2, 4, 8 nearly add up to 16.
            no_chance = end.nameless or abs(value) > 2 * largest or (exact and least * most >= 0)
            sums.append(adds_up and addends >= _ADDENDS and no_chance)
    return any(sums) or (bool(averages) and all(averages))


def _key_sql(path: str, names: tuple[str, ...]) -> str:
    cells = (f"coalesce(trim({identifier(name)}), '')" for name in names)
    return f"concat_ws(chr(31), {path}, {', '.join(cells)})"


def _number(cell: str, mark: str) -> float:
    try:
        return float(re.sub(f"[^-+0-9eE{mark}]", "", cell).replace(mark, "."))
    except ValueError:
        return math.nan


def _number_sql(name: str, mark: str) -> str:
    digits = f"regexp_replace({identifier(name)}, '[^-+0-9eE{mark}]', '', 'g')"
    return f"TRY_CAST(replace({digits}, '{mark}', '.') AS DOUBLE)"


def _step(cell: str, mark: str) -> float:
    """The value of a number's last digit that may have been rounded to."""
    return 10.0 ** -len(cell.partition(mark)[2].rstrip("0"))
