"""The notes of a report's rows are gathered here by weight, so that a few cautions are not lost among many counts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from duckboot.notes import Note, distinct_sentences
from duckboot.notes.flags import FLAGS
from duckboot.report.wording import list_names, prose
from duckboot.request.errors import count_noun
from duckboot.support.records import record

MOST_NAMED = 3  # metrics, groups or experiments that one note names
MOST_WORDINGS = 3  # of one code of note; with more, cautions share a footnote and routine notes are folded away
MOST_UNFOLDED = 4  # routine notes
# Notes of one code that differ in these values say different things. Any other value is a figure or an arm.
_SUBJECT_VALUES = ("reason", "text", "column")
_ROUTINE_TOPICS = ("left_out", "routine")

Marks = dict[int, list[int]]  # the numbers of each row's footnotes, by the row's position


class NotedRow(NamedTuple):
    """A NotedRow is a row's notes, with the words by which a footnote names that row."""

    notes: Sequence[Note]
    metric: str
    name: str = ""  # what tells it from the other rows of its metric
    decides: bool = True  # False for an exploratory metric
    is_current: bool = True  # False for an earlier look of a sequential test
    rank: int = 0  # its place in the order in which a report lists the rows
    part: str = ""  # the title of its analysis or experiment, in a report of several
    series: str | None = None  # in a forecast, the name that it shares with the other periods of its group

    @property
    def series_key(self) -> tuple[str, str, str | None]:
        return self.part, self.metric, self.series


@record
class Footnote:
    """A Footnote is text about some rows, which `rows` gives by position and `scope` in words.

    If the rows' figures differ, the text is that of the row `example`, and `cases` has a footnote for each wording.
    """

    text: str
    rows: tuple[int, ...]
    scope: str = ""  # empty for a note on every row
    number: int | None = None  # its mark in a table; a routine note, or one on every row, has none
    example: str = ""
    cases: Sequence["Footnote"] = ()

    @property
    def lead(self) -> str:
        """The words before the text: the footnote's number, and the rows that it is about."""
        opening = f"[{self.number}] On" if self.number else "Note on"
        if not self.example:
            return f"{opening} {self.scope}:" if self.scope else "Note:"
        if not self.scope:
            return f"Each row has its own version of this note. On {self.example}:"
        return f"{opening} {self.scope}. For example, {self.example}:"

    def __str__(self) -> str:
        return f"{self.lead} {self.text}"


@record
class Footnotes:
    """Footnotes are all of a report's notes. Of the routine ones, a few are shown as `counts` and the rest `folded`."""

    cautions: Sequence[Footnote] = ()  # the weightiest first
    counts: Sequence[Footnote] = ()
    folded: Sequence[Footnote] = ()

    def marks(self) -> Marks:
        marks: Marks = {}
        for note in self.cautions:
            if note.number:
                for position in note.rows:
                    marks.setdefault(position, []).append(note.number)
        return marks

    def paragraphs(self, numbered: bool = True) -> list[str]:
        """Return the notes for an output that has no folds, where one sentence stands for all the folded ones.

        Leave `numbered` off if no table is shown, since the numbers would then refer to nothing.
        """
        notes = [note if numbered else replace(note, number=None) for note in (*self.cautions, *self.counts)]
        paragraphs = list(map(str, notes))
        if self.folded:
            first = self.folded[0]
            paragraphs.append(
                f"The note column and the page hold {count_noun(len(self.folded), 'more routine note')}, such as this"
                f"{first.scope and f' on {first.scope}'}: {first.text}"
            )
        return paragraphs


def mark_text(numbers: Iterable[int]) -> str:
    """Return a row's mark in a table, such as [1,3], or "" if it has no footnotes."""
    listed = ",".join(map(str, sorted(set(numbers))))
    return f"[{listed}]" if listed else ""


def gather_footnotes(rows: Sequence[NotedRow]) -> Footnotes:
    """Return the rows' notes as footnotes, with each kind of caution stated once."""
    return Footnotes(_cautions(rows), *_routine_notes(rows))


class Scopes:
    """Scopes puts into words which of a report's rows something is about."""

    def __init__(self, rows: Sequence[NotedRow]) -> None:
        self._rows = rows
        self._part_sizes = Counter(row.part for row in rows)
        self._metric_sizes = Counter((row.part, row.metric) for row in rows)
        self._metric_counts = Counter(part for part, _ in self._metric_sizes)
        self._series_sizes = Counter(row.series_key for row in rows)

    def describe(self, positions: Sequence[int]) -> str:
        """Return the rows' metrics and groups, as in "revenue in France; Spain", or "" if they are all the rows."""
        if len(positions) == len(self._rows):
            return ""
        by_part: dict[str, list[NotedRow]] = {}
        for position in positions:
            by_part.setdefault(self._rows[position].part, []).append(self._rows[position])
        if len(self._part_sizes) == 1:
            return self._within_part(*by_part.values())
        if len(by_part) > MOST_NAMED:
            return list_names(list(by_part), MOST_NAMED)
        withins = {part: self._within_part(rows) for part, rows in by_part.items()}
        return "; ".join(f"{part} ({within})" if within else part for part, within in withins.items())

    def _within_part(self, rows: list[NotedRow]) -> str:
        """Return the metrics and the groups of these rows of one part, without whichever would list all of its own."""
        part = rows[0].part
        if len(rows) == self._part_sizes[part]:
            return ""
        metrics = list(dict.fromkeys(row.metric for row in rows))
        subject = "; ".join(metrics) if len(metrics) <= MOST_NAMED else count_noun(len(metrics), "metric")
        if len(rows) == sum(self._metric_sizes[part, metric] for metric in metrics):
            return subject
        # A series is named once if all its periods are among the rows.
        in_series = Counter(row.series_key for row in rows)
        whole = {key for key, count in in_series.items() if count == self._series_sizes[key]}
        as_listed = sorted(rows, key=lambda row: row.rank)
        labels = (row.series if row.series and row.series_key in whole else row.name for row in as_listed)
        names = list_names(list(dict.fromkeys(labels)), MOST_NAMED)
        return names if self._metric_counts[part] == 1 else f"{subject} in {names}"


