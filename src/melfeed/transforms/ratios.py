"""Augmentations whose strength is one number for each utterance."""

import math
from dataclasses import dataclass
from typing import ClassVar

from melfeed.errors import DataError
from melfeed.features.settings import check_range
from melfeed.io.lines import read_pairs
from melfeed.transforms.step import Clip, Setup, Step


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
        return self.lower + (self.upper - self.lower) * clip.uniform(self.salt)


@dataclass(kw_only=True, eq=False)
class ListedRatio(RandomRatio):
    """The ratio is random, unless the file `utt2ratio` lists `id ratio` lines."""

    utt2ratio: str | None = None

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        self.ratios: dict[str, float] = {}
        if self.utt2ratio is not None:
            path = setup.find(self.utt2ratio)
            self.ratios = {name: self._parse(text, name, path) for name, text in read_pairs(path).items()}
            self.lower = min(self.ratios.values(), default=self.lower)

    def _parse(self, text: str, utterance: str, path: str) -> float:
        low, high = self.limits
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise DataError(
                f"{path}: {utterance!r} has ratio {text!r}; it must be a number from {low} to {high}."
            )
        return value

    def ratio(self, clip: Clip) -> float:
        return super().ratio(clip) if self.utt2ratio is None else clip.look_up(self.ratios, self.utt2ratio)
