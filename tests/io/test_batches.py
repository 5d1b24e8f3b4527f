"""Arrays that are read a batch at a time, straight into their padded block."""

import json
import os
import zlib

import h5py
import numpy as np
import pytest

import melfeed as mf
from melfeed.corpus.padding import pad, spans_in
from melfeed.errors import DataError
from melfeed.io import hdf5
from melfeed.io.arrays import ArrayReader
from melfeed.io.bulk import Block

RNG = np.random.default_rng(0)
MELS = [RNG.standard_normal((frames, 7), np.float32) for frames in (30, 1, 0, 45, 2, 19, 8, 8, 3, 64)]


def dirty(shape, dtype):
    return np.ones(shape, dtype)


def saved(folder, arrays):
    for number, array in enumerate(arrays):
        np.save(folder / f"{number}.npy", array)
    return [str(folder / f"{number}.npy") for number in range(len(arrays))]


def same(found, expected):
    for array, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(array, other.astype(other.dtype.newbyteorder("=")), strict=True)
        assert array.flags.c_contiguous


def test_npy_files_of_either_order_share_a_block(tmp_path):
    arrays = [np.asarray(mel, order="FC"[number % 3 == 2]) for number, mel in enumerate(MELS)]
    block = ArrayReader().read_many("npy", saved(tmp_path, arrays), dirty)
    assert isinstance(block, Block)
    same(block, MELS)


@pytest.mark.parametrize(
    "odd",
    [
        MELS[0].astype(">f4"),
        MELS[0].astype("f8"),
        MELS[0][:, :3],
        np.asfortranarray(MELS[0], "f8"),
        np.asfortranarray(MELS[0].reshape(5, 6, 7)),
    ],
)
def test_unusual_npy_files_are_read_alone(tmp_path, odd):
    for arrays in [MELS[0], odd], [odd, odd]:
        same(ArrayReader().read_many("npy", saved(tmp_path, arrays)), arrays)


def test_a_block_is_padded_where_it_lies_only_once():
    block = np.ones((2, 3), np.int64)
    spans = spans_in(block, np.array([3, 1]))
    assert pad(spans, value=-1).tolist() == [[1, 1, 1], [1, -1, -1]]
    assert pad(spans, lead=1).tolist() == [[0, 1, 1, 1], [0, 1, 0, 0]]
    first, second = pad(spans), pad(spans)
    assert first is block
    assert not np.shares_memory(first, second)
    assert first.tolist() == second.tolist() == [[1, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize("trust_lengths", [False, True])
def test_a_file_that_changes_under_a_loader(tmp_path, trust_lengths):
    paths = saved(tmp_path, MELS[:2])
    rows = [
        {"utt": f"u{n}", "input": [{"feat": path, "shape": MELS[n].shape}], "output": [{"tokenid": "1"}]}
        for n, path in enumerate(paths)
    ]
    (tmp_path / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    loader = mf.Loader(mf.open(tmp_path / "manifest.jsonl", trust_lengths=trust_lengths), "asr", batch_size=2)
    np.save(paths[1], MELS[4])
    if trust_lengths:
        with pytest.raises(DataError, match=r"u1.*length 2, but the manifest says 1"):
            list(loader)
    else:
        same(next(iter(loader))["input1"], [MELS[0], np.pad(MELS[4], [(0, 28), (0, 0)])])
    os.truncate(paths[0], 200)
    with pytest.raises(DataError, match=r"u0.*cut short"):
        list(loader)


def test_gzip_datasets_are_unpacked_without_h5py(tmp_path, monkeypatch):
    arrays = [*MELS[3:], *MELS[:2], np.arange(9, dtype="i2"), RNG.random((5, 6, 7))]
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        for number, array in enumerate(arrays):
            chunks = tuple(min(size, 4) for size in array.shape) if number % 4 else True
            file.create_dataset(str(number), data=array, compression="gzip", chunks=chunks)
    monkeypatch.delattr(hdf5, "_read")
    same(ArrayReader(root=tmp_path).read_many("hdf5", [f"a.h5:{n}" for n in range(len(arrays))]), arrays)


def test_unusual_and_damaged_chunks_are_left_to_h5py(tmp_path):
    mel, gzip = MELS[-1], {"compression": "gzip", "chunks": (32, 7)}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("usual", "not packed", "damaged"):
            file.create_dataset(name, data=mel, **gzip)
        file["not packed"].id.write_direct_chunk((0, 0), mel[:32].tobytes(), filter_mask=1)
        file["damaged"].id.write_direct_chunk((0, 0), zlib.compress(mel[:32].tobytes())[:-4] + bytes(4))
        file.create_dataset("shuffled", data=mel, shuffle=True, **gzip)
        file.create_dataset("swapped", data=mel.astype(">f4"), **gzip)
        file.create_dataset("half written", mel.shape, "f4", fillvalue=3, **gzip)[:32] = mel[:32]
        file["plain"] = mel
        expected = {f"a.h5:{name}": file[name][()] for name in file if name != "damaged"}
    reader = ArrayReader(root=tmp_path)
    same(reader.read_many("hdf5", list(expected)), expected.values())
    with pytest.raises(DataError, match="cannot use 'damaged'"):
        reader.read_many("hdf5", ["a.h5:usual", "a.h5:damaged"])
