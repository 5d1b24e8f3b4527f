"""The faults of the singing model's loader (S), each as it should behave, and its files as people save them."""

import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare
from systems.cases import GOLDEN, assert_same, assert_same_corpus, copy_of, corpus_of, replace, verdicts

import melfeed as mf
from melfeed.formats import singing

FIRST = "en000a_part_000"
HEADER = "PHONEME,PITCH,DURATION_FRAMES,SYLLABLE_DURATION_FRAMES,SYLLABLE_POS,INTENSITY,HNR,F0,VOICED_FRAC"
LABELS = f"{HEADER},SAMPLE_PROPABILITY\n1,1,3,3,1,58.5,6.25,0.0,0.0,0.5\n7,64,5,5,2,51.4,36.3,211.3,1.0,0.5\n"


@pytest.fixture
def folder(tmp_path):
    return copy_of("singing_default", tmp_path)


def song(folder, labels, key="a", encoding="utf-8"):
    frames = {"mel": np.zeros((8, 2), np.float32), "voiced": np.ones(8, bool)}
    frames |= dict.fromkeys(["f0", "intensity", "hnr"], np.full(8, 200.0))
    for name in ("csv", "mel"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / f"csv/{key}.csv").write_bytes(labels.encode(encoding))
    (folder / f"mel/csd-mel-{key}.pkl").write_bytes(pickle.dumps(frames))
    return folder


def test_S1_stray_files_are_ignored_and_a_missing_pickle_is_one_finding(folder):
    for name in (f"{FIRST}.txt", ".DS_Store", f"._{FIRST}.csv"):
        (folder / "csv" / name).write_bytes(b"\0\5")
    assert_same_corpus(mf.open(folder), corpus_of("singing_default"))
    (folder / f"csv/{FIRST}.csv").rename(folder / "csv/take.2.csv")
    corpus = mf.open(folder)
    (finding,) = mf.check(corpus, "singing")
    assert (finding.id, finding.rule) == ("take.2", "E23")
    assert "csd-mel-take.2.pkl: no such file" in finding.message
    with pytest.warns(mf.MelfeedWarning, match="left out take.2"):
        (batch,) = mf.Loader(corpus, "singing", batch_size=8, train=False)
    assert sorted(batch["ids"]) == corpus.ids[:-1]
    (folder / f"mel/csd-mel-{FIRST}.pkl").rename(folder / "mel/csd-mel-take.2.pkl")
    assert mf.check(folder, "singing") == []


def test_S2_a_pickle_runs_nothing(folder):
    class Creates:
        def __reduce__(self):
            return open, (str(folder / "created"), "w")

    (folder / f"mel/csd-mel-{FIRST}.pkl").write_bytes(pickle.dumps({"mel": Creates()}))
    assert verdicts(mf.check(folder, "singing")) == [(FIRST, "E23")]
    assert not (folder / "created").exists()


def test_S2_the_rules_hold_with_assertions_off(tmp_path):
    song(tmp_path, LABELS[: LABELS.index("7,64")])
    script = "import sys, melfeed as mf; print(mf.check(sys.argv[1], 'singing')[0].rule)"
    command = [sys.executable, "-O", "-B", "-c", script, tmp_path]  # -B leaves no optimised bytecode behind
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "E2\n"


def messages(*ids, **options):
    findings = mf.check(corpus_of("singing_rules").select(ids), mf.recipe("singing", **options))
    return [f"{finding.rule} {finding.message}" for finding in findings]


def test_S3_infinities_short_tracks_and_blanks_are_called_what_they_are():
    infinite, short, blank = messages("x_infinite_mel", "x_short_frame_tracks", "x_blank_phoneme")
    assert infinite.startswith(("E20 its mel holds inf", "E20 its mel holds -inf"))
    assert short.startswith("E22 its f0_target has length")
    assert "x_blank_phoneme.csv, line 3: its PHONEME is blank" in blank


def test_S4_durations_are_tested_before_they_are_binned():
    ids = ("e05_syllable_duration_zero", "w2_negative_syllable_duration", "e17_varies_within_one_bin")
    assert [message.split()[0] for message in messages(*ids, bin_durations_count=10)] == ["E5", "E5", "E17"]


def test_S5_statistics_skip_rests_and_count_rejections(tmp_path):
    rests = LABELS.replace("7,64", "7,1")
    assert "lowest_note" not in mf.info(mf.open(song(tmp_path, rests)))["statistics"]
    song(song(tmp_path, LABELS, "b"), LABELS.replace("7,64", "0,50"), "c")
    figures = mf.info(mf.open(tmp_path), "singing")["statistics"]
    assert (figures["utterances"], figures["rejected"], figures["lowest_note"]) == (2, 1, 64)


