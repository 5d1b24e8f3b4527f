"""The five systems' own outputs, from their own files, through the public API."""

import itertools
import json
import warnings

import numpy as np
import pytest
import soundfile
from systems.cases import GOLDEN, assert_matches, case_of, corpus_of, everywhere, expected_of, named, verdicts

import melfeed as mf
from melfeed.features.tracks import PitchPolicy, token_means

DEEPVOICE3 = named("deepvoice3_r", "deepvoice3_multi", "deepvoice3_speaker")
SYNTHESIS = named("tacotron2", "transformer_tts", "speedyspeech", "fastspeech2", "vits")
ERNIE_SAT = named("erniesat_span", "erniesat_mask")
RECOGNITION = [name for name in named("asr", "transform_") if name != "asr_batch_plans"]
SINGING = ["singing_default", "singing_relative_unbinned"]
MTTS = named("mtts")
OWN_TESTS = "asr_batch_plans deepvoice3_samplers deepvoice3_text erniesat_random features mlm_waveform singing_rules"


@pytest.fixture(autouse=True)
def _any_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_case_is_covered():
    assert all(f"test_{name}" in globals() for name in OWN_TESTS.split())
    covered = DEEPVOICE3 + SYNTHESIS + ERNIE_SAT + RECOGNITION + SINGING + MTTS + OWN_TESTS.split()
    assert sorted(covered) == named("")
    assert len(covered) == 56


def assert_batch(name, corpus, recipe, folder, **by_key):
    case = case_of(name)
    batch = everywhere(corpus, folder, lambda corpus: mf.collate(corpus, recipe, case["batch"]))
    assert list(batch) == [*case["keys"], "ids"]
    assert batch["ids"] == case["batch"]
    for key, want in expected_of(name).items():
        assert_matches(batch[key], want, key, **by_key.get(key, {}))


@pytest.mark.parametrize("name", DEEPVOICE3)
def test_deepvoice3(name, tmp_path):
    options = case_of(name)["options"]
    corpus = corpus_of(name, speaker_id=options.pop("speaker_id"))
    assert corpus.ids == case_of(name)["batch"]
    assert_batch(name, corpus, mf.recipe("deepvoice3", **options), tmp_path)


@pytest.mark.parametrize("probability", [0, 1])
def test_deepvoice3_text(probability, tmp_path):
    folder = GOLDEN / "deepvoice3_text/corpus"
    sentences = json.loads((folder / "sentences.json").read_text(encoding="utf-8"))
    for k in range(len(sentences)):
        np.save(f"{k}.npy", np.zeros((4, 2), np.float32))
    lines = [f"{k}.npy|{k}.npy|4|{sentence}\n" for k, sentence in enumerate(sentences)]
    (tmp_path / "train.txt").write_text("".join(lines), encoding="utf-8")
    # The case's lexicon lacks the word that "under_score" becomes.
    lexicon = (folder / "lexicon.txt").read_text(encoding="utf-8") + "\nunderscore AH2 N D ER0 S K AO1 R\n"
    (tmp_path / "lexicon.txt").write_text(lexicon, encoding="utf-8")
    recipe = mf.recipe("deepvoice3", replace_pronunciation_prob=probability, lexicon="lexicon.txt")
    batch = everywhere(mf.open(tmp_path), tmp_path, lambda corpus: mf.collate(corpus, recipe, corpus.ids, train=True))
    expected = expected_of("deepvoice3_text")
    got = [text[:length, 0].tolist() for text, length in zip(batch["text"], batch["text_lengths"], strict=True)]
    assert got == [expected[f"p{probability}.{k:02}"].tolist() for k in range(26)]


def items_of(lengths):
    return mf.from_items({"id": str(k), "tokens": [1], "mel": np.zeros((n, 1))} for k, n in enumerate(lengths))


def rows_of(loader):
    return [[int(name) for name in batch["ids"]] for batch in loader]


