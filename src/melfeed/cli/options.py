"""What several commands share."""

from typing import Annotated, Any

import typer

SHOWN = 5  # of a list of findings


def option(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def given(**options: Any) -> dict[str, Any]:
    """The options that the user gave."""
    return {name: value for name, value in options.items() if value is not None}


# Strings, since a Path would make s3:/ of s3://.
Source = Annotated[
    str, typer.Argument(help="A corpus: the path or URL of its folder or its manifest.", metavar="SOURCE")
]
Format = Annotated[str | None, option("The source's layout, if it is not recognised.", "NAME")]
Root = Annotated[str | None, option("Where the files that the manifest names are now.", "DIR")]
Columns = Annotated[str | None, option("The columns of a list, such as id,speaker,text.", "NAMES")]
Encoding = Annotated[str | None, option("The manifest's encoding. Default: utf-8.", "NAME")]
Recipe = Annotated[str | None, option("The model that it is for, such as fastspeech2, vits or asr.", "NAME")]
Alignments = Annotated[str | None, option("A folder of TextGrids or HTS labels, or a CTM file.", "DIR")]
Tier = Annotated[str | None, option("The TextGrids' tier of phones, if it is not obvious.", "NAME")]
Subsampling = Annotated[int | None, option("By how much a CTC model shortens its input, such as 4.", "N")]
MaxMismatch = Annotated[float, option("How far an alignment's end may be off. Default: 3.", "FRAMES")]
Threads = Annotated[int | None, option("How many threads to use. Default: one for each core.", "N")]
Json = Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")]
AllowCommands = Annotated[
    bool, typer.Option("--allow-commands", help="Run the shell commands in a wav.scp that you trust.")
]


def opening(
    format: str | None, root: str | None, columns: str | None, encoding: str | None, allow_commands: bool = False
) -> dict[str, Any]:
    """The keywords of `open`."""
    names = None if columns is None else [name.strip() for name in columns.split(",")]
    return given(format=format, root=root, columns=names, encoding=encoding, allow_commands=allow_commands or None)
