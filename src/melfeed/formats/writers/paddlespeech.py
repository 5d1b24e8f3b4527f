"""A PaddleSpeech dump: maps, statistics, and each subset's raw and normalised features."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from melfeed.corpus.fields import FRAME
from melfeed.errors import DataError
from melfeed.formats.paddlespeech_dump import MAPS
from melfeed.formats.writers.job import SPACE, Job, file_names, to_json
from melfeed.text.vocabulary import with_blanks

_LISTS = ("tokens", "tones", "durations", "align_start", "align_end", "span_bdy")
_SCALED = ("mel", "linear", "pitch", "energy")
_SPACE_SYMBOL = "<space>"


def check(job: Job) -> list[str]:
    job.require_plain_dest()
    files = _keys(job)
    job.require(
        {"mel", "linear"} & set(files) or {"tokens", "audio"} <= set(job.table.columns), "a mel, or tokens and audio"
    )
    fields = [*files, *(name for name in _LISTS if name in job.arrays)]
    fields += [name for name in ("speaker", "split") if name in job.values]
    splits = list(job.corpus.splits)
    for split, folder in zip(splits, file_names(splits), strict=True):
        if split != folder or split in ("raw", "norm"):
            raise DataError(f"the split {split!r} cannot name a folder of a dump. Rename it, or choose parquet.")
    for name in MAPS.keys() & fields:
        symbols = job.table.frontend.vocabularies.get(name, ())
        for symbol in symbols:
            if symbol == " " and _SPACE_SYMBOL not in symbols:
                job.note(f"{MAPS[name]} cannot hold a space, so it calls that symbol {_SPACE_SYMBOL}. Its id stays.")
            elif not symbol or SPACE.search(symbol):
                raise DataError(f"{MAPS[name]} cannot hold {symbol!r}: spaces part its columns. Rename that {name}.")
    return fields


def _keys(job: Job) -> dict[str, str]:
    """The key of each field that goes into files, as the model that has such fields names it."""
    has = {name for name in (*job.arrays, *job.audio) if name not in ("pitch", "energy") or _by_token(job, name)}
    vits = {"tokens", "audio"} <= has  # only beside these is `feats` a linear spectrogram
    speech = vits or ("tokens" in has and "tones" not in has)
    keys = {"mel": "speech" if speech else "feats", **({"linear": "feats"} if vits else {})}
    keys |= {"pitch": "pitch", "energy": "energy", "audio": "wave", "speaker_embedding": "spk_emb"}
    return {name: key for name, key in keys.items() if name in has}


def _by_token(job: Job, name: str) -> bool:
    return job.table.fields[name].axis != FRAME


def write(job: Job, fields: list[str]) -> None:
    frontend, keys = job.table.frontend, _keys(job)
    scaled = [name for name in keys if name in _SCALED]
    done = [name for name in scaled if job.table.fields[name].normalized]
    pending = [name for name in scaled if name in frontend.statistics and name not in done]
    kinds = ["raw"] * (not done) + ["norm"] * bool(done or pending)
    for name in MAPS.keys() & fields & frontend.vocabularies.keys():
        entries = frontend.vocabularies[name].items()
        job.write_lines(MAPS[name], (f"{_spelt(symbol)} {index}" for symbol, index in entries))
    for name in frontend.statistics.keys() & scaled:
        job.subfolders("train")
        statistics = frontend.statistics[name]
        job.write_array(f"train/{keys[name]}_stats.npy", np.stack([statistics.mean, statistics.deviation]))
    for split in job.corpus.splits:
        _write_subset(job, split, kinds, keys, pending)


def _write_subset(job: Job, split: str, kinds: list[str], keys: dict[str, str], pending: list[str]) -> None:
    """An array that normalising does not change is written once."""
    homes = {
        name: {kind: f"{split}/{kind if name in pending else kinds[-1]}/data_{key}" for kind in kinds}
        for name, key in keys.items()
    }
    stems, speakers = job.stems, job.table.speaker_ids(job.corpus.rows) if "speaker" in job.values else None

    def lines(position: int) -> list[str]:
        rows = {kind: _symbols(job, position, raw=kind == "raw") for kind in kinds}
        for name, key in keys.items():
            values, file = job.get(name, position), f"{stems[position]}_{key}.npy"
            values = values[:, None] if name in ("pitch", "energy") and values.ndim == 1 else values
            for kind, home in homes[name].items():
                if name in pending and kind == "norm":
                    job.write_array(f"{home}/{file}", job.table.frontend.normalize(values, name))
                elif name in pending or kind == kinds[-1]:
                    job.write_array(f"{home}/{file}", values)
                rows[kind][key] = f"{job.dest}/{home}/{file}"
                if name in ("mel", "linear"):
                    rows[kind]["num_frames" if "num_phones" in rows[kind] else f"{key}_lengths"] = len(values)
        if speakers is not None:
            (speaker,) = job.table.frontend.decode(speakers[position], "speaker")
            for kind, row in rows.items():
                row |= {"speaker": _spelt(speaker)} if kind == "raw" else {"spk_id": int(speakers[position])}
        return [to_json(row) for row in rows.values()]

    job.subfolders(*(f"{split}/{kind}" for kind in kinds), *(home for of in homes.values() for home in of.values()))
    with ExitStack() as stack:
        files = [stack.enter_context(job.open_text(f"{split}/{kind}/metadata.jsonl")) for kind in kinds]
        for texts in stack.enter_context(job.each(lines, job.positions(split), together=16)):
            for file, text in zip(files, texts, strict=True):
                file.write(f"{text}\n")


def _symbols(job: Job, position: int, *, raw: bool) -> dict[str, Any]:
    """A row's id and lists. A raw row spells its symbols, if the corpus knows them."""
    frontend, row = job.table.frontend, dict[str, Any](utt_id=job.ids[position])
    for name in filter(job.arrays.__contains__, _LISTS):
        values, key = job.get(name, position), name
        if values.ndim != 1 or (values < 0).any() or (values.dtype.kind == "f" and (values % 1).any()):
            raise DataError(f"its {name} is {values!r:.60}, not a list of whole numbers from 0. Choose parquet.")
        spelt = raw and name in frontend.vocabularies
        if name == "tokens":
            if frontend.settings.get("tokens", {}).get("add_blank"):  # a dump has no settings, so it holds the blanks
                values = with_blanks(values)
            key = "phones" if spelt or "tones" in job.arrays else "text"
            row["num_phones" if "tones" in job.arrays else "text_lengths"] = len(values)
        row[key] = list(map(_spelt, frontend.decode(values, name))) if spelt else values.astype(np.int64).tolist()
    return row


def _spelt(symbol: str) -> str:
    return _SPACE_SYMBOL if symbol == " " else symbol
