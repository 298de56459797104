"""Choose scoring settings on labelled rows that the statistics do not contain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srda.scoring.calibration import fit_temperature
from srda.scoring.head import log_priors
from srda.scoring.holdout import Trial
from srda.scoring.rule import Rule
from srda.scoring.sweep import alpha_sweep
from srda.stats.rows import Array

ALPHAS = np.linspace(0, 0.95, 20)
STEPS = {
    "examples": (0.3, 3.0),
    "trust": (0.4, 2.5),
    "ridge": (0.1, 0.35, 3.0),
    "linear": (0.0, 3.0),
}
EVIDENCE = 1.5  # standard errors by which a change must win, or noise would pick the settings


class Tuned(NamedTuple):
    rule: Rule
    rows: int
    default: float  # top-1 of the default rule
    top1: float
    alphas: dict[float, float]  # top-1 of the paper's rule


def tune(trials: Sequence[Trial], labels: Sequence[str], base: Rule) -> Tuned:
    """The result's temperature is the absolute one. Priors and `reject` stay as in `base`."""
    truth = np.concatenate([trial.truth for trial in trials])

    def scores(rule: Rule) -> Array:
        return np.concatenate([trial.scores(rule).classes for trial in trials])

    def beats(new: Array, old: Array) -> bool:
        wins, losses = int((new & ~old).sum()), int((old & ~new).sum())
        return wins - losses > EVIDENCE * (wins + losses) ** 0.5

    rule = plain = replace(base.untuned(None), **dict.fromkeys(STEPS, 1.0))  # type: ignore[arg-type]
    best = scores(rule)
    right = first = best.argmax(axis=1) == truth
    for name, values in STEPS.items():
        for value in values:
            tried = scores(candidate := replace(rule, **{name: value}))  # type: ignore[arg-type]
            if beats(hits := tried.argmax(axis=1) == truth, right):
                rule, best, right = candidate, tried, hits

    paper = replace(plain, alpha=0.0)
    priors = log_priors(paper, labels, trials[0].classes.shares())
    swept = [alpha_sweep(t.classes, t.vectors, ALPHAS, base.epsilon, priors) for t in trials]
    by_alpha = np.concatenate(swept, axis=1) == truth
    if beats(hits := by_alpha[at := int(by_alpha.sum(axis=1).argmax())], right):
        rule, right = replace(paper, alpha=round(float(ALPHAS[at]), 2)), hits
        best = scores(rule)
    spread = float(np.ptp(np.sort(best, axis=1)[:, -2:], axis=1).mean())
    rule = replace(rule, temperature=fit_temperature(best, truth, spread / 4 or 1.0, pull=0.5))
    curve = dict(zip(ALPHAS.round(2).tolist(), by_alpha.mean(axis=1).tolist(), strict=True))
    return Tuned(rule, len(truth), float(first.mean()), float(right.mean()), curve)
