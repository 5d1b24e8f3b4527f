"""What the caller of `prepare` asks for, and what an earlier run or a checkpoint has already settled."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

from melfeed.corpus.columns import Texts
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.store.layout import Storage
from melfeed.corpus.waiting import thread_count
from melfeed.features.presets import Preset
from melfeed.preparation.alignments import Alignments
from melfeed.recipes import Recipe
from melfeed.threads import core_count


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options that shape the data, as given: None takes the earlier setting, or else the default.

    The `earlier` frontend's ids and settings hold; if it is `fixed`, it takes no new symbols. `stored` names the
    fields that the store has already, and `remembered` holds those options of its last run that no frontend records.
    """

    recipe: Recipe | None
    features: str | Preset | None
    alignments: Alignments | None
    tokenizer: Any
    vocab: Any
    unknown: Any
    pitch: Mapping[str, Any] | None
    energy: Mapping[str, Any] | None
    channel: int | str | None
    peak: float | None
    trim: float | None
    max_seconds: float | None
    keep_audio: bool
    storage: Storage
    earlier: Frontend
    fixed: bool
    stored: Set[str]
    remembered: Mapping[str, Any]
    cuts: Texts | None  # where the last run cut its recordings
    threads: int | None

    def readers(self, remote: bool) -> int:
        return thread_count(core_count(), remote) if self.threads is None else self.threads

    @property
    def wants_audio(self) -> bool:
        return self.keep_audio or "audio" in self.stored or (self.recipe is not None and "audio" in self.recipe.needs)

    @property
    def shapes_audio(self) -> bool:
        return (self.channel, self.peak, self.trim) != (None, None, None)
