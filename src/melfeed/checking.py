"""`check`, for a corpus or for the files that should be one."""

from dataclasses import replace
from typing import Any, NamedTuple, TextIO

from melfeed import formats
from melfeed.checks.examining import Settings, implied
from melfeed.checks.rules import RULES
from melfeed.checks.running import findings_of
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.findings import MISALIGNED, UNREADABLE, Finding
from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.formats.problems import Problems
from melfeed.io.files import StrPath
from melfeed.io.urls import place_of
from melfeed.options import between, check_keywords, whole
from melfeed.preparation.alignments import Alignments
from melfeed.preparation.job import PHONES, SINGING, SPECTRA, TRACKS
from melfeed.preparation.reporting import progress_bar
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe
from melfeed.threads import core_count

_ABOUT_TEXT = frozenset(["E25", "E28", "E30", "W6", "W8", "W16"])


class Checked(NamedTuple):
    """What could be read of a corpus, what is wrong with it, and what it was held to."""

    corpus: Corpus
    findings: list[Finding]
    recipe: Recipe | None
    alignments: Alignments | None


def check(
    corpus: Corpus | StrPath,
    recipe: str | Recipe | None = None,
    *,
    alignments: StrPath | None = None,
    tier: str | None = None,
    max_mismatch: float = 3,
    subsampling: int | None = None,
    threads: int | None = None,
    output: TextIO | None = None,
    **options: Any,
) -> list[Finding]:
    """Read every utterance, and list what breaks the general rules or the recipe's.

    Given a path, with any options of `open`, it also lists every problem in the manifest. `alignments`, `tier` and
    `max_mismatch` are those of `prepare`. `subsampling` is the factor by which a CTC model shortens its input.
    A progress bar goes to `output`, if that is a terminal. docs/checks.md lists the rules.

    >>> import melfeed as mf
    >>> (finding,) = check(mf.from_items([{"id": "a", "tokens": [1, 2], "durations": [9]}]))
    >>> finding.id, finding.rule, finding.severity
    ('a', 'E22', 'error')
    """
    return checked(corpus, recipe, alignments, tier, max_mismatch, subsampling, threads, output, options).findings


def checked(
    source: Corpus | StrPath,
    recipe: str | Recipe | None,
    alignments: StrPath | None,
    tier: str | None,
    max_mismatch: float,
    subsampling: int | None,
    threads: int | None,
    output: TextIO | None,
    options: dict[str, Any],
) -> Checked:
    """`check`, for callers that go on to show the corpus."""
    aligned = None
    if alignments is not None:
        aligned = Alignments(place_of("alignments", alignments), tier, between("max_mismatch", max_mismatch, 0))
    elif tier is not None:
        raise OptionError(f"tier={tier!r} names a tier of the alignments. Give alignments= (--alignments) too.")
    settings = Settings(
        recipe=None if recipe is None else find_recipe(recipe),
        phones=None if aligned is None else lambda name, seconds, frame: aligned.read(name, seconds, frame).labels,
        subsampling=None if subsampling is None else whole("subsampling", subsampling),
    )
    workers = core_count() if threads is None else whole("threads", threads, 0)
    if isinstance(source, Corpus) and options:
        check_keywords("check", check, options)  # those of `open` come too late for it
    corpus, problems = (source, Problems()) if isinstance(source, Corpus) else formats.read(source, **options)
    return Checked(corpus, _findings(corpus, problems, settings, workers, output), settings.recipe, aligned)


def _findings(
    corpus: Corpus, problems: Problems, settings: Settings, workers: int, output: TextIO | None
) -> list[Finding]:
    """The manifest's problems, then those of the utterances."""
    if not len(corpus):
        return problems.findings
    settings = replace(settings, recipe=implied(corpus.table, settings.recipe))
    table = corpus.table if settings.recipe is None else settings.recipe.view(corpus.table)
    lacking = _lacking_fields(table, settings)
    with progress_bar(len(corpus), output) as advance:
        findings = findings_of(Corpus(table, corpus.rows), settings, workers, advance)
    lines = problems.places({finding.id for finding in findings})
    for position, finding in enumerate(findings):
        placed = finding.file or finding.rule in (MISALIGNED, UNREADABLE)  # whose messages name the file
        if finding.id in lines and (finding.rule in _ABOUT_TEXT or not placed):
            findings[position] = replace(finding, file=lines[finding.id][0], line=lines[finding.id][1])
    return problems.findings + lacking + findings


def _lacking_fields(table: Table, settings: Settings) -> list[Finding]:
    """One finding for the fields that the recipe needs, if `prepare` could not derive them either."""
    has, derivable = table.columns.keys(), list[str]()
    if settings.phones and "audio" not in has:
        raise OptionError("alignments are checked against recordings, and the corpus has none. Leave alignments out.")
    derivable += ["tokens", "tones"] if "text" in has else []
    derivable += [*SPECTRA, *TRACKS] if "audio" in has else []
    derivable += [*PHONES, *SINGING] if settings.phones else []
    if settings.recipe is not None:
        future: dict[str, Any] = {**dict.fromkeys(derivable), **table.columns}
        try:
            settings.recipe.require(replace(table, columns=future))
        except OptionError as error:
            return [RULES["E32"].finding("", error)]
    return []
