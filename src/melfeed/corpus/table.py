"""The columns of a whole corpus, which its views share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.audio import AudioFiles, Channels, Recording, Span, recording_of
from melfeed.corpus.columns import Column, Numbers, Texts
from melfeed.corpus.fields import Field, array_field
from melfeed.corpus.findings import Finding
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Integers
from melfeed.errors import DataError, OptionError, UnknownKeyError, listing
from melfeed.text.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Table:
    """Ids, and for each field its declaration and its column.

    `source` is the folder or URL that was opened, which `prepare` and `export` keep out of. A manifest that was opened
    as a file has none, so that a store may lie beside it. `left_out` and `notes` are what the making of a store
    recorded.
    """

    ids: Texts
    columns: Mapping[str, Column]
    fields: Mapping[str, Field]
    frontend: Frontend = field(default_factory=Frontend)
    source: Path | str | None = None
    left_out: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        ids: Texts,
        columns: Mapping[str, Column],
        fields: Mapping[str, Field] | None = None,
        *,
        frontend: Frontend | None = None,
        source: Path | str | None = None,
    ) -> Table:
        """Build a table. Common fields need no declaration, and speakers get ids if the frontend has none."""
        usual = {name: array_field(name) if isinstance(c, Arrays) else Field() for name, c in columns.items()}
        frontend = frontend or Frontend()
        speaker = columns.get("speaker")
        if speaker is not None and "speaker" not in frontend.vocabularies:
            vocabularies = {**frontend.vocabularies, "speaker": speaker_vocabulary(speaker, len(ids), Vocabulary())}
            frontend = replace(frontend, vocabularies=vocabularies)
        return cls(ids, columns, {**usual, **(fields or {})}, frontend, source)

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise UnknownKeyError(f"the corpus has no field {name!r}. Its fields: {listing(list(self.columns), 30)}.")
        return self.columns[name]

    def arrays(self, name: str) -> Arrays:
        column = self.column(name)
        if not isinstance(column, Arrays):
            raise OptionError(f"the field {name!r} holds one value for each utterance, where an array is needed.")
        return column

    def item(self, row: int, known: Mapping[Column, Any] | None = None) -> dict[str, Any]:
        """One utterance's id and fields, with arrays that are the caller's own. `known` values are not read again."""
        values = {name: known[c] if known and c in known else c.get(row) for name, c in self.columns.items()}
        own = {name: value.copy() for name, value in values.items() if isinstance(value, np.ndarray)}
        return {"id": self.ids.get(row), **values, **own}

    def part(self, rows: Integers, names: Iterable[str], made: dict[Column, Column] | None = None) -> Table:
        """These rows of the named fields, with `rate` if `audio` is one, for another process: see `Column.part`."""
        made = {} if made is None else made
        wanted = {name: self.column(name) for name in names}.keys()
        kept = [name for name in self.columns if name in wanted or (name == "rate" and "audio" in wanted)]
        columns = {name: self.columns[name].part_among(rows, made) for name in kept}
        vocabularies = dict(self.frontend.vocabularies)
        if speakers := vocabularies.get("speaker"):  # there may be one for each utterance; two show that there are many
            own = column.labels[1] if isinstance(column := columns.get("speaker"), Texts) else []
            present = filter(speakers.__contains__, [*islice(speakers, 2), *own])
            vocabularies["speaker"] = Vocabulary({name: speakers[name] for name in present})
        frontend = replace(self.frontend, vocabularies=vocabularies)
        return Table(self.ids.part(rows), columns, {name: self.fields[name] for name in kept}, frontend, self.source)

    def recording(self, row: int, channel: int | None = None, span: Span | None = None) -> Recording:
        """One utterance's `audio` with its rate: a channel or the mix, whole or for a span of seconds."""
        column = self.arrays("audio")
        if isinstance(column, AudioFiles):
            return recording_of(*column.sound(row, span), channel)
        samples, rate = column.sounds[row] if isinstance(column, Channels) else column.get(row), self.rate(row)
        part = samples if span is None else samples[round(span[0] * rate) : round(span[1] * rate)]
        return recording_of(part, rate, channel)

    def rate(self, row: int) -> int:
        """The rate of one utterance's `audio`."""
        if "rate" not in self.columns:
            raise OptionError("the corpus has audio of unknown rate. Give each item a 'rate', in Hz.")
        rate: int = self.columns["rate"].get(row)
        return rate

    @property
    def multi_speaker(self) -> bool:
        """Whether the model has several speakers, whichever of them a view holds."""
        if "speaker" not in self.columns:
            return "speaker_embedding" in self.columns
        return len(self.frontend.vocabularies["speaker"]) > 1

    def speaker_ids(self, rows: Integers) -> Integers:
        return self._speaker_ids.take(rows).astype(np.int64)

    @cached_property
    def _speaker_ids(self) -> Numbers:
        column = self.column("speaker")
        if isinstance(column, Texts):
            codes, names = column.labels
            return Numbers(self.frontend.encode(names, "speaker").astype(np.int32)[codes])
        return cast(Numbers, column)


def speaker_vocabulary(column: Column, count: int, known: Vocabulary) -> Vocabulary:
    """`known` with this column's speakers added: names get the next ids, and numbers are their own."""
    if isinstance(column, Texts):
        return known.extended(column.labels[1])
    numbers = np.unique(column.take(np.arange(count))).tolist() if isinstance(column, Numbers) else ["an array"]
    for number in numbers:
        if type(number) is not int or number < 0:
            raise DataError(f"a speaker is {number}. Each must be a name or a whole number from 0.")
    new = set(numbers) - set(known.values())
    return Vocabulary({**known, **{str(number): number for number in sorted(new)}})
