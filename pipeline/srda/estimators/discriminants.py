"""scikit-learn classifiers on feature vectors, which they take as given."""

import copy
import time
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from srda.estimators.batch_buffer import by_label
from srda.estimators.statistics import Statistics
from srda.scoring.head import Head
from srda.scoring.rule import Priors, Rule
from srda.stats.rows import Array, Rows, group_keys
from srda.stats.welford import symmetric

Base = Literal["empirical", "oas"]
_FLOATS = (np.float64, np.float32)


class _StreamingDiscriminant(ClassifierMixin, BaseEstimator):
    """Learning and prediction for all three. Scoring parameters can change at any time."""

    alpha: float | None
    epsilon: float
    priors: Priors
    half_life: float | None
    base: Base = "empirical"
    covariance: Literal["plastic", "fixed"] = "plastic"
    reject = Rule.reject
    shortlist = Rule.shortlist
    _shares_scatter = False
    _half_life: float | None  # as it was when learning began

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        timestamps: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Forget everything, then learn X (n, d) with labels y (n,).

        `timestamps` (n,) are in the unit of `half_life`; by default, the clock's seconds.
        `groups` (n,) name rows that belong together, such as one shoot's, for calibration.
        """
        return self._learn(X, y, timestamps, groups, restart=True)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        timestamps: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn X (n, d) with labels y (n,). New classes may appear; `classes` is ignored."""
        return self._learn(X, y, timestamps, groups, restart=not self.__sklearn_is_fitted__())

    def learn_one(self, x: ArrayLike, y: Any, timestamp: float | None = None) -> Self:
        """Learn one vector (d,)."""
        row = np.asarray(x)[None]
        if self._is_plain(row) and (
            y in self._statistics or (type(y) in (str, int) and self._statistics.accepts(y))
        ):
            self._statistics.update([y], Rows(row, self._times(timestamp, 1)))
            return self
        return self.partial_fit(row, [y], timestamps=timestamp)

    def decision_function(self, X: ArrayLike) -> Array:
        """Scores (n, classes); for two classes, the second's minus the first's (n,)."""
        head, queries = self._ready(X)
        scores = head.logits(queries)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest label of each row (n,)."""
        head, queries = self._ready(X)
        return self.classes_[head.best(queries)]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Probabilities (n, classes), in the order of `classes_`."""
        head, queries = self._ready(X)
        return softmax(head.logits(queries), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        head, queries = self._ready(X)
        return log_softmax(head.logits(queries), axis=1)

    @property
    def classes_(self) -> Array:
        """The labels, sorted (classes,)."""
        return self._statistics.label_array()

    @property
    def counts_(self) -> Array:
        """Rows learned (classes,)."""
        return np.array([centre.size for centre in self._statistics.centres()])

    @property
    def means_(self) -> Array:
        """Class means (classes, d)."""
        return np.array([centre.mean for centre in self._statistics.centres()])

    @property
    def covariance_(self) -> Array:
        """The pooled covariance (d, d)."""
        return symmetric(self._statistics.classes().covariance())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_statistics")

    def _learn(
        self, X: ArrayLike, y: ArrayLike, timestamps: Any, groups: Any, restart: bool
    ) -> Self:
        # Everything is checked before anything changes.
        if self.base not in ("empirical", "oas") or self.covariance not in ("plastic", "fixed"):
            raise ValueError("base is 'empirical' or 'oas', and covariance 'plastic' or 'fixed'")
        if not restart and self.half_life != self._half_life:
            raise ValueError("half_life cannot change once learning has begun; call fit")
        labels, rows = self._checked(X, y, timestamps, restart)
        if groups is not None:
            check_consistent_length(labels, groups)
            rows = replace(rows, groups=group_keys(groups))
        if restart:
            self._half_life = self.half_life
            self._statistics = Statistics(self.n_features_in_, self._shares_scatter)
        self._statistics.update(labels, rows)
        if restart:
            self._statistics.settle_base(
                labels, rows, self.base == "oas", self.covariance == "fixed"
            )
        return self

    def _checked(
        self, X: Any, y: Any, timestamps: Any, restart: bool = False
    ) -> tuple[list[Any], Rows]:
        plain = isinstance(y, np.ndarray) and y.dtype.kind in "iuU" and not restart
        if not (plain and self._is_plain(X) and y.shape == X.shape[:1]):
            X, y = validate_data(self, X, y, reset=restart, dtype=_FLOATS)
            if (kind := type_of_target(y, "y", raise_unknown=True)).startswith("continuous"):
                raise ValueError(f"Unknown label type: {kind}. Labels are text or whole numbers.")
            if max(X.max(), -X.min()) > np.finfo(np.float32).max:
                raise ValueError("X holds values too large for float32")
        labels = y.tolist()
        if not (restart or self._statistics.accepts(labels[0])):
            raise ValueError("labels must be all text or all numbers")
        return labels, Rows(X, self._times(timestamps, len(X)))

    def _is_plain(self, X: Any) -> bool:
        """Whether X surely passes scikit-learn's validation, which costs more than learning it."""
        return (
            self.__sklearn_is_fitted__()
            and type(X) is np.ndarray
            and X.dtype in _FLOATS
            and X.shape[1:] == (self.n_features_in_,)
            and len(X) > 0
            and not hasattr(self, "feature_names_in_")
            and float(np.einsum("nd,nd->", X, X)) < 1e38
        )

    def _times(self, timestamps: Any, count: int) -> Array:
        if self.half_life is None:
            return np.zeros(count)
        if not self.half_life > 0:
            raise ValueError("half_life must be above 0, or None")
        times = np.asarray(time.time() if timestamps is None else timestamps, dtype=np.float64)
        if not (np.isfinite(times) & (times >= 0)).all():
            raise ValueError("timestamps must be finite and not negative")
        return np.broadcast_to(times, count) / self.half_life

    def _ready(self, X: Any) -> tuple[Head, Array]:
        if not self._is_plain(X):
            check_is_fitted(self)
            X = validate_data(self, X, reset=False, dtype=_FLOATS)
        rule = Rule(
            self.alpha,
            self.epsilon,
            priors=copy.copy(self.priors),
            reject=self.reject,
            shortlist=self.shortlist,
        )
        return self._statistics.head(rule, X.dtype), X


class _Correctable(_StreamingDiscriminant):
    """For those that keep each class's scatter apart."""

    def unlearn(self, X: ArrayLike, y: ArrayLike, timestamps: ArrayLike | None = None) -> Self:
        """Take out rows that were learned, with the labels and timestamps that they had."""
        check_is_fitted(self)
        if self.half_life is not None and timestamps is None:
            raise ValueError("with a half_life, unlearning needs the rows' timestamps")
        self._statistics.revert(by_label(*self._checked(X, y, timestamps)))
        return self

    def relabel(
        self, X: ArrayLike, old: ArrayLike, new: ArrayLike, timestamps: ArrayLike | None = None
    ) -> Self:
        """Move learned rows from their labels `old` (n,) to `new` (n,)."""
        check_is_fitted(self)
        self._checked(X, new, timestamps)  # so that bad labels change nothing
        return self.unlearn(X, old, timestamps).partial_fit(X, new, timestamps=timestamps)

    def forget(self, label: Any) -> Self:
        """Remove a class, as if it had never been learned."""
        check_is_fitted(self)
        self._statistics.pop(label)
        return self

    def rename(self, label: Any, to: Any) -> Self:
        """Give a class another name, or fold it into the class that has that name."""
        check_is_fitted(self)
        if not self._statistics.accepts(to):
            raise ValueError("labels must be all text or all numbers")
        self._statistics.include(to, self._statistics.pop(label))
        return self


class SRDA(_Correctable):
    """Streaming regularized discriminant analysis.

    Parameters
    ----------
    alpha : None regularises each class by its size, and calibrates the probabilities. A number
        from 0 (SLDA) to 1 (SQDA) is the weight of a class's own covariance in the paper's rule.
    epsilon : the paper's shrinkage towards the identity, used with a numeric alpha.
    base : "oas" shrinks the pooled covariance of the first batch by Oracle Approximating Shrinkage.
    priors : "uniform", "empirical" or a weight for each label. None is empirical with a numeric
        alpha, and otherwise uniform.
    half_life : a row weighs half as much as one this much newer.
    reject : the share of rows of known classes that `is_unknown` flags.
    shortlist : with alpha None, the most classes looked at closely for a row; None: all.

    >>> model = SRDA().fit([[0, 0], [0, 1], [5, 5], [5, 6]], ["ant", "ant", "bee", "bee"])
    >>> model.learn_one([9, 0], "cat").predict([[5, 4], [8, 0]]).tolist()
    ['bee', 'cat']
    """

    def __init__(
        self,
        alpha: float | None = None,
        epsilon: float = 1e-4,
        base: Base = "empirical",
        priors: Priors = None,
        half_life: float | None = None,
        reject: float = Rule.reject,
        shortlist: int | None = Rule.shortlist,
    ) -> None:
        self.alpha = alpha
        self.epsilon = epsilon
        self.base = base
        self.priors = priors
        self.half_life = half_life
        self.reject = reject
        self.shortlist = shortlist

    def is_unknown(self, X: ArrayLike) -> Array:
        """Whether each row (n,) is unlike every class."""
        head, queries = self._ready(X)
        return head.verdicts(queries).unknown

    def novelty(self, X: ArrayLike) -> Array:
        """For each row (n,), the share of rows of known classes that look more familiar."""
        head, queries = self._ready(X)
        return head.verdicts(queries).novelty

    def score_samples(self, X: ArrayLike) -> Array:
        """How familiar each row (n,) is: the score on which `is_unknown` sets a threshold."""
        head, queries = self._ready(X)
        return head.verdicts(queries).familiarity


class SLDA(_StreamingDiscriminant):
    """Streaming linear discriminant analysis. Keeps one d × d matrix, however many classes.

    Parameters
    ----------
    epsilon, base, priors, half_life : as in SRDA.
    covariance : "plastic" goes on learning; "fixed" stays as the first batch left it.
    """

    alpha = 0.0
    _shares_scatter = True

    def __init__(
        self,
        epsilon: float = 1e-4,
        covariance: Literal["plastic", "fixed"] = "plastic",
        base: Base = "empirical",
        priors: Priors = None,
        half_life: float | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.covariance = covariance
        self.base = base
        self.priors = priors
        self.half_life = half_life


class SQDA(_Correctable):
    """Streaming quadratic discriminant analysis. Needs many more rows a class than features.

    Parameters
    ----------
    epsilon, priors, half_life : as in SRDA.
    """

    alpha = 1.0

    def __init__(
        self, epsilon: float = 1e-4, priors: Priors = None, half_life: float | None = None
    ) -> None:
        self.epsilon = epsilon
        self.priors = priors
        self.half_life = half_life
