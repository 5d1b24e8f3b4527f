import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import soundfile
from samples import RATE, aligned_items, tone, write_recordings, write_textgrid

import melfeed as mf
from melfeed.checks.rules import RULES
from melfeed.corpus import audio
from melfeed.corpus.store.mapped import MappedArrays


def verdicts(findings):
    return [(finding.id, finding.rule) for finding in findings]


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "melfeed", *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    write_recordings(tmp_path, 20)
    return tmp_path


def wav(folder, number):
    return folder / "corpus" / "wavs" / f"c{number:03d}.wav"


def retype(folder, old, new):
    file = folder / "corpus" / "metadata.csv"
    file.write_text(file.read_text().replace(old, new))


def test_each_fault_planted_in_recordings_is_found_on_its_utterance(folder):
    assert mf.check(folder / "corpus", "fastspeech2", alignments=folder / "grids") == []
    wav(folder, 0).unlink()
    wav(folder, 1).write_bytes(wav(folder, 1).read_bytes()[:5000])
    wav(folder, 2).write_text("no audio")
    shutil.copy(wav(folder, 3), wav(folder, 4))
    soundfile.write(wav(folder, 5), (4 * tone(0.5)).clip(-1, 1), RATE)
    soundfile.write(wav(folder, 6), np.zeros(RATE // 2), RATE)
    soundfile.write(wav(folder, 7), np.concatenate([np.zeros(2 * RATE), tone(0.5)]), RATE)
    write_textgrid(folder / "grids/c007.TextGrid", [(0, 2, ""), (2, 2.5, "b")])
    soundfile.write(wav(folder, 8), tone(0.5, rate=16000), 16000)
    soundfile.write(wav(folder, 9), np.stack([tone(0.5, 300)] * 2, axis=1), RATE)
    soundfile.write(wav(folder, 10), np.random.default_rng(0).normal(0, 0.1, RATE // 2), RATE)
    retype(folder, "Clip 11.", "The transcript of a much longer recording.")
    retype(folder, "Clip 12.", " ")
    retype(folder, "Clip 19.\n", "Clip 19.\nc013|Again.\n")
    write_textgrid(folder / "grids/c014.TextGrid", [(0, 0.5, "spn")])
    write_textgrid(folder / "grids/c015.TextGrid", [(0, 0.9, "b")])
    soundfile.write(wav(folder, 16), tone(0.001), RATE)
    common = {
        0: "E23",
        1: "E23",
        2: "E23",
        4: "W7",
        5: "W11",
        7: "W12",
        8: "W14",
        9: "W15",
        11: "W8",
        13: "E26",
        16: "E23",
    }

    def expected(own):
        return [(f"c{number:03d}", rule) for number, rule in sorted((common | own).items())]

    findings = mf.check(folder / "corpus")
    assert sorted(verdicts(findings)) == expected({6: "W10", 10: "W13", 12: "E25"})
    assert mf.check(folder / "corpus", threads=0) == findings
    places = {finding.id: (finding.file, finding.line) for finding in findings}
    assert places["c005"] == (str(wav(folder, 5)), None)
    assert places["c012"] == (str(folder / "corpus/metadata.csv"), 13)
    aligned = mf.check(folder / "corpus", "fastspeech2", alignments=folder / "grids")
    assert sorted(verdicts(aligned)) == expected({6: "E18", 10: "E18", 12: "W16", 14: "W9", 15: "E27"})
    assert "metadata.csv" not in str(next(finding for finding in aligned if finding.rule == "E27"))


@pytest.mark.parametrize("place", ["file", "floats", "int16"])
def test_clipping_in_one_channel_is_found_though_the_mix_has_no_flat_top(place, tmp_path):
    items = []
    for name, gain in ("clean", 1), ("clipped", 4):
        samples = np.stack([tone(0.5, 310), (gain * tone(0.5)).clip(-1, 1)], axis=1)
        soundfile.write(file := tmp_path / f"{name}.wav", samples, RATE)
        held = {"floats": samples, "int16": soundfile.read(file, dtype="int16")[0]}
        items.append(
            {"id": name, "audio": file} if place == "file" else {"id": name, "audio": held[place], "rate": RATE}
        )
    (finding,) = mf.check(mf.from_items(items))
    assert (finding.id, finding.rule) == ("clipped", "W11")
    assert "channel 1" in finding.message


def test_each_fault_planted_in_features_is_found_and_causes_no_other():
    items = list(aligned_items(14, split=lambda number: "val" if number == 13 else "train"))
    frontend = mf.from_items([{"id": "a", "tokens": list(map(str, range(29)))}]).frontend
    assert [f for f in mf.check(mf.from_items(items, frontend=frontend), "fastspeech2") if f.rule != "W8"] == []
    items[0]["mel"][0, 1] = np.nan
    items[1]["energy"][0] = np.inf
    items[2]["durations"] = np.append(items[2]["durations"], 4)
    items[3]["durations"][0] += 1
    items[4]["tokens"][0] = 30
    items[5]["tokens"] = items[5]["tokens"][:0]
    items[6]["pitch"][:] = 0
    items[7] = items[13] | {"id": "u007", "split": "train"}
    items[8]["mel"][0, 0], items[8]["tokens"][0] = np.nan, -1
    items[8]["pitch"][:] = 0
    corpus = mf.from_items(items, frontend=frontend)
    errors = [finding for finding in mf.check(corpus, "fastspeech2") if finding.rule != "W8"]
    rules = ["E20", "E20", "E22", "E24", "E28", "E25", "E18", "E29", "E20", "E28", "E18"]
    assert verdicts(errors) == [(f"u00{min(number, 8)}", rule) for number, rule in enumerate(rules)]
    assert corpus.without(errors).ids == ["u009", "u010", "u011", "u012", "u013"]
    with pytest.raises(mf.MelfeedError, match="list of findings"):
        corpus.without("u001")


def test_ctc_is_refused_exactly_where_its_loss_is_infinite(need):
    torch, rng = need("torch"), np.random.default_rng(0)
    items = [{"id": str(k), "tokens": rng.integers(1, 3, 5), "mel": rng.normal(size=(16 + k, 2))} for k in range(24)]
    infinite = []
    for item in items:
        frames = len(item["mel"][::4])
        loss = torch.nn.functional.ctc_loss(
            torch.zeros(frames, 1, 3), torch.tensor(item["tokens"])[None], [frames], [5]
        )
        infinite += [(item["id"], "E30")] * bool(loss.isinf())
    corpus = mf.from_items(items)
    assert 0 < len(infinite) < len(items)
    assert verdicts(mf.check(corpus, "asr", subsampling=4)) == infinite
    assert verdicts(mf.check(corpus, mf.recipe("asr", subsampling_factor=2), subsampling=2)) == infinite


def test_a_misspelt_option_is_named():
    with pytest.raises(mf.MelfeedError, match="Did you mean 'alignments'"):
        mf.check(mf.from_items(aligned_items(1)), alignment="grids")


def test_a_singing_corpus_gets_the_singing_rules_unasked(golden):
    corpus = mf.open(golden / "singing_rules/corpus")
    assert ("e02_one_phone", "E2") in verdicts(mf.check(corpus))


def test_a_pace_is_judged_against_its_own_speaker():
    def item(number, speaker, letters):
        return {"id": f"{speaker}{number}", "speaker": speaker, "text": "a" * letters, "mel": np.zeros((100, 2))}

    items = [item(k, "slow", 10) for k in range(9)] + [item(k, "fast", 30) for k in range(9)]
    assert verdicts(mf.check(mf.from_items([*items, item(9, "slow", 30)]))) == [("slow9", "W8")]


def test_prepare_gives_the_verdicts_of_check_and_keeps_what_is_only_warned_of(folder):
    soundfile.write(wav(folder, 1), np.zeros(RATE // 2), RATE)
    soundfile.write(wav(folder, 2), (4 * tone(0.5)).clip(-1, 1), RATE)
    wav(folder, 3).unlink()
    write_textgrid(folder / "grids/c004.TextGrid", [(0, 0.9, "b")])
    write_textgrid(folder / "grids/c005.TextGrid", [(0, 0.5, "spn")])
    corpus, options = mf.open(folder / "corpus"), {"recipe": "fastspeech2", "alignments": folder / "grids"}
    store = mf.prepare(corpus, folder / "store", max_rejected=1, quiet=True, **options)
    errors = [(f.id, f.rule, f.message) for f in mf.check(corpus, **options) if f.severity == "error"]
    assert [(f.id, f.rule, f.message) for f in store.left_out] == errors
    assert [name for name, _, _ in errors] == ["c001", "c003", "c004"]
    assert verdicts(mf.check(store)) == [("c005", "W9")]


@pytest.mark.parametrize("stem", ["mel", "work"])
def test_one_changed_bit_in_a_store_is_found(folder, stem):
    store = mf.prepare(mf.open(folder / "corpus"), folder / "store", quiet=True)
    (file,) = (folder / "store").glob(f"{stem}-*.arrow")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.unlink()
    file.write_bytes(content)
    findings = mf.check(folder / "store")
    assert verdicts(findings) == [(name, "E31") for name in (store.ids if stem == "mel" else [""])]
    assert {finding.file for finding in findings} == {str(file)}


def test_each_recording_is_read_once(folder, monkeypatch):
    reads, read = [], audio.read_audio
    monkeypatch.setattr(audio, "read_audio", lambda path, **options: reads.append(path) or read(path, **options))
    monkeypatch.setattr(audio, "audio_info", None)
    assert mf.check(folder / "corpus", "asr") == []
    assert list(Counter(reads).values()) == [1] * 20


def test_real_corpora_have_no_errors(data):
    grids = data / "ljspeech_mfa"
    unknown = [(path.stem, "W9") for path in sorted(grids.rglob("*.TextGrid")) if '"spn"' in path.read_text()]
    assert verdicts(mf.check(data / "ljspeech", "fastspeech2", alignments=grids)) == unknown
    (listing,) = data.glob("librispeech/**/*.trans.txt")
    pairs = (line.split(" ", 1) for line in listing.read_text().splitlines())
    items = [{"id": name, "text": text, "audio": listing.parent / f"{name}.flac"} for name, text in pairs]
    items = [item for item in items if item["audio"].exists()]
    assert mf.check(mf.from_items(items), "asr", subsampling=4) == []
    short, *_, long = sorted(items, key=lambda item: len(item["text"]))
    short["text"], long["text"] = long["text"], short["text"]
    assert sorted(verdicts(mf.check(mf.from_items(items)))) == sorted([(short["id"], "W8"), (long["id"], "W8")])


def test_an4_has_no_errors(data):
    files = {path.name: path for path in (data / "nemo_an4").rglob("*.wav")}
    rows = map(json.loads, (data / "nemo_an4/data/an4/train_manifest.json").read_text().splitlines())
    texts = {files[name]: row["text"] for row in rows if (name := row["audio_filepath"].split("/")[-1]) in files}
    items = [
        {"id": path.stem, "speaker": path.parent.name, "text": text, "audio": path} for path, text in texts.items()
    ]
    findings = mf.check(mf.from_items(items), "asr", subsampling=4)
    assert len(items) > 50
    assert {finding.rule for finding in findings} <= {"W8", "W12"}
    assert len(findings) <= 3


def test_the_command_groups_findings_and_tells_by_its_status(folder):
    soundfile.write(wav(folder, 19), (4 * tone(0.5)).clip(-1, 1), RATE)
    assert run("check", folder / "corpus").returncode == 0
    retype(folder, "c000|", "[red]\x1b[2J|")
    for number in range(1, 8):
        wav(folder, number).unlink()
    text, listed = (run("check", folder / "corpus", "--format", "ljspeech", *more) for more in ([], ["--json"]))
    assert (text.returncode, listed.returncode, run("check", folder / "nothing").returncode) == (1, 1, 2)
    for part in ("E23 missing or damaged file: 8 errors", "and 3 more", r"[red]\x1b[2J", "8 errors and 1 warning."):
        assert part in text.stdout
    assert [mf.Finding(**finding) for finding in json.loads(listed.stdout)] == mf.check(
        folder / "corpus", format="ljspeech"
    )


def test_info_counts_a_corpus_and_reads_no_array_of_a_store(folder, monkeypatch):
    wav(folder, 0).unlink()
    raw = json.loads(run("info", folder / "corpus", "--json").stdout)
    assert (raw["utterances"], raw["hours"] * 3600, raw["fields"]["audio"]["unreadable"]) == (20, pytest.approx(9.5), 1)
    mf.prepare(mf.open(folder / "corpus"), folder / "store", splits={"val": 4}, quiet=True)
    assert "c000" in run("info", folder / "store").stdout
    monkeypatch.setattr(MappedArrays, "raw", None)
    summary = mf.info(mf.open(folder / "store"), "tacotron2")
    assert (summary["splits"], summary["preset"]["name"]) == ({"train": 15, "val": 4}, "hifigan")
    assert (summary["fields"]["mel"]["shape"], summary["fields"]["mel"]["bytes"]) == ([None, 80], 19 * 43 * 80 * 4)
    assert verdicts(mf.Finding(**finding) for finding in summary["left_out"]) == [("c000", "E23")]


def test_the_manual_has_every_rule(golden):
    manual = (golden.parents[1] / "docs/checks.md").read_text()
    assert [code for code in RULES if f"| {code} |" not in manual] == []


def test_fields_that_a_recipe_lacks_are_one_finding_among_the_others(folder):
    wav(folder, 3).unlink()
    result = run("check", folder / "corpus", "--recipe", "fastspeech2", "--json")
    findings = [mf.Finding(**finding) for finding in json.loads(result.stdout)]
    assert (result.returncode, verdicts(findings)) == (1, [("", "E32"), ("c003", "E23")])
    assert "durations" in findings[0].message
    assert "--alignments" in findings[0].message
    assert len(mf.open(folder / "corpus").without(findings)) == 19


@pytest.mark.parametrize("text", ["a" * 200, "...", "\u200b"])
def test_a_wrong_or_wordless_transcript_is_found_among_five(text):
    items = [{"id": str(k), "text": "a" * (40 + k), "mel": np.zeros((300, 2))} for k in range(5)]
    assert mf.check(mf.from_items(items)) == []
    items[2]["text"] = text
    assert verdicts(mf.check(mf.from_items(items))) == [("2", "W8")]


def test_a_mel_of_no_frames_is_one_error():
    items = list(aligned_items(3))
    items[1]["mel"] = items[1]["mel"][:0]
    assert verdicts(mf.check(mf.from_items(items))) == [("u001", "E23")]


def test_a_fault_in_an_array_gives_its_line_in_the_manifest(golden, tmp_path):
    dump = shutil.copytree(golden / "fastspeech2_single/corpus/dump", tmp_path / "dump")
    file = dump / "train/norm/data_speech/utt01_speech.npy"
    np.save(file, np.load(file) * np.nan)
    (finding,) = mf.check(dump)
    assert (finding.rule, finding.file, finding.line) == ("E20", str(dump / "train/norm/metadata.jsonl"), 2)


def test_prepare_names_what_it_keeps_despite_an_error(tmp_path):
    items = list(aligned_items(5))
    items[1]["pitch"][:] = 0
    items[2]["durations"][0] += 1
    items[3]["tokens"][0] = 30
    frontend = mf.from_items([{"id": "a", "tokens": list(map(str, range(29)))}]).frontend
    store = mf.prepare(mf.from_items(items, frontend=frontend), tmp_path / "a", recipe="tacotron2", quiet=True)
    items = [{"id": str(k), "tokens": [1, 1, 2], "mel": np.ones((k, 2))} for k in (3, 4)]
    spoken = mf.prepare(mf.from_items(items), tmp_path / "b", recipe="asr", quiet=True)
    assert (len(store), len(spoken)) == (5, 2)
    assert [note for note in mf.info(store)["notes"] + mf.info(spoken)["notes"] if "despite" in note] == [
        "1 kept despite E18 (no voiced frame): u001",
        "1 kept despite E24 (durations miss the frame count): u002",
        "1 kept despite E28 (token outside the vocabulary): u003",
        "1 kept despite E30 (too few frames for CTC): 3",
    ]


def test_info_holds_no_nan():
    corpus = mf.from_items(aligned_items(3, weight=lambda number: np.nan if number else 1.0))
    assert "NaN" not in json.dumps(mf.info(corpus, "tacotron2"))
