"""The paper's baselines that train the network, written from their papers' formulas.

All use the network, the views and the training loop of `srda adapt`. Classes are numbered in the
order of their arrival, so those that a learner has seen are always the first.
"""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from srda.backbone.spec import BackboneSpec
from srda.backbone.training.fine_tune import SCALE, SMOOTHING, Student, best_device
from srda.backbone.training.loop import Loss, Step, one_cycle, train
from srda.backbone.training.views import Views
from srda.backbone.weights import NO_FILES
from srda.stats.rows import Array


class Setting(NamedTuple):
    spec: BackboneSpec
    pictures: list[bytes]  # to learn
    labels: Array
    epochs: float
    exemplars: int  # of each class
    threads: int


class Learner:
    """It starts from the base network's state, or else from the published weights."""

    def __init__(self, setting: Setting, base: dict[str, torch.Tensor] | None = None) -> None:
        self.setting, self.labels = setting, setting.labels
        self.ends = [0]  # how many classes there were after each block
        self.student = self._fresh()
        if base:
            self.student.load_state_dict(base)
        self.truth = torch.from_numpy(self.labels).to(self.student.centre.device)
        self.views = Views(setting.pictures, self.student.size)
        self.kept = np.empty(0, int)  # the pictures that it needs in order to go on

    @property
    def seen(self) -> int:
        return self.ends[-1]

    def learn(self, numbers: Array, trained: bool = False) -> None:
        """The next block's pictures. The base network has been `trained` on the first already."""
        old = self.seen
        self.ends.append(int(self.labels[numbers].max()) + 1)
        if not trained:
            self._train(numbers, old)
        self.kept = np.concatenate([self.kept, self._keep(numbers)])

    def features(self, pictures: list[bytes], numbers: Array) -> torch.Tensor:
        return self.student.features(Views(pictures, self.student.size), numbers)

    @torch.no_grad()
    def scores(self, pictures: list[bytes], numbers: Array) -> Array:
        scores = self._scores(self.features(pictures, numbers))
        return scores[:, : self.seen].cpu().numpy()

    def kept_bytes(self) -> int:
        """As the paper counts: images as raw pixels, and the backbone not at all."""
        pixels = 3 * self.student.size**2
        return len(self.kept) * pixels + 4 * self.student.directions.numel()

    def _fresh(self) -> Student:
        return Student(self.setting.spec, NO_FILES, self.labels.max() + 1, best_device())

    def _scores(self, features: torch.Tensor) -> torch.Tensor:
        return self.student.scores(features)

    def _train(self, numbers: Array, old: int) -> None:
        raise NotImplementedError

    def _keep(self, numbers: Array) -> Array:
        return numbers[:0]

    def _cycle(self, loss: Loss, numbers: Array, rate: float = 1) -> None:
        steps = (
            step._replace(rate=rate * step.rate) for step in one_cycle(numbers, self.setting.epochs)
        )
        train(self.student.optimiser(), loss, self.views, steps, self.setting.threads)

    def _cross_entropy(self, scores: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        seen = scores[:, : self.seen]
        return functional.cross_entropy(seen, self.truth[numbers], label_smoothing=SMOOTHING)

    def _plain_loss(self, pixels: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        return self._cross_entropy(self.student(pixels), numbers)


class Offline(Learner):
    """The upper bound: after each block, trained anew on every image so far."""

    def _train(self, numbers: Array, old: int) -> None:
        self.student, numbers = self._fresh(), np.concatenate([self.kept, numbers])
        self.student.start_classes(self.views, numbers, self.labels)
        self._cycle(self._plain_loss, numbers)

    def _keep(self, numbers: Array) -> Array:
        return numbers


class FineTuning(Learner):
    """One SGD step for each image as it arrives, with nothing against forgetting."""

    RATE = 1e-3

    def _train(self, numbers: Array, old: int) -> None:
        directions = self.student.directions
        new = torch.randn(self.seen - old, directions.shape[1], generator=torch.manual_seed(old))
        directions.data[old : self.seen] = functional.normalize(new)
        optimiser = torch.optim.SGD([*self.student.trained, directions], self.RATE)
        steps = map(Step, numbers[:, None])
        train(optimiser, self._plain_loss, self.views, steps, self.setting.threads)


class Rehearsing(Learner):
    """It keeps a few exemplars of each class, chosen by herding (Welling, 2009)."""

    def _keep(self, numbers: Array) -> Array:
        exemplars = []
        for k in np.unique(self.labels[numbers]):
            own = numbers[self.labels[numbers] == k]
            embeddings = functional.normalize(self.features(self.setting.pictures, own))
            exemplars += own[herded(embeddings.cpu().numpy(), self.setting.exemplars)].tolist()
        return np.array(exemplars)

    def _teacher(self) -> Student:
        return copy.deepcopy(self.student).requires_grad_(False)


class ICarl(Rehearsing):
    """Rebuffi et al., 2017: a sigmoid for each class, whose target for an old class is the old
    network's output. It answers with the nearest mean of exemplars."""

    BIAS = -SCALE / 3  # cosines have none of their own, and a cosine of zero must mean "no"

    def _train(self, numbers: Array, old: int) -> None:
        teacher = self._teacher()
        self.student.start_classes(self.views, numbers, self.labels)

        def loss(pixels: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
            targets = functional.one_hot(self.truth[numbers], self.seen).float()
            targets[:, :old] = (teacher(pixels)[:, :old] + self.BIAS).sigmoid()
            scores = self.student(pixels)[:, : self.seen] + self.BIAS
            return self.seen * functional.binary_cross_entropy_with_logits(scores, targets)

        self._cycle(loss, np.concatenate([self.kept, numbers]))

    def _scores(self, features: torch.Tensor) -> torch.Tensor:
        exemplars = functional.normalize(self.features(self.setting.pictures, self.kept))
        sums = torch.zeros_like(self.student.directions).index_add(
            0, self.truth[self.kept], exemplars
        )
        return features @ functional.normalize(sums).T


class EndToEnd(Rehearsing):
    """Castro et al., 2018: cross-entropy, plus distillation within each earlier block's classes.
    A gentler round on equally many images of each class then undoes the bias to the new ones."""

    TEMPERATURE, BALANCING_RATE = 2, 0.1

    def _train(self, numbers: Array, old: int) -> None:
        self.student.start_classes(self.views, numbers, self.labels)
        self._cycle(self._distilled(self.ends[:-1]), np.concatenate([self.kept, numbers]))
        balanced = np.concatenate([self.kept, self._keep(numbers)])
        self._cycle(self._distilled(self.ends), balanced, self.BALANCING_RATE)

    def _distilled(self, ends: list[int]) -> Loss:
        teacher = self._teacher()

        def loss(pixels: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
            scores, taught = self.student(pixels), teacher(pixels)
            total = self._cross_entropy(scores, numbers)
            for block in map(slice, ends, ends[1:]):
                targets = (taught[:, block] / self.TEMPERATURE).softmax(1)
                total += functional.cross_entropy(scores[:, block] / self.TEMPERATURE, targets)
            return total

        return loss


def herded(embeddings: Array, count: int) -> list[int]:
    """Greedily, the rows whose mean stays nearest to the mean of all.

    >>> herded(np.array([[0.0], [1.0], [4.0], [7.0]]), 3)
    [2, 1, 3]
    """
    chosen: list[int] = []
    for size in range(1, min(count, len(embeddings)) + 1):
        means = (embeddings + embeddings[chosen].sum(axis=0)) / size
        distances = np.linalg.norm(means - embeddings.mean(axis=0), axis=1)
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
    return chosen


OFFLINE = "Offline network"
NETWORKS: dict[str, type[Learner]] = {
    OFFLINE: Offline,
    "Fine-tuning the network": FineTuning,
    "iCaRL": ICarl,
    "End-to-End": EndToEnd,
}
