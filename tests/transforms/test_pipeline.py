"""Building a chain, and what holds for any chain."""

import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from melfeed.errors import DataError, OptionError
from melfeed.features.presets import preset
from melfeed.transforms import pipeline

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 24000).astype(np.int16)
FRAMES = np.random.default_rng(1).normal(size=(200, 20)).astype(np.float32)
STFT = {"type": "stft", "n_fft": 64, "n_shift": 16}
EVERYTHING = [
    {"type": "speed_perturbation"},
    {"type": "volume_perturbation"},
    {"type": "noise_injection"},
    {"type": "fbank_kaldi"},
    {"type": "utterance_cmvn"},
    {"type": "spec_augment", "max_time_warp": 5},
    np.abs,
]


def double_in_place(x):
    x *= 2
    return x


def test_a_result_depends_on_the_key_alone():
    chain = pipeline(EVERYTHING)
    before = (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002
    first = [chain(SAMPLES, train=True, key=(1, n)) for n in range(12)]
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002
    copy = pickle.loads(pickle.dumps(chain))
    with ThreadPoolExecutor(4) as pool:
        again = list(pool.map(lambda n: copy(SAMPLES, train=True, key=(1, np.int64(n))), range(12)))
    assert all(map(np.array_equal, first, again, strict=True))
    assert len({result.tobytes() for result in first}) == 12


def test_keys_positions_and_seeds_each_have_their_own_stream():
    volume, one = {"type": "volume_perturbation"}, np.ones(1)
    gains = [
        *(pipeline([volume])(one, train=True, key=key) for key in [(1, 11), (11, 1), (111,), (-1, 2**64)]),
        pipeline([volume])(one, train=True),
        pipeline([{"type": "identity"}, volume])(one, train=True),
        pipeline([volume | {"seed": 0}])(one, train=True),
        pipeline([volume | {"seed": 1}])(one, train=True),
    ]
    assert len(np.unique(gains)) == len(gains)
    with pytest.raises(OptionError, match="key=3"):
        pipeline([volume])(one, key=3)


@pytest.mark.parametrize(
    "step",
    [
        {"type": "time_warp", "max_time_warp": 20, "inplace": True},
        {"type": "freq_mask", "inplace": True},
        {"type": "time_mask", "inplace": True},
        {"type": "spec_augment", "inplace": True},
        {"type": "bandpass_perturbation", "lower": 0.5},
        {"type": "utterance_cmvn"},
        double_in_place,
    ],
)
def test_A7_the_input_is_never_altered(step, tmp_path):
    x = FRAMES.copy()
    result = pipeline([np.asarray, step])(x, train=True)
    assert np.array_equal(x, FRAMES)
    assert x.flags.writeable
    assert not np.array_equal(result, x)
    np.save(tmp_path / "x.npy", x)
    assert np.array_equal(pipeline([np.asarray, step])(np.load(tmp_path / "x.npy", "r"), train=True), result)


@pytest.mark.parametrize(
    "name",
    [
        *("time_warp", "freq_mask", "time_mask", "spec_augment", "bandpass_perturbation"),
        *("speed_perturbation", "speed_perturbation_sox", "volume_perturbation", "noise_injection"),
    ],
)
def test_T8_augmentations_do_nothing_unless_told_to_train(name):
    assert pipeline([{"type": name}])(FRAMES) is FRAMES


@pytest.mark.parametrize("name", ["os:system", "melfeed.transforms.step:Step", "collections.OrderedDict", [1]])
def test_T9_only_registered_types_can_be_named(name):
    with pytest.raises(OptionError, match="is not known"):
        pipeline([{"type": name}])


def test_T9_yaml_tags_build_no_objects(tmp_path):
    (tmp_path / "a.yaml").write_text("process:\n- !!python/name:builtins.abs\n")
    with pytest.raises(DataError, match=r"a\.yaml: is not plain YAML"):
        pipeline(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ([{"type": "specaugment"}], "Did you mean 'spec_augment'"),
        ([{"type": "delta"}, {"type": "freq_mask", "n_masks": 1}], r"step 2 \(freq_mask\).*'n_mask'"),
        ([{"type": "fbank", "fs": 8000}], "needs a value for n_shift, n_fft, n_mels"),
        ([{"type": "delta", "window": 0}], "window=0"),
        ([{"type": "time_mask", "T": "40"}], "T='40' must be a whole number"),
        ([{"type": "time_mask", "replace_with_zero": "no"}], "must be true or false"),
        ([{"type": "time_warp", "mode": "sparse_image_warp"}], "Choose from: PIL"),
        ([{"type": "speed_perturbation", "lower": 0}], "lower=0"),
        ([{"type": "speed_perturbation", "upper": 0.8}], "upper=0.8"),
        ([{"type": "bandpass_perturbation", "axes": ["time"]}], "axes="),
        ([{"type": "channel_selector", "train_channel": "any"}], "train_channel='any'"),
        ([STFT | {"win_length": 100}], "win_length=100"),
        ([{"F": 3}], "with a type"),
        (["delta"], "with a type"),
        ([pipeline([])], "List its steps"),
        ({"type": "delta"}, "expected a list"),
        ({"process": [], "mode": "parallel"}, "can only be 'sequential'"),
        ({"process": [], "window": 2}, "window cannot stand beside"),
        (None, "expected a list"),
    ],
)
def test_bad_specs_are_refused_at_once(spec, message):
    with pytest.raises(OptionError, match=message):
        pipeline(spec)


