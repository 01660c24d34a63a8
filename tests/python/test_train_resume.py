"""Checkpoints: no way of stopping a run loses it or changes it."""

import random
import signal
import time

import pytest
from safetensors.numpy import load_file
from train_support import (
    REGRESSION,
    records,
    refusal,
    run,
    series,
    start,
    wait_until,
    write_config,
)

STEPS = 300


def config_with_every_kind_of_state(folder, loader="headrace"):
    folder.mkdir(exist_ok=True)
    transforms = [{"RandomCrop": {"size": 8, "padding": 2}}, "RandomHorizontalFlip", "ToTensor"]
    return write_config(
        folder,
        model={"hidden": [16], "dropout": 0.2},
        data={
            "source": "fake",
            "samples": 100,
            "validation_samples": 20,
            "image_size": 8,
            "transforms": transforms,
            "loader": loader,
        },
        train={"steps": STEPS, "batch_size": 16, "precision": "float16", "loss_scale": 2**25},
        optimizer={"name": "adamw"},
        schedule=[{"curve": "cosine"}],
        checkpoint={"every": 4, "keep": 2},
    )


def checkpoints(run_dir):
    return sorted((run_dir / "checkpoints").glob("*.safetensors"))


def final_state(run_dir):
    return {name: array.tobytes() for name, array in load_file(checkpoints(run_dir)[-1]).items()}


def wait_for_progress(run_dir, process):
    seen = len(records(run_dir))
    wait_until(lambda: len(records(run_dir)) > seen + 5, process)


@pytest.mark.parametrize(("loader", "kills"), [("headrace", 8), ("libtorch", 2)])
def test_killed_at_random_moments_a_run_ends_bit_identical(loader, kills, tmp_path):
    whole, broken = tmp_path / "whole" / "run", tmp_path / "broken" / "run"
    run("train", config_with_every_kind_of_state(whole.parent, loader), "checkpoint.every=0")
    config = config_with_every_kind_of_state(broken.parent, loader)
    moments = random.Random(0)
    for _ in range(kills):
        with start("train", config) as process:
            if max(series(broken, "loss"), default=0) < STEPS - 100:
                wait_for_progress(broken, process)
                time.sleep(moments.uniform(0, 0.01))
            process.kill()
    run("train", config)
    assert sum(record["event"] == "start" and record["step"] > 0 for record in records(broken)) > 0
    assert final_state(broken) == final_state(whole)
    assert series(broken, "loss") == series(whole, "loss")
    assert len(list((broken / "checkpoints").iterdir())) == 2


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first_and_a_second_process_is_refused(stop, tmp_path):
    command = ["train", REGRESSION, f"run.dir={tmp_path}", "train.steps=1000000", "log.every=1"]
    with start(*command, "checkpoint.every=0") as process:
        try:
            wait_for_progress(tmp_path, process)
            assert "another process is training here" in refusal(*command)
        finally:
            process.send_signal(stop)
        assert process.wait() == 128 + stop
    last = records(tmp_path)[-1]
    assert (last["outcome"], last["step"]) == ("interrupted", max(series(tmp_path, "loss")))
    assert [path.stem for path in checkpoints(tmp_path)] == [f"step-{last['step']:08}"]


def test_a_finished_run_says_so_can_be_extended_and_refuses_another_model(tmp_path):
    command = ["train", REGRESSION, f"run.dir={tmp_path}", "checkpoint.every=10"]
    run(*command, "train.steps=30")
    assert [path.stem for path in checkpoints(tmp_path)] == ["step-00000020", "step-00000030"]
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert "already complete" in run("train", tmp_path / "config.yaml").stdout
    changed = refusal(*command, "model.activation=gelu")
    assert "model.activation was relu and is now gelu" in changed
    assert "cannot resume" in run(*command, "data.features=3", code=1).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert "train.steps was 30 and is now 40" in run(*command, "train.steps=40").stderr
    assert list(series(tmp_path, "loss")) == [10, 20, 30, 40]


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path):
    command = ["train", REGRESSION, f"run.dir={tmp_path}"]
    run(*command)
    expected = final_state(tmp_path)
    older, newest = checkpoints(tmp_path)
    contents = bytearray(newest.read_bytes())
    contents[len(contents) // 2] ^= 4
    newest.write_bytes(contents)
    said = run(*command).stderr
    assert f"{newest}: not a whole" in said
    assert f"resuming from {older}" in said
    assert final_state(tmp_path) == expected

    for path in (older, newest):
        path.write_bytes(b"")
    assert "No checkpoint is whole" in refusal(*command)


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(tmp_path):
    explosion = "schedule=[{length: 6}, {from: 1e30}]"
    line = refusal("train", REGRESSION, f"run.dir={tmp_path}", explosion, "checkpoint.every=5")
    assert "step 8: the loss is" in line
    assert "checkpoint of step 5 is kept" in line
    assert records(tmp_path)[-1]["outcome"] == "failed"
    assert "step 5" in run("eval", tmp_path).stdout
