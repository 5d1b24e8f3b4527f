"""From what the caller asks for to a `Job`."""

from collections.abc import Mapping, Set
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from melfeed.corpus.columns import Texts
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.fields import Field, array_field
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.table import Table
from melfeed.errors import OptionError, listing
from melfeed.features.presets import Preset, preset
from melfeed.options import between
from melfeed.preparation.alignments import Alignments
from melfeed.preparation.job import PHONES, SINGING, SPECTRA, TRACKS, Job
from melfeed.preparation.options import AudioPolicy, pitch_policy, track_settings
from melfeed.preparation.segmenting import segmented
from melfeed.preparation.vocabularies import TokenOptions, with_tokens
from melfeed.recipes import FastSpeech2, Recipe, Singing, SpeedySpeech
from melfeed.recipes.custom import Custom

_ORDER = (*PHONES, *SPECTRA, *TRACKS, *SINGING)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `prepare` that shape the data, as given."""

    recipe: Recipe | None
    features: str | Preset | None
    alignments: Alignments | None
    tokenizer: Any
    vocab: Any
    unknown: Any
    pitch: Mapping[str, Any] | None
    energy: Mapping[str, Any] | None
    channel: int | str | None
    peak: float | None
    trim: float | None
    max_seconds: float | None
    keep_audio: bool


def job_for(corpus: Corpus, request: Request, earlier: Frontend, fixed: bool, stored: Set[str]) -> Job:
    """Settings that are not given are those of the `earlier` frontend. Fields `stored` already are kept up."""
    recipe, alignments, rows = request.recipe, request.alignments, corpus.rows
    table = corpus.table if recipe is None else recipe.view(corpus.table)
    audio = AudioPolicy.of(earlier.settings.get("audio", {}), request.channel, request.peak, request.trim)
    derived, grid = _missing(table, request, stored), _grid(table, request, earlier)
    max_seconds, max_phones = _limits(request, grid)
    segments = None
    if max_seconds and alignments and "durations" in derived:
        segments = segmented(table, rows, alignments, grid.hop_length / grid.rate, max_seconds, max_phones)
    if segments and request.tokenizer is not None:
        raise OptionError("segments take their tokens from the alignments, as they have no text. Leave tokenizer out.")
    if segments:
        table, rows = segments.table, np.arange(len(segments.parents))

    options = TokenOptions(
        tokenizer=request.tokenizer,
        vocab=request.vocab,
        unknown=request.unknown,
        add_blank=getattr(recipe, "add_blank", None),
        singing=isinstance(recipe, Singing),
        earlier=earlier,
        fixed=fixed,
    )
    table, encoder, notes = with_tokens(table, rows, options, derived, alignments is not None)
    derived -= table.columns.keys() - {"audio"}
    if recipe and not request.features and derived & set(SPECTRA) and grid != recipe.default_preset and not fixed:
        notes.append(f"the preset stays {grid.name}, though {recipe.name}'s own is {recipe.default_preset.name}")
    if request.features and table.columns.keys() & set(SPECTRA):  # it says what the corpus's own features are
        table = replace(table, frontend=replace(table.frontend, preset=grid))

    by_token = "durations" in derived or "durations" in table.columns
    tracks = {
        name: track_settings(
            name, earlier.settings.get(name, {}), getattr(request, name), by_token or name not in derived
        )
        for name in TRACKS
    }
    # Audio is large, so it is stored only where it is wanted, or is all that there is to store.
    keeps_audio = "audio" in derived or (not derived and (recipe is None or _wants_audio(request, stored)))
    fields = {name: field for name, field in table.fields.items() if keeps_audio or name not in ("audio", "rate")}
    for name in (name for name in _ORDER if name in derived):
        fields[name] = (
            Field(tracks[name]["level"]) if name in TRACKS else Field(SINGING.get(name, array_field(name).axis))
        )
    settings = {
        name: entry for name, entry in table.frontend.settings.items() if name in fields or name in ("tokens", "audio")
    }
    settings |= {
        name: entry for name, entry in tracks.items() if name in derived or (name == "pitch" and "note" in derived)
    }
    if derived and audio != AudioPolicy():
        _require_whole(fields, derived, audio)
        settings["audio"] = asdict(audio)
    elif not derived and (request.channel, request.peak, request.trim) != (None, None, None):
        raise OptionError(
            "channel, peak and trim act on recordings as features are derived, and none are. Leave them out."
        )
    pitch = pitch_policy(tracks["pitch"])
    if request.pitch and derived & {"pitch", "note"}:  # meet a bad setting now, not in every utterance
        pitch.track(np.zeros(grid.rate // 4 + 2 * grid.n_fft, np.float32), grid)
    return Job(
        table=table,
        rows=rows,
        fields=fields,
        derived=derived,
        preset=grid,
        audio=audio,
        pitch=pitch,
        settings=settings,
        alignments=alignments if "durations" in derived else None,
        encoder=encoder,
        segments=segments,
        max_seconds=max_seconds,
        exact_durations=isinstance(recipe, FastSpeech2 | SpeedySpeech),
        notes=(*(segments.notes if segments else ()), *notes),
    )


def _missing(table: Table, request: Request, stored: Set[str]) -> frozenset[str]:
    """The fields to derive: those that the recipe lacks or, without a recipe, the usual ones that the inputs allow."""
    has, aligned, can = table.columns.keys(), request.alignments is not None, set[str]()
    if aligned and "audio" not in has:
        raise OptionError(
            "alignments are placed on a recording's frames, and the corpus has no audio. Open the recordings."
        )
    if aligned and "durations" in has:
        raise OptionError("the corpus has durations of its own, which are never overwritten. Leave alignments out.")
    if "tokens" not in has and (aligned or isinstance(table.columns.get("text"), Texts)):
        can |= {"tokens", "tones"}
    if "audio" in has:
        can |= {*SPECTRA, *(["durations", *SINGING] if aligned else [])}
        # Built-in recipes take tracks by token, unless they are asked for by frame.
        by_frame = {*stored, *(() if request.recipe is None or "durations" in request.recipe.needs else TRACKS)}
        can |= {name for name in TRACKS if aligned or "durations" in has or name in by_frame or getattr(request, name)}
    wanted = {"tokens", "mel", *TRACKS} if request.recipe is None else set(request.recipe.needs)
    wanted |= stored
    wanted |= {name for name in TRACKS if getattr(request, name) and not isinstance(request.recipe, Singing)}
    wanted |= {"tokens", "durations"} if aligned else {"tokens"} if request.tokenizer or request.vocab else set()
    wanted |= set(SINGING) if wanted & SINGING.keys() else set()
    derived = (wanted & can) - has
    _require_usable(table, request, wanted, derived)
    if request.recipe is not None:
        future: dict[str, Any] = {**table.columns, **dict.fromkeys(derived)}
        request.recipe.require(replace(table, columns=future))
    # Stored audio is at the preset's rate, unless no preset is in play or the corpus's own features came from it.
    shaping = (request.features, request.channel, request.peak, request.trim)
    gridded = (
        any(option is not None for option in shaping) or not isinstance(request.recipe, Custom)
    ) and not has & set(SPECTRA)
    if _wants_audio(request, stored) and {"audio", "rate"} <= has and (derived - {"tokens", "tones"} or gridded):
        derived.add("audio")
    return frozenset(derived)


def _wants_audio(request: Request, stored: Set[str]) -> bool:
    return request.keep_audio or "audio" in stored or (request.recipe is not None and "audio" in request.recipe.needs)


def _require_usable(table: Table, request: Request, wanted: Set[str], derived: Set[str]) -> None:
    """Refuse settings that would do nothing, and fields of the corpus's own that the recipe could not take."""
    for name in wanted & table.columns.keys() & set(_ORDER):
        table.arrays(name)
    for name in TRACKS:
        own = table.fields.get(name)
        if getattr(request, name) and name not in derived and not (name == "pitch" and "note" in derived):
            reason = f"the corpus has its own {name}" if own else "the corpus has no audio"
            raise OptionError(f"{name}={getattr(request, name)!r} has no effect, since {reason}. Leave it out.")
        if (
            own
            and own.axis != "token"
            and isinstance(request.recipe, FastSpeech2)
            and name not in table.frontend.settings
        ):
            raise OptionError(f"the corpus's {name} is not one value for each token. Leave it out, to have it derived.")


