"""Splits that stay put as a corpus grows."""

import math
from collections.abc import Mapping
from numbers import Integral

import numpy as np

from melfeed.chance import key_of, keys_of
from melfeed.corpus.columns import Texts
from melfeed.corpus.corpus import TRAIN
from melfeed.errors import OptionError
from melfeed.options import between, whole
from melfeed.preparation.strings import Labels, blocks


def checked_splits(splits: Mapping[str, float], available: int, *, new: bool) -> dict[str, float]:
    """Each held-out split's size: a count of utterances, or a share below 1. `new` ones must leave some to train."""
    if isinstance(splits, Mapping) and TRAIN in splits and all(isinstance(size, float) for size in splits.values()):
        rest = math.isclose(sum(splits.values()), 1)  # then its share says nothing more
        splits = {name: size for name, size in splits.items() if name != TRAIN or not rest}
    if not isinstance(splits, Mapping) or not all(isinstance(name, str) and name not in ("", TRAIN) for name in splits):
        raise OptionError(
            f"splits={splits!r} must name the held-out splits, as in {{'val': 100}}. The rest is {TRAIN!r}."
        )
    sizes = {
        name: whole(f"splits[{name!r}]", size)
        if isinstance(size, Integral)
        else between(f"splits[{name!r}]", size, 1e-9, 1 - 1e-9)
        for name, size in splits.items()
    }
    if new and sizes and sum(size if size >= 1 else size * available for size in sizes.values()) >= available:
        raise OptionError(f"splits={sizes} leaves none of {available:,} utterances for training. Hold out fewer.")
    return sizes


def assign_splits(ids: Texts, settled: Labels, sizes: Mapping[str, float]) -> Labels:
    """Each utterance's split. Those that are `settled` stay; the others are held out by a hash of the id alone.

    A share takes the ids whose hash is below it, so no other utterance affects one. A count takes the lowest hashes
    that it still lacks. Settled ones may follow the last of `ids`.

    >>> assign_splits(Texts.of("abc"), np.array(["val", None, "train"]), {"val": 2}).tolist()
    ['val', 'val', 'train']
    """
    names, free = settled.copy(), np.equal(settled, np.array(None))
    unclaimed = 1.0
    for split, size in sorted(sizes.items(), key=lambda item: (item[1] >= 1, item[0])):
        candidates, key = np.flatnonzero(free), key_of("split", split)
        hashes = np.concatenate([keys_of(ids.take(block), key) for block in blocks(candidates)])
        if size < 1:
            chosen = candidates[hashes < int(size / unclaimed * 2**63)]
            unclaimed -= size
        else:
            lacking = max(0, int(size) - np.count_nonzero(names == split))
            chosen = candidates[np.argsort(hashes)[:lacking]]
        names[chosen], free[chosen] = split, False
    names[free] = TRAIN
    return names


def missed_sizes(splits: Labels, sizes: Mapping[str, float]) -> list[str]:
    """A note for each split that is empty, or further from its size than chance explains."""
    notes = []
    for name, size in sizes.items():
        count, expected = np.count_nonzero(splits == name), size if size >= 1 else size * len(splits)
        if not count or abs(count - expected) > (0 if size >= 1 else 3 * expected**0.5):
            notes.append(f"the split {name} has {count:,} of {len(splits):,} utterances, though {size:g} was asked for")
    return notes
