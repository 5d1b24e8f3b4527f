"""Synthesise a small corpus and prepare it for FastSpeech2: python examples/prepare_demo.py demo.melfeed"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import melfeed as mf
from melfeed.demo.voice import write_corpus

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--utterances", type=int, default=240)
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary) / "corpus"
        write_corpus(folder, arguments.utterances)
        alignments = folder / "TextGrid"
        mf.prepare(mf.open(folder), arguments.store, recipe="fastspeech2", alignments=alignments, splits={"val": 12})
