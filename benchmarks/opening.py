"""Opening a manifest of a million utterances, against Lhotse's loading of the same one.

python benchmarks/opening.py [--count N] [--peer-count N] [LAYOUT...]

Each opening runs in a new process, after a manifest of ten utterances has brought in all imports.
Memory is the growth of that process's peak resident size.
With a smaller --peer-count, Lhotse's figures are scaled up in proportion, and the table says so.
Lhotse has no reader of NeMo manifests, so its cuts are made from each line's stated duration, with no file opened.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import DATA, table

LAYOUTS = ("nemo", "lhotse", "kaldi")
RATE = 16000


def utterances(count):
    lines = (DATA / "ljspeech_full" / "metadata.csv").read_text().splitlines()
    texts = [line.split("|")[2] for line in lines]
    for k in range(count):
        speaker = f"s{k // 400:05d}"
        name = f"{speaker}-{k:08d}"
        yield name, speaker, f"/corpora/speech/train/{speaker}/{name}.flac", 1 + k % 1400 / 100, texts[k % len(texts)]


def write(layout, folder, count):
    folder.mkdir()
    if layout == "kaldi":
        for file, place in (("utt2spk", 1), ("wav.scp", 2), ("reco2dur", 3), ("text", 4)):
            (folder / file).write_text("".join(f"{row[0]} {row[place]}\n" for row in utterances(count)))
        (folder / "segments").write_text("".join(f"{row[0]} {row[0]} 0 {row[3]}\n" for row in utterances(count)))
        return folder
    with (folder / "manifest.jsonl").open("w") as file:
        for name, speaker, path, seconds, text in utterances(count):
            record = {"audio_filepath": path, "duration": seconds, "text": text, "speaker": speaker}
            if layout == "lhotse":
                span = {"id": name, "start": 0, "duration": seconds, "channel": 0}
                sources = [{"type": "file", "channels": [0], "source": path}]
                recording = {"id": name, "sources": sources, "sampling_rate": RATE, "duration": seconds}
                recording |= {"num_samples": round(seconds * RATE), "channel_ids": [0]}
                supervision = {**span, "recording_id": name, "text": text, "speaker": speaker}
                record = {**span, "supervisions": [supervision], "recording": recording, "type": "MonoCut"}
            print(json.dumps(record), file=file)
    return folder / "manifest.jsonl"


def opener(who, layout):
    if who == "melfeed":
        from melfeed.formats import open

        return open
    import lhotse
    from lhotse.serialization import load_jsonl

    def cut(row):
        name, seconds = Path(row["audio_filepath"]).stem, row["duration"]
        sources = [lhotse.AudioSource("file", [0], row["audio_filepath"])]
        recording = lhotse.Recording(name, sources, RATE, round(seconds * RATE), seconds)
        supervision = lhotse.SupervisionSegment(name, name, 0, seconds, text=row["text"], speaker=row["speaker"])
        return lhotse.MonoCut(name, 0, seconds, 0, [supervision], recording=recording)

    return {
        "nemo": lambda path: lhotse.CutSet.from_cuts(map(cut, load_jsonl(path))),
        "lhotse": lhotse.load_manifest,
        "kaldi": lambda path: lhotse.load_kaldi_data_dir(path, RATE)[1::-1],
    }[layout]


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def measure(who, layout, path):
    load = opener(who, layout)
    with tempfile.TemporaryDirectory() as folder:
        load(write(layout, Path(folder, "small"), 10))
    before, start = peak_megabytes(), time.perf_counter()
    loaded = load(path)
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, peak_megabytes() - before, len(loaded[0] if isinstance(loaded, tuple) else loaded)]))


def measured(who, layout, path, count):
    command = [sys.executable, __file__, "--measure", who, layout, path]
    seconds, megabytes, found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if found != count:
        raise SystemExit(f"{who} read {found} of {count} utterances")
    return seconds, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=LAYOUTS)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--peer-count", type=int)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        return measure(*given.measure)
    count, fewer, rows = given.count, given.peer_count or given.count, []
    for layout in given.layouts:
        with tempfile.TemporaryDirectory() as folder:
            paths = {size: write(layout, Path(folder, str(size)), size) for size in {count, fewer}}
            ours = measured("melfeed", layout, paths[count], count)
            peer = [figure * count / fewer for figure in measured("lhotse", layout, paths[fewer], fewer)]
        times = f"{ours[0]:.1f}", f"{peer[0]:.1f}", f"{ours[0] / peer[0]:.2f}"
        rows.append([layout, *times, f"{ours[1]:.0f}", f"{peer[1]:.0f}", f"{ours[1] / peer[1]:.2f}"])
    scaled = f" (Lhotse scaled up from {fewer:,})" * (fewer != count)
    header = ["layout", "melfeed s", "Lhotse s", "ratio", "melfeed MB", "Lhotse MB", "ratio"]
    return table(f"Opening {count:,} utterances{scaled}", header, rows)


if __name__ == "__main__":
    main()
