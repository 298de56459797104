"""The laws of the running statistics, against two passes in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from srda.stats.moments import Moments
from srda.stats.rows import Rows
from srda.stats.welford import symmetric
from srda.store.statistics import moments_bytes, moments_from
from tests.support import assert_close


@pytest.fixture(autouse=True, scope="module")
def small_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("srda.stats.moments.KEPT_ROWS", 60)
        patch.setattr("srda.stats.moments.SAMPLE_ROWS", 30)
        yield


@st.composite
def parts(draw):
    """Batches of rows, far from the origin, with or without a half-life."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    width, span = draw(st.integers(1, 9)), draw(st.sampled_from([0, 5]))
    return [
        Rows(1000 + random.normal(size=(size, width)), random.uniform(0, span, size))
        for size in draw(st.lists(st.integers(1, 70), min_size=2, max_size=5))
    ]


def assert_describes(moments, batches):
    rows = Rows.join(batches)
    weights = np.exp2(rows.times - moments.centre.time)
    mean = np.average(rows.vectors, axis=0, weights=weights)
    centred = rows.vectors - mean
    assert moments.centre.size == len(rows)
    assert_close(moments.centre.weight, weights.sum(), 1e-9)
    assert_close(moments.centre.mean, mean, 1e-12)
    assert_close(symmetric(moments.lower()), centred.T * weights @ centred, 1e-8)


@given(parts(), st.randoms())
def test_order_and_batching_do_not_matter(batches, random):
    random.shuffle(batches)
    moments = Moments.empty(batches[0].vectors.shape[1])
    for rows in batches:
        moments.update(rows)
    assert_describes(moments, batches)
    whole = Moments.of(Rows.join(batches[::-1]))
    assert np.array_equal(moments.sample().vectors, whole.sample().vectors)


@given(parts())
def test_merging_is_associative_and_commutative(batches):
    each = [Moments.of(rows) for rows in batches]
    assert_describes(sum(each[1:], each[0]), batches)
    assert_describes(sum(each[:0:-1][1:], each[-1]) + each[0], batches)
    assert_describes(each[0], batches[:1])


@given(parts())
def test_reverting_undoes_updating(batches):
    moments = Moments.of(Rows.join(batches))
    moments.revert(batches[0])
    assert_describes(moments, batches[1:])


@given(parts())
def test_a_class_survives_its_file(batches):
    moments = moments_from(moments_bytes(Moments.of(Rows.join(batches[1:]))))
    moments.update(batches[0])
    assert_describes(moments, batches)


def test_a_row_that_was_never_learned_cannot_be_reverted():
    moments = Moments.of(rows := Rows.of(np.eye(3)))
    with pytest.raises(ValueError, match="never learned"):
        moments.revert(Rows.of(np.ones((1, 3))))
    assert_describes(moments, [rows])


def test_under_a_half_life_the_sample_favours_new_rows():
    rows = Rows(np.random.default_rng(0).normal(size=(2000, 3)), np.linspace(0, 20, 2000))
    assert np.median(Moments.of(rows).sample().times) > 18
