"""SpecAugment, dropped bins, deltas and normalisation."""

import json

import numpy as np
import pytest
from scipy.stats import chisquare

from melfeed.errors import DataError
from melfeed.transforms import pipeline

FRAMES = np.random.default_rng(0).normal(3, 2, size=(60, 20)).astype(np.float32)


def draws(steps, x, count):
    chain = pipeline(steps)
    return [chain(x, train=True, key=(n,)) for n in range(count)]


def is_uniform(values, low, high):
    counts = np.bincount(np.asarray(values) - low, minlength=high - low)
    return len(counts) == high - low and chisquare(counts).pvalue > 1e-3


def sums(x):
    x = x.astype(np.float64)
    return np.array([[*x.sum(0), len(x)], [*(x**2).sum(0), 0]])


@pytest.mark.parametrize("before", [[], [{"type": "time_mask", "n_mask": 0}]])
def test_time_warp_is_pillows_bicubic_around_a_uniform_pair_of_frames(before, need):
    image = need("PIL.Image")
    x, reach = FRAMES[:15], 4

    def resized(rows, count):
        return np.asarray(image.fromarray(rows).resize((rows.shape[1], count), image.BICUBIC))

    pairs = [(centre, centre + by) for centre in range(reach, 15 - reach) for by in (-3, -2, -1, 1, 2, 3, 4)]
    warps = np.array([x] + [np.vstack([resized(x[:c], to), resized(x[c:], 15 - to)]) for c, to in pairs])
    results = draws([*before, {"type": "time_warp", "max_time_warp": reach}], x, 2000)
    errors = np.array([np.abs(warps - result).max(axis=(1, 2)) for result in results])
    assert errors.min(axis=1).max() < 1e-5
    which = errors.argmin(axis=1)
    assert is_uniform(which[which > 0], 1, len(warps))
    assert np.mean(which == 0) == pytest.approx(1 / 8, abs=0.03)


@pytest.mark.parametrize("reach", [0, 30, 80])
def test_time_warp_leaves_short_input_alone(reach):
    results = draws([{"type": "time_warp", "max_time_warp": reach}], FRAMES, 20)
    assert all(np.array_equal(result, FRAMES) for result in results)


@pytest.mark.parametrize(
    ("step", "axis", "widths"),
    [
        ({"type": "freq_mask", "F": 6}, 1, 6),
        ({"type": "freq_mask", "F": 500}, 1, 20),
        ({"type": "time_mask", "T": 9}, 0, 9),
        ({"type": "time_mask", "T": 500}, 0, 60),
    ],
)
def test_T6_a_mask_has_one_uniform_width_that_fits_and_a_uniform_place(step, axis, widths):
    runs = []
    for result in draws([step | {"n_mask": 1}], FRAMES, 4000):
        masked = (result == 0).all(axis=1 - axis)
        assert np.array_equal(result, FRAMES * np.expand_dims(~masked, 1 - axis))
        assert np.abs(np.diff(masked, prepend=0, append=0)).sum() <= 2
        runs.append((masked.argmax(), masked.sum()))
    starts, lengths = np.array(runs).T
    assert is_uniform(lengths, 0, widths)
    assert is_uniform(starts[lengths == widths - 2], 0, FRAMES.shape[axis] - widths + 3)


def test_masks_are_independent():
    covered = [(result == 0).all(axis=1).sum() for result in draws([{"type": "time_mask", "T": 2}], FRAMES, 2000)]
    np.testing.assert_allclose(np.bincount(covered) / 2000, [0.25, 0.5, 0.25], atol=0.03)


def test_a_mask_takes_the_mean_as_it_is_at_that_moment():
    steps = [{"type": "freq_mask"}, {"type": "time_mask", "n_mask": 1, "replace_with_zero": False}]
    changed = 0
    for before, after in zip(draws(steps[:1], FRAMES, 20), draws(steps, FRAMES, 20), strict=True):
        rows = (before != after).any(axis=1)
        np.testing.assert_allclose(after[rows], before.mean(), rtol=1e-5)
        changed += rows.any()
    assert changed > 10


def test_steps_joined_into_one_pass_give_what_they_give_apart():
    steps = [
        {"type": "utterance_cmvn", "norm_means": False, "norm_vars": True},
        {"type": "spec_augment", "max_time_warp": 9, "max_time_width": 20, "replace_with_zero": False},
        {"type": "time_warp", "max_time_warp": 5},
        {"type": "time_mask", "replace_with_zero": False},
    ]
    for n, together in enumerate(draws(steps, FRAMES, 20)):
        x = FRAMES
        for position, step in enumerate(steps):
            x = pipeline([{"type": "identity"}] * position + [step])(x, train=True, key=(n,))
        np.testing.assert_allclose(together, x, atol=1e-5)


