import io
import os
import shutil

import numpy as np
import pytest
import soundfile
from samples import RATE, aligned_items, assert_same, snapshot, tone, write_recordings, write_textgrid

import melfeed as mf
from melfeed.corpus.store import field_writer
from melfeed.io.arrays import ArrayReader
from melfeed.preparation import tasks
from melfeed.preparation.alignments import Alignments


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(field_writer, "SHARD_BYTES", 56_000)  # four mels a file
    write_recordings(tmp_path, 20)
    return tmp_path


@pytest.fixture
def work(monkeypatch):
    """The fields that are made for each utterance."""
    done, derive = {}, tasks.derive

    def noted(job, row, wanted, kept):
        done[job.table.ids.get(row)] = wanted
        return derive(job, row, wanted, kept)

    monkeypatch.setattr(tasks, "derive", noted)
    return done


def prepared(folder, name="store", corpus=None, **options):
    options = {"recipe": "fastspeech2", "alignments": folder / "grids", "output": io.StringIO()} | options
    return mf.prepare(corpus or mf.open(folder / "corpus"), folder / name, **options)


def assert_as_fresh(folder, store, **options):
    for found, fresh in zip(store, prepared(folder, "fresh", frontend=store.frontend, **options), strict=True):
        assert_same(found, fresh)


def mel_files(folder):
    return {path.name for path in (folder / "store").glob("mel-*")}


def test_an_unchanged_run_does_nothing_and_says_the_same(folder, work):
    soundfile.write(folder / "corpus" / "wavs" / "c002.wav", tone(0.5, rate=16000), 16000)
    prepared(folder, splits={"val": 3})
    before, output = snapshot(folder / "store"), io.StringIO()
    work.clear()
    prepared(folder, splits={"val": 3}, output=output)
    assert work == {}
    assert snapshot(folder / "store") == before
    assert "unchanged 20" in output.getvalue()
    assert "1 resampled from 16000 Hz: c002" in output.getvalue()


def test_changed_audio_is_noticed_even_with_the_same_size_and_date(folder, work):
    prepared(folder)
    before, path = mel_files(folder), folder / "corpus" / "wavs" / "c009.wav"
    status = path.stat()
    soundfile.write(path, tone(0.5, 300), RATE)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    work.clear()
    store = prepared(folder)
    assert list(work) == ["c009"]
    assert len(mel_files(folder) - before) == 1
    np.testing.assert_allclose(store["c009"]["pitch"], 300, rtol=0.01)
    assert_as_fresh(folder, store)


def test_a_changed_alignment_spares_the_mel(folder, work):
    prepared(folder)
    write_textgrid(folder / "grids" / "c004.TextGrid", [(0, 0.5, "a")])
    work.clear()
    store = prepared(folder)
    assert work == {"c004": {"tokens", "durations", "pitch", "energy"}}
    assert_as_fresh(folder, store)


def test_added_removed_and_reordered_utterances(folder, work):
    everything = mf.open(folder / "corpus")
    prepared(folder, corpus=everything.select(range(2, 18)))
    work.clear()
    grown, output = everything.select([19, 0, *range(2, 7), *range(8, 14), 17, 16, 15, 14]), io.StringIO()
    store = prepared(folder, corpus=grown, output=output)
    assert sorted(work) == ["c000", "c019"]
    assert "1 no longer in the corpus, and so no longer in the store: c007" in output.getvalue()
    assert_as_fresh(folder, store, corpus=grown)


def test_a_changed_setting_redoes_its_field_and_moves_no_statistics(folder, work):
    first, before = prepared(folder), mel_files(folder)
    work.clear()
    store = prepared(folder, pitch={"fmin": 120})
    assert set(map(frozenset, work.values())) == {frozenset({"pitch"})}
    assert mel_files(folder) == before
    assert store.frontend.statistics == first.frontend.statistics
    assert prepared(folder, pitch={"log": True}).frontend.statistics["pitch"].mean[0] == pytest.approx(
        np.log(178), abs=0.02
    )


@pytest.mark.parametrize("source", ["recordings", "store"])
def test_a_new_field_is_made_once_for_each_version(folder, work, source):
    calls = []

    def letters(item):
        calls.append(item["id"])
        return list(item["text"].encode())

    def again(version):
        corpus = mf.open(folder / ("corpus" if source == "recordings" else "store"))
        alignments = folder / "grids" if source == "recordings" else None
        return prepared(
            folder, corpus=corpus.with_field("letters", letters, version=version, pad=-1), alignments=alignments
        )

    prepared(folder)
    before = mel_files(folder)
    work.clear()
    store = again("1")
    assert set(map(frozenset, work.values())) == {frozenset({"letters"})}
    assert (bytes(store[3]["letters"].tolist()), store.fields["letters"].pad) == (b"Clip 3.", -1)
    assert (len(calls), mel_files(folder)) == (20, before)
    if source == "recordings":
        again("1")
        assert len(calls) == 20
        again("2")
        assert len(calls) == 40


