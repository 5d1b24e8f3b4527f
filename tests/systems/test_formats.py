"""What all five readers promise: recognition, paths, findings, and any format feeding any recipe."""

import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from systems.cases import (
    GOLDEN,
    assert_same,
    assert_same_corpus,
    case_of,
    copy_of,
    corpus_of,
    read_rows,
    replace,
    verdicts,
    write_rows,
)

import melfeed as mf

FORMATS = {
    "deepvoice3_multi_speaker": "deepvoice3",
    "mtts_three_streams": "mtts",
    "speedyspeech_spk_id": "paddlespeech",
    "mlm_waveform": "paddlespeech",
    "asr_npy": "asr",
    "singing_default": "singing",
}
TEXTS = (".txt", ".jsonl", ".scp", ".vocab", ".yaml", ".csv")
each_format = pytest.mark.parametrize("name", FORMATS)


def files_of(folder, *suffixes):
    return sorted(file for file in folder.rglob("*") if file.suffix in suffixes)


@each_format
def test_a_manifest_or_its_folder_is_recognised(name):
    manifest = GOLDEN / name / "corpus" / case_of(name).get("manifest", "csv")
    corpus = mf.open(manifest, format=FORMATS[name])
    for path in {manifest, manifest.parent, GOLDEN / name / "corpus"}:
        assert mf.open(path).ids == corpus.ids
        assert mf.check(path) == []


@each_format
def test_the_wrong_format_is_an_error_of_ours(name):
    manifest = GOLDEN / name / "corpus" / case_of(name).get("manifest", "")
    for other in set(FORMATS.values()) - {FORMATS[name]}:
        for path in (manifest, manifest.parent):
            with pytest.raises(mf.MelfeedError):
                mf.open(path, format=other)


def test_an_ljspeech_list_named_train_txt_stays_one(tmp_path):
    (tmp_path / "train.txt").write_text("a|Save it as a.npy|Save it as a.npy\n")
    assert "audio" in mf.open(tmp_path / "train.txt").fields


@each_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_files_as_windows_saves_them(name, encoding, tmp_path):
    folder = copy_of(name, tmp_path)
    for file in files_of(folder, *TEXTS):
        file.write_bytes((file.read_text(encoding="utf-8") + "\n").replace("\n", " \r\n").encode(encoding))
    options = {"encoding": encoding} if encoding == "utf-16" else {}
    assert_same_corpus(mf.open(folder, **options), mf.open(GOLDEN / name / "corpus"))
    if encoding == "utf-16":
        with pytest.raises(mf.MelfeedError, match=r"line 1.*encoding="):
            mf.open(folder)[0]


@each_format
@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:-9])])
def test_a_missing_or_cut_array_is_one_finding(name, damage, tmp_path):
    folder = copy_of(name, tmp_path)
    damage(file := next(file for file in files_of(folder, ".npy", ".pkl") if "stats" not in file.name))
    corpus = mf.open(folder)
    (finding,) = mf.check(corpus)
    assert (finding.rule, file.name in finding.message) == ("E23", True)
    with pytest.raises(mf.MelfeedError, match=f"utterance {finding.id}: .*{file.name}"):
        corpus[finding.id]


@each_format
def test_arrays_kept_in_memory_are_read_once(name, tmp_path):
    corpus = mf.open(folder := copy_of(name, tmp_path), keep_all_data_on_mem=True)
    list(corpus)
    shutil.rmtree(folder)
    assert_same_corpus(corpus, mf.open(GOLDEN / name / "corpus"))


