"""Speed, volume, noise and reverberation."""

import io
import pickle

import numpy as np
import pytest
import soundfile
from scipy.stats import kstest, normaltest

from melfeed.errors import DataError
from melfeed.transforms import pipeline

TONE = (8000 * np.sin(2 * np.pi * 400 * np.arange(8000) / 8000)).astype(np.int16)


def draws(step, x, count):
    chain = pipeline([step])
    return [chain(x, train=True, key=(n,)) for n in range(count)]


def rms(x):
    return np.sqrt(np.mean(np.square(x, dtype=np.float64)))


def is_uniform(values, low, high):
    return kstest(values, "uniform", (low, high - low)).pvalue > 1e-3


def sounds(folder, filetype, recordings, need):
    """Write {id: int16 samples} as a list of files or as one HDF5 file."""
    if filetype == "list":
        (folder / "some sounds").mkdir()
        for name, x in recordings.items():
            soundfile.write(folder / f"some sounds/{name}.wav", x, 8000)
        (folder / "table").write_text("".join(f"{name} some sounds/{name}.wav\n" for name in recordings))
    else:
        with need("h5py").File(folder / "table", "w") as file:
            for name, x in recordings.items():
                soundfile.write(encoded := io.BytesIO(), x, 8000, format="flac")
                file[name] = np.void(encoded.getvalue())
    return folder / "table"


@pytest.mark.parametrize("name", ["speed_perturbation", "speed_perturbation_sox"])
def test_T3_T10_speed_is_drawn_and_nothing_is_cropped(name):
    results = draws({"type": name}, TONE, 150)
    assert is_uniform([8000 / len(y) for y in results], 0.9, 1.1)
    for y in results[:10]:
        assert np.abs(np.fft.rfft(y)).argmax() == 400  # every cycle is still there
        assert rms(y) == pytest.approx(rms(TONE), rel=0.01)


@pytest.mark.parametrize(
    ("ratio", "whole", "kept"), [(0.8, np.s_[1000:9000], np.s_[:]), (1.25, np.s_[:], np.s_[800:7200])]
)
def test_keep_length_crops_or_pads_around_the_centre(ratio, whole, kept):
    step, stereo = {"type": "speed_perturbation", "lower": ratio, "upper": ratio}, np.c_[TONE, -TONE]
    want = np.zeros((8000, 2), np.float32)
    want[kept] = draws(step, stereo, 1)[0][whole]
    assert np.array_equal(draws(step | {"keep_length": True}, stereo, 1)[0], want)


def test_T3_volume_is_drawn():
    gains = np.ravel(draws({"type": "volume_perturbation"}, np.ones(1, np.int16), 2000))
    assert is_uniform(20 * np.log10(gains), -1.6, 1.6)
    plain = {"type": "volume_perturbation", "dbunit": False, "lower": 2, "upper": 5}
    assert is_uniform(np.ravel(draws(plain, np.ones(1), 2000)), 2, 5)


def test_ratios_from_a_file(tmp_path):
    (tmp_path / "ratios").write_text("slow 0.5\nfast\t2\n")
    speed, volume, noise = (
        pipeline([{"type": name, "utt2ratio": tmp_path / "ratios"}])
        for name in ("speed_perturbation", "volume_perturbation", "noise_injection")
    )
    assert [len(speed(TONE, utterance=name, train=True)) for name in ("slow", "fast")] == [16000, 4000]
    assert speed.max_length([8000], train=True) == 16000
    np.testing.assert_allclose(volume(TONE, utterance="fast", train=True), TONE * 10**0.1, rtol=1e-6)
    assert rms(noise(TONE, utterance="fast", train=True) - TONE) == pytest.approx(rms(TONE) * 10**0.1, rel=1e-5)  # T4
    with pytest.raises(DataError, match="ratios has no entry for utterance='other'"):
        speed(TONE, utterance="other", train=True)


@pytest.mark.parametrize("text", ["0,9", "", "nan", "0"])
def test_a_bad_ratio_is_named(text, tmp_path):
    (tmp_path / "ratios").write_text(f"u1 1\nu2 {text}\n")
    with pytest.raises(DataError, match=f"'u2' has ratio '{text}'"):
        pipeline([{"type": "speed_perturbation", "utt2ratio": tmp_path / "ratios"}])


def test_white_noise_is_gaussian_at_a_uniform_level():
    added = np.array(draws({"type": "noise_injection"}, TONE, 200)) - TONE
    assert is_uniform([20 * np.log10(rms(noise) / rms(TONE)) for noise in added], -20, -5)
    assert normaltest(added[0]).pvalue > 1e-3
    assert not draws({"type": "noise_injection"}, 0 * TONE, 1)[0].any()


@pytest.mark.parametrize("filetype", ["list", "sound.hdf5"])
def test_T4_recorded_noise_is_cropped_or_wrapped(filetype, tmp_path, need):
    ramps = {name: np.arange(1, count + 1, dtype=np.int16) for name, count in {"a": 13, "b": 10, "c": 4}.items()}
    table = sounds(tmp_path, filetype, ramps, need)
    step = {"type": "noise_injection", "utt2noise": table, "filetype": filetype, "lower": 0, "upper": 0}
    chain = pickle.loads(pickle.dumps(pipeline([step])))
    for name, starts in {"a": 4, "b": 1, "c": 4}.items():
        parts = [np.tile(ramps[name], 4)[start : start + 10] for start in range(starts)]
        want = np.array([1 + part / rms(part) for part in parts])
        results = [chain(np.ones(10), utterance=name, train=True, key=(n,), rate=8000) for n in range(40)]
        errors = np.abs(np.array(results)[:, None] - want).max(axis=2)
        assert errors.min(axis=1).max() < 1e-5
        assert len(set(errors.argmin(axis=1))) == starts
    assert chain(np.ones((10, 2)), utterance="c", train=True).shape == (10, 2)
    with pytest.raises(DataError, match=r"rate=16000, but .*8000"):
        chain(TONE, utterance="a", train=True, rate=16000)
    with pytest.raises(DataError, match="no entry for utterance='d'"):
        chain(TONE, utterance="d", train=True)


@pytest.mark.parametrize("filetype", ["list", "sound.hdf5"])
def test_T4_reverberation_is_a_convolution_of_the_same_length(filetype, tmp_path, need):
    room = np.random.default_rng(0).integers(-9000, 9000, (300, 2)).astype(np.int16)
    table = sounds(tmp_path, filetype, {"mono": room[:, 0].copy(), "stereo": room}, need)
    chain = pipeline([{"type": "rir_convolve", "utt2rir": table, "filetype": filetype}])
    want = np.stack([np.convolve(TONE, response / 32768, "same") for response in room.T], axis=1)
    np.testing.assert_allclose(chain(TONE, utterance="stereo", train=True), want, atol=0.05)
    np.testing.assert_allclose(chain(TONE, utterance="mono", train=True), want[:, 0], atol=0.05)
    assert chain(TONE[:50], utterance="mono", train=True).shape == (50,)
    assert chain(TONE, utterance="mono") is TONE


def test_a_listed_sound_that_is_missing_is_found_at_once(tmp_path):
    (tmp_path / "table").write_text("u1 gone.wav\n")
    with pytest.raises(DataError, match=r"found no file 'gone\.wav"):
        pipeline([{"type": "rir_convolve", "utt2rir": tmp_path / "table"}])