def test_S6_ranks_share_one_weighted_draw_for_each_epoch(tmp_path):
    weights = [1, 1, 1, 0.75, 0.5, 0.25, 0.25, 0]  # they sum to 4.75, so an epoch is five draws
    for key, weight in enumerate(weights):
        song(tmp_path, LABELS.replace("0.0,0.5", f"0.0,{weight}"), str(key))
    corpus = mf.open(tmp_path).save(tmp_path / "store")

    def epochs(**ranks):
        loader = mf.Loader(corpus, "singing", batch_size=3, order="shuffle", threads=0, **ranks)
        return [[batch["ids"] for batch in loader] for _ in range(300)]

    whole = epochs()
    shares = zip(epochs(rank=0, world_size=2), epochs(rank=1, world_size=2), strict=True)
    assert [first + second for first, second in shares] == whole
    assert {tuple(map(len, batches)) for batches in whole} == {(3, 2)}
    draws = [batches[0] + batches[1] for batches in whole]
    counts = Counter(name for drawn in draws for name in drawn)
    assert "7" not in counts
    assert chisquare([counts[str(key)] for key in range(7)], np.array(weights[:7]) * 1500 / 4.75).pvalue > 1e-3
    assert any(len(set(drawn)) < 4 for drawn in draws)  # with replacement


SAVED = {
    "semicolons and decimal commas": LABELS.replace(",", ";").replace(".", ","),
    "tabs": LABELS.replace(",", "\t"),
    "quoted decimal commas": LABELS.replace("58.5", '"58,5"'),
    "a mark and CRLF": "\ufeff" + LABELS.replace("\n", "\r\n"),
    "whole numbers as floats": LABELS.replace("7,64", "7.0,64.00"),
    "a header in words": LABELS.lower().replace("_", " ").replace(",", ", "),
    "a title and empty rows": f"Phoneme durations, take 2,,\n,,,\n{LABELS},,,,\n\n",
    "a column of row numbers": "".join(f"{k or ''},{line}\n" for k, line in enumerate(LABELS.splitlines())),
    "the weight spelt right, and given once": LABELS.replace("PROPA", "PROBA").replace("1.0,0.5", "1.0,"),
}


@pytest.mark.parametrize("labels", SAVED.values(), ids=SAVED)
def test_labels_as_spreadsheets_save_them(labels, tmp_path):
    item = mf.open(song(tmp_path / "saved", labels))["a"]
    assert_same(item, mf.open(song(tmp_path / "clean", LABELS))["a"])
    assert (item["note"].tolist(), item["weight"], item["phone_hnr"][0]) == ([1, 64], 0.5, 6.25 / 60.7)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7,64", "7,64.5", "line 3: its PITCH is '64.5', where a whole number belongs"),
        ("7,64", "7,E4", "line 3: its PITCH is 'E4', which is not a number"),
        ("5,5,2", '5,"1,000",2', "line 3: its SYLLABLE_DURATION_FRAMES is '1,000', which may be thousands"),
        ("58.5", "58,5", "line 2: it has 11 cells, and the header 10"),
        ("211.3,1.0,0.5", "21", "line 3: it has 8 cells"),
        ("7,64", '"7,64', "line 3: it is not CSV"),
        ("HNR", "F0", "line 1: 2 columns are named F0"),
        ("HNR", "OTHER", "line 1: 0 columns are named HNR"),
        (LABELS, "", "line 1: no line names the columns"),
        ("7,64", "é,64", "line 3: byte 0xe9 is not utf-8"),
    ],
)
def test_a_bad_csv_is_the_error_of_its_utterance_alone(old, new, message, tmp_path):
    corpus = mf.open(song(song(tmp_path, LABELS, "b"), LABELS.replace(old, new), encoding="cp1252"))
    with pytest.raises(mf.MelfeedError, match=f"utterance a: .*a.csv, {message}"):
        mf.collate(corpus, "singing", ["b", "a"])
    assert verdicts(mf.check(corpus, "singing")) == [("a", "E23")]


@pytest.mark.parametrize(
    ("change", "message"), [({"hnr": None}, "but no hnr"), ({"f0": np.zeros((8, 1))}, r"its f0 is float64 \(8, 1\)")]
)
def test_a_pickle_must_hold_each_track(change, message, tmp_path):
    file = song(tmp_path, LABELS) / "mel/csd-mel-a.pkl"
    frames = pickle.loads(file.read_bytes()) | change
    file.write_bytes(pickle.dumps({key: value for key, value in frames.items() if value is not None}))
    with pytest.raises(mf.MelfeedError, match=message):
        mf.open(tmp_path)["a"]


def test_a_pickle_is_read_once_for_a_batch(tmp_path, monkeypatch):
    for key in range(70):
        song(tmp_path, LABELS, str(key))
    reads, read, store = Counter(), singing.read_arrays, tmp_path / "store"
    monkeypatch.setattr(singing, "read_arrays", lambda file: reads.update([file]) or read(file))
    for use in (lambda c: mf.collate(c, "singing", c.ids), lambda c: mf.check(c, "singing"), lambda c: c.save(store)):
        use(mf.open(tmp_path))
        assert (len(reads), set(reads.values())) == (70, {1})
        reads.clear()


def test_the_folders_can_have_any_names(folder):
    (folder / "csv").rename(folder / "labels")
    (folder / "mel").rename(folder.parent / "frames")
    corpus = mf.open(folder, "singing", label_path="labels", mel_path=folder.parent / "frames")
    assert_same_corpus(corpus, mf.open(GOLDEN / "singing_default/corpus"))
    with pytest.raises(mf.MelfeedError, match="label_path="):
        mf.open(folder, "singing")


def test_without_validation_nothing_is_left_out(folder):
    replace(folder / f"csv/{FIRST}.csv", "\n1,1,", "\n0,1,")
    (batch,) = mf.Loader(mf.open(folder), mf.recipe("singing", validate=False), batch_size=8, train=False)
    assert FIRST in batch["ids"]
