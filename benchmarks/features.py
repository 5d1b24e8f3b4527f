"""Log-mel against librosa and torch.stft, fbank against Lhotse, the singing tracks against Praat, and trimming."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import librosa
import numpy as np
import parselmouth
import soundfile
import torch
from harness import DATA, best_seconds, peak_megabytes, table
from lhotse import Fbank, FbankConfig
from threadpoolctl import threadpool_limits

from melfeed.features.presets import PRESETS, preset
from melfeed.features.segments import loud_span
from melfeed.features.voice import harmonicity, intensity


def log_mel_peers():
    """Tacotron 2's mel, with the filters and the window built once."""
    filters = librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmax=8000)
    window = librosa.filters.get_window("hann", 1024).astype(np.float32)
    torch_filters, torch_window = torch.from_numpy(filters), torch.from_numpy(window)

    def with_librosa(x):
        spectrum = librosa.stft(x, n_fft=1024, hop_length=256, window=window, pad_mode="reflect")
        return np.log(np.maximum(filters @ np.abs(spectrum), 1e-5)).T

    @torch.inference_mode()
    def with_torch(x):
        spectrum = torch.stft(torch.from_numpy(x), 1024, 256, window=torch_window, return_complex=True)
        magnitude = (spectrum.real.square() + spectrum.imag.square()).sqrt_()
        return (torch_filters @ magnitude).clamp_(min=1e-5).log_().T.numpy()

    return {"librosa": with_librosa, "torch.stft": with_torch}


def fbank_peers():
    fbank = Fbank(FbankConfig(num_filters=80, dither=0.0, high_freq=0))
    return {"Lhotse": torch.inference_mode()(lambda x: fbank.extract(x, 16000))}


def inputs(features):
    paths = sorted((DATA / "ljspeech" / "wavs").glob("*.wav"))
    clips = [features.resample(*soundfile.read(path, dtype="float32")) for path in paths]
    joined = np.concatenate(clips)
    return {
        "1 s": np.split(joined[: 100 * features.rate], 100),
        "LJSpeech clips": clips,
        "10 min": [np.resize(joined, 600 * features.rate)],
    }


def over(function, clips):
    def run():
        for clip in clips:
            function(clip)

    return run


def compare(title, features, peers):
    ways = {"melfeed": lambda x: features(x, features.rate), **peers}
    rows = []
    for label, clips in inputs(features).items():
        duration = sum(map(len, clips)) / features.rate
        seconds = best_seconds({name: over(way, clips) for name, way in ways.items()}, repeats=3)
        longest = max(clips, key=len)
        rows.append(
            [
                label,
                *(f"{duration / value:,.0f}" for value in seconds.values()),
                *(f"{seconds[name] / seconds['melfeed']:.1f}" for name in peers),
                f"{peak_megabytes(over(ways['melfeed'], [longest])):.2f}",
                f"{ways['melfeed'](longest).nbytes / 1e6:.2f}",
            ]
        )
    header = ["input", *ways, *(f"against {name}" for name in peers), "peak MB", "output MB"]
    table(f"{title}, times real time on one thread", header, rows)


def scaling(features):
    clips = inputs(features)["LJSpeech clips"] * 4
    duration = 2 * sum(map(len, clips)) / features.rate
    half = over(lambda x: features(x, features.rate), clips)
    with ThreadPoolExecutor(2) as pool:
        ways = {1: lambda: (half(), half()), 2: lambda: list(pool.map(lambda _: half(), range(2)))}
        seconds = best_seconds(ways, repeats=3)
    speeds = [f"{duration / value:,.0f}" for value in seconds.values()]
    return [features.name, *speeds, f"{seconds[1] / seconds[2]:.2f}"]


def against_praat(corpus, grid):
    """Two rows: the speed of each track, and how far it lies from Praat's in the frames where both have a value."""
    paths = sorted((DATA / corpus).rglob("*.wav"))[:4]
    samples = np.concatenate([grid.resample(*soundfile.read(path, dtype="float32")) for path in paths])
    sound, step = parselmouth.Sound(samples.astype(float), grid.rate), grid.hop_length / grid.rate

    def row(name, ours, praat):
        track = praat(time_step=step)
        first, shift = divmod(int(track.x1 * grid.rate - 0.25 - grid.first_centre), grid.hop_length)
        part, expected = samples[shift:], track.values[0][8:-8]  # our frames now fall on Praat's
        hertz = grid.pitch(part, grid.rate)
        found = ours(part, hertz)[first + 8 :][: len(expected)]
        off = abs(found - expected)[(found != 0) & (expected != -200)]
        ways = {"melfeed": lambda: ours(part, hertz), "Praat": lambda: praat(time_step=step)}
        speeds = [f"{sound.duration / value:,.0f}" for value in best_seconds(ways, repeats=1).values()]
        figures = [f"{value:.3f}" for value in (np.median(off), off.mean(), np.percentile(off, 95), off.max())]
        return [name, corpus, *speeds, *figures, f"{peak_megabytes(ways['melfeed']):.2f}"]

    return [
        row("intensity", lambda x, _: intensity(x, grid), sound.to_intensity),
        row("harmonicity", lambda x, hertz: harmonicity(x, grid, hertz), sound.to_harmonicity_cc),
    ]


def singing_tracks():
    cases = {"vocadito": "singing", "singing_nitech": "singing", "ljspeech": "hifigan"}
    rows = sorted(row for corpus, name in cases.items() for row in against_praat(corpus, preset(name)))
    header = ["track", "corpus", "melfeed", "Praat", "median dB", "mean dB", "95% dB", "most dB", "peak MB"]
    table("Singing tracks: times real time, and the difference from Praat's", header, rows)


def trimming():
    ways = {"melfeed": lambda x: loud_span(x, 22050, top_db=40), "librosa": partial(librosa.effects.trim, top_db=40)}
    rows = []
    for label, clips in inputs(preset()).items():
        ours, theirs = best_seconds({name: over(way, clips) for name, way in ways.items()}, repeats=3).values()
        peaks = [f"{peak_megabytes(over(way, clips)):.2f}" for way in ways.values()]
        rows.append([label, f"{sum(map(len, clips)) / 22050 / ours:,.0f}", f"{theirs / ours:.1f}", *peaks])
    table("Trimming, times real time", ["input", "melfeed", "against librosa", "peak MB", "librosa's peak MB"], rows)


def main():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        compare("Log-mel 1024 / 256 / 80", preset("tacotron2"), log_mel_peers())
        compare("Kaldi fbank, 80 bands", preset("kaldi", snip_edges=False), fbank_peers())
        singing_tracks()
        trimming()
    rows = [scaling(features) for features in PRESETS.values()]
    table("Every preset on LJSpeech clips, times real time", ["preset", "1 thread", "2 threads", "gain"], rows)


if __name__ == "__main__":
    main()
