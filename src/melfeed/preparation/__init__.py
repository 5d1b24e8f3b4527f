"""Deriving the fields that a recipe needs, into a store."""

import sys
import time
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from melfeed.corpus.corpus import Corpus, as_corpus
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.store import open_store
from melfeed.corpus.writer import write_store
from melfeed.errors import OptionError, listing
from melfeed.features.presets import Preset
from melfeed.options import between, whole
from melfeed.preparation.alignments import Alignments
from melfeed.preparation.fitting import require_agreement, still_valid
from melfeed.preparation.job import job_for
from melfeed.preparation.reporting import progress_bar, summary
from melfeed.preparation.running import Run
from melfeed.preparation.splits import checked_splits
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe
from melfeed.threads import core_count


def prepare(
    corpus: Corpus,
    path: str | PathLike[str],
    *,
    recipe: str | Recipe | None = None,
    features: str | Preset | None = None,
    alignments: str | PathLike[str] | None = None,
    tier: str | None = None,
    max_mismatch: float = 3,
    pitch: Mapping[str, Any] | None = None,
    splits: Mapping[str, float] | None = None,
    frontend: Frontend | str | PathLike[str] | None = None,
    refit: bool = False,
    max_rejected: float = 0.05,
    threads: int | None = None,
    quiet: bool = False,
    output: TextIO | None = None,
) -> Corpus:
    """Derive what `recipe` needs and the corpus lacks, on all cores, into a store at `path`, and open that.

    An utterance that cannot be used is left out, named in the summary and recorded in `store.left_out`; more than
    the share `max_rejected` of them is an error. Statistics come from the training split alone. Preparing into an
    existing store keeps its ids, statistics and splits, unless `refit`. The progress bar and the summary go to
    `output`, by default standard error. docs/prepare.md describes every option.

    >>> import numpy as np, tempfile, melfeed as mf
    >>> corpus = mf.from_items([{"id": "a", "text": "hi", "audio": np.zeros(22050), "rate": 22050}])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     prepare(corpus, folder, recipe="tacotron2", quiet=True).lengths("mel")
    array([87])
    """
    started, folder = time.perf_counter(), Path(path).expanduser().absolute()
    if not len(as_corpus(corpus)):
        raise OptionError("the corpus has no utterances, so there is nothing to prepare.")
    chosen = None if recipe is None else find_recipe(recipe)
    workers = core_count() if threads is None else whole("threads", threads, 0)
    max_rejected, sizes = between("max_rejected", max_rejected, 0, 1), checked_splits(splits or {}, len(corpus))
    given = frontend if frontend is None or isinstance(frontend, Frontend) else Frontend.load(frontend)
    aligned = None
    if alignments is not None:
        aligned = Alignments(Path(alignments).expanduser().absolute(), tier, between("max_mismatch", max_mismatch, 0))
    for source in filter(None, (corpus.table.source, aligned.folder if aligned else None)):
        if folder.resolve().is_relative_to(source.resolve()):
            raise OptionError(
                f"{folder} is inside the source {source}, which is never written to. Put the store elsewhere."
            )
    output = None if quiet else output or sys.stderr
    with write_store(folder) as writer:
        previous = None if refit else writer.previous
        if previous and (new := sizes.keys() - Corpus(previous).splits.keys()):
            raise OptionError(
                f"{folder} has no split {listing(sorted(new))}, and its utterances keep their splits. "
                "Pass refit=True (--refit) to split them afresh."
            )
        earlier = given or (previous.frontend if previous else Frontend())
        job = job_for(corpus.table, chosen, features, pitch, aligned, earlier)
        if given:
            require_agreement(given, job)
        kept, changed = still_valid(earlier, job)
        run = Run(job, writer, kept, fixed=given is not None)
        if changed:
            run.notes.append(
                f"changed since the last run: {listing(changed)}; ids or statistics that follow from it are new"
            )
        with progress_bar(len(corpus), output) as advance:
            rows = run.write(corpus.rows, workers, max_rejected, advance)
        run.commit(rows, sizes, previous)
        store = Corpus(open_store(folder))
    if output is not None:
        print(summary(store, run.seconds, time.perf_counter() - started), file=output)
    return store
