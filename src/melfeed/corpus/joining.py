"""Several corpora as one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.columns import Column, LazyNumbers, Numbers, Texts
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array, Integers, Spans, spans_of
from melfeed.corpus.table import Table
from melfeed.errors import OptionError, listing
from melfeed.text.vocabulary import Vocabulary

_SAME_FRONTEND = "Prepare the second with frontend= set to that of the first."


def join(corpora: Sequence[Corpus], names: Sequence[str], *, speaker_ids: bool) -> Corpus:
    """The corpora's utterances in turn, with these fields. With `speaker_ids`, each speaker must keep its id."""
    for name in names:
        if lacking := [number for number, corpus in enumerate(corpora) if name not in corpus.fields]:
            raise OptionError(
                f"only some of the corpora have the field {name!r}: corpus {lacking[0]} lacks it. "
                "Give it to all of them, or to none."
            )
        if len(kinds := {corpus.fields[name] for corpus in corpora}) > 1:
            raise OptionError(f"the corpora declare {name!r} differently: {listing(list(kinds))}. Prepare them alike.")
    frontend = corpora[0].frontend
    if speaker_ids:
        speakers = _shared_speakers([corpus.frontend for corpus in corpora])
        frontend = replace(frontend, vocabularies={**frontend.vocabularies, "speaker": speakers})
    ids = _joined_texts([corpus.table.ids for corpus in corpora], corpora)
    places = _Places(corpora)
    columns = {name: _joined(name, corpora, places, speaker_ids) for name in names}
    return Corpus(Table(ids, columns, {name: corpora[0].fields[name] for name in names}, frontend))


def require_same_frontend(frontends: Sequence[Frontend]) -> None:
    """Refuse frontends that differ in anything but their speakers."""
    for number, frontend in enumerate(frontends):
        if differences := [d for d in frontends[0].differences(frontend) if d != "the vocabulary of speaker"]:
            raise OptionError(
                f"the frontends of corpora 0 and {number} differ in {listing(differences)}. {_SAME_FRONTEND}"
            )


def _shared_speakers(frontends: Sequence[Frontend]) -> Vocabulary:
    """All their speakers, so long as no name has two ids and no id two names."""
    speakers = dict[str, int]()
    for frontend in frontends:
        own = frontend.vocabularies.get("speaker", Vocabulary())
        names = {index: name for name, index in speakers.items()}
        if clashes := [name for name, i in own.items() if speakers.get(name, i) != i or names.get(i, name) != name]:
            raise OptionError(f"the frontends give clashing ids to the speakers {listing(clashes)}. {_SAME_FRONTEND}")
        speakers |= own
    return Vocabulary(speakers)


class _Places:
    """For each joined row, its corpus and its row there."""

    def __init__(self, corpora: Sequence[Corpus]) -> None:
        self.rows = np.concatenate([corpus.rows for corpus in corpora])
        self.parts = np.repeat(np.arange(len(corpora), dtype=np.int32), [len(corpus) for corpus in corpora])


def _joined(name: str, corpora: Sequence[Corpus], places: _Places, speaker_ids: bool) -> Column:
    columns: list[Any] = [corpus.table.columns[name] for corpus in corpora]
    if all(isinstance(column, Arrays) for column in columns):
        return _JoinedArrays(name, columns, places)
    if name == "speaker" and speaker_ids:
        return Numbers(np.concatenate([corpus.table.speaker_ids(corpus.rows) for corpus in corpora]))
    if all(isinstance(column, Texts) for column in columns):
        return _joined_texts(columns, corpora)
    if not all(isinstance(column, Numbers) for column in columns):
        raise OptionError(f"the corpora hold different kinds of value in {name!r}. Prepare them alike.")
    if any(isinstance(column, LazyNumbers) for column in columns):
        return LazyNumbers(_JoinedArrays(name, columns, places).get)  # type: ignore[arg-type]
    return Numbers(np.concatenate([column.take(c.rows) for column, c in zip(columns, corpora, strict=True)]))


def _joined_texts(columns: Sequence[Texts], corpora: Sequence[Corpus]) -> Texts:
    import pyarrow as pa

    parts = [column.subset(corpus.rows).to_arrow() for column, corpus in zip(columns, corpora, strict=True)]
    return Texts.from_arrow(pa.concat_arrays(parts))


class _JoinedArrays(Arrays):
    def __init__(self, name: str, columns: Sequence[Arrays], places: _Places) -> None:
        self._name, self._columns, self._places = name, columns, places

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return any(column.remote for column in self._columns)

    @property
    def row_bytes(self) -> float:  # type: ignore[override]
        return max(column.row_bytes for column in self._columns)

    def expect(self, rows: Integers) -> object:
        parts, own = self._places.parts[rows], self._places.rows[rows]
        return [self._columns[part].expect(own[parts == part]) for part in set(parts.tolist())]

    def get(self, row: int) -> Array:
        return self._columns[int(self._places.parts[row])].get(int(self._places.rows[row]))

    def lengths(self, rows: Integers) -> Integers:
        parts, own, lengths = self._places.parts[rows], self._places.rows[rows], np.empty_like(rows)
        for part, column in enumerate(self._columns):
            chosen = parts == part
            lengths[chosen] = column.lengths(own[chosen])
        return lengths

    def locate(self, rows: Integers) -> Spans:
        parts, own = self._places.parts[rows], self._places.rows[rows]
        addresses, lengths, found = np.empty_like(rows), np.empty_like(rows), list[Spans]()
        for part in set(parts.tolist()):
            chosen = parts == part
            found.append(spans := self._columns[part].locate(own[chosen]))
            addresses[chosen], lengths[chosen] = spans.addresses, spans.lengths
        if len(shapes := {spans.item_shape for spans in found}) > 1:
            raise OptionError(
                f"the corpora's {self._name} have features of shapes {listing(list(shapes))}. Prepare them alike."
            )
        if len({spans.dtype for spans in found}) > 1:
            return spans_of([self.get(row) for row in rows.tolist()])
        return Spans(addresses, lengths, max(spans.longest for spans in found), spans.dtype, spans.item_shape, found)
