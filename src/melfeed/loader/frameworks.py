"""Handing batches to torch and to a device, and asking torch for the ranks."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from melfeed.corpus.padding import Array
from melfeed.errors import OptionError, unknown_choice
from melfeed.recipes.base import Batch


class HandOver:
    """Turns NumPy batches into what the caller asked for: `convert` on the workers, `deliver` in the caller."""

    def __init__(self, to: str | None, device: Any) -> None:
        if to not in (None, "numpy", "torch"):
            raise unknown_choice("to", to, ["numpy", "torch"])
        if device is not None and to == "numpy":
            raise OptionError(f"device={device!r} needs to='torch'.")
        self._tensors = to == "torch" or device is not None
        self._device: Any = _checked_device(device) if self._tensors else None
        self._cuda = self._device is not None and self._device.type == "cuda"

    def convert(self, batch: Batch) -> Batch:
        """Tensors that share the arrays' memory or, on their way to a GPU, pinned copies."""
        if not self._tensors:
            return batch
        import torch

        try:
            tensors = _each(batch, np.ndarray, torch.from_numpy)
        except TypeError, ValueError:  # a recipe's `finish` may return any array
            tensors = _each(batch, np.ndarray, _tensor_of)
        return _each(tensors, torch.Tensor, lambda tensor: tensor.pin_memory()) if self._cuda else tensors

    def converter(self) -> Callable[[Batch], Batch]:
        """`convert` for worker threads, which do not inherit the caller's current GPU."""
        if not self._cuda:
            return self.convert
        import torch

        index = torch.cuda.current_device() if self._device.index is None else self._device.index

        def convert(batch: Batch) -> Batch:
            with torch.cuda.device(index):  # or pinning would open a context on the first GPU
                return self.convert(batch)

        return convert

    def deliver(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The batches on the device. Each is copied to a GPU on a side stream, while the one before is in use."""
        if self._device is None:
            return iter(batches)
        import torch

        if not self._cuda:
            return (_each(batch, torch.Tensor, lambda tensor: tensor.to(self._device)) for batch in batches)
        return self._copied_ahead(iter(batches))

    def _copied_ahead(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        import torch

        cuda: Any = torch.cuda
        side = cuda.Stream(self._device)

        def start() -> Batch | None:
            if (batch := next(batches, None)) is None:
                return None
            with cuda.stream(side):
                return _each(batch, torch.Tensor, lambda tensor: tensor.to(side.device, non_blocking=True))

        following = start()
        while (batch := following) is not None:
            main = cuda.current_stream(side.device)
            main.wait_stream(side)
            # The allocator must not give this memory to the next copy while the main stream still reads it.
            _each(batch, torch.Tensor, lambda tensor, main=main: tensor.record_stream(main))
            try:
                following = start()
            except Exception:
                yield batch  # a batch that fails must not take the one before with it
                raise
            yield batch


def _each(batch: Batch, kind: type, change: Callable[..., Any]) -> Batch:
    """The batch with `change` applied to each value of that kind, also inside lists, tuples and dicts."""
    return {key: change(v) if isinstance(v, kind) else _inside(v, kind, change) for key, v in batch.items()}


def _inside(value: Any, kind: type, change: Callable[..., Any]) -> Any:
    if isinstance(value, dict):
        return _each(value, kind, change)
    if type(value) in (list, tuple) and value and not isinstance(value[0], str):
        return type(value)(_each(dict(enumerate(value)), kind, change).values())  # type: ignore[arg-type]
    return value


def _tensor_of(array: Array) -> Any:
    """A tensor even of a reversed view. An array of strings stays as it is."""
    import torch

    return torch.from_numpy(array.copy()) if array.dtype.kind in "biufc" else array


def _checked_device(device: Any) -> Any:
    try:
        import torch
    except ImportError:
        raise OptionError("to='torch' and device= need torch. Install it, or take the batches as NumPy.") from None
    try:
        checked = None if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device={device!r} is not a torch device: {error}") from None
    if checked is not None and checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise OptionError(f"device={device!r}, but torch sees {torch.cuda.device_count()} GPUs. Leave device out.")
    return checked


def launched_ranks() -> tuple[int, int] | None:
    """This process's rank and the world size, from torch.distributed or else torchrun's variables.

    None if the variables announce several processes without saying which this is.
    """
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE") or "1"
    if world_size == "1":
        return 0, 1
    if rank is None:
        return None
    if not (rank.isdecimal() and world_size.isdecimal()):
        raise OptionError(f"the variables RANK={rank!r} and WORLD_SIZE={world_size!r} must be whole numbers.")
    return int(rank), int(world_size)
