"""A NeMo manifest, with the recordings beside it."""

from melfeed.formats.writers.audio import COMMON, write_clip
from melfeed.formats.writers.job import Job, to_json

_OWN_KEYS = ("audio_filepath", "audio_filename", "duration", "offset")


def check(job: Job) -> list[str]:
    job.require(job.audio, "audio with its rate")
    return [*job.audio, *(name for name in job.values if name not in _OWN_KEYS)]


def write(job: Job, fields: list[str]) -> None:
    stems, values = job.stems, [name for name in fields if name in job.values]

    def line(position: int) -> str:
        path, clip = write_clip(job, position, COMMON, f"audio/{stems[position]}")
        own = {"audio_filepath": path, "duration": clip.seconds, "id": job.ids[position]}
        return to_json(own | {name: job.get(name, position) for name in values})

    job.subfolders("audio")
    with job.each(line, together=16) as lines:
        job.write_lines("manifest.json", lines)
