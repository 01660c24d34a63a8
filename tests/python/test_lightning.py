"""DataLoader and Loader under Lightning, on one rank and on two. lightning_job.py has the runs."""

import math

import pytest
from framework_support import SAMPLES, STEPS, assert_whole_epochs, run_job, without_pixels

RANKS = {"auto": 1, "ddp": 2}
each_strategy = pytest.mark.parametrize("strategy", RANKS)
each_loader = pytest.mark.parametrize("loader", ["headrace", "Loader"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    ddp, others = (
        run_job(tmp_path_factory.mktemp(job), "lightning_job.py", job) for job in ("ddp", "others")
    )
    return ddp | others


@each_strategy
@each_loader
@pytest.mark.parametrize("run", ["plain", "reloading"])
def test_each_epoch_has_each_sample_once(runs, strategy, loader, run):
    assert_whole_epochs(runs[f"{strategy} {run} {loader}"], RANKS[strategy], epochs=3)


@each_loader
@pytest.mark.parametrize("strategy", ["ddp_fork", "ddp_spawn"])
def test_loaders_that_were_made_before_the_ranks_started_are_sharded(runs, strategy, loader):
    assert_whole_epochs(runs[f"{strategy} given {loader}"], world_size=2, epochs=3)


@each_strategy
@pytest.mark.parametrize("run", ["plain", "reloading", "workers"])
def test_the_batches_have_the_samples_of_torchs(runs, strategy, run):
    ours, theirs = (runs[f"{strategy} {run} {kind}"] for kind in ("headrace", "torch"))
    assert without_pixels(ours) == without_pixels(theirs)


@each_strategy
@pytest.mark.parametrize("loader", [0, 1])
def test_validation_has_each_sample_once_an_epoch(runs, strategy, loader):
    ranks = runs[f"{strategy} unbroken validation {loader}"]
    seen = [sample for steps in ranks for step in steps for sample in step.samples]
    assert sorted(seen) == sorted([*range(SAMPLES)] * 3)


@each_strategy
@each_loader
@pytest.mark.parametrize(
    ("moment", "step"),
    [*(("step", n) for n in range(1, 2 * STEPS + 1)), ("validation", STEPS), ("epoch", STEPS)],
)
def test_a_resumed_run_goes_on_with_the_saved_epochs_batches(runs, strategy, loader, moment, step):
    unbroken = runs[f"{strategy} unbroken {loader}"]
    resumed = runs[f"{strategy} resumed {moment} {step} {loader}"]
    joined = [before[:step] + after for before, after in zip(unbroken, resumed, strict=True)]
    assert_whole_epochs(joined, RANKS[strategy], epochs=3)
    # A DataLoader's later epochs follow torch's global generator, which Lightning does not restore.
    end = None if loader == "Loader" else math.ceil(step / STEPS) * STEPS
    assert [steps[:end] for steps in joined] == [steps[:end] for steps in unbroken]
