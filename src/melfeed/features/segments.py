"""Where a recording sounds, and where a long one can be cut."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError
from melfeed.features.spectrum import not_finite
from melfeed.options import between, whole

SILENCES = frozenset(
    {"", "sil", "SIL", "sp", "SP", "pau", "PAU", "AP", "sp1", "silB", "silE", "ssil", "h#", "!SIL", "<eps>"}
    | {f"<{label}>" for label in ("sil", "SIL", "SP", "AP")}
    | {f"{label}_{place}" for label in ("sil", "SIL") for place in "BEIS"}  # Kaldi's positions in a word
)

_HOP_SECONDS = 512 / 22050
_LEAST_GAP = 1e-6  # seconds: less is an error of arithmetic
_MARGIN = 0.5  # seconds that a span keeps of a rest that is too long to share
_SHORT_MARGIN = 0.1  # a margin of this many seconds costs half as much as none
_ONLY_SILENCE = 1e6

Span = tuple[float, float]


def loud_span(samples: NDArray[Any], rate: int, *, top_db: float) -> tuple[int, int]:
    """The start and stop of mono samples without the ends that are over `top_db` below the loudest frame.

    This is `librosa.effects.trim`, with frames that last at any rate as long as its own do at 22,050 Hz.

    >>> loud_span(np.repeat([0.0, 0.5, 0.0], 10240), 22050, top_db=40)
    (9728, 21504)
    """
    top_db = between("top_db", top_db, 0)
    hop = max(1, round(_HOP_SECONDS * whole("rate", rate)))
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise DataError(f"samples is {samples.dtype} {samples.shape}, but must be mono floats in [-1, 1].")
    count = len(samples) // hop
    blocks, tail = samples[: count * hop].reshape(count, hop), samples[count * hop :]
    sums = np.zeros(count + 4)
    sums[2:-2], sums[-2] = np.einsum("ij,ij->i", blocks, blocks), np.einsum("i,i", tail, tail)
    power = np.maximum((sums[:-3] + sums[1:-2] + sums[2:-1] + sums[3:]) / (4 * hop), 1e-10)
    if not math.isfinite(peak := power.max()):
        raise not_finite()
    loud = np.flatnonzero(power >= peak * 10 ** (-top_db / 10))
    return int(loud[0]) * hop, min(len(samples), (int(loud[-1]) + 1) * hop)


def cut_at_rests(
    labels: Sequence[str],
    starts: NDArray[Any],
    ends: NDArray[Any],
    end: float,
    *,
    max_seconds: float,
    max_phones: int | None = None,
) -> list[Span]:
    """Consecutive spans, in seconds, that cover 0 to `end`, each within the limits and cut only at rests.

    Long rests and even lengths are preferred. A gap is a rest, and each part of a rest counts as a phone.
    Two kinds of span are for the caller to leave out: the middle of a rest that is too long for its neighbours
    to share, and a stretch without rests that is over a limit, which comes back whole.

    >>> cut_at_rests(["a", "pau", "i"], np.array([0, 4, 6]), np.array([4, 6, 9]), 9, max_seconds=8)
    [(0.0, 5.0), (5.0, 9.0)]
    """
    max_seconds = between("max_seconds", max_seconds, 0.001)
    most = 2 * len(labels) + 1 if max_phones is None else whole("max_phones", max_phones)
    line = _Timeline(labels, starts, ends, between("end", end, 0), max_seconds, most)
    if line.reach(0.0) >= end:
        return [(0.0, float(end))]
    points, rests, tolls = line.candidates()
    costs, previous = np.full(len(points), np.inf), np.zeros(len(points), np.int64)
    costs[0] = 0
    for k, point in enumerate(points[:-1].tolist()):
        # Past its reach, a span may still cross the rest that it starts in, or one whole stretch of sound.
        reach = int(np.searchsorted(points, line.reach(point), "right"))
        ahead = slice(k + 1, max(reach, int(np.searchsorted(rests, rests[k], "right")), k + 2))
        lengths = np.square((points[ahead] - point) / max_seconds).clip(max=1)
        offers = costs[k] + tolls[ahead] + np.where(rests[ahead] == rests[k], _ONLY_SILENCE, lengths)
        previous[ahead][offers < costs[ahead]] = k
        np.minimum(costs[ahead], offers, out=costs[ahead])
    cuts, k = [float(end)], len(points) - 1
    while k:
        k, last = previous[k], k
        cuts += line.divide(points[k], points[last])[::-1] if rests[k] == rests[last] else [float(points[k])]
    return list(itertools.pairwise(reversed(cuts)))


class _Timeline:
    """The edges of all phones and gaps, and the runs of rests. One of no length stands at an end that has none."""

    def __init__(
        self, labels: Sequence[str], starts: NDArray[Any], ends: NDArray[Any], end: float, seconds: float, phones: int
    ) -> None:
        self.seconds, self.phones = seconds, phones
        edges, sounds = [0.0], []
        for label, start, stop in zip(labels, np.clip(starts, 0, end), np.clip(ends, 0, end), strict=True):
            if label:
                if start > edges[-1] + _LEAST_GAP:
                    edges.append(float(start))
                edges.append(max(edges[-1], float(stop)))
                sounds += [len(edges) - 2] * (label not in SILENCES and edges[-1] > edges[-2])
        if end > edges[-1] + _LEAST_GAP or len(edges) == 1:
            edges.append(end)
        self.edges = np.array([*edges[:-1], end])
        self.rests: list[Span] = []
        for before, after in itertools.pairwise([-1, *sounds, len(edges) - 1]):
            if after > before + 1 or before < 0 or after == len(edges) - 1:
                self.rests.append((float(self.edges[before + 1]), float(self.edges[after])))

    def reach(self, start: float) -> float:
        """The latest end of a span that starts here."""
        first = int(np.searchsorted(self.edges, start))
        last = first - (self.edges[first] > start) + self.phones
        stop = start + self.seconds
        stop = stop if stop - start <= self.seconds else math.nextafter(stop, 0)
        if last >= len(self.edges) - 1:
            return min(stop, float(self.edges[-1]))
        # A phone of no length counts for the spans on both sides of it.
        crowded = self.edges[last] == self.edges[last + 1]
        return min(stop, float(self.edges[last]) - _LEAST_GAP * bool(crowded))

    def candidates(self) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.float64]]:
        """The times worth cutting at, the rest that each is in, and the cost of a cut there.

        A cut costs over 1, which is more than evener lengths can save, so what fits is never cut in two.
        """
        found: dict[float, tuple[int, float]] = {}
        latest = after = 0.0
        for k, (low, high) in enumerate(self.rests):
            # If any cuts can share the rests out, those that are each as late as possible can.
            reach = self.reach(latest) if self.reach(latest) >= low else self.reach(after)
            latest, after = min(max(reach, low), high) if k else 0.0, high
            margin = min(_MARGIN, (high - low) / 2)
            for time in (low, low + margin, (low + high) / 2, high - margin, high, latest):
                found[time] = k, 1 + sum(_SHORT_MARGIN / (_SHORT_MARGIN + side) for side in (time - low, high - time))
        times = sorted(found)
        rests, tolls = zip(*map(found.__getitem__, times), strict=True)
        return np.array(times), np.array(rests), np.array(tolls)

    def divide(self, start: float, stop: float) -> list[float]:
        """The starts of spans within the limits that cover this much of a rest."""
        cuts = [float(start)]
        while cuts[-1] < (reach := self.reach(cuts[-1])) < stop:
            cuts.append(reach)
        return cuts
