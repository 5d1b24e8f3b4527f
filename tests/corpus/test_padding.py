import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from melfeed.corpus.padding import pad, spans_of
from melfeed.corpus.statistics import Statistics

lengths = st.lists(st.integers(0, 300), min_size=1, max_size=5)


def dirty(shape, dtype):
    return np.ones(shape, dtype)


def by_numpy(rows, lead, length, step, value=0):
    widths = [[(lead, length - lead - len(row))] + [(0, 0)] * (row.ndim - 1) for row in rows]
    return np.stack([np.pad(row, width, constant_values=value) for row, width in zip(rows, widths, strict=True)])[
        :, ::step
    ]


@given(
    lengths,
    st.sampled_from([(), (3,), (2, 5), (200,)]),
    st.sampled_from(["int16", "int64", "float32", "float64"]),
    st.integers(0, 5),
    st.integers(0, 5),
    st.integers(1, 4),
    st.sampled_from([0, -1]),
)
def test_padding_equals_numpy(lengths, shape, dtype, lead, spare, step, value):
    rows = [np.random.default_rng(n).integers(2, 99, (n, *shape)).astype(dtype) for n in lengths]
    length = lead + max(lengths) + spare
    found = pad(spans_of(rows), value=value, lead=lead, length=length, step=step, allocate=dirty)
    np.testing.assert_array_equal(found, by_numpy(rows, lead, length, step, value), strict=True)


@given(lengths, st.sampled_from([1, 3, 80, 513]), st.integers(0, 3), st.integers(1, 3))
def test_normalising_is_exact_and_spares_the_padding(lengths, size, lead, step):
    rng = np.random.default_rng(size)
    mean, deviation = rng.uniform(0.5, 3, (2, size)).astype(np.float32)
    rows = [rng.normal(size=(n, size)).astype(np.float32) for n in lengths]
    found = pad(spans_of(rows), lead=lead, step=step, scaling=Statistics(mean, deviation).tiled, allocate=dirty)
    expected = by_numpy([(row - mean) / deviation for row in rows], lead, lead + max(lengths), step)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("lead", [0, 1])
def test_a_block_larger_than_the_cache(lead):
    rng = np.random.default_rng(0)
    rows = [rng.integers(2, 99, (n, 3), np.uint8) for n in (10**6 + 1, 0, 1, 21, 22, 43, 10**5)]
    found = pad(spans_of(rows), lead=lead, allocate=dirty)
    assert found.nbytes > 2**24
    assert np.array_equal(found, by_numpy(rows, lead, lead + len(rows[0]), 1))


@pytest.mark.parametrize("size", [80, 100, 513])
def test_normalising_a_block_larger_than_the_cache_at_any_alignment(size):
    rng = np.random.default_rng(size)
    mean, deviation = rng.uniform(0.5, 3, (2, size)).astype(np.float32)
    rows = [rng.normal(size=(n, size)).astype(np.float32) for n in (3001, 0, 1, 21, 1000)]
    found = pad(spans_of(rows), lead=1, scaling=Statistics(mean, deviation).tiled, allocate=dirty)
    assert found.nbytes > 2**22
    assert np.array_equal(found, by_numpy([(row - mean) / deviation for row in rows], 1, 3002, 1))


def test_a_block_too_short_is_refused_before_the_kernel_runs():
    with pytest.raises(ValueError, match="cannot hold"):
        pad(spans_of([np.zeros(5)]), length=4)
