"""Tensors, torch's DataLoader, and the hand-over to a GPU, whose calls are checked against a stand-in."""

import contextlib
import threading
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from training.toys import as_bytes, flat, ids_of, loader_of, toy

import melfeed as mf
from melfeed.errors import OptionError

CORPUS = toy(50, weight=lambda k: 1 + k % 2)
MASKS = [{"type": "time_mask", "T": 9}]

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


@pytest.fixture
def torch(need):
    return need("torch")


def as_arrays(batches):
    return [as_bytes({k: v if k == "ids" else np.from_dlpack(v) for k, v in batch.items()}) for batch in batches]


@pytest.mark.parametrize("options", [{"to": "torch"}, {"device": "cpu"}])
def test_tensors_hold_the_same_batches(torch, options):
    batches = list(loader_of(CORPUS, threads=2, **options))
    assert isinstance(batches[0]["speech"], torch.Tensor)
    assert as_arrays(batches) == as_arrays(loader_of(CORPUS))


@pytest.mark.parametrize("threads", [0, 4])
def test_a_device_that_lags_behind_the_loop_still_sees_each_batch_whole(torch, threads):
    """On a GPU if there is one. Each batch is read only after the loop has let go of it and taken later ones."""
    device, random = "cuda" if torch.cuda.is_available() else "cpu", np.random.default_rng(0)
    mels = [random.random((frames, 80), np.float32) for frames in random.integers(300, 400, 200)]
    corpus = mf.from_items({"id": str(k), "tokens": [k], "mel": mel} for k, mel in enumerate(mels))
    busy, seen = torch.ones(2 * [4096 if device == "cuda" else 1], device=device), []
    for batch in loader_of(corpus, batch_size=4, device=device, threads=threads):
        busy @ busy
        assert batch["speech"].device == busy.device
        seen.append((batch["text"].clone(), batch["speech"].clone()))
    numbers = [text[:, 0].tolist() for text, _ in seen]
    assert sorted(flat(numbers)) == list(range(200))
    for some, (_, speech) in zip(numbers, seen, strict=True):
        for k, row in zip(some, speech.cpu().numpy(), strict=True):
            assert np.array_equal(row, np.pad(mels[k], [(0, len(row) - len(mels[k])), (0, 0)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "jax"}, "to='jax'"),
        ({"to": "numpy", "device": "cpu"}, "needs to='torch'"),
        ({"device": "gpu"}, "not a torch device"),
        ({"device": "cuda:99"}, r"torch sees \d+ GPUs"),
    ],
)
def test_a_bad_destination_is_refused_at_once(torch, options, message):
    with pytest.raises(OptionError, match=message):
        loader_of(CORPUS, **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_gives_the_same_epochs_and_an_exact_state(torch, workers):
    ours, theirs = (loader_of(CORPUS, transforms=MASKS, rank=1, world_size=2) for _ in range(2))
    dataloader = torch.utils.data.DataLoader(**theirs.dataloader_parts(), num_workers=workers)
    assert len(dataloader) == len(ours)
    assert as_arrays(dataloader) == as_arrays(ours)
    for steps, (a, b) in enumerate(zip(dataloader, ours, strict=False), 1):
        assert as_arrays([a]) == as_arrays([b])
        assert theirs.state_dict(steps=steps) == ours.state_dict()
        with pytest.raises(OptionError, match=r"reads ahead.*state_dict\(steps=N\)"):
            theirs.state_dict()
        if steps == 3:
            state = ours.state_dict()
    with pytest.raises(OptionError, match="steps=99"):
        theirs.state_dict(steps=99)
    for loader in (ours, theirs):
        loader.load_state_dict(state)
    assert theirs.state_dict() == state
    assert as_arrays(dataloader) == as_arrays(ours)


@pytest.fixture
def cuda(torch, monkeypatch):
    """Stands in for two GPUs, of which the second is the caller's. Gives a log of (call, stream or GPU, ids)."""
    log, thread = [], threading.local()

    def stream(name, device):
        return SimpleNamespace(
            name=name, device=device, wait_stream=lambda other: log.append(("wait", name, other.name))
        )

    @contextlib.contextmanager
    def setting(name, value):
        setattr(thread, name, value)
        yield
        delattr(thread, name)

    def pin(tensor):
        pinned = tensor.clone()
        pinned.pinned_on = getattr(thread, "gpu", 0)
        return pinned

    def note(call, tensor, on):
        if tensor.ndim == 3:
            log.append((call, on.name, tensor[0, 0, 0].item()))
        return tensor

    def to(tensor, device, non_blocking):
        assert (tensor.pinned_on, device, non_blocking) == (1, torch.device("cuda:1"), True)
        return note("copy", tensor, thread.stream)

    for name, value in {
        "device_count": lambda: 2,
        "current_device": lambda: 1,
        "device": lambda index: setting("gpu", index),
        "stream": lambda chosen: setting("stream", chosen),
        "Stream": lambda device: stream("side", torch.device("cuda:1")),
        "current_stream": lambda device: stream("main", device),
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    for name, value in {"pin_memory": pin, "to": to, "record_stream": lambda t, on: note("record", t, on)}.items():
        monkeypatch.setattr(torch.Tensor, name, value)
    return log


def test_each_batch_is_copied_on_a_side_stream_while_the_one_before_is_in_use(cuda):
    corpus, options = toy(3), {"batch_size": 1, "order": "sequential"}
    loader, (a, b, c) = loader_of(corpus, device="cuda", threads=2, **options), (u["mel"][0, 0] for u in corpus)
    for batch in loader:
        cuda.append(("use", loader.state_dict()["position"], batch["speech"][0, 0, 0].item()))
    wait = ("wait", "main", "side")
    assert cuda == flat(
        [
            [("copy", "side", a)],
            [wait, ("record", "main", a), ("copy", "side", b), ("use", 1, a)],
            [wait, ("record", "main", b), ("copy", "side", c), ("use", 2, b)],
            [wait, ("record", "main", c), ("use", 3, c)],
        ]
    )


def test_a_batch_that_fails_on_its_way_to_the_gpu_does_not_take_the_one_before(cuda):
    corpus = toy(3)

    def failing(x):
        return 1 / 0 if np.array_equal(x, corpus[2]["mel"]) else x

    batches = iter(loader_of(corpus, batch_size=1, order="sequential", device="cuda", transforms=[failing]))
    assert ids_of(islice(batches, 2)) == [["u0"], ["u1"]]
    with pytest.raises(ZeroDivisionError):
        next(batches)
