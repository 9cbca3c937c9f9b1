"""Leaves out the rows of a hand-made table that are not data: blank ones, and those that add up the others.

A label alone never removes a row, since Total is also a company and SoMa a district. The row's figures decide.
"""

import math
import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal

import duckdb

from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal

# Labels that nearly always mean a total.
TOTAL_LABEL = re.compile(
    r"(?i)\W*((grand |overall |sub-?)?totals?( \(.*)?|sum|all|overall|summe|(ins)?gesamt(summe|ergebnis)?|totale|totaal"
    r"|totalt|razem|итого|всего|合計|合计|總計|总计|합계)\W*"
)
# Those, and labels that are as likely to be names, such as Total Recall, the Somme and SoMa.
POSSIBLE_TOTAL_LABEL = re.compile(rf"{TOTAL_LABEL.pattern}|\W*((.* )?totals?( .*)?|gesamt\w*|somme|suma|soma)\W*")
_SUMMARY_LABEL = re.compile(rf"{POSSIBLE_TOTAL_LABEL.pattern}|(average|avg|mean|median|min(imum)?|max(imum)?|count)\W*")

_MEAN_LABEL = re.compile(r"(?i)\W*(average|avg|mean)\W*")
_WORD_TOTAL = "(?i)(.* |sub-?)?totals?:?"  # as in North Total

# How many values a figure must add up to count. Fewer add up to their neighbour by chance, as 1 and 2 do to 3.
_SOME_ADDENDS, _MANY_ADDENDS = 3, 10
_LONG_FIGURE = 3  # significant digits, from which a figure seldom equals a sum by chance
_ROUNDING_LIMIT = 0.02  # the largest share of a sum or a mean that is put down to rounding
_SUBTOTAL_TOLERANCE = 0.002  # how far the ratio of the subtotals to the data may be from a whole number
_SUSPICIOUS_SIZE = 1.5  # times the largest other value, past which a labelled row may be a total of more rows
_TELLING_SIZE = 2  # times the largest other value, past which a figure does not equal their sum by chance
_NEARLY_ALL = 0.9  # a total is at least this share of the sum of some of its addends, even when they are rounded

Verdict = Literal["total", "in doubt", "data"]
DecimalMarks = dict[str, str]  # the decimal mark of each column of numbers


@record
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


@record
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
    def is_long(self) -> bool:
        """Return whether the figure has too many digits to equal a sum by chance. Zeros at its end do not count."""
        return len(f"{self.value:.12e}".partition("e")[0].replace(".", "").strip("-0")) >= _LONG_FIGURE

    @property
    def may_summarise(self) -> bool:
        """Return whether the figure lies among the other values or between them and their sum, as a rate would."""
        return self.is_sum or min(self.smallest, self.total) <= self.value <= max(self.largest, self.total)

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


@record
class _SuspectRows:
    """The rows that a SQL condition picks as possible subtotals, with the verdict on them."""

    condition: str
    verdict: Verdict
    size: int
    example: list[str]  # the cells of one of them


def without_blank_rows(rows: str, columns: list[str], cursor: duckdb.DuckDBPyConnection) -> str:
    """Return SQL for the rows that have a value in some column. It has no filter if the table needs none."""
    first_cell = _first_cell_sql(columns)
    if cursor.execute(f"SELECT 1 FROM {rows} WHERE {first_cell} IS NULL LIMIT 1").fetchall():
        return f"(FROM {rows} WHERE {first_cell} IS NOT NULL)"
    return rows


