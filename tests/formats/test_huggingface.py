import io
import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from samples import assert_same, tone

import melfeed as mf
from melfeed.io.files import OpenFile

RATE = 16000


def samples_of(number):
    """Noise, which no codec shrinks, and then silence and a repeat, which they do."""
    noise = np.random.default_rng(number).integers(-9000, 9000, 9000 + 700 * number, np.int16)
    return np.concatenate([noise, np.zeros(5000, np.int16), noise])


def encoded(samples, format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, RATE, format=format)
    return file.getvalue()


def rows(numbers, **columns):
    audio = [{"bytes": encoded(samples_of(k)), "path": f"clip{k}.wav"} for k in numbers]
    return pa.table({"audio": audio, "sentence": [f"={k}" for k in numbers], **columns})


def write(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def assert_holds(corpus, numbers):
    assert [item["text"] for item in corpus] == [f"={k}" for k in numbers]
    assert corpus.lengths("audio").tolist() == [len(samples_of(k)) for k in numbers]
    for item, number in zip(corpus, numbers, strict=True):
        np.testing.assert_array_equal(item["audio"] * 32768, samples_of(number))
        assert item["rate"] == RATE


@pytest.fixture
def datasets(need, monkeypatch):
    monkeypatch.setattr(need("datasets").config, "HF_HUB_OFFLINE", True)
    return need("datasets")


@pytest.mark.parametrize("compression", ["none", "snappy"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "write_page_checksum": True},
        {"write_batch_size": 2, "dictionary_pagesize_limit": 200_000, "data_page_size": 1},
    ],
)
def test_a_recording_is_read_alone_from_its_row_group(compression, version, options, tmp_path, monkeypatch):
    numbers = [0, 1, 1, *range(2, 30), 0]
    table = rows(numbers)
    soundfile.write(tmp_path / "apart.wav", samples_of(3), RATE)
    audio = table["audio"].to_pylist()
    audio[4] = {"bytes": None, "path": "apart.wav"}
    options = options | {"compression": compression, "data_page_version": version, "row_group_size": 20}
    corpus = mf.open(write(tmp_path / "a.parquet", table.set_column(0, "audio", pa.array(audio)), **options))
    monkeypatch.setattr(pq, "ParquetFile", None)
    order = np.random.default_rng(0).permutation(len(numbers))
    assert_holds(corpus.select(order), [numbers[k] for k in order])
    sizes, read = [], OpenFile.read
    monkeypatch.setattr(OpenFile, "read", lambda file, offset, size: sizes.append(size) or read(file, offset, size))
    corpus[10]
    assert sum(sizes) < len(audio[10]["bytes"]) + 2 * 65536


@pytest.mark.parametrize(
    "options",
    [{"compression": "zstd"}, {"use_dictionary": False, "column_encoding": {"audio.bytes": "DELTA_BYTE_ARRAY"}}],
)
def test_other_codecs_are_unpacked_once(options, tmp_path, monkeypatch):
    corpus = mf.open(write(tmp_path / "a.parquet", rows(range(10)), row_group_size=5, **options))
    corpus[0], corpus[9]
    assert_holds(pickle.loads(pickle.dumps(corpus)), range(10))
    monkeypatch.setattr(pq, "ParquetFile", None)
    assert_holds(corpus.select([7, 1, 8, 4]), [7, 1, 8, 4])


def test_files_of_polars_and_of_datasets(need, datasets, tmp_path):
    need("polars").from_arrow(rows(range(4))).write_parquet(tmp_path / "polars.parquet", compression="snappy")
    datasets.Dataset(rows(range(4))).cast_column("audio", datasets.Audio()).to_parquet(tmp_path / "datasets.parquet")
    for name in ("polars", "datasets"):
        assert_holds(corpus := mf.open(tmp_path / f"{name}.parquet"), range(4))
        assert corpus.ids == ["clip0", "clip1", "clip2", "clip3"]
        assert_holds(pickle.loads(pickle.dumps(corpus)), range(4))


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("data/train-00000-of-00002 data/train-00001-of-00002 data/other-00000-of-00001", {"train": 2, "other": 1}),
        ("en/train/9 en/train/10 en/dev/0", {"train": 2, "validation": 1}),
        ("my_train_1 my_train_2 test", {"train": 2, "test": 1}),
        ("contest-9 contest-10 data-00000-of-00001", {"train": 3}),
    ],
)
def test_splits_come_from_names(names, splits, tmp_path):
    for number, name in enumerate(names.split()):
        write(tmp_path / f"{name}.parquet", rows([number]))
    (tmp_path / "._train.parquet").write_bytes(b"what macOS leaves")
    assert_holds(corpus := mf.open(tmp_path), range(3))
    assert corpus.splits == splits


