"""The report's distributions, as numbers that its template draws."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from melfeed.checks.examining import letters_in
from melfeed.checks.rule import Roles
from melfeed.corpus.columns import Texts
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.padding import Array, Integers
from melfeed.errors import MelfeedError, listing
from melfeed.features.presets import preset
from melfeed.planning.planner import plan
from melfeed.report.scene import audible, stored, stored_pitch, symbols_of

_BINS, _BARS = 36, 30
_MOST_COUNTED, _MOST_STORED_PITCH, _MOST_TRACKED, _TRACKED_SECONDS = 10_000, 2000, 100, 15
_BUDGETS = (2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000)


class Bar(NamedTuple):
    label: str
    amount: int
    percent: float  # of the largest


@dataclass
class Chart:
    """A histogram has `ticks`, each a label and its place in percent. A ranking has none."""

    title: str
    unit: str
    bars: list[Bar]
    note: str = ""
    ticks: list[tuple[str, float]] = field(default_factory=list)


class Padding(NamedTuple):
    """What a plan gives at one budget, and what as many random batches would waste."""

    budget: int
    batches: int
    size: float
    planned: float
    shuffled: float


def spread(count: int, most: int) -> Integers:
    """At most so many positions, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def _bars(labels: list[str], counts: list[int]) -> list[Bar]:
    return [Bar(label, count, 100 * count / max(counts)) for label, count in zip(labels, counts, strict=True)]


def histogram(title: str, unit: str, values: Array, note: str = "") -> Chart | None:
    """Far outliers join the outer bins, so that they do not squeeze the rest into one."""
    from matplotlib.ticker import MaxNLocator

    if not len(values := values[np.isfinite(values) & (values > 0)]):
        return None
    least, low, middle, high, most = np.percentile(values, [0, 1, 50, 99, 100]).tolist()
    reach = max(high - low, 0.1 * middle) / 2
    ticks = np.asarray(
        MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(max(least, low - reach) * 0.99, min(most, high + reach) * 1.01)
    )
    bins = (len(ticks) - 1) * max(2, round(min(_BINS, 3 * len(values) ** 0.5) / (len(ticks) - 1)))
    counts, edges = np.histogram(values.clip(ticks[0], ticks[-1]), bins, (ticks[0], ticks[-1]))
    labels = [f"{edges[k]:.4g} to {edges[k + 1]:.4g} {unit}" for k in range(bins)]
    figures = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (middle, least, most))
    places = [(f"{tick:,g}", 100 * k / (len(ticks) - 1)) for k, tick in enumerate(ticks.tolist())]
    return Chart(
        title, unit, _bars(labels, counts.tolist()), "Median {}, from {} to {}. ".format(*figures) + note, places
    )


def ranking(title: str, unit: str, counts: Counter[str], note: str = "") -> Chart | None:
    if not counts:
        return None
    ranked = counts.most_common()
    rarest = listing([f"{name[:24]} ({count:,})" for name, count in ranked[_BARS:][::-1][:6]])
    bars = _bars([name for name, _ in ranked[:_BARS]], [count for _, count in ranked[:_BARS]])
    return Chart(title, unit, bars, f"{len(ranked):,} in all. " + f"The rarest: {rarest}. " * bool(rarest) + note)


def _sampled(count: int, most: int) -> str:
    return f"From a sample of {most:,} utterances." * (count > most)


def pace_chart(corpus: Corpus, seconds: Array, frames: Array) -> Chart | None:
    positions = spread(len(corpus), _MOST_COUNTED)
    rows, texts, tokens = corpus.rows[positions], corpus.table.columns.get("text"), Roles.of(corpus.table).tokens
    if isinstance(texts, Texts):
        what, sizes = "letters", [letters_in(text) for text in texts.take(rows)]
    else:
        what, sizes = "tokens", [0 if (ids := stored(corpus.table, tokens, row)) is None else len(ids) for row in rows]
    lengths, per = (seconds, "a second") if (seconds > 0).any() else (frames / 100, "in 100 frames")
    paces = np.array(sizes) / np.where(lengths > 0, lengths, np.inf)[positions]
    return histogram("Speaking rate", f"{what} {per}", paces, _sampled(len(corpus), _MOST_COUNTED))


def pitch_chart(corpus: Corpus) -> Chart | None:
    table, tracks = corpus.table, list[Array]([np.empty(0)])
    own = not table.columns.keys().isdisjoint(("pitch", "f0_target"))
    most = _MOST_STORED_PITCH if own else _MOST_TRACKED
    for row in corpus.rows[spread(len(corpus), most)].tolist():
        if own and (hertz := stored_pitch(table, row)) is not None:
            tracks.append(hertz[:: 1 + len(hertz) // 2000])
        elif not own and (sound := audible(table, row)):
            try:
                tracks.append(preset().pitch(sound.samples[: _TRACKED_SECONDS * sound.rate], sound.rate))
            except MelfeedError:  # too short to have a frame, which is among the findings
                continue
    return histogram("Pitch", "Hz", np.concatenate(tracks), _sampled(len(corpus), most))


def token_chart(corpus: Corpus) -> Chart | None:
    table, rows, counts = corpus.table, corpus.rows[spread(len(corpus), _MOST_COUNTED)], Counter[str]()
    name, texts = Roles.of(table).tokens, table.columns.get("text")
    for row in rows.tolist():
        if name and (ids := stored(table, name, row)) is not None:
            counts.update(symbols_of(table, name, ids))
        elif not name and isinstance(texts, Texts):
            counts.update(texts.get(row))
    visible = Counter(
        {{" ": "space"}.get(key, key if key.isprintable() else ascii(key)): n for key, n in counts.items()}
    )
    return ranking("Tokens" if name else "Characters", "occurrences", visible, _sampled(len(corpus), _MOST_COUNTED))


def paddings(frames: Integers) -> list[Padding]:
    """For up to five budgets that hold the longest utterance, and until one batch holds them all."""
    if not len(frames := frames[frames > 0]):
        return []
    longest, shuffled, found = int(frames.max()), np.random.default_rng(0).permutation(frames), []
    budgets = [budget for budget in _BUDGETS if budget >= 2 * longest] or [longest * k for k in (2, 4, 8)]
    for budget in budgets[:5]:
        batches = plan(frames, max_frames=budget)
        starts = np.arange(len(batches) + 1) * len(frames) // len(batches)
        padded = np.maximum.reduceat(shuffled, starts[:-1]) @ np.diff(starts)
        found.append(
            Padding(
                budget, len(batches), len(frames) / len(batches), batches.padding(frames), 1 - frames.sum() / padded
            )
        )
        if len(batches) == 1:
            break
    return found
