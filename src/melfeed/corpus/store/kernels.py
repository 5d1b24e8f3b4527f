"""The loops that find a store's rows in its mapped files, verify them, and widen those of a smaller type."""

import mmap
from typing import Any

import numpy as np
from numba import carray, types
from numpy.typing import NDArray

from melfeed.corpus.padding_kernels import Bytes, Floats, Integers, memcpy, pointer, prefetch, segment_of
from melfeed.jit import kernel

Sums = NDArray[np.uint32]

# The columns of a table of files. ADDRESS is 0 until the file is mapped, and PROBE where probes do not work.
END, FIRST, OFFSETS_AT, VALUES_AT, CAPACITY, ADDRESS, PROBE = range(7)
# What `find` says. Damage is given as the row's position, from 0.
SOUND, UNMAPPED, UNVERIFIED = -1, -2, -3

_madvise = types.ExternalFunction("madvise", types.intc(types.int64, types.int64, types.intc))
_WILLNEED, _POPULATE_READ, _PAGE = mmap.MADV_WILLNEED, 22, mmap.PAGESIZE
_ADVISED = 128 << 10  # Linux reads no more than a device's read-ahead for one call, and this is the usual least
_VERIFIED_AT_ONCE = 256 << 10  # below this, getting the GIL back costs more than verifying
_WORDS = 256


@kernel()
def checksum(address: int, size: int) -> np.uint32:
    """The checksum of `size` bytes, as docs/store.md defines it. Unlike a library's, a kernel can call it."""
    total, count = np.uint64(size), size // 4
    for start in range(0, count, _WORDS):
        for line in range(0, 4 * _WORDS, 64):
            prefetch(address + 4 * start + 4096 + line)
        words = carray(pointer(address + 4 * start), min(_WORDS, count - start), np.uint32)
        factor = np.uint32((2 * start + 1) * 0x9E3779B1)
        for k in range(len(words)):
            total += np.uint64(words[k]) * np.uint64(np.uint32(factor + k * 0x3C6EF362))
    tail, last = carray(pointer(address + 4 * count), size % 4, np.uint8), np.uint64(0)
    for k in range(len(tail)):
        last |= np.uint64(tail[k]) << np.uint64(8 * k)
    total += last * np.uint64(np.uint32((2 * count + 1) * 0x9E3779B1))
    return np.uint32((total * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32))


@kernel()
def checksums(addresses: Integers, sizes: Integers, out: Sums) -> None:
    for i in range(len(addresses)):
        out[i] = checksum(addresses[i], sizes[i])


@kernel(inline="always")
def _advise(start: int, end: int) -> None:
    """Have the system start reading these bytes alone. To touch them would read far around them too."""
    for at in range(start - start % _PAGE, end, _ADVISED):
        _madvise(at, min(_ADVISED, end - at), _WILLNEED)


@kernel()
def enter(files: Integers, numbers: Integers, addresses: Integers, sizes: Integers) -> None:
    """Put files that were just mapped into the table.

    A file's last byte tells whether it has been cut since. Reading past a cut would kill the process.
    """
    for i in range(len(numbers)):
        file, end = files[numbers[i]], addresses[i] + sizes[i]
        offsets = addresses[i] + file[OFFSETS_AT]
        _advise(offsets, offsets + min(8 * (file[END] - file[FIRST] + 1), _ADVISED))
        _advise(end - 1, end)
    for i in range(len(numbers)):
        last = addresses[i] + sizes[i] - 1
        files[numbers[i], PROBE] = 0 if _is_cut(last) else last
    for i in range(len(numbers)):  # last, since it tells other threads that the rest is there
        files[numbers[i], ADDRESS] = addresses[i]


@kernel(inline="always")
def _is_cut(last: int) -> bool:
    """Whether a mapped file has lost its last byte. That is never 0, as the rest of a cut page is."""
    return bool(_madvise(last & -_PAGE, 1, _POPULATE_READ) or not carray(pointer(last), 1, np.uint8)[0])


