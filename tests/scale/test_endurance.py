"""What a process holds stays bounded, however large the store and however long the training."""

import gc
import os
import resource
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from samples import aligned_items, assert_same

import melfeed as mf
from melfeed.corpus.store import field_writer, mapped
from melfeed.loader import reading_ahead

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(field_writer, "SHARD_BYTES", 250)
    mf.from_items(aligned_items(60)).save(tmp_path / "store")
    return tmp_path / "store"


def mappings(store):
    return Path("/proc/self/maps").read_text().count(os.fspath(store))


def test_files_are_mapped_when_needed_and_never_too_many(store, monkeypatch):
    monkeypatch.setattr(mapped, "MOST_MAPPED", 20)
    corpus, source = mf.open(store), mf.from_items(aligned_items(60))
    gc.collect()
    assert mappings(store) == 0
    assert len(list(store.glob("*.arrow"))) > 70
    for threads in (0, 3):
        for batch in mf.Loader(corpus, "fastspeech2", batch_size=2, threads=threads):
            assert_same(batch, mf.collate(source, "fastspeech2", batch["ids"]))
            assert threads or mappings(store) <= 22  # a batch's own come on top


def test_a_row_outlives_its_corpus_and_its_file(store):
    mel = mf.open(store)[7]["mel"]
    for path in store.iterdir():
        path.unlink()
    gc.collect()
    np.testing.assert_array_equal(mel, list(aligned_items(60))[7]["mel"])


@pytest.mark.parametrize("remote", [False, True])
def test_memory_threads_and_open_files_are_flat_over_50_epochs(remote, tmp_path, request):
    mf.from_items(aligned_items(6, bins=513)).save(tmp_path / "store")
    source = request.getfixturevalue("bucket").upload(tmp_path / "store", "store") if remote else tmp_path / "store"
    loader, held = mf.Loader(mf.open(source), "fastspeech2", batch_size=2, threads=2), []
    tracemalloc.start()
    for epoch in range(50):
        for _ in loader:
            if epoch % 3 == 1:
                break
        if epoch in (9, 49):
            gc.collect()
            ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, f"{mf.__path__[0]}/*")])
            threads = [thread for thread in threading.enumerate() if not (remote and thread.daemon)]
            files = [path for path in Path("/proc/self/fd").iterdir() if path.is_file()]
            held.append((sum(trace.size for trace in ours.traces), len(threads), len(files), mappings(tmp_path)))
    tracemalloc.stop()
    assert held[1][0] < held[0][0] + 300_000  # two batches, where an epoch has three
    assert all(late <= early for early, late in zip(held[0][1:], held[1][1:], strict=True))


@pytest.mark.parametrize("cold", [False, True])
def test_a_disk_is_told_of_each_row_once_and_ahead_only_while_it_is_read(cold, store, monkeypatch):
    corpus, told, reads = mf.open(store), [], iter(range(10**6))
    monkeypatch.setattr(reading_ahead, "_ROWS", 10)
    monkeypatch.setattr(resource, "getrusage", lambda _: resource.struct_rusage([cold * next(reads)] * 16))
    monkeypatch.setattr(corpus.table.columns["mel"], "expect", lambda rows: told.extend(corpus.select(rows).ids))
    delivered = []
    for batch in mf.Loader(corpus, "fastspeech2", batch_size=2, threads=0):
        delivered += batch["ids"]
        assert len(told) == cold * min(60, len(delivered) + 10)
    assert sorted(told) == sorted(delivered[: len(told)])