def without_subtotals(
    rows: str, columns: list[str], marks: DecimalMarks, drop: bool, cursor: duckdb.DuckDBPyConnection
) -> tuple[str, list[Note]]:
    """Return SQL for the rows without those that have a total's label in some column, and a note if any go.

    They go if together they add up to the other rows, or to a multiple, since a grand total counts everything again.
    With `drop`, they also go where that is in doubt, and several that say Total go whatever their figures. `marks` has
    the decimal mark of each column of numbers. Without `drop`, a doubt raises DuckbootError.
    """
    cells = [_cell_sql(name) for name in columns if name not in marks]
    if not cells:
        return rows, []
    # All may name a group beside true subtotals, so the word Total is tried alone first.
    worded, labelled = (
        [f"regexp_full_match({cell}, {literal(pattern)})" for cell in cells]
        for pattern in (_WORD_TOTAL, f"{_WORD_TOTAL}|{TOTAL_LABEL.pattern}")
    )
    [(shares,)] = cursor.execute(
        f"SELECT [{', '.join(f'avg({each}::INT)' for each in labelled)}] FROM {rows}"
    ).fetchall()
    places = [place for place, share in enumerate(shares) if share and share < 1]
    if not places:
        return rows, []
    says_total, has_label = (" OR ".join(tests[place] for place in places) for tests in (worded, labelled))
    conditions = [says_total, has_label, f"{has_label} OR concat({', '.join(cells)}) = ''"]
    candidates = [_judge_together(rows, condition, columns, marks, cursor) for condition in conditions]
    totals = [each for each in candidates if each.verdict == "total"]
    doubts = [each for each in candidates if each.verdict == "in doubt"]
    if drop:
        totals += doubts
        if candidates[0].size > 1:  # several rows say Total
            totals.append(candidates[0])
    if totals:
        return f"(FROM {rows} WHERE NOT ({totals[0].condition}))", [left_out(totals[0].size, totals[0].example)]
    if doubts:
        raise _doubt_error(doubts[0].example, "with others like it")
    return rows, []


def _judge_together(
    rows: str, condition: str, columns: list[str], marks: DecimalMarks, cursor: duckdb.DuckDBPyConnection
) -> _SuspectRows:
    """Return the rows that meet a condition, with the verdict on whether they are totals of the rest.

    They are totals if, in the column with the largest sum, they add up to a whole multiple of the other rows, and are
    on average clearly larger than those. Several rows that only come near such a multiple are in doubt.
    """
    numbers = [_number_sql(name, mark) for name, mark in marks.items()]
    own_rows, other_rows = f"FILTER ({condition})", f"FILTER (NOT ({condition}))"
    sums = ", ".join(f"[sum({each}) {own_rows}, sum({each}) {other_rows}]" for each in numbers)
    row = ", ".join(map(_cell_sql, columns))
    sql = f"SELECT count(*) {own_rows}, count(*), min([{row}]) {own_rows}, [{sums}] FROM {rows}"
    [(marked, everyone, example, pairs)] = cursor.execute(sql).fetchall()
    pairs = sorted((pair for pair in pairs if all(pair) and math.isfinite(sum(pair))), key=lambda pair: -abs(pair[1]))
    misses = []  # for each column, how far the marked rows are from a multiple of the rest, as a share of it
    for own, rest in pairs:
        multiple = min(max(round(own / rest), 1), marked)
        # Two groups of one size have like sums too, but only totals are also larger than the other rows.
        stand_out = own / rest * (everyone - marked) / marked >= _SUSPICIOUS_SIZE
        misses.append(abs(own / rest / multiple - 1) if stand_out else math.inf)
    if misses and misses[0] < _SUBTOTAL_TOLERANCE:
        return _SuspectRows(condition, "total", marked, example)
    is_near = marked > 1 and any(miss < 1 - _NEARLY_ALL for miss in misses)
    return _SuspectRows(condition, "in doubt" if is_near else "data", marked, example)


