"""A manifest's rows as columns, on their way to being a corpus."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melfeed.corpus.arrays import PackedArrays
from melfeed.corpus.clips import Clips, Parts
from melfeed.corpus.columns import Column, Numbers, Texts, offsets_of
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError
from melfeed.formats.gathering import TEXT, Arrow, Block, as_text, gathered, is_text, mapped, numpy, repeats
from melfeed.formats.namesakes import namesakes
from melfeed.formats.problems import Problems
from melfeed.io.paths import PathResolver
from melfeed.io.urls import SECRETS

NO_ARRAYS = ("id", "audio", "rate", "text", "speaker", "split", "category", "weight")  # no file of arrays gives these

_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
# Only what a program writes for a number, so that a name such as 007 stays a name.
_WHOLE, _REAL = r"^(0|-?[1-9][0-9]{0,17})$", r"^(-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]+)?|-?inf)$"
_MISSING = r"^(|nan|NaN|NA|N/A|n/a|#N/A)$"
_WORDS = ("text", "split", "category")
_OWN = ("id", "audio", "rate", "mel", "linear")
_ARRAYS = ("tokens", "tones", "durations", "pitch", "energy", "speaker_embedding", "align_start", "align_end")


class Sheet:
    """Readers take the columns that their layout defines, and the others become fields.

    A faulty row is noted in `problems`, with its line, and is in no corpus.
    """

    def __init__(self, file: Path, problems: Problems, blocks: Iterable[Block]) -> None:
        known = len(problems.findings)
        self.file, self.problems = file, problems
        self.lines, self.columns = gathered(file, blocks)
        self.sound = np.ones(len(self.lines), bool)
        self.ids: Arrow = None
        self._files = [file]
        self.origins: Array = np.broadcast_to(0, len(self))
        if not len(self) and len(problems.findings) == known:
            raise DataError(f"{file} lists no utterances. Check that it was written in full.")

    @classmethod
    def of_files(cls, place: Path, problems: Problems, files: Mapping[Path, Iterable[Block]]) -> Sheet:
        """Several files end to end. `origins` is each row's file, by its place among them."""
        numbered = (
            (lines, {**columns, "file number": pa.array(np.full(len(lines), number, np.int32))})
            for number, blocks in enumerate(files.values())
            for lines, columns in blocks
        )
        sheet = cls(place, problems, numbered)
        sheet._files, sheet.origins = list(files), sheet.numbers("file number").astype(np.int32)
        return sheet

    def __len__(self) -> int:
        return len(self.lines)

    def refuse(self, faulty: Array, message: Callable[[int], str]) -> None:
        """Leave out the rows of a mask. `message` gives a row's fault and its remedy."""
        for row in np.flatnonzero(faulty & self.sound).tolist():
            utterance = "" if self.ids is None else self.ids[row].as_py() or ""
            file = self._files[self.origins[row]]
            self.problems.add(file, int(self.lines[row]) or None, message(row), utterance[:200])
        self.sound &= ~faulty

    def refuse_namesakes(self, paths: Arrow, resolver: PathResolver) -> None:
        if faults := namesakes(paths, resolver):
            self.refuse(np.isin(np.arange(len(self)), list(faults)), faults.__getitem__)

    def rename(self, field: str, *names: str) -> None:
        """Take the first of these columns for `field`, unless there is one of that name."""
        if found := next((name for name in (field, *names) if name in self.columns), None):
            self.columns = {field if name == found else name: column for name, column in self.columns.items()}

    def texts(self, name: str, *, needed: bool = False) -> Arrow:
        """Take a column as text."""
        values = as_text(self.columns.pop(name)) if name in self.columns else pa.nulls(len(self), TEXT)
        if needed:
            self.refuse(blank(values), lambda _: f"its {name} is missing. Give every utterance one.")
        return values

    def numbers(self, name: str, *, least: float = 0, most: float = 1e9, needed: bool = False) -> Array:
        """Take a column of numbers, with NaN where there is none."""
        given = self.columns.pop(name, None)
        if given is None:
            values, absent = np.broadcast_to(np.nan, len(self)), np.ones(len(self), bool)
        elif pa.types.is_integer(given.type) or pa.types.is_floating(given.type):
            values, absent = numpy(given).astype(np.float64, copy=False), numpy(given.is_null())
        else:
            absent, values = blank(as_text(given)), numpy(mapped(parsed_numbers, given))
        wrong = ~absent & ~((values >= least) & (values < most))
        remedy = f"Give it a number from {least:g}, with a decimal point and no separators or units."
        self.refuse(wrong, lambda row: f"its {name} is {given[row].as_py()!r:.60}. {remedy}")
        if needed:
            self.refuse(absent, lambda _: f"its {name} is missing. {remedy}")
        return np.where(wrong, np.nan, values) if wrong.any() else values

    def identify(self, ids: Arrow) -> None:
        """Give the rows their ids, which must differ."""
        self.refuse(blank(ids), lambda _: "the id is empty. Give the utterance one.")
        self.ids = ids
        later, earlier = repeats(ids)
        if not len(later):
            return
        firsts = np.full(len(self), -1, np.int32)
        firsts[later] = earlier

        def message(row: int) -> str:
            line, file = self.lines[firsts[row]], self._files[self.origins[firsts[row]]]
            place = f"on line {line}" if line else "used earlier"
            return f"this id is also {place}{f' of {file.name}' * (len(self._files) > 1)}. Keep one of them."

        self.refuse(firsts >= 0, message)

    def identify_by(self, paths: Arrow, starts: Array | None = None) -> None:
        """Ids from the column `id`, or else each file's stem, with its folders, suffix or start where needed."""
        if "id" in self.columns:
            return self.identify(self.texts("id"))
        if pc.any(pc.match_substring(paths, "://")).as_py():
            paths = pc.replace_substring_regex(paths, SECRETS, r"\1\2")
        ids = mapped(partial(pc.replace_substring_regex, pattern=r"^.*[/\\]|\.\w{1,5}$", replacement=""), paths)
        if shared := len(repeats(ids)[0]):
            if shared > (same_files := len(repeats(paths)[0])):
                ids = pc.replace_substring(pc.replace_substring_regex(paths, r"\.\w{1,5}$", ""), "\\", "/")
                ids = paths if len(repeats(ids)[0]) > same_files else ids
            if starts is not None and not np.isnan(starts).all():
                times = as_text(pa.array(np.rint(np.nan_to_num(starts) * 1000).astype(np.int64)))
                ids = pc.binary_join_element_wise(ids, pc.utf8_lpad(times, 8, "0"), pa.scalar("-", TEXT))
        return self.identify(ids)

    def parts(self, starts: Array, ends: Array, channels: Array | None = None) -> Parts:
        self.refuse(
            (ends <= starts) | (ends <= 0),
            lambda row: f"it runs from {np.nan_to_num(starts[row]):g} s to {ends[row]:g} s. Let it end later.",
        )
        return Parts(starts, ends, channels)

    def settle(self) -> Integers | None:
        """Check the common fields, and return the rows that are left if any was refused. Refuse none after this."""
        if "weight" in self.columns:
            self.columns["weight"] = pa.array(self.numbers("weight", needed=True))
        for name in ("text", "split"):
            if (values := self.columns.get(name)) is not None:
                lacking = numpy(values.is_null()) if name == "text" else blank(as_text(values))
                self.refuse(lacking, partial("its {} is missing, though others have one. Give it one.".format, name))
        return None if self.sound.all() else np.flatnonzero(self.sound)

    def table(
        self,
        paths: Arrow = None,
        resolver: PathResolver | None = None,
        parts: Parts | None = None,
        *,
        arrays: Callable[[Texts, Integers | None], Mapping[str, Column]] | None = None,
        source: Path | None = None,
    ) -> Table:
        """The corpus of the sound rows. `arrays` makes further columns, from their ids and the result of `settle`."""
        if paths is not None and resolver is not None:
            self.refuse_namesakes(paths, resolver)
        rows = self.settle()
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow keeps
        ids = texts_of(kept(self.ids, rows))
        columns: dict[str, Column] = {}
        for name, values in self.columns.items():
            if name.startswith("column_") and blank(as_text(values)).all():  # a spreadsheet's spare separators
                continue
            field = re.sub(r"\W+", "_", name).strip("_") or "column"
            if field in _OWN or (field in _ARRAYS and not pa.types.is_list(values.type)):
                field = f"stated_{field}"
            while field in columns:
                field += "_"
            columns[field] = _column(field, kept(values, rows), kept(self.ids, rows))
        if paths is not None and resolver is not None:
            files = Files(texts_of(kept(paths, rows)), resolver)
            columns |= Clips(ids, files, parts if parts is None or rows is None else parts.take(rows)).columns()
        return Table.of(ids, columns | dict(arrays(ids, rows) if arrays else {}), source=source)


