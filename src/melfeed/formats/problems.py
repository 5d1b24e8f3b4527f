"""What a reader finds wrong with a manifest."""

from collections.abc import Set
from pathlib import Path

from melfeed.corpus.findings import MALFORMED, Finding
from melfeed.errors import DataError
from melfeed.options import shown

_SHOWN = 5


class Problems:
    """Readers note each problem and read on: `open` then raises, and `check` lists them all."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._first_lines: dict[tuple[Path, str], int | None] = {}

    def add(self, file: Path, line: int | None, message: str, utterance: str = "", rule: str = MALFORMED) -> None:
        """Note a problem. `message` gives the value found and the remedy."""
        self.findings.append(Finding(shown(utterance), rule, shown(message), "error", str(file), line))

    def is_new(self, file: Path, line: int | None, utterance: str) -> bool:
        """Whether this is the file's first mention of an id. A second, or an empty id, is noted as a problem."""
        if not utterance:
            self.add(file, line, "the id is empty. Give the utterance one.")
        elif (file, utterance) in self._first_lines:
            first = self._first_lines[file, utterance]
            self.add(
                file,
                line,
                f"this id is also {f'on line {first}' if first else 'used earlier'}. Keep one of them.",
                utterance,
            )
        else:
            self._first_lines[file, utterance] = line
            return True
        return False

    def places(self, utterances: Set[str]) -> dict[str, tuple[str, int | None]]:
        """The file and line of each of these utterances, where the reader noted them."""
        return {name: (str(file), line) for (file, name), line in self._first_lines.items() if name in utterances}

    def raise_any(self) -> None:
        if self.findings:
            more = len(self.findings) - _SHOWN
            lines = [
                *map(str, self.findings[:_SHOWN]),
                *[f"... and {more:,} more, which `mf.check` lists."] * (more > 0),
            ]
            raise DataError("\n".join(lines))
