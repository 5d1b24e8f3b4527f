"""loading.py's epoch from a disk with a cold page cache, and part of it from S3 with and without a delay.

The S3 server is a file server on 127.0.0.1. moto's would be the slowest part, and so hide the delay.
"""

import asyncio
import gc
import io
import multiprocessing
import os
import socket
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from harness import PrivateMemory, anonymous_megabytes, apart, table
from loading import BATCH, drain, lengths, lhotse, np_load, sorted_batches, timed, write

import melfeed as mf

ROUNDS, DELAY, REMOTE_BATCHES = 2, 0.03, 64


def evict(folder):
    """Drop a folder's files from the page cache. That works only for those that nothing maps."""
    for path in folder.rglob("*.*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_from_disk():
    return sum(member.io_counters().read_bytes for member in (psutil.Process(), *psutil.Process().children()))


def from_store(folder, name):
    return lambda: drain(mf.Loader(mf.open(folder / name), "fastspeech2", batch_size=BATCH))


def in_order(folder):
    """The disk's limit: two threads read the store's files from end to end."""

    def read(path):
        with path.open("rb", buffering=0) as file:
            buffer = bytearray(1 << 20)
            while file.readinto(buffer):
                pass

    return lambda: drain(ThreadPoolExecutor(2).map(read, (folder / "store").glob("*.arrow")))


def cold(folder, way, options):
    """A warm epoch loads libraries and starts workers. Then a cold one's seconds, GB from the disk and private MB."""
    warnings.simplefilter("ignore")
    with PrivateMemory() as memory:
        epoch = way(folder, **options)
        epoch()
    times, before = [], bytes_from_disk()
    for _ in range(ROUNDS):
        gc.collect()
        evict(folder)
        times.append(timed(epoch))
    return min(times), (bytes_from_disk() - before) / ROUNDS / 1e9, memory.megabytes


COLD = {
    "melfeed": (from_store, [{"name": "store"}]),
    "melfeed, float16": (from_store, [{"name": "halves"}]),
    "the store's files read in order": (in_order, [{}]),
    "Lhotse, mel only": (lhotse, [{"workers": 2}, {"workers": 8}]),
    "`np.load`, DataLoader": (np_load, [{"workers": 2}, {"workers": 8}]),
}


def serve(folder, listener, delay, count):
    from aiohttp import web

    async def get(request):
        count.value += 1
        await asyncio.sleep(delay.value)
        return web.FileResponse(folder / request.match_info["key"])

    app = web.Application()
    app.router.add_get("/bucket/{key:.*}", get)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)


@contextmanager
def bucket(folder):
    """Serve a folder as s3://bucket to new processes. Gives the delay, to set, and the count of requests."""
    spawn = multiprocessing.get_context("spawn")
    delay, count, listener = spawn.Value("d"), spawn.Value("q"), socket.create_server(("127.0.0.1", 0))
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_")) or "proxy" in name.lower()]:
        del os.environ[name]
    os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "benchmark")
    os.environ |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = spawn.Process(target=serve, args=[folder, listener, delay, count])
    server.start()
    try:
        yield delay, count
    finally:
        server.terminate()


def remote_rows():
    return np.sort(np.concatenate(sorted_batches()[:REMOTE_BATCHES]))


def from_s3():
    def epoch():
        drain(mf.Loader(mf.open("s3://bucket/store").select(rows), "fastspeech2", batch_size=BATCH))

    rows = remote_rows()
    drain(mf.Loader(mf.open("s3://bucket/store").select(rows[:BATCH]), "fastspeech2", batch_size=BATCH))
    return epoch


def load_from_s3(url):
    import s3fs

    return np.load(io.BytesIO(s3fs.S3FileSystem().cat_file(url, max_concurrency=1)))  # or it sends a HEAD first


def np_load_from_s3():
    epoch = np_load("bucket", 16, load_from_s3, sorted_batches()[:REMOTE_BATCHES])
    epoch()  # which starts the workers
    return epoch


def remote(way, delay, count, results):
    """The best seconds without and with the delay, in turns, then an epoch's requests and the private memory."""
    warnings.simplefilter("ignore")
    epoch, times = way(), {0: [], DELAY: []}
    for delay.value in [0, DELAY] * (ROUNDS if way is from_s3 else 1):
        count.value = 0
        times[delay.value].append(timed(epoch))
    results.put((min(times[0]), min(times[DELAY]), count.value, anonymous_megabytes(psutil.Process())))


def remote_apart(way, delay, count):
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=remote, args=[way, delay, count, results := spawn.SimpleQueue()])
    process.start()
    process.join()
    assert process.exitcode == 0
    return results.get()


def write_both(folder):
    write(folder)
    mf.open(folder / "store").save(folder / "halves", storage="float16")


def cold_table(folder):
    found = {name: min(apart(cold, folder, way, o) for o in options) for name, (way, options) in COLD.items()}
    count, ours = len(lengths()[0]), found["melfeed"][0]
    rows = [
        [way, f"{count / s:,.0f}", f"{s / ours:.2f}", f"{gb:.1f}", f"{mb:,.0f}"] for way, (s, gb, mb) in found.items()
    ]
    header = ["way", "utterances/s", "melfeed's speed to it", "GB from the disk", "private MB"]
    table("An epoch with a cold page cache", header, rows)


def remote_table(folder):
    ways = {"melfeed": from_s3, "`np.load` through s3fs, DataLoader with 16 workers": np_load_from_s3}
    with bucket(folder) as server:
        found, size = {name: remote_apart(way, *server) for name, way in ways.items()}, len(remote_rows())
    rows = [
        [name, f"{size / near:,.0f}", f"{size / far:,.0f}", f"{near / far:.0%}", f"{requests / size:.3f}", f"{mb:,.0f}"]
        for name, (near, far, requests, mb) in found.items()
    ]
    header = ["way", "utterances/s", "with 30 ms", "speed kept", "requests an utterance", "private MB"]
    table("Loading from S3", header, rows)


def main():
    with tempfile.TemporaryDirectory() as folder:
        apart(write_both, Path(folder))
        os.sync()
        cold_table(Path(folder))
        remote_table(Path(folder))


if __name__ == "__main__":
    main()
