"""Parquet shards, named and typed as the datasets library expects."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from melfeed.corpus.to_arrow import arrays_to_arrow, values_to_arrow
from melfeed.errors import DataError
from melfeed.formats.writers.audio import COMMON, clip_of
from melfeed.formats.writers.job import Job, folded

_GROUP_BYTES, _GROUP_ROWS = 16 << 20, 10_000
_SHARD_BYTES = 500 << 20
_LONGEST_CELL = 2**31 - 2 * _GROUP_BYTES
_AUDIO = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def check(job: Job) -> list[str]:
    names: dict[str, str] = {}
    for split in job.corpus.splits:
        if (other := names.setdefault(folded(_file_name(split)), split)) != split:
            raise DataError(f"the splits {other!r} and {split!r} would share their files' names. Rename one.")
    return list(job.table.columns)


def _file_name(split: str) -> str:
    """datasets allows only these characters in a split's name. The `split` column keeps the real one."""
    return re.sub(r"\W", "_", split)[:50] or "_"


def write(job: Job, fields: list[str]) -> None:
    job.subfolders("data")
    schema, stems = None, job.stems if job.audio else []

    def cells(position: int) -> dict[str, Any]:
        row = {name: job.get(name, position) for name in job.arrays}
        if job.audio:
            clip = clip_of(job, position, COMMON)
            row["audio"] = {"bytes": clip.content(), "path": stems[position] + clip.suffix}
            if len(row["audio"]["bytes"]) > _LONGEST_CELL:
                raise DataError("its audio takes about 2 GB or more, too much for Parquet. Cut it into parts.")
        return row

    for split in job.corpus.splits:
        positions = job.positions(split)
        shards: list[Path] = []
        with job.each(cells, positions, together=4) as rows:
            groups = _groups(job, zip(positions, rows, strict=True))
            group = next(groups)
            schema = schema or _schema(job, group)
            while group is not None:
                shards.append(job.folder / "data" / str(len(shards)))
                with shards[-1].open("xb") as file, pq.ParquetWriter(file, schema, **_options(job)) as writer:
                    while group is not None and file.tell() < _SHARD_BYTES:
                        writer.write_table(_typed(group, schema))
                        group = next(groups, None)
        for number, shard in enumerate(shards):
            shard.rename(shard.with_name(f"{_file_name(split)}-{number:05d}-of-{len(shards):05d}.parquet"))


def _options(job: Job) -> dict[str, Any]:
    """Audio hardly shrinks, and is read a recording at a time where it is left plain."""
    small = ["id", *job.values]
    return {"compression": dict.fromkeys(small, "snappy"), "use_dictionary": job.values, "write_statistics": small}


def _groups(job: Job, rows: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[Any]:
    """Tables of a bounded size."""
    group, size = {}, 0
    for position, row in rows:
        group[position] = row
        size += sum(len(cell["bytes"]) if isinstance(cell, dict) else cell.nbytes for cell in row.values())
        if size >= _GROUP_BYTES or len(group) == _GROUP_ROWS:
            yield _table(job, group)
            group, size = {}, 0
    if group:
        yield _table(job, group)


def _table(job: Job, group: dict[int, dict[str, Any]]) -> Any:
    rows, ids = job.corpus.rows[list(group)], [job.ids[position] for position in group]
    columns = {"id": pa.array(ids)}
    for name, column in job.table.columns.items():
        if name in job.values:
            values = values_to_arrow(column, rows)
            columns[name] = values.cast(pa.string()) if values.type == pa.large_string() else values
        elif name in job.arrays:
            columns[name] = arrays_to_arrow(name, ids, [row[name] for row in group.values()])
        elif name == "audio":
            columns[name] = pa.array([row[name] for row in group.values()], _AUDIO)
    return pa.table(columns)


def _schema(job: Job, group: Any) -> Any:
    ours = {"fields": {name: asdict(field) for name, field in job.table.fields.items()}}
    theirs = {"info": {"features": {"audio": {"_type": "Audio"}} if job.audio else {}}}
    documents = {"huggingface": theirs, "melfeed": ours | {"frontend": job.table.frontend.to_json()}}
    return group.schema.with_metadata({key: json.dumps(document) for key, document in documents.items()})


def _typed(group: Any, schema: Any) -> Any:
    """A group with the types of the first, if that changes no value."""
    if group.schema.equals(schema):
        return group
    try:
        if (cast := group.cast(schema)).cast(group.schema).equals(group):
            return cast
    except pa.ArrowException:
        pass
    found, usual = next(pair for pair in zip(group.schema, schema, strict=True) if pair[0].type != pair[1].type)
    raise DataError(
        f"from about here on, the {found.name} is {found.type}, not {usual.type}. Give all arrays one type and width.",
        group["id"][0].as_py(),
    )
