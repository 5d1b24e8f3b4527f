"""Exports as their own tools read them."""

import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from samples import aligned_items, assert_same, write_recordings

import melfeed as mf

pytestmark = pytest.mark.filterwarnings("ignore::melfeed.MelfeedWarning")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    write_recordings(folder, 6)
    options = {"recipe": "fastspeech2", "alignments": folder / "grids", "splits": {"val": 2}, "keep_audio": True}
    return mf.prepare(mf.open(folder / "corpus"), folder / "store", **options)


def test_kaldi_reads_recordings_and_archives(store, need, tmp_path):
    kaldi, folder = need("kaldi_native_io"), mf.export(store, tmp_path / "data", "kaldi")
    readers = {
        "mel": kaldi.RandomAccessFloatMatrixReader(f"scp:{folder}/feats.scp"),
        "tokens": kaldi.RandomAccessInt32VectorReader(f"scp:{folder}/tokens.scp"),
    }
    waves = kaldi.RandomAccessWaveReader(f"scp:{folder}/wav.scp")
    for item in store:
        for name, reader in readers.items():
            np.testing.assert_array_equal(reader[item["id"]], item[name])
        np.testing.assert_array_equal(waves[item["id"]].data.numpy()[0], item["audio"] * 32768)
    assert [key for key, _ in kaldi.SequentialFloatMatrixReader(f"ark:{folder}/feats.ark")] == store.ids
    assert mf.Frontend.load(folder / "frontend.json") == store.frontend
    np.testing.assert_array_equal(mf.open(folder)["c003"]["mel"], store["c003"]["mel"])


def test_kaldi_keeps_each_type(need, tmp_path):
    kaldi, values = need("kaldi_native_io"), np.random.default_rng(0).normal(size=(3, 4))
    item = {"mel": values, "speaker_embedding": values[0].astype(np.float32), "codes": np.ones((2, 2), int)}
    corpus = mf.from_items([{"id": "a", **item}, {"id": "b", **item, "mel": values[:0]}])
    with pytest.warns(mf.MelfeedWarning, match="cannot hold codes,"):
        folder = mf.export(corpus, tmp_path / "data", "kaldi")
    matrices = kaldi.RandomAccessDoubleMatrixReader(f"scp:{folder}/feats.scp")
    np.testing.assert_array_equal(matrices["a"], values)
    assert matrices["b"].size == 0
    vectors = kaldi.RandomAccessFloatVectorReader(f"scp:{folder}/xvector.scp")
    np.testing.assert_array_equal(vectors["a"], item["speaker_embedding"])
    with pytest.raises(mf.MelfeedError, match=r"utterance a: it holds 2147483648"):
        mf.export(mf.from_items([{"id": "a", "mel": values, "tokens": [2**31]}]), tmp_path / "wide", "kaldi")


def test_kaldi_files_are_in_its_order(need, tmp_path):
    ids = ["é-1", "b-10", "B-2", "b-9", "a-1"]
    items = [{"id": name, "speaker": name[0], "text": "x", "audio": np.zeros(800), "rate": 8000} for name in ids]
    folder = mf.export(mf.from_items(items), tmp_path / "data", "kaldi")
    for name in ("wav.scp", "text", "utt2spk", "spk2utt", "utt2dur"):
        subprocess.run([shutil.which("sort"), "-c", "-k1,1", folder / name], env={"LC_ALL": "C"}, check=True)
    assert (folder / "spk2utt").read_text(encoding="utf-8") == "B B-2\na a-1\nb b-10 b-9\né é-1\n"
    _, supervisions, _ = need("lhotse.kaldi").load_kaldi_data_dir(folder, 8000)
    assert {(s.id, s.speaker, s.duration) for s in supervisions} == {(name, name[0], 0.1) for name in ids}
    with pytest.warns(mf.MelfeedWarning, match="speakers' order"):
        mf.export(mf.from_items([items[1], items[4] | {"speaker": "z"}]), tmp_path / "mixed", "kaldi")


