"""MLflow, Weights & Biases and Aim, read back by their own packages. Run scripts/test-trackers."""

import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    MLFLOW_MODEL_CATALOG_URI="",
)
sys.path.append(str(Path(__file__).parents[1] / "python"))

from train_support import REGRESSION, ROOT, run, series, start, wait_until


def training(run_dir, *overrides):
    return "train", REGRESSION, f"run.dir={run_dir}", "log.histograms=100", *overrides


def test_mlflow_gets_all_from_before_it_was_up_and_a_resume_continues_the_run(tmp_path):
    from mlflow import MlflowClient

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    url, run_dir = f"http://127.0.0.1:{port}", tmp_path / "run"
    command = training(
        run_dir,
        "log.trackers=[jsonl, mlflow]",
        f"log.mlflow_url={url}/",
        "log.mlflow_experiment=a & b",
        "log.every=500",
        "log.histograms=5000",
        "checkpoint.every=0",
    )
    serve = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--workers", "1"]
    serve += ["--port", str(port), "--backend-store-uri", f"sqlite:///{tmp_path}/mlflow.db"]
    server = subprocess.Popen(serve, cwd=tmp_path, start_new_session=True)
    try:
        with start(*command, "train.steps=100000000") as job:
            try:
                wait_until((run_dir / "mlflow-run-id").exists, job)
            finally:
                job.terminate()
            assert "MLflow: " in job.stderr.read()
        client = MlflowClient(url)
        experiment = client.get_experiment_by_name("a & b").experiment_id
        assert [r.info.status for r in client.search_runs([experiment])] == ["KILLED"]

        stopped = max(series(run_dir, "loss"))
        assert "MLflow" not in run(*command, f"train.steps={stopped + 1000}").stderr
        (found,) = client.search_runs([experiment])
        assert found.info.status == "FINISHED"
        assert found.data.params["train.microbatch"] == "64"
        assert "weights/0.weight/rms" in found.data.metrics
        for name in ["loss", "grad_norm", "lr/default"]:
            history = client.get_metric_history(found.info.run_id, name)
            assert {m.step: m.value for m in history} == pytest.approx(series(run_dir, name))
    finally:
        os.killpg(server.pid, 15)
        server.wait()


def train_and_follow(tmp_path, tracker):
    """The follower starts first, as beside a live run."""
    store = tmp_path / "store"
    store.mkdir()
    follow = [ROOT / "scripts" / "follow.py", tmp_path / "run", "--to", tracker, "--dir", store]
    with subprocess.Popen([sys.executable, *follow]) as follower:
        try:
            run(*training(tmp_path / "run"))
            assert follower.wait(120) == 0
        finally:
            follower.kill()
    return store, series(tmp_path / "run", "loss")


def wandb_records(path):
    """An offline run is in LevelDB's log format, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pending = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if 32768 - place % 32768 < 7:
            place += -place % 32768
            continue
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pending += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # Whole, or the last part.
            yield Record.FromString(pending)
            pending = b""


def test_wandb_offline(tmp_path):
    store, losses = train_and_follow(tmp_path, "wandb")
    (path,) = store.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(path))
    rows = [
        {
            item.key or ".".join(item.nested_key): json.loads(item.value_json)
            for item in r.history.item
        }
        for r in records
    ]
    assert {row["step"]: row["loss"] for row in rows if "loss" in row} == losses
    assert any(key.startswith("weights/0.weight") for row in rows for key in row)
    config = {item.key: item.value_json for record in records for item in record.config.update}
    assert json.loads(config["train"])["microbatch"] == 64


def test_aim(tmp_path):
    from aim import Repo, Run
    from aim.storage.context import Context

    store, losses = train_and_follow(tmp_path, "aim")
    (name,) = Repo(str(store)).list_all_runs()
    found = Run(name, repo=str(store), system_tracking_interval=None, capture_terminal_logs=False)
    steps, (values, *_) = found.get_metric("loss", Context({})).data.items_list()
    assert dict(zip(steps, values, strict=True)) == losses
    assert found["config"]["train"]["microbatch"] == 64
    assert found.get_distribution_sequence("weights/0.weight", Context({}))
    found.close()
