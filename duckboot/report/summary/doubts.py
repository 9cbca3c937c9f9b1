"""These sentences say what undermines a result: failed or skipped checks, flags, and data that was left out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from duckboot.notes import Note, distinct_sentences
from duckboot.notes.flags import FLAGS, name_of
from duckboot.report.readout import Readout
from duckboot.report.sections import doubtful_flags
from duckboot.report.wording import Sentence, list_names, prose
from duckboot.request.errors import count_noun
from duckboot.support.messages import spell_marks

MOST_LEFT_OUT = 4
CAUSES = {code: flag.cause for code, flag in FLAGS.items() if flag.cause}


def _current_rows(readout: Readout) -> list[Any]:
    return [row for row in readout.result if readout.is_current(row)]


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
    rows, affected = _current_rows(readout), dict[str, list[Any]]()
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
    rows, affected = _current_rows(readout), dict[str, list[Any]]()
    exploratory = {section.lines[0].row.metric for section in readout.sections if section.role == "secondary"}
    for row in rows:
        if row.metric not in exploratory and not _is_invalid(row):
            for flag in doubtful_flags(row):
                affected.setdefault(flag, []).append(row)
    sentences = []
    if uneven := affected.pop("sample_ratio", None):
        sentences.append(_uneven_arms(uneven[0], readout.has_planned_split))
    for flag, flagged in affected.items():
        example = min(flagged, key=lambda row: len(row.flags))
        detail = _caution_text(example.notes_of(flag))
        if detail and len({_caution_text(row.notes_of(flag)) for row in flagged}) > 1:
            name = ", ".join(filter(None, [readout.title(example.metric), readout.name(example)]))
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
    """Return words that say which of the rows are affected, as in " on revenue in 2 of 5 rows", or "" if all are.

    It completes a sentence such as "Caution on revenue: few events." `affected` is a subset of `rows`.
    """
    if len(affected) == len(rows):
        return ""
    metrics = list(dict.fromkeys(row.metric for row in affected))
    subject = readout.title(metrics[0]) if len(metrics) == 1 else count_noun(len(metrics), "metric")
    sizes = Counter(row.metric for row in rows)
    total, noun = sum(sizes[metric] for metric in metrics), "comparisons" if readout.compares else "rows"
    return f" on {subject}" + (f" in {len(affected):,} of {total:,} {noun}" if len(affected) < total else "")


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


def left_out_data(readout: Readout) -> list[Sentence]:
    """Return sentences for a report's summary on the units and rows that were not counted, taken from the notes.

    Those that are on the most result rows come first, up to MOST_LEFT_OUT. A sentence that is not about the whole
    result names the metrics and groups that it is about.
    """
    rows, rows_by_sentence = _current_rows(readout), dict[str, list[Any]]()
    for row in rows:
        for note in row.notes:
            if note.topic == "left_out":
                rows_by_sentence.setdefault(note.sentences()[0], []).append(row)
    sizes, sentences = Counter(row.metric for row in rows), []
    for sentence, noted in sorted(rows_by_sentence.items(), key=lambda entry: -len(entry[1]))[:MOST_LEFT_OUT]:
        metrics = dict.fromkeys(row.metric for row in noted)
        scope = list_names([readout.title(metric) for metric in metrics], 3)
        if len(noted) < sum(sizes[metric] for metric in metrics):
            scope += f" ({list_names(list(dict.fromkeys(readout.name(row, dated=False) for row in noted)), 3)})"
        sentences.append(Sentence("" if len(noted) == len(rows) else f"{scope}.", prose(sentence)))
    if len(rows_by_sentence) > MOST_LEFT_OUT:
        sentences.append(Sentence("", f"The notes have {len(rows_by_sentence) - MOST_LEFT_OUT:,} more of these."))
    return sentences
