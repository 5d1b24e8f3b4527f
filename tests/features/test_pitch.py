import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile as sf
from hypothesis import given
from hypothesis import strategies as st

from melfeed.errors import DataError, OptionError
from melfeed.features.pitch import track_pitch

RATE = 22050
TIMBRES = {
    "sine": [1.0],
    "sawtooth": [1 / k for k in range(1, 30)],
    "flat": [1.0] * 40,
    "missing fundamental": [0.0] + [1 / k for k in range(2, 12)],
    "weak fundamental": [0.2, 1.0, 0.3, 0.3],
}


def voice(hz, seconds=0.4, rate=RATE, timbre="sawtooth"):
    """A harmonic tone whose pitch is a number or a function of time."""
    times = np.arange(round(seconds * rate)) / rate
    pitch = hz(times) if callable(hz) else np.full_like(times, hz)
    phase = 2 * np.pi * (np.cumsum(pitch) - pitch / 2) / rate
    harmonics = [(k, gain) for k, gain in enumerate(TIMBRES[timbre], 1) if k * pitch.max() < 0.45 * rate]
    signal = sum(gain * np.sin(k * phase + k * k) for k, gain in harmonics)
    return (0.1 * signal / signal.std()).astype(np.float32)


def track(samples, rate=RATE, **options):
    """Frames of 10 ms from time 0."""
    return track_pitch(samples, rate, first=0.0, step=0.01, frames=100 * len(samples) // rate, **options)


def cents(found, expected):
    return np.abs(1200 * np.log2(np.maximum(found, 1e-3) / expected))


@pytest.mark.parametrize("timbre", TIMBRES)
def test_steady_tones_over_the_whole_range(timbre):
    for hz in np.geomspace(50, 1100, 60):
        error = cents(track(voice(hz, timbre=timbre))[5:-5], hz)
        assert error.max() < (7 if timbre == "flat" else 5), hz


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 24000, 44100, 48000, 96000])
def test_any_rate(rate):
    for hz in (55, 123, 440, 1050):
        assert cents(track(voice(hz, rate=rate), rate)[5:-5], hz).max() < 5, hz


@pytest.mark.parametrize(("fmin", "fmax"), [(80, 400), (30, 2000), (20, 60), (400, 500), (80, 7600)])
def test_other_ranges(fmin, fmax):
    for hz in np.geomspace(fmin, fmax, 12):
        assert cents(track(voice(hz, 0.6), fmin=fmin, fmax=fmax)[15:-15], hz).max() < 10, hz


@pytest.mark.parametrize("step", [0.004, 256 / RATE, 0.025])
@pytest.mark.parametrize("centre", [90, 220, 880])
def test_vibrato_is_followed_on_any_grid(centre, step):
    """A grid 2 ms off would be 5 cents off on average. Four seconds cross several loads of the workspace."""

    def vibrato(times):
        return centre * 2 ** (np.sin(2 * np.pi * 6 * times) / 12)

    times = -0.1 + step * np.arange(round(4.3 / step))
    found = track_pitch(voice(vibrato, 4), RATE, first=-0.1, step=step, frames=len(times))
    error = cents(found, vibrato(times))[(times > 0.05) & (times < 3.95)]
    assert error.mean() < 4.5
    assert error.max() < 20
    assert not found[(times < -0.01) | (times > 4.01)].any()


