"""Padding, mixing, even steps, fair weights, and plans that never change."""

import hashlib
from itertools import combinations

import numpy as np
import pytest

import melfeed as mf
from melfeed.chance import noise, permutation
from melfeed.planning.cutting import Lengths
from melfeed.planning.draws import Weights
from melfeed.planning.planner import Planner, settings_of

BUDGET = 200 * 22050 // 256


@pytest.fixture(scope="module")
def ljspeech(data):
    samples, tokens = np.loadtxt(data / "ljspeech_full" / "lengths.tsv", int, skiprows=1, usecols=(1, 2)).T
    return samples // 256, tokens


def skewed(count):
    frames = 20 + (noise(1, count) % 40) ** 2
    return frames, frames // 9 + noise(2, count) % 12


def padded(batches, lengths):
    return np.array([len(batch) * lengths[batch].max() for batch in batches])


def judged(frames, tokens, **options):
    """Frames padded, tokens padded and mates, over four epochs."""
    plans = [mf.plan(frames, tokens, max_frames=BUDGET, epoch=epoch, **options) for epoch in range(4)]
    pairs = [{pair for batch in plan for pair in combinations(sorted(batch.tolist()), 2)} for plan in plans]
    padding = [max(1 - axis.sum() / padded(plan, axis).sum() for plan in plans) for axis in (frames, tokens)]
    return *padding, np.mean([len(a & b) / len(a) for a, b in combinations(pairs, 2)])


def test_the_default_pads_half_of_what_thirty_buckets_do(ljspeech):
    assert np.less_equal(judged(*ljspeech), (0.013, 0.08, 0.30)).all()


def test_mixing_as_well_as_thirty_buckets_pads_no_more(ljspeech):
    assert np.less_equal(judged(*ljspeech, mixing=2.5), (0.027, 0.169, 0.06)).all()


def test_batches_of_one_step_cost_about_the_same(ljspeech):
    frames, tokens = ljspeech
    for epoch in range(3):
        plans = [mf.plan(frames, tokens, max_frames=BUDGET, epoch=epoch, rank=rank, world_size=8) for rank in range(8)]
        costs = np.array([padded(plan, frames) for plan in plans])
        assert (costs.min(0) > 0.85 * costs.max(0))[:-2].all()


def test_the_costliest_batches_can_come_first():
    frames, tokens = skewed(2000)
    usual, led = (mf.plan(frames, tokens, max_frames=9000, costliest_first=first) for first in (False, True))
    assert sorted(batch.tolist() for batch in usual) == sorted(batch.tolist() for batch in led)
    assert padded(led, frames)[0] == padded(usual, frames).max()
    for lengths in (tokens, frames * frames):
        assert padded(led, lengths)[:6].max() == padded(usual, lengths).max()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [12, 400, 2500])
@pytest.mark.parametrize("kind", ["buckets", "mixing", "shuffle", "weights", "mix", "categories"])
def test_draws_are_seldom_refused_and_few_batches_are_split(count, kind):
    frames, tokens = skewed(count)
    expected, groups = 0.25 + np.arange(count) % 4 / 2, np.arange(count) % 5
    weights = {"weights": Weights(expected), "mix": Weights(expected, groups), "categories": Weights(expected)}
    options = {"mixing": {"mixing": 10}, "shuffle": {"order": "shuffle"}}.get(kind, {})
    lengths = Lengths(frames, tokens, categories=groups if kind == "categories" else None)
    planner = Planner(lengths, settings_of(max_frames=4000, **options), weights.get(kind))
    needed = np.array([planner._needed_in(epoch) for epoch in range(100, 160)])
    assert np.mean(needed > planner.count) <= (0.05 if kind in weights else 0.25)
    assert planner.count <= 1.12 * needed.mean() + 4
    assert {len(planner.epoch(epoch)) for epoch in range(100, 130)} == {planner.count}


def test_a_rare_row_that_needs_a_batch_of_its_own_comes_as_often_as_its_weight_says():
    frames, weights = np.array([100] + [5] * 20), Weights(np.array([0.04] + [0.998] * 20))
    planner = Planner(Lengths(frames, frames), settings_of(max_frames=100), weights)
    drawn = sum(np.count_nonzero(planner.epoch(epoch).order == 0) for epoch in range(2500))
    assert 70 <= drawn <= 130  # 100, and three deviations


def test_the_generator_is_splitmix64():
    # Its published first outputs for the seed 1234567. The last step of its mixing leaves the top 31 bits alone.
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert noise(1234567, 3).tolist() == [output >> 33 for output in outputs]
    assert permutation(1234567, 3).tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("options", "digest"),
    [
        ({"max_frames": 9000}, "61295c8fe53c"),
        ({"max_frames": 9000, "weights": np.arange(3000) % 7 / 3, "categories": np.arange(3000) % 2}, "1cd82537c289"),
        ({"batch_size": 16, "order": "similar"}, "a929850a73ab"),
    ],
)
def test_plans_are_the_same_on_every_machine_and_in_every_release(options, digest):
    """Saved states point into these plans. If they must change, so must the state's version."""
    batches = [batch.tolist() for batch in mf.plan(*skewed(3000), seed=5, epoch=2, **options)]
    assert hashlib.sha256(str(batches).encode()).hexdigest()[:12] == digest
