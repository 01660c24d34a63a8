"""Runs a function in a forked process, so that it can change nothing in this one."""

import os
import select
import signal
import warnings
from collections.abc import Callable

import torch


def text_from_fork(function: Callable[[], str], timeout: float) -> str | None:
    """What it returns. None if it has raised, crashed or taken too many seconds."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # About threads.
                child = os.fork()
            if child == 0:
                _answer(function, writing)
        finally:
            os.close(writing)
        try:
            waiting = select.poll()
            waiting.register(source, select.POLLIN)
            line = source.readline() if waiting.poll(1000 * timeout) else b""
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return line[:-1].decode("unicode_escape") if line else None


def _answer(function: Callable[[], str], pipe: int) -> None:
    try:
        warnings.simplefilter("ignore")
        torch.set_num_threads(1)  # OpenMP's threads have not come along.
        with os.fdopen(pipe, "wb") as sink:
            sink.write(function().encode("unicode_escape") + b"\n")
    finally:
        os._exit(0)
