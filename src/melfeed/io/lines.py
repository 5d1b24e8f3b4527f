"""Text files as people save them: with a byte-order mark, any line ending and stray blank lines."""

from melfeed.errors import DataError, OptionError
from melfeed.io.files import StrPath, read_bytes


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
        raise OptionError(f"encoding={encoding!r} is not a text encoding, such as 'cp1252'.") from None
    except UnicodeDecodeError as error:
        before = _tidy(error.object[: error.start].decode(encoding, "replace"))
        raise _not_text(path, before, error.object[error.start], encoding) from None
    if "\0" in text:  # UTF-16 without a mark and zeroed blocks both decode as UTF-8
        raise _not_text(path, text[: text.index("\0")], 0, encoding)
    return text


def read_lines(path: StrPath, *, encoding: str = "utf-8") -> list[tuple[int, str]]:
    r"""The lines that are not blank, stripped, each with its number from 1.

    >>> path = getfixture("tmp_path") / "text"
    >>> _ = path.write_text("one \n\ntwo\n")
    >>> read_lines(path)
    [(1, 'one'), (3, 'two')]
    """
    lines = map(str.strip, read_text(path, encoding=encoding).split("\n"))
    return [numbered for numbered in enumerate(lines, 1) if numbered[1]]


def read_pairs(path: StrPath, *, encoding: str = "utf-8") -> dict[str, str]:
    r"""A table of `id rest of line` rows, in the file's order. An id alone has the value "".

    >>> path = getfixture("tmp_path") / "wav.scp"
    >>> _ = path.write_text("a\tmy clips/a.wav\nb\n")
    >>> read_pairs(path)
    {'a': 'my clips/a.wav', 'b': ''}
    """
    lines = read_text(path, encoding=encoding).split("\n")
    pairs: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if not (parts := line.split(None, 1)):
            continue
        key = parts[0]
        if key in pairs:
            first = next(n for n, other in enumerate(lines, 1) if other.split(None, 1)[:1] == [key])
            raise DataError(f"{path}, line {number}: id {key!r} is also on line {first}. Keep one of them.")
        pairs[key] = parts[1].rstrip() if len(parts) > 1 else ""
    return pairs


def _tidy(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` keep a mark at the start of each part.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def _not_text(path: StrPath, before: str, byte: int, encoding: str) -> DataError:
    line = before.count("\n") + 1
    return DataError(
        f"{path}, line {line}: byte 0x{byte:02x} is not {encoding} text. "
        "Save the file as UTF-8, or name its encoding with encoding= (such as 'cp1252' or 'utf-16')."
    )
