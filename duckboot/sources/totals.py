"""Leaves out the rows of a hand-made table that are not data: blank ones, and those that add up the others.

A label alone never removes a row, since Total is also a company and SoMa a district. The row's figures decide.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import duckdb

from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.support.sql_text import identifier, literal

# Labels that nearly always mean a total.
TOTAL_LABEL = re.compile(
    r"(?i)\W*((grand |overall |sub-?)?totals?( \(.*)?|sum|all|overall|summe|(ins)?gesamt(summe|ergebnis)?|totale|totaal"
    r"|totalt|razem|итого|всего|合計|合计|總計|总计|합계)\W*"
)
# Those, and labels that are as likely to be names, such as Total Recall, the Somme and SoMa.
POSSIBLE_TOTAL_LABEL = re.compile(rf"{TOTAL_LABEL.pattern}|\W*((.* )?totals?( .*)?|gesamt\w*|somme|suma|soma)\W*")
_SUMMARY_LABEL = re.compile(rf"{POSSIBLE_TOTAL_LABEL.pattern}|(average|avg|mean|median|min(imum)?|max(imum)?|count)\W*")

# How many values a figure must add up to show a total. Fewer add up to their neighbour by chance, as 1 and 2 do to 3.
_ADDENDS_UNDER_TOTAL_LABEL, _ADDENDS_UNDER_POSSIBLE_LABEL, _ADDENDS_WITHOUT_LABEL = 2, 3, 10
_ROUNDING_LIMIT = 0.02  # the largest share of a sum or a mean that is put down to rounding
_SUBTOTAL_TOLERANCE = 0.002  # how far the ratio of the subtotals to the data may be from a whole number
_SUSPICIOUS_SIZE = 1.5  # times the largest other value, past which a labelled row may be a total of more rows
_TELLING_SIZE = 2  # times the largest other value, past which a figure does not equal their sum by chance
_NEARLY_ALL = 0.9  # a total is at least this share of the sum of some of its addends, even when they are rounded

DecimalMarks = dict[str, str]  # the decimal mark of each column of numbers


@dataclass(frozen=True)
class FileEnd:
    """The first or the last rows of a file, which is where a total would stand."""

    path: str
    name: str  # what messages call the file
    reader: str  # SQL for that file alone
    columns: tuple[str, ...]
    rows: list[list[str]]  # from the end inwards

    def unique_label(self, row: list[str], pattern: re.Pattern[str]) -> str:
        """Return the row's first cell that matches the pattern and that no other row at this end repeats, or ''.

        A label that several rows share, such as All, names a group and not a total.
        """
        for place, cell in enumerate(row):
            if pattern.fullmatch(cell) and [other[place] for other in self.rows].count(cell) == 1:
                return cell
        return ""

    def condition_for(self, rows: list[list[str]]) -> str:
        """Return a SQL condition that holds for the rows of this file whose cells equal one of the given rows."""
        keys = ", ".join(_row_key(self.path, row) for row in rows)
        return f"{_row_key_sql(literal(self.path), self.columns)} IN ({keys})"

    def count(self, condition: str, cursor: duckdb.DuckDBPyConnection) -> int:
        """Return how many rows of the whole file meet a SQL condition."""
        return cursor.execute(f"SELECT count(*) FROM {self.reader} WHERE {condition}").fetchall()[0][0]


@dataclass(frozen=True)
class SuspectFigure:
    """One number of a row that may be a total, with a summary of the other values in its column."""

    value: float
    step: float  # the place value of the last digit that the column is written with
    total: float
    smallest: float
    largest: float
    addends: int  # how many of the other values are not zero
    count: int

    @property
    def relative_size(self) -> float:
        """Return how many times larger the figure is than the largest of the other values, ignoring signs."""
        return abs(self.value) / max(-self.smallest, self.largest)

    @property
    def is_sum(self) -> bool:
        """Return whether the figure is the sum of the other values, allowing for the rounding of each."""
        # Each addend's rounding error is within half a step, so their sum's grows as the root of their number.
        tolerance = min(self.step * math.sqrt(self.addends), _ROUNDING_LIMIT * abs(self.total))
        return math.isclose(self.value, self.total, abs_tol=tolerance)

    @property
    def is_mean(self) -> bool:
        """Return whether the figure is the rounded mean of the other values, which must not all be equal."""
        mean = self.total / self.count
        tolerance = min(self.step / 2, _ROUNDING_LIMIT * abs(mean))
        return self.smallest < self.largest and math.isclose(self.value, mean, abs_tol=tolerance)


def without_blank_rows(rows: str, columns: list[str], cursor: duckdb.DuckDBPyConnection) -> str:
    """Return SQL for the rows that have a value in some column. It has no filter if the table needs none."""
    first_cell = _first_cell_sql(columns)
    if cursor.execute(f"SELECT 1 FROM {rows} WHERE {first_cell} IS NULL LIMIT 1").fetchall():
        return f"(FROM {rows} WHERE {first_cell} IS NOT NULL)"
    return rows


def without_subtotals(
    rows: str, columns: list[str], marks: DecimalMarks, cursor: duckdb.DuckDBPyConnection
) -> tuple[str, int]:
    """Return SQL for the rows without those labelled like "North Total", and how many that leaves out.

    They are left out only if, in some column of numbers, they together add up to the other rows.
    """
    is_labelled = f"regexp_full_match({_first_cell_sql(columns)}, '(?i)(.* |sub-?)?totals?:?')"
    [(labelled,)] = cursor.execute(f"SELECT count_if({is_labelled}) FROM {rows}").fetchall()
    if not labelled:
        return rows, 0
    numbers = [_number_sql(name, mark) for name, mark in marks.items()]
    ratios_sql = [f"sum({each}) FILTER ({is_labelled}) / sum({each}) FILTER (NOT {is_labelled})" for each in numbers]
    [(ratios,)] = cursor.execute(f"SELECT [{', '.join(ratios_sql)}] FROM {rows}").fetchall()
    expected = (1, 2) if labelled > 1 else (1,)  # subtotals and a grand total count everything twice
    if any(ratio and abs(ratio - whole) < _SUBTOTAL_TOLERANCE for ratio in ratios for whole in expected):
        return f"(FROM {rows} WHERE NOT {is_labelled})", labelled
    return rows, 0


def without_end_totals(
    rows: str,
    path_sql: str,
    ends: Iterable[FileEnd],
    marks: DecimalMarks,
    trust_labels: bool,
    cursor: duckdb.DuckDBPyConnection,
) -> tuple[str, list[Note]]:
    """Return SQL for the rows without the totals at the top and bottom of each file, and notes that say what was done.

    `path_sql` gives each row's file. With `trust_labels`, a row with a total's label goes whatever its figures.
    """
    keys_by_header: dict[tuple[str, ...], set[str]] = {}
    notes: list[Note] = []
    for end in ends:
        found, doubt = _labelled_totals(end, marks, trust_labels, cursor)
        if not found and _is_unlabelled_total(end, marks, cursor):
            found = end.rows[:1]
        for row in found:
            keys_by_header.setdefault(end.columns, set()).add(_row_key(end.path, row))
        if doubt and not found:
            label, is_likely_total = doubt
            if is_likely_total:
                raise DuckbootError(
                    f"The row labelled {label!r} in {end.name} looks like a total, but is not the sum of the others. "
                    "Set [[totals]] to 'drop' or 'keep', in Python or on the command line."
                )
            notes = [Note("total_read_as_data", label=label)]
    if not keys_by_header:
        return rows, notes
    conditions = [
        f"{_row_key_sql(path_sql, columns)} NOT IN ({', '.join(sorted(keys))})"
        for columns, keys in keys_by_header.items()
    ]
    count = sum(map(len, keys_by_header.values()))
    return f"(FROM {rows} WHERE {' AND '.join(conditions)})", [*notes, Note("totals_left_out", rows=count)]


def adds_up(row: list[str], others: Iterable[list[str]]) -> bool:
    """Return whether some cell of a row of text is the sum of the other rows' cells, with either decimal mark."""
    sums = {(place, mark): 0.0 for place, cell in enumerate(row) for mark in ".," if _number(cell, mark)}
    for other in others:
        for place, mark in sums:
            if place < len(other):
                sums[place, mark] += _number(other[place], mark)
    return any(
        math.isclose(_number(row[place], mark), total, rel_tol=_SUBTOTAL_TOLERANCE)
        for (place, mark), total in sums.items()
    )


