"""An epoch of FastSpeech2 batches over LJSpeech's 13,100 lengths, against the usual ways and a plain copy.

Every way makes batches of 32 similar lengths from a warm page cache, and runs in a process of its own so that its
memory is its own. Peers get their best number of workers or threads.
"""

import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from harness import DATA, PrivateMemory, table

import melfeed as mf

BATCH, FIELDS = 32, ("tokens", "durations", "mel", "pitch", "energy")
ROUNDS, READY = 3, []


def lengths():
    samples, tokens = np.loadtxt(DATA / "ljspeech_full" / "lengths.tsv", int, skiprows=1, usecols=(1, 2)).T
    return samples // 256, tokens


def items():
    rng = np.random.default_rng(0)
    noise = rng.normal(-5, 2, (2000, 80)).astype(np.float32)
    for number, (frames, tokens) in enumerate(zip(*lengths(), strict=True)):
        yield {
            "id": f"LJ{number:05d}",
            "tokens": rng.integers(1, 80, tokens),
            "durations": rng.multinomial(frames, np.full(tokens, 1 / tokens)),
            "mel": noise[number % 1000 :][:frames],
            "pitch": rng.normal(200, 30, tokens).astype(np.float32),
            "energy": rng.normal(30, 9, tokens).astype(np.float32),
        }


def write(folder):
    corpus = mf.from_items(items())
    mf.prepare(corpus, folder / "store", recipe="fastspeech2", quiet=True)
    for item in corpus:
        for name in ("mel", "pitch", "energy"):
            np.save(folder / f"{item['id']}-{name}.npy", item[name])


def sorted_batches():
    order = np.argsort(lengths()[0])
    batches = [order[start : start + BATCH].tolist() for start in range(0, len(order), BATCH)]
    return [batches[k] for k in np.random.default_rng(0).permutation(len(batches))]


def drain(batches):
    for _ in batches:
        pass


def melfeed(folder, normalize, use=drain, **options):
    loader = mf.Loader(mf.open(folder / "store"), mf.recipe("fastspeech2", normalize=normalize), **options)
    return lambda: use(loader)


def plain_copy(folder, piece):
    """Two threads copy the mels' bytes, each into one buffer of `piece` bytes, or all to their own places."""
    source = np.ones(lengths()[0].sum() * 320, np.uint8)
    halves = np.array_split(source, 2)
    targets = [np.ones(piece or len(half), np.uint8) for half in halves]

    def copy(half, target):
        for start in range(0, len(half), len(target)):
            part = half[start : start + len(target)]
            np.copyto(target[: len(part)], part)

    pool = ThreadPoolExecutor(2)
    return lambda: drain(pool.map(copy, halves, targets))


def tensors_in_ram(folder, threads, use=drain):
    import torch
    from torch.nn.utils.rnn import pad_sequence

    torch.set_num_threads(threads)
    held = [{name: torch.tensor(item[name]) for name in FIELDS} for item in items()]
    batches = sorted_batches()

    def collate(rows):
        batch = {name: pad_sequence([held[row][name] for row in rows], batch_first=True) for name in FIELDS}
        return batch | {
            f"{name}_lengths": torch.tensor([len(held[r][name]) for r in rows]) for name in ("tokens", "mel")
        }

    return lambda: use(map(collate, batches))


def data_loader(dataset, workers, use=drain, **options):
    from torch.utils.data import DataLoader

    context = {"multiprocessing_context": "fork", "persistent_workers": True} if workers else {}
    loader = DataLoader(dataset, num_workers=workers, **context, **options)
    return lambda: use(loader)


