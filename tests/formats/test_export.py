"""What holds for every export: round trips, hostile ids, and the destination."""

import os
import shutil
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import aligned_items, assert_same, snapshot, tone, write_recordings

import melfeed as mf

FOR_AUDIO = ["kaldi", "lhotse", "ljspeech", "nemo", "parquet"]
pytestmark = pytest.mark.filterwarnings("ignore::melfeed.MelfeedWarning")


def spoken(*ids, **fields):
    """Each of `fields` has a value for each id."""
    return mf.from_items(
        {"id": name, "text": f"Number {k}.", "audio": np.full(800 + k, 100 + k, np.int16), "rate": 8000}
        | {field: values[k] for field, values in fields.items()}
        for k, name in enumerate(ids)
    )


@pytest.mark.parametrize("format", FOR_AUDIO)
def test_ljspeech_survives_a_round_trip_and_a_move(format, data, tmp_path):
    corpus = mf.open(data / "ljspeech").select([9, 6, 0])
    with warnings.catch_warnings(action="error"):
        mf.export(corpus, tmp_path / "my export", format)
    back = mf.open(shutil.move(tmp_path / "my export", tmp_path / "moved"))
    assert sorted(back.ids) == sorted(corpus.ids)
    for item in corpus:
        assert_same({name: back[item["id"]][name] for name in item}, item)
    if format != "parquet":
        (copy,) = (tmp_path / "moved").rglob("LJ001-0007.wav")
        assert copy.read_bytes() == (data / "ljspeech" / "wavs" / copy.name).read_bytes()


@pytest.mark.parametrize("format", ["kaldi", "lhotse", "nemo", "parquet"])
def test_extra_strings_and_numbers_come_back(format, tmp_path):
    fields = {"speaker": ["ann", "bo"], "mood": ["=1+1", 'très "gai"'], "snr": [0.1, -3.0], "take": [2, 7]}
    corpus = spoken("a", "b", split=["train", "dev-clean"], weight=[1.0, 2.5], **fields)
    back = mf.open(mf.export(corpus, tmp_path / "out", format))
    for item in corpus:
        assert back[item["id"]].keys() == item.keys()
        assert_same({name: back[item["id"]][name] for name in item}, item)


@pytest.mark.parametrize("format", FOR_AUDIO)
@pytest.mark.parametrize(
    ("suffix", "subtype", "channels"),
    [
        ("flac", "PCM_16", 2),
        ("flac", "PCM_24", 1),
        ("wav", "PCM_24", 2),
        ("mp3", None, 1),
        ("ogg", None, 1),
        ("aiff", "PCM_16", 2),
    ],
)
def test_audio_is_copied_or_written_without_loss(format, suffix, subtype, channels, tmp_path):
    file = tmp_path / f"a.{suffix}"
    soundfile.write(file, np.stack([tone(0.3, 200 + 50 * k) for k in range(channels)], 1), 22050, subtype)
    corpus = mf.from_items([{"id": "a", "text": "A.", "audio": file}])
    back = mf.open(mf.export(corpus, tmp_path / "out", format))
    expected = soundfile.read(file, dtype="float32", always_2d=True)[0]
    for channel in range(channels):
        samples = back.table.recording(0, channel).samples
        np.testing.assert_array_equal(samples, corpus.table.recording(0, channel).samples)
        np.testing.assert_allclose(samples, expected[:, channel], atol=2e-7 if suffix == "mp3" else 0)
    readable = {"kaldi": [], "ljspeech": ["wav"]}.get(format, ["wav", "flac", "mp3", "ogg"])
    assert any(file.read_bytes() in content for content in snapshot(tmp_path / "out").values()) == (suffix in readable)


@pytest.mark.parametrize("format", FOR_AUDIO)
def test_a_segment_takes_only_its_own_samples(format, tmp_path):
    (source := tmp_path / "data").mkdir()
    soundfile.write(source / "long.wav", np.arange(8000, dtype=np.int16), 8000)
    for name, line in {"wav.scp": "r long.wav", "segments": "u r 0.25 0.5", "text": "u hello"}.items():
        (source / name).write_text(line)
    back = mf.open(mf.export(mf.open(source), tmp_path / "out", format))
    np.testing.assert_array_equal(back["u"]["audio"] * 32768, np.arange(2000, 4000))


@pytest.mark.parametrize("format", ["kaldi", "lhotse", "nemo", "paddlespeech", "parquet"])
def test_ids_never_leave_the_folder_or_share_a_file(format, tmp_path):
    ids = ["../x", "../../x", str(tmp_path / "x"), "a", "A", "a~4", "..", "é" * 300, "é" * 301, "a\\b", "a/b", "a_b"]
    corpus = spoken(*ids, tokens=[[k] for k in range(len(ids))])
    folder = mf.export(corpus, tmp_path / "deep" / "out", format)
    paths = [str(path) for path in snapshot(tmp_path)]
    assert all(path.startswith("deep/out/") for path in paths)
    assert len({path.casefold() for path in paths}) == len(paths)
    back = mf.open(folder)
    assert [len(back[name]["audio"]) for name in ids] == list(range(800, 800 + len(ids)))