def test_lhotse_reads_cuts(store, need, tmp_path):
    lhotse, folder = need("lhotse"), mf.export(store, tmp_path / "cuts", "lhotse")
    cuts = lhotse.load_manifest(folder / "cuts.jsonl.gz")
    for cut, item in zip(cuts, store, strict=True):
        lhotse.validate(cut)
        lhotse.validate(cut.features, read_data=True)
        assert (cut.id, cut.supervisions[0].text, cut.custom["split"]) == (item["id"], item["text"], item["split"])
        np.testing.assert_array_equal(cut.load_audio()[0], item["audio"])
        np.testing.assert_array_equal(cut.load_features(), item["mel"])
        np.testing.assert_array_equal(cut.load_durations(), item["durations"])
    np.testing.assert_array_equal(mf.open(folder)["c003"]["mel"], store["c003"]["mel"])


def test_lhotse_reads_channels_and_bare_features(need, tmp_path):
    lhotse, samples = need("lhotse"), np.random.default_rng(0).uniform(-1, 1, (900, 2)).astype(np.float32)
    mf.export(mf.from_items([{"id": "a", "audio": samples, "rate": 8000}]), tmp_path / "stereo", "lhotse")
    (cut,) = lhotse.load_manifest(tmp_path / "stereo" / "cuts.jsonl.gz")
    np.testing.assert_array_equal(cut.load_audio().T, samples)
    with pytest.warns(mf.MelfeedWarning, match="10 ms"):
        mf.export(mf.from_items([{"id": "a", "mel": samples}]), tmp_path / "bare", "lhotse")
    (cut,) = lhotse.load_manifest(tmp_path / "bare" / "cuts.jsonl.gz")
    lhotse.validate(cut, read_data=True)
    np.testing.assert_array_equal(cut.load_features(), samples)


def test_lhotses_own_count_of_frames_is_named(store, need, tmp_path):
    longer = mf.from_items([store[0] | {"mel": np.zeros((44, 80))}], frontend=store.frontend)
    with pytest.warns(mf.MelfeedWarning, match="drop or repeat the last frame.*c000"):
        mf.export(longer, tmp_path / "cuts", "lhotse")
    (cut,) = need("lhotse").load_manifest(tmp_path / "cuts" / "cuts.jsonl.gz")
    assert (len(cut.load_features()), len(cut.load_mel())) == (43, 44)


@pytest.mark.parametrize("format", ["kaldi", "lhotse"])
def test_every_array_comes_back(format, store, tmp_path):
    back = mf.open(shutil.move(mf.export(store, tmp_path / "first", format), tmp_path / "moved"))
    assert (back.fields, back.frontend) == (store.fields, store.frontend)
    for name, value in store["c003"].items():
        np.testing.assert_array_equal(back["c003"][name], value)


@pytest.mark.parametrize("format", ["kaldi", "lhotse"])
@pytest.mark.parametrize("speakers", [(10, 2), ("10", "2"), ("a", "b"), None])
def test_speakers_come_back_as_they_were(format, speakers, tmp_path):
    items = [{"id": name, "mel": np.zeros((3, 2)), "take": "1"} for name in "ab"]
    items = [item | {"speaker": speakers[k]} if speakers else item for k, item in enumerate(items)]
    back = mf.open(mf.export(mf.from_items(items), tmp_path / "out", format))
    assert [(item.get("speaker"), item["take"]) for item in back] == [(name, "1") for name in speakers or (None, None)]


def test_new_kaldi_features_do_not_get_the_exports_statistics(store, tmp_path):
    folder = mf.export(store, tmp_path / "data", "kaldi")
    (folder / "feats.ark").rename(folder / "raw_fbank.1.ark")
    (folder / "feats.scp").write_text((folder / "feats.scp").read_text().replace("feats.ark", "raw_fbank.1.ark"))
    assert not mf.open(folder).frontend.statistics


def test_a_nemo_line(store, tmp_path):
    folder = mf.export(store, tmp_path / "nemo", "nemo")
    line = json.loads((folder / "manifest.json").read_text().splitlines()[1])
    own = {"audio_filepath": "audio/c001.wav", "duration": soundfile.info(folder / "audio" / "c001.wav").duration}
    assert line == own | {"id": "c001", "text": "Clip 1.", "split": store[1]["split"]}


