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


def write_document(path: Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Replace `path`, so that a reader sees the old file or the new one, whole."""
    text = json.dumps({"format": kind, "version": version, **content}, ensure_ascii=False, indent=1)
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    with writing(path):
        try:
            with partial.open("w", encoding="utf-8") as file:
                file.write(text + "\n")
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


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
