"""Where a Loader stands: its epoch, its position in that epoch, and its rank's share of the batches."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from melfeed.errors import OptionError
from melfeed.loader.frameworks import launched_ranks
from melfeed.options import whole
from melfeed.planning.batches import Batches
from melfeed.planning.planner import Planner
from melfeed.planning.ranks import Share, share

T = TypeVar("T")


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
        self.planner, self._remainder, self._fixed = planner, remainder, fixed
        self._given = None if rank is None or world_size is None else (rank, world_size)
        self._plan: tuple[int, Batches] | None = None
        self._share: tuple[tuple[int, ...], Share] | None = None
        self._move_to(0, 0)

    def _move_to(self, epoch: int, position: int) -> None:
        self.epoch, self.position, self._start = epoch, position, position
        self._used_up = False
        self._walk: Walk | None = None

    def set_epoch(self, epoch: int) -> None:
        keep = whole("epoch", epoch, 0) == self.epoch and not self._used_up
        if not (keep and self.position == self._start):  # or an iteration that has just begun would go uncounted
            self._move_to(int(epoch), self._start if keep else 0)

    def restore(self, epoch: int, position: int) -> None:
        if position > (size := self._batches(epoch).bounds[-1]):
            raise OptionError(f"the state has position={position}, past the end of an epoch of {size}. It is damaged.")
        self._move_to(epoch, position)

    @property
    def knows_ranks(self) -> bool:
        return bool(self._given or launched_ranks())

    def _ranks(self) -> tuple[int, int]:
        # Asked each time, because trainers such as Lightning start their processes after the Loader is made.
        if ranks := self._given or launched_ranks():
            return ranks
        raise OptionError(
            "WORLD_SIZE is set but RANK is not. Start torch.distributed first, or give rank and world_size."
        )

    def __len__(self) -> int:
        batches = min(self.planner.count, self.planner.settings.num_batches or self.planner.count)
        world_size = self._ranks()[1]
        return batches // world_size if self._remainder == "drop" else -(-batches // world_size)

    def _batches(self, epoch: int) -> Batches:
        epoch = 0 if self._fixed else epoch
        if self._plan is None or self._plan[0] != epoch:
            self._plan = epoch, self.planner.epoch(epoch)
        return self._plan[1]

    def share(self) -> Share:
        """This rank's batches, from where the epoch was started or restored to its end."""
        rank, world_size = self._ranks()
        key = (0 if self._fixed else self.epoch, self._start, rank, world_size)
        if self._share is None or self._share[0] != key:
            least = self.planner.settings.min_batch_size
            self._share = key, share(self._batches(self.epoch), rank, world_size, self._remainder, least, self._start)
        return self._share[1]

    def begin(self) -> Walk:
        """Start an iteration. Earlier ones no longer count."""
        self._move_to(*((self.epoch + 1, 0) if self._used_up else (self.epoch, self._start)))
        self._walk = Walk(0 if self._fixed else self.epoch, self.share())
        return self._walk

    def counted(self, walk: Walk, batches: Iterable[T]) -> Iterator[T]:
        """Pass on the walk's batches, noting each before the caller sees it."""
        for step, (batch, position) in enumerate(zip(batches, walk.share.positions.tolist(), strict=True)):
            if self._walk is walk:
                self.position, self._used_up = position, step > 0
            yield batch
        if self._walk is walk:
            self._move_to(self.epoch + 1, 0)
