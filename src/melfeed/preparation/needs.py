"""Deciding which fields a run derives."""

from collections.abc import Set
from dataclasses import replace
from typing import Any

import numpy as np

from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.fields import TOKEN
from melfeed.corpus.store.stored import StoredArrays
from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.preparation.job import DERIVABLE, SINGING, SPECTRA, TRACKS
from melfeed.preparation.request import Request
from melfeed.recipes import FastSpeech2, Singing
from melfeed.recipes.custom import Custom


def missing_fields(table: Table, request: Request) -> frozenset[str]:
    """The fields that are wanted, that the table lacks, and that its audio, text and the alignments can give."""
    has, wanted = table.columns.keys(), _wanted(request)
    derived = (wanted & _possible(table, request)) - has
    _require_usable(table, request, wanted, derived)
    # Stored audio is at the preset's rate, unless no preset is in play or the corpus's own features came from it.
    has_preset = request.features is not None or request.shapes_audio or not isinstance(request.recipe, Custom)
    regrids = derived - {"tokens", "tones"} or (has_preset and not has & set(SPECTRA))
    if request.wants_audio and regrids and {"audio", "rate"} <= has and not has_prepared_audio(table):
        derived.add("audio")
    return frozenset(derived)


def has_prepared_audio(table: Table) -> bool:
    """Whether the table is a store whose audio is already what its features came from."""
    grid, rates = table.frontend.preset, table.columns.get("rate")
    if grid is None or not isinstance(table.columns.get("audio"), StoredArrays) or not isinstance(rates, Numbers):
        return False
    return bool((rates.take(np.arange(len(table.ids))) == grid.rate).all())


def _wanted(request: Request) -> set[str]:
    """Those of the recipe, the store and the options. A new store with no recipe gets the usual ones."""
    recipe = request.recipe
    wanted = {*request.stored, *(recipe.needs if recipe else () if request.stored else ("tokens", "mel", *TRACKS))}
    if not isinstance(recipe, Singing):
        wanted |= {name for name in TRACKS if getattr(request, name)}
    if request.alignments is not None:
        wanted |= {"tokens", "durations"}
    if request.tokenizer is not None or request.vocab is not None:
        wanted.add("tokens")
    return wanted | SINGING.keys() if wanted & SINGING.keys() else wanted


def _possible(table: Table, request: Request) -> set[str]:
    has, aligned, possible = table.columns.keys(), request.alignments is not None, set[str]()
    if "tokens" not in has and (aligned or isinstance(table.columns.get("text"), Texts)):
        possible |= {"tokens", "tones"}
    if "audio" in has and (request.recipe or aligned or "rate" in has or has <= {"audio", "text", "speaker"}):
        possible |= {*SPECTRA, *(["durations", *SINGING] if aligned else [])}
        # Built-in recipes take tracks by token, unless they are asked for by frame.
        by_frame = {*request.stored, *(TRACKS if isinstance(request.recipe, Custom) else ())}
        possible |= {n for n in TRACKS if aligned or "durations" in has or n in by_frame or getattr(request, n)}
    return possible


def _require_usable(table: Table, request: Request, wanted: Set[str], derived: Set[str]) -> None:
    """Refuse options that would do nothing, and a recipe that could not be fed."""
    if request.alignments is not None and "audio" not in table.columns:
        raise OptionError(
            "alignments are placed on a recording's frames, and the corpus has no audio. Open the recordings."
        )
    if request.alignments is not None and "durations" in table.columns:
        raise OptionError("the corpus has durations of its own, which are never overwritten. Leave alignments out.")
    for name in wanted & table.columns.keys() & set(DERIVABLE):
        table.arrays(name)
    for name in TRACKS:
        own = table.fields.get(name)
        if getattr(request, name) and name not in derived and not (name == "pitch" and "note" in derived):
            reason = f"the corpus has its own {name}" if own else "the corpus has no audio"
            raise OptionError(f"{name}={getattr(request, name)!r} has no effect, since {reason}. Leave it out.")
        chosen = name in table.frontend.settings
        if own and own.axis != TOKEN and isinstance(request.recipe, FastSpeech2) and not chosen:
            raise OptionError(f"the corpus's {name} is not one value for each token. Leave it out, to have it derived.")
    if request.recipe is not None:
        future: dict[str, Any] = {**table.columns, **dict.fromkeys(derived)}
        request.recipe.require(replace(table, columns=future))
