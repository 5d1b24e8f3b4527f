"""The peer of `melfeed prepare`: mel, durations, and pitch and energy by phone, with one process for each core."""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import librosa
import numpy as np
import pyworld
import soundfile
from praatio import textgrid

RATE, HOP = 22050, 256
BANK = librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80, fmax=8000)


def utterance(corpus, out, name):
    samples = soundfile.read(corpus / "wavs" / f"{name}.wav", dtype="float32")[0]
    magnitude = np.abs(librosa.stft(np.pad(samples, 384, "reflect"), n_fft=1024, hop_length=HOP, center=False))
    mel, frames = np.log(np.maximum(BANK @ magnitude, 1e-5)).T, magnitude.shape[1]
    wide = samples.astype(np.float64)
    pitch = pyworld.stonemask(wide, *pyworld.dio(wide, RATE, frame_period=1000 * HOP / RATE), RATE)[:frames]
    voiced = np.flatnonzero(pitch)
    pitch = np.interp(np.arange(frames), voiced, pitch[voiced])
    grid = textgrid.openTextgrid(corpus / "TextGrid" / f"{name}.TextGrid", includeEmptyIntervals=True)
    phones = grid.getTier("phones").entries
    bounds = np.array([*(min(round(phone.start * RATE / HOP), frames) for phone in phones), frames])
    durations, arrays = np.diff(bounds), {"mel": mel}
    for key, track in (("pitch", pitch), ("energy", np.linalg.norm(magnitude, axis=0))):
        arrays[key] = np.diff(np.append(0, np.cumsum(track))[bounds]) / np.maximum(durations, 1)
    for key, array in arrays.items():
        np.save(out / f"{name}-{key}.npy", array)
    sums = {key: (len(array), array.sum(axis=0), (array**2).sum(axis=0)) for key, array in arrays.items()}
    return {"id": name, "phones": [phone.label or "sil" for phone in phones], "durations": durations.tolist()}, sums


def main(corpus, out):
    out.mkdir()
    names = [line.split("|")[0] for line in (corpus / "metadata.csv").read_text(encoding="utf-8").splitlines()]
    results = [utterance(corpus, out, names[0])]  # loads librosa's lazy modules once, before the fork
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        results += pool.starmap(utterance, [(corpus, out, name) for name in names[1:]])
    (out / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row, _ in results))
    for key in ("mel", "pitch", "energy"):
        count, total, squares = (sum(sums[key][part] for _, sums in results) for part in range(3))
        np.save(out / f"{key}_stats.npy", [total / count, np.sqrt(squares / count - (total / count) ** 2)])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
