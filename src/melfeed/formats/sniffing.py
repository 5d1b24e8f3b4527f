"""A look at the start of a file, to recognise its layout."""

from pathlib import Path

_BYTES = 1 << 20


def first_line(path: Path) -> str:
    """The first line that is not blank, read leniently. Empty if there is none, or no such file."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_BYTES).lstrip().partition("\n")[0].rstrip()
    except OSError:
        return ""
