"""Transforms for recordings from several microphones."""

import importlib.util
from dataclasses import dataclass

import numpy as np

from melfeed.errors import DataError, OptionError
from melfeed.features.settings import check_choice, check_range
from melfeed.transforms.step import Array, Clip, Setup, Step, wrong_input


@dataclass(kw_only=True, eq=False)
class ChannelSelector(Step):
    """Pick one channel along `axis`. An array without that axis has one channel."""

    train_channel: int | str = "random"
    eval_channel: int | str = 0
    axis: int = 1

    def set_up(self, setup: Setup) -> None:
        check_range(self, "axis", 1, 2, "axis 0 is time")
        for name in ("train_channel", "eval_channel"):
            if isinstance(getattr(self, name), str):
                check_choice(self, name, ("random",))

    def apply(self, x: Array, clip: Clip) -> Array:
        count = x.shape[self.axis] if x.ndim > self.axis else 1
        name = "train_channel" if clip.train else "eval_channel"
        channel = getattr(self, name)
        if channel == "random":
            channel = clip.bits(self.salt) % count
        if not -count <= channel < count:
            raise DataError(f"{name}={channel}, but shape {x.shape} has {count} channel(s), counted from 0.")
        return x.take(channel, axis=self.axis) if x.ndim > self.axis else x


@dataclass(kw_only=True, eq=False)
class Wpe(Step):
    """Dereverberate a complex spectrum by weighted prediction error, with nara_wpe."""

    takes = "frames"
    taps: int = 10
    delay: int = 3
    iterations: int = 3
    psd_context: int = 0
    statistics_mode: str = "full"

    def set_up(self, setup: Setup) -> None:
        check_choice(self, "statistics_mode", ("full", "valid"))
        for name, least in {"taps": 1, "delay": 0, "iterations": 0, "psd_context": 0}.items():
            check_range(self, name, least, 1000)
        if importlib.util.find_spec("nara_wpe") is None:
            raise OptionError("needs the nara_wpe package: pip install 'melfeed[wpe]'.")

    def apply(self, x: Array, clip: Clip) -> Array:
        from nara_wpe.wpe import wpe

        if x.dtype.kind != "c" or x.ndim not in (2, 3):
            raise wrong_input(x, "a complex spectrum, (frames, [channels,] bins)")
        by_bin = x.reshape(len(x), -1, x.shape[-1]).T
        clean = wpe(by_bin, self.taps, self.delay, self.iterations, self.psd_context, self.statistics_mode)
        return np.ascontiguousarray(clean.T, x.dtype).reshape(x.shape)
