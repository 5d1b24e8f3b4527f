import io
import shutil

import numpy as np
import pytest
import soundfile
from samples import RATE, aligned_items, assert_same, snapshot, tone, write_recordings, write_textgrid

import melfeed as mf
from melfeed.corpus.store import field_writer
from melfeed.demo.voice import write_corpus
from melfeed.recipes import RECIPES


@pytest.fixture
def folder(tmp_path):
    write_recordings(tmp_path, 20)
    return tmp_path


def prepared(folder, name="store", **options):
    options = {"recipe": "fastspeech2", "alignments": folder / "grids", "output": io.StringIO()} | options
    return mf.prepare(mf.open(folder / "corpus"), folder / name, **options)


def test_known_phones_timing_and_pitch_are_recovered(tmp_path, monkeypatch):
    monkeypatch.setattr(field_writer, "SHARD_BYTES", 500)
    truth = write_corpus(tmp_path / "corpus", 9)
    store = prepared(tmp_path, alignments=tmp_path / "corpus" / "TextGrid")
    assert store.ids == list(truth)
    for item, phones in zip(store, truth.values(), strict=True):
        ends, hertz = np.cumsum([phone.samples for phone in phones]), np.array([phone.hertz for phone in phones])
        assert store.frontend.decode(item["tokens"]) == [phone.label or "sil" for phone in phones]
        assert item["durations"].sum() == len(item["mel"]) == ends[-1] // 256
        assert abs(item["durations"].cumsum() * 256 - ends)[:-1].max() <= 128
        np.testing.assert_allclose(item["pitch"][hertz > 0], hertz[hertz > 0], rtol=0.02)
    symbols = list(store.frontend.vocabularies["tokens"])
    assert symbols == ["<pad>", *sorted(symbols[1:])]


def test_real_clips_against_librosa_praatio_and_world(data, tmp_path, need):
    librosa, textgrid, pyworld = need("librosa"), need("praatio.textgrid"), need("pyworld")
    grids = data / "ljspeech_mfa" / "TextGrid"
    store = mf.prepare(mf.open(data / "ljspeech"), tmp_path, recipe="fastspeech2", alignments=grids, quiet=True)
    assert len(store) == 32
    assert not store.left_out
    for item in store.select([1, 7, 17]):
        samples = soundfile.read(data / "ljspeech" / "wavs" / f"{item['id']}.wav")[0]
        power = abs(librosa.stft(np.pad(samples, 384, "reflect"), n_fft=1024, hop_length=256, center=False)).T ** 2
        mel = np.sqrt(power + 1e-9) @ librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80, fmax=8000).T
        np.testing.assert_allclose(item["mel"], np.log(mel.clip(1e-5)), atol=2e-3)
        phones = textgrid.openTextgrid(grids / "LJSpeech" / f"{item['id']}.TextGrid", False).getTier("phones").entries
        assert store.frontend.decode(item["tokens"])[: len(phones)] == [phone.label for phone in phones]
        bounds = [min(round(phone.end * RATE / 256), len(mel)) for phone in phones]
        assert item["durations"].cumsum()[: len(phones)].tolist() == bounds
        energy = [part.mean() for part in np.split(np.sqrt(power.sum(axis=1)), bounds)[:-1]]
        np.testing.assert_allclose(item["energy"][: len(phones)], energy, rtol=1e-3)
        parts = np.split(pyworld.dio(samples, RATE, frame_period=256000 / RATE)[0], bounds)[:-1]
        errors = [abs(ours / part.mean() - 1) for ours, part in zip(item["pitch"], parts, strict=False) if part.all()]
        assert np.median(errors) < 0.02


def test_the_store_does_not_depend_on_the_threads(folder):
    for threads in (0, 1, 3):
        prepared(folder, f"store{threads}", threads=threads, splits={"val": 2})
    assert snapshot(folder / "store0") == snapshot(folder / "store1") == snapshot(folder / "store3")


def test_statistics_come_from_the_training_split_alone(folder):
    store = prepared(folder, splits={"val": 6, "test": 0.2})
    assert store.splits["val"] == 6
    for name in ("mel", "pitch", "energy"):
        values = np.concatenate([item[name] for item in store.split("train")]).astype(float)
        np.testing.assert_allclose(store.frontend.statistics[name].mean, values.mean(axis=0), rtol=1e-6)
        np.testing.assert_allclose(store.frontend.statistics[name].deviation, values.std(axis=0), rtol=1e-5)


def test_splits_are_stable_as_the_corpus_grows(tmp_path):
    def splits(count, name, sizes):
        corpus = mf.from_items(reversed(list(aligned_items(count))))
        return {item["id"]: item["split"] for item in mf.prepare(corpus, tmp_path / name, splits=sizes, quiet=True)}

    shares, counts = {"val": 0.2, "test": 0.1}, {"val": 10, "test": 10}
    small, large = splits(100, "a", shares), splits(1000, "b", shares)
    assert small.items() <= large.items()
    assert 160 < list(large.values()).count("val") < 240
    assert 70 < list(large.values()).count("test") < 130
    small, large = splits(100, "c", counts), splits(1000, "c", counts)
    assert small.items() <= large.items()
    assert list(large.values()).count("val") == 10


