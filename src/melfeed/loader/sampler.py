"""Where a Loader stands: its epoch, its position in that epoch, and its rank's share of the batches."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from melfeed.errors import MelfeedWarning, OptionError, listing
from melfeed.loader.frameworks import launched_ranks
from melfeed.loader.lightning import restoring_fit_loop, set_progress
from melfeed.options import whole
from melfeed.planning.batches import Batches
from melfeed.planning.planner import Planner
from melfeed.planning.ranks import Share, check_remainder, share


class Walk(NamedTuple):
    """One iteration: the epoch that keys its random draws, and its batches."""

    epoch: int
    share: Share


class Sampler:
    """Moves through the epochs as batches are delivered. With `fixed`, every epoch is the first.

    An iteration that ends, or that is left after more than one batch, uses up its epoch. A look at one batch
    does not.
    """

    def __init__(
        self, planner: Planner, rank: int | None, world_size: int | None, remainder: str, *, fixed: bool
    ) -> None:
        if world_size == 1 and rank is None:
            rank = 0
        if (rank is None) != (world_size is None):
            raise OptionError(
                f"rank={rank} and world_size={world_size}: give both, or neither to take them from torch."
            )
        self.planner, self._remainder, self._fixed = planner, check_remainder(remainder), fixed
        self._given = None if rank is None else (whole("rank", rank, 0), whole("world_size", world_size))
        self._plan: tuple[int, Batches] | None = None
        self._share: tuple[tuple[int, ...], Share] | None = None
        self._reported: set[tuple[int, int]] = set()
        self._latest: tuple[int, int, Share] | None = None  # the epoch, start and batches of the latest iteration
        self._read_ahead = False  # whether its batches were counted before anyone had them
        self._move_to(0, 0)
        if self._given or launched_ranks():
            self.share()

    def _move_to(self, epoch: int, position: int) -> None:
        self.epoch, self._position, self._start = epoch, position, position
        self._used_up = False
        self._walk: Walk | None = None

    def set_epoch(self, epoch: int) -> None:
        # Batches that were read ahead may have been only a peek.
        keep = whole("epoch", epoch, 0) == self.epoch and (self._read_ahead or not self._used_up)
        if not (keep and self._position == self._start):  # or an iteration that has just begun would go uncounted
            self._move_to(int(epoch), self._start if keep else 0)
        if self._latest is not None and self._latest[0] != epoch:
            self._read_ahead = False

    def place(self, steps: int | None = None) -> tuple[int, int]:
        """The epoch and position after the last batch delivered, or after `steps` of the latest iteration."""
        if steps is None:
            if self._read_ahead:
                raise OptionError(
                    "torch's DataLoader reads ahead, so the Loader cannot tell how many batches you have had. "
                    "Pass their number in this iteration: state_dict(steps=N)."
                )
            return self.epoch, self._position
        epoch, start, own = self._latest or (self.epoch, self._start, self.share())
        if whole("steps", steps, 0) > len(own.batches):
            raise OptionError(f"steps={steps} counts batches of the latest iteration, which has {len(own.batches)}.")
        return epoch, int(own.positions[steps - 1]) if steps else start

    def restore(self, epoch: int, position: int) -> None:
        if position > (size := self._batches(epoch).bounds[-1]):
            raise OptionError(f"the state has position={position}, past the end of an epoch of {size}. It is damaged.")
        self._move_to(epoch, position)
        self._latest, self._read_ahead = None, False
        if (fit_loop := restoring_fit_loop()) is not None:
            set_progress(fit_loop, epoch, len(self), len(self.share().batches))

    def _ranks(self) -> tuple[int, int]:
        # Asked each time, because trainers such as Lightning start their processes after the Loader is made.
        if ranks := self._given or launched_ranks():
            return ranks
        raise OptionError(
            "WORLD_SIZE is set but RANK is not. Start torch.distributed first, or give rank and world_size."
        )

    def __len__(self) -> int:
        ranks = self._ranks()
        if self._share is None or self._share[0][-2:] != ranks:
            self.share()  # refuses or reports what these ranks mean
        batches = min(self.planner.count, self.planner.settings.num_batches or self.planner.count)
        return batches // ranks[1] if self._remainder == "drop" else -(-batches // ranks[1])

    def _batches(self, epoch: int) -> Batches:
        epoch = 0 if self._fixed else epoch
        if self._plan is None or self._plan[0] != epoch:
            self._plan = self._share = None  # so that two epochs' orders are not in memory at once
            self._plan = epoch, self.planner.epoch(epoch)
        return self._plan[1]

    @property
    def drawn_epoch(self) -> int:
        """The epoch that keys the random draws of this one."""
        self._batches(self.epoch)
        return 0 if self._fixed or self.epoch in self.planner.replayed else self.epoch

    def share(self) -> Share:
        """This rank's batches, from where the epoch was started or restored to its end."""
        rank, world_size = self._ranks()
        key = (0 if self._fixed else self.epoch, self._start, rank, world_size)
        if self._share is None or self._share[0] != key:
            batches, settings = self._batches(self.epoch), self.planner.settings
            own = share(batches, rank, world_size, self._remainder, settings.min_batch_size, self._start)
            if (world_size, self._start) not in self._reported:
                self._report(own, world_size)
            if settings.top_up and self.planner.weights is None:
                own = replace(own, repeated=np.append(own.repeated, batches.order[np.nonzero(batches.occurrences)]))  # type: ignore[arg-type]
            self._share = key, own
        return self._share[1]

    def _report(self, own: Share, world_size: int) -> None:
        """Warn once for each world size and restored position."""
        self._reported.add((world_size, self._start))
        if len(rows := np.append(own.dropped, own.repeated)):
            names = [self.planner.lengths.name(row) for row in rows.tolist()]
            kept_in = "repeated" if len(own.repeated) else "dropped"
            message = (
                f"remainder={self._remainder!r} {self._remainder}s {listing(names)} in epoch {self.epoch}, to even out "
                f"the steps of {world_size} ranks. `loader.{kept_in}` lists them for each epoch."
            )
            warnings.warn(message, MelfeedWarning, stacklevel=5)

    def begin(self, *, read_ahead: bool = False) -> Walk:
        """Start an iteration. Earlier ones no longer count."""
        self._latest = None
        self._move_to(*((self.epoch + 1, 0) if self._used_up else (self.epoch, self._start)))
        self._walk = Walk(self.drawn_epoch, self.share())
        self._latest, self._read_ahead = (self.epoch, self._start, self._walk.share), read_ahead
        return self._walk

    def counted[T](self, walk: Walk, batches: Iterable[T]) -> Iterator[T]:
        """Pass on the walk's batches, noting each before the caller sees it."""
        for step, (batch, position) in enumerate(zip(batches, walk.share.positions.tolist(), strict=True)):
            if self._walk is walk:
                self._position, self._used_up = position, step > 0
            yield batch
        if self._walk is walk:
            self._move_to(self.epoch + 1, 0)
