"""A Summary says in sentences what a result means, in the order in which its reader needs them.

- `decisions.py` says what to do with each variant, and what speaks against it.
- `doubts.py` says what undermines the result.
- `findings.py` says what each metric shows.
"""

from collections.abc import Sequence
from dataclasses import replace

from duckboot.notes import Note
from duckboot.report.readout import Readout
from duckboot.report.summary.decisions import decisions, objections
from duckboot.report.summary.doubts import (
    check_sentences,
    flag_cautions,
    has_failed_check,
    skipped_checks,
    withheld_verdicts,
)
from duckboot.report.summary.findings import findings, leaders
from duckboot.report.wording import TONES_BY_URGENCY, Sentence
from duckboot.support.records import record


@record
class Summary:
    """A Summary holds the sentences that open a report, by kind."""

    decisions: Sequence[Sentence] = ()  # in a comparison of all pairs, the leader comes before them
    objections: Sequence[Sentence] = ()  # guardrails that are not cleared, and segments that are harmed or unlike
    doubts: Sequence[Sentence] = ()  # checks that failed, flags, and checks that were skipped
    findings: Sequence[Sentence] = ()

    @classmethod
    def of(cls, readout: Readout, checks: Sequence[Note] = ()) -> "Summary":
        """Return the summary of a result.

        For a comparison it speaks of every row, even if the readout shows only the first. `checks` come from outside
        the result, and one that failed puts a decision to ship in doubt.
        """
        readout = readout.whole() if readout.compares else readout
        outside = check_sentences(checks)
        return cls(
            [*leaders(readout), *decisions(readout, in_doubt=has_failed_check(checks))],
            objections(readout),
            [*withheld_verdicts(readout), *outside, *flag_cautions(readout), *skipped_checks(readout)],
            findings(readout),
        )

    def lead(self) -> Sentence | None:
        """Return the most urgent sentence, which stands for the result in a list of contents."""
        candidates = self.decisions or [*self.doubts, *self.objections, *self.findings]
        return min(candidates, key=lambda sentence: TONES_BY_URGENCY.index(sentence.tone), default=None)

    def opening(self) -> list[Sentence]:
        """Return the sentences above a table or a plot: the decisions, the objections to them, and the doubts.

        The doubts lose their details, which the result's notes repeat. They come first if there is no decision. A
        decision that calls for caution opens with its action, which says why.
        """
        doubts = [replace(doubt, detail="") for doubt in self.doubts]
        decisions = [
            replace(each, claim=f"{each.action}. {each.claim}") if each.tone == "caution" else each
            for each in self.decisions
        ]
        return [*decisions, *self.objections, *doubts] if decisions else [*doubts, *self.objections]
