"""Finding each utterance's alignment, and placing it on the frame grid."""

import os
from collections import defaultdict
from pathlib import Path

from melfeed.corpus.padding import Integers
from melfeed.errors import DataError, OptionError, listing
from melfeed.features.presets import Preset
from melfeed.features.tracks import phone_durations
from melfeed.io.textgrid import read_intervals

_SUFFIX = ".textgrid"


class Alignments:
    """The TextGrids anywhere under a folder, by utterance: a file's stem, or its path from that folder."""

    def __init__(self, folder: Path, tier: str | None, tolerance: float) -> None:
        self.folder, self._tier, self._tolerance = folder, tier, tolerance
        self._files: dict[str, list[str]] = defaultdict(list)
        seen = {os.path.realpath(folder)}
        for parent, folders, names in os.walk(folder, followlinks=True):
            for name in sorted(folders):  # links are followed, but never in a circle
                if (real := os.path.realpath(Path(parent, name))) in seen:
                    folders.remove(name)
                seen.add(real)
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
            for name in names:
                if name.lower().endswith(_SUFFIX):
                    self._files[name[: -len(_SUFFIX)]].append(prefix + name)
        if not self._files:
            found = "holds no .TextGrid file" if folder.is_dir() else "is not a folder"
            raise OptionError(f"alignments={str(folder)!r} {found}. Name the folder that the aligner wrote.")

    def _find(self, utterance: str) -> Path:
        stem = utterance.rpartition("/")[2]
        files = self._files.get(stem, [])
        if stem != utterance:  # of files with this stem, take those whose folders agree with the id's
            paths = {file: "/" + file[: -len(_SUFFIX)] for file in files}
            files = [f for f, path in paths.items() if path.endswith(f"/{utterance}") or f"/{utterance}".endswith(path)]
        if not files:
            raise DataError(f"{self.folder} has no {utterance}.TextGrid. Align this utterance too.")
        if len(files) > 1:
            raise DataError(f"{self.folder} has several alignments for it: {listing(sorted(files))}. Keep one.")
        return self.folder / files[0]

    def phones(self, utterance: str, samples: int, frames: int, grid: Preset) -> tuple[list[str], Integers]:
        """The phones and durations of a recording of so many samples and frames."""
        path = self._find(utterance)
        labels, starts, ends, _, end = read_intervals(path, tier=self._tier)
        if not any(labels):
            raise DataError(f"{path} has no labelled interval. Align this utterance again.")
        seconds, end = samples / grid.rate, max(end, ends[-1])
        allowed = self._tolerance * grid.hop_length / grid.rate + 0.5 / grid.rate
        if abs(end - seconds) > allowed or starts[0] < -allowed:
            raise DataError(
                f"{path} runs from {min(starts[0], 0):.3f} to {end:.3f} s, but the recording lasts {seconds:.3f} s: "
                f"over max_mismatch={self._tolerance:g} frames apart. Align this very recording, untrimmed."
            )
        return phone_durations(labels, starts, ends, end, frames, grid)
