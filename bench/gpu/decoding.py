"""The decoding stage: decode="gpu" must give the CPU path's batches of real photographs."""

from typing import Any

import headrace
import torch
from headrace import transforms as T
from loaders import MEAN, STD
from report import Figures, Report
from suites import DECODING_TESTS, run_pytest
from timing import GPU, NO_GPU

SAMPLES = 2048
CONVERSION = [T.ToTensor(), T.Normalize(MEAN, STD)]
PIPELINES = {
    "training": [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *CONVERSION],
    "validation": [T.Resize(256, "bicubic"), T.CenterCrop(224), *CONVERSION, T.ToDtype("float16")],
    "mixing": [
        T.RandomResizedCrop(176),
        *CONVERSION,
        T.ToDtype("bfloat16"),
        T.ChannelsLast(),
        T.RandomErasing(value="random"),
        T.RandomChoice([T.MixUp(0.2), T.CutMix()]),
    ],
}


def compare(dataset: str, transform: list[Any]) -> Figures:
    def loader(decode: Any) -> headrace.Loader:
        return headrace.Loader(
            dataset,
            256,
            shuffle=True,
            transform=transform,
            samples_per_epoch=SAMPLES,
            device="cuda",
            decode=decode,
        )

    differing = 0
    for (found, _), (wanted, _) in zip(loader("gpu"), loader("cpu"), strict=True):
        differs = found.view(torch.uint8) != wanted.view(torch.uint8)
        differing += int(differs.flatten(1).any(1).sum())
    if differing:
        raise RuntimeError(f"{differing} of {SAMPLES} images differ from the CPU's")
    return {"identical_images": SAMPLES}


def main() -> None:
    report = Report()
    if not GPU:
        report.skip("equality", NO_GPU)
        return
    for name, transform in PIPELINES.items():
        report.check(f"equality/{name}", compare, "photos.hr", transform)
    report.check("equality/in_place", compare, "photos", PIPELINES["training"])
    run_pytest(report, "decoding", [str(DECODING_TESTS)], under=[])


if __name__ == "__main__":
    main()
