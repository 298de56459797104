"""Find the images of a class that look alike, such as several shots of one object.

An image with a twin in the model is far easier than a new one. Whatever stands in for new images
must therefore be held out together with its look-alikes.
"""

from collections.abc import Mapping

import numpy as np

from srda.scoring.constants import FITTED, Constants
from srda.scoring.shapes import product, signs, squared
from srda.stats.rows import Array, Rows

# How much nearer twins are than by chance. Sets taken image by image give 0.75 to 0.95, and sets
# taken in bursts 0.5 to 0.65.
PLAIN_RATIO, BURST_RATIO = 0.8, 0.62
_HIGHEST_CUT = 0.95  # any higher, and most of a class is one group
_CUT_FOR_TINY_CLASSES = 0.25  # of three rows or fewer, which cannot show what chance is
_BEYOND_TWINS = 16  # a neighbour this far down the list is seldom from the same burst
_CLUSTERED = 1024  # rows of a class; each further one joins the group of the nearest of these
_PROBED_CLASSES, _PROBED_ROWS = 24, 512


def look_alikes(rows: Mapping[int, Rows], constants: Constants = FITTED) -> dict[int, Array]:
    """For each class, a group number (n,) for each row. Groups that users named come first.

    The classes come together, because how bursty they are is measured over all of them.
    """
    share, found = _cut(rows, constants), {}
    for k, own in rows.items():
        named = named_groups(own)
        found[k] = numbers = np.unique(named, return_inverse=True)[1]
        if (free := named == 0).any():
            numbers[free] = len(own) + _clusters(own.vectors[free], share)
    return found


def named_groups(rows: Rows) -> Array:
    """The users' groups (n,), or 0. One that is the whole class could never be held out."""
    named = rows.all_groups()
    return np.zeros_like(named) if (named == named[:1]).all() else named


def _clusters(vectors: Array, share: float) -> Array:
    """Average linkage, cut at a share of the median squared distance."""
    if len(vectors) < 3:
        return np.arange(len(vectors))
    from scipy.cluster.hierarchy import fcluster, linkage

    centred = _centred(vectors)
    first, rest = centred[:_CLUSTERED], centred[_CLUSTERED:]
    pairs = _distances(first, first)[np.triu_indices(len(first), 1)]
    cut = share * np.median(pairs)
    numbers = [fcluster(linkage(pairs, "average"), cut, "distance")]
    for start in range(0, len(rest), _CLUSTERED):
        distances = _distances(rest[start : start + _CLUSTERED], first)
        alone = _CLUSTERED + 1 + start + np.arange(len(distances))
        near = distances.min(axis=1) <= cut
        numbers.append(np.where(near, numbers[0][distances.argmin(axis=1)], alone))
    return np.concatenate(numbers)


def _cut(rows: Mapping[int, Rows], constants: Constants) -> float:
    """The share of a class's median squared distance within which rows are look-alikes.

    It follows how near neighbours would be by chance, and how much nearer twins are than that.
    Chance is a random mixture of all residuals, which has their covariance and no twins.
    """
    large = sorted((own for own in rows.values() if len(own) >= 4), key=lambda own: own[:1].keys())
    classes = [_centred(own.vectors[:_PROBED_ROWS]) for own in large[:_PROBED_CLASSES]]
    if not classes:
        return _CUT_FOR_TINY_CLASSES
    pool = np.concatenate([each[: 4 * _PROBED_ROWS // len(classes)] for each in classes])
    mixtures = product(signs(max(map(len, classes)) + len(classes), len(pool)), pool.T)
    twins, _ = np.transpose([_nearness(each) for each in classes])
    chance_twins, chance = np.transpose(
        [_nearness(mixtures[at : at + len(each)]) for at, each in enumerate(classes)]
    )
    cuts = [constants.burst_cut, constants.plain_cut]
    multiple = np.interp(np.median(twins / chance_twins), [BURST_RATIO, PLAIN_RATIO], cuts)
    return min(float(multiple * np.median(chance)), _HIGHEST_CUT)


def _nearness(centred: Array) -> tuple[float, float]:
    """A typical row's distance to its nearest neighbour: over that to one beyond its twins, and
    over the median distance.
    """
    ordered = np.sort(_distances(centred, centred), axis=1)[:, 1:] + 1e-6
    beyond = ordered[:, min(_BEYOND_TWINS, len(centred) // 2)]
    nearest = ordered[:, 0]
    return float(np.median(nearest / beyond)), float(np.median(nearest) / np.median(ordered))


def _centred(vectors: Array) -> Array:
    """In float32, at a scale that suits it."""
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    return (centred / (np.abs(centred).max() or 1)).astype(np.float32)


def _distances(a: Array, b: Array) -> Array:
    return np.maximum(squared(a)[:, None] + squared(b) - 2 * product(a, b), 0)
