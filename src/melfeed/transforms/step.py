"""What every transform shares: how it is set up, what it knows of an utterance, and its randomness."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os.path import isfile
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from melfeed.chance import key_of
from melfeed.errors import DataError
from melfeed.io.files import unreadable
from melfeed.io.paths import PathResolver

Array = NDArray[Any]
Lengths = NDArray[np.int64]
Keys = NDArray[np.uint64]

INT16_SCALE = 32768.0
MAX_CHANNELS = 64


@dataclass
class Setup:
    """What steps know while a chain is built: where files may be, and the size of the latest stft."""

    paths: PathResolver
    n_fft: int | None = None
    found: dict[str, str] = field(default_factory=dict)

    def find(self, name: str) -> str:
        """The absolute path of a file, from the first folder that has it."""
        path = self.paths.resolve(name)
        if not isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            folders = " or ".join(map(str, self.paths.bases))
            raise DataError(f"found no file {name!r} from {folders}. Correct the path, or pass root=.")
        self.found[name] = path
        return path


def mixed[K: (int, Keys)](key: K, salt: int) -> K:
    """64 random bits by SplitMix64's finaliser. It takes arrays too, so a plan can draw what its batches will."""
    mask = 2**64 - 1
    bits: Any = key ^ salt
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & mask
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & mask
    return bits ^ bits >> 31  # type: ignore[no-any-return]


def uniform(key: int | Keys, salt: int) -> Any:
    """One draw from [0, 1) for each key, without the cost of a generator."""
    return (mixed(key, salt) >> 11) / 2**53  # type: ignore[type-var]


class Draws(NamedTuple):
    """The keys of many utterances' clips, and a function that gives their ids."""

    keys: Keys
    utterances: Callable[[], list[str]]


@dataclass(slots=True)
class Clip:
    """One utterance on its way along a chain. `scale` is the full scale of its samples, if known."""

    utterance: str
    train: bool
    key: int
    rate: int | None
    scale: float | None

    def bits(self, salt: int) -> int:
        """63 random bits that depend on the key and the salt alone."""
        return key_of(salt, self.key)

    def generator(self, salt: int) -> np.random.Generator:
        """A generator for many draws."""
        return np.random.default_rng(self.bits(salt))

    def look_up[V](self, table: Mapping[str, V], source: object) -> V:
        """This utterance's entry in a table read from `source`."""
        if self.utterance not in table:
            remedy = "Add it there" if self.utterance else "Pass its id as utterance="
            raise DataError(f"{source} has no entry for utterance={self.utterance!r}. {remedy}.")
        return table[self.utterance]

    def require_rate(self, name: str, rate: int) -> None:
        """Refuse audio whose rate is known to differ from a step's."""
        if self.rate is not None and self.rate != rate:
            raise DataError(f"the audio has rate={self.rate}, but {name}={rate}. Resample one to match.")

    def require_scale(self) -> float:
        """The full scale of the samples."""
        if self.scale is None:
            raise DataError("the samples' scale is unknown. Give int16, or floats in [-1, 1].")
        return self.scale


@dataclass(kw_only=True, eq=False)
class Step:
    """A transform, whose fields are its parameters. It alters neither its input nor, once set up, itself."""

    takes: ClassVar[str | None] = None  # "samples", "frames", or None for either
    gives: ClassVar[str | None] = None  # where that differs from what it takes
    training_only: ClassVar[bool] = False

    def place(self, position: int, label: str, setup: Setup) -> None:
        """Give the step its place in a chain, and with it a random stream of its own."""
        self.label = label
        self.salt = key_of(position, getattr(self, "seed", None)) >> 1  # with room to add a part's number
        setup.found.clear()
        self.set_up(setup)
        self.files = {name: _fingerprint(path) for name, path in setup.found.items()}

    def set_up(self, setup: Setup) -> None:
        """Check the parameters' values and read the files that they name."""

    def apply(self, x: Array, clip: Clip) -> Array:
        """The transformed array. The base class is the identity."""
        return x

    def max_length(self, lengths: Lengths) -> Lengths | None:
        """A bound on the lengths of the outputs; None if they are those of the inputs."""
        return None

    def drawn_length(self, lengths: Lengths, draws: Draws) -> Lengths | None:
        """The outputs' lengths under these draws."""
        return self.max_length(lengths)

    @property
    def draws_length(self) -> bool:
        """Whether those may differ from `max_length`."""
        return False

    def joined(self, following: Step) -> Step | None:
        """One faster step that does this and then `following`, if there is one."""
        return None


def _fingerprint(path: str) -> str:
    """Stands for a file in a Loader's state: a digest of its size and its first 16 MiB."""
    try:
        with Path(path).open("rb") as file:
            return xxhash.xxh3_64_hexdigest(file.read(2**24), seed=file.seek(0, 2))
    except OSError as error:
        raise unreadable(path, error) from None


def scale_of(x: Array) -> float | None:
    """Full scale, as the dtype tells it."""
    if x.dtype.kind == "i" and x.dtype.itemsize == 2:
        return INT16_SCALE
    return 1.0 if x.dtype.kind in "fc" else None


def samples(x: Array) -> NDArray[np.float32]:
    """A waveform, (N,) or (N, channels), as float32 at its own scale."""
    if x.dtype.kind == "c" or x.ndim > 2 or (x.ndim == 2 and x.shape[1] > MAX_CHANNELS):
        raise wrong_input(x, f"real samples, (N,) or (N, up to {MAX_CHANNELS} channels)")
    return x.astype(np.float32, copy=False)


def mono(x: Array) -> NDArray[np.float32]:
    """A waveform of one channel, as (N,) float32 at its own scale."""
    if x.shape[1:] not in ((), (1,)):
        raise wrong_input(x, "mono samples; channel_selector picks one channel")
    return samples(x).reshape(-1)


def wrong_input(x: Array, wanted: str) -> DataError:
    """The error for an array that a step cannot take."""
    remedy = "Compute frames first, by features= or a step" if x.ndim == 1 else "Check the order of the steps"
    return DataError(f"got {x.dtype} of shape {x.shape}, but takes {wanted}. {remedy}.")
