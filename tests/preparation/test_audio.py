import io

import numpy as np
import pytest
import soundfile
from samples import RATE, tone, write_textgrid

import melfeed as mf


def prepared(folder, samples, *, in_memory=False, **options):
    soundfile.write(folder / "a.wav", samples, RATE, "FLOAT")
    audio = {"audio": samples, "rate": RATE} if in_memory else {"audio": folder / "a.wav"}
    corpus = mf.from_items([{"id": "a", "text": "some words", "speaker": "al", **audio}])
    return mf.prepare(corpus, folder / "store", **{"output": io.StringIO()} | options)


def pause(seconds):
    return np.zeros(round(seconds * RATE))


@pytest.mark.parametrize("in_memory", [False, True])
def test_channel_and_peak(tmp_path, in_memory):
    left, right = tone(0.5, 150), tone(0.5, 400)
    item = prepared(
        tmp_path, np.stack([left, right], axis=1), in_memory=in_memory, channel=1, peak=0.95, keep_audio=True
    )[0]
    np.testing.assert_allclose(item["audio"], 0.95 * right / abs(right).max(), atol=1e-6)
    np.testing.assert_array_equal(item["mel"], mf.preset("hifigan")(item["audio"], RATE))
    with pytest.raises(mf.MelfeedError, match="channel=2, but it has 2 channels"):
        prepared(tmp_path, np.stack([left, right], axis=1), in_memory=in_memory, channel=2)


def test_trimming_by_loudness(tmp_path):
    store = prepared(tmp_path, np.concatenate([pause(1), tone(0.5), pause(2)]), trim=True, keep_audio=True)
    assert 0.5 <= len(store[0]["audio"]) / RATE < 0.65
    assert store.frontend.settings["audio"]["trim"] == 60


def test_trimming_keeps_the_alignment_in_step(tmp_path):
    samples = np.concatenate([pause(0.7), tone(0.3, 150), pause(0.2), tone(0.4, 300), pause(0.4)])
    write_textgrid(tmp_path / "a.TextGrid", [(0, 0.7, "sil"), (0.7, 1, "a"), (1, 1.2, "sp"), (1.2, 1.6, "b")], end=2)
    store = prepared(tmp_path, samples, alignments=tmp_path / "a.TextGrid", trim=True)
    assert store.frontend.decode(store[0]["tokens"]) == ["a", "sp", "b"]
    assert store[0]["durations"].tolist() == [26, 17, 34]
    np.testing.assert_allclose(store[0]["pitch"][::2], [150, 300], rtol=0.01)


def test_tracks_by_frame(tmp_path):
    options = {"pitch": {"interpolate": False, "log": True}, "energy": {"level": "frame"}}
    store = prepared(tmp_path, np.concatenate([tone(0.5, 200), pause(0.5)]), **options)
    item = store[0]
    assert len(item["pitch"]) == len(item["energy"]) == len(item["mel"])
    np.testing.assert_allclose(item["pitch"][[20, 70]], [np.log(200), 0], atol=0.01)
    expected = {"level": "frame", "fmin": 50, "fmax": 1100, "tracker": "melfeed", "interpolate": False, "log": True}
    assert store.frontend.settings["pitch"] == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("phones.ctm", ";; phones\nb 1 0 9 z\na 1 0.1 0.2 x\na 1 0.3 0.1 y\n"),
        ("a.lab", "0 1000000 sil\n1000000 3000000 x\n3000000 4000000 y\n4000000 5000000 sil\n"),
    ],
)
def test_ctm_and_hts_labels(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    store = prepared(tmp_path, tone(0.5), alignments=tmp_path / name)
    assert store.frontend.decode(store[0]["tokens"]) == ["sil", "x", "y", "sil"]
    assert store[0]["durations"].tolist() == [9, 17, 8, 9]


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_long_recording_is_cut_at_rests_and_nothing_is_lost(tmp_path, in_memory):
    notes = [150, 200, 250, 300, 350]
    samples = np.concatenate([part for hertz in notes for part in (tone(0.8, hertz), pause(0.2))])
    write_textgrid(tmp_path / "a.TextGrid", [(k, k + 0.8, f"n{hertz}") for k, hertz in enumerate(notes)], end=5)
    options = {"alignments": tmp_path / "a.TextGrid", "max_seconds": 2.2, "keep_audio": True}
    store = prepared(tmp_path, samples, in_memory=in_memory, **options)
    assert store.ids == ["a_000", "a_001", "a_002"]
    assert store.lengths("audio").max() <= 2.2 * RATE
    np.testing.assert_allclose(np.concatenate([item["audio"] for item in store]), samples, atol=1e-7)
    pairs = [pair for item in store for pair in zip(store.frontend.decode(item["tokens"]), item["pitch"], strict=True)]
    assert {phone: round(pitch / 10) * 10 for phone, pitch in pairs if phone != "sil"} == {
        f"n{hertz}": hertz for hertz in notes
    }
    assert store[2]["speaker"] == "al"
    with pytest.raises(mf.MelfeedError, match=r"lasts 0\.8 s with no rest to cut at"):
        prepared(tmp_path, samples, **options | {"max_seconds": 0.5})


def test_a_real_song_passes_the_singing_rules_and_is_sung_on_its_notes(data, tmp_path):
    (song,) = (data / "singing_nitech").glob("*.wav")
    corpus = mf.from_items([{"id": song.stem, "audio": song}])
    store = mf.prepare(corpus, tmp_path, recipe="singing", alignments=song.parent, quiet=True)
    assert len(store) > 1
    assert mf.check(store, "singing") == []
    labels = [line.split()[2].split("-")[1].split("+")[0] for line in song.with_suffix(".lab").read_text().splitlines()]
    sung = [symbol for item in store for symbol in store.frontend.decode(item["tokens"]) if symbol != "sil"]
    assert sung == [label for label in labels if label not in ("sil", "pau")]
    tokens, notes, pitch, voiced = (
        np.concatenate([item[k] for item in store]) for k in ("tokens", "note", "phone_f0", "voiced_frac")
    )
    assert ((tokens == 1) == (notes == 1)).all()
    held = (voiced > 0.9) & (notes > 1)
    assert np.median(abs(69 + 12 * np.log2(np.exp(pitch[held]) / 440) - notes[held])) < 0.5


def test_a_manifests_sounds_keep_their_rate(golden, tmp_path):
    store = mf.prepare(mf.open(golden / "asr_sound" / "corpus"), tmp_path, recipe="asr", quiet=True)
    assert store[0]["rate"] == 8000
