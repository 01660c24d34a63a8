"""The wheel's `headrace` command: it hands over to the executable that the wheel carries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    executable = Path(__file__).parent / "bin" / "headrace"
    os.environ.setdefault("HEADRACE_PYTHON", sys.executable)  # `bench` runs PyTorch with it.
    # Python ignores it, and the executable would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(executable, [str(executable), *sys.argv[1:]])


if __name__ == "__main__":
    main()
