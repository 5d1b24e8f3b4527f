"""A singing model from whole songs and their HTS labels. Songs are cut at rests to the model's limits.

python singing.py songs songs.melfeed

The folder holds each song's recording and its .lab file.
"""

import sys

import melfeed as mf

source, path = sys.argv[1:]
store = mf.prepare(mf.open(source), path, recipe="singing", alignments=source)
for batch in mf.Loader(store, "singing", batch_size=28):
    print(batch["note"].shape, batch["mel_target"].shape)
