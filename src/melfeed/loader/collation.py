"""Rows to one batch."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.corpus import Corpus, as_corpus
from melfeed.corpus.padding import Allocate, Integers
from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.features.presets import Preset, preset
from melfeed.loader.routes import Routes
from melfeed.loader.routing import routed
from melfeed.options import whole
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe
from melfeed.recipes.base import Batch
from melfeed.recipes.rows import Context, Rows
from melfeed.transforms import Pipeline, PipelineSpec, pipeline


class Collator:
    """A recipe, its transforms and any features to compute, bound to a table that has what they need."""

    def __init__(
        self,
        table: Table,
        recipe: str | Recipe,
        transforms: Pipeline | None,
        features: Preset | None,
        train: bool,
        seed: int,
        allocate: Allocate = np.empty,
    ) -> None:
        self.recipe, self.features = find_recipe(recipe), features
        self.pipeline = transforms
        self.table, routes = routed(table, self.recipe, transforms, features, train)
        self.routes = Routes({name: route for route in routes for name in route.fields})
        self.context = Context(
            train=train,
            seed=whole("seed", seed, 0),
            transform=self.routes,
            transformed=tuple(self.routes.by_field),
            edited=tuple(route.fields[0] for route in routes if route.after.steps),
            allocate=allocate,
        )

    def sources(self) -> list[Arrays]:
        """The columns that batches are made from, and that can be read ahead."""
        routes, names = self.routes.by_field, self.recipe.fields(self.table)
        read = [routes[n].table.columns[routes[n].source] if n in routes else self.table.columns[n] for n in names]
        return [column for column in dict.fromkeys(read) if isinstance(column, Arrays) and column.row_bytes]

    def __call__(self, rows: Integers, context: Context, occurrences: Integers | None = None) -> Batch:
        arranged = self.recipe.arrange(Rows(self.table, rows, context, occurrences))
        batch = self.recipe.build(arranged)
        batch.setdefault("ids", arranged.ids)
        return batch


def chosen_steps(
    transforms: PipelineSpec | None, features: str | Preset | None
) -> tuple[Pipeline | None, Preset | None]:
    """The pipeline and the preset that a caller named."""
    return None if transforms is None else pipeline(transforms), None if features is None else preset(features)


def collate(
    corpus: Corpus,
    recipe: str | Recipe,
    ids: Iterable[str] | Iterable[int],
    *,
    transforms: PipelineSpec | None = None,
    features: str | Preset | None = None,
    train: bool = False,
    seed: int = 0,
    epoch: int = 0,
) -> Batch:
    """One batch of the given utterances: the recipe's keys in order, then "ids".

    It is the batch that a Loader with the same arguments makes of them.

    >>> import melfeed as mf
    >>> corpus = mf.from_items({"id": name, "tokens": [7] * n, "mel": [[0.5]] * 4} for name, n in [("a", 2), ("b", 1)])
    >>> collate(corpus, "tacotron2", ["a", "b"])["text"]
    array([[7, 7],
           [7, 0]])
    """
    collator = Collator(as_corpus(corpus).table, recipe, *chosen_steps(transforms, features), train, seed)
    if not len(rows := corpus.rows_of(ids)):
        raise OptionError("ids is empty. A batch needs at least one utterance.")
    return collator(rows, replace(collator.context, epoch=whole("epoch", epoch, 0)))
