"""Whatever happens to a file, reading it gives a result or a `MelfeedError`."""

import io
import json
import pickle
import tarfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import melfeed as mf
from melfeed import formats
from melfeed.io.ctm import read_ctm
from melfeed.io.kaldi import read_archive
from melfeed.io.labels import read_labels
from melfeed.io.pickles import read_arrays
from melfeed.io.textgrid import read_intervals

pytestmark = pytest.mark.filterwarnings("ignore::melfeed.MelfeedWarning")

CUT = {
    **{"id": "c", "start": 0, "duration": 1.0, "channel": 0, "type": "MonoCut", "custom": {"n": [1]}},
    "supervisions": [{"start": 0, "duration": 1, "text": "a", "speaker": "s"}],
    "recording": {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]},
    "features": {"storage_type": "numpy_files", "storage_path": ".", "storage_key": "a.npy", "start": 0}
    | {"frame_shift": 0.01, "sampling_rate": 8000},
}
ROW = {"audio_filepath": "a.wav", "offset": 0.5, "duration": 1, "text": "a", "speaker": 3, "weight": 1, "n": [1]}


def tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in (("a.json", b'{"text": "a"}'), ("a.wav", b"RIFF")):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()[:2560]


def corpus_reader(layout):
    def read(path):
        corpus, _ = formats.read(path, layout)
        for column in corpus.table.columns.values():
            for row in range(len(corpus)):
                with suppress(mf.MelfeedError):
                    column.get(row)
        with suppress(mf.MelfeedError):
            mf.open(path)

    return read


GRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n'
GRID += '\n0\n1\n<exists>\n1\n"IntervalTier"\n"p"\n0\n1\n1\n0\n1\n"a"\n'
SAMPLES = {
    "nemo.json": (corpus_reader("nemo"), f"{json.dumps(ROW)}\n{json.dumps(ROW | {'offset': 2})}\n".encode()),
    "cuts.jsonl": (corpus_reader("lhotse"), f"{json.dumps(CUT)}\n{json.dumps(CUT | {'id': 'd'})}\n".encode()),
    "cuts.json": (corpus_reader("lhotse"), json.dumps([CUT], indent=0).encode()),
    "segments": (corpus_reader("kaldi"), b"u r 0 1.5\nv r 2 -1 0\n"),
    "t.csv": (corpus_reader("table"), b'audio,text,start,end,speaker,n\na.wav,"a, b",0,1,3,2.5\nb.wav,c,1,2,4,\n'),
    "train.tsv": (corpus_reader("commonvoice"), b"client_id\tpath\tsentence\tup_votes\nx\ta.mp3\thi\t2\n"),
    "metadata.csv": (corpus_reader("ljspeech"), b"id|text|speaker|weight\na|one|s|1\nb|two|t|2\n"),
    "s.tar": (corpus_reader("webdataset"), tar()),
    "a.ark": (read_archive, b"a \0BFM \4\1\0\0\0\4\1\0\0\0\0\0\x80?b [ 1 2\n 3 4 ]\n"),
    "a.TextGrid": (read_intervals, GRID.encode()),
    "a.lab": (read_labels, b"0 500000 sil\n500000 900000 a\n"),
    "a.ctm": (read_ctm, b"u 1 0.0 0.5 a\nu 1 0.5 0.25 b 0.9\n"),
    "a.pkl": (read_arrays, pickle.dumps({"mel": np.ones((2, 2), np.float32)})),
}
PIECES = [*(bytes([byte]) for byte in b'\n\r\t ",;|[]{}:-.09\0\xff'), b"", b"nan", b"1e999", b"9" * 30, b"null"]
EDITS = st.lists(
    st.tuples(st.integers(0, 4000), st.integers(0, 8), st.sampled_from(PIECES) | st.binary(max_size=4)),
    min_size=1,
    max_size=3,
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=1), inner, max_size=2),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("damage")
    (home / "wav.scp").write_text("r a.wav\n")
    np.save(home / "a.npy", np.zeros((100, 2), np.float32))
    return home


@pytest.mark.parametrize("name", SAMPLES)
def test_the_samples_are_sound(folder, name):
    read, data = SAMPLES[name]
    (folder / name).write_bytes(data)
    assert read(folder / name) or len(mf.open(folder / name))


@pytest.mark.parametrize("name", SAMPLES)
@given(edits=EDITS)
def test_damaged_bytes(folder, name, edits):
    read, data = SAMPLES[name]
    for place, length, piece in edits:
        start = place % (len(data) + 1)
        data = data[:start] + piece + data[start + length :]
    (folder / name).write_bytes(data)
    with suppress(mf.MelfeedError):
        read(folder / name)


@pytest.mark.parametrize(("layout", "record"), [("nemo", ROW), ("lhotse", CUT), ("table", ROW)])
@given(choices=st.data(), value=VALUES, alone=st.booleans())
def test_any_value_under_any_key(folder, layout, record, choices, value, alone):
    node = changed = json.loads(json.dumps(record | {"id": "changed"}))
    while True:
        key = choices.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not isinstance(node[key], dict | list) or choices.draw(st.booleans()):
            break
        node = node[key]
    node[key] = value
    (folder / "any.jsonl").write_text("\n".join(map(json.dumps, [changed] if alone else [changed, record])))
    with suppress(mf.MelfeedError):
        corpus_reader(layout)(folder / "any.jsonl")
