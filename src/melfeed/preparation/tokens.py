"""Symbols to ids that never move: from text, from a corpus's own tokens, or from aligned phones."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from melfeed.corpus.arrays import Arrays, LazyArrays, pack
from melfeed.corpus.columns import Texts, digest
from melfeed.corpus.fields import array_field
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedError, OptionError, listing
from melfeed.preparation.strings import blocks
from melfeed.text.tokenizers import Tokenizer, are_ids, english, streams_of
from melfeed.text.vocabulary import Vocabulary

_REMEDY = "Correct them, give a vocab= that has them, or map them, as in unknown={%r: 'another'}."


class Symbols:
    """Numbers one field's symbols as they come, after the `known` ones. A `fixed` vocabulary takes no new ones."""

    def __init__(self, known: Vocabulary, fixed: bool) -> None:
        self.known, self.fixed = known, fixed
        self._ids, self._size = dict(known), known.size
        self.new: dict[str, str] = {}  # each new symbol, and the first utterance to hold it

    def encode(self, symbols: Sequence[str], utterance: str) -> Integers:
        """Ids that are provisional for new symbols."""
        for symbol in sorted(set(symbols).difference(self._ids)):
            self._ids[symbol], self.new[symbol] = self._size + len(self.new), utterance
        return np.fromiter(map(self._ids.__getitem__, symbols), np.int64, len(symbols))

    def require_known(self) -> None:
        if self.fixed and self.new:
            places = listing([f"{symbol!r} (in {utterance})" for symbol, utterance in sorted(self.new.items())], 30)
            raise DataError(f"the vocabulary lacks {places}. {_REMEDY % min(self.new)}")

    def settled(self) -> tuple[Vocabulary, Integers | None]:
        """The vocabulary with the new symbols in sorted order, and each provisional id's final one if any differ."""
        self.require_known()
        vocabulary = self.known.extended(self.new)
        return vocabulary, np.concatenate([np.arange(self._size), vocabulary.encode(self.new)]) if self.new else None


class Encoder:
    """Turns an utterance's symbols into its `tokens`, and with the setting "tones" its `tones` too."""

    def __init__(self, symbols: Mapping[str, Symbols], settings: Mapping[str, Any]) -> None:
        self.symbols, self.settings = symbols, settings
        self._fixed = symbols["tokens"].known if symbols["tokens"].fixed else None
        if isinstance(unknown := settings.get("unknown"), str) and unknown not in (self._fixed or ()):
            raise OptionError(f"unknown={unknown!r} must be a symbol of a fixed vocabulary. Give that as vocab=.")

    def afresh(self) -> Encoder:
        """One that has met no new symbol yet."""
        return Encoder({name: Symbols(own.known, own.fixed) for name, own in self.symbols.items()}, self.settings)

    def encode(self, symbols: list[str], utterance: str) -> dict[str, Array]:
        streams = streams_of(symbols, self._fixed, self.settings)
        return {name: self.symbols[name].encode(stream, utterance) for name, stream in streams.items()}


def tokenized(table: Table, rows: Integers, tokenizer: Tokenizer, encoder: Encoder) -> tuple[Table, list[str]]:
    """The table with tokens made from the text of these rows, and notes on what the tokenizer left out.

    It runs now, in the caller's thread, since many phonemizers can run in no other.
    """
    texts, gave_ids, known = cast(Texts, table.column("text")), False, encoder.symbols["tokens"].known
    notes = _unspoken(table.ids, texts, rows) if tokenizer.name == "english" else []
    if tokenizer.name == "english" and known == tokenizer.vocabulary and not {"tones", "unknown"} & {*encoder.settings}:
        return _with_columns(table, {"tokens": _EnglishTokens(table.ids, texts)}, {"tokens": known}), notes

    def encode(row: int, utterance: str) -> dict[str, Array]:
        nonlocal gave_ids
        tokens = tokenizer.split(text := texts.get(row))
        if not isinstance(tokens, Iterable):
            raise DataError(f"the tokenizer gave {tokens!r:.60}. It must give a list of symbols, or of ids.")
        tokens = list(tokens)
        if are_ids(tokens):
            gave_ids = True
            return {"tokens": _checked_ids(tokens, encoder)}
        if tokenizer.unknown_symbol in tokens and encoder.settings.get("unknown") is None:
            symbol = tokenizer.unknown_symbol
            raise DataError(
                f"the tokenizer gives {symbol} for part of {text!r:.80}. Pass unknown={symbol!r} to accept that."
            )
        return encoder.encode(tokens, utterance)

    table = _with_tokens(table, rows, encode, encoder.symbols)
    if gave_ids and not encoder.symbols["tokens"].fixed:  # nothing says what they stand for
        vocabularies = {name: entry for name, entry in table.frontend.vocabularies.items() if name != "tokens"}
        table = replace(table, frontend=replace(table.frontend, vocabularies=vocabularies))
    return table, notes


