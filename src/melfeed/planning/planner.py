"""The planner: an epoch's batches as a pure function of lengths, settings, seed and epoch."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from melfeed.chance import key_of, permutation, ranking
from melfeed.errors import OptionError
from melfeed.options import check_keywords, whole
from melfeed.planning.batches import Batches, Integers
from melfeed.planning.cutting import Lengths, check_each_fits, cost, cut
from melfeed.planning.draws import Weights, occurrences
from melfeed.planning.orders import ordered
from melfeed.planning.ranks import share
from melfeed.planning.settings import Settings

_ATTEMPTS = 16
_LONGEST = 2**31 - 1


def plan(
    frames: ArrayLike,
    tokens: ArrayLike | None = None,
    *,
    batch_size: int | None = None,
    max_frames: int | None = None,
    max_tokens: int | None = None,
    seed: int = 0,
    epoch: int = 0,
    rank: int = 0,
    world_size: int = 1,
    remainder: str = "split",
    weights: ArrayLike | None = None,
    categories: ArrayLike | None = None,
    sizes: tuple[int, int] = (1, 1),
    **options: Any,
) -> Batches:
    """One epoch's batches for rows of these lengths: a sequence of index arrays, the same on every machine.

    Every row comes once, in as many batches in each epoch. A batch's count times its longest member never exceeds
    `max_frames` or `max_tokens`, and its count never exceeds `batch_size`. `mixing` (default 1) trades padding
    against how much batches change between epochs. `weights` says how often each row is expected, rows of
    different `categories` never meet, and `sizes` are those of a frame and a token for `batch_bins`.
    docs/planning.md lists the other options.

    >>> batches = plan([500, 90, 480, 100], max_frames=1000)
    >>> sorted(sorted(batch.tolist()) for batch in batches)
    [[0, 2], [1, 3]]
    """
    settings = settings_of(batch_size=batch_size, max_frames=max_frames, max_tokens=max_tokens, seed=seed, **options)
    frame_counts = _lengths("frames", frames)
    if tokens is None and (max_tokens or settings.order == "output"):
        raise OptionError("max_tokens and order='output' need the rows' token counts. Pass them after the frames.")
    columns = {
        "tokens": np.zeros_like(frame_counts) if tokens is None else _lengths("tokens", tokens),
        "weights": None if weights is None else np.asarray(weights, np.float64),
        "categories": None if categories is None else np.unique(categories, return_inverse=True)[1],
    }
    for name, column in columns.items():
        if column is not None and column.shape != frame_counts.shape:
            raise OptionError(
                f"{name} has shape {column.shape}, but there are {len(frame_counts)} rows. Give one each."
            )
    lengths = Lengths(frame_counts, columns["tokens"], sizes, columns["categories"])  # type: ignore[arg-type]
    drawn = None if columns["weights"] is None else Weights(columns["weights"])  # type: ignore[arg-type]
    batches = Planner(lengths, settings, drawn).epoch(whole("epoch", epoch, 0))
    return share(batches, rank, world_size, remainder, settings.min_batch_size).batches


def settings_of(**options: Any) -> Settings:
    """The settings for keywords that a user gave."""
    check_keywords("planning", Settings, options)
    return Settings(**options)


def _lengths(name: str, values: ArrayLike) -> Integers:
    array = np.asarray(values)
    whole_numbers = array.dtype.kind in "iu" or (array.dtype.kind == "f" and (array == np.floor(array)).all())
    if array.ndim != 1 or not whole_numbers or not 0 <= array.min(initial=0) <= array.max(initial=0) <= _LONGEST:
        raise OptionError(f"{name}={array!r:.60} must be a flat list of whole numbers from 0 to {_LONGEST:,}.")
    return np.ascontiguousarray(array, np.int64)


class Planner:
    """Plans any epoch for fixed rows and settings, with `count` batches in each.

    Trainers read a loader's length once, yet a random packing needs a batch more or less each time. So `count` is
    a little above what the first epochs need. An epoch that needs fewer splits its last batches, and one that
    needs more is drawn again.
    """

    def __init__(self, lengths: Lengths, settings: Settings, weights: Weights | None = None) -> None:
        check_each_fits(lengths, settings)
        self.lengths, self.settings, self.weights = lengths, settings, weights
        self._first = self._drawn(0, 0)
        self.count = len(self._first)
        uneven = settings.budgeted or settings.max_length_in or settings.max_length_out
        random = settings.order in ("buckets", "shuffle")
        if (uneven and random) or (weights is not None and (uneven or lengths.categories is not None)):
            rows = len(self._first.order)
            most = max([self.count, *(len(self._drawn(e, 0)) for e in range(1, min(12, 30_000 // (rows + 1))))])
            self.count = max(self.count, min(most + math.isqrt(most) // 10, rows // settings.min_batch_size))
            if self._evened(self._first) is None:
                self.count = len(self._first)

    def epoch(self, epoch: int) -> Batches:
        """All ranks' batches for one epoch."""
        draws = (self._drawn(epoch, attempt) if epoch or attempt else self._first for attempt in range(_ATTEMPTS))
        fitting = (draw for draw in draws if self._evened(draw) is not None)
        batches = self._arranged(next(fitting, self._first), epoch)
        batches = self._evened(batches) or batches
        if self.settings.costliest_first and len(batches):
            batches = self._costliest_first(batches)
        if self.settings.num_batches:
            batches = replace(batches, bounds=batches.bounds[: self.settings.num_batches + 1])
        if self.weights is not None or self.settings.min_batch_size > 1:
            batches = replace(batches, occurrences=occurrences(batches.order))
        batches.order.flags.writeable = False
        return batches

    def _drawn(self, epoch: int, attempt: int) -> Batches:
        key = key_of("plan", self.settings.seed, epoch, attempt)
        if self.weights is None:
            return self._packed(self.lengths, key)
        rows = self.weights.draw(key_of(key, "weights"))
        batches = self._packed(self.lengths.take(rows), key)
        return replace(batches, order=rows[batches.order])

    def _packed(self, lengths: Lengths, key: int) -> Batches:
        if lengths.categories is None:
            return cut(ordered(lengths.frames, lengths.tokens, self.settings, key), lengths, self.settings, key)
        grouped = np.split(ranking(lengths.categories.copy()), np.cumsum(np.bincount(lengths.categories)))
        parts: list[Integers] = []
        for rows in sorted(filter(len, grouped), key=lambda rows: int(rows[0])):
            batches = self._packed(replace(lengths.take(rows), categories=None), key_of(key, rows[0]))
            parts += replace(batches, order=rows[batches.order])
        return Batches.of(parts)

    def _evened(self, batches: Batches) -> Batches | None:
        extra = self.count - len(batches)
        return batches.split_final(extra, extra, self.settings.min_batch_size) if extra >= 0 else None

    def _arranged(self, batches: Batches, epoch: int) -> Batches:
        """Shuffle batches that were cut from buckets or categories. The last, part full, stays last."""
        mixed = self.settings.order in ("similar", "shuffle") and self.lengths.categories is not None
        if not (self.settings.order == "buckets" or mixed) or not len(batches):
            return batches
        key = key_of("batches", self.settings.seed, epoch)
        if len(batches) < 16:  # so few that a fixed last batch would be much of the order
            return batches.rearranged(permutation(key, len(batches)))
        return batches.rearranged(np.append(permutation(key, len(batches) - 1), len(batches) - 1))

    def _costliest_first(self, batches: Batches) -> Batches:
        """Lead with the batch that is largest by each measure that memory may follow."""
        count = batches.sizes.astype(np.float64)
        frames, tokens = batches.longest(self.lengths.frames), batches.longest(self.lengths.tokens)
        padded = count * cost(frames, self.settings)
        measures = (padded, count * frames * frames, count * frames * tokens, count * tokens, frames, count)
        first = list(dict.fromkeys(int(measure.argmax()) for measure in measures))
        return batches.rearranged(np.concatenate([first, np.delete(np.arange(len(batches)), first)]))
