"""Pictures of a corpus: the HTML report, plots, and its face in a notebook."""

from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from melfeed.corpus.corpus import Corpus
from melfeed.corpus.documents import read_start, replace_file, writing
from melfeed.errors import OptionError
from melfeed.options import as_path
from melfeed.recipes import Recipe

StrPath = str | PathLike[str]

_MARK = b'<meta name="generator" content="melfeed report">'


def write_report(
    corpus: Corpus | StrPath,
    path: StrPath,
    recipe: str | Recipe | None = None,
    *,
    alignments: StrPath | None = None,
    tier: str | None = None,
    subsampling: int | None = None,
    output: TextIO | None = None,
    **options: Any,
) -> Path:
    """Check a corpus, and write one HTML file that shows it and works offline. The options are those of `check`.

    An existing file is replaced only if it is empty or a report.

    >>> import melfeed as mf
    >>> corpus = mf.from_items([{"id": "a", "text": "Hello."}])
    >>> write_report(corpus, getfixture("tmp_path") / "report.html").name
    'report.html'
    """
    from melfeed import checking
    from melfeed.report.page import page

    _require_free(file := as_path("path", path))
    aligned = checking.alignments_at(alignments, tier)
    settings = checking.settings_of(recipe, aligned, subsampling)
    readable, problems = checking.opened(corpus, options)
    html = page(readable, checking.checked(readable, problems, settings, None, output), settings.recipe, aligned)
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
