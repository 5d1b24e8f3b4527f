"""Epochs, ranks and saved states."""

import json
import pickle
from collections import Counter
from functools import partial
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from training.toys import as_bytes, flat, ids_of, items, loader_of, run_ranks, toy

import melfeed as mf
from melfeed.errors import OptionError

CORPUS = toy(70, speaker=lambda k: "ab"[k % 7 == 0])
SOURCES = {
    "plain": (CORPUS, {}),
    "balanced": (CORPUS, {"balance": "speaker"}),
    "weighted": (toy(50, weight=lambda k: k % 4), {}),
    "mixed": (mf.mix([toy(40, "a"), toy(9, "b", 1)], [1, 1]), {}),
    "evaluation": (CORPUS, {"train": False}),
}
MASKS = [{"type": "time_mask", "T": 9}]


def rows_of(batches):
    """Each utterance's id and features, which show its random draws."""
    rows = flat(zip(batch["ids"], batch["speech"], batch["speech_lengths"], strict=True) for batch in batches)
    return Counter((name, speech[:length].tobytes()) for name, speech, length in rows)


@given(st.sampled_from(list(SOURCES)), st.lists(st.tuples(st.integers(1, 4), st.integers(0, 6)), max_size=4))
def test_resumes_on_changing_world_sizes_deliver_the_unbroken_epoch(source, stops):
    corpus, options = SOURCES[source]
    options, unbroken = {"transforms": MASKS, **options}, loader_of(corpus, transforms=MASKS, **options)
    unbroken.set_epoch(2)
    state, delivered = unbroken.state_dict(), []
    for world_size, stop in [*stops, (1, None)]:
        try:
            runs, state = run_ranks(corpus, world_size, state, stop, **options)
        except OptionError as error:
            if "left in this epoch" not in str(error):
                raise
            continue
        delivered += flat(runs)
        if state["epoch"] == 3:
            break
    assert rows_of(delivered) == rows_of(unbroken)


@pytest.mark.parametrize("remainder", ["split", "drop", "repeat"])
@pytest.mark.filterwarnings("ignore::melfeed.MelfeedWarning")
def test_a_resume_on_the_same_ranks_is_bit_identical(remainder):
    options = {"transforms": MASKS, "remainder": remainder, "batch_size": 7}
    whole, _ = run_ranks(CORPUS, 3, **options)
    for stop in range(len(whole[0]) + 1):
        rest, _ = run_ranks(CORPUS, 3, run_ranks(CORPUS, 3, stop=stop, threads=2, **options)[1], **options)
        assert list(map(as_bytes, flat(rest))) == list(map(as_bytes, flat(run[stop:] for run in whole)))


def test_a_rest_too_small_for_the_ranks_is_refused_and_can_be_repeated():
    _, state = run_ranks(CORPUS, 1, stop=34, batch_size=2)
    with pytest.raises(OptionError, match=r"the 2 utterances left in this epoch .* 'repeat'"):
        run_ranks(CORPUS, 5, state, batch_size=2)
    with pytest.warns(mf.MelfeedWarning, match="repeats"):
        runs, _ = run_ranks(CORPUS, 5, state, batch_size=2, remainder="repeat")
    assert len(runs[0]) == 1


def epoch_ids(epoch):
    loader = loader_of(CORPUS)
    loader.set_epoch(epoch)
    return ids_of(loader)


def test_each_loop_is_a_new_epoch_and_a_peek_is_none():
    loader = loader_of(CORPUS, threads=2)
    for epoch in range(3):
        assert next(iter(loader))["ids"] == epoch_ids(epoch)[0]
        assert ids_of(loader) == epoch_ids(epoch) != epoch_ids(epoch + 1)
        assert len(loader) == len(epoch_ids(epoch))


@pytest.mark.parametrize("steps", [2, len(loader_of(CORPUS))])
def test_a_loop_that_is_left_uses_up_its_epoch(steps):
    loader = loader_of(CORPUS)
    assert [ids_of(islice(loader, steps)) for _ in range(2)] == [epoch_ids(0)[:steps], epoch_ids(1)[:steps]]


