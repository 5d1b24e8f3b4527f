"""The table of rules, which `check`, `prepare` and the Loader share."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from melfeed.checks import faults
from melfeed.checks.rule import Rule, Utterance
from melfeed.corpus.findings import Finding
from melfeed.corpus.padding import Array


def _when(value: Any, fires: Any) -> Any:
    return value if fires else None


def _first(values: Array, fires: Array) -> Any:
    return values[fires][0] if fires.any() else None


def _below_one(code: str, name: str) -> Rule:
    message = f"its {name} holds {{value}}. Values count from 1: correct the label."
    return Rule(code, f"{name} below 1", message, lambda u: _first(u.arrays[name], u.arrays[name] < 1))


def _outside(code: str, name: str, option: str, applies: Callable[[Any], bool] = lambda _: True) -> Rule:
    return Rule(
        code,
        f"{name} past {option}",
        f"its {name} holds {{value}}, too high for {option}={{recipe.{option}}}. Correct the label, or raise that.",
        lambda u: _first(u.arrays[name], u.arrays[name] >= getattr(u.recipe, option)) if applies(u.recipe) else None,
    )


def _steps(u: Utterance, name: str = "syllable_pos") -> Array:
    values = u.arrays[name].astype(np.int64, copy=False)
    return values[1:] - values[:-1]


def _syllable_frames(u: Utterance) -> int:
    """The sum of the syllables' durations, each counted once."""
    raw = u.arrays["syllable_duration_raw"]
    return int(raw[0] + raw[1:][_steps(u) != 0].sum())


def _last_position(u: Utterance) -> int:
    """The highest position of a phone in its utterance or, with `relative_src_pos`, in its syllable."""
    relative = u.recipe.relative_src_pos
    return int(np.unique_counts(u.arrays["syllable_pos"]).counts.max()) if relative else u.lengths["tokens"]


def _off(u: Utterance, fires: Callable[[int, int], bool], total: int | None = None) -> Any:
    """Compare the mel's frames with a total: by default that of the durations."""
    frames, total = u.lengths["mel"], u.arrays["durations"].sum() if total is None else total
    return _when((total, frames), fires(abs(frames - total), frames))


_SUM = "its durations sum to {value[0]}, but its mel has {value[1]} frames"
_CUT = "Cut it at a rest, or raise that."
_UNVOICED = "it has {value}. Listen to it, or widen the range of pitch."

