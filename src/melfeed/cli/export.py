"""`melfeed export`."""

from pathlib import Path
from typing import Annotated

import typer

import melfeed as mf
from melfeed.cli.options import AllowCommands, Columns, Encoding, Format, Root, Source, opening, option


def export(
    source: Source,
    dest: Annotated[Path, typer.Argument(help="The folder to write: new or empty.", metavar="DEST")],
    format: Annotated[
        str, option("The layout to write: kaldi, lhotse, ljspeech, nemo, paddlespeech or parquet.", "NAME")
    ],
    split: Annotated[str | None, option("Export only this split.", "NAME")] = None,
    source_format: Format = None,
    root: Root = None,
    columns: Columns = None,
    encoding: Encoding = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Write a corpus or a store in another tool's layout.

    \b
    Examples:
      melfeed export LJSpeech-1.1 data/train --format kaldi
      melfeed export lj.melfeed validation --format parquet --split val
    """
    corpus = mf.open(source, **opening(source_format, root, columns, encoding, allow_commands))
    corpus = corpus if split is None else corpus.split(split)
    mf.export(corpus, dest, format)
    print(f"Exported {len(corpus):,} utterances to {dest}, as {format}.")