def test_yaml_as_people_save_it(tmp_path):
    text = "\ufeff# é\r\nmode: sequential\r\nprocess:\r\n  - type: utterance_cmvn\r\n"
    text += "    norm_vars: yes \r\n\r\n    std_floor: 1e1"
    (tmp_path / "a.yaml").write_bytes(text.encode())
    chain = pipeline(str(tmp_path / "a.yaml"))
    np.testing.assert_allclose(chain(FRAMES), (FRAMES - FRAMES.mean(0)) / 10, atol=1e-6)
    assert pipeline(chain) is chain


def test_files_are_looked_for_here_then_beside_the_yaml_then_under_root(tmp_path, monkeypatch):
    folders = [tmp_path / name for name in ("here", "beside", "root")]
    for mean, folder in enumerate(folders):
        folder.mkdir()
        np.save(folder / "stats.npy", [[mean, 1.0], [9, 0]])
    (folders[1] / "a.yaml").write_text("process: [{type: cmvn, stats: stats.npy, filetype: npy}]")
    monkeypatch.chdir(folders[0])
    for mean, folder in enumerate(folders):
        assert pipeline("../beside/a.yaml", root=folders[2])(np.zeros((1, 1))) == -mean
        (folder / "stats.npy").unlink()
    with pytest.raises(DataError, match=r"step 1 \(cmvn\): found no file .*here.*beside.*root="):
        pipeline("../beside/a.yaml")
    with pytest.raises(DataError, match=r"found no file 'b\.yaml"):
        pipeline("b.yaml")


@pytest.mark.parametrize(
    ("steps", "exact"),
    [
        ([{"type": "fbank_kaldi"}, {"type": "delta"}], True),
        ([STFT | {"n_fft": 63}, {"type": "istft", "n_shift": 16}], True),
        ([STFT | {"center": False}, {"type": "istft", "n_shift": 16, "center": False}], True),
        ([STFT | {"pad_mode": "constant"}], True),
        ([{"type": "speed_perturbation", "keep_length": True}, preset("whisper")], True),
        ([{"type": "speed_perturbation", "lower": 0.8, "upper": 0.8}], True),
        ([{"type": "speed_perturbation"}, {"type": "fbank_kaldi"}], False),
    ],
)
@given(length=st.integers(500, 2000))
def test_max_length_bounds_the_output(steps, exact, length):
    chain = pipeline(steps)
    got = len(chain(SAMPLES[:length], train=True, key=(length,)))
    (bound,) = chain.max_length(np.array([length]), train=True)
    assert got == bound if exact else got <= bound <= 1 + (length / 0.9 - 399) // 160


def test_what_a_chain_takes_and_whether_it_changes_lengths():
    speed = pipeline([{"type": "channel_selector"}, {"type": "speed_perturbation"}])
    assert (speed.changes_length(train=True), speed.changes_length(train=False)) == (True, False)
    assert speed.takes_samples
    masks = pipeline([np.abs, {"type": "spec_augment"}])
    assert not masks.takes_samples
    assert not masks.changes_length(train=True)
    assert pipeline([{"type": "fbank_kaldi"}]).changes_length(train=False)


def test_a_function_changes_lengths_only_if_it_says_so():
    def halve(x):
        return x[::2]

    with pytest.raises(DataError, match=r"u1: transform 1 \(halve\).*length 100 of 200"):
        pipeline([halve])(FRAMES, utterance="u1")
    halve.max_length = lambda lengths: (lengths + 1) // 2
    chain = pipeline([halve])
    assert len(chain(FRAMES)) == 100
    assert chain.changes_length(train=False)
    assert chain.max_length([7], train=False) == 4


@pytest.mark.parametrize(
    ("step", "x", "message"),
    [
        ({"type": "fbank_kaldi"}, FRAMES, "takes mono"),
        ({"type": "fbank_kaldi"}, SAMPLES.astype(np.int32), "scale is unknown"),
        ({"type": "fbank_kaldi"}, SAMPLES[:399], "399 samples.*at least 400"),
        ({"type": "speed_perturbation"}, SAMPLES.reshape(2, -1), "64 channels"),
        ({"type": "spec_augment"}, SAMPLES, r"takes \(frames, bands\)"),
        ({"type": "utterance_cmvn"}, FRAMES * 1j, "takes real frames"),
        ({"type": "istft", "n_shift": 8}, FRAMES, "takes a complex spectrum"),
        ({"type": "stft2fbank", "fs": 8000, "n_mels": 8, "n_fft": 64}, FRAMES, "33 bins"),
        ({"type": "channel_selector", "train_channel": 1}, SAMPLES, "train_channel=1"),
        ({"type": "delta"}, FRAMES[:0], r"shape \(0, 20\)"),
        (lambda x: None, FRAMES, "got object"),
    ],
)
def test_input_that_a_step_cannot_take(step, x, message):
    with pytest.raises(DataError, match=f"(?s)utterance u1: .*{message}"):
        pipeline([step])(x, utterance="u1", train=True)


@pytest.mark.parametrize(
    "step",
    [
        {"type": "fbank_kaldi"},
        {"type": "fbank", "fs": 16000, "n_mels": 8, "n_fft": 64, "n_shift": 16},
        {"type": "speed_perturbation_sox"},
        preset("whisper"),
    ],
)
def test_another_rate_is_an_error(step):
    assert len(pipeline([step])(SAMPLES, train=True, rate=16000))
    with pytest.raises(DataError, match=r"rate=8000, but .*=16000"):
        pipeline([step])(SAMPLES, train=True, rate=8000)


def test_importing_loads_no_heavy_library():
    code = "import sys, melfeed.transforms; print({'numba', 'scipy', 'h5py', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
