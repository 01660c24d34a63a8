"""The loader as a guest in a Python process: imports, the GIL, signals, forks and the exit."""

import os
import pickle
import threading

import headrace
import pytest
import torch
from headrace import transforms as T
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


def test_the_process_exits_cleanly_while_workers_decode(pixels, tmp_path, run_python):
    """A daemon thread keeps the script's globals, so this loader is never closed."""
    dataset = headrace.write(list(pixels) * 20, tmp_path / "a.hr", encoding="png")
    code = """
        import sys, threading, time, headrace
        threading.Thread(target=lambda: time.sleep(100), daemon=True).start()
        loader = headrace.Loader(sys.argv[1], 256, output="numpy")
        print(len(next(iter(loader))[0]))
    """
    assert {run_python(code, dataset.path) for _ in range(4)} == {"256"}


@pytest.mark.parametrize("ending", ["", "del loop"], ids=["at exit", "dropped"])
def test_a_stuck_lambda_does_not_keep_the_process_alive(numbered, run_python, ending):
    code = f"""
        import sys, threading, time, headrace
        entered = threading.Event()
        def stuck(label):
            entered.set()
            while True: time.sleep(0.001)
        ops = dict(label=[headrace.transforms.Lambda(stuck)])
        loop = iter(headrace.Loader(sys.argv[1], transform=ops, output="numpy"))
        print(entered.wait())
        {ending}
    """
    assert run_python(code, numbered) == "True"


def test_a_waiting_lambda_holds_up_no_other_loader(numbered):
    done = threading.Event()
    ops = {"label": [T.Lambda(lambda label: done.wait() and label)]}
    waiting = iter(headrace.Loader(numbered, transform=ops))
    assert len(list(headrace.Loader(numbered))) == 103
    done.set()
    assert len(list(waiting)) == 103


def test_a_lambda_keeps_its_threads_locals_from_call_to_call(numbered):
    local, opened = threading.local(), []

    def open_once(label):
        if not hasattr(local, "handle"):
            local.handle = opened.append(1)
        return label

    list(headrace.Loader(numbered, 8, threads=2, transform={"label": [T.Lambda(open_once)]}))
    assert len(opened) in (1, 2)


@pytest.mark.skipif(os.getuid() != 0, reason="it needs a user who has no other processes")
@pytest.mark.parametrize("limit", [1, 4])
def test_a_loader_makes_do_or_says_why_when_threads_are_refused(numbered, run_python, limit):
    code = """
        import os, resource, sys, headrace
        loader = headrace.Loader(sys.argv[1], 8, threads=8, output="numpy")
        os.setuid(60000 + int(sys.argv[2]))
        limit = len(os.listdir("/proc/self/task")) + int(sys.argv[2]) - 1
        resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        try:
            print(len(list(loader)), "batches")
        except RuntimeError as error:
            print(error)
    """
    assert ("ulimit -u" if limit == 1 else "13 batches") in run_python(code, numbered, limit)


def test_a_forked_child_makes_its_own_loader_and_cannot_use_its_parents(numbered, run_python):
    code = """
        import os, sys, warnings, headrace
        warnings.simplefilter("ignore")  # Python warns of a fork among threads.
        def make():
            ops = dict(label=[headrace.transforms.Lambda(lambda label: label)])
            return headrace.Loader(sys.argv[1], 8, transform=ops, output="numpy")
        loop = iter(make())
        next(loop)
        if os.fork() == 0:
            print(len(list(make())))
            try:
                next(loop)
            except RuntimeError as error:
                print(error)
            sys.exit()
        print(os.wait()[1], len(list(loop)))
    """
    batches, refusal, parent = run_python(code, numbered).splitlines()
    assert (batches, parent) == ("13", "0 12")
    assert "Make a new loader" in refusal


def test_openmps_binding_does_not_reduce_the_threads(numbered, run_python, monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    code = """
        import sys, torch, headrace
        torch.ones(256, 256) @ torch.ones(256, 256)
        print(headrace.Loader(sys.argv[1]))
    """
    assert run_python(code, numbered) == repr(headrace.Loader(numbered)).strip()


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
