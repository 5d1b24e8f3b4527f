"""Deciding what a run of `prepare` copies, what it derives, and with which settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.columns import Texts
from melfeed.corpus.fields import TOKEN, Field, array_field
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.table import Table
from melfeed.errors import OptionError, listing
from melfeed.features.presets import Preset, preset
from melfeed.features.tracks import PitchPolicy
from melfeed.options import between, check_keywords
from melfeed.preparation.alignments import Alignments
from melfeed.recipes import Recipe

_FROM_AUDIO = frozenset({"audio", "mel", "linear", "durations", "pitch", "energy"})


@dataclass(frozen=True)
class Job:
    """`fields` declares all that the store will hold. Its arrays are `copied` from the table or `derived`."""

    table: Table
    fields: Mapping[str, Field]
    copied: tuple[str, ...]
    derived: frozenset[str]
    preset: Preset
    pitch: PitchPolicy
    alignments: Alignments | None

    @property
    def reads_audio(self) -> bool:
        return bool(self.derived & _FROM_AUDIO) or self.alignments is not None

    @property
    def settings(self) -> dict[str, Mapping[str, Any]]:
        """How each field that has a choice was derived."""
        chosen = {
            "tokens": {"unit": "character" if self.alignments is None else "phone"},
            "pitch": asdict(self.pitch),
        }
        kept = {name: settings for name, settings in self.table.frontend.settings.items() if name in self.fields}
        return kept | {name: settings for name, settings in chosen.items() if name in self.derived}


def job_for(
    table: Table,
    recipe: Recipe | None,
    features: str | Preset | None,
    pitch: Mapping[str, Any] | None,
    alignments: Alignments | None,
    earlier: Frontend,
) -> Job:
    """The job for a table. Settings that are not given are those of the `earlier` frontend, or the defaults."""
    table = table if recipe is None else recipe.view(table)
    derived = _missing(table, recipe, alignments is not None)
    own = table.frontend.preset if table.columns.keys() & {"mel", "linear"} else None
    grid = preset(features or own or earlier.preset or (recipe.default_preset if recipe else "hifigan"))
    if own and own != grid:
        raise OptionError(
            f"the corpus already has features of the {own.name} preset, which differs from {grid.name} in "
            f"{listing(list(own.differences(grid)))}. Prepare from the recordings instead."
        )
    # Audio is large, so it is stored only for a recipe that reads it.
    keeps_audio = "audio" in derived or "audio" not in table.columns or not derived & _FROM_AUDIO
    fields = {name: field for name, field in table.fields.items() if keeps_audio or name not in ("audio", "rate")}
    for name in ("tokens", "durations", "mel", "linear", "pitch", "energy"):
        if name in derived:
            fields[name] = Field(TOKEN) if name in ("pitch", "energy") else array_field(name)
    copied = tuple(name for name in fields if name not in derived and isinstance(table.columns[name], Arrays))
    job = Job(
        table,
        fields,
        copied,
        derived,
        grid,
        _policy({**earlier.settings.get("pitch", {}), **(pitch or {})}),
        alignments,
    )
    if job.reads_audio and "audio" not in table.columns:
        raise OptionError(
            "alignments are placed on the frames of a recording, and the corpus has no audio. Open the recordings."
        )
    if "pitch" in derived:  # meet a bad setting now, not in every utterance
        job.pitch.track(np.zeros(grid.rate // 4 + 2 * grid.n_fft, np.float32), grid)
    return job


def _missing(table: Table, recipe: Recipe | None, aligned: bool) -> frozenset[str]:
    """The fields to derive: those that the recipe lacks or, without a recipe, all that the inputs allow."""
    has_audio, can = "audio" in table.columns, set[str]()
    if aligned or isinstance(table.columns.get("text"), Texts):
        can.add("tokens")
    if has_audio:
        can |= {"mel", "linear"}
        if aligned or "durations" in table.columns:
            can |= {"durations", "pitch", "energy"}
    if recipe is None:
        return frozenset(can - {"linear"} - table.columns.keys())
    wanted = {*recipe.needs, *(["tokens", "durations"] if aligned else [])}
    derived = (wanted & can) - table.columns.keys()
    future: dict[str, Any] = {**table.columns, **dict.fromkeys(derived)}
    recipe.require(replace(table, columns=future))
    return frozenset(derived | (wanted & {"audio"} if "rate" in table.columns else set()))


def _policy(settings: Mapping[str, Any]) -> PitchPolicy:
    check_keywords("pitch", PitchPolicy, settings)
    limits = {name: between(f"pitch {name}", settings[name], 0) for name in ("fmin", "fmax") if name in settings}
    return PitchPolicy(**{**settings, **limits})
