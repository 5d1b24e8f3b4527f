"""Small corpora that several test modules share."""

import numpy as np
import soundfile

RATE = 22050


def aligned_items(count=12, bins=5, seed=0, **extra):
    """Items with FastSpeech2's fields. Each of `extra` is a function of the item's number."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        durations = rng.integers(0, 6, rng.integers(1, 9))
        durations[0] += 1
        yield {
            "id": f"u{number:03d}",
            "tokens": rng.integers(1, 30, len(durations)),
            "durations": durations,
            "mel": rng.normal(-4, 2, (durations.sum(), bins)).astype(np.float32),
            "pitch": rng.normal(200, 30, len(durations)).astype(np.float32),
            "energy": rng.normal(30, 5, len(durations)).astype(np.float32),
            **{name: make(number) for name, make in extra.items()},
        }


def tone(seconds, hertz=200.0, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return sum(0.3 / k * np.sin(2 * np.pi * k * hertz * time) for k in (1, 2, 3))


def write_textgrid(path, intervals, end=None):
    """A short-form TextGrid of (start, end, label) intervals."""
    end = intervals[-1][1] if end is None else end
    values = [0, end, "<exists>", 1, '"IntervalTier"', '"phones"', 0, end, len(intervals)]
    values += [value for start, stop, label in intervals for value in (start, stop, f'"{label}"')]
    path.parent.mkdir(parents=True, exist_ok=True)
    header = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
    path.write_text(header + "".join(f"{value}\n" for value in values), encoding="utf-8")


def write_recordings(folder, count, phones=("b", "c")):
    """Clips c000... of half a second, at 150 + 3 * number Hz, in folder/corpus, aligned in folder/grids."""
    (folder / "corpus" / "wavs").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        soundfile.write(folder / "corpus" / "wavs" / f"c{number:03d}.wav", tone(0.5, 150 + 3 * number), RATE)
        intervals = [(0, 0.1, ""), (0.1, 0.3, phones[0]), (0.3, 0.5, phones[1])]
        write_textgrid(folder / "grids" / f"c{number:03d}.TextGrid", intervals)
    lines = "".join(f"c{number:03d}|Clip {number}.\n" for number in range(count))
    (folder / "corpus" / "metadata.csv").write_text(lines, encoding="utf-8")


def assert_same(found, expected):
    """Two items or batches hold the same keys, in order, with equal values of equal types."""
    assert list(found) == list(expected)
    for key, value in expected.items():
        np.testing.assert_array_equal(found[key], value, err_msg=key, strict=True)


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
