"""Recipes of the user's own, and the options of vits, mtts and fastspeech2."""

import json

import numpy as np
import pytest

import melfeed as mf
from melfeed.corpus.statistics import Statistics


def items(count=12):
    random = np.random.default_rng(0)
    return [
        {
            "id": f"u{k}",
            "tokens": random.integers(1, 50, 2 + k % 5),
            "codes": random.integers(0, 1024, (10 + 3 * k, 8)).astype(np.uint16),
            "speaker": "ba"[k % 2],
            "text": f"line {k}",
            "age": 20.5 + k,
        }
        for k in range(count)
    ]


def padded(arrays, value=0):
    longest = max(map(len, arrays))
    return np.stack(
        [np.pad(a, [(0, longest - len(a))] + [(0, 0)] * (a.ndim - 1), constant_values=value) for a in arrays]
    )


def test_each_kind_of_field_comes_in_order():
    rows = items(3)
    recipe = mf.recipe(fields=["codes", "speaker", "text", "age", "tokens"])
    batch = mf.collate(mf.from_items(rows), recipe, [0, 1, 2])
    assert list(batch) == ["codes", "codes_lengths", "speaker", "text", "age", "tokens", "tokens_lengths", "ids"]
    np.testing.assert_array_equal(batch["codes"], padded([row["codes"] for row in rows]), strict=True)
    assert batch["codes_lengths"].tolist() == [10, 13, 16]
    assert batch["speaker"].tolist() == [1, 0, 1]
    assert batch["text"] == ["line 0", "line 1", "line 2"]
    assert batch["age"].tolist() == [20.5, 21.5, 22.5]


@pytest.mark.parametrize(("value", "dtype"), [(1024, np.uint16), (-1, np.int64)])
def test_a_field_keeps_its_pad_value_and_a_dtype_that_holds_it(value, dtype):
    rows = items(2)
    corpus = mf.from_items(rows).with_field("more", lambda item: item["codes"], version="1", pad=value)
    batch = mf.collate(corpus, mf.recipe(fields=["more"]), [0, 1])
    np.testing.assert_array_equal(batch["more"], padded([r["codes"].astype(dtype) for r in rows], value), strict=True)


@pytest.mark.parametrize(
    ("options", "budget", "key"),
    [
        ({}, "max_frames", "codes"),
        ({}, "max_tokens", "tokens"),
        ({"frames": "tokens"}, "max_frames", "tokens"),
        ({"tokens": "codes"}, "max_tokens", "codes"),
    ],
)
def test_budgets_count_the_chosen_fields(options, budget, key):
    limit = 100 if key == "codes" else 14
    loader = mf.Loader(mf.from_items(items()), mf.recipe(fields=["tokens", "codes"], **options), **{budget: limit})
    sizes = [batch[key].shape[0] * batch[key].shape[1] for batch in loader]
    assert limit / 2 < max(sizes) <= limit


def test_finish_reshapes_and_ids_stay():
    def reversed_rows(batch):
        return {"ids": batch["ids"][::-1], "x": batch["tokens"][::-1]}

    corpus = mf.from_items(items())
    batch = mf.collate(corpus, mf.recipe(fields=["tokens"], finish=lambda b: {"n": b["tokens_lengths"].sum()}), [0, 1])
    assert batch == {"n": 5, "ids": ["u0", "u1"]}
    batch = mf.collate(corpus, mf.recipe(fields=["tokens"], finish=reversed_rows), [0, 1])
    assert (list(batch), batch["ids"]) == (["x", "ids"], ["u1", "u0"])


@pytest.mark.parametrize(
    ("finish", "error"),
    [(lambda b: b["missing"], KeyError), (lambda b: None, mf.MelfeedError), (lambda b: {"ids": 3}, mf.MelfeedError)],
)
def test_errors_of_finish_name_the_utterances(finish, error):
    loader = mf.Loader(mf.from_items(items(1)), mf.recipe(fields=["tokens"], finish=finish), batch_size=1, threads=2)
    with pytest.raises(error, match="u0"):
        list(loader)


