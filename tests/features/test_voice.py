import numpy as np
import pytest

from melfeed.errors import DataError
from melfeed.features.presets import PRESETS, preset
from melfeed.features.voice import harmonicity, intensity
from melfeed.io.audio import read_audio

CORPORA = [("vocadito", "singing"), ("singing_nitech", "singing"), ("ljspeech", "hifigan")]


def recording(data, corpus, grid):
    return grid.resample(*read_audio(min((data / corpus).rglob("*.wav"))))[: 8 * grid.rate]


def beside(track, samples, grid):
    """The samples from where our frames fall on Praat's, Praat's values, and which of our frames those are."""
    first, shift = divmod(int(track.x1 * grid.rate - 0.25 - grid.first_centre), grid.hop_length)
    values = track.values[0][8:-8]  # the shift cuts into the first windows
    return samples[shift:], values, first + 8 + np.arange(len(values))


@pytest.mark.parametrize(("corpus", "name"), CORPORA)
def test_both_tracks_are_near_praat(data, need, corpus, name):
    grid = preset(name)
    samples = recording(data, corpus, grid)
    sound, step = need("parselmouth").Sound(samples.astype(float), grid.rate), grid.hop_length / grid.rate
    part, expected, frames = beside(sound.to_intensity(time_step=step), samples, grid)
    # Praat's centres may lie halfway between two samples, and then round either way.
    off = [abs(intensity(np.roll(part, shift), grid)[frames] - expected) for shift in (0, 1, -1)]
    assert off[0].mean() < 0.01
    assert np.min(off, axis=0).max() < 0.001
    part, expected, frames = beside(sound.to_harmonicity_cc(time_step=step), samples, grid)
    hertz = grid.pitch(part, grid.rate)
    found = harmonicity(part, grid, hertz)
    assert not found[hertz == 0].any()
    off = abs(found[frames] - expected)[(hertz[frames] > 0) & (expected > -200)]
    assert len(off) > 300
    assert np.median(off) < 0.1
    assert off.mean() < 0.6


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize(("pitch", "ratio"), [(55, 10), (200, 30), (987, 20)])
def test_a_tone_in_noise(name, pitch, ratio):
    grid = preset(name)
    tone = 0.1 * np.sqrt(2) * np.sin(2 * np.pi * pitch * np.arange(grid.rate) / grid.rate)
    samples = 0.3 + tone + np.random.default_rng(0).normal(0, 0.1 * 10 ** (-ratio / 20), grid.rate)
    frames = grid.frame_count(grid.rate)
    loudness, ratios = intensity(samples, grid), harmonicity(samples, grid, np.full(frames, pitch))
    assert loudness.shape == ratios.shape == (frames,)
    assert np.isfinite([loudness, ratios]).all()
    assert np.median(loudness) == pytest.approx(10 * np.log10(0.01 * (1 + 10 ** (-ratio / 10)) / 4e-10), abs=0.3)
    assert np.median(ratios) == pytest.approx(ratio, abs=1.5)


def test_silence_and_the_shortest_input():
    for grid in PRESETS.values():
        samples = np.zeros(grid.min_samples)
        assert (intensity(samples, grid) == -300).all()
        for pitch in (10, grid.rate / 2):
            assert (harmonicity(samples, grid, np.full(grid.frame_count(len(samples)), pitch)) < -19).all()


def test_bad_input():
    grid, samples = preset(), np.zeros(2560)
    for hertz, message in [(np.ones(9), "10 frames"), (np.full(10, 5.3), "holds 5.3"), (np.full(10, np.nan), "nan")]:
        with pytest.raises(DataError, match=message):
            harmonicity(samples, grid, hertz)
    samples[1000] = np.nan
    with pytest.raises(DataError, match="NaN"):
        intensity(samples, grid)
    with pytest.raises(DataError, match="NaN"):
        harmonicity(samples, grid, np.full(10, 200))
