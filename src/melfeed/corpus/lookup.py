"""Finding utterances by their ids."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from melfeed.corpus.columns import Texts, offsets_of
from melfeed.corpus.padding import Integers

_MOST_IN_DICT = 250_000  # making one of so many takes as long as importing Numba does


class Lookup:
    """Some rows by id. Many are kept in a hash table of row numbers, which needs no Python string for each."""

    def __init__(self, ids: Texts, rows: Integers) -> None:
        self._ids, self._rows = ids, None
        if len(rows) <= _MOST_IN_DICT:
            self._rows = dict(zip(ids.take(rows), rows.tolist(), strict=True))
            return
        from melfeed.corpus.lookup_kernels import insert

        self._slots = np.full(1 << (len(rows) * 3 // 2).bit_length(), -1, np.int32 if len(ids) < 2**31 else np.int64)
        insert(self._slots, ids.offsets, np.frombuffer(ids.data, np.uint8), rows)

    def find(self, names: Sequence[str]) -> Integers:
        """Each name's row, or -1."""
        if self._rows is not None:
            return np.fromiter(map(self._rows.get, names, repeat(-1)), np.int64, len(names))
        from melfeed.corpus.lookup_kernels import search

        encoded, rows = [name.encode(errors="surrogatepass") for name in names], np.empty(len(names), np.int64)
        data, wanted = (np.frombuffer(content, np.uint8) for content in (self._ids.data, b"".join(encoded)))
        search(self._slots, self._ids.offsets, data, offsets_of(list(map(len, encoded))), wanted, rows)
        return rows
