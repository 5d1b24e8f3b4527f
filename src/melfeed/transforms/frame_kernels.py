"""Normalising, warping and masking a (T, D) matrix in one call, and its deltas and moments."""

import numpy as np
from numpy.typing import NDArray

from melfeed.chance_kernels import draw
from melfeed.jit import kernel
from melfeed.transforms.frames import TIME_MASK, WARP

Floats = NDArray[np.float32]


@kernel()
def _below(limit: int, stream: int, index: int) -> int:
    """The `index`th number of a random stream, in [0, limit)."""
    return draw(stream, index) * limit >> 31


@kernel(forceinline=True)
def _cubic(distance: float) -> float:
    """Keys's cubic with a = -1/2."""
    d = abs(distance)
    if d < 1:
        return (1.5 * d - 2.5) * d * d + 1
    return ((2.5 - 0.5 * d) * d - 4) * d + 2 if d < 2 else 0.0


@kernel(fastmath={"contract"})
def _resize(x: Floats, shift: Floats, scale: Floats, out: Floats) -> None:
    """Stretch (x - shift) * scale over the rows of `out` as Pillow's bicubic does: wider when shrinking."""
    if len(x) == len(out):
        for t in range(len(out)):
            for d in range(len(shift)):
                out[t, d] = (x[t, d] - shift[d]) * scale[d]
        return
    step = len(x) / len(out)
    reach, pace = 2 * max(step, 1.0), 1 / max(step, 1.0)
    for t in range(len(out)):
        centre, total = (t + 0.5) * step, 0.0
        for d in range(len(shift)):
            out[t, d] = 0
        for row in range(max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), len(x))):
            weight = np.float32(_cubic((row + 0.5 - centre) * pace))
            total += float(weight)
            for d in range(len(shift)):
                out[t, d] += weight * (x[row, d] - shift[d])
        norm = np.float32(1 / total)
        for d in range(len(shift)):
            out[t, d] *= norm * scale[d]


@kernel()
def _warp(x: Floats, shift: Floats, scale: Floats, limit: int, stream: int, out: Floats) -> None:
    centre = moved = 0
    if len(x) > 2 * limit > 0:
        centre = limit + _below(len(x) - 2 * limit, stream, 0)
        moved = centre - limit + 1 + _below(2 * limit, stream, 1)
    _resize(x[:centre], shift, scale, out[:moved])
    _resize(x[centre:], shift, scale, out[moved:])


@kernel(fastmath={"reassoc"})
def _sum(x: Floats) -> float:
    flat, total = x.ravel(), 0.0
    for i in range(len(flat)):
        total += flat[i]
    return total


@kernel(fastmath={"reassoc"})
def _fill(x: Floats, rows: tuple[int, int], columns: tuple[int, int], value: np.float32) -> float:
    """Set a rectangle to `value`, and return by how much the matrix's sum grew."""
    change = 0.0
    for t in range(rows[0], rows[1]):
        band = x[t, columns[0] : columns[1]]
        for d in range(len(band)):
            change += value - band[d]
            band[d] = value
    return change


@kernel()
def edit(x: Floats, shift: Floats, scale: Floats, edits: NDArray[np.int64], bits: int, out: Floats) -> None:
    """Write (x - shift) * scale to `out`, and apply each (kind, limit, count, zero, salt) row of `edits`."""
    frames, bands = out.shape
    leads = len(edits) > 0 and edits[0, 0] == WARP  # then the first pass warps as it normalises
    _warp(x, shift, scale, edits[0, 1] if leads else 0, bits ^ edits[0, 4] if leads else 0, out)
    total = np.nan
    for i in range(int(leads), len(edits)):
        kind, limit, count, zero, stream = (
            edits[i, 0],
            edits[i, 1],
            edits[i, 2],
            edits[i, 3],
            bits ^ edits[i, 4],
        )
        if kind == WARP:
            _warp(out.copy(), np.zeros_like(shift), np.ones_like(scale), limit, stream, out)
            total = np.nan
            continue
        size = frames if kind == TIME_MASK else bands
        if not zero and np.isnan(total):
            total = _sum(out)
        for mask in range(count if limit else 0):
            width = _below(min(limit, size), stream, 2 * mask)
            start = _below(size - width + 1, stream, 2 * mask + 1)
            rows = (start, start + width) if kind == TIME_MASK else (0, frames)
            columns = (0, bands) if kind == TIME_MASK else (start, start + width)
            total += _fill(out, rows, columns, np.float32(0 if zero else total / out.size))


@kernel()
def moments(x: Floats, mean: NDArray[np.float64], variance: NDArray[np.float64]) -> None:
    """Each column's mean and variance, into arrays of zeros. A constant column gives exactly itself and 0."""
    for t in range(len(x)):
        for d in range(len(mean)):
            step = np.float64(x[t, d]) - x[0, d]
            mean[d] += step
            variance[d] += step * step
    for d in range(len(mean)):
        variance[d] = variance[d] / len(x) - (mean[d] / len(x)) ** 2
        mean[d] = mean[d] / len(x) + x[0, d]


@kernel()
def deltas(x: Floats, window: int, out: Floats) -> None:
    """Fill `out`, (T, order + 1, D) and all zeros, with x and its successive deltas."""
    frames, orders, bands = out.shape
    for t in range(frames):
        for d in range(bands):
            out[t, 0, d] = x[t, d]
    norm = window * (window + 1) * (2 * window + 1) / 3
    for order in range(1, orders):
        for t in range(frames):
            for i in range(1, window + 1):
                later, earlier = out[min(t + i, frames - 1), order - 1], out[max(t - i, 0), order - 1]
                target, weight = out[t, order], np.float32(i / norm)
                for d in range(bands):
                    target[d] += weight * (later[d] - earlier[d])