def np_load(folder, workers, load=np.load, batches=None, **options):
    """As PaddleSpeech has it: ids and durations in the manifest, and a file each for mel, pitch and energy."""
    import torch

    rows = [{name: item[name] for name in ("id", "tokens", "durations")} for item in items()]

    class Files(torch.utils.data.Dataset):
        def __getitem__(self, row):
            stem = f"{folder}/{rows[row]['id']}"
            return rows[row] | {name: load(f"{stem}-{name}.npy") for name in ("mel", "pitch", "energy")}

    def padded(arrays):
        longest = max(map(len, arrays))
        return np.stack([np.pad(a, [(0, longest - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in arrays])

    def collate(batch):
        arrays = {name: padded([item[name] for item in batch]) for name in FIELDS}
        arrays |= {f"{name}_lengths": np.array([len(item[name]) for item in batch]) for name in ("tokens", "mel")}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    return data_loader(Files(), workers, batch_sampler=batches or sorted_batches(), collate_fn=collate, **options)


def lhotse(folder, workers, **options):
    """Precomputed features in npy files. It loads the mel alone, from batches of cuts made beforehand."""
    import torch
    from lhotse import CutSet, Features, MonoCut
    from lhotse.dataset import PrecomputedFeatures

    shift, cuts = 256 / 22050, []
    for number, frames in enumerate(lengths()[0].tolist()):
        name, seconds = f"LJ{number:05d}", frames * shift
        features = Features("mel", frames, 80, shift, 22050, 0, seconds, "numpy_files", str(folder), f"{name}-mel.npy")
        cuts.append(MonoCut(name, 0, seconds, 0, features=features))
    batches, strategy = (
        [CutSet.from_cuts(cuts[row] for row in rows) for rows in sorted_batches()],
        PrecomputedFeatures(),
    )

    class Batches(torch.utils.data.Dataset):
        def __len__(self):
            return len(batches)

        def __getitem__(self, number):
            return strategy(batches[number])

    return data_loader(Batches(), workers, batch_size=None, **options)


def timed(epoch):
    start = time.perf_counter()
    epoch()
    return time.perf_counter() - start


def begin(way, folder, options):
    """Set a way up in this process. Return its first epoch's seconds, and the peak of private memory."""
    warnings.simplefilter("ignore")
    with PrivateMemory() as memory:
        READY.append(way(folder, **options))
        first = timed(READY[-1])
    return first, memory.megabytes


def again(seconds):
    """The best of this process's epochs in about so many seconds."""
    times = [timed(READY[-1])]
    while sum(times) < seconds:
        times.append(timed(READY[-1]))
    return min(times)


def measure(way, folder, options):
    """The first epoch's seconds, the best later one's, and the peak of private memory."""
    first, megabytes = begin(way, folder, options)
    return first, min(again(0.75), again(0.75)), megabytes


WAYS = {
    "melfeed": (melfeed, [{"normalize": False, "batch_size": BATCH}]),
    "melfeed, to torch": (melfeed, [{"normalize": False, "batch_size": BATCH, "to": "torch"}]),
    "melfeed, normalising": (melfeed, [{"normalize": True, "batch_size": BATCH}]),
    "melfeed, normalising, max_frames=17_000": (melfeed, [{"normalize": True, "max_frames": 17_000}]),
    "plain copy of the mels, 2 threads": (plain_copy, [{"piece": None}]),
    "the same, over and over into 6 MB that stay in the cache": (plain_copy, [{"piece": 6_000_000}]),
    "tensors in RAM, `pad_sequence`": (tensors_in_ram, [{"threads": 1}, {"threads": 2}]),
    "Lhotse, mel only": (lhotse, [{"workers": 0}, {"workers": 2}]),
    "`np.load`, DataLoader": (np_load, [{"workers": 0}, {"workers": 2}]),
}


def main():
    spawn, runs = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        with ProcessPoolExecutor(1, spawn) as pool:
            pool.submit(write, Path(folder)).result()
        os.sync()  # or the disk's writing would compete with the first ways
        for name, (way, settings) in WAYS.items():
            for options in settings:
                pool = stack.enter_context(ProcessPoolExecutor(1, spawn))
                runs.append((name, pool, *pool.submit(begin, way, Path(folder), options).result(), []))
        for _ in range(ROUNDS):  # in turns, so that drift hits all alike
            for _, pool, _, _, times in runs:
                times.append(pool.submit(again, 0.7).result())
    slowest_first = sorted(runs, key=lambda run: -min(run[-1]))
    results = dict.fromkeys(WAYS) | {name: (first, min(times), mb) for name, _, first, mb, times in slowest_first}
    count, raw, normalising = len(lengths()[0]), results["melfeed"][1], results["melfeed, normalising"][1]
    rows = [
        [
            name,
            f"{count / best:,.0f}",
            f"{best / raw:.2f}",
            f"{best / normalising:.2f}",
            f"{first:.2f}",
            f"{memory:,.0f}",
        ]
        for name, (first, best, memory) in results.items()
    ]
    header = ["way", "utterances/s", "melfeed's speed to it", "when normalising", "first epoch, s", "private MB"]
    table("An epoch of FastSpeech2 batches", header, rows)


if __name__ == "__main__":
    main()
