"""Other heads, written from their papers' formulas. Each gets the same embeddings as SRDA.

A head learns once and is then scored under each setting of its grid, so tuning it is cheap.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.data import Data
from srda import SRDA
from srda.stats.rows import Array


class Head:
    grid: Sequence[Any] = (None,)

    def __init__(self, classes: int, width: int, settings: Sequence[Any]) -> None:
        self.classes, self.width, self.settings = classes, width, settings
        self.X, self.y = torch.empty(0, width), torch.empty(0, dtype=torch.long)

    def learn(self, data: Data) -> None:
        self.X = torch.cat([self.X, torch.from_numpy(data.X)])
        self.y = torch.cat([self.y, torch.from_numpy(data.y)])

    def scores(self, X: Array, setting: Any) -> Array:
        """(n, classes), where a class that has not been learned is last."""
        unseen = torch.bincount(self.y, minlength=self.classes) == 0
        return self._scores(torch.from_numpy(X), setting).masked_fill(unseen, -torch.inf).numpy()

    def numbers(self) -> int:
        """How many it must keep in order to go on learning."""
        return self.X.numel()

    def _scores(self, X: torch.Tensor, setting: Any) -> torch.Tensor:
        raise NotImplementedError


class Default(Head):
    """SRDA(), or with a setting the paper's rule at that alpha and epsilon."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.model = SRDA()

    def learn(self, data: Data) -> None:
        self.model.partial_fit(*data)

    def scores(self, X: Array, setting: Any) -> Array:
        alpha, epsilon = setting or (None, 1e-4)
        scores = np.full((len(X), self.classes), -np.inf)
        self.model.set_params(alpha=alpha, epsilon=epsilon)
        scores[:, self.model.classes_] = self.model.predict_log_proba(X)
        return scores

    def numbers(self) -> int:
        return len(self.model.classes_) * self.width * (self.width + 3) // 2


class Published(Default):
    grid = ((0.55, 1e-5), (0.55, 1e-4))


