"""Rows to one batch."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from melfeed.corpus.corpus import Corpus, as_corpus
from melfeed.corpus.padding import Allocate, Integers
from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.options import whole
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe
from melfeed.recipes.base import Batch
from melfeed.recipes.rows import Context, Rows
from melfeed.transforms import PipelineSpec, pipeline


class Collator:
    """A recipe and its transforms, bound to a table that has what they need."""

    def __init__(
        self,
        table: Table,
        recipe: str | Recipe,
        transforms: PipelineSpec | None,
        train: bool,
        seed: int,
        allocate: Allocate = np.empty,
    ) -> None:
        self.recipe = find_recipe(recipe)
        self.table = self.recipe.view(table)
        self.recipe.require(self.table)
        self.context = Context(train=train, seed=whole("seed", seed, 0), allocate=allocate)
        self.pipeline = None if transforms is None else pipeline(transforms)
        if self.pipeline is not None:
            if self.recipe.aligned and self.pipeline.changes_length(train=train):
                raise OptionError(
                    f"the transforms change the length of {self.recipe.main_field}, which other fields of the "
                    f"{self.recipe.name} recipe are aligned with. Take out the step that does."
                )
            transformed = self.recipe.transformed(self.table)
            self.context = replace(self.context, transform=self.pipeline, transformed=transformed, edited=transformed)

    def __call__(self, rows: Integers, context: Context, occurrences: Integers | None = None) -> Batch:
        arranged = self.recipe.arrange(Rows(self.table, rows, context, occurrences))
        batch = self.recipe.build(arranged)
        batch.setdefault("ids", arranged.ids)
        return batch


def collate(
    corpus: Corpus,
    recipe: str | Recipe,
    ids: Iterable[str] | Iterable[int],
    *,
    transforms: PipelineSpec | None = None,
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
    collator = Collator(as_corpus(corpus).table, recipe, transforms, train, seed)
    if not len(rows := corpus.rows_of(ids)):
        raise OptionError("ids is empty. A batch needs at least one utterance.")
    return collator(rows, replace(collator.context, epoch=whole("epoch", epoch, 0)))
