"""Layouts that are folders or shards, their recognition, and those that other packages add."""

import io
import pickle
import tarfile

import numpy as np
import pytest
import soundfile

import melfeed as mf
from melfeed import formats

SAMPLES = np.arange(-400, 400, dtype=np.float32) / 32768


def sound(samples=SAMPLES):
    soundfile.write(file := io.BytesIO(), samples, 8000, format="WAV")
    return file.getvalue()


def tree(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(sound() if text is None else text.encode())
    return top


def shard(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def values(corpus, *names):
    assert all(np.array_equal(item["audio"], SAMPLES) for item in corpus)
    return [tuple(item[name] for name in ("id", *names)) for item in pickle.loads(pickle.dumps(corpus))]


def test_libritts_has_both_texts_and_its_splits(tmp_path):
    for name in ("train-clean-100/19/198/19_198_0_0", "dev-clean/84/12/84_12_0_1"):
        tree(tmp_path, {f"{name}.wav": None, f"{name}.normalized.txt": "Two.", f"{name}.original.txt": "2."})
    assert values(mf.open(tmp_path), "text", "raw_text", "speaker", "split") == [
        ("84_12_0_1", "Two.", "2.", "84", "dev-clean"),
        ("19_198_0_0", "Two.", "2.", "19", "train"),
    ]


def test_vctk_reads_one_microphone_and_names_what_has_no_text(tmp_path):
    names = ("p1/p1_001_mic1", "p1/p1_001_mic2", "p315/p315_001_mic1")
    tree(tmp_path, {f"wav48_silence_trimmed/{name}.flac": None for name in names} | {"txt/p1/p1_001.txt": "Hi.\r\n"})
    with pytest.warns(mf.MelfeedWarning, match="no transcript.*p315_001"):
        assert values(mf.open(tmp_path), "text", "speaker") == [("p1_001", "Hi.", "p1")]
    assert mf.open(tmp_path, microphone="mic2").ids == ["p1_001"]


def test_common_voice_has_splits_and_literal_quotes(tmp_path):
    header = "client_id\tpath\tsentence\tup_votes\tage\n"
    rows = {"train": 'ann\ta.mp3\t"Well\t2\t\n', "dev": "", "test": 'bo\tb.mp3\t"No."\t3\tteens\n'}
    tree(tmp_path, {f"{name}.tsv": header + row for name, row in rows.items()})
    tree(tmp_path, {"validated.tsv": header + "".join(rows.values()), "clips/a.mp3": None, "clips/b.mp3": None})
    assert values(mf.open(tmp_path), "text", "speaker", "up_votes", "age", "split") == [
        ("a", '"Well', "ann", 2, "", "train"),
        ("b", '"No."', "bo", 3, "teens", "test"),
    ]
    assert "split" not in mf.open(tmp_path / "validated.tsv").fields
    tree(tmp_path, {"test.tsv": header + rows["train"]})
    with pytest.raises(mf.MelfeedError, match=r"test\.tsv, line 2: a: this id is also on line 2 of train"):
        mf.open(tmp_path)


def test_a_folder_of_recordings_and_transcripts(tmp_path):
    tree(tmp_path, {"x/1.WAV": None, "x/1.lab": "\ufeffone\ntwo", "y/1.wav": None, "y/1.txt": "", "y/._1.wav": "?"})
    (tmp_path / "y" / "loop").symlink_to(tmp_path)
    assert values(mf.open(tmp_path), "text", "folder") == [("x/1", "one two", "x"), ("y/1", "", "y")]
    (tmp_path / "y/1.txt").unlink()
    with pytest.warns(mf.MelfeedWarning, match="y/1.wav"):
        assert mf.open(tmp_path).ids == ["x/1"]
    (tmp_path / "y/1.txt").write_bytes(b"caf\xe9")
    with pytest.warns(mf.MelfeedWarning), pytest.raises(mf.MelfeedError, match=r"1\.txt: line 1: .*encoding="):
        mf.open(tmp_path)


def test_timed_labels_are_not_transcripts(tmp_path):
    tree(tmp_path, {"a.wav": None, "a.flac": None, "a.lab": "0 500 sil\n500 900 a\n"})
    corpus = mf.open(tmp_path)
    assert (corpus.ids, list(corpus.fields)) == (["a.flac", "a.wav"], ["audio", "rate"])


def test_shards_are_read_in_place_and_their_changes_seen(tmp_path):
    shard(tmp_path / "0.tar", {"d/a.1.txt": b"one\n", "d/a.1.wav": sound(), "d/a.1.json": b'{"speaker": "ann"}'})
    shard(tmp_path / "1.tar", {"b.wav": sound(), "b.json": b'{"text": "two", "speaker": "bo"}', "b.png": b""})
    with pytest.warns(mf.MelfeedWarning, match=r"\.png"):
        corpus = mf.open(tmp_path)
    assert values(corpus.save(tmp_path / "store"), "text", "speaker") == [("d/a.1", "one", "ann"), ("b", "two", "bo")]
    before = corpus.table.columns["audio"].stamp(1)
    shard(tmp_path / "1.tar", {"b.wav": sound(-SAMPLES)})
    assert corpus.table.columns["audio"].stamp(1) != before
    np.testing.assert_array_equal(corpus["b"]["audio"], -SAMPLES)


@pytest.mark.parametrize("size", [100, 1000, 2560, 2600])
def test_a_cut_shard_is_an_error(tmp_path, size):
    path = shard(tmp_path / "0.tar", {"a.wav": sound(), "b.wav": sound()})
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(mf.MelfeedError, match="cut short"):
        mf.open(path)


def test_two_layouts_or_none_are_named(tmp_path):
    with pytest.raises(mf.MelfeedError, match=r"(?s)holds notes\.md.*format=.*kaldi: "):
        mf.open(tree(tmp_path, {"notes.md": "hello"}))
    tree(tmp_path, {"wav.scp": "a a.wav", "m.json": '{"audio_filepath": "a.wav"}', "a.wav": None})
    with pytest.raises(mf.MelfeedError, match="several layouts: kaldi, nemo"):
        mf.open(tmp_path)
    assert mf.open(tmp_path, format="nemo").ids == ["a"]


def test_no_golden_corpus_is_ambiguous_or_taken_for_a_general_layout(golden):
    general = {"kaldi", "nemo", "lhotse", "wenet", "webdataset", "commonvoice", "table", "audiofolder"}
    folders = [home for kind in ("asr", "mtts", "singing") for home in golden.glob(f"{kind}_*/corpus")]
    assert len(folders) > 15
    assert general.isdisjoint(formats._recognised(folder)[0] for folder in folders)


PLUGIN = """
import melfeed as mf

LOOKS_LIKE = "a .words file"

def recognise(path):
    return path.suffix == ".words"

def read(path, root, problems, *, token=1):
    return mf.from_items({"id": word, "tokens": [token]} for word in path.read_text().split())

def recipe():
    return mf.recipe(fields=["tokens"])
"""


def test_another_package_adds_a_format_and_a_recipe(tmp_path, monkeypatch):
    points = "[melfeed.formats]\nwords = wordy\n[melfeed.recipes]\nwordy = wordy:recipe\nbroken = wordy:absent\n"
    tree(tmp_path, {"wordy.py": PLUGIN, "wordy-1.dist-info/entry_points.txt": points, "x.words": "a b"})
    monkeypatch.syspath_prepend(tree(tmp_path, {"wordy-1.dist-info/METADATA": "Name: wordy\nVersion: 1\n"}))
    assert mf.open(tmp_path / "x.words").ids == ["a", "b"]
    assert mf.open(tmp_path / "x.words", format="words", token=5)["b"]["tokens"] == [5]
    assert mf.recipe("wordy").needs == ("tokens",)
    with pytest.raises(mf.MelfeedError, match=r"broken = wordy:absent .* does not load"):
        mf.recipe("broken")
