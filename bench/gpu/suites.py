"""The stages that run tests: suites.py device | graph | strategies | sanitizer

Each test becomes a check. The tests themselves skip where they need a GPU and find none.
"""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

from report import BUNDLE, Report

DEVICE_TESTS = BUNDLE / "tests/python/test_device.py"
TRAINER_TESTS = BUNDLE / "tests/trainer/device_checks.py"
DECODING_TESTS = BUNDLE / "tests/python/test_gpu_loader.py"

# The tests for each of compute-sanitizer's tools. Eleven random pipelines have a seed of "3...".
SANITIZED_TESTS = {
    "memcheck": "damaged or cpus_batches[3",
    "racecheck": "other_fields",
}


def record_tests(report: Report, results: Path) -> None:
    """Reads JUnit's XML, which both pytest and GoogleTest write."""
    for test in ElementTree.parse(results).iter("testcase"):
        name = f"{test.get('classname')}.{test.get('name')}"
        failures = test.findall("failure") + test.findall("error")
        skipped = test.find("skipped")
        if failures:
            report.add(name, "failed", reason=failures[0].get("message", ""))
        elif skipped is not None:
            # GoogleTest puts the place in the source on a line before the reason.
            report.skip(name, skipped.get("message", "").strip().rpartition("\n")[2])
        else:
            report.add(name, "passed")


def run_tests(report: Report, name: str, command: list[str], results: Path) -> None:
    code = subprocess.run(command).returncode
    if results.exists():
        record_tests(report, results)
    if code != 0:
        report.add(name, "failed", reason=f"{command[0]} exited with code {code}")


def run_pytest(report: Report, name: str, selection: list[str], under: list[str]) -> None:
    results = Path(f"{name}.xml")
    options = ["-v", "--tb=short", "-p", "no:cacheprovider", f"--rootdir={BUNDLE}"]
    options += ["-c", str(BUNDLE / "pyproject.toml"), f"--junitxml={results}"]
    run_tests(report, name, [*under, sys.executable, "-m", "pytest", *options, *selection], results)


def device(report: Report) -> None:
    results = Path("torch_test.xml")
    run_tests(report, "torch_test", ["torch_test", f"--gtest_output=xml:{results}"], results)
    others = f"{DEVICE_TESTS.name} or not (graph or strategy)"
    run_pytest(report, "device", [str(DEVICE_TESTS), str(TRAINER_TESTS), "-k", others], under=[])


def graph(report: Report) -> None:
    run_pytest(report, "graph", [str(TRAINER_TESTS), "-k", "graph and not strategy"], under=[])


def strategies(report: Report) -> None:
    run_pytest(report, "strategies", [str(TRAINER_TESTS), "-k", "strategy"], under=[])


def sanitizer(report: Report) -> None:
    # PyTorch's cache would hide an overrun, inside one of its large blocks.
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    for tool, tests in SANITIZED_TESTS.items():
        if not import_module("torch").cuda.is_available():
            report.skip(tool, "there is no GPU")
        elif not shutil.which("compute-sanitizer"):
            report.skip(tool, "compute-sanitizer is not on the PATH")
        else:
            under = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            run_pytest(report, tool, [str(DECODING_TESTS), "-k", tests], under)


if __name__ == "__main__":
    stages = {"device": device, "graph": graph, "strategies": strategies, "sanitizer": sanitizer}
    stages[sys.argv[1]](Report())