def _labelled_totals(
    end: FileEnd, marks: DecimalMarks, trust_labels: bool, cursor: duckdb.DuckDBPyConnection
) -> tuple[list[list[str]], tuple[str, bool] | None]:
    """Return the labelled total at one end of a file, with any rows such as Average beside it, and any doubt.

    A doubt is the label of a row whose figures show no total, and whether that row is likely to be one even so.
    """
    summaries = list(takewhile(lambda row: end.unique_label(row, _SUMMARY_LABEL), end.rows[:-1]))
    doubt = None
    for place, row in enumerate(summaries):
        label = end.unique_label(row, TOTAL_LABEL) or end.unique_label(row, POSSIBLE_TOTAL_LABEL)
        if not label:
            continue
        label_column = identifier(end.columns[row.index(label)])
        if end.count(f"trim({label_column}) = {literal(label)}", cursor) != 1:
            continue
        is_clear_label = bool(TOTAL_LABEL.fullmatch(label))
        holds_no_data = "".join(row) == label
        if trust_labels or (is_clear_label and holds_no_data):
            return summaries, None
        # An Average between the total and the data may be a category, so it is tried as an addend too.
        for count in range(len(summaries), place, -1):
            figures = _figures(end, row, summaries[:count], marks, cursor)
            if _shows_total(figures, is_clear_label):
                return summaries[:count], None
        doubt = label, is_clear_label or any(figure.relative_size > _SUSPICIOUS_SIZE for figure in figures)
    return [], doubt


