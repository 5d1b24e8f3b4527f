"""A store, a frontend and loader states as each format version wrote them. Every later release must open them.

Never edit a folder here. For a new version, add one: `python tests/frozen/test_frozen.py NUMBER`.
"""

import json
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import xxhash

import melfeed as mf
from melfeed.corpus.documents import STORE_VERSION

HERE = Path(__file__).parent
SYMBOLS = ["AH", "B", "IY", "K", "zh"]
LOADERS = {
    "budget": {"max_frames": 40, "seed": 3},
    "balanced": {"batch_size": 3, "balance": "speaker", "mixing": 2.5},
}

each_version = pytest.mark.parametrize("folder", sorted(HERE.glob("[0-9]*")), ids=lambda folder: folder.name)


def items(count=20):
    """Values that float16 and int16 hold exactly, from no random generator."""
    for k in range(count):
        durations = np.arange(2 + k % 3) + 1 + k % 2
        frames = durations.sum()
        yield {
            "id": f"ü{k:02d}",
            "text": f"第{k}句",
            "speaker": ["ann", "bo", "bo"][k % 3],
            "score": k / 8,
            "tokens": [SYMBOLS[(k + j) % 5] for j in range(len(durations))],
            "durations": durations,
            "mel": (np.arange(frames * 3, dtype=np.float32).reshape(frames, 3) - 7 * k) / 16,
            "pitch": 100 + k + np.arange(len(durations), dtype=np.float32),
            "energy": (k + np.arange(len(durations), dtype=np.float32)) / 4,
        }


def prepared(path, count=20):
    options = {"splits": {"val": 2}, "storage": {"mel": "float16", "pitch": "int16"}, "quiet": True}
    return mf.prepare(mf.from_items(items(count)), path, recipe="fastspeech2", **options)


def assert_holds_the_items(store):
    for found, item in zip(store, items(len(store)), strict=True):
        found["tokens"] = store.frontend.decode(found["tokens"])
        np.testing.assert_equal({name: found[name] for name in item}, item)


@each_version
def test_the_store_opens_whole(folder):
    store = mf.open(folder / "store")
    assert (len(store), len(store.split("val"))) == (20, 2)
    assert_holds_the_items(store)
    assert not [finding for finding in mf.check(store, "fastspeech2") if finding.severity == "error"]


@each_version
def test_the_frontend_opens_whole(folder):
    frontend, store = mf.Frontend.load(folder / "frontend.json"), mf.open(folder / "store")
    assert not frontend.differences(store.frontend)
    assert list(frontend.encode(SYMBOLS[:2])) == store[0]["tokens"].tolist()
    mels = np.concatenate([item["mel"] for item in items() if item["id"] in store.split("train").ids])
    np.testing.assert_allclose(frontend.normalize(mels), (mels - mels.mean(0)) / mels.std(0), atol=1e-5)


@each_version
@pytest.mark.parametrize("name", LOADERS)
def test_a_state_goes_on_with_the_batches_that_were_to_come(folder, name):
    saved = json.loads((folder / "states.json").read_text(encoding="utf-8"))[name]
    loader = mf.Loader(mf.open(folder / "store"), "fastspeech2", **LOADERS[name])
    loader.load_state_dict(saved["state"])
    assert [batch["ids"] for _ in range(2) for batch in loader] == saved["to come"]


@each_version
def test_prepare_adds_to_the_store_and_keeps_what_a_model_knows(folder, tmp_path):
    old, new = mf.open(folder / "store"), prepared(shutil.copytree(folder / "store", tmp_path / "store"), 22)
    assert_holds_the_items(new)
    assert not new.frontend.differences(old.frontend)
    assert new.split("val").ids == old.split("val").ids


def row_checksum(content):
    words = struct.iter_unpack("<I", content + bytes(-len(content) % 4))
    total = len(content) + sum(word * ((2 * i + 1) * 0x9E3779B1 % 2**32) for i, (word,) in enumerate(words))
    return total * 0x9E3779B97F4A7C15 % 2**64 >> 32


@pytest.mark.parametrize("frozen", [True, False])
def test_the_manual_is_enough_to_read_and_verify_a_store(frozen, tmp_path):
    store = HERE / str(STORE_VERSION) / "store" if frozen else prepared(tmp_path / "store").table.source
    manifest = json.loads((store / "melfeed.json").read_text(encoding="utf-8"))
    assert manifest.pop("xxh3") == xxhash.xxh3_64_hexdigest(json.dumps(manifest, separators=(",", ":")).encode())
    assert list(manifest) == [
        *("format", "version", "index", "work", "left_out", "memory", "notes", "fields", "frontend", "superseded")
    ]
    index = pa.ipc.open_file(store / manifest["index"]["name"]).read_all().to_pylist()
    for name in ("mel", "pitch", "energy", "durations"):
        field = manifest["fields"][name]
        (file,) = field["files"]
        content, dtype = (store / file["name"]).read_bytes(), np.dtype(field["storage"] or field["dtype"])
        assert (len(content), xxhash.xxh3_64_hexdigest(content)) == (file["bytes"], file["xxh3"])
        offsets = np.frombuffer(content, "<i8", file["rows"] + 1, file["offsets_at"])
        places = file["values_at"] + offsets * dtype.itemsize * np.prod(field["shape"], dtype=int)
        for row, item, start, end in zip(index, items(), places[:-1], places[1:], strict=True):
            assert (row["id"], row[f"sum({name})"]) == (item["id"], row_checksum(content[start:end]))
            values = np.frombuffer(content[start:end], dtype).reshape(row[f"len({name})"], *field["shape"])
            np.testing.assert_array_equal(values * row.get(f"scale({name})", 1), item[name])


if __name__ == "__main__":
    (new := HERE / sys.argv[1]).mkdir()
    written, states = prepared(new / "store"), {}
    (new / "store" / "melfeed.lock").unlink(missing_ok=True)
    written.frontend.save(new / "frontend.json")
    for key, chosen in LOADERS.items():
        running = mf.Loader(written, "fastspeech2", **chosen)
        running.set_epoch(2)
        next(batches := iter(running))
        state = running.state_dict()
        states[key] = {"state": state, "to come": [batch["ids"] for batch in [*batches, *running]]}
    (new / "states.json").write_text(json.dumps(states, ensure_ascii=False) + "\n", encoding="utf-8")
