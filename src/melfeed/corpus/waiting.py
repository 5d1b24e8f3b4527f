"""Hiding the latency of a corpus on object storage behind threads."""

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.table import Table
from melfeed.io.filesystems import CONNECTIONS

_WAITING = 16  # threads for each core: a reply takes about so many times as long as the work on it


def is_remote(table: Table) -> bool:
    """Whether reading a row waits for a network."""
    return any(column.remote for column in table.columns.values() if isinstance(column, Arrays))


def thread_count(cores: int, remote: bool) -> int:
    """The threads that keep so many cores busy, though most of them may be waiting for a reply."""
    return max(cores, min(_WAITING * cores, CONNECTIONS)) if remote else cores
