"""The Loader: batches for a training loop."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import fields, replace
from typing import Any

from melfeed.corpus.corpus import Corpus
from melfeed.corpus.padding import Integers
from melfeed.errors import OptionError
from melfeed.features.presets import Preset
from melfeed.loader import state
from melfeed.loader.buffers import Buffers
from melfeed.loader.collation import Collator, chosen_steps
from melfeed.loader.frameworks import HandOver
from melfeed.loader.identity import Identity
from melfeed.loader.mixing import Mix, labels_of, weights_of
from melfeed.loader.reading_ahead import ReadAhead
from melfeed.loader.sampler import Sampler
from melfeed.loader.schedule import joined, lengths_of, usable_parts
from melfeed.loader.torch_parts import DataLoaderParts, dataloader_parts
from melfeed.options import between, whole
from melfeed.planning.planner import Planner, settings_of
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe
from melfeed.recipes.base import Batch
from melfeed.threads import core_count, ordered_map
from melfeed.transforms import PipelineSpec

_MOST_DEFAULT_THREADS = 4  # these already outrun a GPU, and a node runs one Loader for each
_TORCH_OPTIONS = {
    "shuffle": "training shuffles, and train=False does not",
    "num_workers": "pass threads=",
    "drop_last": "no utterance is dropped unless you pass remainder='drop' on several ranks",
    "pin_memory": "pass device=",
}


class Loader:
    """An epoch's batches each time it is iterated, built ahead on threads.

    Batches depend only on the corpus, the arguments and the epoch, never on `threads`. Across ranks each
    utterance comes once an epoch, and all ranks take `len(loader)` steps. A batch that you hold is never
    overwritten. With `features`, or with transforms that start on samples, the mel is computed from the audio as
    it is loaded. Further keywords go to the planner, as for `plan`.

    >>> import melfeed as mf
    >>> corpus = mf.from_items({"id": f"u{n}", "tokens": [1] * n, "mel": [[0.5]] * 10 * n} for n in range(1, 7))
    >>> loader = Loader(corpus, "tacotron2", max_frames=120)
    >>> sorted(name for batch in loader for name in batch["ids"])
    ['u1', 'u2', 'u3', 'u4', 'u5', 'u6']
    """

    batch_sampler = None  # Lightning reads this of any validation loader that has a `sampler`

    def __init__(
        self,
        corpus: Corpus | Mix,
        recipe: str | Recipe,
        *,
        batch_size: int | None = None,
        max_frames: int | None = None,
        max_tokens: int | None = None,
        seed: int = 0,
        train: bool = True,
        transforms: PipelineSpec | None = None,
        features: str | Preset | None = None,
        balance: str | None = None,
        balance_strength: float = 1.0,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str = "split",
        threads: int | None = None,
        to: str | None = None,
        device: Any = None,
        **planning: Any,
    ) -> None:
        for name in planning.keys() & _TORCH_OPTIONS:
            raise OptionError(f"{name}= is an option of torch's DataLoader. Here, {_TORCH_OPTIONS[name]}.")
        recipe = find_recipe(recipe)
        for name in planning.keys() & {option.name for option in fields(recipe)}:
            raise OptionError(f"{name}= is an option of the recipe. Pass mf.recipe(..., {name}=...) as the recipe.")
        if "mixing" not in planning:
            planning.setdefault("order", recipe.order if train else "input")
        settings = settings_of(
            batch_size=batch_size, max_frames=max_frames, max_tokens=max_tokens, seed=seed, **planning
        )
        self._threads = min(core_count(), _MOST_DEFAULT_THREADS) if threads is None else whole("threads", threads, 0)
        self._hand_over = HandOver(to, device)
        steps = chosen_steps(transforms, features)
        parts, self.left_out = usable_parts(corpus, recipe, *steps, train)
        self._corpus = joined(parts, recipe, *steps, train, balance)
        buffers = Buffers()
        self._collator = Collator(self._corpus.table, recipe, *steps, bool(train), seed, buffers.allocate)
        shares = corpus.shares if isinstance(corpus, Mix) else None
        labels = None if balance is None else labels_of(self._corpus, balance)
        strength = between("balance_strength", balance_strength, 0, 1)
        weights = weights_of(parts, shares, labels, strength) if train else None
        options = {"train": bool(train), "mix weights": shares, "balance": balance and [balance, strength]}
        planner = Planner(lengths_of(self._corpus, self._collator, settings), settings, weights)
        self._identity = Identity(self._corpus, self._collator, planner, options)
        self.sampler = Sampler(planner, rank, world_size, remainder, fixed=not train)

    def __len__(self) -> int:
        """The steps in a whole epoch: the same on every rank and in every epoch."""
        return len(self.sampler)

    def __repr__(self) -> str:
        return f"<Loader of {len(self._corpus):,} utterances for {self._collator.recipe.name}, at epoch {self.epoch}>"

    def __iter__(self) -> Generator[Batch]:
        walk = self.sampler.begin()
        batches, context = walk.share.batches, replace(self._collator.context, epoch=walk.epoch, planned=True)
        rows, convert = self._corpus.rows, self._hand_over.converter()

        def places_of(step: int) -> slice:
            return slice(*batches.bounds[step : step + 2])

        def rows_of(step: int) -> Integers:
            return rows[batches.order[places_of(step)]]

        def build(step: int) -> Batch:
            _held = ahead.starting(step)
            occurrences = None if batches.occurrences is None else batches.occurrences[places_of(step)]
            return convert(self._collator(rows_of(step), context, occurrences))

        ahead = ReadAhead(self._collator.sources(), rows_of, len(batches), self._threads + 2)

        steps = range(len(batches))
        with closing(ordered_map(build, steps, threads=self._threads, ahead=self._threads + 1)) as built:
            yield from self.sampler.counted(walk, self._hand_over.deliver(built))

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the next."""
        return self.sampler.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch. A position restored within that epoch is kept."""
        self.sampler.set_epoch(epoch)

    def state_dict(self, *, steps: int | None = None) -> dict[str, Any]:
        """The position after the last batch delivered: small JSON, and the same on every rank.

        If something reads ahead of your loop, `steps` says how many batches of the latest iteration you have used.
        """
        return state.saved(*self.sampler.place(steps), self._identity)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from a saved position, on any number of ranks. Another corpus or other settings are refused."""
        self.sampler.restore(*state.restored(saved, self._identity))

    @property
    def padding(self) -> dict[str, float]:
        """The share of this rank's frames and tokens, in this epoch, that is padding."""
        batches, lengths = self.sampler.planner.in_order(self.sampler.share().batches, self.sampler.drawn_epoch)
        return {"frames": batches.padding(lengths.frames), "tokens": batches.padding(lengths.tokens)}

    @property
    def dropped(self) -> list[str]:
        """The utterances that `remainder="drop"` leaves out of this epoch."""
        return self._corpus.table.ids.take(self._corpus.rows[self.sampler.share().dropped])

    @property
    def repeated(self) -> list[str]:
        """The utterances that `remainder="repeat"` or `top_up` delivers again in this epoch."""
        return self._corpus.table.ids.take(self._corpus.rows[self.sampler.share().repeated])

    def dataloader_parts(self) -> DataLoaderParts:
        """A dataset, batch sampler and collate function for the same batches: `DataLoader(**parts)`."""
        return dataloader_parts(self._corpus.rows, self._collator, self.sampler)
