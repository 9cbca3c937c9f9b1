"""Leaves out the rows of a hand-made table that are not data: blank ones, and those that add up the others."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import duckdb

from duckboot.request.errors import counted
from duckboot.request.remarks import LEFT_OUT
from duckboot.support.quoting import identifier, literal

LABEL = re.compile(
    r"(?i)\W*((grand |overall |sub-?)?totals?( \(.*)?|sum|all|overall|summe|(ins)?gesamt(summe|ergebnis)?|totale|totaal"
    r"|totalt|somme|suma|soma|razem|итого|всего|合計|合计|總計|总计|합계)\W*"
)
PHRASE = re.compile(rf"{LABEL.pattern}|\W*((.* )?totals?( .*)?|gesamt\w*)\W*")  # may be a name, as Total Recall is
_SUMMARY = re.compile(rf"{LABEL.pattern}|(average|avg|mean|median|min(imum)?|max(imum)?|count)\W*")
_ADDENDS = 10  # fewer values add up to their neighbour by chance, as 1 and 2 do to 3

Marks = dict[str, str]  # the decimal mark of each column of numbers


@dataclass(frozen=True)
class End:
    """The top or the bottom of a file."""

    path: str
    reader: str  # SQL for that file alone
    names: tuple[str, ...]
    rows: list[list[str]]  # from the end inwards

    def label(self, row: list[str], pattern: re.Pattern[str] = _SUMMARY) -> str:
        """A label that other rows share, such as All, is that of a group."""
        found = ((place, cell) for place, cell in enumerate(row) if pattern.fullmatch(cell))
        return next((cell for place, cell in found if sum(each[place] == cell for each in self.rows) == 1), "")


def without_subtotals(rows: str, names: list[str], marks: Marks, cursor: duckdb.DuckDBPyConnection) -> tuple[str, int]:
    """The rows but for blank ones, and for those labelled Total that together add up the others; and their number."""
    first = "coalesce(" + ", ".join(f"nullif(trim({identifier(name)}), '')" for name in names) + ")"
    total = f"regexp_full_match({first}, '(?i)(.* |sub-?)?totals?:?')"
    [(blanks, totals)] = cursor.execute(f"SELECT count(*) - count({first}), count_if({total}) FROM {rows}").fetchall()
    if totals:
        numbers = [_number_sql(name, mark) for name, mark in marks.items()]
        shares = [f"sum({each}) FILTER ({total}) / sum({each}) FILTER (NOT {total})" for each in numbers]
        [(found,)] = cursor.execute(f"SELECT [{', '.join(shares)}] FROM {rows}").fetchall()
        # Subtotals and a grand total count everything twice.
        if any(share and min(abs(share - 1), abs(share - 2) if totals > 1 else 1) < 2e-3 for share in found):
            return f"(FROM {rows} WHERE NOT {total})", totals
    return f"(FROM {rows} WHERE {first} IS NOT NULL)" if blanks else rows, 0


def without_ends(
    rows: str, ends: Iterable[End], marks: Marks, path: str, cursor: duckdb.DuckDBPyConnection
) -> tuple[str, list[str]]:
    """The rows but for the totals at their ends, and notes. `path` is SQL for a row's file."""
    totals: dict[tuple[str, ...], set[str]] = {}
    notes: list[str] = []
    for end in ends if marks else ():
        found = _labelled(end, cursor) or (end.rows[:1] if _adds_up(end, marks, cursor) else [])
        for row in found:
            totals.setdefault(end.names, set()).add(_key([end.path, *row]))
        if not found and (label := end.label(end.rows[0], PHRASE)):
            notes = [f"The row labelled {label!r} was read as data, since it is not the sum of the others."]
    if not totals:
        return rows, notes
    kept = (f"{_key_sql(path, names)} NOT IN ({', '.join(sorted(keys))})" for names, keys in totals.items())
    return f"(FROM {rows} WHERE {' AND '.join(kept)})", [*notes, note(sum(map(len, totals.values())))]