@dataclass(frozen=True)
class Files:
    """Finds the file that a row names."""

    paths: Texts
    resolver: PathResolver

    def __call__(self, row: int) -> str:
        return self.resolver.resolve(self.paths.get(row))


def kept(values: Arrow, rows: Integers | None) -> Arrow:
    return values if rows is None else values.take(rows)


def blank(texts: Arrow) -> Array:
    return numpy(pc.equal(texts, pa.scalar("", TEXT)).fill_null(True))  # type: ignore[no-any-return]


def matches(texts: Arrow, pattern: str) -> Array:
    return numpy(pc.match_substring_regex(texts, pattern).fill_null(False))  # type: ignore[no-any-return]


def parsed_numbers(values: Arrow) -> Arrow:
    """Text as floats, missing where it is not a number."""
    texts = pc.utf8_trim_whitespace(as_text(values))
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, pa.scalar(None, TEXT)).cast(pa.float64())


def typed(texts: Arrow) -> Arrow:
    """A column of a file that has no types: numbers if every value is one, or else the text."""
    if not len(texts) or not matches(texts[:100].fill_null(""), f"{_REAL}|{_MISSING}").all():
        return texts
    if matches(texts, _WHOLE).all():
        return texts.cast(pa.int64())
    missing = matches(texts.fill_null(""), _MISSING)
    if not missing.all() and (missing | matches(texts, _REAL)).all():
        return pc.if_else(missing, pa.scalar(None, TEXT), texts).cast(pa.float64())
    return texts


