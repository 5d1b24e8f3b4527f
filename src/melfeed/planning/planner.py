"""The planner: an epoch's batches as a pure function of lengths, settings, seed and epoch."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from melfeed.chance import key_of, permutation, ranking
from melfeed.errors import MelfeedWarning, OptionError
from melfeed.options import check_keywords, whole
from melfeed.planning.batches import Batches, Integers
from melfeed.planning.buckets import offset_of
from melfeed.planning.counting import batch_count, with_drawn_lengths
from melfeed.planning.cutting import Lengths, check_each_fits, cost, cut
from melfeed.planning.draws import Weights, occurrences
from melfeed.planning.orders import ordered
from melfeed.planning.ranks import share
from melfeed.planning.settings import Settings

_ATTEMPTS = 64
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
    columns: dict[str, Any] = {
        "tokens": np.zeros(len(frame_counts), np.int64) if tokens is None else _lengths("tokens", tokens),
        "weights": None if weights is None else _array("weights", weights, "biuf").astype(np.float64),
        "categories": None if categories is None else _array("categories", categories, "biufUS"),
    }
    for name, column in columns.items():
        if column is not None and len(column) != len(frame_counts):
            raise OptionError(f"{name} has {len(column)} entries, but frames has {len(frame_counts)}. Give one a row.")
    if len(pair := _lengths("sizes", sizes).tolist()) != 2:
        raise OptionError(f"sizes={sizes!r} must be two numbers: the size of a frame and that of a token.")
    labels = None if categories is None else np.unique(columns["categories"], return_inverse=True)[1]
    lengths = Lengths(frame_counts, columns["tokens"], (pair[0], pair[1]), labels)
    planner = Planner(lengths, settings, None if weights is None else Weights(columns["weights"]))
    batches = planner.epoch(whole("epoch", epoch, 0))
    return share(batches, rank, world_size, remainder, settings.min_batch_size).batches


def settings_of(**options: Any) -> Settings:
    """The settings for keywords that a user gave."""
    check_keywords("planning", Settings, options)
    return Settings(**options)


def _array(name: str, values: ArrayLike, kinds: str) -> NDArray[Any]:
    with suppress(ValueError):  # a ragged list
        if (array := np.asarray(values)).ndim == 1 and array.dtype.kind in kinds:
            return array
    raise OptionError(f"{name}={values!r:.60} must be a flat list of {'labels' if 'U' in kinds else 'numbers'}.")


def _lengths(name: str, values: ArrayLike) -> Integers:
    array = _array(name, values, "iuf")
    fractions = array.dtype.kind == "f" and (array != np.floor(array)).any()
    if fractions or not 0 <= array.min(initial=0) <= array.max(initial=0) <= _LONGEST:
        raise OptionError(f"{name}={values!r:.60} must hold whole numbers from 0 to {_LONGEST:,}.")
    return np.ascontiguousarray(array, np.int64)


class Planner:
    """Plans any epoch for fixed rows and settings, with `count` batches in each.

    Trainers read a loader's length once, yet a random packing needs a batch more or less each time. So `count` is
    a little above what the first epoch needs. An epoch that needs fewer splits its last batches, and one that
    needs more is drawn again. If no draw fits, it gets the first epoch's batches; where lengths are drawn, it is
    then listed in `replayed`, and must be given the first epoch's random draws too.
    """

    def __init__(self, lengths: Lengths, settings: Settings, weights: Weights | None = None) -> None:
        check_each_fits(lengths, settings)
        self.lengths, self.settings, self.weights = lengths, settings, weights
        self.replayed: set[int] = set()
        self._first = self._drawn(0, 0)
        self.count = batch_count(self._first, self._needed_in, lengths, settings, weights)
        if lengths.drawn is not None:
            slowest = partial(self._needed_in, 0, replace(lengths, drawn=None))
            self.count = with_drawn_lengths(self.count, self._first, slowest, lengths, settings, weights)

    def epoch(self, epoch: int) -> Batches:
        """All ranks' batches for one epoch."""
        batches = self._arranged(self._fitting(epoch), epoch)
        extra = self.count - len(batches)
        batches = batches.split_final(extra, extra + 2, self.settings.min_batch_size) or batches
        if self.settings.costliest_first and len(batches):
            batches = self._costliest_first(batches, 0 if epoch in self.replayed else epoch)
        if self.settings.num_batches:
            batches = replace(batches, bounds=batches.bounds[: self.settings.num_batches + 1])
        if (self.weights is not None and batches.occurrences is None) or self.settings.top_up:
            batches = replace(batches, occurrences=occurrences(batches.order))
        batches.order.flags.writeable = False
        return batches

    def in_order(self, batches: Batches, epoch: int) -> tuple[Batches, Lengths]:
        """The batches as places in their own order, and the lengths at those places."""
        places = Batches(np.arange(len(batches.order)), batches.bounds)
        return places, self.lengths.in_epoch(epoch, batches.order, batches.occurrences)

    def _needed_in(self, epoch: int, lengths: Lengths | None = None) -> int:
        with suppress(OptionError):  # this draw cannot meet min_batch_size
            return len(self._drawn(epoch, 0, lengths))
        return 0

    def _fitting(self, epoch: int) -> Batches:
        """The epoch's first draw that can be split into `count` batches."""
        if epoch == 0:
            return self._first
        for attempt in range(_ATTEMPTS):
            with suppress(OptionError):  # this draw cannot meet min_batch_size
                draw = self._drawn(epoch, attempt)
                if len(draw) <= self.count <= (draw.sizes // self.settings.min_batch_size).sum():
                    return draw
        message = f"epoch {epoch} has the first epoch's batches: the limits leave hardly any others. Loosen one."
        warnings.warn(message, MelfeedWarning, stacklevel=2)
        if self.lengths.drawn is not None:
            self.replayed.add(epoch)
        return self._first

    def _drawn(self, epoch: int, attempt: int, lengths: Lengths | None = None) -> Batches:
        lengths = lengths or self.lengths
        key = key_of("plan", self.settings.seed, epoch, attempt)
        # Some offsets of the buckets need more batches than others. That of the first epoch is known to fit.
        offset = offset_of(self.settings.seed, epoch if attempt < 2 else 0)
        if self.weights is None:
            return self._packed(lengths.in_epoch(epoch), key, offset)
        rows = self.weights.draw(key_of(key, "weights"))
        # A length that is drawn follows the occurrence, which must then be settled before the packing.
        counts = None if lengths.drawn is None else occurrences(rows)
        batches = self._packed(lengths.in_epoch(epoch, rows, counts), key, offset)
        return Batches(rows[batches.order], batches.bounds, None if counts is None else counts[batches.order])

    def _packed(self, lengths: Lengths, key: int, offset: float) -> Batches:
        if lengths.categories is None:
            order = ordered(lengths.frames, lengths.tokens, self.settings, key, offset)
            return cut(order, lengths, self.settings, key)
        grouped = np.split(ranking(lengths.categories.copy()), np.cumsum(np.bincount(lengths.categories)))
        parts, plain = [], replace(lengths, categories=None)
        for rows in sorted(filter(len, grouped), key=lambda rows: int(rows[0])):
            batches = self._packed(plain.take(rows), key_of(key, rows[0]), offset)
            parts.append(replace(batches, order=rows[batches.order]))
        return Batches.joined(parts)

    def _arranged(self, batches: Batches, epoch: int) -> Batches:
        """Shuffle batches that were cut from buckets or categories. The last two, part full, stay last."""
        mixed = self.settings.order in ("similar", "shuffle") and self.lengths.categories is not None
        if not (self.settings.order == "buckets" or mixed) or not len(batches):
            return batches
        key = key_of("batches", self.settings.seed, epoch)
        if len(batches) < 16:  # so few that two fixed batches would be much of the order
            return batches.rearranged(permutation(key, len(batches)))
        return batches.rearranged(np.append(permutation(key, len(batches) - 2), [len(batches) - 2, len(batches) - 1]))

    def _costliest_first(self, batches: Batches, epoch: int) -> Batches:
        """Lead with the batch that is largest by each measure that memory may follow."""
        count = batches.sizes.astype(np.float64)
        places, lengths = self.in_order(batches, epoch)
        frames, tokens = places.longest(lengths.frames), places.longest(lengths.tokens)
        padded = count * cost(frames, self.settings)
        measures = (padded, count * frames * frames, count * frames * tokens, count * tokens, frames, count)
        first = list(dict.fromkeys(int(measure.argmax()) for measure in measures))
        return batches.rearranged(np.concatenate([first, np.delete(np.arange(len(batches)), first)]))
