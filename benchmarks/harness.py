"""What the benchmarks share: the data folder, timing, memory and the printed table."""

import time
import tracemalloc
from pathlib import Path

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
