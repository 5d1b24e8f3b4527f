"""What the other figures were measured on."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil
from harness import table

PACKAGES = ("numpy", "numba", "torch", "lhotse", "librosa")

if __name__ == "__main__":
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = processor[1] if processor else platform.machine(), len(psutil.Process().cpu_affinity())
    versions = platform.python_version(), *map(version, PACKAGES)
    row = *machine, f"{psutil.virtual_memory().total / 1e9:.0f}", *versions
    table("Machine", ["processor", "cores", "GB", "Python", *PACKAGES], [row])
