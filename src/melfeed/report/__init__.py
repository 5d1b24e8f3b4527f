"""Pictures of a corpus: the HTML report, plots, and its face in a notebook."""

from pathlib import Path
from typing import Any, TextIO

from melfeed.corpus.corpus import Corpus
from melfeed.corpus.documents import read_start, replace_file, writing
from melfeed.errors import OptionError
from melfeed.io.files import StrPath
from melfeed.options import as_path
from melfeed.recipes import Recipe

_MARK = b'<meta name="generator" content="melfeed report">'


def write_report(
    corpus: Corpus | StrPath,
    path: StrPath,
    recipe: str | Recipe | None = None,
    *,
    alignments: StrPath | None = None,
    tier: str | None = None,
    max_mismatch: float = 3,
    subsampling: int | None = None,
    threads: int | None = None,
    output: TextIO | None = None,
    **options: Any,
) -> Path:
    """Check a corpus, and write one HTML file that shows it and works offline. The options are those of `check`.

    An existing file is replaced only if it is empty or a report.

    >>> import tempfile, melfeed as mf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(mf.from_items([{"id": "a", "text": "Hello."}]), f"{folder}/report.html").name
    'report.html'
    """
    from melfeed.checking import checked
    from melfeed.report.page import page

    _require_free(file := as_path("path", path))
    html = page(*checked(corpus, recipe, alignments, tier, max_mismatch, subsampling, threads, output, options))
    _require_free(file)
    with writing(file):
        replace_file(file, html.encode(errors="backslashreplace"))
    return file


def _require_free(file: Path) -> None:
    with writing(file):
        if not file.parent.is_dir():
            raise OptionError(f"the folder {file.parent} does not exist. Make it, or write the report elsewhere.")
        if file.exists() and not (file.is_file() and (not (start := read_start(file)) or _MARK in start)):
            raise OptionError(f"{file} exists and is not a report, so it is left alone. Name a new file.")
