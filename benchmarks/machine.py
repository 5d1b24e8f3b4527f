"""What the other figures were measured on."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil
from harness import table

PACKAGES = ("numpy", "numba", "torch", "lhotse", "librosa")

if __name__ == "__main__":
    about = Path("/proc/cpuinfo").read_text()
    processor = re.search(r"model name\s*: (.*)", about)
    vectors = ", AVX-512" if "avx512f" in about else ", AVX2" if "avx2" in about else ""
    machine = (processor[1] if processor else platform.machine()) + vectors, len(psutil.Process().cpu_affinity())
    versions = platform.python_version(), *map(version, PACKAGES)
    row = *machine, f"{psutil.virtual_memory().total / 1e9:.0f}", *versions
    table("Machine", ["processor", "cores", "GB", "Python", *PACKAGES], [row])
