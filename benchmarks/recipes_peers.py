"""Each recipe's batch as one writes it by hand, from utterances that are in RAM, encoded and normalised already.

A peer takes a batch's utterances and one of the two ways to pad, which both give a NumPy view of the block.
"""

import random
from functools import cache

import librosa
import numpy as np
import scipy.fft
import torch
from torch.nn.utils.rnn import pad_sequence


def pad_numpy(items, name, value=0, lead=0, length=None):
    arrays = [item[name] for item in items]
    shape = (len(arrays), length or max(map(len, arrays)), *arrays[0].shape[1:])
    block = np.full(shape, value, arrays[0].dtype) if value else np.zeros(shape, arrays[0].dtype)
    for row, array in zip(block, arrays, strict=True):
        row[lead : lead + len(array)] = array
    return block


def pad_torch(items, name, value=0, lead=0, length=None):
    tensors = [item[name] for item in items]
    if length is None:
        return pad_sequence(tensors, batch_first=True, padding_value=value).numpy()
    block = tensors[0].new_zeros(len(tensors), length, *tensors[0].shape[1:])
    for row, tensor in zip(block, tensors, strict=True):
        row[lead : lead + len(tensor)] = tensor
    return block.numpy()


def lengths(items, name):
    return np.array([item[name].shape[0] for item in items])


def mask(sizes):
    return np.arange(sizes.max()) < sizes[:, None]


def positions(sizes):
    return mask(sizes) * np.arange(1, sizes.max() + 1)


def text(items, pad):
    return {"text": pad(items, "tokens"), "text_lengths": lengths(items, "tokens")}


def transformer_tts(items, pad):
    return text(items, pad) | {"speech": pad(items, "mel"), "speech_lengths": lengths(items, "mel")}


def tacotron2(items, pad):
    return transformer_tts(items, pad) | {"spk_id": np.array([item["speaker"] for item in items])}


def fastspeech2(items, pad):
    tracks = {name: pad(items, name)[:, :, None] for name in ("pitch", "energy")}
    return transformer_tts(items, pad) | {"durations": pad(items, "durations")} | tracks


def speedyspeech(items, pad):
    fields = {"phones": "tokens", "tones": "tones", "feats": "mel", "durations": "durations"}
    batch = {key: pad(items, name) for key, name in fields.items()}
    return batch | {"num_phones": lengths(items, "tokens"), "num_frames": lengths(items, "mel")}


def vits(items, pad):
    spectra = {"feats": pad(items, "linear"), "feats_lengths": lengths(items, "linear")}
    return text(items, pad) | spectra | {"speech": pad(items, "audio")}


def deepvoice3(items, pad):
    """Each word has its two spellings ready, and the spectra are views with their channels first."""
    spelt = [[symbol for word in item["words"] for symbol in word[random.random() < 0.5]] for item in items]
    encoded = [{"text": np.array(symbols)} for symbols in spelt]
    tokens, frames = lengths(encoded, "text"), lengths(items, "mel")
    length = (-(-frames.max() // 4) + 1) * 4
    steps = np.arange(1, length // 4 + 1)
    kept = [{"mel": item["mel"][3::4]} for item in items]
    return {
        "text": pad_numpy(encoded, "text")[:, :, None],
        "text_lengths": tokens,
        "mel": pad(kept, "mel", lead=1, length=length // 4).transpose(0, 2, 1)[:, :, None],
        "linear": pad(items, "linear", lead=1, length=length).transpose(0, 2, 1)[:, :, None],
        "text_positions": positions(tokens)[:, :, None],
        "frame_positions": np.tile(steps[:, None], (len(items), 1, 1)),
        "done": (steps >= frames[:, None] // 4).astype(np.float32)[:, None, None],
        "target_lengths": frames,
    }


def mtts(items, pad):
    return {
        "tokens": np.stack([pad(items, "tokens"), pad(items, "tokens2")]),
        "durations": pad(items, "durations"),
        "mels": pad(items, "mel"),
        "seq_lens": lengths(items, "tokens"),
        "mel_lens": lengths(items, "mel"),
    }


def masked_phones(count):
    """80% of the phones, in runs of 8 on average."""
    masked = min(max(round(count * 0.8), 1), count - 1)
    runs = min(max(round(masked / 8), 1), masked, count - masked)
    sizes = np.empty(2 * runs, int)
    for first, total in enumerate((count - masked, masked)):
        cuts = [0, *sorted(random.sample(range(1, total), runs - 1)), total]
        sizes[first::2] = np.subtract(cuts[1:], cuts[:-1])
    return np.repeat(np.arange(2 * runs) % 2 == 1, sizes)


def ernie_sat(items, pad):
    speech_mask, text_mask = mask(lengths(items, "mel")), mask(lengths(items, "tokens"))
    masked = np.zeros_like(speech_mask)
    for row, item in zip(masked, items, strict=True):
        frames = np.repeat(masked_phones(len(item["tokens"])), np.asarray(item["durations"]))
        row[: len(frames)] = frames
    return {
        "text": pad(items, "tokens"),
        "speech": pad(items, "mel"),
        "masked_pos": masked,
        "speech_mask": speech_mask[:, None],
        "text_mask": text_mask[:, None],
        "speech_seg_pos": np.zeros(speech_mask.shape, np.int64),
        "text_seg_pos": np.zeros(text_mask.shape, np.int64),
        "text_masked_pos": np.zeros_like(text_mask),
    }


@cache
def analysis():
    filters = librosa.filters.mel(sr=24000, n_fft=2048, n_mels=80, fmin=80, fmax=7600)
    return torch.hann_window(2048), torch.from_numpy(filters.T.copy())


def log_mel(samples):
    window, filters = analysis()
    if isinstance(samples, torch.Tensor):
        spectrum = torch.stft(samples, 2048, 300, window=window, return_complex=True).T
        return ((spectrum.real**2 + spectrum.imag**2).sqrt() @ filters).clamp(min=1e-10).log10()
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, 1024, "reflect"), 2048)[::300]
    return np.log10(np.maximum(np.abs(scipy.fft.rfft(frames * window.numpy())) @ filters.numpy(), 1e-10))


def ernie_sat_waveform(items, pad):
    return ernie_sat([item | {"mel": log_mel(item["audio"])} for item in items], pad)


def singing(items, pad):
    same = ("f0_target", "voiced_target", "syllable_duration_raw", "syllable_pos", "note")
    fields = {"text": "tokens", "mel_target": "mel", "duration": "durations"} | dict(zip(same, same, strict=True))
    batch, frames = {key: pad(items, name) for key, name in fields.items()}, lengths(items, "mel")
    raw = batch["syllable_duration_raw"]
    return batch | {
        "syllable_duration": np.rint((raw - 1) / 800 * 300 + 1).clip(1, 300).astype(np.int64) * (raw > 0),
        "mel_pos": positions(frames),
        "src_pos": positions(lengths(items, "tokens")),
        "mel_max_len": frames.max(),
    }


def asr(items, pad):
    items = sorted(items, key=lambda item: -item["mel"].shape[0])
    inputs = {"input1": pad(items, "mel"), "input1_lengths": lengths(items, "mel")}
    return inputs | {"target1": pad(items, "tokens", -1), "target1_lengths": lengths(items, "tokens")}
