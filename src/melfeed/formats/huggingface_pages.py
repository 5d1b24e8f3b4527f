"""Where each value of a Parquet column of bytes lies in its file.

pyarrow reads a row group at a time, which is hundreds of recordings. But Parquet's plain and dictionary encodings keep
each value in one piece, and Snappy's writers pack every 64 KiB on its own, so one recording can be read alone.
"""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from melfeed.corpus.padding import Integers
from melfeed.io.files import OpenFile

_BLOCK = 1 << 16
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3  # kinds of page
_PLAIN, _RUNS, _INDEXED = 0, 3, (2, 8)  # encodings
_MOST_SNAPPY = 32  # it cannot shrink data by more than 22 to 1


class Page(NamedTuple):
    """`size` bytes that lie at `offset` as they are, or packed by Snappy in blocks that begin at `starts`."""

    offset: int
    size: int
    starts: Integers | None = None

    def read(self, file: OpenFile, start: int, count: int) -> bytes:
        if start + count > self.size:
            raise ValueError("a value runs past its page")
        if self.starts is None or not count:
            return file.read(self.offset + start, count)
        import pyarrow as pa

        first, last = start // _BLOCK, -(-(start + count) // _BLOCK)
        size = min(last * _BLOCK, self.size) - first * _BLOCK
        packed = file.read(self.offset + int(self.starts[first]), int(self.starts[last] - self.starts[first]))
        stated = bytes([size >> shift & 127 | 128 for shift in (0, 7, 14, 21)] + [size >> 28])
        return bytes(pa.decompress(stated + packed, size, "snappy").slice(start - first * _BLOCK, count))


Place = tuple[Page, int, int]  # a value's page, its start there and its size


def places_in(file: OpenFile, chunk: Any, depth: int) -> list[Place | None]:
    """The place of each row's value in one row group's column, or None for a null.

    `chunk` is the column's metadata, and `depth` its highest definition level. Any other codec or encoding, and any
    damage, raises a ValueError or a LookupError.
    """
    if chunk.compression not in ("UNCOMPRESSED", "SNAPPY"):
        raise ValueError(f"{chunk.compression} unpacks only as a whole")
    places: list[Place | None] = []
    dictionary: list[Place] = []
    position = (chunk.has_dictionary_page and chunk.dictionary_page_offset) or chunk.data_page_offset
    with open(file.descriptor, "rb", 4096, closefd=False) as stream:
        while len(places) < chunk.num_values:
            stream.seek(position)
            header = _thrift(stream)
            kind, size, stored, start = header[1], header[2], header[3], stream.tell()
            details = header[{_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}[kind]]
            count, position, packed = details[1], start + stored, chunk.compression == "SNAPPY"
            if count > chunk.num_values - len(places):
                raise ValueError("a page has more values than its column")
            if kind == _DICTIONARY:
                dictionary = list(_plain(file, _page(file, start, stored, size, packed), 0, count))
                continue
            if kind == _DATA_V2:  # its levels are never packed
                levels, encoding, used = file.read(start, details[5]), details[4], 0
                skip = len(levels)
                page = _page(file, start + skip, stored - skip, size - skip, packed and details.get(7, True))
            else:
                page, encoding, levels, used = _page(file, start, stored, size, packed), details[2], b"", 0
                if depth:
                    if details[3] != _RUNS:
                        raise ValueError("its levels are in an old encoding")
                    levels = page.read(file, 4, int.from_bytes(page.read(file, 0, 4), "little"))
                    used = 4 + len(levels)
            present = [level == depth for level in _runs(levels, depth.bit_length(), count)]
            if encoding == _PLAIN:
                values = list(_plain(file, page, used, sum(present)))
            elif encoding in _INDEXED:
                data = page.read(file, used, page.size - used) or b"\0"
                values = [dictionary[index] for index in _runs(data[1:], data[0], sum(present))]
            else:
                raise ValueError(f"encoding {encoding} does not keep values in one piece")
            values.reverse()
            places += [values.pop() if there else None for there in present]
    return places


def _page(file: OpenFile, offset: int, stored: int, size: int, packed: bool) -> Page:
    if not packed or not size:
        return Page(offset, size)
    from melfeed.formats.huggingface_kernels import find_blocks

    data = file.read(offset, stored)
    if _varint(head := io.BytesIO(data)) != size or size > _MOST_SNAPPY * stored:
        raise ValueError("a page misstates its size")
    starts = np.empty(-(-size // _BLOCK) + 1, np.int64)
    if not find_blocks(np.frombuffer(data, np.uint8), head.tell(), size, _BLOCK, starts):
        raise ValueError("a page unpacks only as a whole")
    return Page(offset, size, starts)


def _plain(file: OpenFile, page: Page, start: int, count: int) -> Iterator[Place]:
    """Values that each follow their size."""
    for _ in range(count):
        size = int.from_bytes(page.read(file, start, 4), "little")
        yield page, start + 4, size
        start += 4 + size
    if start > page.size:
        raise ValueError("a value runs past its page")


def _runs(data: bytes, bits: int, count: int) -> list[int]:
    """Small numbers, in runs of one value or of eights packed bit to bit."""
    stream, numbers = io.BytesIO(data), [0] * (0 if bits else count)
    while (wanted := count - len(numbers)) > 0:
        length, packed = divmod(_varint(stream), 2)
        if packed:
            for _ in range(min(length, -(-wanted // 8))):
                eight = int.from_bytes(stream.read(bits), "little")
                numbers += [eight >> (bits * k) & ((1 << bits) - 1) for k in range(8)]
        else:
            numbers += [int.from_bytes(stream.read(-(-bits // 8)), "little")] * min(length, wanted)
    return numbers[:count]


def _thrift(stream: BinaryIO, depth: int = 0) -> dict[int, Any]:
    """A page header's numbers, flags and inner records, by field number. Its strings are skipped."""
    fields: dict[int, Any] = {}
    number = 0
    while head := stream.read(1)[0]:
        step, kind = divmod(head, 16)
        number = number + step if step else _varint(stream) >> 1
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):
            fields[number] = _varint(stream) >> 1  # the lowest bit is the sign, and only checksums are negative
        elif kind == 8:
            stream.seek(_varint(stream), io.SEEK_CUR)
        elif kind == 12 and depth < 3:
            fields[number] = _thrift(stream, depth + 1)
        else:
            raise ValueError(f"a page's header has a field of type {kind}")
    return fields


def _varint(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 42, 7):
        byte = stream.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("a number is too long")
