"""The other public calls, each on a tiny and a large input, beside the quickest usual way where there is one.

The corpus has many short utterances and a vocabulary of 30,000, unlike those of the other benchmarks. Name some calls
to time only those.
"""

import io
import itertools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import soundfile
import soxr
import tokenizers
from harness import DATA, best_seconds, peak_megabytes, table
from recipes_peers import pad_numpy, transformer_tts

import melfeed as mf
from melfeed.report import write_report
from melfeed.text.english import SYMBOLS
from melfeed.text.vocabulary import Vocabulary

SIZES = {"tiny": 3, "large": 20_000}
WORDS = [f"w{number}" for number in range(30_000)]
FRONTEND = mf.Frontend(preset=mf.preset(), vocabularies={"tokens": Vocabulary(WORDS)})


def utterances(count):
    random = np.random.default_rng(1)
    for number, frames in enumerate(random.integers(20, 90, count)):
        tokens = random.integers(1, len(WORDS), frames // 5)
        said = {"text": " ".join(WORDS[k] for k in tokens), "tokens": tokens, "speaker": f"s{number % 700}"}
        yield {"id": f"u{number}", **said, "mel": random.random((frames, 80), np.float32)}


def arrow_table(items):
    return pa.Table.from_pylist([item | {"mel": item["mel"].ravel()} for item in items])


def corpus_calls(count, new):
    """Each call's name, melfeed's way, and perhaps a peer's name and way. `new` gives a path that is free."""
    items = list(utterances(count))
    corpus, arrow = mf.from_items(items, frontend=FRONTEND), arrow_table(items)
    store, some = corpus.save(path := new()), [item["id"] for item in items[::2]]
    other = mf.from_items((item | {"id": f"other-{item['id']}"} for item in items), frontend=FRONTEND).save(new())
    frames, tokens, batch = store.lengths("mel"), store.lengths("tokens"), items[:256]
    ids = [item["id"] for item in batch]

    def write_arrow():
        with pa.ipc.new_file(new(), arrow.schema) as file:
            file.write(arrow)

    def select_arrow():
        return pc.index_in(pa.array(some), arrow["id"])

    def by_hand():
        return transformer_tts(batch, pad_numpy)

    yield "from_items", lambda: mf.from_items(items), "pyarrow", lambda: arrow_table(items)
    yield "save", lambda: corpus.save(new()), "pyarrow, no checksums or fsync", write_arrow
    yield "open a store", lambda: mf.open(path)
    yield "open, select by id", lambda: mf.open(path).select(some), "pyarrow `index_in`", select_arrow
    yield "to_arrow", store.to_arrow
    yield "to_arrow of a view", store.select(some).to_arrow, "pyarrow `take`", lambda: arrow.take(select_arrow())
    yield "iterate", lambda: sum(1 for _ in store)
    yield "plan", lambda: list(mf.plan(frames, tokens, max_frames=4000))
    yield "collate, up to 256", lambda: mf.collate(store, "transformer-tts", ids), "NumPy", by_hand
    yield "mix, to a batch", lambda: next(iter(mf.Loader(mf.mix([store, other], [3, 1]), "tacotron2", batch_size=8)))
    yield "info", lambda: mf.info(store)
    yield "check", lambda: mf.check(store)
    yield "report", lambda: write_report(store, new())
    yield "plot, to PNG", lambda: mf.plot(store, 1).savefig(io.BytesIO())
    yield (
        "export to parquet",
        lambda: mf.export(store, new(), "parquet"),
        "pyarrow",
        lambda: pq.write_table(arrow, new()),
    )
    for format in ("kaldi", "lhotse", "paddlespeech"):
        yield f"export to {format}", lambda format=format: mf.export(store, new(), format)


def utterance_calls(count):
    """A hundredth of a second, and a word, for each of `count`."""
    speech = np.resize(soundfile.read(DATA / "ljspeech/wavs/LJ001-0001.wav", dtype="float32")[0], 441 * max(count, 10))
    grid, text = mf.preset("vocos"), " ".join(WORDS[:count])
    mel, augment = grid(speech, 44100), [{"type": "utterance_cmvn"}, {"type": "spec_augment"}, {"type": "delta"}]
    steps = mf.pipeline(augment)
    model = tokenizers.models.WordLevel(dict(FRONTEND.vocabularies["tokens"]), unk_token="w0")
    words = tokenizers.Tokenizer(model)
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    ready = words if hasattr(words, "get_vocab") else words.compile()
    english = mf.Frontend(vocabularies={"tokens": Vocabulary(SYMBOLS)}, settings={"tokens": {"tokenizer": "english"}})
    prose = " ".join((DATA / "ljspeech_full/metadata.csv").read_text(encoding="utf-8").split()[1 : count + 1])

    yield "preset, resampling", lambda: grid(speech, 44100), "soxr alone", lambda: soxr.resample(speech, 44100, 24000)
    yield "pitch", lambda: grid.pitch(speech, 44100)
    yield "pipeline, making", lambda: mf.pipeline(augment)
    yield "pipeline, calling", lambda: steps(mel, train=True)
    yield "encode phones", lambda: FRONTEND.encode(text)
    yield "encode English", lambda: english.encode(prose)
    yield (
        "encode by a tokenizer",
        lambda: FRONTEND.encode(text, tokenizer=words),
        "it alone",
        lambda: ready.encode(text),
    )


def main(wanted=()):
    warnings.simplefilter("ignore")
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, str(number)) for number in itertools.count())
        for count in SIZES.values():
            for name, ours, *peer in itertools.chain(corpus_calls(count, paths.__next__), utterance_calls(count)):
                if wanted and not name.startswith(tuple(wanted)):
                    continue
                seconds = best_seconds(dict(enumerate([ours, *peer[1:]])), repeats=5 if count < 100 else 1)
                cells = [f"{1000 * seconds[0]:,.3f}", f"{seconds[1] / seconds[0]:.2f}" if peer else ""]
                rows.setdefault(name, [name, peer[0] if peer else ""]).extend(cells)
                rows[name] += [f"{peak_megabytes(ours):.0f}"] * (count > 100)
    header = ["call", "peer", "tiny, ms", "against the peer", "large, ms", "against the peer", "large, peak MB"]
    table("Other calls", header, rows.values())


if __name__ == "__main__":
    main(sys.argv[1:])
