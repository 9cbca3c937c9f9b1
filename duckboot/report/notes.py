"""The notes of a result's rows, each said once."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckboot.notes import Note, distinct_sentences
from duckboot.report.wording import prose


@dataclass(frozen=True)
class Footnote:
    text: str
    rows: tuple[int, ...]
    number: int | None  # None for a note on every row, which needs no mark in a table

    @property
    def lead(self) -> str:
        return f"[{self.number}]" if self.number else "Note:"


def gathered(notes: Sequence[Sequence[Note]]) -> list[Footnote]:
    """Rows share some sentences and not others, so a note is all the sentences that belong to the same rows."""
    rows: dict[str, list[int]] = {}
    for index, of_row in enumerate(notes):
        for sentence in distinct_sentences(of_row):
            rows.setdefault(sentence, []).append(index)
    sentences: dict[tuple[int, ...], list[str]] = {}
    for sentence, indexes in rows.items():
        sentences.setdefault(tuple(indexes), []).append(prose(sentence))
    everywhere = tuple(range(len(notes)))
    general = [Footnote(" ".join(sentences.pop(everywhere)), everywhere, None)] if everywhere in sentences else []
    return general + [
        Footnote(" ".join(text), where, number) for number, (where, text) in enumerate(sentences.items(), 1)
    ]


def marks(notes: Sequence[Footnote]) -> dict[int, str]:
    """By a row's position, the numbers of its notes, as in [1,3]."""
    numbers: dict[int, list[str]] = {}
    for note in notes:
        for index in note.rows if note.number else ():
            numbers.setdefault(index, []).append(str(note.number))
    return {index: f"[{','.join(own)}]" for index, own in numbers.items()}
