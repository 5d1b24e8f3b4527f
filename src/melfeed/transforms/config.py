"""From a YAML file or Python values to a Pipeline. Only the types listed here can be named."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from melfeed.errors import DataError, MelfeedError, OptionError, listing, unknown_choice
from melfeed.features.presets import Preset
from melfeed.features.settings import check_types
from melfeed.io.files import StrPath
from melfeed.io.lines import read_text
from melfeed.io.paths import PathResolver
from melfeed.transforms import channels, frames, normalising, spectral, waveform
from melfeed.transforms.chain import Function, Pipeline
from melfeed.transforms.step import Setup, Step

_Entry = Mapping[str, Any] | Callable[..., Any]
PipelineSpec = StrPath | _Entry | Sequence[_Entry] | Pipeline

TYPES: dict[str, type[Step]] = {
    "identity": Step,
    "cmvn": normalising.Cmvn,
    "cmvn_json": normalising.CmvnJson,
    "utterance_cmvn": normalising.UtteranceCmvn,
    "delta": frames.Delta,
    "time_warp": frames.TimeWarp,
    "freq_mask": frames.FreqMask,
    "time_mask": frames.TimeMask,
    "spec_augment": frames.SpecAugment,
    "bandpass_perturbation": frames.Bandpass,
    "stft": spectral.Spectrum,
    "istft": spectral.InverseSpectrum,
    "spectrogram": spectral.Spectrogram,
    "stft2fbank": spectral.SpectrumToFbank,
    "fbank": spectral.Fbank,
    "fbank_kaldi": spectral.KaldiFbank,
    "channel_selector": channels.ChannelSelector,
    "wpe": channels.Wpe,
    "wav_process": waveform.WavProcess,
    "speed_perturbation": waveform.Speed,
    "speed_perturbation_sox": waveform.SoxSpeed,
    "volume_perturbation": waveform.Volume,
    "noise_injection": waveform.Noise,
    "rir_convolve": waveform.Reverberation,
}


class _Loader(yaml.SafeLoader):
    """Also reads 1e-10 as a number, which YAML 1.1 takes for text."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "+-0123456789")


def pipeline(spec: PipelineSpec, *, root: StrPath | None = None) -> Pipeline:
    """Build a chain of transforms, checking every parameter and reading every table at once.

    `spec` is the path of a PaddleSpeech or ESPnet `preprocess.yaml`, a dict with its `process` list, or that
    list: dicts of a `type` and its parameters, presets, and functions from array to array. Relative files are
    looked for in the working folder, then beside the YAML file, then under `root`.

    >>> import numpy as np
    >>> chain = pipeline([{"type": "utterance_cmvn"}, np.abs])
    >>> chain(np.array([[1.0], [2.0], [6.0]])).ravel()
    array([2., 1., 3.], dtype=float32)
    """
    if isinstance(spec, Pipeline):
        return spec
    source, folders = "transforms", [Path()] if root is None else [Path(), Path(root)]
    content: object = [spec] if callable(spec) else spec
    if isinstance(spec, str) and spec in TYPES and not Path(spec).is_file():
        raise OptionError(f"transforms={spec!r} is a type of step, not a file. Give [{{'type': {spec!r}}}].")
    if isinstance(spec, str | os.PathLike):
        source = Setup(PathResolver(*folders)).find(os.fspath(spec))
        content = _read_yaml(source)
        folders.insert(1, Path(source).parent)
    setup = Setup(PathResolver(*folders))
    return Pipeline([_step(entry, number, setup, source) for number, entry in enumerate(_entries(content, source), 1)])


def _read_yaml(path: str) -> object:
    try:
        return yaml.load(read_text(path), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DataError(f"{path}: is not plain YAML: {error}") from None


def _entries(content: object, source: str) -> Sequence[object]:
    if isinstance(content, Mapping) and "process" in content:
        if extra := [key for key in content if key not in ("process", "mode")]:
            raise OptionError(f"{source}: {listing(extra)} cannot stand beside process. Check the indentation.")
        if content.get("mode", "sequential") != "sequential":
            raise OptionError(f"{source}: mode={content['mode']!r} can only be 'sequential'.")
        content = content["process"]
    if not isinstance(content, list | tuple):
        raise OptionError(
            f"{source}: expected a list of steps, alone or under 'process', such as [{{'type': 'delta'}}]; "
            f"found {type(content).__name__}."
        )
    return content


def _step(entry: object, number: int, setup: Setup, source: str) -> Step:
    if isinstance(entry, Mapping):
        name = entry.get("type")
    else:
        name = getattr(entry, "__name__", None) or getattr(entry, "name", type(entry).__name__)
    label = f"{number} ({name})"
    try:
        step = _construct(entry)
        step.place(number, label, setup)
    except MelfeedError as error:
        raise type(error)(f"{source}, step {label}: {error}") from None
    return step


def _construct(entry: object) -> Step:
    if isinstance(entry, Preset):
        return spectral.Features(features=entry)
    if isinstance(entry, Pipeline):  # as a plain function it would never be told to train
        raise OptionError("a Pipeline cannot be a step of another. List its steps instead.")
    if callable(entry):
        return Function(function=entry)
    if not isinstance(entry, Mapping) or "type" not in entry:
        raise OptionError(f"{entry!r} is neither a function nor a dict with a type, such as {{'type': 'delta'}}.")
    given = dict(entry)
    name = given.pop("type")
    if not isinstance(name, str) or name not in TYPES:
        raise unknown_choice("type", name, TYPES)
    defaults = {field.name: field.default for field in dataclasses.fields(TYPES[name])}
    for parameter in given:
        if parameter not in defaults:
            raise unknown_choice("parameter", parameter, defaults)
    if missing := [key for key, value in (defaults | given).items() if value is dataclasses.MISSING]:
        raise OptionError(f"needs a value for {listing(missing)}.")
    step = TYPES[name](**given)
    check_types(step)
    return step
