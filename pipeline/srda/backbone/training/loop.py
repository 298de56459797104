"""The one training loop. Its callers differ in their loss and in the steps that they ask for."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch

from srda.backbone.training.views import Views
from srda.stats.rows import Array

BATCH = 16
WARM_UP = 0.1  # the share of a cycle in which the learning rate rises
SHARD = 8  # the fewest pictures that are worth a thread of their own

# From views (n, size, size, 3) and their pictures' numbers (n,) to the mean loss.
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Step(NamedTuple):
    numbers: Array  # of the pictures
    rate: float = 1.0  # as a share of the optimiser's own learning rate
    done: float = 0.0  # the share of the training that lies before it


def one_cycle(
    numbers: Array, epochs: float, seconds: float = np.inf, seed: int = 0
) -> Iterator[Step]:
    """Shuffled batches, at a rate that rises and then falls to zero.

    The cycle ends with the epochs or the seconds, whichever run out first. So a slow machine
    takes fewer steps, but still ends on small ones.
    """
    random, start, seen = np.random.default_rng(seed), monotonic(), 0
    while True:
        for batch in np.array_split(random.permutation(numbers), max(1, len(numbers) // BATCH)):
            seen += len(batch)
            done = max(seen / (epochs * len(numbers)), (monotonic() - start) / seconds)
            if done >= 1:
                return
            yield Step(batch, min(done / WARM_UP, (1 - done) / (1 - WARM_UP)), done)


def train(
    optimiser: Any, loss: Loss, views: Views, steps: Iterable[Step], threads: int, seed: int = 0
) -> None:
    """Take the steps, on the device that holds the optimiser's parameters.

    On a CPU each thread takes a part of the batch, since the operations of a small network are too
    short to share among cores. The network's batch norms must therefore be in evaluation mode.
    """
    parameters = [each for group in optimiser.param_groups for each in group["params"]]
    rates = [group["lr"] for group in optimiser.param_groups]
    device, random = parameters[0].device, np.random.default_rng(seed)
    on_cpu = device.type == "cpu"
    lanes = min(threads, BATCH // SHARD if on_cpu else BATCH)

    def gradients(pixels: Array, numbers: Array, share: float) -> Any:
        mean = loss(torch.from_numpy(pixels).to(device), torch.from_numpy(numbers).to(device))
        return torch.autograd.grad(mean * share, parameters, materialize_grads=True)

    # Each thread that calls torch has a count of threads of its own.
    before, within = torch.get_num_threads(), max(1, threads // lanes)
    with ThreadPoolExecutor(lanes, "srda-train", torch.set_num_threads, (within,)) as pool:
        try:
            torch.set_num_threads(1)
            for step in steps:
                parts = np.array_split(step.numbers, min(lanes, len(step.numbers)))
                pixels = list(pool.map(views.random, parts, random.spawn(len(parts))))
                if on_cpu:
                    shares = [len(part) / len(step.numbers) for part in parts]
                    found = list(pool.map(gradients, pixels, parts, shares))
                else:
                    found = [gradients(np.concatenate(pixels), step.numbers, 1)]
                for parameter, first, *others in zip(parameters, *found, strict=True):
                    parameter.grad = sum(others, first)
                for group, rate in zip(optimiser.param_groups, rates, strict=True):
                    group["lr"] = rate * step.rate
                optimiser.step()
        finally:
            torch.set_num_threads(before)
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate
