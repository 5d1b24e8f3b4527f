"""Plans that know the speed of each utterance."""

import warnings
from collections import Counter

import numpy as np
import pytest

import melfeed as mf
from melfeed.planning.cutting import Lengths
from melfeed.planning.planner import Planner, settings_of

SPEED = [{"type": "speed_perturbation", "res_type": "soxr_qq", "lower": 0.7, "upper": 1.3}]
AUDIO = mf.recipe(fields=["audio"])


def corpus_of(count, **fields):
    lengths = np.random.default_rng(count).integers(500, 2000, count)
    return mf.from_items(
        {"id": f"u{k}", "tokens": [1], "audio": np.ones(length, np.float32), "rate": 16000, **fields}
        for k, length in enumerate(lengths)
    )


@pytest.mark.parametrize(
    ("count", "fields", "options"),
    [(7, {}, {}), (60, {}, {"order": "input"}), (60, {}, {"costliest_first": True}), (20, {"weight": 3}, {})],
)
def test_budgets_and_the_length_hold_in_every_epoch(count, fields, options):
    loader = mf.Loader(corpus_of(count, **fields), AUDIO, max_frames=6000, transforms=SPEED, threads=0, **options)
    for _ in range(25):
        planned, batches = loader.padding["frames"], list(loader)
        assert len(batches) == len(loader)
        assert max(batch["audio"].size for batch in batches) <= 6000
        assert sum(len(batch["ids"]) for batch in batches) == count * fields.get("weight", 1)
        filled = sum(batch["audio_lengths"].sum() for batch in batches) / sum(batch["audio"].size for batch in batches)
        assert planned == pytest.approx(1 - filled)


def test_batches_are_as_full_and_as_tight_as_without_it():
    corpus = corpus_of(3000)
    plain, perturbed = (mf.Loader(corpus, AUDIO, max_frames=20_000, transforms=steps) for steps in (None, SPEED))
    assert len(perturbed) < 1.1 * len(plain)  # the mean of 1 / speed is 1.03; the slowest speed would take 1.43
    assert perturbed.padding["frames"] < 0.02


def test_a_corpus_that_always_fits_is_one_batch():
    assert len(mf.Loader(corpus_of(5), AUDIO, max_frames=15_000, transforms=SPEED)) == 1


def test_collate_and_a_resumed_loader_make_the_same_batches():
    corpus, steps = corpus_of(40), [*SPEED, {"type": "spec_augment"}]
    loader, resumed = (mf.Loader(corpus, "asr", max_frames=60, transforms=steps, seed=3) for _ in range(2))
    loader.set_epoch(5)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    for batch, again in zip(batches, resumed, strict=True):
        direct = mf.collate(corpus, "asr", batch["ids"], transforms=steps, train=True, seed=3, epoch=5)
        np.testing.assert_equal(again, batch)
        np.testing.assert_equal(direct, batch)
        assert batch["input1_lengths"].tolist() == sorted(batch["input1_lengths"], reverse=True)


def test_listed_ratios_are_drawn_evenly_and_afresh_for_each_occurrence():
    corpus = mf.from_items([{"id": "a", "audio": np.ones(990), "rate": 16000, "weight": 600}])
    steps = [{"type": "speed_perturbation", "ratios": [0.9, 1, 1.1], "res_type": "soxr_qq"}]
    batches = list(mf.Loader(corpus, AUDIO, max_frames=22_000, transforms=steps))
    counts = Counter(length for batch in batches for length in batch["audio_lengths"].tolist())
    assert counts == pytest.approx({1100: 200, 990: 200, 900: 200}, abs=40)
    assert max(batch["audio"].size for batch in batches) <= 22_000


def test_a_file_of_ratios_is_planned_exactly(tmp_path):
    (tmp_path / "ratios").write_text("u0 0.5\nu1 2\n")
    steps = [{"type": "speed_perturbation", "utt2ratio": tmp_path / "ratios"}]
    loader = mf.Loader(corpus := corpus_of(2), AUDIO, batch_size=2, transforms=steps)
    lengths = np.floor(corpus.lengths("audio") / [0.5, 2] + 0.5)
    assert loader.padding["frames"] == pytest.approx(1 - lengths.mean() / lengths.max())


@pytest.mark.parametrize("options", [{"ratios": []}, {"ratios": [0]}, {"ratios": ["1"]}, {"ratios": [1], "lower": 1}])
def test_bad_ratios_are_refused(options):
    with pytest.raises(mf.MelfeedError, match="ratios="):
        mf.collate(corpus_of(1), AUDIO, [0], transforms=[{"type": "speed_perturbation", **options}])


def test_an_epoch_that_cannot_fit_replays_the_first():
    def drawn(epoch, rows, occurrences):
        return np.full(len(rows), 100 if epoch == 50 else 10)

    planner = Planner(Lengths(np.full(400, 100), np.zeros(400, np.int64), drawn=drawn), settings_of(max_frames=100))
    with warnings.catch_warnings(action="error"):
        planner.epoch(49)
    with pytest.warns(mf.MelfeedWarning, match="first epoch's batches"):
        assert len(planner.epoch(50)) == planner.count
    assert planner.replayed == {50}
