"""Random numbers that depend on a key alone.

They use integer arithmetic only, so every rank, machine and NumPy release draws the same ones.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray


def key_of(*parts: object) -> int:
    """A 63-bit key for strings and whole numbers, such as a purpose, a seed and an epoch."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode()) >> 1


def keys_of(names: Iterable[str], key: int) -> NDArray[np.int64]:
    """A 63-bit key for each name, under `key`."""
    return np.array([xxhash.xxh3_64_intdigest(name.encode(), key) >> 1 for name in names], np.int64)


def noise(key: int, count: int) -> NDArray[np.int64]:
    """`count` numbers, uniform below 2**31."""
    from melfeed.chance_kernels import fill_noise

    out = np.empty(count, np.int64)
    fill_noise(key, out)
    return out


def uniform(key: int, count: int) -> NDArray[np.float64]:
    """`count` numbers, uniform in [0, 1)."""
    high, low = noise(key, 2 * count).reshape(2, count)
    return ((high << 22) | (low >> 9)) / 2.0**53


def total(values: NDArray[Any]) -> float:
    """A sum in a fixed order, which every machine rounds alike. The order of `np.sum` follows the processor."""
    return float(np.cumsum(values)[-1]) if len(values) else 0.0


def ranking(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """A stable argsort of values from 0 to 2**31, which it overwrites. One sort of packed keys is far faster.

    >>> ranking(np.array([5, 2, 5, 0]))
    array([3, 1, 0, 2])
    """
    values <<= 32
    values |= np.arange(len(values), dtype=np.uint32)
    values.sort()
    values &= 2**32 - 1
    return values


def permutation(key: int, count: int) -> NDArray[np.int64]:
    """The numbers below `count`, shuffled."""
    return ranking(noise(key, count))
