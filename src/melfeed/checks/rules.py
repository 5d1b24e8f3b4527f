"""The table of rules. They run in order, and an error ends an utterance's checks."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from melfeed.checks.rule import Rule, Verdict, anywhere, first_of, measured
from melfeed.corpus.arrays import Arrays
from melfeed.corpus.columns import Numbers
from melfeed.corpus.fields import UTTERANCE
from melfeed.corpus.padding import Array
from melfeed.errors import listing
from melfeed.recipes import Asr, FastSpeech2, Recipe, Singing, SpeedySpeech
from melfeed.recipes.deepvoice3 import DeepVoice3
from melfeed.recipes.rows import Rows

_Tests = Iterator[tuple[Array, Callable[[int], str]]]


def _unequal_lengths(rows: Rows, recipe: Any) -> Verdict:
    def tests() -> _Tests:
        first_on_axis: dict[str, str] = {}
        for name, field in rows.table.fields.items():
            if field.axis != UTTERANCE and (first := first_on_axis.setdefault(field.axis, name)) != name:
                mine, theirs = rows.planned(name), rows.planned(first)
                yield mine != theirs, lambda k: f"its {name} has length {mine[k]}, but its {first} has {theirs[k]}"  # noqa: B023
            elif field.axis == UTTERANCE and isinstance(rows.table.columns[name], Arrays):
                sizes = rows.planned(name)
                usual = np.bincount(sizes).argmax()
                yield sizes != usual, lambda k: f"its {name} has length {sizes[k]}, but others have {usual}"  # noqa: B023

    return first_of(len(rows), tests())


def _not_finite(rows: Rows, recipe: Any) -> Verdict:
    def tests() -> _Tests:
        for name, column in rows.table.columns.items():
            if isinstance(column, Numbers):
                fires, found = measured(column.take(rows.rows), lambda values: ~np.isfinite(values))
            elif isinstance(column, Arrays) and rows.spans(name).dtype.kind == "f":
                fires, found = anywhere(rows, name, lambda values: ~np.isfinite(values))
            else:
                continue
            yield fires, lambda k: f"its {name} holds {found[k]}"  # noqa: B023

    return first_of(len(rows), tests())


def _frames_off(rows: Rows, fires: Callable[[Array, Array], Array], total: Array | None = None) -> Verdict:
    """Compare the mel's frames with a total: by default that of the durations."""
    frames = rows.lengths("mel")
    total = rows.pad("durations").reshape(len(rows), -1).sum(axis=1) if total is None else total
    return fires(abs(frames - total), frames), np.stack([total, frames], axis=1)


def _steps(rows: Rows, name: str) -> Array:
    """How far each value of a field lies above the one before."""
    block = rows.pad(name)
    return np.diff(block, prepend=block[:, :1])


def _syllable_frames(rows: Rows) -> Array:
    """The sum of the syllables' durations, each counted once."""
    first_phones = _steps(rows, "syllable_pos") != 0
    first_phones[:, :1] = True
    return np.asarray((rows.pad("syllable_duration_raw") * first_phones).sum(axis=1))


def _below_one(code: str, name: str) -> Rule:
    message = f"its {name} holds {{value}}. Values count from 1: correct the label."
    return Rule(code, lambda rows, _: anywhere(rows, name, lambda values: values < 1), message)


def _outside(code: str, name: str, option: str, applies: Callable[[Singing], bool] = lambda _: True) -> Rule:
    return Rule(
        code,
        lambda rows, r: anywhere(rows, name, lambda values: (values >= getattr(r, option)) & applies(r)),
        f"its {name} holds {{value}}, too high for {option}={{recipe.{option}}}. Correct the label, or raise that.",
    )


def _weight_outside(rows: Rows, recipe: Any) -> Verdict:
    column = rows.table.columns.get("weight")
    weights = column.take(rows.rows) if isinstance(column, Numbers) else np.ones(len(rows))
    return (weights < 0) | (weights > 1), weights


def _unspoken(rows: Rows, recipe: DeepVoice3) -> Verdict:
    symbols = [listing(list(map(repr, found))) for found in recipe.unspoken(rows)]
    return np.array([bool(found) for found in symbols]), symbols


_SUM = "its durations sum to {value[0]}, but its mel has {value[1]} frames"
_LENGTHS = Rule("E22", _unequal_lengths, "{value}. They must agree: make them again from the same recording.")
_FINITE = Rule("E20", _not_finite, "{value}. Compute it again, or leave the utterance out.")
_EXACT_SUM = Rule("E24", lambda rows, _: _frames_off(rows, lambda off, _: off > 0), f"{_SUM}. Align it again.")
_EMPTY_TARGET = Rule(
    "E25", lambda rows, r: (r.empty_targets(rows), None), "it has an empty target. Give it a transcript."
)
_UNSPOKEN = Rule("W6", _unspoken, "its text holds {value}, for which there is no id. Spell out whatever is spoken.")

