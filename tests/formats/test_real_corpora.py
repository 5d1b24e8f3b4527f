"""Public corpora, against Lhotse, kaldi_native_io, soundfile and plain Python."""

import json

import numpy as np
import pytest
import soundfile

import melfeed as mf


def same_audio(item, path):
    samples, rate = soundfile.read(path, dtype="float32")
    assert item["rate"] == rate
    np.testing.assert_array_equal(item["audio"], samples)


def pairs(path):
    return dict(line.split(None, 1) for line in path.read_text().splitlines())


@pytest.mark.filterwarnings("ignore::melfeed.MelfeedWarning")
@pytest.mark.parametrize("name", ["fsdd", "mini_an4", "hts_labels", "singing_nitech", "ptdb_tug", "vocadito"])
def test_bare_recordings(data, name):
    corpus = mf.open(data / name)
    files = {file.stem: file for file in (data / name).rglob("*") if file.suffix in (".wav", ".sph")}
    assert sorted(corpus.ids) == sorted(files)
    assert "text" not in corpus.fields
    for item in corpus:
        same_audio(item, files[item["id"]])


def test_transcripts_in_a_folder_of_their_own(data):
    with pytest.warns(mf.MelfeedWarning, match="cold_corpus_24bit"):
        corpus = mf.open(data / "audio_formats/mfa")
    expected = {file.stem: file.read_text().split() for file in (data / "audio_formats/mfa/lab").iterdir()}
    assert {item["id"]: item["text"].split() for item in corpus} == expected


def test_librispeech(data):
    corpus, chapter = mf.open(data / "librispeech"), data / "librispeech/LibriSpeech/test-clean/237/134500"
    assert {item["id"]: item["text"] for item in corpus} == pairs(chapter / "237-134500.trans.txt")
    assert (len(corpus), corpus[0]["speaker"], corpus[0]["subset"]) == (43, "237", "test-clean")
    for item in corpus:
        same_audio(item, chapter / f"{item['id']}.flac")


def test_vctk(data):
    corpus, top = mf.open(data / "vctk"), data / "vctk/VCTK-Corpus"
    assert len(corpus) == 3
    for item in corpus:
        assert item["text"] == (top / "txt" / item["speaker"] / f"{item['id']}.txt").read_text().strip()
        same_audio(item, top / "wav48" / item["speaker"] / f"{item['id']}.wav")


def test_nemo(data):
    folder = data / "nemo_an4/data/an4"
    assert len(mf.open(folder / "train_manifest.json")) == 948
    present = folder / "train_manifest_present.json"
    for item, row in zip(mf.open(present), map(json.loads, present.read_text().splitlines()), strict=True):
        assert item["text"] == row["text"]
        same_audio(item, data / "nemo_an4" / row["audio_filepath"])
    with pytest.warns(mf.MelfeedWarning, match="open it instead: data/an4/train_manifest.json"):
        mf.open(data / "nemo_an4")


@pytest.mark.parametrize("name", ["", "data.list", "data.shards.list", "shards", "shards/shards_000000000.tar"])
def test_wenet(data, name):
    folder = data / "wenet/test/resources/dataset"
    corpus = mf.open(folder / name)
    assert {item["id"]: item["text"] for item in corpus} == pairs(folder / "text")
    for item in corpus:
        same_audio(item, data / "wenet" / f"{item['id']}.wav")


@pytest.mark.parametrize("name", ["libri/cuts", "libri/cuts_no_feats", "libri/cuts_no_recording", "ljspeech/cuts"])
def test_lhotse(data, need, monkeypatch, name):
    corpus = mf.open(path := data / f"lhotse/test/fixtures/{name}.json")
    items = list(corpus)
    monkeypatch.chdir(data / "lhotse")
    for item, cut in zip(items, need("lhotse").load_manifest(path), strict=True):
        assert (item["id"], item.get("text")) == (cut.id, next((s.text for s in cut.supervisions), None))
        np.testing.assert_array_equal(item.get("mel"), cut.load_features())
        np.testing.assert_array_equal(item.get("audio"), cut.load_audio()[0] if cut.has_recording else None)


def test_kaldi_features_open_without_running_commands(data, need, monkeypatch):
    folder = data / "lhotse/test/fixtures/mini_librispeech2"
    with pytest.warns(mf.MelfeedWarning, match="allow_commands"):
        items = list(mf.open(folder))
    assert {item["id"]: item["text"] for item in items} == pairs(folder / "text")
    monkeypatch.chdir(folder)
    with need("kaldi_native_io").RandomAccessFloatMatrixReader("scp:feats.scp") as reader:
        for item in items:
            np.testing.assert_allclose(item["mel"], reader[item["id"]], atol=1e-4)
    assert len(mf.open(folder.with_name("mini_librispeech"), allow_commands=True)) == 38


def test_kaldi_directories(data):
    corpus = mf.open(data / "kaldi_datadir")
    assert [corpus["utt-5"][name] for name in ("text", "speaker", "gender")] == ["who is she", "speaker-3", "f"]
    same_audio(corpus["utt-5"], data / "kaldi_datadir/files/wav_4.wav")
    same_audio(mf.open(data / "kaldi_cmvn/tests/data/kaldi")[0], data / "kaldi_cmvn/tests/data/wav/acoustic_corpus.wav")


def test_tables_of_lengths(data):
    assert len(mf.open(data / "librispeech_lengths/dev-clean.csv")) == 2703
    assert mf.open(data / "ljspeech_full/lengths.tsv")["LJ001-0001"]["samples"] == 212893


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kaldi_datadir", "utt-3: .* does not hold a part from 0 s to 15 s"),
        ("lhotse/test/fixtures/mini_librispeech", "shell command"),
        ("lhotse/test/fixtures/libri/cuts_multi.json", "8ch.wav: no such file"),
        ("nemo_an4/data/an4/train_manifest.json", "no such file"),
        ("lhotse/test/fixtures/libri/audio.json", "not cuts"),
        ("lhotse/test/fixtures/mini_librispeech/lhotse/supervisions.jsonl.gz", "not cuts"),
        ("librispeech_lengths", "several manifests"),
        *[(name, "no layout") for name in ("ctm", "kaldi_io", "ljspeech_mfa", "pjs_labels")],
    ],
)
def test_quirks_are_named(data, name, message):
    with pytest.raises(mf.MelfeedError, match=message):
        list(mf.open(data / name))
