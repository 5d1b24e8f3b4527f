"""The examples, as real gloo processes on the loopback interface: killed mid-epoch, then resumed on more ranks."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean

import pytest
from training.toys import flat

import melfeed as mf

EXAMPLES = Path(__file__).parents[2] / "examples"
SECONDS = 240

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples") / "demo.melfeed"
    subprocess.run([sys.executable, EXAMPLES / "prepare_demo.py", path, "--utterances=132"], check=True)
    return path


@contextlib.contextmanager
def started(arguments, variables):
    """One process for each dict of variables. Leaving the block kills them, and those that they started."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    local = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    environment = os.environ | local | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *arguments, "--max-frames=1500", "--save-every=11"]
    processes = [subprocess.Popen(command, env=environment | own, start_new_session=True) for own in variables]
    try:
        yield processes
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def kill_after(steps, run, arguments, variables):
    log, deadline = run / "rank0.jsonl", time.monotonic() + SECONDS
    with started([*arguments, "--epochs=1000"], variables) as processes:
        while not log.exists() or log.read_text().count("\n") < steps:
            assert time.monotonic() < deadline
            assert all(process.poll() is None for process in processes)
            time.sleep(0.005)


def finish(epochs, arguments, variables):
    with started([*arguments, f"--epochs={epochs}"], variables) as processes:
        assert [process.wait(SECONDS) for process in processes] == [0] * len(processes)


def taken_logs(run):
    logs = []
    for path in sorted(run.glob("rank*.jsonl")):
        logs.append([json.loads(line) for line in path.read_text().split("\n")[:-1]])
        path.unlink()
    return logs


def check_run(store, run, before, saved_step, state, epochs):
    """The steps up to the checkpoint and those after the resume make whole epochs, and the model learns."""
    ids, after = sorted(mf.open(store).split("train").ids), taken_logs(run)
    assert 0 < state["position"] < len(ids)
    assert (len(before), len(after), len(set(map(len, after)))) == (2, 3, 1)
    steps = sorted(flat(log[:saved_step] for log in before) + flat(after), key=lambda step: step["step"])
    for epoch in range(epochs):
        assert sorted(flat(step["ids"] for step in steps if step["epoch"] == epoch)) == ids
    losses = [step["loss"] for step in steps]
    assert mean(losses[-10:]) < 0.6 * mean(losses[:4])


def test_torch_on_two_ranks_is_killed_and_resumes_on_three(need, store, tmp_path):
    torch, arguments = need("torch"), [EXAMPLES / "train.py", store, tmp_path]

    def ranks(count):
        return [{"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(count)} for rank in range(count)]

    kill_after(24, tmp_path, arguments, ranks(2))
    before, saved = taken_logs(tmp_path), torch.load(tmp_path / "last.pt")
    epochs = max(3, saved["loader"]["epoch"] + 2)
    finish(epochs, arguments, ranks(3))
    check_run(store, tmp_path, before, saved["step"], saved["loader"], epochs)


def test_lightning_on_two_ranks_is_killed_and_resumes_on_three(need, store, tmp_path):
    torch, arguments = need("torch"), [EXAMPLES / "train_lightning.py", store, tmp_path]
    need("lightning")
    kill_after(24, tmp_path, [*arguments, "--devices=2"], [{}])
    before, saved = taken_logs(tmp_path), torch.load(tmp_path / "last.ckpt")
    (state,) = saved["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    epochs = max(3, state["epoch"] + 2)
    finish(epochs, [*arguments, "--devices=3"], [{}])
    check_run(store, tmp_path, before, saved["global_step"], state, epochs)
