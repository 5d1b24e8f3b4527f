import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from melfeed.errors import DataError, OptionError
from melfeed.features.segments import SILENCES, cut_at_rests, loud_span
from melfeed.io.audio import read_audio
from melfeed.io.labels import read_labels


def cut(parts, **limits):
    """Cut (label, seconds) pairs, where the label None is a gap."""
    edges = np.cumsum([0.0, *(seconds for _, seconds in parts)])
    kept = np.array([k for k, (label, _) in enumerate(parts) if label is not None], int)
    return cut_at_rests([parts[k][0] for k in kept], edges[kept], edges[kept + 1], edges[-1], **limits)


@pytest.mark.parametrize("top_db", [10, 23, 40, 60])
def test_trims_as_librosa(data, need, top_db):
    trim = need("librosa").effects.trim
    paths = [*sorted((data / "ljspeech").rglob("*.wav"))[:6], *(data / "vctk").rglob("*.wav")]
    sounds = [read_audio(path) for path in paths] + [(np.zeros(3000, np.float32), 22050), (np.ones(9), 22050)]
    for samples, rate in sounds:
        hop = {22050: 512, 48000: 1115}[rate]
        expected = trim(samples, top_db=top_db, frame_length=4 * hop, hop_length=hop)[1]
        assert loud_span(samples, rate, top_db=top_db) == tuple(expected)


def test_bad_arguments():
    with pytest.raises(DataError, match="NaN"):
        loud_span(np.full(900, np.nan), 16000, top_db=40)
    with pytest.raises(DataError, match="mono floats"):
        loud_span(np.ones(900, np.int16), 16000, top_db=40)
    with pytest.raises(OptionError, match="top_db=-40"):
        loud_span(np.ones(900), 16000, top_db=-40)
    with pytest.raises(OptionError, match="max_seconds=0"):
        cut([("a", 1)], max_seconds=0)


def test_what_fits_is_not_cut():
    assert cut([("a", 4), ("pau", 2), ("a", 4)], max_seconds=10, max_phones=3) == [(0, 10)]


def test_prefers_long_rests_then_even_lengths():
    assert cut([("a", 5), ("sp", 0.125), ("a", 1), ("pau", 1), ("a", 3)], max_seconds=8)[0] == (0, 6.625)
    assert cut([("a", 2), ("pau", 1)] * 3 + [("a", 2)], max_seconds=10) == [(0, 5.5), (5.5, 11)]


def test_a_long_rest_is_shared_or_its_middle_set_apart():
    assert cut([("a", 9), (None, 8), ("a", 3)], max_seconds=10) == [(0, 10), (10, 20)]
    spans = cut([("a", 6), ("pau", 16), ("a", 6)], max_seconds=10)
    assert spans == [(0, 6.5), (6.5, 16.5), (16.5, 21.5), (21.5, 28)]


def test_a_stretch_that_cannot_fit_comes_back_whole():
    assert cut([("a", 2), ("sp", 1), ("a", 6), ("i", 6), ("sp", 1), ("a", 2)], max_seconds=10)[1] == (3, 15)
    assert cut([("a", 1)] * 5, max_seconds=10, max_phones=4) == [(0, 5)]


def test_a_song_is_cut_in_its_rests(data):
    song = read_labels(next((data / "singing_nitech").glob("*.lab")))
    spans = cut_at_rests(*song[:3], song.ends[-1], max_seconds=23.2, max_phones=200)
    assert len(spans) == 2
    assert song.labels[np.searchsorted(song.ends, spans[0][1])] == "pau"


PARTS = st.tuples(st.sampled_from(["a", "a", "pau", "sp", None]), st.integers(1, 9))


@settings(max_examples=300)
@given(st.lists(PARTS, min_size=1, max_size=14), st.integers(3, 20), st.integers(1, 9))
def test_spans_against_a_search_of_every_second(parts, max_seconds, max_phones):
    parts = [part for k, part in enumerate(parts) if not k or part[0] or parts[k - 1][0]]
    edges = np.cumsum([0, *(seconds for _, seconds in parts)])

    def rests(start, stop):
        inside = np.flatnonzero((edges[1:] > start) & (edges[:-1] < stop))
        return [(parts[k][0] or "") in SILENCES for k in inside]

    def fits(start, stop):
        return stop - start <= max_seconds and len(rests(start, stop)) <= max_phones

    def may_cut(time):
        return time == edges[-1] or any(rests(time - 1e-9, time + 1e-9))

    spans = cut(parts, max_seconds=max_seconds, max_phones=max_phones)
    assert (spans[0][0], spans[-1][1]) == (0, edges[-1])
    assert all(a[1] == b[0] for a, b in itertools.pairwise(spans))
    assert all(a < b and may_cut(b) and (fits(a, b) or not any(rests(a, b))) for a, b in spans)
    reached = [0]
    for time in filter(may_cut, range(1, edges[-1] + 1)):
        reached += [time] * any(fits(start, time) and not all(rests(start, time)) for start in reached)
    if edges[-1] in reached:
        assert all(fits(*span) and not all(rests(*span)) for span in spans)
