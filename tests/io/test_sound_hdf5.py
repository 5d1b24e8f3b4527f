import io

import h5py
import numpy as np
import pytest
import soundfile

from melfeed.errors import DataError, OptionError
from melfeed.io.arrays import ArrayReader
from melfeed.io.sound_hdf5 import SoundHDF5

SAMPLES = np.random.default_rng(0).integers(-32768, 32768, (300, 2), np.int16)


@pytest.mark.parametrize(
    ("name", "format", "magic"),
    [
        ("a.h5", None, b"fLaC"),
        ("a.WAV.h5", None, b"RIFF"),
        ("v1.2.h5", None, b"fLaC"),
        ("a.h5", "WAV", b"RIFF"),
    ],
)
def test_each_dataset_is_an_audio_file(tmp_path, name, format, magic):
    with SoundHDF5(tmp_path / name, "w", format) as clips:
        clips["a"] = SAMPLES, 8000
    with h5py.File(tmp_path / name) as file:
        data = file["a"][()].tobytes()
    assert data.startswith(magic)
    np.testing.assert_array_equal(soundfile.read(io.BytesIO(data), dtype="int16")[0], SAMPLES)
    assert ArrayReader(root=tmp_path).rate("sound.hdf5", f"{name}:a") == 8000


def test_a4_it_is_a_mapping_with_a_length(tmp_path):
    with SoundHDF5(tmp_path / "a.h5", "w") as clips:
        clips.update({"a": (SAMPLES, 8000), "b": (SAMPLES, 8000), "anna/1": (np.array([0.5]), 16000)})
    with SoundHDF5(tmp_path / "a.h5", "a") as clips:
        clips["a"] = SAMPLES[:2, 0], 22050
        del clips["b"]
    with SoundHDF5(tmp_path / "a.h5") as clips:
        assert len(clips) == 2
        found = {key: (samples.tolist(), rate) for key, (samples, rate) in clips.items()}
        assert found == {"a": (SAMPLES[:2, 0].tolist(), 22050), "anna/1": ([16384], 16000)}
        assert "anna" not in clips
        assert clips.get("b") is None
        with pytest.raises(DataError, match=r"a\.h5"):
            clips["c"] = SAMPLES, 8000
    with pytest.raises(DataError, match=r"a\.h5"):
        clips["a"]


@pytest.mark.parametrize(
    "sound", [(SAMPLES.astype(np.int32), 8000), (SAMPLES * 1.0, 8000), (SAMPLES[:0], 8000), (SAMPLES, 0)]
)
def test_what_would_be_stored_wrongly_is_refused(tmp_path, sound):
    with SoundHDF5(tmp_path / "a.h5", "w") as clips:
        clips["a"] = SAMPLES, 8000
        with pytest.raises(DataError, match=r"a\.h5"):
            clips["a"] = sound
        np.testing.assert_array_equal(clips["a"].samples, SAMPLES)


def test_bad_options(tmp_path):
    for options in ({"mode": "rw"}, {"mode": "w", "format": "flak"}):
        with pytest.raises(OptionError, match="is not known"):
            SoundHDF5(tmp_path / "a.h5", **options)
    assert not (tmp_path / "a.h5").exists()
