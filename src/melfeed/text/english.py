"""DeepVoice3's English front end: text to ids, with some words spelt as phones.

No cleaning rule reaches across a space, so a text is cut into pieces at its spaces and each piece is worked
out once, in both spellings. Encoding is then only a choice between them.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from anyascii import anyascii
from numpy.typing import NDArray

from melfeed.errors import OptionError
from melfeed.io.files import StrPath
from melfeed.text.english_lexicon import ARPABET, check_lexicon, load_cmudict, read_lexicon
from melfeed.text.english_numbers import expand_numbers, expand_pounds

_CHARACTERS = string.ascii_uppercase + string.ascii_lowercase + "!'(),-.:;? "
SYMBOLS = ("_", "~", *_CHARACTERS, *(f"@{phone}" for phone in ARPABET))
"""The symbol of each id: the pad, the end marker, characters and phones."""

# Every id fits a byte, so a spelling is a bytes object.
_CHARACTER_IDS = {symbol: SYMBOLS.index(symbol) for symbol in _CHARACTERS}
_PHONE_IDS = {phone: SYMBOLS.index(f"@{phone}") for phone in ARPABET}
_END, _STOP, _SPACE = (bytes([SYMBOLS.index(symbol)]) for symbol in "~. ")
_ABBREVIATIONS = {
    "mrs": "misess", "mr": "mister", "dr": "doctor", "st": "saint", "co": "company", "jr": "junior",
    "maj": "major", "gen": "general", "drs": "doctors", "rev": "reverend", "lt": "lieutenant",
    "hon": "honorable", "sgt": "sergeant", "capt": "captain", "esq": "esquire", "ltd": "limited",
    "col": "colonel", "ft": "fort",
}  # fmt: skip
_ABBREVIATION = re.compile(rf"\b({'|'.join(_ABBREVIATIONS)})\.")
_BRACES = re.compile(r"\{([^{}]*)\}")
_PIECE = re.compile(r"(?:[^ {]+|\{[^{}]*\}|\{)+")
_ALL_KNOWN = re.compile(f"[{re.escape(_CHARACTERS)}]*")
_WHITE_SPACE = re.compile(r"\s+")
_MEMO_BYTES = 64 << 20  # for each table: about 100,000 sentences


class _Text(NamedTuple):
    """A text's ids with no word replaced and with every one, and each piece in those two spellings."""

    written: bytes
    spoken: bytes
    pieces: tuple[tuple[bytes, bytes], ...]


class English:
    """Turns English text into ids of `SYMBOLS`, ending with id 1. Threads can share one.

    `lexicon` is a CMUdict-style or Montreal Forced Aligner file, or a mapping such as
    `{"hi": "HH AY1"}`. By default it is CMUdict, from `melfeed[cmudict]`, loaded when first needed.

    >>> english = English(lexicon={"hi": "HH AY1"})
    >>> "".join(SYMBOLS[i] for i in english.encode("hi Dr. No, 7", probability=1))
    '@HH@AY1 doctor no, seven.~'
    """

    def __init__(self, *, lexicon: StrPath | Mapping[str, str] | None = None) -> None:
        if isinstance(lexicon, Mapping):
            lexicon = check_lexicon(lexicon)
        elif lexicon is not None:
            lexicon = read_lexicon(lexicon)
        self._lexicon = lexicon
        self._plain = _compiler({})

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), lexicon=self._lexicon), ()

    def encode(self, text: str, *, probability: float = 0.0, key: int = 0) -> NDArray[np.int64]:
        """The ids of `text`. Each word of the lexicon becomes its phones with `probability`, drawn from `key` alone.

        A word must stand between spaces, in lower case and without punctuation. Braces hold the writer's own
        phones, as in "{HH AY1}". Symbols with no id are left out; `dropped` names them.
        """
        written, spoken, pieces = self._compiled(text, probability)
        if probability == 1 or written == spoken:
            ids = spoken
        else:
            from melfeed.text.english_kernels import tosses

            ids = b"".join(map(getitem, pieces, tosses(key, float(probability), len(pieces)).tobytes(), strict=True))
        return np.frombuffer(ids, np.uint8).astype(np.int64)

    def max_length(self, text: str, *, probability: float) -> int:
        """The most ids that `encode` can give for `text`, over all draws.

        >>> English(lexicon={"x": "EH1 K S", "though": "DH OW1"}).max_length("x though", probability=0.5)
        12
        """
        written, spoken, pieces = self._compiled(text, probability)
        if probability == 1 or written == spoken:
            return len(spoken)
        return sum([max(len(letters), len(phones)) for letters, phones in pieces])

    def dropped(self, text: str) -> list[str]:
        """The characters and braced symbols of `text` that have no id, each once, sorted.

        >>> English().dropped("50% of R&D {XX AY1}")
        ['%', '&', 'XX']
        """
        if _ALL_KNOWN.fullmatch(text):
            return []
        lost = {"_"}.intersection(text)
        for index, part in enumerate(_BRACES.split(_prepare(text))):
            if index % 2:
                lost.update(phone for phone in part.split() if phone not in _PHONE_IDS)
                continue
            unknown = set(_clean(_to_ascii(part))).difference(_CHARACTERS)
            lost.update(unknown.intersection(part))
            for character in set() if part.isascii() else set(part):  # name these as they were written
                spelling = _to_ascii(character)
                if not spelling or not unknown.isdisjoint(spelling):
                    lost.add(character)
        return sorted(lost)

    @cached_property
    def _mixed(self) -> _Memo[_Text]:
        return _compiler(load_cmudict() if self._lexicon is None else self._lexicon)

    def _compiled(self, text: str, probability: float) -> _Text:
        if not 0 <= probability <= 1:
            raise OptionError(f"probability={probability!r} must be from 0 to 1.")
        return (self._mixed if probability else self._plain)[text]