def test_notes_start_end_and_leap_on_time():
    silence = np.zeros(RATE * 2 // 5, np.float32)
    found = track(np.concatenate([silence, voice(440), voice(220), voice(880), silence]))
    for start, hz in enumerate([0, 440, 220, 880, 0]):
        assert found[40 * start + 2 : 40 * start + 39] == pytest.approx(hz, rel=0.01)


@pytest.mark.parametrize("gain", [1e-30, 1e-4, 32768, 1e30])
def test_gain_does_not_matter(gain):
    samples = np.concatenate([voice(150), np.random.default_rng(0).normal(0, 0.01, 9000).astype(np.float32)])
    assert track(samples * np.float32(gain)) == pytest.approx(track(samples), rel=1e-3)


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_silence_offset_and_noise_are_unvoiced(rate):
    noise = np.random.default_rng(rate).normal(0, 0.01, 10 * rate)
    for samples in (np.zeros(rate), np.full(rate, 0.3), noise, noise + 0.5):
        assert not track(samples, rate).any()


def test_a_voice_is_found_on_an_offset():
    assert cents(track(voice(110) / 100 + 0.5)[5:-5], 110).max() < 5


@pytest.mark.parametrize(("hz", "decibels"), [(50, -30), (60, -30), (100, -45), (120, -45)])
@pytest.mark.parametrize("timbre", ["sine", "sawtooth"])
def test_hum_in_pauses_is_unvoiced(hz, decibels, timbre):
    samples = voice(hz, 3, timbre=timbre) * 10 ** (decibels / 20)
    samples[RATE : 2 * RATE] += voice(200, 1)
    found = track(samples)
    assert not found[:95].any()
    assert not found[205:].any()
    assert cents(found[103:197], 200).max() < 10


@pytest.mark.parametrize("at", [0.25, 1.0])
def test_a_click_leaves_a_quiet_recording_voiced(at):
    samples = np.concatenate([np.zeros(RATE // 2, np.float32), voice(180, 1.5) / 1000])
    samples[round(at * RATE) :][:20] = 1
    found = track(samples)
    assert cents(np.r_[found[55:90], found[115:195]], 180).max() < 5


@given(
    st.integers(0, 3000),
    st.integers(8000, 96000),
    st.sampled_from([(50, 1100), (30, 2000), (200, 201), (3000, 8000)]),
    st.floats(-1, 1),
    st.integers(0, 50),
)
def test_any_short_input_gives_frames_in_range(length, rate, limits, first, frames):
    samples = np.sin(np.arange(2 * length, dtype=np.float32) / 25)[::2]
    samples.flags.writeable = False
    fmin, fmax = limits
    found = track_pitch(samples, rate, first=first / 20, step=0.005, frames=frames, fmin=fmin, fmax=fmax)
    assert (found.shape, found.dtype) == ((frames,), np.float32)
    assert ((found == 0) | (found >= fmin) & (found <= fmax)).all()


def test_threads_agree():
    signals = [voice(hz, 1.5) for hz in (100, 200, 300, 400)] * 4
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(track, signals)), [track(signal) for signal in signals])


def frame_error(found, truth):
    return np.mean(np.abs(found - truth) > 0.2 * truth)


def test_real_speech_against_a_laryngograph(data):
    samples, rate = sf.read(next(data.glob("ptdb_tug/**/*.wav")), dtype="float32")
    truth = np.loadtxt(next(data.glob("ptdb_tug/**/*.f0")))[:, 0]
    found = track_pitch(samples, rate, first=0.022, step=0.01, frames=len(truth))
    assert frame_error(found, truth) < 0.063  # DIO with StoneMask


def test_real_singing_against_its_annotation(data):
    samples, rate = sf.read(data / "vocadito/Audio/vocadito_1.wav", dtype="float32")
    truth = np.loadtxt(data / "vocadito/Annotations/F0/vocadito_1_f0.csv", delimiter=",")[:, 1]
    found = track_pitch(samples, rate, first=0.0, step=256 / rate, frames=len(truth))
    assert frame_error(found, truth) < 0.044  # DIO with StoneMask


def test_dio_is_paddlespeechs_pitch(golden, need):
    need("pyworld")
    case = json.loads((golden / "features/case.json").read_text())["options"]["pitch_hz"]
    expected = np.load(golden / "features/expected.npz")["pitch_hz"].ravel()
    samples, rate = sf.read(golden / "features/corpus/tone.wav", dtype="float32")
    grid = {"first": 0.0, "step": case["hop_length"] / rate, "frames": len(expected)}
    found = track_pitch(samples, rate, **grid, fmin=case["f0min"], fmax=case["f0max"], tracker="dio")
    assert expected.any()
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("first", [-0.107, 0.0, 0.009, 0.113])
def test_dio_follows_the_grid(first, need):
    need("pyworld")
    times = first + 0.02 * np.arange(70)
    samples = voice(lambda t: 150 + 200 * t, 1)
    found = track_pitch(samples, RATE, first=first, step=0.02, frames=70, tracker="dio")
    assert np.median(np.abs(found - 150 - 200 * times)[(times > 0.1) & (times < 0.9)]) < 0.6
    assert not found[(times < -0.02) | (times > 1.02)].any()


def test_dio_without_pyworld_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyworld", None)
    with pytest.raises(OptionError, match=r"melfeed\[world\]"):
        track(voice(100), tracker="dio")


@pytest.mark.parametrize("tracker", ["melfeed", "dio"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_sample_that_is_not_finite_is_named(value, tracker, need):
    if tracker == "dio":
        need("pyworld")
    samples = voice(100)
    samples[777] = value
    with pytest.raises(DataError, match=rf"samples\[777\]={value}"):
        track(samples, tracker=tracker)


def test_stereo_is_refused():
    with pytest.raises(DataError, match=r"shape=\(9000, 2\)"):
        track(np.zeros((9000, 2)))


@pytest.mark.parametrize(
    ("name", "value"),
    [("tracker", "yin"), ("fmin", 0), ("fmin", 1200), ("fmax", np.nan), ("rate", 22), ("step", 0), ("frames", -1)],
)
def test_bad_options_are_named(name, value):
    options = {"rate": RATE, "first": 0.0, "step": 0.01, "frames": 5, name: value}
    with pytest.raises(OptionError, match=f"{name}={value!r}"):
        track_pitch(voice(100), **options)


def test_a_ringing_formant_is_unvoiced_but_a_short_high_note_is_not(data):
    samples, rate = sf.read(data / "ljspeech" / "wavs" / "LJ001-0004.wav", dtype="float32")
    assert track_pitch(samples, rate, first=0, step=0.01, frames=500).max() < 500  # a burst rings near 1,060 Hz
    leap = np.concatenate([voice(150), voice(600, 0.08), voice(150)]).astype(np.float32)
    assert track_pitch(leap, RATE, first=0.44, step=0.01, frames=1)[0] == pytest.approx(600, rel=0.01)