@kernel()
def place(rows: Integers, files: Integers, width: int, addresses: Integers, lengths: Integers) -> int:
    """Fill in each row's address and length, which then lie within its file whatever that holds."""
    probed = np.full(64, -1, np.int64)
    for i in range(len(rows)):
        number = segment_of(files, rows[i])
        file = files[number]
        if file[ADDRESS] == 0:
            return UNMAPPED
        if probed[number % 64] != number and file[PROBE] and _is_cut(file[PROBE]):
            return i
        probed[number % 64] = number
        offsets = carray(pointer(file[ADDRESS] + file[OFFSETS_AT] + 8 * (rows[i] - file[FIRST])), 2, np.int64)
        start, end = offsets[0], offsets[1]
        if not 0 <= start <= end <= file[CAPACITY]:
            return i
        addresses[i], lengths[i] = file[ADDRESS] + file[VALUES_AT] + start * width, end - start
    return SOUND


@kernel()
def verify(rows: Integers, known: Any, width: int, addresses: Integers, lengths: Integers) -> int:
    """Hold the rows that were not read before to the index.

    `known` holds the addresses of the index's lengths and checksums, and of a bit for each row that has passed.
    """
    for i in range(len(rows)):
        passed, bit = carray(pointer(known[2] + rows[i] // 8), 1, np.uint8), 1 << rows[i] % 8
        if not passed[0] & bit:
            length = carray(pointer(known[0] + 8 * rows[i]), 1, np.int64)[0]
            expected = carray(pointer(known[1] + 4 * rows[i]), 1, np.uint32)[0]
            if lengths[i] != length or checksum(addresses[i], length * width) != expected:
                return i
            passed[0] |= bit  # a race can only lose a bit, and then that row is verified again
    return SOUND


@kernel(nogil=False)
def find(
    rows: Integers, files: Integers, known: Any, width: int, addresses: Integers, lengths: Integers
) -> tuple[int, int]:
    """`place`, and `verify` if that is quick. It gives what they say, and the longest length."""
    status = place(rows, files, width, addresses, lengths)
    if status != SOUND:
        return status, 0
    longest = unverified = 0
    for i in range(len(rows)):
        for at in range(0, min(lengths[i] * width, 512), 64):  # short rows would each wait for memory in turn
            prefetch(addresses[i] + at)
        longest = max(longest, lengths[i])
        if not carray(pointer(known[2] + rows[i] // 8), 1, np.uint8)[0] & 1 << rows[i] % 8:
            unverified += lengths[i] * width + 1
    if unverified > _VERIFIED_AT_ONCE:
        return UNVERIFIED, longest
    return verify(rows, known, width, addresses, lengths) if unverified else SOUND, longest


@kernel()
def read_ahead(rows: Integers, files: Integers, width: int) -> int:
    """Have the system start reading these rows from the disk."""
    addresses, lengths = np.empty_like(rows), np.empty_like(rows)
    status = place(rows, files, width, addresses, lengths)
    for i in range(len(rows) if status == SOUND else 0):
        _advise(addresses[i], addresses[i] + lengths[i] * width)
    return status


@kernel()
def gather(addresses: Integers, sizes: Integers, out: Bytes) -> None:
    """Lay runs of bytes end to end."""
    at = np.int64(out.ctypes.data)
    for i in range(len(addresses)):
        memcpy(at, addresses[i], sizes[i])
        at += sizes[i]


@kernel()
def widen(addresses: Integers, counts: Integers, scales: Floats, out: Floats) -> None:
    """Start each row of `out` with `counts` values as float32: of int16 times `scales`, or without those of float16."""
    for i in range(len(addresses)):
        row, values = out[i], carray(pointer(addresses[i]), counts[i], np.int16)
        if len(scales):
            for k in range(len(values)):
                row[k] = np.float32(values[k]) * scales[i]
            continue
        # Numba has no float16. A finite one's bits, put in a float32's places, lack only the exponent's bias.
        # The smallest are scaled instead, since a subnormal float32 is slow, and 0 where a program flushes those.
        for k in range(len(values)):
            size, sign = np.int32(values[k] & 0x7FFF), np.uint32(np.int32(values[k]) & 0x80000000)
            small = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
            bits = small if size < 0x400 else np.uint32((size << 13) + (112 << 23))
            row[k] = np.uint32(bits | sign).view(np.float32)
