"""Writing a corpus in other tools' layouts, with a module for each."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from os import PathLike
from pathlib import Path

from melfeed.corpus.corpus import Corpus, as_corpus
from melfeed.corpus.documents import writing
from melfeed.errors import MelfeedWarning, OptionError, listing, unknown_choice
from melfeed.formats.writers.job import Job
from melfeed.options import as_path, is_inside

# Each has `check(job)`, which refuses what cannot be written and names the fields that can, and `write(job, fields)`.
WRITERS = ("kaldi", "lhotse", "ljspeech", "nemo", "paddlespeech", "parquet")


def export(corpus: Corpus, dest: str | PathLike[str], format: str) -> Path:
    """Write a corpus into a new or empty folder, in another tool's layout, and return that folder.

    `format` is kaldi, lhotse, ljspeech, nemo, paddlespeech or parquet. A `MelfeedWarning` names the fields that it
    cannot hold. An export that fails leaves nothing behind.

    >>> import melfeed as mf
    >>> corpus = mf.from_items([{"id": "a", "text": "Hello.", "audio": [0.0, 0.5], "rate": 8000}])
    >>> folder = export(corpus, getfixture("tmp_path"), "ljspeech")
    >>> (folder / "metadata.csv").read_text()
    'a|Hello.|Hello.\\n'
    """
    corpus, folder = as_corpus(corpus), as_path("dest", dest)
    if format not in WRITERS:
        raise unknown_choice("format", format, WRITERS)
    if not len(corpus):
        raise OptionError("the corpus has no utterances, so there is nothing to export.")
    writer = import_module(f"{__name__}.{format}")
    with writing(folder):
        job = Job(corpus, format, _free(folder, corpus.table.source))
        fields = writer.check(job)
        with _unfinished(job):
            writer.write(job, fields)
            if lost := [name for name in corpus.fields if name not in fields]:
                job.note(f"{format} cannot hold {listing(lost, 50)}, so the export lacks it. Parquet holds any field.")
            for note in job.notes.values():
                warnings.warn(note, MelfeedWarning, stacklevel=2)
    return folder


def _free(folder: Path, source: Path | str | None) -> Path:
    """The destination's real path, if it may be written to."""
    real = folder.resolve()
    if source is not None and is_inside(folder, source):
        raise OptionError(f"{folder} is inside the source {source}, which is never written to. Export elsewhere.")
    if real.exists() and not real.is_dir():
        raise OptionError(f"{folder} is a file, so it is left alone. Name a new or empty folder.")
    if real.exists() and (names := sorted(path.name for path in real.iterdir())):
        raise OptionError(f"{folder} holds {listing(names, 3)}, so it is left alone. Name a new or empty folder.")
    return real


@contextmanager
def _unfinished(job: Job) -> Iterator[None]:
    """Files are written in a hidden folder, so that not even a killed export looks like a whole one."""
    made = [folder for folder in (job.dest, *job.dest.parents) if not folder.exists()]
    job.folder.mkdir(parents=True)  # of two exports that race, one fails here
    try:
        yield
        for path in sorted(job.folder.iterdir(), key=Path.is_file):  # manifests last
            path.rename(job.dest / path.name)
    finally:
        shutil.rmtree(job.folder)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()  # only while they are empty
