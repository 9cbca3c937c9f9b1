"""The options that say how to read a file. The command line imports this for `--help`, so it stays light."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from duckboot.request.errors import UsageError
from duckboot.request.options import check_given, option, options_declared_by


@dataclass(frozen=True)
class FileOptions:
    """These options settle what a file leaves in doubt. A source to which one does not apply ignores it."""

    delimiter: str | None = option("label", "Character between the fields of a text file, or 'tab'.")
    decimal: str | None = option("choice", "Decimal mark of the numbers in a file.", choices=(".", ","))
    encoding: str | None = option("text", "Encoding of a text file that is not UTF-8, such as cp1252 or utf-16.")
    header_row: int | None = option(
        "integer", "Row of a file that holds the column names, from 1; 0 if there is none.", least=0, most=10_000
    )
    sheet: str | None = option("label", "Name of the workbook's sheet, or its number from 1.")
    date_order: str | None = option("choice", "Order of a file's dates such as 01/02/2026.", choices=("dmy", "mdy"))
    totals: str | None = option("choice", "What to do with a file's row that may be a total.", choices=("drop", "keep"))
    as_text: tuple[str, ...] = option("names", "Column of a file to read as labels, whatever it looks like.")
    # The columns that the request groups rows by, in lower case. They are read as labels, so that 1.10
    # stays apart from 1.1, and t does not become true.
    keys: frozenset[str] = field(default=frozenset(), compare=False)
    # Whether a key of yes and no is read as booleans all the same, since a query may also calculate with it.
    boolean_keys: bool = False
    # The request's time zone, for the times without one in a column where others have one.
    zone: str | None = None

    def __post_init__(self) -> None:
        """Turn the delimiter 'tab' into its character, and raise if the delimiter or the encoding is unusable."""
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise UsageError(f"[[delimiter]] must be one character, such as ';', or 'tab', not {self.delimiter!r}.")
        try:
            # Encoding and decoding nothing fails unless Python knows the name as an encoding of text.
            codecs.encode("", self.encoding or "utf-8").decode(self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UsageError(f"[[encoding]] cannot be {self.encoding!r}. Try 'cp1252', 'utf-16' or 'utf-8'.") from None


def split_file_options(options: Mapping[str, Any]) -> tuple[FileOptions, dict[str, Any]]:
    """Split a call's options in two: return those that say how to read a file, checked, and the rest as given."""
    for_files = {name: options[name] for name in options_declared_by(FileOptions) if name in options}
    others = {name: value for name, value in options.items() if name not in for_files}
    given = check_given(FileOptions, "reading", for_files)
    zone = others["timezone"] if isinstance(others.get("timezone"), str) else None
    return FileOptions(**given, keys=label_columns(others), zone=zone), others


def label_columns(options: Mapping[str, Any]) -> frozenset[str]:
    """Return the names, in lower case, of the columns that tell groups, units, strata, arms or tests apart.

    A file's reader keeps such columns as labels, so that 1.10 stays apart from 1.1. An entry such as `x AS y` gives x
    as well as itself. The options need not have been checked yet.
    """
    given = [options.get(name) for name in ("by", "unit", "strata", "variant", "experiment")]
    names = [name for value in given for name in (value if isinstance(value, list | tuple) else [value])]
    without_aliases = (re.sub(r"(?i)\s+AS\s+\S+$", "", name).strip('"') for name in names if isinstance(name, str))
    return frozenset(name.lower() for name in [*without_aliases, *names] if isinstance(name, str))
