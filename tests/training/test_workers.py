"""Threads change no batch, pass failures on, and always end."""

import gc
import signal
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from training.toys import as_bytes, ids_of, loader_of, toy

import melfeed as mf
from melfeed.errors import DataError

CORPUS = toy(80, weight=lambda k: k % 3)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


@pytest.fixture
def no_collector():
    """So that threads must end when their loop is left, and not at some later collection."""
    gc.disable()
    yield
    gc.enable()


@settings(max_examples=20)
@given(st.integers(1, 9), st.integers(100, 2000), st.integers(0, 5))
def test_batches_are_bit_identical_for_any_thread_count(threads, max_frames, seed):
    options = {"max_frames": max_frames, "seed": seed, "transforms": [{"type": "spec_augment", "max_time_warp": 4}]}
    held = list(loader_of(CORPUS, threads=threads, **options))
    assert list(map(as_bytes, held)) == [as_bytes(batch) for batch in loader_of(CORPUS, **options)]


def recordings(folder, count):
    for number in range(count):
        soundfile.write(folder / f"{number}.wav", np.full(4000, 0.1), 22050)
    fields = {"tokens": [1], "linear": np.zeros((15, 4), np.float32)}
    return mf.from_items({"id": f"u{k}", "audio": folder / f"{k}.wav", **fields} for k in range(count))


@pytest.mark.parametrize("threads", [0, 3])
def test_a_failure_comes_in_its_turn_with_the_utterance_and_the_file(tmp_path, threads):
    loader = mf.Loader(recordings(tmp_path, 12), "vits", batch_size=2, order="sequential", threads=threads)
    (tmp_path / "7.wav").rename(tmp_path / "aside")
    batches = iter(loader)
    assert len(list(islice(batches, 3))) == 3
    with pytest.raises(DataError, match=r"utterance u7: .*7\.wav: no such file"):
        next(batches)
    (tmp_path / "aside").rename(tmp_path / "7.wav")
    loader.load_state_dict(loader.state_dict())
    assert ids_of(loader) == [["u6", "u7"], ["u8", "u9"], ["u10", "u11"]]


def test_a_rank_reads_only_its_own_files(tmp_path):
    loader = mf.Loader(recordings(tmp_path, 4), "vits", batch_size=1, order="sequential", rank=1, world_size=2)
    for other in ("0.wav", "2.wav"):
        (tmp_path / other).unlink()
    assert ids_of(loader) == [["u1"], ["u3"]]


def test_a_failure_in_the_users_function_keeps_its_type_and_names_the_utterance():
    with pytest.raises(ZeroDivisionError) as caught:
        list(loader_of(toy(9), order="sequential", threads=2, transforms=[lambda x: 1 / 0]))
    assert "utterance u0" in caught.value.__notes__[0]


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("device", [None, "cpu"])
def test_leaving_a_loop_ends_its_threads_at_once(need, device):
    if device:
        need("torch")
    loader, before = loader_of(CORPUS, threads=3, device=device), threading.active_count()
    for _ in loader:
        assert threading.active_count() > before
        break
    assert threading.active_count() == before

    def interrupted():
        for _ in loader:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert threading.active_count() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
@pytest.mark.usefixtures("no_collector")
def test_ctrl_c_while_waiting_for_a_batch_ends_the_threads_without_building_the_rest():
    calls, first = [], threading.Lock()

    def slow(x):
        calls.append(time.sleep(0.05))
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return x

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(loader_of(CORPUS, batch_size=1, threads=2, transforms=[slow]))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(calls) < 20


def test_python_exits_with_an_iteration_still_open():
    code = "from toys import *; batches = iter(loader_of(toy(200), threads=3)); next(batches)"
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
