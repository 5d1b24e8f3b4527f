"""`melfeed prepare`."""

import logging
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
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
from melfeed.errors import OptionError, StorageError


def _split_sizes(texts: list[str]) -> dict[str, float]:
    sizes = {}
    for text in texts:
        name, _, size = text.partition("=")
        try:
            sizes[name] = int(size) if size.isdecimal() else float(size)
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not like val=100 or val=0.05.", param_hint="--split") from None
    return sizes


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise OptionError("--scheduler needs Dask. Run: pip install 'melfeed[dask]'") from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StorageError(f"--scheduler {scheduler}: {error}. Give the address that the scheduler printed.") from None
    logging.disable(logging.ERROR)  # Dask logs a traceback for a lost scheduler, which `prepare` reports itself
    try:
        with client:
            if not client.nthreads():
                print(f"Waiting for workers to join {scheduler}.", file=sys.stderr)
            yield client.get_executor(pure=False)
    finally:
        logging.disable(logging.NOTSET)


def prepare(
    source: Source,
    store: Annotated[str, typer.Argument(help="The folder or URL to write: new, empty or a store.", metavar="STORE")],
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
    storage: Annotated[str | None, option("Keep mel, linear and audio as float16 or int16.", "TYPE")] = None,
    frontend: Annotated[str | None, option("Use a checkpoint's ids, preset and statistics.", "FILE")] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Renew an existing store's ids, statistics and splits.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove superseded files. No Loader may still be reading them.")
    ] = False,
    max_rejected: Annotated[float | None, option("Fail if a larger share is unusable. Default: 0.05.", "SHARE")] = None,
    max_mismatch: Annotated[
        float | None, option("How far an alignment's end may be off. Default: the store's, or 3.", "FRAMES")
    ] = None,
    threads: Annotated[int | None, option("Default: one for each core, and more for a corpus at a URL.", "N")] = None,
    scheduler: Annotated[str | None, option("Run on this Dask cluster, such as tcp://head:8786.", "ADDRESS")] = None,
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
    corpus = mf.open(source, **opening(format, root, columns, encoding, allow_commands))
    with _cluster(scheduler) as executor:
        mf.prepare(
            corpus,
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
            storage=storage,
            frontend=frontend,
            prune=prune,
            refit=refit,
            threads=threads,
            executor=executor,
            output=sys.stdout,
            **given(max_rejected=max_rejected, max_mismatch=max_mismatch),
        )
