"""Inputs that could pass for a corpus with less in it, or with something else."""

import json

import numpy as np
import pytest
import soundfile

import melfeed as mf
from melfeed.errors import DataError
from melfeed.io.kaldi import read_archive


@pytest.fixture
def home(tmp_path):
    for name in "ab":
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(800), 8000)
    return tmp_path


@pytest.fixture
def kaldi(home):
    (home / "wav.scp").write_text("a a.wav\nb b.wav\n")
    return home


def test_utterances_that_are_their_own_speakers_have_none(kaldi):
    (kaldi / "utt2spk").write_text("b b\na a\n")
    (kaldi / "spk2gender").write_text("a f\nb m\n")
    assert [(item.get("speaker"), item["gender"]) for item in mf.open(kaldi)] == [(None, "f"), (None, "m")]


def test_spk2utt_gives_the_speakers_where_there_is_no_utt2spk(kaldi):
    (kaldi / "spk2utt").write_text("ann b\nnobody\nbo  a\n")
    assert [item["speaker"] for item in mf.open(kaldi)] == ["bo", "ann"]
    for text, message in [("ann a\n", "b: it is not in spk2utt"), ("ann a b\nbo b", "line 2: b: .*also on line 1")]:
        (kaldi / "spk2utt").write_text(text)
        with pytest.raises(DataError, match=message):
            mf.open(kaldi)


@pytest.mark.parametrize(
    "text",
    [
        'audio,text\na.wav,"Stop\nb.wav,he said"\n',
        'text;audio\n"Stop;a.wav\nhe said";b.wav\n',
        'id,text,speaker\nu1,"Stop, now,ann\nu2,he said",bo\n',
    ],
)
def test_two_stray_quotes_do_not_merge_rows(home, text):
    (home / "list.csv").write_text(text)
    with pytest.raises(DataError, match="line 2: a quote opens here and closes on line 3"):
        mf.open(home / "list.csv")


@pytest.mark.parametrize("text", ["Stop, now\nWell, he said", "In\n1984, we met", "[1, 2,\n 3, 4]"])
def test_a_quoted_text_may_have_several_lines(home, text):
    (home / "list.csv").write_text(f'audio,text\na.wav,"{text}"\n')
    assert mf.open(home / "list.csv")[0]["text"] == text


def test_numbers_as_pandas_and_r_write_them(home):
    (home / "list.csv").write_text("audio,speaker,snr,language\na.wav,7.0,NA,nan\nb.wav,3.0,1.5,nan\n")
    corpus = mf.open(home / "list.csv")
    assert [(item["speaker"], item["language"]) for item in corpus] == [(7, "nan"), (3, "nan")]
    np.testing.assert_array_equal([item["snr"] for item in corpus], [np.nan, 1.5])


@pytest.mark.parametrize("name", ["text", "utt2spk", "segments"])
def test_a_kaldi_table_that_is_empty_or_a_dead_link_is_named(kaldi, name):
    (kaldi / name).touch()
    with pytest.raises(DataError, match=f"{name} lists no utterances"):
        mf.open(kaldi)
    (kaldi / name).unlink()
    (kaldi / name).symlink_to("gone")
    with pytest.raises(DataError, match=f"/{name}: "):
        mf.open(kaldi)


def test_an_archive_of_some_utterances_is_named_and_opens_alone(kaldi):
    (kaldi / "xvector.ark").write_text("a [ 1 2 ]\n")
    (kaldi / "xvector.scp").write_text("a xvector.ark:2\n")
    with pytest.warns(mf.MelfeedWarning, match="no speaker_embedding"):
        assert list(mf.open(kaldi).fields) == ["audio", "rate"]
    assert mf.open(kaldi / "xvector.scp")["a"]["mel"].tolist() == [1, 2]


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_a_text_archive_with_other_line_ends(tmp_path, end):
    (tmp_path / "a.ark").write_text("m [\n 1 2\n 3 4 ]\ni 5 6\ne\nv [ 7 ]\n", newline=end)
    found = {key: value.tolist() for key, value in read_archive(tmp_path / "a.ark").items()}
    assert found == {"m": [[1, 2], [3, 4]], "i": [5, 6], "e": [], "v": [7]}


