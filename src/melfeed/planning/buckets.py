"""The default order: narrow buckets by frames, at a random offset, each sorted by a jittered count of tokens.

Wider buckets mix better and pad more. For a given total of padding, batches change most between epochs when a
bucket's width is proportional to its batch size over the root of the density of rows, so widths follow the corpus.
"""

import numpy as np
from numpy.typing import NDArray

from melfeed.chance import key_of, ranking, total
from melfeed.planning.batches import Integers
from melfeed.planning.settings import Settings

# At mixing=1: the share of frames that buckets spend on padding, and the jitter in the units of the log2 kernel.
_PADDING, _JITTER = 0.0125, 11400
_WIDEST = 8  # no bucket is more than this many times as wide as that padding suggests
_BIN_SHIFT, _STEPS = 12, 64  # lengths are counted in 16 bins an octave, and bucketed in 64 steps a bin
_BINS = np.arange(32 * 16)
_BIN_LENGTHS = np.ldexp(1 + _BINS % 16 / 16, _BINS // 16)
_BIN_SPAN = 0.0433  # relative to its length


def offset_of(seed: int, epoch: int) -> float:
    """Where an epoch's buckets start, from 0 to 2 buckets. Golden-ratio steps keep nearby epochs' edges far apart."""
    return (key_of("offset", seed) + epoch * 618_033_989) % 2_000_000_000 / 1e9


def bucketed(frames: Integers, tokens: Integers, settings: Settings, key: int, offset: float) -> Integers:
    """A permutation of the rows in which neighbours are close on both axes."""
    from melfeed.planning.planning_kernels import bucket_keys, count_by_log2

    keys, counts = np.empty(len(frames), np.int64), np.zeros(len(_BINS), np.int64)
    if not len(frames):
        return keys
    count_by_log2(frames, _BIN_SHIFT, counts)
    first, last = counts.nonzero()[0][[0, -1]].tolist()
    steps = np.repeat(_buckets_in_bins(counts, int(tokens.sum()), settings)[first : last + 1] / _STEPS, _STEPS)
    buckets = np.zeros((last + 1) * _STEPS, np.int64)
    buckets[first * _STEPS :] = np.minimum(np.cumsum(steps) + offset, 2**14 - 1)
    jitter = int(settings.mixing * settings.mixing * _JITTER) if tokens.any() else 2**24
    bucket_keys(frames, tokens, buckets, jitter, key, keys)
    return ranking(keys)


def _buckets_in_bins(counts: Integers, all_tokens: int, settings: Settings) -> NDArray[np.float64]:
    """How many buckets each bin of lengths is divided into."""
    if settings.mixing < 0.01:
        return np.full(len(counts), float(_STEPS))
    all_frames = total(counts * _BIN_LENGTHS)
    sizes = np.full(len(counts), float(min(settings.batch_size or 2**31, int(counts.sum()))))
    if settings.max_frames:
        sizes = np.minimum(sizes, settings.max_frames / _BIN_LENGTHS)
    if settings.max_tokens and all_tokens:
        sizes = np.minimum(sizes, settings.max_tokens * all_frames / all_tokens / _BIN_LENGTHS)
    spans = _BIN_SPAN * _BIN_LENGTHS
    shape = np.sqrt(np.maximum(counts, 1) * spans) / np.maximum(sizes, 1)
    padding = _PADDING * settings.mixing
    for_padding = total(counts * spans / shape) / 2 / (padding * all_frames)
    # A small corpus pads much in any order, and would never change its batches in buckets smaller than two.
    for_change = total(counts / sizes) / (2 * settings.mixing) / total(shape * (counts > 0))
    return np.asarray(np.maximum(shape * min(for_padding, for_change), _BIN_SPAN / (2 * padding * _WIDEST)))
