"""Fine-tune a backbone's later layers to tell some classes apart.

`python -m benchmarks adapt TRAIN VALIDATION` measures a change to the constants.
"""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch.nn import functional

from srda.backbone.engine import pinned_module
from srda.backbone.engines import first_line
from srda.backbone.on_torch import GPU_ERRORS
from srda.backbone.spec import BackboneSpec
from srda.backbone.training.loop import BATCH, Step, train
from srda.backbone.training.views import Views
from srda.backbone.weights import BackboneFiles
from srda.stats.rows import Array, groups


class Recipe(NamedTuple):
    rate: float  # AdamW's highest learning rate
    layers: float  # the share of the network's layers, from its end, that are trained


WITH_BATCH_NORM = Recipe(rate=4e-4, layers=0.4)
OTHER = Recipe(rate=3e-5, layers=0.35)  # a transformer needs far smaller steps
SCALE = 16  # of the cosines, before the softmax
SMOOTHING = 0.1  # of the labels
HEAD_RATE = 1e-3
START_PICTURES = 4  # of each class, whose mean is its first direction

log = logging.getLogger(__name__)


class Student(torch.nn.Module):
    """A copy of a backbone whose later layers can learn, and a cosine classifier on top of it."""

    def __init__(self, spec: BackboneSpec, files: BackboneFiles, classes: int, device: str) -> None:
        super().__init__()
        assert spec.network
        self.network = copy.deepcopy(pinned_module(spec, files))
        modules = list(self.network.modules())
        convolutional = any(isinstance(each, torch.nn.BatchNorm2d) for each in modules)
        self.recipe = WITH_BATCH_NORM if convolutional else OTHER
        self.size = spec.network.size
        layers = [own for each in modules if (own := list(each.parameters(recurse=False)))]
        self.trained = [
            p for own in layers[-round(self.recipe.layers * len(layers)) :] for p in own
        ]
        for parameter in self.trained:
            parameter.requires_grad_()
        self.directions = torch.nn.Parameter(torch.zeros(classes, spec.width))
        self.register_buffer("centre", torch.zeros(spec.width))
        self.to(device, memory_format=torch.channels_last)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Each class's score (n, classes)."""
        return self.scores(self.network(pixels))

    def scores(self, features: torch.Tensor) -> torch.Tensor:
        # Features fill a narrow cone, within which all cosines would be near 1.
        centred = functional.normalize(functional.normalize(features) - self.centre)
        return SCALE * centred @ functional.normalize(self.directions).T

    @torch.no_grad()
    def features(self, views: Views, numbers: Array) -> torch.Tensor:
        """The network's raw output (n, d) for whole pictures."""
        parts = np.split(numbers, range(BATCH, len(numbers), BATCH))
        pixels = (torch.from_numpy(views.whole(part)).to(self.centre.device) for part in parts)
        return torch.cat(list(map(self.network, pixels)))

    @torch.no_grad()
    def start_classes(self, views: Views, numbers: Array, labels: Array) -> None:
        """Point these pictures' classes at their means, so that the first steps wreck nothing."""
        by_class = groups(labels[numbers], len(self.directions))
        chosen = np.concatenate([numbers[own[:START_PICTURES]] for own in by_class])
        embeddings = functional.normalize(self.features(views, chosen))
        if not self.centre.any():
            self.centre += embeddings.mean(0)
        for k in np.unique(labels[chosen]).tolist():
            mean = embeddings[labels[chosen] == k].mean(0)
            self.directions[k] = functional.normalize(mean - self.centre, dim=0)

    def optimiser(self) -> Any:
        head = {"params": [self.directions], "lr": HEAD_RATE}
        return torch.optim.AdamW(
            [{"params": self.trained}, head], self.recipe.rate, betas=(0.9, 0.99), fused=True
        )

    def fit(
        self, pictures: Sequence[bytes], labels: Array, steps: Iterable[Step], threads: int
    ) -> None:
        truth = torch.from_numpy(labels).to(self.centre.device)

        def loss(pixels: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
            return functional.cross_entropy(self(pixels), truth[numbers], label_smoothing=SMOOTHING)

        train(self.optimiser(), loss, Views(pictures, self.size), steps, threads)

    def weights(self) -> bytes:
        """The backbone's, as a safetensors file."""
        state = self.network.body.state_dict()
        return safetensors.torch.save(
            {name: each.cpu().contiguous() for name, each in state.items()}
        )


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def fine_tuned(
    spec: BackboneSpec,
    files: BackboneFiles,
    pictures: Sequence[bytes],
    labels: Array,
    steps: Callable[[], Iterable[Step]],
    threads: int,
) -> bytes:
    """The weights after training on these pictures, whose labels count from 0.

    If a GPU fails, as when it is full, the CPU starts again with new steps.
    """

    def on(device: str) -> bytes:
        student = Student(spec, files, labels.max() + 1, device)
        student.start_classes(Views(pictures, student.size), np.arange(len(labels)), labels)
        student.fit(pictures, labels, steps(), threads)
        return student.weights()

    if best_device() == "cuda":
        try:
            return on("cuda")
        except GPU_ERRORS as error:
            log.warning("the GPU failed, so the CPU trains: %s", first_line(error))
    return on("cpu")
