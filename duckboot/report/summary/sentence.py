"""One thing that a report says."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sentence:
    claim: str
    detail: str = ""
    tone: str = "caution"  # or good, bad, clear or unclear
    action: str = ""  # what a decision asks its reader to do

    def __str__(self) -> str:
        return f"{self.claim} {self.detail}".rstrip()
