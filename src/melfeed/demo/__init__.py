"""`melfeed demo`: the main job, end to end, on a corpus that it synthesises."""

import shlex
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import melfeed as mf
from melfeed.corpus.documents import writing
from melfeed.demo.voice import RATE, Phone, write_corpus
from melfeed.errors import OptionError

_UTTERANCES, _MAX_FRAMES = 240, 8000


def run(keep: Path | None = None) -> None:
    """Run the demo in the new folder `keep`, or in a temporary one."""
    if keep is None:
        with TemporaryDirectory(prefix="melfeed-demo-", ignore_cleanup_errors=True) as folder:
            _run_in(Path(folder))
        print("\nThat corpus and its store are now deleted; `melfeed demo --keep DIR` keeps them.")
    elif keep.exists():
        raise OptionError(f"{keep} exists already, so it is left alone. Name a new folder.")
    else:
        _run_in(keep)
        print(f"\nTo look at the store and listen to it: melfeed report {shlex.quote(str(keep / 'demo.melfeed'))}")
    print("For your own recordings, start with `melfeed check --help`.")


def _run_in(folder: Path) -> None:
    print(f"1. Synthesising {_UTTERANCES} utterances by three voices, with known phones and pitch.", flush=True)
    with writing(folder):
        truth = write_corpus(folder / "corpus", _UTTERANCES)

    print("\n2. melfeed prepare corpus demo.melfeed --recipe fastspeech2 --alignments corpus/TextGrid --split val=12")
    print("   (The first run on a machine also compiles melfeed's loops.)", flush=True)
    corpus, alignments = mf.open(folder / "corpus"), folder / "corpus" / "TextGrid"
    store = mf.prepare(
        corpus,
        folder / "demo.melfeed",
        recipe="fastspeech2",
        alignments=alignments,
        splits={"val": 12},
        output=sys.stdout,
    )

    print("\n3. The store against the truth")
    _compare(store, truth)

    print(f'\n4. for batch in mf.Loader(mf.open("demo.melfeed"), "fastspeech2", max_frames={_MAX_FRAMES}): ...')
    _show(mf.Loader(mf.open(folder / "demo.melfeed"), "fastspeech2", max_frames=_MAX_FRAMES, rank=0, world_size=1))


def _compare(store: mf.Corpus, truth: dict[str, list[Phone]]) -> None:
    hop = mf.preset("hifigan").hop_length
    right, boundaries, cents = 0, list[float](), list[float]()
    for item in store:
        phones = truth[item["id"]]
        right += store.frontend.decode(item["tokens"]) == [phone.label or "sil" for phone in phones]
        true_ends = np.cumsum([phone.samples for phone in phones])
        boundaries.extend(abs(np.cumsum(item["durations"]) * hop - true_ends)[:-1] / RATE * 1000)
        pairs = zip(item["pitch"], phones, strict=True)
        cents.extend(abs(1200 * np.log2(found / phone.hertz)) for found, phone in pairs if phone.hertz)
    print(f"  phones     right in {right} of {len(truth)} utterances")
    print(f"  boundaries at most {max(boundaries):.1f} ms off; a frame is {hop / RATE * 1000:.1f} ms")
    print(f"  pitch      {np.median(cents):.1f} cents off in the median vowel, {max(cents):.1f} in the worst")


def _show(loader: mf.Loader) -> None:
    for key, value in next(iter(loader)).items():
        shown = f"{value.shape!s:<14} {value.dtype}" if isinstance(value, np.ndarray) else f"{value[:2]} ..."
        print(f"  {key:<15} {shown}")
    padding = loader.padding
    print(f"  {len(loader)} batches, padding {padding['frames']:.1%} of frames and {padding['tokens']:.1%} of tokens")
    utterances, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < 0.5:
        utterances += sum(len(batch["ids"]) for batch in loader)
    print(f"  {utterances / seconds:,.0f} utterances a second, over {loader.epoch} epochs")
