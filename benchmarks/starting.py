"""Whole processes, from their start until their work is done, against `import lhotse`.

The clock stops before a process exits, as unloading torch is slow. Each runs once beforehand, so that its bytecode is
cached, as an installer leaves it. The store has LJSpeech's 13,100 lengths, with narrow mels.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import DATA, table
from loading import items

import melfeed as mf

ROUNDS = 5
DONE = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1], flush=True)"
COMMAND = (
    "import contextlib, runpy, sys; sys.argv[1:] = {!r}\n"
    "with contextlib.suppress(SystemExit), contextlib.redirect_stdout(sys.stderr): runpy.run_module('melfeed', "
    "run_name='__main__')"
)
BATCH = "import melfeed as mf; next(iter(mf.Loader(mf.open('store'), 'fastspeech2', max_frames=17_000)))"
PREPARE = (
    f"import melfeed as mf, tempfile; mf.prepare(mf.open({str(DATA / 'ljspeech')!r}), tempfile.mkdtemp(dir='.') + '/s',"
    f" recipe='fastspeech2', alignments={str(DATA / 'ljspeech_mfa/TextGrid')!r}, quiet=True)"
)
WAYS = {
    "`import lhotse`": "import lhotse",
    "Python alone": "",
    "`import melfeed`": "import melfeed",
    "`melfeed --help`": COMMAND.format(["--help"]),
    "`melfeed info` of a store": COMMAND.format(["info", "store"]),
    "first batch from a store": BATCH,
    "`prepare` of 32 clips": PREPARE,
}


def run(code, folder, kernels="kernels"):
    """The seconds until `code` is done in a new process, and that process's peak resident megabytes."""
    settings = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{kernels}", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)
    command, start = [sys.executable, "-c", f"{code}\n{DONE}"], time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=settings, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        kilobytes, seconds = process.stdout.readline(), time.perf_counter() - start
        errors = process.communicate()[1].decode()
    assert process.returncode == 0, errors
    return seconds, int(kilobytes) * 1024 / 1e6


def main():
    with tempfile.TemporaryDirectory() as folder:
        narrow = mf.from_items(item | {"mel": item["mel"][:, :4]} for item in items())
        mf.prepare(narrow, Path(folder, "store"), recipe="fastspeech2", quiet=True)
        rounds = [{name: run(code, folder) for name, code in WAYS.items()} for _ in range(1 + ROUNDS)][1:]
        best = {name: min(found[name] for found in rounds) for name in WAYS}
        for number, name in enumerate(list(WAYS)[-2:]):
            best[f"{name}, compiling its kernels"] = run(WAYS[name], folder, f"empty{number}")
    peer = best["`import lhotse`"][0]
    rows = [[name, f"{seconds:.3f}", f"{seconds / peer:.2f}", f"{peak:.0f}"] for name, (seconds, peak) in best.items()]
    table("Starting", ["process", "s", "of `import lhotse`", "peak resident MB"], rows)


if __name__ == "__main__":
    main()
