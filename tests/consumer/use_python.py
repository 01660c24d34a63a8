"""A new user's first steps with the installed package. scripts/check-install.sh runs it.

PyTorch, Pillow and OpenCV take part where they are installed.
"""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import headrace
import numpy as np
from headrace import transforms as T


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


installed = [name for name in ("torch", "cv2", "PIL") if importlib.util.find_spec(name)]
assert Path(headrace.__file__).is_relative_to(sys.prefix)
assert "libtorch" not in Path("/proc/self/maps").read_text()

rng = np.random.default_rng(0)
labels = rng.integers(0, 3, 600)
images = (rng.integers(0, 200, (600, 32, 32, 3)) + 50 * np.eye(3)[labels, None, None]).astype("u1")
for encoding in ("keep", "jpeg", "png"):
    headrace.write(zip(images, labels, strict=True), f"{encoding}.hr", encoding=encoding)
assert np.array_equal(headrace.Dataset("png.hr")[7][0], images[7])
assert json.loads(output_of("headrace", "info", "jpeg.hr", "--json"))["samples"] == 600
refusal = subprocess.run(["headrace", "train", "config.yaml"], capture_output=True, text=True)
assert refusal.returncode != 0
assert "LibTorch" in refusal.stderr

# Each library decodes with its own copy of the codecs, whichever was imported first.
USES = {
    "headrace": "import headrace; list(headrace.Loader('jpeg.hr', 50, output='numpy'))",
    "torch": "import torch; torch.ones(99, 99) @ torch.ones(99, 99)",
    "cv2": "import cv2; assert cv2.imread('a.jpg').shape == (32, 32, 3)",
    "PIL": "import PIL.Image; PIL.Image.open('a.jpg').load()",
}
Path("a.jpg").write_bytes(headrace.Dataset("jpeg.hr").stored(0, "image"))
for name in installed:
    for order in (["headrace", name, "headrace"], [name, "headrace", name]):
        output_of(sys.executable, "-c", "\n".join(USES[each] for each in order))

if "torch" in installed:
    import torch

    ops = [T.RandomCrop(32, 4), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.5, 0.25)]
    loader = headrace.Loader("jpeg.hr", 50, shuffle=True, transform=ops)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 3))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(3):
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    assert sum((model(x).argmax(1) == y).sum() for x, y in loader) > 0.95 * 600
    table = output_of("headrace", "bench", "keep.hr")
    print(table)
    assert "PyTorch" in table
print(f"headrace {headrace.__version__} works on Python {sys.version.split()[0]}, with {installed}")
