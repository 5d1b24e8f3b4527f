"""`melfeed prepare`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import melfeed as mf
from melfeed.cli.options import (
    Alignments,
    AllowCommands,
    Columns,
    Encoding,
    Format,
    Root,
    Source,
    Tier,
    given,
    opening,
    option,
)


def _split_sizes(texts: list[str]) -> dict[str, float]:
    sizes = {}
    for text in texts:
        name, _, size = text.partition("=")
        try:
            sizes[name] = int(size) if size.isdecimal() else float(size)
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not like val=100 or val=0.05.", param_hint="--split") from None
    return sizes


def prepare(
    source: Source,
    store: Annotated[Path, typer.Argument(help="The folder to write: new, empty or a store.", metavar="STORE")],
    recipe: Annotated[
        str | None, option("The model to prepare for. Default: all that the inputs allow.", "NAME")
    ] = None,
    features: Annotated[str | None, option("The mel preset. Default: the recipe's own, or hifigan.", "PRESET")] = None,
    alignments: Alignments = None,
    tier: Tier = None,
    split: Annotated[list[str] | None, option("Hold out a count or a share. Can be repeated.", "NAME=SIZE")] = None,
    pitch_min: Annotated[float | None, option("The lowest pitch. Default: 50.", "HZ")] = None,
    pitch_max: Annotated[float | None, option("The highest pitch. Default: 1100.", "HZ")] = None,
    tokenizer: Annotated[
        str | None, option("characters, phones or english. Default: aligned phones, else characters.", "NAME")
    ] = None,
    vocab: Annotated[Path | None, option("The model's own symbols: JSON, or one on each line.", "FILE")] = None,
    unknown: Annotated[str | None, option("The symbol for any that the vocabulary lacks.", "SYMBOL")] = None,
    channel: Annotated[int | None, option("Take this channel, from 0. Default: mix them.", "N")] = None,
    peak: Annotated[
        float | None, option("Scale each recording's peak to this, such as 0.95; 0 for off.", "LEVEL")
    ] = None,
    trim: Annotated[
        float | None, option("Cut silent edges, by the alignment or this far below the loudest; 0 for off.", "DB")
    ] = None,
    max_seconds: Annotated[float | None, option("Cut longer recordings at the rests of their alignments.", "S")] = None,
    keep_audio: Annotated[
        bool, typer.Option("--keep-audio", help="Store the audio too, for waveform augmentation.")
    ] = False,
    frontend: Annotated[Path | None, option("Use a checkpoint's ids, preset and statistics.", "FILE")] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Renew an existing store's ids, statistics and splits.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove superseded files. No Loader may still be reading them.")
    ] = False,
    max_rejected: Annotated[float | None, option("Fail if a larger share is unusable. Default: 0.05.", "SHARE")] = None,
    max_mismatch: Annotated[
        float | None, option("How far an alignment's end may be off. Default: 3.", "FRAMES")
    ] = None,
    threads: Annotated[int | None, option("Default: all cores.", "N")] = None,
    format: Format = None,
    root: Root = None,
    columns: Columns = None,
    encoding: Encoding = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Derive a model's features from a corpus, into a store.

    \b
    Example:
      melfeed prepare LJSpeech-1.1 lj.melfeed --recipe fastspeech2 --alignments TextGrid --split val=100
    """
    mf.prepare(
        mf.open(source, **opening(format, root, columns, encoding, allow_commands)),
        store,
        recipe=recipe,
        features=features,
        alignments=alignments,
        tier=tier,
        pitch=given(fmin=pitch_min, fmax=pitch_max),
        splits=_split_sizes(split) if split else None,
        tokenizer=tokenizer,
        vocab=vocab,
        unknown=unknown,
        channel=channel,
        peak=peak,
        trim=trim,
        max_seconds=max_seconds,
        keep_audio=keep_audio,
        frontend=frontend,
        prune=prune,
        refit=refit,
        threads=threads,
        output=sys.stdout,
        **given(max_rejected=max_rejected, max_mismatch=max_mismatch),
    )
