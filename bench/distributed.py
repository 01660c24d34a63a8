"""Measures the distributed strategies, on ranks of this machine.

    ./run python bench/distributed.py strategies [-n RANKS] [key=value ...]
    ./run python bench/distributed.py pytorch [-n RANKS] [--rounds N] [CASE ...]

`strategies` trains configs/strategies.yaml under each, and prints the loss, a rank's peak memory
and the step time. `pytorch` times a step beside PyTorch's DDP and fully_shard, with the runs
interleaved. Both sides repeat one batch. PyTorch gets fused optimizers, gradients as bucket views,
the same blocks, and glibc told to keep freed memory.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from step_time import TUNED, VIT, Case, headrace_config, mean_step_ms, pytorch_model

STRATEGIES = Path(__file__).parents[1] / "configs" / "strategies.yaml"
LARGE_VIT = {**VIT, "patch": 8, "depth": 8, "heads": 6, "width": 384, "mlp": 1536}
CASES = {  # The batch is of all ranks together.
    "mlp": Case({"name": "mlp", "hidden": [256, 128]}, 28, 1, 128, 100),
    "resnet20": Case({"name": "resnet20"}, 32, 3, 64, 10),
    "vit": Case(VIT, 32, 3, 32, 15),
    "vit-14M": Case(LARGE_VIT, 32, 3, 8, 5),
}


class Run(NamedTuple):
    losses: list[float]
    step_ms: float
    peak_mb: float  # Of the largest rank.
    parameters: int


def train(ranks: int, config: Path, *overrides: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command = ["headrace", "launch", "-n", str(ranks), "train", str(config), *overrides]
        command += [f"run.dir={folder}", "log.trackers=jsonl"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
            assert launcher.stdout
            total = re.search(r"total +([\d,]+)", launcher.stdout.read())
            _, status, usage = os.wait4(launcher.pid, 0)
        if status != 0 or not total:
            sys.exit(f"failed: {' '.join(command)}")
        lines = (Path(folder) / "metrics.jsonl").read_text().splitlines()
    values = [json.loads(line).get("values", {}) for line in lines]
    losses = [entry["loss"] for entry in values if "loss" in entry]
    parameters = int(total[1].replace(",", ""))
    return Run(losses, values[-1]["time/step_ms"], usage.ru_maxrss * 1024 / 1e6, parameters)


def compare_strategies(ranks: int, overrides: list[str]) -> None:
    # The label, its ranks and keys, and AdamW's bytes for each parameter in theory.
    rows = [("one process", 1, "ddp", 16.0), ("ddp", ranks, "ddp", 16.0)]
    rows += [("zero1", ranks, "zero1", 8 + 8 / ranks), ("zero2", ranks, "zero2", 4 + 12 / ranks)]
    rows += [("fsdp", ranks, "fsdp", 16 / ranks)]
    if ranks % 2 == 0 and ranks > 2:
        rows += [(f"mesh 2×{ranks // 2}", ranks, "mesh", 32 / ranks)]
    tiny = ["model.depth=1", "model.width=6", "model.mlp=6", "model.heads=1"]
    floor = train(ranks, STRATEGIES, *overrides, *tiny).peak_mb
    print(f"{ranks} ranks. With next to no model, a rank's peak is {floor:.0f} MB.")
    print("strategy      last loss  largest gap  peak MB  above that  theory  of ddp  ms a step")
    runs = []
    for _, count, name, _ in rows:
        keys = [f"distributed.strategy={name}"] + ["distributed.replicate=2"] * (name == "mesh")
        runs.append(train(count, STRATEGIES, *overrides, *keys))
    for (label, _, _, theory), run in zip(rows, runs, strict=True):
        gap = max(abs(a - b) for a, b in zip(run.losses, runs[0].losses, strict=True))
        state = run.peak_mb - floor
        print(
            f"{label:12} {run.losses[-1]:10.6f} {gap:12.1e} {run.peak_mb:8.0f} {state:11.0f}"
            f" {theory * run.parameters / 1e6:7.0f} {state / (runs[1].peak_mb - floor):7.0%}"
            f" {run.step_ms:10.0f}"
        )


def warm_up_steps(case: Case) -> int:
    return max(3, case.steps // 5)


def headrace_step_ms(case: Case, strategy: str, ranks: int) -> float:
    config = headrace_config(case, warm_up_steps(case)) | {"distributed": {"strategy": strategy}}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        print(json.dumps(config), file=file, flush=True)
        return train(ranks, Path(file.name)).step_ms


def pytorch_step_ms(case: Case, strategy: str) -> float:
    import torch
    from torch.distributed.fsdp import fully_shard

    ranks = torch.distributed.get_world_size()
    model = pytorch_model(case)
    images = torch.rand(case.batch // ranks, case.channels, case.side, case.side)
    labels = torch.randint(10, (len(images),))
    if case.model["name"] == "resnet20":
        images = images.to(memory_format=torch.channels_last)
        if strategy == "ddp":  # fully_shard takes only row-major weights.
            model.to(memory_format=torch.channels_last)
    if strategy == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    else:
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        kind = {"mlp": "Linear", "resnet20": "BasicBlock", "vit": "Block"}[case.model["name"]]
        for block in [m for m in model.modules() if type(m).__name__ == kind] + [model]:
            fully_shard(block, mesh=mesh)
    optimizer = (
        torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
        if case.model["name"] == "vit"
        else torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=strategy == "ddp")
    )
    return mean_step_ms(case, warm_up_steps(case), model, optimizer, images, labels)


def serve() -> None:
    """One of PyTorch's ranks. Rank 0 reads what to time, and answers."""
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    place = "file://" + os.environ["HEADRACE_MEETING_FILE"]
    torch.distributed.init_process_group("gloo", place, world_size=ranks, rank=rank)
    while True:
        request = [sys.stdin.readline().split() if rank == 0 else []]
        torch.distributed.broadcast_object_list(request)
        if not request[0]:
            return torch.distributed.destroy_process_group()
        took = pytorch_step_ms(CASES[request[0][0]], request[0][1])
        if rank == 0:
            print("took", took, flush=True)


