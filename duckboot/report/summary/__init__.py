"""What a result says, in sentences, and in the order in which its reader needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    decisions: Sequence[Sentence] = ()
    objections: Sequence[Sentence] = ()  # guardrails that are not cleared, and segments that are harmed or unlike
    doubts: Sequence[Sentence] = ()  # checks that failed, flags, and checks that were skipped
    left_out: Sequence[Sentence] = ()
    findings: Sequence[Sentence] = ()

    @classmethod
    def of(cls, readout: Readout, checks: Sequence[str] = ()) -> "Summary":
        """It speaks of every row, even where the readout shows only the first."""
        if readout.left_out and readout.compares:
            readout = Readout(readout.result)
        outside = check_sentences(checks)
        return cls(
            decisions(readout, in_doubt=any(each.tone == "caution" for each in outside)),
            objections(readout),
            [*withheld_verdicts(readout), *outside, *flag_cautions(readout), *skipped_checks(readout)],
            left_out_data(readout),
            findings(readout),
        )

    def lead(self) -> Sentence | None:
        """The one sentence that stands for it in a list of contents."""
        said = self.decisions or [*self.doubts, *self.objections, *self.findings]
        return min(said, key=lambda each: TONES_BY_URGENCY.index(each.tone), default=None)

    def opening(self) -> list[Sentence]:
        """What stands above a table or a plot that has its notes elsewhere. With no decision, the doubts lead."""
        doubts = [replace(each, detail="") for each in self.doubts]
        return [*self.decisions, *self.objections, *doubts] if self.decisions else [*doubts, *self.objections]
