"""Turn scores into probabilities, and say how unlike all that was learned a query is.

Both are fitted on the classes' samples, held out, so both depend only on what was learned.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, stdtr

from srda.scoring.constants import FITTED, Constants
from srda.scoring.discriminant import DEGREES_OF_FREEDOM
from srda.scoring.holdout import FOLDS, Trial, sampled, scores_of
from srda.scoring.rule import Rule
from srda.scoring.shapes import signs
from srda.stats.classes import Classes
from srda.stats.rows import Array

SAMPLE = 1000  # rows, over all classes
ENOUGH = 700  # after which no further fold is scored
TOO_FEW = 20  # held-out rows, below which stand-ins join them
MANY_CLASSES = 10  # from here on, classes of one image tell more than the backbone's preset
_IMAGINED = 40


class Calibration(NamedTuple):
    temperature: float
    known: Array  # the familiarity of the held-out rows, sorted

    @property
    def median(self) -> float:
        return float(np.median(self.known)) if len(self.known) else 0.0

    def novelty(self, familiarity: Array) -> Array:
        """The share (n,) of known images that look more familiar. With none to go by, 0."""
        if (count := len(self.known)) < 3:
            return np.zeros(len(familiarity))
        ranks = np.arange(1, count + 1) / (count + 1)
        below = np.interp(familiarity, self.known, ranks, right=1)
        # Beyond the least familiar row, the tail is taken for a normal distribution's.
        spread = self.known.std(ddof=1) * (1 + 1 / count) ** 0.5 + 1e-6
        tail = stdtr(count - 1, (familiarity - self.known.mean()) / spread)
        return 1 - np.where(familiarity < self.known[0], np.minimum(tail, below), below)

    def matched(self, familiarity: Array, rule: Rule) -> Rule:
        """The rule under which new images of known classes (n,) have the novelty that they should.

        It is kept relative to the model's own estimate, so it stays right as the model grows.
        """
        if len(self.known) < 3:
            return rule
        share = np.clip(rule.reject, 0.02, 0.2)
        error = (share * (1 - share) / len(familiarity)) ** 0.5
        shares = [max(share - error, 0), share + error, 0.5]
        *bounds, middle = np.quantile(familiarity, shares, method="weibull")
        # A few images place a quantile only roughly, so it moves no further than they show.
        own_low = np.quantile(self.known, share, method="weibull")
        low = np.clip(own_low, *bounds)
        stretch = (middle - low + 1e-6) / (self.median - own_low + 1e-6)
        return replace(rule, known_shift=float(middle - self.median), known_stretch=float(stretch))

    def tuned(self, rule: Rule) -> "Calibration":
        """With known images where `srda tune` found them."""
        known = self.median + rule.known_shift + rule.known_stretch * (self.known - self.median)
        return self._replace(known=known)


def calibrate(classes: Classes, rule: Rule, constants: Constants = FITTED) -> Calibration:
    scores, truth, known = _held_out(classes, rule, constants)
    if rule.alpha is not None:
        return Calibration(1.0, np.sort(known))
    temperature = usual_temperature(classes, constants)
    if len(truth):
        temperature = fit_temperature(scores, truth, temperature)
    if len(known) < TOO_FEW:
        known = np.concatenate([known, _stand_ins(classes, rule)])
    return Calibration(temperature, np.sort(known))


def _held_out(classes: Classes, rule: Rule, constants: Constants) -> tuple[Array, Array, Array]:
    """The scores (n, classes), classes (n,) and familiarity (n,) of a sample of learned rows."""
    parts = [(np.empty((0, len(classes.centres))), np.empty(0, np.intp), np.empty(0))]
    for trial in sampled(classes, SAMPLE, constants):
        try:
            found = trial.scores(rule, constants)
        except np.linalg.LinAlgError:  # the paper's rule, left with too few rows
            continue
        scores = found.classes / _harder(trial, constants)[:, None]
        parts.append((scores, trial.truth, found.familiarity))
        if sum(len(part[1]) for part in parts) >= ENOUGH:
            break
    scores, truth, known = map(np.concatenate, zip(*parts, strict=True))
    return scores, truth, known


def _harder(trial: Trial, constants: Constants) -> Array:
    """How much higher a temperature each row (n,) needs only because its class has shrunk."""
    assert trial.classes.whole
    shrunk, whole = (
        1 + constants.shrinking / np.array([each.centres[k].effective for k in trial.truth]) ** 2
        for each in (trial.classes, trial.classes.whole)
    )
    return shrunk / whole


def usual_temperature(classes: Classes, constants: Constants) -> float:
    few = constants.temperature_when_few / classes.typical_size()
    return constants.temperature * (classes.pooled.width + DEGREES_OF_FREEDOM) * (1 + few)


def fit_temperature(scores: Array, truth: Array, usual: float, pull: float = 2.0) -> float:
    """The likeliest temperature. Without the pull, a sample with no mistake would give zero."""
    from scipy.optimize import minimize_scalar

    own = scores[np.arange(len(truth)), truth]
    rivals = np.sort(scores, axis=1)[:, -128:] - own[:, None]  # the rest hold no probability

    def loss(step: float) -> float:
        return float(logsumexp(rivals / (usual * np.exp(step)), axis=1).sum() + pull * step**2)

    found = minimize_scalar(loss, bounds=(-8, 8), method="bounded", options={"xatol": 1e-6})
    return float(usual * np.exp(found.x))


def _stand_ins(classes: Classes, rule: Rule) -> Array:
    """The familiarity of something like known images, in a model that has too few to hold out."""
    single = [k for k, centre in enumerate(classes.centres) if centre.size == 1]
    if classes.usual_distance and len(single) < MANY_CLASSES:
        return _imagined(classes, rule, classes.usual_distance)
    if len(single) < 3:
        return np.empty(0)
    # An image is at least as near to its own class as it is to the nearest other one.
    known = []
    for fold in filter(None, (single[:SAMPLE][at::FOLDS] for at in range(FOLDS))):
        rest = classes.only(sorted(set(range(len(classes.centres))) - set(fold)))
        queries = np.array([classes.centres[k].mean for k in fold], np.float32)
        known.append(scores_of(rest, rule, queries).familiarity)
    return np.concatenate(known)


def _imagined(classes: Classes, rule: Rule, usual: float) -> Array:
    """Points as far from the classes as new images usually are under this backbone."""
    centres = [classes.centres[at % len(classes.centres)] for at in range(_IMAGINED)]
    # Between two images of a class, the squared distance varies by about three tenths.
    pairs = usual * (1 + 0.3 * ndtri(np.arange(1, _IMAGINED + 1) / (_IMAGINED + 1)))
    squares = pairs * [(1 + 1 / centre.effective) / 2 for centre in centres]
    steps = signs(_IMAGINED, width := classes.pooled.width) * np.sqrt(squares / width)[:, None]
    queries = np.array([centre.mean for centre in centres]) + steps
    return scores_of(classes, rule, queries.astype(np.float32)).familiarity
