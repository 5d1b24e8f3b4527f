"""The whole job on over an hour of audio: `melfeed prepare` against a script on librosa, pyworld and praatio.

Both run as commands, start-up included, on all cores, with links to the LJSpeech clips under new ids. Then the job is
run again, on more hours, and on many tiny utterances.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import soundfile
from harness import DATA, anonymous_megabytes, best_seconds, table
from preparing_spread import own_megabytes

import melfeed as mf

COPIES = 17  # of the clips, for an hour
SPREAD, PEER = (Path(__file__).with_name(f"preparing_{name}.py") for name in ("spread", "peer"))


def clips():
    for line in (DATA / "ljspeech" / "metadata.csv").read_text(encoding="utf-8").splitlines():
        name, text = line.split("|", 1)
        yield name, text, DATA / f"ljspeech/wavs/{name}.wav", DATA / f"ljspeech_mfa/TextGrid/LJSpeech/{name}.TextGrid"


@contextmanager
def linked(originals, copies):
    """A corpus, a place for its store, and its seconds of audio."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, lines, seconds = Path(temporary, "corpus"), [], 0
        for part in ("wavs", "TextGrid"):
            (folder / part).mkdir(parents=True)
        for name, text, wav, grid in originals:
            for copy in range(copies):
                (folder / "wavs" / f"{name}-{copy}.wav").symlink_to(wav)
                (folder / "TextGrid" / f"{name}-{copy}{grid.suffix}").symlink_to(grid)
                lines.append(f"{name}-{copy}|{text}\n")
            seconds += copies * soundfile.info(wav).duration
        (folder / "metadata.csv").write_text("".join(lines), encoding="utf-8")
        yield folder, Path(temporary, "out"), seconds


def run(command, out, memory=None):
    """A command's seconds, the peak of `memory` if that is given, and its output."""
    shutil.rmtree(out, ignore_errors=True)
    # One BLAS thread in each process is the peer's fastest setting.
    environment = os.environ | ({"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"} if command[0] == PEER else {})
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *command], env=environment, stdout=subprocess.PIPE)
    while memory and process.poll() is None:
        peak = max(peak, memory(process))
        time.sleep(0.02)
    output = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, peak, output


def melfeed(corpus, out):
    return ["-m", "melfeed", "prepare", corpus, out, "--recipe", "fastspeech2", "--alignments", corpus / "TextGrid"]


def first_run():
    rows = []
    for copies in (1, COPIES):
        with linked(clips(), copies) as (corpus, out, seconds):
            ways = {"melfeed prepare": melfeed(corpus, out), "librosa + pyworld": [PEER, corpus, out]}
            if copies > 1:
                ways["melfeed on a Dask LocalCluster, its start included"] = [SPREAD, "dask", corpus, out]
            memory = {name: run(command, out, anonymous_megabytes)[1] for name, command in ways.items()}
            rounds = [{name: run(command, out)[0] for name, command in ways.items()} for _ in range(2)]
        times = {name: min(taken[name] for taken in rounds) for name in ways}
        for name, taken in times.items():
            figures = [f"{taken:.2f}", f"{seconds / taken:,.0f}", f"{taken / times['melfeed prepare']:.1f}"]
            rows.append([f"{seconds / 60:.0f} min", name, *figures, f"{memory[name]:,.0f}"])
    table(
        "Recordings and alignments to features",
        ["audio", "way", "s", "x real time", "melfeed's speed to it", "private MB"],
        rows,
    )


def again(corpus, out, options):
    """The seconds of `open`, and of `prepare`: at first, unchanged and after a clip has changed."""
    numbers, link = itertools.count(), next((corpus / "wavs").iterdir())
    content = link.read_bytes()
    link.unlink()
    link.write_bytes(content)

    opened = mf.open(corpus)

    def prepare(name):
        mf.prepare(opened, out / name, quiet=True, **options)

    def after_a_change():
        link.touch()
        prepare("store")

    ways = [partial(mf.open, corpus), lambda: prepare(f"new{next(numbers)}"), partial(prepare, "store"), after_a_change]
    return best_seconds(dict(enumerate(ways)), repeats=4).values()


def second_run():
    """In one process, so without start-up."""
    rows = []
    for job, copies, options in [
        ("fastspeech2", COPIES, {"splits": {"val": 20}}),
        ("fastspeech2, max_seconds=8", COPIES, {"max_seconds": 8, "max_rejected": 1}),
        ("tacotron2, English tokens", COPIES, {"recipe": "tacotron2", "alignments": None, "tokenizer": "english"}),
        ("tacotron2, English tokens", 8 * COPIES, {"recipe": "tacotron2", "alignments": None, "tokenizer": "english"}),
    ]:
        with linked(clips(), copies) as (corpus, out, seconds):
            usual = {"recipe": "fastspeech2", "alignments": corpus / "TextGrid"}
            opening, first, *later = again(corpus, out, usual | options)
        shares = (f"{taken:.3f} ({taken / first:.1%})" for taken in later)
        rows.append([job, f"{seconds / 3600:.0f} h", f"{opening:.3f}", f"{first:.2f}", *shares])
    table(
        "Preparing again",
        ["job", "audio", "`open`, s", "first `prepare`, s", "unchanged, s", "one clip changed, s"],
        rows,
    )


def more_hours():
    rows = []
    for hours in (1, 4, 16, 32):
        with linked(clips(), hours * COPIES) as (corpus, out, seconds):
            taken, peak, _ = run(melfeed(corpus, out), out, anonymous_megabytes)
            size = sum(path.stat().st_size for path in out.iterdir()) / 1e6
        rows.append(
            [f"{seconds / 3600:.0f} h", f"{taken:.1f}", f"{seconds / taken:,.0f}", f"{size:,.0f}", f"{peak:,.0f}"]
        )
    table("Preparing more hours", ["audio", "s", "x real time", "store MB", "private MB"], rows)


def more_utterances(counts=(25_000, 50_000, 100_000)):
    """What the calling process spends while workers derive: no cluster can take that from it."""

    def note(peaks, out, process):
        """The store's folder appears as `prepare` begins."""
        begun = out.exists()
        peaks[begun] = max(peaks[begun], own_megabytes(process.pid))
        return 0

    rows, last = [], None
    with tempfile.TemporaryDirectory() as temporary:
        name, text, wav, _ = next(clips())
        tiny, label = Path(temporary, "tiny.wav"), Path(temporary, "tiny.lab")
        soundfile.write(tiny, *soundfile.read(wav, start=2205, frames=2205))
        label.write_text("0 500000 a\n500000 1000000 b\n")
        for count in counts:
            with linked([(name, text, tiny, label)], count) as (corpus, out, _):
                peaks = [0, 0]
                output = run([SPREAD, "processes", corpus, out], out, partial(note, peaks, out))[2]
            seconds, opened = map(float, output.split())
            now = count, seconds, peaks[0], opened, peaks[1] - opened
            slopes = [f"{1e6 * (now[k] - last[k]) / (count - last[0]):,.0f}" if last else "" for k in range(1, 5)]
            rows.append([f"{count:,}", f"{seconds:.1f}", f"{max(peaks):,.0f}", *slopes])
            last = now
    header = ["utterances", "CPU s", "private MB", "µs for each one more"]
    header += ["its bytes at the peak of `open`", "once open", "more at the peak of `prepare`"]
    table("What the caller of `prepare` spends while workers derive", header, rows)


def main():
    first_run()
    second_run()
    more_hours()
    more_utterances()


if __name__ == "__main__":
    main()
