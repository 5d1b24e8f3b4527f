"""What `prepare` holds for each utterance."""

import gc
import sys

import numpy as np
import pytest

import melfeed as mf
from melfeed.corpus.store.writer import StoreWriter
from melfeed.preparation import strings
from melfeed.preparation.alignments import Alignments


def test_no_python_object_is_held_for_each_utterance(tmp_path, monkeypatch):
    def objects():
        gc.collect()
        return sys.getallocatedblocks()

    def held(count):
        items = ({"id": f"u{k}", "text": "abc", "mel": np.full((9, 2), k, np.float32)} for k in range(count))
        corpus, before = mf.from_items(items), objects()
        for _ in range(2):
            mf.prepare(corpus, tmp_path / str(count), recipe="tacotron2", splits={"val": 5}, quiet=True)
        return max(counts[-2:]) - before

    counts, commit = [], StoreWriter.commit
    monkeypatch.setattr(StoreWriter, "commit", lambda *given: counts.append(objects()) or commit(*given))
    held(50)  # imports
    assert held(4500) - held(500) < 2000


def test_ids_of_any_size_come_back_from_every_block(tmp_path, monkeypatch):
    monkeypatch.setattr(strings, "_AT_ONCE", 2)
    ids = [[1, 255], [3], [256], [7, 7], [70_000, 0], [2], [2**40]]
    corpus = mf.from_items({"id": f"u{k}", "text": " ".join(map(str, own))} for k, own in enumerate(ids))
    view = corpus.select(corpus.ids[:0:-1])
    store = mf.prepare(view, tmp_path, tokenizer=lambda text: list(map(int, text.split())), quiet=True)
    assert [item["tokens"].tolist() for item in store] == ids[:0:-1]
    assert store[0]["tokens"].dtype == np.int64


@pytest.mark.parametrize("whole", [True, False])
def test_an_alignment_is_found_by_the_end_of_its_path_or_of_its_id(tmp_path, whole):
    for name in ("a/x", "b/x", "b/é", "bb/y", "z"):
        (path := tmp_path / f"{name}.lab").parent.mkdir(exist_ok=True)
        path.write_text(f"0 10000000 {name}\n", encoding="utf-8")
    found = {"a/x": "a/x", "é": "b/é", "y": "bb/y", "wavs/b/x": "b/x", "wavs/z": "z"}
    refused = {"x": "several alignments for it: a/x.lab, b/x.lab", "b/y": "has no b/y.lab", "wavs/y": "has no"}
    alignments = Alignments(tmp_path, None, 3)
    alignments = alignments if whole else alignments.part([*found, *refused])
    for utterance, name in found.items():
        assert alignments.read(utterance, 1, 0.01).labels == [name]
    for utterance, message in refused.items():
        with pytest.raises(mf.MelfeedError, match=message):
            alignments.read(utterance, 1, 0.01)
