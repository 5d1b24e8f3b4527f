"""A recording for each utterance: its noise or its impulse response."""

from pathlib import Path

import numpy as np

from melfeed.features.spectrum import Floats
from melfeed.io.arrays import ArrayReader
from melfeed.io.audio import read_audio
from melfeed.io.lines import read_pairs
from melfeed.io.paths import PathResolver
from melfeed.io.sound_hdf5 import SoundHDF5
from melfeed.transforms.step import INT16_SCALE, Clip, Setup

FILETYPES = ("list", "sound.hdf5")


class SoundTable:
    """A list of `id path` lines, or an HDF5 file of sounds by id. A recording is read when it is needed."""

    def __init__(self, name: str, filetype: str, setup: Setup) -> None:
        self.path = setup.find(name)
        self.reader = None if filetype == "list" else ArrayReader()
        if filetype == "list":
            listed = read_pairs(self.path)
            near = Setup(PathResolver(*setup.paths.bases, Path(self.path).parent))
            found = {path: near.find(path) for path in dict.fromkeys(listed.values())}
            self.locations = {utterance: found[path] for utterance, path in listed.items()}
        else:
            with SoundHDF5(self.path) as sounds:
                self.locations = {utterance: f"{self.path}:{utterance}" for utterance in sounds}

    def read(self, clip: Clip) -> Floats:
        """This utterance's recording, in [-1, 1]."""
        location = clip.look_up(self.locations, self.path)
        if self.reader is None:
            samples, rate = read_audio(location)
        else:
            samples = self.reader.read("sound.hdf5", location) / np.float32(INT16_SCALE)
            rate = self.reader.rate("sound.hdf5", location)
        clip.require_rate(f"{location} has rate", rate)
        return samples
