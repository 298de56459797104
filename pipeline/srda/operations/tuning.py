"""Tune a model's settings and operating points, on a validation source or on its own images."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from srda.backbone.embedder import Embedder
from srda.inference.head_cache import factoring, with_present_names
from srda.ledger.names import class_of
from srda.operations.validation import UNSEEN, Validation
from srda.scoring.calibration import Calibration, calibrate
from srda.scoring.head import Head
from srda.scoring.holdout import Trial, sampled, single_pass
from srda.scoring.operating_points import Share, Unsupported, accept_from, alarm_for, log_odds
from srda.scoring.rule import Rule
from srda.scoring.tuning import tune
from srda.stats.classes import Classes
from srda.stats.rows import Array
from srda.store.follower import Follower
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_producers.sources import Entry
from srda_schemas import SrdaError

SAMPLE = 5000  # learned images, over all classes
MIN_IMAGES = 20
FALSE_ALARMS = 0.01


class Tuning(NamedTuple):
    """The settings, and what they gave on the images that chose them. None: it was not tuned."""

    rule: Rule
    rows: int  # images
    default: float | None = None  # top-1 of the default rule
    top1: float | None = None
    alphas: dict[float, float] | None = None  # top-1 of the paper's rule
    precision: Share | None = None  # of accepted answers
    coverage: Share | None = None  # the share of answers that are accepted
    false_alarms: Share | None = None
    recall: Share | None = None  # the share of the other images that raise the alarm

    def as_dict(self) -> dict[str, Any]:
        shares = {k: v._asdict() for k, v in self._asdict().items() if isinstance(v, Share)}
        return self._asdict() | shares | {"rule": asdict(self.rule)}


class Targets(NamedTuple):
    precision: float | None
    normal: str | None
    false_alarms: float


def tune_model(
    store: Store,
    entries: Sequence[Entry] | None,
    embedder: Embedder,
    *,
    precision: float | None = None,
    normal: str | int | None = None,
    false_alarms: float | None = None,
    dry_run: bool = False,
) -> Tuning:
    """Find the settings and, unless `dry_run`, store them.

    Operating points hold only for the scores on which they were set. So those that the model has
    are set again; or, if just one of two is asked for, the scores are left as they are.
    """
    if not all(0 < each < 1 for each in (precision, false_alarms) if each is not None):
        raise SrdaError(
            "a precision or a false-alarm rate is between 0 and 1, such as 0.98 or 0.01"
        )
    if false_alarms is not None and normal is None:
        raise SrdaError("a false-alarm rate needs the normal class, such as --normal ok")
    validation, settings = Validation.of(entries, embedder) if entries else None, store.settings()

    def tuned(manifest: Manifest) -> Tuning:
        if not manifest.images:
            raise store.untaught()
        name = None if normal is None else class_of(manifest, normal)
        classes = Follower(store).advance(manifest)
        classes = classes._replace(moments=cache(classes.moments))
        found = (
            validation.trials(Snapshot(store, manifest), classes)
            if validation
            else list(sampled(classes, SAMPLE))
        )
        tuner = _Tuner(list(manifest.counts), classes, found, bool(validation))
        rule = with_present_names(settings.rule, manifest)
        tuning = tuner.run(rule, Targets(precision, name, false_alarms or FALSE_ALARMS))
        return tuning._replace(rule=replace(tuning.rule, edits=len(manifest.edits)))

    try:
        with factoring():
            tuning = store.read(tuned, settings.serve)
    except Unsupported as error:
        raise SrdaError(f"{error}. Nothing was changed") from error
    if not dry_run:
        store.change_settings(lambda _: {"rule": tuning.rule})
    return tuning


class _Tuner:
    """`separate` says that the trials' images come from a source of their own."""

    def __init__(
        self, labels: list[str], classes: Classes, trials: list[Trial], separate: bool
    ) -> None:
        self._labels, self._classes, self._trials = labels, classes, trials
        self._separate, self._calibrations = separate, dict[Rule, Calibration]()
        self._truth = np.concatenate([np.empty(0, np.intp), *(each.truth for each in trials)])
        self._known = self._truth != UNSEEN
        if self._known.sum() < MIN_IMAGES:
            raise SrdaError(f"tuning needs {MIN_IMAGES} images of classes that the model knows")

    def run(self, rule: Rule, targets: Targets) -> Tuning:
        asked = targets.precision is not None or targets.normal is not None
        # The model has an operating point that this call does not ask for.
        kept = (rule.accept and not targets.precision) or (rule.alarm and not targets.normal)
        # Images of one class say nothing about telling it from others.
        varied = len(np.unique(self._truth[self._known])) >= min(2, len(self._labels))
        if not (asked or (varied and (self._separate or len(self._labels) > 1))):
            raise SrdaError(
                "tuning needs images of two classes; for one, give --normal LABEL, or a source if "
                "it is the model's only class"
            )
        tuning = Tuning(rule, len(self._truth))
        if varied and not (asked and kept):
            if rule.accept:
                targets = targets._replace(precision=targets.precision or rule.accept.precision)
            if rule.alarm and not targets.normal and rule.alarm.normal in self._labels:
                targets = Targets(targets.precision, rule.alarm.normal, rule.alarm.false_alarms)
            tuning = self._scoring(tuning)
            if self._separate:
                familiarity = self._verdicts(tuning.rule)[2][self._known]
                matched = self._calibration(tuning.rule).matched(familiarity, tuning.rule)
                tuning = tuning._replace(rule=matched)
        if targets.precision or targets.normal:
            tuning = self._operating_points(tuning, targets)
        return tuning

    def _scoring(self, tuning: Tuning) -> Tuning:
        if len(self._labels) < 2:
            return tuning
        known = [
            Trial(classes, vectors[seen], truth[seen])
            for classes, vectors, truth, _ in self._trials
            if (seen := truth != UNSEEN).any()
        ]
        old = tuning.rule
        found = tune(known, self._labels, old)
        # Stored as a ratio to the model's own estimate, it stays right as the model grows.
        own = self._calibration(found.rule).temperature
        rule = replace(found.rule, temperature=found.rule.temperature / own)
        if rule.scoring() == old.scoring():
            rule = replace(rule, known_shift=old.known_shift, known_stretch=old.known_stretch)
        return Tuning(rule, tuning.rows, found.default, found.top1, found.alphas)

    def _operating_points(self, tuning: Tuning, targets: Targets) -> Tuning:
        logs, unknown, familiarity = self._verdicts(rule := tuning.rule)
        if targets.precision:
            probability, right = np.exp(logs.max(axis=1)), logs.argmax(axis=1) == self._truth
            accept = accept_from(probability * ~unknown, right, targets.precision)
            accepted = ~unknown & (probability >= accept.probability)
            rule = replace(rule, accept=accept)
            tuning = tuning._replace(
                precision=Share.of(right[accepted]), coverage=Share.of(accepted)
            )
        if targets.normal:
            k = self._labels.index(targets.normal)
            odds, normal = log_odds(logs, k), self._truth == k
            familiarity = familiarity - self._calibration(rule).median
            alarm = alarm_for(
                targets.normal, odds[normal], familiarity[normal], targets.false_alarms
            )
            raised, rule = alarm.raised(odds, familiarity), replace(rule, alarm=alarm)
            tuning = tuning._replace(
                false_alarms=Share.of(raised[normal]), recall=Share.of(raised[~normal])
            )
        return tuning._replace(rule=rule)

    def _verdicts(self, rule: Rule) -> tuple[Array, Array, Array]:
        """Of all the images: log probabilities, unknown and familiarity."""
        parts = []
        for classes, vectors, *_ in self._trials:
            scores = single_pass(classes, rule, vectors)
            head = Head(
                self._labels, classes.shares(), rule, scores, lambda: self._calibration(rule)
            )
            found = head.verdicts(vectors)
            parts.append((found.log_probabilities, found.unknown, found.familiarity))
        logs, unknown, familiarity = map(np.concatenate, zip(*parts, strict=True))
        return logs, unknown, familiarity

    def _calibration(self, rule: Rule) -> Calibration:
        if (scoring := rule.scoring()) not in self._calibrations:
            self._calibrations[scoring] = calibrate(self._classes, scoring)
        return self._calibrations[scoring]