def without_end_totals(
    rows: str,
    path_sql: str,
    ends: Iterable[FileEnd],
    marks: DecimalMarks,
    drop: bool,
    cursor: duckdb.DuckDBPyConnection,
) -> tuple[str, list[Note]]:
    """Return SQL for the rows without the totals at the top and bottom of each file, and notes that say what was done.

    `path_sql` gives each row's file. With `drop`, a row that has a total's label or is in doubt goes too. Without it, a
    row in doubt raises DuckbootError. `marks` has the decimal mark of each column of numbers.
    """
    keys_by_header: dict[tuple[str, ...], set[str]] = {}
    notes: list[Note] = []
    example: list[str] = []
    for end in ends:
        verdict, found, label = _judge_labelled(end, marks, drop, cursor)
        if verdict == "data":
            verdict, found = _judge_unlabelled(end, marks, drop, cursor), end.rows[:1]
        if verdict == "in doubt" and not drop:
            raise _doubt_error(found[0], f"in {end.name}")
        if verdict != "data":
            keys_by_header.setdefault(end.columns, set()).update(_row_key(end.path, row) for row in found)
            example = example or found[0]
        elif label:
            notes = [Note("total_read_as_data", label=label)]
    if not keys_by_header:
        return rows, notes
    conditions = [
        f"{_row_key_sql(path_sql, columns)} NOT IN ({', '.join(sorted(keys))})"
        for columns, keys in keys_by_header.items()
    ]
    count = sum(map(len, keys_by_header.values()))
    return f"(FROM {rows} WHERE {' AND '.join(conditions)})", [*notes, left_out(count, example)]


def left_out(count: int, example: list[str]) -> Note:
    """Return the note that so many rows of totals were left out, which shows one of them."""
    return Note("totals_left_out", rows=count, example=_shown(example), such_as=" such as" if count > 1 else "")


def _doubt_error(row: list[str], place: str) -> DuckbootError:
    """Return the error for a row that may be a total, which says how to settle it."""
    return DuckbootError(
        f"The row {_shown(row)!r} {place} looks like a total, but its figures leave that in doubt. "
        "Set [[totals]] to 'drop' or 'keep', in Python or on the command line."
    )


def _shown(row: list[str]) -> str:
    """Return the start of a row as a message shows it."""
    return ", ".join(filter(None, row))[:60]


def adds_up(row: list[str], others: Iterable[list[str]]) -> bool:
    """Return whether some cell of a row of text is the sum of the other rows' cells, with either decimal mark.

    It decides whether a row with a label past its last column is a total.
    """
    sums = {(place, mark): 0.0 for place, cell in enumerate(row) for mark in ".," if _number(cell, mark)}
    for other in others:
        for place, mark in sums:
            if place < len(other):
                sums[place, mark] += _number(other[place], mark)
    return any(
        math.isclose(_number(row[place], mark), total, rel_tol=_SUBTOTAL_TOLERANCE)
        for (place, mark), total in sums.items()
    )


def _judge_labelled(
    end: FileEnd, marks: DecimalMarks, drop: bool, cursor: duckdb.DuckDBPyConnection
) -> tuple[Verdict, list[list[str]], str]:
    """Return whether one end of a file has a labelled total, its rows with any such as Average, and its label.

    With `drop`, a total's label is enough and the figures are not checked. `marks` has the decimal mark of each column
    of numbers.
    """
    summaries = list(takewhile(lambda row: end.unique_label(row, _SUMMARY_LABEL), end.rows[:-1]))
    outcome: tuple[Verdict, list[list[str]], str] = "data", [], ""
    for place, row in enumerate(summaries):
        labels = (end.unique_label(row, pattern) for pattern in (TOTAL_LABEL, POSSIBLE_TOTAL_LABEL, _MEAN_LABEL))
        label = next(filter(None, labels), "")
        if not label or end.count(f"trim({identifier(end.columns[row.index(label)])}) = {literal(label)}", cursor) != 1:
            continue
        names_a_mean = bool(_MEAN_LABEL.fullmatch(label))
        if (drop and not names_a_mean) or (TOTAL_LABEL.fullmatch(label) and "".join(row) == label):
            return "total", summaries, label
        # An Average between the total and the data may be a category, so it is tried as an addend too.
        for count in range(len(summaries), place, -1):
            verdict = _judge_under_label(_figures(end, row, summaries[:count], marks, cursor), label)
            if verdict == "total" and (count == len(summaries) or not names_a_mean):
                return verdict, summaries[:count], label
            if outcome[0] == "data" and (verdict != "data" or not names_a_mean):
                outcome = verdict, [row], label
    return outcome