def compare_with_pytorch(ranks: int, names: list[str], rounds: int) -> None:
    command = ["headrace", "launch", "-n", str(ranks), sys.executable, __file__, "serve"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    print(f"ms a step on {ranks} ranks: median (least to most) of Headrace, of PyTorch; the ratio")
    with subprocess.Popen(command, env={**os.environ, **TUNED}, **pipes) as peer:
        assert peer.stdin and peer.stdout
        for name in names:
            for strategy in ["ddp", "fsdp"]:
                ours, theirs = [], []
                for _ in range(rounds):
                    print(name, strategy, file=peer.stdin, flush=True)
                    answer = next(line for line in peer.stdout if line.startswith("took"))
                    theirs.append(float(answer.split()[1]))
                    ours.append(headrace_step_ms(CASES[name], strategy, ranks))
                cells = [
                    f"{statistics.median(times):.4g} ({min(times):.4g} to {max(times):.4g})"
                    for times in (ours, theirs)
                ]
                ratio = statistics.median(ours) / statistics.median(theirs)
                print(f"{name:9} {strategy:5} {cells[0]:26} {cells[1]:26} {ratio:.2f}", flush=True)


def main() -> None:
    if sys.argv[1:] == ["serve"]:
        return serve()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["strategies", "pytorch"])
    parser.add_argument("rest", nargs="*", help=f"overrides, or cases of {', '.join(CASES)}")
    parser.add_argument("-n", type=int, dest="ranks", help="default: 4, or 2 beside PyTorch")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_intermixed_args()
    if options.what == "strategies":
        return compare_strategies(options.ranks or 4, options.rest)
    if unknown := set(options.rest) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; there are {', '.join(CASES)}")
    return compare_with_pytorch(options.ranks or 2, options.rest or list(CASES), options.rounds)


if __name__ == "__main__":
    main()
