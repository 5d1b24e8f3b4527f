"""Deriving the fields that a recipe needs, into a store."""

import sys
import time
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from melfeed.corpus.corpus import Corpus, as_corpus
from melfeed.corpus.documents import MANIFEST
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.store import open_store
from melfeed.corpus.writer import write_store
from melfeed.errors import OptionError
from melfeed.features.presets import Preset
from melfeed.options import as_path, between, whole
from melfeed.preparation.alignments import Alignments
from melfeed.preparation.committing import commit, require_same_store
from melfeed.preparation.fitting import require_agreement
from melfeed.preparation.reporting import progress_bar, summary
from melfeed.preparation.request import Request, job_for
from melfeed.preparation.reuse import Earlier
from melfeed.preparation.running import Run
from melfeed.preparation.splits import checked_splits
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe
from melfeed.threads import core_count

StrPath = str | PathLike[str]


def prepare(
    corpus: Corpus,
    path: StrPath,
    *,
    recipe: str | Recipe | None = None,
    features: str | Preset | None = None,
    alignments: StrPath | None = None,
    tier: str | None = None,
    max_mismatch: float = 3,
    tokenizer: Any = None,
    vocab: Mapping[str, int] | Iterable[str] | StrPath | None = None,
    unknown: str | Mapping[str, str] | None = None,
    pitch: Mapping[str, Any] | None = None,
    energy: Mapping[str, Any] | None = None,
    channel: int | str | None = None,
    peak: float | None = None,
    trim: float | None = None,
    max_seconds: float | None = None,
    keep_audio: bool = False,
    splits: Mapping[str, float] | None = None,
    frontend: Frontend | StrPath | None = None,
    refit: bool = False,
    prune: bool = False,
    max_rejected: float = 0.05,
    threads: int | None = None,
    quiet: bool = False,
    output: TextIO | None = None,
) -> Corpus:
    """Derive what `recipe` needs and the corpus lacks, on all cores, into a store at `path`, and open that.

    An utterance that cannot be used is left out, named in the summary and recorded in `store.left_out`; more than
    the share `max_rejected` of them is an error. Statistics come from the training split alone. Preparing into an
    existing store does only the new work, and keeps its ids, statistics and splits unless `refit`. The progress bar and
    the summary go to `output`, by default standard error. docs/prepare.md describes every option.

    >>> import numpy as np, tempfile, melfeed as mf
    >>> corpus = mf.from_items([{"id": "a", "text": "hi", "audio": np.zeros(22050), "rate": 22050}])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     prepare(corpus, folder, recipe="tacotron2", quiet=True).lengths("mel")
    array([87])
    """
    started, folder = time.perf_counter(), as_path("path", path)
    if not len(as_corpus(corpus)):
        raise OptionError("the corpus has no utterances, so there is nothing to prepare.")
    workers = core_count() if threads is None else whole("threads", threads, 0)
    max_rejected, max_mismatch = between("max_rejected", max_rejected, 0, 1), between("max_mismatch", max_mismatch, 0)
    given = frontend if frontend is None or isinstance(frontend, Frontend) else Frontend.load(frontend)
    aligned = None if alignments is None else Alignments(as_path("alignments", alignments), tier, max_mismatch)
    _require_outside(folder, corpus.table.source, aligned.path if aligned else None)
    request = Request(
        recipe=None if recipe is None else find_recipe(recipe),
        features=features,
        alignments=aligned,
        tokenizer=tokenizer,
        vocab=vocab,
        unknown=unknown,
        pitch=pitch,
        energy=energy,
        channel=channel,
        peak=peak,
        trim=trim,
        max_seconds=max_seconds,
        keep_audio=keep_audio,
    )
    output = None if quiet else output or sys.stderr
    with write_store(folder, afresh=refit, prune=prune) as writer:
        earlier, previous = Earlier(folder, writer.previous), None if refit else writer.previous
        carried = given or (previous.frontend if previous else Frontend())
        job = job_for(corpus, request, carried, given is not None, previous.fields.keys() if previous else set())
        if given:
            require_agreement(given, job)
        sizes = checked_splits(splits or {}, len(job.rows))
        if previous:
            require_same_store(job, earlier, sizes)
        with progress_bar(len(job.rows), output) as advance:
            outcome = Run(job, writer, earlier, workers).write(max_rejected, advance)
        commit(job, writer, outcome, sizes, earlier if previous else None, carried, fixed=given is not None)
        store = Corpus(open_store(folder))
    if output is not None:
        seconds = time.perf_counter() - started
        print(summary(store, sum(outcome.milliseconds) / 1000, outcome.unchanged, seconds), file=output)
    return store


def _require_outside(folder: Path, *sources: Path | None) -> None:
    """A store may gain fields from itself, as its files never change. No other source is written to."""
    target = folder.resolve()
    for source in filter(None, sources):
        if target.is_relative_to(source.resolve()) and not (
            target == source.resolve() and (source / MANIFEST).is_file()
        ):
            raise OptionError(
                f"{folder} is inside the source {source}, which is never written to. Put the store elsewhere."
            )
