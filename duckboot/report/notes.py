"""The notes of a result's rows, each said once."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckboot.report.wording import visible
from duckboot.results.wide import sentences_of


@dataclass(frozen=True)
class Note:
    text: str
    rows: tuple[int, ...]
    number: int | None  # None for a note on every row, which needs no mark in a table


def gathered(notes: Sequence[str | None]) -> list[Note]:
    """Rows share some sentences and not others, so a note is all the sentences that belong to the same rows."""
    rows: dict[str, list[int]] = {}
    for index, note in enumerate(notes):
        for sentence in sentences_of(note):
            rows.setdefault(sentence, []).append(index)
    sentences: dict[tuple[int, ...], list[str]] = {}
    for sentence, indexes in rows.items():
        sentences.setdefault(tuple(indexes), []).append(visible(sentence))
    everywhere = tuple(range(len(notes)))
    general = [Note(" ".join(sentences.pop(everywhere)), everywhere, None)] if everywhere in sentences else []
    return general + [Note(" ".join(text), where, number) for number, (where, text) in enumerate(sentences.items(), 1)]