# fmt: off
_TABLE = (
    Rule("E23", "missing or damaged file"),
    Rule("E26", "malformed manifest or repeated id"),
    Rule("E27", "alignment missing or unfit"),
    Rule("E32", "the recipe needs a field that is missing"),
    Rule("E31", "store file fails its checksum",
         "{value} does not match its checksum. Restore the store from a copy, or delete it and make it again."),
    Rule("E20", "NaN or infinity", "{value}. Compute it again, or leave the utterance out.", faults.not_finite),
    Rule("E22", "lengths disagree", "{value}. They must agree: make them again from the same recording.",
         faults.unequal_lengths, ("E25",)),
    Rule("E24", "durations miss the frame count", "{value}. Align it again.", faults.wrong_sum, ("E20", "E22", "E25")),
    Rule("E25", "empty text or target", "{value}. Give it a transcript.", faults.no_tokens, ("E27",)),
    Rule("E28", "token outside the vocabulary", "{value}. Make its ids again with this vocabulary.",
         faults.outside_vocabulary),
    Rule("E30", "too few frames for CTC", "{value}. Check its transcript, or use less subsampling or larger tokens.",
         faults.too_few_frames, ("E22", "E23")),
    Rule("E18", "no voiced frame", _UNVOICED, faults.unvoiced),
    Rule("E29", "same audio in two splits",
         "its audio is that of {value[0]}, but it is in {value[1]!r} and that in {value[2]!r}. Keep one of them."),
    Rule("W6", "symbols with no id", "its text holds {value}, for which there is no id. Spell out whatever is spoken.",
         faults.unspoken),
    Rule("W7", "duplicate audio", "its audio is that of {value}. Keep one of them."),
    Rule("W8", "unusual speaking rate",
         "it has {value[0]:.3g} {value[1]}, where {value[2]} usually has {value[3]:.3g}. "
         "Check that the transcript is this recording's, and whole."),
    Rule("W9", "spn in the alignment",
         "its alignment has {value} 'spn', the aligner's mark for a word that it did not know. "
         "Add the word to the aligner's dictionary, and align it again.", faults.unknown_words),
    Rule("W10", "silence", "it is silent: its peak is {value:.2g}. Replace it, or leave it out.", faults.silent,
         ("E18",)),
    Rule("W11", "clipping", "{value}. Listen for distortion.", faults.clipped),
    Rule("W12", "long silent edge",
         "it has {value[0]:.1f} s of silence at its start and {value[1]:.1f} s at its end. To cut it, prepare with "
         "trim=40 (--trim 40).", faults.silent_edges, ("W10", "E18")),
    Rule("W13", "no voiced frame", "it has {value}, so it may be noise or a whisper. Listen to it.", faults.unvoiced,
         ("W10",)),
    Rule("W14", "mixed sample rates",
         "its rate is {value[0]} Hz, but most are at {value[1]} Hz. `prepare` resamples it: check that it belongs."),
    Rule("W15", "mixed channels",
         "its number of channels is {value[0]}, but most have {value[1]}. Channels are mixed, unless `prepare` is "
         "given channel=."),
    Rule("W16", "empty text beside tokens", "its text is empty, though it has tokens. Give it a transcript.",
         faults.blank_text, ("E25", "E27")),
    Rule("W17", "wrong duration",
         "its duration is given as {value[0]:g} s, but its file lasts {value[1]:.2f} s, and the shorter is read. "
         "Correct it, or give it an offset if it is a part.", faults.misstated),

    Rule("E1", "too many phones", f"it has {{value}} phones, over max_seq_len_txt={{recipe.max_seq_len_txt}}. {_CUT}",
         lambda u: _when(n := u.lengths["tokens"], n > u.recipe.max_seq_len_txt)),
    Rule("E2", "too few phones", "its number of phones is {value}. It needs at least 2: join it to a neighbour.",
         lambda u: _when(n := u.lengths["tokens"], n < 2)),
    _below_one("E3", "tokens"),
    _below_one("E4", "note"),
    _below_one("E5", "syllable_duration_raw"),
    _below_one("E6", "durations"),
    _below_one("E7", "syllable_pos"),
    _outside("E8", "syllable_pos", "syllable_pos_vocab_size"),
    Rule("E9", "syllable_pos skips", "its syllable_pos rises by {value}. Number the syllables without gaps.",
         lambda u: _first(rise := _steps(u), rise > 1)),
    Rule("E10", "syllable_pos falls", "its syllable_pos falls by {value}. Number the syllables in order.",
         lambda u: _first(fall := -_steps(u), fall > 0)),
    _outside("E11", "tokens", "vocab_size"),
    _outside("E12", "note", "note_vocab_size"),
    Rule("E13", "position past phoneme_pos_vocab_size",
         "a phone is at position {value}, too high for phoneme_pos_vocab_size={recipe.phoneme_pos_vocab_size}. " + _CUT,
         lambda u: _when(last := _last_position(u), last >= u.recipe.phoneme_pos_vocab_size)),
    Rule("E14", "too long", "it has {value} frames, too many for max_seq_len={recipe.max_seq_len}. " + _CUT,
         lambda u: _when(frames := u.lengths["mel"], frames >= u.recipe.max_seq_len)),
    _outside("E15", "syllable_duration_raw", "syllable_duration_vocab_size", lambda recipe: not recipe.bin_durations),
    Rule("W1", "syllable past the last bin",
         "a syllable lasts {value} frames, over bin_durations_max={recipe.bin_durations_max}, so it falls in the "
         "last bin. Raise that to tell such syllables apart.",
         lambda u: _first(raw := u.arrays["syllable_duration_raw"],
                          (raw > u.recipe.bin_durations_max) & u.recipe.bin_durations)),
    Rule("E16", "durations far off the frame count", f"{_SUM}, which is 2% or more off. Align it again.",
         lambda u: _off(u, lambda off, frames: off >= 0.02 * frames)),
    Rule("W3", "durations slightly off the frame count", f"{_SUM}. Adjust the last duration.",
         lambda u: _off(u, lambda off, _: off > 0)),
    Rule("W4", "syllables too long in all",
         "its syllables last {value} frames, over max_seq_len={recipe.max_seq_len}. Check their durations.",
         lambda u: _when(total := _syllable_frames(u), total > u.recipe.max_seq_len)),
    Rule("W5", "syllables far off the frame count",
         "its syllables last {value[0]} frames, over 10% off its mel's {value[1]}. Check their durations.",
         lambda u: _off(u, lambda off, frames: off > 0.1 * frames, _syllable_frames(u))),
    Rule("E17", "a syllable with two durations",
         "syllable_duration_raw changes by {value} inside a syllable. Give all its phones the same one.",
         lambda u: _first(change := _steps(u, "syllable_duration_raw"), (change != 0) & (_steps(u) == 0))),
    Rule("E19", "voiced frames with no pitch",
         "{value} of its voiced frames have no pitch. Take both tracks from the same analysis.",
         lambda u: np.count_nonzero((u.arrays["f0_target"] == 0) * u.arrays["voiced_target"]) or None),
    Rule("E21", "weight outside 0 to 1", "its weight is {value}. It must be from 0 to 1.",
         lambda u: _when(weight := u.numbers.get("weight", 1), not 0 <= weight <= 1)),
)
# fmt: on

RULES = {rule.code: rule for rule in _TABLE}


def named(codes: str) -> tuple[Rule, ...]:
    """The rules of these codes, in order."""
    return tuple(RULES[code] for code in codes.split())


# In the order of the singing model's own validation, where an error ends an utterance's checks.
SINGING = named("E22 E1 E2 E3 E4 E5 E6 E7 E8 E9 E10 E11 E12 E13 E14 E15 W1 E16 W3 W4 W5 E17 E18 E19 E20 E21")


def grouped(findings: Iterable[Finding]) -> list[tuple[Rule, list[Finding]]]:
    """Each rule that fired with its findings: errors first, then the most frequent."""
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.rule, []).append(finding)
    pairs = [(RULES.get(code) or Rule(code, ""), found) for code, found in groups.items()]
    return sorted(pairs, key=lambda pair: (pair[0].severity, -len(pair[1])))
