"""Where a DataLoader stands, and how it gets there again.

A sampler cannot be asked for its place, and it runs ahead of the loop. So a state holds all that
the sampler drew on when the epoch began, and the number of batches that the loop has had. Resuming
draws the epoch's indices again and passes over that many, without loading them.

A sampler may draw when it is iterated, or only at its first index. Other code runs between the two,
so the generators are recorded at both.
"""

import contextlib
import copy
import itertools
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ._checks import wrong_type
from ._native_dataset import seed_for_rank
from ._random_state import get_random_state, random_state_kept, set_random_state, tensor_from_hex

_VERSION = 1


@dataclass
class Epoch:
    """One loop. Its members are plain values, and are the state."""

    at_iter: dict[str, Any] | None = None  # Snapshots of the samplers and generators.
    at_first_index: dict[str, Any] | None = None
    seed: int | None = None  # Of the native ops.
    first_batch: int | None = None  # A hash of its indices and the rank.
    rank: int = field(default_factory=seed_for_rank)
    yielded: int = 0
    is_finished: bool = False


class Progress:
    """It stands between a loader and its sampler, as an iterable of each batch's indices."""

    def __init__(
        self, sampler: Iterable[Any], generator: Any, dataset: Any, is_persistent: bool
    ) -> None:
        self.epoch = Epoch()
        self.uses_threads = False  # In the latest loop.
        self._sampler = sampler
        self._generator = generator
        self._dataset = dataset
        self._loaded: dict[str, Any] | None = None
        self._is_persistent = is_persistent
        self._replays = False
        self._repeats_base_seed = False
        self._skips_indices = not isinstance(dataset, torch.utils.data.IterableDataset)

        # Unless the user restores the global generators too, later epochs would repeat the first
        # ones. They then draw from this continuation of the saved state, until torch is reseeded.
        self._continuation: dict[str, Any] | None = None
        self._seed_at_resume = 0

    def __len__(self) -> int:
        return len(self._sampler)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        return self._batches(iter(self._sampler), self.epoch, self._replays)

    def state_dict(self) -> dict[str, Any]:
        if self._loaded is not None:
            return copy.deepcopy(self._loaded)
        now = self._snapshot(self._continuation)
        return {"version": _VERSION, "epoch": copy.deepcopy(vars(self.epoch)), "now": now}

    def load_state_dict(self, state: Any, ends_used_up_epoch: bool) -> None:
        if isinstance(state, dict) and not state:
            return
        if not isinstance(state, dict) or state.keys() != {"version", "epoch", "now"}:
            raise wrong_type("state", "what a headrace.DataLoader's state_dict() returned", state)
        if state["version"] != _VERSION:
            raise ValueError(f"state has version {state['version']}; upgrade Headrace to load it")
        self._loaded = copy.deepcopy(state)
        with contextlib.suppress(TypeError):  # The sampler has no length.
            if ends_used_up_epoch and state["epoch"]["yielded"] >= len(self):
                self._loaded["epoch"]["is_finished"] = True

    @contextlib.contextmanager
    def beginning(self) -> Iterator[Epoch]:
        """Make the loop's iterator within this."""
        loaded, self._loaded = self._loaded, None
        saved = Epoch(**loaded["epoch"]) if loaded else self.epoch
        was_begun = loaded is not None and saved.at_iter is not None
        self._replays = was_begun and not saved.is_finished
        # Persistent workers draw their base seed once, and the saved run has done so already.
        self._repeats_base_seed = was_begun and self._is_persistent
        if self._continuation is not None and torch.initial_seed() != self._seed_at_resume:
            self._continuation = None
        if loaded:
            is_restored = get_random_state()["torch"] == loaded["now"]["global"]["torch"]
            self._continuation = None if is_restored else loaded["now"]["global"]
            self._seed_at_resume = torch.initial_seed()

        if self._replays:
            self.epoch = saved
            with random_state_kept():
                self._restore(saved.at_iter)
                yield saved
            return
        if loaded:
            with random_state_kept():
                self._restore(loaded["now"], keeps_epochs=True)
        self.epoch = Epoch()
        if self._is_persistent and saved.seed is not None:
            self.epoch.seed = hash((saved.seed,))
        with self._continued():
            self.epoch.at_iter = self._snapshot()
            yield self.epoch

    def _batches(self, batches: Iterator[Any], epoch: Epoch, replays: bool) -> Iterator[Any]:
        if replays and epoch.at_first_index is not None:
            skipped = epoch.yielded if self._skips_indices else 0
            with random_state_kept():
                self._restore(epoch.at_first_index)
                first = list(itertools.islice(batches, 1))
                self._check_first_batch(epoch, first)
                batches = itertools.chain(first, batches)
                first = list(itertools.islice(batches, skipped, skipped + 1))
        else:
            with self._continued():
                if self._repeats_base_seed:
                    self._restore(epoch.at_iter)
                epoch.at_first_index = self._snapshot()
                first = list(itertools.islice(batches, 1))
            epoch.first_batch = _hash_of(first)
        yield from first
        yield from batches

    def _check_first_batch(self, epoch: Epoch, first: list[Any]) -> None:
        if epoch.rank == seed_for_rank() and epoch.first_batch != _hash_of(first):
            warnings.warn(
                "the sampler does not give the saved epoch's order again, so the resumed epoch may "
                "repeat or miss samples. Resume with the same dataset, sampler and batch size, and "
                "give a sampler that has a random state of its own state_dict and load_state_dict.",
                stacklevel=2,
            )

    @contextlib.contextmanager
    def _continued(self) -> Iterator[None]:
        continuation = self._continuation
        if continuation is None:
            yield
            return
        self._continuation = None  # A first index may be drawn within the making of the iterator.
        with random_state_kept():
            set_random_state(continuation)
            try:
                yield
            finally:
                self._continuation = get_random_state()

    def _samplers(self) -> list[Any]:
        """The sampler, and those that it wraps."""
        samplers = [self._sampler]
        for sampler in samplers:
            for name in ("sampler", "batch_sampler", "_sampler"):
                inner = getattr(sampler, name, None)
                if inner is not None and all(inner is not each for each in samplers):
                    samplers.append(inner)
        return samplers

    def _generators(self) -> list[torch.Generator]:
        held = [self._generator]
        for sampler in self._samplers():
            held += getattr(sampler, "__dict__", {}).values()
        return [each for each in held if isinstance(each, torch.Generator)]

    def _stateful(self) -> list[Any]:
        parts = [*self._samplers(), self._dataset]
        return [p for p in parts if hasattr(p, "state_dict") and hasattr(p, "load_state_dict")]

    def _snapshot(self, global_state: dict[str, Any] | None = None) -> dict[str, Any]:
        epochs = (getattr(sampler, "epoch", None) for sampler in self._samplers())
        return {
            "global": global_state or get_random_state(),
            "generators": [each.get_state().numpy().tobytes().hex() for each in self._generators()],
            "epochs": [epoch if isinstance(epoch, int) else None for epoch in epochs],
            "own": [copy.deepcopy(each.state_dict()) for each in self._stateful()],
        }

    def _restore(self, snapshot: Any, keeps_epochs: bool = False) -> None:
        """A state from a loader with other samplers restores what the two have in common."""
        set_random_state(snapshot["global"])
        for generator, state in zip(self._generators(), snapshot["generators"], strict=False):
            generator.set_state(tensor_from_hex(state))
        for sampler, epoch in zip(self._samplers(), snapshot["epochs"], strict=False):
            if epoch is not None and not keeps_epochs and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        for part, state in zip(self._stateful(), snapshot["own"], strict=False):
            part.load_state_dict(copy.deepcopy(state))


def _hash_of(first: list[Any]) -> int | None:
    """None unless the batch's indices are integers, whose hashes all processes share."""
    try:
        return hash(tuple(torch.as_tensor(first, dtype=torch.int64).flatten().tolist()))
    except (TypeError, ValueError, RuntimeError):
        return None
