"""The runs of test_accelerate.py, on each rank: with Accelerate, and with the Trainer above it."""

import warnings

import datasets
import headrace
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration, PartialState
from framework_support import (
    GLOBAL_BATCH,
    MODULES,
    SAMPLES,
    STEPS,
    TRANSFORM,
    forbid_pillow,
    image_folder,
    open_with_pillow,
    own_generator,
    record,
)
from PIL import Image

forbid_pillow()
warnings.filterwarnings("ignore", module="torchdata")
STATE = PartialState(cpu=True)
RANK = STATE.process_index
BATCH_SIZE = GLOBAL_BATCH // STATE.num_processes
EPOCHS = 2


class Model(torch.nn.Module):
    def __init__(self, run):
        super().__init__()
        self.run = run
        self.linear = torch.nn.Linear(3, 1)

    def forward(self, images, labels, **facts):
        facts.pop("num_items_in_batch", None)  # The Trainer's.
        record(self.run, RANK, images, labels, **facts)
        return {"loss": self.linear(images.mean((2, 3))).square().mean()}


def train(run, kind, resume_at=0, saves=False, num_workers=0, **configuration):
    torch.manual_seed(0)
    accelerator = Accelerator(
        cpu=True,
        gradient_accumulation_steps=1 if saves or resume_at else 2,
        dataloader_config=DataLoaderConfiguration(**configuration),
    )
    size = GLOBAL_BATCH if accelerator.split_batches else BATCH_SIZE
    generator = None if accelerator.use_seedable_sampler else own_generator()
    loader = MODULES[kind].DataLoader(
        image_folder(kind), size, shuffle=True, num_workers=num_workers, generator=generator
    )
    model = Model(f"{run} {kind}")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    if resume_at:
        accelerator.load_state(f"{kind}-{resume_at}")
    done = resume_at
    for epoch in range(done // STEPS, EPOCHS):
        loader.set_epoch(epoch)
        rest = accelerator.skip_first_batches(loader, done % STEPS) if done % STEPS else loader
        for images, labels in rest:
            with accelerator.accumulate(model):
                accelerator.backward(
                    model(images, labels, syncs=accelerator.sync_gradients)["loss"]
                )
                optimizer.step()
                optimizer.zero_grad()
            done += 1
            if saves:
                accelerator.save_state(f"{kind}-{done}")
    accelerator.wait_for_everyone()


def evaluate():
    accelerator = Accelerator(cpu=True)
    uneven = torch.utils.data.Subset(image_folder("headrace"), range(SAMPLES - 3))
    for batch in accelerator.prepare(headrace.DataLoader(uneven, BATCH_SIZE)):
        record("gathered", RANK, *accelerator.gather_for_metrics(batch))


def collate(samples):
    return dict(zip(("images", "labels"), torch.utils.data.default_collate(samples), strict=True))


def transform_rows(rows):
    images = [TRANSFORM(image.convert("RGB")) for image in rows["image"]]
    return {"images": images, "labels": rows["label"]}


def hugging_face_dataset():
    paths, labels = zip(*image_folder("headrace").samples, strict=True)
    table = datasets.Dataset.from_dict({"image": list(paths), "label": list(labels)})
    return table.cast_column("image", datasets.Image()).with_transform(transform_rows)


def train_with_trainer(run, kind, checkpoint=None, uses_table=False):
    dataset = hugging_face_dataset() if uses_table else image_folder(kind)
    settings = transformers.TrainingArguments(
        f"{run} {kind}",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        save_steps=1,
        remove_unused_columns=not uses_table,
        use_cpu=True,
        ddp_backend="gloo" if STATE.num_processes > 1 else None,
        ddp_find_unused_parameters=False,
        disable_tqdm=True,
    )
    shown = MODULES[kind].DataLoader(dataset).dataset
    collator = None if uses_table else collate
    trainer = transformers.Trainer(Model(f"{run} {kind}"), settings, collator, shown)
    trainer.train(resume_from_checkpoint=checkpoint)
    STATE.wait_for_everyone()


for kind in MODULES:
    train("plain", kind)
    train("workers", kind, num_workers=1)
    for option in ("split_batches", "dispatch_batches", "use_stateful_dataloader"):
        train(option, kind, **{option: True})
    train("unbroken", kind, saves=True, use_seedable_sampler=True)
for step in range(1, EPOCHS * STEPS):
    train(f"resumed {step}", "headrace", resume_at=step, use_seedable_sampler=True)
evaluate()

for kind in MODULES:
    train_with_trainer("Trainer unbroken", kind)
for step in range(1, EPOCHS * STEPS):
    saved = f"Trainer unbroken headrace/checkpoint-{step}"
    train_with_trainer(f"Trainer resumed {step}", "headrace", saved)

# Pillow reads the headers of a table's images, so here the proof is that no warning comes.
Image.open = open_with_pillow
warnings.filterwarnings("error", "headrace.DataLoader")
train_with_trainer("Trainer table", "headrace", uses_table=True)
STATE.destroy_process_group()
