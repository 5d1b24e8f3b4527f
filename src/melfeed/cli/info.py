"""`melfeed info`."""

import json
from collections.abc import Iterator
from typing import Any

import melfeed as mf
from melfeed.cli.options import (
    SHOWN,
    AllowCommands,
    Columns,
    Encoding,
    Format,
    Json,
    Recipe,
    Root,
    Source,
    opening,
)
from melfeed.errors import listing, printable


def info(
    source: Source,
    recipe: Recipe = None,
    as_json: Json = False,
    format: Format = None,
    root: Root = None,
    columns: Columns = None,
    encoding: Encoding = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Show a corpus's size, speakers, splits and fields.

    \b
    Examples:
      melfeed info LJSpeech-1.1
      melfeed info lj.melfeed --recipe fastspeech2 --json
    """
    summary = mf.info(mf.open(source, **opening(format, root, columns, encoding, allow_commands)), recipe)
    print(json.dumps(summary, indent=2) if as_json else "\n".join(printable(line.rstrip()) for line in _lines(summary)))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    from melfeed.report.wording import facts, field_rows

    rows = [("source", summary["source"])] * bool(summary["source"]) + facts(summary)
    left_out = [str(mf.Finding(**finding)) for finding in summary["left_out"]]
    rows += [("", reason) for reason in left_out[:SHOWN]]
    if len(left_out) > SHOWN:
        rows.append(("", f"and {listing([finding['id'] for finding in summary['left_out'][SHOWN:]])}"))
    yield from (f"{name:<11} {text}" for name, text in rows)
    yield ""
    table = field_rows(summary)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths, strict=True)) for row in table)
    if figures := summary.get("statistics"):
        yield from ("", "Of the utterances that a Loader keeps, in batches of 28:")
        yield from (f"  {name:<22} {round(value, 4):,}" for name, value in figures.items())
