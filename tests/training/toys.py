"""Small corpora, and a stand-in for several ranks in one process."""

import itertools
import json

import numpy as np

import melfeed as mf


def items(count, prefix="u", seed=0, **fields):
    """Utterances of 20 to 99 frames. Each of `fields` is a function of the utterance's number."""
    rng = np.random.default_rng(seed)
    for number, frames in enumerate(rng.integers(20, 100, count).tolist()):
        yield {
            "id": f"{prefix}{number}",
            "tokens": rng.integers(1, 30, frames // 6 + rng.integers(0, 4)),
            "mel": rng.standard_normal((frames, 8), np.float32),
            **{name: value(number) for name, value in fields.items()},
        }


def toy(count, prefix="u", seed=0, **fields):
    return mf.from_items(items(count, prefix, seed, **fields))


def loader_of(corpus, **options):
    sized = {} if "batch_size" in options else {"max_frames": 400}
    return mf.Loader(corpus, "tacotron2", **{"threads": 0, **sized, **options})


def ids_of(batches):
    return [batch["ids"] for batch in batches]


def flat(lists):
    return list(itertools.chain.from_iterable(lists))


def as_bytes(batch):
    return {key: (v.dtype, v.shape, v.tobytes()) if isinstance(v, np.ndarray) else v for key, v in batch.items()}


def run_ranks(corpus, world_size, state=None, stop=None, **options):
    """Each rank's batches up to step `stop`, and the state that all ranks then agree on."""
    runs, states = [], set()
    for rank in range(world_size):
        loader = loader_of(corpus, rank=rank, world_size=world_size, **options)
        if state is not None:
            loader.load_state_dict(state)
        runs.append(list(itertools.islice(loader, stop)))
        states.add(json.dumps(loader.state_dict()))
    assert len(states) == 1
    assert len(set(map(len, runs))) == 1
    return runs, json.loads(states.pop())
