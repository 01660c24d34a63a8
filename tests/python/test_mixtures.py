"""Several datasets in given proportions."""

import itertools
import pickle
import random
from collections import Counter

import headrace
import numpy as np
import pytest

STARTS = (0, 900, 907, 1037)
ORDERS = [{}, {"block_shuffle": True, "streams": 6}]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each label is the sample's index in the whole. The first source has nine files."""
    folder = tmp_path_factory.mktemp("sources")
    cuts = [*range(0, 900, 100), *STARTS[1:]]
    files = [folder / f"{first}.hr" for first in cuts[:-1]]
    for file, first, last in zip(files, cuts, cuts[1:], strict=False):
        headrace.write(({"label": i} for i in range(first, last)), file)
    return [files[:9], *files[9:]]


def load(sources, batch_size=12, proportions=(0.2, 0.3, 0.5), **options):
    return headrace.Loader(sources, batch_size, proportions=proportions, output="numpy", **options)


def labels(batches):
    return [int(label) for (batch,) in batches for label in batch]


def shares(samples):
    return np.histogram(samples, STARTS)[0]


@pytest.mark.parametrize("order", ORDERS)
def test_each_epoch_has_the_proportions_and_each_source_is_used_evenly(sources, order):
    rng = random.Random(0)
    for _ in range(20):
        proportions = np.array([rng.randint(1, 9), rng.randint(0, 9), rng.randint(1, 9)])
        length = rng.randint(30, 2500)
        loader = load(sources, 64, proportions, samples_per_epoch=length, seed=length, **order)
        counts = Counter()
        for _ in range(4):
            epoch = labels(loader)
            assert len(epoch) == length
            assert abs(shares(epoch) - length * proportions / proportions.sum()).max() <= 1
            counts.update(epoch)
            for first, last in itertools.pairwise(STARTS):
                assert np.ptp([counts[i] for i in range(first, last)]) <= 1


@pytest.mark.parametrize("order", [{}, {"block_shuffle": True}])
def test_every_rank_and_every_part_of_an_epoch_is_mixed(sources, order):
    for rank in range(2):
        loader = load(
            sources, 1000, (1, 0, 1), samples_per_epoch=8000, rank=rank, world_size=2, **order
        )
        assert all(350 < shares(batch)[0] < 650 for (batch,) in loader)


@pytest.mark.parametrize("order", ORDERS)
def test_ranks_threads_and_resuming_change_nothing(sources, order):
    whole = load(sources, samples_per_epoch=600, **order)
    first = labels(whole)
    batches = iter(whole)
    list(itertools.islice(batches, 17))
    state, rest = whole.state_dict(), labels(batches)
    assert rest != first[17 * 12 :]
    copy = pickle.loads(pickle.dumps(headrace.Dataset(sources)))
    for rank in range(3):
        loader = load(
            copy,
            4,
            (2, 3, 5),
            samples_per_epoch=600,
            rank=rank,
            world_size=3,
            threads=rank + 1,
            **order,
        )
        loader.load_state_dict(state)
        assert labels(loader) == rest[rank::3]
    with pytest.raises(ValueError, match="proportions"):
        load(sources, 12, (3, 2, 5), samples_per_epoch=600, **order).load_state_dict(state)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (ORDERS[0], [1023, 1016, 913, 971, 951, 945, 984, 905]),
        (ORDERS[1], [1016, 492, 713, 989, 1030, 1020, 957, 422]),
    ],
)
def test_the_order_is_that_which_saved_states_mean(sources, order, expected):
    loader = load(sources, seed=5, **order)
    loader.set_epoch(3)
    assert labels(loader)[500:508] == expected


@pytest.mark.parametrize("order", ORDERS)
def test_indices_narrow_each_source(sources, order):
    loader = load(
        sources, 5, (1, 0, 1), indices=[1000, 5, 903, 1001, 700], samples_per_epoch=8, **order
    )
    assert sorted(labels(loader)) == [5, 5, 700, 700, 1000, 1000, 1001, 1001]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proportions": [1, 1]}, "2 proportions for 3 sources"),
        ({"proportions": []}, "empty"),
        ({"proportions": [0, 0, 0]}, "above 0"),
        ({"proportions": [3, -1, 1]}, "0 or more"),
        ({"proportions": [1, float("nan"), 1]}, "finite"),
        ({"proportions": [1, 1e-9, 1]}, r"proportions\[1\] is less than one sample"),
        ({"indices": [0, 1000], "samples_per_epoch": 99}, r"proportions\[1\].*no samples"),
        ({"balance_classes": True}, "cannot go with"),
        ({"block_shuffle": True, "samples_per_epoch": 2**50}, "lower samples_per_epoch"),
    ],
)
def test_proportions_that_cannot_work_are_refused(sources, options, message):
    with pytest.raises(ValueError, match=message):
        load(sources, **options)
