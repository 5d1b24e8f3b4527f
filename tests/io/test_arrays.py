import io
import json
import multiprocessing
import os
import pickle
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays_of

from melfeed.errors import DataError
from melfeed.formats.references import References, Source
from melfeed.io import arrays
from melfeed.io.arrays import ArrayReader, read_all
from melfeed.io.locations import guess_filetype
from melfeed.io.paths import PathResolver

MEL = np.arange(24, dtype=np.float32).reshape(6, 4)
NUMBERS = arrays_of.boolean_dtypes() | arrays_of.integer_dtypes() | arrays_of.floating_dtypes()


def write_all(folder, stem, array):
    """One array as each filetype. Returns (filetype, location) pairs."""
    np.save(folder / f"{stem}.npy", array)
    np.savez(folder / f"{stem}.npz", **{"a:1": array})
    np.savez_compressed(folder / f"{stem}.z.npz", a=array)
    with h5py.File(folder / f"{stem}.h5", "w", userblock_size=512) as file:
        file["group/a:1"] = array
        file["link"] = h5py.SoftLink("/group/a:1")
        file.create_dataset("packed", data=array, compression="gzip" if array.ndim and array.size else None)
    places = ["npy", "npz:a:1", "z.npz:a", "h5:group/a:1", "h5:link", "h5:packed"]
    if array.dtype == np.float32 and array.ndim == 2 and array.size:
        head = b"a \0BFM " + struct.pack("<bibi", 4, len(array), 4, array.shape[1])
        (folder / f"{stem}.ark").write_bytes(head + array.tobytes())
        (folder / f"{stem}.scp").write_text(f"a:1 {stem}.ark:2\n")
        places += ["ark:2", "scp:a:1"]
    return [(guess_filetype(f"{stem}.{place}"), f"{stem}.{place}") for place in places]


@given(array=arrays_of.arrays(NUMBERS, arrays_of.array_shapes(min_dims=0, min_side=0)), turned=st.booleans())
def test_any_array_comes_back_contiguous_and_native(tmp_path_factory, array, turned):
    folder, array = tmp_path_factory.mktemp("arrays"), array.T if turned else array
    reader, expected = ArrayReader(root=folder), array.astype(array.dtype.newbyteorder("="))
    for filetype, location in write_all(folder, "a", array):
        assert reader.shape(filetype, location) == array.shape
        for found in [reader.read(filetype, location), *reader.read_many(filetype, [location] * 2)]:
            np.testing.assert_array_equal(found, expected, strict=True)
            assert found.flags.c_contiguous
            assert found.flags.aligned


@pytest.mark.parametrize("kind", ["mat", "mat_compressed", "vec", "scp", "npy", "npz", "hdf5", "sound", "sound_hdf5"])
def test_a1_golden_files_of_every_filetype(golden, kind):
    case = golden / f"asr_{kind}"
    expected = np.load(case / json.loads((case / "case.json").read_text())["match"])
    reader, compared = ArrayReader(root=case / "corpus"), 0
    for row in map(json.loads, (case / "corpus/manifest.jsonl").read_text().splitlines()):
        if (key := f"input1.{row['utt']}") in expected:
            place = row["input"][0].get("filetype", "mat"), row["input"][0]["feat"]
            np.testing.assert_allclose(reader.read(*place), expected[key], atol=1e-5, strict=True)
            assert reader.shape(*place) == expected[key].shape
            compared += 1
    assert compared > 2


def test_a5_colons_in_paths_and_keys(tmp_path):
    (tmp_path / "12:30 pm").mkdir()
    for filetype, location in write_all(tmp_path, "12:30 pm/a:7", MEL):
        np.testing.assert_array_equal(ArrayReader(root=tmp_path).read(filetype, location), MEL)


def test_a5_guessing_filetypes():
    guesses = {"a.ARK:7[0:1]": "mat", "a.scp:x": "scp", "a.H5:x.wav": "hdf5", "a.wav.h5:x": "sound.hdf5"}
    guesses |= {r"C:\a.Flac": "sound", "a.npz": "npz", "a.hdf5:1": "hdf5"}
    assert {location: guess_filetype(location) for location in guesses} == guesses
    for location in ("a.txt", "npy"):
        with pytest.raises(DataError, match=f"{location}: .*filetype"):
            guess_filetype(location)


