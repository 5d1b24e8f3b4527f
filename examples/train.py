"""Train with plain torch. Stop it at any time, and start it again on any number of ranks.

python examples/train.py demo.melfeed run
torchrun --nproc-per-node 2 examples/train.py demo.melfeed run
"""

import os

import torch
import torch.distributed as distributed
from model import TinyFastSpeech, log, parser
from torch.nn.parallel import DistributedDataParallel

import melfeed as mf


def main(arguments):
    rank, device = int(os.environ.get("RANK", 0)), "cpu"
    if torch.cuda.is_available():
        torch.cuda.set_device(device := f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
    if "RANK" in os.environ:
        distributed.init_process_group("gloo" if device == "cpu" else "nccl")

    store = mf.open(arguments.store)
    loader = mf.Loader(store, "fastspeech2", max_frames=arguments.max_frames, device=device)

    torch.manual_seed(0)
    model = TinyFastSpeech(store.frontend).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    parts, checkpoint, step = {"model": model, "optimizer": optimizer, "loader": loader}, arguments.run / "last.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    shared = DistributedDataParallel(model) if distributed.is_initialized() else model

    for epoch in range(loader.epoch, arguments.epochs):
        for batch in loader:
            loss = shared(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            log(arguments.run, rank, epoch=epoch, step=step, loss=loss.item(), ids=batch["ids"])
            if rank == 0 and step % arguments.save_every == 0:
                partial = checkpoint.with_suffix(".partial")  # so that a kill cannot leave half a checkpoint
                torch.save({"step": step, **{name: part.state_dict() for name, part in parts.items()}}, partial)
                partial.replace(checkpoint)
                print(f"epoch {epoch}, step {step}: loss {loss.item():.3f}", flush=True)
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(parser(__doc__).parse_args())
