"""Arguments that are unusual but reasonable, and those that would quietly do the wrong thing."""

import numpy as np
import pytest
from training.toys import flat, ids_of, loader_of, toy

import melfeed as mf
from melfeed.errors import DataError, OptionError

VOLUME = [{"type": "volume_perturbation"}]


def recordings(**fields):
    return mf.from_items([{"id": "u", "tokens": [1], "audio": np.zeros(8000, np.float32), "rate": 16000, **fields}])


def test_a_budget_on_an_axis_that_batches_lack_is_refused():
    recipe = mf.recipe(fields=["mel"])
    with pytest.raises(OptionError, match="max_tokens limits nothing"):
        mf.Loader(toy(6), recipe, max_tokens=50)
    assert len(mf.Loader(toy(6), recipe, max_tokens=50, batch_size=2)) == 3


def test_a_mel_of_unknown_making_is_not_quietly_computed_another_way():
    corpus = recordings(mel=np.zeros((48, 40), np.float32))
    with pytest.raises(OptionError, match="no preset records how it was made"):
        loader_of(corpus, transforms=VOLUME)
    assert mf.collate(corpus, "tacotron2", ["u"], transforms=VOLUME, features="kaldi")["speech"].shape == (1, 48, 80)


def test_a_step_on_frames_that_gets_samples_names_the_remedy():
    with pytest.raises(DataError, match="Compute frames first, by features="):
        mf.collate(recordings(), "asr", ["u"], transforms=[{"type": "spec_augment"}], train=True)


def test_one_function_is_a_pipeline():
    corpus = toy(1)
    batch = mf.collate(corpus, "tacotron2", [0], transforms=np.negative)
    np.testing.assert_array_equal(batch["speech"][0], -corpus[0]["mel"])


def test_a_recipes_options_go_to_the_recipe():
    with pytest.raises(OptionError, match="normalize= is an option of the recipe"):
        loader_of(toy(2), normalize=False)
    changed = mf.recipe(mf.recipe("vocoder", frames=8), hop_length=300)
    assert (changed.frames, changed.hop_length) == (8, 300)


def test_ranks_may_be_whole_floats():
    assert len(mf.plan([1, 2, 3, 4], batch_size=1, rank=1.0, world_size=2.0)) == 2
    assert repr(len(loader_of(toy(4), batch_size=1, rank=1.0, world_size=2.0))) == "2"


def test_whatever_finish_returns_becomes_tensors(need):
    torch, corpus = need("torch"), toy(1)

    def finish(batch):
        return {"back": batch["mel"][:, ::-1], "pair": (batch["mel"], [batch["mel"]]), "names": np.array(batch["ids"])}

    (batch,) = mf.Loader(corpus, mf.recipe(fields=["mel"], finish=finish), batch_size=1, to="torch")
    mel = torch.tensor(corpus[0]["mel"])[None]
    assert batch["back"].equal(mel.flip(1))
    assert batch["pair"][0].equal(mel)
    assert batch["pair"][1][0].equal(mel)
    assert batch["names"].tolist() == batch["ids"] == ["u0"]


def test_set_epoch_keeps_a_restored_position_that_a_dataloader_has_read_past():
    loader = loader_of(toy(20), batch_size=2)
    whole = ids_of(loader)
    loader.load_state_dict(loader.state_dict(steps=3))
    ahead = iter(loader.dataloader_parts()["batch_sampler"])
    for _ in range(4):  # as workers do for one peek
        next(ahead)
    loader.set_epoch(0)
    assert flat(ids_of(loader)) == flat(whole[3:])
