"""The verdicts on a variant's metrics come to one decision about it, which is given with its reason."""

from collections.abc import Sequence

from duckboot.request.errors import counted, listing
from duckboot.request.spec import Decision
from duckboot.results.rows import Comparison
from duckboot.support.interfaces import spelt

_NAMED = 4  # the most metrics that a reason names


def decide(options: Decision, rows: Sequence[Comparison], days_left: int = 0) -> None:
    """Give one group's rows, which have their verdicts and roles, the decision about their variant and its reason."""
    variants: dict[tuple[str, str], list[Comparison]] = {}
    for row in rows:
        variants.setdefault((row.variant, row.control), []).append(row)
    for variant_rows in variants.values():
        decision, reason = _decision(options, variant_rows, days_left)
        for row in variant_rows:
            row.decision, row.decision_reason = decision, spelt(reason)


def _decision(options: Decision, rows: list[Comparison], days_left: int) -> tuple[str, str]:
    """Return the decision about one variant, and the reason, from its rows.

    A fault makes the test invalid, and harm rejects the variant. It ships if a primary metric is better and every
    guardrail holds. Otherwise the test continues while its plan has days left. Secondary metrics have no say.
    """
    primary, guardrails = ([row for row in rows if row.metric_role == role] for role in ("primary", "guardrail"))
    if any("sample_ratio" in row.flags for row in rows):
        if options.split:
            return "invalid", "The arms' sizes do not match the planned split. Find out why units are missing."
        return "invalid", "The arms differ in size. Find out why or, if they are meant to, give [[split]]."
    if invalid := _with_verdict(primary + guardrails, "invalid"):
        return "invalid", f"{_subject(invalid)} without a verdict. The note gives the cause and the cure."
    if worse := _with_verdict(primary + guardrails, "worse"):
        return "reject", f"{_subject(worse)} worse."

    better = _with_verdict(primary, "better")
    unproven = [row for row in guardrails if row.verdict not in ("non_inferior", "better")]
    if better and not unproven:
        return "ship", f"{_subject(better)} better{', and every guardrail holds' if guardrails else ''}."
    if better:
        reason = f"{_subject(better)} better, but harm past the margin is not ruled out for {_names(unproven)}."
    elif without_goal := _with_verdict(primary, "higher") + _with_verdict(primary, "lower"):
        reason = f"{_subject(without_goal)} clearly different, but [[goals]] does not say which way is better."
    elif not primary:
        reason = "Every metric is a guardrail, so none can show a gain."
    else:
        reason = "No primary metric is clearly better or worse."
    if days_left:
        return "continue", f"{reason} The plan has {counted(days_left, 'more day')}."
    return "inconclusive", reason


def _with_verdict(rows: list[Comparison], verdict: str) -> list[Comparison]:
    return [row for row in rows if row.verdict == verdict]


def _names(rows: list[Comparison]) -> str:
    """Return the rows' metrics as a phrase, such as "'a', 'b' and 'c'"."""
    names = [row.metric for row in rows]
    return f"{listing(names[:-1])} and {names[-1]!r}" if 1 < len(names) <= _NAMED else listing(names, _NAMED)


def _subject(rows: list[Comparison]) -> str:
    """Return the rows' metrics followed by "is" or "are", to open a sentence."""
    return f"{_names(rows)} {'is' if len(rows) == 1 else 'are'}"
