"""A Lhotse cut manifest, with its recordings and arrays."""

import gzip
from typing import Any, NamedTuple

from melfeed.formats.writers.audio import COMMON, write_clip
from melfeed.formats.writers.job import Job, file_names, to_json

_SUPERVISED = ("text", "speaker", "language", "gender")
_RECOUNTED = (
    "Lhotse counts a cut's frames from its duration, so it will drop or repeat the last frame of some {0}s. "
    "The files hold them as they are, and for a store `cut.load_{0}()` gives them so."
)


class _Grid(NamedTuple):
    """The field of the features, and the samples from one frame to the next at a rate."""

    field: str
    hop: int
    rate: int


def check(job: Job) -> list[str]:
    job.require_plain_dest()
    job.require(job.audio or _grid(job), "audio with its rate, or a mel")
    return list(job.table.columns)


def _grid(job: Job) -> _Grid | None:
    """Lhotse cuts features by time, so features whose frames have no known times go with the other arrays."""
    if (field := job.features) is None:
        return None
    if preset := job.table.frontend.preset:
        return _Grid(field, preset.hop_length, preset.rate)
    if not job.audio:
        job.note(f"The corpus does not say how far apart the frames of its {field} are. The cuts say 10 ms.")
        return _Grid(field, 160, 16000)
    hop, samples = job.get("rate", 0) // 100, len(job.get(job.audio[0], 0))
    return _Grid(field, hop, job.get("rate", 0)) if abs(samples - hop * len(job.get(field, 0))) <= 3 * hop else None


def write(job: Job, fields: list[str]) -> None:
    grid, stems, dest = _grid(job), job.stems, str(job.dest)
    folders = {name: f"arrays/{folder}" for name, folder in zip(job.arrays, file_names(job.arrays), strict=True)}

    def stored(name: str, position: int) -> tuple[dict[str, Any], tuple[int, ...]]:
        values, key = job.get(name, position), f"{stems[position]}.npy"
        job.write_array(f"{folders[name]}/{key}", values)
        place = {"storage_type": "numpy_files", "storage_path": f"{dest}/{folders[name]}", "storage_key": key}
        return place, values.shape

    def line(position: int) -> str:
        name, channels = job.ids[position], [0]
        cut: dict[str, Any] = {"id": name, "start": 0}
        if job.audio:
            path, clip = write_clip(job, position, COMMON, f"audio/{stems[position]}")
            channels, cut["duration"] = list(range(clip.info.channels)), clip.seconds
            cut["recording"] = {
                "id": name,
                "sources": [{"type": "file", "channels": channels, "source": f"{dest}/{path}"}],
                "sampling_rate": clip.info.rate,
                "num_samples": clip.info.length,
                "duration": clip.seconds,
                "channel_ids": channels,
            }
        cut["channel"] = channel = channels if len(channels) > 1 else 0
        custom = {field: job.get(field, position) for field in job.values}
        for field in job.arrays:
            place, shape = stored(field, position)
            if grid is None or field != grid.field or (job.audio and job.table.frontend.preset):
                custom[field] = {**place, "shape": shape}  # for the features, a way to read them uncut
            if grid is None or field != grid.field:
                continue
            cut.setdefault("duration", seconds := shape[0] * grid.hop / grid.rate)
            if (round(cut["duration"] * grid.rate) + grid.hop // 2) // grid.hop != shape[0]:
                job.note(_RECOUNTED.format(field), name)
            cut["features"] = {
                "type": field,
                "num_frames": shape[0],
                "num_features": shape[-1],
                "frame_shift": grid.hop / grid.rate,
                "sampling_rate": grid.rate,
                "start": 0,
                "duration": seconds,
                **place,
                "recording_id": name,
                "channels": channel,
            }
        said = {field: custom.pop(field) for field in _SUPERVISED if field in job.values}
        span = {"id": name, "recording_id": name, "start": 0, "duration": cut["duration"], "channel": channel}
        cut |= {"supervisions": [span | said], **({"custom": custom} if custom else {})}
        return to_json(cut | {"type": "MultiCut" if len(channels) > 1 else "MonoCut"})

    job.subfolders(*["audio"] * bool(job.audio), *folders.values())
    with (
        gzip.open(job.folder / "cuts.jsonl.gz", "xt", compresslevel=4, encoding="utf-8") as file,
        job.each(line, together=16) as lines,
    ):
        file.writelines(f"{text}\n" for text in lines)
    job.declare(fields)
