"""Reading arrays, audio and TextGrids in place, and encoding English, beside the usual readers."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import h5py
import kaldi_native_io
import numpy as np
import soundfile
from harness import DATA, best_seconds, peak_megabytes, table
from praatio import textgrid

from melfeed.io.arrays import ArrayReader
from melfeed.io.audio import read_audio
from melfeed.io.textgrid import read_intervals
from melfeed.text.english import English

HEADER = ["input", "peer", "peer µs", "melfeed µs", "ratio", "2 threads against 1", "peak MB: peer, melfeed"]


def compare(name, peer_name, items, peer, ours, *, each=1):
    """One row, in microseconds for each utterance. An item holds `each` utterances."""

    def run(function, items=items):
        for item in items:
            function(item)

    ways = {
        "peer": lambda: run(peer),
        "ours": lambda: run(ours),
        "two": lambda: list(pool.map(lambda part: run(ours, part), (items[::2], items[1::2]))),
    }
    with ThreadPoolExecutor(2) as pool:
        theirs, one, two = (1e6 * seconds / len(items) / each for seconds in best_seconds(ways).values())
    memory = ", ".join(f"{peak_megabytes(ways[way]):.1f}" for way in ("peer", "ours"))
    return [name, peer_name, f"{theirs:.1f}", f"{one:.1f}", f"{theirs / one:.1f}", f"{one / two:.1f}", memory]


def array_rows(folder, lengths):
    rng = np.random.default_rng(0)
    mels = {f"u{n}": rng.standard_normal((length, 80), np.float32) for n, length in enumerate(lengths)}
    keys = rng.permutation(list(mels)).tolist()

    def rows(name, peer_name, peer, filetype, pattern, keys=keys):
        """Arrays one at a time, then in batches of 32 that are held together, as a loader needs them."""
        reader, place = ArrayReader(), {key: pattern.format(key) for key in keys}
        yield compare(name, peer_name, keys, peer, lambda key: reader.read(filetype, place[key]))
        # kaldi_native_io lends its own buffer, which the next read overwrites.
        keep = np.array if peer_name == "kaldi_native_io" else np.asarray
        batches = [keys[at : at + 32] for at in range(0, len(keys), 32)]
        for label, start in [("batches", lambda: reader), ("batches, new reader for each", ArrayReader)]:
            if filetype == "scp" and start is ArrayReader:
                continue  # the peer's time leaves out reading the scp file too
            yield compare(
                f"{name}, {label}",
                peer_name,
                batches,
                lambda batch: [keep(peer(key)) for key in batch],
                lambda batch, start=start: start().read_many(filetype, [place[key] for key in batch]),
                each=32,
            )

    for key, mel in mels.items():
        np.save(folder / f"{key}.npy", mel)
    yield from rows("npy", "np.load", lambda key: np.load(f"{folder}/{key}.npy"), "npy", f"{folder}/{{}}.npy")

    for kind, options, some in [("plain", {}, keys), ("gzip", {"compression": "gzip"}, keys[:64])]:
        path = folder / f"{kind}.h5"
        with h5py.File(path, "w") as file:
            for key in some:
                file.create_dataset(key, data=mels[key], **options)
        with h5py.File(path) as file:
            yield from rows(f"HDF5 {kind}", "h5py", lambda key: file[key][()], "hdf5", f"{path}:{{}}", some)

    specifier = f"ark,scp:{folder}/{{0}}.ark,{folder}/{{0}}.scp"
    with (
        kaldi_native_io.FloatMatrixWriter(specifier.format("FM")) as plain,
        kaldi_native_io.CompressedMatrixWriter(specifier.format("CM")) as compressed,
    ):
        for key, mel in mels.items():
            plain.write(key, mel)
            compressed.write(key, mel, kaldi_native_io.CompressionMethod.kSpeechFeature)
    for kind in ("FM", "CM"):
        scp = f"{folder}/{kind}.scp"
        with kaldi_native_io.RandomAccessFloatMatrixReader(f"scp:{scp}") as peer:
            yield from rows(f"Kaldi {kind}", "kaldi_native_io", peer.__getitem__, "scp", f"{scp}:{{}}")


def file_rows():
    wavs = [str(path) for path in DATA.glob("ljspeech/wavs/*.wav")] * 8
    flacs = [str(path) for path in DATA.glob("librispeech/**/*.flac")]
    for name, paths in [("16-bit wav, 7 s", wavs), ("FLAC, 5 s", flacs)]:
        yield compare(name, "soundfile", paths, partial(soundfile.read, dtype="float32"), read_audio)
    grids = [str(path) for path in DATA.glob("ljspeech_mfa/**/*.TextGrid")] * 8
    yield compare("TextGrid", "praatio", grids, lambda path: textgrid.openTextgrid(path, True), read_intervals)


def english_rows():
    lines = (DATA / "ljspeech_full/metadata.csv").read_text(encoding="utf-8").splitlines()
    texts, rng = [line.split("|")[2] for line in lines], np.random.default_rng(0)
    English().encode("load the dictionary and inflect: 1", probability=1)
    for probability in (0, 0.5):

        def epoch(english, probability=probability):
            start = time.perf_counter()
            for text in texts:
                english.encode(text, probability=probability, rng=rng)
            return 1e6 * (time.perf_counter() - start) / len(texts)

        first, *later = map(epoch, [English()] * 4)
        memory = peak_megabytes(lambda epoch=epoch: epoch(English()))
        yield [probability, f"{first:.1f}", f"{min(later):.1f}", f"{memory:.1f}"]


def main():
    lengths = np.random.default_rng(1).integers(250, 870, 1024)
    for title, sizes in [("180 KB", lengths), ("18 KB", lengths // 10)]:
        with tempfile.TemporaryDirectory() as folder:
            table(f"Arrays of about {title}, in random order", HEADER, list(array_rows(Path(folder), sizes)))
    table("Recordings and alignments", HEADER, list(file_rows()))
    header = ["pronunciation probability", "first epoch µs", "later epochs µs", "peak MB"]
    table("English text: one of LJSpeech's 13,100 sentences", header, list(english_rows()))


if __name__ == "__main__":
    main()
