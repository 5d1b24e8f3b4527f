"""Real Lightning, with each rank's Trainer run in turn in this process. test_examples.py runs real ranks."""

import logging
from collections import defaultdict

import pytest
from training.toys import flat, loader_of, toy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")

CORPUS, HELD_OUT = toy(60), toy(12, "v")


@pytest.fixture(scope="module")
def fit(need):
    torch, lightning = need("torch"), need("lightning.pytorch")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

    class Model(lightning.LightningModule):
        def __init__(self, folder):
            super().__init__()
            self.scale, self.folder = torch.nn.Parameter(torch.ones(1)), folder
            self.steps, self.validated = [], defaultdict(list)

        def training_step(self, batch, _):
            self.steps.append((self.current_epoch, batch["ids"]))
            return (self.scale * batch["speech"]).square().mean()

        def validation_step(self, batch, _):
            if not self.trainer.sanity_checking:
                self.validated[self.current_epoch] += batch["ids"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

        def save(self, hook):
            if self.folder and self.current_epoch == 1 and not self.trainer.sanity_checking:
                self.trainer.save_checkpoint(self.folder / f"{hook}-{self.global_step}.ckpt")

        def on_train_epoch_start(self):
            self.save("start")

        def on_train_batch_end(self, *_):
            self.save("batch")

        def on_validation_end(self):
            self.save("validation")

        def on_train_epoch_end(self):
            self.save("end")

    def run(world_size, folder=None, checkpoint=None, validate=False, **options):
        models = [Model(folder if rank == 0 else None) for rank in range(world_size)]
        for rank, model in enumerate(models):
            ranks = {"rank": rank, "world_size": world_size, "to": "torch"}
            quiet = dict.fromkeys(
                ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
            )
            trainer = lightning.Trainer(accelerator="cpu", **quiet, **{"max_epochs": 3, **options})
            held_out = loader_of(HELD_OUT, train=False, **ranks) if validate else None
            trainer.fit(model, loader_of(CORPUS, **ranks), held_out, ckpt_path=checkpoint)
            if folder and rank == 0:
                trainer.save_checkpoint(folder / "stopped.ckpt")
        assert len({len(model.steps) for model in models}) == 1
        return models

    return run


def by_epoch(steps):
    return {epoch: sorted(flat(ids for e, ids in steps if e == epoch)) for epoch, _ in steps}


ONCE_EACH = dict.fromkeys(range(3), sorted(CORPUS.ids))


def test_three_epochs_differ_and_hold_each_id_once(fit):
    models = fit(2, validate=True)
    assert by_epoch(flat(model.steps for model in models)) == ONCE_EACH
    assert len({str([ids for e, ids in models[0].steps if e == epoch]) for epoch in range(3)}) == 3
    for epoch in range(3):
        assert sorted(flat(model.validated[epoch] for model in models)) == sorted(HELD_OUT.ids)


@pytest.mark.parametrize(
    "options",
    [{}, {"validate": True}, {"validate": True, "val_check_interval": 0.5, "max_steps": 999}, {"max_steps": 999}],
    ids=["plain", "validated", "by steps, validated twice", "by steps"],
)
def test_a_checkpoint_from_any_hook_resumes_on_any_world_size(fit, tmp_path, options):
    first = fit(2, tmp_path, **options)
    steps = len(first[0].steps) // 3
    unwanted = {f"batch-{step}" for step in range(steps + 2, 2 * steps - 1)}
    checkpoints = [path for path in sorted(tmp_path.glob("*-*.ckpt")) if path.stem not in unwanted]
    assert len(checkpoints) >= 5
    for checkpoint in checkpoints:
        done = int(checkpoint.stem.split("-")[1])
        for world_size in (1, 2, 3):
            second = fit(world_size, checkpoint=checkpoint, **options)
            seen = flat([model.steps[:done] for model in first] + [model.steps for model in second])
            assert by_epoch(seen) == ONCE_EACH, (checkpoint.name, world_size)
            if world_size == 2:
                assert [model.steps for model in second] == [model.steps[done:] for model in first]
            if options.get("validate"):
                assert {*flat(model.validated[2] for model in second)} == {*HELD_OUT.ids}


def test_a_run_stopped_by_max_steps_goes_on_within_its_epoch(fit, tmp_path):
    first = fit(2, tmp_path, max_steps=8)
    second = fit(3, checkpoint=tmp_path / "stopped.ckpt", max_steps=999)
    assert by_epoch(flat(model.steps for model in first + second)) == ONCE_EACH


def test_limit_train_batches_still_ends_a_resumed_epoch(fit, tmp_path):
    fit(1, tmp_path, limit_train_batches=3)
    second = fit(2, checkpoint=tmp_path / "batch-4.ckpt", limit_train_batches=3)
    assert [epoch for epoch, _ in second[0].steps] == [1, 1, 2, 2, 2]