@pytest.mark.parametrize("first", ["a\x01", "[a]"])
def test_an_odd_first_id_is_still_ljspeech(home, first):
    (home / "metadata.csv").write_text(f"{first}|One.\nb|Two.\n")
    assert mf.open(home).ids == [first, "b"]


@pytest.mark.parametrize("name", ["manifest.json", "cuts.jsonl.gz", "data.list", "metadata.jsonl"])
@pytest.mark.parametrize("text", ["", "oops\n"])
def test_a_malformed_manifest_is_not_passed_over(home, name, text):
    (home / name).write_text(text)
    with pytest.raises(DataError, match=f"{name} fits no layout"):
        mf.open(home)
    with pytest.warns(mf.MelfeedWarning, match=name):
        assert mf.open(home, format="audiofolder").ids == ["a", "b"]


def test_a_list_beside_bare_recordings_is_named_and_an_archive_is_no_transcript(home):
    (home / "a.txt").write_text("a  [\n 15.0 -2.1e-3 4\n 1 2 3 ]\n")
    (home / "README.txt").write_text("Clips.")
    (home / "list.txt").write_text("a|One.\n")
    with pytest.warns(mf.MelfeedWarning, match=r"instead: list\.txt\.$"):
        assert "text" not in mf.open(home).fields


@pytest.mark.parametrize(
    "shape",
    ['{"utt": "a", "feat": "a.wav", "x": @}', '{"utts": {"a": {"x": @}}}', '{"utt_id": "a", "text": [1], "x": @}'],
)
def test_recognition_and_synthesis_manifests_keep_the_limit_on_nesting(tmp_path, shape):
    (tmp_path / "m.json").write_text(shape.replace("@", "[" * 33 + "]" * 33))
    with pytest.raises(DataError, match="nested more than 32"):
        mf.open(tmp_path / "m.json")


def test_custom_arrays_that_cannot_be_read_are_named(home):
    stored = {"storage_type": "numpy_files", "storage_path": ".", "storage_key": "x.npy", "shape": [2]}
    np.save(home / "x.npy", [1.0, 2.0])
    recording = {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
    cut = {"id": "a", "start": 0, "duration": 0.1, "channel": 0, "supervisions": [], "recording": recording}
    custom = {"plain": stored, "timed": {"array": stored, "frame_shift": 0.05}}
    (home / "cuts.jsonl").write_text(json.dumps(cut | {"custom": custom, "type": "MonoCut"}))
    with pytest.warns(mf.MelfeedWarning, match="timed is left out"):
        corpus = mf.open(home)
    assert (set(corpus.fields), corpus["a"]["plain"].tolist()) == ({"audio", "rate", "plain"}, [1, 2])


def test_a_manifest_of_any_name_is_not_passed_over(home):
    (home / "a.json").write_text('["from a.mp3"]')
    with pytest.warns(mf.MelfeedWarning, match="bare recordings"):
        mf.open(home)
    (home / "a.json").rename(home / "all.transcription")
    with pytest.warns(mf.MelfeedWarning, match=r"No layout reads all\.transcription"):
        mf.open(home)
    (home / "train.json").write_text('oops\n{"audio_filepath": "a.wav"}\n')
    with pytest.raises(DataError, match=r"train\.json fits no layout: it starts 'oops'"):
        mf.open(home)


@pytest.mark.parametrize(
    ("name", "text"), [("wav.scp", "u /old/s1/a.wav\nv /old/s2/a.wav"), ("t.csv", "path\n/old/s1/a.wav\n/old/s2/a.wav")]
)
def test_moved_paths_that_meet_in_one_file_are_refused(home, name, text):
    (home / name).write_text(text)
    with pytest.raises(DataError, match="lead to the same file"):
        mf.open(home)
    for folder, file in (("s1", "a.wav"), ("s2", "b.wav")):
        (home / folder).mkdir()
        (home / file).rename(home / folder / "a.wav")
    assert len(mf.open(home)) == 2


def test_timits_sample_numbers_are_not_text(home):
    (home / "a.TXT").write_text("0 800 She had.\n")
    (home / "a.PHN").write_text("0 800 h#\n")
    (home / "b.txt").write_text("0 800 numbers are free.\n")
    assert [item["text"] for item in mf.open(home)] == ["She had.", "0 800 numbers are free."]