@pytest.mark.parametrize("setting", case_of("deepvoice3_samplers")["similar_length"])
def test_deepvoice3_samplers(setting):
    lengths = np.array(json.loads((GOLDEN / "deepvoice3_samplers/corpus/lengths.json").read_text()))
    options = {key: setting[key] for key in ("batch_size", "batch_group_size", "permutate")} | {"order": "similar"}
    size = setting["effective_group_size"]
    groups, whole = lengths.argsort().argsort() // size, len(lengths) // size * size
    epochs = [[batch.tolist() for batch in mf.plan(lengths, epoch=epoch, **options)] for epoch in range(600)]
    orders = np.array([list(itertools.chain(*batches)) for batches in epochs])
    assert (np.sort(orders) == np.arange(len(lengths))).all()
    assert all(len(set(groups[batch])) == 1 for batches in epochs for batch in batches)
    assert (groups[orders[:, whole:]] == groups.max()).all()
    assert (np.diff(groups[orders]) >= 0).all() == setting["groups_always_in_order"]
    padded = np.array([sum(len(batch) * lengths[batch].max() for batch in batches) for batches in epochs])
    assert np.mean(1 - lengths.sum() / padded) == pytest.approx(setting["mean_padding_fraction"], abs=0.004)
    loader = mf.Loader(items_of(lengths), "tacotron2", threads=0, **options)
    assert [rows_of(loader), rows_of(loader)] == epochs[:2]


@pytest.mark.filterwarnings("ignore:remainder='drop'")
@pytest.mark.parametrize("setting", case_of("deepvoice3_samplers")["rank_sharding"])
def test_deepvoice3_rank_sharding(setting):
    lengths = [5] * setting["n"]
    options = {"batch_size": setting["batch_size"], "world_size": setting["ranks"], "order": "sequential"}
    for rank, want in enumerate(setting["batches_per_rank"]):
        assert [batch.tolist() for batch in mf.plan(lengths, rank=rank, remainder="drop", **options)] == want
        assert rows_of(mf.Loader(items_of(lengths), "tacotron2", rank=rank, remainder="drop", **options)) == want


@pytest.mark.parametrize("name", MTTS)
def test_mtts(name, tmp_path):
    corpus = corpus_of(name, **case_of(name)["options"])
    assert corpus.ids == case_of(name)["batch"]
    assert_batch(name, corpus, "mtts", tmp_path)


@pytest.mark.parametrize("name", SYNTHESIS)
def test_synthesis(name, tmp_path):
    case = case_of(name)
    # Every one of these corpora has three speakers, so their keys come unless they are declined.
    declined = not case["options"]["multi_speaker"] and name != "transformer_tts"
    recipe = mf.recipe(case["layout"].replace("_", "-"), **{"multi_speaker": False} if declined else {})
    assert_batch(name, corpus_of(name), recipe, tmp_path)


def test_the_raw_dump_normalises_to_the_same_batch(tmp_path):
    corpus = mf.open(GOLDEN / "fastspeech2_single/corpus/dump/train/raw")
    computed = {key: {"atol": 1e-6} for key in ("speech", "pitch", "energy")}
    assert_batch("fastspeech2_single", corpus, mf.recipe("fastspeech2", multi_speaker=False), tmp_path, **computed)


@pytest.mark.parametrize("name", ERNIE_SAT)
def test_ernie_sat(name, tmp_path):
    options = {key: value for key, value in case_of(name)["options"].items() if key != "fields"}
    assert_batch(name, corpus_of(name), mf.recipe("ernie-sat", **options), tmp_path, text_masked_pos={"dtype": bool})


@pytest.mark.parametrize("setting", case_of("erniesat_random")["statistics"])
def test_erniesat_random(setting, tmp_path):
    corpus, ids, options = corpus_of("erniesat_random"), case_of("erniesat_random")["batch"], setting["options"]
    recipe, store = mf.recipe("ernie-sat", seg_emb=True, **options), corpus.save(tmp_path / "quick")
    first = everywhere(corpus, tmp_path, lambda corpus: mf.collate(corpus, recipe, ids))
    for key, want in expected_of("erniesat_random").items():
        assert_matches(first[key], want, key)
    batches = [mf.collate(store, recipe, ids, epoch=epoch) for epoch in range(300)]
    speech, text = (np.stack([batch[key] for batch in batches], axis=1) for key in ("masked_pos", "text_masked_pos"))
    for row, (utterance, want) in enumerate(setting["per_utterance"].items()):
        frames, phones = want["frames"], want["phones"]
        assert not speech[row, :, frames:].any()
        assert not text[row, :, phones:].any()
        if options["mean_phn_span"] == 0 and utterance != "utt00":  # the original shares the longest one's mask
            continue
        masked = speech[row, :, :frames]
        assert masked.sum(axis=1).mean() == pytest.approx(want["masked_frames"]["mean"], abs=0.4)
        assert set((np.diff(masked.astype(int), prepend=0) == 1).sum(axis=1)) == {want["spans"]["mean"]}
        assert masked[:, 0].mean() == want["first_frame_masked_rate"]
        assert masked[:, -1].mean() == want["last_frame_masked_rate"]
        if "masked_phones" in want:
            by_phone = masked[:, corpus[utterance]["align_start"]]
            assert set(by_phone.sum(axis=1)) == {want["masked_phones"]["mean"]}
            assert (masked == by_phone[:, first["speech_seg_pos"][row, :frames] - 1]).all()
            assert not (by_phone & text[row, :, :phones]).any()
        if utterance == "utt00":  # the original's count follows the longest utterance
            assert set(text[row].sum(axis=1)) == {want.get("masked_text", {"mean": 0})["mean"]}


