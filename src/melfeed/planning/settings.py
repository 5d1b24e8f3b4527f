"""The planner's options."""

from dataclasses import dataclass

from melfeed.errors import OptionError, unknown_choice
from melfeed.options import between, whole

ORDERS = ("buckets", "similar", "input", "output", "shuffle", "sequential")
_BUDGETS = ("max_frames", "max_tokens", "batch_frames_inout", "batch_bins")
_COUNTS = ("batch_size", "batch_group_size", "max_length_in", "max_length_out", "quadratic_frames", "num_batches")
_SWITCHES = ("costliest_first", "permutate", "shortest_first", "top_up")
_ONLY_WITH = {
    "mixing": ("buckets",),
    "batch_group_size": ("similar",),
    "permutate": ("similar",),
    "shortest_first": ("input", "output"),
    "min_batch_size": ("input", "output", "shuffle", "sequential"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How rows are ordered, and where that order is cut. docs/planning.md describes each option."""

    batch_size: int | None = None
    max_frames: int | None = None
    max_tokens: int | None = None
    seed: int = 0
    order: str = "buckets"
    mixing: float = 1.0
    quadratic_frames: int | None = None
    costliest_first: bool = False
    batch_group_size: int | None = None
    permutate: bool = True
    shortest_first: bool = False
    min_batch_size: int = 1
    top_up: bool = False
    max_length_in: int | None = None
    max_length_out: int | None = None
    batch_frames_inout: int | None = None
    batch_bins: int | None = None
    num_batches: int | None = None

    def __post_init__(self) -> None:
        plain = {name: whole(name, value) for name in _BUDGETS + _COUNTS if (value := getattr(self, name)) is not None}
        plain |= {"seed": whole("seed", self.seed, 0), "min_batch_size": whole("min_batch_size", self.min_batch_size)}
        self.__dict__.update(plain, mixing=between("mixing", self.mixing, 0, 100))
        for name in _SWITCHES:
            if (value := getattr(self, name)) not in (True, False):
                raise OptionError(f"{name}={value!r} must be True or False.")
            self.__dict__[name] = bool(value)
        if self.order not in ORDERS:
            raise unknown_choice("order", self.order, ORDERS)
        if not (self.batch_size or self.budgeted):
            raise OptionError("say how large a batch may be: give max_frames, max_tokens or batch_size.")
        for name, orders in _ONLY_WITH.items():
            if getattr(self, name) != getattr(Settings, name) and self.order not in orders:
                raise OptionError(f"{name}={getattr(self, name)!r} needs order={' or '.join(map(repr, orders))}.")
        if (self.max_length_in or self.max_length_out) and not self.batch_size:
            raise OptionError("max_length_in and max_length_out reduce batch_size, so give that too.")
        if self.quadratic_frames and not self.max_frames:
            raise OptionError(f"quadratic_frames={self.quadratic_frames} counts against max_frames, so give that too.")
        if self.batch_size and self.min_batch_size > self.batch_size:
            raise OptionError(f"min_batch_size={self.min_batch_size} must not exceed batch_size={self.batch_size}.")
        if self.top_up and (self.budgeted or self.min_batch_size == 1):
            raise OptionError("top_up=True fills the last batch to min_batch_size, so give that, and no budget.")
        if self.order == "similar":
            if not self.batch_size or self.budgeted or self.max_length_in or self.max_length_out:
                raise OptionError("order='similar' takes batch_size and no other limit.")
            if (self.batch_group_size or 0) % self.batch_size:
                raise OptionError(
                    f"batch_group_size={self.batch_group_size} must be a multiple of batch_size={self.batch_size}."
                )

    @property
    def budgeted(self) -> bool:
        return any(getattr(self, name) for name in _BUDGETS)
