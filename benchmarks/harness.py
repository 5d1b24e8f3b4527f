"""What the benchmarks share: the data folder, timing, memory and the printed table."""

import contextlib
import multiprocessing
import re
import threading
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def best_seconds(ways, repeats=5):
    """Time each of {name: function} after one warm-up call, in turns so that drift hits all alike."""
    for way in ways.values():
        way()
    times = {name: [] for name in ways}
    for _ in range(repeats):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            times[name].append(time.perf_counter() - start)
    return {name: min(values) for name, values in times.items()}


def apart(function, *arguments):
    """Call a function in a new process, so that its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes(function):
    """The most that Python and NumPy had allocated during one call. Blind to other allocators."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def table(title, header, rows):
    """Print a Markdown table."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(str(cell) for cell in row) + " |", flush=True)


class PrivateMemory:
    """The peak of anonymous memory in this process and its children while the block runs. Linux only.

    Mapped files do not count: the page cache holds them once for every process, and can drop them.
    """

    megabytes = 0.0

    def __enter__(self):
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _watch(self):
        while not self._done.wait(0.02):
            self.megabytes = max(self.megabytes, anonymous_megabytes(psutil.Process()))


def anonymous_megabytes(process):
    """The anonymous memory of a process and its children now, with pages that they share counted once."""
    kilobytes = 0
    with contextlib.suppress(OSError, psutil.Error):
        for member in (process, *process.children(recursive=True)):
            found = re.search(r"Pss_Anon:\s*(\d+)", Path(f"/proc/{member.pid}/smaps_rollup").read_text())
            kilobytes += int(found[1]) if found else 0
    return kilobytes * 1024 / 1e6
