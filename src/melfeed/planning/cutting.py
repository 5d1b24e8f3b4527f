"""Cutting an order of rows into batches that keep their limits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from melfeed.chance import key_of, permutation
from melfeed.errors import OptionError, listing
from melfeed.planning.batches import Batches, Integers
from melfeed.planning.settings import Settings

_NO_LIMIT = 2**62


@dataclass(frozen=True)
class Lengths:
    """What the planner knows of the rows.

    `sizes` are those of one frame and one token, for `batch_bins`. Rows of different `categories` never share a
    batch. `name` gives a row's name for messages. Where frames change from epoch to epoch, `frames` are their
    upper bounds, and `drawn(epoch, rows, occurrences)` gives the real ones.
    """

    frames: Integers
    tokens: Integers
    sizes: tuple[int, int] = (1, 1)
    categories: Integers | None = None
    name: Callable[[int], str] = "row {}".format
    drawn: Callable[[int, Integers, Integers | None], Integers] | None = None

    def take(self, rows: Integers) -> Lengths:
        categories = None if self.categories is None else self.categories[rows]
        return replace(self, frames=self.frames[rows], tokens=self.tokens[rows], categories=categories)

    def in_epoch(self, epoch: int, rows: Integers | None = None, occurrences: Integers | None = None) -> Lengths:
        """The lengths that all rows, or these, have in one epoch."""
        lengths = self if rows is None else self.take(rows)
        if self.drawn is None:
            return lengths
        chosen = np.arange(len(self.frames)) if rows is None else rows
        return replace(lengths, frames=self.drawn(epoch, chosen, occurrences), drawn=None)


def cost(frames: Integers, settings: Settings) -> Integers:
    """What each length counts against `max_frames`."""
    return frames + frames * frames // settings.quadratic_frames if settings.quadratic_frames else frames


def _needs(lengths: Lengths, settings: Settings) -> Iterator[tuple[str, int, Integers]]:
    """For each budget that is set: its name, its limit, and what each row counts against it."""
    frames, tokens = lengths.frames, lengths.tokens
    measures: dict[str, Callable[[], Integers]] = {
        "max_frames": lambda: cost(frames, settings),
        "max_tokens": lambda: tokens,
        "batch_frames_inout": lambda: frames + tokens,
        "batch_bins": lambda: frames * lengths.sizes[0] + tokens * lengths.sizes[1],
    }
    for option, measure in measures.items():
        if limit := getattr(settings, option):
            yield option, min(limit, _NO_LIMIT), measure()


def check_each_fits(lengths: Lengths, settings: Settings) -> None:
    """Refuse rows that exceed a budget alone."""
    for option, limit, needs in _needs(lengths, settings):
        if needs.max(initial=0) > limit:
            over = np.flatnonzero(needs > limit)
            over = over[np.argsort(-needs[over], kind="stable")]
            shown = listing([f"{lengths.name(row)} needs {needs[row]:,}" for row in over[:5].tolist()])
            more = f", and {len(over) - 5:,} more do not fit" if len(over) > 5 else ""
            raise OptionError(
                f"{option}={limit} cannot hold every utterance: {shown}{more}. "
                f"Raise it to {needs.max()}, or leave those out with `select`."
            )


def _sizes(lengths: Lengths, settings: Settings) -> Integers:
    """For each row, the most rows in a batch that starts with it, budgets aside."""
    sizes = np.broadcast_to(np.int64(min(settings.batch_size or _NO_LIMIT, _NO_LIMIT)), len(lengths.frames))
    if not (settings.max_length_in or settings.max_length_out):
        return sizes
    most_in, most_out = (
        min(most or _NO_LIMIT, _NO_LIMIT) for most in (settings.max_length_in, settings.max_length_out)
    )
    excess = np.maximum(lengths.frames // most_in, lengths.tokens // most_out)
    return np.asarray(np.maximum(settings.min_batch_size, sizes // (1 + excess)))


def capacities(lengths: Lengths, settings: Settings) -> Integers:
    """For each row, how many like it fit in a batch."""
    most = _sizes(lengths, settings)
    for _, limit, needs in _needs(lengths, settings):
        most = np.minimum(most, limit // np.maximum(needs, 1))
    return most


def cut(order: Integers, lengths: Lengths, settings: Settings, key: int) -> Batches:
    """Fill batches in turn from `order`."""
    sizes = _sizes(lengths, settings)
    batches = Batches(order, _bounds(order, lengths, settings, sizes))

    def fits(rows: Integers) -> bool:
        return len(_bounds(rows, lengths, settings, sizes)) <= 2

    if settings.order == "buckets" and settings.budgeted and len(batches) > 1:
        # Share the last two batches' rows, if the limits allow, rather than leave a few for a step of their own.
        first, cut_at, end = batches.bounds[-3:].tolist()
        if (middle := (first + end + 1) // 2) < cut_at and fits(order[middle:end]):
            batches.bounds[-2] = middle
    if settings.shortest_first:
        batches = Batches.of([batch[::-1] for batch in batches])
    if len(batches) and batches.sizes.min() < settings.min_batch_size:
        batches = _filled(batches, settings, fits, key)
    return batches


def _bounds(order: Integers, lengths: Lengths, settings: Settings, sizes: Integers) -> Integers:
    from melfeed.planning import planning_kernels

    budgets = (settings.max_frames, settings.max_tokens, settings.batch_frames_inout, settings.batch_bins)
    limits = [*(budget or _NO_LIMIT for budget in budgets), *lengths.sizes, settings.quadratic_frames or 0]
    bounds, capped = np.empty(len(order) + 1, np.int64), np.array([min(n, _NO_LIMIT) for n in limits], np.int64)
    count = planning_kernels.cut(order, lengths.frames, lengths.tokens, sizes, capped, bounds)
    return bounds[: count + 1].copy()


def _filled(batches: Batches, settings: Settings, fits: Callable[[Integers], bool], key: int) -> Batches:
    """Bring each batch up to `min_batch_size` with the first rows of the one before, but never past a limit."""
    least, parts, changed = settings.min_batch_size, list(batches), set[int]()
    if settings.top_up:
        earlier = batches.order[: batches.bounds[-2]]
        repeats = earlier[permutation(key_of(key, "top-up"), len(earlier))[: least - len(parts[-1])]]
        parts[-1] = np.concatenate([parts[-1], repeats])
    for k in range(len(parts) - 1, 0, -1):
        if (missing := least - len(parts[k])) > 0:
            parts[k], parts[k - 1] = np.concatenate([parts[k], parts[k - 1][:missing]]), parts[k - 1][missing:]
            changed |= {k - 1, k}
    if min(map(len, parts)) < least or (settings.budgeted and not all(fits(parts[k]) for k in changed)):
        remedy = "raise the budget" if settings.budgeted else "pass top_up=True to repeat utterances"
        raise OptionError(f"min_batch_size={least} cannot be met within the other limits. Lower it, or {remedy}.")
    return Batches.of(parts)
