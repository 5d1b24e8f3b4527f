import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from melfeed.features.presets import preset
from melfeed.io.audio import read_audio


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("test", {"n_mels": 23}),
        ("test-40", {"n_mels": 40}),
        ("test-with-energy", {"n_mels": 23, "use_energy": True}),
        ("test-40-no-snip-edges", {"n_mels": 40, "snip_edges": False}),
    ],
)
def test_matches_real_kaldi_on_a_sweep(data, name, settings):
    folder = data / "kaldi_fbank_options"
    want = np.loadtxt((folder / f"{name}.txt").read_text().split("[")[1].replace("]", "").splitlines())
    features = preset("kaldi", **settings)
    got = features(*read_audio(folder / "test.wav"))
    assert got.shape == want.shape == (len(want), features.width)
    # Far below a pure tone, bands hold float32's rounding, in Kaldi's output as in ours.
    loud = want > want.max(axis=1, keepdims=True) - np.log(1e8)
    assert abs(got - want)[loud].max() < 5e-3
    assert abs(got - want).mean() < 5e-4


@given(st.integers(8, 90), st.integers(1, 120), st.integers(1, 900), st.booleans(), st.booleans())
def test_unsnipped_frames_and_their_energy(width, hop, count, raw, padded):
    grid = {"win_length": width, "hop_length": hop, "n_fft": None if padded else width, "window": "sine"}
    features = preset("kaldi", snip_edges=False, use_energy=True, raw_energy=raw, energy_floor=1e4, **grid)
    assert features.n_fft == (2 ** np.ceil(np.log2(width)) if padded else width)
    assert features.frame_count(count) == int(count / hop + 0.5)
    if features.frame_count(count):
        samples = np.random.default_rng(count).uniform(-0.5, 0.5, count).astype(np.float32)
        places = np.arange(features.frame_count(count))[:, None] * hop + hop // 2 - width // 2 + np.arange(width)
        frames = np.pad(samples.astype(float) * 32768, 200, "symmetric")[200 + places]
        assert places[0].mean() == features.first_centre
        frames -= frames.mean(axis=1, keepdims=True)
        if not raw:
            frames -= 0.97 * np.c_[frames[:, 0], frames[:, :-1]]
            frames *= np.sin(np.pi * np.arange(width) / (width - 1))
        got = features(samples, 16000)
        np.testing.assert_allclose(got[:, 0], np.log(np.square(frames).sum(axis=1).clip(min=1e4)), atol=1e-3)
        assert np.array_equal(got[:, 1:], preset(features, use_energy=False)(samples, 16000))
        assert np.array_equal(preset(features, htk_compat=True)(samples, 16000), np.roll(got, -1, axis=1))


def test_the_high_frequency_counts_down_from_half_the_rate():
    assert preset("kaldi", fmax=-400) == preset("kaldi", fmax=7600)
    assert preset("kaldi", rate=8000, fmax=0).fmax == 4000
