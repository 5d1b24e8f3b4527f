import numpy as np
import pytest
from samples import aligned_items, assert_same

import melfeed as mf

ORDER = [5, 0, 9, 2]


def by_hand(items, scale=lambda name, values: values):
    def padded(name):
        arrays = [scale(name, item[name]) for item in items]
        block = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
        for row, array in zip(block, arrays, strict=True):
            row[: len(array)] = array
        return block

    return {
        "text": padded("tokens"),
        "text_lengths": np.array([len(item["tokens"]) for item in items]),
        "durations": padded("durations"),
        "speech": padded("mel"),
        "speech_lengths": np.array([len(item["mel"]) for item in items]),
        "pitch": padded("pitch")[..., None],
        "energy": padded("energy")[..., None],
    }


@pytest.mark.parametrize(
    ("extra", "options", "keys"),
    [
        ({}, {}, {}),
        ({"speaker": lambda k: "only"}, {}, {}),
        ({"speaker": lambda k: "only"}, {"multi_speaker": True}, {"spk_id": np.zeros(4, int)}),
        ({"speaker": lambda k: "cab"[k % 3]}, {}, {"spk_id": np.array([1, 2, 2, 1])}),
        ({"speaker": lambda k: 10 * k}, {}, {"spk_id": np.array([50, 0, 90, 20])}),
        ({"speaker": lambda k: k}, {"multi_speaker": False}, {}),
        (
            {"speaker": lambda k: k, "speaker_embedding": lambda k: [k, 0.5]},
            {},
            {"spk_emb": np.float32([[k, 0.5] for k in ORDER])},
        ),
    ],
)
def test_keys_shapes_and_speakers(extra, options, keys):
    items = list(aligned_items(**extra))
    ids = [items[k]["id"] for k in ORDER]
    batch = mf.collate(mf.from_items(items), mf.recipe("fastspeech2", **options), ids)
    assert_same(batch, by_hand([items[k] for k in ORDER]) | keys | {"ids": ids})


def test_a_prepared_store_is_normalised_unless_told_otherwise(tmp_path):
    items = list(aligned_items())
    store = mf.prepare(mf.from_items(items), tmp_path, quiet=True)

    def standard(name, values):
        everything = np.concatenate([item[name] for item in items])
        return (values - everything.mean(axis=0)) / everything.std(axis=0) if values.dtype.kind == "f" else values

    batch = mf.collate(store, "fastspeech2", store.ids)
    for key, expected in by_hand(items, standard).items():
        np.testing.assert_allclose(batch[key], expected, atol=1e-5, strict=True)
    assert_same(
        mf.collate(store, mf.recipe("fastspeech2", normalize=False), store.ids), by_hand(items) | {"ids": store.ids}
    )


def test_other_types_are_converted():
    items = list(aligned_items())
    types = {"tokens": np.int16, "durations": np.float64, "mel": np.float64, "pitch": np.float64}
    corpus = mf.from_items(item | {name: item[name].astype(kind) for name, kind in types.items()} for item in items)
    assert_same(mf.collate(corpus, "fastspeech2", corpus.ids), by_hand(items) | {"ids": corpus.ids})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda item: {"durations": item["durations"] + 1}, "its durations sum to"),
        (lambda item: {"durations": item["durations"] * 0.0116}, "must hold whole numbers"),
        (lambda item: {"energy": np.append(item["energy"], 1)}, "its energy has length"),
    ],
)
def test_inconsistent_utterances_are_named(change, message):
    items = list(aligned_items())
    items[4] |= change(items[4])
    with pytest.raises(mf.MelfeedError, match=f"utterance u004: .*{message}"):
        mf.collate(mf.from_items(items), "fastspeech2", range(12))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": True}, "no statistics for mel"),
        ({"normalize": "no"}, "normalize='no' must be True or False"),
        ({"normalise": False}, "Did you mean 'normalize'"),
        ({"multi_speaker": True}, "needs speaker"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(mf.MelfeedError, match=message):
        mf.collate(mf.from_items(aligned_items()), mf.recipe("fastspeech2", **options), [0])
