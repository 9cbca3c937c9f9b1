"""From the verdicts on a variant's metrics to one decision about it, with the reason."""

from collections.abc import Sequence

from duckboot.request.errors import counted, listing
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison
from duckboot.support.interfaces import spelt

_NAMED = 4  # metrics in a reason


def decide(spec: Spec, rows: Sequence[Comparison], days_left: int = 0) -> None:
    """Gives the rows of one group their decisions. They have their verdicts and roles."""
    variants: dict[tuple[str, str], list[Comparison]] = {}
    for row in rows:
        variants.setdefault((row.variant, row.control), []).append(row)
    for own in variants.values():
        decision, reason = _decision(spec, own, days_left)
        for row in own:
            row.decision, row.decision_reason = decision, spelt(reason)


def _decision(spec: Spec, rows: list[Comparison], days_left: int) -> tuple[str, str]:
    primary, guardrails = ([row for row in rows if row.metric_role == role] for role in ("primary", "guardrail"))
    if any("sample_ratio" in row.flags for row in rows):
        if spec.decision.split:
            return "invalid", "The arms' sizes do not match the planned split. Find out why units are missing."
        return "invalid", "The arms differ in size. Find out why or, if they are meant to, give [[split]]."
    if invalid := _with(primary + guardrails, "invalid"):
        return "invalid", f"{_are(invalid)} without a verdict. The note gives the cause and the cure."
    if worse := _with(primary + guardrails, "worse"):
        return "reject", f"{_are(worse)} worse."

    better = _with(primary, "better")
    unproven = [row for row in guardrails if row.verdict not in ("non_inferior", "better")]
    if better and not unproven:
        return "ship", f"{_are(better)} better{', and every guardrail holds' if guardrails else ''}."
    if better:
        reason = f"{_are(better)} better, but harm past the margin is not ruled out for {_names(unproven)}."
    elif aimless := _with(primary, "higher") + _with(primary, "lower"):
        reason = f"{_are(aimless)} clearly different, but [[goals]] does not say which way is better."
    elif not primary:
        reason = "Every metric is a guardrail, so none can show a gain."
    else:
        reason = "No primary metric is clearly better or worse."
    if days_left:
        return "continue", f"{reason} The plan has {counted(days_left, 'more day')}."
    return "inconclusive", reason


def _with(rows: list[Comparison], verdict: str) -> list[Comparison]:
    return [row for row in rows if row.verdict == verdict]


def _names(rows: list[Comparison]) -> str:
    names = [row.metric for row in rows]
    return f"{listing(names[:-1])} and {names[-1]!r}" if 1 < len(names) <= _NAMED else listing(names, _NAMED)


def _are(rows: list[Comparison]) -> str:
    return f"{_names(rows)} {'is' if len(rows) == 1 else 'are'}"
