"""The rules that compare utterances with each other. Each yields positions, with a code and the value found."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from melfeed.checks.examining import Shapes
from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.corpus import TRAIN, Corpus
from melfeed.corpus.findings import UNEQUAL, UNREADABLE
from melfeed.corpus.padding import Array, Integers

Faults = Iterator[tuple[int, str, object]]

FEWEST_FOR_A_PACE, FEWEST_FOR_A_SPEAKER = 5, 8
LEAST_PACE_RATIO = 1.8
PACE_DEVIATIONS = 4
PAUSE = 1.5  # seconds that a breath or a drawn-out word may add to a short utterance
_MAD_TO_DEVIATION = 1.4826


def groups_of(corpus: Corpus, field: str) -> tuple[Array, list[str]]:
    """Each utterance's index into the distinct values of a field, and those values. With no such field, none."""
    column = corpus.table.columns.get(field)
    if isinstance(column, Texts):
        return column.labels[0][corpus.rows], column.labels[1]
    if isinstance(column, Numbers):
        values, codes = np.unique(column.take(corpus.rows), return_inverse=True)
        return codes, [str(value) for value in values.tolist()]
    return np.zeros(len(corpus), np.int32), []


def odd_shapes(codes: Integers, kinds: list[Shapes], corpus: Corpus) -> Faults:
    """`codes` gives each utterance's index into `kinds`."""
    votes: dict[str, Counter[tuple[int, ...]]] = {}
    for kind, count in zip(kinds, np.bincount(codes, minlength=len(kinds)).tolist(), strict=True):
        for name, shape in kind:
            votes.setdefault(name, Counter())[shape] += count
    usual = {name: counter.most_common(1)[0][0] for name, counter in votes.items()}
    odd = [next(((name, shape) for name, shape in kind if shape != usual[name]), None) for kind in kinds]
    for position in np.flatnonzero(np.array([found is not None for found in odd], bool)[codes]).tolist():
        name, shape = odd[codes[position]] or ("", ())
        if corpus.fields[name].axis == "utterance":
            mine, theirs = (" by ".join(map(str, sizes)) for sizes in (shape, usual[name]))
            yield position, UNEQUAL, f"its {name} has length {mine}, but others have {theirs}"
        else:
            mine, theirs = (", ".join(["length", *map(str, sizes)]) for sizes in (shape, usual[name]))
            remedy = "Arrays must be time-major and made with the same settings."
            yield position, UNREADABLE, f"its {name} has shape ({mine}), but other utterances have ({theirs}). {remedy}"


def duplicates(fingerprints: Integers, corpus: Corpus) -> Faults:
    """The first copy stands, or the first held-out one, so that leaving the others out changes no test set."""
    splits, names = groups_of(corpus, "split")
    trains = np.array([name == TRAIN for name in names] or [True])[splits]
    order = np.lexsort((trains, fingerprints))
    ordered = fingerprints[order]
    for place in (np.flatnonzero((ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)) + 1).tolist():
        copy, first = int(order[place]), int(order[ordered.searchsorted(ordered[place])])
        original = corpus.table.ids.get(corpus.rows[first])
        if splits[copy] == splits[first]:
            yield copy, "W7", original
        else:
            yield copy, "E29", (original, names[splits[copy]], names[splits[first]])


def minority(values: Integers, code: str) -> Faults:
    """The known values that differ from the most common one."""
    distinct, counts = np.unique_counts(values[values > 0])
    if len(distinct) > 1:
        usual = distinct[counts.argmax()]
        for position in np.flatnonzero((values > 0) & (values != usual)).tolist():
            yield position, code, (values[position], usual)


def odd_paces(sizes: Array, spans: Array, unit: str, corpus: Corpus) -> Faults:
    """Speakers with too few utterances to have a pace of their own are compared with the whole corpus."""
    paces, known = sizes / np.where(spans > 0, spans, np.inf), np.flatnonzero(spans > 0)
    if len(known) < FEWEST_FOR_A_PACE or not paces.any():
        return
    speakers, names = groups_of(corpus, "speaker")
    known = known[np.argsort(speakers[known], kind="stable")]
    everyone = _usual(paces[known])
    for group in np.split(known, np.flatnonzero(np.diff(speakers[known])) + 1):
        own = bool(names) and np.count_nonzero(paces[group]) >= FEWEST_FOR_A_SPEAKER
        usual, ratio = _usual(paces[group]) if own else everyone
        who = f"speaker {names[speakers[group[0]]]}" if own else "the corpus"
        odd = (paces[group] < usual / ratio) | (paces[group] > usual * ratio)
        for position in group[odd & (abs(spans[group] - sizes[group] / usual) > PAUSE)].tolist():
            yield position, "W8", (paces[position], unit, who, usual)


def _usual(paces: Array) -> tuple[float, float]:
    """The median, and by what factor a pace may be off it. Texts with no letter have no say."""
    logs = np.log(paces[paces > 0])
    middle = float(np.median(logs))
    deviation = _MAD_TO_DEVIATION * float(np.median(abs(logs - middle)))
    return np.exp(middle), max(LEAST_PACE_RATIO, np.exp(PACE_DEVIATIONS * deviation))
