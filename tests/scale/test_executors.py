"""`prepare` on threads, processes and a Dask cluster: the same store as without them, or a clear error."""

import io
import multiprocessing
import os
import signal
import socket
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from samples import RATE, aligned_items, snapshot, tone, write_recordings, write_textgrid

import melfeed as mf
from melfeed import spreading
from melfeed.cli import main
from melfeed.errors import StorageError

COUNT = 56  # about three tasks


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Each task meets other phones first. One clip is missing, one misaligned and one at another rate."""
    folder = tmp_path_factory.mktemp("source")
    write_recordings(folder, COUNT)
    for number in range(COUNT):
        phones = [(0, 0.2, "zyxwvut"[number // 8]), (0.2, 0.3, "sp"), (0.3, 0.5 if number != 30 else 0.9, "a")]
        write_textgrid(folder / "grids" / f"c{number:03d}.TextGrid", phones)
    (folder / "corpus" / "metadata.csv").write_text("".join(f"c{n:03d}|H{'m' * n}.\n" for n in range(COUNT)))
    (folder / "corpus" / "wavs" / "c020.wav").unlink()
    soundfile.write(folder / "corpus" / "wavs" / "c050.wav", tone(0.5, rate=16000), 16000)
    return folder


@pytest.fixture(scope="module")
def client(need, s3_server, tmp_path_factory):  # the workers inherit the server's address
    distributed = need("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "local_directory": tmp_path_factory.mktemp("dask")}
    with (
        distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def dask(client):
    return client.get_executor()


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


def prepared(source, store, corpus=None, **options):
    usual = {"recipe": "fastspeech2", "alignments": source / "grids", "splits": {"val": 5}, "output": io.StringIO()}
    return mf.prepare(corpus or mf.open(source / "corpus"), store, **usual | options)


def files(store):
    return {name.name: content for name, content in snapshot(store).items() if name.name != "melfeed.lock"}


def with_peaks(corpus, before=lambda item: None):
    return corpus.with_field("peaks", lambda item: before(item) or item["audio"][:50] * 2, version="1")


@pytest.fixture(scope="module")
def jobs(source, tmp_path_factory):
    """By name, each one's options and the files that it gives with no executor."""
    local = tmp_path_factory.mktemp("local")
    recordings = mf.open(source / "corpus")
    sounds = [{"id": f"s{n}", "text": "ab"[n % 2], "audio": tone(0.2, 150 + n), "rate": RATE} for n in range(40)]
    arrays = mf.from_items(aligned_items(40, speaker=lambda number: f"s{number % 7}"))
    kinds = {
        "aligned": {},
        "segments": {"max_seconds": 0.4, "keep_audio": True, "storage": "int16", "max_rejected": 0.1},
        "text": {"recipe": "tacotron2", "alignments": None, "tokenizer": "english", "storage": "float16"},
        "own field": {"corpus": with_peaks(recordings.select(recordings.ids[::-1]))},
        "sounds in memory": {"corpus": mf.from_items(sounds), "recipe": "vits", "alignments": None},
        "a store": {"corpus": arrays.save(local / "packed"), "alignments": None},
    }
    return {name: (own, files(prepared(source, local / name, **own).table.source)) for name, own in kinds.items()}


def test_every_kind_of_job_gives_the_same_files(source, tmp_path, jobs, executor):
    for name, (options, expected) in jobs.items():
        prepared(source, tmp_path / name, executor=executor, **options)
        assert files(tmp_path / name) == expected, name


def test_statistics_merge_and_a_second_run_adds_to_the_first(source, tmp_path, executor):
    corpus = mf.open(source / "corpus")
    for store, spread in [("local", None), ("spread", executor)]:
        first = prepared(source, tmp_path / store, corpus.select(corpus.ids[:20] + corpus.ids[36:]), executor=spread)
        prepared(source, tmp_path / store, with_peaks(corpus), executor=spread)
    assert files(tmp_path / "spread") == files(tmp_path / "local")
    for name in ("mel", "pitch", "energy"):
        values = np.concatenate([item[name] for item in first.split("train")], dtype=np.float64)
        np.testing.assert_allclose(first.frontend.statistics[name].mean, values.mean(axis=0), rtol=1e-6)
        np.testing.assert_allclose(first.frontend.statistics[name].deviation, values.std(axis=0), rtol=1e-6)


def test_a_cluster_reads_a_bucket_and_writes_to_it(source, tmp_path, dask, bucket):
    corpus, grids = mf.open(bucket.upload(source / "corpus", "corpus")), bucket.upload(source / "grids", "grids")
    prepared(source, tmp_path / "local", corpus, alignments=grids)
    bucket.fail("503", times=2, when=lambda request: request.key.endswith(".arrow"))
    prepared(source, url := f"{bucket.url}/store", corpus, alignments=grids, executor=dask)
    assert files(bucket.download(url, tmp_path / "copy")) == files(tmp_path / "local")


def dying_once(mark):
    def die(item):
        if item["id"] == "c040" and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return die


