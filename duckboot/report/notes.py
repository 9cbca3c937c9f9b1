"""The notes of a result's rows, each said once."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckboot.report.wording import prose
from duckboot.results.wide import sentences_of


@dataclass(frozen=True)
class Note:
    text: str
    rows: tuple[int, ...]
    number: int | None  # None for a note on every row, which needs no mark in a table

    @property
    def lead(self) -> str:
        return f"[{self.number}]" if self.number else "Note:"


def gathered(notes: Sequence[str | None]) -> list[Note]:
    """Rows share some sentences and not others, so a note is all the sentences that belong to the same rows."""
    rows: dict[str, list[int]] = {}
    for index, note in enumerate(notes):
        for sentence in sentences_of(note):
            rows.setdefault(sentence, []).append(index)
    sentences: dict[tuple[int, ...], list[str]] = {}
    for sentence, indexes in rows.items():
        sentences.setdefault(tuple(indexes), []).append(prose(sentence))
    everywhere = tuple(range(len(notes)))
    general = [Note(" ".join(sentences.pop(everywhere)), everywhere, None)] if everywhere in sentences else []
    return general + [Note(" ".join(text), where, number) for number, (where, text) in enumerate(sentences.items(), 1)]


def marks(notes: Sequence[Note]) -> dict[int, str]:
    """By a row's position, the numbers of its notes, as in [1,3]."""
    numbers: dict[int, list[str]] = {}
    for note in notes:
        for index in note.rows if note.number else ():
            numbers.setdefault(index, []).append(str(note.number))
    return {index: f"[{','.join(own)}]" for index, own in numbers.items()}