def test_a_restored_position_outlasts_set_epoch_and_a_peek_but_not_its_epoch():
    loader, state = loader_of(CORPUS), run_ranks(CORPUS, 1, stop=4)[1]
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    next(iter(loader))
    loader.sampler.set_epoch(0)
    assert len(loader) == len(epoch_ids(0))
    assert [ids_of(loader), ids_of(loader)] == [epoch_ids(0)[4:], epoch_ids(1)]
    loader.load_state_dict(state)
    loader.set_epoch(5)
    assert ids_of(loader) == epoch_ids(5)


def test_evaluation_has_one_order_and_no_augmentation():
    loader = loader_of(CORPUS, train=False, transforms=MASKS)
    plain = [as_bytes(batch) for batch in loader_of(CORPUS, train=False, seed=3)]
    assert [list(map(as_bytes, loader)) for _ in range(2)] == [plain, plain]


def test_a_loader_can_be_sent_to_a_spawned_process():
    loader = loader_of(CORPUS, transforms=MASKS)
    assert rows_of(pickle.loads(pickle.dumps(loader))) == rows_of(loader)


def test_padding_is_that_of_the_batches():
    loader = loader_of(CORPUS, rank=1, world_size=2)
    reported, batches = loader.padding, list(loader)
    for axis, key in (("frames", "speech_lengths"), ("tokens", "text_lengths")):
        used, padded = np.sum([(batch[key].sum(), len(batch[key]) * batch[key].max()) for batch in batches], 0)
        assert reported[axis] == pytest.approx(1 - used / padded)


def launch(monkeypatch, rank, world_size):
    monkeypatch.setenv("WORLD_SIZE", str(world_size))
    if rank is not None:
        monkeypatch.setenv("RANK", str(rank))


def test_ranks_come_from_torchrun_even_after_the_loader_is_made(monkeypatch):
    loader, expected = loader_of(CORPUS), ids_of(loader_of(CORPUS, rank=2, world_size=3))
    launch(monkeypatch, None, 3)
    with pytest.raises(OptionError, match="RANK is not"):
        len(loader_of(CORPUS))
    launch(monkeypatch, 2, 3)
    assert (len(loader), ids_of(loader)) == (len(expected), expected)
    assert sorted(flat(ids_of(loader_of(CORPUS, world_size=1)))) == sorted(CORPUS.ids)


@pytest.mark.parametrize("late", [False, True])
def test_ranks_are_checked_and_the_remainder_reported_once_they_are_known(monkeypatch, recwarn, late):
    def known(world_size, **options):
        launch(monkeypatch, 0, 1 if late else world_size)
        loader = loader_of(toy(5), batch_size=2, order="sequential", **options)
        if late:
            launch(monkeypatch, 0, world_size)
            len(loader)
        return loader

    with pytest.raises(OptionError, match="world_size=6 needs 6 batches"):
        known(6)
    dropping, repeating = known(2, remainder="drop"), known(2, remainder="repeat")
    assert (dropping.dropped, repeating.repeated) == (["u4"], ["u0", "u1"])
    assert [ids_of(dropping), ids_of(dropping)] == [[["u0", "u1"]]] * 2
    assert [str(warning.message).split(" in ")[0] for warning in recwarn] == [
        "remainder='drop' drops u4",
        "remainder='repeat' repeats u0, u1",
    ]


