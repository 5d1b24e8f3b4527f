"""A tiny synthetic voice, whose phones, timing and pitch are known exactly."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

RATE = 22050
VOWELS = {"AA": (730, 1090), "AE": (660, 1720), "EH": (530, 1840), "IY": (270, 2290), "UW": (300, 870)}  # formants, Hz
FRICATIVES = {"F": 7000, "S": 5500, "SH": 3000}  # centres, Hz
SPEAKERS = {"low": 85.0, "middle": 190.0, "high": 440.0}  # pitch, Hz


class Phone(NamedTuple):
    """A label (empty for a pause), its length in samples, and its pitch (0 if it has none)."""

    label: str
    samples: int
    hertz: float


def write_corpus(folder: Path, count: int) -> dict[str, list[Phone]]:
    """Write `count` utterances in LJSpeech's layout, with a TextGrid folder. Return each one's phones."""
    rng, truth, lines = np.random.default_rng(0), {}, ["id|speaker|text"]
    for part in ("wavs", "TextGrid"):
        (folder / part).mkdir(parents=True)
    for number in range(count):
        name, speaker = f"demo-{number:04d}", list(SPEAKERS)[number % len(SPEAKERS)]
        truth[name] = phones = _sentence(rng, SPEAKERS[speaker])
        soundfile.write(folder / "wavs" / f"{name}.wav", np.concatenate([_sound(phone, rng) for phone in phones]), RATE)
        (folder / "TextGrid" / f"{name}.TextGrid").write_text(_textgrid(phones), encoding="utf-8")
        lines.append(f"{name}|{speaker}|{' '.join(phone.label.lower() for phone in phones if phone.label)}")
    (folder / "metadata.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return truth


def _sentence(rng: np.random.Generator, hertz: float) -> list[Phone]:
    def phone(label: str, seconds: float, pitch: float = 0.0) -> Phone:
        return Phone(label, int(seconds * rng.uniform(0.8, 1.4) * RATE), pitch)

    phones = [phone("", 0.12)]
    for _ in range(rng.integers(3, 16)):
        note = hertz * 2 ** (int(rng.integers(-3, 5)) / 12)
        phones += [phone(str(rng.choice(list(FRICATIVES))), 0.08), phone(str(rng.choice(list(VOWELS))), 0.18, note)]
    return [*phones, phone("", 0.12)]


def _sound(phone: Phone, rng: np.random.Generator) -> NDArray[np.float64]:
    if phone.label in VOWELS:
        harmonics = phone.hertz * np.arange(1, 4000 // phone.hertz)
        gains = sum(1 / (1 + ((harmonics - formant) / 150) ** 2) for formant in VOWELS[phone.label])
        period = np.sin(2 * np.pi * np.outer(np.linspace(0, 1, 513), harmonics / phone.hertz))
        period = (period * (gains + phone.hertz / harmonics)).sum(axis=1)
        wave = np.interp(np.arange(phone.samples) * phone.hertz / RATE % 1, np.linspace(0, 1, 513), period)
        level = 0.5
    else:
        spectrum = np.fft.rfft(rng.standard_normal(8192))
        if phone.label:
            spectrum *= np.exp(-(((np.fft.rfftfreq(8192, 1 / RATE) - FRICATIVES[phone.label]) / 1200) ** 2))
        wave, level = np.fft.irfft(spectrum)[: phone.samples], 0.1 if phone.label else 0.001
    ramp = np.minimum(np.arange(phone.samples) / (0.005 * RATE), 1)
    return np.asarray(level / abs(wave).max() * wave * ramp * ramp[::-1])


def _textgrid(phones: list[Phone]) -> str:
    """Praat's short text form, with one tier."""
    times = (np.cumsum([0, *(phone.samples for phone in phones)]) / RATE).tolist()
    head = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, times[-1], "<exists>", 1]
    tier = ['"IntervalTier"', '"phones"', 0, times[-1], len(phones)]
    intervals = [item for k, phone in enumerate(phones) for item in (times[k], times[k + 1], f'"{phone.label}"')]
    return "".join(f"{item}\n" for item in (*head, *tier, *intervals))