@pytest.mark.parametrize(
    ("names", "message"), [("en/train fr/train", "several datasets, in en, fr"), ("train extra", "names no split")]
)
def test_unclear_folders_are_refused(names, message, tmp_path):
    for number, name in enumerate(names.split()):
        write(tmp_path / f"{name}.parquet", rows([number]))
    with pytest.raises(mf.MelfeedError, match=message):
        mf.open(tmp_path)


def test_only_parquet_with_audio_marks_a_folder(tmp_path):
    write(tmp_path / "scores" / "a.parquet", pa.table({"score": [1]}))
    (tmp_path / "wav.scp").write_text("a a.wav")
    assert mf.open(tmp_path).ids == ["a"]
    (tmp_path / "scores" / "a.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(mf.MelfeedError, match="git lfs pull"):
        mf.open(tmp_path / "scores")


def test_a_stale_split_column_does_not_mix_splits(tmp_path):
    for number, name in enumerate(["train", "test"]):
        write(tmp_path / f"{name}.parquet", rows([number], split=["train"]))
    assert mf.open(tmp_path).splits == {"train": 1, "test": 1}


def test_columns(tmp_path):
    columns = {
        "id": [7, 7],
        "client_id": ["x", "y"],
        "age": [None, "teens"],
        "words": [["a"], []],
        "codes": [[[1, 2]], []],
    }
    table = rows([0, 1], **columns, transcript=["a", "b"], picture=[b"1", b"2"])
    file = write(tmp_path / "a.parquet", table.drop_columns("picture"))
    with pytest.raises(mf.MelfeedError, match=r"sentence, transcript.*--columns text=sentence"):
        mf.open(file)
    item = mf.open(file, columns=["text=transcript"])[0]
    assert (item.pop("codes").tolist(), len(item.pop("audio"))) == ([[1, 2]], len(samples_of(0)))
    own = {"sentence": "=0", "stated_id": 7, "age": "", "words": '["a"]'}
    assert item == {"id": "clip0", "text": "a", "speaker": "x", "rate": RATE, **own}
    for columns, message in [
        ({"id": "id", "text": "sentence"}, "also used"),
        ({"text": "x"}, "not known"),
        (["x"], "must"),
    ]:
        with pytest.raises(mf.MelfeedError, match=message):
            mf.open(file, columns=columns)
    with pytest.warns(mf.MelfeedWarning, match="picture"):
        mf.open(write(file, table), columns={"text": "sentence"})


def test_decoded_audio(tmp_path):
    audio = [{"array": samples_of(k) / 32768, "sampling_rate": RATE, "path": None} for k in range(2)]
    corpus = mf.open(write(tmp_path / "a.parquet", pa.table({"speech": audio, "text": ["=0", "=1"]})))
    assert_holds(corpus, range(2))
    assert (corpus.ids, corpus[0]["audio"].dtype) == (["000000", "000001"], np.float32)


def test_a_faulty_cell_fails_only_its_own_utterance(tmp_path):
    audio = [{"bytes": b"junk", "path": None}, None, {"bytes": encoded(samples_of(0)), "path": None}]
    table = pa.table({"id": ["a", "b", "c"], "audio": audio, "codes": [[[1], [1, 2]], None, [[1]]]})
    corpus = mf.open(write(tmp_path / "a.parquet", table))
    for row, name, message in [
        (0, "audio", "row 0"),
        (1, "audio", "neither bytes nor a path"),
        (0, "codes", "lengths"),
        (1, "codes", "missing"),
    ]:
        with pytest.raises(mf.MelfeedError, match=f"utterance {'ab'[row]}: .*{message}"):
            corpus.select([row]).lengths(name)
    assert corpus["c"]["codes"].tolist() == [[1]]
    write(tmp_path / "a.parquet", table[2:])
    with pytest.raises(mf.MelfeedError, match="changed since"):
        corpus["c"]


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_damage_raises_only_our_errors(compression, tmp_path):
    audio = [{"bytes": encoded(np.full(20, k, np.int16)), "path": f"{k}.wav"} for k in range(3)]
    table = pa.table({"audio": audio, "text": list("abc"), "codes": [[1], [2], [3]]})
    whole = write(tmp_path / "a.parquet", table, compression=compression, store_schema=False).read_bytes()
    chance, refused = random.Random(0), 0
    for trial in range(200):
        data = bytearray(whole[: chance.randrange(len(whole))] if trial < 5 else whole)
        data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "a.parquet").write_bytes(data)
        try:
            list(mf.open(tmp_path / "a.parquet"))
        except mf.MelfeedError:
            refused += 1
    assert 5 <= refused < 200