def test_a10_float_sound_is_scaled(tmp_path):
    soundfile.write(tmp_path / "a.wav", [[0.5, -0.25]], 8000, "FLOAT")
    reader = ArrayReader(root=tmp_path)
    np.testing.assert_array_equal(reader.read("sound", "a.wav"), np.int16([[16384, -8192]]), strict=True)
    assert (reader.shape("sound", "a.wav"), reader.rate("sound", "a.wav")) == ((1, 2), 8000)


def test_kept_arrays_are_read_once_and_cannot_change(tmp_path):
    reader, places = ArrayReader(root=tmp_path, keep_in_memory=True), write_all(tmp_path, "a", MEL)
    kept = [reader.read(*place) for place in places]
    copy = pickle.loads(pickle.dumps(reader))
    for (filetype, location), array in zip(places, kept, strict=True):
        assert reader.read_many(filetype, [location])[0] is array
        assert not array.flags.writeable
        assert copy.read(filetype, location) is copy.read(filetype, location) is not array


def test_the_working_folder_is_the_one_at_construction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader, places = ArrayReader(), write_all(tmp_path, "a", MEL)
    monkeypatch.chdir("/")
    for place in places:
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(reader)).read(*place), MEL)


def test_paths_from_elsewhere(tmp_path):
    for value, name in enumerate(["one/dump/mel/a", "one/mel/a", "one/mel/b", "two/mel/c", "two/d"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / name, [value])
    reader = ArrayReader(root=PathResolver(tmp_path / "one", tmp_path / "two"))
    paths = ["/old/dump/mel/a.npy", r"mel\a.npy", r"D:\dump\mel\b.npy", "mel/c.npy", "/old/mel/d.npy"]
    paths.append(str(tmp_path / "one/mel/a.npy"))
    assert [reader.read("npy", path)[0] for path in paths] == [0, 1, 2, 3, 4, 1]
    assert np.concatenate(reader.read_many("npy", paths)).tolist() == [0, 1, 2, 3, 4, 1]
    with pytest.raises(DataError, match=r"^/old/e\.npy: no such file.*root="):
        reader.read("npy", "/old/e.npy")


def open_files():
    return len(list(Path("/dev/fd").iterdir()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_few_handles_shared_by_threads_and_forks(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_OPEN", 3)
    places = [(n, *place) for n in range(8) for place in write_all(tmp_path, n, MEL + n)]
    before, reader = open_files(), ArrayReader(root=tmp_path)
    references = References([place[2] for place in places], [Source(reader, place[1]) for place in places])

    def read_everything(seed):
        for index in np.random.default_rng(seed).permutation(len(places)):
            n, filetype, location = places[index]
            assert (reader.read(filetype, location) == MEL + n).all()
            assert (references.read_many(np.full(40, index), np.empty)[-1] == MEL + n).all()

    read_everything(0)
    child = multiprocessing.get_context("fork").Process(target=read_everything, args=(1,))
    child.start()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_everything, range(4)))
    child.join(30)
    assert child.exitcode == 0
    child.close()
    assert open_files() <= before + 2 * 3


@pytest.mark.parametrize("most", [2, 4])
def test_a_batch_across_more_files_than_it_may_hold(tmp_path, monkeypatch, most):
    monkeypatch.setattr("melfeed.io.runs._MOST_IN_BATCH", most)
    reader, order = ArrayReader(root=tmp_path), [3, 0, 3, 1, 2, 0]
    places = [write_all(tmp_path, n, MEL[: n + 1] + n) for n in range(4)]
    for kind, (filetype, _) in enumerate(places[0]):
        assert reader.read_many(filetype, []) == []
        references = References([place[kind][1] for place in places], Source(reader, filetype))
        batch = references.read_many(np.array(order), np.empty)
        assert [array.tolist() for array in batch] == [(MEL[: n + 1] + n).tolist() for n in order]
        assert filetype != "mat" or isinstance(batch, list) == (most == 2)


def test_a_replaced_or_cut_archive_is_never_misread(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_OPEN", 1)
    references = References(["a.ark:2", "b.ark:2"], Source(ArrayReader(root=tmp_path), "mat"))
    for mel in (MEL, MEL.reshape(2, 12)[:1]):
        for row, stem in enumerate("ab"):
            write_all(tmp_path, stem, mel)
            np.testing.assert_array_equal(references.read_many(np.array([row]), np.empty)[0], mel)
            np.testing.assert_array_equal(references.read(row), mel)
    assert references.shape(1) == (1, 12)
    os.truncate(tmp_path / "b.ark", 30)
    with pytest.raises(DataError, match=r"b\.ark: .*cut short"):
        references.read_many(np.array([1]), np.empty)


def test_missing_cut_and_empty_files_are_named(tmp_path):
    places = write_all(tmp_path, "a", MEL)
    for damage in (lambda p: os.truncate(p, p.stat().st_size - 3), lambda p: os.truncate(p, 0), Path.unlink):
        for path in tmp_path.iterdir():
            damage(path)
        for filetype, location in places:
            reader = ArrayReader(root=tmp_path)
            for call, where in [
                (reader.read, location),
                (reader.shape, location),
                (reader.read_many, [location]),
            ]:
                with pytest.raises(DataError, match=f"{tmp_path}/a\\."):
                    call(filetype, where)


@pytest.mark.parametrize(
    ("filetype", "location", "message"),
    [
        ("npz", "a.npz:b", "no member 'b'"),
        ("hdf5", "a.h5:b/c", "no dataset 'b/c'"),
        ("hdf5", "a.h5:group", "'group'"),
        ("scp", "a.scp:b", "no key 'b'"),
        ("npz", "a.npz", "key is missing"),
        ("npy", "a.npz", "not an npy file"),
        ("npy", "a\0.npy", "null"),
        ("npy", ".", "directory"),
        ("sound.hdf5", "a.h5:link", "holds float32"),
        ("pt", "a.npy", "filetype='pt'"),
    ],
)
def test_wrong_locations(tmp_path, filetype, location, message):
    write_all(tmp_path, "a", MEL)
    with pytest.raises(DataError, match=message):
        ArrayReader(root=tmp_path).read_many(filetype, [location])


def test_a8_objects_are_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    np.savez(tmp_path / "a.npz", a=np.zeros(1, [("descr", "<f4"), ("b", object)]))
    for place in [("npy", "a.npy"), ("npz", "a.npz:a")]:
        with pytest.raises(DataError, match="never unpickled"):
            ArrayReader(root=tmp_path).read(*place)


def test_hdf5_never_reaches_into_other_files(tmp_path):
    write_all(tmp_path, "other", MEL)
    other = str(tmp_path / "other.h5")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["link"], file["folder"] = h5py.ExternalLink(other, "packed"), h5py.ExternalLink(other, "/")
        file["soft"], file["loop"] = h5py.SoftLink("/folder/packed"), h5py.SoftLink("/loop")
        file.create_dataset("storage", (8,), "u1", external=[(other, 0, 8)])
        layout = h5py.VirtualLayout((6, 4), "f4")
        layout[:] = h5py.VirtualSource(other, "packed", (6, 4))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("unwritten", (2**40, 80), "f4", chunks=(8, 80))
    cases = dict.fromkeys(["link", "folder/packed", "soft", "storage", "virtual"], "another file")
    for key, message in (cases | {"loop": "no dataset", "unwritten": "stores only 0"}).items():
        with pytest.raises(DataError, match=f"a.h5.*{message}"):
            ArrayReader(root=tmp_path).read("hdf5", f"a.h5:{key}")
    with pytest.raises(DataError, match="another file"):
        read_all("hdf5", tmp_path / "a.h5")
    assert {key: value.tolist() for key, value in read_all("hdf5", other).items()} == dict.fromkeys(
        ["group/a:1", "link", "packed"], MEL.tolist()
    )


@settings(max_examples=200)
@given(save=st.sampled_from([np.savez, np.savez_compressed]), at=st.integers(0, 400), byte=st.integers(0, 255))
def test_a_damaged_npz_is_right_or_a_data_error(tmp_path_factory, save, at, byte):
    file, path = io.BytesIO(), tmp_path_factory.getbasetemp() / "damaged.npz"
    save(file, a=MEL)
    file.getbuffer()[at % file.tell()] = byte
    path.write_bytes(file.getvalue())
    with suppress(DataError):
        np.testing.assert_array_equal(ArrayReader().read("npz", f"{path}:a"), MEL)


def test_importing_is_light():
    modules = "melfeed.io.arrays, melfeed.io.pickles, melfeed.io.sound_hdf5, melfeed.io.textgrid"
    code = f"import sys, {modules}; print({{'numba', 'scipy', 'h5py'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
