"""melfeed's own store."""

from pathlib import Path

from melfeed.corpus.documents import MANIFEST
from melfeed.corpus.store import open_store
from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.formats.problems import Problems

LOOKS_LIKE = f"a folder with {MANIFEST}"


def recognise(path: Path) -> bool:
    return path.name == MANIFEST or (path / MANIFEST).is_file()


def read(path: Path, root: Path | None, problems: Problems) -> Table:
    if root is not None:
        raise OptionError(f"root={str(root)!r} has no use: a store holds its own arrays. Leave it out.")
    return open_store(path.parent if path.name == MANIFEST else path)
