"""The way from a stored field to a batch's arrays: waveform steps, a preset, and frame steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from melfeed.chance import key_of, keys_of
from melfeed.corpus.arrays import Arrays
from melfeed.corpus.audio import mono
from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.fields import rate_field
from melfeed.corpus.padding import Array, Integers, Spans, spans_of
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedError
from melfeed.features.presets import Preset
from melfeed.recipes.rows import Rows
from melfeed.transforms import Pipeline
from melfeed.transforms.step import Clip, Draws, Keys, mixed, samples, scale_of


class _Remembered:
    """A whole number for each row, looked up once, since each epoch's plan asks for all of them."""

    def __init__(self, look_up: Callable[[Integers], Array], size: int) -> None:
        self._look_up, self._values = look_up, np.zeros(size, np.int64)

    def take(self, rows: Integers) -> Integers:
        values = self._values[rows]
        if not values.all():
            unknown = rows[values == 0]
            self._values[unknown] = self._look_up(unknown)
            values = self._values[rows]
        return values


def _hashes(ids: Texts, rows: Integers) -> Integers:
    return keys_of(ids.take(rows), 0)


@dataclass(eq=False)
class Route:
    """Makes `fields` from the field `source`.

    The steps `before` act on the source, and those `after` on the first of `fields`. That is the preset's mel, or
    its linear spectrum under that name. A later "audio" is the samples that the preset saw.
    """

    table: Table
    source: str
    fields: tuple[str, ...]
    before: Pipeline
    preset: Preset | None
    after: Pipeline

    def __post_init__(self) -> None:
        column, size = self.table.columns.get(rate_field(self.source)), len(self.table.ids)
        sounds = self.preset or self.before.takes_samples or self.after.takes_samples
        self._rates = _Remembered(column.take, size) if sounds and isinstance(column, Numbers) else None
        self._hashes = _Remembered(partial(_hashes, self.table.ids), size)

    def keys(self, rows: Rows) -> Keys:
        """What each row's random draws follow from: the seed, the epoch, its id and its occurrence."""
        keys = self._hashes.take(rows.rows).view(np.uint64)
        if rows.occurrences is not None:
            keys += rows.occurrences.astype(np.uint64)
        return mixed(keys, key_of(self.source, rows.context.seed, rows.context.epoch))

    def lengths(self, name: str, rows: Integers, train: bool, draws: Draws | None = None) -> Integers:
        """The lengths of one of `fields`, without reading it. Without `draws`, they are for the slowest speed."""
        lengths = self.before.max_length(self.table.arrays(self.source).lengths(rows), train=train, draws=draws)
        if self.preset and self._rates:
            lengths = (lengths * self.preset.rate / self._rates.take(rows) + 0.5).astype(np.int64)
        if self.preset and name != "audio":
            lengths = self.preset.frame_count(lengths)
        return self.after.max_length(lengths, train=train, draws=draws) if name == self.fields[0] else lengths

    def arrays(self, rows: Integers, ids: Sequence[str], train: bool, keys: Keys) -> list[dict[str, Array]]:
        """Each row's `fields`."""
        column, made = self.table.arrays(self.source), []
        rates = self._rates.take(rows).tolist() if self._rates else [None] * len(rows)
        for row, utterance, key, rate in zip(rows.tolist(), ids, keys.tolist(), rates, strict=True):
            stored = column.get(row)
            try:
                made.append(self._made(stored, Clip(utterance, train, key, rate, scale_of(stored))))
            except MelfeedError as error:
                raise DataError(error, utterance) from None
            except Exception as error:
                error.add_note(f"while transforming the {self.source} of utterance {utterance}")
                raise
        return made

    def _made(self, stored: Array, clip: Clip) -> dict[str, Array]:
        values, main = self.before.run(stored, clip), self.fields[0]
        made = {main: values}
        if self.preset or "audio" in self.fields[1:]:
            scale = clip.require_scale()
            made["audio"] = mono(samples(values) if scale == 1 else samples(values) / np.float32(scale))
        if self.preset:
            made["audio"] = self.preset.resample(made["audio"], clip.rate or self.preset.rate)
            mel, _, linear = self.preset.analyze(made["audio"], self.preset.rate, linear="linear" in self.fields)
            made |= {main: mel, "mel": mel} | ({} if linear is None else {"linear": linear})
            clip.rate, clip.scale = self.preset.rate, 1.0
        made[main] = self.after.run(made[main], clip)
        return made


@dataclass(frozen=True)
class Routes:
    """The route of each field that has one, as `Rows` asks for it."""

    by_field: dict[str, Route]

    def arrays(self, rows: Rows, name: str) -> dict[str, list[Array]]:
        route = self.by_field[name]
        made = route.arrays(rows.rows, rows.ids, rows.context.train, route.keys(rows))
        return {field: [arrays[field] for arrays in made] for field in route.fields}

    def lengths(self, rows: Rows, name: str) -> Integers:
        route, context = self.by_field[name], rows.context
        drawn = self.varies(train=context.train) and not context.slowest
        draws = Draws(route.keys(rows), lambda: rows.ids) if drawn else None
        return route.lengths(name, rows.rows, context.train, draws)

    def varies(self, *, train: bool) -> bool:
        """Whether lengths depend on the draws."""
        return train and any(route.before.draws_length or route.after.draws_length for route in self.by_field.values())


class Routed(Arrays):
    """One of a route's fields as it is outside training, for whatever reads a table: rules, above all."""

    def __init__(self, route: Route, name: str) -> None:
        self._route, self._name = route, name

    def get(self, row: int) -> Array:
        return self._many(np.array([row]))[0]

    def lengths(self, rows: Integers) -> Integers:
        return self._route.lengths(self._name, rows, False)

    def locate(self, rows: Integers) -> Spans:
        return spans_of(self._many(rows))

    def _many(self, rows: Integers) -> list[Array]:
        made = self._route.arrays(rows, self._route.table.ids.take(rows), False, np.zeros(len(rows), np.uint64))
        return [arrays[self._name] for arrays in made]
