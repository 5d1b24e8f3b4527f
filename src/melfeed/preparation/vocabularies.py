"""Deciding where a store's tokens come from, and which ids they take."""

from dataclasses import dataclass, replace
from typing import Any

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.features.tracks import SILENCE
from melfeed.preparation.options import checked_unknown
from melfeed.preparation.tokens import Encoder, Symbols, renumbered, tokenized
from melfeed.text.tokenizers import NO_TONE, tokenizer_of, vocabulary_of
from melfeed.text.vocabulary import PAD, Vocabulary


@dataclass(frozen=True, kw_only=True)
class TokenOptions:
    """What the caller and the recipe ask of tokens. The `earlier` frontend's ids hold; if `fixed`, no others do."""

    tokenizer: Any
    vocab: Any
    unknown: Any
    add_blank: bool | None
    singing: bool
    earlier: Frontend
    fixed: bool

    def symbols(self, name: str, own: Vocabulary | None = None) -> Symbols:
        """The numbering of a field, whose tokenizer may have its `own`."""
        kept = self.earlier.vocabularies.get(name)
        given = vocabulary_of(self.vocab) if name == "tokens" and self.vocab is not None else own
        if given and kept and not kept.items() <= given.items():
            moved = next(symbol for symbol, index in kept.items() if given.get(symbol) != index)
            remedy = "Leave one of them out." if self.fixed else "Pass refit=True (--refit) to renumber the store."
            raise OptionError(f"the vocabulary differs from the frontend's, where {moved!r} is {kept[moved]}. {remedy}")
        if given or kept:
            return Symbols(given or kept or Vocabulary(), given is not None or self.fixed)
        first = [NO_TONE] if name == "tones" else [PAD, SILENCE] if self.singing else [PAD]
        return Symbols(Vocabulary(first), fixed=False)

    def settings(self, **found: Any) -> dict[str, Any]:
        """What the frontend records of tokens: these, and the options given or else earlier ones."""
        given = {"unknown": checked_unknown(self.unknown), "add_blank": self.add_blank, **found}
        kept = {name: value for name, value in self.earlier.settings.get("tokens", {}).items() if name not in found}
        return {
            name: value for name, value in (kept | {k: v for k, v in given.items() if v is not None}).items() if value
        }


def with_tokens(
    table: Table, rows: Integers, options: TokenOptions, derived: frozenset[str], aligned: bool
) -> tuple[Table, Encoder | None, list[str]]:
    """The table with every token that can be settled now, an encoder if phones are still to come, and notes."""
    notes, encoder = list[str](), None
    for name, own in table.frontend.vocabularies.items():
        if isinstance(table.columns.get(name), Arrays):
            symbols = options.symbols(name)
            if (symbols.fixed or name in options.earlier.vocabularies) and symbols.known != own:
                table = renumbered(table, rows, name, symbols, options.unknown if name == "tokens" else None)
    if "tokens" in derived:
        phones = aligned and options.tokenizer is None
        earlier = options.earlier.settings.get("tokens", {}).get("tokenizer")
        tokenizer = None if phones else tokenizer_of(options.tokenizer or earlier or "characters")
        settings = options.settings(tokenizer=tokenizer and tokenizer.name, tones="tones" in derived)
        numbering = {
            "tokens": options.symbols("tokens", tokenizer.vocabulary if tokenizer and not options.vocab else None)
        }
        encoder = Encoder(numbering | ({"tones": options.symbols("tones")} if "tones" in derived else {}), settings)
        if tokenizer:
            (table, notes), encoder = tokenized(table, rows, tokenizer, encoder), None
    elif "tokens" in table.columns:
        settings = {**table.frontend.settings.get("tokens", {}), **options.settings()}
        if options.tokenizer is not None:
            notes.append("the corpus has tokens of its own, so the tokenizer was not used")
        if "tokens" not in table.frontend.vocabularies and (symbols := options.symbols("tokens")).fixed:
            vocabularies = {**table.frontend.vocabularies, "tokens": symbols.known}  # it says what the ids stand for
            table = replace(table, frontend=replace(table.frontend, vocabularies=vocabularies))
    else:
        return table, None, notes
    frontend = replace(
        table.frontend, settings={**table.frontend.settings, **({"tokens": settings} if settings else {})}
    )
    return replace(table, frontend=frontend), encoder, notes
