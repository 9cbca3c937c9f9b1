"""Notes: what duckboot has to say about a result row, held as data and put into words only when it is shown.

- `wording.py` says how a kind of note is worded.
- `flags.py` lists the flags, which programs read by their codes, each with its usual note.
- `remarks.py` lists all the other notes.
"""

from collections.abc import Iterable
from typing import Any

from duckboot.notes.flags import FLAGS
from duckboot.notes.remarks import REMARKS
from duckboot.notes.wording import Topic, Wording
from duckboot.support.messages import spell_marks

_WORDINGS: dict[str, Wording] = {**FLAGS, **REMARKS}


class Note:
    """One thing to say about a row: the `code` of an entry in FLAGS or REMARKS, and the values that its words need."""

    __slots__ = ("_marked", "code", "values")

    def __init__(self, code: str, /, **values: Any) -> None:
        self.code, self.values = code, values
        self._marked: list[str] | None = None  # the sentences are kept, since many rows may share one note

    @property
    def flag(self) -> str | None:
        """The flag that a row gets along with this note, or None if the note is a mere remark."""
        return self.code if self.code in FLAGS else REMARKS[self.code].flag

    @property
    def topic(self) -> Topic:
        return _WORDINGS[self.code].topic

    def sentences(self) -> list[str]:
        """Return the note's sentences, with options spelt as the user's interface spells them."""
        if self._marked is None:
            self._marked = _WORDINGS[self.code].filled_in(self.values)
        return list(map(spell_marks, self._marked))

    def __str__(self) -> str:
        return " ".join(self.sentences())

    def __repr__(self) -> str:
        return f"Note({self.code!r}, {str(self)!r})"

    def __eq__(self, other: object) -> bool:
        """Two notes are equal if they read the same, even if their values differ in digits that are not shown."""
        return isinstance(other, Note) and self.code == other.code and str(self) == str(other)


def distinct_sentences(notes: Iterable[Note]) -> list[str]:
    """Return the sentences of the notes in order, each one once."""
    return list(dict.fromkeys(sentence for note in notes for sentence in note.sentences()))