def test_a_state_resumes_with_a_new_function_on_other_ranks():
    def loader(fields=("tokens", "codes"), **ranks):
        recipe = mf.recipe(fields=fields, finish=lambda batch: batch)
        return mf.Loader(mf.from_items(items(40)), recipe, max_frames=400, **ranks)

    first = loader()
    seen = next(iter(first))["ids"]
    state = json.loads(json.dumps(first.state_dict()))
    for rank in range(2):
        (resumed := loader(rank=rank, world_size=2)).load_state_dict(state)
        seen += [name for batch in resumed for name in batch["ids"]]
    assert sorted(seen) == sorted(f"u{k}" for k in range(40))
    with pytest.raises(mf.MelfeedError, match="codes"):
        loader(["codes"]).load_state_dict(state)


def test_normalize_is_off_until_asked_for():
    frontend = mf.Frontend(statistics={"mel": Statistics([1], [2])})
    corpus = mf.from_items([{"id": "a", "tokens": [3], "mel": [[5.0]]}], frontend=frontend)
    assert mf.collate(corpus, mf.recipe(fields=["tokens", "mel"]), [0])["mel"] == 5
    assert mf.collate(corpus, mf.recipe(fields=["tokens", "mel"], normalize=True), [0])["mel"] == 2
    with pytest.raises(mf.MelfeedError, match="no statistics"):
        mf.collate(corpus, mf.recipe(fields=["tokens"], normalize=True), [0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"name": "vits", "fields": ["mel"]}, "either"),
        ({"fields": "mel"}, "list of field names"),
        ({"fields": ["mel", "mel"]}, "twice"),
        ({"fields": ["mel"], "frames": "codes"}, "frames='codes'"),
        ({"fields": ["mel"], "finish": 3}, "finish=3"),
        ({"fields": ["mel"], "normalise": True}, "normalize"),
        ({"name": "mtts", "streams": "tones"}, "list of field names"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(mf.MelfeedError, match=message):
        mf.recipe(**options)


@pytest.mark.parametrize(("option", "setting"), [(True, False), (None, True)])
def test_vits_blanks_are_delivered_and_counted(option, setting):
    rows = [{"id": str(n), "tokens": [7] * n, "linear": [[1.0]], "audio": [0.0]} for n in (1, 2)]
    corpus = mf.from_items(rows, frontend=mf.Frontend(settings={"tokens": {"add_blank": setting}}))
    recipe = mf.recipe("vits", add_blank=option)
    batch = mf.collate(corpus, recipe, [0, 1])
    assert batch["text"].tolist() == [[0, 7, 0, 0, 0], [0, 7, 0, 7, 0]]
    assert batch["text_lengths"].tolist() == [3, 5]
    assert [len(mf.Loader(corpus, recipe, max_tokens=limit)) for limit in (9, 10)] == [2, 1]
    assert mf.collate(corpus, mf.recipe("vits", add_blank=False), [1])["text"].tolist() == [[7, 7]]


def test_mtts_streams_come_as_listed():
    rows = [
        {"id": s, "tokens": [7] * n, "tones": [3] * n, "durations": [1] * n, "mel": [[0.0]] * n, "speaker": s}
        for s, n in (("a", 2), ("b", 1))
    ]
    recipe = mf.recipe("mtts", streams=["tones", "tokens", "speaker"])
    assert "tones" in recipe.needs
    batch = mf.collate(mf.from_items(rows), recipe, [0, 1])
    assert batch["tokens"].tolist() == [[[3, 3], [3, 0]], [[7, 7], [7, 0]], [[0, 0], [1, 0]]]


def test_fastspeech2_takes_a_track_by_frame_only_where_the_frontend_says_so():
    row = {"id": "a", "tokens": [1, 2], "durations": [2, 1], "mel": np.zeros((3, 4)), "pitch": [1.0, 2, 3]}
    rows = [row | {"energy": [4.0, 5]}]
    frontend = mf.Frontend(settings={"pitch": {"level": "frame"}})
    batch = mf.collate(mf.from_items(rows, frontend=frontend), "fastspeech2", [0])
    assert (batch["pitch"].tolist(), batch["energy"].tolist()) == ([[[1], [2], [3]]], [[[4], [5]]])
    with pytest.raises(mf.MelfeedError, match="pitch has length 3, but its tokens has 2"):
        mf.collate(mf.from_items(rows), "fastspeech2", [0])
