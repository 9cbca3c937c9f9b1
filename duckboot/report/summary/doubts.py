"""What undermines a result: checks that failed or were skipped, flags, and data that was left out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from duckboot.notes import Note, distinct_sentences
from duckboot.notes.flags import FLAGS, name_of
from duckboot.report.readout import Readout
from duckboot.report.sections import doubtful_flags
from duckboot.report.wording import Sentence, list_names, prose
from duckboot.request.errors import counted
from duckboot.request.remarks import NOT_CHECKED
from duckboot.request.spec import Spec
from duckboot.support.interfaces import spelt

MOST_LEFT_OUT = 4
CAUSES = {code: flag.cause for code, flag in FLAGS.items() if flag.cause}


def _current_rows(readout: Readout) -> list[Any]:
    return [row for row in readout.result if readout.is_current(row)]


def _is_invalid(row: Any) -> bool:
    return getattr(row, "verdict", None) == "invalid"


def cause_of(spec: Spec, row: Any) -> str:
    flags = set(row.flags) if spec.decision.split else set(row.flags) - {"sample_ratio"}
    return "; ".join(cause for flag, cause in CAUSES.items() if flag in flags) or "the comparison cannot be trusted"


def withheld_verdicts(readout: Readout) -> list[Sentence]:
    """A sentence for each reason why rows have no verdict."""
    rows, affected = _current_rows(readout), dict[str, list[Any]]()
    for row in filter(_is_invalid, rows):
        affected.setdefault(cause_of(readout.spec, row), []).append(row)
    return [
        Sentence(f"No verdict{_scope(readout, own, rows)}: {cause}.", _caution_text(own[0].notes))
        for cause, own in affected.items()
    ]


def flag_cautions(readout: Readout) -> list[Sentence]:
    """A sentence for each flag on the rows that keep their verdicts. Nothing rests on an exploratory one."""
    rows, affected = _current_rows(readout), dict[str, list[Any]]()
    exploratory = {each.lines[0].row.metric for each in readout.sections if each.role == "secondary"}
    for row in (row for row in rows if row.metric not in exploratory):
        for flag in () if _is_invalid(row) else doubtful_flags(row):
            affected.setdefault(flag, []).append(row)
    said = [_uneven_arms(readout.spec, own[0]) for own in [affected.pop("sample_ratio", None)] if own]
    for flag, own in affected.items():
        example = min(own, key=lambda row: len(row.flags))
        detail = _caution_text(example.notes_of(flag))
        if detail and len({_caution_text(row.notes_of(flag)) for row in own}) > 1:
            name = ", ".join(filter(None, [readout.title(example.metric), readout.name(example)]))
            detail = f"For example, {name}: {detail}"
        said.append(Sentence(f"Caution{_scope(readout, own, rows)}: {name_of(flag)}.", detail))
    return said


def _uneven_arms(spec: Spec, row: Any) -> Sentence:
    if spec.decision.split:
        return Sentence(f"{CAUSES['sample_ratio'].capitalize()}.", _caution_text(row.notes), "bad")
    return Sentence("The arms differ in size by more than chance.", _caution_text(row.notes))


def _caution_text(notes: Iterable[Note]) -> str:
    """Return the cautions among the notes as text. The other topics have their own places in a report."""
    return prose(" ".join(distinct_sentences(note for note in notes if note.topic == "caution")))


def _scope(readout: Readout, affected: list[Any], rows: list[Any]) -> str:
    if len(affected) == len(rows):
        return ""
    metrics = list(dict.fromkeys(row.metric for row in affected))
    subject = readout.title(metrics[0]) if len(metrics) == 1 else counted(len(metrics), "metric")
    sizes = Counter(row.metric for row in rows)
    total, noun = sum(sizes[metric] for metric in metrics), "comparisons" if readout.compares else "rows"
    return f" on {subject}" + (f" in {len(affected):,} of {total:,} {noun}" if len(affected) < total else "")


def check_sentences(checks: Sequence[str]) -> list[Sentence]:
    """What the checks outside the result found, or why one was not made."""
    return [
        Sentence(each, tone="unclear") if each.startswith(NOT_CHECKED) else Sentence(f"Check: {each}")
        for each in map(prose, checks)
    ]


def skipped_checks(readout: Readout) -> list[Sentence]:
    spec, said = readout.spec, []
    if spec.decision.split == "any":
        said.append(spelt(f"{NOT_CHECKED}: the arms' sizes, because of [[split=any]]."))
    elif readout.compares and spec.sampling.time:
        said.append(f"{NOT_CHECKED}: the arms' sizes, since the units are periods.")
    if spec.sampling.independent:
        said.append(spelt(f"{NOT_CHECKED}: whether an id repeats, because of [[independent=true]]."))
    notes = (note for row in readout.result for note in row.notes if note.topic == "not_checked")
    said += map(prose, distinct_sentences(notes))
    return [Sentence(each, tone="unclear") for each in said]


def left_out_data(readout: Readout) -> list[Sentence]:
    """What the notes say of units and rows that do not count, each after the rows that it is about."""
    rows, about = _current_rows(readout), dict[str, list[Any]]()
    for row in rows:
        for note in row.notes:
            if note.topic == "left_out":
                about.setdefault(note.sentences()[0], []).append(row)
    sizes, said = Counter(row.metric for row in rows), []
    for sentence, own in sorted(about.items(), key=lambda each: -len(each[1]))[:MOST_LEFT_OUT]:
        metrics = dict.fromkeys(row.metric for row in own)
        scope = list_names([readout.title(metric) for metric in metrics], 3)
        if len(own) < sum(sizes[metric] for metric in metrics):
            scope += f" ({list_names(list(dict.fromkeys(readout.name(row, dated=False) for row in own)), 3)})"
        said.append(Sentence("" if len(own) == len(rows) else f"{scope}.", prose(sentence)))
    if len(about) > MOST_LEFT_OUT:
        said.append(Sentence("", f"The notes have {len(about) - MOST_LEFT_OUT:,} more of these."))
    return said
