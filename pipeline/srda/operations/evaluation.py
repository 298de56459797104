"""Score a model's answers against known labels."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from srda.inference.classifier import Classifier, batches
from srda.ledger.names import Names, class_of
from srda.scoring.operating_points import Share, Unsupported, alarm_for
from srda.stats.rows import Array
from srda_producers.sources import Entry
from srda_schemas import BadRecord, DeadLetter, ImageRequest, Prediction, SrdaError, clean_label

BINS = 15
PAIRS = 20
COVERAGES = np.arange(1, 21) / 20
FALSE_ALARM_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5)


def evaluate(
    classifier: Classifier,
    entries: Sequence[Entry],
    *,
    normal: str | int | None = None,
    progress: Callable[[int, int], None] | None = None,
    on_rejected: Callable[[DeadLetter], None] | None = None,
    on_wrong: Callable[[ImageRequest], None] | None = None,
) -> dict[str, Any]:
    """What `srda evaluate --json` prints, all from one snapshot.

    `normal` is the class for the curve of alarms; by default, the one that the model was tuned for.
    """
    classifier = copy.copy(classifier)  # the caller's goes on following the model
    manifest, head, _ = classifier.freeze()
    tuned = head.rule.alarm.normal if head.rule.alarm else None
    tally = Tally(manifest.counts, tuned if normal is None else class_of(manifest, normal))
    names, sources = Names(manifest.edits), iter(entries)
    for batch in batches(entries):
        for request, answer, entry in zip(batch, classifier.answer(batch), sources, strict=False):
            try:
                if isinstance(answer, DeadLetter):
                    raise BadRecord(answer.reason)
                tally.add(label := names.name(clean_label(entry.label)), answer)
                if on_wrong and label != answer.label and isinstance(request, ImageRequest):
                    on_wrong(request)
            except BadRecord as error:
                tally.rejected += 1
                if on_rejected:
                    on_rejected(DeadLetter(reason=str(error), source=entry.source))
        if progress:
            progress(tally.images + tally.rejected, len(entries))
    if not tally.images:
        raise SrdaError("none of the images could be scored")
    return tally.summary(alarms_tuned=tally.normal == tuned) | {"version": manifest.version}


class _Answer(NamedTuple):
    right: bool
    probability: float
    novelty: float
    accepted: bool | None
    alarm: bool | None
    is_normal: bool
    normal_probability: float


class Tally:
    def __init__(self, labels: Collection[str], normal: str | None = None) -> None:
        self._labels, self.normal = labels, normal  # the model's classes, and one of them
        self._answers: list[_Answer] = []
        self._wrong: list[dict[str, Any]] = []
        self.images = self.rejected = 0
        self._pairs: Counter[tuple[str, str]] = Counter()  # truth and answer
        self._five = 0
        self._unknown: Counter[bool] = Counter()  # by whether the model has the class
        self._bins = [[0, 0.0, 0] for _ in range(BINS)]  # images, probability, right

    def add(self, label: str, prediction: Prediction) -> None:
        self.images += 1
        self._pairs[label, prediction.label] += 1
        self._five += any(candidate.label == label for candidate in prediction.top[:5])
        self._unknown[label in self._labels] += prediction.unknown
        self._keep(label, prediction)
        if label in self._labels:
            bin = self._bins[min(int(prediction.probability * BINS), BINS - 1)]
            bin[:] = (
                bin[0] + 1,
                bin[1] + prediction.probability,
                bin[2] + (prediction.label == label),
            )

    @property
    def top1(self) -> float:
        return sum(n for (truth, answer), n in self._pairs.items() if truth == answer) / self.images

    def summary(self, alarms_tuned: bool = True) -> dict[str, Any]:
        """An image of a class that the model lacks counts as wrong.

        `alarms_tuned` says that the answers' alarms are about this tally's normal class.
        """
        sizes: Counter[str] = Counter()
        for (truth, _), count in self._pairs.items():
            sizes[truth] += count
        unseen = sum(count for label, count in sizes.items() if label not in self._labels)
        known = self.images - unseen
        recall = {label: self._pairs[label, label] / sizes[label] for label in sorted(sizes)}
        wrong = sorted((-n, *pair) for pair, n in self._pairs.items() if pair[0] != pair[1])
        return {
            "top1": self.top1,
            "top5": self._five / self.images,
            "mean_recall": sum(recall.values()) / len(recall),
            "calibration_error": sum(abs(p - right) for _, p, right in self._bins) / known
            if known
            else None,
            "known_called_unknown": self._unknown[True] / known if known else None,
            "unseen_called_unknown": self._unknown[False] / unseen if unseen else None,
            "images": self.images,
            "unseen": unseen,
            "rejected": self.rejected,
            "recall": recall,
            "confused": [{"label": a, "predicted": b, "images": -n} for n, a, b in wrong[:PAIRS]],
            "reliability": [
                {"probability": p / n, "accuracy": right / n, "images": n}
                for n, p, right in self._bins
                if n
            ],
            "wrong": sorted(self._wrong, key=lambda each: -each["probability"]),
        } | self._operating_points(alarms_tuned)

    def _keep(self, label: str, answer: Prediction) -> None:
        right = answer.label == label
        normal = next((each.probability for each in answer.top if each.label == self.normal), 0.0)
        said = answer.probability, answer.novelty, answer.accepted, answer.alarm
        self._answers.append(_Answer(right, *said, label == self.normal, normal))
        if not right:
            self._wrong.append(
                {
                    "source": answer.source,
                    "id": answer.id,
                    "box": answer.box,
                    "label": label,
                    "predicted": answer.label,
                    "probability": answer.probability,
                    "unknown": answer.unknown,
                }
            )

    def _operating_points(self, alarms_tuned: bool) -> dict[str, Any]:
        """The curves, and the model's own points on them where it has any."""
        right, probability, novelty, accepted, alarm, normal, normal_probability = map(
            np.array, zip(*self._answers, strict=True)
        )
        found: dict[str, Share | None]
        found = dict.fromkeys(["precision", "coverage", "false_alarms", "alarm_recall"])
        if accepted.dtype == bool:
            found |= {"precision": Share.of(right[accepted]), "coverage": Share.of(accepted)}
        if alarm.dtype == bool and alarms_tuned:
            found["false_alarms"], found["alarm_recall"] = map(
                Share.of, (alarm[normal], alarm[~normal])
            )
        odds = normal_probability if len(self._labels) > 1 else np.full(len(right), np.inf)
        return {name: share and share._asdict() for name, share in found.items()} | {
            "precision_curve": _precision_curve(right, probability),
            "normal": self.normal,
            "alarm_curve": _alarm_curve(normal, odds, -novelty),
        }


def _precision_curve(right: Array, probability: Array) -> list[dict[str, float]]:
    """What accepting only the answers from some probability on would give."""
    thresholds = np.unique(np.quantile(probability, 1 - COVERAGES, method="lower"))[::-1]
    return [
        {
            "probability": float(threshold),
            "coverage": float((probability >= threshold).mean()),
            "precision": float(right[probability >= threshold].mean()),
        }
        for threshold in thresholds
    ]


def _alarm_curve(normal: Array, odds: Array, familiarity: Array) -> list[dict[str, float]]:
    """What an alarm would catch at each rate of false alarms that these images can show.

    Only the order of the odds and of the familiarities matters.
    """
    curve = []
    for rate in FALSE_ALARM_RATES if not normal.all() else ():
        with suppress(Unsupported):
            raised = alarm_for("", odds[normal], familiarity[normal], rate).raised(
                odds, familiarity
            )
            rates = float(raised[normal].mean()), float(raised[~normal].mean())
            curve.append(dict(zip(("false_alarms", "recall"), rates, strict=True)))
    return curve