def texts_of(values: Arrow) -> Texts:
    texts = as_text(values)
    return Texts.from_arrow(texts.fill_null("") if texts.null_count else texts)


def _column(field: str, values: Arrow, ids: Arrow) -> Column:
    if field == "speaker":
        if pa.types.is_floating(values.type):  # as pandas writes whole numbers once a column has had a gap
            with suppress(pa.ArrowInvalid):
                values = values.cast(pa.int64())
        if pa.types.is_integer(values.type) and not values.null_count and (numpy(values) >= 0).all():
            return Numbers(numpy(values))
        lacking = blank(names := as_text(values))  # as in Kaldi, an unknown speaker is one of a kind
        return texts_of(pc.if_else(lacking, ids, names) if lacking.any() else names)
    if field in _WORDS or is_text(values) or pa.types.is_null(values.type):
        return texts_of(values)
    if pa.types.is_list(values.type):
        lengths = numpy(pc.list_value_length(values).fill_null(0)).astype(np.int64)
        flat = values.flatten()
        whole = flat.type == pa.int64() and not flat.null_count
        numbers = np.array(numpy(flat if whole else flat.cast(pa.float32(), safe=False)))
        segment = partial(tuple, (offsets_of(lengths), numbers))
        return PackedArrays(lengths, numbers.dtype, (), [(len(lengths), segment)])  # type: ignore[list-item]
    return Numbers(numpy(values.cast(pa.int64()) if pa.types.is_boolean(values.type) else values))
