"""What Headrace should reach on a GPU server. A target that was not measured has `met` of None."""

from typing import Any

Stages = dict[str, Any]

MAX_WAITING_SHARE = 0.01
MIN_SPEED_UP = 12


def figure(stages: Stages, stage: str, check: str, name: str) -> Any:
    return stages.get(stage, {}).get("checks", {}).get(check, {}).get(name)


def gpu_names(stages: Stages) -> list[str]:
    return figure(stages, "setup", "machine", "gpus") or []


def every_stage_passes(stages: Stages, complete: bool) -> dict[str, Any]:
    target = {"target": "every stage passes on a GPU", "measured": None, "met": None}
    if complete:
        # The sanitizer is skipped where the bundle has no kernel for it to check.
        missed = [
            name
            for name, stage in stages.items()
            if stage["status"] != "passed" and (name, stage["status"]) != ("sanitizer", "skipped")
        ]
        target.update(measured={"not_passed": missed}, met=not missed)
    return target


def resnet50_barely_waits(stages: Stages, loop: str) -> dict[str, Any]:
    share = figure(stages, "resnet50", f"{loop}/headrace", "waiting_share")
    return {
        "target": f"ResNet-50 waits for data under {MAX_WAITING_SHARE:.0%} of the time ({loop})",
        "measured": share,
        "met": None if share is None else share < MAX_WAITING_SHARE,
    }


def threads_scale(stages: Stages) -> dict[str, Any]:
    one = figure(stages, "loading", "headrace/1", "images_per_second")
    sixteen = figure(stages, "loading", "headrace/16", "images_per_second")
    speed_up = sixteen / one if one and sixteen else None
    return {
        "target": f"16 threads load at least {MIN_SPEED_UP} times as fast as one",
        "measured": speed_up,
        "met": None if speed_up is None else speed_up >= MIN_SPEED_UP,
    }


def judge_targets(stages: Stages, complete: bool) -> list[dict[str, Any]]:
    """`complete` says that the user left out no stage. Figures from a CPU meet and miss nothing."""
    if not gpu_names(stages):
        stages, complete = {}, False
    return [
        every_stage_passes(stages, complete),
        resnet50_barely_waits(stages, "python"),
        resnet50_barely_waits(stages, "trainer"),
        threads_scale(stages),
    ]
