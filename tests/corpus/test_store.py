import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from samples import aligned_items, assert_same, snapshot

import melfeed as mf
from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Texts
from melfeed.corpus.store import field_writer, writer
from melfeed.corpus.store.folder import folder_at
from melfeed.corpus.table import Table


@st.composite
def any_items(draw):
    dtype = draw(st.sampled_from(["bool", "int16", "int64", "uint8", "float16", "float32", "float64"]))
    shape = draw(st.sampled_from([(), (1,), (3,), (2, 2)]))
    name = draw(st.sampled_from(["codes", "../up", "a b/ç"]))
    ragged = st.integers(0, 6).flatmap(lambda length: arrays.arrays(dtype, (length, *shape)))
    return [
        {"id": key, name: draw(ragged), "text": draw(st.text()), "score": draw(st.floats()), "ok": draw(st.booleans())}
        for key in draw(st.lists(st.text(min_size=1), min_size=1, max_size=6, unique=True))
    ]


@settings(max_examples=40)
@given(any_items(), st.sampled_from([1, 20, 2**20]))
def test_any_items_survive_a_store(items, shard_bytes):
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(field_writer, "SHARD_BYTES", shard_bytes):
        mf.from_items(items).save(Path(folder, "store"))
        for found, item in zip(mf.open(Path(folder, "store")), items, strict=True):
            assert_same(found, item)
        assert [path.name for path in Path(folder).iterdir()] == ["store"]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(field_writer, "SHARD_BYTES", 900)
    mf.from_items(aligned_items(speaker=lambda k: "ab"[k % 2])).save(tmp_path / "store")
    return tmp_path / "store"


def files_of(store, field):
    return json.loads((store / "melfeed.json").read_text())["fields"][field]["files"]


def test_pyarrow_reads_the_files(store):
    entries = files_of(store, "mel")
    assert len(entries) > 2
    rows = [row for entry in entries for row in pa.ipc.open_file(store / entry["name"]).read_all().to_pylist()]
    assert rows == [{"id": item["id"], "mel": item["mel"].tolist()} for item in aligned_items()]


def test_batches_span_shards_and_views_save_their_speaker_ids(store, tmp_path):
    source, ids = mf.from_items(aligned_items(speaker=lambda k: "ab"[k % 2])), ["u011", "u001", "u005"]
    expected = mf.collate(source, "fastspeech2", ids)
    assert_same(mf.collate(mf.open(store), "fastspeech2", ids), expected)
    assert_same(mf.collate(mf.open(store).select(ids).save(tmp_path / "view"), "fastspeech2", ids), expected)


def test_mixed_types_are_widened_not_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(field_writer, "SHARD_BYTES", 1)
    ids, values = Texts.of("ab"), [np.array([0.5], np.float32), np.array([1 + 2**-40])]
    corpus = mf.Corpus(Table.of(ids, {"x": LazyArrays("x", ids, values.__getitem__, np.array([1, 1]))}))
    assert [item["x"][0] for item in corpus.save(tmp_path / "store")] == [0.5, 1 + 2**-40]
    assert len(list((tmp_path / "store").glob("x-*"))) == 2


def test_only_a_store_or_an_empty_folder_is_written_over(tmp_path):
    corpus = mf.from_items(aligned_items())
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(mf.MelfeedError, match="is not a store"):
            corpus.save(path)
    assert snapshot(tmp_path) == {Path("notes.txt"): b"mine"}
    (tmp_path / "empty").mkdir()
    assert len(corpus.save(tmp_path / "empty")) == 12


def test_a_reader_is_not_disturbed_by_a_new_save(store):
    reader = mf.open(store)
    mf.from_items(aligned_items(3, seed=1)).save(store)
    assert len(mf.open(store)) == 3
    np.testing.assert_array_equal(reader[11]["mel"], list(aligned_items())[11]["mel"])


def test_a_failed_save_changes_nothing(store, tmp_path):
    broken, before = mf.from_items([{"id": "a", "audio": tmp_path / "gone.wav"}]), snapshot(store)
    for path in (store, tmp_path / "new"):
        with pytest.raises(mf.MelfeedError, match=r"utterance a: .*gone\.wav"):
            broken.save(path)
    assert snapshot(store) == before
    assert not (tmp_path / "new").exists()


def test_a_second_writer_and_an_unfinished_store_are_refused(tmp_path):
    with writer.write_store(folder_at(tmp_path / "store")):
        with pytest.raises(mf.MelfeedError, match="being written"):
            mf.from_items(aligned_items()).save(tmp_path / "store")
        with pytest.raises(mf.MelfeedError, match="unfinished"):
            mf.open(tmp_path / "store")


def overwrite(path, at, content):
    old = path.read_bytes()
    path.write_bytes(old[:at] + content + old[at + len(content) :])


def edit_manifest(store, change):
    manifest = json.loads((store / "melfeed.json").read_text())
    change(manifest)
    (store / "melfeed.json").write_text(json.dumps(manifest))


DAMAGE = {
    "cannot be opened": lambda store, mel: (store / mel["name"]).unlink(),
    "has 100 bytes": lambda store, mel: (store / mel["name"]).write_bytes(bytes(100)),
    "does not match the index": lambda store, mel: overwrite(
        store / mel["name"], mel["offsets_at"] + 8, b"\xff\xff\xff\x7f"
    ),
    "checksum": lambda store, mel: overwrite(next(store.glob("index-*")), 700, b"garbage"),
    "melfeed.json is damaged": lambda store, mel: (store / "melfeed.json").write_text('{"format": "melfeed st'),
    "Upgrade melfeed": lambda store, mel: edit_manifest(store, lambda m: m.update(version=99)),
    "json does not match its checksum": lambda store, mel: edit_manifest(
        store, lambda m: m["fields"]["mel"].update(shape=[999])
    ),
    "does not match its checksum": lambda store, mel: edit_manifest(store, lambda m: m["fields"]["mel"]["files"].pop()),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_an_error(store, message):
    DAMAGE[message](store, files_of(store, "mel")[0])
    with pytest.raises(mf.MelfeedError, match=message):
        mf.collate(mf.open(store), "fastspeech2", range(12))
