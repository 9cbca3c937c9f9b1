"""Which of a sketch's keys say when its rows happened."""

import re

_NAME = re.compile(r"(?:.*[\W_])?(?:day|date|dt|ds)", re.I)
_TEXT = re.compile(r"\d{4}-W?\d\d(?:-\d\d(?:[ T].*)?)?|(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d")


def is_date(column: str, text: str | None) -> bool:
    """A date, time or month in any type, as DuckDB casts it to text; or anything in a column such as `day`."""
    return bool(_NAME.fullmatch(column) or _TEXT.fullmatch(text or ""))
