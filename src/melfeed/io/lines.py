"""Text files as people save them: with a byte-order mark, any line ending and stray blank lines."""

import os
import zlib
from collections.abc import Iterator

from melfeed.errors import DataError, OptionError
from melfeed.io.files import StrPath, open_text, read_bytes, unreadable

LONGEST_LINE = 1 << 24  # characters; an hour of speech with its alignment takes about a million
_BLOCK = 1 << 20


def read_text(path: StrPath, *, encoding: str = "utf-8") -> str:
    r"""A file's text, with no byte-order mark and with every line ending as `\n`.

    >>> path = getfixture("tmp_path") / "text"
    >>> _ = path.write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    >>> read_text(path)
    'one\ntwo'
    """
    data = read_bytes(path)
    try:
        text = _tidy(data.decode(encoding))
    except LookupError:
        raise _no_encoding(encoding) from None
    except UnicodeDecodeError as error:
        before = _tidy(error.object[: error.start].decode(encoding, "replace"))
        raise _not_text(path, before, error.object[error.start], encoding) from None
    if "\0" in text:  # UTF-16 without a mark and zeroed blocks both decode as UTF-8
        raise _not_text(path, text[: text.index("\0")], 0, encoding)
    return text


def text_blocks(path: StrPath, *, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """What `read_text` gives, in runs of whole lines, each with its first line's number. A .gz file is unpacked."""
    packed, number = os.fspath(path).endswith(".gz"), 1
    try:
        with open_text(path, encoding) as file:
            while text := file.read(_BLOCK):
                text = _tidy(text + file.readline(LONGEST_LINE + 1))
                if "\0" in text:
                    raise _not_text(path, text[: text.index("\0")], 0, encoding, number)
                if len(text) - (last := text.rfind("\n", 0, -1) + 1) > LONGEST_LINE:
                    line = number + text.count("\n", 0, last)
                    raise DataError(
                        f"{path}, line {line}: it is longer than the limit of {LONGEST_LINE:,} characters. "
                        "Write one utterance on each line."
                    )
                yield number, text
                number += text.count("\n")
    except LookupError:
        raise _no_encoding(encoding) from None
    except UnicodeError as error:
        if not packed:
            read_text(path, encoding=encoding)  # which names the line
        raise DataError(f"{path}, from line {number}: {error}. Save it as UTF-8, or pass encoding=.") from None
    except (EOFError, OSError, ValueError, zlib.error) as error:
        raise unreadable(path, error) from None


def _numbered(path: StrPath, encoding: str) -> Iterator[tuple[int, str]]:
    for first, text in text_blocks(path, encoding=encoding):
        yield from (numbered for numbered in enumerate(map(str.strip, text.split("\n")), first) if numbered[1])


def read_lines(path: StrPath, *, encoding: str = "utf-8") -> list[tuple[int, str]]:
    r"""The lines that are not blank, stripped, each with its number from 1.

    >>> path = getfixture("tmp_path") / "text"
    >>> _ = path.write_text("one \n\ntwo\n")
    >>> read_lines(path)
    [(1, 'one'), (3, 'two')]
    """
    return list(_numbered(path, encoding))


def read_pairs(path: StrPath, *, encoding: str = "utf-8") -> dict[str, str]:
    r"""A table of `id rest of line` rows, in the file's order. An id alone has the value "".

    >>> path = getfixture("tmp_path") / "wav.scp"
    >>> _ = path.write_text("a\tmy clips/a.wav\nb\n")
    >>> read_pairs(path)
    {'a': 'my clips/a.wav', 'b': ''}
    """
    pairs: dict[str, str] = {}
    for number, line in _numbered(path, encoding):
        key, *rest = line.split(None, 1)
        if key in pairs:
            first = next(n for n, other in _numbered(path, encoding) if other.split(None, 1)[0] == key)
            raise DataError(f"{path}, line {number}: id {key!r} is also on line {first}. Keep one of them.")
        pairs[key] = rest[0] if rest else ""
    return pairs


def _tidy(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` keep a mark at the start of each part.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def _no_encoding(encoding: str) -> OptionError:
    return OptionError(f"encoding={encoding!r} is not a text encoding, such as 'cp1252'.")


def _not_text(path: StrPath, before: str, byte: int, encoding: str, first_line: int = 1) -> DataError:
    line = before.count("\n") + first_line
    return DataError(
        f"{path}, line {line}: byte 0x{byte:02x} is not {encoding} text. "
        "Save the file as UTF-8, or name its encoding with encoding= (such as 'cp1252' or 'utf-16')."
    )
