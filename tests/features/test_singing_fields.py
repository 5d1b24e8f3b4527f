import numpy as np
import pytest

import melfeed as mf
from melfeed.errors import DataError
from melfeed.features.singing import singing_fields
from melfeed.features.tracks import phone_durations
from melfeed.features.voice import harmonicity, intensity
from melfeed.io.audio import read_audio
from melfeed.io.labels import read_labels

GRID = mf.preset("singing")
SAMPLES = np.random.default_rng(0).normal(0, 0.1, 1024 + 9 * 256)
HERTZ = np.array([0, 300, 0, 0, 220, 220, 440, 0, 440, 0], np.float32)
DURATIONS = np.array([2, 2, 3, 0, 2, 1])
RESTS = np.arange(6) == 0


def test_a_crop_of_a_song():
    notes, syllables = np.array([1, 57, 57, 69, 69, 69], np.int32), np.array([7, 8, 8, 9, 9, 10])
    fields = singing_fields(SAMPLES, GRID, HERTZ, DURATIONS, notes, syllables)
    assert fields["note"].tolist() == notes.tolist()
    assert fields["syllable_pos"].tolist() == [1, 2, 2, 3, 3, 4]
    assert fields["syllable_duration_raw"].tolist() == [2, 5, 5, 2, 2, 1]
    assert fields["voiced_frac"].tolist() == [0.5, 0, 1, 0, 0.5, 0]
    assert fields["voiced_target"].tolist() == [bool(value) for value in HERTZ]
    np.testing.assert_allclose(fields["phone_f0"], np.log([300, 1, 880 / 3, 1, 440, 1]), rtol=1e-6)
    np.testing.assert_allclose(fields["f0_target"], np.log(HERTZ.clip(min=1)), rtol=1e-6)
    np.testing.assert_allclose(fields["frame_intensity"] * 126.8 - 40.3, intensity(SAMPLES, GRID))
    np.testing.assert_allclose(fields["frame_hnr"] * 60.7, harmonicity(SAMPLES, GRID, HERTZ))
    assert fields["phone_intensity"][2] == pytest.approx(fields["frame_intensity"][4:7].mean())
    assert fields["phone_hnr"][4] == pytest.approx(fields["frame_hnr"][8])


def test_types_are_those_of_the_format(golden):
    item = mf.open(golden / "singing_default/corpus")[0]
    for name, values in singing_fields(SAMPLES, GRID, HERTZ, DURATIONS, None, None, RESTS).items():
        assert values.dtype == item[name].dtype, name


def test_without_a_score_an_unvoiced_token_takes_the_next_note():
    fields = singing_fields(SAMPLES, GRID, HERTZ, DURATIONS, None, None, RESTS)
    assert fields["note"].tolist() == [1, 57, 57, 69, 69, 69]
    assert fields["syllable_pos"].tolist() == [1, 2, 3, 4, 5, 6]
    assert singing_fields(SAMPLES, GRID, 0 * HERTZ, DURATIONS, None, None, RESTS)["note"].tolist() == [1] * 6


def test_notes_from_pitch_are_mostly_the_score(data):
    path = next((data / "singing_nitech").glob("*.lab"))
    song, samples = read_labels(path), GRID.resample(*read_audio(path.with_suffix(".wav")))
    hertz = GRID.pitch(samples, GRID.rate)
    phones, durations = phone_durations(*song[:3], song.ends[-1], len(hertz), GRID)[:2]
    notes = singing_fields(samples, GRID, hertz, durations, None, song.syllables, np.array(phones) == "pau")["note"]
    assert (notes == song.notes).mean() > 0.7
    assert abs(notes - song.notes).max() <= 2


def test_lengths_must_agree():
    with pytest.raises(DataError, match="sum to 10 frames, not 8"):
        singing_fields(SAMPLES, GRID, HERTZ, DURATIONS[1:], None, None)
    with pytest.raises(DataError, match=r"notes has shape \(2,\)"):
        singing_fields(SAMPLES, GRID, HERTZ, DURATIONS, np.ones(2), None)