def test_spec_augment_gives_each_parameter_to_its_part():
    step = {
        "type": "spec_augment",
        "max_freq_width": 4,
        "n_freq_mask": 1,
        "max_time_width": 3,
        "n_time_mask": 3,
    }
    zeros = np.array(draws([step], FRAMES, 1000)) == 0
    assert zeros.all(axis=1).sum(axis=1).max() == 3
    assert zeros.all(axis=2).sum(axis=1).max() == 6


def test_T5_bandpass_drops_each_bin_with_the_drawn_probability():
    x = np.full((5, 2, 400), 1j, np.complex64)
    results = np.array(draws([{"type": "bandpass_perturbation", "lower": 0.2, "upper": 0.6}], x, 300))
    assert results.dtype == x.dtype
    assert set(np.unique(results)) == {0, 1j}
    assert (results == results[:, :1, :1]).all()
    shares = (results == 0).mean(axis=(1, 2, 3))
    np.testing.assert_allclose(np.quantile(shares, [0.1, 0.5, 0.9]), [0.24, 0.4, 0.56], atol=0.03)
    (rows,) = draws([{"type": "bandpass_perturbation", "lower": 0.5, "upper": 0.5, "axes": [0]}], FRAMES, 1)
    assert 15 < (rows == 0).all(axis=1).sum() == (rows == 0).any(axis=1).sum() < 45


def test_deltas_of_a_parabola_are_its_derivatives():
    t = np.arange(30.0)
    got = pipeline([{"type": "delta", "window": 3}])(t[:, None] ** 2)
    np.testing.assert_allclose(got[6:-6], np.c_[t**2, 2 * t, 2 + 0 * t][6:-6], atol=1e-4)
    assert pipeline([{"type": "delta"}])([[5.0]]).tolist() == [[5, 0, 0]]


def test_T7_a_constant_column_normalises_to_zero():
    x = np.c_[np.full((999, 3), [-11.512925, 0.1, 0]), np.arange(999)].astype(np.float32)
    for step in ({"type": "utterance_cmvn"}, {"type": "cmvn", "stats": {None: sums(x)}}):
        got = pipeline([step | {"norm_vars": True}])(x)
        assert not got[:, :3].any()
        assert got[:, 3].std() == pytest.approx(1)


@pytest.mark.parametrize(("means", "variances"), [(True, True), (True, False), (False, True)])
def test_T1_global_statistics_apply_to_any_id_and_reverse_undoes_them(means, variances, tmp_path):
    np.save(tmp_path / "stats.npy", sums(FRAMES))
    step = {"type": "cmvn", "stats": tmp_path / "stats.npy", "filetype": "npy"}
    step |= {"norm_means": means, "norm_vars": variances}
    got = pipeline([step])(FRAMES, utterance="anything")
    np.testing.assert_allclose(got, (FRAMES - FRAMES.mean(0) * means) / FRAMES.std(0) ** variances, atol=1e-5)
    np.testing.assert_allclose(pipeline([step | {"reverse": True}])(got), FRAMES, atol=1e-5)
    assert np.array_equal(pipeline([step])(np.stack([FRAMES, FRAMES], axis=1))[:, 1], got)


def test_keyed_statistics(tmp_path, need):
    with need("h5py").File(tmp_path / "stats.h5", "w") as file:
        file["ann"], file["bo"] = sums(FRAMES), sums(FRAMES + 1)
    (tmp_path / "spk2utt").write_text("ann u1 u2\nbo u3\ncy u4\n")
    step = {"type": "cmvn", "stats": "stats.h5", "filetype": "hdf5"}
    by_utterance, by_speaker = (pipeline([step | more], root=tmp_path) for more in ({}, {"spk2utt": "spk2utt"}))
    assert by_utterance(FRAMES, utterance="bo").mean() == pytest.approx(-1)
    assert by_speaker(FRAMES, utterance="u3").mean() == pytest.approx(-1)
    assert by_speaker(FRAMES, utterance="u2").mean() == pytest.approx(0, abs=1e-6)
    for chain, utterance, message in [
        (by_utterance, "u1", "without utt2spk.* no entry for utterance='u1'"),
        (by_speaker, "u5", "spk2utt has no entry for utterance='u5'"),
        (by_speaker, "u4", "no statistics for speaker 'cy'"),
        (by_speaker, "", "Pass its id"),
    ]:
        with pytest.raises(DataError, match=message):
            chain(FRAMES, utterance=utterance)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mean_stat": [1', "expected JSON"),
        (json.dumps({"mean": [1]}), "mean_stat"),
        (json.dumps({"mean_stat": [1, 2], "var_stat": [1], "frame_num": 3}), "equally long"),
        (json.dumps({"mean_stat": [1], "var_stat": [1], "frame_num": 0}), "count=0"),
        (json.dumps({"mean_stat": [np.nan], "var_stat": [1], "frame_num": 3}), "finite"),
    ],
)
def test_damaged_statistics(text, message, tmp_path):
    (tmp_path / "stats.json").write_text(text)
    with pytest.raises(DataError, match=f"stats.json: .*{message}"):
        pipeline([{"type": "cmvn_json", "cmvn_path": "stats.json"}], root=tmp_path)
