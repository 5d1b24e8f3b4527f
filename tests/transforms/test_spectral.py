"""Spectra, their inverse, filter banks and channels."""

import numpy as np
import pytest

from melfeed.features.presets import preset
from melfeed.transforms import pipeline

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (4000, 2)).astype(np.int16)
MONO = SAMPLES[:, 0]
BANDS = {"fs": 8000, "n_mels": 8, "n_fft": 128, "fmin": 200, "fmax": 3000}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"center": False, "window": "hamming"},
        {"pad_mode": "constant", "win_length": 101},
        {"pad_mode": "edge", "window": "blackman"},
    ],
)
def test_stft_and_istft_match_librosa(options, need):
    librosa = need("librosa")
    forward = {"pad_mode": "reflect"} | options
    backward = {name: value for name, value in options.items() if name != "pad_mode"}
    want = librosa.stft(SAMPLES.T.astype(np.float64), n_fft=128, hop_length=40, **forward)
    got = pipeline([{"type": "stft", "n_fft": 128, "n_shift": 40, **options}])(SAMPLES)
    assert got.dtype == np.complex64
    np.testing.assert_allclose(got, want.transpose(2, 0, 1), atol=0.05)
    got[:, :, 20:30] = want[:, 20:30] = 0  # no longer the spectrum of any signal
    inverse = pipeline([{"type": "istft", "n_shift": 40, **backward}])
    np.testing.assert_allclose(inverse(got), librosa.istft(want, hop_length=40, **backward).T, atol=0.05)
    assert np.array_equal(inverse(got[:, 1]), inverse(got)[:, 1])


@pytest.mark.parametrize("n_fft", [128, 125])
def test_istft_undoes_stft(n_fft):
    chain = pipeline([{"type": "stft", "n_fft": n_fft, "n_shift": 31}, {"type": "istft", "n_shift": 31}])
    got = chain(MONO)
    assert len(MONO) - 31 < len(got) <= len(MONO)
    np.testing.assert_allclose(got, MONO[: len(got)], atol=0.01)


@pytest.mark.parametrize("name", ["fbank", "stft2fbank"])
def test_T2_the_band_limits_and_the_floor_are_honoured(name, need):
    librosa = need("librosa")
    x = np.r_[SAMPLES, 0 * SAMPLES]
    magnitude = np.abs(librosa.stft(x.T.astype(np.float64), n_fft=128, hop_length=40, pad_mode="reflect"))
    bands = librosa.filters.mel(sr=8000, n_fft=128, n_mels=8, fmin=200, fmax=3000) @ magnitude
    steps = [{"type": "fbank", "n_shift": 40, "eps": 0.01, **BANDS}]
    if name == "stft2fbank":
        steps = [{"type": "stft", "n_fft": 128, "n_shift": 40}, {"type": name, "eps": 0.01, **BANDS}]
    np.testing.assert_allclose(pipeline(steps)(x), np.log10(bands.clip(min=0.01)).transpose(2, 0, 1), atol=1e-4)


def test_T8_one_frame_keeps_its_axis():
    assert pipeline([{"type": "fbank_kaldi"}])(MONO[:400]).shape == (1, 80)


def test_T8_dither_is_gaussian_at_int16_scale_and_only_in_training():
    silence = np.zeros(400 * 3000, np.float32)
    chain = pipeline([{"type": "fbank_kaldi", "dither": 2, "n_shift": 400, "n_mels": 23}])
    assert np.allclose(chain(silence), np.log(1e-7))
    gaussian = np.random.default_rng(1).normal(0, 2 / 32768, len(silence))
    got, want = chain(silence, train=True), chain(gaussian)
    np.testing.assert_allclose(got.mean(axis=0), want.mean(axis=0), atol=0.08)
    np.testing.assert_allclose(got.std(axis=0), want.std(axis=0), rtol=0.1)
    assert abs(np.corrcoef(got[1:, -1], got[:-1, -1])[0, 1]) < 0.08
    assert not np.array_equal(got, chain(silence, train=True, key=(1,)))


@pytest.mark.parametrize("last", [{"type": "fbank_kaldi"}, preset("whisper")])
@pytest.mark.parametrize(
    "before",
    [
        [],
        [{"type": "speed_perturbation"}, {"type": "volume_perturbation"}, {"type": "noise_injection"}],
        [{"type": "stft", "n_fft": 128, "n_shift": 32}, {"type": "istft", "n_shift": 32}],
        [{"type": "wav_process"}],
        [lambda x: 0.5 * x],
    ],
)
def test_int16_and_float_samples_give_the_same_features(before, last):
    chain = pipeline([*before, last])
    np.testing.assert_allclose(chain(MONO, train=True), chain(MONO / 32768, train=True), atol=1e-3)


def test_a_preset_is_a_step():
    assert np.array_equal(pipeline([preset("vits")])(MONO), preset("vits")(MONO / 32768, 22050))


def test_channels_are_drawn_evenly_in_training_and_fixed_otherwise():
    chain, x = pipeline([{"type": "channel_selector", "eval_channel": 2}]), np.arange(6).reshape(2, 3)
    picks = [chain(x, train=True, key=(n,))[0] for n in range(1500)]
    np.testing.assert_allclose(np.bincount(picks) / 1500, 1 / 3, atol=0.04)
    assert chain(x).tolist() == [2, 5]
    assert chain(MONO, train=True) is MONO


def test_wpe_removes_a_late_echo(need):
    need("nara_wpe")
    random = np.random.default_rng(0)
    dry = (random.normal(size=(600, 2, 3)) + 1j * random.normal(size=(600, 2, 3))).astype(np.complex64)
    dry *= np.exp(random.normal(size=(600, 1, 1)))
    wet = dry.copy()
    for t in range(4, 600):
        wet[t] += 0.7 * wet[t - 4]
    wet.flags.writeable = False

    def error(x, **options):
        got = pipeline([{"type": "wpe", "taps": 3, **options}])(wet[x])
        assert (got.shape, got.dtype) == (wet[x].shape, np.complex64)
        return np.linalg.norm(got - dry[x]) / np.linalg.norm(wet[x] - dry[x])

    assert error(np.s_[:]) < 0.1
    assert error(np.s_[:, 0]) < 0.3  # one channel estimates the power less well
    assert error(np.s_[:], delay=9) > 0.5
