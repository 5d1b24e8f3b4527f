import pickle
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from melfeed.errors import DataError
from melfeed.formats.references import References, Source
from melfeed.io.arrays import ArrayReader, read_all

MATRIX = np.random.default_rng(0).normal(3, 5, (40, 19)).astype(np.float32)
# By hand from the format: 0 to 65,535 in steps of one, with a column's knots at 0, 64, 320 and 383.
HEADER = struct.pack("<ffii", 0, 65535, 2, 1)
MIXED = {
    "fm": (b"\0BFM \4\1\0\0\0\4\2\0\0\0" + struct.pack("<2f", 1.5, -2), np.float32([[1.5, -2]])),
    "text": (b" [\n  1 2.5e-1 \n  -inf 4 ]\n", np.float32([[1, 0.25], [-np.inf, 4]])),
    "dm": (b"\0BDM \4\1\0\0\0\4\1\0\0\0" + struct.pack("<d", 0.1), np.float64([[0.1]])),
    "fv": (b"\0BFV \4\1\0\0\0" + struct.pack("<f", 7), np.float32([7])),
    "integer_text": (b"3 -4 \r\n", np.int32([3, -4])),
    "no_integers": (b"\n", np.int32([])),
    "dv": (b"\0BDV \4\1\0\0\0" + struct.pack("<d", 7), np.float64([7])),
    "integers": (b"\0B\4\2\0\0\0\4\x09\0\0\0\4\xff\xff\xff\xff", np.int32([9, -1])),
    "vector_text": (b" [ 1 2 ]\n", np.float32([1, 2])),
    "cm": (b"\0BCM " + HEADER + struct.pack("<4H2B", 0, 64, 320, 383, 32, 128), np.float32([[32], [192]])),
    "cm2": (b"\0BCM2 " + HEADER + struct.pack("<2H", 5, 1000), np.float32([[5], [1000]])),
    "empty": (b"\0BFM \4\0\0\0\0\4\0\0\0\0", np.zeros((0, 0), np.float32)),
    "cm3": (b"\0BCM3 " + HEADER + bytes([1, 255]), np.float32([[257], [65535]])),
}
ARCHIVE = b"".join(key.encode() + b" " + value for key, (value, _) in MIXED.items())


def same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, strict=True)
    assert found.flags.c_contiguous


@pytest.fixture(scope="module")
def peer(need):
    return need("kaldi_native_io")


def test_a_mixed_archive_and_bare_files(tmp_path):
    (tmp_path / "a.ark").write_bytes(ARCHIVE)
    values, reader = read_all("ark", tmp_path / "a.ark"), ArrayReader(root=tmp_path)
    assert list(values) == list(MIXED)
    locations = [f"a.ark:{ARCHIVE.index(key.encode() + b' ' + MIXED[key][0]) + len(key) + 1}" for key in MIXED]
    together = References(locations, Source(reader, "mat")).read_many(np.arange(len(locations)), np.empty)
    for (key, (value, expected)), location, array in zip(MIXED.items(), locations, together, strict=True):
        (tmp_path / key).write_bytes(value)
        for found in (values[key], array, reader.read("mat", location), reader.read("vec", key)):
            same(found, expected)
        assert reader.shape("mat", location) == expected.shape
    for key in ("dm", "text"):
        same(read_all("ark", tmp_path / key)[key], MIXED[key][1])


def test_real_archives_read_as_in_kaldi_native_io(data, peer):
    paths = [
        *data.glob("kaldi_*/**/*.ark"),
        *data.glob("kaldi_fbank_options/*.txt"),
        *data.glob("lhotse/**/*.ark"),
    ]
    assert len(paths) == 20
    for path in paths:
        kind = {"ali": "Int32Vector", "con": "FloatVector", "cmv": "DoubleMatrix"}.get(path.name[:3], "FloatMatrix")
        with getattr(peer, f"Sequential{kind}Reader")(f"ark:{path}") as reader:
            expected = {key: np.array(value, np.int32 if kind == "Int32Vector" else None) for key, value in reader}
        values = read_all("ark", path)
        assert list(values) == list(expected)
        for key, value in values.items():
            same(value, expected[key])


def test_real_scp_files(data, peer, monkeypatch):
    monkeypatch.chdir(data / "kaldi_io")
    scp, reader = "tests/data/feats_ascii.scp", ArrayReader()
    rows = [line.split() for line in (data / "kaldi_io" / scp).read_text().splitlines()]
    with peer.SequentialFloatMatrixReader(f"scp:{scp}") as theirs:
        for (_, location), (_, expected) in zip(rows[:4], theirs, strict=False):
            same(reader.read("mat", location), expected)
            assert reader.shape("mat", location) == expected.shape
    for _, location in rows[4:]:  # these end at column 13 of 13, which Kaldi refuses too
        with pytest.raises(DataError, match=r"7:13\] does not fit shape \(199, 13\)"):
            reader.read("mat", location)
    same(reader.read("scp", f"{scp}:{rows[2][0]}"), reader.read("mat", rows[1][1]))
    with pytest.raises(DataError, match=r"line 4, 5, 6: .*exactly one"):
        reader.read("scp", f"{scp}:{rows[3][0]}")
    from_windows = ArrayReader(root=data / "kaldi_cmvn")
    assert from_windows.read("scp", "tests/data/kaldi/cmvn.scp:1").shape == (2, 14)


