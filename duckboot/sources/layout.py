"""Finds the table in the first rows of a file: its delimiter, and the header under any titles."""

import re
import unicodedata
from collections.abc import Iterable
from importlib.util import find_spec, module_from_spec
from statistics import median_low
from typing import Any

from duckboot.request.errors import DuckbootError
from duckboot.sources.forms import MISSING

NO_DELIMITER = "\x1f"  # for a file of one column, where a comma is a decimal mark
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?\s*|" + "|".join(map(re.escape, MISSING)))
_KINDS = re.compile(
    rf"(?P<year>19\d\d|20\d\d)|(?P<whole>-?\d+)|(?P<number>{_NUMBER.pattern})|(?P<time>\d+[-/:][-\d/:.+ TZ]+)"
    "|(?P<truth>(?i:true|false))"
)

# An instance of the csv module's own, since its limit on a field's size is otherwise the whole process's.
_spec: Any = find_spec("_csv")
csv = module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(2_000_000)  # DuckDB's longest line


def parsed(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def delimiter_of(lines: list[str], decimal: str | None) -> str:
    """The delimiter that gives the most rows the width of their header. A comma loses a tie, having other uses."""
    best, most = NO_DELIMITER, 0
    text = "".join(lines)
    for delimiter in (each for each in "\t;|," if each in text):
        rows = [row for row in parsed(lines, delimiter) if _filled(row)]
        header = header_of(rows)
        if header is None and delimiter != decimal:
            header = 0
        if header is None or not rows or len(rows[header]) < 2:
            continue
        split = [len(row) for row in rows[header:] if len(row) > 1]
        score = len(split) + split.count(len(rows[header]))
        if score > most and (header == 0 or len(split) > max(1, (len(rows) - header) / 2)):
            best, most = delimiter, score
    return best


def header_of(rows: list[list[str]]) -> int | None:
    """The fullest row of words above the data, or else the first full row unless it holds only numbers."""
    widths = [_filled(row) for row in rows]
    if not any(widths):
        return None
    usual = median_low(sorted(filter(None, widths))[sum(map(bool, widths)) // 2 :])
    words = []
    for index, row in enumerate(rows):
        if not any(map(_NUMBER.fullmatch, row)):
            words.append(index)
        elif widths[index] > usual / 2:
            break
    words = [index for index in words if widths[index] > usual / 2]
    if words and words[-1] < len(rows) - 1 and any(map(_NUMBER.fullmatch, rows[words[-1] + 1])):
        # A title has a gap below it, and a comment has a mark.
        return max(words, key=lambda index: (widths[index], widths[index + 1] > 0, rows[index][0][:2] != "# "))
    first = next(index for index, width in enumerate(widths) if width > usual / 2)
    return None if all(_kind(cell) in ("whole", "number") for cell in rows[first] if cell.strip()) else first


def header(rows: list[list[str]], header_row: int | None, name: str) -> tuple[int, list[str]]:
    """How many rows come before the data, and the names of the columns."""
    if not any(map(_filled, rows)):
        raise DuckbootError(f"There is nothing in {name}.")
    if header_row == 0:
        return 0, _names([""] * max(map(len, rows)))
    index = header_of(rows) if header_row is None else header_row - 1
    if index is None or (header_row is None and _is_data(rows[index], rows[index + 1 :])):
        raise DuckbootError(
            f"Found no column names in {name}. Set [[header_row]] to the row that holds them, or to 0 if none does."
        )
    if index >= len(rows) or not _filled(rows[index]):
        raise DuckbootError(f"[[header_row]] is {header_row}, but that row of {name} is empty.")
    return index + 1, _names(rows[index])


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row is like those below it: values of their kinds, or else labels that come again."""
    others = [each for each in below if len(each) == len(row)]
    names, alike = [], []
    for cell, *rest in zip(row, *others, strict=True):
        kinds = [_kind(each) for each in rest if each.strip()]
        if cell.strip() and 2 * kinds.count(None) < len(kinds):
            if not _kind(cell):
                return False
            names.append(cell.strip())
            alike.append(kinds.count(_kind(cell)) / len(kinds))
    if not names:
        others = [each for each in others if each != row]  # files joined end to end repeat their header
        return len(row) > 1 and all(cell in rest for cell, *rest in zip(row, *others, strict=True))
    # Years and dates may name columns of numbers; so may 1, 2, 3, and 10, 20 above fractions.
    periods = all(_kind(name) in ("year", "time") for name in names) and max(alike) <= (0.5 if len(names) > 1 else 0)
    counting = len(names) > 2 and any(names == list(map(str, range(one, one + len(names)))) for one in (0, 1))
    unlike = len(set(names)) == len(names) > 1 and not max(alike)
    return not (periods or counting or unlike)


def _kind(cell: str) -> str | None:
    found = _KINDS.fullmatch(cell.strip())
    return found and found.lastgroup


def _names(row: list[str]) -> list[str]:
    """Blank and repeated names are filled in as DuckDB does: column2, price_1."""
    names: dict[str, str] = {}
    for index, cell in enumerate(row):
        name = base = unicodedata.normalize("NFC", cell.strip().lstrip("\ufeff")) or f"column{index}"
        copies = 0
        while name.lower() in names:
            copies += 1
            name = f"{base}_{copies}"
        names[name.lower()] = name
    return list(names.values())


def _filled(row: list[str]) -> int:
    """Counts a blank first cell too, since a frame's index is saved without a name."""
    count = len(row) - list(map(str.strip, row)).count("")
    return count and count + (not row[0].strip())
