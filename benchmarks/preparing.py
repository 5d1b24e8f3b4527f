"""The whole job on over an hour of audio: `melfeed prepare` against a script on librosa, pyworld and praatio.

Both run as commands, start-up included, on all cores, with the LJSpeech clips repeated under new ids.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import soundfile
from harness import DATA, anonymous_megabytes, best_seconds, table

import melfeed as mf

COPIES = 17


def write(folder, copies):
    """Return the seconds of audio written."""
    lines, seconds = [], 0
    for part in ("wavs", "TextGrid"):
        (folder / part).mkdir(parents=True)
    for line in (DATA / "ljspeech" / "metadata.csv").read_text(encoding="utf-8").splitlines():
        name, text = line.split("|", 1)
        wav, grid = DATA / f"ljspeech/wavs/{name}.wav", DATA / f"ljspeech_mfa/TextGrid/LJSpeech/{name}.TextGrid"
        for copy in range(copies):
            shutil.copyfile(wav, folder / "wavs" / f"{name}-{copy}.wav")
            shutil.copyfile(grid, folder / "TextGrid" / f"{name}-{copy}.TextGrid")
            lines.append(f"{name}-{copy}|{text}\n")
            seconds += soundfile.info(wav).duration
    (folder / "metadata.csv").write_text("".join(lines), encoding="utf-8")
    return seconds


def run(command, out, environment, watch):
    """Seconds, or with `watch` the peak of private memory."""
    shutil.rmtree(out, ignore_errors=True)
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *command], env=os.environ | environment, stdout=subprocess.PIPE)
    while watch and process.poll() is None:
        peak = max(peak, anonymous_megabytes(process))
        time.sleep(0.02)
    process.communicate()
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return peak if watch else time.perf_counter() - start


def second_run():
    """In one process, so without start-up."""
    with tempfile.TemporaryDirectory() as temporary:
        corpus = Path(temporary, "corpus")
        write(corpus, COPIES)

        def prepare(name):
            options = {"recipe": "fastspeech2", "alignments": corpus / "TextGrid", "splits": {"val": 20}}
            mf.prepare(mf.open(corpus), Path(temporary, name), quiet=True, **options)

        def after_a_change():
            next((corpus / "wavs").iterdir()).touch()
            prepare("store")

        names = (f"new{number}" for number in itertools.count())
        ways = {
            "first": lambda: prepare(next(names)),
            "unchanged": lambda: prepare("store"),
            "one clip changed": after_a_change,
        }
        times = best_seconds(ways)
    rows = [[name, f"{taken:.3f}", f"{taken / times['first']:.1%}"] for name, taken in times.items()]
    table("Preparing that hour again", ["run", "s", "of the first"], rows)


def main():
    rows = []
    for copies in (1, COPIES):
        with tempfile.TemporaryDirectory() as temporary:
            corpus, out = Path(temporary, "corpus"), Path(temporary, "out")
            seconds = write(corpus, copies)
            options = ["--recipe", "fastspeech2", "--alignments", corpus / "TextGrid"]
            script = Path(__file__).with_name("preparing_peer.py")
            ways = {
                "melfeed prepare": (["-m", "melfeed", "prepare", corpus, out, *options], {}),
                # One BLAS thread in each process is the script's fastest setting.
                "librosa + pyworld": ([script, corpus, out], {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}),
            }
            memory = {name: run(command, out, variables, True) for name, (command, variables) in ways.items()}
            times = {
                name: min(run(c, out, variables, False) for _ in range(2)) for name, (c, variables) in ways.items()
            }
        for name, taken in times.items():
            figures = [f"{taken:.2f}", f"{seconds / taken:,.0f}", f"{taken / times['melfeed prepare']:.1f}"]
            rows.append([f"{seconds / 60:.0f} min", name, *figures, f"{memory[name]:,.0f}"])
    table(
        "Recordings and alignments to features",
        ["audio", "way", "s", "x real time", "melfeed's speed to it", "private MB"],
        rows,
    )
    second_run()


if __name__ == "__main__":
    main()
