"""What a result says, in sentences, and in the order in which its reader needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from duckboot.report.readout import Readout
from duckboot.report.summary.decisions import decisions
from duckboot.report.summary.doubts import flagged, left_out, skipped, withheld
from duckboot.report.summary.findings import findings
from duckboot.report.summary.objections import objections
from duckboot.report.summary.sentence import Sentence
from duckboot.report.wording import prose


@dataclass(frozen=True)
class Summary:
    decisions: Sequence[Sentence] = ()
    objections: Sequence[Sentence] = ()  # guardrails that are not cleared, and segments that are harmed or unlike
    doubts: Sequence[Sentence] = ()  # checks that failed, flags, and checks that were skipped
    left_out: Sequence[str] = ()
    findings: Sequence[Sentence] = ()

    @classmethod
    def of(cls, readout: Readout, checks: Sequence[str] = ()) -> "Summary":
        """It speaks of every row, even where the readout shows only the first."""
        if readout.left_out and readout.compares:
            readout = Readout(readout.result)
        failed = [Sentence(f"Check: {prose(check)}") for check in checks]
        return cls(
            decisions(readout, in_doubt=bool(checks)),
            objections(readout),
            [*withheld(readout), *failed, *flagged(readout), *skipped(readout)],
            left_out(readout),
            findings(readout),
        )

    def opening(self) -> list[Sentence]:
        """What stands above a table or a plot that has its notes elsewhere. With no decision, the doubts lead."""
        doubts = [replace(each, detail="") for each in self.doubts]
        return [*self.decisions, *self.objections, *doubts] if self.decisions else [*doubts, *self.objections]
