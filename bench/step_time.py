"""Times a training step here and in eager PyTorch, on the same cores, with the runs interleaved.

    ./run python bench/step_time.py [CASE...] [--rounds N] [--threads N]

Both repeat one batch, so no loader is timed. PyTorch gets its fused optimizers. It runs as
installed, and with glibc told to keep freed memory.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

TUNED = {"GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736"}


class Case(NamedTuple):
    model: dict[str, Any]
    side: int
    channels: int
    batch: int
    steps: int  # A fifth as many again warm up.
    precision: str = "float32"


VIT = {"name": "vit", "patch": 4, "depth": 4, "heads": 4, "width": 128, "mlp": 256, "dropout": 0}
CASES = {
    "mlp": Case({"name": "mlp", "hidden": [256, 128]}, 28, 1, 128, 1000),
    "mlp-deep": Case({"name": "mlp", "hidden": [50] * 10}, 28, 1, 64, 1500),
    "mlp-deep-4": Case({"name": "mlp", "hidden": [50] * 10}, 28, 1, 4, 1500),
    "resnet20": Case({"name": "resnet20"}, 32, 3, 128, 15),
    "resnet20-bf16": Case({"name": "resnet20"}, 32, 3, 128, 20, "bfloat16"),
    "vit": Case(VIT, 32, 3, 64, 15),
}


def pytorch_model(case: Case) -> Any:
    from torch import nn

    if case.model["name"] == "mlp":
        widths = [case.side**2 * case.channels, *case.model["hidden"], 10]
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs, outputs in itertools.pairwise(widths):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers[:-1])
    if case.model["name"] == "vit":
        return import_module("timm").models.VisionTransformer(
            img_size=case.side,
            patch_size=case.model["patch"],
            num_classes=10,
            embed_dim=case.model["width"],
            depth=case.model["depth"],
            num_heads=case.model["heads"],
            mlp_ratio=case.model["mlp"] / case.model["width"],
            class_token=False,
            global_pool="avg",
        )
    block = import_module("torchvision.models.resnet").BasicBlock
    layers = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)]
    for inputs, width in [(16, 16), (16, 32), (32, 64)]:
        shortcut = nn.Sequential(nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width))
        layers.append(block(inputs, width, width // inputs, shortcut if width > inputs else None))
        layers += [block(width, width), block(width, width)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def pytorch_step_ms(case: Case, threads: int) -> float:
    import torch

    torch.set_num_threads(threads)
    model = pytorch_model(case)
    images = torch.rand(case.batch, case.channels, case.side, case.side)
    labels = torch.randint(10, (case.batch,))
    if case.model["name"] == "resnet20":
        model.to(memory_format=torch.channels_last)
    optimizer = (
        torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
        if case.model["name"] == "vit"
        else torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
    )
    return mean_step_ms(case, case.steps // 5, model, optimizer, images, labels)


def mean_step_ms(
    case: Case, warm_up: int, model: Any, optimizer: Any, images: Any, labels: Any
) -> float:
    import torch

    autocast = torch.autocast("cpu") if case.precision == "bfloat16" else contextlib.nullcontext()
    times = []
    for _ in range(warm_up + case.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        with autocast:
            loss: Any = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.mean(times[-case.steps :])


def headrace_config(case: Case, warm_up: int) -> dict[str, Any]:
    return {
        "run": {"device": "cpu"},
        "model": case.model,
        "data": {
            "source": "fake",
            "samples": case.batch,
            "image_size": case.side,
            "channels": case.channels,
            "loader": "repeat",
            "transforms": ["ToTensor"],
        },
        "train": {
            "steps": warm_up + case.steps,
            "batch_size": case.batch,
            "precision": case.precision,
            "channels_last": case.model["name"] == "resnet20" or None,
        },
        "optimizer": {"name": "adamw"} if case.model["name"] == "vit" else {"momentum": 0.9},
        "checkpoint": {"every": 0},
        "log": {"warmup": warm_up, "trackers": "jsonl"},
    }


def headrace_step_ms(case: Case, threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config = headrace_config(case, case.steps // 5)
        config["run"] |= {"dir": folder, "threads": threads}
        path = Path(folder) / "case.yaml"
        path.write_text(json.dumps(config))
        subprocess.run(["headrace", "train", path], check=True, stdout=subprocess.DEVNULL)
        last = (Path(folder) / "metrics.jsonl").read_text().splitlines()[-1]
        return float(json.loads(last)["values"]["time/step_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        for name in sys.stdin:
            took = pytorch_step_ms(CASES[name.strip()], options.threads)
            time.sleep(0.25)  # Until OpenMP's threads stop spinning.
            print(took, flush=True)
        return
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; there are {', '.join(CASES)}")

    command = [sys.executable, __file__, "--serve", f"--threads={options.threads}"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(command, env={**os.environ, **TUNED}, **pipes) as tuned,
        subprocess.Popen(command, **pipes) as installed,
    ):
        print(f"ms a step on {options.threads} threads: median (least to most), and ours / theirs")
        for name in options.cases or CASES:
            times: dict[str, list[float]] = {"Headrace": [], "tuned": [], "as installed": []}
            for _ in range(options.rounds):
                for label, worker in [("tuned", tuned), ("as installed", installed)]:
                    assert worker.stdin and worker.stdout
                    print(name, file=worker.stdin, flush=True)
                    times[label].append(float(worker.stdout.readline()))
                times["Headrace"].append(headrace_step_ms(CASES[name], options.threads))
            for label, values in times.items():
                median = statistics.median(values)
                ratio = statistics.median(times["Headrace"]) / median
                spread = f"({min(values):.4g} to {max(values):.4g})"
                print(f"{name:14} {label:13} {median:8.4g} {spread:20} {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
