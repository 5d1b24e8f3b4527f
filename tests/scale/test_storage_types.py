import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from samples import aligned_items, assert_same

import melfeed as mf


def stored(values, storage):
    with tempfile.TemporaryDirectory() as folder:
        corpus = mf.from_items({"id": str(k), "x": array} for k, array in enumerate(values))
        return [item["x"] for item in corpus.save(Path(folder, "store"), storage={"x": storage})]


def test_every_float16_comes_back_as_numpy_widens_it():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = halves[np.isfinite(halves)].astype(np.float32)
    assert stored([values], "float16")[0].tobytes() == values.tobytes()


def test_the_smallest_float16_survive_a_program_that_flushes_subnormals(need):
    torch, values = need("torch"), np.arange(-1024, 1024, dtype=np.float32) * np.float32(2**-24)
    torch.set_flush_denormal(True)
    try:
        assert stored([values], "float16")[0].tobytes() == values.tobytes()
    finally:
        torch.set_flush_denormal(False)


def test_16_bit_audio_is_exact_as_int16():
    samples = (np.arange(-32768, 32768) / 32768).astype(np.float32)
    clips = [samples, samples[32000:33000], samples[32768:32769], samples[:0]]
    for found, clip in zip(stored(clips, "int16"), clips, strict=True):
        assert found.dtype == np.float32
        np.testing.assert_array_equal(found, clip)


@settings(max_examples=30)
@given(arrays.arrays(np.float32, st.tuples(st.integers(1, 9), st.just(3)), elements=st.floats(-6e4, 6e4, width=32)))
def test_the_stated_errors_hold(values):
    exact = values.astype(np.float64)
    assert np.all(abs(stored([values], "float16")[0] - exact) <= np.maximum(abs(exact) / 2048, 2.0**-25))
    assert np.all(abs(stored([values], "int16")[0] - exact) <= max(abs(exact).max() / 32767, 2.0**-100))


@pytest.mark.parametrize("storage", ["float16", "int16"])
def test_batches_are_those_of_the_rounded_values_from_half_the_bytes(storage, tmp_path):
    corpus = mf.from_items(aligned_items(bins=80))
    small, _ = corpus.save(tmp_path / "small", storage=storage), corpus.save(tmp_path / "full")
    sizes = [next(tmp_path.glob(f"{name}/mel-*")).stat().st_size for name in ("small", "full")]
    assert sizes[0] < 0.55 * sizes[1]
    rounded = mf.from_items(small)
    for recipe in ("fastspeech2", "tacotron2", "ernie-sat"):
        assert_same(mf.collate(small, recipe, range(12)), mf.collate(rounded, recipe, range(12)))
    again = small.select([3, 1]).save(tmp_path / "again")  # which keeps the type, and loses nothing more
    assert again.table.columns["mel"].storage == storage
    assert_same(again[1], small[1])


@pytest.mark.parametrize(
    ("value", "storage", "message"),
    [
        (7e4, {"x": "float16"}, "utterance a: its x runs from 0 to 70000, which float16 cannot hold"),
        (np.nan, {"x": "int16"}, "int16 cannot hold"),
        (np.inf, {"x": "float16"}, "float16 cannot hold"),
        (1, {"x": "int16"}, "is for floats"),
        (1.0, {"x": "half"}, "float16"),
        (1.0, {"y": "int16"}, "storage field"),
        (1.0, "int16", "Name a field"),
    ],
)
def test_what_cannot_be_stored_is_refused(value, storage, message, tmp_path):
    with pytest.raises(mf.MelfeedError, match=message):
        mf.from_items([{"id": "a", "x": np.array([value])}]).save(tmp_path / "store", storage=storage)
    assert not (tmp_path / "store").exists()
