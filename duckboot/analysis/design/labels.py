"""The labels of arms: their order, which one is the control, and whether they name periods."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

from duckboot.request import limits
from duckboot.request.errors import DuckbootError, quote_names, too_many_arms
from duckboot.request.spec import Decision, Spec

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_PERIODS = {
    *"before after pre post today yesterday day week month quarter year period".split(),
    *"january february march april june july august september october november december".split(),
    *_MONTHS,
}


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the labels in order: numbers first, by their values, and then text."""

    def sort_key(label: str) -> tuple[bool, float, str]:
        number = _number(label)
        return number is None, number or 0, label

    return sorted(labels, key=sort_key)


def sort_periods(labels: list[str]) -> list[str]:
    """Return the labels of periods in order of time, given them in their column's order.

    That order stands unless it is merely alphabetical. W9 then comes before W10, and Jan before Feb.
    """
    if labels != sorted(labels) or all(_number(each) is not None for each in labels):
        return labels
    if all(each[:3].lower() in _MONTHS and each.isalpha() for each in labels):
        return sorted(labels, key=lambda label: _MONTHS.index(label[:3].lower()))
    return sorted(labels, key=lambda label: re.sub(r"(?<![.\d])\d+", lambda digits: digits[0].zfill(20), label))


def find_label(wanted: str, labels: Iterable[str]) -> str | None:
    """Return the label that the user means, or None. A number matches however it is printed, as do true and false."""
    known = list(labels)
    if wanted in known:
        return wanted
    number = _number(wanted)
    return next((each for each in known if number is not None and _number(each) == number), None)


def shares_by_label(split: Mapping[str, float], labels: Collection[str]) -> dict[str, float]:
    """Return the planned shares, each under the label that its name means. A name that means none stays as it is."""
    return {find_label(name, labels) or name: share for name, share in split.items()}


def find_control(decision: Decision, labels: Iterable[str]) -> str | None:
    """Return the baseline's label: the one that the user named, or else one that reads 'control'; None if absent.

    The user may name several, for tests whose arms differ. The first that is among the `labels` is then the baseline.
    """
    if isinstance(decision.control, tuple):
        known = list(labels)
        found = (find_label(name, known) for name in decision.control)
        return next((label for label in found if label is not None), None)
    if decision.control is not None:
        return find_label(decision.control, labels)
    return next((each for each in labels if each.strip().lower() == "control"), None)


def variant_control_pairs(decision: Decision, labels: list[str]) -> list[tuple[str, str]]:
    """Return each (variant, control) to be compared, from the arms' labels in order.

    If all the pairs are compared, those with the baseline come first.
    """
    if decision.against == "previous":
        return list(zip(labels[1:], labels, strict=False))
    control = find_control(decision, labels)
    if decision.against == "all":
        ordered = sorted(labels, key=lambda label: label != control)
        return [(later, earlier) for earlier, later in combinations(ordered, 2)]
    return [(label, control) for label in labels if control is not None and label != control]


def check_count(spec: Spec, arms: int) -> None:
    """Refuse a number of arms that is past a stated limit."""
    if arms > limits.ARMS:
        raise DuckbootError(too_many_arms(spec.population.variant))
    if spec.decision.against == "all" and arms > limits.PAIRED_ARMS:
        raise DuckbootError(
            f"[[against=all]] takes up to {limits.PAIRED_ARMS} arms, and {spec.population.variant!r} holds {arms:,}. "
            "Pick some with [[where]], or compare each with one control."
        )


def check_labels(spec: Spec, labels: list[str]) -> None:
    """Refuse labels that are too many, or that differ only in case or spaces, and so are likely to be one arm."""
    check_count(spec, len(labels))
    seen: dict[str, str] = {}
    for label in labels:
        twin = seen.setdefault(" ".join(label.lower().split()), label)
        if twin != label:
            raise DuckbootError(
                f"[[variant]] column {spec.population.variant!r} holds both {quote_names([twin, label])}, which differ "
                "only in case or spaces. Give each arm one spelling, for example with lower(trim(...)) in a query."
            )


def looks_like_date(label: str) -> bool:
    return bool(re.match(r"(19|20)\d\d(-\d\d|-?[WQ]\d|$)", label))


def looks_like_period(label: str) -> bool:
    """Return whether a label is a date, or words such as 'last week', 'W9', 'March' and 'before'."""
    words = set(re.findall(r"[a-z]+", label.lower())) - {"this", "last", "previous", "prior", "current", "next"}
    return looks_like_date(label) or bool(re.fullmatch(r"[WQ]\d+", label)) or bool(words and words <= _PERIODS)


def _number(label: str) -> float | None:
    """Return the number that a label spells, where true is 1 and false is 0, or None if it spells none."""
    if label.lower() in ("true", "false"):
        return 1 if label.lower() == "true" else 0
    return float(label) if re.fullmatch(r"-?\d+(\.\d*)?", label) else None
