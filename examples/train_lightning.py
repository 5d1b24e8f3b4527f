"""Train with Lightning. Stop it at any time, and start it again on any number of devices.

python examples/train_lightning.py demo.melfeed run --devices 2
"""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from model import TinyFastSpeech, log, parser

import melfeed as mf


class Synthesiser(lightning.LightningModule):
    def __init__(self, frontend, run):
        super().__init__()
        self.model, self.run = TinyFastSpeech(frontend), run

    def training_step(self, batch, _):
        loss, step = self.model(batch), self.global_step + 1
        log(self.run, self.global_rank, epoch=self.current_epoch, step=step, loss=loss.item(), ids=batch["ids"])
        return loss

    def validation_step(self, batch, _):
        self.log("val_loss", self.model(batch), batch_size=len(batch["ids"]), sync_dist=True, prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def main(arguments):
    lightning.seed_everything(0)
    store, options = mf.open(arguments.store), {"max_frames": arguments.max_frames, "to": "torch"}
    training = mf.Loader(store, "fastspeech2", **options)
    validation = mf.Loader(store.split("val"), "fastspeech2", train=False, **options)

    saving = ModelCheckpoint(
        arguments.run, "last", every_n_train_steps=arguments.save_every, enable_version_counter=False
    )
    trainer = lightning.Trainer(devices=arguments.devices, max_epochs=arguments.epochs, callbacks=saving, logger=False)
    checkpoint = arguments.run / "last.ckpt"
    model = Synthesiser(store.frontend, arguments.run)
    trainer.fit(model, training, validation, ckpt_path=checkpoint if checkpoint.exists() else None)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--devices", type=int, default=1)
    main(options.parse_args())
