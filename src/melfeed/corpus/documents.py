"""melfeed's own JSON files: each names its kind and version, and is replaced in one step."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from melfeed.errors import DataError, MelfeedError
from melfeed.io.lines import read_text

PARTIAL = ".partial"
MANIFEST = "melfeed.json"
STORE, STORE_VERSION = "melfeed store", 1


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failure of the disk as an error about `path`."""
    try:
        yield
    except OSError as error:
        raise DataError(
            f"{path}: cannot write ({error.strerror or error}). Check the path, its permissions and the free space."
        ) from None


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report a document that lacks an entry, or has one of the wrong kind, as damaged."""
    try:
        yield
    except MelfeedError:
        raise
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{path} is damaged ({error!r}). Restore it from a copy, or make it again.") from None


def replace_file(path: Path, content: bytes | memoryview) -> None:
    """Write a file so that a reader sees the old one or the new one, whole, even after a crash."""
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_document(path: Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Write a document, unless the file holds exactly that already."""
    text = json.dumps({"format": kind, "version": version, **content}, ensure_ascii=False, indent=1) + "\n"
    data = text.encode(errors="backslashreplace")
    with writing(path):
        if not (path.is_file() and path.read_bytes() == data):
            replace_file(path, data)


def read_start(path: Path) -> bytes:
    """Enough of a file to hold a document's kind."""
    with path.open("rb") as file:
        return file.read(256)


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a document of this kind, written by this release or an earlier one."""
    with parsing(path):
        document: dict[str, Any] = json.loads(read_text(path))
        if document.get("format") != kind:
            raise DataError(f"{path} is not a {kind}: its format is {document.get('format')!r}. Check the path.")
        if document["version"] > version:
            raise DataError(
                f"{path} has format version {document['version']}; this release reads up to {version}. Upgrade melfeed."
            )
    return document
