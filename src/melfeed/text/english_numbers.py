"""English numbers in words, as DeepVoice3's training texts have them."""

import re
from functools import lru_cache

_MOST_DIGITS = 36  # inflect has no name beyond decillions
_DIGIT = re.compile(r"[0-9]")
_GROUPED = re.compile(r"[0-9][0-9,]+[0-9]")
_POUNDS = re.compile(r"£([0-9](?:[0-9,]*[0-9])?(?:\.[0-9]+)?)")
_DOLLARS = re.compile(r"\$([0-9.,]*[0-9])")
_DECIMAL_POINT = re.compile(r"([0-9]+)\.([0-9]+)")
_NUMBER = re.compile(r"([0-9]+)(st|nd|rd|th)?")


def expand_pounds(text: str) -> str:
    """Name the currency, which must be done before transliteration takes its sign away.

    >>> expand_pounds("£1,500, please")
    '1,500 pounds, please'
    """
    return _POUNDS.sub(r"\1 pounds", text)


def expand_numbers(text: str) -> str:
    """Spell out dollars, decimals, ordinals, years and integers in lower-case text.

    A number of over 36 digits is read digit by digit.

    >>> expand_numbers("$3.50 on the 21st, in 1905")
    'three dollars, fifty cents on the twenty-first, in nineteen oh five'
    """
    if not _DIGIT.search(text):
        return text
    text = _GROUPED.sub(lambda match: match[0].replace(",", ""), text)
    text = _DOLLARS.sub(_dollars, text)
    text = _DECIMAL_POINT.sub(r"\1 point \2", text)
    return _NUMBER.sub(lambda match: _words(match[1].lstrip("0") or "0", match[2] or ""), text)


def _dollars(match: re.Match[str]) -> str:
    parts = [part.lstrip("0") for part in match[1].replace(",", "").split(".")]
    if len(parts) > 2:
        return f"{match[1]} dollars"
    amounts = zip(parts, ("dollar", "cent"), strict=False)
    return ", ".join(f"{n} {unit}{'s' * (n != '1')}" for n, unit in amounts if n) or "zero dollars"


@lru_cache(maxsize=4096)
def _words(digits: str, ordinal: str) -> str:
    if len(digits) > _MOST_DIGITS:
        return " ".join([*(_words(digit, "") for digit in digits[:-1]), _words(digits[-1], ordinal)])
    import inflect  # takes over a second

    def say(value: str, **options: object) -> str:
        # An engine keeps state during a call, so threads must not share one.
        return str(inflect.engine().number_to_words(value, **options))  # type: ignore[arg-type]

    if ordinal:
        return say(digits + ordinal)
    number = int(digits)
    if not 1000 < number < 3000 or 2000 <= number < 2010:
        return say(digits, andword="")
    if number % 100 == 0:
        return f"{say(digits[:2])} hundred"
    return say(digits, andword="", zero="oh", group=2).replace(", ", " ")
