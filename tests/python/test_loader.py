import gc
import inspect
import pickle
import threading
from pathlib import Path

import headrace
import numpy as np
import pytest
import torch
from headrace import transforms as T

AUGMENT = [T.RandomCrop(20, padding=4), T.RandomHorizontalFlip(), T.ToTensor()]


def order(loader):
    return [label for _, labels in loader for label in labels.tolist()]


def test_batches_are_like_a_data_loaders(numbered, pixels):
    loader = headrace.Loader(numbered, 25)
    samples = [(torch.tensor(image).permute(2, 0, 1), i) for i, image in enumerate(pixels)]
    reference = torch.utils.data.DataLoader(samples, 25)
    assert (len(loader), len(loader.dataset), loader.batch_size) == (len(reference), 103, 25)
    torch.testing.assert_close(list(loader), list(reference), rtol=0, atol=0)
    assert len(headrace.Loader(numbered, 25, drop_last=True)) == 4


@pytest.mark.parametrize("output", ["torch", "numpy"])
def test_kept_batches_outlive_later_epochs_and_the_loader(numbered, pixels, output):
    loader = headrace.Loader(numbered, 4, shuffle=True, output=output)
    batches = list(loader)
    for images, _ in loader:
        images[...] = 0
    del loader
    gc.collect()
    assert len(batches) == 26
    for images, labels in batches:
        assert isinstance(images, torch.Tensor if output == "torch" else np.ndarray)
        assert np.array_equal(images, pixels[np.asarray(labels)].transpose(0, 3, 1, 2))


def test_batches_cross_with_no_copy(numbered):
    columns, *_ = headrace.Loader(numbered, 8)._core.next()
    array = columns[0][1]
    assert torch.from_dlpack(array.capsule()).data_ptr() == array.numpy().ctypes.data


def test_each_epoch_has_its_own_order_and_set_epoch_repeats_it(numbered):
    loader = headrace.Loader(numbered, 10, shuffle=True, seed=3)
    first, second = order(loader), order(loader)
    assert sorted(first) == sorted(second) == list(range(103))
    assert first != second
    loader.set_epoch(1)
    assert loader.epoch == 1
    assert order(loader) == second
    assert order(headrace.Loader(numbered, 10, shuffle=True, seed=4)) != first


def test_the_seed_fixes_every_batch_at_any_thread_count(numbered):
    one, three = (
        list(headrace.Loader(numbered, 16, True, transform=AUGMENT, threads=n)) for n in (1, 3)
    )
    torch.testing.assert_close(one, three, rtol=0, atol=0)


def test_dicts_chosen_fields_and_indices(numbered):
    loader = headrace.Loader(numbered, 7, True, fields=["label"], as_dict=True, with_index=True)
    batch = next(iter(loader))
    assert list(batch) == ["label", "index"]
    assert torch.equal(batch["label"], batch["index"])


def test_a_dict_gives_ops_by_field(numbered):
    ops = {"image": [T.ChannelsLast()], "label": T.ToDtype(np.int32)}
    images, labels = next(iter(headrace.Loader(numbered, 5, transform=ops)))
    assert (images.shape, labels.dtype) == ((5, 20, 24, 3), torch.int32)


def test_ops_can_change_between_epochs_and_be_pickled(numbered):
    loader = headrace.Loader(numbered, 5, transform=T.CenterCrop(4))
    assert next(iter(loader))[0].shape == (5, 3, 4, 4)
    loader.set_transform(pickle.loads(pickle.dumps(T.Compose(AUGMENT))))
    assert next(iter(loader))[0].shape == (5, 3, 20, 20)


def test_an_older_loop_does_not_steal_a_newer_ones_batches(numbered):
    loader = headrace.Loader(numbered, 50)
    finished = iter(loader)
    list(finished)
    older, newer = iter(loader), iter(loader)
    with pytest.raises(RuntimeError, match="a Loader each"):
        next(older)
    assert next(finished, None) is None
    assert order(newer) == list(range(103))


def test_threads_may_share_one_loop(numbered):
    loop, seen = iter(headrace.Loader(numbered, 1)), []
    threads = [threading.Thread(target=lambda: seen.extend(order(loop))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == list(range(103))


def test_repr_shows_the_options_and_the_plan(numbered):
    text = repr(headrace.Loader(numbered, 10, transform=AUGMENT))
    for part in ("numbered.hr", "batch_size=10", "11 batches", "RandomCrop", "float32", "label"):
        assert part in text


def test_files_raise_the_usual_exceptions(numbered, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.hr"):
        headrace.Loader(tmp_path / "absent.hr")
    (tmp_path / "cut.hr").write_bytes(numbered.read_bytes()[:5000])
    with pytest.raises(headrace.FormatError, match=r"cut\.hr"):
        headrace.Loader(tmp_path / "cut.hr")
    with pytest.raises(FileExistsError, match="overwrite"):
        headrace.write([1], numbered)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("dataset", [1, 2], TypeError),
        ("batch_size", 0, ValueError),
        ("batch_size", "32", TypeError),
        ("batch_size", 2.5, TypeError),
        ("batch_size", 2**70, ValueError),
        ("shuffle", "no", TypeError),
        ("seed", -1, ValueError),
        ("threads", -2, ValueError),
        ("prefetch", -1, ValueError),
        ("fields", "label", TypeError),
        ("output", "jax", ValueError),
        ("as_dict", "yes", TypeError),
        ("transform", [T.ToTensor], TypeError),
        ("transform", "crop", TypeError),
        ("transform", {"picture": []}, ValueError),
        ("num_workers", 2, TypeError),
    ],
)
def test_a_wrong_argument_is_named(numbered, name, value, error):
    with pytest.raises(error, match=name):
        headrace.Loader(**{"dataset": numbered, name: value})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: T.RandomCrop(-1), "RandomCrop.*size"),
        (lambda: T.RandomCrop(), "RandomCrop.*size"),
        (lambda: T.RandomCrop(8, paddin=2), "RandomCrop.*paddin"),
        (lambda: T.RandomHorizontalFlip(p=object()), "RandomHorizontalFlip: p"),
        (lambda: T.Normalize([0.5], [0]), "Normalize.*std"),
        (lambda: T.ToDtype(torch.complex64), "dtype"),
    ],
)
def test_a_wrong_argument_of_an_op_is_named(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_nothing_that_a_caller_passes_crashes_the_interpreter(numbered, run_python, tmp_path):
    script = Path(__file__).with_name("odd_arguments.py")
    assert int(run_python(script.read_text(), numbered, tmp_path)) > 2000


def test_every_public_name_has_a_docstring():
    for module in (headrace, T):
        for name in set(module.__all__) - {"__version__"}:
            assert inspect.getdoc(getattr(module, name)), name
