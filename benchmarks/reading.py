"""Reading a corpus in place, from `mf.open` to an epoch of padded batches, against a bare loop over its arrays.

The bare loop parses no manifest, plans nothing and pads nothing: it reads each array and drops it. The page cache
is warm. The utterances have LJSpeech's lengths, or a quarter of them. "Bare" is the work that cannot be avoided,
shared among all cores: copying the files' bytes out of the page cache and, for gzip, inflating them with zlib.
"""

import json
import os
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import kaldi_native_io
import numpy as np
from harness import best_seconds, peak_megabytes, table
from loading import BATCH, drain, lengths

import melfeed as mf
from melfeed.threads import core_count


def utterances(count, shrink):
    rng = np.random.default_rng(0)
    sizes = (np.transpose(lengths())[:count] // shrink + 1).tolist()
    return {
        f"u{n:05d}": (rng.standard_normal((frames, 80), np.float32), size) for n, (frames, size) in enumerate(sizes)
    }


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def manifest(folder, items, filetype, locations):
    def row(name, location):
        mel, tokens = items[name]
        source = {"name": "input1", "feat": location, "filetype": filetype, "shape": mel.shape}
        return {"utt": name, "input": [source], "output": [{"name": "target1", "tokenid": " ".join("7" * tokens)}]}

    return write_lines(folder / "manifest.jsonl", map(row, items, locations, strict=True))


def dump(folder, items):
    """PaddleSpeech's FastSpeech2 dump, which has three files for each utterance."""
    rows, paths = [], []
    for name, (mel, tokens) in items.items():
        durations = np.diff(np.linspace(0, len(mel), tokens + 1).astype(int)).tolist()
        rows.append({"utt_id": name, "text": [7] * tokens, "speech_lengths": len(mel), "durations": durations})
        for key, array in {"speech": mel, "pitch": mel[:tokens, :1], "energy": mel[:tokens, 1:2]}.items():
            rows[-1][key] = f"{folder}/{name}_{key}.npy"
            np.save(rows[-1][key], array)
            paths.append(rows[-1][key])
    return write_lines(folder / "metadata.jsonl", rows), "fastspeech2", [lambda: drain(map(np.load, paths))]


def npy(folder, items, order):
    """A mel that was computed as (bands, frames) and saved as `mel.T` is in Fortran's order."""
    paths = [f"{folder}/{name}.npy" for name in items]
    for path, (mel, _) in zip(paths, items.values(), strict=True):
        np.save(path, np.asarray(mel, order=order))
    return manifest(folder, items, "npy", paths), "asr", [lambda: drain(map(np.load, paths))]


def kaldi(folder, items, compressed):
    writer = kaldi_native_io.CompressedMatrixWriter if compressed else kaldi_native_io.FloatMatrixWriter
    method = [kaldi_native_io.CompressionMethod.kSpeechFeature] if compressed else []
    with writer(f"ark,scp:{folder}/feats.ark,{folder}/feats.scp") as archive:
        for name, (mel, _) in items.items():
            archive.write(name, mel, *method)

    def in_order():
        with kaldi_native_io.SequentialFloatMatrixReader(f"ark:{folder}/feats.ark") as reader:
            drain(reader)

    def by_key():
        with kaldi_native_io.RandomAccessFloatMatrixReader(f"scp:{folder}/feats.scp") as reader:
            drain(map(reader.__getitem__, items))

    locations = (folder / "feats.scp").read_text().split()[1::2]
    return manifest(folder, items, "mat", locations), "asr", [in_order, by_key]


def hdf5(folder, items, compression):
    with h5py.File(folder / "feats.h5", "w") as file:
        for name, (mel, _) in items.items():
            file.create_dataset(name, data=mel, compression=compression)

    def loop():
        with h5py.File(folder / "feats.h5") as file:
            drain(file[name][()] for name in items)

    return manifest(folder, items, "hdf5", [f"{folder}/feats.h5:{name}" for name in items]), "asr", [loop]


# Each layout's peer, number of utterances, writer and the writer's options. A Loader's first epoch also pays once for
# its buffers, which would outweigh 2,048 of Kaldi's matrices.
LAYOUTS = {
    "PaddleSpeech dump": ("np.load", 2048, dump),
    "npy": ("np.load", 2048, npy, "C"),
    "npy, Fortran's order": ("np.load", 2048, npy, "F"),
    "Kaldi FM": ("kaldi_native_io", 8192, kaldi, False),
    "Kaldi CM": ("kaldi_native_io", 2048, kaldi, True),
    "HDF5": ("h5py", 2048, hdf5, None),
    "HDF5, gzip": ("h5py", 384, hdf5, "gzip"),
}


def bare(folder, count, packed):
    """The bare work on the folder's arrays, in pieces of a batch's size. Each core reads into a block of its own."""
    files = [file for file in folder.iterdir() if file.suffix in (".npy", ".ark", ".h5")]
    step = sum(file.stat().st_size for file in files) * BATCH // count
    pieces = [(file, start) for file in files for start in range(0, file.stat().st_size, step)]
    blocks = [bytearray(step) for _ in range(core_count())]
    stream = zlib.compress(np.random.default_rng(0).standard_normal(step // 4, np.float32), 4) if packed else b""

    def work(core):
        for file, start in pieces[core :: len(blocks)]:
            size = os.preadv(descriptor := os.open(file, os.O_RDONLY), [blocks[core]], start)
            os.close(descriptor)
            zlib.decompressobj().decompress(stream[:size])

    def run():
        with ThreadPoolExecutor(len(blocks)) as pool:
            drain(pool.map(work, range(len(blocks))))

    return run


def compare(count, packed, path, recipe, loops):
    """Each round opens the corpus afresh, and takes it through every stage."""
    made = {}
    stages = {
        "open": lambda: made.update(corpus=mf.open(path)),
        "Loader": lambda: made.update(loader=mf.Loader(made["corpus"], recipe, batch_size=BATCH)),
        "first": lambda: drain(made["loader"]),
        "later": lambda: drain(made["loader"]),
    }
    seconds = best_seconds(dict(enumerate(loops)) | {"bare": bare(path.parent, count, packed)} | stages)
    peer = min(seconds[number] for number in range(len(loops)))
    times = [f"{1e6 * value / count:.1f}" for value in (peer, *map(seconds.get, [*stages, "bare"]))]
    ratios = [f"{peer / seconds[epoch]:.1f}" for epoch in ("first", "later")]
    return [*times, *ratios, f"{peak_megabytes(lambda: drain(stage() for stage in stages.values())):.0f}"]


def main():
    header = ["layout", "peer", "peer µs", "open µs", "Loader µs", "first epoch µs", "later µs", "bare µs"]
    header += ["first against peer", "later against peer", "peak MB"]
    for title, shrink in ("180 KB", 1), ("45 KB", 4):
        rows = []
        for name, (peer, count, write, *options) in LAYOUTS.items():
            with tempfile.TemporaryDirectory() as folder:
                written = write(Path(folder), utterances(count, shrink), *options)
                rows.append([name, peer, *compare(count, "gzip" in options, *written)])
        table(f"Reading in place, for each utterance of about {title}", header, rows)


if __name__ == "__main__":
    main()
