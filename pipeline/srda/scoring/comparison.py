"""Judge whether a trained backbone is better than the one that it began as.

Only images that it was not trained on can tell. A photograph often has a twin from the same burst,
so whole look-alike groups are held out; and whole classes, which stand for those yet to come.
"""

from typing import NamedTuple

import numpy as np

from srda.scoring.holdout import scores_of
from srda.scoring.rule import Rule
from srda.stats.classes import Classes, pool
from srda.stats.moments import Moments
from srda.stats.rows import Array, Rows, groups

HELD_CLASSES = 0.3  # their share
FOLDS = 2  # a class that has lost half of its groups shows a difference sooner than a full one
HELD_GROUPS = 0.1, 0.25  # their least and greatest share; the greater is for small models
HELD_IMAGES = 200  # that the held-out groups should come to
MIN_GROUPS = 12  # held out; fewer could not tell a gain from luck
MIN_GAIN = 0.01  # in accuracy. Less is not worth a change of model
SURE = 1.28  # standard errors: luck gives as much one time in ten


class Split(NamedTuple):
    """Of n images."""

    labels: Array  # (n,) from 0
    groups: Array  # (n,) from 0; no group has two labels
    spared: Array  # (n,) bool: groups that are never trained on, which calibration needs too
    held_classes: Array  # the labels that are not trained on before the comparison

    @property
    def held(self) -> Array:
        """A mask (n,) of the images on which the backbones are compared."""
        return self.spared | np.isin(self.labels, self.held_classes)

    @property
    def held_groups(self) -> int:
        return len(np.unique(self.groups[self.held]))


class Accuracy(NamedTuple):
    """On some held-out images. Each counts for less in a larger class, as in mean recall."""

    images: int
    frozen: float
    adapted: float
    error: float  # the standard error of their difference, with each group as one observation

    @property
    def gain(self) -> float:
        return self.adapted - self.frozen


class Comparison(NamedTuple):
    overall: Accuracy
    trained_classes: Accuracy | None  # on their held-out groups
    other_classes: Accuracy | None

    @property
    def adapted_wins(self) -> bool:
        overall, others = self.overall, self.other_classes
        harms_others = others is not None and others.gain < -max(MIN_GAIN, SURE * others.error)
        return overall.gain >= max(MIN_GAIN, SURE * overall.error) and not harms_others


def split(labels: Array, group: Array, used: Array, seed: int = 0) -> Split:
    """`used` images have trained the backbone before, so their groups cannot be held out."""
    random = np.random.default_rng(seed)
    sizes, group_sizes = np.bincount(labels), np.bincount(group)
    label_of = labels[np.unique(group, return_index=True)[1]]
    # A group is scored against the rest of its class, so it must not be the most of it.
    free = (np.bincount(group, used) == 0) & (2 * group_sizes <= sizes[label_of])
    # Without one very large class, such as a factory's "OK", training would learn another task.
    fit = (np.bincount(labels, used) == 0) & (sizes <= 2 * np.median(sizes))
    fit &= np.bincount(label_of, free) > 0
    classes = random.permutation(np.flatnonzero(fit))[: int(HELD_CLASSES * len(sizes))]

    share = np.clip(HELD_IMAGES / len(labels), *HELD_GROUPS)
    spared, wanted, room = np.zeros_like(free), share * len(labels), sizes // 2
    for at in random.permutation(np.flatnonzero(free)):
        if wanted > 0 and group_sizes[at] <= room[label_of[at]]:
            spared[at], wanted = True, wanted - group_sizes[at]
            room[label_of[at]] -= group_sizes[at]
    return Split(labels, group, spared[group], classes)


def right_answers(rows: Rows, split: Split) -> Array:
    """For each held-out image, whether a model without its fold of groups knows its class."""
    by_class = groups(split.labels, split.labels.max() + 1)
    moments = [Moments.of(rows[own]) for own in by_class]
    width = rows.vectors.shape[1]
    classes = Classes([each.centre for each in moments], moments.__getitem__, pool(moments, width))
    folds, tested = np.full(len(rows), -1), split.held
    for own in by_class:
        own = own[tested[own]]
        folds[own] = np.unique(split.groups[own], return_inverse=True)[1] % FOLDS
    right = np.zeros(len(rows), bool)
    for fold in np.unique(folds[folds >= 0]):
        out = folds == fold
        held = {k: rows[own[out[own]]] for k, own in enumerate(by_class) if out[own].any()}
        scores = scores_of(classes.without(held), Rule(), rows.vectors[out]).classes
        right[out] = scores.argmax(axis=1) == split.labels[out]
    return right[tested]


def compare(frozen: Array, adapted: Array, split: Split) -> Comparison:
    """Of each backbone's `right_answers`."""
    labels, group = split.labels[split.held], split.groups[split.held]

    def accuracy(among: Array) -> Accuracy:
        weights = 1 / np.bincount(split.labels)[labels[among]]
        weights /= weights.sum()
        before, after = float(weights @ frozen[among]), float(weights @ adapted[among])
        residuals = adapted[among].astype(float) - frozen[among] - (after - before)
        error = np.linalg.norm(np.bincount(group[among], weights * residuals))
        return Accuracy(int(among.sum()), before, after, float(error))

    other = np.isin(labels, split.held_classes)
    parts = (accuracy(among) if among.any() else None for among in (~other, other))
    return Comparison(accuracy(np.ones(len(labels), bool)), *parts)