@pytest.mark.parametrize(
    ("format", "ids", "fields", "message"),
    [
        ("ljspeech", ["a", "b"], {"text": ["fine", "x|y"]}, "utterance b: its text 'x|y' holds"),
        ("ljspeech", ["a"], {"text": ["x\ny"]}, r"holds '\\n'"),
        ("ljspeech", ["a"], {"text": ['"say ""x"""']}, "quoting"),
        ("ljspeech", ["../x"], {}, "holds '/'"),
        ("ljspeech", ["a", "A"], {}, "where case is ignored"),
        ("ljspeech", ["a.wav"], {}, "holds '.wav'"),
        ("ljspeech", ["name"], {}, "header"),
        ("kaldi", ["a b"], {}, "its id 'a b' holds ' '"),
        ("kaldi", ["a"], {"speaker": ["Ann Lee"]}, "its speaker"),
        ("kaldi", ["a"], {"mood": ["x\ry"]}, "its mood"),
        ("paddlespeech", ["a"], {}, "needs a mel"),
        ("paddlespeech", ["a"], {"tokens": [[1]], "split": ["../x"]}, "cannot name a folder"),
        ("paddlespeech", ["a"], {"tokens": [["a b"]]}, "phone_id_map.txt cannot hold 'a b'"),
        ("parquet", ["a", "b"], {"split": ["a-b", "A_b"]}, "share their files"),
        ("lhotsee", ["a"], {}, "Did you mean 'lhotse'"),
    ],
)
def test_what_the_target_cannot_hold_is_refused_before_any_writing(format, ids, fields, message, tmp_path):
    corpus, before = spoken(*ids, **fields), tmp_path.stat().st_mtime_ns
    with pytest.raises(mf.MelfeedError, match=message):
        mf.export(corpus, tmp_path / "out", format)
    assert tmp_path.stat().st_mtime_ns == before


