"""A batch of the user's own design."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.fields import FRAME, SAMPLE, TOKEN, UTTERANCE
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import MelfeedError, OptionError, listing, unknown_choice
from melfeed.recipes.base import Batch, Recipe, field_names
from melfeed.recipes.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Custom(Recipe):
    """`needs` is what `recipe` takes as `fields`. `frames` and `tokens` name those that the budgets count."""

    name = "custom"

    needs: tuple[str, ...] = ()
    finish: Callable[[Batch], Mapping[str, object]] | None = None
    frames: str | None = None
    tokens: str | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["needs"] = names = field_names("fields", self.needs)
        keys = ["ids", *names, *(f"{name}_lengths" for name in names)]
        for key in filter(lambda key: keys.count(key) > 1, keys):
            raise OptionError(f"fields={list(names)} would give the batch the key {key!r} twice. List it once.")
        for option in ("frames", "tokens"):
            if (name := getattr(self, option)) is not None and name not in names:
                raise unknown_choice(option, name, names)
        if self.finish is not None and not callable(self.finish):
            raise OptionError(f"finish={self.finish!r} must be a function from a batch to a dict.")

    def build(self, rows: Rows) -> Batch:
        batch: Batch = {}
        table = rows.table
        if self.normalize and table.frontend.statistics.keys().isdisjoint(self.needs):
            names = listing(self.needs)
            raise OptionError(f"normalize=True, but there are no statistics for {names}. `prepare` computes them.")
        for name in self.needs:
            column = table.columns[name]
            if name == "speaker":
                batch[name] = table.speaker_ids(rows.rows)
            elif isinstance(column, Numbers | Texts):
                batch[name] = column.take(rows.rows)
            else:
                batch[name] = rows.pad(name, normalize=None if self.normalize else False)
                batch[f"{name}_lengths"] = rows.lengths(name)
        return batch if self.finish is None else _finished(self.finish, batch, rows.ids)

    def transformed(self, table: Table) -> tuple[str, ...]:
        if self.frames is not None:
            return (self.frames,)
        axes = self._axes(table)
        timed = [name for name in axes if axes[name] in (FRAME, SAMPLE)]
        own = [name for name in axes if axes[name] not in (TOKEN, UTTERANCE)]
        rest = sorted(axes, key=lambda name: (axes[name] == UTTERANCE, name == "tokens"))
        return ("mel",) if "mel" in axes else tuple((timed + own + rest)[:1])

    def lengths(self, rows: Rows) -> tuple[Integers, Integers]:
        by_token = (name for name, axis in self._axes(rows.table).items() if axis == TOKEN)
        tokens = self.tokens or ("tokens" if "tokens" in self.needs else next(by_token, None))
        frames, none = self.transformed(rows.table), np.zeros(len(rows), np.int64)
        return rows.planned(frames[0]) if frames else none, rows.planned(tokens) if tokens else none

    def _axes(self, table: Table) -> dict[str, str]:
        return {name: table.fields[name].axis for name in self.needs if isinstance(table.columns.get(name), Arrays)}


def _finished(finish: Callable[[Batch], Mapping[str, object]], batch: Batch, ids: list[str]) -> Batch:
    place = f"the batch of {listing(ids, 64)}"
    try:
        result = finish({**batch, "ids": list(ids)})
    except MelfeedError as error:
        raise type(error)(f"finish failed on {place}: {error}") from error
    except Exception as error:
        error.add_note(f"while finishing {place}")
        raise
    if not isinstance(result, Mapping):
        raise OptionError(f"finish returned {type(result).__name__} for {place}. It must return a dict.")
    finished = dict(result)
    kept = finished.pop("ids", ids)  # a function that sorts the batch sorts these with it
    if not isinstance(kept, list) or not all(isinstance(name, str) for name in kept):
        raise OptionError(f"finish returned ids={kept!r:.40} for {place}. That key lists the utterances: use another.")
    return finished | {"ids": kept}
