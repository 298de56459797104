"""The scoring settings. None of them affects what is learned, so any can change at any time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from srda.stats.rows import Array

Priors = Literal["uniform", "empirical"] | Mapping[Any, float] | None


@dataclass(frozen=True)
class Accept:
    """An answer is accepted from this probability on, unless its image is unknown."""

    precision: float  # the target
    probability: float


@dataclass(frozen=True)
class Alarm:
    """An image that falls below either threshold is not taken for normal."""

    normal: str  # the class
    false_alarms: float  # the target
    familiarity: float  # relative to the median of the model's own held-out images
    odds: float  # the log odds on `normal` against all other classes

    def raised(self, odds: Array, familiarity: Array) -> Array:
        return (odds < self.odds) | (familiarity < self.familiarity)


@dataclass(frozen=True)
class Rule:
    alpha: float | None = None  # a number chooses the paper's rule; None the default one
    epsilon: float = 1e-4  # the paper's shrinkage towards the identity
    # Multipliers of what the default rule chooses by itself.
    trust: float = 1.0  # in a class's own covariance
    ridge: float = 1.0
    linear: float = 1.0  # the weight of the least-squares score
    examples: float = 1.0  # the weight of the nearest examples
    temperature: float = 1.0  # under the paper's rule, the temperature itself
    priors: Priors = None  # None: empirical under the paper's rule, else uniform
    reject: float = 0.05  # the share of known images that are called unknown
    shortlist: int | None = 64  # the most classes that the default rule scores in full; None: all
    # Where `srda tune` found new images' familiarity, against that of the model's held-out ones.
    known_shift: float = 0.0
    known_stretch: float = 1.0
    accept: Accept | None = None
    alarm: Alarm | None = None
    edits: int | None = None  # how many the model had when `priors` and `alarm` named its classes

    def __post_init__(self) -> None:
        for name in ("alpha", "epsilon", "reject"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise ValueError(f"{name} must be between 0 and 1, not {getattr(self, name)}")
        given = self.priors.values() if isinstance(self.priors, Mapping) else []
        positive = [self.trust, self.ridge, self.temperature, self.known_stretch, *given]
        positive += [self.linear or 1, self.examples or 1]
        if not all(0 < value < math.inf for value in positive):
            raise ValueError("priors, multipliers and the temperature must be above 0")
        if self.shortlist is not None and self.shortlist < 1:
            raise ValueError("shortlist must be at least 1, or None")
        if not isinstance(self.priors, Mapping) and self.priors not in (
            None,
            "uniform",
            "empirical",
        ):
            raise ValueError("priors are 'uniform', 'empirical' or a weight for each label")

    def scoring(self) -> "Rule":
        """Only what the scores depend on. The rest can change without factoring anything again."""
        names = ("alpha", "epsilon", "trust", "ridge", "linear", "examples", "shortlist")
        return Rule(**{name: getattr(self, name) for name in names})

    def untuned(self, alpha: float | None) -> "Rule":
        """With this alpha, and without the thresholds that were measured on the present scores."""
        kept = replace(self.scoring(), priors=self.priors, reject=self.reject)
        return replace(kept, alpha=alpha)

    def renamed(self, label: str, to: str) -> "Rule":
        """After a class is renamed. If it is folded into another, that one's prior stays."""
        priors, alarm = self.priors, self.alarm
        if isinstance(priors, Mapping) and label in priors:
            priors = {to: priors[label]} | {k: v for k, v in priors.items() if k != label}
        if alarm and alarm.normal == label:
            alarm = replace(alarm, normal=to)
        return replace(self, priors=priors, alarm=alarm)