def test_a_second_run_keeps_ids_statistics_splits_and_settings(folder):
    first = prepared(folder, splits={"val": 3}, features="tacotron2", pitch={"log": True})
    write_recordings(folder, 30, phones=("b", "a"))
    second = prepared(folder)
    assert list(second.frontend.vocabularies["tokens"]) == ["<pad>", "b", "c", "sil", "a"]
    assert second.frontend.differences(first.frontend) == ["the vocabulary of tokens"]
    assert second.split("val").ids == first.split("val").ids
    np.testing.assert_allclose(second[0]["pitch"], np.log(150), atol=0.01)
    with pytest.raises(mf.MelfeedError, match=r"no split test.*refit=True"):
        prepared(folder, splits={"test": 2})
    assert list(prepared(folder, refit=True).frontend.vocabularies["tokens"]) == ["<pad>", "a", "b", "sil"]


def test_another_preset_gets_its_own_statistics(folder):
    prepared(folder)
    output = io.StringIO()
    assert prepared(folder, features="vocos", output=output).frontend.statistics["mel"].mean.shape == (100,)
    assert "the units of energy, mel changed" in output.getvalue()


def test_a_checkpoints_frontend_is_followed(folder):
    frontend = prepared(folder, features="tacotron2").frontend
    frontend.save(folder / "frontend.json")
    store = prepared(folder, "more", frontend=folder / "frontend.json")
    assert store.frontend == frontend
    write_textgrid(folder / "grids" / "c004.TextGrid", [(0, 0.5, "zh")])
    with pytest.raises(mf.MelfeedError, match=r"lacks 'zh' \(in c004\)"):
        prepared(folder, "more", frontend=folder / "store")
    with pytest.raises(mf.MelfeedError, match=r"frontend= differs .* in framing"):
        prepared(folder, "other", frontend=frontend, features="hifigan")


def wav(folder):
    return folder / "corpus" / "wavs" / "c007.wav"


def grid(folder):
    return folder / "grids" / "c007.TextGrid"


