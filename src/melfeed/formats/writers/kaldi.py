"""A Kaldi data directory, with its recordings and archives."""

import re
from collections import defaultdict
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

from melfeed.formats.writers.audio import PLAIN_WAV, write_clip
from melfeed.formats.writers.job import LINE_BREAK, SPACE, Job
from melfeed.io.kaldi_writer import can_hold, write_entry

_OWN_FILES = ("utt2dur", "utt2num_frames", "utt2spk", "wav.scp", "feats.scp", "cmvn.scp")
_USUAL_FILES = {"text": "text", "speaker": "utt2spk", "speaker_embedding": "xvector.scp"}


def check(job: Job) -> list[str]:
    job.require_plain_dest()
    files = _files(job)
    job.require(job.audio or "feats.scp" in files.values(), "audio with its rate, or a mel")
    job.refuse("id", SPACE)
    for name in files:
        job.refuse(name, SPACE if name == "speaker" else LINE_BREAK, empty=name != "speaker")
    return [*job.audio, *files]


def _files(job: Job) -> dict[str, str]:
    """The file of each field that can have one."""
    arrays = [name for name in job.arrays if can_hold(job.get(name, 0))]
    files, taken = {name: "feats.scp" for name in arrays if name == job.features}, set(_OWN_FILES)
    for name in (*job.values, *arrays):
        file = f"{name}.scp" if name in arrays else f"utt2{name}"
        if name in _USUAL_FILES and (name in arrays) == _USUAL_FILES[name].endswith(".scp"):
            file = _USUAL_FILES[name]
        elif name in files or file.lower() in taken or not re.fullmatch(r"\w[\w-]{0,60}", name):
            continue
        files[name] = file
        taken.add(file.lower())
    return files


def write(job: Job, fields: list[str]) -> None:
    # Code points sort as their UTF-8 bytes do, which is Kaldi's order under LC_ALL=C.
    files, order = _files(job), sorted(range(len(job.ids)), key=job.ids.__getitem__)
    for name, file in files.items():
        if name in job.values and name != "speaker":
            job.write_lines(file, (f"{job.ids[k]} {job.get(name, k)}" for k in order))
    _write_speakers(job, order)
    if job.audio:
        _write_audio(job, order)
    for name, file in files.items():
        if name in job.arrays:
            _write_archive(job, order, name, file)
    job.declare(fields)


def _write_speakers(job: Job, order: list[int]) -> None:
    """Without speakers, each utterance is its own, as Kaldi advises."""
    speakers = [str(job.get("speaker", k)) if "speaker" in job.values else job.ids[k] for k in order]
    job.write_lines("utt2spk", (f"{job.ids[k]} {speaker}" for k, speaker in zip(order, speakers, strict=True)))
    utterances = defaultdict(list)
    for k, speaker in zip(order, speakers, strict=True):
        utterances[speaker].append(job.ids[k])
    job.write_lines("spk2utt", (" ".join([speaker, *utterances[speaker]]) for speaker in sorted(utterances)))
    if any(first > second for first, second in pairwise(speakers)):
        job.note(
            "The ids do not sort in their speakers' order, as validate_data_dir.sh wants. Start each with its speaker."
        )


def _write_audio(job: Job, order: list[int]) -> None:
    def write_one(position: int) -> tuple[str, Any]:
        return write_clip(job, position, [PLAIN_WAV], f"audio/{stems[position]}")

    stems = job.stems
    job.subfolders("audio")
    with (
        job.open_text("wav.scp") as scp,
        job.open_text("utt2dur") as seconds,
        job.each(write_one, order, together=16) as clips,
    ):
        for k, (path, clip) in zip(order, clips, strict=True):
            scp.write(f"{job.ids[k]} {job.dest}/{path}\n")
            seconds.write(f"{job.ids[k]} {clip.seconds}\n")
            if clip.kind != PLAIN_WAV:
                note = "Audio that 16 bits would change is written as float wavs, which Kaldi's own programs refuse."
                job.note(note, job.ids[k])


def _write_archive(job: Job, order: list[int], name: str, file: str) -> None:
    archive = file.removesuffix("scp") + "ark"
    with ExitStack() as stack:
        ark, scp = stack.enter_context((job.folder / archive).open("xb")), stack.enter_context(job.open_text(file))
        frames = stack.enter_context(job.open_text("utt2num_frames")) if file == "feats.scp" else None
        arrays = stack.enter_context(job.each(lambda position: job.get(name, position), order, together=8))
        for k, values in zip(order, arrays, strict=True):
            scp.write(f"{job.ids[k]} {job.dest}/{archive}:{write_entry(ark, job.ids[k], values)}\n")
            if frames:
                frames.write(f"{job.ids[k]} {len(values)}\n")
