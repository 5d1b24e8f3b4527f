"""Stores of up to ten million utterances: the time and memory from `open` to the first batch, and 50 epochs.

The stores are written a file at a time, with as many files as their 80-bin mels would need but with mels of one bin.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from harness import PrivateMemory, anonymous_megabytes, apart, best_seconds, table
from loading import drain, items, timed
from storage import bytes_from_disk, evict

import melfeed as mf
from melfeed.corpus.columns import Texts, offsets_of
from melfeed.corpus.store import mapped
from melfeed.corpus.store.folder import folder_at
from melfeed.corpus.store.layout import Layout
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.writer import write_store

SIZES = (100_000, 1_000_000, 10_000_000)
MEL_ROWS, TOKEN_ROWS = 2000, 250_000  # in a file


def texts(prefix, numbers):
    digits = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 9, "0")
    return Texts.from_arrow(pc.binary_join_element_wise(prefix, digits, "-").cast(pa.large_string()))


def write(path, count):
    """FastSpeech2's fields for utterances of 3 to 15 phones and 2,000 speakers, a tenth of a percent held out."""
    rng, folder, numbers = np.random.default_rng(0), folder_at(path), np.arange(count)
    ids, phones, held_for = texts("utterance", numbers), rng.integers(3, 16, count), rng.integers(4, 17, count)
    speakers, item = texts("speaker", numbers * 2000 // count), next(items())
    like = mf.prepare(
        mf.from_items(item | {"id": name, "speaker": name, "text": name} for name in speakers.labels[1]),
        f"{path}.like",
        recipe="fastspeech2",
        splits={"val": 1},
        quiet=True,
    )

    def field(name, lengths, rows, values_of):
        files = []
        for start in range(0, count, rows):
            part = numbers[start : start + rows]
            offsets = offsets_of(lengths[part])
            values = values_of(part, offsets[-1])
            layout = Layout(values.dtype, values.shape[1:])
            files.append(Shards.write(folder, name, ids.subset(part), layout, offsets, values, ()))
        return Shards.joined(files)

    with write_store(folder) as writer:
        columns = {
            "text": texts("the words of short utterance", numbers),
            "speaker": speakers,
            "split": Texts.from_arrow(pa.array(["train", "val"], pa.large_string()).take((numbers % 1000 == 0) * 1)),
            "tokens": field("tokens", phones, TOKEN_ROWS, lambda _, size: rng.integers(1, 80, size)),
            "durations": field("durations", phones, TOKEN_ROWS, lambda part, _: held_for[part].repeat(phones[part])),
            "pitch": field("pitch", phones, TOKEN_ROWS, lambda _, size: rng.random(size, np.float32)),
            "energy": field("energy", phones, TOKEN_ROWS, lambda _, size: rng.random(size, np.float32)),
            "mel": field("mel", phones * held_for, MEL_ROWS, lambda _, size: rng.random((size, 1), np.float32)),
        }
        fields = {name: like.table.fields[name] for name in columns}
        writer.commit(ids, columns, fields, like.frontend, (), ())


def first_batch(path):
    corpus = mf.open(path)
    return corpus, next(iter(mf.Loader(corpus, mf.recipe("fastspeech2", normalize=False), max_frames=17_000)))


def start(path, warm_up):
    """In a process that has loaded its kernels: seconds to the first batch, those of argsort, and private MB."""
    first_batch(warm_up)
    with PrivateMemory() as memory:
        lengths = first_batch(path)[0].lengths("mel")
        time.sleep(0.05)
    seconds = best_seconds({"batch": lambda: first_batch(path), "sort": lambda: np.argsort(lengths)}, 3)
    return seconds["batch"], seconds["sort"], memory.megabytes


def one_rank(path):
    """Of 256, with so few mappings allowed that nearly every mel needs a new one, as in a store of many terabytes."""
    mapped.MOST_MAPPED, recipe, rows = 512, mf.recipe("fastspeech2", normalize=False), []
    evict(path)
    loader = mf.Loader(mf.open(path), recipe, batch_size=32, rank=3, world_size=256)
    for cache in ("cold", "warm"):
        loader.set_epoch(0)
        before, seconds = bytes_from_disk(), timed(lambda: drain(loader))
        count, megabytes = len(loader) * 32, anonymous_megabytes(psutil.Process())
        kilobytes = (bytes_from_disk() - before) / count / 1e3
        rows.append([cache, f"{count / seconds:,.0f}", f"{kilobytes:.0f}", f"{megabytes:.0f}"])
    return rows


def endure(path):
    loader, process, rows = mf.Loader(mf.open(path), "fastspeech2", max_frames=17_000), psutil.Process(), []
    for epoch in range(1, 51):
        drain(loader)
        if epoch in (1, 2, 10, 50):
            held = process.num_threads(), process.num_fds(), len(process.memory_maps(grouped=False))
            rows.append([epoch, f"{anonymous_megabytes(process):.0f}", *held])
    return rows


def write_ljspeech(path):
    mf.prepare(mf.from_items(items()), path, recipe="fastspeech2", quiet=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths, rows = {count: Path(folder, str(count)) for count in (2000, *SIZES)}, []
        for count, path in paths.items():
            apart(write, path, count)
        apart(write_ljspeech, Path(folder, "lj"))
        os.sync()
        for count in SIZES:
            batch, sort, megabytes = apart(start, paths[count], paths[2000])
            figures = f"{batch:.3f}", f"{batch / count * 1e9:.0f}", f"{batch / sort:.1f}", f"{megabytes:.0f}"
            rows.append([f"{count:,}", f"{len(list(paths[count].iterdir())):,}", *figures])
        header = ["utterances", "files", "s", "ns an utterance", "times `np.argsort`", "private MB"]
        table("From opening a store to its first batch", header, rows)
        header = ["page cache", "utterances/s", "KB from the disk an utterance", "private MB"]
        table("One rank of 256 on ten million utterances", header, apart(one_rank, paths[SIZES[-1]]))
        header = ["after epoch", "private MB", "threads", "open files", "mappings"]
        table("Fifty epochs", header, apart(endure, Path(folder, "lj")))


if __name__ == "__main__":
    main()
