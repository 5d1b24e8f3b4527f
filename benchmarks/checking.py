"""`check` on an hour of audio against Lhotse's validation with its data read.

Lhotse is given its manifests ready made, and its better figure of one thread and all. melfeed's time includes opening.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lhotse
import soundfile
from harness import DATA, best_seconds, peak_megabytes, table

import melfeed as mf
from melfeed.threads import core_count

COPIES = 17


def write(folder, suffix):
    """The LJSpeech clips, each copy a sample shorter so that none is a duplicate."""
    (folder / "wavs").mkdir(parents=True)
    texts = {}
    for item in mf.open(DATA / "ljspeech"):
        for copy in range(COPIES):
            texts[name := f"{item['id']}-{copy}"] = item["text"]
            soundfile.write(folder / "wavs" / f"{name}.{suffix}", item["audio"][copy:], item["rate"])
    (folder / "metadata.csv").write_text("".join(f"{name}|{text}\n" for name, text in texts.items()), encoding="utf-8")
    return texts


def against_lhotse(folder, suffix):
    texts = write(folder, suffix)
    recordings = [lhotse.Recording.from_file(folder / "wavs" / f"{name}.{suffix}") for name in texts]
    segments = [lhotse.SupervisionSegment(r.id, r.id, 0, r.duration, text=texts[r.id]) for r in recordings]
    manifests = lhotse.RecordingSet.from_recordings(recordings), lhotse.SupervisionSet.from_segments(segments)

    def threaded():
        lhotse.validate_recordings_and_supervisions(*manifests)
        with ThreadPoolExecutor(core_count()) as pool:
            list(pool.map(lambda recording: lhotse.validate(recording, read_data=True), recordings))

    def reading():
        with ThreadPoolExecutor(core_count()) as pool:
            list(pool.map(lambda file: len(soundfile.read(file, dtype="int16")), (folder / "wavs").iterdir()))

    ways = {
        "ours": lambda: mf.check(folder),
        "lhotse": lambda: lhotse.validate_recordings_and_supervisions(*manifests, read_data=True),
        "threaded": threaded,
        "reading": reading,
    }
    seconds = best_seconds(ways, repeats=7)
    ratios = [f"{seconds[name]:.3f} s ({seconds[name] / seconds['ours']:.1f}x)" for name in list(ways)[1:]]
    hours = f"{sum(recording.duration for recording in recordings) / 3600:.2f}"
    return [suffix, hours, f"{seconds['ours']:.3f} s", *ratios, f"{peak_megabytes(ways['ours']):.1f}"]


def main():
    with tempfile.TemporaryDirectory() as name:
        rows = [against_lhotse(Path(name, suffix), suffix) for suffix in ("wav", "flac")]
    header = ["files", "hours", "melfeed", "Lhotse", "Lhotse on threads", "reading alone, on threads", "melfeed's MB"]
    table("Checking audio", header, rows)


if __name__ == "__main__":
    main()
