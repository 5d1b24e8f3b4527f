"""`check`, for a corpus or for the files that should be one."""

from os import PathLike
from typing import Any

from melfeed import formats
from melfeed.checks.running import findings_of
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.findings import Finding
from melfeed.errors import OptionError, listing
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe


def check(corpus: Corpus | str | PathLike[str], recipe: str | Recipe | None = None, **options: Any) -> list[Finding]:
    """Read every utterance, and list what breaks the general rules or the recipe's.

    Given a path, with any options of `open`, it also lists every problem in the manifest.

    >>> import melfeed as mf
    >>> (finding,) = check(mf.from_items([{"id": "a", "tokens": [1, 2], "durations": [9]}]))
    >>> finding.id, finding.rule, finding.severity
    ('a', 'E22', 'error')
    """
    chosen = None if recipe is None else find_recipe(recipe)
    if isinstance(corpus, Corpus):
        if options:
            raise OptionError(f"{listing(list(options))}: these are options of `open`, and the corpus is open already.")
        return findings_of(corpus, chosen)
    readable, problems = formats.read(corpus, **options)
    return problems.findings + (findings_of(readable, chosen) if len(readable) else [])
