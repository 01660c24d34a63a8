"""The examples for transformers' Trainer and JAX learn, and open no image with Pillow."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs one on red and green images, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    for channel, name in enumerate(("red", "green")):
        Path(name).mkdir()
        for i in range(4):
            pixels = np.zeros((20 + i, 24, 3), np.uint8)
            pixels[..., channel] = 255 - 20 * i
            Image.fromarray(pixels).save(f"{name}/{i}.jpg")
    monkeypatch.delattr(Image, "open")

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, ".", "--size=16", *arguments])
        return runpy.run_path(str(EXAMPLES / script))

    return run


def test_the_trainer_example_learns_and_resumes(run_example, tmp_path_factory):
    out = f"--out={tmp_path_factory.mktemp('run')}"
    logs = []
    for arguments in (["--epochs=8"], ["--epochs=16", "--resume"]):
        trainer = run_example("transformers_trainer.py", out, *arguments)["trainer"]
        logs.append([line["loss"] for line in trainer.state.log_history if "loss" in line])
    first, both = logs
    assert both[:7] == first[:7] and max(both[7:]) < 0.7 * first[0]


def test_the_jax_example_learns(run_example, capsys):
    pytest.importorskip("jax")
    run_example("jax_loop.py", "--epochs=4")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 4 and losses[-1] < 0.7 * losses[0]
