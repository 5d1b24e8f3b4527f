"""Epochs with features computed as they load, against Lhotse; and the custom and vocoder recipes, against plain loops.

Every way makes batches of similar lengths from a warm page cache. Lhotse's batches of cuts are made beforehand, and it
gets its best number of workers. Name some of the parts wav, flac and recipes to run only those.
"""

import multiprocessing
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from harness import DATA, apart, best_seconds, peak_megabytes, table
from loading import data_loader, drain, lengths, measure

import melfeed as mf

RATE, FILES, BATCH, SPEEDS = 16000, 128, 16, [0.9, 1.0, 1.1]
AUGMENT = [{"type": "speed_perturbation", "ratios": SPEEDS}, {"type": "spec_augment"}]


def write(folder, suffix):
    """Pieces of LibriSpeech, from 4 to 16 s long. Returns their hours."""
    files = sorted((DATA / "librispeech").rglob("*.flac"))
    speech, random = np.concatenate([soundfile.read(f, dtype="int16")[0] for f in files]), np.random.default_rng(0)
    counts = np.sort(random.integers(4 * RATE, 16 * RATE, FILES))
    for number, count in enumerate(counts):
        soundfile.write(folder / f"{number:04d}.{suffix}", speech[random.integers(len(speech) - count) :][:count], RATE)
    return counts.sum() / RATE / 3600


def melfeed(folder, augment):
    corpus = mf.from_items({"id": file.stem, "audio": file, "tokens": [1] * 40} for file in sorted(folder.iterdir()))
    loader = mf.Loader(corpus, "asr", features="kaldi", transforms=AUGMENT if augment else None, batch_size=BATCH)
    return lambda: drain(loader)


def lhotse(folder, augment, workers):
    import torch
    from lhotse import CutSet, Fbank, Recording
    from lhotse.dataset import OnTheFlyFeatures, PerturbSpeed, SpecAugment

    cuts = [Recording.from_file(file).to_cut() for file in sorted(folder.iterdir())]
    batches = [CutSet.from_cuts(cuts[start : start + BATCH]) for start in range(0, FILES, BATCH)]
    strategy, speed = OnTheFlyFeatures(Fbank()), PerturbSpeed([0.9, 1.1], p=2 / 3)
    masks = SpecAugment(num_frame_masks=2, max_frames_mask_fraction=1.0, p=1.0)

    class Batches(torch.utils.data.Dataset):
        def __len__(self):
            return len(batches)

        def __getitem__(self, number):
            features, frames = strategy(speed(batches[number]) if augment else batches[number])
            return masks(features) if augment else features, frames

    return data_loader(Batches(), workers, batch_size=None)


def features(suffix):
    rows = []
    with tempfile.TemporaryDirectory() as name:
        hours = write(folder := Path(name), suffix)
        for augment in (False, True):
            _, ours, memory = apart(measure, melfeed, folder, {"augment": augment})
            theirs, their_memory, workers = min(
                (*apart(measure, lhotse, folder, {"augment": augment, "workers": n})[1:], n)
                for n in (0, multiprocessing.cpu_count())
            )
            work = "speed, fbank, SpecAugment" if augment else "fbank"
            speeds = [f"{hours / ours:.2f}", f"{hours / theirs:.2f} ({workers} workers)", f"{theirs / ours:.1f}"]
            rows.append([work, *speeds, f"{memory:.0f}", f"{their_memory:.0f}"])
    header = ["work", "melfeed, hours/s", "Lhotse", "ratio", "melfeed, private MB", "Lhotse"]
    table(f"Features at load time, from {suffix}", header, rows)


def codec_ways(folder):
    """Codes of shape (T, 8) at LJSpeech's lengths."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    random, (frames, tokens) = np.random.default_rng(0), lengths()
    items = [
        {"id": str(k), "tokens": random.integers(80, size=n), "codes": random.integers(1024, size=(t, 8), dtype="i2")}
        for k, (t, n) in enumerate(zip(frames, tokens, strict=True))
    ]
    held = [{name: torch.tensor(item[name]) for name in ("tokens", "codes")} for item in items]
    batches = [batch.tolist() for batch in mf.plan(frames, tokens, batch_size=32)]

    def collate(rows):
        fields = {name: [held[row][name] for row in rows] for name in ("tokens", "codes")}
        return [(pad_sequence(v, batch_first=True), torch.tensor([len(x) for x in v])) for v in fields.values()]

    return (
        mf.from_items(items).save(folder),
        mf.recipe(fields=["tokens", "codes"]),
        lambda: drain(map(collate, batches)),
    )


def vocoder_ways(folder):
    """Windows of 32 frames, from utterances of LJSpeech's first lengths."""
    random = np.random.default_rng(0)
    noise = random.uniform(-1, 1, 1000 * 256).astype(np.float32)
    items = [
        {"id": str(k), "mel": noise[: t * 80].reshape(t, 80).copy(), "audio": noise[: t * 256].copy(), "rate": 22050}
        for k, t in enumerate(lengths()[0][:1024])
    ]
    store = mf.from_items(items, frontend=mf.Frontend(preset=mf.preset("hifigan"))).save(folder)

    def collate(rows):
        chosen = [items[row] for row in rows.tolist()]
        pairs = list(zip(chosen, random.integers([len(item["mel"]) - 31 for item in chosen]).tolist(), strict=True))
        mel = np.stack([item["mel"][start : start + 32] for item, start in pairs])
        return mel, np.stack([item["audio"][start * 256 : (start + 32) * 256] for item, start in pairs])

    def plain():
        drain(map(collate, random.permutation(len(items)).reshape(-1, 32)))

    return store, "vocoder", plain


def recipes():
    rows = []
    for name, make in {"custom, to `pad_sequence`": codec_ways, "vocoder, to `np.stack`": vocoder_ways}.items():
        with tempfile.TemporaryDirectory() as folder:
            store, recipe, by_hand = make(Path(folder) / "store")
            epoch, count = partial(drain, mf.Loader(store, recipe, batch_size=32)), len(store)
            epoch()  # so that loading the kernels is not counted
            memory = f"{peak_megabytes(partial(drain, mf.Loader(store, recipe, batch_size=32))):.0f}"
            ours, plain = best_seconds({"melfeed": epoch, "plain": by_hand}, repeats=15).values()
        rows.append([name, f"{count / ours:,.0f}", f"{count / plain:,.0f}", f"{plain / ours:.1f}", memory])
    header = ["recipe", "melfeed, utterances/s", "plain", "ratio", "melfeed's peak MB"]
    table("Recipes against collation in RAM", header, rows)


def main(parts=("wav", "flac", "recipes")):
    for part in parts:
        recipes() if part == "recipes" else features(part)


if __name__ == "__main__":
    main(*filter(None, [sys.argv[1:]]))
