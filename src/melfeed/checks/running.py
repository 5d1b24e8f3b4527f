"""Running rules over a corpus."""

from collections.abc import Iterator, Sequence

import numpy as np

from melfeed.checks.rule import Rule
from melfeed.checks.rules import rules_for, screening_rules
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.findings import UNREADABLE, Finding
from melfeed.errors import DataError
from melfeed.recipes import Asr, Recipe
from melfeed.recipes.rows import Context, Rows

_ROWS_AT_ONCE = 32


def findings_of(corpus: Corpus, recipe: Recipe | None) -> list[Finding]:
    """What breaks the rules, in the corpus's order."""
    table = corpus.table
    if recipe is not None:
        recipe.require(table := recipe.view(table))
    return _run(Corpus(table, corpus.rows), recipe, rules_for(recipe), _ROWS_AT_ONCE)


def screened(corpus: Corpus, recipe: Recipe) -> tuple[Corpus, list[Finding]]:
    """The utterances that a Loader keeps, and the errors of those that it leaves out."""
    if not (rules := screening_rules(recipe)):
        return corpus, []
    at_once = 4096 if isinstance(recipe, Asr) else _ROWS_AT_ONCE  # its one rule reads only lengths
    errors = [finding for finding in _run(corpus, recipe, rules, at_once) if finding.severity == "error"]
    unusable = {finding.id for finding in errors}
    return corpus.select([name not in unusable for name in corpus.ids]) if errors else corpus, errors


def _run(corpus: Corpus, recipe: Recipe | None, rules: Sequence[Rule], at_once: int) -> list[Finding]:
    findings: list[Finding] = []
    for start in range(0, len(corpus), at_once):
        rows = Rows(corpus.table, corpus.rows[start : start + at_once], Context())
        if found := list(_judge(rows, recipe, rules)):
            places = {name: place for place, name in enumerate(rows.ids)}
            findings += sorted(found, key=lambda finding: places[finding.id])
    return findings


def _judge(rows: Rows, recipe: Recipe | None, rules: Sequence[Rule]) -> Iterator[Finding]:
    pending = list(rules)
    while pending and len(rows):
        try:
            fires, values = pending[0].test(rows, recipe)
        except DataError as error:
            if error.utterance is None or error.utterance not in rows.ids:
                raise
            yield Finding(error.utterance, UNREADABLE, error.reason)
            rows = rows.take(np.array([name != error.utterance for name in rows.ids]))
            continue
        rule = pending.pop(0)
        for k in np.flatnonzero(fires).tolist():
            message = rule.message.format(value=None if values is None else values[k], recipe=recipe)
            yield Finding(rows.ids[k], rule.code, message, rule.severity)
        if rule.severity == "error" and fires.any():
            rows = rows.take(~fires)
