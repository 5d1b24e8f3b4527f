"""What the writers share: the rows, their files' names, checks on text, and work on threads."""

import io
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.columns import Texts
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.padding import Array
from melfeed.errors import DataError, OptionError, listing
from melfeed.formats.declarations import FRONTEND, write_declarations
from melfeed.threads import core_count, ordered_map

LINE_BREAK = re.compile(r"[\r\n\0]")
SPACE = re.compile(r"[\s\0-\x1f\x7f]")
_FEATURES = ("mel", "feats", "input1")
_NOT_IN_NAMES = re.compile(r"[^\w.+@#=,-]|^[.-]")
_LONGEST_NAME = 200  # bytes, of the 255 that file systems allow

to_json = json.JSONEncoder(ensure_ascii=False).encode


class Job:
    """One export. Files are written under `folder`, and will lie under `dest`. Utterances are known by position."""

    def __init__(self, corpus: Corpus, format: str, dest: Path) -> None:
        self.corpus, self.table, self.ids, self.format = corpus, corpus.table, corpus.ids, format
        self.dest, self.folder = dest, dest / ".unfinished"
        self.notes: dict[str, str] = {}
        columns = self.table.columns
        # A recognition manifest's recordings are its input1. Parquet keeps every field under its own name.
        sound = "audio" if "audio" in columns or format == "parquet" else "input1"
        self.audio = [sound, "rate"] if isinstance(columns.get(sound), Arrays) and "rate" in columns else []
        others = [name for name in columns if name not in self.audio]
        self.arrays = [name for name in others if isinstance(columns[name], Arrays)]
        self.values = [name for name in others if name not in self.arrays]

    def get(self, name: str, position: int) -> Any:
        return self.table.columns[name].get(int(self.corpus.rows[position]))

    @cached_property
    def features(self) -> str | None:
        """The field that other tools take for an utterance's features."""
        return next((name for name in _FEATURES if name in self.arrays and self.get(name, 0).ndim == 2), None)

    def positions(self, split: str) -> list[int]:
        return np.flatnonzero(np.isin(self.corpus.rows, self.corpus.split(split).rows)).tolist()

    def note(self, message: str, utterance: str | None = None) -> None:
        """Warn when the export ends: once, however many utterances it is true of."""
        self.notes.setdefault(message, message if utterance is None else f"{message} One is utterance {utterance}.")

    def require(self, present: object, wanted: str) -> None:
        if not present:
            raise OptionError(
                f"{self.format} needs {wanted}, but the corpus has {listing(['id', *self.table.columns], 30)}. "
                "Export the corpus that has it, make it with `prepare`, or choose parquet."
            )

    def refuse(self, name: str, forbidden: re.Pattern[str], *, empty: bool = True) -> None:
        """Stop at the first id, or string of a field, that holds something `forbidden`."""
        column = self.table.ids if name == "id" else self.table.columns[name]
        if not isinstance(column, Texts):
            return
        for utterance, row in zip(self.ids, map(int, self.corpus.rows), strict=True):
            text = column.get(row)
            if (found := forbidden.search(text)) or not (text or empty):
                raise DataError(
                    f"its {name} {text!r:.80} {f'holds {found[0]!r}' if found else 'is empty'}, which {self.format} "
                    "cannot keep there. Change it, leave the utterance out, or choose parquet.",
                    utterance,
                )
            if text != text.strip():
                self.note(
                    f"Readers of {self.format} drop the spaces at the ends of some utterances' {name}.", utterance
                )

    def require_plain_dest(self) -> None:
        """For layouts whose manifests hold the destination's path."""
        if found := re.search(r"[\r\n\\\ud800-\udfff]", str(self.dest)):
            raise OptionError(f"dest={str(self.dest)!r} holds {found[0]!r}, which a manifest cannot. Name another.")

    @cached_property
    def stems(self) -> list[str]:
        """A name for each utterance's files."""
        return file_names(self.ids)

    def subfolders(self, *names: str) -> None:
        for name in names:
            (self.folder / name).mkdir(parents=True, exist_ok=True)

    def open_text(self, name: str) -> TextIO:
        return (self.folder / name).open("x", encoding="utf-8", newline="\n")

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        with self.open_text(name) as file:
            file.writelines(f"{line}\n" for line in lines)

    def write_array(self, name: str, values: Array) -> None:
        values = np.ascontiguousarray(values)
        self.write_bytes(name, _npy_header(values.dtype, values.shape), values.reshape(-1).view(np.uint8).data)

    def write_bytes(self, name: str, *parts: bytes | memoryview) -> None:
        """A new file in three system calls, since each hands the GIL over."""
        descriptor = os.open(f"{self.folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            if (written := os.writev(descriptor, parts)) < sum(map(len, parts)):  # past 2 GB, or as the disk fills
                with open(descriptor, "wb", closefd=False) as file:
                    file.write(b"".join(parts)[written:])
        finally:
            os.close(descriptor)

    def declare(self, fields: list[str]) -> None:
        """Keep what gives exported fields their meaning: axes, types, symbols, statistics and the preset."""
        write_declarations(self.folder, self.table, fields)
        frontend, arrays = self.table.frontend, set(fields).intersection(self.arrays)
        if arrays and (frontend.preset or arrays & {*frontend.vocabularies, *frontend.statistics}):
            frontend.save(self.folder / FRONTEND)

    @contextmanager
    def each[T](
        self, function: Callable[[int], T], positions: Sequence[int] | None = None, *, together: int = 1
    ) -> Iterator[Iterator[T]]:
        """`function` of each position in order, on threads that take `together` at a time and end with the block."""

        def named(position: int) -> T:
            try:
                return function(position)
            except DataError as error:
                raise DataError(error, self.ids[position]) from None

        chosen, threads = range(len(self.ids)) if positions is None else positions, core_count()
        runs = (chosen[start : start + together] for start in range(0, len(chosen), together))
        with closing(ordered_map(lambda run: list(map(named, run)), runs, threads=threads, ahead=2 * threads)) as done:
            yield chain.from_iterable(done)


@lru_cache(maxsize=4096)
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": dtype.str, "fortran_order": False, "shape": shape}
    )
    return header.getvalue()


def folded(name: str) -> str:
    """What a name is to a file system that ignores case."""
    return unicodedata.normalize("NFD", name).casefold()


def file_names(names: Iterable[str]) -> list[str]:
    """Names that stay in their folder and apart, on any file system. Those that had to change end in ~POSITION.

    >>> file_names(["a", "../x", "A"])
    ['a', '_._x~1', 'A~2']
    """
    taken, stems = set(), []
    for position, name in enumerate(names):
        stem = _NOT_IN_NAMES.sub("_", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
        stems.append(name if name == stem and name and folded(name) not in taken else f"{stem}~{position}")
        taken.add(folded(name))
    return stems
