"""Everything but the ranks that decides a Loader's batches, as small JSON values by name."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np
import xxhash

from melfeed.corpus.corpus import Corpus
from melfeed.loader.collation import Collator
from melfeed.planning.planner import Planner
from melfeed.text.english_lexicon import check_lexicon, read_lexicon
from melfeed.transforms.step import Step

DIGEST = "#"  # starts a value that stands for something too large to save
_LONGEST = 60


class Identity:
    """Options at their defaults are left out, so a state stays small and outlives the arrival of new ones.

    A file counts by what it holds, so it may move.
    """

    def __init__(self, corpus: Corpus, collator: Collator, planner: Planner, options: Mapping[str, Any]) -> None:
        self._corpus, self._planner = corpus, planner
        recipe, steps = collator.recipe, collator.pipeline.steps if collator.pipeline else ()
        chosen = {"seed": planner.settings.seed, **options, **_chosen(planner.settings), "recipe": recipe.name}
        for name, value in _chosen(recipe).items():
            if name == "lexicon":
                value = _digest_of(check_lexicon(value) if isinstance(value, Mapping) else read_lexicon(value))
            chosen[f"recipe option {name}"] = value
        chosen["features"] = collator.features and {**asdict(collator.features), "name": None}
        chosen["transforms"] = [type(step).__name__ for step in steps] or None
        for step in steps:
            chosen |= {f"transform {step.label} {name}": value for name, value in _parameters(step).items()}
        self._chosen = {name: _small(value) for name, value in chosen.items() if value is not None}

    @cached_property
    def values(self) -> dict[str, Any]:
        corpus, lengths, weights = self._corpus, self._planner.lengths, self._planner.weights
        ids = corpus.table.ids.subset(corpus.rows)
        digests = {
            "ids": _digest(ids.offsets, ids.data),
            "lengths": _digest(lengths.frames, lengths.tokens, np.array(lengths.sizes, np.int64)),
            "categories": None if lengths.categories is None else _digest(lengths.categories),
            "weights": weights and _digest(weights.expected, b"" if weights.groups is None else weights.groups),
            "frontend": _digest_of(corpus.frontend.to_json()),
        }
        found = {f"the corpus's {name}": digest for name, digest in digests.items() if digest}
        return {**self._chosen, "the corpus's size": len(corpus), **found}


def _chosen(options: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    values = {option: getattr(options, option.name) for option in fields(options)}
    return {option.name: value for option, value in values.items() if _plain(value) != _plain(option.default)}


def _parameters(step: Step) -> dict[str, Any]:
    return {
        name: DIGEST + step.files[value] if isinstance(value, str) and value in step.files else value
        for name, value in _chosen(step).items()
    }


def _plain(value: Any) -> Any:
    """`value` as JSON that is the same in every process. Of a function, that is its name and bound arguments."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PathLike):
        return "a path"
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, partial):
        return _plain([value.func, value.args, value.keywords])
    name = getattr(value, "__name__", type(value).__name__)
    return [name, _plain(_chosen(value))] if is_dataclass(value) and not isinstance(value, type) else name


def _small(value: Any) -> Any:
    plain = _plain(value)
    return plain if len(json.dumps(plain)) <= _LONGEST else _digest_of(plain)


def _digest_of(plain: Any) -> str:
    return _digest(json.dumps(plain, sort_keys=True).encode())


def _digest(*parts: Any) -> str:
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(part)
    return DIGEST + digest.hexdigest()
