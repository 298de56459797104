from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.covariance import oas
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.utils.estimator_checks import parametrize_with_checks

from srda import SLDA, SQDA, SRDA
from srda.scoring.head import log_priors
from srda.scoring.rule import Rule
from srda.scoring.sweep import alpha_sweep
from tests.support import assert_close, blobs

X, Y = blobs(1, 301, spread=0.7)
QUERIES, TRUTH = blobs(2, 200, spread=0.7)


@parametrize_with_checks([SRDA(), SRDA(alpha=0.55), SLDA(), SQDA()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def paper(X, y, alpha, epsilon):
    """Eq. 3 and 9 to 11, as written."""
    groups = [X[y == k] for k in np.unique(y)]
    own = [np.cov(rows.T, bias=True) for rows in groups]
    pooled = sum(len(rows) * each for rows, each in zip(groups, own, strict=True)) / len(X)
    scores = []
    for rows, each in zip(groups, own, strict=True):
        mixed = alpha * each + (1 - alpha) * pooled
        shrunk = (1 - epsilon) * mixed + epsilon * np.eye(X.shape[1])
        centred = QUERIES[:, : X.shape[1]] - rows.mean(axis=0)
        distances = np.einsum("nd,de,ne->n", centred, np.linalg.inv(shrunk), centred)
        scores.append(np.log(len(rows) / len(X)) - (np.linalg.slogdet(shrunk)[1] + distances) / 2)
    return np.array(scores).T


@given(st.floats(0, 1), st.sampled_from([1e-4, 0.1]), st.sampled_from([9, 301]))
def test_a_numeric_alpha_is_the_papers_rule(alpha, epsilon, count):
    X, y = blobs(1, count, spread=0.7)
    found = SRDA(alpha=alpha, epsilon=epsilon).fit(X, y).decision_function(QUERIES)
    assert_close(found, paper(X, y, alpha, epsilon), 1e-8)


@pytest.mark.parametrize("ours", [SRDA(alpha=0, epsilon=0), SLDA(epsilon=0)])
def test_alpha_zero_is_lda(ours):
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y)
    assert_close(ours.fit(X, Y).predict_proba(QUERIES), theirs.predict_proba(QUERIES), 1e-9)


@pytest.mark.parametrize("ours", [SRDA(alpha=1, epsilon=0), SQDA(epsilon=0)])
def test_alpha_one_is_qda(ours):
    theirs = QuadraticDiscriminantAnalysis(solver="eigen").fit(X, Y)
    assert_close(ours.fit(X, Y).predict_proba(QUERIES), theirs.predict_proba(QUERIES), 1e-9)


def test_alpha_changes_without_relearning():
    model = SRDA().fit(X, Y)
    model.predict(QUERIES)
    found = model.set_params(alpha=0.3).predict_proba(QUERIES)
    assert_close(found, softmax(paper(X, Y, 0.3, 1e-4), axis=1), 1e-8)


def test_the_sweep_agrees_with_each_alpha():
    model, alphas = SRDA().fit(X, Y), np.linspace(0, 1, 6)
    classes = model._statistics.classes()
    priors = log_priors(Rule(alpha=0), [0, 1, 2], classes.shares())
    for alpha, found in zip(
        alphas, alpha_sweep(classes, QUERIES, alphas, 1e-4, priors), strict=True
    ):
        assert (found == paper(X, Y, alpha, 1e-4).argmax(axis=1)).all()


@pytest.mark.parametrize("make", [SRDA, SLDA, SQDA])
@given(seed=st.integers(0, 999), batches=st.integers(1, 30))
def test_order_and_batching_do_not_change_the_answers(make, seed, batches):
    model = make()
    for at in np.array_split(np.random.default_rng(seed).permutation(len(X)), batches):
        model.learn_one(X[at[0]], Y[at[0]]).partial_fit(X[at[1:]], Y[at[1:]])
    assert_close(model.predict_proba(QUERIES), make().fit(X, Y).predict_proba(QUERIES))


@pytest.mark.parametrize("batch", [1, 7, 3000])
def test_a_buffer_can_be_reused_and_threads_can_share_the_first_prediction(batch):
    X, y = blobs(1, 6300 if batch > 1 else 2100, 20)
    model, buffer = SRDA().fit(X[:300], y[:300]), np.empty((batch, X.shape[1]))
    for at in np.split(np.arange(300, len(y)), range(batch, len(y) - 300, batch)):
        (rows := buffer[: len(at)])[:] = X[at]
        model.learn_one(rows[0], y[at[0]]) if batch == 1 else model.partial_fit(rows, y[at])
        buffer[:] = np.nan
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(model.predict_proba, [QUERIES] * 4):
            assert_close(found, SRDA().fit(X, y).predict_proba(QUERIES))


def test_a_fixed_covariance_stays_and_a_plastic_one_moves():
    first = SLDA().fit(X[:60], Y[:60]).covariance_
    fixed, plastic = (
        SLDA(covariance=kind).fit(X[:60], Y[:60]).partial_fit(X[60:], Y[60:])
        for kind in ("fixed", "plastic")
    )
    assert_close(fixed.covariance_, first)
    assert_close(plastic.covariance_, SLDA().fit(X, Y).covariance_)
    assert_close(fixed.means_, plastic.means_)


def test_oas_initialises_the_base():
    model = SLDA(base="oas").fit(X[:12], Y[:12])
    assert_close(model.covariance_, oas(X[:12] - model.means_[Y[:12]], assume_centered=True)[0])


def test_corrections_equal_learning_the_right_rows():
    wrong = np.r_[(Y[:10] + 1) % 3, Y[10:]]
    model = SRDA().fit(np.r_[X, QUERIES], np.r_[wrong, [0] * 10, [7] * 190])
    model.relabel(X[:10], wrong[:10], Y[:10]).unlearn(QUERIES[:10], [0] * 10).forget(7)
    assert_close(model.predict_proba(QUERIES), SRDA().fit(X, Y).predict_proba(QUERIES))
    folded = SRDA().fit(X, np.where(Y == 2, 0, Y))
    assert_close(model.rename(2, 0).predict_proba(QUERIES), folded.predict_proba(QUERIES))


def test_a_half_life_follows_a_change():
    swapped, times = np.r_[Y, Y, (Y + 1) % 3], np.arange(3 * len(Y))
    plain, adaptive = (
        SRDA(half_life=life).fit(np.r_[X, X, X], swapped, times).score(QUERIES, (TRUTH + 1) % 3)
        for life in (None, 60)
    )
    assert plain < 0.3 and adaptive > 0.75


def test_priors_shift_the_probabilities():
    even = SRDA().fit(X, Y).predict_proba(QUERIES)
    skewed = SRDA(priors={0: 8, 1: 1, 2: 1}).fit(X, Y).predict_proba(QUERIES)
    assert_close(skewed, even * [8, 1, 1] / (even @ [8, 1, 1])[:, None])


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_default_is_free_of_scale(scale):
    found = SRDA().fit(X * scale, Y).predict(QUERIES * scale)
    assert (found == SRDA().fit(X, Y).predict(QUERIES)).all()


def test_on_real_digits_it_is_accurate_calibrated_and_knows_strangers():
    X, y = load_digits(return_X_y=True)
    # The digits come writer by writer, so the test's writers are new ones.
    train, known = np.arange(len(y)) < 1100, y < 8
    model = SRDA(reject=0.1).fit(X[train & known], y[train & known])
    accuracy = model.score(X[~train & known], y[~train & known])
    assert accuracy > 0.96
    assert abs(model.predict_proba(X[~train & known]).max(axis=1).mean() - accuracy) < 0.02
    assert 0.04 < model.is_unknown(X[~train & known]).mean() < 0.16
    assert model.is_unknown(X[~known]).mean() > 0.7


def test_the_shortlist_keeps_the_full_rules_answers():
    (X, y), (queries, _) = (blobs(seed, 3000, 100, 16, spread=1) for seed in (1, 2))
    short, full = (SRDA(shortlist=size).fit(X, y).predict(queries) for size in (32, None))
    assert (short == full).mean() >= 0.999


@pytest.mark.parametrize("make", [SRDA, SLDA, SQDA, lambda: SRDA(alpha=0.55)])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.eye(3), [5, 5, 5]),
        (np.eye(3), [7, 40, 900]),
        (np.eye(2).repeat(3, axis=0), list("aaabbb")),
        (np.random.default_rng(0).normal(size=(4, 2048)), list("aabc")),
    ],
    ids=["one class", "one row each", "identical rows", "wide"],
)
def test_degenerate_data_gets_sensible_answers(make, X, y):
    model = make().fit(X, y)
    assert np.isfinite(model.decision_function(X + 0.01)).all()
    assert model.predict(X).tolist() == y


@pytest.mark.parametrize("row", [[np.nan] * 8, [np.inf] * 8, [1.0] * 7])
def test_bad_features_change_nothing(row):
    model = SRDA().fit(X, Y)
    before = model.predict_proba(QUERIES)
    with pytest.raises(ValueError):
        model.learn_one(row, 0)
    with pytest.raises(ValueError):
        model.partial_fit(np.array([row, row]), np.array([0, 9]))
    assert np.array_equal(model.predict_proba(QUERIES), before)
