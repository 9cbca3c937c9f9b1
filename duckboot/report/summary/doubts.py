"""What undermines a result: checks that failed or were skipped, flags, and data that was left out."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from duckboot.report.lines import doubts_on
from duckboot.report.readout import Readout
from duckboot.report.summary.sentence import Sentence
from duckboot.report.wording import named, prose
from duckboot.request.errors import counted
from duckboot.request.remarks import NOT_CHECKED, is_routine, is_skipped_check, says_what_counts
from duckboot.request.spec import Spec
from duckboot.results.wide import sentences_of
from duckboot.support.interfaces import spelt

MOST_LEFT_OUT = 4
# The flags that can leave a comparison without a verdict.
CAUSES = {
    "sample_ratio": "the arms' sizes do not match the planned split",
    "unequal_totals": "a total is compared across arms of unequal size",
    "repeated_id": "an id repeats, and no unit is given",
    "covariate_imbalance": "a covariate differs between the arms",
    "erased_by_cap": "the cap erased the data",
}
# For the flags whose codes would puzzle a reader.
_NAMES = {
    "heavy_tails": "a few extreme units",
    "thin_tail": "few values in the tail",
    "seed_sensitive": "a verdict near its threshold",
    "sample_ratio": "arms of unequal size",
    "repeated_id": "an id that repeats",
    "date_variant": "periods as arms",
    "uneven_nulls": "uneven NULLs",
    "null_unit": "rows with no unit",
    "selected": "rows picked by their results",
    "invalid_bootstrap": "no interval",
    "undefined": "no value",
    "biased": "a biased estimate",
    "far_ahead": "a long look ahead",
    "assumed_stable": "no allowance for trends",
}
_FIGURES = re.compile(r"[\d,.]+")


def name_of(flag: str) -> str:
    return _NAMES.get(flag, flag.replace("_", " "))


def _current(readout: Readout) -> list[Any]:
    return [row for row in readout.result if readout.is_current(row)]


def _is_invalid(row: Any) -> bool:
    return getattr(row, "verdict", None) == "invalid"


def cause_of(spec: Spec, row: Any) -> str:
    flags = set(row.flags) if spec.split else set(row.flags) - {"sample_ratio"}
    return "; ".join(cause for flag, cause in CAUSES.items() if flag in flags) or "the comparison cannot be trusted"


def withheld(readout: Readout) -> list[Sentence]:
    """A sentence for each reason why rows have no verdict."""
    rows, affected = _current(readout), dict[str, list[Any]]()
    for row in filter(_is_invalid, rows):
        affected.setdefault(cause_of(readout.spec, row), []).append(row)
    return [
        Sentence(f"No verdict{_scope(readout, own, rows)}: {cause}.", _note(own[0])) for cause, own in affected.items()
    ]


def flagged(readout: Readout) -> list[Sentence]:
    """A sentence for each flag on the rows that keep their verdicts. Nothing rests on an exploratory one."""
    rows, affected = _current(readout), dict[str, list[Any]]()
    exploratory = {each.lines[0].row.metric for each in readout.sections if each.role == "secondary"}
    for row in (row for row in rows if row.metric not in exploratory):
        for flag in () if _is_invalid(row) else doubts_on(row):
            affected.setdefault(flag, []).append(row)
    said = [_uneven_arms(readout.spec, own[0]) for own in [affected.pop("sample_ratio", None)] if own]
    for flag, own in affected.items():
        example = min(own, key=lambda row: len(row.flags))
        detail = _note(example, besides=(row.note for row in rows if flag not in row.flags))
        if detail and len({row.note for row in own}) > 1:
            name = ", ".join(filter(None, [readout.title(example.metric), readout.name(example)]))
            detail = f"For example, {name}: {detail}"
        said.append(Sentence(f"Caution{_scope(readout, own, rows)}: {name_of(flag)}.", detail))
    return said


def _uneven_arms(spec: Spec, row: Any) -> Sentence:
    if spec.split:
        return Sentence(f"{CAUSES['sample_ratio'].capitalize()}.", _note(row), "bad")
    return Sentence("The arms differ in size by more than chance.", _note(row))


def _note(row: Any, besides: Iterable[str | None] = ()) -> str:
    """Without what is routine, what is said elsewhere, and what the notes `besides` say too, in any figures."""
    others = {_FIGURES.sub("", each) for note in set(besides) for each in sentences_of(note)}
    own = (each for each in sentences_of(row.note) if not _stands_apart(each))
    return prose(" ".join(each for each in own if _FIGURES.sub("", each) not in others))


def _stands_apart(sentence: str) -> bool:
    return says_what_counts(sentence) or is_skipped_check(sentence) or is_routine(sentence)


def _scope(readout: Readout, affected: list[Any], rows: list[Any]) -> str:
    if len(affected) == len(rows):
        return ""
    metrics = list(dict.fromkeys(row.metric for row in affected))
    subject = readout.title(metrics[0]) if len(metrics) == 1 else counted(len(metrics), "metric")
    sizes = Counter(row.metric for row in rows)
    total, noun = sum(sizes[metric] for metric in metrics), "comparisons" if readout.compares else "rows"
    return f" on {subject}" + (f" in {len(affected):,} of {total:,} {noun}" if len(affected) < total else "")


def checked(checks: Sequence[str]) -> list[Sentence]:
    """What the checks outside the result found, or why one was not made."""
    return [
        Sentence(each, tone="unclear") if is_skipped_check(each) else Sentence(f"Check: {each}")
        for each in map(prose, checks)
    ]


def skipped(readout: Readout) -> list[Sentence]:
    spec, said = readout.spec, []
    if spec.split == "any":
        said.append(spelt(f"{NOT_CHECKED}: the arms' sizes, because of [[split=any]]."))
    elif readout.compares and spec.time:
        said.append(f"{NOT_CHECKED}: the arms' sizes, since the units are periods.")
    if spec.independent:
        said.append(spelt(f"{NOT_CHECKED}: whether an id repeats, because of [[independent=true]]."))
    notes = dict.fromkeys(row.note for row in readout.result)
    said += dict.fromkeys(prose(each) for note in notes for each in sentences_of(note) if is_skipped_check(each))
    return [Sentence(each, tone="unclear") for each in said]


def left_out(readout: Readout) -> list[Sentence]:
    """What the notes say of units and rows that do not count, each after the rows that it is about."""
    rows, about = _current(readout), dict[str, list[Any]]()
    for row in rows:
        for sentence in filter(says_what_counts, sentences_of(row.note)):
            about.setdefault(sentence, []).append(row)
    sizes, said = Counter(row.metric for row in rows), []
    for sentence, own in sorted(about.items(), key=lambda each: -len(each[1]))[:MOST_LEFT_OUT]:
        metrics = dict.fromkeys(row.metric for row in own)
        scope = named([readout.title(metric) for metric in metrics], 3)
        if len(own) < sum(sizes[metric] for metric in metrics):
            scope += f" ({named(list(dict.fromkeys(readout.name(row, dated=False) for row in own)), 3)})"
        said.append(Sentence("" if len(own) == len(rows) else f"{scope}.", prose(sentence)))
    if len(about) > MOST_LEFT_OUT:
        said.append(Sentence("", f"The notes have {len(about) - MOST_LEFT_OUT:,} more of these."))
    return said
