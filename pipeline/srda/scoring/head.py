"""A model ready to answer: scores, priors and calibration together."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import log_softmax

from srda.scoring.calibration import Calibration, calibrate
from srda.scoring.copies import MIN_WIDTH, Copies, Fingerprints, fingerprints
from srda.scoring.discriminant import Discriminant
from srda.scoring.operating_points import log_odds
from srda.scoring.rule import Rule
from srda.scoring.shared_covariance import SharedCovariance
from srda.stats.classes import Classes
from srda.stats.rows import Array

COPY_ODDS = 99.0  # on the class of a learned image, against all that the scores say


class Verdicts(NamedTuple):
    probabilities: Array  # (n, classes)
    log_probabilities: Array  # (n, classes); the rest are (n,)
    unknown: Array
    familiarity: Array
    novelty: Array  # the share of known images that look more familiar
    accepted: Array | None  # None unless the rule has that operating point
    alarm: Array | None


class Head:
    """`calibration` is called once, when first needed."""

    def __init__(
        self,
        labels: Sequence[Any],
        shares: Array,
        rule: Rule,
        discriminant: Discriminant,
        calibration: Callable[[], Calibration],
        prints: Sequence[Fingerprints] = (),
    ) -> None:
        self.labels, self.rule, self.discriminant = labels, rule, discriminant
        self._calibrate = calibration
        self._log_priors = log_priors(rule, labels, shares)
        shared, self.copies = discriminant.shared, None
        if prints and rule.alpha is None and shared.width >= MIN_WIDTH:
            self.copies = Copies(prints, shared.width, shared.variance)

    @classmethod
    def of(cls, labels: Sequence[Any], classes: Classes, rule: Rule, dtype: DTypeLike) -> "Head":
        shared = SharedCovariance(classes, rule, dtype)
        each = [classes.moments(k) for k in range(0 if rule.alpha == 0 else len(labels))]
        models = [shared.model(moments) for moments in each]
        discriminant = Discriminant(shared, classes.centres, models.__getitem__)
        prints = [Fingerprints(fingerprints(moments.parts()[1].vectors)) for moments in each]
        return cls(
            labels, classes.shares(), rule, discriminant, lambda: calibrate(classes, rule), prints
        )

    @cached_property
    def calibration(self) -> Calibration:
        return self._calibrate()

    @property
    def temperature(self) -> float:
        fitted = self.calibration.temperature if self.rule.alpha is None else 1.0
        return fitted * self.rule.temperature

    def best(self, queries: Array) -> Array:
        """The likeliest class (n,). Under uniform priors this needs no calibration."""
        if self._log_priors.any():
            return self.logits(queries).argmax(axis=1)
        copied = self._copied(queries)
        return np.where(copied < 0, self.discriminant(queries).classes.argmax(axis=1), copied)

    def logits(self, queries: Array) -> Array:
        """Their softmax (n, classes) is the probabilities."""
        return self._logits(self.discriminant(queries, self._bias).classes, self._copied(queries))

    def verdicts(self, queries: Array) -> Verdicts:
        scores, copied = self.discriminant(queries, self._bias), self._copied(queries)
        logs = log_softmax(self._logits(scores.classes, copied), axis=1)
        probabilities, rule, new = np.exp(logs), self.rule, copied < 0
        novelty = self._known.novelty(scores.familiarity) * new
        unknown, accepted, alarm = novelty > 1 - rule.reject, None, None
        if rule.accept:
            accepted = ~unknown & (probabilities.max(axis=1) >= rule.accept.probability)
        if rule.alarm and rule.alarm.normal not in self.labels:  # it has been forgotten
            alarm = np.ones(len(queries), bool)
        elif rule.alarm:
            normal = self.labels.index(rule.alarm.normal)
            familiarity = scores.familiarity - self.calibration.median
            alarm = rule.alarm.raised(log_odds(logs, normal), familiarity)
            alarm = np.where(new, alarm, copied != normal)
        return Verdicts(probabilities, logs, unknown, scores.familiarity, novelty, accepted, alarm)

    def _logits(self, scores: Array, copied: Array) -> Array:
        logits = scores / self.temperature + self._log_priors
        if len(rows := np.flatnonzero(copied >= 0)):
            logits[rows] = log_softmax(logits[rows], axis=1)
            own = rows, copied[rows]
            logits[own] = np.logaddexp(logits[own], np.log(COPY_ODDS))
        return logits

    def _copied(self, queries: Array) -> Array:
        return self.copies.classes(queries) if self.copies else np.full(len(queries), -1)

    @cached_property
    def _bias(self) -> Array | None:
        return self.temperature * self._log_priors if self._log_priors.any() else None

    @cached_property
    def _known(self) -> Calibration:
        return self.calibration.tuned(self.rule)


def log_priors(rule: Rule, labels: Sequence[Any], shares: Array) -> Array:
    """All zero for uniform priors. A label that given priors leave out gets their mean."""
    priors = rule.priors or ("uniform" if rule.alpha is None else "empirical")
    if isinstance(priors, Mapping):
        usual = sum(priors.values()) / len(priors)
        shares = np.array([priors.get(label, usual) for label in labels], dtype=float)
    elif priors == "uniform":
        return np.zeros(len(labels))
    return np.log(np.maximum(shares / shares.sum(), 1e-300))