def test_another_recipe_adds_its_fields_and_keeps_the_others(folder, work):
    prepared(folder)
    work.clear()
    store = prepared(folder, recipe="vits")
    assert set(map(frozenset, work.values())) == {frozenset({"audio", "linear"})}
    assert {"mel", "pitch", "linear", "audio"} <= set(store.fields)


def test_a_lost_or_cut_file_is_made_again_and_old_ones_go_only_when_pruned(folder):
    prepared(folder)
    before, (first, second, *_) = snapshot(folder / "store"), sorted((folder / "store").glob("mel-*"))
    first.unlink()
    second.write_bytes(b"cut")
    prepared(folder)
    assert snapshot(folder / "store") == before
    prepared(folder, features="vocos")
    assert before.keys() < snapshot(folder / "store").keys()
    store = prepared(folder, prune=True)
    assert not mel_files(folder) & {path.name for path in before}
    assert_as_fresh(folder, store)


def test_refit_mends_a_damaged_index(folder):
    prepared(folder)
    next((folder / "store").glob("index-*")).write_bytes(b"damaged")
    assert len(prepared(folder, refit=True)) == 20


def test_held_out_utterances_that_return_are_held_out_again(folder):
    held_out = prepared(folder, splits={"val": 4}).split("val").ids
    everything = mf.open(folder / "corpus")
    prepared(folder, corpus=everything.select([name not in held_out for name in everything.ids]))
    assert prepared(folder).split("val").ids == held_out


def test_a_store_is_not_replaced_by_something_else(folder):
    prepared(folder)
    before = snapshot(folder / "store")
    with pytest.raises(mf.MelfeedError, match="would lose durations|by token needs alignments"):  # noqa: RUF043
        prepared(folder, recipe="tacotron2", alignments=None)
    with pytest.raises(mf.MelfeedError, match="none of this corpus's ids"):
        prepared(folder, corpus=mf.from_items(aligned_items()), alignments=None)
    assert snapshot(folder / "store") == before


def test_a_corpus_of_its_own_symbols_is_never_renumbered(tmp_path):
    items = [{"id": "x", "tokens": list("bcd")}, {"id": "y", "tokens": list("ab")}]
    first = mf.prepare(mf.from_items(items[:1]), tmp_path / "store", quiet=True)
    second = mf.prepare(mf.from_items(items), tmp_path / "store", quiet=True)
    assert [item["tokens"].tolist() for item in second] == [first[0]["tokens"].tolist(), [4, 1]]
    other = mf.prepare(
        mf.from_items([{"id": "z", "tokens": list("da")}]), tmp_path / "other", frontend=second.frontend, quiet=True
    )
    assert other[0]["tokens"].tolist() == [3, 4]


def two_tiers(folder):
    for path in (folder / "grids").iterdir():
        other = ['"IntervalTier"', '"syllables"', 0, 0.5, 2, 0, 0.2, '"x"', 0.2, 0.5, '"y"']
        path.write_text(path.read_text().replace("<exists>\n1", "<exists>\n2") + "".join(f"{v}\n" for v in other))


def test_another_tier_is_followed_and_remembered(folder):
    two_tiers(folder)
    prepared(folder)
    prepared(folder, tier="syllables")
    assert_as_fresh(folder, prepared(folder), tier="syllables")


def test_a_given_vocabulary_stays_fixed_and_can_grow(folder):
    vocab = ["_", "?", "sil", "b"]
    assert prepared(folder, vocab=vocab, unknown="?")[0]["tokens"].tolist() == [2, 3, 1]
    assert prepared(folder)[0]["tokens"].tolist() == [2, 3, 1]
    assert prepared(folder, vocab=[*vocab, "c"])[0]["tokens"].tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "speedyspeech"}, "would get other tokens"),
        ({"frontend": mf.from_items([{"id": "a", "tokens": ["c"]}]).frontend}, "would change the ids of tokens"),
    ],
)
def test_tokens_never_change_under_a_checkpoint(folder, options, message):
    prepared(folder)
    with pytest.raises(mf.MelfeedError, match=message):
        prepared(folder, **options)


