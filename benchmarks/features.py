"""Log-mel against librosa and torch.stft, and Kaldi fbank against Lhotse, on one thread; then two threads."""

from concurrent.futures import ThreadPoolExecutor

import librosa
import numpy as np
import soundfile
import torch
from harness import DATA, best_seconds, peak_megabytes, table
from lhotse import Fbank, FbankConfig
from threadpoolctl import threadpool_limits

from melfeed.features.presets import PRESETS, preset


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
    """Lhotse does the same work, apart from two more frames at the edges."""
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


def main():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        compare("Log-mel 1024 / 256 / 80", preset("tacotron2"), log_mel_peers())
        compare("Kaldi fbank, 80 bands", preset("kaldi"), fbank_peers())
    rows = [scaling(features) for features in PRESETS.values()]
    table(
        "Every preset on LJSpeech clips, times real time", ["preset", "1 thread", "2 threads", "gain"], rows
    )


if __name__ == "__main__":
    main()