class _EnglishTokens(LazyArrays):
    """Under the front end's own ids no row depends on another, so tasks make them, and only of texts that changed."""

    def __init__(self, ids: Texts, texts: Texts) -> None:
        super().__init__("tokens", ids, self._encode, lambda row: len(self._encode(row)))
        self._texts = texts

    def _encode(self, row: int) -> Array:
        return english().encode(text) if (text := self._texts.get(row)).strip() else np.empty(0, np.int64)

    def stamp(self, row: int) -> int:
        return digest(f"english 1 {self._texts.get(row)}".encode())  # raise the number when the ids would differ

    def part(self, rows: Integers) -> _EnglishTokens:
        return _EnglishTokens(self._ids.part(rows), self._texts.part(rows))


def _unspoken(ids: Texts, texts: Texts, rows: Integers) -> list[str]:
    dropped = defaultdict[str, list[str]](list)
    for row in rows.tolist():
        for symbol in english().dropped(texts.get(row)):
            dropped[symbol].append(ids.get(row))
    return [f"{len(own):,} with {symbol!r}, which has no id: {listing(own, 3)}" for symbol, own in dropped.items()]


def _checked_ids(ids: list[int], encoder: Encoder) -> Integers:
    symbols = encoder.symbols["tokens"]
    if "tones" in encoder.symbols:
        raise OptionError("tones are cut from symbols, and the tokenizer gives ids. Make it give symbols.")
    if symbols.fixed and max(ids) >= symbols.known.size:
        raise DataError(
            f"the tokenizer gives the id {max(ids)}, past a vocabulary of {symbols.known.size}. Use its own."
        )
    return np.array(ids, np.int64)


def renumbered(table: Table, rows: Integers, name: str, symbols: Symbols, unknown: object) -> Table:
    """The table with a field's own symbols under the ids of another vocabulary."""
    own, column = table.frontend.vocabularies[name], table.arrays(name)
    encoder = Encoder({"tokens": symbols}, {"unknown": unknown})

    def encode(row: int, utterance: str) -> dict[str, Array]:
        return {name: encoder.encode(own.decode(column.get(row)), utterance)["tokens"]}

    return _with_tokens(table, rows, encode, {name: symbols})


def _with_tokens(
    table: Table, rows: Integers, encode: Callable[[int, str], dict[str, Array]], symbols: Mapping[str, Symbols]
) -> Table:
    packs = {name: _Pack(len(table.ids)) for name in symbols}
    for block in blocks(rows):
        made = []
        for row, utterance in zip(block.tolist(), table.ids.take(block), strict=True):
            try:
                made.append(encode(row, utterance))
            except DataError as error:
                raise DataError(error, utterance) from None
            except Exception as error:
                if not isinstance(error, MelfeedError):
                    error.add_note(f"while making the tokens of utterance {utterance}")
                raise
        for name, own in packs.items():
            own.add(block, [streams[name] for streams in made])
    columns, vocabularies = {}, {}
    for name, own in packs.items():
        vocabularies[name], final = symbols[name].settled()
        columns[name] = LazyArrays(name, table.ids, partial(own.get, final), own.lengths)
    return _with_columns(table, columns, vocabularies)


class _Pack:
    """Rows of ids in the smallest type that holds them. As int64 they would take more memory than all else."""

    def __init__(self, count: int) -> None:
        self.lengths, self._starts, self._blocks = np.zeros(count, np.int64), *np.zeros((2, count), np.uint32)
        self._values: list[Array] = [np.empty(0, np.uint8)]

    def add(self, rows: Integers, arrays: list[Array]) -> None:
        offsets, values = pack(arrays, np.dtype(np.int64), ())
        self.lengths[rows], self._starts[rows], self._blocks[rows] = np.diff(offsets), offsets[:-1], len(self._values)
        self._values.append(values.astype(np.min_scalar_type(values.view(np.uint64).max(initial=0))))

    def get(self, final: Integers | None, row: int) -> Array:
        ids: Array = self._values[self._blocks[row]][self._starts[row] :][: self.lengths[row]].astype(np.int64)
        return ids if final is None else final[ids]


def _with_columns(table: Table, columns: Mapping[str, Arrays], vocabularies: Mapping[str, Vocabulary]) -> Table:
    fields = {**table.fields, **{name: table.fields.get(name, array_field(name)) for name in columns}}
    frontend = replace(table.frontend, vocabularies={**table.frontend.vocabularies, **vocabularies})
    return replace(table, columns={**table.columns, **columns}, fields=fields, frontend=frontend)