def _notes_by_kind(rows: Sequence[NotedRow]) -> list[dict[int, list[Note]]]:
    """Return, for each kind of caution, the notes of that kind by their rows' positions.

    A kind is a code and what the note is about, such as a column. A code with too many of those is one kind.
    """
    codes: dict[str, list[tuple[tuple[str, ...], int, Note]]] = {}
    for position, row in enumerate(rows):
        for note in row.notes:
            if note.topic not in _ROUTINE_TOPICS and note.sentences():
                subject = tuple(str(note.values.get(name)) for name in _SUBJECT_VALUES)
                codes.setdefault(note.code, []).append((subject, position, note))
    kinds: dict[tuple[str, ...], dict[int, list[Note]]] = {}
    for code, uses in codes.items():
        are_few = len({subject for subject, _, _ in uses}) <= MOST_WORDINGS
        for subject, position, note in uses:
            kinds.setdefault((code, *subject) if are_few else (code,), {}).setdefault(position, []).append(note)
    return list(kinds.values())


def _weight(row: NotedRow, notes: Iterable[Note]) -> tuple[bool, ...]:
    """Return a sort key that is greatest for the notes that can change a decision."""
    flags = [FLAGS[note.flag] for note in notes if note.flag in FLAGS]
    is_fault, is_doubt = any(flag.cause for flag in flags), any(not flag.casts_no_doubt for flag in flags)
    return row.is_current, is_doubt and row.decides, is_fault, is_doubt, row.decides


def _cautions(rows: Sequence[NotedRow]) -> list[Footnote]:
    """Return a footnote for each kind of caution, the weightiest first. Kinds that are on the same rows share one."""
    shared: dict[tuple[int, ...], dict[int, list[Note]]] = {}
    for kind in _notes_by_kind(rows):
        for position, notes in kind.items():
            shared.setdefault(tuple(kind), {}).setdefault(position, []).extend(notes)
    scopes, weighed = Scopes(rows), []
    for positions, notes_by_row in shared.items():
        weights = {position: _weight(rows[position], notes) for position, notes in notes_by_row.items()}
        weightiest = max(weights, key=lambda position: (weights[position], -rows[position].rank))
        texts = {position: prose(" ".join(distinct_sentences(notes))) for position, notes in notes_by_row.items()}
        footnote = Footnote(texts[weightiest], positions, scopes.describe(positions))
        if len(set(texts.values())) > 1:
            cases = _by_wording(texts.items(), scopes)
            example = scopes.describe([weightiest])
            if rows[weightiest].series is not None:  # a forecast's note is seldom about one period alone
                example = next(case.scope for case in cases if weightiest in case.rows)
            footnote = replace(footnote, example=example, cases=cases)
        weighed.append((weights[weightiest], footnote))
    footnotes, number = [], 0
    for _, footnote in sorted(weighed, key=lambda pair: pair[0], reverse=True):
        if footnote.scope:
            number += 1
        footnotes.append(replace(footnote, number=number if footnote.scope else None))
    return footnotes


def _by_wording(texts: Iterable[tuple[int, str]], scopes: Scopes) -> list[Footnote]:
    """Return a footnote for each distinct text, given pairs of a row's position and a text on that row."""
    positions: dict[str, list[int]] = {}
    for position, text in texts:
        positions.setdefault(text, []).append(position)
    return [Footnote(text, tuple(where), scopes.describe(where)) for text, where in positions.items()]


def _routine_notes(rows: Sequence[NotedRow]) -> tuple[list[Footnote], list[Footnote]]:
    """Return the few routine notes to show, and those to fold away. Earlier looks' are left out.

    Notes on data that was left out come first. A code whose figures differ from row to row is folded whole.
    """
    current = [row for row in rows if row.is_current]
    codes: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for position, row in enumerate(current):
        for note in row.notes:
            if note.topic in _ROUTINE_TOPICS:
                codes.setdefault((note.topic, note.code), []).append((position, prose(str(note))))
    scopes, shown, folded = Scopes(current), list[Footnote](), list[Footnote]()
    for topic, code in sorted(codes, key=lambda key: _ROUTINE_TOPICS.index(key[0])):
        wordings = _by_wording(codes[topic, code], scopes)
        has_room = len(wordings) <= min(MOST_WORDINGS, MOST_UNFOLDED - len(shown))
        (shown if has_room else folded).extend(wordings)
    return shown, folded