class Slda(Default):
    grid = ((0, 1e-6), (0, 1e-5), (0, 1e-4), (0, 1e-3))

    def numbers(self) -> int:
        return self.width * (self.classes + (self.width + 1) // 2)


class Sqda(Default):
    grid = ((1, 1e-4), (1, 1e-3))


class NearestMean(Head):
    def numbers(self) -> int:
        return self.classes * self.width

    def _scores(self, X: torch.Tensor, setting: None) -> torch.Tensor:
        sums = torch.zeros(self.classes, self.width).index_add(0, self.y, self.X)
        return X @ functional.normalize(sums).T


class Neighbours(Head):
    """Exact cosine kNN with similarity-weighted votes: a vector database at its best."""

    grid = (1, 5, 20, 50)

    def _scores(self, X: torch.Tensor, k: int) -> torch.Tensor:
        votes = []
        for block in X.split(1000):
            near, at = (block @ self.X.T).topk(min(k, len(self.y)))
            weights = ((near - near[:, :1]) / 0.03).exp()
            votes.append(torch.zeros(len(block), self.classes).scatter_add(1, self.y[at], weights))
        return torch.cat(votes)


class FeCam(Head):
    """Goswami et al., 2023: each class's shrunk covariance, normalised to a correlation."""

    grid = ((1, 1), (1, 0), (3, 3), (3, 0), (10, 0))

    def numbers(self) -> int:
        return self.classes * self.width * (self.width + 3) // 2

    def _scores(self, X: torch.Tensor, shrinkage: tuple[float, float]) -> torch.Tensor:
        scores, eye = torch.zeros(len(X), self.classes), torch.eye(self.width)
        for k in self.y.unique().tolist():
            own = self.X[self.y == k]
            matrix = own.T.cov(correction=0) + 1e-9 * eye
            off = (matrix.sum() - matrix.trace()) / (self.width * (self.width - 1))
            matrix += shrinkage[0] * matrix.diag().mean() * eye + shrinkage[1] * off * (1 - eye)
            scale = matrix.diag().rsqrt()
            factor = torch.linalg.cholesky(matrix * scale * scale[:, None])
            centred = X - functional.normalize(own.mean(0), dim=0)
            white = torch.linalg.solve_triangular(factor, centred.T, upper=False)
            scores[:, k] = -white.square().sum(0)
        return scores


class RanPac(Head):
    """McDonnell et al., 2023: ridge regression on 10,000 random ReLU features."""

    grid = (0.003, 0.03, 0.3, 3)  # of the Gram matrix's mean diagonal
    FEATURES = 10_000

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        seeded = torch.Generator().manual_seed(0)
        self._projection = torch.randn(self.width, self.FEATURES, generator=seeded)
        self._centre: torch.Tensor | None = None
        self._gram: torch.Tensor | None = None

    def learn(self, data: Data) -> None:
        super().learn(data)
        self._gram = None
        if self._centre is None:  # embeddings fill a narrow cone, in which a ReLU is nearly linear
            self._centre = self.X.mean(0)

    def numbers(self) -> int:
        return self.FEATURES * (self.FEATURES // 2 + self.classes + self.width)

    def _features(self, X: torch.Tensor) -> torch.Tensor:
        return ((X - self._centre) @ self._projection).relu_()

    def _scores(self, X: torch.Tensor, ridge: float) -> torch.Tensor:
        """With fewer images than features, the dual form gives the same weights far sooner."""
        learned, targets = self._features(self.X), functional.one_hot(self.y, self.classes).float()
        rows = learned if (dual := len(learned) < self.FEATURES) else learned.T
        if self._gram is None:
            self._gram = torch.zeros(len(rows), len(rows))
            for at in range(0, len(rows), 1000):  # Cholesky reads only the lower triangle
                self._gram[at : at + 1000, : at + 1000] = rows[at : at + 1000] @ rows[: at + 1000].T
        gram = self._gram.clone()
        gram.diagonal().add_(ridge * gram.trace() / self.FEATURES)
        solved = torch.cholesky_solve(
            targets if dual else rows @ targets, torch.linalg.cholesky(gram)
        )
        return self._features(X) @ (learned.T @ solved if dual else solved)


class LastLayer(Head):
    """Offline: class-balanced logistic regression, trained on every image so far."""

    grid = (0.01, 0.1, 1)  # the L2 penalty on the summed loss

    def _scores(self, X: torch.Tensor, penalty: float) -> torch.Tensor:
        centre = self.X.mean(0)
        spread = (self.X - centre).std()
        train = (self.X - centre) / spread
        balance = 1 / torch.bincount(self.y, minlength=self.classes).clamp(min=1)
        layer = torch.nn.Linear(self.width, self.classes)
        torch.nn.init.zeros_(layer.weight), torch.nn.init.zeros_(layer.bias)
        solver = torch.optim.LBFGS(layer.parameters(), max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            solver.zero_grad()
            decay = penalty * (layer.weight / spread).square().sum() / (2 * len(train))
            total = functional.cross_entropy(layer(train), self.y, balance) + decay
            total.backward()
            return total

        solver.step(loss)
        return layer((X - centre) / spread).detach()


class FineTuning(Head):
    """One SGD step on the output layer for each image, after many passes over the first block."""

    grid = (1e-4, 1e-3, 1e-2)  # learning rates; a layer is kept for each
    BASE_EPOCHS = 10

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._rates = torch.tensor(self.settings).view(-1, 1, 1)
        self._layers = torch.zeros(len(self.settings), self.classes, self.width)
        self._random = torch.Generator().manual_seed(0)

    def learn(self, data: Data) -> None:
        X, y = map(torch.from_numpy, data)
        if base := not len(self.y):
            self._centre, self._spread = X.mean(0), X.std(0).mean()
        X, self.y = (X - self._centre) / self._spread, torch.cat([self.y, y])
        for _ in range(self.BASE_EPOCHS * base):
            for at in torch.randperm(len(y), generator=self._random).split(64):
                self._step(X[at], y[at], 0.05)
        for x, label in zip(X.split(1), y.split(1), strict=True):
            batch = self._rehearsal(x, label)
            if not base:
                self._step(*batch, self._rates)

    def numbers(self) -> int:
        return self.classes * self.width

    def _rehearsal(self, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x, y

    def _step(self, X: torch.Tensor, y: torch.Tensor, rate: Any) -> None:
        errors = (self._layers @ X.T).softmax(1) - functional.one_hot(y, self.classes).T
        self._layers -= rate / len(y) * errors @ X

    def _scores(self, X: torch.Tensor, rate: float) -> torch.Tensor:
        return (X - self._centre) / self._spread @ self._layers[self.settings.index(rate)].T


class ExStream(FineTuning):
    """Hayes et al., 2019: rehearses 20 prototypes a class, merging the closest two to make room."""

    grid = (1e-3, 1e-2, 1e-1)
    PROTOTYPES, BATCH = 20, 128

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._kept = torch.zeros(self.classes, self.PROTOTYPES, self.width)
        self._counts = torch.zeros(self.classes, self.PROTOTYPES)

    def numbers(self) -> int:
        return super().numbers() + self._kept.numel()

    def _rehearsal(self, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        kept, counts = self._kept[int(y)], self._counts[int(y)]
        if counts[free := int(counts.argmin())]:
            distances = torch.cdist(kept, kept).fill_diagonal_(torch.inf)
            into, free = divmod(int(distances.argmin()), self.PROTOTYPES)
            counts[into] += counts[free]
            kept[into].lerp_(kept[free], counts[free] / counts[into])
        kept[free], counts[free] = x[0], 1
        filled = self._counts.flatten().nonzero()[:, 0]
        at = filled[torch.randint(len(filled), [self.BATCH], generator=self._random)]
        return self._kept.flatten(0, 1)[at], at // self.PROTOTYPES


ORDER_FREE: dict[str, type[Head]] = {
    "SRDA, default": Default,
    "SRDA, α = 0.55": Published,
    "SLDA": Slda,
    "SQDA": Sqda,
    "Nearest mean": NearestMean,
    "kNN": Neighbours,
    "FeCAM": FeCam,
    "RanPAC": RanPac,
    "Offline last layer": LastLayer,
}
HEADS = ORDER_FREE | {"Fine-tuning": FineTuning, "ExStream": ExStream}


def taught(kind: type[Head], blocks: Sequence[Data], classes: int, settings: Sequence[Any]) -> Head:
    head = kind(classes, blocks[0].X.shape[1], settings)
    for block in blocks:
        head.learn(block)
    return head


def best_setting(kind: type[Head], blocks: Sequence[Data], validation: Data) -> Any:
    if len(kind.grid) == 1:
        return kind.grid[0]
    head = taught(kind, blocks, validation.y.max() + 1, kind.grid)
    return max(kind.grid, key=lambda each: top(head.scores(validation.X, each), validation.y))


def top(scores: Array, truth: Array, k: int = 1) -> float:
    """Top-k accuracy."""
    return float((np.argsort(-scores, axis=1)[:, :k] == truth[:, None]).any(axis=1).mean())
