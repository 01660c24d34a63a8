"""The runs of test_lightning.py. The argument is "ddp", or "others" for all other strategies."""

import logging
import sys
import warnings
from pathlib import Path

import headrace
import lightning
import torch
from framework_support import (
    GLOBAL_BATCH,
    MODULES,
    STEPS,
    TRANSFORM,
    forbid_pillow,
    image_folder,
    own_generator,
    record,
)
from lightning.pytorch.callbacks import ModelCheckpoint

forbid_pillow()
logging.disable(logging.INFO)
warnings.filterwarnings("ignore", module="lightning")


class Model(lightning.LightningModule):
    """Its batches are dicts, with an item for each loader."""

    def __init__(self, run):
        super().__init__()
        self.run = run
        self.linear = torch.nn.Linear(3, 1)

    def training_step(self, batches, _):
        for name, (images, labels) in batches.items():
            record(f"{self.run} {name}", self.global_rank, images, labels, epoch=self.current_epoch)
        return self.linear(images.mean((2, 3))).square().mean()

    def validation_step(self, batch, _, dataloader_idx=0):
        record(f"{self.run} validation {dataloader_idx}", self.global_rank, *batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Saver(ModelCheckpoint):
    def __init__(self, *place, **options):
        super().__init__(*place, save_top_k=-1, auto_insert_metric_name=False, **options)

    @property
    def state_key(self):
        return self.dirpath  # Each of a Trainer's callbacks needs its own.


def make_loader(kind, ranks, shuffle=True, **options):
    size = GLOBAL_BATCH // ranks
    if kind == "Loader":
        return headrace.Loader("images", size, shuffle, transform=TRANSFORM, distributed=True)
    return MODULES[kind].DataLoader(image_folder(kind), size, shuffle=shuffle, **options)


class Data(lightning.LightningDataModule):
    def __init__(self, kinds, **options):
        super().__init__()
        self.kinds = kinds
        self.options = options

    def train_dataloader(self):
        ranks = self.trainer.world_size
        return {kind: make_loader(kind, ranks, **self.options) for kind in self.kinds}

    def val_dataloader(self):
        return [make_loader(kind, self.trainer.world_size, shuffle=False) for kind in self.kinds]


def fit(run, strategy, data, seed=0, checkpoint=None, **options):
    lightning.seed_everything(0, verbose=False)
    torch.manual_seed(seed)
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy=strategy,
        devices=1 if strategy == "auto" else 2,
        max_epochs=3,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing="callbacks" in options,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(Model(f"{strategy} {run}"), data, ckpt_path=checkpoint)


def fit_in_every_way(strategy):
    # Ours is first, so that its class is imported within the hook, where Lightning patches torch's.
    for kind in ("headrace", "torch", "Loader"):
        fit("plain", strategy, Data([kind], generator=own_generator()))
        data = Data([kind], generator=own_generator())
        fit("reloading", strategy, data, reload_dataloaders_every_n_epochs=1)
    for kind in MODULES:
        data = Data([kind], generator=own_generator(), num_workers=1, persistent_workers=True)
        fit("workers", strategy, data)

    moments = {
        "step": {"every_n_train_steps": 1},
        "validation": {"save_on_train_epoch_end": False},
        "epoch": {"save_on_train_epoch_end": True},
    }
    savers = [Saver(moment, "{step}", **options) for moment, options in moments.items()]
    fit("unbroken", strategy, Data(["headrace", "Loader"]), callbacks=savers)
    stops = [("step", step) for step in range(1, 2 * STEPS + 1)]
    for moment, step in (*stops, ("validation", STEPS), ("epoch", STEPS)):
        checkpoint = Path(moment) / f"{step}.ckpt"
        fit(f"resumed {moment} {step}", strategy, Data(["headrace", "Loader"]), 1, checkpoint)


if __name__ == "__main__":
    if sys.argv[1] == "ddp":
        fit_in_every_way("ddp")
    else:
        for strategy in ("ddp_fork", "ddp_spawn"):  # First, since no fork may follow autograd.
            loaders = {kind: make_loader(kind, ranks=2) for kind in ("headrace", "Loader")}
            next(iter(loaders["headrace"]))  # As one does in a notebook.
            fit("given", strategy, loaders)
        fit_in_every_way("auto")
