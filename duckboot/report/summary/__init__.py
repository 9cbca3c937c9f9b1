"""What a result says, in sentences, and in the order in which its reader needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from duckboot.report.readout import Readout
from duckboot.report.summary.decisions import decisions
from duckboot.report.summary.doubts import checked, flagged, left_out, skipped, withheld
from duckboot.report.summary.findings import findings
from duckboot.report.summary.objections import objections
from duckboot.report.summary.sentence import PRESSING, Sentence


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
        outside = checked(checks)
        return cls(
            decisions(readout, in_doubt=any(each.tone == "caution" for each in outside)),
            objections(readout),
            [*withheld(readout), *outside, *flagged(readout), *skipped(readout)],
            left_out(readout),
            findings(readout),
        )

    def lead(self) -> Sentence | None:
        """The one sentence that stands for it in a list of contents."""
        said = self.decisions or [*self.doubts, *self.objections, *self.findings]
        return min(said, key=lambda each: PRESSING.index(each.tone), default=None)

    def opening(self) -> list[Sentence]:
        """What stands above a table or a plot that has its notes elsewhere. With no decision, the doubts lead."""
        doubts = [replace(each, detail="") for each in self.doubts]
        return [*self.decisions, *self.objections, *doubts] if self.decisions else [*doubts, *self.objections]
