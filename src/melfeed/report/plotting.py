"""An utterance or a batch as a Matplotlib figure."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from melfeed.corpus.corpus import Corpus
from melfeed.corpus.items import from_items
from melfeed.corpus.padding import Array
from melfeed.errors import OptionError, listing
from melfeed.report.scene import colour_range, pitch_ceiling, scene_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SPECTRA = ("mel", "mels", "mel_target", "speech", "feats", "input1", "linear")
_MARGINS = {"left": 0.045, "right": 0.95, "bottom": 0.13, "top": 0.83}  # a layout engine would draw it all twice
_MOST_ROWS, _MOST_PHONES, _TITLE = 12, 300, 110


def plot(what: Corpus | Mapping[str, Any], utterance: str | int | None = None) -> "Figure":  # noqa: UP037
    """Draw `plot(corpus, id)`: a mel, with its pitch and phones. Or `plot(batch)`: its first mels, and their padding.

    An utterance's own dict will do too, though it has no vocabulary to name its phones.

    >>> import numpy as np, melfeed as mf
    >>> corpus = mf.from_items([{"id": "a", "tokens": ["h", "i"], "durations": [4, 5], "mel": np.eye(9, 80)}])
    >>> [label.get_text() for label in plot(corpus, "a").axes[0].texts]
    ['h', 'i']
    """
    if isinstance(what, Corpus) and utterance is not None:
        return _utterance(what, utterance)
    if isinstance(what, Mapping) and utterance is None and what.keys() & {"id", "ids"}:
        return _batch(what) if "ids" in what else _utterance(from_items([what]), 0)
    given = "a whole corpus" if isinstance(what, Corpus) else f"{what!r:.60}"
    raise OptionError(f"cannot plot {given}. Give a corpus and an utterance's id or position, or else a batch.")


def _label(text: str) -> str:
    """Characters that Matplotlib's fonts lack are transliterated, where they would be drawn as boxes."""
    from anyascii import anyascii
    from matplotlib import font_manager, rcParams

    families = (font_manager.FontProperties(family=[name]) for name in rcParams["font.family"])
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in families]
    drawn = (c if any(font.get_char_index(ord(c)) for font in fonts) else anyascii(c) or "?" for c in text[:_TITLE])
    return "".join(drawn) + "..." * (len(text) > _TITLE)


_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def _show(axes: Any, mel: Array, step: float, limits: tuple[float, float]) -> None:
    extent = (0, len(mel) * step, 0, mel.shape[1])
    axes.imshow(mel.T, "magma", vmin=limits[0], vmax=limits[1], origin="lower", aspect="auto", extent=extent)


def _utterance(corpus: Corpus, key: str | int) -> Figure:
    from matplotlib import pyplot

    scene = scene_of(corpus.table, int(corpus.rows_of([key])[0]))
    if scene.mel is None:
        corpus[key]  # an unreadable file has an error of its own
        raise OptionError(
            f"{scene.id} has no mel, and no audio to compute one from. Its fields: {listing([*corpus.fields])}."
        )
    figure, axes = pyplot.subplots(figsize=(13, 3.8), gridspec_kw=_MARGINS)
    step = scene.frame_seconds or 1
    _show(axes, scene.mel, step, colour_range(scene.mel))
    axes.set(xlabel="seconds" if scene.grid else "frames", ylabel="band")
    figure.suptitle(_label(f"{scene.id}: {scene.text}" if scene.text else scene.id), fontsize=11, **_PLAIN)
    if 0 < len(scene.bounds) <= _MOST_PHONES:
        axes.vlines(np.array(scene.bounds[1:-1]) * step, 0, scene.mel.shape[1], "white", linewidth=0.5, alpha=0.5)
        style = {"ha": "center", "va": "bottom", "fontsize": 7, "rotation": 90 * (len(scene.symbols) > 30), **_PLAIN}
        for symbol, (start, end) in zip(scene.symbols, pairwise(scene.bounds), strict=True):
            if end > start:
                axes.text((start + end) / 2 * step, 1.01, _label(symbol), transform=axes.get_xaxis_transform(), **style)
    if scene.hertz is not None:
        pitch = axes.twinx()
        pitch.plot((np.arange(len(scene.hertz)) + 0.5) * step, np.where(scene.hertz > 0, scene.hertz, np.nan), "cyan")
        pitch.set(ylabel="pitch in Hz", ylim=(0, pitch_ceiling(scene.hertz)))
    return figure


def _batch(batch: Mapping[str, Any]) -> Figure:
    from matplotlib import pyplot

    for name in dict.fromkeys([*filter(batch.__contains__, _SPECTRA), *batch]):
        block = batch[name].detach().cpu().numpy() if hasattr(batch[name], "detach") else batch[name]
        if isinstance(block, np.ndarray) and block.ndim == 4 and block.shape[2] == 1:  # channels first
            block = block[:, :, 0].transpose(0, 2, 1)
        if isinstance(block, list | np.ndarray) and len(block) and np.ndim(block[0]) == 2 and block[0].shape[1] > 1:
            break
    else:
        raise OptionError(
            f"the batch has no array of (rows, frames, features) to draw. Its keys: {listing([*batch], 20)}."
        )
    rows, longest = block[:_MOST_ROWS], max(map(len, block))
    lengths = [len(np.trim_zeros(row.any(axis=1), "b")) for row in block]
    limits = colour_range(np.concatenate([row[:length] for row, length in zip(rows, lengths, strict=False)]))
    size = (11, 0.9 + 0.8 * len(rows))
    figure, grid = pyplot.subplots(len(rows), figsize=size, sharex=True, squeeze=False, layout="constrained")
    for axes, row, length, utterance in zip(grid[:, 0], rows, lengths, batch["ids"], strict=False):
        _show(axes, row[: max(1, length)], 1, limits)
        axes.axvspan(length, longest, facecolor="0.93", edgecolor="0.7", hatch="//", linewidth=0)
        axes.set(xlim=(0, longest), yticks=[])
        axes.set_ylabel(_label(str(utterance)[-24:]), rotation=0, ha="right", va="center", fontsize=8, **_PLAIN)
    grid[-1, 0].set_xlabel("frames")
    padding = 1 - sum(lengths) / max(1, len(block) * longest)
    figure.suptitle(_label(f"{name}: {len(rows)} of {len(block)} rows, {padding:.1%} padding"), fontsize=11, **_PLAIN)
    return figure
