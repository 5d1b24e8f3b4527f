"""Keeping Lightning's own counts in step with a restored Loader.

Lightning ends an epoch when its restored count of batches reaches `len(loader)`. That count was made on the old
number of ranks, so on more ranks the epoch would end early and lose utterances. Lightning fixes the epoch's length
before it loads the Loader's state, and hands the Loader no trainer, so the Loader finds its caller on the stack.
"""

import inspect
import traceback
from typing import Any

_PACKAGES = ("lightning", "pytorch_lightning")


def restoring_fit_loop() -> Any:
    """Lightning's fit loop, if that is what is loading the Loader's state."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES:
            caller = frame.f_locals.get("self")
            if hasattr(caller, "epoch_loop"):
                return caller
    return None


def set_progress(fit_loop: Any, epoch: int, steps: int, left: int) -> None:
    """Tell the loop that `left` of the `steps` of `epoch` remain.

    With `limit_train_batches` or several training loaders an epoch is not this Loader's, and nothing is changed.
    """
    if fit_loop._combined_loader.limits != [steps]:
        return
    batches, epochs = fit_loop.epoch_loop.batch_progress, fit_loop.epoch_progress
    if epochs.current.processed > epoch:
        # At max_steps Lightning counts the epoch as over, wherever it stood, and would go on in the next.
        for counts in (epochs.current, epochs.total):
            counts.ready = counts.started = epoch + 1
            counts.processed = counts.completed = epoch
    counts, batches.is_last_batch = batches.current, left == 0
    unfinished = counts.processed - counts.completed  # 1 if saved in on_train_batch_end, which Lightning adds back
    counts.ready = counts.started = counts.processed = steps - left
    counts.completed = steps - left - unfinished
