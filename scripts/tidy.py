"""Runs clang-tidy over the build's sources, or over those named: ./run python scripts/tidy.py

Parsing headers is most of its time, so a target's small sources are read as one unit where the
build does the same.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ["HEADRACE_BUILD_DIR"])


def standard_headers(compiler: str) -> list[str]:
    """Clang must read the standard library that the build uses, and its own intrinsics."""
    listing = subprocess.run(
        [compiler, "-xc++", "-E", "-v", os.devnull], capture_output=True, text=True, check=True
    ).stderr
    folders = [os.path.normpath(line) for line in re.findall(r"^ (/\S+)$", listing, re.MULTILINE)]
    library = [f"-isystem{folder}" for folder in folders if "/c++" in folder]
    system = [f"-idirafter{folder}" for folder in folders if "/gcc/" not in folder]
    return ["-nostdlibinc", *library, *system]


def tidy(entry: dict[str, str]) -> bool:
    compiler, *flags = shlex.split(entry["command"])
    # GCC's precompiled header is of no use to Clang.
    flags = re.sub(r"-include\0\S*?cmake_pch\.hxx\0", "", "\0".join(flags)).split("\0")
    flags = [flag for flag in flags[: flags.index("-o")] if not flag.startswith(("-f", "-W"))]
    flags.append("-fdelayed-template-parsing")  # Most of LibTorch's templates are never used.
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", entry["file"]]
    if "/Unity/" in entry["file"]:
        command.append("--checks=-bugprone-suspicious-include")
    done = subprocess.run(
        [*command, "--", *flags, "-w", *standard_headers(compiler)],
        cwd=entry["directory"],
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    ours = {
        entry["file"]: entry
        for entry in entries
        if not re.search(r"/\.env/|cmake_pch", entry["file"])
        and (len(sys.argv) == 1 or any(name in entry["file"] for name in sys.argv[1:]))
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failed = list(pool.map(tidy, ours.values())).count(False)
    sys.exit(f"clang-tidy: {failed} of {len(ours)} units failed" if failed or not ours else 0)


if __name__ == "__main__":
    main()