@pytest.mark.parametrize("format", FOR_AUDIO)
@settings(max_examples=20)
@given(rows=st.dictionaries(*[st.text('aA./\\| "=\n\té#{,', min_size=1, max_size=4)] * 2, min_size=1, max_size=3))
def test_any_id_and_text_come_back_or_are_refused(format, rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    try:
        mf.export(spoken(*rows, text=list(rows.values())), folder, format)
    except mf.MelfeedError:
        assert format in ("kaldi", "ljspeech")
        assert not any(folder.iterdir())
        return
    expected = {name: text.strip() for name, text in rows.items()} if format in ("kaldi", "ljspeech") else rows
    assert {item["id"]: item["text"] for item in mf.open(folder, format.replace("parquet", "huggingface"))} == expected


@pytest.mark.parametrize("format", ["kaldi", "lhotse", "nemo"])
def test_a_recognition_manifests_sound_is_audio(format, golden, tmp_path):
    corpus = mf.open(golden / "asr_sound" / "corpus")
    back = mf.open(mf.export(corpus, tmp_path / "out", format))
    for item in corpus:
        np.testing.assert_array_equal(back[item["id"]]["audio"] * 32768, item["input1"])


def test_fields_that_are_left_out_are_named(tmp_path):
    corpus = spoken("a", speaker=["ann"], mel=[np.zeros((3, 2))], duration=[9.0])
    with pytest.warns(mf.MelfeedWarning, match="ljspeech cannot hold speaker, mel, duration,"):
        mf.export(corpus, tmp_path / "one", "ljspeech")
    with pytest.warns(mf.MelfeedWarning, match="nemo cannot hold mel, duration,"):
        mf.export(corpus, tmp_path / "two", "nemo")


def test_the_destination_is_new_or_empty_and_outside_the_source(tmp_path):
    write_recordings(tmp_path, 2)
    (tmp_path / "link").symlink_to("corpus")
    corpus, before = mf.open(tmp_path / "corpus"), snapshot(tmp_path)
    refused = {"grids": "left alone", "grids/c000.TextGrid": "is a file", "corpus/new": "inside", "link/new": "inside"}
    for dest, message in (refused | {"grids/c000.TextGrid/x": "cannot write"}).items():
        with pytest.raises(mf.MelfeedError, match=message):
            mf.export(corpus, tmp_path / dest, "nemo")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("format", FOR_AUDIO)
def test_a_failed_export_leaves_nothing(format, tmp_path):
    write_recordings(tmp_path, 40)
    (tmp_path / "corpus" / "wavs" / "c037.wav").unlink()
    (tmp_path / "empty").mkdir()
    for dest in ("empty", "empty/new/out"):
        with pytest.raises(mf.MelfeedError, match=r"utterance c037: .*no such file"):
            mf.export(mf.open(tmp_path / "corpus"), tmp_path / dest, format)
        assert not any((tmp_path / "empty").iterdir())


@pytest.mark.parametrize("format", ["kaldi", "lhotse", "paddlespeech", "parquet"])
def test_memory_does_not_grow_with_the_corpus(format, tmp_path, monkeypatch):
    monkeypatch.setattr("melfeed.formats.writers.job.core_count", lambda: 2)
    monkeypatch.setattr("melfeed.formats.writers.parquet._GROUP_BYTES", 1 << 20)
    corpus = mf.from_items({"id": f"u{k}"} for k in range(400))
    corpus = corpus.with_field("mel", lambda _: np.zeros((400, 80), np.float32), version="1")
    mf.export(corpus.select([0]), tmp_path / "warm", format)
    tracemalloc.start()
    mf.export(corpus, tmp_path / "out", format)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 400 * 80 * 4 / 4


def test_the_command(tmp_path):
    def melfeed(line):
        return subprocess.run(
            [sys.executable, "-m", "melfeed", *line.split()], cwd=tmp_path, capture_output=True, text=True
        )

    spoken("a", "b", split=["train", "val"]).save(tmp_path / "store")
    done = melfeed("export store out --format ljspeech --source-format store --split val")
    assert (done.returncode, done.stdout) == (0, "Exported 1 utterances to out, as ljspeech.\n")
    assert done.stderr.startswith("warning: ljspeech cannot hold split")
    assert (tmp_path / "out" / "metadata.csv").read_text() == "b|Number 1.|Number 1.\n"
    again = melfeed("export store out --format nemo")
    assert (again.returncode, again.stderr[:6]) == (2, "error:")


def test_to_arrow_shares_a_stores_memory(tmp_path, need, monkeypatch):
    monkeypatch.setattr("melfeed.corpus.store.field_writer.SHARD_BYTES", 600)
    items = list(aligned_items(text=lambda k: f"={k}", voiced=lambda k: np.arange(k) % 2 == 0))
    store, arrow = mf.from_items(items).save(tmp_path / "store"), need("pyarrow")
    for rows in (range(12), [7, 8, 2, 11, 0], []):
        table = store.select(rows).to_arrow()
        table.validate(full=True)
        expected = [{name: np.asarray(value).tolist() for name, value in items[k].items()} for k in rows]
        assert table.to_pylist() == expected
    monkeypatch.setattr("melfeed.corpus.to_arrow._SHORT_RUN", 0)
    assert store.select([7, 8, 2, 11, 0]).to_arrow().equals(store.to_arrow().take([7, 8, 2, 11, 0]))
    before = arrow.total_allocated_bytes()
    mel = store.select([7, 8, 2]).to_arrow(fields=["mel"])["mel"]
    assert not any(chunk.values.values.buffers()[1].is_mutable for chunk in mel.chunks)  # the mapped file itself
    assert arrow.total_allocated_bytes() - before < 1000
    table = store.to_arrow()
    need("pandas")
    assert table.to_pandas()["text"][3] == need("polars").from_arrow(table)["text"][3] == "=3"
    assert need("datasets").Dataset(table)[3]["mel"] == items[3]["mel"].tolist()


@pytest.mark.parametrize("storage", [None, "float16"])
@pytest.mark.parametrize("shape", [(0,), (2, 3), (700,)])
def test_to_arrow_has_one_type_for_any_selection(tmp_path, storage, shape):
    mels = [np.arange(n * np.prod(shape), dtype=np.float32).reshape(n, *shape) % 99 for n in (2, 0, 3, 4)]
    store = mf.from_items({"id": str(k), "mel": mel} for k, mel in enumerate(mels)).save(tmp_path, storage=storage)
    for rows in ([], [1], [3, 0, 1], [2, 3]):
        table = store.select(rows).to_arrow()
        table.validate(full=True)
        assert table.schema == store.to_arrow().schema
        assert table["mel"].to_pylist() == [mels[k].tolist() for k in rows]


def test_to_arrow_reads_files(tmp_path):
    write_recordings(tmp_path, 2)
    corpus = mf.open(tmp_path / "corpus")
    samples, rate = soundfile.read(tmp_path / "corpus" / "wavs" / "c001.wav")
    assert corpus.to_arrow().to_pylist()[1] == {
        "id": "c001",
        "text": "Clip 1.",
        "audio": samples.tolist(),
        "rate": rate,
    }
    shutil.rmtree(tmp_path / "corpus" / "wavs")
    assert corpus.to_arrow(fields=["text"]).column_names == ["id", "text"]
    with pytest.raises(mf.MelfeedError, match="no field 'txt'"):
        corpus.to_arrow(fields=["txt"])


def test_a_write_that_the_system_cuts_short_is_finished(tmp_path, monkeypatch):
    mel = np.asfortranarray(np.arange(240, dtype=np.float32).reshape(3, 80))
    monkeypatch.setattr(os, "writev", lambda descriptor, parts: os.write(descriptor, b"".join(parts)[:150]))
    mf.export(mf.from_items([{"id": "a", "mel": mel}]), tmp_path, "lhotse")
    np.testing.assert_array_equal(np.load(tmp_path / "arrays/mel/a.npy"), mel, strict=True)
