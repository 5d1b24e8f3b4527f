"""Weights, mixes and balancing."""

from collections import Counter

import numpy as np
import pytest
from training.toys import flat, ids_of, items, loader_of, run_ranks, toy

import melfeed as mf
from melfeed.errors import DataError, OptionError


def counts(loader, epochs=1):
    return Counter(flat(flat(ids_of(loader)) for _ in range(epochs)))


def test_utterances_come_as_often_as_their_weights_say():
    weights = [0, 0.5, 1, 2.5, 4]
    found = counts(loader_of(toy(5, weight=weights.__getitem__), max_frames=150), 300)
    assert found.total() == 8 * 300
    for number, weight in enumerate(weights):
        assert abs(found[f"u{number}"] - 300 * weight) <= 3.5 * (300 * weight) ** 0.5


def test_a_mix_gives_each_corpus_its_share_spread_evenly():
    loader = loader_of(mf.mix([toy(90, "a"), toy(10, "b", 1)], weights=[0.7, 0.3]))
    epochs = [counts(loader) for _ in range(12)]
    for found in epochs:
        assert Counter(name[0] for name in found.elements()) == {"a": 70, "b": 30}
        assert {(name[0], count) for name, count in found.items()} == {("a", 1), ("b", 3)}
    assert len(set().union(*epochs)) == 100


def test_a_mix_without_weights_delivers_each_utterance_once_with_its_own_data(tmp_path):
    a, b = toy(20, "a").select(range(5, 20)), toy(10, "b", 1).save(tmp_path / "b")
    runs, _ = run_ranks(mf.mix([a, mf.from_items([]), b]), 3)
    assert sorted(flat(ids_of(flat(runs)))) == sorted(a.ids + b.ids)
    for batch in flat(runs):
        for name, speech, length in zip(batch["ids"], batch["speech"], batch["speech_lengths"], strict=True):
            np.testing.assert_array_equal(speech[:length], (a if name in a else b)[name]["mel"])


@pytest.mark.parametrize(("strength", "rare"), [(1, 50), (0.5, 25), (0, 10)])
def test_balancing_moves_shares_towards_equal(strength, rare):
    corpus = toy(100, language=lambda k: "en" if k < 90 else "cy")
    found = counts(loader_of(corpus, balance="language", balance_strength=strength))
    assert Counter(corpus[name]["language"] for name in found.elements()) == {"cy": rare, "en": 100 - rare}


def test_balancing_acts_within_each_corpus_of_a_weighted_mix():
    a, b = toy(60, "a", language=lambda k: "en" if k < 50 else "cy"), toy(20, "b", language=lambda k: "en")
    found = counts(loader_of(mf.mix([a, b], [1, 1]), balance="language"))
    groups = Counter((name[0], (a if name in a else b)[name]["language"]) for name in found.elements())
    assert groups == {("a", "en"): 20, ("a", "cy"): 20, ("b", "en"): 40}


def test_each_draw_of_an_utterance_is_augmented_afresh():
    loader = loader_of(toy(1, weight=lambda _: 6), batch_size=6, transforms=[{"type": "time_mask", "T": 15}])
    (batch,) = loader
    assert len({row.tobytes() for row in batch["speech"]}) == 6


def test_evaluation_ignores_weights():
    corpus = toy(9, weight=lambda k: k % 3)
    assert counts(loader_of(corpus, train=False)) == Counter(corpus.ids)


def test_categories_never_share_a_batch():
    corpus = toy(40, category=lambda k: "xyz"[k % 3])
    assert all(len({corpus[name]["category"] for name in ids}) == 1 for ids in ids_of(loader_of(corpus)))


def test_frontends_must_agree():
    a, b = (mf.from_items({**item, "tokens": [symbol]} for item in items(3)) for symbol in "xy")
    with pytest.raises(OptionError, match="frontends of corpora 0 and 1 differ in the vocabulary of tokens"):
        mf.mix([a, b])


def test_speakers_must_agree_only_for_a_recipe_that_reads_them():
    al, bo = toy(6, "a", speaker=lambda _: "al"), toy(2, "b", speaker=lambda _: "bo")
    with pytest.raises(OptionError, match="clashing ids to the speakers bo"):
        loader_of(mf.mix([al, bo]))
    with pytest.raises(OptionError, match="'speaker': corpus 1 lacks it"):
        loader_of(mf.mix([al, toy(2)]))
    for recipe in ("asr", mf.recipe("tacotron2", multi_speaker=False)):
        assert counts(mf.Loader(mf.mix([al, toy(2)]), recipe, batch_size=3)) == Counter([*al.ids, "u0", "u1"])
        balanced = counts(mf.Loader(mf.mix([al, bo]), recipe, batch_size=3, balance="speaker"))
        assert Counter(name[0] for name in balanced.elements()) == {"a": 4, "b": 4}