@each_format
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.data())
def test_any_slip_in_a_text_file_is_read_or_reported(name, tmp_path, data):
    folder = tmp_path / name if (tmp_path / name).exists() else copy_of(name, tmp_path)
    file = data.draw(st.sampled_from(files_of(folder, *TEXTS)))
    text = file.read_text(encoding="utf-8")
    start = data.draw(st.integers(0, len(text)))
    slip = data.draw(st.text('09-.e"[]{},:| \nx', max_size=3) | st.sampled_from(["null", "1e99", "[]", "NaN"]))
    file.write_text(text[:start] + slip + text[start + data.draw(st.integers(0, 6)) :], encoding="utf-8")
    try:
        findings = mf.check(folder, format=FORMATS[name])
        assert all(finding.message for finding in findings)
    except mf.MelfeedError:
        pass
    finally:
        file.write_text(text, encoding="utf-8")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2**70) | st.floats() | st.sampled_from(["", "a", "1 2", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["feat", "shape", "name"]), inner),
    max_leaves=4,
)


@pytest.mark.parametrize("name", ["asr_npy", "mlm_waveform"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.data())
def test_any_value_in_a_row_spoils_only_that_row(name, tmp_path, data):
    rows = read_rows(GOLDEN / name / "corpus" / case_of(name)["manifest"])
    target = data.draw(st.sampled_from([rows[2], *rows[2].get("input", []), *rows[2].get("output", [])]))
    target[data.draw(st.sampled_from(sorted(target)))] = data.draw(JSON)
    findings = mf.check(write_rows(tmp_path / "rows.jsonl", rows), root=GOLDEN / name / "corpus")
    assert len(findings) <= 1
    assert all(finding.line == 3 or finding.id == "utt02" for finding in findings)


def test_check_lists_every_problem_and_reads_the_rest(tmp_path):
    folder = copy_of("asr_npy", tmp_path)
    replace(folder / "manifest.jsonl", '"utt": "utt00"', '"utt" "utt00"')
    replace(folder / "manifest.jsonl", 'utt01.npy", "filetype": "npy"', 'utt01.npy", "filetype": "numpy"')
    (folder / "data/input1_utt05.npy").unlink()
    found = [(finding.id, finding.rule, finding.line) for finding in mf.check(folder, "asr")]
    assert found == [("", "E26", 1), ("utt01", "E26", 2), ("utt05", "E23", None)]


def test_paths_from_the_working_folder_or_a_folder_above(tmp_path, monkeypatch):
    folder = copy_of("asr_scp", tmp_path)
    for place in (folder / "dump/train", tmp_path / "apart"):
        place.mkdir(parents=True)
        shutil.copy(folder / "manifest.jsonl", place)
    assert_same_corpus(mf.open(folder / "dump/train"), corpus_of("asr_scp"))
    monkeypatch.chdir(folder)
    corpus = mf.open(tmp_path / "apart")
    monkeypatch.chdir(tmp_path)
    assert_same_corpus(corpus, corpus_of("asr_scp"))


def test_speakers_written_as_floats_are_the_same(tmp_path):
    file = copy_of("deepvoice3_multi_speaker", tmp_path) / "train.txt"
    file.write_text(file.read_text().replace("\n", ".0\n"))
    assert_same_corpus(mf.open(file), corpus_of("deepvoice3_multi_speaker"))


def test_the_speaker_filter_names_the_speakers_there_are():
    with pytest.raises(mf.MelfeedError, match=r"speaker_id=7.*only the speakers 0, 1, 2"):
        corpus_of("deepvoice3_multi_speaker", speaker_id=7)


def test_the_real_mtts_config_and_vocabularies(data, tmp_path):
    (tmp_path / "train").mkdir()
    np.save(tmp_path / "a.npy", np.zeros((80, 5), np.float32))
    for name, values in {
        "wav": "a.wav",
        "mel": "a.npy",
        "dur": "2 3",
        "py": "a1 zuo5",
        "gp": "sil 一",
        "spk": "9 9",
    }.items():
        (tmp_path / f"train/{name}.scp").write_text(f"a {values}\n", encoding="utf-8")
    corpus = mf.open(data / "mandarin_tts/aishell3", root=tmp_path)
    batch = mf.collate(corpus, "mtts", ["a"])
    assert (batch["tokens"].tolist(), batch["mels"].shape) == ([[[1, 1914]], [[0, 1]], [[9, 9]]], (1, 5, 80))
    assert corpus.frontend.decode([1], "tokens2") == ["一"]
    with pytest.raises(mf.MelfeedError, match=r"split='eval' is not known.*Choose from: train"):
        mf.open(data / "mandarin_tts/aishell3", split="eval")


def test_an_mtts_token_must_have_exactly_one_id(tmp_path):
    folder = copy_of("mtts_time_major", tmp_path)
    replace(folder / "train/py.scp", "SSB00010001 sil", "SSB00010001 xx9")
    assert verdicts(mf.check(folder)) == [("SSB00010001", "E28")]
    replace(folder / "py.vocab", "hao3\n", "a1\n")
    with pytest.raises(mf.MelfeedError, match=r"py.vocab, line 2: 'a1' has the ids 0 and 1"):
        mf.open(folder)


@pytest.fixture
def dump(tmp_path):
    """A dump with a train and a dev subset, made on another machine."""
    dump = copy_of("fastspeech2_single", tmp_path) / "dump"
    for kind in ("raw", "norm"):
        shutil.copytree(dump / "train" / kind, dump / "dev" / kind)
        rows = read_rows(dump / "train" / kind / "metadata.jsonl")
        for subset, part in (("train", rows[:4]), ("dev", rows[4:])):
            paths = [{key: f"/old/dump/{subset}/{kind}/{row[key]}" for key in ("speech", "pitch")} for row in part]
            write_rows(dump / subset / kind / "metadata.jsonl", [a | b for a, b in zip(part, paths, strict=True)])
    return dump


def test_a_dump_opens_whole_or_in_parts(dump):
    whole = mf.open(dump)
    assert whole.splits == {"train": 4, "dev": 2}
    assert whole.fields["mel"].normalized
    assert [batch["text"].shape[0] for batch in mf.Loader(whole, "fastspeech2", batch_size=8)] == [4]
    want = mf.collate(corpus_of("fastspeech2_single"), "fastspeech2", ["utt04", "utt05"])
    for corpus in (whole.split("dev"), mf.open(dump / "dev"), mf.open(dump / "dev/norm")):
        assert_same(mf.collate(corpus, "fastspeech2", corpus.ids), want)
    shutil.rmtree(dump / "dev/norm")
    assert not mf.open(dump).fields["mel"].normalized
    shutil.rmtree(dump / "train/raw")
    with pytest.raises(mf.MelfeedError, match="neither all norm nor all raw"):
        mf.open(dump)


def test_dev_takes_the_statistics_of_train(dump):
    raw, norm = mf.open(dump / "dev/raw"), mf.open(dump / "dev/norm")
    assert raw.frontend == norm.frontend
    for name, key in (("mel", "speech"), ("pitch", "pitch"), ("energy", "energy")):
        np.testing.assert_allclose(mf.collate(raw, "fastspeech2", [0])[key][0], norm[0][name], atol=1e-6)
        np.testing.assert_allclose(norm.frontend.denormalize(norm[0][name], name), raw[0][name], atol=1e-5)
    assert raw.frontend.decode(raw[0]["tokens"]) == read_rows(dump / "dev/raw/metadata.jsonl")[0]["phones"]


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("raw", {"phones": ["zh"] * 8}, "in its phones, the symbol 'zh' is not in phone_id_map.txt"),
        ("raw", {"speaker": "dora"}, "in its speaker, the symbol 'dora' is not in speaker_id_map.txt"),
        ("norm", {"text": [99] * 8}, "its text holds 99, but the ids of phone_id_map.txt end at"),
    ],
)
def test_an_unknown_symbol_is_an_error(dump, kind, change, message):
    rows = read_rows(file := dump / "train" / kind / "metadata.jsonl")
    rows[1] |= change
    with pytest.raises(mf.MelfeedError, match=f"line 2: utt01: {message}"):
        mf.open(write_rows(file, rows))
    assert verdicts(mf.check(file)) == [("utt01", "E28")]


