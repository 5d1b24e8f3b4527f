"""Cutting an order of rows into batches that keep their limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from melfeed.chance import key_of, permutation
from melfeed.errors import OptionError, listing
from melfeed.planning.batches import Batches, Integers
from melfeed.planning.settings import Settings

_NO_LIMIT = 2**62
_LIMITS = ("max_frames", "max_tokens", "quadratic_frames", "batch_frames_inout", "batch_bins")


@dataclass(frozen=True)
class Lengths:
    """What the planner knows of the rows.

    `sizes` are those of one frame and one token, for `batch_bins`. Rows of different `categories` never share a
    batch. `name` gives a row's name for messages.
    """

    frames: Integers
    tokens: Integers
    sizes: tuple[int, int] = (1, 1)
    categories: Integers | None = None
    name: Callable[[int], str] = "row {}".format

    def take(self, rows: Integers) -> "Lengths":
        categories = None if self.categories is None else self.categories[rows]
        return replace(self, frames=self.frames[rows], tokens=self.tokens[rows], categories=categories)


def cost(frames: Integers, settings: Settings) -> Integers:
    """What each length counts against `max_frames`."""
    return frames + frames * frames // settings.quadratic_frames if settings.quadratic_frames else frames


def check_each_fits(lengths: Lengths, settings: Settings) -> None:
    """Refuse rows that exceed a budget alone."""
    frames, tokens = lengths.frames, lengths.tokens
    measures: dict[str, Callable[[], Integers]] = {
        "max_frames": lambda: cost(frames, settings),
        "max_tokens": lambda: tokens,
        "batch_frames_inout": lambda: frames + tokens,
        "batch_bins": lambda: frames * lengths.sizes[0] + tokens * lengths.sizes[1],
    }
    for option, measure in measures.items():
        if (limit := getattr(settings, option)) and (needs := measure()).max(initial=0) > limit:
            over = np.flatnonzero(needs > limit)
            over = over[np.argsort(-needs[over], kind="stable")]
            shown = listing([f"{lengths.name(row)} needs {needs[row]:,}" for row in over[:5].tolist()])
            more = f", and {len(over) - 5:,} more do not fit" if len(over) > 5 else ""
            raise OptionError(
                f"{option}={limit} cannot hold every utterance: {shown}{more}. "
                f"Raise it to {needs.max()}, or leave those out with `select`."
            )


def cut(order: Integers, lengths: Lengths, settings: Settings, key: int) -> Batches:
    """Fill batches in turn from `order`."""
    from melfeed.planning import planning_kernels

    frames, tokens = lengths.frames[order], lengths.tokens[order]
    sizes = np.broadcast_to(np.int64(min(settings.batch_size or _NO_LIMIT, _NO_LIMIT)), len(order))
    if settings.max_length_in or settings.max_length_out:
        excess = np.maximum(
            frames // (settings.max_length_in or _NO_LIMIT), tokens // (settings.max_length_out or _NO_LIMIT)
        )
        sizes = np.maximum(settings.min_batch_size, sizes // (1 + excess))
    budgets = (settings.max_frames, settings.max_tokens, settings.batch_frames_inout, settings.batch_bins)
    limits = np.array([*(min(budget or _NO_LIMIT, _NO_LIMIT) for budget in budgets), *lengths.sizes], np.int64)
    bounds = np.empty(len(order) + 1, np.int64)
    count = planning_kernels.cut(cost(frames, settings), tokens, sizes, limits, bounds)
    batches = Batches(order, bounds[: count + 1].copy())
    if settings.order == "buckets" and settings.budgeted and count > 1:
        batches = _last_two_evened(batches, lengths, settings, key)
    if settings.shortest_first:
        batches = Batches.of([batch[::-1] for batch in batches])
    if count and batches.sizes.min() < settings.min_batch_size:
        batches = _filled(batches, lengths, settings, key)
    return batches


def _last_two_evened(batches: Batches, lengths: Lengths, settings: Settings, key: int) -> Batches:
    """Share the last two batches' rows, if the limits allow, rather than leave a few for a step of their own."""
    first, cut_at, end = batches.bounds[-3:].tolist()
    middle = (first + end + 1) // 2
    if middle < cut_at and _fits(batches.order[middle:end], lengths, settings, key):
        batches.bounds[-2] = middle
    return batches


def _fits(rows: Integers, lengths: Lengths, settings: Settings, key: int) -> bool:
    """Whether these rows keep the limits as one batch."""
    limits = Settings(batch_size=len(rows), order="sequential", **{name: getattr(settings, name) for name in _LIMITS})
    return len(cut(rows, lengths, limits, key)) <= 1


def _filled(batches: Batches, lengths: Lengths, settings: Settings, key: int) -> Batches:
    """Bring every batch up to `min_batch_size`, as PaddleSpeech does, but never past a budget."""
    least, parts = settings.min_batch_size, list(batches)
    if not settings.budgeted:
        earlier = batches.order[: batches.bounds[-2]]
        repeats = earlier[permutation(key_of(key, "top-up"), len(earlier))[: least - len(parts[-1])]]
        parts[-1] = np.concatenate([parts[-1], repeats])
    for k in range(len(parts) - 1, 0, -1):
        missing = max(0, least - len(parts[k]))
        parts[k], parts[k - 1] = np.concatenate([parts[k], parts[k - 1][:missing]]), parts[k - 1][missing:]
    unchanged = {batch.tobytes() for batch in batches}
    for part in parts:
        if len(part) < least or (part.tobytes() not in unchanged and not _fits(part, lengths, settings, key)):
            raise OptionError(
                f"min_batch_size={least} cannot be met within the other limits. Lower it, or raise the budget."
            )
    return Batches.of(parts)
