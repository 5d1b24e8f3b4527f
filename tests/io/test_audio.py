import io
import struct
import wave
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from melfeed.errors import DataError, OptionError
from melfeed.io.audio import audio_info, read_audio

# Multiples of 256, which every sample type holds exactly.
SAMPLES = (np.random.default_rng(0).integers(-128, 128, (6000, 2)) * 256).astype(np.int16)
KINDS = [("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
KINDS += [(kind, "PCM_16") for kind in ("WAVEX", "RF64", "NIST", "FLAC")] + [("WAVEX", "FLOAT")]


def encoded(samples, kind="WAV", subtype="PCM_16", **options):
    if subtype in ("FLOAT", "DOUBLE") and samples.dtype == np.int16:
        samples = samples / 32768
    file = io.BytesIO()
    soundfile.write(file, samples, 16000, subtype, format=kind, **options)
    return file.getvalue()


def with_data_size(data, size):
    at = data.index(b"data") + 4
    return data[:at] + struct.pack("<I", size) + data[at + 4 :]


@pytest.mark.parametrize(("kind", "subtype"), KINDS)
@pytest.mark.parametrize("samples", [SAMPLES, SAMPLES[:, 0]], ids=["stereo", "mono"])
def test_a10_every_sample_type_gives_the_same_samples(tmp_path, kind, subtype, samples):
    path = tmp_path / "a clip.WAV"
    path.write_bytes(encoded(samples, kind, subtype))
    for source in (path, str(path), path.read_bytes()):
        floats, rate = read_audio(source)
        np.testing.assert_array_equal(floats, (samples / 32768).astype(np.float32), strict=True)
        np.testing.assert_array_equal(read_audio(source, dtype="int16").samples, samples, strict=True)
        assert audio_info(source) == (6000, rate, samples.ndim) == (6000, 16000, samples.ndim)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000, 0x80000000])
def test_wavs_from_a_pipe(tmp_path, subtype, size):
    data = with_data_size(encoded(SAMPLES, subtype=subtype), size)
    for riff_size in (data[4:8], struct.pack("<I", size)):
        (tmp_path / "a.wav").write_bytes(data[:4] + riff_size + data[8:])
        np.testing.assert_array_equal(read_audio(tmp_path / "a.wav", dtype="int16").samples, SAMPLES)
        assert audio_info(tmp_path / "a.wav").length == 6000


def test_tags_around_the_samples_are_not_samples():
    data, tag = encoded(SAMPLES), b"LIST\5\0\0\0INFOx\0"
    np.testing.assert_array_equal(read_audio(data[:36] + tag + data[36:] + tag, dtype="int16")[0], SAMPLES)
    with pytest.raises(DataError, match="empty"):
        read_audio(encoded(SAMPLES[:0]) + tag)


def flac_stating(length, samples):
    data = bytearray(encoded(samples, "FLAC"))
    data[21:26] = (data[21] >> 4 << 36 | length).to_bytes(5, "big")
    return bytes(data)


def test_flac_from_a_pipe_and_flac_of_long_silence():
    np.testing.assert_array_equal(read_audio(flac_stating(0, SAMPLES), dtype="int16").samples, SAMPLES)
    assert audio_info(flac_stating(0, SAMPLES)).length == 6000
    silence = np.r_[np.zeros(300_000, np.int16), SAMPLES[:9, 0]]
    np.testing.assert_array_equal(read_audio(encoded(silence, "FLAC"), dtype="int16").samples, silence)


def test_a_huge_stated_length_is_not_allocated():
    with pytest.raises(DataError, match="promises 68,719,476,735 samples and it holds 6,000"):
        read_audio(flac_stating(2**36 - 1, SAMPLES))


