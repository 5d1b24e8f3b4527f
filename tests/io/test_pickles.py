import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays_of

from melfeed.errors import DataError
from melfeed.io.pickles import read_arrays

NUMBERS = arrays_of.boolean_dtypes() | arrays_of.integer_dtypes() | arrays_of.floating_dtypes()
ARRAYS = arrays_of.arrays(NUMBERS, arrays_of.array_shapes(min_dims=0, min_side=0))
SONG = {"mel": np.ones((3, 2), np.float32), "f0": np.arange(3.0), "voiced": np.array([True, False, True])}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("pickles") / "song.pkl"

    def read(data):
        path.write_bytes(data)
        return read_arrays(path)

    return read


def same(found, expected):
    assert list(found) == list(expected)
    for key, array in expected.items():
        np.testing.assert_array_equal(found[key], array.astype(array.dtype.newbyteorder("=")), strict=True)
        assert found[key].flags.c_contiguous


@given(array=ARRAYS, protocol=st.integers(2, 5))
def test_round_trip(read, array, protocol):
    content = {"plain": array, "again": array, "turned": array.T, "spaced": np.atleast_1d(array)[::2]}
    content["rolled"] = np.moveaxis(np.atleast_3d(array), 0, -1)
    same(read(pickle.dumps(content, protocol)), content)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_the_module_names_of_numpy_1(read, protocol):
    data = pickle.dumps(SONG, protocol)
    if protocol >= 4:  # without the frame's length, and with each name's length one less
        data = data[:2] + data[11:].replace(b"\x16numpy._core", b"\x15numpy.core")
        data = data.replace(b"\x13numpy._core", b"\x12numpy.core")
    data = data.replace(b"cnumpy._core", b"cnumpy.core")
    assert b"_core" not in data
    same(read(data), SONG)


def test_golden_songs(golden):
    paths = list(golden.glob("singing_default/**/*.pkl"))
    assert paths
    for path in paths:
        same(read_arrays(path), pickle.loads(path.read_bytes()))


class Asks:
    """Pickles as a call of the test's choosing."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def test_s2_nothing_is_run(read, tmp_path):
    with pytest.raises(DataError, match=r"song\.pkl: refused: it asks for pathlib"):
        read(pickle.dumps({"mel": Asks(Path.touch, (tmp_path / "ran",))}))
    assert not (tmp_path / "ran").exists()


def array_of(dtype, shape, data):
    return Asks(*np.zeros(1).__reduce__()[:2], (1, shape, dtype, False, data))


def forged(flags=0, names=None, fields=None):
    return Asks(np.dtype, ("f8", False, True), (3, "<", None, names, fields, -1, -1, flags))


@pytest.mark.parametrize(
    "value",
    [
        np.array([{}, None]),
        np.array(["a"]),
        np.zeros(1, [("a", "f4")]),
        np.ma.zeros(1),
        np.float32(1),
        [1.0],
        {"a": np.zeros(1)},
        22050,
        array_of(np.dtype(object), (1,), bytes(8)),
        array_of(forged(flags=63), (1,), bytes(8)),
        array_of(forged(names=("a",), fields={"a": (np.dtype(object), 0)}), (1,), bytes(8)),
        array_of(forged(), (2**40,), bytes(8)),
        array_of(forged(), (-1, -1), bytes(8)),
        Asks(np.ndarray, ((1,), "O", bytes(8))),
        Asks(bytes, (2**40,)),
    ],
)
def test_s2_only_plain_arrays_pass(read, value):
    same(read(pickle.dumps({"a": array_of(forged(), (1,), bytes(8))})), {"a": np.zeros(1)})
    with pytest.raises(DataError, match=r"song\.pkl: refused"):
        read(pickle.dumps({"a": value}))


def test_other_contents_and_every_cut(read):
    whole = pickle.dumps(SONG)
    others = [pickle.dumps(np.zeros(1)), pickle.dumps({1: np.zeros(1)}), pickle.dumps(SONG, 0)]
    others.append(pickle.dumps(dict.fromkeys(map(str, range(100)), np.zeros(10_000))))
    for data in [*others, *(whole[:size] for size in range(len(whole)))]:
        with pytest.raises(DataError, match=r"song\.pkl: refused"):
            read(data)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@settings(max_examples=300)
@given(protocol=st.integers(2, 5), changes=st.dictionaries(st.integers(0, 999), st.integers(0, 255), max_size=3))
def test_damage_gives_numbers_or_a_data_error(read, protocol, changes):
    data = bytearray(pickle.dumps(SONG, protocol))
    for at, byte in changes.items():
        data[at % len(data)] = byte
    with suppress(DataError):
        assert all(array.dtype.kind in "biufc" for array in read(bytes(data)).values())
