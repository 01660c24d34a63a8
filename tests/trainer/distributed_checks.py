"""The distributed checks that are too slow for every run, or need more than the build:

    ./run python -m pytest -s tests/trainer/distributed_checks.py

Those that need root, mpirun, a Slurm cluster or two GPUs skip without them.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))

from distributed_support import (
    ADAMW,
    MLP,
    SGD,
    VIT,
    assert_same_run,
    distance,
    free_port,
    launch,
    ranks_of,
    small_config,
    started,
    strategy,
    weights,
)
from train_support import ENVIRONMENT, REGRESSION, run, series, wait_until

STRATEGIES = ["ddp", "zero1", "zero2", "fsdp"]
CASES = {
    "mlp-adamw": (MLP, ADAMW, "float32"),
    "vit-sgd": (VIT, SGD, "float32"),
    # A key's bias has no true gradient, and AdamW turns float32's rounding there into whole steps.
    "vit-adamw": (VIT, ADAMW, "float64"),
}


def train_alone(folder, case, **train):
    model, optimizer, precision = CASES[case]
    config = small_config(folder, model, optimizer, precision=precision, **train)
    run("train", config)
    return config, folder / "run"


@pytest.fixture(scope="module", params=CASES)
def alone(request, tmp_path_factory):
    return train_alone(tmp_path_factory.mktemp("alone"), request.param)


@pytest.mark.parametrize(
    ("ranks", "name"), [*((n, name) for n in (2, 3, 4) for name in STRATEGIES), (4, "mesh")]
)
def test_twenty_steps_end_with_the_weights_of_one_process(ranks, name, alone, tmp_path):
    config, expected = alone
    launch(ranks, "train", config, f"run.dir={tmp_path}", *strategy(name))
    print(ranks, name, f"differs by {distance(weights(tmp_path), weights(expected)):.1e}")
    assert_same_run(tmp_path, expected)


def test_the_regression_ends_on_a_mesh_as_on_one_process(tmp_path):
    mesh, alone = tmp_path / "mesh", tmp_path / "alone"
    launch(4, "train", REGRESSION, f"run.dir={mesh}", *strategy("mesh"))
    run("train", REGRESSION, f"run.dir={alone}")
    ours, theirs = (series(folder, "validation/loss")[256] for folder in (mesh, alone))
    print("validation loss", ours, "and", theirs)
    assert ours == pytest.approx(theirs, rel=1e-3)


def torchrun(ranks, *options):
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return ["torchrun", *place, f"--nproc-per-node={ranks}", *options, "--no-python"]


@pytest.mark.parametrize(
    ("victim", "ranks", "name"), [(2, 3, "zero2"), (0, 2, "ddp"), (1, 4, None)]
)
def test_after_a_kill_under_torchrun_no_sample_is_lost_or_repeated(victim, ranks, name, tmp_path):
    """Any other sequence of batches would give other losses and weights."""
    config, expected = train_alone(tmp_path / "alone", "vit-adamw", steps=90)
    command = ["headrace", "train", config, f"run.dir={tmp_path}"]
    restarts = (
        f"--max-restarts={0 if name else 1}"  # Its store then holds the first attempt's keys.
    )
    with started([[*torchrun(4, restarts), *command, *strategy("fsdp")]], [{}]) as (agent,):
        wait_until(lambda: max(series(tmp_path, "loss"), default=0) > 23, agent)
        first_ranks = ranks_of(agent)
        os.kill(first_ranks[victim], signal.SIGKILL)
        said = agent.communicate(timeout=200)[1]
    assert f"rank {victim} died" in said
    assert not any(Path(f"/proc/{rank}").exists() for rank in first_ranks.values())
    if name:
        with started([[*torchrun(ranks), *command, *strategy(name)]], [{}]) as (agent,):
            said = agent.communicate(timeout=200)[1]
    assert agent.returncode == 0, said
    assert "resuming from" in said
    print(f"differs by {distance(weights(tmp_path), weights(expected)):.1e}")
    assert_same_run(tmp_path, expected)


@pytest.mark.parametrize("launcher", ["mpirun", "srun"])
def test_a_clusters_launcher_starts_the_ranks(launcher, tmp_path):
    if not shutil.which(launcher):
        pytest.skip(f"no {launcher}")
    config, expected = train_alone(tmp_path / "alone", "mlp-adamw")
    command = [launcher, "-n", 2, "headrace", "train", config, f"run.dir={tmp_path}"]
    variables = {
        "HEADRACE_MEETING_FILE": tmp_path / "meeting",
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    }
    with started([[*command, *strategy("fsdp")]], [variables]) as (job,):
        said, errors = job.communicate(timeout=200)
    assert "fsdp, 2 ranks" in said, errors
    assert_same_run(tmp_path, expected)


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@pytest.fixture
def machines():
    """Two network namespaces, joined by one link and to nothing else."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    names = [f"headrace-{os.getpid()}-{i}" for i in range(2)]
    try:
        for name in names:
            ip("netns", "add", name)
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for i, name in enumerate(names):
            ip("-n", name, "address", "add", f"192.0.2.{i + 1}/24", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_a_mesh_spans_two_machines(machines, tmp_path):
    config, expected = train_alone(tmp_path / "alone", "vit-sgd")
    job = ["torchrun", "--nnodes=2", "--nproc-per-node=2", "--master-addr=192.0.2.1"]
    train = ["--no-python", "headrace", "train", config, f"run.dir={tmp_path}", *strategy("mesh")]
    commands = [
        ["ip", "netns", "exec", name, *job, f"--node-rank={node}", *train]
        for node, name in enumerate(machines)
    ]
    with started(commands, [{}, {}]) as agents:
        said = [agent.communicate(timeout=200) for agent in agents]
    assert [agent.returncode for agent in agents] == [0, 0], said
    print(f"differs by {distance(weights(tmp_path), weights(expected)):.1e}")
    assert_same_run(tmp_path, expected)


def test_both_machines_stop_when_their_link_fails(machines, tmp_path):
    train = ["headrace", "train", small_config(tmp_path, steps=10**6), "distributed.timeout=5"]
    commands = [["ip", "netns", "exec", name, *train] for name in machines]
    variables = [{"RANK": r, "WORLD_SIZE": 2, "MASTER_ADDR": "192.0.2.1"} for r in range(2)]
    with started(commands, variables) as ranks:
        wait_until(lambda: series(tmp_path / "run", "loss"), ranks[0])
        ip("-n", machines[1], "link", "set", "wire", "down")
        said = [rank.communicate(timeout=5 + 15)[1] for rank in ranks]
    assert "rank 1 died or froze" in said[0]
    assert "rank 0 died or froze" in said[1]


@pytest.mark.parametrize(
    "settings", [*map(strategy, STRATEGIES), [*strategy("fsdp"), "distributed.offload=true"]]
)
def test_two_gpus_end_with_the_weights_of_one_process(settings, tmp_path, monkeypatch):
    import torch

    if torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs two GPUs")
    config, expected = train_alone(tmp_path / "alone", "vit-adamw")
    monkeypatch.setitem(
        ENVIRONMENT, "CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    )
    launch(2, "train", config, f"run.dir={tmp_path}", "run.device=cuda", *settings)
    assert_same_run(tmp_path, expected)
