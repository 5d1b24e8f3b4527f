"""Picking the values out of a TextGrid."""

import numpy as np
from numpy.typing import NDArray

from melfeed.jit import kernel

SPACE, QUOTE, EQUALS, BANG, BRACKET, BRACKET_END, CR, LF, PLUS, MINUS, POINT, ZERO, NINE = b' "=![]\r\n+-.09'
NUMBER, STRING, OPEN_STRING = b"ns?"


@kernel()
def scan(data: bytes, values: NDArray[np.uint8], kinds: NDArray[np.uint8]) -> tuple[int, int, int]:
    """Copy out the free-standing numbers and quoted strings, which are all that counts in either form.

    Each value goes to `values` with a NUL after it, and its kind to `kinds`, until `kinds` is full.
    `values` must be longer than `data`. Returns the counts of bytes written, values and bytes read.
    """
    size = len(data)
    at = written = count = 0
    while at < size and count < len(kinds):
        byte = data[at]
        if byte <= SPACE or byte == EQUALS:
            at += 1
        elif byte == QUOTE:
            kinds[count] = OPEN_STRING
            at += 1
            while at < size:
                byte = data[at]
                at += 1
                if byte == QUOTE:
                    if at == size or data[at] != QUOTE:
                        kinds[count] = STRING
                        break
                    at += 1  # a doubled quote stands for one
                if byte != CR or at == size or data[at] != LF:
                    values[written] = byte
                    written += 1
            values[written] = 0
            written += 1
            count += 1
        elif ZERO <= byte <= NINE or byte in (PLUS, MINUS, POINT):
            while at < size and data[at] > SPACE and data[at] != BANG:
                values[written] = data[at]
                written += 1
                at += 1
            values[written] = 0
            written += 1
            kinds[count] = NUMBER
            count += 1
        elif byte in (BANG, BRACKET):  # a comment, or an index such as [1]
            last = LF if byte == BANG else BRACKET_END
            while at < size and data[at] != last and data[at] != LF and data[at] != CR:
                at += 1
        else:  # a word; a quote inside it is not skipped, so that one left undoubled in a label shows
            while at < size and data[at] > SPACE and data[at] != EQUALS and data[at] != QUOTE:
                at += 1
    return written, count, at
