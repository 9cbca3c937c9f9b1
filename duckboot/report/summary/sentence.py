"""One thing that a report says."""

from dataclasses import dataclass

PRESSING = ("bad", "caution", "good", "clear", "unclear")  # the tones, from the one that most needs a reader


@dataclass(frozen=True)
class Sentence:
    claim: str
    detail: str = ""
    tone: str = "caution"
    action: str = ""  # what a decision asks its reader to do

    def __str__(self) -> str:
        return f"{self.claim} {self.detail}".rstrip()
