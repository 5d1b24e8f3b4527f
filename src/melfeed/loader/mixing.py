"""Mixes of corpora, and how often each utterance is drawn."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from melfeed.chance import total
from melfeed.corpus.arrays import Arrays
from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.joining import require_same_frontend
from melfeed.corpus.padding import Array, Integers, pad
from melfeed.errors import DataError, OptionError
from melfeed.options import between
from melfeed.planning.draws import Weights


@dataclass(frozen=True)
class Mix:
    """Corpora, and each one's share of the utterances in an epoch. Get one from `mix`."""

    corpora: tuple[Corpus, ...]
    shares: tuple[float, ...] | None


def mix(corpora: Sequence[Corpus], weights: Sequence[float] | None = None) -> Mix:
    """Several corpora for one Loader. Their frontends must agree.

    An epoch has their summed size, and `weights` are their shares of it. Within a corpus, utterances come as
    evenly as its share allows. With no weights, each comes once.

    >>> import melfeed as mf
    >>> a, b = (mf.from_items({"id": f"{c}{k}", "tokens": [1], "mel": [[0.0]]} for k in range(2)) for c in "ab")
    >>> (batch,) = mf.Loader(mix([a, b], weights=[3, 1]), "tacotron2", batch_size=4)
    >>> sorted(name[0] for name in batch["ids"])
    ['a', 'a', 'a', 'b']
    """
    if not isinstance(corpora, Sequence) or not corpora or not all(isinstance(c, Corpus) for c in corpora):
        raise OptionError(f"corpora={corpora!r:.80} must be a list of corpora, as `open` gives them.")
    require_same_frontend([corpus.frontend for corpus in corpora])
    if weights is None:
        return Mix(tuple(corpora), None)
    values = [between("weights", weight, 0, 1e100) for weight in weights] if isinstance(weights, Iterable) else []
    if len(values) != len(corpora) or not any(values):
        raise OptionError(f"weights={weights} must be one number for each of the {len(corpora)} corpora, not all 0.")
    return Mix(tuple(corpora), tuple(value / math.fsum(values) for value in values))  # `sum` differs between Pythons


def weights_of(
    parts: Sequence[Corpus], shares: Sequence[float] | None, labels: Integers | None, strength: float
) -> Weights | None:
    """How often each row of these corpora, joined, is drawn. None if each simply comes once.

    `labels` are the groups to balance: at `strength` 1 each gets the same share, and at 0 its own.
    """
    if shares is None and labels is None and not any("weight" in part.fields for part in parts):
        return None
    expected = np.concatenate([_own_weights(part) for part in parts])
    if len(parts) == 1 and shares is None and labels is None:
        return Weights(expected)
    corpus = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    groups = corpus
    if labels is not None:
        groups = np.unique(labels + (0 if shares is None else corpus * (labels.max() + 1)), return_inverse=True)[1]
        totals = np.bincount(groups, expected)
        # Rounded, since machines differ in the last bit of a power.
        expected *= (np.where(totals > 0, totals, 1) ** -strength).astype(np.float32)[groups]
    if shares is not None:
        totals = np.bincount(corpus, expected, len(parts))
        for number in np.flatnonzero((totals == 0) & (np.array(shares) > 0)):
            raise OptionError(f"corpus {number} of the mix has a share but no utterance to draw. Take it out.")
        expected *= (np.array(shares) / np.where(totals > 0, totals, 1))[corpus]
    return Weights(expected * (len(expected) / (total(expected) or 1)), groups)


def _own_weights(corpus: Corpus) -> NDArray[np.float64]:
    if "weight" not in corpus.fields:
        return np.ones(len(corpus))
    weights = _numbers(corpus, "weight", "A weight is one number").astype(np.float64)
    for k in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        raise DataError(f"its weight is {weights[k]}. It must be 0 or more.", corpus.table.ids.get(corpus.rows[k]))
    return weights


def labels_of(corpus: Corpus, field: str) -> Integers:
    """For each utterance, a number that stands for its value of a field such as speaker or language."""
    column = corpus.table.column(field)
    if isinstance(column, Texts):  # by name, so that the numbers do not depend on rows outside the view
        values = np.argsort(np.argsort(column.labels[1]))[column.labels[0][corpus.rows]]
    else:
        values = _numbers(corpus, field, "Grouping needs one name or number")
    return np.unique(values, return_inverse=True)[1]


def _numbers(corpus: Corpus, field: str, rule: str) -> Array:
    """A field of one number for each utterance, which `with_field` gives as an array of one."""
    column = corpus.table.column(field)
    if isinstance(column, Numbers):
        return column.take(corpus.rows)
    if not len(corpus):
        return np.empty(0)
    if isinstance(column, Arrays) and column.get(int(corpus.rows[0])).shape == (1,):  # before reading all of a mel
        spans = column.locate(corpus.rows)
        if (spans.lengths == 1).all():
            return pad(spans)[:, 0]
    held = "text" if isinstance(column, Texts) else "arrays"
    raise OptionError(f"the field {field!r} holds {held}. {rule} for each utterance.")
