"""The `melfeed` command: arguments and printing only."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import melfeed as mf

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _split_sizes(texts: list[str]) -> dict[str, float]:
    sizes = {}
    for text in texts:
        name, _, size = text.partition("=")
        try:
            sizes[name] = int(size) if size.isdecimal() else float(size)
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not like val=100 or val=0.05.", param_hint="--split") from None
    return sizes


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"melfeed {version('melfeed')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """The data layer for training speech models."""


@app.command()
def prepare(
    source: Annotated[Path, typer.Argument(help="A corpus: its folder or its manifest.", metavar="SOURCE")],
    store: Annotated[Path, typer.Argument(help="The folder to write: new, empty or a store.", metavar="STORE")],
    recipe: Annotated[
        str | None, _option("The model to prepare for. Default: all that the inputs allow.", "NAME")
    ] = None,
    features: Annotated[str | None, _option("The mel preset. Default: the recipe's own, or hifigan.", "PRESET")] = None,
    alignments: Annotated[Path | None, _option("A folder of TextGrids or HTS labels, or a CTM file.", "DIR")] = None,
    tier: Annotated[str | None, _option("The TextGrids' tier of phones, if it is not obvious.", "NAME")] = None,
    split: Annotated[list[str] | None, _option("Hold out a count or a share. Can be repeated.", "NAME=SIZE")] = None,
    pitch_min: Annotated[float | None, _option("The lowest pitch. Default: 50.", "HZ")] = None,
    pitch_max: Annotated[float | None, _option("The highest pitch. Default: 1100.", "HZ")] = None,
    tokenizer: Annotated[
        str | None, _option("characters, phones or english. Default: aligned phones, else characters.", "NAME")
    ] = None,
    vocab: Annotated[Path | None, _option("The model's own symbols: JSON, or one on each line.", "FILE")] = None,
    unknown: Annotated[str | None, _option("The symbol for any that the vocabulary lacks.", "SYMBOL")] = None,
    channel: Annotated[int | None, _option("Take this channel, from 0. Default: mix them.", "N")] = None,
    peak: Annotated[
        float | None, _option("Scale each recording's peak to this, such as 0.95; 0 for off.", "LEVEL")
    ] = None,
    trim: Annotated[
        float | None, _option("Cut silent edges, by the alignment or this far below the loudest; 0 for off.", "DB")
    ] = None,
    max_seconds: Annotated[
        float | None, _option("Cut longer recordings at the rests of their alignments.", "S")
    ] = None,
    keep_audio: Annotated[
        bool, typer.Option("--keep-audio", help="Store the audio too, for waveform augmentation.")
    ] = False,
    frontend: Annotated[Path | None, _option("Use a checkpoint's ids, preset and statistics.", "FILE")] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Renew an existing store's ids, statistics and splits.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove superseded files. No Loader may still be reading them.")
    ] = False,
    max_rejected: Annotated[
        float | None, _option("Fail if a larger share is unusable. Default: 0.05.", "SHARE")
    ] = None,
    max_mismatch: Annotated[
        float | None, _option("How far an alignment's end may be off. Default: 3.", "FRAMES")
    ] = None,
    threads: Annotated[int | None, _option("Default: all cores.", "N")] = None,
    format: Annotated[str | None, _option("The source's layout, if it is not recognised.", "NAME")] = None,
    root: Annotated[Path | None, _option("Where the files that the manifest names are now.", "DIR")] = None,
    columns: Annotated[str | None, _option("The columns of a list, such as id,speaker,text.", "NAMES")] = None,
    encoding: Annotated[str | None, _option("The manifest's encoding. Default: utf-8.", "NAME")] = None,
) -> None:
    """Derive a model's features from a corpus, into a store.

    \b
    Example:
      melfeed prepare LJSpeech-1.1 lj.melfeed --recipe fastspeech2 --alignments TextGrid --split val=100
    """
    names = None if columns is None else [name.strip() for name in columns.split(",")]
    mf.prepare(
        mf.open(source, format, root, **_given(columns=names, encoding=encoding)),
        store,
        recipe=recipe,
        features=features,
        alignments=alignments,
        tier=tier,
        pitch=_given(fmin=pitch_min, fmax=pitch_max),
        splits=_split_sizes(split or []),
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
        **_given(max_rejected=max_rejected, max_mismatch=max_mismatch),
    )


@app.command()
def demo(
    keep: Annotated[Path | None, _option("Keep the corpus and its store in this new folder.", "DIR")] = None,
) -> None:
    """Synthesise a small corpus, prepare it, and show its batches and their speed.

    \b
    Example:
      melfeed demo --keep demo
    """
    from melfeed.demo import run

    run(keep)


def main() -> None:
    """Run the command. Bad input ends it with a message and status 2."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="melfeed")
    except mf.MelfeedError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
