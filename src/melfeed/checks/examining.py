"""Reading one utterance, each of its files once, and holding it to the rules."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from melfeed.checks.checksums import checksums_of
from melfeed.checks.rule import Roles, Rule, Utterance
from melfeed.checks.rules import RULES, SINGING, named
from melfeed.checks.sound import LOUDEST, PITCH_RANGE, is_voiced, levels_of, peak_of
from melfeed.corpus.arrays import Arrays, PackedArrays
from melfeed.corpus.audio import AudioFiles, Channels, Recording, mono, recording_of
from melfeed.corpus.columns import LazyNumbers, Numbers, Texts, digest
from melfeed.corpus.fields import UTTERANCE, rate_field
from melfeed.corpus.findings import MISALIGNED, UNREADABLE, Finding
from melfeed.corpus.padding import Array
from melfeed.corpus.store.stored import StoredArrays
from melfeed.corpus.table import Table
from melfeed.errors import DataError
from melfeed.features.presets import Preset, preset
from melfeed.features.resampling import resampled_length
from melfeed.io.audio import Sound
from melfeed.recipes import Asr, FastSpeech2, Recipe, Singing, SpeedySpeech
from melfeed.recipes.deepvoice3 import DeepVoice3

Shapes = tuple[tuple[str, tuple[int, ...]], ...]
ReadPhones = Callable[[str, float, float], list[str]]  # by id, seconds and the length of a frame

_ABOUT_SOUND = frozenset(["E18", "E23", "W10", "W11", "W12", "W13"])
_MISLEAD = frozenset(["E18", "E20", "E22", "E23", "E25", "E27", "E30", "W10", "W13", "W16"])  # a speaking rate


class Measures(NamedTuple):
    """What is kept of an utterance, to compare it with the others. 0 stands for unknown, except as a size."""

    fingerprint: int = 0
    rate: int = 0
    channels: int = 0
    size: int = 0  # letters or tokens
    span: float = 0  # the seconds, or hundreds of frames, in which they are spoken


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`screening` keeps to the rules by which a Loader leaves utterances out."""

    recipe: Recipe | None = None
    phones: ReadPhones | None = None
    subsampling: int | None = None
    screening: bool = False


def implied(table: Table, recipe: Recipe | None) -> Recipe | None:
    """The recipe given or, for a corpus with the singing model's fields, that model's."""
    return Singing() if recipe is None and {*Singing.needs} <= table.columns.keys() else recipe


def grid_of(table: Table, recipe: Recipe | None) -> Preset:
    """The preset that the table's frames have, or that `prepare` would give them."""
    return table.frontend.preset or (recipe.default_preset if recipe else preset())


def sound_in(table: Table, name: str, row: int) -> Sound:
    """One row of a field of samples, with all its channels. Its rate is 0 if nothing states it."""
    column, rates = table.arrays(name), table.columns.get(rate_field(name))
    if isinstance(column, AudioFiles):
        return column.sound(row)
    samples = column.sounds[row] if isinstance(column, Channels) else column.get(row)
    return Sound(samples, rates.get(row) if rates else getattr(table.frontend.preset, "rate", 0))


def letters_in(text: str) -> int:
    return sum(map(str.isalnum, text))


