"""Knowing which of a store's arrays a new run would only make again.

Each array has a key: a hash of its field's settings and of its inputs' stamps. A file's stamp comes from its size,
dates and inode, and any other value's from its content.
"""

import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from melfeed.corpus.columns import Texts, digest
from melfeed.corpus.corpus import TRAIN
from melfeed.corpus.fields import TOKEN
from melfeed.corpus.padding import Integers
from melfeed.corpus.store.saving import subset
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.stored import StoredArrays
from melfeed.corpus.store.writer import StoreWriter
from melfeed.errors import DataError
from melfeed.preparation.job import PHONES, SINGING, Job
from melfeed.preparation.segmenting import recording_stamp
from melfeed.preparation.strings import Labels, blocks, labels_of, rows_in, strings
from melfeed.threads import ordered_map

_REVISION = 1  # raise it when a derived field would come out differently
UNKNOWN = -1


def key_column(name: str) -> str:
    return f"key({name})"


class Earlier:
    """The store that a run writes over: its ids and splits, and the keys, notes and lengths that it recorded."""

    def __init__(self, writer: StoreWriter) -> None:
        self._writer, self.table = writer, writer.previous
        manifest = (self.table and writer.manifest) or {}
        self.ids = self.table.ids if self.table else Texts.of(())
        self.absent: dict[str, str] = manifest.get("memory", {}).get("absent", {})
        self.options: dict[str, Any] = manifest.get("memory", {}).get("options", {})
        self.work = writer.previous_work()

    def shards(self, name: str) -> Shards | None:
        column = self.table.columns.get(name) if self.table else None
        return column.shards if isinstance(column, StoredArrays) else None

    def keys(self, name: str, storage: str | None) -> Integers | None:
        """The keys of a field that is kept as `storage`, by row. They are unknown where its file is missing or cut."""
        shards = self.shards(name)
        if shards is None or shards.layout.storage != storage or key_column(name) not in self.work:
            return None
        whole = np.repeat(list(map(self._writer.has, shards.files)), np.diff(shards.starts))
        return np.where(whole, self.work[key_column(name)], UNKNOWN)

    @cached_property
    def placed(self) -> tuple[Texts, Labels]:
        """The id and split of each utterance that the store has, and of each held-out one that it once had."""
        column, ids = self.table.columns.get("split") if self.table else None, self.ids
        splits = labels_of(column) if isinstance(column, Texts) else np.array([TRAIN], object).repeat(len(ids))
        if self.absent:
            ids = Texts.from_arrow(pa.concat_arrays([ids.to_arrow(), Texts.of(self.absent).to_arrow()]))
        return ids, np.append(splits, np.array(list(self.absent.values()), object))

    def splits_of(self, recordings: Texts) -> Labels:
        """The split that each recording had, whole or as segments, or None."""
        ids, splits = self.placed
        rows = rows_in(recordings, ids)
        if len(others := np.flatnonzero(rows < 0)):
            rows[others] = rows_in(Texts.of(f"{name}_000" for name in strings(recordings, others)), ids)
        return np.append(splits, np.array([None]))[rows]


class _Keys:
    """Gives a row's key for each of the job's array fields, in order."""

    def __init__(self, job: Job, earlier: Earlier) -> None:
        self._job = job
        self._copied = {name: self._stamper(name, earlier) for name in job.copied}
        # Whether a field follows from the alignment, or the corpus's own durations, as well as from the audio.
        self._timed = {
            name: bool(job.audio.trim) or name in SINGING or job.fields[name].axis == TOKEN for name in job.derived
        }
        self._seeds = {name: digest(repr((_REVISION, name, self._settings(name))).encode()) for name in job.derived}

    def _settings(self, name: str) -> tuple[object, ...]:
        job = self._job
        own = job.settings.get("tokens" if name == "tones" else name, {}) if name != "audio" else {}
        return (
            job.audio,
            job.preset.rate if name == "audio" else replace(job.preset, name=""),
            sorted((option, value) for option, value in own.items() if option != "add_blank"),
            job.pitch if name in SINGING else None,
            "note" in job.derived if name in PHONES else None,
            (job.alignments.settings, job.max_seconds) if job.alignments and self._timed[name] else None,
        )

    def _stamper(self, name: str, earlier: Earlier) -> Callable[[int], int]:
        """A field of the very store that is written to keeps its keys, so a run from the recordings still knows it."""
        column, keys = self._job.table.columns[name], earlier.keys(name, self._job.storage.get(name))
        shards = earlier.shards(name)
        if keys is not None and shards and isinstance(column, StoredArrays) and column.shards.files == shards.files:
            return keys.item
        return column.stamp

    def __call__(self, row: int) -> list[int]:
        job, keys = self._job, {name: stamp(row) for name, stamp in self._copied.items()}
        if job.derived:
            table, parent, span = job.origin(row)
            audio = struct.pack("qddd", *recording_stamp(table, parent), *(span or (0, 0)))
            timing = job.alignments.stamp(table.ids.get(parent)) if job.alignments else keys.get("durations", 0)
            timed = audio + struct.pack("qq", timing, keys.get("tokens", 0))  # own tokens must fit the alignment
            for name, seed in self._seeds.items():
                keys[name] = xxhash.xxh3_64_intdigest(timed if self._timed[name] else audio, seed) >> 1
        return [keys[name] for name in job.arrays]

    def of_rows(self, rows: Integers) -> Integers:
        keys = np.full((len(rows), len(self._job.arrays)), UNKNOWN)
        for place, row in enumerate(rows.tolist()):
            with suppress(DataError):  # it is met again, and reported, when this row is derived
                keys[place] = self(row)
        return keys


def keys_of_rows(job: Job, earlier: Earlier, threads: int) -> Integers:
    """A key for each of the job's rows and arrays. They come before any work, so a file that changes is redone."""
    runs, keys = blocks(job.rows), np.empty((len(job.rows), len(job.arrays)), np.int64, "F")  # a store takes columns
    found = ordered_map(_Keys(job, earlier).of_rows, runs, threads=threads * (len(runs) > 1), ahead=threads + 1)
    for place, own in zip(blocks(keys), found, strict=True):
        place[...] = own
    return keys


def reusable(job: Job, keys: Integers, earlier: Earlier) -> tuple[Integers, NDArray[np.bool_]]:
    """For each of the job's rows its earlier row, or -1; and for each array whether the store's still holds."""
    sources, kept = np.full(len(keys), -1), np.zeros(keys.shape, bool)
    if earlier.work:
        sources = rows_in(subset(job.table.ids, job.rows), earlier.ids)
    for place, name in enumerate(job.arrays):
        if (then := earlier.keys(name, job.storage.get(name))) is not None and _same_ids(job, earlier, name):
            kept[:, place] = (sources >= 0) & (keys[:, place] != UNKNOWN) & (keys[:, place] == then[sources])
    return sources, kept


def _same_ids(job: Job, earlier: Earlier, name: str) -> bool:
    """Whether phones that were numbered before have the same numbers now."""
    if job.encoder is None or name not in job.encoder.symbols:
        return True
    then = earlier.table.frontend.vocabularies.get(name) if earlier.table else None
    now = job.encoder.symbols[name].known
    if isinstance(job.encoder.settings.get("unknown"), str):  # a phone that was unknown may now have its own id
        return then == now
    return then is not None and then.items() <= now.items()
