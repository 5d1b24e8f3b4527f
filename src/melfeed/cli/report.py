"""`melfeed report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from melfeed.cli.options import (
    Alignments,
    AllowCommands,
    Columns,
    Encoding,
    Format,
    MaxMismatch,
    Recipe,
    Root,
    Source,
    Subsampling,
    Threads,
    Tier,
    opening,
)
from melfeed.errors import printable


def report(
    source: Source,
    output: Annotated[
        Path, typer.Option("-o", "--output", help="The file to write: new, or an earlier report.", metavar="FILE")
    ] = Path("report.html"),
    recipe: Recipe = None,
    alignments: Alignments = None,
    tier: Tier = None,
    max_mismatch: MaxMismatch = 3,
    subsampling: Subsampling = None,
    threads: Threads = None,
    format: Format = None,
    root: Root = None,
    columns: Columns = None,
    encoding: Encoding = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Write one HTML page to look at a corpus, and listen to it.

    \b
    Examples:
      melfeed report lj.melfeed
      melfeed report LJSpeech-1.1 -o report.html --alignments TextGrid
    """
    from melfeed.report import write_report

    file = write_report(
        source,
        output,
        recipe,
        alignments=alignments,
        tier=tier,
        max_mismatch=max_mismatch,
        subsampling=subsampling,
        threads=threads,
        output=sys.stderr,
        **opening(format, root, columns, encoding, allow_commands),
    )
    print(f"Wrote {printable(file)} ({file.stat().st_size / 1e6:.1f} MB). Open it in a browser.")
