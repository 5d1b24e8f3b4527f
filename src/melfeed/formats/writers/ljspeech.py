"""LJSpeech's layout: metadata.csv, and a wav for each id."""

import re

from melfeed.errors import DataError
from melfeed.formats.ljspeech_columns import header_of, unquoted
from melfeed.formats.writers.audio import WAVS, write_clip
from melfeed.formats.writers.job import Job, folded

_NOT_IN_TEXT = re.compile(r"[|\r\n\0]")
# An id is a file's name, and readers take one with a sound file's suffix for a path.
_NOT_IN_ID = re.compile(r'(?i)[|/\\"\0-\x1f]|^[\s{\ufeff]|\s$|\.(wav|flac|mp3|ogg|opus|sph|aiff?|m4a|npy)$')
_LONGEST_ID = 251  # bytes


def check(job: Job) -> list[str]:
    job.require(job.audio and "text" in job.values, "text, and audio with its rate")
    job.refuse("id", _NOT_IN_ID)
    job.refuse("text", _NOT_IN_TEXT)
    owners: dict[str, str] = {}
    for name in job.ids:
        if (other := owners.setdefault(folded(name), name)) != name:
            raise DataError(f"it and {other!r} name one file where case is ignored. Rename one, or choose nemo.", name)
        if len(name.encode()) > _LONGEST_ID:
            raise DataError(f"its id has over {_LONGEST_ID} bytes, too many for a file. Shorten it.", name[:80])
    if header_of(_cells(job, 0)):
        raise DataError("on the first line, this id would be read as a header. Rename it.", job.ids[0])
    quoted = [cells for k in range(len(job.ids)) if '"' in (cells := _cells(job, k))[1]]
    if quoted and unquoted(quoted) != quoted:
        reason = f"its text {quoted[0][1]!r:.80} would be read as a CSV writer's quoting. Remove the outer quotes."
        raise DataError(reason, quoted[0][0])
    return [*job.audio, "text"]


def write(job: Job, fields: list[str]) -> None:
    def line(position: int) -> str:
        write_clip(job, position, WAVS, f"wavs/{job.ids[position]}")
        return "|".join(_cells(job, position))

    job.subfolders("wavs")
    with job.each(line, together=16) as lines:
        job.write_lines("metadata.csv", lines)


def _cells(job: Job, position: int) -> list[str]:
    """Readers of LJSpeech take the second column or the third, so both hold the text."""
    return [job.ids[position], *[str(job.get("text", position))] * 2]