def test_corpora_of_one_speaker_each_give_their_embeddings():
    a, b = (toy(1, f"s{k}", speaker=lambda _, k=k: k, speaker_embedding=lambda _, k=k: [k, 0.5]) for k in range(2))
    (batch,) = loader_of(mf.mix([a, b]), batch_size=2, order="sequential")
    assert batch["spk_emb"].tolist() == [[0, 0.5], [1, 0.5]]


def test_fields_that_nothing_reads_may_differ():
    mixed = mf.mix([toy(2, "a", year=str), toy(2, "b", year=int)])
    assert counts(loader_of(mixed)) == Counter(["a0", "a1", "b0", "b1"])


@pytest.mark.parametrize(
    ("recipe", "name", "value"),
    [("ernie-sat", "span_bdy", [0, 1]), ("mtts", "tokens2", [5, 6]), ("asr", "target2", [5])],
)
def test_a_field_that_one_corpus_would_feed_is_not_dropped(recipe, name, value):
    item = {"id": "u", "tokens": [1, 2], "target1": [1], "durations": [1, 1], "mel": [[0.0], [1.0]]}
    mixed = mf.mix([mf.from_items([item]), mf.from_items([{**item, name: value}])])
    with pytest.raises(OptionError, match=f"'{name}': corpus 0 lacks it"):
        mf.Loader(mixed, recipe, batch_size=2)


def test_samples_never_stand_in_for_a_mel_that_one_corpus_lacks():
    item = {"id": "u", "tokens": [1], "audio": np.zeros(800, np.float32), "rate": 16000}
    mixed = mf.mix([mf.from_items([{**item, "mel": [[0.0]]}]), mf.from_items([item])])
    with pytest.raises(OptionError, match="'mel': corpus 1 lacks it"):
        mf.Loader(mixed, "asr", batch_size=2)
    (batch,) = mf.Loader(mixed, "asr", batch_size=2, features="kaldi")
    assert batch["input1"].shape == (2, 3, 80)


def test_recordings_at_two_rates_are_resampled_for_features_and_otherwise_reported():
    a, b = (
        mf.from_items([{"id": str(rate), "tokens": [1], "audio": np.zeros(rate, np.float32), "rate": rate}])
        for rate in (8000, 16000)
    )
    with pytest.warns(mf.MelfeedWarning, match="mix audio at 8000, 16000 Hz"):
        mf.Loader(mf.mix([a, b]), "asr", batch_size=2)
    (batch,) = mf.Loader(mf.mix([a, b]), "asr", batch_size=2, features="kaldi")
    assert batch["input1_lengths"].tolist() == [98, 98]


def test_weights_and_groups_may_come_from_with_field():
    corpus = toy(8)
    weighted = corpus.with_field("weight", lambda item: [3 * (item["id"] == "u2")], version="1")
    assert counts(loader_of(weighted)) == {"u2": 3}
    grouped = corpus.with_field("rare", lambda item: [item["id"] == "u2"], version="1")
    assert counts(loader_of(grouped, balance="rare"))["u2"] == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mf.mix(toy(3)), "must be a list of corpora"),
        (lambda: mf.mix([toy(3)] * 2, [1]), "one number for each of the 2"),
        (lambda: mf.mix([toy(3)] * 2, 0.5), "one number for each of the 2"),
        (lambda: mf.mix([toy(3)] * 2, [0, 0]), "not all 0"),
        (lambda: mf.mix([toy(3)] * 2, [1, -1]), "weights=-1"),
        (lambda: loader_of(mf.mix([toy(3), toy(3).select([])], [1, 1])), "corpus 1 of the mix has a share"),
        (lambda: loader_of(mf.mix([toy(3), toy(3, category=str)])), "only some of the corpora have the field"),
        (lambda: loader_of(toy(3), balance="accent"), "no field 'accent'"),
        (lambda: loader_of(toy(3), balance="mel"), "holds arrays"),
    ],
)
def test_bad_mixes_are_named(make, message):
    with pytest.raises(mf.MelfeedError, match=message):
        make()


def test_a_bad_weight_names_its_utterance():
    with pytest.raises(DataError, match="utterance u1: its weight is nan"):
        loader_of(toy(3, weight=[1, float("nan"), 1].__getitem__))