def note(count: int) -> str:
    return f"{LEFT_OUT} {counted(count, 'row')} of totals."


def _labelled(end: End, cursor: duckdb.DuckDBPyConnection) -> list[list[str]]:
    """A row whose total's label no other row has, with any rows such as Average beside it."""
    summaries = list(takewhile(end.label, end.rows[:-1]))
    for row in summaries:
        if label := end.label(row, LABEL):
            same = f"trim({identifier(end.names[row.index(label)])}) = {literal(label)}"
            if cursor.execute(f"SELECT count(*) FROM {end.reader} WHERE {same}").fetchall() == [(1,)]:
                return summaries
    return []


def _adds_up(end: End, marks: Marks, cursor: duckdb.DuckDBPyConnection) -> bool:
    """Whether the outermost row is the sum of the others, where chance cannot explain that."""
    columns = dict(zip(end.names, zip(*end.rows, strict=True), strict=True))
    hinted = end.label(end.rows[0], PHRASE)
    nameless = any(not cell and all(rest) for cell, *rest in columns.values())
    values = {name: value for name in columns if name in marks and (value := _number(columns[name][0], marks[name]))}
    if not values or not (hinted or nameless or any(_stands_out(columns[name], marks[name]) for name in values)):
        return False
    own = f"{_key_sql(literal(end.path), end.names)} = {_key([end.path, *end.rows[0]])}"
    numbers = ", ".join(f"{_number_sql(name, marks[name])} AS {identifier(name)}" for name in values)
    summary = "[sum(COLUMNS(*)), min(COLUMNS(*)), max(COLUMNS(*)), count(nullif(COLUMNS(*), 0))]"
    [found] = cursor.execute(f"SELECT {summary} FROM (SELECT {numbers} FROM {end.reader} WHERE NOT {own})").fetchall()
    for (name, value), (total, least, most, addends) in zip(values.items(), found, strict=True):
        if addends < (1 if hinted else _ADDENDS):
            continue
        step, *steps = (10.0 ** -len(cell.partition(marks[name])[2].rstrip("0")) for cell in columns[name])
        # Each addend's rounding error is within half a step, so their sum's grows as the root of their number.
        near = abs(value - total) <= min(max(step, min(steps)) * math.sqrt(addends), 0.02 * abs(total))
        exact, times = math.isclose(value, total), abs(value) / max(-least, most)
        # Gains and losses can add up to one of their own by chance, and 1, 2, 4, 8 nearly add up to 16.
        no_chance = hinted or nameless or times > 2 or (exact and least * most >= 0)
        if ((exact or near) and no_chance) or (hinted and times > 1.5):
            return cursor.execute(f"SELECT count(*) FROM {end.reader} WHERE {own}").fetchall() == [(1,)]
    return False


def _stands_out(cells: tuple[str, ...], mark: str) -> bool:
    """Whether the first number could be a sum that includes the rest. This spares most files a pass."""
    size = abs(_number(cells[0], mark))
    others = list(takewhile(lambda other: abs(other) < size, (_number(cell, mark) for cell in cells[1:])))
    return len(others) == len(cells) - 1 and size > 0.9 * abs(sum(others))


def _key(cells: list[str]) -> str:
    return literal("\x1f".join(cells))


def _key_sql(path: str, names: tuple[str, ...]) -> str:
    cells = (f"coalesce(trim({identifier(name)}), '')" for name in names)
    return f"concat_ws(chr(31), {path}, {', '.join(cells)})"


def _number(cell: str, mark: str) -> float:
    try:
        return float(re.sub(f"[^-+0-9eE{mark}]", "", cell).replace(mark, "."))
    except ValueError:
        return 0


def _number_sql(name: str, mark: str) -> str:
    digits = f"regexp_replace({identifier(name)}, '[^-+0-9eE{mark}]', '', 'g')"
    return f"TRY_CAST(replace({digits}, '{mark}', '.') AS DOUBLE)"
