"""A Loader's saved position, and what must be the same for it to mean anything."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from os import PathLike
from typing import Any

import numpy as np
import xxhash

from melfeed.corpus.corpus import Corpus
from melfeed.errors import OptionError, listing
from melfeed.loader.collation import Collator
from melfeed.options import whole
from melfeed.planning.planner import Planner

_KIND, _VERSION = "melfeed loader state", 1


def identity(corpus: Corpus, collator: Collator, planner: Planner, options: Mapping[str, Any]) -> dict[str, Any]:
    """Everything but the ranks that decides an epoch's batches, as small JSON values by name."""
    recipe, lengths, weights = collator.recipe, planner.lengths, planner.weights
    ids = corpus.table.ids.subset(corpus.rows)
    return {
        **options,
        **asdict(planner.settings),
        "recipe": recipe.name,
        **{f"recipe option {option.name}": _plain(getattr(recipe, option.name)) for option in fields(recipe)},
        "transforms": collator.pipeline and _digest(repr(collator.pipeline).encode()),
        "the corpus's size": len(corpus),
        "the corpus's ids": _digest(ids.offsets, ids.data),
        "the corpus's lengths": _digest(lengths.frames, lengths.tokens, np.array(lengths.sizes)),
        "the corpus's categories": None if lengths.categories is None else _digest(lengths.categories),
        "the corpus's weights": weights and _digest(weights.expected),
        "the corpus's frontend": _digest(json.dumps(corpus.frontend.to_json(), sort_keys=True).encode()),
    }


def _plain(value: object) -> object:
    """A file may move, and a table is too large to save: of those, note only that one was given."""
    return "given" if isinstance(value, str | PathLike | Mapping) else value


def _digest(*parts: Any) -> str:
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def saved(epoch: int, position: int, identity: Mapping[str, Any]) -> dict[str, Any]:
    """The state after `position` utterances of the epoch's order were delivered, by all ranks together."""
    return {"format": _KIND, "version": _VERSION, "epoch": epoch, "position": position, "identity": dict(identity)}


def restored(state: Any, identity: Mapping[str, Any]) -> tuple[int, int]:
    """The epoch and position of a state, if it was saved by a Loader with this identity."""
    if not (isinstance(state, Mapping) and state.get("format") == _KIND and isinstance(state.get("identity"), Mapping)):
        raise OptionError(f"state={state!r:.80} is not what `Loader.state_dict` returns.")
    if whole("version", state.get("version")) > _VERSION:
        raise OptionError(f"the state has version {state['version']}; this release reads {_VERSION}. Upgrade melfeed.")
    then = state["identity"]
    differences = [
        f"{name} (not the same)" if _is_digest(name) else f"{name} (was {then[name]!r}, is {now!r})"
        for name, now in identity.items()
        if name in then and then[name] != now
    ]
    if differences:
        raise OptionError(
            f"this Loader differs from the one that saved the state in {listing(differences)}. "
            "Make it as it was, or start an epoch afresh with `set_epoch`."
        )
    return whole("epoch", state.get("epoch"), 0), whole("position", state.get("position"), 0)


def _is_digest(name: str) -> bool:
    return name == "transforms" or (name.startswith("the corpus's") and not name.endswith("size"))
