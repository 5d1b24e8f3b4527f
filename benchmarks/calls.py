"""The commands and public calls that no other benchmark times, on a tiny and a large input, beside a peer if any.

The corpus has many short utterances and a vocabulary of 30,000, unlike those of the other benchmarks. Peers get their
input ready made. Name the starts of some rows to time only those.
"""

import contextlib
import io
import itertools
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import h5py
import lhotse
import librosa
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import soundfile
import tokenizers
from harness import DATA, anonymous_megabytes, best_seconds, peak_megabytes, table
from matplotlib import pyplot
from recipes_peers import pad_numpy, transformer_tts

import melfeed as mf
from melfeed.corpus.statistics import Statistics
from melfeed.report import write_report
from melfeed.text.english import SYMBOLS
from melfeed.text.vocabulary import Vocabulary

TINY, LARGE = 3, 20_000
WORDS = [f"w{number}" for number in range(30_000)]
IDS = {word: number for number, word in enumerate(WORDS)}
FRONTEND = mf.Frontend(preset=mf.preset(), vocabularies={"tokens": Vocabulary(WORDS)})


def utterances(count):
    random = np.random.default_rng(1)
    for number, frames in enumerate(random.integers(20, 90, count)):
        tokens = random.integers(1, len(WORDS), frames // 5)
        said = {"text": " ".join(WORDS[k] for k in tokens), "tokens": tokens, "speaker": f"s{number % 700}"}
        yield {"id": f"u{number}", **said, "mel": random.random((frames, 80), np.float32)}


def corpus_calls(count, folder, new):
    """Each call's name, melfeed's way, and perhaps a peer's name and way. `new` gives a path that is free."""
    items = list(utterances(count))

    def arrow_table():
        return pa.Table.from_pylist([item | {"mel": item["mel"].ravel()} for item in items])

    def write_arrow(path):
        with pa.ipc.new_file(path, arrow.schema) as file:
            file.write(arrow)

    def open_arrow():
        return pa.ipc.open_file(pa.memory_map(str(folder / "arrow"))).read_all(), json.loads(vocabulary)

    def describe():
        with contextlib.redirect_stdout(io.StringIO()):
            cuts.describe()

    def drawn(draw):
        draw()
        pyplot.savefig(io.BytesIO())
        pyplot.close()

    def specshow():
        librosa.display.specshow(items[1]["mel"].T, ax=pyplot.subplots(figsize=(13, 3.8))[1], x_axis="time")

    corpus, arrow, vocabulary = mf.from_items(items, frontend=FRONTEND), arrow_table(), json.dumps(IDS)
    store, some, batch = corpus.save(folder / "store"), [item["id"] for item in items[::2]], items[:256]
    other = mf.from_items((item | {"id": f"other-{item['id']}"} for item in items), frontend=FRONTEND).save(new())
    ids, places = [item["id"] for item in batch], np.arange(0, count, 2)
    write_arrow(folder / "arrow")
    bare = ({name: item[name] for name in item if name != "tokens"} for item in items)  # Lhotse cannot validate those
    mf.export(mf.from_items(bare, frontend=FRONTEND), folder / "lhotse", "lhotse")
    cuts = lhotse.CutSet.from_file(folder / "lhotse/cuts.jsonl.gz").to_eager()
    sized = corpus.with_field("size", lambda item: [len(item["text"])], version="1")

    yield "from_items", lambda: mf.from_items(items), "pyarrow", arrow_table
    yield "save", lambda: corpus.save(new()), "pyarrow, no checksums or fsync", lambda: write_arrow(new())
    yield "with_field, saved", lambda: sized.save(new())
    yield "open a store", lambda: mf.open(folder / "store"), "pyarrow and json, no checksums", open_arrow
    yield "select by id", lambda: store.select(some), "pyarrow", lambda: pc.index_in(pa.array(some), arrow["id"])
    yield "lengths", lambda: store.lengths("mel"), "pyarrow", lambda: pc.list_value_length(arrow["mel"]).to_numpy()
    yield "to_arrow", store.to_arrow
    yield "to_arrow of a view", store.select(some).to_arrow, "pyarrow", lambda: arrow.take(places)
    yield "iterate", lambda: all(store), "Lhotse", lambda: all(len(cut.load_features()) for cut in cuts)
    yield (
        "collate, up to 256",
        lambda: mf.collate(store, "transformer-tts", ids),
        "NumPy",
        lambda: transformer_tts(batch, pad_numpy),
    )
    yield "mix, to a batch", lambda: next(iter(mf.Loader(mf.mix([store, other], [3, 1]), "tacotron2", batch_size=8)))
    yield "info", lambda: mf.info(store), "Lhotse", describe
    yield "check a store", lambda: mf.check(store), "Lhotse", lambda: lhotse.validate(cuts, read_data=True)
    yield "write_report", lambda: write_report(store, new())
    yield "plot, to PNG", lambda: drawn(lambda: mf.plot(store, 1)), "librosa", lambda: drawn(specshow)
    yield "export parquet", lambda: mf.export(store, new(), "parquet"), "pyarrow", lambda: pq.write_table(arrow, new())


def utterance_calls(count, new):
    """A hundredth of a second, a frame or a word for each of `count`."""
    speech = np.resize(soundfile.read(DATA / "ljspeech/wavs/LJ001-0001.wav", dtype="float32")[0], 441 * max(count, 10))
    grid, text, ids = mf.preset("hifigan"), " ".join(WORDS[:count]), np.arange(count)
    mel, (mean, deviation) = np.ones((count, 80), np.float32), np.full((2, 80), 2, np.float32)
    scaled = mf.Frontend(statistics={"mel": Statistics(mean, deviation)})
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(IDS, unk_token="w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words = words if hasattr(words, "get_vocab") else words.compile()
    english = mf.Frontend(vocabularies={"tokens": Vocabulary(SYMBOLS)}, settings={"tokens": {"tokenizer": "english"}})
    prose = " ".join((DATA / "ljspeech_full/metadata.csv").read_text(encoding="utf-8").split()[1 : count + 1])
    small = mf.Frontend(vocabularies={"tokens": Vocabulary(WORDS[:count])})

    def by_librosa():
        samples = librosa.resample(speech, orig_sr=44100, target_sr=22050)
        return np.log(librosa.feature.melspectrogram(y=samples, n_fft=1024, hop_length=256, n_mels=80, power=1) + 1e-5)

    def saved_frontend():
        small.save(path := new())
        return mf.Frontend.load(path)

    def kept_sound():
        with mf.SoundHDF5(new(), "w") as sounds:
            sounds["a"] = speech, 44100
            return sounds["a"]

    def kept_by_hand():
        soundfile.write(encoded := io.BytesIO(), speech, 44100, format="flac")
        with h5py.File(new(), "w") as file:
            file["a"] = np.void(encoded.getvalue())
            return soundfile.read(io.BytesIO(file["a"][()].tobytes()), dtype="int16")

    yield "preset, with resampling", lambda: grid(speech, 44100), "librosa", by_librosa
    yield "encode phones", lambda: FRONTEND.encode(text), "a dict", lambda: np.array([IDS[w] for w in text.split()])
    yield "encode English", lambda: english.encode(prose)
    yield "encode by a tokenizer", lambda: FRONTEND.encode(text, tokenizer=words), "it", lambda: words.encode(text).ids
    yield "decode", lambda: FRONTEND.decode(ids), "a list", lambda: [WORDS[k] for k in ids.tolist()]
    yield "normalize", lambda: scaled.normalize(mel), "NumPy", lambda: (mel - mean) / deviation
    yield "denormalize", lambda: scaled.denormalize(mel), "NumPy", lambda: mel * deviation + mean
    yield "Frontend, save and load", saved_frontend
    yield "SoundHDF5, write and read", kept_sound, "h5py and soundfile", kept_by_hand


def commands(folder, new):
    """Each command's name and arguments, and perhaps Lhotse's."""
    store, cuts = folder / "store", folder / "lhotse/cuts.jsonl.gz"
    yield "melfeed check", ["check", store], ["validate", "--read-data", cuts]
    yield "melfeed info", ["info", store], ["cut", "describe", cuts]
    yield "melfeed report", ["report", store, "-o", new()], None
    yield "melfeed export", ["export", store, new(), "--format", "parquet"], None
    yield "melfeed prepare, statistics only", ["prepare", store, new(), "--recipe", "tacotron2"], None


def run(program, arguments):
    """A command's seconds, and the peak of its private memory."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([Path(sys.executable).with_name(program), *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, anonymous_megabytes(process))
            time.sleep(0.01)
    assert process.returncode == 0, arguments
    return time.perf_counter() - start, peak


def time_calls(calls, count, rows):
    for name, ours, *peer in calls:
        ways = dict(enumerate([ours, *peer[1:]]))
        seconds = best_seconds(ways, repeats=1)
        seconds = best_seconds(ways, repeats=15) if seconds[0] < 0.02 and sum(seconds.values()) < 0.1 else seconds
        row = rows.setdefault(name, [name, peer[0] if peer else ""])
        row += [f"{1000 * seconds[0]:,.3f}", f"{seconds[1] / seconds[0]:.2f}" if peer else ""]
        row += [f"{peak_megabytes(ours):.1f}"] if count == LARGE else []


def time_commands(listed, rows):
    for name, ours, theirs in listed:
        (seconds, memory), peer = run("melfeed", ours), theirs and run("lhotse", theirs)
        row = rows.setdefault(name, [name])
        row += [f"{seconds:.2f}", f"{peer[0] / seconds:.1f}" if peer else "", f"{memory:.0f}"]
        row[-1] += f", {peer[1]:.0f}" if peer else ""


def main(wanted=("",)):
    def chosen(listed):
        return (entry for entry in listed if entry[0].startswith(tuple(wanted)))

    warnings.simplefilter("ignore")
    calls, processes = {}, {}
    with tempfile.TemporaryDirectory() as name:
        new = (Path(name, str(number)) for number in itertools.count()).__next__
        for count in TINY, LARGE:
            (folder := new()).mkdir()
            time_calls(chosen([*corpus_calls(count, folder, new), *utterance_calls(count, new)]), count, calls)
            time_commands(chosen(commands(folder, new)), processes)
        time_commands(chosen([("melfeed demo", ["demo"], None)]), processes)
    header = ["call", "peer", "tiny, ms", "against the peer", "large, ms", "against the peer", "large, peak MB"]
    table("Other calls", header, calls.values())
    sizes = [[f"{size}, s", "against Lhotse", "private MB: melfeed, Lhotse"] for size in ("tiny", "large")]
    header = ["command", *sizes[0], *sizes[1]]
    table("Commands", header, [row + [""] * (len(header) - len(row)) for row in processes.values()])


if __name__ == "__main__":
    main(*filter(None, [sys.argv[1:]]))
