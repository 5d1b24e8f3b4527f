"""Running rules over a corpus."""

from collections.abc import Callable
from contextlib import closing
from itertools import chain

import numpy as np

from melfeed.checks import comparing
from melfeed.checks.checksums import work_file_findings
from melfeed.checks.examining import Examiner, Measures, Settings, Shapes
from melfeed.checks.rules import RULES
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.findings import NO_TOKENS, Finding
from melfeed.errors import DataError
from melfeed.recipes import Asr, Recipe, Singing
from melfeed.recipes.rows import Context, Rows
from melfeed.threads import ordered_map

_ROWS_IN_A_TASK = 16
_LENGTHS_AT_ONCE = 4096
_MEASURES = np.dtype([("fingerprint", "i8"), ("rate", "i8"), ("channels", "i4"), ("size", "i4"), ("span", "f4")])


def findings_of(
    corpus: Corpus, settings: Settings, threads: int = 0, advance: Callable[[], None] = lambda: None
) -> list[Finding]:
    """What breaks the rules, in the corpus's order. Of a sound utterance, only a few numbers stay in memory."""
    examiner = Examiner(corpus.table, settings)
    threads *= examiner.gains_by_threads
    found: dict[int, list[Finding]] = {}
    kinds: dict[Shapes, int] = {}
    measures, shape_codes = np.zeros(len(corpus), _MEASURES), np.zeros(len(corpus), np.int64)

    def examine(start: int) -> list[tuple[list[Finding], Measures, Shapes]]:
        return [examiner(row) for row in corpus.rows[start : start + _ROWS_IN_A_TASK].tolist()]

    starts = range(0, len(corpus), _ROWS_IN_A_TASK)
    with closing(ordered_map(examine, starts, threads=threads, ahead=4 * threads)) as results:
        for position, (findings, measured, shapes) in enumerate(chain.from_iterable(results)):
            measures[position], shape_codes[position] = measured, kinds.setdefault(shapes, len(kinds))
            if findings:
                found[position] = findings
            advance()

    def finding(position: int, code: str, value: object) -> Finding:
        row = int(corpus.rows[position])
        file = examiner.file_of(row) if code.startswith("W") or code == "E29" else None
        return RULES[code].finding(corpus.table.ids.get(row), value, file)

    for position, code, value in comparing.odd_shapes(shape_codes, list(kinds), corpus):
        found[position], measures["span"][position] = [finding(position, code, value)], 0  # it explains the rest
    copies = list(comparing.duplicates(measures["fingerprint"], corpus))
    measures["span"][[position for position, _, _ in copies]] = 0
    for position, code, value in chain(
        copies,
        comparing.minority(measures["rate"], "W14"),
        comparing.minority(measures["channels"], "W15"),
        comparing.odd_paces(measures["size"], measures["span"], examiner.pace_unit, corpus),
    ):
        found.setdefault(position, []).append(finding(position, code, value))
    general = [] if settings.screening else work_file_findings(corpus.table)
    return general + [entry for position in sorted(found) for entry in found[position]]


def screened(corpus: Corpus, recipe: Recipe) -> tuple[Corpus, list[Finding]]:
    """The utterances that a Loader keeps, as the recipe's own system would, and the errors of the others."""
    errors: list[Finding] = []
    if isinstance(recipe, Singing) and recipe.validate:
        findings = findings_of(corpus, Settings(recipe=recipe, screening=True))
        errors = [finding for finding in findings if finding.severity == "error"]
    elif isinstance(recipe, Asr):
        for start in range(0, len(corpus), _LENGTHS_AT_ONCE):
            errors += _empty_targets(
                Rows(corpus.table, corpus.rows[start : start + _LENGTHS_AT_ONCE], Context()), recipe
            )
    return corpus.without(errors), errors


def _empty_targets(rows: Rows, recipe: Asr) -> list[Finding]:
    """From lengths alone, so that a Loader starts at once."""
    try:
        empty = rows.take(recipe.empty_targets(rows))
    except DataError as error:
        if len(rows) == 1:
            return [RULES["E23"].finding(rows.ids[0], error.reason)]
        halves = np.array_split(np.arange(len(rows)), 2)
        return [finding for half in halves for finding in _empty_targets(rows.take(half), recipe)]
    return [RULES[NO_TOKENS].finding(name, "it has an empty target") for name in empty.ids]