def _judge_under_label(figures: list[SuspectFigure], label: str) -> Verdict:
    """Return whether a labelled row is a total, is data or is in doubt, from its numbers and their columns' sums.

    A label that may be a name, such as Total Recall, needs more evidence than a plain Total does. A row labelled
    Average counts as a total too, if it holds the means.
    """
    are_means = bool(figures) and all(each.is_mean for each in figures)
    if _MEAN_LABEL.fullmatch(label):
        if not are_means:
            return "data"
        return "total" if any(each.is_long for each in figures) else "in doubt"
    if TOTAL_LABEL.fullmatch(label):
        return "total" if are_means or _are_totals(figures) else "in doubt"
    if _are_totals(figures):
        return "total"
    hints = (
        each.relative_size > _SUSPICIOUS_SIZE or (each.is_sum and each.addends >= _SOME_ADDENDS) for each in figures
    )
    return "in doubt" if any(hints) else "data"


def _are_totals(figures: list[SuspectFigure]) -> bool:
    """Return whether a row's figures as a whole add up the other rows.

    A row of totals may also hold rates. So it is enough that its largest figure, or a long one, is a sum, if the rest
    could be such summaries. One small column that adds up is not enough.
    """
    if all(each.is_sum for each in figures):
        return bool(figures)
    largest = max(figures, key=lambda each: abs(each.value))
    has_telling_sum = any(each.is_sum and each.addends > 1 and (each.is_long or each is largest) for each in figures)
    return has_telling_sum and all(each.may_summarise for each in figures)


def _judge_unlabelled(end: FileEnd, marks: DecimalMarks, drop: bool, cursor: duckdb.DuckDBPyConnection) -> Verdict:
    """Return whether a file's first or last row, which has no total's label, is a total, is data or is in doubt.

    Left in, a total would double each sum. But a row may add up by chance, so it takes many addends, or a long figure
    in a row that lacks the others' label, to be sure. With `drop`, fewer addends are enough.
    """
    row = end.rows[0]
    columns = dict(zip(end.columns, zip(*end.rows, strict=True), strict=True))
    lacks_a_label = any(not first and all(rest) for first, *rest in columns.values())
    if not (lacks_a_label or any(_could_be_sum(columns[name], marks[name]) for name in columns if name in marks)):
        return "data"
    figures, sums = _figures(end, row, [row], marks, cursor), []
    for figure in figures:
        # Gains and losses can add up to one of their own by chance, and 1, 2, 4, 8 nearly add up to 16.
        is_exact_and_of_one_sign = math.isclose(figure.value, figure.total) and figure.smallest * figure.largest >= 0
        is_beyond_chance = lacks_a_label or figure.relative_size > _TELLING_SIZE or is_exact_and_of_one_sign
        if figure.is_sum and figure.addends > 1 and is_beyond_chance:
            sums.append(figure)
    if not sums or end.count(end.condition_for([row]), cursor) != 1:
        return "data"
    addends, is_long = max(each.addends for each in sums), any(each.is_long for each in sums)
    if not _are_totals(figures):
        return "in doubt" if addends >= _MANY_ADDENDS else "data"
    if drop or addends >= _MANY_ADDENDS or (lacks_a_label and is_long):
        return "total"
    return "in doubt" if addends >= _SOME_ADDENDS and (lacks_a_label or is_long) else "data"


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


def _cell_sql(column: str) -> str:
    """Return SQL for a cell's text as the rows of a `FileEnd` have it: trimmed, and '' where it is blank."""
    return f"coalesce(trim({identifier(column)}), '')"


def _first_cell_sql(columns: list[str]) -> str:
    """Return SQL for a row's first cell that is not blank, which is NULL for a blank row."""
    return "coalesce(" + ", ".join(f"nullif(trim({identifier(name)}), '')" for name in columns) + ")"


def _row_key(path: str, row: list[str]) -> str:
    """Return a SQL string that identifies a row by its file and its cells. `_row_key_sql` computes the same."""
    return literal("\x1f".join([path, *row]))


def _row_key_sql(path_sql: str, columns: tuple[str, ...]) -> str:
    """Return SQL that identifies each row by its file and its cells, for comparing with `_row_key`."""
    return f"concat_ws(chr(31), {path_sql}, {', '.join(map(_cell_sql, columns))})"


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
