"""melfeed's own JSON files: each names its kind and version, and is replaced in one step."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from melfeed.errors import DataError, MelfeedError, StorageError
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
        raise StorageError(
            f"{path}: cannot write ({error.strerror or error}). Check the path, its permissions and the free space."
        ) from None


@contextmanager
def parsing(path: Path | str) -> Iterator[None]:
    """Report a document that lacks an entry, or has one of the wrong kind, as damaged."""
    try:
        yield
    except MelfeedError:
        raise
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{path} is damaged ({error!r}). Restore it from a copy, or make it again.") from None


def replace_file(path: Path, *chunks: Any) -> None:
    """Write buffers to a file so that a reader sees the old one or the new one, whole, even after a power cut."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(6)}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError), ExitStack() as stack:  # not every file system can sync a folder
        stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
        os.fsync(folder)


def document(
    kind: str, version: int, content: Mapping[str, Any], *, sealed: bool = False, indent: int | None = 1
) -> bytes:
    """A document's bytes. One that is `sealed` holds a checksum of its content, so it cannot be edited."""
    whole = {"format": kind, "version": version, **content}
    text = json.dumps(whole | ({"xxh3": _seal(whole)} if sealed else {}), ensure_ascii=False, indent=indent) + "\n"
    return text.encode(errors="backslashreplace")


def _seal(content: Mapping[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, separators=(",", ":")).encode())


def write_document(path: Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Write a document, unless the file holds exactly that already."""
    data = document(kind, version, content)
    with writing(path):
        if not (path.is_file() and path.read_bytes() == data):
            replace_file(path, data)


def read_start(path: Path) -> bytes:
    """Enough of a file to hold a document's kind."""
    with path.open("rb") as file:
        return file.read(256)


def read_document(path: Path | str, kind: str, version: int, *, sealed: bool = False) -> dict[str, Any]:
    """Read a document of this kind, written by this release or an earlier one."""
    with parsing(path):
        content: dict[str, Any] = json.loads(read_text(path))
        if content.get("format") != kind:
            raise DataError(f"{path} is not a {kind}: its format is {content.get('format')!r}. Check the path.")
        if content["version"] > version:
            raise DataError(
                f"{path} has format version {content['version']}; this release reads up to {version}. Upgrade melfeed."
            )
        if sealed and content.pop("xxh3") != _seal(content):
            raise DataError(f"{path} does not match its checksum. Restore it from a copy, or make the store again.")
    return content
