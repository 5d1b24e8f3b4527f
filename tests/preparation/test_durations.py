from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import melfeed as mf
from melfeed.features.tracks import phone_durations

# The centre of frame t in samples, from each vocoder's own source.
CENTRES = {"hifigan": lambda t: 256 * t + 128, "tacotron2": lambda t: 256 * t, "kaldi": lambda t: 160 * t + 199.5}


@given(
    st.sampled_from(list(CENTRES)),
    st.lists(st.tuples(st.integers(1, 3000), st.sampled_from(["a", "b", "", None])), min_size=1, max_size=12),
    st.integers(-500, 500),
)
def test_each_frame_belongs_to_the_interval_that_holds_its_centre(name, pieces, mismatch):
    """A label of None is a gap."""
    grid, edges = mf.preset(name), np.cumsum([0, *(size for size, _ in pieces)])
    frames = int(grid.frame_count(max(1000, edges[-1] + mismatch)))
    spans = [(label, *span) for (_, label), span in zip(pieces, pairwise(edges), strict=True) if label is not None]
    starts, ends = (np.array([span[side] for span in spans]) / grid.rate for side in (1, 2))

    symbols, durations, _ = phone_durations(
        [span[0] for span in spans], starts, ends, edges[-1] / grid.rate, frames, grid
    )

    owners = np.searchsorted(edges, CENTRES[name](np.arange(frames)), side="right").clip(1, len(pieces)) - 1
    assert np.repeat(symbols, durations).tolist() == [pieces[k][1] or "sil" for k in owners]
    assert [symbol for symbol in symbols if symbol != "sil"] == [label for _, label in pieces if label]
    assert all(duration for symbol, duration in zip(symbols, durations, strict=True) if symbol == "sil")