def _grid(table: Table, request: Request, earlier: Frontend) -> Preset:
    own = table.frontend.preset if table.columns.keys() & set(SPECTRA) else None
    grid = preset(
        request.features or own or earlier.preset or (request.recipe.default_preset if request.recipe else "hifigan")
    )
    if own and own != grid:
        raise OptionError(
            f"the corpus already has features of the {own.name} preset, which differs from {grid.name} in "
            f"{listing(list(own.differences(grid)))}. Prepare from the recordings instead."
        )
    return grid


def _limits(request: Request, grid: Preset) -> tuple[float | None, int | None]:
    """The most seconds and phones that an utterance may have: the caller's, and those of the singing rules."""
    seconds = None if request.max_seconds is None else between("max_seconds", request.max_seconds, 0.1)
    if seconds and request.alignments is None:
        raise OptionError(f"max_seconds={seconds:g} cuts recordings at rests, so it needs alignments=.")
    if not isinstance(recipe := request.recipe, Singing) or request.alignments is None:
        return seconds, None
    longest = (recipe.max_seq_len - 2 + min(0, grid.first_centre // grid.hop_length)) * grid.hop_length / grid.rate
    phones = min(recipe.max_seq_len_txt, recipe.phoneme_pos_vocab_size - 1, recipe.syllable_pos_vocab_size - 1)
    return min(seconds or longest, longest), phones


def _require_whole(fields: Mapping[str, Field], derived: frozenset[str], audio: AudioPolicy) -> None:
    timed = [
        name
        for name, field in fields.items()
        if name not in derived and (field.axis in ("frame", "sample") or name == "durations")
    ]
    if audio.trim and timed:
        raise OptionError(
            f"trim={audio.trim:g} would put the corpus's own {listing(timed)} out of step. Pass trim=False."
        )
