"""Augmentations whose strength is one number for each utterance."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from melfeed.errors import DataError
from melfeed.features.settings import check_range
from melfeed.io.lines import read_pairs
from melfeed.transforms.step import Clip, Draws, Keys, Setup, Step, uniform


@dataclass(kw_only=True, eq=False)
class RandomRatio(Step):
    """The ratio is uniform from `lower` to `upper`."""

    training_only = True
    limits: ClassVar[tuple[float, float]]
    lower: float
    upper: float
    seed: int | None = None

    def set_up(self, setup: Setup) -> None:
        check_range(self, "lower", *self.limits)
        check_range(self, "upper", self.lower, self.limits[1])

    def ratio(self, clip: Clip) -> float:
        """This utterance's ratio."""
        return float(self._drawn(clip.key))

    def _drawn(self, key: int | Keys) -> Any:
        return self.lower + (self.upper - self.lower) * uniform(key, self.salt)


@dataclass(kw_only=True, eq=False)
class ListedRatio(RandomRatio):
    """The ratio is random, unless the file `utt2ratio` lists `id ratio` lines."""

    utt2ratio: str | None = None

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        self.listed: dict[str, float] = {}
        if self.utt2ratio is not None:
            path = setup.find(self.utt2ratio)
            self.listed = {name: self._parse(text, name, path) for name, text in read_pairs(path).items()}
            self.lower = min(self.listed.values(), default=self.lower)

    def _parse(self, text: str, utterance: str, path: str) -> float:
        low, high = self.limits
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise DataError(f"{path}: {utterance!r} has ratio {text!r}; it must be a number from {low} to {high}.")
        return value

    def ratio(self, clip: Clip) -> float:
        return super().ratio(clip) if self.utt2ratio is None else clip.look_up(self.listed, self.utt2ratio)

    def all_ratios(self, draws: Draws) -> Any:
        """What `ratio` gives for each of many utterances. One that is not listed fails when it is transformed."""
        if self.utt2ratio is None:
            return self._drawn(draws.keys)
        return np.array([self.listed.get(name, self.lower) for name in draws.utterances()])
