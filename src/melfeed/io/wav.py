"""Where a wav file's samples lie.

libsndfile silently reads a cut wav short, and a size field of 0 as no samples, so sizes are checked here.
"""

import struct
from typing import BinaryIO, NamedTuple

from melfeed.errors import DataError
from melfeed.io.files import cut_short

_PCM, _EXTENSIBLE = 1, 0xFFFE
_MOST_CHUNKS = 1000


class WavLayout(NamedTuple):
    """The place of the samples, in bytes, and how they are coded."""

    offset: int
    size: int
    rate: int
    channels: int
    plain: bool  # little-endian 16-bit integers, which need no decoder
    sized: bool  # false if the size field holds 0


def wav_layout(file: BinaryIO, file_size: int, name: str) -> WavLayout | None:
    """Walk the chunks of a RIFF, RIFX or RF64 file up to its samples. None for any other kind of file."""
    head = file.read(12)
    if head[:4] not in (b"RIFF", b"RIFX", b"RF64") or head[8:] != b"WAVE":
        return None
    order = ">" if head[:4] == b"RIFX" else "<"
    rate = channels = 0
    plain, long_size, offset = False, None, 12
    for _ in range(_MOST_CHUNKS):
        chunk = file.read(34)
        if len(chunk) < 8:
            break
        kind, size = struct.unpack_from(order + "4sI", chunk)
        offset += 8
        if kind == b"fmt " and len(chunk) == 34:
            code, channels, rate, _, block, bits, inner_code = struct.unpack_from(order + "HHIIHH8xH", chunk, 8)
            pcm = (inner_code if code == _EXTENSIBLE else code) == _PCM
            plain = pcm and order == "<" and bits == 16 and block == 2 * channels > 0 and 0 < rate < 2**31
        elif kind == b"ds64" and len(chunk) >= 24:
            long_size = struct.unpack_from("<Q", chunk, 16)[0]
        elif kind == b"data":
            if long_size is not None and size == 0xFFFFFFFF:
                size = long_size
            present = file_size - offset
            sized = size > 0 or chunk[8:12] in (b"LIST", b"id3 ")  # tags after a clip that is truly empty
            if not sized or (size > present and _is_placeholder(size)):
                size = present
            if size > present:
                raise cut_short(name, size, present, "bytes of samples")
            return WavLayout(offset, size, rate, channels, plain, sized)
        offset += size + size % 2
        file.seek(offset)
    raise DataError(f"{name}: the wav file is cut short or damaged before its samples. Copy it again.")


def _is_placeholder(size: int) -> bool:
    """Writers to a pipe cannot go back to fill in the size. They put 2 GiB or 4 GiB, or just under."""
    return any(0 <= limit - size <= 0x10000 for limit in (2**31, 2**32))
