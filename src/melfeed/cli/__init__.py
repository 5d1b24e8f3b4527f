"""The `melfeed` command: arguments and printing only."""

import atexit
import gc
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import melfeed as mf
from melfeed.cli.check import check
from melfeed.cli.export import export
from melfeed.cli.info import info
from melfeed.cli.options import option
from melfeed.cli.prepare import prepare
from melfeed.cli.report import report
from melfeed.errors import printable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"melfeed {mf.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """The data layer for training speech models.

    Start with `melfeed demo`. For a corpus of your own, run `check` and then `prepare`. Each command's --help has
    examples.
    """


app.command()(prepare)
app.command()(check)
app.command()(info)
app.command()(report)
app.command()(export)


@app.command()
def demo(
    keep: Annotated[Path | None, option("Keep the corpus and its store in this new folder.", "DIR")] = None,
) -> None:
    """Synthesise a small corpus, prepare it and show its batches.

    \b
    Example:
      melfeed demo --keep demo
    """
    from melfeed.demo import run

    run(keep)


def main() -> None:
    """Run the command. Bad input ends it with a message and status 2."""
    # Collecting the many objects that Numba imports, now and at exit, is much of a short command's time.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(message)}\n"
    try:
        app(prog_name="melfeed")
    except mf.MelfeedError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
