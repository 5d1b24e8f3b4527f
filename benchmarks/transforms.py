"""CMVN with SpecAugment against Lhotse's, and whole chains on one and two threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import soundfile
import torch
from harness import DATA, best_seconds, peak_megabytes, table
from lhotse.dataset import GlobalMVN, SpecAugment

from melfeed.features.presets import preset
from melfeed.transforms import pipeline

CMVN = {"type": "cmvn_json", "cmvn_path": {"mean_stat": [14] * 80, "var_stat": [205] * 80, "frame_num": 1}}
# Lhotse always masks with the mean. A warp of 40 is small enough to act on the shortest input.
AUGMENT = {"type": "spec_augment", "max_time_warp": 40, "max_time_width": 40, "replace_with_zero": False}


def lhotse(utterances, batch_size):
    """Lhotse's best case: tensors of one length, already batched, so that no padding is worked on."""
    normalise = GlobalMVN(80)
    augment = SpecAugment(40, 2, 27, 2, 40, max_frames_mask_fraction=1.0, p=1.0)
    starts = range(0, len(utterances), batch_size)
    batches = [torch.from_numpy(np.stack(utterances[start : start + batch_size])) for start in starts]

    @torch.inference_mode()
    def run():
        for batch in batches:
            augment(normalise(batch))

    return run


def melfeed(chain, utterances):
    def run():
        for number, x in enumerate(utterances):
            chain(x, train=True, key=(0, 0, number, 0))

    return run


def on_two_threads(pool, chain, utterances):
    halves = [melfeed(chain, utterances[start::2]) for start in range(2)]
    return lambda: list(pool.map(lambda half: half(), halves))


def against_lhotse(pool, mel):
    chain, rows = pipeline([CMVN, AUGMENT]), []
    for frames in (100, 650, 1500, 60_000):
        utterances = list(np.resize(mel, (max(4, 300_000 // frames // 2 * 2), frames, 80)))
        ways = {"one": melfeed(chain, utterances), "two": on_two_threads(pool, chain, utterances)}
        peers = {size: lhotse(utterances, size) for size in (1, 8, 32)}
        seconds = best_seconds(ways | peers, repeats=3)
        peer = min(seconds[size] for size in peers)
        speeds = (f"{len(utterances) / value:,.0f}" for value in (seconds["one"], peer, seconds["two"]))
        ratios = (f"{value:.1f}" for value in (peer / seconds["one"], seconds["one"] / seconds["two"]))
        megabytes = peak_megabytes(melfeed(chain, utterances[:1])), utterances[0].nbytes / 1e6
        rows.append([f"{frames:,}", *speeds, *ratios, *(f"{value:.2f}" for value in megabytes)])
    header = ["frames", "melfeed", "Lhotse", "2 threads", "against Lhotse", "gain", "peak MB", "output MB"]
    table("CMVN and SpecAugment on 80 bands, utterances a second", header, rows)


def from_samples(pool, clips):
    features = [{"type": "fbank_kaldi"}, CMVN, AUGMENT]
    chains = {
        "fbank with dither, CMVN, SpecAugment": features,
        "speed first": [{"type": "speed_perturbation"}, *features],
        "volume and white noise first": [
            {"type": "volume_perturbation"},
            {"type": "noise_injection"},
            *features,
        ],
    }
    duration, rows = sum(map(len, clips)) / 16000, []
    for name, steps in chains.items():
        chain = pipeline(steps)
        seconds = best_seconds({1: melfeed(chain, clips), 2: on_two_threads(pool, chain, clips)}, repeats=3)
        rows.append(
            [
                name,
                *(f"{duration / value:,.0f}" for value in seconds.values()),
                f"{seconds[1] / seconds[2]:.1f}",
            ]
        )
    table("Training chains on LJSpeech clips, times real time", ["chain", "1 thread", "2 threads", "gain"], rows)


def main():
    torch.set_num_threads(1)
    kaldi, paths = preset("kaldi"), sorted((DATA / "ljspeech" / "wavs").glob("*.wav"))
    clips = [kaldi.resample(*soundfile.read(path, dtype="float32")) for path in paths]
    with ThreadPoolExecutor(2) as pool:
        against_lhotse(pool, kaldi(np.concatenate(clips), 16000))
        from_samples(pool, clips * 4)


if __name__ == "__main__":
    main()