def test_mlm_waveform(tmp_path):
    case, expected, corpus = case_of("mlm_waveform"), expected_of("mlm_waveform"), corpus_of("mlm_waveform")
    recipe = mf.recipe("ernie-sat-waveform", **case["options"])
    for ids in case["batches"]:
        batch = everywhere(corpus, tmp_path / ids[0], lambda corpus, ids=ids: mf.collate(corpus, recipe, ids))
        keys = [key for key in case["keys"] if key.startswith(ids[0])]
        assert [f"{ids[0]}.{key}" for key in batch] == [*keys, f"{ids[0]}.ids"]
        for key, got in zip(keys, batch.values(), strict=False):
            tolerance = {"atol": case["atol"]} if key.endswith(".speech") else {}
            assert_matches(got, expected[key], key, dtype=bool if "masked" in key else None, **tolerance)


def test_features():
    options, expected = case_of("features")["options"], expected_of("features")
    samples, _ = soundfile.read(GOLDEN / "features/corpus/tone.wav", dtype="float32")

    def grid(key):
        given = {"sr": 8000, "win_length": None, "n_mels": 8, "fmax": None} | options[key]
        shared = {name: given[name] for name in ("n_fft", "hop_length", "win_length", "n_mels", "fmax")}
        log = "ln" if given.get("base") == "e" else "log10"
        return mf.preset("paddlespeech", rate=given["sr"], fmin=given.get("fmin"), log=log, **shared)

    singing = mf.preset("singing", rate=8000, n_fft=256, win_length=256, hop_length=64, n_mels=8, fmax=3800)
    energy, pitch = grid("energy_frames").energy(samples, 8000), PitchPolicy(log=True).contour(expected["pitch_hz"])
    got = {key: grid(key)(samples, options[key]["sr"]) for key in options if key.startswith("logmel")} | {
        "mel_filter": grid("logmel_log10").filters(),
        "linear": grid("linear").linear(samples, 8000),
        "energy_frames": energy,
        "energy_tokens": token_means(energy, np.array(options["energy_tokens"]["durations"]))[:, None],
        "pitch_frames": pitch,
        "pitch_tokens": token_means(pitch, np.array(options["pitch_tokens"]["durations"]), skip_zeros=True)[:, None],
        "singing_mel": singing(samples, 8000),
    }
    assert {*got, "pitch_hz"} == set(expected)
    for key, values in got.items():
        assert_matches(values, expected[key], key, dtype=values.dtype, atol=1e-3)


def test_features_pitch_by_dio(need):
    need("pyworld")
    samples, rate = soundfile.read(GOLDEN / "features/corpus/tone.wav", dtype="float32")
    grid = mf.preset("paddlespeech", rate=8000, n_fft=256, win_length=None, hop_length=64, fmax=None)
    got = grid.pitch(samples, rate, fmin=80, fmax=400, tracker="dio")
    assert_matches(got, expected_of("features")["pitch_hz"], "pitch_hz", dtype=np.float32, atol=1e-3)


@pytest.mark.parametrize("name", SINGING)
def test_singing(name, tmp_path):
    case = case_of(name)
    corpus = corpus_of(name, label_path=case["label_path"], mel_path=case["mel_path"])
    recipe = mf.recipe("singing", **case["options"])
    assert corpus.ids == case["dataset_order"]
    assert [item["weight"] for item in corpus] == case["weights"]
    assert_batch(name, corpus, recipe, tmp_path, f0_target={"atol": 1e-12})
    for key, want in expected_of(name, "expected_items.npz").items():
        utterance, field = key.split(".")
        item = corpus[utterance]
        item |= {"sample_prop": [item["weight"]]}
        got = item[field] if field in item else mf.collate(corpus, recipe, [utterance])[field][0]
        assert_matches(got, want, key, atol=1e-12)
    figures = everywhere(corpus, tmp_path / "figures", lambda corpus: mf.info(corpus, recipe)["statistics"])
    assert figures == pytest.approx(case["statistics"] | {"rejected": 0})


