"""Deriving the fields that a recipe needs, into a store."""

import sys
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from melfeed.corpus.corpus import Corpus, as_corpus
from melfeed.corpus.documents import MANIFEST
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.store.folder import folder_at
from melfeed.corpus.store.opening import open_store
from melfeed.corpus.store.writer import write_store
from melfeed.errors import OptionError
from melfeed.features.presets import Preset
from melfeed.io.urls import place_of
from melfeed.options import between, is_inside, whole
from melfeed.preparation.alignments import Alignments
from melfeed.preparation.committing import commit, require_same_store
from melfeed.preparation.designing import job_for
from melfeed.preparation.fitting import require_agreement, starting_frontend
from melfeed.preparation.reporting import progress_bar, summary
from melfeed.preparation.request import Request
from melfeed.preparation.reuse import Earlier
from melfeed.preparation.running import Run
from melfeed.preparation.splits import checked_splits
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe
from melfeed.spreading import on_executor, on_threads

StrPath = str | PathLike[str]


def prepare(
    corpus: Corpus,
    path: StrPath,
    *,
    recipe: str | Recipe | None = None,
    features: str | Preset | None = None,
    alignments: StrPath | None = None,
    tier: str | None = None,
    max_mismatch: float | None = None,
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
    storage: str | Mapping[str, str] | None = None,
    splits: Mapping[str, float] | None = None,
    frontend: Frontend | StrPath | None = None,
    refit: bool = False,
    prune: bool = False,
    max_rejected: float = 0.05,
    threads: int | None = None,
    executor: Executor | None = None,
    quiet: bool = False,
    output: TextIO | None = None,
) -> Corpus:
    """Derive what `recipe` needs and the corpus lacks, on all cores, into a store at `path`, and open that.

    An utterance that cannot be used is left out, named in the summary and recorded in `store.left_out`; more than
    the share `max_rejected` of them is an error. Statistics come from the training split alone. Preparing into an
    existing store does only the new work, and keeps its ids, statistics and splits unless `refit`. After a kill it goes
    on from the finished shards. With an `executor`, whose workers must see the corpus and `path`, the store is the
    same. The progress bar and the summary go to `output`, by default standard error. docs/prepare.md has every option.

    >>> import numpy as np, tempfile, melfeed as mf
    >>> corpus = mf.from_items([{"id": "a", "text": "hi", "audio": np.zeros(22050), "rate": 22050}])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     prepare(corpus, folder, recipe="tacotron2", quiet=True).lengths("mel")
    array([87])
    """
    started, folder = time.perf_counter(), folder_at(path)
    if not len(as_corpus(corpus)):
        raise OptionError("the corpus has no utterances, so there is nothing to prepare.")
    threads = None if threads is None else whole("threads", threads, 0)
    spread = None if executor is None else on_executor(executor)
    max_rejected, chosen = between("max_rejected", max_rejected, 0, 1), None if recipe is None else find_recipe(recipe)
    given = frontend if frontend is None or isinstance(frontend, Frontend) else Frontend.load(frontend)
    labels = None if alignments is None else place_of("alignments", alignments)
    if tier is not None and labels is None:
        raise OptionError(f"tier={tier!r} names a tier of the alignments. Give alignments= too.")
    _require_outside(folder.place, corpus.table.source, labels)
    output = None if quiet else output or sys.stderr
    with write_store(folder, afresh=refit, prune=prune) as writer:
        earlier, previous = Earlier(writer), None if refit else writer.previous
        options: dict[str, Any] = {
            "tier": None,
            "max_mismatch": 3,
            "splits": {},
            **(earlier.options if previous else {}),
        }
        options |= {
            k: v for k, v in {"tier": tier, "max_mismatch": max_mismatch, "splits": splits}.items() if v is not None
        }
        options["max_mismatch"] = between("max_mismatch", options["max_mismatch"], 0)
        request = Request(
            recipe=chosen,
            features=features,
            alignments=None if labels is None else Alignments(labels, options["tier"], options["max_mismatch"]),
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
            storage=storage,
            earlier=starting_frontend(given, previous.frontend if previous else None),
            fixed=given is not None,
            stored=previous.fields.keys() if previous else set(),
            remembered=options,
            cuts=earlier.work.get("cuts"),
            threads=threads,
        )
        job = job_for(corpus, request)
        if given:
            require_agreement(given, job)
        available = len(job.recordings(job.rows)[0])
        options["splits"] = checked_splits(options["splits"], available, new=splits is not None and not previous)
        if previous:
            require_same_store(job, earlier, options["splits"].keys() - earlier.options.get("splits", {}).keys(), prune)
        with progress_bar(len(job.rows), output) as advance:
            outcome = Run(job, writer, earlier, request.readers(job.remote), spread).write(max_rejected, advance)
        finishing = spread or on_threads(request.readers(False))
        manifest = commit(job, writer, outcome, request, earlier if previous else None, finishing)
        store = Corpus(open_store(folder, manifest))
    if output is not None:
        seconds = time.perf_counter() - started
        print(summary(store, outcome, writer.superseded_bytes, seconds), file=output)
    return store


def _require_outside(folder: Path | str, *sources: Path | str | None) -> None:
    """A store may gain fields from itself, as its files never change. No other source is written to."""
    for source in filter(None, sources):
        if is_inside(folder, source) and not (is_inside(source, folder) and MANIFEST in folder_at(folder).sizes()):
            raise OptionError(
                f"{folder} is inside the source {source}, which is never written to. Put the store elsewhere."
            )
