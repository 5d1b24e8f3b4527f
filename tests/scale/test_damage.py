"""Whatever happens to a store's files, a Loader gives the right batches or an error."""

import json
import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from samples import aligned_items, assert_same

import melfeed as mf
from melfeed.corpus.documents import STORE, STORE_VERSION, document
from melfeed.corpus.store import field_writer

KINDS = ["melfeed.json", "index-", "work-", "mel-", "tokens-", "pitch-"]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(field_writer, "SHARD_BYTES", 2000)
    corpus = mf.from_items(aligned_items(speaker=lambda k: "ab"[k % 2]))
    mf.prepare(corpus, tmp_path / "store", recipe="fastspeech2", storage={"pitch": "int16"}, quiet=True)
    return tmp_path / "store"


def epoch(store):
    return list(mf.Loader(mf.open(store), "fastspeech2", batch_size=5, threads=0))


def refused(store, expected, name):
    """Whether loading names the damaged file. If it does not, its batches must be right."""
    try:
        found = epoch(store)
    except mf.MelfeedError as error:
        assert name in str(error) or name == "melfeed.json"  # noqa: PT017
        return True
    for one, other in zip(found, expected, strict=True):
        assert_same(one, other)
    return False


def replace(path, content):
    path.unlink()  # an earlier epoch may still map it
    path.write_bytes(content)


@pytest.mark.parametrize("kind", KINDS)
def test_any_flipped_bit(store, kind):
    expected, path, chance = epoch(store), min(store.glob(f"{kind}*")), random.Random(0)
    content, outcomes = path.read_bytes(), []
    for at in chance.sample(range(len(content)), 100):
        replace(path, content[:at] + bytes([content[at] ^ 1 << chance.randrange(8)]) + content[at + 1 :])
        outcomes.append(refused(store, expected, path.name))
    assert any(outcomes) == (kind != "work-")  # only `prepare` reads that


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("harm", ["missing", "empty", "half", "one byte less", "longer", "zeroed", "another's"])
def test_a_file_that_is_not_the_one_written(store, kind, harm):
    expected, path = epoch(store), min(store.glob(f"{kind}*"))
    content = path.read_bytes()
    other = max(store.glob("energy-*")).read_bytes()
    harmed = {"empty": b"", "half": content[: len(content) // 2], "one byte less": content[:-2]}
    harmed |= {"longer": content + b"x", "zeroed": bytes(len(content)), "another's": (other * 99)[: len(content)]}
    path.unlink() if harm == "missing" else replace(path, harmed[harm])
    assert refused(store, expected, path.name) == (kind != "work-")
    if kind not in ("melfeed.json", "index-"):
        assert any(path.name in finding.message for finding in mf.check(mf.open(store)))


def test_every_bit_of_the_values_counts(tmp_path):
    values = np.arange(1, 2100, dtype=np.int64).astype(np.uint8)  # over two blocks of words, and an odd tail
    mf.from_items([{"id": "a", "codes": values}]).save(tmp_path / "store")
    path = next(tmp_path.glob("store/codes-*"))
    content = path.read_bytes()
    start = content.index(values.tobytes())
    for at in [*range(8), *range(1020, 1030), *range(2090, 2099)]:
        for bit in range(8):
            replace(path, content[: start + at] + bytes([values[at] ^ 1 << bit]) + content[start + at + 1 :])
            with pytest.raises(mf.MelfeedError, match="its row 0 does not match"):
                mf.open(tmp_path / "store")[0]


@pytest.mark.parametrize("key", ["offsets_at", "values_at", "rows", "bytes"])
@pytest.mark.parametrize("change", [-(2**40), -8, 1, 8, 4000, 2**40, 2**62, 2**70])
def test_a_sealed_manifest_with_wrong_positions(store, key, change):
    manifest = json.loads((store / "melfeed.json").read_text())
    del manifest["xxh3"]
    manifest["fields"]["mel"]["files"][0][key] += change
    (store / "melfeed.json").write_bytes(document(STORE, STORE_VERSION, manifest, sealed=True))
    with pytest.raises(mf.MelfeedError):
        epoch(store)


def test_a_restored_file_is_found_by_the_same_corpus(store, tmp_path):
    corpus, path = mf.open(store), min(store.glob("mel-*"))
    shutil.copy(path, tmp_path / "copy")
    replace(path, bytes(path.stat().st_size))
    with pytest.raises(mf.MelfeedError, match="Restore it from a copy"):
        list(corpus)
    (tmp_path / "copy").replace(path)
    for found, item in zip(corpus, aligned_items(), strict=True):
        np.testing.assert_array_equal(found["mel"], item["mel"])


@pytest.mark.parametrize("kind", ["index-", "mel-"])
def test_the_remedy_in_the_message_works(store, kind):
    expected, corpus = epoch(store), mf.from_items(aligned_items(speaker=lambda k: "ab"[k % 2]))
    min(store.glob(f"{kind}*")).unlink()
    with pytest.raises(mf.MelfeedError, match="refit=True" if kind == "index-" else "delete it and run"):
        epoch(store)
    options = {"refit": True, "frontend": store, "storage": {"pitch": "int16"}} if kind == "index-" else {}
    mf.prepare(corpus, store, recipe="fastspeech2", quiet=True, **options)
    assert not refused(store, expected, "")


CUT_WHILE_MAPPED = """
import glob, os, sys, melfeed as mf
loader = mf.Loader(mf.open(sys.argv[1]), "fastspeech2", batch_size=4, threads=0)  # another thread may map it anew
list(loader)
for path in glob.glob(sys.argv[1] + "/*.arrow"):
    os.truncate(path, int(os.path.getsize(path) * float(sys.argv[2])))
try:
    list(loader)
except mf.MelfeedError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can ask whether a mapped page is still there")
@pytest.mark.parametrize("kept", ["0", "0.9"], ids=["to nothing", "within its last page"])
def test_a_file_that_is_cut_while_it_is_mapped(store, kept):
    command = [sys.executable, "-c", CUT_WHILE_MAPPED, os.fspath(store), kept]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ".arrow is damaged" in ran.stdout
