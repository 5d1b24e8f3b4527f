"""The frontend of a new store: what is kept from before, and what is measured."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.statistics import Statistics
from melfeed.corpus.writer import StoreWriter
from melfeed.errors import OptionError, listing
from melfeed.preparation.job import Job
from melfeed.text.vocabulary import PAD, Vocabulary

NORMALIZED = ("mel", "pitch", "energy")
_BLOCK = 1024  # items measured at once: they stay in the processor's cache


class Symbols:
    """Numbers the symbols of derived tokens as they come. A fixed vocabulary takes no new ones."""

    def __init__(self, known: Vocabulary | None, fixed: bool) -> None:
        self._known, self._fixed = known or Vocabulary([PAD]), fixed
        self._new: dict[str, int] = {}
        self._ids, self._size = dict(self._known), self._known.size

    def encode(self, symbols: Sequence[str]) -> Integers:
        if self._fixed:
            return self._known.encode(symbols)
        for symbol in set(symbols) - self._ids.keys():
            self._ids[symbol] = self._new[symbol] = self._size + len(self._new)
        return np.array([self._ids[symbol] for symbol in symbols], np.int64)

    def settle(self, writer: StoreWriter) -> Vocabulary:
        """Put the new symbols in sorted order, after the known ones, and renumber the written tokens to match."""
        vocabulary = self._known.extended(self._new)
        if self._new:
            final = np.concatenate([np.arange(self._size), vocabulary.encode(self._new)])
            writer.arrays["tokens"].rewrite(final.__getitem__, final.dtype)
        return vocabulary


def still_valid(earlier: Frontend, job: Job) -> tuple[Frontend, list[str]]:
    """An earlier frontend without what this job's settings outdate, and the names of those settings."""
    changed = [name for name, settings in job.settings.items() if earlier.settings.get(name, settings) != settings]
    regridded = list(earlier.preset.differences(job.preset)) if earlier.preset and job.reads_audio else []
    vocabularies = {name: entry for name, entry in earlier.vocabularies.items() if name not in changed}
    statistics = {name: entry for name, entry in earlier.statistics.items() if name not in changed and not regridded}
    return replace(earlier, vocabularies=vocabularies, statistics=statistics), changed + regridded


def require_agreement(frontend: Frontend, job: Job) -> None:
    """Refuse a job whose data would not mean what a given frontend says."""
    own = job.table.frontend
    clashes = still_valid(frontend, job)[1]
    for name in job.copied:
        ids, given = own.vocabularies.get(name), frontend.vocabularies.get(name)
        if ids and given and not ids.items() <= given.items():
            clashes.append(f"the ids of {name}")
        if job.fields[name].normalized and own.statistics.get(name) != frontend.statistics.get(name):
            clashes.append(f"the statistics that {name} is normalised with")
    if clashes:
        raise OptionError(
            f"frontend= differs from this corpus or these options in {listing(clashes)}. Make them agree."
        )


def statistics_of(job: Job, writer: StoreWriter, train: Integers, kept: Frontend) -> dict[str, Statistics]:
    """Each field's statistics: those it is normalised with, those kept, or else those of the `train` rows."""
    statistics = {name: entry for name, entry in job.table.frontend.statistics.items() if name in job.copied}
    for name, files in writer.arrays.items():
        if job.fields[name].normalized:
            continue
        if name in kept.statistics:
            statistics[name] = kept.statistics[name]
        elif name in NORMALIZED:
            statistics[name] = Statistics.fit(_blocks(files.column(), train))
    return statistics


def _blocks(column: Arrays, rows: Integers) -> Iterator[Array]:
    waiting, count = [], 0
    for row in rows.tolist():
        waiting.append(values := column.get(row))
        count += len(values)
        if count >= _BLOCK or row == rows[-1]:
            yield np.concatenate(waiting)
            waiting, count = [], 0
