"""The faults of PaddleSpeech's recognition loader (A), each as it should behave, and its manifests' schemas."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from systems.cases import (
    GOLDEN,
    assert_same,
    assert_same_corpus,
    copy_of,
    corpus_of,
    expected_of,
    read_rows,
    verdicts,
    write_rows,
)

import melfeed as mf

FAULTS = [f"{kind}{k + 1}" for kind, n in {"D": 8, "M": 6, "P": 9, "S": 6, "A": 10, "T": 10}.items() for k in range(n)]


def test_each_fault_has_a_test_and_a_line_in_the_docs():
    project = Path(__file__).parents[2]
    sources = "".join(file.read_text(encoding="utf-8") for file in project.glob("tests/**/test_*.py"))
    tested = {
        word.upper() for name in re.findall(r"^def (test_\w+)", sources, re.MULTILINE) for word in name.split("_")
    }
    assert set(FAULTS) - tested == set()
    pages = "".join(file.read_text(encoding="utf-8") for file in project.glob("docs/**/*.md"))
    assert set(re.findall(r"^\| ([DMPSAT]\d+) \|", pages, re.MULTILINE)) == set(FAULTS)


def manifest(folder, *inputs, **options):
    rows = [{"utt": f"u{k}", "input": [entry], "output": [{"tokenid": "4 5"}]} for k, entry in enumerate(inputs)]
    return mf.open(write_rows(folder / "manifest.jsonl", rows), **options)


@pytest.mark.parametrize("name", ["asr_hdf5", "asr_sound_hdf5"])
def test_A1_both_kinds_of_hdf5_are_read(name):
    np.testing.assert_array_equal(corpus_of(name)["utt02"]["input1"], expected_of(name)["input1.utt02"])


def test_A2_an_empty_target_in_any_place_leaves_the_utterance_out():
    corpus, recipe = corpus_of("asr_three_targets"), mf.recipe("asr", sort_in_input_length=False)
    with pytest.warns(mf.MelfeedWarning, match="empty target: utt03, utt04"):
        assert mf.collate(corpus, recipe, corpus.ids)["ids"] == ["utt00", "utt01", "utt02", "utt05"]
    with pytest.warns(mf.MelfeedWarning, match="2 for E25"):
        loader = mf.Loader(corpus, recipe, batch_size=2)
    assert [len(batch["ids"]) for batch in loader] == [2, 2]
    assert verdicts(loader.left_out) == verdicts(mf.check(corpus, recipe)) == [("utt03", "E25"), ("utt04", "E25")]


def test_A3_targets_load_alone_and_differing_entries_are_an_error(tmp_path):
    folder = copy_of("asr_npz", tmp_path)
    (folder / "data/input1.npz").unlink()
    (batch,) = mf.Loader(mf.open(folder), mf.recipe("asr", load_input=False), batch_size=6)
    assert list(batch) == ["target1", "target1_lengths", "ids"]
    rows = read_rows(folder / "manifest.jsonl")
    rows[0]["input"][0]["name"] = "input2"
    with pytest.raises(mf.MelfeedError, match=r"line 1: utt00: it has input2 \(array\).* others have input1"):
        mf.open(write_rows(folder / "manifest.jsonl", rows))


def test_A4_a_store_of_sounds_has_a_length():
    with mf.SoundHDF5(GOLDEN / "asr_sound_hdf5/corpus/data/input1.flac.h5") as sounds:
        assert len(sounds) == 6


def test_A5_paths_hold_colons_and_h5_is_guessed(tmp_path):
    (tmp_path / "12:30").symlink_to(GOLDEN / "asr_hdf5/corpus/data")
    corpus = manifest(tmp_path, {"feat": "12:30/input1.h5:utt02"})
    np.testing.assert_array_equal(corpus["u0"]["input1"], expected_of("asr_hdf5")["input1.utt02"])


@pytest.mark.parametrize(("name", "dtype"), [("asr_vec", np.float32), ("asr_sound", np.int16)])
def test_A6_flat_inputs_are_padded_as_inputs(name, dtype):
    batch, short = mf.collate(corpus_of(name), "asr", ["utt02", "utt01"]), expected_of(name)["input1.utt02"]
    assert batch["input1"].dtype == dtype
    assert batch["input1_lengths"][1] == len(short)
    np.testing.assert_array_equal(batch["input1"][1], np.pad(short, (0, batch["input1"].shape[1] - len(short))))


def test_A7_transforms_never_alter_what_is_kept_in_memory():
    corpus = corpus_of("asr_mat", keep_all_data_on_mem=True)
    transforms = [lambda x: np.add(x, 1, out=x), {"type": "time_mask", "T": 4, "inplace": True}]
    first, second = (mf.collate(corpus, "asr", corpus.ids, transforms=transforms, train=True) for _ in range(2))
    assert_same(first, second)
    assert_same_corpus(corpus, corpus_of("asr_mat"))


def test_A8_a_command_is_refused(tmp_path):
    with pytest.raises(mf.MelfeedError, match=r"line 1: u0: .* is a shell command, which is not run"):
        manifest(tmp_path, {"feat": f"touch {tmp_path}/ran |", "shape": [3, 2]})
    assert not (tmp_path / "ran").exists()


def test_A9_plans_shuffle_and_neither_twins_nor_misfits_pass(tmp_path):
    corpus = corpus_of("asr_npz")
    loader = mf.Loader(corpus, mf.recipe("asr", sort_in_input_length=False), batch_size=4, order="shuffle")
    orders = {tuple(name for batch in loader for name in batch["ids"]) for _ in range(5)}
    assert len(orders) > 1
    assert all(sorted(order) == corpus.ids for order in orders)
    with pytest.raises(mf.MelfeedError, match="batch_bins=320 cannot hold every utterance: utt01 needs 322"):
        mf.Loader(corpus, "asr", batch_bins=320, order="input")  # 17 frames of 8, and 6 tokens of 31
    rows = read_rows(GOLDEN / "asr_npz/corpus/manifest.jsonl")
    with pytest.raises(mf.MelfeedError, match="line 7: utt00: this id is also on line 1"):
        mf.open(write_rows(tmp_path / "manifest.jsonl", rows + rows[:1]))
    entry = json.dumps(rows[0])
    (tmp_path / "data.json").write_text(f'{{"utts": {{"a": {entry}, "a": {entry}}}}}')
    with pytest.raises(mf.MelfeedError, match="a: this id is also used earlier"):
        mf.open(tmp_path / "data.json")


def test_A10_a_float_wav_is_scaled_to_int16(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.5, -0.25], 8000, "FLOAT")
    item = manifest(tmp_path, {"feat": "a.wav", "filetype": "sound", "shape": [0.1, 80]})["u0"]
    assert (item["input1"].tolist(), item["input1"].dtype, item["rate"]) == ([16384, -8192], np.int16, 8000)


def test_stated_lengths_are_hints_unless_trusted(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((11, 2), np.float32))
    entries = [{"feat": "a.npy", "shape": [10, 2]}] * 2
    corpus = manifest(tmp_path, *entries)
    assert [batch["input1"].shape for batch in mf.Loader(corpus, "asr", max_frames=20)] == [(1, 11, 2)] * 2
    assert corpus.save(tmp_path / "store").lengths("input1").tolist() == [11, 11]
    trusting = manifest(tmp_path, *entries, trust_lengths=True)
    assert trusting.lengths("input1").tolist() == [10, 10]
    with pytest.raises(mf.MelfeedError, match="u0: its input1 has length 11, but the manifest says 10"):
        trusting["u0"]


def test_espnets_json_is_the_same_corpus(tmp_path):
    rows = read_rows(GOLDEN / "asr_multi_input_output/corpus/manifest.jsonl")
    (tmp_path / "data_unigram5000.json").write_text(json.dumps({"utts": {r.pop("utt"): r for r in rows}}, indent=4))
    corpus = mf.open(tmp_path, root=GOLDEN / "asr_multi_input_output/corpus")
    assert_same_corpus(corpus, corpus_of("asr_multi_input_output"))
    axes = {name: field.axis for name, field in corpus.fields.items() if field.axis != "utterance"}
    assert axes == {"input1": "frame", "input2": "input2", "target1": "token", "target2": "target2"}


def test_real_manifests_open_without_their_files(data):
    espnet = mf.open(data / "espnet1_json")
    assert (len(espnet), espnet.lengths("input1")[0], espnet.lengths("target1")[0]) == (10, 426, 12)
    assert list(espnet.fields) == ["input1", "target1", "text", "speaker", "target_size"]
    assert {finding.rule for finding in mf.check(espnet, "asr")} == {"E23"}
    tokenised, raw = (mf.open(data / "paddlespeech/data" / name) for name in ("manifest.test", "manifest.test.raw"))
    assert (len(tokenised), len(raw), list(raw.fields)) == (1000, 7176, ["input1", "rate", "text"])
    batch = mf.collate(tokenised, mf.recipe("asr", load_input=False), ["BAC009S0764W0314"])
    assert batch["target1"].tolist() == [[2020, 3107, 487, 1132, 30, 1771, 3598, 1455, 1457, 4086]]
    with pytest.raises(mf.MelfeedError, match=r"BAC009S0764W0317: /home/.*W0317.wav: no such file.*root="):
        tokenised.lengths("input1")
    with pytest.raises(mf.MelfeedError, match=r"several manifests: manifest.test, manifest.test.raw"):
        mf.open(data / "paddlespeech/data")


def test_the_older_schema_feeds_fbank_within_a_budget(tmp_path):
    rows = [
        {"utt": row["utt"], "feat": f"/elsewhere/{row['input'][0]['feat']}", "feat_shape": [9.5], "token_id": [3, 4]}
        for row in read_rows(GOLDEN / "transform_fbank_kaldi/corpus/manifest.jsonl")
    ]
    folder, expected = GOLDEN / "transform_fbank_kaldi/corpus", expected_of("transform_fbank_kaldi")
    corpus = mf.open(write_rows(tmp_path / "manifest.dev", rows), root=folder)
    batches = list(mf.Loader(corpus, "asr", max_frames=12, transforms=folder / "preprocess.yaml", train=False))
    assert [batch["input1"].shape[:2] for batch in batches] == [(2, 6), (2, 5), (2, 3)]
    np.testing.assert_allclose(batches[1]["input1"][0], expected["input1.utt05"], atol=1e-3)
    with pytest.raises(mf.MelfeedError, match="8000"):
        mf.collate(corpus, "asr", ["utt00"], transforms=[{"type": "fbank_kaldi", "fs": 16000}])


def test_categories_never_share_a_batch(tmp_path):
    rows = read_rows(GOLDEN / "asr_npz/corpus/manifest.jsonl")
    for row in rows[1::2]:
        row["category"] = "far"
    corpus = mf.open(write_rows(tmp_path / "manifest.jsonl", rows), root=GOLDEN / "asr_npz/corpus")
    batches = [batch["ids"] for batch in mf.Loader(corpus, "asr", batch_size=2, order="input")]
    assert batches == [["utt00", "utt04"], ["utt02"], ["utt01", "utt03"], ["utt05"]]


def test_subsampling_and_the_first_entries_alone():
    recipe = mf.recipe("asr", subsampling_factor=3, load_aux_input=False, load_aux_output=False)
    batch = mf.collate(corpus_of("asr_multi_input_output"), recipe, ["utt01", "utt02"])
    assert list(batch) == ["input1", "input1_lengths", "target1", "target1_lengths", "ids"]
    assert batch["input1_lengths"].tolist() == [6, 2]
    np.testing.assert_array_equal(batch["input1"][0], expected_of("asr_multi_input_output")["input1.utt01"][::3])


def test_a_manifest_of_shapes_alone_says_so_when_it_is_read():
    with pytest.raises(mf.MelfeedError, match="u00: the manifest names no file"):
        mf.collate(corpus_of("asr_batch_plans"), "asr", ["u00"])
