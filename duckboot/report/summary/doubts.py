"""These sentences say what undermines a result: failed or skipped checks, and flags."""

from collections.abc import Iterable, Sequence
from typing import Any

from duckboot.notes import Note, distinct_sentences
from duckboot.notes.flags import FLAGS, name_of
from duckboot.report.footnotes import Scopes
from duckboot.report.readout import Readout
from duckboot.report.sections import doubtful_flags
from duckboot.report.wording import Sentence, prose
from duckboot.support.messages import spell_marks

CAUSES = {code: flag.cause for code, flag in FLAGS.items() if flag.cause}


def _is_invalid(row: Any) -> bool:
    return getattr(row, "verdict", None) == "invalid"


def cause_of(row: Any, has_planned_split: bool) -> str:
    """Return why an invalid row has no verdict. Arms of unequal size are a cause only against a planned split."""
    flags = set(row.flags) if has_planned_split else set(row.flags) - {"sample_ratio"}
    return "; ".join(cause for flag, cause in CAUSES.items() if flag in flags) or "the comparison cannot be trusted"


def withheld_verdicts(readout: Readout) -> list[Sentence]:
    """Return a sentence for each reason why some rows have the verdict "invalid", for the top of a report.

    Of a sequential test, only the last daily look counts.
    """
    rows, affected = readout.result.latest(), dict[str, list[Any]]()
    for row in filter(_is_invalid, rows):
        affected.setdefault(cause_of(row, readout.has_planned_split), []).append(row)
    return [
        Sentence(f"No verdict{_scope(readout, cause_rows, rows)}: {cause}.", _caution_text(cause_rows[0].notes))
        for cause, cause_rows in affected.items()
    ]


def flag_cautions(readout: Readout) -> list[Sentence]:
    """Return a caution for each flag that casts doubt on some rows, with one row's note as its detail.

    Exploratory metrics are left out, since no decision rests on them. So are invalid rows, which `withheld_verdicts`
    reports, and all but the last look of a sequential test.
    """
    rows, affected = readout.result.latest(), dict[str, list[Any]]()
    for row in rows:
        if not (readout.is_exploratory(row) or _is_invalid(row)):
            for flag in doubtful_flags(row):
                affected.setdefault(flag, []).append(row)
    sentences = []
    if uneven := affected.pop("sample_ratio", None):
        sentences.append(_uneven_arms(uneven[0], readout.has_planned_split))
    for flag, flagged in affected.items():
        example = min(flagged, key=lambda row: (len(row.flags), readout.noted(row).rank))
        detail = _caution_text(example.notes_of(flag))
        if detail and len({_caution_text(row.notes_of(flag)) for row in flagged}) > 1:
            name = ", ".join(filter(None, [readout.title(example.metric), readout.phrase(example)]))
            detail = f"For example, {name}: {detail}"
        sentences.append(Sentence(f"Caution{_scope(readout, flagged, rows)}: {name_of(flag)}.", detail))
    return sentences


def _uneven_arms(row: Any, has_planned_split: bool) -> Sentence:
    """Return the sentence on arms of unequal size, which is grave only if they depart from a planned split."""
    if has_planned_split:
        return Sentence(f"{CAUSES['sample_ratio'].capitalize()}.", _caution_text(row.notes), "bad")
    return Sentence("The arms differ in size by more than chance.", _caution_text(row.notes))


def _caution_text(notes: Iterable[Note]) -> str:
    """Return the cautions among the notes as text. The other topics have their own places in a report."""
    return prose(" ".join(distinct_sentences(note for note in notes if note.topic == "caution")))


def _scope(readout: Readout, affected: list[Any], rows: list[Any]) -> str:
    """Return words that say which of the rows are affected, as in " on revenue in France", or "" if all are.

    It completes a sentence such as "Caution on revenue: few events." `affected` is a subset of `rows`.
    """
    ids = set(map(id, affected))
    scope = Scopes([readout.noted(row) for row in rows]).describe([at for at, row in enumerate(rows) if id(row) in ids])
    return f" on {scope}" if scope else ""


def has_failed_check(checks: Sequence[Note]) -> bool:
    return any(note.topic != "not_checked" for note in checks)


def check_sentences(checks: Sequence[Note]) -> list[Sentence]:
    """Return what the checks outside the result found, as cautions, or why one was not made, which is no caution."""
    sentences = []
    for note in checks:
        text = prose(str(note))
        sentences.append(Sentence(text, tone="unclear") if note.topic == "not_checked" else Sentence(f"Check: {text}"))
    return sentences


def skipped_checks(readout: Readout) -> list[Sentence]:
    """Return a sentence for each check that was not made, so that silence is not taken for a pass."""
    spec, texts = readout.spec, []
    if spec.decision.split == "any":
        texts.append(spell_marks("Not checked: the arms' sizes, because of [[split=any]]."))
    elif readout.compares and spec.sampling.time:
        texts.append("Not checked: the arms' sizes, since the units are periods.")
    if spec.sampling.independent:
        texts.append(spell_marks("Not checked: whether an id repeats, because of [[independent=true]]."))
    notes = (note for row in readout.result for note in row.notes if note.topic == "not_checked")
    texts += map(prose, distinct_sentences(notes))
    return [Sentence(text, tone="unclear") for text in texts]
