"""Padding, mixing and planning speed against Lhotse's DynamicBucketingSampler, and the cost of resuming.

A batch holds 200 s. Mates are the share of pairs in one epoch's batches that share a batch in another, averaged
over all pairs of epochs. Name sections to run only those: python benchmarks/planning.py quality speed resume
"""

import json
import sys
import warnings
from functools import partial
from itertools import combinations

import numpy as np
from harness import DATA, best_seconds, peak_megabytes, table

import melfeed as mf
from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Texts
from melfeed.corpus.table import Table

SECONDS, EPOCHS, LARGE = 200, 4, 10_000_000
MOST_CUTS = 100_000  # Lhotse streams, at a rate that is measured on no more than these


def ljspeech(count=None):
    """Frames, tokens and frames a second. With `count`, that many rows drawn from the real ones."""
    samples, tokens = np.loadtxt(DATA / "ljspeech_full" / "lengths.tsv", int, skiprows=1, usecols=(1, 2)).T
    rows = (
        np.arange(len(tokens)) if count in (None, len(tokens)) else np.random.default_rng(0).choice(len(tokens), count)
    )
    return (samples // 256)[rows], tokens[rows], 22050 / 256


def librispeech():
    samples = np.loadtxt(
        DATA / "librispeech_lengths" / "train-clean-100.csv", int, skiprows=1, usecols=2, delimiter=","
    )
    # The file is sorted by length, and Lhotse would fit its buckets to the first rows.
    return np.random.default_rng(0).permutation(samples // 160), None, 100


def aishell():
    lines = (DATA / "paddlespeech" / "data" / "manifest.test.raw").read_text(encoding="utf-8").splitlines()
    frames, tokens = np.array([(int(r["feat_shape"][0] * 100), len(r["text"])) for r in map(json.loads, lines)]).T
    rows = np.random.default_rng(0).permutation(len(frames))
    return frames[rows], tokens[rows], 100


def cuts_of(frames, rate):
    from lhotse import CutSet, MonoCut

    return CutSet([MonoCut(str(row), 0, length / rate, 0) for row, length in enumerate(frames.tolist())])


def lhotse_sampler(cuts, buckets):
    from lhotse.dataset import DynamicBucketingSampler

    return DynamicBucketingSampler(cuts, max_duration=SECONDS, num_buckets=buckets, shuffle=True)


def lhotse_plan(sampler, epoch):
    sampler.set_epoch(epoch)
    return [np.array([int(cut.id) for cut in batch]) for batch in sampler]


def judged(plan, frames, tokens):
    plans = [plan(epoch=epoch) for epoch in range(EPOCHS)]
    pairs = [{pair for batch in batches for pair in combinations(sorted(batch.tolist()), 2)} for batches in plans]

    def padding(lengths):
        padded = sum(len(batch) * lengths[batch].max() for batches in plans for batch in batches)
        return f"{1 - EPOCHS * lengths.sum() / padded:.2%}"

    mates = np.mean([len(a & b) / len(a) for a, b in combinations(pairs, 2)])
    return len(plans[0]), padding(frames), "" if tokens is None else padding(tokens), f"{mates:.1%}"


def quality():
    rows = []
    for name, load in (("LJSpeech", ljspeech), ("LibriSpeech 100 h", librispeech), ("AISHELL-1 test", aishell)):
        frames, tokens, rate = load()
        cuts, ours = cuts_of(frames, rate), partial(mf.plan, frames, tokens, max_frames=int(SECONDS * rate))
        ways = {f"Lhotse, {count} buckets": partial(lhotse_plan, lhotse_sampler(cuts, count)) for count in (10, 30)}
        ways |= {f"melfeed, mixing={mixing}": partial(ours, mixing=mixing) for mixing in (1, 2.5, 7)}
        rows += [(name, way, *judged(plan, frames, tokens)) for way, plan in ways.items()]
    table("Padding and mixing", ("lengths", "way", "batches", "frames padded", "tokens padded", "mates"), rows)


def drain(batches):
    for _ in batches:
        pass


def speed():
    rows = []
    for count, repeats in ((13_100, 5), (LARGE, 1)):
        frames, tokens, rate = ljspeech(count)
        ours = partial(mf.plan, frames, tokens, max_frames=int(SECONDS * rate))
        sampler = lhotse_sampler(cuts_of(frames[:MOST_CUTS], rate), 30)  # making cuts and buckets is not timed
        plans = {"epoch 0": ours, "epoch 7": partial(ours, epoch=7)}
        ways = {name: lambda plan=plan: drain(plan()) for name, plan in plans.items()}
        seconds = best_seconds({"Lhotse": partial(drain, sampler), **ways}, repeats)
        theirs = min(count, MOST_CUTS) / seconds["Lhotse"]
        rows.append((f"{count:,}", "Lhotse, 30 buckets", "", f"{theirs:,.0f}", "1", ""))
        for name, plan in plans.items():
            rate, megabytes = count / seconds[name], peak_megabytes(plan)
            cells = f"{seconds[name]:.4f}", f"{rate:,.0f}", f"{rate / theirs:.0f}", f"{megabytes:,.1f}"
            rows.append((f"{count:,}", f"melfeed, {name}", *cells))
    table("Planning an epoch", ("utterances", "way", "seconds", "utterances/s", "times Lhotse", "peak MB"), rows)


def silent_corpus(frames, tokens):
    """A corpus of these lengths whose arrays are made when they are read."""
    ids = Texts(np.arange(len(frames) + 1) * 8, (10**7 + np.arange(len(frames))).astype("S8").tobytes())
    columns = {
        "tokens": LazyArrays("tokens", ids, lambda row: np.ones(tokens[row], np.int64), tokens),
        "mel": LazyArrays("mel", ids, lambda row: np.zeros((frames[row], 80), np.float32), frames),
    }
    return mf.Corpus(Table.of(ids, columns))


def first_batch(make, epoch, state=None):
    loader = make()
    loader.set_epoch(epoch)
    if state:
        loader.load_state_dict(state)
    next(iter(loader))


def resume():
    rows = []
    for count, repeats in ((13_100, 15), (LARGE, 3)):
        frames, tokens, rate = ljspeech(count)
        make = partial(mf.Loader, silent_corpus(frames, tokens), "tacotron2", max_frames=int(SECONDS * rate))
        ways = {}
        for epoch in (0, 7):
            loader = make()
            loader.set_epoch(epoch)
            state = loader.state_dict(steps=len(loader) * 9 // 10)
            ways[f"start epoch {epoch}"] = partial(first_batch, make, epoch)
            ways[f"resume at 90% of epoch {epoch}"] = partial(first_batch, make, epoch, state)
        del loader
        seconds = best_seconds({**ways, "argsort": partial(np.argsort, frames)}, repeats)
        for name, way in ways.items():
            ratios = (f"{seconds[name] / seconds[other]:.2f}" for other in (f"start epoch {name[-1]}", "argsort"))
            rows.append((f"{count:,}", name, f"{seconds[name]:.4f}", *ratios, f"{peak_megabytes(way):,.1f}"))
    header = ("utterances", "way", "seconds", "times that epoch's start", "times np.argsort", "peak MB")
    table("From making a Loader to its first batch", header, rows)


def main(sections=("quality", "speed", "resume")):
    warnings.filterwarnings("ignore", module="lhotse")
    for section in sections:
        {"quality": quality, "speed": speed, "resume": resume}[section]()


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else main()