# fmt: off
_SINGING = (
    _LENGTHS,
    Rule("E1", lambda rows, r: measured(rows.lengths("tokens"), lambda n: n > r.max_seq_len_txt),
         "it has {value} phones, over max_seq_len_txt={recipe.max_seq_len_txt}. Cut it at a rest, or raise that."),
    Rule("E2", lambda rows, _: measured(rows.lengths("tokens"), lambda n: n < 2),
         "its number of phones is {value}. It needs at least 2: join it to a neighbour."),
    _below_one("E3", "tokens"),
    _below_one("E4", "note"),
    _below_one("E5", "syllable_duration_raw"),
    _below_one("E6", "durations"),
    _below_one("E7", "syllable_pos"),
    _outside("E8", "syllable_pos", "syllable_pos_vocab_size"),
    Rule("E9", lambda rows, _: anywhere(rows, "syllable_pos", lambda rise: rise > 1, _steps(rows, "syllable_pos")),
         "its syllable_pos rises by {value}. Number the syllables without gaps."),
    Rule("E10", lambda rows, _: anywhere(rows, "syllable_pos", lambda fall: fall > 0, -_steps(rows, "syllable_pos")),
         "its syllable_pos falls by {value}. Number the syllables in order."),
    _outside("E11", "tokens", "vocab_size"),
    _outside("E12", "note", "note_vocab_size"),
    Rule("E13", lambda rows, r: anywhere(rows, "tokens", lambda position: position >= r.phoneme_pos_vocab_size,
                                         r.source_positions(rows, rows.pad("syllable_pos"))),
         "a phone is at position {value}, too high for phoneme_pos_vocab_size={recipe.phoneme_pos_vocab_size}. "
         "Cut it at a rest, or raise that."),
    Rule("E14", lambda rows, r: measured(rows.lengths("mel"), lambda frames: frames >= r.max_seq_len),
         "it has {value} frames, too many for max_seq_len={recipe.max_seq_len}. Cut it at a rest, or raise that."),
    _outside("E15", "syllable_duration_raw", "syllable_duration_vocab_size", lambda r: not r.bin_durations),
    Rule("W1", lambda rows, r: anywhere(rows, "syllable_duration_raw",
                                        lambda raw: (raw > r.bin_durations_max) & r.bin_durations),
         "a syllable lasts {value} frames, over bin_durations_max={recipe.bin_durations_max}, so it falls in the "
         "last bin. Raise that to tell such syllables apart."),
    Rule("E16", lambda rows, _: _frames_off(rows, lambda off, frames: off >= 0.02 * frames),
         f"{_SUM}, which is 2% or more off. Align it again."),
    Rule("W3", lambda rows, _: _frames_off(rows, lambda off, _: off > 0), f"{_SUM}. Adjust the last duration."),
    Rule("W4", lambda rows, r: measured(_syllable_frames(rows), lambda total: total > r.max_seq_len),
         "its syllables last {value} frames, over max_seq_len={recipe.max_seq_len}. Check their durations."),
    Rule("W5", lambda rows, _: _frames_off(rows, lambda off, frames: off > 0.1 * frames, _syllable_frames(rows)),
         "its syllables last {value[0]} frames, over 10% off its mel's {value[1]}. Check their durations."),
    Rule("E17", lambda rows, _: anywhere(rows, "syllable_pos", lambda change: change != 0,
                                         _steps(rows, "syllable_duration_raw") * (_steps(rows, "syllable_pos") == 0)),
         "syllable_duration_raw changes by {value} inside a syllable. Give all its phones the same one."),
    Rule("E18", lambda rows, _: (~rows.pad("voiced_target").any(axis=1), None),
         "it has no voiced frame. Check the recording and the range of pitch."),
    Rule("E19", lambda rows, _: measured(((rows.pad("f0_target") == 0) * rows.pad("voiced_target")).sum(axis=1),
                                         lambda count: count > 0),
         "{value} of its voiced frames have no pitch. Take both tracks from the same analysis."),
    _FINITE,
    Rule("E21", _weight_outside, "its weight is {value}. It must be from 0 to 1."),
)
# fmt: on


def rules_for(recipe: Recipe | None) -> tuple[Rule, ...]:
    """Every rule that a corpus must keep to feed this recipe, or any recipe."""
    if isinstance(recipe, Singing):
        return _SINGING
    if isinstance(recipe, FastSpeech2 | SpeedySpeech):
        return _LENGTHS, _FINITE, _EXACT_SUM
    if isinstance(recipe, DeepVoice3):
        return _LENGTHS, _FINITE, _UNSPOKEN
    return (_LENGTHS, _FINITE, _EMPTY_TARGET) if isinstance(recipe, Asr) else (_LENGTHS, _FINITE)


def screening_rules(recipe: Recipe) -> tuple[Rule, ...]:
    """The rules by which a Loader leaves utterances out, as the recipe's own system does."""
    if isinstance(recipe, Singing) and recipe.validate:
        return _SINGING
    return (_EMPTY_TARGET,) if isinstance(recipe, Asr) else ()
