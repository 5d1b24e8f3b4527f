"""From a `Request` to a `Job`."""

from collections.abc import Mapping, Set
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.fields import FRAME, SAMPLE, Field, array_field
from melfeed.corpus.store.layout import chosen_storage
from melfeed.corpus.store.saving import storage_of
from melfeed.corpus.table import Table
from melfeed.corpus.waiting import is_remote
from melfeed.errors import OptionError, listing
from melfeed.features.presets import Preset, preset
from melfeed.options import between, is_url
from melfeed.preparation.job import DERIVABLE, SINGING, SPECTRA, TRACKS, Job
from melfeed.preparation.needs import has_prepared_audio, missing_fields
from melfeed.preparation.options import AudioPolicy, pitch_policy, track_settings
from melfeed.preparation.request import Request
from melfeed.preparation.segmenting import Cutter, segmented
from melfeed.preparation.vocabularies import is_fixed, with_tokens
from melfeed.recipes import FastSpeech2, Singing, SpeedySpeech


def job_for(corpus: Corpus, request: Request) -> Job:
    """Settle everything that needs no audio: the fields, their settings, the segments and the tokens of text."""
    recipe, alignments, rows = request.recipe, request.alignments, corpus.rows
    table = corpus.table if recipe is None else recipe.view(corpus.table)
    missing, grid = missing_fields(table, request), _grid(table, request)
    max_seconds, max_phones = _limits(request, grid)
    remote, segments, cuts = is_remote(table) or bool(alignments and is_url(alignments.path)), None, None
    if alignments and max_seconds:
        cutter = Cutter(table, alignments, grid.hop_length / grid.rate, max_seconds, max_phones)
        segments, cuts = segmented(table, rows, cutter.records(rows, request.cuts, request.readers(remote) * remote))
    if segments:
        if request.tokenizer is not None:
            raise OptionError("segments have no text, so their tokens are their phones. Leave tokenizer out.")
        table, rows = segments.table, np.arange(len(segments.parents))
    table, encoder, notes = with_tokens(table, rows, request, missing)
    derived = missing - (table.columns.keys() - {"audio"})
    if request.features and table.columns.keys() & set(SPECTRA):  # it says what the corpus's own features are
        table = replace(table, frontend=replace(table.frontend, preset=grid))

    tracks = _tracks(table, request, derived)
    fields = _fields(table, request, derived, tracks)
    audio = _audio(table, request, derived, fields)
    settings = dict(table.frontend.settings) | ({"audio": asdict(audio)} if audio != AudioPolicy() else {})
    settings |= {name: tracks[name] for name in TRACKS if name in derived or (name == "pitch" and "note" in derived)}
    pitch = pitch_policy(tracks["pitch"])
    if request.pitch:  # meet a bad setting now, not in every utterance
        pitch.track(np.zeros(grid.rate // 4 + 2 * grid.n_fft, np.float32), grid)
    limits = {"max_seconds": max_seconds, "max_phones": max_phones}
    arrays = [name for name in fields if name in derived or isinstance(table.columns[name], Arrays)]
    storage = storage_of(table) | request.remembered.get("storage", {}) | chosen_storage(request.storage, arrays)
    storage = {name: storage[name] for name in arrays if storage.get(name)}
    return Job(
        table=table,
        rows=rows,
        fields=fields,
        derived=derived,
        storage=storage,
        preset=grid,
        audio=audio,
        pitch=pitch,
        settings=settings,
        alignments=alignments,
        encoder=encoder,
        segments=segments,
        cuts=cuts,
        remote=remote,
        max_seconds=max_seconds,
        exact_durations=isinstance(recipe, FastSpeech2 | SpeedySpeech),
        remembered={"fixed_vocabulary": is_fixed(request), "storage": storage, **(limits if alignments else {})},
        notes=(*(segments.notes if segments else ()), *notes, *_inherited(request, derived, grid, fields)),
    )


def _grid(table: Table, request: Request) -> Preset:
    own = table.frontend.preset if table.columns.keys() & set(SPECTRA) else None
    usual = request.recipe.default_preset if request.recipe else "hifigan"
    grid = preset(request.features or own or request.earlier.preset or usual)
    if own and own != grid:
        raise OptionError(
            f"the corpus already has features of the {own.name} preset, which differs from {grid.name} in "
            f"{listing(list(own.differences(grid)))}. Prepare from the recordings instead."
        )
    return grid


def _limits(request: Request, grid: Preset) -> tuple[float | None, int | None]:
    """The most seconds and phones that an utterance may have: the caller's, and those of the singing rules."""
    if request.alignments is None:
        if request.max_seconds:
            raise OptionError(f"max_seconds={request.max_seconds!r} cuts recordings at rests, so it needs alignments=.")
        return None, None
    seconds = request.remembered.get("max_seconds") if request.max_seconds is None else request.max_seconds
    seconds = between("max_seconds", seconds, 0.1) if seconds else None
    if not isinstance(recipe := request.recipe, Singing):
        return seconds, request.remembered.get("max_phones")
    longest = (recipe.max_seq_len - 2 + min(0, grid.first_centre // grid.hop_length)) * grid.hop_length / grid.rate
    phones = min(recipe.max_seq_len_txt, recipe.phoneme_pos_vocab_size - 1, recipe.syllable_pos_vocab_size - 1)
    return min(seconds or longest, longest), phones


def _tracks(table: Table, request: Request, derived: Set[str]) -> dict[str, dict[str, Any]]:
    has_durations, earlier = "durations" in {*derived, *table.columns}, request.earlier.settings
    return {
        name: track_settings(name, earlier.get(name, {}), getattr(request, name), has_durations or name not in derived)
        for name in TRACKS
    }


def _fields(
    table: Table, request: Request, derived: Set[str], tracks: Mapping[str, Mapping[str, Any]]
) -> dict[str, Field]:
    """Audio is large, so it is stored only where it is wanted, or is all that there is to store."""
    fields = dict(table.fields)
    if "audio" in fields and not request.wants_audio and (derived or request.recipe):
        del fields["audio"]
        fields.pop("rate", None)
    axes = SINGING | {name: tracks[name]["level"] for name in TRACKS}
    return fields | {name: Field(axes.get(name, array_field(name).axis)) for name in DERIVABLE if name in derived}


def _audio(table: Table, request: Request, derived: Set[str], fields: Mapping[str, Field]) -> AudioPolicy:
    if not derived or has_prepared_audio(table):
        if request.shapes_audio:
            raise OptionError("channel, peak and trim act on recordings, and this run reads none. Leave them out.")
        return AudioPolicy()
    audio = AudioPolicy.of(request.earlier.settings.get("audio", {}), request.channel, request.peak, request.trim)
    by_time = {"durations", *(["tokens"] if request.alignments else [])}
    own = [
        name
        for name, field in fields.items()
        if name not in derived and (field.axis in (FRAME, SAMPLE) or name in by_time)
    ]
    if audio.trim and own:
        raise OptionError(
            f"trim={audio.trim:g} would put the corpus's own {listing(own)} out of step. Pass trim=False."
        )
    return audio


def _inherited(request: Request, derived: Set[str], grid: Preset, fields: Mapping[str, Field]) -> list[str]:
    """Notes on settings of the store that this recipe would not have chosen."""
    notes, recipe = [], request.recipe
    if recipe and not (request.features or request.fixed) and derived & set(SPECTRA) and grid != recipe.default_preset:
        notes.append(f"the preset stays {grid.name}, though {recipe.name}'s own is {recipe.default_preset.name}")
    if isinstance(recipe, FastSpeech2):
        by_frame = [
            name for name in TRACKS if name in derived and fields[name].axis == FRAME and not getattr(request, name)
        ]
        notes += [f"{name} stays by frame; pass {name}={{'level': 'token'}} to change that" for name in by_frame]
    return notes