@pytest.mark.parametrize(
    ("method", "tag"), [("kSpeechFeature", b"CM "), ("kTwoByteAuto", b"CM2"), ("kOneByteAuto", b"CM3")]
)
def test_compressed_archives_and_their_ranges(tmp_path, peer, method, tag):
    with peer.CompressedMatrixWriter(f"ark:{tmp_path}/a.ark") as writer:
        for key, matrix in [("a", MATRIX), ("b", MATRIX[:0, :0]), ("c", MATRIX[:3, :1]), ("d", 0 * MATRIX)]:
            writer.write(key, np.ascontiguousarray(matrix), getattr(peer.CompressionMethod, method))
    assert (tmp_path / "a.ark").read_bytes()[4:7] == tag
    values, reader = read_all("ark", tmp_path / "a.ark"), ArrayReader(root=tmp_path)
    assert values.pop("b").shape == (0, 0)
    for key, value in values.items():
        offset = (tmp_path / "a.ark").read_bytes().index(key.encode() + b" \0B") + 2
        same(value, peer.FloatMatrix.read(f"{tmp_path}/a.ark:{offset}").numpy())
    same(reader.read("mat", "a.ark:2[3:9,17:18]"), values["a"][3:10, 17:])


@pytest.fixture
def reader(tmp_path):
    (tmp_path / "a.ark").write_bytes(b"a \0BFM " + struct.pack("<bibi", 4, 40, 4, 19) + MATRIX.tobytes())
    return ArrayReader(root=tmp_path)


@pytest.mark.parametrize(
    ("ranges", "index"),
    [("0:5", np.s_[:6]), (":", np.s_[:]), (":,7:13", np.s_[:, 7:14]), ("38:42,0:0", np.s_[38:, :1])],
)
def test_ranges_include_their_ends(reader, ranges, index):
    same(reader.read("mat", f"a.ark:2[{ranges}]"), MATRIX[index])
    assert reader.shape("mat", f"a.ark:2[{ranges}]") == MATRIX[index].shape


@pytest.mark.parametrize("ranges", ["0:43", "40:41", "5:4", ":,0:19", "-1:3", "3", "", ":,:,:"])
def test_bad_ranges(reader, ranges):
    with pytest.raises(DataError, match=r"a\.ark: the range .* shape \(40, 19\)"):
        reader.read("mat", f"a.ark:2[{ranges}]")


@pytest.mark.parametrize("location", ["a.ark", "a.ark:3", "a.ark:100", "a.ark:99999"])
def test_wrong_offsets(reader, location):
    with pytest.raises(DataError, match=r"a\.ark, byte \d+: .*offset"):
        reader.read("mat", location)


def test_a8_commands_and_pickles_are_refused(tmp_path):
    command = f"touch {tmp_path}/ran |"
    (tmp_path / "a.scp").write_text(f"a {command}\n")
    (tmp_path / "a.ark").write_bytes(b"a PKL" + pickle.dumps(MATRIX))
    reader = ArrayReader(root=tmp_path)
    for filetype, location in [
        ("scp", "a.scp:a"),
        *((kind, command) for kind in ("mat", "scp", "npy", "sound")),
    ]:
        with pytest.raises(DataError, match="shell command"):
            reader.read(filetype, location)
    with pytest.raises(DataError, match="shell command"):
        read_all("ark", command)
    with pytest.raises(DataError, match=r"a\.ark.*pickle"):
        reader.read("mat", "a.ark:2")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a \0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1), "cut short"),
        (b"a \0BFM " + struct.pack("<bibi", 4, -1, 4, 2), "shape"),
        (b"a [\n1 2\n3 ]", "differ in length"),
        (b"a [\n1 2\n", "closing bracket"),
        (b"a [ 1,5 ]", "1,5"),
        (b"a 1\na 2\n", "occurs twice"),
    ],
)
def test_damaged_archives(tmp_path, content, message):
    (tmp_path / "a.ark").write_bytes(content)
    with pytest.raises(DataError, match=f"a.ark.*{message}"):
        read_all("ark", tmp_path / "a.ark")


def test_every_cut_of_a_binary_value_is_an_error(tmp_path):
    for value, _ in MIXED.values():
        for size in range(len(value) if value.startswith(b"\0") else 0):
            (tmp_path / "a.ark").write_bytes(b"a " + value[:size])
            with pytest.raises(DataError, match=r"a\.ark"):
                read_all("ark", tmp_path / "a.ark")


@settings(max_examples=200)
@given(changes=st.dictionaries(st.integers(20, len(ARCHIVE) - 1), st.integers(0, 255), max_size=4))
def test_damage_spares_earlier_entries_or_is_a_data_error(tmp_path_factory, changes):
    data, path = bytearray(ARCHIVE), tmp_path_factory.getbasetemp() / "damaged.ark"
    for at, byte in changes.items():
        data[at] = byte
    path.write_bytes(data)
    with suppress(DataError), np.errstate(all="ignore"):
        assert read_all("ark", path)["fm"][0, 0].dtype == np.float32
