"""An epoch of each recipe from a store, against collating by hand in RAM and against a plain copy.

The utterances have LJSpeech's lengths, and come in batches of 32. A peer is handed the Loader's own batches of
ids, so it pays nothing for planning, and runs as NumPy and as torch on one and two threads.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import recipes_peers as peers
import torch
from harness import DATA, best_seconds, peak_megabytes, table
from lhotse.dataset import GlobalMVN, SpecAugment
from loading import BATCH, drain, lengths
from transforms import AUGMENT, CMVN

import melfeed as mf
from melfeed.text.english import English

SINGING = "tokens note durations syllable_duration_raw syllable_pos mel f0_target voiced_target"
# Each recipe's number of utterances and their fields.
CASES = {
    "tacotron2": (4096, "tokens mel speaker"),
    "transformer-tts": (4096, "tokens mel"),
    "speedyspeech": (4096, "tokens tones durations mel"),
    "fastspeech2": (4096, "tokens durations mel pitch energy"),
    "vits": (768, "tokens linear audio rate"),
    "deepvoice3": (768, "text mel linear"),
    "mtts": (4096, "tokens tokens2 durations mel"),
    "ernie-sat": (4096, "tokens durations mel"),
    "ernie-sat-waveform": (128, "tokens durations audio rate"),
    "singing": (4096, SINGING),
    "asr": (4096, "tokens mel"),
}
RANDOM = {"deepvoice3": ("text", "text_lengths", "text_positions"), "ernie-sat": ("masked_pos",)}
RANDOM["ernie-sat-waveform"] = RANDOM["ernie-sat"]


def items(count, fields, *, rate=22050, hop=256):
    rng = np.random.default_rng(0)
    noise = rng.uniform(-1, 1, 10**6).astype(np.float32)
    texts = (DATA / "ljspeech_full" / "metadata.csv").read_text(encoding="utf-8").splitlines()

    def values(*shape):
        return noise[rng.integers(10**5) :][: np.prod(shape)].reshape(shape)

    def item(number, frames, tokens):
        ids, durations = rng.integers(1, 70, tokens), 1 + rng.multinomial(frames - tokens, np.full(tokens, 1 / tokens))
        syllables = np.arange(tokens) // 2
        every = {
            **dict.fromkeys(["tokens", "tokens2", "tones", "note"], ids),
            **{"text": texts[number].split("|")[2], "speaker": number % 10, "rate": rate, "durations": durations},
            **{"mel": values(frames, 80), "linear": values(frames, 513), "audio": values(frames * hop - 1)},
            **{"pitch": values(tokens), "energy": values(tokens), "syllable_pos": syllables + 1},
            "syllable_duration_raw": np.bincount(syllables, durations).astype(np.int64)[syllables],
            **{"f0_target": 200 + values(frames).astype(np.float64), "voiced_target": values(frames) > 0},
        }
        return {"id": f"LJ{number:05d}"} | {name: every[name] for name in fields.split()}

    return [item(number, frames, tokens) for number, frames, tokens in zip(range(count), *lengths(), strict=False)]


def make_store(name, folder):
    grid = {"rate": 24000, "hop": 300} if name == "ernie-sat-waveform" else {}
    corpus = mf.from_items(items(*CASES[name], **grid))
    # These recipes normalise as they fill a batch, by the statistics that `prepare` takes.
    if name in ("tacotron2", "transformer-tts", "speedyspeech", "fastspeech2", "ernie-sat"):
        return mf.prepare(corpus, folder, recipe=name, quiet=True)
    return corpus.save(folder)


def in_ram(store):
    """The utterances by id, with all done that can be done once: as arrays, and the same memory as tensors."""
    english, arrays, tensors = English(), {}, {}

    def spellings(word):
        return [[*english.encode(word, probability=probability)[:-2].tolist(), 64] for probability in (0, 1)]

    for item in store:
        item |= {name: store.frontend.normalize(item[name], name) for name in store.frontend.statistics}
        item |= {"words": list(map(spellings, item["text"].split()))} if "text" in item else {}
        arrays[item["id"]] = item
        tensors[item["id"]] = {k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in item.items()}
    return arrays, tensors


def by_hand(collate, held, pad, batches, threads=1):
    def epoch():
        torch.set_num_threads(threads)
        drain(collate([held[name] for name in ids], pad) for ids in batches)

    return epoch


def plain_copy(pool, size):
    """Two threads copy `size` bytes."""
    source, target = np.ones((2, 2, size // 2), np.uint8)
    return lambda: drain(pool.map(np.copyto, target, source))


def require_same(name, batch, expected):
    assert {*batch} == {*expected, "ids"}, name
    for key in expected.keys() - RANDOM.get(name, ()):
        close = 1e-3 if name == "ernie-sat-waveform" else 0
        np.testing.assert_allclose(batch[key], expected[key], rtol=0, atol=close, err_msg=key, strict=True)


def compare(name, store, pool):
    loader, (arrays, tensors) = mf.Loader(store, name, batch_size=BATCH), in_ram(store)
    collate, batches, size = getattr(peers, name.replace("-", "_")), [], 0
    for batch in loader:
        batches.append(batch["ids"])
        size += sum(value.nbytes for value in batch.values() if isinstance(value, np.ndarray))
    for held, pad in (arrays, peers.pad_numpy), (tensors, peers.pad_torch):
        require_same(name, batch, collate([held[utterance] for utterance in batch["ids"]], pad))
    ways = {
        "NumPy": by_hand(collate, arrays, peers.pad_numpy, batches),
        "torch, 1 thread": by_hand(collate, tensors, peers.pad_torch, batches),
        "torch, 2 threads": by_hand(collate, tensors, peers.pad_torch, batches, 2),
    }
    seconds = best_seconds(ways | {"copy": plain_copy(pool, size), "melfeed": lambda: drain(loader)})
    ours, peer = seconds["melfeed"], min(ways, key=seconds.get)
    held = sum(v.nbytes for item in arrays.values() for v in item.values() if isinstance(v, np.ndarray)) / 1e6
    memory = peak_megabytes(lambda: drain(mf.Loader(store, name, batch_size=BATCH))), held
    ratios = f"{seconds[peer] / ours:.1f}", f"{seconds['copy'] / ours:.0%}"
    return [name, f"{len(store) / ours:,.0f}", peer, *ratios, ", ".join(f"{value:,.0f}" for value in memory)]


def augmented(store):
    """Lhotse's transforms on batches that are padded already, against a Loader that also plans, reads and pads."""
    store = store.select(range(1024))
    loader = mf.Loader(store, "asr", batch_size=BATCH, transforms=[CMVN, AUGMENT])
    blocks = [torch.from_numpy(batch["input1"]) for batch in mf.Loader(store, "asr", batch_size=BATCH)]
    normalise, augment = GlobalMVN(80), SpecAugment(40, 2, 27, 2, 40, max_frames_mask_fraction=1.0, p=1.0)

    @torch.inference_mode()
    def lhotse(threads):
        torch.set_num_threads(threads)
        drain(augment(normalise(block)) for block in blocks)

    seconds = best_seconds({1: partial(lhotse, 1), 2: partial(lhotse, 2), "melfeed": lambda: drain(loader)}, 3)
    ours, peer = seconds["melfeed"], min(seconds[1], seconds[2])
    memory = peak_megabytes(lambda: drain(mf.Loader(store, "asr", batch_size=BATCH, transforms=[CMVN, AUGMENT])))
    return [f"{len(store) / ours:,.0f}", f"{len(store) / peer:,.0f}", f"{peer / ours:.1f}", f"{memory:.0f}"]


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        for name in CASES:
            rows.append(compare(name, make_store(name, Path(folder, name)), pool))
        header = ["recipe", "utterances/s", "best peer", "against it", "of the copy's speed", "MB: melfeed, peer"]
        table("An epoch of each recipe", header, rows)
        header = ["melfeed, utterances/s", "Lhotse", "against Lhotse", "peak MB"]
        table("CMVN and SpecAugment through a Loader", header, [augmented(mf.open(Path(folder, "asr")))])


if __name__ == "__main__":
    main()
