"""A problem found in a corpus."""

from dataclasses import dataclass
from typing import Literal

# The codes that are found outside the table of rules too: by readers, and by `prepare`.
UNVOICED, NOT_FINITE, UNEQUAL, UNREADABLE, NO_TOKENS = "E18", "E20", "E22", "E23", "E25"
TOO_LONG, WRONG_SUM, MALFORMED, MISALIGNED, UNKNOWN_SYMBOL = "E14", "E24", "E26", "E27", "E28"


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem: the utterance (empty if the problem has none), the rule, and what to do about it.

    >>> import melfeed as mf
    >>> [finding] = mf.check(mf.from_items([{"id": "a", "mel": [[0.0], [float("nan")]]}]))
    >>> finding.id, finding.rule, finding.severity
    ('a', 'E20', 'error')
    """

    id: str
    rule: str
    message: str
    severity: Literal["error", "warning"] = "error"
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.file}, line {self.line}" if self.line else self.file
        place = None if place and place in self.message else place
        return ": ".join(part for part in (place, self.id, self.message) if part)
