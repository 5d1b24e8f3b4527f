"""Recordings that are not files of their own: members of an archive, and the output of a command."""

import os
import subprocess
from typing import NamedTuple

from melfeed.errors import DataError
from melfeed.io.files import OpenFile


class Member(NamedTuple):
    """A run of bytes in a file, under a name of its own."""

    path: str
    name: str
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    def files(self) -> list[str]:
        return [self.path]

    def read(self) -> bytes:
        return OpenFile(self.path).read(self.offset, self.size)


class Command(NamedTuple):
    """A shell command that writes a recording. Make one only where the user has allowed commands."""

    line: str
    folder: str

    def __str__(self) -> str:
        return f"the output of {self.line!r}"

    def files(self) -> list[str]:
        """What its words would name, were they files."""
        return [os.path.join(self.folder, word.strip("'\"")) for word in self.line.split()]  # noqa: PTH118

    def read(self) -> bytes:
        # Without pipefail, a decoder that fails early in a pipeline would pass for an empty or a short recording.
        shell = ["bash", "-o", "pipefail", "-c", self.line]
        try:
            done = subprocess.run(shell, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        except (OSError, ValueError) as error:
            raise DataError(f"the command {self.line!r} could not start: {error}. It needs bash.") from None
        if done.returncode:
            said = done.stderr[-500:].decode(errors="replace").strip()
            raise DataError(
                f"the command {self.line!r} failed with status {done.returncode}: {said or 'no message'}. "
                f"It ran in {self.folder}; pass root= for another folder."
            )
        return done.stdout
