"""The loader as a guest in a Python process: imports, the GIL, signals, forks and the exit."""

import pickle

import headrace
import pytest
import torch
from torchvision import transforms as v1

# Each batch takes long enough for things to happen while the caller waits for it.
SLOW_LOADER = """
        import os, signal, sys, threading, time, headrace
        from headrace import transforms as T
        ops = [T.Resize(3000), T.Resize(2900), T.Resize(4)]
        loader = headrace.Loader(sys.argv[1], 52, transform=ops, threads=1, output="numpy")
"""


def test_numpy_serves_where_torch_is_absent_and_importing_loads_none(numbered, run_python):
    code = """
        import sys, headrace
        assert not {"torch", "PIL"} & set(sys.modules)
        sys.modules["torch"] = None
        print(type(next(iter(headrace.Loader(sys.argv[1])))[0]).__name__)
    """
    assert run_python(code, numbered) == "ndarray"


def test_the_gil_is_free_and_ctrl_c_loses_no_batch(numbered, run_python):
    code = """
        def on_signal(*_):
            loader.epoch  # A handler may use the loader, as one that saves a checkpoint does.
            raise KeyboardInterrupt
        signal.signal(signal.SIGINT, on_signal)
        sys.setswitchinterval(100)  # The thread below runs only if the wait frees the GIL.
        loop = iter(loader)
        try:
            threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
            next(loop)
        except KeyboardInterrupt:
            loader.set_transform(None)
            print([label for _, labels in loop for label in labels] == list(range(103)))
    """
    assert run_python(SLOW_LOADER + code, numbered) == "True"


@pytest.mark.parametrize(
    "code",
    [
        "kept = iter(loader)",
        "loader.cycle = loader; kept = next(iter(headrace.Loader(sys.argv[1], output='numpy')))",
        """def forever(loader):
            while True: list(loader)
        class SlowExit:
            def __del__(self, sleep=time.sleep): sleep(0.2)
        sys.last_to_go = SlowExit()
        for each in loader, headrace.Loader(sys.argv[1], output="numpy"):
            threading.Thread(target=forever, args=[each], daemon=True).start()
        time.sleep(0.05)""",
    ],
    ids=["mid-epoch", "cycle", "daemon threads"],
)
def test_the_interpreter_exits_cleanly_with_a_loader_alive(code, numbered, run_python):
    run_python(f"{SLOW_LOADER}        {code}", numbered)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_dataset_works_in_a_data_loaders_workers(start, numbered, pixels):
    running = headrace.Loader(numbered, 4)  # Its threads do not come along into a fork.
    next(iter(running))
    dataset = headrace.Dataset(numbered, transform=v1.PILToTensor())
    workers = torch.utils.data.DataLoader(
        dataset, 103, num_workers=1, multiprocessing_context=start
    )
    ((images, labels),) = workers
    assert torch.equal(images, torch.tensor(pixels).permute(0, 3, 1, 2))
    assert labels.tolist() == list(range(103))


def test_a_pickled_dataset_refuses_a_replaced_file(tmp_path):
    pickled = pickle.dumps(headrace.write([1, 2], tmp_path / "a.hr"))
    assert list(pickle.loads(pickled)) == [(1,), (2,)]
    headrace.write([3, 4], tmp_path / "a.hr", overwrite=True)
    with pytest.raises(headrace.FormatError, match="replaced"):
        pickle.loads(pickled)
