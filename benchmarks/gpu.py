"""The epoch of loading.py, delivered to a GPU: alone, and under a model's steps. It needs one.

Each way runs in a process of its own. Peers get pinned memory, and their best number of workers or threads.
"""

import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import torch
from harness import PrivateMemory, apart, best_seconds, table
from loading import BATCH, lengths, lhotse, melfeed, np_load, sorted_batches, tensors_in_ram, write

from melfeed.threads import core_count

LAUNCHES = 1000  # of a small kernel in each step, so that the step waits for Python, as a small model's does


def pinned_copy(folder, use):
    """The machine's limit: each batch's mels as one block that is pinned already."""
    frames = lengths()[0]
    block = torch.rand(BATCH * frames.max(), 80).pin_memory()
    blocks = [[block[: len(rows) * frames[rows].max()]] for rows in sorted_batches()]
    return lambda: use(blocks)


def measure(way, folder, options):
    """An epoch's seconds alone and with steps, those of the steps alone, and the peak of private memory."""
    warnings.simplefilter("ignore")
    weight, launches = torch.ones(8, device="cuda"), [0]

    def train(batches, move=way is not melfeed):
        for batch in batches:
            values = batch.values() if isinstance(batch, dict) else batch
            _held = [value.cuda(non_blocking=True) for value in values] if move else batch
            for _ in range(launches[0]):
                weight.mul_(1)
        torch.cuda.synchronize()

    with PrivateMemory() as memory:
        (epoch := way(folder, use=train, **options))()
    alone = best_seconds({"": epoch}, repeats=3)[""]
    launches[0] = LAUNCHES
    fed, bare = best_seconds({"fed": epoch, "bare": partial(train, [()] * len(sorted_batches()))}, repeats=2).values()
    return alone, fed, bare, memory.megabytes


def main():
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    workers = [{"workers": count, "pin_memory": True} for count in (core_count() // 2, core_count() - 2)]
    ways = {
        'melfeed, `device="cuda"`': (melfeed, [{"normalize": False, "batch_size": BATCH, "device": "cuda"}]),
        "the mels' bytes from pinned memory": (pinned_copy, [{}]),
        "tensors in RAM, `pad_sequence`": (tensors_in_ram, [{"threads": 1}, {"threads": 4}]),
        "Lhotse, mel only": (lhotse, workers),
        "`np.load`, DataLoader": (np_load, workers),
    }
    rows, first, steps = [], None, len(sorted_batches())
    with tempfile.TemporaryDirectory() as name:
        apart(write, folder := Path(name))
        os.sync()
        for label, (way, settings) in ways.items():
            runs = [apart(measure, way, folder, options) for options in settings]
            (alone, *_, memory), (added, bare) = min(runs), min((fed - bare, bare) for _, fed, bare, _ in runs)
            first = first or alone
            speeds = [f"{len(lengths()[0]) / alone:,.0f}", f"{alone / first:.2f}"]
            rows.append([label, *speeds, f"{1000 * bare / steps:.1f} + {1000 * added / steps:.2f}", f"{memory:,.0f}"])
    machine = f"{torch.cuda.get_device_name()}, {core_count()} cores, torch {torch.__version__}"
    header = [machine, "utterances/s", "melfeed's speed to it", "ms a step: the model + its data", "private MB"]
    table("An epoch delivered to a GPU", header, rows)


if __name__ == "__main__":
    main()
