"""Telling what the columns of a bar-separated list hold."""

import re
from collections.abc import Sequence

_HEADINGS = {
    "id": "id utt utt_id utterance name file filename file_name file_path path "
    "audio audio_file audio_filepath audio_path wav wav_file wav_filename wav_path",
    "text": "text sentence transcript transcription raw_text",
    "normalized": "normalized normalised normalized_text normalised_text text_normalized normalized_transcription",
    "speaker": "speaker speaker_name speaker_id spk spk_id",
}
_ROLES = {heading: role for role, headings in _HEADINGS.items() for heading in headings.split()}
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SAMPLE = 2000  # rows that are enough to compare two columns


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
    sizes = [sum(map(len, column)) for column in columns]
    text = sizes.index(max(sizes))
    names = ["" for _ in columns]
    names[text] = "text"
    for first in (text, text - 1):
        if 0 <= first < len(columns) - 1 and _same_words(columns[first], columns[first + 1]):
            names[first : first + 2] = "text", "normalized"
            break
    others = [place for place, name in enumerate(names) if not name and sizes[place]]
    labels = [
        place
        for place in others
        if all(0 < len(cell) <= 40 for cell in columns[place]) and 2 * sizes[place] < sizes[text]
    ]
    for place in labels[:1]:
        names[place] = "speaker"
    repeats = all(2 * len(set(columns[place])) <= len(columns[place]) for place in labels)
    return names, others == labels[:1] and repeats


def _same_words(raw: Sequence[str], normalized: Sequence[str]) -> bool:
    """Whether most of the second column's cells keep much of the first's words, or of its Chinese characters."""
    shares = []
    for pair in zip(raw[:_SAMPLE], normalized[:_SAMPLE], strict=True):
        first, second = (set(re.findall(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+", cell.casefold())) for cell in pair)
        if pair[1]:  # digits alone may become any words
            shares.append(
                2 * len(first & second) >= len(first)
                if first
                else len(set(raw)) > 1 and pair[0] != "" and not pair[0].isdecimal()
            )
    return bool(shares) and 2 * sum(shares) > len(shares)