def _varies(values: Array) -> bool:
    """Two silences are equal without being copies."""
    return bool(values.size and (values.flat[0] != values.flat[values.size // 2] or (values != values.flat[0]).any()))


def _general_rules(table: Table, settings: Settings) -> tuple[Rule, ...]:
    recipe, needs = settings.recipe, settings.recipe.needs if settings.recipe else None
    transcribed = needs is None or any(name == "text" or name.startswith(("token", "target")) for name in needs)
    pitched = bool({"pitch", "f0_target"} & {*(table.columns if needs is None else needs)})
    codes = ["E25 W16"] * transcribed + ["E20 E22 E28"]
    if isinstance(recipe, FastSpeech2 | SpeedySpeech) or recipe is None:
        codes.append("E24")
    codes += ["E30"] * (isinstance(recipe, Asr) or settings.subsampling is not None)
    codes += ["W6"] * isinstance(recipe, DeepVoice3)
    codes.append("E18 W10" if pitched or (needs is None and settings.phones) else "W10 W13")
    return named(" ".join([*codes, "W11 W12 W9 W17"]))


class Examiner:
    """Examines the rows of one table. Several threads may share it."""

    def __init__(self, table: Table, settings: Settings) -> None:
        self.table, self.settings, recipe = table, settings, settings.recipe
        self.roles = Roles() if settings.screening else Roles.of(table)
        self._chain = SINGING if isinstance(recipe, Singing) and {*recipe.needs} <= table.columns.keys() else ()
        general = () if settings.screening else _general_rules(table, settings)
        self._general = [rule for rule in general if rule not in self._chain]
        self._grid = grid_of(table, recipe)
        self._subsampling = (settings.subsampling or 1) * getattr(recipe, "subsampling_factor", 1)
        columns = table.columns.items()
        self._arrays = {name: c for name, c in columns if isinstance(c, Arrays)}
        self._numbers = {name: c for name, c in columns if isinstance(c, Numbers) and not isinstance(c, LazyNumbers)}
        packed = {name for name, c in columns if isinstance(c, PackedArrays | StoredArrays)}
        at_hand = all(name in packed and not column.remote for name, column in self._arrays.items())
        self.gains_by_threads = bool(self.roles.sound) or not at_hand  # otherwise they only trade the GIL
        self._checksums = {} if settings.screening else checksums_of(table)
        self._vectors = {name for name in self._arrays if table.fields[name].axis == UTTERANCE}
        self._shaped = [name for name in self._arrays if name in self._vectors or name not in packed]
        self._texts = texts if isinstance(texts := table.columns.get("text"), Texts) else None

    @property
    def pace_unit(self) -> str:
        timed = self.roles.sound or self.table.frontend.preset
        return f"{'letters' if self._texts else 'tokens'} {'a second' if timed else 'in 100 frames'}"

    def __call__(self, row: int) -> tuple[list[Finding], Measures, Shapes]:
        table, name = self.table, self.table.ids.get(row)
        u = Utterance(table, row, table.fields, self.settings.recipe, roles=self.roles, subsampling=self._subsampling)
        findings, sound = self._read(u, name)
        if recording := sound and recording_of(*sound, None):
            findings += self._listen(u, name, recording)
        if sound and u.levels:  # mixing hides the flat tops of one channel
            several = sound.samples.ndim > 1
            u.channels = [levels_of(mono(one), sound.rate) for one in sound.samples.T] if several else [u.levels]
        findings = list(dict.fromkeys(findings))[: 1 if self._chain else None]  # a file may hold several fields
        fired = {finding.rule for finding in findings}
        for rules in () if self._chain and findings else (self._chain, self._general):
            for rule in rules:
                if fired.isdisjoint(rule.unless) and (message := rule.verdict(u)) is not None:
                    file = self.file_of(row) if rule.code in _ABOUT_SOUND else None
                    findings.append(Finding(name, rule.code, message, rule.severity, file))
                    fired.add(rule.code)
                    if rules is self._chain and rule.severity == "error":
                        return findings, Measures(), self._shapes(u)
        return findings, Measures() if self.settings.screening else self._measures(u, recording, fired), self._shapes(u)

    def file_of(self, row: int) -> str | None:
        """The row's sound file, if it has one."""
        with suppress(DataError):
            if isinstance(column := self.table.columns.get("audio"), AudioFiles):
                return column.whole_file(row)
        return None

    def _read(self, u: Utterance, name: str) -> tuple[list[Finding], Sound | None]:
        findings, sound, row = [], None, u.row
        read: dict[Arrays, str] = {}  # a column may go by two names
        for field, column in self._arrays.items():
            try:
                if field in self._checksums and (file := self._checksums[field].damaged(row)):
                    findings.append(RULES["E31"].finding(name, file, file))
                elif field == self.roles.sound:
                    sound = sound_in(self.table, field, row)
                    u.lengths[field] = len(sound.samples)
                else:
                    earlier = u.arrays.get(read.setdefault(column, field))
                    u.arrays[field] = values = column.get(row) if earlier is None else earlier
                    u.lengths[field] = len(values)
            except DataError as error:
                file = self.file_of(row) if field == "audio" else None
                findings.append(RULES[UNREADABLE].finding(name, error.reason, file))
        u.numbers = {field: column.get(row) for field, column in self._numbers.items()}
        u.text = self._texts.get(row) if self._texts else None
        u.frames = u.lengths.get(self.roles.frames)
        if u.frames == 0 and not self._chain:
            reason = f"its {self.roles.frames} has no frames. Compute it again, or leave the utterance out."
            findings.append(RULES[UNREADABLE].finding(name, reason))
            u.frames = None
            del u.arrays[self.roles.frames], u.lengths[self.roles.frames]
        return findings, sound

    def _listen(self, u: Utterance, name: str, recording: Recording) -> list[Finding]:
        samples, rate, grid, findings = recording.samples, int(recording.rate), self._grid, []
        if rate <= 0:
            u.peak = peak_of(samples)
            return []
        try:
            if not self.roles.frames:
                u.frames = grid.require_frames(resampled_length(len(samples), rate, grid.rate))
        except DataError as error:
            return [RULES[UNREADABLE].finding(name, error.reason, self.file_of(u.row))]
        levels = levels_of(samples, rate) if len(samples) else None
        u.peak = levels.peak if levels else 0
        if levels and levels.peak <= LOUDEST:
            u.levels = levels
            if u.arrays.keys().isdisjoint(("pitch", "voiced_target")) and not is_voiced(samples, rate, levels):
                u.unvoiced_in = PITCH_RANGE
        if self.settings.phones:
            try:
                u.phones = self.settings.phones(name, len(samples) / rate, grid.hop_length / grid.rate)
            except DataError as error:
                findings.append(RULES[MISALIGNED].finding(name, error.reason))
        return findings

    def _measures(self, u: Utterance, recording: Recording | None, fired: set[str]) -> Measures:
        content = u.arrays.get(self.roles.frames) if recording is None else recording.samples
        fingerprint = 0
        if content is not None and "E20" not in fired and _varies(content):
            fingerprint = u.levels.fingerprint if u.levels else digest(content)
        size, span, grid = 0, 0.0, self.table.frontend.preset
        worded = u.lengths.get(self.roles.tokens) if u.text is None else u.text.strip()
        if worded and fired.isdisjoint(_MISLEAD) and "note" not in u.fields:  # singing keeps no pace
            size = u.lengths[self.roles.tokens] if u.text is None else letters_in(u.text)
            if u.levels:
                span = u.levels.seconds - u.levels.lead - u.levels.tail
            elif u.frames and not self.roles.sound:
                span = u.frames * (grid.hop_length / grid.rate if grid else 0.01)
        rate, channels = recording[1:] if recording else (0, 0)
        return Measures(fingerprint, rate, channels, size, span)

    def _shapes(self, u: Utterance) -> Shapes:
        """What every utterance must share: the whole shape of a vector, and of any other array all but its length."""
        present = (name for name in self._shaped if name in u.arrays and (u.lengths[name] or name in self._vectors))
        return tuple((name, u.arrays[name].shape[name not in self._vectors :]) for name in present)
