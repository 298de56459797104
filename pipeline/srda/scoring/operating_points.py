"""Choose the thresholds at which a model is deployed, and say what they cost."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, logsumexp

from srda.scoring.rule import Accept, Alarm
from srda.stats.rows import Array

CONFIDENCE = 0.9  # that a chosen threshold's true precision reaches its target


class Unsupported(ValueError):
    """The data cannot show that the target would be met."""


class Share(NamedTuple):
    """A measured share, with its 95 % interval (Clopper and Pearson)."""

    value: float
    low: float
    high: float
    images: int

    @classmethod
    def of(cls, hits: Array) -> "Share | None":
        """Of a mask. None if it is empty."""
        if not (total := len(hits)):
            return None
        count = int(hits.sum())
        low, high = _least(count, total, 0.025), 1 - _least(total - count, total, 0.025)
        return cls(count / total, float(low), float(high), total)

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def accept_from(probabilities: Array, right: Array, precision: float) -> Accept:
    """The lowest probability from which answers are right that often, with 90 % confidence.

    An answer that can never be accepted has a probability of 0.
    """
    order = np.argsort(-probabilities, kind="stable")
    ordered, hits, taken = probabilities[order], right[order].cumsum(), np.arange(len(order)) + 1
    # A threshold cannot part answers of equal probability.
    shown = _least(hits, taken, 1 - CONFIDENCE) * (ordered > np.append(ordered[1:], 0))
    if (shown >= precision).any():
        return Accept(precision, float(ordered[np.flatnonzero(shown >= precision)[-1]]))
    needed = math.ceil(math.log(1 - CONFIDENCE) / math.log(precision))
    raise Unsupported(
        f"these {len(order):,} images cannot show a precision of {precision:g}, which needs at "
        f"least {needed:,} confident answers that are all right. The most that they show is "
        f"{math.floor(1000 * shown.max()) / 1000:g}; give more images or a lower target"
    )


def alarm_for(normal: str, odds: Array, familiarity: Array, false_alarms: float) -> Alarm:
    """From the log odds and the familiarity of normal images (n,).

    A known defect makes the odds low and a new one the familiarity, so either raises the alarm.
    The two thresholds are set equally far into their tails.
    """
    needed = math.ceil(2 / false_alarms) - 1
    if len(odds) < needed:
        raise Unsupported(
            f"{len(odds):,} images of {normal!r} cannot show a false-alarm rate of "
            f"{false_alarms:g}, which needs at least {needed:,}; give more images or a higher rate"
        )
    lowest_odds, least_familiar = np.sort(odds), np.sort(familiarity)
    # With no other class yet, the alarm will sound if one is ever likelier than the normal class.
    alone = bool(np.isinf(lowest_odds[0]))
    allowed = false_alarms * (len(odds) + 1) + 1e-9
    for rank in reversed(range(min(int(allowed), len(odds)))):
        lowest = 0.0 if alone else float(lowest_odds[rank])
        alarm = Alarm(normal, false_alarms, float(least_familiar[rank]), lowest)
        # A new image falls below the i-th lowest of n with a chance of i / (n + 1), so each
        # threshold's own image counts too.
        if alarm.raised(odds, familiarity).sum() + 2 - alone <= allowed:
            break
    return alarm


def log_odds(log_probabilities: Array, k: int) -> Array:
    """On class k against all others (n,). With no others they are infinite."""
    if log_probabilities.shape[1] == 1:
        return np.full(len(log_probabilities), np.inf)
    return log_probabilities[:, k] - logsumexp(np.delete(log_probabilities, k, axis=1), axis=1)


def _least(hits: Array | int, total: Array | int, risk: float) -> Array:
    """The lowest true share that would give so many hits with this chance."""
    return np.where(hits, betaincinv(np.maximum(hits, 1), total - hits + 1, risk), 0.0)