def test_segments_keep_their_recordings_split_and_limit(folder):
    for number in range(20):
        write_textgrid(folder / "grids" / f"c{number:03d}.TextGrid", [(0, 0.2, "b"), (0.3, 0.5, "c")])
    held_out = prepared(folder, splits={"val": 3}).split("val").ids
    prepared(folder, max_seconds=0.35)
    assert prepared(folder).split("val").ids == [f"{name}_00{k}" for name in held_out for k in (0, 1)]


def test_cuts_are_found_again_only_for_what_changed(folder, monkeypatch):
    pause = [(0, 0.2, "b"), (0.2, 0.3, "sp"), (0.3, 0.5, "c")]
    for number in range(20):
        write_textgrid(folder / "grids" / f"c{number:03d}.TextGrid", pause)
    first, read, reading = snapshot(prepared(folder, max_seconds=0.4).table.source), [], Alignments.read
    monkeypatch.setattr(Alignments, "read", lambda self, name, *rest: read.append(name) or reading(self, name, *rest))
    prepared(folder)
    assert read == []
    assert snapshot(folder / "store") == first
    write_textgrid(folder / "grids" / "c004.TextGrid", [(0, 0.1, "b"), (0.1, 0.2, "sp"), (0.2, 0.5, "c")])
    store = prepared(folder)
    assert set(read) == {"c004"}
    assert_as_fresh(folder, store, max_seconds=0.4)
    assert prepared(folder, max_seconds=1, refit=True).ids == [f"c{number:03d}" for number in range(20)]


@pytest.mark.parametrize("format", ["kaldi", "paddlespeech"])
def test_arrays_in_files_are_read_once_and_again_only_if_changed(tmp_path, monkeypatch, format):
    mf.export(mf.from_items(aligned_items(bins=80)), tmp_path / "corpus", format=format)
    read, reading = [], ArrayReader.read
    monkeypatch.setattr(ArrayReader, "read", lambda self, *place: read.append(place) or reading(self, *place))
    for is_first in (True, False):
        corpus = mf.open(tmp_path / "corpus")
        read.clear()
        mf.prepare(corpus, tmp_path / "store", quiet=True)
        assert len(read) == len(set(read))
        assert bool(read) == is_first
    shutil.rmtree(tmp_path / "corpus")
    mf.export(mf.from_items(items := list(aligned_items(bins=80, seed=1))), tmp_path / "corpus", format=format)
    store = mf.prepare(mf.open(tmp_path / "corpus"), tmp_path / "store", quiet=True)
    for item in items:
        np.testing.assert_array_equal(store[item["id"]]["mel"], item["mel"])


def test_english_text_is_encoded_again_only_if_it_changed(folder, work):
    options = {"recipe": "tacotron2", "alignments": None, "tokenizer": "english"}
    prepared(folder, **options)
    (manifest := folder / "corpus" / "metadata.csv").write_text(manifest.read_text().replace("Clip 7.", "Dr. No & I"))
    for expected in ({"c007": {"tokens"}}, {}):
        work.clear()
        store = prepared(folder, **options)
        assert work == expected
        assert "".join(store.frontend.vocabularies["tokens"].decode(store["c007"]["tokens"])) == "doctor no  i.~"
        assert store.table.notes == ("1 with '&', which has no id: c007",)


def test_a_store_gains_or_drops_a_field_and_nothing_else_changes(folder):
    first = prepared(folder, recipe="vits", alignments=None, trim=True, peak=0.5)
    calls, corpus = [], first
    for name in "xyz":
        corpus = corpus.with_field(name, lambda item, name=name: calls.append(name) or [1], version="1")
    second = prepared(folder, corpus=corpus, recipe=None, alignments=None)
    assert_same(second[3], first[3] | {name: np.array([1]) for name in "xyz"})
    assert second.frontend == first.frontend
    assert calls.count("x") == 3 * 20
    assert list(prepared(folder, recipe="vits", alignments=None, prune=True).fields) == list(first.fields)


def test_the_same_audio_in_two_splits_is_named_on_every_run(folder):
    (held_out,) = prepared(folder, splits={"val": 1}).split("val").ids
    wavs, other = folder / "corpus" / "wavs", "c001" if held_out == "c000" else "c000"
    (wavs / f"{other}.wav").write_bytes((wavs / f"{held_out}.wav").read_bytes())
    for _ in range(2):
        prepared(folder, output=(output := io.StringIO()))
        assert f"1 held out despite E29 (the same audio in two splits): {held_out}" in output.getvalue()
