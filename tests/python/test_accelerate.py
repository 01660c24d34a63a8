"""DataLoader under Accelerate and transformers' Trainer. accelerate_job.py has the runs."""

import pytest
from framework_support import SAMPLES, STEPS, assert_whole_epochs, run_job, without_pixels


@pytest.fixture(scope="module", params=[1, 2])
def world_size(request):
    return request.param


@pytest.fixture(scope="module")
def runs(world_size, tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("job"), "accelerate_job.py", processes=world_size)


@pytest.mark.parametrize(
    "run",
    [
        "plain",
        "workers",
        "split_batches",
        "dispatch_batches",
        "use_stateful_dataloader",
        "unbroken",
        "Trainer unbroken",
    ],
)
def test_each_epoch_has_each_sample_once_as_under_torch(runs, world_size, run):
    assert_whole_epochs(runs[f"{run} headrace"], world_size, epochs=2)
    assert without_pixels(runs[f"{run} headrace"]) == without_pixels(runs[f"{run} torch"])


def test_the_trainer_takes_a_hugging_face_dataset_with_its_transform(runs):
    assert without_pixels(runs["Trainer table headrace"]) == without_pixels(
        runs["Trainer unbroken torch"]
    )


def test_accumulation_syncs_on_an_epochs_last_batch(runs):
    for steps in runs["plain headrace"]:
        assert [step.facts["syncs"] for step in steps] == [False, True, True] * 2


def test_gather_for_metrics_counts_each_sample_once(runs, world_size):
    gathered = [[i for step in steps for i in step.samples] for steps in runs["gathered"]]
    assert gathered == [list(range(SAMPLES - 3))] * world_size


@pytest.mark.parametrize("framework", ["", "Trainer "], ids=["Accelerate", "Trainer"])
@pytest.mark.parametrize("step", range(1, 2 * STEPS))
def test_a_resumed_run_has_the_unbroken_runs_samples(runs, framework, step):
    rest = [steps[step:] for steps in runs[f"{framework}unbroken headrace"]]
    assert without_pixels(runs[f"{framework}resumed {step} headrace"]) == without_pixels(rest)
