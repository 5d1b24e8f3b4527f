"""Inference with no store: text to the ids of training, and a predicted mel to the vocoder's scale.

python inference.py frontend.json "some text"

The file is what `store.frontend.save("frontend.json")` wrote beside the checkpoint.
"""

import sys

import numpy as np

import melfeed as mf

path, text = sys.argv[1:]
frontend = mf.Frontend.load(path)
if differences := frontend.preset.differences(mf.preset("hifigan")):
    sys.exit(f"HiFi-GAN was trained on other mels: {differences}")
ids = frontend.encode(text)
predicted = np.zeros((5 * len(ids), frontend.preset.n_mels))  # call your model here
mel = frontend.denormalize(predicted)
print(ids.tolist(), mel.shape, f"{mel.mean():.3f}")