def test_a_killed_dask_worker_changes_nothing(source, tmp_path, dask):
    corpus = with_peaks(mf.open(source / "corpus"), dying_once(tmp_path / "died"))
    prepared(source, tmp_path / "spread", corpus, executor=dask)
    assert (tmp_path / "died").exists()
    prepared(source, tmp_path / "local", corpus)
    assert files(tmp_path / "spread") == files(tmp_path / "local")


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_a_killed_process_is_an_error_and_the_next_run_goes_on(source, tmp_path):
    corpus = with_peaks(mf.open(source / "corpus"), dying_once(tmp_path / "died"))
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(StorageError, match=r"executor failed \(BrokenProcessPool.*finished work is kept"),
    ):
        prepared(source, tmp_path / "spread", corpus, executor=pool)
    prepared(source, tmp_path / "spread", corpus, output=(output := io.StringIO()))
    prepared(source, tmp_path / "local", corpus)
    assert "from a run that did not end" in output.getvalue()
    assert files(tmp_path / "spread") == files(tmp_path / "local")


def test_cancelled_tasks_are_an_error(source, tmp_path):
    class Lost(Executor):
        def submit(self, *_):
            (future := Future()).cancel()
            return future

    with pytest.raises(StorageError, match="a task was cancelled"):
        prepared(source, tmp_path / "store", executor=Lost())


def test_a_worker_that_cannot_read_the_corpus_leaves_nothing_out(source, tmp_path, processes):
    driver = os.getpid()

    def unmounted(item):
        if os.getpid() != driver and item["id"] == "c045":
            raise mf.errors.DataError("c045.wav: no such file.")

    corpus = with_peaks(mf.open(source / "corpus"), unmounted)
    with pytest.raises(StorageError, match=r"a worker could not read .*c045\.wav.* same paths"):
        prepared(source, tmp_path / "store", corpus, executor=processes, max_rejected=0.5)
    assert "c045" in prepared(source, tmp_path / "store", corpus).ids


def test_a_failure_in_a_task_comes_back_as_it_is(source, tmp_path, executor):
    corpus = mf.open(source / "corpus")
    with pytest.raises(ZeroDivisionError) as caught:
        prepared(source, tmp_path / "store", with_peaks(corpus, lambda item: 1 / 0), executor=executor)
    assert "while making the peaks of utterance c000" in caught.value.__notes__
    with pytest.raises(mf.MelfeedError, match=r"vocabulary lacks .*'z' \(in c000\)"):
        prepared(source, tmp_path / "store", vocab=["<pad>", "a", "sp"], executor=executor)
    with pytest.raises(mf.MelfeedError, match="max_rejected=0 allows 0"):
        prepared(source, tmp_path / "store", max_rejected=0, executor=executor)
    assert len(prepared(source, tmp_path / "store", executor=executor)) == COUNT - 2


def test_what_cannot_be_sent_or_run_is_a_clear_error(source, tmp_path, processes, threads, client, monkeypatch):
    lock = threading.Lock()
    corpus = with_peaks(mf.open(source / "corpus"), lambda item: lock.locked())
    with pytest.raises(mf.MelfeedError, match="cannot be sent"):
        prepared(source, tmp_path / "store", corpus, executor=processes)
    assert "peaks" in prepared(source, tmp_path / "store", corpus, executor=threads).fields
    with pytest.raises(mf.MelfeedError, match=r"get_executor\(\)"):
        prepared(source, tmp_path / "other", executor=client)
    monkeypatch.setattr(spreading, "_release", lambda: "99")
    with pytest.raises(mf.MelfeedError, match=r"a worker has melfeed .*, not 99"):
        prepared(source, tmp_path / "other", executor=processes)


@pytest.fixture
def command(source, tmp_path, monkeypatch, capsys):
    def run(scheduler):
        options = ["--recipe", "fastspeech2", "--alignments", str(source / "grids"), "--split", "val=5"]
        places = [str(source / "corpus"), str(tmp_path / "spread")]
        monkeypatch.setattr(sys, "argv", ["melfeed", "prepare", *places, *options, "--scheduler", scheduler])
        monkeypatch.setattr("gc.set_threshold", lambda *_: None)
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, capsys.readouterr().err

    return run


def test_the_command_runs_on_a_scheduler(source, tmp_path, client, command, monkeypatch):
    prepared(source, tmp_path / "local")
    monkeypatch.setattr("melfeed.preparation.running._on_threads", None)  # so that only the workers can do it
    assert command(client.scheduler.address)[0] == 0
    assert files(tmp_path / "spread") == files(tmp_path / "local")


def test_the_command_explains_an_absent_scheduler_or_extra(tmp_path, command, need, monkeypatch):
    need("distributed")
    with socket.socket() as deaf, need("dask").config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        status, error = command(address := f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert status == 2
    assert error.startswith(f"error: --scheduler {address}: Timed out")
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert command(address) == (2, "error: --scheduler needs Dask. Run: pip install 'melfeed[dask]'\n")
    assert not (tmp_path / "spread").exists()
