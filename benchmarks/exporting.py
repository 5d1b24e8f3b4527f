"""Exports beside Lhotse's own writers, and shuffled reading of audio Parquet beside pyarrow's row groups."""

import shutil
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lhotse
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from harness import DATA, best_seconds, peak_megabytes, table
from lhotse.kaldi import export_to_kaldi

import melfeed as mf
from melfeed.io.audio import read_audio

COUNT = 480


def recordings(folder, suffix):
    """LJSpeech's clips, repeated, as a corpus and as cuts."""
    clips = sorted((DATA / "ljspeech" / "wavs").glob("*.wav"))
    if suffix == "flac":
        for clip in clips:
            soundfile.write(folder / f"{clip.stem}.flac", *soundfile.read(clip, dtype="int16"))
        clips = sorted(folder.glob("*.flac"))
    items = [{"id": f"u{k:05d}", "text": "Some words.", "audio": clips[k % len(clips)]} for k in range(COUNT)]
    cuts = [lhotse.Recording.from_file(item["audio"], item["id"]).to_cut() for item in items]
    for cut in cuts:
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, text="Some words.", speaker="a")]
    return mf.from_items(items), lhotse.CutSet.from_cuts(cuts)


def compared(name, out, ours, theirs):
    """A row of the table. Each way writes a folder that stands on its own, and each run removes the one before."""

    def fresh(way):
        def run():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            way()

        return run

    ways = {"ours": fresh(ours)} | {f"peer {k}": fresh(way) for k, way in enumerate(theirs)}
    seconds = best_seconds(ways, repeats=2)
    own, peer = seconds.pop("ours"), min(seconds.values())
    memory = [f"{peak_megabytes(ways[way]):.0f}" for way in ("ours", "peer 0")]
    return name, f"{COUNT / own:,.0f}", f"{COUNT / peer:,.0f}", f"{peer / own:.1f}", *memory


def exports(folder):
    out, rows = folder / "out", []
    for suffix, format in (("wav", "lhotse"), ("wav", "kaldi"), ("flac", "kaldi")):
        corpus, cuts = recordings(folder, suffix)

        def peer(threads, cuts=cuts, format=format):
            with ThreadPoolExecutor(threads) as pool:
                options = {"executor": pool, "num_jobs": threads} if threads > 1 else {}
                saved = cuts.save_audios(out / "audio", format="wav", progress_bar=False, **options)
            if format == "lhotse":
                return saved.to_file(out / "cuts.jsonl.gz")
            return export_to_kaldi(*saved.decompose()[:2], out)

        peers = [lambda peer=peer: peer(1), lambda peer=peer: peer(2)]
        rows.append(compared(f"{suffix} to {format}", out, lambda c=corpus, f=format: mf.export(c, out, f), peers))
    store = mf.prepare(corpus, folder / "store", recipe="tacotron2", features="hifigan", quiet=True)
    store = mf.from_items(({"id": i["id"], "mel": i["mel"]} for i in store), frontend=store.frontend)
    store = store.save(folder / "mels")
    cuts = lhotse.load_manifest(mf.export(store, folder / "cuts", "lhotse") / "cuts.jsonl.gz")

    def copy_features():
        with lhotse.NumpyFilesWriter(out / "features") as writer:
            cuts.copy_feats(writer, out / "cuts.jsonl.gz")

    rows.append(compared("mels to lhotse", out, lambda: mf.export(store, out, "lhotse"), [copy_features]))
    header = ("export", "melfeed, utterances/s", "Lhotse", "ratio", "melfeed, MB", "Lhotse, MB")
    table(f"Exporting {COUNT} utterances", header, rows)


def parquet(folder):
    clips = [clip.read_bytes() for clip in sorted((DATA / "ljspeech" / "wavs").glob("*.wav"))]
    # A different ending for each, since a dictionary would keep a repeated clip once.
    audio = [{"bytes": clips[k % len(clips)][:-2] + k.to_bytes(2), "path": f"{k}.wav"} for k in range(300)]
    order, rows = np.random.default_rng(0).permutation(len(audio)).tolist(), []
    for codec in ("none", "snappy", "zstd"):
        pq.write_table(pa.table({"audio": audio}), file := folder / "a.parquet", row_group_size=100, compression=codec)
        warm, groups = mf.open(file), pq.ParquetFile(file)

        def read(corpus):
            for row in order:
                corpus[row]

        def by_group(groups=groups):
            for row in order[:10]:
                read_audio(groups.read_row_group(row // 100)["audio"][row % 100]["bytes"].as_py())

        ways = {"first": lambda file=file: read(mf.open(file)), "later": lambda warm=warm: read(warm), "peer": by_group}
        seconds = best_seconds(ways, repeats=1)
        speeds = [300 / seconds["first"], 300 / seconds["later"], 10 / seconds["peer"]]
        rows.append((codec, *(f"{speed:,.0f}" for speed in speeds), f"{peak_megabytes(ways['first']):.0f}"))
    header = ("codec", "first epoch, utterances/s", "later epochs", "a row group for each", "melfeed, MB")
    table("Shuffled reading of Parquet with 100 clips in a row group", header, rows)


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        exports(Path(folder))
        parquet(Path(folder))


if __name__ == "__main__":
    main()
