"""What the training examples share: a very small FastSpeech2, their arguments and their log."""

import argparse
import json
from pathlib import Path

import torch
from torch import nn


class TinyFastSpeech(nn.Module):
    """Phones, pitch and energy, stretched by their durations, to a mel. Calling it on a batch gives the loss."""

    def __init__(self, frontend, width=48):
        super().__init__()
        self.phones = nn.Embedding(frontend.vocabularies["tokens"].size, width)
        self.prosody = nn.Linear(2, width)
        self.decoder = nn.Sequential(
            nn.Conv1d(width, width, 3, padding=1), nn.ReLU(), nn.Conv1d(width, frontend.preset.n_mels, 1)
        )

    def forward(self, batch):
        target = batch["speech"]
        tokens = self.phones(batch["text"]) + self.prosody(torch.cat([batch["pitch"], batch["energy"]], 2))
        ends = batch["durations"].cumsum(1)[:, None]
        time = torch.arange(target.shape[1], device=target.device)[:, None]
        alignment = (ends - batch["durations"][:, None] <= time) & (time < ends)  # (batch, frames, tokens)
        mel = self.decoder((alignment.float() @ tokens).transpose(1, 2)).transpose(1, 2)
        return (mel - target).abs()[batch["speech_lengths"][:, None] > time.T].mean()


def parser(description):
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("store", type=Path, help="prepared for fastspeech2, with a val split")
    options.add_argument("run", type=Path, help="a folder for the checkpoint and logs; a run in it is resumed")
    options.add_argument("--epochs", type=int, default=3)
    options.add_argument("--max-frames", type=int, default=2000)
    options.add_argument("--save-every", type=int, default=10, help="steps between checkpoints")
    return options


def log(run, rank, **entry):
    """Add a line to this rank's log."""
    run.mkdir(parents=True, exist_ok=True)
    with (run / f"rank{rank}.jsonl").open("a") as file:
        file.write(json.dumps(entry) + "\n")