@pytest.mark.parametrize(("kind", "subtype"), [*KINDS, ("AIFF", "PCM_16"), ("AU", "PCM_16")])
def test_cut_files(tmp_path, kind, subtype):
    data = encoded(SAMPLES, kind, subtype)
    for size in (3, 20, 42, len(data) // 2, len(data) - 4):
        (tmp_path / "cut.wav").write_bytes(data[:size])
        with pytest.raises(DataError, match=r"cut\.wav: .*(cut short|empty)"):
            read_audio(tmp_path / "cut.wav")


@pytest.mark.parametrize("read", [read_audio, audio_info])
def test_missing_and_empty_files(tmp_path, read):
    for name, data in [
        ("none.wav", encoded(SAMPLES[:0])),
        ("24.wav", encoded(SAMPLES[:0], subtype="PCM_24")),
    ]:
        (tmp_path / name).write_bytes(data)
    (tmp_path / "zero.wav").touch()
    (tmp_path / "text.raw").write_text("not audio at all")
    cases = {
        "none.wav": "empty",
        "24.wav": "empty",
        "zero.wav": "empty",
        "gone.wav": "no such",
        "text.raw": "",
    }
    for name, message in cases.items():
        with pytest.raises(DataError, match=f"{name}: .*{message}"):
            read(tmp_path / name)


def test_floats_beyond_full_scale():
    loud = encoded(np.array([1.5, 1, -1.5]), subtype="FLOAT")
    assert read_audio(loud).samples.tolist() == [1.5, 1, -1.5]
    assert read_audio(loud, dtype="int16").samples.tolist() == [32767, 32767, -32768]
    for value in (20000, np.nan, -np.inf):
        with pytest.raises(DataError, match="full scale at 1"):
            read_audio(encoded(np.array([0.0, value]), subtype="FLOAT"))
    with pytest.raises(OptionError, match="dtype='int32'"):
        read_audio(loud, dtype="int32")


def test_real_recordings(data):
    with wave.open(str(data / "ljspeech/wavs/LJ001-0002.wav")) as file:
        expected = np.frombuffer(file.readframes(-1), "<i2")
    for name in ("ljspeech/wavs/LJ001-0002.wav", "ljspeech_codecs/wavs/LJ001-0002.flac"):
        np.testing.assert_array_equal(read_audio(data / name, dtype="int16").samples, expected)
    paths = [*data.glob("audio_formats/scipy/*.wav"), *data.glob("audio_formats/mfa/wav/*")]
    paths += data.glob("mini_an4/**/*.sph")
    assert len(paths) > 30
    for path in paths:
        if path.stem.endswith(("36bit", "45bit", "53bit", "64bit")):
            with pytest.raises(DataError, match="convert it"):
                read_audio(path)
            continue
        expected, rate = soundfile.read(path, dtype="float32")
        np.testing.assert_allclose(read_audio(path).samples, expected, atol=1e-6, strict=True)
        length, stated_rate, _ = audio_info(path)
        assert stated_rate == rate
        assert 0 <= length - len(expected) <= (300 if path.suffix == ".mp3" else 0)


@settings(max_examples=200)
@given(st.sampled_from(KINDS), st.dictionaries(st.integers(0, 90), st.integers(0, 255), max_size=4))
def test_damaged_headers_give_what_they_state_or_a_data_error(kind, changes):
    data = bytearray(encoded(SAMPLES[:200], *kind))
    for at, byte in changes.items():
        data[at] = byte
    with suppress(DataError):
        assert len(read_audio(bytes(data)).samples) == audio_info(bytes(data)).length


@pytest.mark.parametrize(
    ("suffix", "subtype"), [("wav", "PCM_16"), ("wav", "PCM_24"), ("wav", "FLOAT"), ("flac", "PCM_16"), ("mp3", None)]
)
@pytest.mark.parametrize("channels", [1, 2])
def test_a_part_is_a_slice_of_the_whole(tmp_path, suffix, subtype, channels, monkeypatch):
    monkeypatch.setattr("melfeed.io.audio._PASSED_AT_ONCE", 777)
    path = tmp_path / f"a.{suffix}"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, (20000, channels)), 16000, subtype)
    whole = read_audio(path).samples
    for source in (path, path.read_bytes()):
        for start, stop in [(0, 1), (5001, 13000), (9000, None), (19999, 20000)]:
            np.testing.assert_array_equal(read_audio(source, start=start, stop=stop).samples, whole[start:stop])
    for part in ({"start": len(whole)}, {"stop": len(whole) + 1}):
        with pytest.raises(DataError, match="too few for start="):
            read_audio(path, **part)
    for part in ({"start": -1}, {"start": 0.5}, {"start": 5, "stop": 5}):
        with pytest.raises(OptionError, match="whole number"):
            read_audio(path, **part)
