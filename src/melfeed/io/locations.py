"""The ways in which manifests name an array: `file.ark:offset[range]`, `file:key` or a path."""

import re

from melfeed.errors import DataError, listing

FILETYPES = ("mat", "vec", "scp", "npy", "npz", "hdf5", "sound", "sound.hdf5")
_SUFFIXES = {"ark": "mat", "scp": "scp", "npy": "npy", "npz": "npz", "wav": "sound", "flac": "sound"}
_SUFFIXES |= {"h5": "hdf5", "hdf5": "hdf5"}
_CONTAINER_END = re.compile(r"\.(?:scp|npz|h5|hdf5):", re.IGNORECASE)
_LOCATION = re.compile(r"(.*?)(?::(\d{1,18}))?(?:\[([^\[\]]*)\])?", re.DOTALL)


def split_location(location: str) -> tuple[str, int, str | None]:
    """The path, byte offset and range of `path[:offset][[range]]`. A shell command is refused.

    >>> split_location("C:/feats.ark:17[0:5]")
    ('C:/feats.ark', 17, '0:5')
    """
    refuse_command(location)
    path, _, offset = location.rpartition(":")
    if offset.isdecimal() and path and len(offset) < 19:
        return path, int(offset), None
    path, offset, ranges = _LOCATION.fullmatch(location).groups()  # type: ignore[union-attr]
    return path, int(offset or 0), ranges


def refuse_command(location: str) -> None:
    """Kaldi runs a location that ends in a bar. Reading a corpus runs no code."""
    if "|" in location and (location.rstrip().endswith("|") or location.lstrip().startswith("|")):
        raise DataError(f"{location!r} is a shell command, which is not run. Save its output to a file.")


def split_key(location: str) -> tuple[str, str]:
    """Split `file:key` after the file's suffix, so that both may hold colons; failing that, at the last one.

    >>> split_key("12:30/feats.h5:call:7")
    ('12:30/feats.h5', 'call:7')
    """
    refuse_command(location)
    colon = match.end() - 1 if (match := _CONTAINER_END.search(location)) else location.rfind(":")
    if not 0 < colon < len(location) - 1:
        raise DataError(f"{location}: the key is missing. Write file:key.")
    return location[:colon], location[colon + 1 :]


def guess_filetype(location: str) -> str:
    """The filetype that a location's suffix stands for.

    >>> guess_filetype("feats.ARK:12"), guess_filetype("a.h5:x.wav"), guess_filetype("a.flac.h5:x")
    ('mat', 'hdf5', 'sound.hdf5')
    """
    keyed = _CONTAINER_END.search(location)
    path = (split_key(location) if keyed else split_location(location))[0].lower()
    stem, dot, suffix = path.rpartition(".")
    if not dot or suffix not in _SUFFIXES:
        raise DataError(f"{location}: the suffix does not tell its filetype. Name one of {listing(FILETYPES)}.")
    filetype = _SUFFIXES[suffix]
    return "sound.hdf5" if filetype == "hdf5" and stem.endswith((".wav", ".flac")) else filetype