def test_a_top_up_is_listed_as_repeated():
    loader = loader_of(toy(6), batch_size=4, min_batch_size=4, top_up=True, order="input")
    repeated = sorted(loader.repeated)
    assert len(repeated) == 2
    assert repeated == sorted(name for name, count in Counter(flat(ids_of(loader))).items() if count == 2)


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def scaled(x, by=1):
    return x * by


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"seed": 1}, r"seed \(was 0, is 1\)"),
        ({"max_frames": 500}, r"max_frames \(was 400, is 500\)"),
        ({"mixing": 2}, r"mixing \(was the default, is 2\)"),
        ({"train": False}, "train"),
        ({"balance": "speaker"}, "balance"),
        ({"corpus": CORPUS.select(range(69))}, r"the corpus's size \(was 70, is 69\)"),
        ({"corpus": toy(70, "v", speaker=lambda k: "ab"[k % 7 == 0])}, r"in the corpus's ids \(not the same\)\."),
        (
            {"corpus": toy(70, seed=1, speaker=lambda k: "ab"[k % 7 == 0])},
            r"in the corpus's lengths \(not the same\)\.",
        ),
        ({"recipe": "transformer-tts"}, "recipe"),
        ({"recipe": mf.recipe("tacotron2", multi_speaker=False)}, "recipe option multi_speaker"),
        ({"transforms": None}, "transforms"),
        ({"transforms": [{"type": "time_mask", "T": 8}, scaled]}, r"transform 1 \(time_mask\) T \(was 9, is 8\)"),
        ({"transforms": [*MASKS, np.abs]}, r"transform 2 \(absolute\)"),
    ],
)
def test_a_state_names_what_differs(changes, named):
    arguments = {"corpus": CORPUS, "recipe": "tacotron2", "max_frames": 400, "transforms": [*MASKS, scaled]}
    state = saved(mf.Loader(**arguments))
    assert len(json.dumps(state)) < 700
    mf.Loader(**arguments, threads=1, remainder="drop", mixing=1).load_state_dict(state)
    with pytest.raises(OptionError, match=named):
        mf.Loader(**arguments | changes).load_state_dict(state)


def test_a_state_knows_the_arguments_bound_to_a_function():
    state = saved(loader_of(CORPUS, transforms=[partial(scaled, by=2)]))
    loader_of(CORPUS, transforms=[partial(scaled, by=2)]).load_state_dict(state)
    with pytest.raises(OptionError, match="transform 1"):
        loader_of(CORPUS, transforms=[partial(scaled, by=3)]).load_state_dict(state)


def test_files_count_by_their_contents_and_not_their_place(tmp_path):
    texts = mf.from_items({**item, "text": "hi there", "linear": item["mel"]} for item in items(4))

    def loader(folder, frames=9, phones="HH AY1"):
        (folder := tmp_path / folder).mkdir()
        (folder / "cmvn").write_text(json.dumps({"mean_stat": [0] * 8, "var_stat": [9] * 8, "frame_num": frames}))
        (folder / "lexicon").write_text(f"hi {phones}\n")
        transforms = [{"type": "cmvn_json", "cmvn_path": str(folder / "cmvn")}]
        return mf.Loader(
            texts, mf.recipe("deepvoice3", lexicon=folder / "lexicon"), batch_size=2, transforms=transforms
        )

    state = saved(loader("first"))
    loader("moved").load_state_dict(state)
    with pytest.raises(OptionError, match=r"in transform 1 \(cmvn_json\) cmvn_path \(not the same\)\."):
        loader("other statistics", frames=8).load_state_dict(state)
    with pytest.raises(OptionError, match=r"in recipe option lexicon \(not the same\)\."):
        loader("other phones", phones="HH IY1").load_state_dict(state)


def test_a_state_moves_from_a_corpus_to_its_store(tmp_path):
    loader = loader_of(CORPUS.save(tmp_path / "store"))
    loader.load_state_dict(run_ranks(CORPUS, 1, stop=3)[1])
    assert ids_of(loader) == epoch_ids(0)[3:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"format": "x"}, "is not what"),
        ({"version": 9}, "Upgrade"),
        ({"position": 71}, "damaged"),
        ({"epoch": "1"}, "epoch"),
    ],
)
def test_a_damaged_state_is_refused(damage, message):
    loader = loader_of(CORPUS)
    with pytest.raises(OptionError, match=message):
        loader.load_state_dict(loader.state_dict() | damage)
