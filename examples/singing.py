"""A singing model from whole songs and their HTS labels. Songs are cut at rests to the model's limits.

python singing.py songs songs.melfeed
"""

import sys
from pathlib import Path

import melfeed as mf

source, path = sys.argv[1:]
corpus = mf.from_items({"id": song.stem, "audio": song} for song in sorted(Path(source).glob("*.wav")))
store = mf.prepare(corpus, path, recipe="singing", alignments=source)
for batch in mf.Loader(store, "singing", batch_size=28):
    print(batch["note"].shape, batch["mel_target"].shape)
