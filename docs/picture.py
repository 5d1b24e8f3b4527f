"""Draw the README's picture, one batch of the demo's synthetic corpus: python docs/picture.py docs/batch.png"""

import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import melfeed as mf
from melfeed.demo.voice import VOWELS, write_corpus

UTTERANCES, MAX_FRAMES, ROWS = 240, 1000, 4


def draw(batch, frontend):
    rows, longest, bands = batch["speech"].shape
    figure = Figure(figsize=(10, 1.2 + 0.8 * rows), layout="constrained")
    for k, axes in enumerate(figure.subplots(rows, sharex=True)):
        frames, tokens = batch["speech_lengths"][k], batch["text_lengths"][k]
        mel = frontend.denormalize(batch["speech"][k, :frames])
        hertz = frontend.denormalize(batch["pitch"][k, :tokens, 0], "pitch")
        bounds = np.cumsum([0, *batch["durations"][k, :tokens]])
        axes.imshow(mel.T, "magma", vmin=-9, vmax=1, origin="lower", aspect="auto", extent=(0, frames, 0, bands))
        axes.axvspan(frames, longest, facecolor="0.93", edgecolor="0.6", hatch="////", linewidth=0)
        axes.vlines(bounds[1:-1], 0, bands, "white", linewidth=0.5, alpha=0.6)
        axes.set(xlim=(0, longest), ylim=(0, bands), yticks=[])
        axes.set_ylabel(batch["ids"][k], rotation=0, ha="right", va="center", fontsize=9)
        pitch = axes.twinx()
        pitch.set(ylim=(0, 650), yticks=[100, 500], yticklabels=["100 Hz", "500 Hz"])
        pitch.tick_params(labelsize=8, colors="darkcyan")
        phones = frontend.decode(batch["text"][k, :tokens])
        for phone, value, start, end in zip(phones, hertz, bounds[:-1], bounds[1:], strict=True):
            axes.text((start + end) / 2, bands + 2, phone, ha="center", va="bottom", fontsize=8)
            if phone in VOWELS:
                pitch.hlines(value, start, end, "cyan", linewidth=2.5)
    axes.set_xlabel("frames")
    figure.suptitle("One FastSpeech2 batch: mels, phones, durations and pitch. Padding is hatched.", fontsize=12)
    return figure


def main(file):
    with TemporaryDirectory() as temporary:
        corpus, path = Path(temporary, "corpus"), Path(temporary, "store")
        write_corpus(corpus, UTTERANCES)
        store = mf.prepare(mf.open(corpus), path, recipe="fastspeech2", alignments=corpus / "TextGrid", quiet=True)
        batch = next(b for b in mf.Loader(store, "fastspeech2", max_frames=MAX_FRAMES) if len(b["ids"]) == ROWS)
        draw(batch, store.frontend).savefig(png := io.BytesIO(), dpi=100)
    Image.open(png).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(file, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
