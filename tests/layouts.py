"""The same recordings in each layout of sound files."""

import gzip
import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

RATE = 16000


def sound(number, kind="WAV", channels=1, seconds=0.6, **options):
    time = np.arange(round(seconds * RATE) + 160 * (number % 7))[:, None] / RATE
    noise = np.random.default_rng(number).normal(0, 0.01, (len(time), channels))
    soundfile.write(file := io.BytesIO(), 0.3 * np.sin(time * (900 + number)) + noise, RATE, format=kind, **options)
    return file.getvalue()


def lines(rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows).encode()


def wavs(numbers, folder="wavs", **options):
    return {f"{folder}/u{k:04d}.wav": sound(k, **options) for k in numbers}


def ljspeech(numbers):
    files = wavs(numbers[1:]) | {"wavs/u0000.flac": sound(0, "FLAC")}
    return files | {"metadata.csv": lines(f"u{k:04d}|Clip {k}.|Clip {k}." for k in numbers)}


def nemo(numbers):
    homes = ["/old/place/wavs", "wavs", "./other/../wavs"]
    rows = [
        {"audio_filepath": f"{homes[k % 3]}/u{k:04d}.wav", "text": f"clip {k}", "speaker": f"s{k}"} for k in numbers
    ]
    rows[1] |= {"offset": 0.1, "duration": 0.3}
    return wavs(numbers) | {"other/notes": b"none", "manifest.json": lines(rows)}


def kaldi(numbers):
    return wavs(numbers, channels=2) | {
        "wav.scp": lines(f"r{k:04d} wavs/u{k:04d}.wav" for k in numbers),
        "segments": lines(f"u{k:04d}-{n} r{k:04d} {0.3 * n} {0.3 * n + 0.3} {n}" for k in numbers for n in (0, 1)),
        "text": lines(f"u{k:04d}-{n} clip {k}" for k in numbers for n in (0, 1)),
        "utt2spk": lines(f"u{k:04d}-{n} s{k}" for k in numbers for n in (0, 1)),
        "utt2lang": lines(f"u{k:04d}-{n} en" for k in numbers for n in (0, 1)),
    }


def cut(number, source, kind="file"):
    return {
        **{"id": f"u{number:04d}", "start": 0, "duration": 0.5, "channel": 0, "type": "MonoCut"},
        "supervisions": [{"start": 0, "duration": 0.5, "text": f"clip {number}"}],
        "recording": {"sources": [{"type": kind, "channels": [0], "source": source}]},
    }


def lhotse(numbers):
    cuts = lines(cut(k, f"wavs/u{k:04d}.wav") for k in numbers)
    return wavs(numbers, subtype="PCM_24") | {"cuts.jsonl.gz": gzip.compress(cuts)}


def table(numbers):
    return wavs(numbers) | {"list.csv": lines(["audio,text", *(f"wavs/u{k:04d}.wav,clip {k}" for k in numbers)])}


def wenet(numbers):
    rows = ({"key": f"u{k}", "wav": f"wavs/u{k:04d}.wav", "txt": f"clip {k}"} for k in numbers)
    return wavs(numbers) | {"data.list": lines(rows)}


def commonvoice(numbers):
    rows = ["client_id\tpath\tsentence", *(f"s{k}\tu{k:04d}.ogg\tClip {k}." for k in numbers)]
    return {f"clips/u{k:04d}.ogg": sound(k, "OGG") for k in numbers} | {"train.tsv": lines(rows)}


def librispeech(numbers):
    files = {f"dev-clean/{k}/7/{k}-7-0.flac": sound(k, "FLAC") for k in numbers}
    return files | {f"dev-clean/{k}/7/{k}-7.trans.txt": lines([f"{k}-7-0 CLIP {k}"]) for k in numbers}


def libritts(numbers):
    files = {f"dev-clean/{k}/7/{k}_7_0.wav": sound(k) for k in numbers}
    return files | {f"dev-clean/{k}/7/{k}_7_0.normalized.txt": lines([f"Clip {k}."]) for k in numbers}


def vctk(numbers):
    files = {f"wav48/p{k % 2}/u{k:04d}.wav": sound(k) for k in numbers}
    return files | {f"txt/p{k % 2}/u{k:04d}.txt": lines([f"Clip {k}."]) for k in numbers}


def audiofolder(numbers):
    return wavs(numbers, "a b/é") | {f"a b/é/u{k:04d}.lab": lines([f"clip {k}"]) for k in numbers}


def huggingface(numbers):
    rows = ["file_name,sentence", *(f"u{k:04d}.wav,clip {k}" for k in numbers)]
    return wavs(numbers, "train") | {"train/metadata.csv": lines(rows)}


def parquet(numbers):
    files = {}
    for start in range(0, len(numbers), 5):
        rows = [{"audio": {"bytes": sound(k), "path": f"u{k}.wav"}, "codes": [k, k]} for k in numbers[start:][:5]]
        pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=2)
        files[f"part{start:04d}.parquet"] = file.getvalue()
    return files


def webdataset(numbers):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in wavs(numbers).items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return {"shard.tar": file.getvalue()}


MANIFESTS = [ljspeech, nemo, kaldi, lhotse, table, wenet, commonvoice, huggingface]
TREES = [librispeech, libritts, vctk, audiofolder]
CONTAINERS = [parquet, webdataset]


def written(layout, folder, count=4):
    for name, content in layout(range(count)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
