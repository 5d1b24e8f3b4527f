"""From the files that hold a field's rows, in any order and among others, to the files of a store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from melfeed.corpus.columns import Texts, offsets_of
from melfeed.corpus.padding import Integers, Spans
from melfeed.corpus.store import field_writer
from melfeed.corpus.store.field_writer import Piece
from melfeed.corpus.store.folder import Folder
from melfeed.corpus.store.layout import Layout
from melfeed.corpus.store.opening import stored_arrays
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.stored import packed
from melfeed.spreading import Spread

_MERGED_BELOW = 1 / 32  # of a full file


def assemble(folder: Folder, ids: Texts, name: str, pieces: Sequence[Piece], spread: Spread) -> Shards:
    """A field's files, in the order of `ids`, whose positions the pieces' places are.

    A file that already is a run of those rows usually stays, unread. The other rows are written again.
    """
    plan = list(_Field(folder, name, ids, pieces).plan())
    written = iter(list(spread(step() for step in plan if callable(step))))
    return Shards.joined([next(written) if callable(step) else step for step in plan])


@dataclass(frozen=True)
class _Source:
    """The `rows` of a file that go to these `places` of a new one."""

    shard: Shards
    rows: Integers
    places: Integers
    new_ids: Integers | None


class _Field:
    def __init__(self, folder: Folder, name: str, ids: Texts, pieces: Sequence[Piece]) -> None:
        self._folder, self._name, self._ids = folder, name, ids
        self._pieces = [piece for piece in pieces if piece.places.max() >= 0]
        filled = [piece.shard.layout for piece in self._pieces if piece.shard.lengths[piece.places >= 0].any()]
        layouts = filled or [self._pieces[0].shard.layout]
        self._layout = replace(layouts[0], dtype=np.result_type(*{layout.dtype for layout in layouts}))
        self._owners, self._rows = np.empty((2, len(ids)), np.int32)

    def plan(self) -> Iterator[Shards | Callable[[], Callable[[], Shards]]]:
        """In order, each file that stays, and for each new one a function that gives the task of writing it."""
        lengths = np.empty(len(self._ids), np.int64)
        for number, piece in enumerate(self._pieces):
            rows = np.flatnonzero(piece.places >= 0)
            places = piece.places[rows]
            self._owners[places], self._rows[places], lengths[places] = number, rows, piece.shard.lengths[rows]
        staying = {int(piece.places[0]): piece.shard for piece in self._pieces if self._stays(piece)}
        start = 0
        for end, shard in [*sorted(staying.items()), (len(lengths), None)]:
            for first, last in runs_of(lengths[start:end] * self._layout.width):
                only = self._pieces[self._owners[start + first]]
                is_written = len(only.places) == last - first and only.places[0] == start + first and self._fits(only)
                yield only.shard if is_written else partial(self._task, start + first, start + last)
            if shard is not None:
                yield shard
                start = end + len(shard.lengths)

    def _stays(self, piece: Piece) -> bool:
        """A new file does not if it is small, or would cut in two an old one that must be written again anyway."""
        if not self._fits(piece) or piece.committed:
            return self._fits(piece)
        before, after = piece.places[0] - 1, piece.places[-1] + 1
        cuts = before >= 0 and after < len(self._owners) and self._owners[before] == self._owners[after]
        return not cuts and piece.shard.bytes >= _MERGED_BELOW * field_writer.SHARD_BYTES

    def _fits(self, piece: Piece) -> bool:
        in_order = piece.places[0] >= 0 and (np.diff(piece.places) == 1).all()
        return bool(in_order and piece.shard.layout == self._layout and piece.new_ids is None)

    def _task(self, first: int, last: int) -> Callable[[], Shards]:
        owners, sources = self._owners[first:last], []
        order = np.argsort(owners, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            piece = self._pieces[owners[places[0]]]
            sources.append(_Source(piece.shard, self._rows[first + places].astype(np.int64), places, piece.new_ids))
        ids = self._ids.subset(np.arange(first, last))
        return partial(_rewrite, self._folder, self._name, ids, self._layout, sources)


def runs_of(sizes: Integers) -> list[tuple[int, int]]:
    """Rows in runs of about a full file each. A file that grew a little is still one run."""
    if not len(sizes):
        return []
    ends = offsets_of(sizes + 8)
    count = max(1, round(ends[-1] / field_writer.SHARD_BYTES))
    cuts = np.searchsorted(ends, np.linspace(0, ends[-1], min(count, len(sizes)) + 1))
    return list(pairwise(np.unique(cuts).tolist()))


def _rewrite(folder: Folder, name: str, ids: Texts, layout: Layout, sources: Sequence[_Source]) -> Shards:
    addresses, lengths, scales, held = np.empty(len(ids), np.int64), np.empty(len(ids), np.int64), np.ones(len(ids)), []
    for source in sources:
        column = stored_arrays(folder, source.shard, whole=4 * len(source.rows) >= len(source.shard.lengths))
        spans = column.raw(source.rows)
        if source.new_ids is not None or spans.dtype != layout.kept_as:
            offsets, values = packed(spans)
            values = (values if source.new_ids is None else source.new_ids[values]).astype(layout.kept_as)
            spans = spans._replace(addresses=values.ctypes.data + offsets[:-1] * layout.width, owner=values)
        addresses[source.places], lengths[source.places] = spans.addresses, spans.lengths
        if layout.storage == "int16":
            scales[source.places] = source.shard.scales[source.rows]
        held.append(spans)
    offsets, values = packed(Spans(addresses, lengths, 0, layout.kept_as, layout.item_shape, held))
    return Shards.write(folder, name, ids, layout, offsets, values, scales)
