"""A Summary says in sentences what a result means, in the order in which its reader needs them.

- `decisions.py` says what to do with each variant, and what speaks against it.
- `doubts.py` says what undermines the result.
- `findings.py` says what each metric shows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from duckboot.notes import Note
from duckboot.report.readout import Readout
from duckboot.report.summary.decisions import decisions, objections
from duckboot.report.summary.doubts import (
    check_sentences,
    flag_cautions,
    left_out_data,
    skipped_checks,
    withheld_verdicts,
)
from duckboot.report.summary.findings import findings
from duckboot.report.wording import TONES_BY_URGENCY, Sentence


@dataclass(frozen=True)
class Summary:
    """A Summary holds the sentences that open a report, by kind."""

    decisions: Sequence[Sentence] = ()
    objections: Sequence[Sentence] = ()  # guardrails that are not cleared, and segments that are harmed or unlike
    doubts: Sequence[Sentence] = ()  # checks that failed, flags, and checks that were skipped
    left_out: Sequence[Sentence] = ()
    findings: Sequence[Sentence] = ()

    @classmethod
    def of(cls, readout: Readout, checks: Sequence[Note] = ()) -> "Summary":
        """Return the summary of a result.

        For a comparison it speaks of every row, even if the readout shows only the first. `checks` come from outside
        the result, and one that failed puts a decision to ship in doubt.
        """
        if readout.left_out and readout.compares:
            readout = Readout(readout.result)
        outside = check_sentences(checks)
        return cls(
            decisions(readout, in_doubt=any(sentence.tone == "caution" for sentence in outside)),
            objections(readout),
            [*withheld_verdicts(readout), *outside, *flag_cautions(readout), *skipped_checks(readout)],
            left_out_data(readout),
            findings(readout),
        )

    def lead(self) -> Sentence | None:
        """Return the most urgent sentence, which stands for the result in a list of contents."""
        candidates = self.decisions or [*self.doubts, *self.objections, *self.findings]
        return min(candidates, key=lambda sentence: TONES_BY_URGENCY.index(sentence.tone), default=None)

    def opening(self) -> list[Sentence]:
        """Return the sentences above a table or a plot: the decisions, the objections to them, and the doubts.

        The doubts lose their details, which the result's notes repeat. They come first if there is no decision.
        """
        doubts = [replace(doubt, detail="") for doubt in self.doubts]
        return [*self.decisions, *self.objections, *doubts] if self.decisions else [*doubts, *self.objections]
