"""The tests of the general rules. Each gives the value at fault, or None."""

import math

import numpy as np

from melfeed.checks.rule import Utterance
from melfeed.checks.sound import LOUDEST
from melfeed.corpus.clips import Clips
from melfeed.corpus.fields import UTTERANCE
from melfeed.errors import listing
from melfeed.recipes import Asr
from melfeed.recipes.rows import Context, Rows

SILENT_PEAK = 0.001  # -60 dB
MOST_CLIPPED = 0.0005
LONGEST_EDGE = 1.0  # seconds


def not_finite(u: Utterance) -> str | None:
    if not u.peak <= LOUDEST:
        return f"its samples reach {u.peak:g}, but must be finite and in [-1, 1]"
    for name, values in u.arrays.items():
        if values.dtype.kind in "fc" and not (finite := np.isfinite(values)).all():
            place = np.unravel_index(finite.argmin(), values.shape)
            return f"its {name} holds {values[place]} at position {place[0]}"
    return next((f"its {name} is {value}" for name, value in u.numbers.items() if not math.isfinite(value)), None)


def unequal_lengths(u: Utterance) -> str | None:
    first_on_axis: dict[str, str] = {}
    for name, length in u.lengths.items():
        first = first_on_axis.setdefault(axis := u.fields[name].axis, name)
        if axis != UTTERANCE and length != u.lengths[first]:
            return f"its {name} has length {length}, but its {first} has {u.lengths[first]}"
    return None


def wrong_sum(u: Utterance) -> str | None:
    durations = u.arrays.get("durations")
    if durations is None or u.frames is None:
        return None
    if durations.min(initial=0) < 0 or (durations.dtype.kind == "f" and (durations % 1).any()):
        return f"its durations hold {durations[(durations < 0) | (durations % 1 != 0)][0]:g}, which counts no frames"
    total = int(durations.sum())
    return None if total == u.frames else f"its durations sum to {total}, but it has {u.frames} frames"


def no_tokens(u: Utterance) -> str | None:
    names = u.recipe.targets(u.table).values() if isinstance(u.recipe, Asr) else [u.roles.tokens or "tokens"]
    for name in names:
        if u.lengths.get(name) == 0:
            return "it has an empty target" if isinstance(u.recipe, Asr) else "it has no tokens, as its text is empty"
    return "its text is empty" if names and not u.roles.tokens and u.phones is None and blank_text(u) else None


def blank_text(u: Utterance) -> bool | None:
    return (u.text is not None and not u.text.strip()) or None


def outside_vocabulary(u: Utterance) -> str | None:
    vocabularies = u.table.frontend.vocabularies
    for name, ids in u.arrays.items():
        if (name in vocabularies or name == u.roles.tokens) and ids.size and ids.dtype.kind in "iu":
            size = vocabularies[name].size if name in vocabularies else u.numbers.get("target_size", math.inf)
            if (least := ids.min()) < 0:
                return f"its {name} holds the id {least}, but ids count from 0"
            if (most := ids.max()) >= size:
                return f"its {name} holds the id {most}, but the vocabulary ends at {size - 1}"
    return None


def too_few_frames(u: Utterance) -> str | None:
    """CTC emits each token in a frame of its own, and a blank between two that are the same."""
    tokens, unit = u.arrays.get(u.roles.tokens), "tokens"
    if not u.roles.tokens and u.text is not None:
        tokens, unit = np.array(list(u.text)), "characters"
    if tokens is None or tokens.ndim != 1 or u.frames is None:
        return None
    needed, left = len(tokens) + np.count_nonzero(tokens[1:] == tokens[:-1]), -(-u.frames // u.subsampling)
    after = f", {left} after subsampling by {u.subsampling}" * (u.subsampling > 1)
    return (
        f"it has {u.frames} frames{after}, but CTC needs {needed} for its {len(tokens)} {unit}"
        if left < needed
        else None
    )


def unvoiced(u: Utterance) -> str | None:
    if u.unvoiced_in:
        return "no pitch from {:g} to {:g} Hz".format(*u.unvoiced_in)
    for name in ("voiced_target", "pitch"):
        if name in u.arrays and u.lengths[name] and not u.fields[name].normalized:
            return None if u.arrays[name].any() else f"no voiced frame: its {name} is all 0"
    return None


def unspoken(u: Utterance) -> str | None:
    (symbols,) = u.recipe.unspoken(Rows(u.table, np.array([u.row]), Context()))
    return listing(list(map(repr, symbols))) or None


def unknown_words(u: Utterance) -> int | None:
    if u.phones is not None:
        return u.phones.count("spn") or None
    vocabulary = u.table.frontend.vocabularies.get("tokens")
    mark = vocabulary.get("spn") if vocabulary else None
    return None if mark is None or "tokens" not in u.arrays else int((u.arrays["tokens"] == mark).sum()) or None


def silent(u: Utterance) -> float | None:
    return u.peak if u.levels and u.peak < SILENT_PEAK else None


def misstated(u: Utterance) -> tuple[float, float] | None:
    audio = u.table.columns.get("audio")
    return audio.misstated(u.row) if u.levels and isinstance(audio, Clips) else None


def clipped(u: Utterance) -> str | None:
    for number, levels in enumerate(u.channels):
        if levels.clipped > MOST_CLIPPED:
            whose = f"its channel {number}'s" if len(u.channels) > 1 else "its"
            return f"{levels.clipped:.2%} of {whose} samples lie flat at its peak of {levels.peak:.2f}"
    return None


def silent_edges(u: Utterance) -> tuple[float, float] | None:
    return (u.levels.lead, u.levels.tail) if u.levels and max(u.levels.lead, u.levels.tail) > LONGEST_EDGE else None
