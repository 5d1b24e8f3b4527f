"""A rule, and what it sees of an utterance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from melfeed.checks.sound import Levels
from melfeed.corpus.arrays import Arrays
from melfeed.corpus.fields import FRAME, SAMPLE, TOKEN, Field
from melfeed.corpus.findings import Finding
from melfeed.corpus.padding import Array
from melfeed.corpus.table import Table


class Roles(NamedTuple):
    """The fields that hold a table's recording, its frames and its tokens. A role that none fills is empty."""

    sound: str = ""
    frames: str = ""
    tokens: str = ""

    @classmethod
    def of(cls, table: Table) -> Roles:
        def first(axis: str, *names: str) -> str:
            arrays = (name for name in names if isinstance(table.columns.get(name), Arrays))
            return next((name for name in arrays if table.fields[name].axis == axis), "")

        return cls(
            first(SAMPLE, "audio", "input1"), first(FRAME, "mel", "linear", "input1"), first(TOKEN, "tokens", "target1")
        )


@dataclass(slots=True)
class Utterance:
    """What is known of one row. A rule passes if what it looks at is absent."""

    table: Table
    row: int
    fields: Mapping[str, Field]
    recipe: Any = None
    arrays: dict[str, Array] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    roles: Roles = field(default_factory=Roles)
    text: str | None = None
    phones: list[str] | None = None  # those of its alignment
    frames: int | None = None  # that it has, or that `prepare` would give it
    subsampling: int = 1
    peak: float = 0
    levels: Levels | None = None  # of its mix
    channels: Sequence[Levels] = ()
    unvoiced_in: tuple[float, float] | None = None  # the range in Hz in which a tracker found no pitch


@dataclass(frozen=True)
class Rule:
    """`test` gives the value at fault, or None. In `message` that is {value}, and the recipe is {recipe}.

    A rule with no test compares utterances, or is found as files are read. One that has fired silences those that
    name it in `unless`, as they would report the same cause.
    """

    code: str
    title: str
    message: str = "{value}"
    test: Callable[[Utterance], Any] | None = None
    unless: tuple[str, ...] = ()

    @property
    def severity(self) -> Literal["error", "warning"]:
        return "error" if self.code.startswith("E") else "warning"

    def verdict(self, utterance: Utterance) -> str | None:
        """What is wrong with the utterance, if it breaks this rule."""
        value = self.test(utterance) if self.test else None
        return None if value is None else self.message.format(value=value, recipe=utterance.recipe)

    def finding(self, utterance: str, value: object, file: str | None = None) -> Finding:
        return Finding(utterance, self.code, self.message.format(value=value), self.severity, file)
