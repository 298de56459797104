"""Score learned rows against statistics from which they, and their look-alikes, were taken out."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from srda.scoring.constants import FITTED, Constants
from srda.scoring.discriminant import Discriminant, Scores
from srda.scoring.groups import look_alikes, named_groups
from srda.scoring.rule import Rule
from srda.scoring.shared_covariance import SharedCovariance
from srda.stats.classes import Classes
from srda.stats.rows import Array, Rows

FOLDS = 5
_MOST_SAMPLED = 50_000  # rows that `sampled` reads, over all classes
_LEAST_CLASSES = 20
_PRIME = 65_521


class Trial(NamedTuple):
    """Labelled rows, and statistics that do not hold them."""

    classes: Classes
    vectors: Array  # (n, d)
    truth: Array  # (n,)
    places: Mapping[int, Array] = {}  # by class, where held-out rows stood among those given

    def scores(self, rule: Rule, constants: Constants = FITTED) -> Scores:
        return single_pass(self.classes, rule, self.vectors, constants)(self.vectors)


def single_pass(
    classes: Classes, rule: Rule, queries: Array, constants: Constants = FITTED
) -> Discriminant:
    """For scoring these queries once: each class is factored when needed, and not kept."""
    dtype = queries.dtype if queries.dtype == np.float64 else np.float32
    shared = SharedCovariance(classes, rule, dtype, constants)
    return Discriminant(shared, classes.centres, lambda k: shared.model(classes.moments(k)))


def scores_of(classes: Classes, rule: Rule, queries: Array) -> Scores:
    return single_pass(classes, rule, queries)(queries)


def sampled(classes: Classes, count: int, constants: Constants = FITTED) -> Iterator[Trial]:
    """Trials of about so many rows in all, as many from each class, whatever their order was."""
    sizes = np.array([centre.size for centre in classes.centres])
    if not len(several := np.flatnonzero(sizes > 1)):
        return iter(())
    most = min(count, max(_LEAST_CLASSES, int(_MOST_SAMPLED / np.median(sizes[several]))))
    chosen = several[np.linspace(0, len(several) - 1, min(len(several), most)).round().astype(int)]
    rows = {k: classes.moments(k).sample() for k in chosen.tolist()}
    quota = -(-count // len(rows))
    wanted = {k: untrained(classes, own) for k, own in rows.items()}
    wanted = {k: mask & (mask.cumsum() <= quota) for k, mask in wanted.items()}
    return trials(classes, rows, wanted, constants)


def untrained(classes: Classes, rows: Rows) -> Array:
    """A mask (n,) of the rows that an adapted backbone has not been trained on."""
    if not len(classes.trained):
        return np.ones(len(rows), bool)
    return ~np.isin(rows.keys(), classes.trained)


def trials(
    classes: Classes,
    rows: Mapping[int, Rows],
    wanted: Mapping[int, Array],
    constants: Constants = FITTED,
) -> Iterator[Trial]:
    """Hold out the `wanted` of these rows, a fold at a time. The others may be their look-alikes.

    A class is never held out whole, and nor is a part that outweighs the rest a thousand times.
    """
    rows = {k: own for k, own in rows.items() if len(own)}
    groups = look_alikes(rows, constants)
    named = np.unique(np.concatenate([[np.uint64(0)], *map(named_groups, rows.values())]))
    folds = {
        k: _folds(own, groups[k], wanted[k], classes.centres[k].size, named)
        for k, own in rows.items()
    }
    for fold in range(FOLDS):
        held, places = {}, {}
        for k, own in rows.items():
            out, centre = folds[k] == fold, classes.centres[k]
            if 0 < np.exp2(own.times[out] - centre.time).sum() < 0.999 * centre.weight:
                held[k], places[k] = own[out], np.flatnonzero(out & wanted[k])
        if any(map(len, places.values())):
            vectors = np.concatenate([rows[k].vectors[at] for k, at in places.items()])
            truth = np.repeat(list(places), [len(at) for at in places.values()])
            yield Trial(classes.without(held), vectors, truth, places)


def _folds(rows: Rows, groups: Array, wanted: Array, size: int, all_named: Array) -> Array:
    """Each row's fold (n,), or -1 if it can stay in. A fold takes about a fifth of a class.

    The first folds are filled first, since each one that is used costs a whole model.
    """
    keys = rows.keys()
    needed, firsts = np.unique(groups[wanted], return_index=True)
    # Rows come in the order of their keys' high bits, in which large groups would come first.
    needed = needed[np.argsort(keys[wanted][firsts] % _PRIME, kind="stable")]
    counts = np.bincount(groups)
    middles = counts[needed].cumsum() - counts[needed] / 2
    # Tiny classes take turns, or one fold would leave hardly any covariance.
    turn = int(keys[0] % FOLDS) if size < FOLDS else 0
    by_group = np.full(len(counts), -1)
    by_group[needed] = ((FOLDS * middles / size).astype(int) + turn) % FOLDS
    # A group that a user named leaves all classes at once.
    named = named_groups(rows)
    return np.where(named, np.searchsorted(all_named, named) % FOLDS, by_group[groups])
