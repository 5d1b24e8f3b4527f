import dataclasses
import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from melfeed.errors import DataError, OptionError
from melfeed.features import spectrum
from melfeed.features.presets import PRESETS, Preset, preset
from melfeed.features.resampling import resample, resampled_length
from melfeed.features.stft import Stft

# From the originals: the frames in n samples, the centre of frame 0, and the shortest input that they take.
GRIDS = {
    "hifigan": (lambda n: n // 256, 128, 385),
    "bigvgan": (lambda n: n // 256, 128, 385),
    "vits": (lambda n: n // 256, 128, 385),
    "vocos": (lambda n: 1 + n // 256, 0, 513),
    "parallel-wavegan": (lambda n: 1 + n // 256, 0, 1),
    "paddlespeech": (lambda n: 1 + n // 300, 0, 1),
    "tacotron2": (lambda n: 1 + n // 256, 0, 513),
    "whisper": (lambda n: n // 160, 0, 201),
    "kaldi": (lambda n: 1 + (n - 400) // 160, 199.5, 400),
    "deepvoice3": (lambda n: -(-n // 256) + 3, -256.5, 1),
    "mtts": (lambda n: 1 + n // 256, 0, 513),
    "singing": (lambda n: 1 + (n - 1024) // 256, 512, 1024),
}


def noise(count, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, count).astype(np.float32)


@pytest.mark.parametrize("name", GRIDS)
def test_matches_the_original(name, presets):
    want = np.load(presets / f"{name}.npz")
    samples, rate = want["samples"] / np.float32(32768), int(want["rate"])
    mean, largest = (5e-5, 5e-3) if name in ("vocos", "kaldi") else (1e-5, 1e-3)
    for key, extract in {"mel": preset(name), "linear": preset(name).linear}.items():
        if key in want:
            got = extract(samples, rate)
            assert (got.shape, got.dtype) == (want[key].shape, np.float32)
            assert np.abs(got - want[key]).mean() <= mean
            assert np.abs(got - want[key]).max() <= largest


def test_kaldi_matches_real_kaldi_on_speech(data, need):
    folder = data / "kaldi_fbank_speech"
    with need("kaldi_native_io").SequentialFloatMatrixReader(f"ark:{folder / 'fbank_feat.ark'}") as reader:
        want = np.array(next(iter(reader))[1])
    got = preset("kaldi", n_mels=23)(*soundfile.read(folder / "test.wav", dtype="float32"))
    np.testing.assert_allclose(got, want, atol=5e-4)


@pytest.mark.parametrize(
    ("key", "name", "method"),
    [
        ("logmel_log10", "paddlespeech", "__call__"),
        ("logmel_ln_short_window", "paddlespeech", "__call__"),
        ("logmel_defaults", "paddlespeech", "__call__"),
        ("linear", "paddlespeech", "linear"),
        ("energy_frames", "paddlespeech", "energy"),
        ("singing_mel", "singing", "__call__"),
    ],
)
def test_golden_extractors_are_presets_with_overrides(key, name, method, golden):
    options = json.loads((golden / "features/case.json").read_text())["options"][key]
    ours = {
        "sr": "rate",
        "sampling_rate": "rate",
        "num_mels": "n_mels",
        "mel_fmin": "fmin",
        "mel_fmax": "fmax",
    }
    settings = {ours.get(option, option): value for option, value in options.items()}
    settings["log"] = "ln" if settings.pop("base", "10") == "e" else "log10"
    features = preset(name, **{"n_fft": settings.get("win_length"), "win_length": None} | settings)
    samples, _ = soundfile.read(golden / "features/corpus/tone.wav", dtype="float32")
    got = getattr(features, method)(samples, features.rate)
    np.testing.assert_allclose(got, np.load(golden / "features/expected.npz")[key], atol=1e-3)


def test_golden_filter_bank(golden):
    filters = preset(rate=8000, n_fft=256, win_length=None, n_mels=8, fmin=80, fmax=3800).filters()
    np.testing.assert_allclose(filters, np.load(golden / "features/expected.npz")["mel_filter"], atol=1e-8)


@pytest.mark.parametrize("name", GRIDS)
def test_grid(name):
    features, (frames, centre, shortest) = preset(name), GRIDS[name]
    assert features.first_centre == centre
    lengths = np.arange(shortest, 5000)
    assert np.array_equal(features.frame_count(lengths), frames(lengths))
    assert not features.frame_count(np.arange(shortest)).any()
    for count in (shortest, *(16 * features.hop_length + step for step in (-1, 0, 1))):
        assert len(features(noise(count), features.rate)) == frames(count) == features.frame_count(count)
    with pytest.raises(DataError, match=f"has {shortest - 1:,} samples.* at least {shortest:,}"):
        features(noise(shortest - 1), features.rate)


@pytest.mark.parametrize("name", GRIDS)
def test_a_click_is_loudest_in_the_frame_centred_on_it(name):
    features = preset(name)
    click = np.zeros(8000, np.float32)
    click[int(features.first_centre + 11 * features.hop_length)] = 1
    energy = features.energy(click, features.rate)
    assert energy.argmax() == 11
    assert energy[10] == pytest.approx(energy[12], rel=0.05)


@given(
    n_fft=st.integers(2, 70) | st.sampled_from([400, 551, 1102, 2048, 4096]),
    hop=st.integers(1, 300),
    count=st.integers(1, 3000),
    share=st.floats(0, 1),
)
def test_any_size_matches_numpy_in_float64(n_fft, hop, count, share):
    width = max(2, round(share * n_fft))
    samples = noise(count, seed=n_fft)
    window = np.zeros(n_fft)
    window[(n_fft - width) // 2 :][:width] = np.sin(np.pi * np.arange(width) / width) ** 2
    padded = np.pad(samples.astype(np.float64), n_fft // 2, mode="reflect")
    want = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, n_fft)[::hop] * window)
    stft = Stft(n_fft=n_fft, win_length=width, hop_length=hop, framing="librosa")
    got = spectrum.analyze(samples, stft, magnitude=True, spectrum=True)
    limit = 1e-6 * (1 + np.abs(want).max())
    assert got.spectrum.shape == want.shape
    assert np.abs(got.spectrum - want).max() < limit
    assert np.abs(got.magnitude - np.abs(want)).max() < limit
    np.testing.assert_allclose(got.energy, np.linalg.norm(want, axis=1).clip(min=1e-5), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("window", ["hann", "hamming", "blackman", "bartlett", "boxcar"])
def test_windows_match_scipy(window):
    from scipy.signal import get_window

    np.testing.assert_allclose(preset(window=window).window_weights(), get_window(window, 1024), atol=1e-12)
    symmetric = get_window(window, 400, fftbins=False)
    np.testing.assert_allclose(preset("kaldi", window=window).window_weights(), symmetric, atol=1e-12)


def test_one_pass_gives_what_the_separate_calls_give():
    features, samples = preset("vits"), noise(9000)
    mel, energy, linear = features.analyze(samples, 22050, linear=True)
    assert np.array_equal(mel, features(samples, 22050))
    assert np.array_equal(energy, features.energy(samples, 22050))
    assert np.array_equal(linear, features.linear(samples, 22050))
    assert features.analyze(samples, 22050).linear is None


def test_any_float_layout_gives_the_same_and_is_left_alone():
    features, samples = preset("deepvoice3"), noise(6000)
    want = features(samples, 22050)
    assert samples.flags.writeable
    assert np.array_equal(samples, noise(6000))
    for form in (samples.astype(np.float64), samples.repeat(2)[::2], samples.astype(">f4"), samples.tolist()):
        assert np.array_equal(features(form, 22050), want)


def test_another_rate_is_resampled():
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    features = preset("hifigan")
    got, want = features(tone(48000), 48000), features(tone(22050), 22050)
    np.testing.assert_allclose(np.exp(got[4:-4]), np.exp(want[4:-4]), atol=2e-3)
    samples = noise(1000)
    assert features.resample(samples, 22050) is samples


@given(st.integers(0, 3000), *[st.sampled_from([8000, 16000, 22050, 24000, 44100, 48000])] * 2)
def test_the_resampled_length_is_known_beforehand(count, rate, target):
    got = len(resample(noise(count), rate, target))
    assert got == resampled_length(count, rate, target)
    assert abs(got - count * target / rate) <= 0.5


@pytest.mark.parametrize(("name", "rate"), [("hifigan", 22050), ("kaldi", 44100), ("deepvoice3", 16000)])
def test_pitch_is_on_the_grid_of_the_mel(name, rate):
    features = preset(name)
    time = np.arange(rate + 77) / rate
    glide = 0.5 * np.sin(2 * np.pi * (150 * time + 75 * time**2))
    pitch = features.pitch(glide, rate)
    assert len(pitch) == len(features(glide, rate))
    centres = (features.first_centre + features.hop_length * np.arange(len(pitch))) / features.rate
    assert np.abs(np.median((pitch - (150 + 150 * centres))[8:-8])) < 0.5  # a frame's error would be 1.5 Hz


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(2000, np.int16), "dtype int16.*32768"),
        (np.zeros((2000, 2), np.float32), r"\(2000, 2\).*mono"),
        (np.r_[noise(2000), np.nan, noise(2000)], "NaN"),
        (np.r_[noise(2000), np.inf], "infinite"),
    ],
)
def test_bad_samples(samples, message):
    with pytest.raises(DataError, match=message):
        preset()(samples, 22050)


@pytest.mark.parametrize("rate", [0, 22.05, 22050.5, None, "22050"])
def test_bad_rate(rate):
    with pytest.raises(OptionError, match="rate="):
        preset()(noise(2000), rate)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"name": "hifi-gan"}, "Did you mean 'hifigan'"),
        ({"hop_len": 200}, "Did you mean 'hop_length'"),
        ({"n_fft": 512}, "win_length=1024 must be a number from 2 to 512"),
        ({"rate": 8000}, "fmax=8000.0.*half of rate=8000"),
        ({"fmin": 9000}, "fmin=9000"),
        ({"hop_length": 0}, "hop_length=0"),
        ({"hop_length": 2000}, "hop_length=2000"),
        ({"n_mels": 80.5}, "n_mels=80.5 must be a whole number"),
        ({"n_mels": True}, "n_mels=True"),
        ({"n_fft": 2**40}, "n_fft="),
        ({"rate": "16k", "fmax": None}, "rate='16k'"),
        ({"fmax": -12000}, "fmax=-12000"),
        ({"snip_edges": False}, "needs framing='kaldi'"),
        ({"n_fft": None, "win_length": None}, "win_length=None"),
        ({"floor": 0}, "floor=0"),
        ({"gain": float("nan")}, "gain=nan"),
        ({"window": "hanning"}, "Did you mean 'hann'"),
    ],
)
def test_bad_settings(overrides, message):
    with pytest.raises(OptionError, match=message):
        preset(**overrides)


def test_presets_round_trip_through_json_and_compare_by_settings():
    kaldi = preset("kaldi", snip_edges=False, use_energy=True, energy_floor=1, fmax=-400)
    for features in (*PRESETS.values(), kaldi, preset(n_mels=np.int64(64), fmax=np.float32(7000))):
        again = Preset(**json.loads(json.dumps(dataclasses.asdict(features))))
        assert (again, again.name, hash(again)) == (features, features.name, hash(features))
    assert preset("mtts") == preset("tacotron2")
    assert preset("vits").differences(preset(preset("vits"), n_mels=64)) == {"n_mels": (80, 64)}


def test_threads_agree():
    features, clips = preset("whisper"), [noise(20_000 + seed, seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda clip: features(clip, 16000), clips))
    assert all(np.array_equal(got, features(clip, 16000)) for got, clip in zip(results, clips, strict=True))


def test_memory_is_the_output_and_a_block():
    features, samples = preset(), noise(60 * 22050)
    features(samples[:2000], 22050)
    tracemalloc.start()
    mel, energy, _ = features.analyze(samples, 22050)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mel.nbytes + energy.nbytes + 300_000


def test_importing_loads_no_heavy_library():
    code = "import sys, melfeed.features.presets; print({'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