CORRECTED = {
    "x_infinite_mel": "E20",
    "x_short_frame_tracks": "E22",
    "x_blank_phoneme": "E23",
    "e17_varies_within_one_bin": "E17",
    "e05_syllable_duration_zero": "E5",
    "w2_negative_syllable_duration": "E5",
}


@pytest.mark.parametrize("run", case_of("singing_rules")["runs"])
def test_singing_rules(run, tmp_path):
    assert CORRECTED.keys() == case_of("singing_rules")["corrected"].keys()
    corpus, recipe, want = corpus_of("singing_rules"), mf.recipe("singing", **run["options"]), []
    for utterance, verdict in run["verdicts"].items():
        rules = [CORRECTED[utterance]] if utterance in CORRECTED else [*verdict["warnings"], verdict["error"]]
        want += [(utterance, rule) for rule in rules if rule]
    findings = mf.check(corpus, recipe)
    assert verdicts(findings) == want
    assert all(finding.severity == {"E": "error", "W": "warning"}[finding.rule[0]] for finding in findings)
    store = corpus.select([name != "x_blank_phoneme" for name in corpus.ids]).save(tmp_path / "store")
    assert mf.check(store, recipe) == [finding for finding in findings if finding.id != "x_blank_phoneme"]
    with pytest.warns(mf.MelfeedWarning, match="left out e01_too_many_phones"):
        loader = mf.Loader(corpus, recipe, batch_size=4, train=False)
    kept = {name for name, verdict in run["verdicts"].items() if verdict["kept"]} - CORRECTED.keys()
    assert sorted(name for batch in loader for name in batch["ids"]) == sorted(kept)


@pytest.mark.parametrize("name", RECOGNITION)
def test_recognition(name, tmp_path):
    case, expected, corpus = case_of(name), expected_of(name), corpus_of(name)
    options = {key: case["options"][key] for key in ("sort_in_input_length", "load_output")}
    transforms = GOLDEN / name / "corpus/preprocess.yaml" if name.startswith("transform_") else None
    ids, got = case.get("batch_corrected", case["batch"]), {}
    for pad in (False, True):
        recipe = mf.recipe("asr", pad=pad, **options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            batch = everywhere(
                corpus,
                tmp_path / str(pad),
                lambda corpus, recipe=recipe: mf.collate(corpus, recipe, case["requested"], transforms=transforms),
            )
        assert any(warning.category is mf.MelfeedWarning for warning in caught) == (len(ids) < len(case["requested"]))
        assert batch.pop("ids") == ids
        if pad:
            got |= {key.replace("_", ".") if "_" in key else f"{key}.padded": value for key, value in batch.items()}
        else:
            got |= {f"{key}.{ids[k]}": array for key, arrays in batch.items() for k, array in enumerate(arrays)}
            assert list(got) == [key for key in expected if not key.endswith((".padded", ".lengths"))]
    for key, want in expected.items():
        tolerance = {name: case.get(name, 0) for name in ("atol", "rtol")} if want.dtype.kind == "f" else {}
        assert_matches(got[key], want, key, dtype=np.float32 if want.dtype.kind == "f" else None, **tolerance)


@pytest.mark.parametrize("plan", case_of("asr_batch_plans")["plans"])
def test_asr_batch_plans(plan, tmp_path):
    ours = {"batch_sort_key": "order", "batch_frames_in": "max_frames", "batch_frames_out": "max_tokens"}
    options = {"order": "input"} | {ours.get(key, key): value for key, value in plan["options"].items()}
    corpus = corpus_of("asr_batch_plans")
    batches = mf.plan(corpus.lengths("input1"), corpus.lengths("target1"), sizes=(8, 31), **options)
    assert [[corpus.ids[row] for row in batch] for batch in batches] == plan["batches"]
    # A Loader delivers arrays, so the manifest is given files of the shapes that it states.
    rows = [json.loads(line) for line in (GOLDEN / "asr_batch_plans/corpus/manifest.jsonl").read_text().splitlines()]
    np.savez("feats.npz", **{row["utt"]: np.zeros(row["input"][0]["shape"], np.float32) for row in rows})
    for row in rows:
        row["input"][0] |= {"feat": f"feats.npz:{row['utt']}", "filetype": "npz"}
        row["output"][0] |= {"tokenid": "1 " * row["output"][0]["shape"][0]}
    (tmp_path / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    filled, recipe = mf.open(tmp_path), mf.recipe("asr", sort_in_input_length=False)
    for source in (filled, filled.save(tmp_path / "store")):
        assert [batch["ids"] for batch in mf.Loader(source, recipe, **options)] == plan["batches"]
