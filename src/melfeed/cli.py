"""The `melfeed` command: arguments and printing only."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import melfeed as mf

app = typer.Typer(
    help="The data layer for training speech models.",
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


@app.command()
def prepare(
    source: Annotated[Path, typer.Argument(help="A corpus: its folder or its manifest.", metavar="SOURCE")],
    store: Annotated[Path, typer.Argument(help="The folder to write: new, empty or a store.", metavar="STORE")],
    recipe: Annotated[
        str | None, _option("The model to prepare for. Default: all that the inputs allow.", "NAME")
    ] = None,
    features: Annotated[str | None, _option("The mel preset. Default: the recipe's own, or hifigan.", "PRESET")] = None,
    alignments: Annotated[Path | None, _option("A folder of TextGrids, searched at any depth.", "DIR")] = None,
    tier: Annotated[str | None, _option("The TextGrids' tier of phones, if it is not obvious.", "NAME")] = None,
    split: Annotated[list[str] | None, _option("Hold out a count or a share. Can be repeated.", "NAME=SIZE")] = None,
    pitch_min: Annotated[float | None, _option("The lowest pitch. Default: 50.", "HZ")] = None,
    pitch_max: Annotated[float | None, _option("The highest pitch. Default: 1100.", "HZ")] = None,
    frontend: Annotated[Path | None, _option("Use a checkpoint's ids, preset and statistics.", "FILE")] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Renew an existing store's ids, statistics and splits.")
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
        frontend=frontend,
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
