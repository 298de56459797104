"""Fit the default rule's constants again, on validation images. No test image is scored."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score

from benchmarks.cases import Case, Cifar, Grocery, Only, cases
from benchmarks.data import Data
from benchmarks.table import heading, line
from srda import SRDA
from srda.scoring.calibration import calibrate, fit_temperature, usual_temperature
from srda.scoring.constants import FITTED, Constants
from srda.scoring.discriminant import Discriminant, Scores
from srda.scoring.rule import Rule
from srda.scoring.shared_covariance import SharedCovariance

QUERIES = 600  # of each problem
MOST = 150  # training images of a class, where there are many classes
STEPS = (1.4, 1.15)


class Problem:
    """Its classes are factored again only when a constant that they depend on changes."""

    def __init__(self, train: Data, validation: Data) -> None:
        self.classes = SRDA().fit(*train)._statistics.classes()
        self.X, self.y = validation.take(
            np.random.default_rng(0).permutation(len(validation.y))[:QUERIES]
        )
        self.known = self.y < len(self.classes.centres)
        self._factored: tuple[object, SharedCovariance, Callable] | None = None

    def scores(self, constants: Constants) -> Scores:
        key = constants.ridge, constants.ridge_when_few, constants.half_trust
        if not self._factored or self._factored[0] != key:
            shared = SharedCovariance(self.classes, Rule(), np.float32, constants)
            self._factored = key, shared, cache(lambda k: shared.model(self.classes.moments(k)))
        _, shared, model = self._factored
        shared.constants = constants
        return Discriminant(shared, self.classes.centres, model)(self.X)

    def log_loss(self, constants: Constants, temperature: float | None = None) -> float:
        """Its logarithm, so that easy problems count as much as hard ones."""
        scores, truth = self.scores(constants).classes[self.known], self.y[self.known]
        usual = usual_temperature(self.classes, constants)
        logs = log_softmax(scores / (temperature or fit_temperature(scores, truth, usual)), axis=1)
        return float(np.log(0.02 - logs[np.arange(len(truth)), truth].mean()))

    def uncalibrated_loss(self, constants: Constants) -> float:
        return self.log_loss(constants, usual_temperature(self.classes, constants))

    def calibrated_loss(self, constants: Constants) -> float:
        return self.log_loss(constants, calibrate(self.classes, Rule(), constants).temperature)

    def unknown_error(self, constants: Constants) -> float:
        """How far the share of known images that are called unknown is from 5 %."""
        familiarity = self.scores(constants).familiarity[self.known]
        unknown = calibrate(self.classes, Rule(), constants).novelty(familiarity) > 0.95
        return float(abs(np.log((unknown.mean() + 0.01) / 0.06)))

    def novelty_error(self, constants: Constants) -> float:
        return 1 - roc_auc_score(self.known, self.scores(constants).familiarity)


def fit(cifar: Cifar, shop: Grocery, only: Only = "") -> None:
    """Move one constant at a time while that helps. The result goes in scoring/constants.py."""
    found = list(cases(cifar, shop, only))
    closed = [Problem(*pair) for case in found for pair in _closed_sets(case)]
    opened = [Problem(_trimmed(case.rest, 0.8), case.validation) for case in found]
    tiny = [Problem(case.rest.first(2), case.validation) for case in found if whole(case)]
    scoring = (
        "allowance linear linear_decay own examples half_examples crowding examples_allowance "
        "flatten ridge ridge_when_few half_trust"
    )
    constants = FITTED
    for names, problems, error in [
        (scoring, closed, Problem.log_loss),
        ("temperature temperature_when_few", closed, Problem.uncalibrated_loss),
        ("shrinking", tiny, Problem.calibrated_loss),
        ("familiar_examples", opened, Problem.novelty_error),
        ("familiar_allowance", tiny, Problem.unknown_error),
        ("plain_cut", closed, Problem.calibrated_loss),
        ("burst_cut", opened, Problem.unknown_error),
    ]:
        constants = descend(constants, names.split(), problems, error)
    heading("Constant", "Now", "Fitted")
    for name, value in asdict(constants).items():
        line(name, f"{getattr(FITTED, name):.3g}", f"{value:.3g}")


def descend(
    constants: Constants,
    names: list[str],
    problems: list[Problem],
    error: Callable[[Problem, Constants], float],
) -> Constants:
    """A change must gain a little, or noise would move every constant."""

    def mean(tried: Constants) -> float:
        return float(np.mean([error(problem, tried) for problem in problems]))

    least = mean(constants)
    for step in STEPS:
        for name in names:
            for factor in (step, 1 / step):
                tried = replace(constants, **{name: getattr(constants, name) * factor})
                if (found := mean(tried)) < least - 0.001:
                    constants, least = tried, found
                    break
    return constants


def whole(case: Case) -> bool:
    """Whether it has many classes, with all their images."""
    return case.name.endswith(("Grocery", "CIFAR-100"))


def _closed_sets(case: Case) -> Iterator[tuple[Data, Data]]:
    """The case itself, with one image a class, and with a few small classes among full ones."""
    train = _trimmed(case.rest)
    yield train, case.validation
    if whole(case):
        yield train.first(1), case.validation
        yield from (train.few_new(size, size, case.validation) for size in (1, 3))


def _trimmed(data: Data, share: float = 1.0) -> Data:
    """With only this share of the classes."""
    classes = data.y.max() + 1
    data = data.first(MOST) if classes > 10 else data
    return data.take(data.y < share * classes)
