"""The frontend of a new store: what is kept from before, and what is measured."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.statistics import Moments, Statistics
from melfeed.corpus.store.folder import Folder
from melfeed.corpus.store.opening import stored_arrays
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.stored import packed
from melfeed.corpus.table import speaker_vocabulary
from melfeed.errors import OptionError, listing
from melfeed.features.presets import Preset
from melfeed.preparation.job import Job
from melfeed.spreading import Spread

_NORMALIZED = ("mel", "pitch", "energy")
_BLOCK = 1024  # items measured at once: they stay in the processor's cache


def starting_frontend(given: Frontend | None, stored: Frontend | None) -> Frontend:
    """The frontend whose ids and statistics hold. A given one must not move those of the store."""
    if given is None or stored is None:
        return given or stored or Frontend()
    moved = [
        f"the statistics of {name}" for name, own in stored.statistics.items() if given.statistics.get(name, own) != own
    ]
    vocabularies = dict(given.vocabularies)
    for name, own in stored.vocabularies.items():
        theirs = vocabularies.setdefault(name, own)
        if theirs.items() <= own.items():
            vocabularies[name] = own
        elif not own.items() <= theirs.items():
            moved.append(f"the ids of {name}")
    if moved:
        raise OptionError(f"frontend= would change {listing(moved)} in the store. Name a new path, or pass refit=True.")
    return replace(given, vocabularies=vocabularies)


def carried_over(earlier: Frontend, job: Job, fixed: bool) -> tuple[Frontend, list[str]]:
    """An earlier frontend without the statistics of fields whose units this job changes, and a note of those."""
    regridded = bool(earlier.preset and earlier.preset != _preset_of(job) and not fixed)
    logs = [settings.get("pitch", {}).get("log") for settings in (earlier.settings, job.settings)]
    outdated = {"mel", "linear", "energy"} if regridded else set()
    outdated |= {"pitch"} if "pitch" in job.derived and logs[0] != logs[1] else set()
    statistics = {name: entry for name, entry in earlier.statistics.items() if name not in outdated}
    renewed = listing(sorted(outdated & earlier.statistics.keys()))
    notes = [f"the units of {renewed} changed since the last run, so their statistics are new"] * bool(renewed)
    return replace(earlier, statistics=statistics), notes


def _preset_of(job: Job) -> Preset | None:
    return job.preset if job.derived else job.table.frontend.preset


def require_agreement(frontend: Frontend, job: Job) -> None:
    """Refuse a job whose data would not mean what a given frontend says."""
    own, grid = job.table.frontend, _preset_of(job)
    clashes = list(frontend.preset.differences(grid)) if frontend.preset and grid else []
    for name in ("tokens", "pitch", "energy"):
        theirs, ours = frontend.settings.get(name), job.settings.get(name)
        clashes += [
            f"{name} {key}" for key in ("log", "level", "tones") if theirs and ours and theirs.get(key) != ours.get(key)
        ]
    for name in job.copied:
        if job.fields[name].normalized and own.statistics.get(name) != frontend.statistics.get(name):
            clashes.append(f"the statistics that {name} is normalised with")
    if clashes:
        raise OptionError(
            f"frontend= differs from this corpus or these options in {listing(clashes)}. Make them agree."
        )


def fitted(
    job: Job, statistics: Mapping[str, Statistics], speakers: Texts | Array | None, kept: Frontend, fixed: bool
) -> tuple[Frontend, list[str]]:
    """The frontend of the written arrays, and notes on it."""
    own, base, notes = job.table.frontend, kept if fixed else Frontend(), []
    vocabularies = {**base.vocabularies, **own.vocabularies}
    for name, symbols in job.encoder.symbols.items() if job.encoder else ():
        vocabularies[name] = symbols.settled()[0]
    if speakers is not None:
        column = speakers if isinstance(speakers, Texts) else Numbers(speakers)
        so_far = kept.vocabularies.get("speaker") or own.vocabularies["speaker"]
        vocabularies["speaker"] = speaker_vocabulary(column, len(speakers), so_far)
    for name, known in kept.vocabularies.items():
        if new := [symbol for symbol in vocabularies.get(name, ()) if symbol not in known]:
            notes.append(f"new in {name}, with ids up to {vocabularies[name].size - 1}: {listing(new)}")
    frontend = Frontend(
        preset=_preset_of(job) or base.preset,
        vocabularies=vocabularies,
        statistics={**kept.statistics, **statistics},
        settings={**{k: v for k, v in base.settings.items() if k != "audio" or not job.derived}, **job.settings},
    )
    return frontend, notes


def statistics_of(
    job: Job, folder: Folder, arrays: Mapping[str, Shards], is_train: NDArray[np.bool_], kept: Frontend, spread: Spread
) -> dict[str, Statistics]:
    """Each field's statistics: those it is normalised with, those kept, or else those of the training rows."""
    statistics = {name: entry for name, entry in job.table.frontend.statistics.items() if name in job.copied}
    for name in (name for name in job.arrays if not job.fields[name].normalized):
        shards = arrays[name]
        if name in kept.statistics:
            statistics[name] = kept.statistics[name]
            if (size := math.prod(shards.layout.item_shape)) != len(statistics[name].mean):
                raise OptionError(
                    f"{name} has {size} features, but the frontend's statistics have {len(statistics[name].mean)}. "
                    "Use the frontend of these features, or pass refit=True for a store's own."
                )
        elif name in _NORMALIZED:
            if not is_train.any():
                raise OptionError("no utterance is in the split 'train' to take statistics from. Pass frontend=.")
            parts = zip(shards, np.split(is_train, shards.starts[1:-1]), strict=True)
            tasks = (partial(_moments, folder, shard, np.flatnonzero(own)) for shard, own in parts if own.any())
            statistics[name] = Statistics.merged(spread(tasks))
    return statistics


def _moments(folder: Folder, shard: Shards, rows: Integers) -> Moments:
    column, lengths = stored_arrays(folder, shard, whole=True), shard.lengths[rows]
    blocks = np.split(rows, np.flatnonzero(np.diff((lengths.cumsum() - lengths) // _BLOCK)) + 1)
    return Moments.of(packed(column.locate(block))[1] for block in blocks)
