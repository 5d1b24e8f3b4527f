"""A Loader taken apart, for people who keep torch's DataLoader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np

from melfeed.corpus.padding import Integers
from melfeed.loader.collation import Collator
from melfeed.loader.frameworks import HandOver
from melfeed.loader.sampler import Sampler
from melfeed.recipes.base import Batch


class Draw(NamedTuple):
    """An utterance's position in the dataset, and what keys its random draws."""

    position: int
    epoch: int = 0
    occurrence: int = 0


@dataclass(frozen=True)
class Dataset:
    """Its items only name utterances: the collate function reads a whole batch at once."""

    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, key: int | Draw) -> Draw:
        return key if isinstance(key, Draw) else Draw(range(self.size)[key])


@dataclass(frozen=True)
class BatchSampler:
    """This rank's batches, an epoch for each iteration."""

    sampler: Sampler

    def __len__(self) -> int:
        return len(self.sampler)

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[Draw]]:
        walk = self.sampler.begin(read_ahead=True)
        batches = walk.share.batches
        occurrences = np.zeros_like(batches.order) if batches.occurrences is None else batches.occurrences
        pairs = zip(batches, replace(batches, order=occurrences), strict=True)
        for positions, counts in self.sampler.counted(walk, pairs):
            yield [Draw(p, walk.epoch, k) for p, k in zip(positions.tolist(), counts.tolist(), strict=True)]


@dataclass(frozen=True)
class Collate:
    """Makes a batch of tensors from the dataset's items."""

    rows: Integers
    collator: Collator

    def __call__(self, draws: Sequence[Draw]) -> Batch:
        positions, epochs, occurrences = np.array(draws, np.int64).T
        context = replace(self.collator.context, epoch=int(epochs[0]))
        return HandOver("torch", None).convert(self.collator(self.rows[positions], context, occurrences))


class DataLoaderParts(TypedDict):
    dataset: Dataset
    batch_sampler: BatchSampler
    collate_fn: Collate


def dataloader_parts(rows: Integers, collator: Collator, sampler: Sampler) -> DataLoaderParts:
    return {
        "dataset": Dataset(len(rows)),
        "batch_sampler": BatchSampler(sampler),
        "collate_fn": Collate(rows, collator),
    }
