"""The wheel's `headrace` command: it hands over to the executable that the wheel carries.

That executable has no Arrow. So where there is pyarrow, the commands that read data run here.
"""

import importlib.util
import os
import signal
import sys
from pathlib import Path

from . import _core

_COMMANDS_THAT_READ_DATA = ("write", "index", "info", "verify", "extract", "preview", "bench")


def main() -> None:
    executable = Path(__file__).parent / "bin" / "headrace"
    os.environ.setdefault("HEADRACE_PYTHON", sys.executable)  # `bench` runs PyTorch with it.
    # Python ignores it, and the executable would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    words = [str(executable), *sys.argv[1:]]
    reads_data = len(words) > 1 and words[1] in _COMMANDS_THAT_READ_DATA
    if reads_data and importlib.util.find_spec("pyarrow") is not None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        sys.exit(_core.run_command([os.fsencode(word) for word in words]))
    os.execv(executable, words)


if __name__ == "__main__":
    main()
