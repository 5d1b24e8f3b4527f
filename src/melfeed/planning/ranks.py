"""Dealing batches to ranks, so that all take the same number of steps without talking to each other."""

from dataclasses import dataclass, replace

import numpy as np

from melfeed.errors import OptionError, unknown_choice
from melfeed.options import whole
from melfeed.planning.batches import Batches, Integers

REMAINDERS = ("split", "drop", "repeat")


@dataclass(frozen=True)
class Share:
    """One rank's batches.

    After step k, all ranks together have delivered the epoch's order up to `positions[k]`. `dropped` and
    `repeated` are the rows that evening out the steps leaves out or delivers again, on any rank.
    """

    batches: Batches
    positions: Integers
    dropped: Integers
    repeated: Integers


def check_remainder(remainder: str) -> str:
    if remainder not in REMAINDERS:
        raise unknown_choice("remainder", remainder, REMAINDERS)
    return remainder


def share(batches: Batches, rank: int, world_size: int, remainder: str, least: int = 1, position: int = 0) -> Share:
    """Deal out what is left after `position`: rank k of W takes batches k, k + W and so on.

    An incomplete last step is filled by splitting the final batches into pieces of `least` rows or more, is
    dropped, or is filled by repeating the epoch's first batches. From a position that the whole epoch reaches on
    this world size, the steps are that epoch's own.
    """
    rank, world_size = whole("rank", rank, 0), whole("world_size", world_size)
    if rank >= world_size:
        raise OptionError(f"rank={rank} must be below world_size={world_size}.")
    check_remainder(remainder)
    if position and remainder == "split":
        unbroken = _split(batches, world_size, least)
        if unbroken and position in unbroken.bounds[::world_size]:
            batches = unbroken
    left, end = batches.after(position), int(batches.bounds[-1])
    over, missing = len(left) % world_size, -len(left) % world_size
    dropped = repeated = np.empty(0, np.int64)
    if missing and remainder == "split":
        left = _split(left, world_size, least) or _too_few(left, world_size, position)
    elif missing and remainder == "drop":
        dropped = left.order[left.bounds[-1 - over] : end]
        left = replace(left, bounds=left.bounds[:-over])
    elif missing:
        again = batches.rearranged(np.arange(missing) % len(batches))
        repeated = again.order
        left = Batches(
            np.concatenate([left.order[:end], again.order]),
            np.concatenate([left.bounds, end + again.bounds[1:]]),
            None if left.occurrences is None else np.append(left.occurrences[:end], again.occurrences),  # type: ignore[arg-type]
        )
    positions = left.bounds[world_size::world_size].copy()
    positions[-1:] = end
    own = left if world_size == 1 else left.rearranged(np.arange(rank, len(left), world_size))
    return Share(own, positions, dropped, repeated)


def _split(batches: Batches, world_size: int, least: int) -> Batches | None:
    over, missing = len(batches) % world_size, -len(batches) % world_size
    return batches.split_final(missing, min(over, missing), least)


def _too_few(left: Batches, world_size: int, position: int) -> Batches:
    rows, steps = left.bounds[-1] - left.bounds[0], -(-len(left) // world_size)
    which, remedy = (" left in this epoch", "") if position else ("", " or larger batches")
    raise OptionError(
        f"world_size={world_size} needs {steps * world_size:,} batches for equal steps, and the {rows:,} utterances"
        f"{which} cannot be split into so many. Use fewer ranks{remedy}, or pass remainder='drop' or 'repeat'."
    )
