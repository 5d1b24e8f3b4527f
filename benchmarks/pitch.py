"""melfeed's pitch tracker against WORLD's DIO with StoneMask: speed, memory and frame error."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyworld
import soundfile as sf
import soxr
from harness import DATA, best_seconds, peak_megabytes, table

from melfeed.features.presets import preset

HIFIGAN = preset("hifigan")
STEP = HIFIGAN.hop_length / HIFIGAN.rate
FIRST = HIFIGAN.first_centre / HIFIGAN.rate
RANGES = [(71.0, 800.0), (50.0, 1100.0)]  # DIO's own, and melfeed's


def dio(samples, rate, limits=RANGES[0], speed=1, step=STEP):
    signal = samples.astype(np.float64)
    coarse, times = pyworld.dio(signal, rate, *limits, frame_period=1000 * step, speed=speed)
    return pyworld.stonemask(signal, coarse, times, rate), times


def each(track, clips, rate):
    for clip in clips:
        track(clip, rate)


def speed():
    clips = [sf.read(path, dtype="float32")[0] for path in sorted(DATA.glob("ljspeech/wavs/*.wav"))]
    speech = np.concatenate(clips)
    rows = []
    for rate in (22050, 44100, 48000):
        resampled = soxr.resample(speech, 22050, rate)
        for seconds in (1, 10, 600):
            # Short clips are all different, and together last 40 s. DIO slows down on long input, so it gets that in
            # pieces. `speed` is its own decimation: 12 is the most that it allows.
            samples = np.resize(resampled, max(seconds, 40) * rate)
            whole, pieces = samples.reshape(-1, seconds * rate), samples.reshape(-1, min(seconds, 10) * rate)
            ways = {
                "ours": partial(each, HIFIGAN.pitch, whole, rate),
                "fastest": partial(each, partial(dio, speed=12), pieces, rate),
            }
            if seconds <= 10:
                ways["default"] = partial(each, dio, pieces, rate)
            best = best_seconds(ways, repeats=4 if seconds <= 10 else 2)
            ratios = [f"{best[way] / best['ours']:.0f}" if way in best else "" for way in ("default", "fastest")]
            memory = peak_megabytes(partial(HIFIGAN.pitch, whole[0], rate))
            rows.append([rate, seconds, f"{len(samples) / rate / best['ours']:,.0f}", *ratios, f"{memory:.1f}"])
    header = ["rate", "seconds", "x real time", "x DIO", "x DIO at speed=12", "MB"]
    table("Pitch: one thread", header, rows)

    run = partial(each, HIFIGAN.pitch, rate=22050)
    with ThreadPoolExecutor(2) as pool:
        best = best_seconds({1: lambda: run(clips * 16), 2: lambda: list(pool.map(run, [clips * 8] * 2))})
    table("Pitch: LJSpeech's clips on two threads", ["x one thread"], [[f"{best[1] / best[2]:.2f}"]])


def wrong_frames(found, times, truth, truth_times):
    """Wrong voicing, or a pitch more than 20% off, judged against the nearest frame of the truth."""
    truth = truth[np.interp(times, truth_times, np.arange(len(truth))).round().astype(int)]
    return np.abs(found - truth) > 0.2 * truth


def compare(name, cases):
    """Rows for (samples, rate, truth, its times), clean and in white noise."""
    random = np.random.default_rng(7)
    for noise, gain in (("clean", 0.0), ("10 dB", 10**-0.5)):
        wrong = []
        for clean, rate, *truth in cases:
            samples = (clean + random.normal(0, gain * clean.std(), len(clean))).astype(np.float32)
            ours = HIFIGAN.pitch(samples, rate)
            tracks = [(ours, FIRST + STEP * np.arange(len(ours))), *(dio(samples, rate, r) for r in RANGES)]
            wrong.append([wrong_frames(*track, *truth) for track in tracks])
        ours, *theirs = (np.concatenate(frames).mean() for frames in zip(*wrong, strict=True))
        yield [name, noise, f"{ours:.1%}", f"{min(theirs):.1%}", f"{ours / min(theirs):.2f}"]


def resynthesised(paths, analyse):
    """{voice: cases}: each clip through WORLD, with its contour scaled to a known median."""
    voices = {90: [], 400: []}
    for path in paths:
        samples, rate = sf.read(path)
        pitch, times = analyse(samples, rate)
        envelope, aperiodicity = (part(samples, pitch, times, rate) for part in (pyworld.cheaptrick, pyworld.d4c))
        for median, cases in voices.items():
            truth = pitch * median / np.median(pitch[pitch > 0])
            cases.append((pyworld.synthesize(truth, envelope, aperiodicity, rate), rate, truth, times))
    return voices


def accuracy():
    truth = np.loadtxt(next(DATA.glob("ptdb_tug/**/*.f0")))[:, 0]
    times = 0.022 + 0.01 * np.arange(len(truth))  # the reference's frames are late by 22 ms
    rows = [*compare("PTDB-TUG", [(*sf.read(next(DATA.glob("ptdb_tug/**/*.wav"))), truth, times)])]
    times, truth = np.loadtxt(DATA / "vocadito/Annotations/F0/vocadito_1_f0.csv", delimiter=",").T
    rows += compare("vocadito", [(*sf.read(DATA / "vocadito/Audio/vocadito_1.wav"), truth, times)])
    # None of these clips was used to fit the tracker's weights.
    corpora = {
        "LJSpeech": sorted(DATA.glob("ljspeech/wavs/*.wav"))[-8:],
        "LibriSpeech": sorted(DATA.glob("librispeech/**/*.flac"))[-10:],
        "VCTK": sorted(DATA.glob("vctk/**/*.wav"))[1:],
    }
    for corpus, paths in corpora.items():
        for source, analyse in (("Harvest", pyworld.harvest), ("DIO", partial(dio, step=0.005))):
            for median, cases in resynthesised(paths, analyse).items():
                rows += compare(f"{corpus}, {source}'s contour at {median} Hz", cases)
    table("Pitch: frame error", ["audio", "noise", "melfeed", "DIO at its better range", "ratio"], rows)


def main():
    speed()
    accuracy()


if __name__ == "__main__":
    main()
