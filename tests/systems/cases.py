"""Reading the golden cases, and comparing batches."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np

import melfeed as mf

GOLDEN = Path(__file__).parents[1] / "golden"


def case_of(name):
    return json.loads((GOLDEN / name / "case.json").read_text(encoding="utf-8"))


def expected_of(name, file=None):
    return dict(np.load(GOLDEN / name / (file or case_of(name)["match"])))


def named(*prefixes):
    return sorted(folder.name for folder in GOLDEN.iterdir() if folder.is_dir() and folder.name.startswith(prefixes))


def corpus_of(name, **options):
    return mf.open(GOLDEN / name / "corpus" / case_of(name).get("manifest", ""), **options)


def copy_of(name, folder):
    """A case's corpus, for a test to damage."""
    return Path(shutil.copytree(GOLDEN / name / "corpus", folder / name))


def replace(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new, 1), encoding="utf-8")


def read_rows(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def write_rows(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return file


def assert_matches(got, want, key, *, dtype=None, atol=0, rtol=0):
    got = np.asarray(got)
    assert (got.shape, got.dtype) == (want.shape, dtype or want.dtype), key
    if atol or rtol:
        np.testing.assert_allclose(got, want, atol=atol, rtol=rtol, err_msg=key)
    else:
        np.testing.assert_array_equal(got, want, err_msg=key)


def assert_same(first, second):
    """Two batches, or two utterances, agree in keys, types and every value."""
    assert list(first) == list(second)
    for key, value in first.items():
        pairs = zip(value, second[key], strict=True) if isinstance(value, list) else [(value, second[key])]
        for got, want in pairs:
            assert_matches(got, np.asarray(want), key)


def assert_same_corpus(first, second):
    assert first.ids == second.ids
    assert first.frontend == second.frontend
    for one, other in zip(first, second, strict=True):
        assert_same(one, other)


def everywhere(corpus, folder, make):
    """What `make` gives for a corpus in place. It must give the same for its store and for a pickled copy."""
    batch = make(corpus)
    assert_same(batch, make(corpus.save(folder / "store")))
    assert_same(batch, make(pickle.loads(pickle.dumps(corpus))))
    return batch


def verdicts(findings):
    return [(finding.id, finding.rule) for finding in findings]
