"""Symbols and their ids."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from melfeed.errors import DataError, listing

PAD = "<pad>"


class Vocabulary(Mapping[str, int]):
    """A read-only mapping from symbol to id, made from such a mapping or from the symbols in order.

    >>> vocabulary = Vocabulary(["<pad>", "b"]).extended(["c", "a", "b"])
    >>> vocabulary.encode(["a", "b", "c"])
    array([2, 1, 3])
    """

    def __init__(self, symbols: Mapping[str, int] | Iterable[str] = ()) -> None:
        if isinstance(symbols, Mapping):
            self._ids = {symbol: int(index) for symbol, index in symbols.items()}
        else:
            self._ids = {symbol: index for index, symbol in enumerate(symbols)}

    def __getitem__(self, symbol: str) -> int:
        return self._ids[symbol]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    def __eq__(self, other: object) -> bool:  # Mapping's own would copy both, a symbol at a time
        return self._ids == (other._ids if isinstance(other, Vocabulary) else other)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)}: {listing(list(self))}>"

    @cached_property
    def size(self) -> int:
        """The rows that an embedding table needs: the highest id plus one."""
        return max(self._ids.values(), default=-1) + 1

    @cached_property
    def _symbols(self) -> dict[int, str]:
        return {index: symbol for symbol, index in self._ids.items()}

    def extended(self, symbols: Iterable[str]) -> Vocabulary:
        """This vocabulary with the symbols that it lacks appended in sorted order. No id changes."""
        new = sorted(set(symbols) - self._ids.keys())
        return Vocabulary(self._ids | {symbol: index for index, symbol in enumerate(new, self.size)})

    def encode(self, symbols: Iterable[str]) -> NDArray[np.int64]:
        """The ids of `symbols`. An unknown symbol is an error."""
        try:
            return np.fromiter(map(self._ids.__getitem__, symbols), np.int64)
        except KeyError as error:
            raise DataError(
                f"the symbol {error.args[0]!r} is not in the vocabulary. Correct it, or add it to the vocabulary."
            ) from None

    def decode(self, ids: ArrayLike) -> list[str]:
        """The symbols of one sequence of ids."""
        try:
            return [self._symbols[index] for index in np.asarray(ids).reshape(-1).tolist()]
        except KeyError as error:
            raise DataError(
                f"the id {error.args[0]!r} is not in the vocabulary, whose ids end at {self.size - 1}. "
                "Use the frontend that made these ids."
            ) from None


def with_blanks(ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """Id 0 between and around the ids on the last axis, as VITS takes them.

    >>> with_blanks(np.array([5, 6]))
    array([0, 5, 0, 6, 0])
    """
    spread = np.zeros((*ids.shape[:-1], 2 * ids.shape[-1] + 1), np.int64)
    spread[..., 1::2] = ids
    return spread
