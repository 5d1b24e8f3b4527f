"""`prepare` with a worker process for each core, as a command.

It prints the CPU seconds of the calling process, and its private megabytes after `open`.
"""

import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import melfeed as mf


def own_megabytes(pid):
    """The anonymous memory of a process without its children."""
    with suppress(OSError, TypeError):
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
    return 0


def main(kind, corpus, out):
    cores = os.process_cpu_count()
    with ExitStack() as stack:
        if kind == "dask":
            from distributed import LocalCluster

            cluster = LocalCluster(host="127.0.0.1", dashboard_address=None, n_workers=cores, threads_per_worker=1)
            executor = stack.enter_context(stack.enter_context(cluster).get_client()).get_executor()
        else:
            executor = stack.enter_context(ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")))
        options = {"recipe": "fastspeech2", "alignments": corpus / "TextGrid", "splits": {"val": 20}}
        opened = mf.open(corpus)
        held = own_megabytes(os.getpid())
        mf.prepare(opened, out, executor=executor, quiet=True, **options)
        print(time.process_time(), held)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
