"""The wheel's `headrace` command: it hands over to the executable that the wheel carries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    executable = Path(__file__).parent / "bin" / "headrace"
    os.environ.setdefault("HEADRACE_PYTHON", sys.executable)  # `bench` runs PyTorch with it.
    # Python ignores these, and the executable would inherit that.
    for name in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(name, signal.SIG_DFL)
    os.execv(executable, [str(executable), *sys.argv[1:]])


if __name__ == "__main__":
    main()
