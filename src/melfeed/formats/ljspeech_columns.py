"""Telling what the columns of a bar-separated list hold."""

import re
from collections.abc import Sequence
from itertools import islice

_HEADINGS = {
    "id": "id utt utt_id utterance name file filename file_name file_path path "
    "audio audio_file audio_filepath audio_path wav wav_file wav_filename wav_path",
    "text": "text sentence transcript transcription raw_text",
    "normalized": "normalized normalised normalized_text normalised_text text_normalized normalized_transcription",
    "speaker": "speaker speaker_name speaker_id spk spk_id",
}
_ROLES = {heading: role for role, headings in _HEADINGS.items() for heading in headings.split()}
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")
_SAMPLE = 200  # rows that are enough to compare two columns
_TOO_LITTLE = 300  # characters; a list with fewer says too little against being laid out as LJSpeech's is


def unquoted(rows: list[list[str]]) -> list[list[str]]:
    """A quote is text, unless a CSV writer made the whole file: it quotes ids, or doubles the quotes inside a cell."""
    cells = [cell for row in rows for cell in row if '"' in cell]
    written = any('""' in cell[1:-1] for cell in cells) or all(row[0].startswith('"') for row in rows)
    if not (written and all(map(_QUOTED.fullmatch, cells))):
        return rows
    return [[cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in row] for row in rows]


def header_of(cells: list[str]) -> list[str] | None:
    """The columns' names, if this line gives them."""
    names = [_ROLES.get(name := re.sub(r"[\s-]+", "_", cell.lower().lstrip("# ")), name) for cell in cells]
    if names[0] != "id" and not ("id" in names and {"text", "normalized"} & set(names)):
        return None
    if names.count("text") == 2 and "normalized" not in names:
        names[names.index("text", names.index("text") + 1)] = "normalized"
    return names


def guessed(columns: Sequence[Sequence[str]]) -> tuple[list[str], bool]:
    """The likeliest names of the columns after the id, and whether they are certain.

    The text is the longest column. Its normalised form follows it and shares most of its words. A speaker is short,
    never blank, and repeats.
    """
    sizes, names = [sum(map(len, column)) for column in columns], [""] * len(columns)
    text = sizes.index(max(sizes))
    short = [2 * size < sizes[text] and all(column) for size, column in zip(sizes, columns, strict=True)]
    repeats = [2 * len(set(column)) <= len(column) for column in columns]
    names[text] = "text"
    for first in (text, text - 1):
        if 0 <= first < len(columns) - 1 and _same_words(columns[first], columns[first + 1]):
            names[first : first + 2] = "text", "normalized"
            break
    else:
        if len(columns) == 2 and sizes[text] < _TOO_LITTLE and all(sizes) and not any(short + repeats):
            return ["text", "normalized"], True
    others = [place for place, name in enumerate(names) if not name and sizes[place]]
    speaker = [place for place in others if short[place]][:1]
    for place in speaker:
        names[place] = "speaker"
    return names, others == speaker and all(repeats[place] for place in speaker)


def _same_words(raw: Sequence[str], normalized: Sequence[str]) -> bool:
    """Whether most cells of the second column keep half of the first's words, or of its Chinese characters."""
    pairs = list(islice(((first, second) for first, second in zip(raw, normalized, strict=True) if second), _SAMPLE))
    return 2 * sum(first == second or _keeps_half(first, second) for first, second in pairs) > len(pairs)


def _keeps_half(first: str, second: str) -> bool:
    before, after = (set(_WORD.findall(cell.casefold())) for cell in (first, second))
    return 2 * len(before & after) >= len(before) and not first.isdecimal()  # a bare number may be a speaker
