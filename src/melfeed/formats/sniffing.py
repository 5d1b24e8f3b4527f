"""A look at the start of a file, to recognise its layout."""

from collections.abc import Sequence
from pathlib import Path

from melfeed.errors import OptionError, listing

_CHARACTERS = 1 << 16


def head(path: Path) -> str:
    """The start of a file, read so leniently that ASCII shows through any encoding. Empty if there is no such file."""
    try:
        with path.open(encoding="utf-8-sig", errors="ignore") as file:
            return file.read(_CHARACTERS).replace("\0", "").lstrip()
    except OSError:
        return ""


def first_line(path: Path) -> str:
    """The first line that is not blank."""
    return head(path).partition("\n")[0].rstrip()


def only_manifest(path: Path, found: Sequence[Path], wanted: str) -> Path:
    """`path` if it is a file, or else the one manifest `found` in that folder."""
    if not path.is_dir():
        return path
    if not found:
        raise OptionError(f"{path} holds no {wanted}. Open the file itself.")
    if len(found) > 1:
        raise OptionError(
            f"{path} holds several manifests: {listing([file.name for file in found])}. Open one of them."
        )
    return found[0]
