"""WebDataset and WeNet shards: tar files in which the members of one name, but for the suffix, are an utterance."""

import json
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from melfeed.corpus.clips import Clips
from melfeed.corpus.columns import Column, Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError
from melfeed.formats.json_blocks import object_blocks
from melfeed.formats.problems import Problems
from melfeed.formats.records import json_fault
from melfeed.formats.references import paths_near
from melfeed.formats.sheet import Sheet, kept, texts_of
from melfeed.formats.sniffing import first_line
from melfeed.formats.trees import is_audio, warn_left_out
from melfeed.io.files import OpenFile
from melfeed.io.lines import LONGEST_LINE, read_lines
from melfeed.io.sources import Member
from melfeed.io.urls import names_in
from melfeed.options import shown

LOOKS_LIKE = "a .tar of recordings and their .txt or .json, a folder of them, or a list of their paths"
GENERALITY = 3

_SHARDS = (".tar", ".tar.gz", ".tgz")
_WORDS = {"txt": "text", "lab": "text", "text": "text", "transcript": "text", "spk": "speaker", "cls": "cls"}
_PLACE = ("shard number", "member name", "member offset", "member size")
_SUFFIX = re.compile(r"\.([^./]*)$")


def recognise(path: Path) -> bool:
    if path.is_dir():
        return any(name.endswith(".tar") for name in names_in(path))
    return path.name.endswith(_SHARDS) or first_line(path).endswith(_SHARDS)


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    """Opening reads each shard's headers and text. Recordings are read from their place in it when needed."""
    shards = _shards(path, root, encoding)
    unread: set[str] = set()
    blocks = {
        shard: object_blocks(shard, problems, _samples(shard, number, unread, problems, encoding))
        for number, shard in enumerate(shards)
    }
    sheet = Sheet.of_files(path, problems, blocks)
    warn_left_out(path, sorted(unread), "members that are not audio, text or JSON")
    sheet.identify(sheet.texts("member key"))
    sheet.rename("text", "txt", "sentence", "transcript", "transcription")
    sheet.rename("speaker", "speaker_id", "spk")
    if "id" in sheet.columns and pc.all(pc.equal(sheet.columns["id"].cast(sheet.ids.type), sheet.ids)).as_py():
        del sheet.columns["id"]
    names = sheet.texts("member name")
    numbers = [sheet.numbers(name, most=2**62) for name in _PLACE if name != "member name"]

    def arrays(ids: Texts, rows: Integers | None) -> dict[str, Column]:
        members = _Members(list(map(str, shards)), texts_of(kept(names, rows)), *(kept(n, rows) for n in numbers))
        return Clips(ids, members).columns()

    return sheet.table(arrays=arrays, source=path if path.is_dir() else None)


def _shards(path: Path, root: Path | None, encoding: str) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.glob("*.tar") if file.name[0] != ".")
    if path.name.endswith(_SHARDS):
        return [path]
    paths, lines = paths_near(path.parent, root), read_lines(path, encoding=encoding)
    for number, line in lines:
        if "://" in line or line.startswith("pipe:"):
            raise OptionError(
                f"{path}, line {number}: {shown(line)!r:.100} is not a file. Download the shard, and list that."
            )
    return [Path(paths.resolve(line)) for _, line in lines]


def _members(shard: Path) -> Iterator[tarfile.TarInfo]:
    file = OpenFile(shard)
    if file.peek(0, 2) == b"\x1f\x8b":
        raise DataError(f"{shard}: it is compressed, so its members cannot be read in any order. Run gunzip on it.")
    try:
        with tarfile.open(shard, "r:") as archive:
            yield from (member for member in archive if member.isreg())
            ended = not any(file.read(archive.offset, tarfile.BLOCKSIZE))
    except (MemoryError, OverflowError, RecursionError, ValueError, tarfile.TarError) as error:
        raise DataError(f"{shard}: it is cut short, or not a tar file ({error}). Copy it again.") from None
    if not ended:  # tarfile takes a damaged header for the end
        raise DataError(f"{shard}: a header is damaged at byte {archive.offset:,}. Copy it again.")


def _samples(
    shard: Path, number: int, unread: set[str], problems: Problems, encoding: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    file = OpenFile(shard)
    samples: dict[str, dict[str, Any]] = {}
    for member in _members(shard):
        name = member.name.removeprefix("./")
        if name.rpartition("/")[2].startswith(".") or not (suffix := _SUFFIX.search(name)):
            continue
        key, kind = name[: suffix.start()], suffix[1].lower()
        if not (is_audio(name) or kind == "json" or kind in _WORDS):
            unread.add(suffix[0])
            continue
        sample = samples.setdefault(key, {"member key": key})
        try:
            if not is_audio(name):
                sample |= _values(file, member, kind, encoding)
            elif "member name" in sample:
                raise DataError(f"{sample['member name']} has the same key. Keep one of them.")
            else:
                sample |= zip(_PLACE, (number, name, member.offset_data, member.size), strict=True)
        except DataError as error:
            problems.add(shard, None, f"{name}: {error}", key)
    for key, sample in samples.items():
        if "member name" in sample:
            yield 0, sample
        else:
            problems.add(shard, None, "it has no recording in this shard. Add one of the same name.", key)


def _values(file: OpenFile, member: tarfile.TarInfo, kind: str, encoding: str) -> dict[str, Any]:
    if member.size > LONGEST_LINE:
        raise DataError(f"it has {member.size:,} bytes, and the limit for text is {LONGEST_LINE:,}. Shorten it.")
    try:
        text = file.read(member.offset_data, member.size).decode(encoding).removeprefix("\ufeff")
        values = json.loads(text) if kind == "json" else {_WORDS[kind]: " ".join(text.strip().splitlines())}
    except (LookupError, UnicodeError) as error:
        raise DataError(f"it is not {encoding} text ({error}). Name its encoding with encoding=.") from None
    except (RecursionError, ValueError) as error:
        raise DataError(f"it is not JSON ({json_fault(error)}). Write it again.") from None
    if not isinstance(values, dict):
        raise DataError(f"it holds {values!a:.60}, not an object. Write it again.")
    return {name: value for name, value in values.items() if name not in (*_PLACE, "member key")}


@dataclass(frozen=True)
class _Members:
    shards: list[str]
    names: Texts
    numbers: Array
    offsets: Array
    sizes: Array

    def __call__(self, row: int) -> Member:
        shard = self.shards[int(self.numbers[row])]
        return Member(shard, self.names.get(row), int(self.offsets[row]), int(self.sizes[row]))