def test_datasets_reads_parquet(store, need, tmp_path, monkeypatch):
    datasets = need("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("melfeed.formats.writers.parquet._GROUP_BYTES", 50_000)
    monkeypatch.setattr("melfeed.formats.writers.parquet._SHARD_BYTES", 50_000)
    folder = mf.export(store, tmp_path / "set", "parquet")
    assert (folder / "data" / "train-00001-of-00002.parquet").exists()
    loaded = datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache"))
    assert loaded.num_rows == {"train": 4, "val": 2}
    assert isinstance(loaded["val"].features["audio"], datasets.Audio)
    for row in loaded["val"].cast_column("audio", datasets.Audio(decode=False)):
        np.testing.assert_array_equal(soundfile.read(io.BytesIO(row["audio"]["bytes"]))[0], store[row["id"]]["audio"])
        assert row["mel"] == store[row["id"]]["mel"].tolist()
    back = mf.open(folder)
    assert (back.frontend, back.fields) == (store.frontend, store.fields)
    for item in store:
        assert_same(back[item["id"]], item)


def test_parquet_never_narrows_an_array(tmp_path, monkeypatch):
    monkeypatch.setattr("melfeed.formats.writers.parquet._GROUP_ROWS", 1)
    arrays = {"a": np.float32([0.5]), "b": np.float64([0.25]), "c": np.float64([0.1])}
    corpus = mf.from_items({"id": name} for name in arrays).with_field(
        "x", lambda item: arrays[item["id"]], version="1"
    )
    assert mf.open(mf.export(corpus.select(["a", "b"]), tmp_path / "fits", "parquet"))["b"]["x"] == [0.25]
    with pytest.raises(mf.MelfeedError, match=r"utterance c: .*double"):
        mf.export(corpus, tmp_path / "wider", "parquet")


def test_a_dump_gives_the_stores_batches(store, tmp_path):
    dump = shutil.move(mf.export(store, tmp_path / "first", "paddlespeech"), tmp_path / "dump")
    for split in store.splits:
        ids = store.split(split).ids
        for back in (mf.open(dump), mf.open(dump / split / "raw")):
            assert_same(mf.collate(back, "fastspeech2", ids), mf.collate(store, "fastspeech2", ids))
    frames = np.concatenate([item["mel"] for item in store.split("train")])
    np.testing.assert_allclose(np.load(dump / "train" / "speech_stats.npy")[0], frames.mean(0), rtol=1e-4)
    row = json.loads((dump / "val" / "norm" / "metadata.jsonl").read_text().splitlines()[0])
    assert row.keys() >= {"utt_id", "text", "text_lengths", "speech", "speech_lengths", "durations", "pitch", "energy"}


@pytest.mark.parametrize("format", ["paddlespeech", "parquet"])
@pytest.mark.parametrize("case", ["fastspeech2_spk_emb", "speedyspeech_spk_id", "tacotron2_spk_id", "vits"])
def test_a_dump_survives_a_round_trip(format, case, golden, tmp_path):
    corpus, recipe = mf.open(golden / case / "corpus" / "dump"), case.partition("_")[0]
    back = mf.open(mf.export(corpus, tmp_path / "dump", format))
    assert back.frontend == corpus.frontend
    assert_same(mf.collate(back, recipe, corpus.ids), mf.collate(corpus, recipe, corpus.ids))


@pytest.mark.parametrize("recipe", ["tacotron2", mf.recipe("vits", add_blank=True)])
def test_a_dump_of_characters(recipe, tmp_path):
    write_recordings(tmp_path, 3)
    store = mf.prepare(mf.open(tmp_path / "corpus"), tmp_path / "store", recipe=recipe)
    with pytest.warns(mf.MelfeedWarning, match="<space>"):
        back = mf.open(mf.export(store, tmp_path / "dump", "paddlespeech"))
    name = getattr(recipe, "name", recipe)
    assert_same(mf.collate(back, name, store.ids), mf.collate(store, name, store.ids))


def test_a_dump_of_ones_own_items(tmp_path):
    corpus = mf.from_items(aligned_items(speaker=lambda k: "abc"[k % 3]))
    back = mf.open(mf.export(corpus, tmp_path / "dump", "paddlespeech"))
    assert_same(mf.collate(back, "fastspeech2", corpus.ids), mf.collate(corpus, "fastspeech2", corpus.ids))
