"""The short jobs in examples/. Those that train are run in training/."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from samples import tone, write_recordings

import melfeed as mf


@pytest.fixture
def run(monkeypatch):
    def example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))

    return example


def test_vits_fine_tuning(run, tmp_path):
    soundfile.write(tmp_path / "one.wav", np.stack([tone(1, rate=48000)] * 2, axis=1), 48000)
    (tmp_path / "list.txt").write_text("one|ðə ʃu\n", encoding="utf-8")
    (tmp_path / "symbols.json").write_text(json.dumps(list("_ uðəʃ")))
    batch = run("vits_fine_tuning", tmp_path / "list.txt", tmp_path / "symbols.json", tmp_path / "store")["batch"]
    assert batch["text"].tolist() == [[0, 3, 0, 4, 0, 1, 0, 5, 0, 2, 0]]
    assert batch["feats"].shape == (1, 86, 513)
    np.testing.assert_allclose(batch["speech"][0, 500:-500], tone(1)[500:-500], atol=1e-3)


def test_ctc_recognition(run, data, tmp_path, need):
    (transcripts,), library = (data / "librispeech").rglob("*.trans.txt"), need("sentencepiece")
    texts = dict(line.split(" ", 1) for line in transcripts.read_text().splitlines())
    options = {"model_prefix": tmp_path / "pieces", "vocab_size": 90, "character_coverage": 1.0, "minloglevel": 2}
    library.SentencePieceTrainer.train(sentence_iterator=iter(texts.values()), **options)
    names = run("ctc_recognition", data / "librispeech", tmp_path / "pieces.model", tmp_path / "store")
    batch, pieces = names["batch"], library.SentencePieceProcessor(str(tmp_path / "pieces.model"))
    assert pieces.decode(batch["target1"][0, : batch["target1_lengths"][0]].tolist()) == texts[batch["ids"][0]]
    speeds = names["store"].select(batch["ids"]).lengths("mel") / batch["input1_lengths"]
    assert 0.88 < speeds.min() < 0.99 < 1.01 < speeds.max() < 1.12
    assert batch["input1"][..., 0].size <= 12_000


def test_singing(run, data, tmp_path):
    batch = run("singing", data / "singing_nitech", tmp_path)["batch"]
    assert batch["mel_max_len"] < 4000
    assert batch["duration"].sum() * 256 / 44100 == pytest.approx(31.2, abs=0.1)


def test_codec_tokens(run, tmp_path):
    write_recordings(tmp_path, 2)
    soundfile.write(tmp_path / "corpus" / "wavs" / "c001.wav", tone(1), 22050)
    names = run("codec_tokens", tmp_path / "corpus", tmp_path / "store")
    batch = names["batch"]
    assert list(batch) == ["text", "codes", "mask", "ids"]
    assert (batch["codes"].shape, batch["codes"].dtype) == ((2, 8, 76), np.int16)
    assert sorted(batch["mask"].sum(axis=1)) == [38, 76]
    assert "audio" not in names["store"].fields


def test_inference(run, tmp_path):
    write_recordings(tmp_path, 3)
    store = mf.prepare(mf.open(tmp_path / "corpus"), tmp_path / "store", quiet=True)
    store.frontend.save(tmp_path / "frontend.json")
    names = run("inference", tmp_path / "frontend.json", "Clip 2.")
    assert names["ids"].tolist() == store["c002"]["tokens"].tolist()
    np.testing.assert_allclose(names["mel"][0], np.concatenate([item["mel"] for item in store]).mean(axis=0), atol=1e-4)