def test_dataset_objects_and_saved_folders(datasets, tmp_path):
    dataset = datasets.Dataset(rows(range(6))).cast_column("audio", datasets.Audio())
    assert_holds(mf.open(dataset.select([4, 0, 5]).with_transform(pytest.fail)), [4, 0, 5])
    both = datasets.DatasetDict(held=dataset.select([3, 1]), train=dataset.select(range(4, 6)))
    both.save_to_disk(tmp_path / "saved")
    for source in (both, tmp_path / "saved", datasets.load_from_disk(tmp_path / "saved")):
        assert_holds(corpus := pickle.loads(copy := pickle.dumps(mf.open(source))), [4, 5, 3, 1])
        assert corpus.splits == {"train": 2, "held": 2}
        assert source is both or len(copy) < 20_000  # files are not copied into it
    with pytest.raises(mf.MelfeedError, match="streaming=False"):
        mf.open(dataset.to_iterable_dataset())


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize("lists", ["one", "each"])
def test_audio_folders(kind, lists, tmp_path):
    for number, split in enumerate(["train", "test"]):
        (tmp_path / split).mkdir()
        soundfile.write(tmp_path / split / "a, b.wav", samples_of(number), RATE)
        file = (tmp_path / split if lists == "each" else tmp_path) / f"metadata.{kind}"
        name = "a, b.wav" if lists == "each" else f"{split}/a, b.wav"
        with file.open("a", newline="") as lines:
            if kind == "csv":
                lines.write(
                    "\ufefffile_name,transcription,snr\r\n" * (not lines.tell()) + f'"{name}",={number},1.5\r\n'
                )
            else:
                print(json.dumps({"file_name": name, "transcription": f"={number}", "snr": 1.5}), file=lines)
    corpus = mf.open(tmp_path).select(["train/a, b", "test/a, b"])
    assert_holds(corpus, range(2))
    assert [(item["split"], item["snr"]) for item in corpus] == [("train", 1.5), ("test", 1.5)]


def test_a_faulty_line_of_an_audio_folder_is_named(tmp_path):
    for split, line in {"train": "a.wav,x", "test": ",y"}.items():
        (tmp_path / split).mkdir()
        (tmp_path / split / "metadata.csv").write_text(f"file_name,text\n{line}\n")
    with pytest.raises(mf.MelfeedError, match=r"test/metadata.csv, line 2.*file_name is missing"):
        mf.open(tmp_path)


def test_prepare_and_save(tmp_path, monkeypatch):
    def shard(*hertz):
        audio = [encoded(np.stack([tone(0.3, 150, RATE), tone(0.3, f, RATE)], 1), "FLAC") for f in hertz]
        table = pa.table(
            {"id": list("abc"), "text": list("xyz"), "audio": [{"bytes": data, "path": ""} for data in audio]}
        )
        return mf.open(write(tmp_path / "set" / "a.parquet", table)), audio

    corpus, audio = shard(200, 300, 400)
    assert_same(corpus.save(tmp_path / "saved")["b"], corpus["b"])
    options = {"recipe": "tacotron2", "features": "hifigan", "channel": 1}
    store = mf.prepare(corpus, tmp_path / "store", **options)
    right = soundfile.read(io.BytesIO(audio[1]), dtype="float32")[0][:, 1]
    np.testing.assert_array_equal(store["b"]["mel"], mf.preset("hifigan")(right, RATE))
    corpus, _ = shard(200, 500, 400)
    decoded, sound = [], type(corpus.table.columns["audio"]).sound
    monkeypatch.setattr(
        type(corpus.table.columns["audio"]), "sound", lambda c, row, *a: decoded.append(row) or sound(c, row, *a)
    )
    assert not np.array_equal(mf.prepare(corpus, tmp_path / "store", **options)["b"]["mel"], store["b"]["mel"])
    assert decoded == [1]
