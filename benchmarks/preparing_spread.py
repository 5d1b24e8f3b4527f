"""`prepare` with a worker process for each core, as a command. It prints the CPU seconds of the calling process."""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import melfeed as mf


def main(kind, corpus, out):
    cores = len(os.sched_getaffinity(0))
    with ExitStack() as stack:
        if kind == "dask":
            from distributed import LocalCluster

            cluster = LocalCluster(host="127.0.0.1", dashboard_address=None, n_workers=cores, threads_per_worker=1)
            executor = stack.enter_context(stack.enter_context(cluster).get_client()).get_executor()
        else:
            executor = stack.enter_context(ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")))
        options = {"recipe": "fastspeech2", "alignments": corpus / "TextGrid", "splits": {"val": 20}}
        mf.prepare(mf.open(corpus), out, executor=executor, quiet=True, **options)
        print(time.process_time())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
