"""From the caller's corpus to a planner: the split, the usable rows, their lengths and their weights."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from melfeed.checks.running import screened
from melfeed.corpus.columns import Numbers
from melfeed.corpus.corpus import TRAIN, Corpus, as_corpus
from melfeed.corpus.fields import UTTERANCE, rate_field
from melfeed.corpus.findings import Finding
from melfeed.corpus.joining import join
from melfeed.corpus.padding import Integers
from melfeed.errors import DataError, MelfeedWarning, OptionError, listing
from melfeed.features.presets import Preset
from melfeed.loader.collation import Collator
from melfeed.loader.mixing import Mix, labels_of
from melfeed.loader.routing import routed
from melfeed.planning.cutting import Lengths
from melfeed.planning.settings import Settings
from melfeed.recipes import Recipe
from melfeed.recipes.ernie_sat import ErnieSatWaveform
from melfeed.recipes.rows import Context, Rows
from melfeed.transforms import Pipeline

# Utterances past these, and all on object storage, are verified only in their batches, so that a Loader starts at once.
_MOST_VERIFIED, _VERIFIED_AT_ONCE = 200_000, 512


def usable_parts(
    source: Corpus | Mix, recipe: Recipe, transforms: Pipeline | None, features: Preset | None, train: bool
) -> tuple[list[Corpus], list[Finding]]:
    """The utterances to feed from each corpus, and the errors of those that the recipe's rules leave out."""
    parts, left_out = [], []
    for corpus in source.corpora if isinstance(source, Mix) else [as_corpus(source)]:
        corpus = _one_split(corpus, train)
        if len(corpus):
            table, _ = routed(corpus.table, recipe, transforms, features, train)
            kept, errors = screened(Corpus(table, corpus.rows), recipe)
            corpus = Corpus(recipe.view(corpus.table), kept.rows)
            left_out += errors
        parts.append(corpus)
    if not any(map(len, parts)):
        reason = (
            f"every utterance breaks a rule of the recipe. The first: {left_out[0]}" if left_out else "it is empty."
        )
        raise DataError(f"the corpus has nothing to feed: {reason}")
    if left_out:
        rules = listing([f"{count:,} for {rule}" for rule, count in Counter(f.rule for f in left_out).items()], 30)
        message = f"left out {listing([f.id for f in left_out])} ({rules}). `loader.left_out` gives each reason."
        warnings.warn(message, MelfeedWarning, stacklevel=3)
    return parts, left_out


def _one_split(corpus: Corpus, train: bool) -> Corpus:
    if len(splits := corpus.splits) < 2:
        return corpus
    if train and TRAIN in splits:
        return corpus.split(TRAIN)
    raise OptionError(
        f"the corpus has the splits {listing(list(splits))}. Name one: corpus.split({list(splits)[-1]!r})."
    )


def joined(
    parts: Sequence[Corpus],
    recipe: Recipe,
    transforms: Pipeline | None,
    features: Preset | None,
    train: bool,
    balance: str | None,
) -> Corpus:
    """The parts as one corpus, with every field that any of them would feed the batches or the plan."""
    filled = [part for part in parts if len(part)]
    if len(filled) == 1:
        return filled[0]
    read: set[str] = set()
    if getattr(recipe, "multi_speaker", False) is not False:  # corpora of one speaker each have several together
        read = {"speaker", "speaker_embedding"} if getattr(recipe, "embedding", False) else {"speaker"}
    if all("target_size" in part.fields for part in filled):
        read.add("target_size")
    for part in filled:
        table, routes = routed(part.table, recipe, transforms, features, train)
        read |= set(recipe.fields(table)).difference(*(route.fields for route in routes))
        read |= {route.source for route in routes}
    wanted = {*read, *map(rate_field, read), "category", balance}
    names = [name for name in dict.fromkeys(name for part in filled for name in part.fields) if name in wanted]
    return join(filled, names, speaker_ids="speaker" in read.intersection(names))


def lengths_of(corpus: Corpus, collator: Collator, settings: Settings) -> Lengths:
    """What the planner needs to know of each utterance."""
    table, recipe = collator.table, collator.recipe
    stored = Rows(table, corpus.rows, Context())
    _require_agreement(stored, recipe)
    frames, tokens = recipe.lengths(Rows(table, corpus.rows, replace(collator.context, slowest=True)))
    _require_limit(settings, recipe, frames, tokens)
    _note_mixed_rates(stored, recipe)
    verified = 0 if any(column.remote for column in collator.sources()) else min(len(corpus), _MOST_VERIFIED)
    for start in range(0, verified, _VERIFIED_AT_ONCE):
        recipe.verify(Rows(table, corpus.rows[start : start + _VERIFIED_AT_ONCE], collator.context))
    sizes = recipe.sizes(Rows(table, corpus.rows[:1], collator.context)) if settings.batch_bins else (1, 1)
    categories = labels_of(corpus, "category") if "category" in corpus.fields else None
    drawn = partial(_drawn, corpus, collator) if collator.routes.varies(train=collator.context.train) else None
    return Lengths(frames, tokens, sizes, categories, partial(_name, corpus), drawn)


def _require_limit(settings: Settings, recipe: Recipe, frames: Integers, tokens: Integers) -> None:
    """A budget on an axis that the batches lack would put the whole corpus into one."""
    if settings.batch_size or settings.batch_frames_inout or settings.batch_bins:
        return
    if not ((settings.max_frames and frames.any()) or (settings.max_tokens and tokens.any())):
        axis = "frames" if settings.max_frames else "tokens"
        raise OptionError(
            f"max_{axis} limits nothing, since this {recipe.name} recipe's batches have no {axis}. "
            "Give another limit, such as batch_size."
        )


def _note_mixed_rates(rows: Rows, recipe: Recipe) -> None:
    """Samples that are delivered as they are carry no rate, so a model could not tell those of two apart."""
    read, column = recipe.fields(rows.table), rows.table.columns.get("rate")
    delivered = "audio" in read and "rate" not in read and not isinstance(recipe, ErnieSatWaveform)
    if delivered and isinstance(column, Numbers) and len(rates := np.unique(column.take(rows.rows))) > 1:
        message = f"batches will mix audio at {listing(rates.tolist())} Hz. `prepare` it, to bring it to one rate."
        warnings.warn(message, MelfeedWarning, stacklevel=4)


def _drawn(
    corpus: Corpus, collator: Collator, epoch: int, positions: Integers, occurrences: Integers | None
) -> Integers:
    """The frames that these utterances will have in this epoch."""
    context = replace(collator.context, epoch=epoch)
    return collator.recipe.lengths(Rows(collator.table, corpus.rows[positions], context, occurrences))[0]


def _name(corpus: Corpus, position: int) -> str:
    return corpus.table.ids.get(corpus.rows[position])


def _require_agreement(rows: Rows, recipe: Recipe) -> None:
    """Find now, and not hours into a run, the fields of one axis that differ in length."""
    first_on_axis: dict[str, tuple[str, Integers]] = {}
    for name in recipe.fields(rows.table):
        if (axis := rows.table.fields[name].axis) != UTTERANCE:
            lengths = rows.planned(name)
            rows.require_equal(name, lengths, *first_on_axis.setdefault(axis, (name, lengths)))
