"""PaddleSpeech's and ESPnet's batch for speech recognition."""

import re
import warnings
from dataclasses import dataclass

import numpy as np

from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedWarning, OptionError, listing
from melfeed.recipes.base import Batch, Recipe
from melfeed.recipes.rows import Rows

_NAME = re.compile(r"(input|target)\d+")


@dataclass(frozen=True, kw_only=True)
class Asr(Recipe):
    name = "asr"
    needs = ("mel", "tokens")
    features = "kaldi"

    pad: bool = True
    sort_in_input_length: bool = True
    load_input: bool = True
    load_output: bool = True
    load_aux_input: bool = True
    load_aux_output: bool = True
    subsampling_factor: int = 1
    normalize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.load_input or self.load_output):
            raise OptionError("load_input=False and load_output=False leave nothing to load. Keep one.")
        if self.normalize and not self.pad:
            raise OptionError("normalize=True needs pad=True. For unpadded arrays use a cmvn transform.")

    def build(self, rows: Rows) -> Batch:
        batch: Batch = {}
        step = self.subsampling_factor
        for key, name in self.inputs(rows.table).items():
            stored = rows.spans(name).dtype
            # Sound stays int16. An archive may mix floats and doubles, and a batch's type must not follow that.
            dtype = stored if stored == np.int16 or (stored.kind == "c" and not self.pad) else np.dtype(np.float32)
            if self.pad:
                batch[key] = rows.pad(name, dtype, normalize=self.normalize, step=step)
                batch[f"{key}_lengths"] = -(-rows.lengths(name) // step)
            else:
                batch[key] = [np.ascontiguousarray(array[::step], dtype) for array in rows.arrays(name)]
        for key, name in self.targets(rows.table).items():
            dtype = np.dtype(np.float32 if rows.spans(name).dtype.kind == "f" else np.int64)
            if self.pad:
                batch[key] = rows.pad(name, dtype, value=-1)
                batch[f"{key}_lengths"] = rows.lengths(name)
            else:
                batch[key] = [array.astype(dtype, copy=False) for array in rows.arrays(name)]
        return batch

    def inputs(self, table: Table) -> dict[str, str]:
        """Each input's key in the batch, and its field: a manifest's own, or else the mel or the audio."""
        common = "audio" if "audio" in table.columns and "mel" not in table.columns else "mel"
        return _roles(table, "input", common, self.load_aux_input) if self.load_input else {}

    def targets(self, table: Table) -> dict[str, str]:
        """Each target's key in the batch, and its field."""
        return _roles(table, "target", "tokens", self.load_aux_output) if self.load_output else {}

    def fields(self, table: Table) -> tuple[str, ...]:
        return (*self.inputs(table).values(), *self.targets(table).values())

    def transformed(self, table: Table) -> tuple[str, ...]:
        return tuple(self.inputs(table).values())

    def lengths(self, rows: Rows) -> tuple[Integers, Integers]:
        def first(names: dict[str, str]) -> Integers:
            return rows.planned(next(iter(names.values()))) if names else np.zeros(len(rows), np.int64)

        return -(-first(self.inputs(rows.table)) // self.subsampling_factor), first(self.targets(rows.table))

    def arrange(self, rows: Rows) -> Rows:
        if (empty := self.empty_targets(rows)).any():
            dropped = listing(rows.take(empty).ids)
            if empty.all():
                raise DataError(
                    f"every utterance has an empty target: {dropped}. Pass load_output=False to get inputs."
                )
            warnings.warn(f"left out of the batch for an empty target: {dropped}", MelfeedWarning, stacklevel=4)
            rows = rows.take(~empty)
        if self.sort_in_input_length and (inputs := self.inputs(rows.table)):
            first = next(iter(inputs.values()))  # by its length as delivered, then as stored
            rows = rows.take(np.lexsort((-rows.table.arrays(first).lengths(rows.rows), -rows.planned(first))))
        return rows

    def empty_targets(self, rows: Rows) -> np.ndarray:
        """Which rows have a target of no tokens."""
        empty = np.zeros(len(rows), bool)
        for name in self.targets(rows.table).values():
            empty |= rows.planned(name) == 0
        return empty

    def view(self, table: Table) -> Table:
        return table


def _roles(table: Table, role: str, common: str, several: bool) -> dict[str, str]:
    names = [name for name in table.columns if name.startswith(role) and _NAME.fullmatch(name)]
    return {name: name for name in (names if several else names[:1])} or {f"{role}1": common}