def test_a_raw_dump_needs_its_maps_and_whole_statistics(dump):
    np.save(dump / "train/speech_stats.npy", np.zeros(8))
    with pytest.raises(mf.MelfeedError, match=r"speech_stats.npy: its shape is \(8,\)"):
        mf.open(dump / "dev/raw")
    (dump / "phone_id_map.txt").unlink()
    with pytest.raises(mf.MelfeedError, match=r"needs phone_id_map.txt"):
        mf.open(dump / "dev/raw")


def test_an_id_in_two_subsets_is_an_error(dump):
    replace(dump / "dev/norm/metadata.jsonl", '"utt_id": "utt04"', '"utt_id": "utt00"')
    with pytest.raises(mf.MelfeedError, match="line 1: utt00: this id is also in the subset train"):
        mf.open(dump)


def test_vits_normalises_the_spectra_of_a_raw_dump_and_not_its_waves(tmp_path):
    dump = copy_of("vits", tmp_path) / "dump"
    (dump / "train/norm").rename(dump / "train/raw")
    mean, deviation = np.load(dump / "train/feats_stats.npy")
    batch, item = mf.collate(mf.open(dump), "vits", [0]), corpus_of("vits")[0]
    np.testing.assert_allclose(batch["feats"][0], (item["linear"] - mean) / deviation, atol=1e-6)
    np.testing.assert_array_equal(batch["speech"][0], item["audio"])


