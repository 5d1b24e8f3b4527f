"""One utterance as it is drawn: its mel, pitch and phones on one axis of frames."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from melfeed.checks.examining import grid_of, sound_in
from melfeed.checks.rule import Roles
from melfeed.corpus.arrays import Arrays
from melfeed.corpus.audio import Recording, recording_of
from melfeed.corpus.columns import Texts
from melfeed.corpus.padding import Array
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedError
from melfeed.features.presets import Preset
from melfeed.features.tracks import phone_durations
from melfeed.preparation.alignments import Alignments
from melfeed.recipes import Recipe

_LOGARITHMS_BELOW = 12  # no pitch in Hz is so low, and no logarithm of one so high
_FRAMES_A_SECOND = 100  # assumed, to cut an utterance whose preset is unknown


@dataclass
class Scene:
    """`grid` is None if the frames' rate is unknown. `bounds` holds each phone's first frame, and then the end."""

    id: str
    text: str = ""
    mel: Array | None = None
    grid: Preset | None = None
    hertz: Array | None = None
    symbols: list[str] = field(default_factory=list)
    bounds: list[int] = field(default_factory=list)
    recording: Recording | None = None
    cut: bool = False

    @property
    def frame_seconds(self) -> float | None:
        return None if self.grid is None else self.grid.hop_length / self.grid.rate


def stored(table: Table, name: str, row: int) -> Array | None:
    """A field's array in its own units, if it is there and can be read."""
    if not isinstance(column := table.columns.get(name), Arrays):
        return None
    with suppress(MelfeedError):
        values = column.get(row)
        if table.fields[name].normalized and name in table.frontend.statistics:
            return table.frontend.denormalize(values, name)
        return abs(values) if values.dtype.kind == "c" else values
    return None


def stored_pitch(table: Table, row: int) -> Array | None:
    """A corpus's own pitch in Hz, by frame or by token, and 0 where it has none."""
    name = "f0_target" if "f0_target" in table.columns else "pitch"
    values = stored(table, name, row)
    if values is None or (table.fields[name].normalized and name not in table.frontend.statistics):
        return None
    values = np.nan_to_num(values.reshape(-1).astype(np.float64), posinf=0, neginf=0)
    return np.where(values > 1, np.exp(values), 0) if values.max(initial=0) < _LOGARITHMS_BELOW else values


def symbols_of(table: Table, name: str, ids: Array) -> list[str]:
    """Ids stand for themselves where no vocabulary names them."""
    with suppress(MelfeedError):
        return table.frontend.decode(ids, name)
    return [str(index) for index in ids.reshape(-1).tolist()]


def audible(table: Table, row: int) -> Recording | None:
    """The row's recording, if it has one that can be read."""
    with suppress(DataError):
        if (name := Roles.of(table).sound) and (whole := recording_of(*sound_in(table, name, row), None)).rate > 0:
            return whole._replace(samples=np.nan_to_num(whole.samples).clip(-1, 1))
    return None


def scene_of(
    table: Table, row: int, recipe: Recipe | None = None, aligned: Alignments | None = None, seconds: float = 3600
) -> Scene:
    """The first `seconds` of a row, with the mel and pitch computed if it lacks them. What is unreadable is absent."""
    roles, texts = Roles.of(table), table.columns.get("text")
    scene = Scene(table.ids.get(row), texts.get(row) if isinstance(texts, Texts) else "", grid=table.frontend.preset)
    scene.mel, whole = stored(table, "mel" if "mel" in table.columns else roles.frames, row), audible(table, row)
    if roles.frames == "linear" and whole:
        scene.mel = None  # a mel is easier to read
    if whole:
        scene.recording = whole._replace(samples=whole.samples[: round(seconds * whole.rate)].copy())
        scene.cut = len(whole.samples) > seconds * whole.rate
        with suppress(MelfeedError):
            if scene.mel is None:
                scene.grid = grid_of(table, recipe)
                scene.mel = scene.grid(*scene.recording[:2])
            if scene.grid:
                scene.hertz = scene.grid.pitch(*scene.recording[:2])
    if (tokens := stored(table, roles.tokens, row)) is not None:
        scene.symbols = symbols_of(table, roles.tokens, tokens)
    durations = stored(table, "durations", row)
    if aligned and whole and (grid := scene.grid):
        with suppress(DataError):
            length = len(whole.samples) / whole.rate
            labels, starts, ends, _, _, end = aligned.read(scene.id, length, grid.hop_length / grid.rate)
            frames = grid.frame_count(round(length * grid.rate))
            scene.symbols, durations, _ = phone_durations(labels, starts, ends, end, frames, grid)
    if scene.mel is None or scene.mel.ndim != 2 or not scene.mel.size:
        scene.mel = None
        return scene
    most = round(seconds / (scene.frame_seconds or 1 / _FRAMES_A_SECOND))
    scene.cut, scene.mel = scene.cut or len(scene.mel) > most + 4, scene.mel[: most + 4]
    _place(scene, len(scene.mel), durations, stored_pitch(table, row), table)
    return scene


def _place(scene: Scene, frames: int, durations: Array | None, pitch: Array | None, table: Table) -> None:
    """Put the phones, and any stored pitch, on the frames that are shown."""
    if durations is not None and durations.size == len(scene.symbols):
        ends = np.nan_to_num(durations.reshape(-1).astype(np.float64)).clip(0, frames).cumsum().clip(0, frames)
        scene.bounds = [0, *ends.astype(int).tolist()]
    if pitch is not None:
        by_token = "f0_target" not in table.columns and table.fields["pitch"].axis == "token"
        if not by_token:
            scene.hertz = pitch
        elif len(pitch) + 1 == len(scene.bounds):
            scene.hertz = np.repeat(pitch, np.diff(scene.bounds))
    scene.hertz = None if scene.hertz is None or not scene.hertz[:frames].any() else scene.hertz[:frames]


def colour_range(mel: Array) -> tuple[float, float]:
    """The values that the ends of a colour map stand for. A few extreme ones do not wash the picture out."""
    finite = mel[np.isfinite(mel)]
    low, high = np.percentile(finite, [2, 99.9]).tolist() if finite.size else (0, 0)
    return low, max(high, low + 1e-3)


def pitch_ceiling(hertz: Array) -> float:
    """A round top for an axis of pitch, with room above all but stray frames."""
    return float(np.ceil(1.2 * np.percentile(hertz[hertz != 0], 98) / 100).clip(min=1) * 100)
