"""PaddleSpeech's own outputs and configs."""

import json

import numpy as np
import pytest
import soundfile

from melfeed.errors import DataError
from melfeed.transforms import pipeline

CASES = [
    "chain_eval",
    "channel_selector",
    "cmvn_global",  # T1: global statistics apply although an id is given
    "cmvn_json",
    "cmvn_reverse",
    "cmvn_speaker",
    "delta",
    "fbank",
    "fbank_band",  # T2: fmin and fmax are honoured
    "fbank_kaldi",
    "spectrogram",
    "utterance_cmvn",
]


def inputs(corpus):
    for line in (corpus / "manifest.jsonl").read_text().splitlines():
        row = json.loads(line)
        name, _, key = row["input"][0]["feat"].partition(":")
        x, rate = (np.load(corpus / name)[key], None) if key else soundfile.read(corpus / name, dtype="int16")
        x.flags.writeable = False
        yield row["utt"], x, rate


@pytest.mark.parametrize("name", CASES)
def test_golden(name, golden):
    folder = golden / f"transform_{name}"
    case = json.loads((folder / "case.json").read_text())
    expected = np.load(folder / case["match"])
    chain = pipeline(folder / "corpus/preprocess.yaml")
    seen = []
    for utterance, x, rate in inputs(folder / "corpus"):
        got, want = chain(x, utterance=utterance, rate=rate), expected[f"input1.{utterance}"]
        assert got.shape == want.shape
        assert got.dtype == (np.int16 if want.dtype == np.int16 else np.float32)
        np.testing.assert_allclose(got, want, rtol=case.get("rtol", 0), atol=case["atol"])
        assert chain.max_length(np.array([len(x)]), train=False) == len(want)
        seen.append(utterance)
    assert seen == case["requested"]


@pytest.fixture
def config(data):
    root = data / "paddlespeech"
    return lambda example: pipeline(root / "examples" / example / "conf/preprocess.yaml", root=root)


@pytest.fixture
def speech(data):
    return soundfile.read(data / "kaldi_fbank_speech/test.wav", dtype="int16")[0]


def test_the_aishell_config_normalises_kaldi_fbank_and_augments(config, presets, tmp_path, monkeypatch):
    kaldi = np.load(presets / "kaldi.npz")
    speech, fbank = kaldi["samples"], kaldi["mel"].copy()
    fbank[fbank < -15.94] = np.log(1e-7)  # PaddleSpeech's floor is a little below Kaldi's
    with pytest.raises(DataError, match=r"cmvn_json.*80 bands, but the statistics 161"):  # they are asr0's
        config("aishell/asr1")(speech)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    stats = {"mean_stat": [30] * 80, "var_stat": [312] * 80, "frame_num": 3}
    (tmp_path / "data/mean_std.json").write_text(json.dumps(stats))
    chain = config("aishell/asr1")
    np.testing.assert_allclose(chain(speech, rate=16000), (fbank - 10) / 2, atol=2.5e-3)
    assert chain(speech, train=True).shape == fbank.shape
    assert chain.takes_samples


def test_the_other_real_configs(config, speech):
    plain, augmented = (config("aishell/asr0")(speech, train=train) for train in (False, True))
    assert plain.shape == augmented.shape == (941, 161)
    assert np.ptp(augmented, axis=1).min() == 0 < np.ptp(plain, axis=1).min()
    assert np.abs(augmented).max() < 100
    assert np.array_equal(config("aishell/asr3")(speech), speech[:, None] / 32768)
    frames = np.random.default_rng(0).normal(size=(300, 83))
    assert config("librispeech/asr2")(frames) is frames
    assert not np.allclose(config("librispeech/asr2")(frames, train=True), frames)
