"""Running steps in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from melfeed.chance import key_of
from melfeed.errors import DataError, OptionError
from melfeed.transforms.channels import ChannelSelector
from melfeed.transforms.step import Array, Clip, Draws, Lengths, Step, scale_of


@dataclass(kw_only=True, eq=False)
class Function(Step):
    """The user's own function from array to array."""

    function: Callable[[Array], ArrayLike]

    def apply(self, x: Array, clip: Clip) -> Array:
        result = _checked(self.function(x))
        bound = self.max_length(np.array([len(x)]))
        if len(result) != len(x) if bound is None else len(result) > bound[0]:
            raise DataError(
                f"the function made length {len(result):,} of {len(x):,}, but batches are planned on "
                "lengths. Keep the length, or give the function a max_length(lengths) that bounds it."
            )
        if result.dtype.kind == "i":
            clip.scale = scale_of(result)
        return result

    def max_length(self, lengths: Lengths) -> Lengths | None:
        bound = getattr(self.function, "max_length", None)
        return None if bound is None else np.asarray(bound(lengths), np.int64)


class Pipeline:
    """Transforms applied in order to one utterance. Make one with `pipeline`.

    It is immutable, safe to share between threads, and picklable if its functions are.

    >>> from melfeed.transforms import pipeline
    >>> features = pipeline([{"type": "fbank_kaldi"}, {"type": "spec_augment"}])
    >>> features(np.zeros(16000, np.int16), train=True, key=(0, 7)).shape
    (98, 80)
    >>> features.max_length(np.array([16000]), train=True)
    array([98])
    """

    __slots__ = ("_evaluation", "_steps", "_training")

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = tuple(steps)
        self._training = _join(steps)
        self._evaluation = _join([step for step in steps if not step.training_only])

    def __call__(
        self,
        x: ArrayLike,
        *,
        utterance: str = "",
        train: bool = False,
        key: tuple[int, ...] = (0,),
        rate: int | None = None,
    ) -> Array:
        """Transform `x`, which is never written to. If no step changes it, the result may be a view of it.

        Augmentations act only with `train`, and draw from `key` alone. `utterance` selects entries of tables.
        `rate`, if given, must be that of every step that has one.
        """
        if not isinstance(key, tuple | list):
            raise OptionError(f"key={key!r} must be a tuple of whole numbers, such as (seed, epoch, row).")
        values = np.asarray(x)
        return self.run(values, Clip(utterance, train, key_of(*key), rate, scale_of(values)))

    def run(self, x: Array, clip: Clip) -> Array:
        """Transform `x` as a clip that other chains may have begun."""
        label = "input"
        try:
            values = _checked(x)
            for step in self._training if clip.train else self._evaluation:
                if type(step) is Function and np.may_share_memory(values, x):
                    values = values.copy()  # the function is free to work in place
                label = step.label
                values = step.apply(values, clip)
        except DataError as error:
            raise DataError(f"transform {label}: {error}", clip.utterance or None) from None
        return values

    def max_length(self, lengths: ArrayLike, *, train: bool, draws: Draws | None = None) -> Lengths:
        """An upper bound on the output's length for each input length; exact unless a speed is still to be drawn."""
        bounds = np.asarray(lengths, np.int64)
        for step in self._training if train else self._evaluation:
            changed = step.max_length(bounds) if draws is None else step.drawn_length(bounds, draws)
            bounds = bounds if changed is None else changed
        return bounds

    def changes_length(self, *, train: bool) -> bool:
        """Whether an output's length may differ from its input's."""
        steps = self._training if train else self._evaluation
        return any(step.max_length(np.empty(0, np.int64)) is not None for step in steps)

    def parts(self) -> tuple[Pipeline, Step | None, Pipeline]:
        """The steps on samples, the chain's own step from those to frames if it has one, and the steps on frames.

        >>> from melfeed.transforms import pipeline
        >>> pipeline([{"type": "speed_perturbation"}, np.abs, {"type": "delta"}]).parts()
        (Pipeline(1 (speed_perturbation)), None, Pipeline(2 (absolute), 3 (delta)))
        """
        cut, own = 0, None
        for position, step in enumerate(self._steps):
            if own:
                cut, own = (position + 1, None) if step.gives == "samples" else (cut, own)
            elif step.takes == "frames":
                break
            elif step.gives == "frames":
                cut, own = position, step
            elif step.takes == "samples" or isinstance(step, ChannelSelector):
                cut = position + 1
        return Pipeline(self._steps[:cut]), own, Pipeline(self._steps[cut + bool(own) :])

    @property
    def draws_length(self) -> bool:
        """Whether, in training, an output's length depends on the key."""
        return any(step.draws_length for step in self._steps)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps as they were listed."""
        return self._steps

    @property
    def takes_samples(self) -> bool:
        """Whether the first step that cares wants a waveform rather than frames."""
        return next((step.takes for step in self._steps if step.takes), None) == "samples"

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(step.label for step in self._steps)})"


def _join(steps: Sequence[Step]) -> tuple[Step, ...]:
    chain: list[Step] = []
    for step in steps:
        if chain and (both := chain[-1].joined(step)):
            chain[-1] = both
        else:
            chain.append(step)
    return tuple(chain)


def _checked(x: ArrayLike) -> Array:
    values = np.asarray(x)
    if values.dtype.kind not in "iufc" or not values.ndim or not values.size:
        raise DataError(f"got {values.dtype} of shape {values.shape}, but expected numbers along a time axis.")
    return values
