"""Writing one field's arrays as they arrive, before it is known which rows the store will have."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from melfeed.corpus.arrays import pack
from melfeed.corpus.columns import Texts, offsets_of
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store.folder import Folder
from melfeed.corpus.store.layout import Layout
from melfeed.corpus.store.shards import Shards

SHARD_BYTES = 64 * 2**20
_ROW_BYTES = 256  # what a waiting array costs beyond its values


@dataclass(frozen=True, eq=False)
class Piece:
    """One file, and for each of its rows the place that it is for, or -1. `new_ids` renumbers its values."""

    shard: Shards
    places: Integers
    new_ids: Integers | None = None
    committed: bool = False


class FieldWriter:
    """Writes a file whenever enough has come. Arrays of different layouts go to different files.

    They wait end to end in one block, which becomes the file's values with no second copy and is then used again.
    """

    def __init__(self, folder: Folder, name: str) -> None:
        self._folder, self._name = folder, name
        self._waiting: dict[Layout, list[tuple[int, str, Array, float]]] = defaultdict(list)
        self._block, self._used, self._count = np.empty(0, np.uint8), 0, 0
        self._pieces: list[Piece] = []

    def add(self, place: int, utterance: str, layout: Layout, values: Array, scale: float) -> None:
        """Take an array as `encoded` gives it."""
        size = values.nbytes
        if self._used + size > len(self._block) or self._count * _ROW_BYTES >= SHARD_BYTES:
            self.pieces()
            if len(self._block) < (room := max(size, SHARD_BYTES)):
                self._block = np.empty(room, np.uint8)  # its pages cost nothing until they are filled
        copy = np.ndarray(values.shape, layout.kept_as, self._block, self._used)
        copy[...] = values
        if not len(values):  # an empty array says little of type and shape
            layout = next(iter(self._waiting), layout)
        self._waiting[layout].append((place, utterance, copy, scale))
        self._used, self._count = self._used + size, self._count + 1

    def pieces(self) -> list[Piece]:
        """Write what is waiting, and give every file so far."""
        for layout, rows in self._waiting.items():
            places, ids, arrays, scales = zip(*rows, strict=True)
            if len(self._waiting) == 1:
                offsets = offsets_of(list(map(len, arrays)))
                values = np.ndarray((offsets[-1], *layout.item_shape), layout.kept_as, self._block)
            else:
                offsets, values = pack(arrays, layout.kept_as, layout.item_shape)
            shard = Shards.write(self._folder, self._name, Texts.of(ids), layout, offsets, values, scales)
            self._pieces.append(Piece(shard, np.array(places, np.int64)))
        self._waiting.clear()
        self._used = self._count = 0
        return self._pieces
