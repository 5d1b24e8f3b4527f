"""What `prepare` shows: a progress bar, and a closing summary."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO

from melfeed.corpus.corpus import Corpus
from melfeed.corpus.documents import MANIFEST
from melfeed.errors import printable
from melfeed.preparation.outcome import Outcome

_SHOWN = 20


@contextmanager
def progress_bar(total: int, output: TextIO | None) -> Iterator[Callable[..., None]]:
    """Give a function to call after each utterance, or with a count. The bar appears only in a terminal or notebook."""
    if output is None:
        yield lambda count=1: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(file=output)
    hidden = not (console.is_terminal or console.is_jupyter)
    with Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True, disable=hidden
    ) as bar:
        yield partial(bar.advance, bar.add_task("Preparing", total=total))


def summary(store: Corpus, outcome: Outcome, unused: int, seconds: float) -> str:
    """What a new store holds, and all that was left out or changed on the way. `unused` bytes are superseded."""
    frontend, audio_seconds = store.frontend, outcome.milliseconds[outcome.is_written].sum() / 1000
    audio = f", {_duration(audio_seconds)} of audio," if audio_seconds else ""
    rows = [
        ("store", str(store.table.source)),
        ("fields", ", ".join(store.fields)),
        ("splits", ", ".join(f"{name} {size:,}" for name, size in store.splits.items())),
    ]
    if grid := frontend.preset:
        rows.append(("features", f"{grid.name}: {grid.rate} Hz, hop {grid.hop_length}, {grid.width} values a frame"))
    rows += [(name, f"{vocabulary.size:,} ids") for name, vocabulary in frontend.vocabularies.items()]
    if outcome.unchanged:
        rows.append(("unchanged", f"{outcome.unchanged:,} since the last run"))
    if outcome.resumed:
        rows.append(("resumed", f"{outcome.resumed:,} from a run that did not end"))
    if unused > 1e6:
        rows.append(("note", f"{unused / 1e6:,.0f} MB are superseded; once no Loader reads them, --prune removes them"))
    rows += [("note", note) for note in store.table.notes]
    rows.append(("left out", f"{len(store.left_out):,}"))
    rows += [("", str(finding)) for finding in store.left_out[:_SHOWN]]
    if rest := store.left_out[_SHOWN:]:
        rows.append(("", f"and {', '.join(finding.id for finding in rest[:200])}{'...' * (len(rest) > 200)}"))
        rows.append(("", f"Each reason is in {MANIFEST}, and in `store.left_out`."))
    heading = f"Prepared {len(store):,} utterances{audio} in {seconds:.1f} s."
    return "\n".join([heading, *(f"  {name:<9} {printable(text)}" for name, text in rows)])


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds / 60:.1f} min"
