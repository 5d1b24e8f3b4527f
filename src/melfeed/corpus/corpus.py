"""The `Corpus`: utterances with named fields, whatever files they came from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from os import PathLike
from types import MappingProxyType
from typing import Any

import numpy as np

from melfeed.corpus.columns import Texts
from melfeed.corpus.computed import with_field
from melfeed.corpus.fields import Field
from melfeed.corpus.findings import Finding
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.lookup import Lookup
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import OptionError, UnknownKeyError, listing, unknown_choice

TRAIN = "train"


class Corpus:
    """Utterances with named fields. Get one from `mf.open`, `mf.from_items` or `mf.prepare`.

    A corpus never changes, and `select` and `split` give views that share its data.

    >>> import melfeed as mf
    >>> corpus = mf.from_items([{"id": "a", "tokens": [1, 2]}, {"id": "b", "tokens": [3]}])
    >>> corpus.lengths("tokens")
    array([2, 1])
    >>> corpus["b"]
    {'id': 'b', 'tokens': array([3])}
    """

    def __init__(self, table: Table, rows: Integers | None = None) -> None:
        self.table = table
        self.rows = np.arange(len(table.ids), dtype=np.int64) if rows is None else rows

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<Corpus of {len(self):,} utterances: {', '.join(self.fields)}>"

    def _repr_html_(self) -> str:
        from melfeed.report.notebook import corpus_html

        return corpus_html(self)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._lookup.find([name])[0] >= 0)

    def __getitem__(self, key: int | str) -> dict[str, Any]:
        """One utterance's id and raw fields, by position or by id. Its arrays are the caller's own."""
        return self.table.item(self._row(key))

    @cached_property
    def ids(self) -> list[str]:
        """The utterances' ids, in order."""
        return self.table.ids.take(self.rows)

    @property
    def fields(self) -> Mapping[str, Field]:
        """Each field's name and declaration."""
        return MappingProxyType(self.table.fields)

    @property
    def frontend(self) -> Frontend:
        """The vocabularies, preset and statistics."""
        return self.table.frontend

    @property
    def left_out(self) -> tuple[Finding, ...]:
        """The utterances that `prepare` could not use, each with its reason."""
        return self.table.left_out

    @property
    def splits(self) -> dict[str, int]:
        """Each split's name and size. A corpus that was never split is all "train"."""
        column = self.table.columns.get("split")
        if not isinstance(column, Texts):
            return {TRAIN: len(self)}
        codes, names = column.labels
        sizes = dict(zip(names, np.bincount(codes[self.rows], minlength=len(names)).tolist(), strict=True))
        return {name: sizes[name] for name in sorted(names, key=lambda name: (name != TRAIN, name)) if sizes[name]}

    def lengths(self, field: str) -> Integers:
        """The length of each utterance's array, without reading its values."""
        return self.table.arrays(field).lengths(self.rows)

    def select(self, which: Iterable[str] | Iterable[int] | Iterable[bool]) -> Corpus:
        """A view of the given ids or positions, in that order, or of the utterances where a mask is true."""
        rows = self.rows_of(which)
        ordered = np.sort(rows)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise OptionError(f"select was given {self.table.ids.get(repeated[0])!r} twice. Name each utterance once.")
        return Corpus(self.table, rows)

    def without(self, findings: Iterable[Finding | str]) -> Corpus:
        """A view without the utterances that these findings, or ids, name. Those that it lacks are passed over.

        >>> import melfeed as mf
        >>> corpus = mf.from_items([{"id": "a", "text": ""}, {"id": "b", "text": "Hello."}])
        >>> corpus.without(mf.check(corpus)).ids
        ['b']
        """
        listed = list(findings) if isinstance(findings, Iterable) and not isinstance(findings, str) else [None]
        if not all(isinstance(entry, Finding | str) for entry in listed):
            raise OptionError(f"findings={findings!r:.80} must be a list of findings, or of ids.")
        names = {entry.id if isinstance(entry, Finding) else str(entry) for entry in listed}
        return Corpus(self.table, self.rows[~self.table.ids.is_in(names)[self.rows]]) if names else self

    def split(self, name: str) -> Corpus:
        """A view of one split."""
        if name not in (splits := self.splits):
            raise unknown_choice("split", name, splits)
        column = self.table.columns.get("split")
        if not isinstance(column, Texts):
            return self
        codes, names = column.labels
        return Corpus(self.table, self.rows[codes[self.rows] == names.index(name)])

    def with_field(
        self,
        name: str,
        function: Callable[[dict[str, Any]], Any],
        *,
        version: str,
        pad: float = 0,
        axis: str | None = None,
    ) -> Corpus:
        """A view with one more field: the time-major array that `function` returns for an utterance's dict.

        The function runs on threads, whenever the array is needed; `prepare` stores its results, and calls it again
        only for changed utterances or a new `version`. The field has an axis of its own unless `axis` names one.

        >>> import melfeed as mf
        >>> corpus = mf.from_items([{"id": "a", "text": "hi"}])
        >>> corpus.with_field("bytes", lambda item: list(item["text"].encode()), version="1")["a"]["bytes"]
        array([104, 105])
        """
        return Corpus(with_field(self.table, name, function, version, pad, axis), self.rows)

    def save(self, path: str | PathLike[str], *, storage: str | Mapping[str, str] | None = None) -> Corpus:
        """Pack the corpus, as it is, into a store at a path or a URL, and open that. It gives the same batches, faster.

        `storage` is as for `prepare`.

        >>> import tempfile, melfeed as mf
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     mf.from_items([{"id": "a", "tokens": [1, 2]}]).save(folder)
        <Corpus of 1 utterances: tokens>
        """
        from melfeed.corpus.store.folder import folder_at
        from melfeed.corpus.store.saving import save

        return Corpus(save(self.table, self.rows, folder_at(path), storage))

    def to_arrow(self, fields: Iterable[str] | None = None) -> Any:
        """A `pyarrow.Table` of the ids and all fields, or those named, for pandas, Polars or datasets.

        Values are raw. A local store's arrays are seldom copied; any others, audio too, are read into memory.

        >>> import melfeed as mf
        >>> mf.from_items([{"id": "a", "tokens": [1, 2]}]).to_arrow().to_pylist()
        [{'id': 'a', 'tokens': [1, 2]}]
        """
        from melfeed.corpus.to_arrow import to_arrow

        return to_arrow(self.table, self.rows, fields)

    def rows_of(self, which: Iterable[Any]) -> Integers:
        """The table's rows for ids, positions or a mask."""
        if isinstance(which, str) or not isinstance(which, Iterable):
            raise OptionError(f"{which!r} is not a list of ids, a list of positions or a mask. Put it in a list.")
        keys: Any = np.asarray(which) if hasattr(which, "__array__") else list(which)
        if len(keys) == 0 or isinstance(keys[0], str):
            if set(map(type, keys)) <= {str, np.str_}:
                return self._rows_named(keys)
            return np.array([self._row(key) for key in keys], np.int64)
        keys = np.asarray(keys)
        if keys.ndim != 1 or keys.dtype.kind not in "biu":
            raise OptionError(f"{listing(keys.tolist(), 3)} are not ids, positions or a mask of booleans.")
        try:
            rows: Integers = self.rows[keys]
        except IndexError as error:
            raise OptionError(f"the selection does not fit a corpus of {len(self):,}: {error}.") from None
        return rows

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.table.ids, self.rows)

    def _rows_named(self, names: Sequence[str]) -> Integers:
        rows = self._lookup.find(names)
        if len(rows) and rows[first := int(rows.argmin())] < 0:
            examples = listing(self.table.ids.take(self.rows[:2]))
            raise UnknownKeyError(f"the corpus has no utterance {str(names[first])!r}. Its ids look like: {examples}.")
        return rows

    def _row(self, key: object) -> int:
        if isinstance(key, str):
            return int(self._rows_named([key])[0])
        if not isinstance(key, Integral):
            raise OptionError(f"{key!r} is not a position or an id. For several utterances use `select`.")
        if not -len(self) <= int(key) < len(self):
            raise IndexError(f"position {key} is outside a corpus of {len(self):,}")
        return int(self.rows[int(key)])


def as_corpus(value: object) -> Corpus:
    """`value`, if it is a corpus."""
    if not isinstance(value, Corpus):
        raise OptionError(f"corpus={value!r:.80} is not a Corpus. Get one from `mf.open` or `mf.from_items`.")
    return value
