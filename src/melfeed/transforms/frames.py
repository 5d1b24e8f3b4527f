"""Transforms of frames: SpecAugment, dropped bins and deltas."""

import copy
from dataclasses import dataclass

import numpy as np

from melfeed.errors import OptionError
from melfeed.features.samples import read_only
from melfeed.features.settings import check_choice, check_range
from melfeed.features.spectrum import Floats
from melfeed.transforms.ratios import RandomRatio
from melfeed.transforms.step import Array, Clip, Setup, Step, wrong_input

WARP, FREQ_MASK, TIME_MASK = 0, 1, 2
MAX_WIDTH, MAX_MASKS = 10**9, 10**4


def matrix(x: Array) -> Floats:
    """Real frames as (T, D) read-only float32."""
    if x.dtype.kind == "c":
        raise wrong_input(x, "real frames")
    return read_only(x).reshape(len(x), -1)


class Editor(Step):
    """A step that normalises, warps or masks. Neighbours join into one call, which frees the GIL once."""

    takes = "frames"
    edits = np.empty((0, 5), np.int64)

    def affine(self, x: Array, clip: Clip) -> tuple[Floats, Floats]:
        """The `shift` and `scale` of each column, for (x - shift) * scale."""
        width = x.size // len(x)
        return np.zeros(width, np.float32), np.ones(width, np.float32)

    def apply(self, x: Array, clip: Clip) -> Array:
        from melfeed.transforms.frame_kernels import edit

        if len(self.edits) and x.ndim != 2:
            raise wrong_input(x, "(frames, bands) to warp or mask")
        rows = matrix(x)
        out = np.empty(rows.shape, np.float32)
        edit(rows, *self.affine(x, clip), self.edits, clip.bits(0) if len(self.edits) else 0, out)
        return out.reshape(x.shape)

    def joined(self, following: Step) -> Step | None:
        if not isinstance(following, _Augmentation):
            return None
        both = copy.copy(self)
        both.edits = np.concatenate([self.edits, following.edits])
        both.label = f"{self.label} + {following.label}"
        return both


@dataclass(kw_only=True, eq=False)
class _Augmentation(Editor):
    training_only = True
    inplace: bool = False  # accepted because configs have it; the input is never written to

    def _add(self, kind: int, limit: str, count: str | None = None) -> None:
        """Append an edit whose limit and count are the parameters of those names."""
        check_range(self, limit, 0, MAX_WIDTH)
        if count:
            check_range(self, count, 0, MAX_MASKS)
        times, zero = getattr(self, count) if count else 1, getattr(self, "replace_with_zero", True)
        self.edits = np.vstack([self.edits, [kind, getattr(self, limit), times, zero, self.salt + kind]])


@dataclass(kw_only=True, eq=False)
class TimeWarp(_Augmentation):
    """Move one frame by up to `max_time_warp`, stretching what lies on either side."""

    max_time_warp: int = 80
    mode: str = "PIL"

    def set_up(self, setup: Setup) -> None:
        check_choice(self, "mode", ("PIL",))
        self._add(WARP, "max_time_warp")


@dataclass(kw_only=True, eq=False)
class FreqMask(_Augmentation):
    """Mask `n_mask` runs of fewer than `F` bands."""

    F: int = 30
    n_mask: int = 2
    replace_with_zero: bool = True

    def set_up(self, setup: Setup) -> None:
        self._add(FREQ_MASK, "F", "n_mask")


@dataclass(kw_only=True, eq=False)
class TimeMask(_Augmentation):
    """Mask `n_mask` runs of fewer than `T` frames."""

    T: int = 40
    n_mask: int = 2
    replace_with_zero: bool = True

    def set_up(self, setup: Setup) -> None:
        self._add(TIME_MASK, "T", "n_mask")


@dataclass(kw_only=True, eq=False)
class SpecAugment(_Augmentation):
    """Warp, then mask bands, then mask frames."""

    resize_mode: str = "PIL"
    max_time_warp: int = 80
    max_freq_width: int = 27
    n_freq_mask: int = 2
    max_time_width: int = 100
    n_time_mask: int = 2
    replace_with_zero: bool = True

    def set_up(self, setup: Setup) -> None:
        check_choice(self, "resize_mode", ("PIL",))
        self._add(WARP, "max_time_warp")
        self._add(FREQ_MASK, "max_freq_width", "n_freq_mask")
        self._add(TIME_MASK, "max_time_width", "n_time_mask")


@dataclass(kw_only=True, eq=False)
class Bandpass(RandomRatio):
    """Zero each position along `axes` with the drawn probability."""

    takes = "frames"
    limits = (0, 1)
    lower: float = 0.0
    upper: float = 0.75
    axes: tuple[int, ...] = (-1,)

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        if not self.axes or not all(type(axis) is int and -3 <= axis < 3 for axis in self.axes):
            raise OptionError(f"axes={list(self.axes)} must list axes of (frames, [channels,] bins), such as [-1].")

    def apply(self, x: Array, clip: Clip) -> Array:
        if x.ndim < 2 or not all(-x.ndim <= axis < x.ndim for axis in self.axes):
            raise wrong_input(x, f"(frames, [channels,] bins) with axes={list(self.axes)}")
        axes = {axis % x.ndim for axis in self.axes}
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        return np.where(clip.generator(self.salt + 1).random(shape) < self.ratio(clip), 0, x)


@dataclass(kw_only=True, eq=False)
class Delta(Step):
    """Append the regression deltas of each band, then theirs, up to `order`."""

    takes = "frames"
    window: int = 2
    order: int = 2

    def set_up(self, setup: Setup) -> None:
        check_range(self, "window", 1, 1000)
        check_range(self, "order", 0, 16)

    def apply(self, x: Array, clip: Clip) -> Array:
        from melfeed.transforms.frame_kernels import deltas

        if x.ndim != 2:
            raise wrong_input(x, "(frames, bands)")
        out = np.zeros((len(x), self.order + 1, x.shape[1]), np.float32)
        deltas(matrix(x), self.window, out)
        return out.reshape(len(x), -1)
