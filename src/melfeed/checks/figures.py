"""What a recipe keeps of a corpus, in numbers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from melfeed.checks.running import screened
from melfeed.corpus.columns import Numbers
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.padding import Array
from melfeed.options import whole
from melfeed.recipes import Recipe, Singing
from melfeed.recipes.rows import Context, Rows

_REST = 1  # the note that means silence
_ROWS_AT_ONCE = 256


def statistics(corpus: Corpus, chosen: Recipe, batch_size: int) -> dict[str, float]:
    """Counts, lengths and, for singing, notes and durations, over the utterances that the recipe keeps.

    Each mean is a mean of per-utterance means. A figure that nothing defines is absent.
    """
    chosen.require(table := chosen.view(corpus.table))
    kept, errors = screened(Corpus(table, corpus.rows), chosen)
    batches = -(-len(kept) // whole("batch_size", batch_size))
    figures: dict[str, Any] = {"utterances": len(kept), "rejected": len(errors), "batches": batches}
    if not len(kept):
        return figures
    frames, tokens = chosen.lengths(Rows(table, kept.rows, Context()))
    figures |= {"max_frames": frames.max(), "min_frames": frames.min(), "total_frames": frames.sum()}
    figures |= {"max_phones": tokens.max(), "min_phones": tokens.min()}
    if isinstance(weights := table.columns.get("weight"), Numbers):
        figures["weight_sum"] = weights.take(kept.rows).sum()
    if isinstance(chosen, Singing):
        figures |= _singing(kept)
    if grid := table.frontend.preset or (chosen.default_preset if isinstance(chosen, Singing) else None):
        seconds = grid.hop_length / grid.rate
        extremes = [name for name in figures if name.startswith(("max_", "min_")) and name.endswith("_frames")]
        figures |= {name.replace("_frames", "_seconds"): figures[name] * seconds for name in extremes}
        figures["total_hours"] = figures["total_frames"] * seconds / 3600
    return {name: np.asarray(value).item() for name, value in figures.items() if np.isfinite(value)}


def _singing(corpus: Corpus) -> dict[str, float]:
    parts: dict[str, list[Array]] = defaultdict(list)
    for start in range(0, len(corpus), _ROWS_AT_ONCE):
        for name, values in _singing_values(Rows(corpus.table, corpus.rows[start : start + _ROWS_AT_ONCE], Context())):
            parts[name].append(values)
    reductions = {"max": np.max, "highest": np.max, "min": np.min, "lowest": np.min, "mean": np.mean}
    joined = {name: np.concatenate(values) for name, values in parts.items()}
    return {name: reductions[name.split("_")[0]](values) for name, values in joined.items() if len(values)}  # type: ignore[operator]


def _singing_values(rows: Rows) -> Iterator[tuple[str, Array]]:
    """Each figure's name, whose first word says how to reduce them, and its values in these rows."""

    def means(name: str) -> Array:
        return np.array([values.mean() for values in rows.arrays(name) if len(values)])

    real = rows.mask("tokens")
    notes = rows.pad("note")[real]
    yield "max_syllables", np.array([p[-1] - p[0] + 1 for p in rows.arrays("syllable_pos") if len(p)], np.int64)
    yield "highest_note", notes
    yield "lowest_note", notes[notes != _REST]
    yield "highest_phoneme_id", rows.pad("tokens")[real]
    for unit, name in (("syllable", "syllable_duration_raw"), ("phone", "durations")):
        yield f"max_{unit}_frames", rows.pad(name)[real]
        yield f"mean_{unit}_frames", means(name)
        yield f"min_{unit}_frames", rows.pad(name)[real]
    yield "mean_log_f0", means("f0_target")
