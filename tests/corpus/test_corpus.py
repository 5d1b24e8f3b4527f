import copy
import gc
import pickle
from unittest import mock

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from samples import aligned_items, assert_same

import melfeed as mf


@pytest.fixture
def corpus():
    return mf.from_items(aligned_items(6, split=lambda k: "val" if k % 3 == 0 else "train"))


def test_items_come_back_by_position_and_by_id(corpus):
    items = list(aligned_items(6, split=lambda k: "val" if k % 3 == 0 else "train"))
    assert corpus.ids == [item["id"] for item in items]
    assert list(corpus.fields) == list(items[0])[1:]
    for found, item in zip(corpus, items, strict=True):
        assert_same(found, item)
    assert_same(corpus["u004"], items[4])
    assert_same(corpus[-1], items[5])
    assert corpus.lengths("mel").tolist() == [len(item["mel"]) for item in items]
    assert "u004" in corpus
    assert "nobody" not in corpus


@pytest.mark.parametrize("most_in_dict", [0, 1000])
@given(st.lists(st.text("ab0é語", min_size=1, max_size=4), min_size=2, max_size=150, unique=True))
def test_a_view_finds_its_own_ids_and_no_others(most_in_dict, names):
    view = mf.from_items({"id": name, "k": k} for k, name in enumerate(names)).select(range(0, len(names), 2))
    with mock.patch("melfeed.corpus.lookup._MOST_IN_DICT", most_in_dict):
        assert [name in view for name in [*names, "", "\ud800", 0]] == [k % 2 == 0 for k in range(len(names))] + [
            False
        ] * 3
    assert [item["k"] for item in view.select(names[::2][::-1])] == list(range(0, len(names), 2))[::-1]
    with pytest.raises(mf.MelfeedError, match=f"no utterance '{names[1]}'"):
        view.select(names)


def test_fields_declare_their_axes(corpus):
    axes = {name: field.axis for name, field in corpus.fields.items()}
    assert axes == {
        **dict.fromkeys(["tokens", "durations", "pitch", "energy"], "token"),
        **{"mel": "frame", "split": "utterance"},
    }
    by_frame = mf.from_items([{"id": "a", "tokens": [1], "mel": np.zeros((3, 2)), "pitch": [0.0, 1, 2]}])
    assert by_frame.fields["pitch"].axis == "frame"


def test_views(corpus):
    assert corpus.select(["u005", "u001"]).ids == ["u005", "u001"]
    assert corpus.select(np.arange(6) > 3).ids == ["u004", "u005"]
    assert corpus.select([5, 0, 3]).split("val").select([1]).ids == ["u003"]
    assert corpus.splits == {"train": 4, "val": 2}
    assert len(corpus.select([])) == 0
    with pytest.raises(KeyError, match="no utterance 'u001'"):
        corpus.split("val")["u001"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.select("u001"), "Put it in a list"),
        (lambda c: c.select([True, False]), "does not fit a corpus of 6"),
        (lambda c: c.select([1, 1]), "'u001' twice"),
        (lambda c: c.select([0.5]), "not ids, positions or a mask"),
        (lambda c: c.split("dev"), "train, val"),
        (lambda c: c.lengths("linear"), "no field 'linear'"),
        (lambda c: c.lengths("split"), "one value for each utterance"),
        (lambda c: c[1:3], "use `select`"),
    ],
)
def test_bad_requests_are_named(corpus, call, message):
    with pytest.raises(mf.MelfeedError, match=message):
        call(corpus)


def test_a_corpus_never_changes():
    buffer = np.zeros(3, np.int64)

    def items():
        for number in range(2):
            buffer[:] = number
            yield {"id": str(number), "tokens": buffer}

    corpus = mf.from_items(items())
    corpus[0]["tokens"][:] = 9
    assert [item["tokens"].tolist() for item in corpus] == [[0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda corpus: pickle.loads(pickle.dumps(corpus))])
@pytest.mark.parametrize("saved", [False, True])
def test_a_copy_outlives_its_original(tmp_path, clone, saved):
    corpus = mf.from_items(aligned_items(bins=5000))
    corpus = corpus.save(tmp_path / "store") if saved else corpus
    expected, twin = mf.collate(corpus, "fastspeech2", [3, 1]), clone(corpus)
    del corpus
    gc.collect()
    assert_same(mf.collate(twin, "fastspeech2", [3, 1]), expected)


def test_symbols_and_speakers_get_sorted_ids():
    items = [{"id": "a", "tokens": ["ʃ", "a"], "speaker": "zoe"}, {"id": "b", "tokens": [], "speaker": "al"}]
    corpus = mf.from_items(items)
    assert corpus["a"]["tokens"].tolist() == [2, 1]
    assert corpus["a"]["speaker"] == "zoe"
    assert dict(corpus.frontend.vocabularies["speaker"]) == {"al": 0, "zoe": 1}
    with pytest.raises(mf.MelfeedError, match=r"utterance c: the symbol 'x'"):
        mf.from_items([{"id": "c", "tokens": ["x"]}], frontend=corpus.frontend)


def test_audio_is_mono_float_from_arrays_and_files(tmp_path):
    stereo = np.array([[16384, 0], [-32768, -32768]], np.int16)
    soundfile.write(tmp_path / "a.wav", stereo, 8000)
    for item in ({"audio": stereo, "sample_rate": 8000}, {"audio": tmp_path / "a.wav"}):
        found = mf.from_items([{"id": "a", **item}])[0]
        assert_same(found, {"id": "a", "audio": np.array([0.25, -1], np.float32), "rate": 8000})


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([{"text": "x"}], "item 0 has id=None"),
        ([{"id": "a"}, {"id": "a"}], "items 0 and 1 share this id"),
        ([{"id": "a", "x": 1}, {"id": "b"}], "utterance b: it differs from other items in 'x'"),
        ([{"id": "a", "x": None}], "its x is None"),
        ([{"id": "a", "x": [[1], [1, 2]]}], "an array of one shape"),
        ([{"id": "a", "x": 1}, {"id": "b", "x": "one"}], "utterance b: its x is 'one'"),
        ([{"id": "a", "mel": np.zeros((9, 80))}, {"id": "b", "mel": np.zeros((8, 7))}], r"utterance b.*\(8, 7\)"),
        ([{"id": "a", "audio": np.zeros((2, 900))}], r"\(samples, channels\)"),
        ([{"id": "a", "audio": np.zeros(9, np.int32)}], "its audio is int32"),
        ([{"id": "a", "speaker": -1}], "a speaker is -1"),
    ],
)
def test_bad_items_are_named(items, message):
    with pytest.raises(mf.MelfeedError, match=message):
        mf.from_items(items)


def test_a_field_of_ones_own_is_made_from_each_item(corpus):
    view = corpus.split("val").with_field("weight", lambda item: len(item["tokens"]) / 2, version="1")
    assert [item["weight"].tolist() for item in view] == [[n / 2] for n in view.lengths("tokens")]
    assert "weight" not in corpus.fields
    with pytest.raises(mf.MelfeedError, match="utterance u000: its x came out as"):
        corpus.with_field("x", lambda item: None, version="1")[0]