def _shows_total(figures: list[SuspectFigure], is_clear_label: bool) -> bool:
    """Return whether the figures of a labelled row summarise the other rows. A vaguer label needs more evidence."""
    if figures and all(figure.is_sum for figure in figures):
        return True
    # A row of totals may also hold rates, so one column is enough if it cannot add up by chance.
    if is_clear_label:
        return any(each.addends >= _ADDENDS_UNDER_TOTAL_LABEL and (each.is_sum or each.is_mean) for each in figures)
    return any(each.addends >= _ADDENDS_UNDER_POSSIBLE_LABEL and each.is_sum for each in figures)


def _is_unlabelled_total(end: FileEnd, marks: DecimalMarks, cursor: duckdb.DuckDBPyConnection) -> bool:
    """Return whether a file's outermost row is the sum of the others, where chance cannot explain that."""
    row = end.rows[0]
    columns = dict(zip(end.columns, zip(*end.rows, strict=True), strict=True))
    lacks_a_label = any(not first and all(rest) for first, *rest in columns.values())
    if not (lacks_a_label or any(_could_be_sum(columns[name], marks[name]) for name in columns if name in marks)):
        return False
    for figure in _figures(end, row, [row], marks, cursor):
        # Gains and losses can add up to one of their own by chance, and 1, 2, 4, 8 nearly add up to 16.
        is_exact_and_of_one_sign = math.isclose(figure.value, figure.total) and figure.smallest * figure.largest >= 0
        is_beyond_chance = lacks_a_label or figure.relative_size > _TELLING_SIZE or is_exact_and_of_one_sign
        if figure.addends >= _ADDENDS_WITHOUT_LABEL and figure.is_sum and is_beyond_chance:
            return end.count(end.condition_for([row]), cursor) == 1
    return False


def _could_be_sum(cells: tuple[str, ...], mark: str) -> bool:
    """Return whether the first cell is large enough to be a sum that includes the rest.

    This test on a few rows spares most files a pass over all of theirs.
    """
    size = abs(_number(cells[0], mark))
    others = [_number(cell, mark) for cell in cells[1:]]
    return all(abs(other) < size for other in others) and size > _NEARLY_ALL * abs(sum(others))


def _figures(
    end: FileEnd, row: list[str], excluded: list[list[str]], marks: DecimalMarks, cursor: duckdb.DuckDBPyConnection
) -> list[SuspectFigure]:
    """Return each number of a row, with a summary of its column over the whole file but for the excluded rows.

    Zeros, and columns that otherwise hold only zeros, tell nothing about a total and are passed over.
    """
    places = {name: place for place, name in enumerate(end.columns) if name in marks}
    places = {name: place for name, place in places.items() if _number(row[place], marks[name])}
    if not places:
        return []
    numbers = ", ".join(f"{_number_sql(name, marks[name])} AS {identifier(name)}" for name in places)
    others = f"SELECT {numbers} FROM {end.reader} WHERE NOT {end.condition_for(excluded)}"
    summary = "[sum(COLUMNS(*)), min(COLUMNS(*)), max(COLUMNS(*)), count(nullif(COLUMNS(*), 0)), count(COLUMNS(*))]"
    [summaries] = cursor.execute(f"SELECT {summary} FROM ({others})").fetchall()
    figures = []
    for (name, place), (total, smallest, largest, addends, count) in zip(places.items(), summaries, strict=True):
        if addends:
            mark = marks[name]
            finest_step = min(_last_place(other[place], mark) for other in end.rows if other is not row)
            step = max(_last_place(row[place], mark), finest_step)
            figures.append(SuspectFigure(_number(row[place], mark), step, total, smallest, largest, addends, count))
    return figures


def _last_place(cell: str, mark: str) -> float:
    """Return the place value of a number's last decimal that is not zero: 0.1 for 2.50, and 1 for 300."""
    return 10.0 ** -len(cell.partition(mark)[2].rstrip("0"))


def _first_cell_sql(columns: list[str]) -> str:
    """Return SQL for a row's first cell that is not blank, which is NULL for a blank row."""
    return "coalesce(" + ", ".join(f"nullif(trim({identifier(name)}), '')" for name in columns) + ")"


def _row_key(path: str, row: list[str]) -> str:
    """Return a SQL string that identifies a row by its file and its cells. `_row_key_sql` computes the same."""
    return literal("\x1f".join([path, *row]))


def _row_key_sql(path_sql: str, columns: tuple[str, ...]) -> str:
    """Return SQL that identifies each row by its file and its cells, for comparing with `_row_key`."""
    cells = (f"coalesce(trim({identifier(name)}), '')" for name in columns)
    return f"concat_ws(chr(31), {path_sql}, {', '.join(cells)})"


def _number(cell: str, mark: str) -> float:
    """Return the number in a cell with this decimal mark, ignoring separators of thousands, or 0 if there is none."""
    try:
        return float(re.sub(f"[^-+0-9eE{mark}]", "", cell).replace(mark, "."))
    except ValueError:
        return 0


def _number_sql(column: str, mark: str) -> str:
    """Return SQL for the number in a column of text with this decimal mark, or NULL where there is none."""
    digits = f"regexp_replace({identifier(column)}, '[^-+0-9eE{mark}]', '', 'g')"
    return f"TRY_CAST(replace({digits}, '{mark}', '.') AS DOUBLE)"
