"""The ways that a file writes numbers and dates, and which of them a column uses.

Each pattern means the same to Python, which chooses a form from a sample, and to DuckDB, which checks every row.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

from duckboot.support.quoting import literal

MISSING = ("NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NULL", "null", "Null", "None", r"\N")


@dataclass(frozen=True)
class Form:
    pattern: str
    type: str
    value: str = "CAST({} AS TYPE)"
    noun: str = "a number"
    shows: str | None = None  # the decimal mark or date order that a column of this form proves
    doubt: str | None = None  # the option without which it has two readings

    def sql(self, cell: str) -> str:
        return self.value.replace("TYPE", self.type).replace("{}", cell)

    def fitting(self, values: Counter[str]) -> list[str]:
        return list(filter(re.compile(self.pattern, re.ASCII).fullmatch, values))


_WHOLE = r"[+-]?(?:0|[1-9]\d{0,17})"
_LEAD = r"[+-]?[1-9]\d{0,2}"
_GAP = " \u00a0\u202f'\u2019"
_SPECIAL = "[+-]?(?i:nan|inf|infinity)"
_DAY, _MONTH = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[012])"
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_ISO = rf"\d{{4}}(?:-{_MONTH}-|/{_MONTH}/){_DAY}"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"

TEXT = Form("", "VARCHAR", "nfc_normalize({})")
EMPTY = Form("", "DOUBLE")
INTEGER = Form(_WHOLE, "BIGINT")
DIGITS = Form(r"\d+", "VARCHAR", "{}")  # 007 is a label
ANSWERS = [Form(f"(?i:{pair})", "BOOLEAN", noun="true or false") for pair in ("t|f", "yes|no")]
POINT_IN_DOUBT = Form(rf"{_WHOLE}|{_SPECIAL}|{_LEAD}\.\d{{3}}", "DOUBLE", doubt="decimal")
COMMA_IN_DOUBT = Form(rf"{_WHOLE}|{_SPECIAL}|{_LEAD},\d{{3}}", "DOUBLE", doubt="decimal")


def chosen(values: Counter[str], decimal: str | None, order: str | None) -> Form:
    """The narrowest form that fits the values, or nearly all of them. The rest are strays."""
    values = Counter({value: count for value, count in values.items() if value not in MISSING})
    total = values.total()
    if not total:
        return EMPTY
    best, most = TEXT, 0
    for form in (
        _forms(decimal, order) if re.search(r"\d|(?i:\b(?:true|false|t|f|yes|no)\b|nan|inf)", " ".join(values)) else ()
    ):
        fits = sum(map(values.__getitem__, form.fitting(values)))
        if fits == total:
            return form
        if fits > most:
            best, most = form, fits
    if best in (DIGITS, *ANSWERS) or most < min(0.8 * total, max(2, total - 1)):
        return TEXT
    strays = values.keys() - best.fitting(values)
    # Codes such as C536379 or 4+ among whole numbers make a column of labels.
    return TEXT if best is INTEGER and all(re.fullmatch(r"(?=.*\d)[\w+<>-]+", each) for each in strays) else best


def settled(form: Form, values: Counter[str], others: list[Form], semicolons: bool) -> Form:
    """A form in doubt, read as all the other columns are written. Otherwise 1.234 is a fraction, unless the file has
    the semicolons that go with decimal commas."""
    shown = {other.shows for other in others} & ({".", ","} if form.doubt == "decimal" else {"dmy", "mdy"})
    if not shown and form is POINT_IN_DOUBT and not semicolons:
        shown = {"."}
    if len(shown) != 1:
        return form
    return chosen(values, shown.pop(), None) if form.doubt == "decimal" else chosen(values, None, shown.pop())


@cache
def _forms(decimal: str | None, order: str | None) -> list[Form]:
    """From narrow to wide. A form in doubt comes before both of its readings."""
    forms = [
        INTEGER,
        Form(r"[+-]?(?:0|[1-9]\d{0,37})", "HUGEINT"),
        DIGITS,
        Form("(?i:true|false)", "BOOLEAN", noun="true or false"),
        *ANSWERS,
        Form(rf"{_WHOLE}|{_LEAD}(?:[{_GAP}]\d{{3}}){{1,5}}", "BIGINT", _cleaned(".", _GAP)),
    ]
    if decimal is None:
        forms += [POINT_IN_DOUBT, COMMA_IN_DOUBT]
    for mark in decimal or ".,":
        forms += _fractions(mark)
    forms += [
        Form(_ISO, "DATE", noun="a date"),
        Form(rf"{_ISO}(?:[ T]{_CLOCK})?", "TIMESTAMP", noun="a time"),
        Form(rf"{_ISO}(?:[ T]{_CLOCK}(?:Z| UTC|[+-]\d\d(?::?\d\d)?)?)?", "TIMESTAMPTZ", noun="a time"),
        Form(r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?", "TIME", noun="a time"),
        _dated(rf"{_DAY}[ -]{_MONTH_NAME}[ -]\d\d(?:\d\d)?", "DATE", ["%d/%b/%y", "%d/%b/%Y"], " -"),
        _dated(rf"{_MONTH_NAME} {_DAY}, \d{{4}}", "DATE", ["%b/%d,/%Y"], " "),
    ]
    if order is None:
        forms += [replace(form, doubt="date_order", shows=None) for form in _local(_MONTH, _MONTH, "dmy", "/-")]
    if order != "mdy":
        forms += _local(_DAY, _MONTH, "dmy", "/.-")
    if order != "dmy":
        forms += _local(_MONTH, _DAY, "mdy", "/.-")
    return forms


def _fractions(mark: str) -> list[Form]:
    other = "," if mark == "." else "."
    plain = rf"[+-]?(?:\d+(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][+-]?\d+)?|{_SPECIAL}"
    lakhs = r"(?:,\d\d)*" if mark == "." else ""
    grouped = rf"{plain}|{_LEAD}{lakhs}(?:[{other}{_GAP}]\d{{3}})+(?:\{mark}\d*)?"
    return [
        Form(plain, "DOUBLE", Form.value if mark == "." else _cleaned(mark, ""), shows=mark),
        Form(grouped, "DOUBLE", _cleaned(mark, other + _GAP), shows=mark),
    ]


def _cleaned(mark: str, separators: str) -> str:
    return f"CAST(translate({{}}, {literal(mark + separators)}, '.') AS TYPE)"


def _local(first: str, second: str, order: str, marks: str) -> list[Form]:
    """Dates such as 31/01/2026, without and with a time. Only slashes take a short year: 1.2.10 is a version."""
    date = rf"(?:{first}[{marks}]{second}[{marks}]\d{{4}}|{first}/{second}/\d\d)"
    days = [("%d/%m/" if order == "dmy" else "%m/%d/") + year for year in ("%y", "%Y")]
    times = [day + clock for day in days for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")]
    timed = rf"{date}(?: \d\d?:\d\d(?::\d\d)?(?: [AP]M)?)?"
    return [_dated(date, "DATE", days, ".-", order), _dated(timed, "TIMESTAMP", times, ".-", order)]


def _dated(pattern: str, type: str, formats: list[str], marks: str, order: str | None = None) -> Form:
    value = f"CAST(strptime(translate({{}}, '{marks}', '{'/' * len(marks)}'), {formats}) AS TYPE)"
    return Form(pattern, type, value, "a date", order)
