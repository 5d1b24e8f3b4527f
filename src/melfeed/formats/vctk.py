"""VCTK: `txt/SPEAKER` and `wav48/SPEAKER` or, from version 0.92, `wav48_silence_trimmed/SPEAKER`."""

from collections.abc import Iterator
from pathlib import Path

from melfeed.corpus.table import Table
from melfeed.errors import OptionError, unknown_choice
from melfeed.formats.problems import Problems
from melfeed.formats.trees import Record, folders, is_audio, record_sheet, stem, transcript, tree_table

LOOKS_LIKE = "a folder with txt, and wav48 or wav48_silence_trimmed"
GENERALITY = 3

_MICROPHONES = ("mic1", "mic2")


def recognise(path: Path) -> bool:
    return _recordings(path) is not None


def read(
    path: Path, root: Path | None, problems: Problems, *, microphone: str = "mic1", encoding: str = "utf-8"
) -> Table:
    """Version 0.92 has each utterance from two microphones, of which `microphone` is read."""
    if microphone not in _MICROPHONES:
        raise unknown_choice("microphone", microphone, _MICROPHONES)
    if (recordings := _recordings(path)) is None:
        raise OptionError(f"{path} is not {LOOKS_LIKE}. Open that folder.")
    return tree_table(path, root, record_sheet(path, problems, _records(recordings, microphone, problems, encoding)))


def _recordings(path: Path) -> Path | None:
    homes = (path, path / "VCTK-Corpus", path / "VCTK-Corpus-0.92")
    places = (home / name for home in homes if (home / "txt").is_dir() for name in ("wav48_silence_trimmed", "wav48"))
    return next((place for place in places if place.is_dir()), None)


def _records(recordings: Path, microphone: str, problems: Problems, encoding: str) -> Iterator[Record]:
    for folder, names in folders(recordings):
        for name in filter(is_audio, names):
            if not (utterance := stem(name).removesuffix(f"_{microphone}")).endswith(_MICROPHONES):
                file = recordings.parent / "txt" / folder.name / f"{utterance}.txt"
                text = transcript(file, problems, encoding) if file.is_file() else None
                yield {"id": utterance, "audio": f"{folder}/{name}", "text": text, "speaker": folder.name}
