"""CTC recognition on LibriSpeech, with SentencePiece, speed perturbation and SpecAugment.

python ctc_recognition.py LibriSpeech/train-clean-100 pieces.model libri.melfeed
"""

import sys

from sentencepiece import SentencePieceProcessor

import melfeed as mf

source, model, path = sys.argv[1:]
store = mf.prepare(mf.open(source), path, recipe="asr", tokenizer=SentencePieceProcessor(model), keep_audio=True)
transforms = [
    {"type": "speed_perturbation"},
    {"type": "fbank_kaldi"},
    {"type": "utterance_cmvn"},
    {"type": "spec_augment"},
]
for batch in mf.Loader(store, "asr", max_frames=12_000, transforms=transforms):
    print(batch["input1"].shape, batch["target1"].shape)
