"""`melfeed check`."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from melfeed.cli.options import (
    SHOWN,
    Alignments,
    AllowCommands,
    Columns,
    Encoding,
    Format,
    Json,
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

if TYPE_CHECKING:
    from melfeed.corpus.findings import Finding


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _verdict(findings: Sequence[Finding], utterances: int) -> str:
    counts = Counter(finding.severity for finding in findings)
    found = f"{_counted(counts['error'], 'error')} and {_counted(counts['warning'], 'warning')}"
    return f"Checked {_counted(utterances, 'utterance')}: {found if findings else 'no problems'}."


def check(
    source: Source,
    recipe: Recipe = None,
    alignments: Alignments = None,
    tier: Tier = None,
    max_mismatch: MaxMismatch = 3,
    subsampling: Subsampling = None,
    as_json: Json = False,
    threads: Threads = None,
    format: Format = None,
    root: Root = None,
    columns: Columns = None,
    encoding: Encoding = None,
    allow_commands: AllowCommands = False,
) -> None:
    """List every problem in a corpus or a store.

    The status is 0 if there are none or only warnings, 1 if there are errors, and 2 if it cannot run.

    \b
    Examples:
      melfeed check LJSpeech-1.1 --recipe fastspeech2 --alignments TextGrid
      melfeed check lj.melfeed --json
    """
    from melfeed.checking import checked
    from melfeed.checks.rules import grouped

    options = opening(format, root, columns, encoding, allow_commands)
    corpus, findings, *_ = checked(
        source, recipe, alignments, tier, max_mismatch, subsampling, threads, sys.stderr, options
    )
    if as_json:
        print("[", end="")
        for position, finding in enumerate(findings):
            print("," * bool(position), json.dumps(asdict(finding)), sep="\n", end="")
        print("\n]")
    else:
        for rule, found in grouped(findings):
            colour = "red" if rule.severity == "error" else "yellow"
            typer.secho(f"{rule.code} {rule.title}: {_counted(len(found), rule.severity)}", fg=colour, bold=True)
            print(*(f"  {printable(finding)}" for finding in found[:SHOWN]), sep="\n")
            print(f"  ... and {len(found) - SHOWN:,} more, which --json lists.\n" * (len(found) > SHOWN))
        print(_verdict(findings, len(corpus)))
    if any(finding.severity == "error" for finding in findings):
        raise typer.Exit(1)
