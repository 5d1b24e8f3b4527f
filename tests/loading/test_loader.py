import threading
import time

import numpy as np
import pytest
from samples import aligned_items, assert_same

import melfeed as mf
from melfeed.threads import ordered_map


@pytest.fixture(scope="module")
def corpus():
    """Its batches are large enough for their memory to be used again."""
    return mf.from_items(aligned_items(60, bins=4000))


@pytest.mark.parametrize("threads", [0, 1, 2, 5])
def test_held_batches_are_what_collate_gives(corpus, threads):
    loader = mf.Loader(corpus, "fastspeech2", max_frames=90, max_tokens=30, threads=threads)
    batches = list(loader)
    for _ in loader:
        pass
    assert len(batches) == len(loader)
    assert sorted(name for batch in batches for name in batch["ids"]) == corpus.ids
    for batch in batches:
        assert_same(batch, mf.collate(corpus, "fastspeech2", batch["ids"]))
        assert batch["speech"][..., 0].size <= 90
        assert batch["text"].size <= 30


def test_memory_is_used_again_and_comes_back_clean(corpus):
    addresses = []
    for batch in mf.Loader(corpus, "fastspeech2", batch_size=5, threads=0):
        assert_same(batch, mf.collate(corpus, "fastspeech2", batch["ids"]))
        addresses.append(batch["speech"].ctypes.data)
        batch["speech"][:] = np.nan
    assert len(set(addresses)) < len(addresses)


@pytest.mark.parametrize("keeper", ["view", "dlpack", "tensor"])
def test_any_reference_keeps_a_batch_intact(corpus, keeper, need):
    to = need("torch").__name__ if keeper == "tensor" else None
    keep = np.from_dlpack if keeper == "dlpack" else lambda block: block[:, :]
    held = [(batch["ids"], keep(batch["speech"])) for batch in mf.Loader(corpus, "fastspeech2", batch_size=5, to=to)]
    for ids, speech in held:
        np.testing.assert_array_equal(speech, mf.collate(corpus, "fastspeech2", ids)["speech"])


def test_torch_gets_tensors_of_the_same_types(corpus, need):
    torch = need("torch")
    batch = next(iter(mf.Loader(corpus, "fastspeech2", batch_size=5, to="torch")))
    assert all(isinstance(value, torch.Tensor) for key, value in batch.items() if key != "ids")
    assert_same(
        {key: np.asarray(value) for key, value in batch.items()}, mf.collate(corpus, "fastspeech2", batch["ids"])
    )


def test_an_utterance_over_the_budget_is_named_when_the_loader_is_made(corpus):
    frames = corpus.lengths("mel")
    with pytest.raises(mf.MelfeedError, match=f"max_frames={frames.max() - 1} .*{corpus.ids[frames.argmax()]}"):
        mf.Loader(corpus, "fastspeech2", max_frames=frames.max() - 1)


def test_durations_that_miss_the_mel_are_found_when_the_loader_is_made():
    items = list(aligned_items())
    items[7]["durations"] += 1
    with pytest.raises(mf.MelfeedError, match="utterance u007: its durations sum to"):
        mf.Loader(mf.from_items(items), "fastspeech2", batch_size=2)


def test_options_of_torch_get_their_counterpart(corpus):
    with pytest.raises(mf.MelfeedError, match="pass threads="):
        mf.Loader(corpus, "fastspeech2", batch_size=2, num_workers=4)


def test_training_takes_the_training_split_and_evaluation_needs_a_name():
    corpus = mf.from_items(aligned_items(split=lambda k: "train" if k > 1 else "val"))
    (batch,) = mf.Loader(corpus, "fastspeech2", batch_size=99)
    assert sorted(batch["ids"]) == corpus.ids[2:]
    with pytest.raises(mf.MelfeedError, match=r"corpus\.split\('val'\)"):
        mf.Loader(corpus, "fastspeech2", batch_size=99, train=False)


@pytest.mark.parametrize("threads", [1, 3])
def test_work_is_done_ahead_but_bounded(threads):
    started, enough = [], threading.Event()

    def note(item):
        started.append(item)
        if len(started) == 5:
            enough.set()

    results = ordered_map(note, range(99), threads=threads, ahead=4)
    next(results)
    assert enough.wait(30)
    time.sleep(0.02)
    results.close()
    assert sorted(started) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_a_failure_comes_in_its_turn(threads):
    results = ordered_map(lambda item: 6 // item, [1, 2, 3, 0, 6], threads=threads, ahead=5)
    assert [next(results) for _ in range(3)] == [6, 3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert not [thread for thread in threading.enumerate() if thread.name == "melfeed"]
