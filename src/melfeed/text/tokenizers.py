"""Text to symbols: by character, between spaces, by the English front end, or by the user's own tokenizer."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from melfeed.errors import DataError, OptionError, unknown_choice
from melfeed.io.lines import read_text
from melfeed.text.english import SYMBOLS, English
from melfeed.text.vocabulary import Vocabulary

CUSTOM = "custom"
NO_TONE = "0"
_TONED = re.compile(r"(.+)([0-5])")


@dataclass(frozen=True)
class Tokenizer:
    """`split` gives a text's symbols, or its ids. Some bring their `symbols`, and one for what those lack."""

    name: str
    split: Callable[[str], Sequence[Any]]
    symbols: Callable[[], Mapping[str, int] | Iterable[str]] | None = None
    unknown_symbol: str | None = None

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        """Made only when asked for, as listing a large one takes as long as cutting a thousand texts."""
        return Vocabulary(self.symbols()) if self.symbols else None


@cache
def english() -> English:
    return English()


def _english_symbols(text: str) -> list[str]:
    return [SYMBOLS[index] for index in english().encode(text).tolist()] if text.strip() else []


_NAMED = {
    "characters": Tokenizer("characters", list),
    "phones": Tokenizer("phones", str.split),
    "english": Tokenizer("english", _english_symbols, lambda: SYMBOLS),
}


def tokenizer_of(given: Any) -> Tokenizer:
    """The tokenizer for a name, a SentencePiece processor, a Hugging Face tokenizer or a function.

    >>> tokenizer_of("phones").split("h ə l oʊ")
    ['h', 'ə', 'l', 'oʊ']
    """
    if given == CUSTOM:
        raise OptionError("these tokens came from your own tokenizer, which is not saved. Pass it as tokenizer=.")
    if isinstance(given, str):
        if given not in _NAMED:
            raise unknown_choice("tokenizer", given, _NAMED)
        return _NAMED[given]
    if hasattr(given, "id_to_piece"):
        ids = range(given.get_piece_size())
        return Tokenizer(CUSTOM, lambda text: given.encode(text, out_type=str), lambda: map(given.id_to_piece, ids))
    if hasattr(given, "get_vocab") or hasattr(given, "to_str"):
        return _hugging_face(given)
    if not callable(given):
        raise OptionError(f"tokenizer={given!r:.60} must be a name, a tokenizer, or a function from text to symbols.")
    return Tokenizer(CUSTOM, given)


def _hugging_face(given: Any) -> Tokenizer:
    """One of transformers, or of tokenizers, whose 1.0 must be compiled first. No special tokens are added."""
    if getattr(given, "truncation", None) or getattr(given, "padding", None):
        raise OptionError("the tokenizer is set to truncate or to pad, which would change transcripts. Turn both off.")
    ready = given if hasattr(given, "get_vocab") else given.compile()
    if hasattr(ready, "convert_ids_to_tokens"):
        symbol_of, unknown = ready.convert_ids_to_tokens, ready.unk_token
    else:
        symbol_of = ready.id_to_token
        unknown = next((symbol for symbol in ("[UNK]", "<unk>") if ready.token_to_id(symbol) is not None), None)

    def split(text: str) -> list[str]:
        encoded = ready.encode(text, add_special_tokens=False)
        return list(map(symbol_of, getattr(encoded, "ids", encoded)))

    return Tokenizer(CUSTOM, split, ready.get_vocab, unknown)


def are_ids(tokens: Sequence[Any]) -> bool:
    """Whether a tokenizer gave ids rather than symbols."""
    if all(issubclass(kind, str) for kind in set(map(type, tokens))):
        return False
    if not all(isinstance(token, Integral) and int(token) >= 0 for token in tokens):
        raise DataError(f"the tokenizer gave {tokens!r:.60}. It must give a list of symbols, or of ids from 0.")
    return True


def streams_of(symbols: list[str], fixed: Vocabulary | None, settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """The symbols of `tokens` and, with the setting "tones", of `tones`: each phone's closing digit, or "0".

    The setting "unknown" is a table of replacements, where "" drops a symbol, or the one replacement for every symbol
    that a `fixed` vocabulary lacks.

    >>> streams_of(["n", "“", "i3"], None, {"tones": True, "unknown": {"“": ""}})
    {'tokens': ['n', 'i'], 'tones': ['0', '3']}
    """
    unknown = settings.get("unknown")
    if isinstance(unknown, Mapping):
        symbols = [new for symbol in symbols if (new := unknown.get(symbol, symbol))]
    streams = {"tokens": symbols}
    if settings.get("tones"):
        pairs = [match.groups() if (match := _TONED.fullmatch(symbol)) else (symbol, NO_TONE) for symbol in symbols]
        streams = {"tokens": [phone for phone, _ in pairs], "tones": [tone for _, tone in pairs]}
    if isinstance(unknown, str) and fixed is not None:
        streams["tokens"] = [symbol if symbol in fixed else unknown for symbol in streams["tokens"]]
    return streams


def vocabulary_of(given: Mapping[str, int] | Iterable[str] | str | PathLike[str]) -> Vocabulary:
    """A vocabulary from symbols in order, a table of ids, or a file of either.

    A file is JSON if its name says so. Otherwise each line is a symbol, or every line is `symbol id`.
    """
    entries: Any = _read(Path(given)) if isinstance(given, str | PathLike) else given
    if isinstance(entries, Iterable) and not isinstance(entries, Mapping | set | frozenset):  # a set has no order
        entries = list(entries)
    ids = entries.values() if isinstance(entries, Mapping) else ()
    if not (
        isinstance(entries, Mapping | list)
        and entries
        and all(isinstance(symbol, str) for symbol in entries)
        and all(isinstance(index, Integral) and 0 <= int(index) < 2**24 for index in ids)
    ):
        raise OptionError(f"vocab={given!r:.80} must list the symbols in order, or map each to its id.")
    return Vocabulary(entries)


def _read(path: Path) -> Any:
    text = read_text(path)
    if path.suffix.lower() == ".json":
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not JSON: {error}.") from None
    lines = text.rstrip("\n").split("\n")  # never stripped, since a space is a symbol
    pairs = [re.fullmatch(r"(.+?)[ \t]+([0-9]{1,9})[ \t]*", line) for line in lines if line]
    if all(pairs):
        table = {pair[1]: int(pair[2]) for pair in pairs if pair}
        if len(set(table.values())) < len(table) or min(table.values(), default=0) > len(table):
            raise DataError(
                f"{path}: its numbers repeat or start high, so they look like counts. List the symbols alone."
            )
        return table
    if "" in lines:
        raise DataError(f"{path}, line {lines.index('') + 1}: it is empty, which would shift the ids. Remove it.")
    return [line.strip() or line[:1] for line in lines]
