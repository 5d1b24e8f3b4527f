"""A new model on codec tokens of shape (frames, 8), at their own rate and pad value, in a batch of its own design.

python codec_tokens.py LJSpeech-1.1 codes.melfeed
"""

import sys

import numpy as np

import melfeed as mf

BANDS = mf.preset("vocos", hop_length=320, n_mels=8)


def encode(item):
    """A toy codec at 75 frames a second: eight bands, each quantised to 1,024 levels. Call your own here."""
    return np.clip(32 * (BANDS(item["audio"], item["rate"]) + 16), 0, 1023).astype(np.int16)


def finish(batch):
    return {"text": batch["tokens"], "codes": batch["codes"].transpose(0, 2, 1), "mask": batch["codes"][..., 0] >= 0}


source, path = sys.argv[1:]
recipe = mf.recipe(fields=["tokens", "codes"], finish=finish)
store = mf.prepare(mf.open(source).with_field("codes", encode, version="1", pad=-1), path, recipe=recipe)
for batch in mf.Loader(store, recipe, max_frames=6_000):
    print(batch["text"].shape, batch["codes"].shape, batch["mask"].shape)