# The recipes that each corpus has the fields for. Any other must say what is lacking.
MEL_AND_TOKENS = {"tacotron2", "transformer-tts", "asr"}
ALIGNED = MEL_AND_TOKENS | {"mtts", "ernie-sat"}
FEEDS = {
    "deepvoice3_r1_ds4": {"deepvoice3"},
    "mtts_three_streams": ALIGNED,
    "fastspeech2_spk_id": ALIGNED | {"fastspeech2"},
    "speedyspeech_single": ALIGNED | {"speedyspeech"},
    "vits": {"vits", "asr"},
    "mlm_waveform": {"ernie-sat-waveform", "asr"},
    "asr_mat": MEL_AND_TOKENS,
    "asr_sound": {"asr"},
    "singing_default": ALIGNED | {"singing"},
}
RECIPES = set().union(*FEEDS.values())


@pytest.mark.parametrize("name", FEEDS)
def test_any_format_feeds_any_recipe_whose_fields_it_has(name):
    corpus = corpus_of(name)
    first = corpus[0]
    tokens = first.get("tokens", first.get("target1"))
    for recipe in sorted(FEEDS[name] - {"deepvoice3"}):
        chosen = mf.recipe(recipe, **case_of(name)["options"] if recipe == "ernie-sat-waveform" else {})
        batch = mf.collate(corpus, chosen, [0])
        key = next(key for key in ("text", "phones", "tokens", "target1") if key in batch)
        np.testing.assert_array_equal(batch[key].ravel()[: len(tokens)], tokens)
        assert sum(len(batch["ids"]) for batch in mf.Loader(corpus, chosen, batch_size=4, train=False)) == len(corpus)
    for recipe in RECIPES - FEEDS[name]:
        with pytest.raises(mf.MelfeedError, match=f"the {recipe} recipe needs .*, which the corpus lacks. For "):
            mf.collate(corpus, recipe, [0])


def test_a_recipe_says_what_is_lacking_and_how_to_derive_it():
    with pytest.raises(
        mf.MelfeedError, match=r"needs durations, pitch, energy, which.*`prepare` derives it from audio"
    ):
        mf.Loader(corpus_of("tacotron2_single"), "fastspeech2", batch_size=2)


def test_a_recognition_manifests_matrix_is_another_recipes_mel():
    corpus = corpus_of("asr_mat")
    speech = mf.collate(corpus, "tacotron2", ["utt01", "utt02"])
    np.testing.assert_array_equal(speech["speech"], mf.collate(corpus, "asr", ["utt01", "utt02"])["input1"])
    assert speech["text"].min() == 0
    assert speech["spk_id"].tolist() == [int(corpus[name]["speaker"][-1]) for name in speech["ids"]]
