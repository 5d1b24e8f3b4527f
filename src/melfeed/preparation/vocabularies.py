"""Deciding where a store's tokens come from, and which ids they take."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError
from melfeed.features.tracks import SILENCE
from melfeed.preparation.options import checked_unknown
from melfeed.preparation.request import Request
from melfeed.preparation.tokens import Encoder, Symbols, renumbered, tokenized
from melfeed.recipes import Singing
from melfeed.recipes.deepvoice3 import DeepVoice3
from melfeed.text.tokenizers import NO_TONE, tokenizer_of, vocabulary_of
from melfeed.text.vocabulary import PAD, Vocabulary


def is_fixed(request: Request) -> bool:
    """Whether tokens keep to a vocabulary that this run, or an earlier one, was given."""
    return request.fixed or request.vocab is not None or bool(request.remembered.get("fixed_vocabulary"))


def with_tokens(
    table: Table, rows: Integers, request: Request, missing: Set[str]
) -> tuple[Table, Encoder | None, list[str]]:
    """The table with every token that can be settled now, an encoder if phones are still to come, and notes."""
    table = _renumbered(table, rows, request)
    if "tokens" in table.columns:
        unused = ["the corpus has tokens of its own, so the tokenizer was not used"] * (request.tokenizer is not None)
        return _own_tokens(table, rows, request), None, unused
    if isinstance(request.recipe, DeepVoice3) and request.alignments is None:
        table = _english(table, request)
    if "tokens" not in missing:
        return table, None, []
    tokenizer = None
    if request.tokenizer is not None or request.alignments is None:
        earlier = request.earlier.settings.get("tokens", {}).get("tokenizer")
        usual = "phones" if "tokens" in request.earlier.vocabularies and request.fixed else "characters"
        tokenizer = tokenizer_of((earlier or usual) if request.tokenizer is None else request.tokenizer)
    settings = _settings(request, tokenizer=tokenizer and tokenizer.name, tones="tones" in missing)
    numbering = {"tokens": _symbols(request, "tokens", tokenizer.vocabulary if tokenizer else None)}
    encoder = Encoder(numbering | ({"tones": _symbols(request, "tones")} if "tones" in missing else {}), settings)
    if tokenizer is None:
        return _recording(table, settings), encoder, []
    table, notes = tokenized(table, rows, tokenizer, encoder)
    return _recording(table, settings), None, notes


def _symbols(request: Request, name: str, brought: Vocabulary | None = None) -> Symbols:
    """The numbering of a field, whose tokenizer may have `brought` one."""
    kept = request.earlier.vocabularies.get(name)
    given = vocabulary_of(request.vocab) if name == "tokens" and request.vocab is not None else brought
    if given and kept and not kept.items() <= given.items():
        moved = next(symbol for symbol, index in kept.items() if given.get(symbol) != index)
        remedy = "Leave one of them out." if request.fixed else "Pass refit=True (--refit) to renumber the store."
        raise OptionError(f"the vocabulary differs from the frontend's, where {moved!r} is {kept[moved]}. {remedy}")
    if known := given or kept:
        return Symbols(known, given is not None or request.fixed or (name == "tokens" and is_fixed(request)))
    first = [NO_TONE] if name == "tones" else [PAD, SILENCE] if isinstance(request.recipe, Singing) else [PAD]
    return Symbols(Vocabulary(first), fixed=False)


def _settings(request: Request, **found: Any) -> dict[str, Any]:
    """What the frontend records of tokens: what was `found`, and the options given or else the earlier ones."""
    given = {"unknown": checked_unknown(request.unknown), "add_blank": getattr(request.recipe, "add_blank", None)}
    settings = {
        **request.earlier.settings.get("tokens", {}),
        **{k: v for k, v in given.items() if v is not None},
        **found,
    }
    return {name: value for name, value in settings.items() if value}


def _recording(table: Table, settings: Mapping[str, Any], vocabulary: Vocabulary | None = None) -> Table:
    """The table, with these settings and this vocabulary of tokens in its frontend."""
    own = table.frontend
    frontend = replace(
        own,
        settings={**own.settings, **({"tokens": settings} if settings else {})},
        vocabularies={**own.vocabularies, **({"tokens": vocabulary} if vocabulary else {})},
    )
    return replace(table, frontend=frontend)


def _renumbered(table: Table, rows: Integers, request: Request) -> Table:
    """The corpus's own symbols under the ids that hold."""
    for name, own in table.frontend.vocabularies.items():
        if isinstance(table.columns.get(name), Arrays):
            symbols, unknown = _symbols(request, name), _settings(request).get("unknown") if name == "tokens" else None
            if not symbols.fixed and name not in request.earlier.vocabularies:
                symbols = Symbols(own, fixed=False)
            if symbols.known != own or (request.unknown and unknown):
                table = renumbered(table, rows, name, symbols, unknown)
    return table


def _own_tokens(table: Table, rows: Integers, request: Request) -> Table:
    """Bare ids take a given vocabulary as what they stand for."""
    vocabulary = None
    if "tokens" not in table.frontend.vocabularies and (symbols := _symbols(request, "tokens")).fixed:
        vocabulary, size = symbols.known, symbols.known.size
        for row in rows.tolist():
            if (highest := table.arrays("tokens").get(row).max(initial=0)) >= size:
                reason = f"its tokens hold the id {highest}, past a vocabulary of {size}. Give the one that made them."
                raise DataError(reason, table.ids.get(row))
    return _recording(table, {**table.frontend.settings.get("tokens", {}), **_settings(request)}, vocabulary)


def _english(table: Table, request: Request) -> Table:
    """DeepVoice3 encodes its text in each batch, and the frontend must do the same at inference."""
    earlier = request.earlier.settings.get("tokens", {}).get("tokenizer", "english")
    if request.vocab is not None or (request.tokenizer or earlier) != "english":
        raise OptionError(
            "deepvoice3 has its own English symbols. Prepare it into a store of its own, with no vocab or tokenizer."
        )
    return _recording(table, {"tokenizer": "english"}, tokenizer_of("english").vocabulary)