class _Memo[T](dict[str, T]):
    """Remembers a function's results until it is full.

    It never evicts: every epoch asks for every text, which would leave a full LRU cache with no hits at all.
    """

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function, self._room = function, _MEMO_BYTES

    def __missing__(self, key: str) -> T:
        value = self._function(key)
        if self._room > 0:
            self._room -= 250 + 4 * len(key)  # about what an entry takes
            self[key] = value
        return value


def _compiler(lexicon: Mapping[str, str]) -> _Memo[_Text]:
    inner = _Memo(partial(_spellings, lexicon, last=False))
    final = _Memo(partial(_spellings, lexicon, last=True))
    return _Memo(partial(_compile, inner, final))


def _compile(inner: _Memo[tuple[bytes, bytes]], final: _Memo[tuple[bytes, bytes]], text: str) -> _Text:
    words = _PIECE.findall(_prepare(text))
    while words and not final[words[-1]][0]:
        words.pop()
    if not words:
        return _Text(_END, _END, ())
    pieces = (*map(inner.__getitem__, words[:-1]), final[words[-1]])
    written, spoken = map(b"".join, zip(*pieces, strict=True))
    return _Text(written, written, ()) if written == spoken else _Text(written, spoken, pieces)


def _spellings(lexicon: Mapping[str, str], piece: str, *, last: bool) -> tuple[bytes, bytes]:
    """A piece's ids as written and as spoken, with a space or the end marker after it; none if blank."""
    parts = _BRACES.split(piece)  # text and braced phones by turns
    parts[::2] = map(_to_ascii, parts[::2])
    parts[0] = parts[0].lstrip()
    parts[-1] = parts[-1].rstrip()
    if parts == [""]:
        return b"", b""
    if last and not parts[-1].endswith(tuple("!,.:;?")):
        parts[-1] += "."
    written = b"".join(_phone_ids(part) if index % 2 else _text_ids(part) for index, part in enumerate(parts))
    written += _END if last else _SPACE
    if piece not in lexicon:
        return written, written
    return written, _phone_ids(lexicon[piece]) + (_STOP + _END if last else _SPACE)


def _text_ids(text: str) -> bytes:
    return bytes(filter(None, map(_CHARACTER_IDS.get, _clean(text))))


def _phone_ids(phones: str) -> bytes:
    return bytes(filter(None, map(_PHONE_IDS.get, phones.split())))


def _prepare(text: str) -> str:
    """What comes before words are looked up. The underscore is the pad's symbol."""
    return expand_pounds(unicodedata.normalize("NFC", text).replace("_", "")).strip()


def _clean(text: str) -> str:
    text = _ABBREVIATION.sub(lambda match: _ABBREVIATIONS[match[1]], expand_numbers(text.lower()))
    return _WHITE_SPACE.sub(" ", text)


def _to_ascii(text: str) -> str:
    return text if text.isascii() else "".join(map(_transliterate, text))


def _transliterate(character: str) -> str:
    if character in "\N{EM DASH}\N{HORIZONTAL BAR}":
        return "--"  # anyascii gives one hyphen, but models were trained on two
    spelling = anyascii(character)
    return "" if re.fullmatch(r":\w+:", spelling) else spelling  # nobody says an emoji's name