FAULTS = {
    "missing audio": (lambda f: wav(f).unlink(), "c007.wav"),
    "cut audio": (lambda f: wav(f).write_bytes(wav(f).read_bytes()[:9000]), "c007.wav"),
    "not audio": (lambda f: wav(f).write_text("<html>"), "c007.wav"),
    "too short": (lambda f: soundfile.write(wav(f), np.ones(200) / 2, RATE), "200"),
    "NaN": (lambda f: soundfile.write(wav(f), np.append(tone(0.5), np.nan), RATE, "FLOAT"), "c007.wav"),
    "silent": (lambda f: soundfile.write(wav(f), np.zeros(RATE // 2), RATE), "no pitch from 50 to 1100 Hz"),
    "no alignment": (lambda f: grid(f).unlink(), "no c007.TextGrid"),
    "cut alignment": (lambda f: grid(f).write_text(grid(f).read_text()[:-12]), "c007.TextGrid"),
    "two alignments": (lambda f: write_textgrid(f / "grids" / "old" / "c007.TextGrid", [(0, 0.5, "b")]), "several"),
    "words alone": (lambda f: grid(f).write_text(grid(f).read_text().replace("phones", "words")), "tier="),
    "no phones": (lambda f: write_textgrid(grid(f), [(0, 0.5, "")]), "no labelled interval"),
    "long alignment": (
        lambda f: write_textgrid(grid(f), [(0, 0.55, "b")]),
        "to 0.550 s, but the recording lasts 0.500",
    ),
    "short alignment": (lambda f: write_textgrid(grid(f), [(0, 0.45, "b")]), "to 0.450 s"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_unusable_utterance_is_left_out_named_and_recorded(folder, fault):
    plant, reason = FAULTS[fault]
    plant(folder)
    output = io.StringIO()
    prepared(folder, output=output)
    store = mf.open(folder / "store")
    assert store.ids == [f"c{number:03d}" for number in range(20) if number != 7]
    (finding,) = store.left_out
    assert finding.id == "c007"
    assert reason in finding.message
    assert f"c007: {finding.message}" in output.getvalue()


def test_an_alignment_a_few_frames_off_is_fitted(folder):
    write_textgrid(grid(folder), [(0, 0.1, "b"), (0.1, 0.53, "c")])
    assert prepared(folder)["c007"]["durations"].tolist() == [9, 34]


def test_too_many_rejections_fail_and_leave_things_as_they_were(folder):
    prepared(folder)
    before = snapshot(folder / "store")
    for number in (3, 7):
        (folder / "grids" / f"c00{number}.TextGrid").unlink()
    for name in ("store", "new"):
        with pytest.raises(mf.MelfeedError, match=r"(?s)max_rejected=0.05 allows 1 of all 20.*c003.*c007"):
            prepared(folder, name)
    assert snapshot(folder / "store") == before
    assert not (folder / "new").exists()
    assert len(prepared(folder, max_rejected=0.1)) == 18


def test_stereo_and_other_rates_are_converted_and_reported(folder):
    soundfile.write(wav(folder), np.stack([tone(0.5, 171, 48000)] * 2, axis=1), 48000)
    output = io.StringIO()
    item = prepared(folder, output=output)["c007"]
    np.testing.assert_allclose(item["pitch"], 171, rtol=0.01)
    assert len(item["mel"]) == 43
    assert "1 mixed down from 2 channels: c007" in output.getvalue()
    assert "1 resampled from 48000 Hz: c007" in output.getvalue()


def test_it_never_writes_into_the_source_or_over_other_files(folder):
    (folder / "link").symlink_to(folder / "corpus")
    shutil.copytree(folder / "grids", folder / "mine")
    before = snapshot(folder)
    for name in ("corpus", "corpus/store", "link/store", "grids/store", "mine", "."):
        with pytest.raises(mf.MelfeedError, match=r"inside the source|not a store"):
            prepared(folder, name)
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("metadata.csv", "c000|Clip."),
        ("wav.scp", "c000 wavs/c000.wav"),
        ("train.json", '{"audio_filepath": "wavs/c000.wav", "duration": 0.5, "text": "clip"}'),
    ],
)
def test_a_store_may_lie_beside_a_manifest_but_not_replace_it(folder, name, line):
    (manifest := folder / "corpus" / name).write_text(line + "\n")
    assert len(mf.prepare(mf.open(manifest), folder / "corpus" / "store", quiet=True)) == 1
    before = snapshot(folder)
    for place in (manifest, manifest.parent, manifest.parent / "wavs"):
        with pytest.raises(mf.MelfeedError, match=r"inside the source|not a store"):
            mf.prepare(mf.open(manifest), place, quiet=True)
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alignments": None}, "needs durations, pitch, energy.*alignments="),
        ({"alignments": "nowhere"}, "does not exist"),
        ({"recipe": "fastspeech"}, "Did you mean 'fastspeech2'"),
        ({"features": "hifi-gan"}, "Did you mean 'hifigan'"),
        ({"pitch": {"fmin": 500, "fmax": 100}}, "fmin=500"),
        ({"pitch": {"low": 80}}, "'low' is not known"),
        ({"splits": {"val": 20}}, "leaves none of 20"),
        ({"splits": {"val": 1.5}}, "1.5"),
        ({"splits": {"train": 5}}, "held-out splits"),
        ({"max_rejected": 5}, "from 0 to 1"),
    ],
)
def test_bad_options_are_refused_before_any_work(folder, options, message):
    with pytest.raises(mf.MelfeedError, match=message):
        prepared(folder, **options)
    assert not (folder / "store").exists()


FROM_RECORDINGS = {  # the key of each recipe's main array, and its shape for half a second
    "fastspeech2": ("speech", (43, 80)),
    "tacotron2": ("speech", (44, 80)),
    "transformer-tts": ("speech", (41, 80)),
    "speedyspeech": ("feats", (41, 80)),
    "vits": ("speech", (11025,)),
    "mtts": ("mels", (44, 80)),
    "ernie-sat": ("speech", (41, 80)),
    "ernie-sat-waveform": ("speech", (41, 80)),
    "deepvoice3": ("linear", (513, 1, 52)),
    "singing": ("mel_target", (83, 80)),
    "asr": ("input1", (48, 80)),
    "vocoder": ("audio", (8192,)),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_recordings_reach_every_recipe_with_its_own_systems_features(tmp_path, recipe):
    write_recordings(tmp_path, 2)
    key, shape = FROM_RECORDINGS[recipe]
    (batch,) = mf.Loader(prepared(tmp_path, recipe=recipe), recipe, batch_size=2, train=False)
    assert batch[key].shape == (2, *shape)


def test_without_alignments_tokens_are_characters(folder):
    store = prepared(folder, recipe=None, alignments=None)
    assert list(store.fields) == ["text", "tokens", "mel"]
    assert store.frontend.decode(store[3]["tokens"]) == list("Clip 3.")
    assert store.frontend.encode("Clip 3.").tolist() == store[3]["tokens"].tolist()


def test_an_id_cannot_steer_the_terminal(tmp_path):
    corpus = mf.from_items([{"id": "a\x1b[2J", "text": "hi", "audio": np.zeros(8000), "rate": 16000}])
    mf.prepare(corpus, tmp_path, recipe="tacotron2", output=(output := io.StringIO()))
    assert "resampled from 16000 Hz: a\\x1b[2J" in output.getvalue()


def test_supplied_fields_are_kept_and_checked(tmp_path):
    items = list(aligned_items(40, language=lambda k: "en"))
    items[1]["mel"][0, 0], items[2]["pitch"] = np.inf, items[2]["pitch"][1:]
    items[3]["durations"] += 1
    store = mf.prepare(mf.from_items(items), tmp_path, recipe="fastspeech2", max_rejected=0.1, quiet=True)
    assert {finding.id: finding.rule for finding in store.left_out} == {"u001": "E20", "u002": "E22", "u003": "E24"}
    assert_same(store[0], items[0])
