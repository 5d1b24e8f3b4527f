import json
import pickle
from pathlib import Path

import cloudpickle
import layouts
import numpy as np
import pytest
from samples import aligned_items

import melfeed as mf
from melfeed.corpus.arrays import Arrays
from melfeed.errors import DataError

GOLDEN = Path(__file__).parents[1] / "golden"
CASES = {path.parent.name: json.loads(path.read_text(encoding="utf-8")) for path in GOLDEN.glob("*/case.json")}
LAYOUTS = [*layouts.MANIFESTS, *layouts.TREES, *layouts.CONTAINERS]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except DataError as error:
        return str(error), error.utterance


def sent(table, rows, names=None):
    return cloudpickle.dumps(table.part(np.array(rows), names or table.columns))


def assert_part_agrees(table, rows, pickled=None):
    part = pickle.loads(pickled or sent(table, rows))
    assert part.ids.take(np.arange(len(rows))) == table.ids.take(np.array(rows))
    assert (list(part.columns), part.fields) == (list(table.columns), table.fields)
    assert part.multi_speaker == table.multi_speaker
    for place, row in enumerate(rows):
        for name, column in table.columns.items():
            np.testing.assert_equal(outcome(part.columns[name].get, place), outcome(column.get, row))
            if isinstance(column, Arrays):
                found = outcome(part.columns[name].lengths, np.array([place]))
                np.testing.assert_equal(found, outcome(column.lengths, np.array([row])))
        for choice in [(None, None), (0, (0.1, 0.2))] if {"audio", "rate"} <= table.columns.keys() else []:
            np.testing.assert_equal(outcome(part.recording, place, *choice), outcome(table.recording, row, *choice))
        if "speaker" in table.columns:
            assert part.speaker_ids(np.array([place])) == table.speaker_ids(np.array([row]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_recordings_travel_as_references(layout, tmp_path):
    small, large = (mf.open(layouts.written(layout, tmp_path / f"{n}", n)).table for n in (10, 40))
    for row in range(len(large.ids)):  # whatever a column remembers stays behind
        large.item(row)
    rows = [7, 1, 3]
    assert len(sent(large, rows)) < len(sent(small, rows)) + 60 < 6000
    assert_part_agrees(small, rows)
    assert_part_agrees(small.part(np.array(rows), small.columns), [2, 0])
    assert len(pickle.loads(cloudpickle.dumps(small.part(np.arange(0), small.columns))).ids) == 0

    pickled = sent(small, rows)
    for path in (tmp_path / "10").rglob("*.*"):
        path.write_bytes(b"gone")
    with pytest.raises(DataError):
        pickle.loads(pickled).recording(0)
    if layout is not layouts.parquet:  # the whole table has read its footer already
        assert_part_agrees(small, [8, 2])


@pytest.mark.filterwarnings("ignore::melfeed.MelfeedWarning")
@pytest.mark.parametrize("name", sorted(CASES.keys() - {"deepvoice3_samplers", "deepvoice3_text"}))
def test_arrays_in_files_travel_as_references(name, monkeypatch):
    table = mf.formats.read(GOLDEN / name / "corpus" / CASES[name].get("manifest", ""))[0].table
    rows = [len(table.ids) - 1, 0]
    with monkeypatch.context() as patch:
        for reader in ("read", "shape", "rate"):
            patch.setattr(f"melfeed.io.arrays.ArrayReader.{reader}", None)
        patch.setattr("melfeed.formats.singing.read_arrays", None)
        pickled = sent(table, rows)
    assert_part_agrees(table, rows, pickled)


@pytest.mark.filterwarnings("ignore::melfeed.MelfeedWarning")
@pytest.mark.parametrize("format", ["kaldi", "lhotse", "parquet"])
def test_exported_features(format, tmp_path):
    mf.export(mf.from_items(aligned_items(6, bins=400)), tmp_path / "out", format)
    table = mf.open(tmp_path / "out").table
    assert_part_agrees(table, [4, 2])
    assert len(sent(table, [4, 2], ["mel"])) < 4000 < table.arrays("mel").get(4).nbytes


def test_a_command_runs_on_the_worker_once(tmp_path):
    (tmp_path / "a.wav").write_bytes(layouts.sound(0))
    (tmp_path / "wav.scp").write_text("a false |\nb echo >> runs; cat a.wav |\n")
    table = mf.open(tmp_path, root=tmp_path, allow_commands=True).table
    part = pickle.loads(sent(table, [1], ["audio"]))
    assert not (tmp_path / "runs").exists()
    assert part.item(0)["rate"] == layouts.RATE
    assert (tmp_path / "runs").read_text() == "\n"
    assert_part_agrees(table, [1, 0])


def test_arrays_in_memory_and_in_a_store(tmp_path):
    stereo = {"audio": lambda k: np.random.default_rng(k).uniform(-1, 1, (300, 2)), "rate": lambda k: 1000}
    corpus = mf.from_items(aligned_items(300, speaker=str, weight=float, **stereo))
    for table in (corpus.table, corpus.save(tmp_path / "store").table):
        assert_part_agrees(table, [250, 3])
        assert len(sent(table, [250, 3])) < 16_000
        assert list(table.part(np.array([1]), ["audio", "mel"]).columns) == ["mel", "audio", "rate"]


def test_datasets(need, tmp_path):
    dataset = need("datasets").Dataset.from_list([{"id": f"u{k}", "mel": [[k / 2] * 300]} for k in range(50)])
    dataset.save_to_disk(tmp_path, num_shards=3)
    for source in (dataset.select(range(49, 0, -1)), tmp_path):
        table = mf.open(source).table
        assert_part_agrees(table, [40, 2])
        assert len(sent(table, [40, 2])) < 9000


def test_a_chain_of_functions_runs_on_the_worker_once_each(tmp_path):
    def step(item):
        with (tmp_path / "calls").open("a") as file:
            file.write("x")
        return item["tokens"] + len(item) if item["id"] != "u002" else "words"

    corpus = mf.from_items(aligned_items())
    for number in range(12):
        corpus = corpus.with_field(f"f{number}", step, version="1")
    pickled = sent(corpus.table, [5, 2], ["f11"])
    assert len(pickled) < 20_000
    assert not (tmp_path / "calls").exists()
    np.testing.assert_array_equal(pickle.loads(pickled).item(0)["f11"], list(aligned_items())[5]["tokens"] + 17)
    assert (tmp_path / "calls").read_text() == "x" * 12
    assert_part_agrees(corpus.table, [5, 2])
