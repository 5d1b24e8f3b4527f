"""Fine-tune VITS on your own recordings, of any rate and channels, with the checkpoint's own IPA symbols.

python vits_fine_tuning.py list.txt symbols.json voice.melfeed

The list has lines of `id|phonemes`, with the recordings beside it. For plain text, pass your phonemizer as `tokenizer`.
"""

import sys

import melfeed as mf

source, symbols, path = sys.argv[1:]
recipe = mf.recipe("vits", add_blank=True)
store = mf.prepare(mf.open(source), path, recipe=recipe, vocab=symbols)
for batch in mf.Loader(store, recipe, max_frames=16_000):
    print(batch["text"].shape, batch["feats"].shape, batch["speech"].shape)
